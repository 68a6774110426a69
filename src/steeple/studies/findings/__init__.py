"""What a practised eye would see in the runs of one configuration. docs/report.md gives each rule in words."""

from collections.abc import Sequence
from dataclasses import dataclass

from steeple.store.folder import Folder
from steeple.store.reading import RECORD, StoredRun, read_run
from steeple.store.records import RunRecord
from steeple.studies.findings import curves, learner
from steeple.studies.findings.history import Check, histories

CHECKS: tuple[Check, ...] = (*curves.CHECKS, *learner.CHECKS)
TITLES = {check.kind: check.title for check in CHECKS}


@dataclass(frozen=True)
class Finding:
    kind: str
    evidence: str
    """What was seen, with its figures. Of several seeds, it describes the first."""
    next_step: str
    seeds: tuple[int, ...] = ()
    """Those that show it."""

    @property
    def title(self) -> str:
        return TITLES[self.kind]


def findings(runs: Sequence[StoredRun]) -> list[Finding]:
    """At most one of each kind."""
    found, seen = [], histories(runs)
    for check in CHECKS:
        signs = {each.seed: sign for each in seen if check.applies(each) and (sign := check.look(each))}
        if signs:
            seed, (evidence, next_step) = next(iter(signs.items()))
            if not check.together:
                count = f"Seen in {len(signs)} of {len(seen)} seeds. " * (len(seen) > 1)
                evidence = f"{count}In seed {seed}, {evidence}"
            found.append(Finding(check.kind, evidence, next_step, tuple(signs)))
    return found


def findings_in(folder: Folder, runs: Sequence[RunRecord]) -> tuple[Finding, ...]:
    """Of runs that a command has just recorded."""
    places = [folder.run(run.id) for run in runs if run.status != "interrupted"]
    return tuple(findings([read_run(place) for place in places if (place / RECORD).exists()]))


def unchecked(runs: Sequence[StoredRun]) -> dict[str, str]:
    """By kind, what a check needs that none of these runs has."""
    seen = histories(runs)
    return {check.kind: check.needs for check in CHECKS if not any(map(check.applies, seen))}
