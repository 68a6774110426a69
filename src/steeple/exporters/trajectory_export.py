"""Exports whole episodes of a policy, step by step, by running it again on its environment in a child process.

The policy's *run* is the stored training that produced it, and its *test* is the evaluation at the end of that run. By
default the test's seeds are used, and the user is warned if the episodes come out differently.
"""

from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from steeple.common.files import atomic_path
from steeple.common.timestamps import utc_timestamp
from steeple.envs.build import simulator_of
from steeple.envs.config import EnvConfig
from steeple.envs.seeding import temporary_global_seed
from steeple.errors import StorageError
from steeple.evaluation.policies.episodes import choose_episode_seeds, validate_episode_options
from steeple.evaluation.policies.parallel import call_in_child
from steeple.evaluation.policies.saved_policy import SavedPolicy
from steeple.exporters.minari_dataset import MinariTrajectoryWriter, find_dataset_id, replacing_dataset
from steeple.exporters.request import ExportRequest, ExportResult, run_provenance
from steeple.exporters.source import child_timeout_seconds, find_policy, prepare_policy
from steeple.exporters.tables import CsvTrajectoryWriter, ParquetTrajectoryWriter
from steeple.exporters.trajectories import RecordingEnvBatch, TrajectoryWriter, split_space
from steeple.policy.file import sb3_model_paths
from steeple.processes.child_main import sending_heartbeats
from steeple.store.provenance import sha256_hex
from steeple.store.reading import StoredRun
from steeple.training.episodes.players import adapt_policy_to_envs
from steeple.training.episodes.results import Episode
from steeple.training.episodes.scorers import num_scoring_envs
from steeple.training.run_warnings import collect_warnings
from steeple.version import __version__
from steeple.workflows.reproduce.comparison import compare_episodes


class _Destination(NamedTuple):
    """Where and how the child process writes."""

    kind: str
    """`csv`, `parquet` or `minari`."""
    path: Path
    """A temporary file or, for Minari, a temporary folder."""
    dataset_id: str | None


class _RecordingTask(NamedTuple):
    """What the child process is to play. An option that is None is as it was in the policy's test."""

    saved_policy: SavedPolicy
    destination: _Destination
    episodes: int | None
    first_seed: int | None
    actions: str | None
    """`greedy` or `sampled`."""
    scenario: str | None
    """The name of a set of test conditions in the run's settings, such as added noise."""
    test_episodes: tuple[Episode, ...]
    """The episodes of the run's recorded test, if these ought to repeat them."""
    provenance: dict[str, Any]
    """Where the policy came from, for the output's metadata."""


class _RecordingResult(NamedTuple):
    """What the child process played."""

    episodes: tuple[Episode, ...]
    compared: int
    """How many of the episodes are also in the recorded test."""
    differing: int
    """How many of those went differently there."""
    warnings: list[str]


def export_trajectories(request: ExportRequest) -> ExportResult:
    """Play the request's policy, and write every step as CSV, Parquet or a Minari data set."""
    out = request.out_path
    is_minari = request.kind == "minari"
    validate_episode_options(request.episodes, request.seed, request.actions)
    dataset_id = find_dataset_id(out) if is_minari else None
    request.require_writable(out)

    policy_path, run = find_policy(request)
    with prepare_policy(request, policy_path, run) as prepared:
        provenance = {
            "exported": utc_timestamp(),
            "steeple": __version__,
            "run": run_provenance(run) if run else None,
            "notes": prepared.warnings,
        }
        output = replacing_dataset(out) if is_minari else atomic_path(out)
        with output as partial_path:
            task = _RecordingTask(
                saved_policy=prepared.saved_policy,
                destination=_Destination(request.kind, partial_path, dataset_id),
                episodes=request.episodes,
                first_seed=request.seed,
                actions=request.actions,
                scenario=request.scenario,
                test_episodes=_find_repeated_test(request, run) if run and prepared.has_test_settings else (),
                provenance=provenance,
            )
            result = call_in_child(_record_episodes, task, child_timeout_seconds(run))

    warnings = list(prepared.warnings)
    if result.differing:
        warnings.append(
            f"{result.differing} of {result.compared} episodes are not the recorded test episodes of the same seeds. "
            "The environment may not follow its seed, or the code, the packages or the machine have changed."
        )
    return ExportResult(
        kind=request.kind,
        out=str(out),
        exported=[run.record.id] if run else [],
        warnings=warnings + result.warnings,
        episodes=len(result.episodes),
        steps=sum(episode.length for episode in result.episodes),
        compared=result.compared,
        differing=result.differing,
        dataset_id=dataset_id,
    )


def _find_repeated_test(request: ExportRequest, run: StoredRun) -> tuple[Episode, ...]:
    """Return the run's test episodes, unless the request asks for other seeds, actions or conditions."""
    test = run.record.test
    if not test or request.seed is not None or request.scenario or request.actions not in (None, test.actions):
        return ()
    return test.episodes


# The rest runs in the child process.


def _can_repeat_test(envs: RecordingEnvBatch) -> bool:
    """Return whether single copies play the test's episodes. They do not if a whole batch has shared one seed there."""
    simulator = simulator_of(envs.envs[0])
    return simulator is None or simulator.seeds_each_copy


def _record_episodes(task: _RecordingTask) -> _RecordingResult:
    policy_file = sb3_model_paths(task.saved_policy.reference)[0]
    checksum = sha256_hex(policy_file.read_bytes()) if policy_file.is_file() else None
    warnings: list[str] = []

    with collect_warnings(warnings):
        policy, about, settings = task.saved_policy.load_for_scenario(task.scenario)
        env_config = settings.env_config(task.saved_policy.code, scoring=True)
        seeds = choose_episode_seeds(about, task.episodes or settings.evaluate.episodes, task.first_seed)
        actions = task.actions or settings.evaluate.actions
        with temporary_global_seed(0):
            # As many environments at once as in the policy's test, so that even the rounding is the same.
            envs = RecordingEnvBatch(env_config, num_scoring_envs(settings), images=settings.policy.image_reading)

        with envs, sending_heartbeats(envs.progress_marker, lambda: True):
            policy = adapt_policy_to_envs(policy, envs)
            try:
                writer = _open_writer(task.destination, envs.envs[0], env_config)
                episodes = envs.record(policy, seeds, writer, sample=actions == "sampled")
                compared, differing = compare_episodes(task.test_episodes if _can_repeat_test(envs) else (), episodes)

                policy_facts = {key: value for key, value in about.items() if key != "scored_on"} | {"sha256": checksum}
                play_facts = {
                    "env": settings.scoring_env().model_dump(),
                    "scenario": task.scenario,
                    "actions": actions,
                    "seeds": seeds,
                    "compared_with_test": compared,
                    "differing_from_test": differing,
                }
                writer.finish(episodes, task.provenance | {"policy": policy_facts, "played": play_facts})
            except OSError as error:
                raise StorageError(task.destination.path.parent, error.strerror or error) from None
    return _RecordingResult(episodes, compared, differing, warnings)


def _open_writer(destination: _Destination, env: gym.Env[Any, Any], env_config: EnvConfig) -> TrajectoryWriter:
    split_space(env.observation_space)  # This refuses a space that cannot be exported, before anything is played.
    if destination.dataset_id:
        return MinariTrajectoryWriter(destination.path, destination.dataset_id, env, env_config)
    if destination.kind == "csv":
        return CsvTrajectoryWriter(destination.path, env.observation_space)
    return ParquetTrajectoryWriter(destination.path)
