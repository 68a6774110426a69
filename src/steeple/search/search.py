"""Spending the budget on trials, and picking the winner."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from steeple.jobs.coordinator import Coordinator
from steeple.search.sampler import Sampler, configuration_key
from steeple.spec.experiment import Params
from steeple.store.records import TrialRecord
from steeple.training.seeds import trial_seeds

_HOPELESS = 5
"""The search stops if this many trials have failed and none has finished."""


class Search:
    """Trial 0 is the user's own values; the sampler proposes the rest."""

    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator, self._experiment = coordinator, coordinator.experiment
        self._sampler = Sampler(self._experiment)
        self.trials: list[TrialRecord] = []
        self._first: dict[str, TrialRecord] = {}
        """The first trial of each configuration."""
        self._told = 0

    def run(self) -> None:
        coordinator, settings = self._coordinator, self._experiment.settings
        for number in range(settings.search.budget // settings.train.seeds):
            coordinator.wait(until=coordinator.has_free_worker)
            if self._hopeless():
                break
            trial = coordinator.trial(number, partial(self._propose, number))
            self.trials.append(trial)
            self._first.setdefault(configuration_key(trial.params), trial)
            coordinator.request(trial, "search", trial_seeds(settings.seed, number, settings.train.seeds))
        coordinator.wait()

    def _hopeless(self) -> bool:
        def any_finished() -> bool:
            return any(trial.status == "finished" for trial in self.trials)

        if any_finished() or sum(trial.status != "running" for trial in self.trials) < _HOPELESS:
            return False
        self._coordinator.wait(until=any_finished)  # Failing is quicker than finishing.
        return not any_finished()

    def _propose(self, number: int) -> Params:
        if number == 0:
            return self._experiment.own_params
        if self._sampler.learns_for(number):
            # Learning from whatever happens to be done would make the search depend on timing. Each
            # proposal instead sees all trials up to a fixed distance back, far enough that few wait.
            known = self.trials[self._told : max(0, number + 1 - self._coordinator.workers * 3 // 2)]
            self._wait_for(known)
            for trial in known:
                self._sampler.tell(trial)
            self._told += len(known)
        if params := self._sampler.propose(number, self._first):
            return params
        # Every combination has been tried, so the rest of the budget buys more seeds for those that work.
        tried = list(self._first.values())
        self._wait_for(tried)
        working = [trial for trial in tried if trial.status == "finished"] or tried
        return working[number % len(working)].params

    def _wait_for(self, trials: Sequence[TrialRecord]) -> None:
        self._coordinator.wait(until=lambda: all(trial.status != "running" for trial in trials))


def pick_winner(trials: Sequence[TrialRecord], sign: int) -> TrialRecord | None:
    """The first trial of the configuration with the best mean validation score.

    One that never failed beats one that did. Ties go to the user's own values, then to the quicker learner.
    """
    groups = defaultdict(list)
    for trial in trials:
        groups[configuration_key(trial.params)].append(trial)

    def merit(group: list[TrialRecord]) -> tuple[bool, float, bool, float]:
        runs = [run for trial in group if trial.status == "finished" for run in trial.runs_for("search")]
        return (
            all(trial.status == "finished" for trial in group),
            sign * statistics.mean(run.validation_score for run in runs),
            group[0].number == 0,
            sign * statistics.mean(point.score for run in runs for point in run.curve),
        )

    scored = [group for group in groups.values() if any(trial.status == "finished" for trial in group)]
    return max(scored, key=merit)[0] if scored else None
