"""Whole episodes of a policy, played again on its own environment in a child process."""

from pathlib import Path
from typing import Any, NamedTuple

from steeple.envs.randomness import borrowed_global_generators
from steeple.errors import StorageError
from steeple.exporting.minari_set import MinariSteps, dataset_id, replacing_dataset
from steeple.exporting.recording import Recorder, Sink, parts
from steeple.exporting.request import ExportResult, Request, run_provenance
from steeple.exporting.source import find_policy, patience, staged
from steeple.exporting.tables import CsvSteps, ParquetSteps
from steeple.files import replacing
from steeple.policy.file import model_paths
from steeple.processes.serve import beating
from steeple.store.provenance import digest, now
from steeple.studies.playing import in_child
from steeple.studies.reproduce import differing_episodes
from steeple.studies.staging import Stage, check_episodes, episode_seeds
from steeple.training.backend import collecting_warnings
from steeple.training.evaluation import Episode, Evaluation
from steeple.training.players import fitted
from steeple.training.scoring import scoring_copies
from steeple.version import __version__


class _Job(NamedTuple):
    stage: Stage
    kind: str
    place: Path
    name: str
    """The data set's, for Minari."""
    episodes: int | None
    seed: int | None
    actions: str | None
    scenario: str | None
    recorded: Evaluation | None
    """The test that these episodes should repeat."""
    provenance: dict[str, Any]


class _Done(NamedTuple):
    episodes: tuple[Episode, ...]
    compared: int
    differing: int
    warnings: list[str]


def export_steps(request: Request) -> ExportResult:
    out, kind = request.path, request.kind
    check_episodes(request.episodes, request.seed, request.actions)
    name = dataset_id(out) if kind == "minari" else ""
    request.guard(out)
    policy, run = find_policy(request)
    with staged(request, policy, run) as (stage, as_tested, notes):
        test = run.record.test if run and as_tested else None
        same = test and request.seed is None and not request.scenario and request.actions in (None, test.actions)
        provenance = {"exported": now(), "steeple": __version__, "run": run and run_provenance(run), "notes": notes}
        choices = request.episodes, request.seed, request.actions, request.scenario
        with replacing_dataset(out) if kind == "minari" else replacing(out) as place:
            job = _Job(stage, kind, place, name, *choices, test if same else None, provenance)
            done = in_child(_play, job, patience(run))
    if done.differing:
        notes.append(
            f"{done.differing} of {done.compared} episodes are not the recorded test episodes of the same seeds. The "
            "environment may not follow its seed, or the code, the packages or the machine have changed."
        )
    return ExportResult(
        kind,
        str(out),
        [run.record.id] if run else [],
        [*notes, *done.warnings],
        episodes=len(done.episodes),
        steps=sum(each.length for each in done.episodes),
        compared=done.compared,
        differing=done.differing,
        dataset_id=name or None,
    )


# The rest runs in that child.


def _play(job: _Job) -> _Done:
    stage = job.stage
    checksum = digest(file.read_bytes()) if (file := model_paths(stage.policy)[0]).is_file() else None
    with collecting_warnings(warnings := list[str]()):
        policy, about, settings = stage.ready(job.scenario)
        evaluate, recipe = settings.evaluate, settings.recipe(stage.code, scoring=True)
        seeds = episode_seeds(about, job.episodes or evaluate.episodes, job.seed)
        actions = job.actions or evaluate.actions
        with borrowed_global_generators(0):
            # As many at once as in its test, so that even the rounding is the same.
            envs = Recorder(recipe, scoring_copies(settings), settings.policy.cnn)
        with envs, beating(envs.pulse, lambda: True):
            env, policy = envs.envs[0], fitted(policy, envs)
            list(parts(env.observation_space))
            try:
                sink: Sink = (
                    MinariSteps(job.place, job.name, env, recipe)
                    if job.kind == "minari"
                    else (CsvSteps if job.kind == "csv" else ParquetSteps)(job.place, env)
                )
                episodes = envs.record(policy, seeds, actions == "sampled", sink)
                compared, differing = differing_episodes(job.recorded.episodes if job.recorded else (), episodes)
                played: dict[str, Any] = {"env": settings.scored_on().model_dump(), "scenario": job.scenario}
                played |= {"actions": actions, "seeds": seeds}
                played |= {"compared_with_test": compared, "differing_from_test": differing}
                told = {key: value for key, value in about.items() if key != "scored_on"} | {"sha256": checksum}
                sink.finish(episodes, job.provenance | {"policy": told, "played": played})
            except OSError as error:
                raise StorageError(job.place.parent, error.strerror or error) from None
    return _Done(episodes, compared, differing, warnings)
