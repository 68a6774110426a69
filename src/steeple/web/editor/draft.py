"""`Draft`, an experiment file that is being edited in the web page. The form only changes lines of its text.

A setting is *marked* if its value is `tune`, `{tune: [low, high]}` or `{choose: [a, b]}`, which has `steeple tune`
search it. An algorithm's *usual* settings are those that are searched if nothing is marked. The *workspace* is the
folder that the page was started in.
"""

import codecs
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml.error import YAMLError

from steeple.agents import ALGORITHMS, Algorithm
from steeple.common.fields import as_bool
from steeple.common.files import resolve_path, write_atomically
from steeple.config.auto.resolve import wants_auto
from steeple.config.checks.inspector import CodeInspector
from steeple.config.document import Document, KeyPath, child_items, get_at, join_key
from steeple.config.experiment import Experiment
from steeple.config.load import load_experiment
from steeple.config.parse.branches import ALGORITHM_PATH
from steeple.config.parse.markers import usually_searched
from steeple.config.parse.source import expand_shorthand
from steeple.config.parse.yaml_text import dump_yaml, parse_yaml, read_yaml_text
from steeple.config.search_space import find_markers, is_marker
from steeple.config.sections.settings import AUTO, DEFAULT_ALGORITHM
from steeple.envs.user_code.signature import ConstructorSignature
from steeple.errors import InputError
from steeple.web.editor.form import FormGroup, build_form
from steeple.web.editor.yaml_edits import remove_yaml_key, set_yaml_value
from steeple.web.workspace import Workspace

_BYTE_ORDER_MARK = "\ufeff"


def first_experiment_text(env: str) -> str:
    """Return a new experiment file. PPO's usual settings are marked, so that the form shows what is searched."""
    marked = dict.fromkeys(ALGORITHMS[DEFAULT_ALGORITHM].searched_by_default, "tune")
    agent = {"algorithm": DEFAULT_ALGORITHM} | marked
    return dump_yaml({"env": {"id": env}, "agent": agent, "train": {"steps": 100_000}, "search": {"budget": "5m"}})


def inspect_environment(env: str, folder: Path, vector: bool | None = None) -> ConstructorSignature:
    """Import an environment in a child process, and return the arguments that it takes. `vector` is `env.vector`."""
    with CodeInspector(folder, {}) as inspector:
        return inspector.read_env_signature(env, vector)


@lru_cache(32)
def _inspect_environment_cached(
    env: str, folder: Path, vector: bool | None, code_modified_time: float
) -> ConstructorSignature:
    """Return what `inspect_environment` does. The time is part of the cache's key, so saved code is read again."""
    return inspect_environment(env, folder, vector)


