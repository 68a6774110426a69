"""Whole episodes of a policy, played again on its own environment in a child process."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from steeple.envs.randomness import borrowed_global_generators
from steeple.errors import InputError, SteepleError, StorageError
from steeple.exporting.minari_set import MinariSteps, dataset_id, replacing_dataset
from steeple.exporting.recording import Recorder, Sink, parts
from steeple.exporting.request import ExportResult, Request, run_provenance
from steeple.exporting.source import find_policy, patience, staged
from steeple.exporting.tables import CsvSteps, ParquetSteps
from steeple.files import replacing
from steeple.policy.file import model_paths
from steeple.policy.policy import Policy
from steeple.processes.serve import beating
from steeple.store.provenance import digest, now
from steeple.studies.playing import in_children
from steeple.studies.staging import Stage, episode_seeds, under
from steeple.training.backend import collecting_warnings
from steeple.training.evaluation import Episode, Evaluation
from steeple.training.players import fitted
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
    if (request.episodes is not None and request.episodes < 1) or (request.seed or 0) < 0:
        raise InputError("--episodes must be at least 1, and --seed at least 0.")
    if request.actions not in (None, "greedy", "sampled"):
        raise InputError(f"--actions cannot be {request.actions!r}. Choose from: greedy, sampled.")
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
            if isinstance(done := in_children(_play, [job], 1, patience(run))[0], SteepleError):
                raise done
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
        policy, about = stage.open()
        settings = under(stage.settings(about), job.scenario)
        if settings.env.hooked:
            raise InputError("AgentForge's hooks play this policy themselves. Pass an environment to --env.")
        evaluate, recipe = settings.evaluate, settings.recipe(stage.code, scoring=True)
        seeds, actions = (
            episode_seeds(about, job.episodes or evaluate.episodes, job.seed),
            job.actions or evaluate.actions,
        )
        # As many at once as in its test, so that even the rounding is the same.
        count = min(settings.train.envs, max(evaluate.episodes, evaluate.curve_episodes))
        with borrowed_global_generators(0):
            envs = Recorder(recipe, count, not isinstance(policy, Policy) or bool(policy.network.inputs.images))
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
                compared, differing = _against(job.recorded, episodes)
                played: dict[str, Any] = {"env": settings.scored_on().model_dump(), "scenario": job.scenario}
                played |= {"actions": actions, "seeds": seeds}
                played |= {"compared_with_test": compared, "differing_from_test": differing}
                told = {key: value for key, value in about.items() if key != "scored_on"} | {"sha256": checksum}
                sink.finish(episodes, job.provenance | {"policy": told, "played": played})
            except OSError as error:
                raise StorageError(job.place.parent, error.strerror or error) from None
    return _Done(episodes, compared, differing, warnings)


def _against(test: Evaluation | None, episodes: Sequence[Episode]) -> tuple[int, int]:
    """How many of them the test had too, and how many of those went otherwise there."""
    pairs = list(zip(test.episodes if test else (), episodes, strict=False))
    return len(pairs), sum(replace(old, metrics={}) != replace(new, metrics={}) for old, new in pairs)
