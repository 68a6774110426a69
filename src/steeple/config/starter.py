"""`steeple init`: writing a first experiment file that lists an environment's own arguments."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from steeple.common.fields import is_number
from steeple.common.files import expand_home, write_atomically
from steeple.config.checks.inspector import CodeInspector
from steeple.config.parse.redaction import register_secrets_in_file
from steeple.config.parse.yaml_text import dump_yaml
from steeple.config.search_space import find_markers
from steeple.config.sections.release import default_model_name
from steeple.credentials.detection import is_credential_name
from steeple.envs.config import ConstructorCall, EnvConfig, EnvTraits, UserCode
from steeple.envs.diagnostics.argument_effects import find_observation_arguments
from steeple.envs.user_code.signature import ConstructorArgument, ConstructorSignature
from steeple.errors import InputError

_AGENT_SECTION = """\

agent: auto  # Steeple chooses the algorithm, its settings, the network and how long to train
# To name the algorithm yourself:        agent: ppo
# To fix one value and leave the rest:   agent: {algorithm: auto, gamma: 0.95}

# Mark any value under env, agent or policy to search it too:
#   {tune: [low, high]}   {tune: [low, high], log: true}   {choose: [a, b]}   tune (a built-in range)

# search:
#   time: 10m  # how long one command may take
"""
_RELEASE_SECTION = """\

# What a policy must prove before `steeple release` registers it for serving:
# release:
#   {name_line}
#   gates:
#     return: "> 0"  # the least that you would accept
"""
_ATARI_ENV_LINES = """\
  atari: true  # the usual preparation: 84 × 84 in grey, and 4 frames an action
  frame_stack: 4
"""
_SET_BY_ATARI = (
    "frameskip",
    "obs_type",
    "stack_num",
    "episodic_life",
    "use_fire_reset",
    "reward_clip",
    "reward_clipping",
)
_SET_FOR_A_BATCH = ("max_episode_steps", "num_threads")
_COSMETIC_ARGUMENT = re.compile(
    r"(^|_)(render|screen|window_size|tile_size|display|show|gui|headless|camera|fps|dpi|font|colou?rs?|highlight"
    r"|audio|sound|debug|verbose|verbosity|logging|seed)(_|$)",
    re.IGNORECASE,
)
"""Matches the names of arguments that are not worth tuning, since they only affect display, logging or the seed."""


class _Marker(NamedTuple):
    """A search of one argument, which the file may suggest in a comment."""

    text: str
    """As the user would write it in the place of the argument's value."""
    values: list[Any]
    """Its options, or the bounds of its range."""


def write_starter(env: str, path: Path) -> Path:
    """Write a first experiment file for the environment `env` to `path`, and return that path.

    `env` is looked for from the working directory. If the new file lies elsewhere, its `env.folder` leads back there.
    """
    if not isinstance(env, str):
        name = getattr(env, "__name__", "YourClass")
        raise InputError(
            f"A file can only name an environment, and cannot hold {env!r:.100}.",
            kind="env_not_a_name",
            advice=f"Put the class in a file and call steeple.init('file.py:{name}'), or do without one, as in "
            f"steeple.tune({{'env': {name}}}).",
        )
    refuse_existing_file(path)

    # The code's credentials have to be known before it first runs, since it may print them or put them in an error.
    file_name = env.rpartition(":")[0]
    if file_name.endswith(".py"):
        register_secrets_in_file(expand_home(file_name))
    with CodeInspector(Path.cwd(), {}) as inspector:
        signature = inspector.read_env_signature(env)
        uses_local_files = bool(inspector.collect_files([]))
    for imported_file in inspector.code.files:
        if imported_file.suffix == ".py":
            register_secrets_in_file(imported_file)

    env_section = {"id": signature.id}
    working_directory = Path.cwd().resolve()
    if uses_local_files and path.resolve().parent != working_directory:
        env_section["folder"] = Path(os.path.relpath(working_directory, path.resolve().parent)).as_posix()

    model_name = default_model_name(re.sub(r".*:|-v\d+$", "", signature.id))
    parts = [
        dump_yaml({"env": env_section}),
        _ATARI_ENV_LINES if signature.is_atari else "",
        _arguments_block(signature, _suggest_markers(signature, inspector.code)),
        _AGENT_SECTION,
        _RELEASE_SECTION.format(name_line=_yaml_line("name", model_name)),
    ]
    write_atomically(path, "".join(parts))
    return path


