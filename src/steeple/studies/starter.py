"""Writing a first experiment file from an environment's own arguments."""

import math
import os
from pathlib import Path

from steeple.envs.signature import Argument, Signature
from steeple.errors import InputError
from steeple.files import write
from steeple.spec.inspector import Inspector
from steeple.spec.space import find_markers
from steeple.spec.yaml_text import dump

_REST = """\

# Mark any value under env, agent or policy to search it:
#   {tune: [low, high]}   {tune: [low, high], log: true}   {choose: [a, b]}   tune (a built-in range)
# With nothing marked, `steeple tune` searches the usual settings of the algorithm.
agent:
  algorithm: ppo
  # learning_rate: tune
  # gamma: {tune: [0.9, 0.999]}

policy:
  layers: 2
  width: 64

train:
  steps: 100k  # environment steps in one training

search:
  budget: 32  # trainings to spend, or a time such as 30m
  confirm_seeds: 5  # unseen seeds on which the winner must prove itself
"""


def write_starter(env: str, path: Path) -> Path:
    """`env` is read relative to the working directory, and written relative to the new file."""
    if not isinstance(env, str):
        raise InputError(f"A file can only name an environment. Write its id or file.py:Class, not {env!r:.100}.")
    if path.exists():
        raise InputError(f"{path} already exists. Remove it, or pass another name to --out.")
    with Inspector(Path.cwd(), {}) as inspector:
        signature = inspector.signature(env, wrapper=False)
        local = bool(inspector.files([]))
    head: dict[str, str] = {"id": signature.id}
    if local and path.resolve().parent != Path.cwd().resolve():
        head["folder"] = Path(os.path.relpath(Path.cwd().resolve(), path.resolve().parent)).as_posix()
    write(path, dump({"env": head}) + _arguments(signature) + _REST)
    return path


def _arguments(signature: Signature) -> str:
    lines = [_line(name, argument) for name, argument in signature.arguments.items() if name != "render_mode"]
    return "".join(f"  {line}\n" for line in ["args:", *(f"  {line}" for line in lines)]) if lines else ""


def _line(name: str, argument: Argument) -> str:
    """The argument at its default, with a way to search it."""
    default = argument.default
    if default is None:
        return f"# {name}:  # {'required: uncomment it and give a value' if argument.required else 'optional'}"
    if any(find_markers([default])):
        return f"# {name}:  # its default would be read as a search"
    line = dump({name: default}).strip().replace("\n", "\n    ")
    if isinstance(default, bool):
        return f"{line}  # or {{choose: [false, true]}}"
    if isinstance(default, int | float) and default and math.isfinite(default):
        low, high = sorted((default // 2 or 1 if argument.kind == "int" else default / 2, default * 2))
        return f"{line}  # or {{tune: [{low:g}, {high:g}]}}"
    return line