class Draft:
    """A version of an experiment file's text that may not be saved yet. Editing it returns a new draft."""

    def __init__(self, workspace: Workspace, path: Path, text: str) -> None:
        self._workspace = workspace
        self.path = path
        self.text = text.replace("\r\n", "\n")

    @classmethod
    def open(cls, workspace: Workspace, name: str) -> "Draft":
        """Return the experiment file with that name in the workspace, as it is saved."""
        path = workspace.experiment_file(name)
        return cls(workspace, path, read_yaml_text(path))

    def with_text(self, text: str) -> "Draft":
        """Return a draft of the same file with another text."""
        return Draft(self._workspace, self.path, text)

    def parse(self) -> dict[Any, Any]:
        """Return the text as plain data, with short forms such as `env: CartPole-v1` written out.

        Raises `InputError` if it is not sound YAML, or names anything outside the workspace.
        """
        document = Document(file=self.path.name)
        data = parse_yaml(self.text, document)
        document.raise_problems()
        if not isinstance(data, dict):
            cause = "The file must hold lines of the form `key: value`, such as `env: CartPole-v1`."
            raise InputError(cause, kind="not_a_mapping")
        expand_shorthand(data)
        self._workspace.refuse_outside_paths(data, self.path.parent)
        return data

    @property
    def is_auto(self) -> bool:
        """Whether the text leaves its agent to `agent: auto`, by saying so or by having no `agent` section."""
        return bool(self._readable_data) and wants_auto(self._readable_data)

    def form_groups(self) -> list[FormGroup]:
        """Return the form for the text, which has no groups if the text cannot be read."""
        if not self._readable_data:
            return []
        return build_form(self._readable_data, self._env_signature())

    def with_form_changes(self, form: Mapping[str, list[str]], shown: list[FormGroup]) -> "Draft":
        """Return the draft with what the user has changed in the rows that they were `shown`, and nothing else."""
        draft = self
        has_new_algorithm = False
        rows = [row for group in shown for row in group.rows]
        for row in rows:
            new_yaml = row.to_yaml(row.read_posted(form))
            if new_yaml != row.to_yaml(row.inputs):
                draft = draft._with_setting(row.path, new_yaml)
                has_new_algorithm |= row.path == ALGORITHM_PATH

        # No `agent` section means auto, and one without an algorithm means PPO. If the edits have added or emptied the
        # section, the algorithm that the form showed as the default is written out.
        should_be_auto = self.is_auto and not has_new_algorithm
        if get_at(draft._readable_data, ALGORITHM_PATH) is None and draft.is_auto != should_be_auto:
            draft = draft._with_setting(ALGORITHM_PATH, AUTO if should_be_auto else DEFAULT_ALGORITHM)
        return draft._adapted_to_algorithm(old=self._algorithm()) if has_new_algorithm else draft

    def implicitly_searched(self) -> list[str]:
        """Return the agent's settings that `tune` would search because nothing at all is marked."""
        data = self._readable_data
        algorithm = self._algorithm()
        if not (data and algorithm) or is_marker(data) or any(find_markers(data)):
            return []
        agent = data["agent"] if isinstance(data.get("agent"), dict) else {}
        return [key for key in usually_searched(algorithm, agent) if agent.get(key) is None]

    def code_modified_time(self) -> float:
        """Return when any Python file in the code's folder, or beside the environment's file, was last saved, or 0."""
        with suppress(InputError, OSError, RuntimeError, ValueError):
            env, code_folder = self._env_and_code_folder()
            folders = {code_folder}
            if ".py:" in str(env):
                folders.add((code_folder / str(env).rpartition(":")[0]).parent)
            return max(file.stat().st_mtime for folder in folders for file in folder.glob("*.py"))
        return 0

    def load(self, *, searching: bool) -> Experiment:
        """Check the text in full, and return the experiment that it will be once it is saved. The file is not changed.

        The text is loaded from a temporary file beside the real one, so that relative paths lead to the same places.
        """
        self.parse()  # Nothing outside the workspace may be run.
        with tempfile.NamedTemporaryFile(dir=self.path.parent, prefix=".draft-", suffix=".yaml") as temporary:
            temporary.write(self.text.encode(errors="backslashreplace"))
            temporary.flush()
            try:
                experiment = load_experiment(temporary.name, searching=searching)
            except InputError as error:
                raise InputError(*(replace(problem, file=None) for problem in error.problems)) from None
        return replace(
            experiment,
            name=self.path.stem,
            origin=replace(experiment.origin, file=str(self.path)) if experiment.origin else None,
            warnings=tuple(warning.replace(temporary.name, self.path.name) for warning in experiment.warnings),
        )

    def save(self, *, expected_text: str) -> None:
        """Write the text to the file, unless that no longer has the `expected_text` that the user started from.

        A file from Windows keeps its line ends and its byte order mark.
        """
        current_text = read_yaml_text(self.path)
        if current_text == self.text:
            return
        if current_text != expected_text:
            cause = f"{self._workspace.name_of(self.path)} has been changed elsewhere."
            raise InputError(cause, kind="changed_elsewhere", advice="Download your version, or reload for that one.")

        old_bytes = self.path.read_bytes()
        text = self.text.replace("\n", "\r\n") if b"\r\n" in old_bytes else self.text
        if old_bytes.startswith(codecs.BOM_UTF8):
            text = _BYTE_ORDER_MARK + text
        write_atomically(self.path, text)

    @cached_property
    def _readable_data(self) -> dict[Any, Any]:
        """The text as plain data, in spite of lesser problems. It is empty if the text is no YAML mapping."""
        with suppress(InputError):
            data = parse_yaml(self.text)
            if isinstance(data, dict):
                expand_shorthand(data)
                return data
        return {}

    def _algorithm(self) -> type[Algorithm] | None:
        """Return the built-in algorithm that the text names, or None if it names another or searches several."""
        if self.is_auto:
            return None
        name = get_at(self._readable_data, ALGORITHM_PATH) or DEFAULT_ALGORITHM
        return ALGORITHMS.get(str(name).lower())

    def _env_and_code_folder(self) -> tuple[Any, Path]:
        """Return `env.id` and the folder that it is relative to. Raises `InputError` if either leads outside."""
        env = get_at(self._readable_data, ("env", "id"))
        folder = get_at(self._readable_data, ("env", "folder"))
        self._workspace.refuse_outside_paths({"env": {"id": env, "folder": folder}}, self.path.parent)
        return env, resolve_path(self.path.parent, folder if isinstance(folder, str) else "")

    def _env_signature(self) -> ConstructorSignature | None:
        """Return the arguments that the text's environment takes, or None if it cannot be imported."""
        with suppress(InputError, OSError, RuntimeError, ValueError):  # The full check will say what is wrong.
            env, code_folder = self._env_and_code_folder()
            written_vector = get_at(self._readable_data, ("env", "vector"))
            vector = None if written_vector is None else as_bool(written_vector)
            if isinstance(env, str):
                return _inspect_environment_cached(env, code_folder, vector, self.code_modified_time())
        return None

    def _with_setting(self, path: KeyPath, value_yaml: str | None) -> "Draft":
        """Return the draft with one setting's YAML replaced, or with the setting removed for None."""
        with suppress(YAMLError, ValueError, RecursionError):
            if value_yaml is None:
                draft = self.with_text(remove_yaml_key(self.text, path))
                expected = None
            else:
                draft = self.with_text(set_yaml_value(self.text, path, value_yaml))
                expected = parse_yaml(value_yaml)
            # The edit has no effect if the value comes from an alias or a merge.
            if repr(get_at(draft._readable_data, path)) == repr(expected):
                return draft
        raise InputError(
            "cannot be changed from the form as the file is now written.",
            key=join_key(path),
            kind="not_editable_in_form",
            advice="Change it in the YAML.",
        )

    def _adapted_to_algorithm(self, old: type[Algorithm] | None) -> "Draft":
        """Return the draft with its `agent` section fitted to its algorithm, which has just replaced `old`.

        A setting that the new one lacks, or means something else by, becomes a comment. If the old one's usual
        settings were marked with `tune`, the new one's are marked in their place.
        """
        new = self._algorithm()
        if not (old and new):
            return self
        obsolete = old.model_fields.keys() - new.model_fields.keys()
        # `n_steps` is the rollout's length to an on-policy algorithm, and the n-step return's to an off-policy one.
        if old.off_policy != new.off_policy:
            obsolete |= old.model_fields.keys() & {"n_steps"}

        agent = dict(child_items(self._readable_data.get("agent")))
        usual_marks = [key for key in old.searched_by_default if agent.get(key) == "tune"]
        removed = [key for key in agent if key in usual_marks or key in obsolete]
        text = self.text
        for key in removed:
            text = remove_yaml_key(text, ("agent", key), as_comment=key not in usual_marks)
        if usual_marks:
            for key in new.searched_by_default:
                if key not in agent or key in removed:
                    text = set_yaml_value(text, ("agent", key), "tune")
        return self.with_text(text)
