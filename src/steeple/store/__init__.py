"""What an experiment leaves behind: records in a database, and files in a folder of results.

- `records`: trials (configurations) and runs (their trainings, one for each seed) as Python values. Start here.
- `experiment_store`: `ExperimentStore`, through which `steeple train`, `tune` and the like write everything else.
- `db/`: the database, its tables and its migrations.
- `folder`, `outline`, `code_folder`, `shared_checkpoints`: the folder of results and what lies in it.
- `record_file`, `reading`, `repair`: writing, reading and checking a run's `record.json` and its other files.
- `run_lookup`, `run_filters`: finding stored runs.
- `resume/`: deciding whether such a command continues a stored experiment.
- `revised_records`: bringing earlier records up to date, after the search or the metrics have changed.
- `retry_limits`: how often a run whose worker has died is tried again.
- `provenance`, `redaction`, `legacy_settings`: where a result was made, keeping credentials out, and older records.
- `optuna_mirror`, `tensorboard`, `wandb_mirror`: copies for other tools.
"""
