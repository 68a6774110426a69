"""Experiments and stored results that are made without training, for tests of what surrounds the training."""

from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from steeple.config.experiment import Experiment
from steeple.config.load import load_tasks
from steeple.config.sections.settings import Settings
from steeple.envs.config import UserCode
from steeple.store.experiment_store import ExperimentStore
from steeple.store.records import JobEnding, TrialRecord, Usage
from steeple.training.episodes.results import Episode, Evaluation
from steeple.workflows.suite import choose_results_folder

TOTAL_STEPS = 1000


def unchecked_experiment(*, space=(), storage=None, **sections):
    """Return an experiment on CartPole of `TOTAL_STEPS`. Unlike loading one, this starts no process."""
    data = {"env": {"id": "CartPole-v1"}, "agent": {"n_steps": 100}, "train": {"steps": TOTAL_STEPS, "envs": 1}}
    data |= sections
    return Experiment(
        name="unchecked",
        settings=Settings.model_validate(data),
        space=tuple(space),
        template=data,
        code=UserCode(Path.cwd()),
        text=None,
        files={},
        checksums={},
        warnings=(),
        can_render=False,
        storage=storage,
    )


def validation(step, score=1.0):
    return Evaluation("validation", step, "greedy", (Episode(0, score, 1, "terminated"),))


@contextmanager
def opened_store(experiment, out="out", command="train"):
    store = ExperimentStore(experiment, command, out)
    store.open(warn=lambda _: None, warn_in_result=lambda _: None)
    try:
        yield store
    finally:
        store.close()


def store_finished_run(store, settings):
    """Add a trial with one finished run of `train`, and return the run."""
    trial = TrialRecord(len(store.trials), {})
    store.add_trial(trial)
    steps = settings.train.total_steps
    run, _ = store.start_job(trial, settings.seed, "train", settings=settings, until_step=steps)
    store.add_event(run.id, validation(steps))
    return store.end_job(run, JobEnding("finished", "", Usage(steps)), files={})


class Placement(NamedTuple):
    folder: Path
    is_continued: bool


def pretend_to_train(source, out=None, overrides=()):
    """Choose and open a folder as `steeple.train` does. If it has no results, store a run that was never trained."""
    load = partial(load_tasks, source, overrides)
    folder, (experiment,) = choose_results_folder("train", load(), load, out)
    with opened_store(experiment, folder) as store:
        is_continued = bool(store.trials)
        if not is_continued:
            store_finished_run(store, experiment.settings)
    return Placement(store.folder.path, is_continued)
