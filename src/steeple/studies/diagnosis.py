"""The findings in runs that a command has just recorded."""

from collections.abc import Sequence

from steeple.store.folder import Folder
from steeple.store.reading import RECORD, read_run
from steeple.store.records import RunRecord
from steeple.studies.findings import Finding, findings


def findings_in(folder: Folder, runs: Sequence[RunRecord]) -> tuple[Finding, ...]:
    """They are those of one configuration."""
    places = [folder.run(run.id) for run in runs if run.status != "interrupted"]
    stored = [read_run(place) for place in places if (place / RECORD).exists()]
    return tuple(findings(stored)) if stored else ()
