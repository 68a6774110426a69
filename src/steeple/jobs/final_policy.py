"""The end of a job that returns a policy: scoring it on test episodes, and making the files for the run's folder.

A *job* is one worker's stretch of a *run*, which is a training from one seed.
"""

import io
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from steeple.config.parse.yaml_text import dump_yaml
from steeple.config.sections.settings import Settings, to_plain_data
from steeple.store.records import TEST_EPISODES_FILE
from steeple.training.episodes.results import Evaluation, ScoringTrace
from steeple.training.run import TrainingRun
from steeple.training.seeds import SeedStream
from steeple.training.wrappers.policy_metadata import acting_metadata, revise_acting_metadata
from steeple.version import __version__

_TEST_EPISODES_FORMAT = 1
_MAX_KNOWN_ACTINGS = 8

_known_actings: deque[tuple[Any, dict[str, Any]]] = deque(maxlen=_MAX_KNOWN_ACTINGS)
"""What `describe_acting` has found in this worker, each after all that it depends on."""


def describe_acting(run: TrainingRun, settings: Settings) -> dict[str, Any]:
    """Return what a policy file must say for the policy to act in the environment without the training's wrappers.

    Call this before the run starts. It may build an environment, which some simulators allow only while no other is
    open. That is done only once for the many jobs of a search that have the same environment.
    """
    key = (settings.env_config(run.code, scoring=True), settings.evaluate.actions)
    for known_key, acting in _known_actings:
        if known_key == key:
            return acting
    with run.timing("building"):
        acting = acting_metadata(settings, run.code)
    _known_actings.append((key, acting))
    return acting


def export_policy(run: TrainingRun, acting: dict[str, Any], step: int) -> dict[str, bytes]:
    """Return the files of a run's present policy, which is that of `step`, by name."""
    settings = run.settings
    about = {
        "env": settings.env.id,
        "algorithm": settings.agent.algorithm,
        "seed": run.seed,
        "steps": step,
        "steeple": __version__,
        "scored_on": dump_yaml(to_plain_data(settings.scoring_env().model_dump(exclude_defaults=True))),
    }
    if settings.env.reward_offset:
        about["reward_offset"] = settings.env.reward_offset
    return dict(run.policy_files(about | acting))


def export_final_policy(
    run: TrainingRun, acting: dict[str, Any], *, on_test: Callable[[Evaluation], None]
) -> dict[str, bytes]:
    """Choose a trained run's final policy, score it on test episodes, and return the run's files by name.

    The final policy is the last one or, as `evaluate.keep` decides, an earlier one that validated better.
    `acting` is from `describe_acting`, and `on_test` gets the evaluation as soon as it is made.
    """
    settings = run.settings
    policy_step = run.select_final_policy()
    traces: list[ScoringTrace] = []
    test = run.evaluate(SeedStream.TEST, settings.evaluate.episodes, traces)
    on_test(test)

    with run.timing("saving"):
        acting = revise_acting_metadata(acting, settings, run.code, run.actor(), test)
    files = export_policy(run, acting, policy_step)
    if traces:
        files[TEST_EPISODES_FILE] = _serialize_traces(traces)
    return files


def _serialize_traces(traces: Sequence[ScoringTrace]) -> bytes:
    """Return an .npz archive with each field of each episode's trace, under names such as `reward_0`."""
    arrays: dict[str, Any] = {}
    for number, trace in enumerate(traces):
        for name, values in vars(trace).items():
            arrays[f"{name}_{number}"] = np.array(values)
    archive = io.BytesIO()
    np.savez_compressed(archive, format=_TEST_EPISODES_FORMAT, **arrays)
    return archive.getvalue()
