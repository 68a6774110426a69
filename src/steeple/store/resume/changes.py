"""Finding out whether the user's files and the environment's behaviour are still what stored results were made with.

This is asked when a command, such as `steeple tune`, is run again to continue an experiment. The files and the
behaviour are kept in a `Footprint`: checksums of the files, and recordings of how the environment answers fixed seeds
and actions. The footprint also lists the files that the environment has `written`, which are its output and never
count, and under `touched` those that it may itself write to later. A *replay* makes such a recording anew in a fresh
process.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from steeple.common.formatting import join_words
from steeple.config.experiment import Experiment
from steeple.config.footprint import Footprint, path_from_stored_name, recorded_env_configs, stored_file_name
from steeple.envs.config import EnvConfig
from steeple.envs.diagnostics.behaviour import (
    BEHAVIOUR_ASPECTS,
    BehaviourRecording,
    changed_aspects,
    record_behaviour,
    unrepeatable_aspects,
)
from steeple.envs.user_code.checksums import content_checksum, semantic_checksum, write_ahead_log_path
from steeple.envs.user_code.file_tracking import NATIVE_DATA_SUFFIXES
from steeple.processes.child import ChildProcess, ProcessLost
from steeple.processes.resources import thread_limit_variables
from steeple.store.db.queries import StoredExperiment
from steeple.store.folder import ResultsFolder
from steeple.store.reading import StoredRun

_REPLAYS = 6
"""How many new processes must all behave alike before a difference counts as a change, and not as chance."""
_REPLAY_SECONDS = 120


def describe_file_changes(stored: StoredExperiment, experiment: Experiment, folder: ResultsFolder) -> list[str]:
    """Return a phrase for each of the user's files or classes that is not what the `stored` results were made with."""
    old = stored.footprint or _footprint_from_source_copies(stored, folder)
    new = experiment.footprint
    exact_checksums = stored.identity.checksums

    last_active = folder.last_active_time()
    # A Steeple that stored no footprint did not mark the folder as active either.
    if not stored.footprint and folder.progress_file.exists():
        last_active = max(last_active, folder.progress_file.stat().st_mtime)

    def has_changed(name: str) -> bool:
        """Return whether the user, and not the environment, has added or changed the file since the last command.

        Files' times are coarse. A change in the tick in which that command ended is taken to be the user's.
        """
        is_identical = name in exact_checksums and exact_checksums[name] == experiment.checksums.get(name)
        if is_identical or name in new.written:
            return False

        path = experiment.code.folder / path_from_stored_name(name)
        if name not in old.checksums:  # It may be a cache that the environment made, or a file that it picks at random.
            is_new_content = new.checksums[name] not in old.checksums.values()
            return is_new_content and _modification_time(path) >= last_active

        checksum = new.checksums.get(name) or semantic_checksum(path)
        if checksum is None:  # A file outside the project has another name once the project has moved.
            return old.checksums[name] not in new.checksums.values()
        if checksum == old.checksums[name]:
            return False

        env_may_have_written_it = name in old.touched and any(old.recordings)
        return not env_may_have_written_it or _modification_time(path, count_replacement=True) >= last_active

    names = sorted({*old.checksums, *new.checksums})
    return [f"{path_from_stored_name(name).as_posix()} has changed" for name in names if has_changed(name)]


def files_changed_since(run: StoredRun, code: Path) -> list[str]:
    """Return the paths of the files that a run used, and that in the folder `code` are no longer the same."""
    changed = []
    for name, recorded_checksum in run.provenance["files"].items():
        relative_path = path_from_stored_name(name)
        path = code / relative_path
        if content_checksum(path) in (recorded_checksum, None):
            continue
        copy = run.folder.source_dir / name
        only_comments_differ = name.endswith(".py") and semantic_checksum(path) == semantic_checksum(copy)
        if not only_comments_differ:
            changed.append(relative_path.as_posix())
    return changed


def recordings_differ(stored: StoredExperiment, experiment: Experiment) -> bool:
    """Return whether the environment's new recordings differ from the stored ones, even if only by chance."""
    old_recordings = stored.footprint.recordings if stored.footprint else ()
    return any(map(changed_aspects, old_recordings, experiment.footprint.recordings))


def describe_behaviour_changes(stored: StoredExperiment, experiment: Experiment) -> list[str]:
    """Return a phrase if the environment answers the recorded seeds and actions differently, and does so every time.

    Where `recordings_differ`, this replays the environment in new processes, which takes seconds.
    """
    old_recordings = stored.footprint.recordings if stored.footprint else ()
    env_configs = recorded_env_configs(experiment.settings, experiment.code)
    for env_config, old, new in zip(env_configs, old_recordings, experiment.footprint.recordings, strict=False):
        aspects = _keep_repeatable(changed_aspects(old, new), env_config, new)
        if aspects:
            names = [name for aspect, name in BEHAVIOUR_ASPECTS.items() if aspect in aspects]
            return [f"the environment gives other {join_words(names)} than it did for the same seeds and actions"]
    return []


