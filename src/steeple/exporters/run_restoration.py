"""Rebuilds a past training run's *experiment*, its settings and the user's code, so that it can be run again.

The run's *record* is what was stored of it. That lists the user's files with their checksums, and the folder of results
keeps a copy of all but large ones. Credentials are left out of those copies, and are put back here.
"""

import copy
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from steeple.common.files import expand_home
from steeple.config.experiment import Experiment
from steeple.config.footprint import path_from_stored_name
from steeple.config.load import load_experiment
from steeple.config.parse.redaction import redact_file, unredact_file
from steeple.config.parse.source import Overrides
from steeple.envs.user_code.checksums import content_checksum
from steeple.envs.user_code.live_objects import find_live_object
from steeple.envs.user_code.shipping import link_missing_files
from steeple.envs.user_code.variables import Variables
from steeple.errors import InputError, Problem
from steeple.evaluation.results.records import SetupChange
from steeple.exporters.setup_changes import SCRIPT_OBJECT_PREFIX, find_setup_changes
from steeple.store.legacy_settings import with_legacy_settings
from steeple.store.reading import StoredRun, current_settings
from steeple.store.redaction import stored_credentials

_MULTI_RUN_SETTING = re.compile(r"seed|train\.seeds|search(\.(?!timeout).*)?|(ablate|tasks)(\..*)?")
"""Matches the keys that decide which runs there are, and so mean nothing for a single one."""


class RestoredRun(NamedTuple):
    """A run's experiment, ready to be run again."""

    experiment: Experiment
    changes: list[SetupChange]
    """How its code and settings differ from the record's."""
    notes: list[str]
    """What the user should know about where its code came from."""


@contextmanager
def restore_run(run: StoredRun, code: Path | None, overrides: Overrides) -> Iterator[RestoredRun]:
    """Yield the run's experiment with `overrides` applied, and with the user's code from the folder `code`.

    By default the code is taken from where it was. If that has changed or gone, the stored copy is laid out in a
    temporary folder, which lasts as long as the `with` block.
    """
    _validate_options(code, overrides)
    original_folder = _original_folder(run)
    changed_files = _find_changed_files(run)

    with ExitStack() as cleanup:
        notes = []
        if code:
            folder = expand_home(code).resolve()
        elif original_folder.is_dir() and not changed_files:
            folder = original_folder
        else:
            scratch = cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            folder = _lay_out_stored_code(run, Path(scratch).resolve())
            if changed_files:
                notes.append(_explain_use_of_copy(run, changed_files))

        settings = _settings_for_rerun(run, folder)
        experiment = replace(_load_recorded_experiment(run, settings, overrides), task=run.task)
        changes = find_setup_changes(run, settings, experiment, has_overrides=bool(overrides))
        yield RestoredRun(experiment, changes, notes)


def _validate_options(code: Path | None, overrides: Overrides) -> None:
    """Refuse a `code` that is no folder, and overrides of settings that mean nothing for a single run."""
    if code and not expand_home(code).is_dir():
        raise InputError(
            f"{code} is not a folder.",
            kind="code_folder_missing",
            advice="Pass --code the one that the experiment's paths are relative to.",
        )

    assignments = [overrides] if isinstance(overrides, str) else overrides
    for assignment in assignments:
        key = assignment.partition("=")[0].strip()
        if _MULTI_RUN_SETTING.fullmatch(key):
            raise InputError(
                f"{key} cannot be set here, since this is one run on its own seed.",
                kind="setting_not_for_one_run",
                advice="Leave it out.",
            )


def _original_folder(run: StoredRun) -> Path:
    """Return the folder that the experiment's paths were relative to when it ran."""
    return Path(run.provenance["folder"])


def _has_stored_copy(run: StoredRun, name: str) -> bool:
    """Return whether the results keep a copy of a file. Large files have none, nor have classes given from Python."""
    return os.path.isfile(run.folder.source_dir / name)  # noqa: PTH113  `name` need not be a legal path.


def _find_changed_files(run: StoredRun) -> list[str]:
    """Return the files that have a stored copy, and whose originals have changed or gone."""
    return [
        name
        for name, checksum in run.provenance["files"].items()
        if _has_stored_copy(run, name)
        and content_checksum(_original_folder(run) / path_from_stored_name(name)) != checksum
    ]


def _explain_use_of_copy(run: StoredRun, changed_files: list[str]) -> str:
    original_folder = _original_folder(run)
    reason = (
        f"{', '.join(changed_files)} has changed since" if original_folder.is_dir() else f"{original_folder} is gone"
    )
    return f"{reason}, so this uses the copy in {run.folder.source_dir}. For other code, pass --code DIR."


