"""The folder of results, which `--out` names: what lies where in it, and who may write there.

A *command* is one call of `steeple train`, `tune` or the like. Each of its *runs*, a training from one seed, has a
subfolder. A search *publishes* its final policy by copying it to the top of the folder. The *outline* is a file with
the experiment's settings and search space.
"""

import itertools
import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import URL

from steeple.common.files import expand_home, write_atomically
from steeple.envs.user_code.checksums import content_checksum
from steeple.errors import InputError, StorageError
from steeple.policy.file import MODEL_FILE, NORMALIZER_FILE, POLICY_FILE
from steeple.store.provenance import sha256_hex
from steeple.store.repair import find_damaged_files
from steeple.training.checkpoint import checkpoint_steps

NAME_CHECKSUM_DIGITS = 8
"""The length of the checksum that a default folder's name ends with."""
_PUBLISHED_FILES = (POLICY_FILE, MODEL_FILE, NORMALIZER_FILE)


def default_folder(name: str, command: str, chosen: dict[str, Any]) -> Path:
    """Return the path of an experiment's folder if the user names none, such as `runs/cartpole-train-1a2b3c4d`.

    The name ends with a checksum of `chosen`, which holds the settings that the user has decided.
    """
    checksum = sha256_hex(json.dumps(chosen, sort_keys=True).encode())
    return Path("runs", f"{name}-{command}-{checksum[:NAME_CHECKSUM_DIGITS]}")