def with_own_recordings(variant: Experiment, experiment: Experiment) -> Experiment:
    """Return `variant`, which is `experiment` with other settings, with recordings of its own environments."""
    recorded_configs = recorded_env_configs(experiment.settings, experiment.code)
    recordings = []
    if experiment.footprint.recordings:  # There are none if the environment has hung or died.
        for config in recorded_env_configs(variant.settings, variant.code):
            if config in recorded_configs:
                recordings.append(experiment.footprint.recordings[recorded_configs.index(config)])
            else:
                recordings.append(_replay(config))
    return replace(variant, footprint=replace(variant.footprint, recordings=recordings))


def continued_footprint(old: Footprint | None, experiment: Experiment) -> Footprint:
    """Return the footprint to store in the place of `old`.

    Files that went unused this time stay in it, and so do the first recordings.
    """
    new = experiment.footprint
    if not old:
        return new

    unused_checksums = {}
    for name in old.checksums.keys() - new.checksums.keys() - set(new.written):
        checksum = semantic_checksum(experiment.code.folder / path_from_stored_name(name))
        if checksum:
            unused_checksums[name] = checksum
    return replace(
        new,
        checksums={**new.checksums, **unused_checksums},
        touched=sorted({*new.touched, *(unused_checksums.keys() & old.touched)}),
        recordings=old.recordings if any(old.recordings) else new.recordings,
    )


def with_file_read(footprint: Footprint, path: Path, code_folder: Path, command_started_at: float) -> Footprint:
    """Return the footprint with a file that a run has read, or the same object if there is nothing to add.

    A file that has changed since the command started is taken for the environment's output, and is not added.
    """
    name = stored_file_name(path, code_folder)
    if name in footprint.checksums or name in footprint.written or _modification_time(path) >= command_started_at:
        return footprint
    checksum = semantic_checksum(path)
    if not checksum:
        return footprint

    # Native code that opens a file does not say whether it will write to it.
    touched = [*footprint.touched, name] if path.suffix in NATIVE_DATA_SUFFIXES else footprint.touched
    return replace(footprint, checksums={**footprint.checksums, name: checksum}, touched=touched)


def with_file_written(footprint: Footprint, path: Path, code_folder: Path) -> Footprint:
    """Return the footprint without the checksum of a file that a run has turned out to write to."""
    written_name = stored_file_name(path, code_folder)
    if written_name in footprint.written:
        return footprint
    checksums = {name: checksum for name, checksum in footprint.checksums.items() if name != written_name}
    return replace(footprint, checksums=checksums, written=[*footprint.written, written_name])


def _footprint_from_source_copies(stored: StoredExperiment, folder: ResultsFolder) -> Footprint:
    """Return a footprint for an older folder, which has only exact checksums.

    The folder's copy of a module shows what the module's checksum was without its comments.
    """
    checksums = stored.identity.checksums
    for name, exact_checksum in checksums.items():
        copy = folder.source_dir / name
        if name.endswith(".py") and content_checksum(copy) == exact_checksum:
            checksums[name] = semantic_checksum(copy) or exact_checksum
    return Footprint(checksums)


def _modification_time(path: Path, *, count_replacement: bool = False) -> float:
    """Return when a file was last written to or, for a pattern such as `*.csv`, when its folder last got a file.

    With `count_replacement`, moving an older file into its place counts too.
    """
    is_pattern = path.name.startswith("*.")
    candidates = [path.parent] if is_pattern else [path, write_ahead_log_path(path)]
    times = [0.0]
    for candidate in candidates:
        with suppress(OSError, ValueError):
            status = candidate.stat()
            if not status.st_size and candidate != path:  # An empty write-ahead log holds no change.
                continue
            times.append(status.st_mtime)
            if count_replacement:
                times.append(status.st_ctime)
    return max(times)


def _keep_repeatable(aspects: set[str], env_config: EnvConfig, recording: BehaviourRecording) -> set[str]:
    """Return those of the aspects, such as rewards, that come out as in `recording` in every replay."""
    for _ in range(_REPLAYS):
        if not aspects:
            break
        aspects = aspects - unrepeatable_aspects(recording, _replay(env_config))
    return aspects


def _replay(env_config: EnvConfig) -> BehaviourRecording:
    """Record an environment in a fresh process. The recording is empty if that dies or hangs."""
    # Not a fork, which would share the hash seed and NumPy's first random numbers with the other replays.
    with ChildProcess(thread_limit_variables(1)) as child:
        try:
            return child.call(record_behaviour, env_config, timeout=_REPLAY_SECONDS)
        except ProcessLost:
            return []
