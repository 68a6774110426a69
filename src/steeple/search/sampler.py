"""Proposing trials with Optuna's samplers.

Our database is the record. Optuna's study lives in memory, and its sampler is seeded anew from each
trial's number, so a proposal depends only on the experiment and on the results that it is shown.
"""

import json
import math
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from steeple.spec.experiment import Experiment, Params
from steeple.spec.space import Choice, Range
from steeple.store.records import TrialRecord

_RANDOM_TRIALS = 8
_ATTEMPTS = 100


def configuration_key(params: Params) -> str:
    """Equal for equal values."""
    return json.dumps(list(params.values()))


class Sampler:
    """`random` or `tpe` over an experiment's search space."""

    def __init__(self, experiment: Experiment) -> None:
        self._settings, self._space = experiment.settings, experiment.space
        self._distributions = {dimension.name: _distribution(dimension.domain) for dimension in self._space}
        self._results = _new_study()

    def learns_for(self, number: int) -> bool:
        """Whether the proposal for this trial depends on earlier results."""
        return self._settings.search.method == "tpe" and number >= _RANDOM_TRIALS

    def tell(self, trial: TrialRecord) -> None:
        """Learn from an ended trial. A failed one counts as the worst, so that its neighbours are avoided."""
        params = {}
        for dimension in self._space:
            value, domain = trial.params[dimension.name], dimension.domain
            if value not in domain:  # The user's own values can lie outside the search.
                return
            params[dimension.name] = domain.index(value) if isinstance(domain, Choice) else value
        value = -math.inf if trial.score is None else self._settings.evaluate.sign * trial.score
        self._results.add_trial(
            optuna.trial.create_trial(params=params, distributions=self._distributions, value=value)
        )

    def propose(self, number: int, tried: Container[str]) -> dict[str, Any] | None:
        """Values whose key is not in `tried`, or None if there seem to be no more."""
        seed = int(np.random.SeedSequence([self._settings.seed, number]).generate_state(1)[0])
        if self.learns_for(number):
            self._results.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=3, multivariate=True)
            if configuration_key(params := self._ask(self._results)) not in tried:
                return params
        scratch = _new_study()
        scratch.sampler = optuna.samplers.RandomSampler(seed)
        proposals = (self._ask(scratch) for _ in range(_ATTEMPTS))
        return next((params for params in proposals if configuration_key(params) not in tried), None)

    def _ask(self, study: optuna.Study) -> dict[str, Any]:
        asked = study.ask(self._distributions)
        with _quiet():
            study.tell(asked, state=optuna.trial.TrialState.FAIL)  # Left running, it would repel TPE.
        return {dimension.name: _value(dimension.domain, asked.params[dimension.name]) for dimension in self._space}


def _distribution(domain: Range | Choice) -> BaseDistribution:
    if isinstance(domain, Choice):
        return CategoricalDistribution(range(len(domain.options)))
    if domain.integer:
        return IntDistribution(int(domain.low), int(domain.high), domain.log)
    return FloatDistribution(domain.low, domain.high, domain.log)


def _value(domain: Range | Choice, drawn: Any) -> Any:
    if isinstance(domain, Choice):
        return domain.options[drawn]
    if domain.integer:
        return int(drawn)
    # Four digits of the range: what is shown and written is then exactly what was trained.
    decimals = 3 - math.floor(math.log10(min(domain.high - domain.low, drawn if domain.log else math.inf)))
    return min(max(round(float(drawn), decimals), domain.low), domain.high)


def _new_study() -> optuna.Study:
    with _quiet():
        return optuna.create_study(direction="maximize")


@contextmanager
def _quiet() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
