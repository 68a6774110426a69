"""What each column of a table means."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from steeple.comparing.numerals import is_numeric
from steeple.comparing.options import Options
from steeple.comparing.own_tables import tidy_own
from steeple.comparing.runs import ENVIRONMENT
from steeple.comparing.sheets import Sheet
from steeple.errors import suggest
from steeple.wording import listed

_STEPS = "step steps timestep timesteps envstep envsteps environmentsteps globalstep totalsteps totaltimesteps"
_STEPS += " timetotaltimesteps trainingsteps trainsteps frame frames"
_NAMES = {
    "method": "method methodname algorithm algo agent model variant",
    "task": "task taskname env environment envid envname game",
    "seed": "trainingseed trainseed runseed seed randomseed run runid replicate repetition rep trial",
    "step": f"{_STEPS} iteration epoch",
    "score": "score finalscore testscore return finalreturn meanreturn evalreturn episodereturn episodicreturn "
    "averagereturn reward meanreward evalmeanreward episodereward totalreward rollouteprewmean scores returns rewards "
    "value result",
    "episode": "episode episodeid episodeseed",
    "status": "status",
    f"{ENVIRONMENT}'s version": "envversion environmentversion taskversion",
    "the number of evaluation episodes": "evalepisodes nevalepisodes evaluationepisodes",
    "the choice of actions": "actions deterministic",
    "the evaluation protocol": "protocol evalprotocol evaluationprotocol",
    "the budget": "budget",
}
"""The likeliest first. Those from the environment's version on are facts that a fair comparison shares."""
_HEADINGS = {role: names.split() for role, names in _NAMES.items()}
_ALL = {name for names in _HEADINGS.values() for name in names}
_UNNAMED = re.compile(r"|unnamed\d+|index|indexlevel\d+|id|no|nr|row")
_SUMMARY = re.compile(
    r"(?i)\s*((grand )?totals?|sum|mean|average|avg|median|std(ev|dev)?|sd|se|min|max|overall|all)\s*[.:]?\s*"
)


@dataclass(frozen=True)
class Layout:
    """Columns by their places."""

    roles: dict[str, int]
    methods: list[int]
    """If there is one column of scores for each."""
    metrics: list[int]
    unused: list[int]

    @property
    def facts(self) -> dict[str, int]:
        return {role: column for role, column in self.roles.items() if role.startswith("the ")}


def key(heading: str) -> str:
    """Without case, spaces, punctuation, or a unit in brackets."""
    return re.sub(r"(?<=\w)\s*[(\[].*[)\]]\s*$|[\W_]", "", heading.casefold())


def is_heading(cell: str, options: Options) -> bool:
    asked = (*options.columns.values(), options.metric)
    return key(cell) in _ALL or any(name and key(name) == key(cell) for name in asked)


def counts_steps(heading: str) -> bool:
    return key(heading) in _STEPS.split()


def find_column(sheet: Sheet, name: str) -> int:
    for spell in (str, key):
        if spell(name) in (spelt := [spell(heading) for heading in sheet.header]):
            return spelt.index(spell(name))
    raise sheet.error(f"has no column {name!r}. {suggest(name, filter(None, sheet.header))}")


