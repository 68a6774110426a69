"""Episodes as tables and as a Minari data set, read back with each format's own library."""

import csv
import json
import shutil
import sys
from pathlib import Path

import minari
import numpy as np
import pyarrow.parquet as pq
import pytest

import steeple
from steeple import InputError
from steeple.report.terminal.summary import describe

from helpers import command_here, records

pytestmark = pytest.mark.slow


def read_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def refusal(source, out, **options):
    """Return the error of an export that must be refused."""
    with pytest.raises(InputError) as caught:
        steeple.export(source, out, **options)
    return caught.value


@pytest.mark.e2e
def test_the_table_has_each_test_episode_of_the_records(walked):
    done = command_here("export", walked.folder, "episodes.csv")
    assert done.returncode == 0
    assert "12 episodes of 2 run(s)" in done.stdout

    expected = set()
    for record in records(walked.folder):
        for episode in record["evaluations"][-1]["episodes"]:
            fuel = 0.5 * episode["length"]
            expected.add((record["id"], episode["seed"], episode["score"], episode["length"], episode["ending"], fuel))

    rows = read_csv("episodes.csv")
    column_types = {"run": str, "seed": int, "return": float, "length": int, "ending": str, "fuel": float}
    assert {tuple(convert(row[name]) for name, convert in column_types.items()) for row in rows} == expected
    assert {row["metrics.length"] for row in rows} == {"0.5"}  # This metric has the name of a fixed column.


def test_parquet_has_the_chosen_streams_and_the_provenance(walked):
    steeple.export(walked.folder, "table", to="parquet", stream="all", where="seed=1")
    table = pq.read_table("table")
    (record,) = [record for record in records(walked.folder) if record["seed"] == 1]

    expected = [
        (evaluation["stream"], evaluation["step"], episode["score"])
        for evaluation in record["evaluations"]
        for episode in evaluation["episodes"]
    ]
    assert [(row["stream"], row["step"], row["return"]) for row in table.to_pylist()] == expected
    (run,) = json.loads(table.schema.metadata[b"steeple"])["runs"]
    assert (run["settings"], run["provenance"]) == (record["settings"], record["provenance"])


def test_a_failed_run_keeps_a_row_and_gets_a_warning(walked):
    record_file = next(shutil.copytree(walked.folder, Path("copy")).glob("runs/*/record.json"))
    record = json.loads(record_file.read_text())
    record_file.write_text(json.dumps(record | {"status": "diverged", "evaluations": record["evaluations"][:1]}))
    run_folder = record_file.parent
    (run_folder / "policy.safetensors").unlink()

    for name in ("some.csv", "some.parquet"):
        (warning,) = steeple.export("copy", name).warnings
        assert "1 diverged" in warning
        assert [run.status for run in steeple.compare(name).methods["copy"].failures] == ["diverged"]

    error = refusal(run_folder, "none.csv")
    assert error.kind == "no_scored_episodes"
    assert "--stream validation" in error.advice
    assert "diverged" in refusal(run_folder, "none-v0").cause


def assert_same_observation(stored, step, observation):
    assert np.array_equal(stored["place"][step], observation["place"].astype(np.float32))
    assert stored["seen"][0][step] == observation["seen"][0]
    assert np.array_equal(stored["seen"][1][step], observation["seen"][1])
    assert stored["note"][step] == observation["note"]


def assert_env_repeats(env, episode, seed):
    """Step `env` with a stored episode's actions, and compare all that it returns with what is stored."""
    observation, _ = env.reset(seed=seed)
    assert_same_observation(episode.observations, 0, observation)
    for step, action in enumerate(episode.actions):
        observation, reward, terminated, truncated, _ = env.step(action.copy())
        assert_same_observation(episode.observations, step + 1, observation)
        assert reward == episode.rewards[step]
        assert (terminated, truncated) == (episode.terminations[step], episode.truncations[step])


