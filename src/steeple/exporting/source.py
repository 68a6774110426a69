"""Finding the policy that an export is of, and setting the stage for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from steeple.errors import InputError
from steeple.exporting.request import Request
from steeple.exporting.restoring import restored
from steeple.extras import lacking
from steeple.policy.file import SB3, model_paths
from steeple.store.folder import code_folder
from steeple.store.reading import RECORD, StoredRun
from steeple.studies.listing import find_run
from steeple.studies.staging import Named, Stage, policy_of, stage_for

_PATIENCE = 600.0


def find_policy(request: Request) -> tuple[str, StoredRun | None]:
    """Its path, or `sb3:` and a zip's; and its run, if that is on record."""
    file = model_paths(request.source)[0]
    recorded = (file.parent / RECORD).exists() or code_folder(file)
    lone = request.source.startswith(SB3) or (file.is_file() and not recorded)
    run = None if lone else find_run(file, request.where)
    if lone or request.env:
        why = "a policy that has no record" if lone else "--env"
        request.refuse(["code", "overrides", *["where"] * lone], f"with {why}")
    return str(policy_of(run)) if run else request.source, run


@contextmanager
def staged(request: Request, policy: str, run: StoredRun | None) -> Iterator[tuple[Stage, bool, list[str]]]:
    """The stage; whether its settings are those of the run's test; and what to tell."""
    if not run or request.env:
        yield stage_for(policy, Named.read(request.env) if request.env else None), False, []
        return
    if run.settings["agent"]["algorithm"].startswith(SB3) and (problem := lacking("sb3")):
        raise InputError(f"A run that SB3 has trained {problem}")
    with restored(run, Path(request.code) if request.code else None, request.overrides) as (experiment, changes, notes):
        stage = Stage(policy, experiment.code, experiment.settings.plain())
        told = [f"Unlike in the run, {each.text}." for each in changes]
        yield stage, all(each.kind != "settings" for each in changes), notes + told


def patience(run: StoredRun | None) -> float:
    """Seconds for which a child that plays the policy may be silent."""
    return max(_PATIENCE, run.settings["search"]["timeout"] if run else 0.0)
