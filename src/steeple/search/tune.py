"""A whole tuning: search, then confirmation."""

from collections import Counter

from steeple.errors import Interrupted
from steeple.jobs.coordinator import Coordinator
from steeple.search.search import Search, pick_winner
from steeple.spec.cautions import search_cautions
from steeple.studies.confirm import confirm
from steeple.studies.results import TrialResult, TuneResult


def search_and_confirm(coordinator: Coordinator) -> TuneResult:
    """The result has no score if every trial failed, or the winner did on every unseen seed."""
    experiment = coordinator.experiment
    settings, space = experiment.settings, experiment.space
    count = settings.search.budget // settings.train.seeds
    coordinator.planned = count * settings.train.seeds + 2 * settings.search.confirm_seeds
    coordinator.warn(search_cautions(settings, space))
    coordinator.watcher.note(
        f"Searching {', '.join(dimension.name for dimension in space)} with {settings.search.method}: "
        f"{count} trials of {settings.train.total_steps:,} steps, {coordinator.workers} at a time."
    )
    search = Search(coordinator)

    def searched() -> TuneResult:
        trials = [TrialResult(t.number, t.params, t.status, t.error, t.score) for t in search.trials]
        return TuneResult(trials, coordinator.warnings, coordinator.folder.path)

    try:
        search.run()
        if not (winner := pick_winner(search.trials, settings.evaluate.sign)):
            return searched()
        if failed := Counter(trial.status for trial in search.trials if trial.status != "finished"):
            counts = ", ".join(f"{n} {status}" for status, n in failed.items())
            coordinator.warn([f"Of {len(search.trials)} trials, {counts}. The report gives each reason."])
        return confirm(coordinator, winner, searched())
    except KeyboardInterrupt:
        coordinator.stop()
        raise Interrupted(searched()) from None