def _lay_out_stored_code(run: StoredRun, scratch: Path) -> Path:
    """Recreate the user's files under `scratch`, and return the folder that stands for the original one.

    A file without a stored copy is linked to, if it is still there.
    """
    original_folder = _original_folder(run)
    names = list(run.provenance["files"])

    # Files from above the folder must stay within `scratch`, and the folders that they lead through keep their names.
    depth = max((path_from_stored_name(name).parts.count("..") for name in names), default=0)
    original_parts = re.findall(r"[^/\\:]+", run.provenance["folder"])  # It may be another system's path.
    folder = scratch.joinpath(*["_"] * depth, *original_parts[-depth - 1 :])
    folder.mkdir(parents=True, exist_ok=True)

    # Copies come first, so that none is ever written through a link to one of the user's own files.
    for name in sorted(names, key=lambda name: not _has_stored_copy(run, name)):
        path = (folder / path_from_stored_name(name)).resolve()
        original_path = (original_folder / path_from_stored_name(name)).resolve()
        if not path.is_relative_to(scratch):
            continue
        if _has_stored_copy(run, name):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_read_copy_with_credentials(run, name))
        elif os.path.isfile(original_path):  # noqa: PTH113  `name` need not be a legal path.
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(original_path)

    link_missing_files(folder, original_folder)
    return folder


def _read_copy_with_credentials(run: StoredRun, name: str) -> bytes:
    """Return a file's stored copy, with its credentials put back from their variables or from the present original."""
    values: dict[str, str | int] = {}
    with suppress(OSError):
        original_content = (_original_folder(run) / path_from_stored_name(name)).read_bytes()
        known_secrets = list(map(str, _stored_credentials(run).values()))
        _, secrets_in_original = redact_file(name, original_content, known_secrets)
        values.update(secrets_in_original)
    values.update(os.environ)

    content, missing_variables = unredact_file((run.folder.source_dir / name).read_bytes(), values)
    if missing_variables:
        raise InputError(
            f"The copy of {name} in {run.folder.source_dir} has its credentials left out, and the original no "
            "longer has them.",
            kind="credentials_unavailable",
            advice=f"Put them in the variables {', '.join(missing_variables)}, or name the folder of your code with "
            "--code.",
        )
    return content


def _stored_credentials(run: StoredRun) -> Variables:
    """Return the secrets that were taken out of the run's settings, by the variable that stands for each."""
    return stored_credentials(run.folder.path, run.path)


def _settings_for_rerun(run: StoredRun, folder: Path) -> dict[str, Any]:
    """Return the run's settings with its code in `folder`, and without what reaches beyond this machine or run."""
    original_folder = run.provenance["folder"]
    moved_paths = {}
    if str(folder) != original_folder:
        for path in map(path_from_stored_name, run.provenance["files"]):
            if (folder / path).exists():
                moved_paths[os.path.normpath(Path(original_folder, path))] = path.as_posix()

    settings: dict[str, Any] = _replace_paths(with_legacy_settings(current_settings(run), ("env",)), moved_paths)
    settings.pop("storage", None)
    settings["search"] = {"timeout": settings["search"]["timeout"]}
    settings["runtime"] |= {"cluster": None, "workers": 1}
    settings["train"] |= {"seeds": 1, "tensorboard": False, "wandb": None}
    settings["evaluate"] |= {"save_videos": False, "references": {}}
    settings["env"]["folder"] = str(folder)
    return settings


def _replace_paths(value: Any, moved_paths: Mapping[str, str]) -> Any:
    """Return nested settings in whose texts each absolute path of `moved_paths` is replaced by its relative one."""
    if isinstance(value, dict):
        return {key: _replace_paths(item, moved_paths) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_paths(item, moved_paths) for item in value]
    if isinstance(value, str):
        for absolute_path, relative in moved_paths.items():
            value = value.replace(absolute_path, relative)
    return value


def _load_recorded_experiment(run: StoredRun, settings: dict[str, Any], overrides: Overrides) -> Experiment:
    """Load the settings as any experiment is loaded, and explain a failure in terms of the record."""
    names = run.provenance["files"]
    lost_objects = [name for name in names if name.startswith(SCRIPT_OBJECT_PREFIX) and not find_live_object(name)]
    if lost_objects and not overrides:
        object_name = lost_objects[0].removeprefix(SCRIPT_OBJECT_PREFIX)
        raise InputError(
            f"{object_name} was defined in a notebook or script, and no record holds code that runs.",
            kind="script_object_lost",
            advice="Define it there again and make this call from Python, or move it to a file and name that, as in "
            f"--set env.id=file.py:{object_name} --code DIR.",
        )

    try:
        return load_experiment(copy.deepcopy(settings), overrides, credentials=_stored_credentials(run))
    except InputError as error:
        cause = f"The record of {run.record.id} cannot be run as it stands."
        absent = [name for name in names if not Path(settings["env"]["folder"], path_from_stored_name(name)).exists()]
        if absent:
            cause += f" It used {', '.join(absent)}, which is not at hand."
        advice = "Name the folder of your code with --code, or change a setting with --set."
        raise InputError(*error.problems, Problem(cause, kind="record_not_runnable", advice=advice)) from None