def lay_out(sheet: Sheet, options: Options) -> Layout:
    """Also takes the rows out of `sheet` that are not runs, or that `--where` does not want."""
    _select(sheet, options.where)
    tidy_own(sheet, [*options.columns.values(), options.metric])
    keys = [key(heading) for heading in sheet.header]
    asked = {**options.columns, **({"score": options.metric} if options.metric else {})}
    roles = {role: find_column(sheet, name) for role, name in asked.items() if name}
    for role, names in _HEADINGS.items():
        free = (i for name in names for i, each in enumerate(keys) if each == name and i not in roles.values())
        if role not in asked and (column := next(free, None)) is not None:
            roles[role] = column
    _drop_summaries(sheet, roles)
    if not sheet.lines:
        raise sheet.error("has a header but no rows. Add one for each seed.")

    if empty := [
        heading for heading, cells in zip(sheet.header, sheet.columns, strict=True) if heading and not any(cells)
    ]:
        sheet.warnings.append(f"{sheet.file} has nothing under {listed(empty)}.")
    rest = [i for i in range(len(keys)) if i not in roles.values() and any(sheet.columns[i])]
    rest = [i for i in rest if not (_UNNAMED.fullmatch(keys[i]) and (i == 0 or _counts(sheet.columns[i])))]
    rest = [i for i in rest if keys[i] not in (*_HEADINGS["seed"], *_HEADINGS["episode"])]
    numeric = [i for i in rest if is_numeric(sheet.columns[i])]
    unused = [i for i in rest if i not in numeric]
    _check_distinct(sheet, [*roles.values(), *numeric])
    if "score" in roles:
        return Layout(roles, [], numeric, unused)
    if "method" not in roles and "seed" not in roles and numeric[:1] == [0] and _counts(sheet.columns[0]):
        roles["seed"] = numeric.pop(0)
        sheet.warnings.append(f"In {sheet.file}, {sheet.header[0]} counts the rows, so it is taken for the seed.")
    if "method" not in roles and numeric and not (unused and "task" not in roles and _repeats(sheet, roles, unused)):
        return Layout(roles, numeric, [], unused)
    if len(numeric) == 1 and "method" in roles:
        return Layout(roles | {"score": numeric[0]}, [], [], unused)
    advice = "Give it a column called score."
    if numeric:
        advice = f"Say which of {listed(sheet.header[i] for i in numeric)} it is, as in --metric "
        advice += f"{sheet.header[numeric[-1]]!r}, and name any other as in --column method=HEADING."
    raise sheet.error(f"has no column that is clearly the score. {advice}")


def _repeats(sheet: Sheet, roles: Mapping[str, int], texts: Sequence[int]) -> bool:
    """Whether the first column is text that groups the rows, as methods or tasks under another heading would."""
    return texts[0] < min(roles.values(), default=1) and len(set(sheet.columns[texts[0]])) > 1


def _counts(cells: Sequence[str]) -> bool:
    return len(cells) > 2 and any(
        all(cell.strip() == str(i) for i, cell in enumerate(cells, first)) for first in (0, 1)
    )


def _check_distinct(sheet: Sheet, used: Sequence[int]) -> None:
    for a, b in itertools.pairwise(sorted(set(used), key=lambda i: sheet.header[i])):
        if sheet.header[a] == sheet.header[b]:
            raise sheet.error(f"has two columns called {sheet.header[a]!r}. Rename one, or take it out.")


def _select(sheet: Sheet, where: Mapping[str, str]) -> None:
    for name, wanted in where.items():
        cells = [cell.strip() for cell in sheet.columns[find_column(sheet, name)]]
        if wanted not in cells:
            known = list(dict.fromkeys(cells))[:20]
            raise sheet.error(f"has no row whose {name} is {wanted!r}. {suggest(wanted, known)}")
        sheet.keep([cell == wanted for cell in cells])


def _drop_summaries(sheet: Sheet, roles: Mapping[str, int]) -> None:
    """A row of means would count as one more seed. A method may be called `mean`, but has a seed and a task."""
    labels = {0, *(roles[role] for role in ("method", "task", "seed") if role in roles)}
    words = {i: {cell for cell in set(sheet.columns[i]) if _SUMMARY.fullmatch(cell)} for i in labels}
    if not any(words.values()):
        return
    seeds = sheet.columns[roles["seed"]] if "seed" in roles else [""] * len(sheet.lines)
    tasks = sheet.columns[roles["task"]] if "task" in roles else seeds
    summary = [
        any(sheet.columns[i][row] in words[i] for i in labels)
        and (not seed.strip() or not task.strip() or seed in words[roles["seed"]])
        for row, (seed, task) in enumerate(zip(seeds, tasks, strict=True))
    ]
    if lines := list(itertools.compress(sheet.lines, summary)):
        sheet.warnings.append(f"In {sheet.file}, a row that sums up others is left out: line {listed(lines)}.")
        sheet.keep([not each for each in summary])
