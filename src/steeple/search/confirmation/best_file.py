"""Writing `best.yaml`, the experiment file that trains the final policy of a search again.

That file has the values of one *trial*, a configuration that the hyperparameter search tried: the winner or, if they
did better, the values that the user set, which are trial 0.
"""

import os
from pathlib import Path
from typing import Any

from steeple.config.experiment import Experiment
from steeple.config.parse.yaml_text import dump_yaml
from steeple.config.sections.settings import Settings
from steeple.jobs.coordinator import Coordinator
from steeple.store.records import RunRecord, TrialRecord

_TRAINS_IT_AGAIN = "`steeple train best.yaml` trains that policy again."


def render_best_file(experiment: Experiment, trial: TrialRecord, seed: int, folder: Path) -> str:
    """Return the text of a file in `folder` that trains `trial` from `seed`, with every setting spelt out."""
    whose = f"The winner, trial {trial.number}" if trial.number else "Your own values"
    comments = [f"{whose}, with the seed of the final policy.", _TRAINS_IT_AGAIN]
    return _render(experiment, experiment.trial_settings(trial.params, trial.changes), seed, folder, comments)


def render_file_of_policy(coordinator: Coordinator, run: RunRecord, step: int, *, heading: str, is_exact: bool) -> str:
    """Return the text of a `best.yaml` that trains the policy which a run had at that step, and stops there.

    `is_exact` says whether the run has gone as a fresh one would. The file says so if it cannot give the same weights.
    """
    trial = coordinator.trials[run.trial]
    settings = coordinator.experiment.trial_settings(trial.params, trial.changes).ended_at(step)
    settings = settings.model_copy(update={"evaluate": settings.evaluate.model_copy(update={"keep": "last"})})

    promise = _TRAINS_IT_AGAIN
    if _has_changed_seed(coordinator, run):
        promise = "It went on from the weights of another seed, so this file trains a policy like it, and not the same."
    elif not is_exact:
        promise = "Its training cannot be repeated exactly, so this file trains a policy like it, and not the same."
    return _render(coordinator.experiment, settings, run.seed, coordinator.folder.path, [heading, promise])


def _has_changed_seed(coordinator: Coordinator, run: RunRecord) -> bool:
    """Return whether the run's weights come by way of another trial's run that had another seed."""
    fork = coordinator.trials[run.trial].fork if run.span.first_step else None
    if not fork:
        return False
    parent_run = coordinator.trials[fork.parent].runs_for("search")[0]
    return parent_run.seed != run.seed or _has_changed_seed(coordinator, parent_run)


def _render(experiment: Experiment, settings: Settings, seed: int, folder: Path, comments: list[str]) -> str:
    data = settings.to_dict()
    data["search"] = {"timeout": data["search"]["timeout"]}
    data["runtime"]["cluster"] = None  # The weights are the same anywhere, and an address soon leads elsewhere.
    data = {section: values for section, values in data.items() if section != "storage" and values != {}}

    data["seed"] = seed
    data["train"]["seeds"] = 1
    data["evaluate"]["seed"] = experiment.settings.validation_seed  # Validation may choose an earlier policy.
    data["evaluate"]["as_searched"] = None

    names_policy_files = data["train"]["init_from"] or data["train"]["demonstrations"] or data["evaluate"]["references"]
    needs_user_files = bool(experiment.files or data["env"]["folder"] or names_policy_files)
    data["env"]["folder"] = _path_to_code(experiment.code.folder, folder) if needs_user_files else None

    if needs_user_files:
        comments.append("env.folder is the way from this file to your code, so change it if you move this file alone.")
    header = "".join(f"# {comment}\n" for comment in comments)
    return header + dump_yaml({section: _without_nulls(values) for section, values in data.items()})


def _without_nulls(section: Any) -> Any:
    """Drop the settings of a section that are None. A value that is not a section is returned as it is."""
    if not isinstance(section, dict):
        return section
    return {key: value for key, value in section.items() if value is not None}


def _path_to_code(code_folder: Path, results_folder: Path) -> str:
    """Return a relative path if possible, so that a copy of the project trains its own code and not the original's."""
    code_folder = code_folder.resolve()
    results_folder = results_folder.resolve()
    if code_folder.drive != results_folder.drive:
        return str(code_folder)
    return Path(os.path.relpath(code_folder, results_folder)).as_posix()
