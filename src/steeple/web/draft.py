"""An experiment file that is being edited. The text is the truth: the form only changes lines of it."""

import io
import tempfile
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError

from steeple.agents import ALGORITHMS
from steeple.envs.signature import Signature
from steeple.errors import InputError, Problem
from steeple.spec.document import Document, KeyPath, get
from steeple.spec.experiment import Experiment
from steeple.spec.inspector import Inspector
from steeple.spec.load import load_experiment
from steeple.spec.source import expand_shorthand
from steeple.spec.yaml_text import dump, parse
from steeple.web.form import ALGORITHM, Group, groups_of
from steeple.web.workspace import Workspace

_SHORT = {"env": "id", "agent": "algorithm"}


def first_text(env: str) -> str:
    """With the algorithm's usual settings ticked, so that what is searched can be seen."""
    agent = {"algorithm": "ppo"} | dict.fromkeys(ALGORITHMS["ppo"].searched_by_default, "tune")
    return dump({"env": {"id": env}, "agent": agent, "train": {"steps": 100_000}, "search": {"budget": "5m"}})


@lru_cache(32)
def signature_of(env: str, folder: Path, changed: float = 0) -> Signature:
    """This imports it, in a child. It is kept until its file has `changed`."""
    with Inspector(folder, {}) as inspector:
        return inspector.signature(env, wrapper=False)


class Draft:
    def __init__(self, workspace: Workspace, path: Path, text: str) -> None:
        self._workspace, self.path, self.text = workspace, path, text.replace("\r\n", "\n")

    def data(self) -> dict[Any, Any]:
        """Raises `InputError` if it is no YAML, or names anything outside the workspace."""
        data = parse(self.text, document := Document(file=self.path.name))
        document.raise_problems()
        if not isinstance(data, dict):
            raise InputError("The file must hold lines of the form `key: value`, such as `env: CartPole-v1`.")
        expand_shorthand(data)
        self._workspace.confine(data, self.path.parent)
        return data

    def groups(self) -> list[Group]:
        """None can be shown for text that cannot be read."""
        try:
            data = parse(self.text, Document())
        except InputError:
            return []
        if not isinstance(data, dict):
            return []
        expand_shorthand(data)
        return groups_of(data, self._signature(data))

    def changed(self, form: Mapping[str, list[str]], shown: list[Group]) -> "Draft":
        """With what the person has done to the rows that they were `shown`. Comments and other lines stay."""
        posted = [(row, row.posted(form)) for group in shown for row in group.rows]
        changes = {row.path: row.written(new) for row, new in posted if row.written(new) != row.written(row.entry)}
        if not changes:
            return self
        yaml = YAML(pure=True)
        yaml.preserve_quotes, yaml.width = True, 1000
        try:
            tree = yaml.load(self.text)
            before = str(get(tree, ALGORITHM) or "ppo").lower()
            for path, text in changes.items():
                _set(tree, path, None if text is None else yaml.load(f"x: {text}")["x"])
            if ALGORITHM in changes:
                _change_algorithm(tree["agent"], before)
            yaml.dump(tree, out := io.StringIO())
        except (YAMLError, TypeError, ValueError, AttributeError, LookupError):
            raise InputError("The form cannot change the file as it is now written. Mend the YAML first.") from None
        return Draft(self._workspace, self.path, out.getvalue())

    def load(self, command: str) -> Experiment:
        """Checked in full, from beside its file, which is left as it is."""
        self.data()
        with tempfile.NamedTemporaryFile(dir=self.path.parent, prefix=".draft-", suffix=".yaml") as file:
            file.write(self.text.encode(errors="backslashreplace"))
            file.flush()
            try:
                return load_experiment(file.name, searching=command == "tune")
            except InputError as error:
                raise InputError(*(Problem(p.message, p.key, None, p.line) for p in error.problems)) from None

    def _signature(self, data: dict[Any, Any]) -> Signature | None:
        env, folder = get(data, ("env", "id")), get(data, ("env", "folder"))
        try:
            self._workspace.confine({"env": {"id": env, "folder": folder}}, self.path.parent)
            home = (self.path.parent / Path(folder if isinstance(folder, str) else "").expanduser()).resolve()
            source = home / str(env).rpartition(":")[0]
            return (
                signature_of(env, home, source.stat().st_mtime if source.is_file() else 0)
                if isinstance(env, str)
                else None
            )
        except (InputError, OSError, RuntimeError):  # Checking it in full will say why.
            return None


def _set(tree: Any, path: KeyPath, value: Any) -> None:
    key = path[0]
    if len(path) == 1:
        tree.pop(key, None) if value is None else tree.update({key: value})
        return
    if not isinstance(inner := tree.get(key), dict):
        tree[key] = CommentedMap({_SHORT[str(key)]: inner} if isinstance(inner, str) and key in _SHORT else {})
    _set(tree[key], path[1:], value)
    if not tree[key] and key != "agent":
        del tree[key]


def _change_algorithm(agent: Any, before: str) -> None:
    """What the new one does not have goes. If the old one's usual settings were ticked, the new one's are."""
    old, new = ALGORITHMS.get(before), ALGORITHMS.get(str(agent.get("algorithm", "ppo")).lower())
    if not (old and new):
        return
    ticked = [key for key in old.searched_by_default if agent.get(key) == "tune"]
    for key in [key for key in agent if key in ticked or key in old.model_fields.keys() - new.model_fields.keys()]:
        del agent[key]
    for key in new.searched_by_default if ticked else ():
        agent.setdefault(key, "tune")
