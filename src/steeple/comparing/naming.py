"""Methods, tasks and seeds from where their files lie."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_GENERIC = re.compile(r"(?i)(eval(uations?)?|logs?|monitors?|progress|results?|runs?|outputs?)([_-]?(logs?|dir))?")
_SEED = re.compile(r"(?i)(?:^|[_\-. ]+)(?:seed|run|rep|s)[_\-= ]?(\d+)(?=$|[_\-. ])|seed[_\-= ]?(\d+)$|^(\d+)$")
_NUMBER = re.compile(r"[_\- ](\d+)$")
_TASK = re.compile(r"(?:^|_+)([A-Z][A-Za-z0-9]*(?:-[A-Za-z0-9]+)*-v\d+)(?:_(\d+)$|(?=$|_))")


class Origin(NamedTuple):
    name: tuple[str, ...]
    task: str | None
    seed: str | None
    guessed: bool
    """Whether the seed is only a number at the end of a name, which could as well be a setting."""


def origin(path: Path, *, one_run: bool = True) -> Origin:
    """Of `ppo/Hopper-v4_1`, `ppo/seed0/eval` or `ppo_seed0`, say. Only `one_run` has a seed in its path."""
    parts = [part for part in path.parts if not _GENERIC.fullmatch(part)]
    task, seed, guessed = None, None, False
    for i in range(len(parts) - 1, max(0, len(parts) - 4), -1):
        if not task and (found := _TASK.search(parts[i])):
            task, seed, parts[i] = found[1], seed or found[2], _without(found)
        if one_run and not seed and (found := _SEED.search(parts[i]) or _NUMBER.search(parts[i])):
            seed, guessed, parts[i] = found[found.lastindex or 0], found.re is _NUMBER, _without(found)
        if parts[i] and (task or not _TASK.search(parts[i - 1])):
            break
    name = tuple(filter(None, parts))
    return Origin(name if len(name) > 1 else (*name, path.name), task, seed and str(int(seed)), guessed)


def _without(found: re.Match[str]) -> str:
    return (found.string[: found.start()] + found.string[found.end() :]).strip("_-. ")


def shortest(names: Iterable[tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    """For each, the fewest last parts that no other ends in."""
    distinct = list(dict.fromkeys(names))
    endings = Counter(name[i:] for name in distinct for i in range(len(name)))
    return {
        name: "/".join(next((name[i:] for i in reversed(range(len(name))) if endings[name[i:]] == 1), name))
        for name in distinct
    }