def refuse_existing_file(path: Path) -> None:
    """Raise `InputError` if a new experiment file would overwrite something."""
    if path.exists():
        advice = "Remove it, or pass another name to --out."
        raise InputError(f"{path} already exists.", kind="file_exists", advice=advice)


def range_around(default: float, *, is_integer: bool) -> list[float]:
    """Return bounds to suggest for searching a number: half its default and twice its default, in rising order."""
    half = (default // 2 or 1) if is_integer else default / 2
    return sorted([half, default * 2])


def _yaml_line(key: str, value: Any) -> str:
    return dump_yaml({key: value}).strip()


def _suggest_markers(signature: ConstructorSignature, code: UserCode) -> dict[str, _Marker]:
    """Return, by name, a search for each argument that is shown to change what the agent sees, and not the task.

    An Atari game's arguments are its rules, and an environment with a required argument cannot be built yet.
    """
    arguments = signature.arguments
    if signature.is_atari or any(argument.is_required and not argument.has_default for argument in arguments.values()):
        return {}

    def config_with(args: dict[str, Any]) -> EnvConfig:
        return EnvConfig(code=code, env=ConstructorCall(signature.id, args), traits=EnvTraits())

    markers = {}
    versions = {}
    for name, argument in arguments.items():
        marker = _marker_around(argument)
        if marker and not (_COSMETIC_ARGUMENT.search(name) or _commented_out_line(name, argument)):
            markers[name] = marker
            versions[name] = [config_with({name: value}) for value in marker.values if value != argument.default]
    shown = find_observation_arguments(config_with({}), versions)
    return {name: marker for name, marker in markers.items() if name in shown}


def _marker_around(argument: ConstructorArgument) -> _Marker | None:
    """Return the search to offer for an argument, or None if its default gives no hint of other values."""
    default = argument.default
    if isinstance(default, bool):
        return _Marker("{choose: [false, true]}", [False, True])
    if is_number(default) and default and math.isfinite(default):
        low, high = range_around(default, is_integer=argument.kind == "int")
        return _Marker(f"{{tune: [{low:g}, {high:g}]}}", [low, high])
    return None


def _arguments_block(signature: ConstructorSignature, markers: Mapping[str, _Marker]) -> str:
    """Return the `args:` block of the `env` section. For an Atari game, `env.atari` decides on the frames."""
    omitted = ["render_mode"]
    if signature.is_atari:
        omitted += _SET_BY_ATARI
    if signature.is_batched:
        omitted += _SET_FOR_A_BATCH
    block = ""
    for name, argument in signature.arguments.items():
        if name in omitted:
            continue
        line = _commented_out_line(name, argument) or _yaml_line(name, argument.default).replace("\n", "\n    ")
        suggestion = f"  # or {markers[name].text}" if name in markers else ""
        block += f"    {line}{suggestion}\n"
    heading = (
        "  args:  # those with a suggestion change what the agent sees, and not the task" if markers else "  args:"
    )
    return f"{heading}\n{block}" if block else ""


def _commented_out_line(name: str, argument: ConstructorArgument) -> str | None:
    """Return a comment for an argument whose default should not, or cannot, be written as a value."""
    default = argument.default
    if argument.is_inherited:
        line = _yaml_line(name, default) if isinstance(default, int | float) else f"{name}:"
        return f"# {line}  # inherited, so it may not be yours to set"
    if not default and argument.kind in (None, "str") and is_credential_name(name):
        need = "required" if argument.is_required else "optional"
        return f"# {name}: ${{{name.upper()}}}  # {need}: an environment variable"
    if default is None:
        need = "required: uncomment it and give a value" if argument.is_required else "optional"
        return f"# {name}:  # {need}"
    if any(find_markers([default])):
        return f"# {name}:  # its default would be read as a search"
    if "${" in str(default):
        return f"# {name}:  # its default would be read as a variable"
    return None