def test_minari_loads_the_test_episodes_and_its_environment_replays_them(walked, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("sets").absolute()))
    result = steeple.export(walked.folder, "sets/walk/ppo-v0")
    assert (result.compared, result.differing, result.warnings) == (6, 0, [])
    assert 'minari.load_dataset("walk/ppo-v0")' in describe(result)
    assert list(minari.list_local_datasets()) == ["walk/ppo-v0"]

    record = json.loads(walked.policy.with_name("record.json").read_text())
    test_episodes = record["evaluations"][-1]["episodes"]
    assert {episode["ending"] for episode in test_episodes} == {"terminated", "truncated"}
    episode_sample = np.load(walked.policy.with_name("test-episodes.npz"))

    dataset = minari.load_dataset("walk/ppo-v0")
    sys.path.append(str(walked.folder.parent))
    env = dataset.recover_environment(disable_env_checker=True)
    assert (dataset.observation_space, dataset.action_space) == (env.observation_space, env.action_space)

    all_metadata = dataset.storage.get_episode_metadata(range(6))
    for episode, metadata, tested in zip(dataset, all_metadata, test_episodes, strict=True):
        assert (metadata["seed"], metadata["metrics"]["fuel"]) == (tested["seed"], tested["metrics"]["fuel"])
        assert (sum(episode.rewards), len(episode)) == (pytest.approx(tested["score"]), tested["length"])
        assert np.array_equal(episode.infos["fuel"], [np.nan] + [0.5] * len(episode), equal_nan=True)
        assert_env_repeats(env, episode, metadata["seed"])
    for index in range(3):
        assert np.array_equal(dataset[index].actions, episode_sample[f"action_{index}"])

    provenance = dataset.storage.metadata["steeple"]
    assert provenance["policy"]["sha256"] == record["policy_sha256"]
    assert provenance["run"]["provenance"] == record["provenance"]


def test_steps_are_the_same_in_csv_and_parquet_and_follow_the_options(walked):
    options = {"steps": True, "episodes": 2, "seed": 40, "actions": "sampled", "scenario": "still"}
    steeple.export(walked.policy, "steps.csv", **options)
    result = steeple.export(walked.policy, "steps.parquet", **options)
    csv_rows = read_csv("steps.csv")
    table = pq.read_table("steps.parquet")

    assert (len(csv_rows), result.compared) == (result.steps, 0)
    assert json.loads(table.schema.metadata[b"steeple"])["shapes"]["observation.seen.1"] == [32, 32]
    assert {row["seed"] for row in csv_rows} == {"40", "41"}
    assert np.std(table["action"].to_pylist()) > 0.3

    for csv_row, parquet_row in zip(csv_rows, table.to_pylist(), strict=True):
        assert parquet_row["observation.place"] == parquet_row["next_observation.place"]  # It stands still.
        assert [float(csv_row["action_0"]), float(csv_row["action_1"])] == parquet_row["action"]
        assert int(csv_row["next_observation.seen.1_1_2"]) == parquet_row["next_observation.seen.1"][1 * 32 + 2]
        assert csv_row["observation.note"] == f"'{parquet_row['observation.note']}"  # It would read as a formula.


def test_episodes_that_are_not_the_recorded_ones_are_said_to_be_so(walked):
    source = (walked.folder.parent / "exported_walk.py").read_text()
    Path("exported_walk.py").write_text(source.replace("2.5", "3.5"))
    result = steeple.export(walked.folder, "other-v0", code=".", episodes=8)
    assert (result.episodes, result.compared, result.differing) == (8, 6, 6)

    code_warning, episodes_warning = result.warnings
    assert "exported_walk.py" in code_warning
    assert "6 of 6" in episodes_warning
    assert minari.MinariDataset("other-v0/data").storage.metadata["steeple"]["played"]["differing_from_test"] == 6


def test_a_policy_without_a_record_runs_no_code_unasked_and_spoils_no_file(walked):
    shutil.copy(walked.policy, "lone.safetensors")
    Path("steps.csv").write_text("keep this")
    assert "would run exported_walk.py:Walk" in refusal("lone.safetensors", "steps.csv", steps=True, force=True).cause
    assert Path("steps.csv").read_text() == "keep this"


def test_a_condition_that_no_run_meets_is_refused(walked):
    assert "None of the 2" in refusal(walked.folder, "x.csv", where="seed=7").cause
    assert not Path("x.csv").exists()


def test_a_folder_that_is_no_data_set_is_not_replaced_even_by_force(walked):
    Path("taken-v0").mkdir()
    assert refusal(walked.folder, "taken-v0", force=True).kind == "output_not_a_dataset"
    assert list(Path().rglob("*")) == [Path("taken-v0")]