class ResultsFolder:
    """One experiment's folder of results. One command at a time may lock it and write there, and anyone may read.

    With `has_external_database`, the experiment's `storage` setting names a database, and the folder has none.
    """

    def __init__(self, path: Path, *, has_external_database: bool = False) -> None:
        self.path = expand_home(path).absolute()
        self.has_external_database = has_external_database

        self.database_file = self.path / "steeple.db"
        self.best_file = self.path / "best.yaml"
        self.report_file = self.path / "report.html"
        self.result_file = self.path / "result.json"
        self.previous_result_file = self.path / "previous-result.json"
        """The result of the search that the folder had before the user changed what is searched."""
        self.progress_file = self.path / "progress.json"
        self.log_file = self.path / "job.log"
        self.outline_file = self.path / "outline.json"
        self.scenarios_file = self.path / "scenarios.json"
        self.video_file = self.path / "video.mp4"
        self.lock_file = self.path / ".lock"
        self.storage_file = self.path / "storage.json"
        """The file that has the external database's URL, and the folder's name in that database."""
        self.runs_dir = self.path / "runs"
        self.source_dir = self.path / "source"
        """The folder with copies of the experiment file and of the user's code."""
        self.hook_videos_dir = self.path / "videos"
        """The folder with the videos of a video hook: the user's own function for recording, if there is one."""

        self._hook_video_list = self.path / ".hook-videos.json"
        """The file that lists the names of the videos which the hook has written."""
        self._video_checksum_file = self.path / ".filmed"
        """While a command is at work, the file with the checksum of the policy that the existing videos show."""
        self._lock = FileLock(self.lock_file, timeout=0)

    @property
    def name(self) -> str:
        """The folder's name in an external database. Once that is stored, it stays even if the folder is renamed."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            return str(json.loads(self.storage_file.read_bytes())["name"])
        return self.path.resolve().name

    @property
    def database_key(self) -> str:
        """The key of the folder's experiment in the database. In a folder's own database it is always the same."""
        return sha256_hex(self.name.encode() if self.has_external_database else b"")

    def database_url(self, storage: URL | None) -> URL:
        """Return `storage` if the experiment has one, and otherwise the URL of the folder's own SQLite file."""
        return storage or URL.create("sqlite", database=str(self.database_file))

    def is_results_folder(self) -> bool:
        """Return whether a Steeple command has written results here."""
        return self.database_file.exists() or self.storage_file.exists()

    def run_dir(self, run_id: str) -> Path:
        """Return the folder that has a run's record and files."""
        return self.runs_dir / run_id

    def has_runs(self) -> bool:
        """Return whether any run has a folder here."""
        return any(self.runs_dir.glob("*-trial*-seed*"))

    def checkpoint_dir(self, run_id: str) -> Path:
        """Return the folder that has a run's checkpoints."""
        return self.run_dir(run_id) / "checkpoints"

    def discard_checkpoints(self, run_id: str) -> None:
        """Delete all of a run's checkpoints."""
        shutil.rmtree(self.checkpoint_dir(run_id), ignore_errors=True)

    def has_checkpoint(self, run_id: str, step: int) -> bool:
        """Return whether a run has a checkpoint of exactly that step."""
        return step in checkpoint_steps(self.checkpoint_dir(run_id))

    def latest_checkpoint_step(self, run_id: str) -> int:
        """Return the step of a run's latest checkpoint, or 0 if it has none."""
        return max(checkpoint_steps(self.checkpoint_dir(run_id)), default=0)

    def furthest_checkpoint_step(self) -> int:
        """Return the highest step that any run has a checkpoint of, or 0 if there is none."""
        return max((self.latest_checkpoint_step(run.name) for run in self.runs_dir.glob("*")), default=0)

    def policy_file(self, run_id: str | None = None) -> Path:
        """Return the path of a run's policy or, without a run, of the final policy that `tune` publishes."""
        directory = self.run_dir(run_id) if run_id else self.path
        return directory / POLICY_FILE

    def point_file(self, number: int) -> Path:
        """Return the path of the experiment file that trains a point of a Pareto front again."""
        return self.path / f"best-{number}.yaml"

    def remove_point_files(self) -> None:
        """Delete those files, which an earlier command may have written for another front."""
        for number in itertools.count(1):
            if not self.point_file(number).exists():
                return
            self.point_file(number).unlink()

    def sb3_model_file(self, run_id: str | None = None) -> Path | None:
        """Return the path of the same policy as SB3 saves it, or None if SB3 did not train it."""
        path = self.policy_file(run_id).with_name(MODEL_FILE)
        return path if path.exists() else None

    def publish_policy(self, run_id: str) -> None:
        """Copy a run's policy to the top of the folder. Raises `StorageError` if it is not what its record says."""
        run_dir = self.run_dir(run_id)
        damaged = find_damaged_files(run_dir)
        if damaged:
            raise StorageError(run_dir / damaged[0], "it has been changed since it was written", kind="file_changed")

        paths = (run_dir / name for name in _PUBLISHED_FILES)
        self.publish_policy_files({path.name: path.read_bytes() for path in paths if path.exists()})

    def publish_policy_files(self, files: Mapping[str, bytes]) -> None:
        """Put a policy's files, given by name, at the top of the folder in the place of any earlier policy's."""
        for name in _PUBLISHED_FILES:
            if name in files:
                write_atomically(self.path / name, files[name])
            else:
                (self.path / name).unlink(missing_ok=True)

    def retire_result(self) -> None:
        """Move the result of an earlier search aside, since it cannot be read with the outline of another."""
        with suppress(FileNotFoundError):
            self.result_file.replace(self.previous_result_file)

    def mark_active(self) -> None:
        """Record that a command is at work here, for `last_active_time`."""
        with suppress(OSError):
            os.utime(self.outline_file)

    def last_active_time(self) -> float:
        """Return when a command was last at work here, in seconds since the epoch, or 0 if none has been."""
        files = (self.outline_file, self.result_file)
        return max((file.stat().st_mtime for file in files if file.exists()), default=0.0)

    def acquire_lock(self) -> None:
        """Create the folder if need be, and lock it. Raises `InputError` if it is not free to be written to."""
        try:
            self._refuse_overwriting()
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"Another Steeple command is working in {self.path}.",
                kind="folder_locked",
                advice="Wait for it, or pass another folder to --out.",
            ) from None
        except OSError as error:
            raise InputError(
                f"{self.path} cannot be the output folder ({error.strerror}).",
                kind="folder_unusable",
                advice="Pass another to --out.",
            ) from None

    def release_lock(self) -> None:
        """Let other commands lock the folder."""
        self._lock.release()

    def _refuse_overwriting(self) -> None:
        """Refuse a folder that is not Steeple's, but has files of the names that Steeple writes."""
        if self.is_results_folder():
            return
        outputs = (
            self.best_file,
            self.report_file,
            self.result_file,
            self.outline_file,
            self.scenarios_file,
            self.source_dir,
            self.video_file,
            self.hook_videos_dir,
            *(self.path / name for name in _PUBLISHED_FILES),
        )
        taken = [path.name for path in outputs if path.exists()]
        if taken:
            raise InputError(
                f"{self.path} already has {', '.join(taken)}, which would be overwritten.",
                kind="folder_not_empty",
                advice="Pass a new or empty folder to --out.",
            )

    def remember_video_policy(self) -> None:
        """As a command begins, write down which policy any video shows: the last command's final one."""
        has_videos = self.video_file.exists() or self.hook_videos_dir.exists()
        if not has_videos or self._video_checksum_file.exists():
            return
        checksum = None
        with suppress(OSError, ValueError, LookupError, TypeError):
            result = json.loads(self.result_file.read_bytes())
            checksum = content_checksum(self.path / Path(result["policy"]).relative_to(result["folder"]))
        write_atomically(self._video_checksum_file, checksum or "")

    def drop_outdated_videos(self, policy: Path | None) -> None:
        """Once a command has chosen its final `policy`, delete the videos of any other."""
        if not self._video_checksum_file.exists():
            return
        if not policy or self._video_checksum_file.read_text() != content_checksum(policy):
            self.video_file.unlink(missing_ok=True)
            self._delete_hook_videos()
        self._video_checksum_file.unlink()

    def replace_hook_videos(self, recorded_dir: Path) -> None:
        """Put what the video hook has written to `recorded_dir` in the place of what it wrote before."""
        self._delete_hook_videos()
        names = [path.relative_to(recorded_dir).as_posix() for path in recorded_dir.rglob("*") if path.is_file()]
        write_atomically(self._hook_video_list, json.dumps(names))
        shutil.copytree(recorded_dir, self.hook_videos_dir, dirs_exist_ok=True)

    def _delete_hook_videos(self) -> None:
        """Delete only the files that the hook wrote, since the user may keep others beside them."""
        with suppress(OSError, ValueError, TypeError):
            names = json.loads(self._hook_video_list.read_bytes())
            for path in list(self.hook_videos_dir.rglob("*")):
                if path.relative_to(self.hook_videos_dir).as_posix() in names:
                    path.unlink()
            self._hook_video_list.unlink()
