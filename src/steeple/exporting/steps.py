"""Whole episodes of a policy, played again on its own environment in a child process."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from steeple.envs.randomness import borrowed_global_generators
from steeple.errors import InputError, SteepleError, StorageError
from steeple.exporting.minari_set import MinariSteps, dataset_id, replacing_dataset
from steeple.exporting.recording import Recorder, Sink, parts
from steeple.exporting.request import ExportResult, Request, run_provenance
from steeple.exporting.restoring import restored
from steeple.exporting.tables import CsvSteps, ParquetSteps
from steeple.extras import lacking
from steeple.files import replacing
from steeple.policy.file import POLICY_FILE, SB3, model_paths
from steeple.policy.policy import Policy
from steeple.processes.serve import beating
from steeple.store.folder import code_folder
from steeple.store.provenance import digest, now
from steeple.store.reading import RECORD, StoredRun
from steeple.studies.listing import find_run
from steeple.studies.playing import in_children
from steeple.studies.staging import Named, Stage, episode_seeds, stage_for, under
from steeple.training.backend import collecting_warnings
from steeple.training.evaluation import Episode, Evaluation
from steeple.training.players import fitted
from steeple.version import __version__

_PATIENCE = 600.0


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
    with _staged(request) as (stage, run, as_tested, notes):
        test = run.record.test if run and as_tested else None
        same = test and request.seed is None and not request.scenario and request.actions in (None, test.actions)
        provenance = {"exported": now(), "steeple": __version__, "run": run and run_provenance(run), "notes": notes}
        choices = request.episodes, request.seed, request.actions, request.scenario
        with replacing_dataset(out) if kind == "minari" else replacing(out) as place:
            job = _Job(stage, kind, place, name, *choices, test if same else None, provenance)
            patience = max(_PATIENCE, run.settings["search"]["timeout"] if run else 0)
            if isinstance(done := in_children(_play, [job], 1, patience)[0], SteepleError):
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


@contextmanager
def _staged(request: Request) -> Iterator[tuple[Stage, StoredRun | None, bool, list[str]]]:
    """The policy; its run, if that is on record; whether its settings are those of its test; and what to tell."""
    file = model_paths(request.source)[0]
    recorded = (file.parent / RECORD).exists() or code_folder(file)
    lone = request.source.startswith(SB3) or (file.is_file() and not recorded)
    run = None if lone else find_run(file, request.where)
    if lone or request.env:
        why = "a policy that has no record" if lone else "--env"
        request.refuse(["code", "overrides", *["where"] * lone], f"with {why}")
    policy = str(_policy_of(run)) if run else request.source
    if not run or request.env:
        yield stage_for(policy, Named.read(request.env) if request.env else None), run, False, []
        return
    if run.settings["agent"]["algorithm"].startswith(SB3) and (problem := lacking("sb3")):
        raise InputError(f"A run that SB3 has trained {problem}")
    with restored(run, Path(request.code) if request.code else None, request.overrides) as (experiment, changes, notes):
        stage = Stage(policy, experiment.code, experiment.settings.plain())
        told = [f"Unlike in the run, {each.text}." for each in changes]
        yield stage, run, all(each.kind != "settings" for each in changes), notes + told


def _policy_of(run: StoredRun) -> Path:
    if (path := run.path / POLICY_FILE).is_file():
        return path
    record = run.record
    if record.failed or record.status == "interrupted":
        why = f"it is {record.status}. Name a run that has finished."
    elif record.span.first:
        why = "a search keeps none. Name the folder of results, for the winner's."
    else:
        lost = "a search keeps none" if record.purpose == "search" else f"{path} is gone"
        why = f"{lost}. This trains it again, and keeps it: steeple reproduce {run.path}"
    raise InputError(f"{record.id} has no policy to play, since {why}")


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
