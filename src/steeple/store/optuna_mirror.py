"""Copying a hyperparameter search's trials to an Optuna study, for optuna-dashboard. No result is read back from it."""

import json
import logging
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import optuna
import sqlalchemy as sql
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from steeple.config.experiment import Experiment
from steeple.config.search_space import Choice, Range
from steeple.store.db.connection import connect_args, describe_error
from steeple.store.records import TrialRecord

# Optuna has no state for a paused trial.
_OPTUNA_STATES = {"finished": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "paused": TrialState.PRUNED}
_RETRY_SECONDS = 2.0
_LARGEST_PLAIN_FLOAT = 1e300
"""An option beyond this, such as infinity, is stored as text."""


def optuna_distribution(domain: Range | Choice, encode_option: Callable[[Any], Any]) -> BaseDistribution:
    """Return Optuna's form of a setting's range or options. `encode_option` gives what stands for one option."""
    if isinstance(domain, Choice):
        return CategoricalDistribution([encode_option(option) for option in domain.options])
    if domain.integer:
        return IntDistribution(int(domain.low), int(domain.high), domain.log)
    return FloatDistribution(domain.low, domain.high, domain.log)


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Silence Optuna's log for this thread only, since the user's program may use Optuna too."""
    this_thread = threading.get_ident()

    def is_from_another_thread(record: logging.LogRecord) -> bool:
        return record.thread != this_thread

    handlers = list(logging.getLogger("optuna").handlers)
    for handler in handlers:
        handler.addFilter(is_from_another_thread)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_from_another_thread)


class OptunaMirror:
    """Copies trials to the study `name` in the database at `url`.

    It writes from a thread of its own, since Optuna takes longer to store a trial than a short one takes to train.
    """

    def __init__(self, url: sql.URL, name: str, experiment: Experiment) -> None:
        self._url = url
        self._name = name
        self._experiment = experiment
        self._distributions = {
            dimension: optuna_distribution(dimension.domain, _storable_option) for dimension in experiment.space
        }
        self._pending: queue.Queue[TrialRecord | None] = queue.Queue()
        """The trials that have yet to be copied. None in their place tells the thread to end."""
        self._is_closing = threading.Event()
        self._should_drop_pending = False
        self._error: str | None = None
        self._thread = threading.Thread(target=self._copy_pending_trials, daemon=True)
        self._thread.start()

    def add(self, trial: TrialRecord) -> None:
        """Queue a trial that the search will train no further. A trial that is in the study already is skipped."""
        self._pending.put(trial)

    def close(self, *, wait: bool) -> str | None:
        """End the thread, after the queued trials if `wait`. Returns the error, if one has left the study incomplete.

        Running the same search again fills in what is missing.
        """
        self._should_drop_pending = not wait
        self._is_closing.set()
        self._pending.put(None)
        self._thread.join(None if wait else _RETRY_SECONDS)
        return self._error

    def _copy_pending_trials(self) -> None:
        """Copy trials as they are queued, until the mirror is closed. A thread runs this.

        After an error it opens the study again and goes on. Once the mirror is closing, it tries only once more.
        """
        trial = self._pending.get()
        while trial and not self._should_drop_pending:
            is_last_attempt = self._is_closing.is_set()
            try:
                with self._open_study() as study:
                    copied = {frozen.user_attrs.get("trial") for frozen in study.get_trials(deepcopy=False)}
                    while trial and not self._should_drop_pending:
                        if trial.number not in copied:
                            study.add_trial(self._to_optuna_trial(trial))
                            copied.add(trial.number)
                        trial = self._pending.get()
                self._error = None
            except Exception as error:  # Optuna and its drivers have no one class for these.
                self._error = describe_error(self._url, error.__cause__ or error)
                if is_last_attempt:
                    return
                self._is_closing.wait(_RETRY_SECONDS)

    @contextmanager
    def _open_study(self) -> Iterator[optuna.Study]:
        # Optuna calls `str.format` on the URL.
        escaped_url = self._url.render_as_string(hide_password=False).replace("{", "{{").replace("}", "}}")
        with quiet_optuna():
            storage = optuna.storages.RDBStorage(escaped_url, engine_kwargs={"connect_args": connect_args(self._url)})
            try:
                if self._url.get_backend_name() == "sqlite":
                    storage.engine.dispose()  # So that every connection is a new one, and gets the pragma.
                    sql.event.listen(storage.engine, "connect", lambda db, _: db.execute("PRAGMA synchronous=NORMAL"))
                directions = optuna.study.StudyDirection
                direction = directions.MAXIMIZE if self._experiment.settings.goal.sign > 0 else directions.MINIMIZE
                yield optuna.create_study(
                    storage=storage, study_name=self._name, direction=direction, load_if_exists=True
                )
            finally:
                storage.remove_session()
                storage.engine.dispose()

    def _to_optuna_trial(self, trial: TrialRecord) -> FrozenTrial:
        params = {}
        distributions = {}
        for dimension in self._experiment.space:
            # The user's own values may lie outside the search, and Optuna would refuse them.
            if dimension.applies(trial.params) and trial.params[dimension.name] in dimension.domain:
                value = trial.params[dimension.name]
                params[dimension.label] = _storable_option(value) if isinstance(dimension.domain, Choice) else value
                distributions[dimension.label] = self._distributions[dimension]

        runs = trial.runs_for("search")
        metrics = trial.metrics
        attributes: dict[str, Any] = {"trial": trial.number, "seeds": len(runs)}
        if trial.error:
            attributes["error"] = trial.error
        if len(metrics) > 1:
            attributes["figures"] = metrics

        bounds = self._experiment.settings.goal.bounds
        constraints = {name: bound.excess(metrics[name]) for name, bound in bounds.items()} if metrics else {}
        first_curve = runs[0].curve if runs else []
        return optuna.trial.create_trial(
            state=_OPTUNA_STATES.get(trial.status, TrialState.FAIL),
            value=trial.score,
            params=params,
            distributions=distributions,
            user_attrs=attributes,
            intermediate_values={point.step: point.score for point in first_curve},
            constraints=constraints or None,
        )


def _storable_option(option: Any) -> Any:
    """Return an option as Optuna can store it: as it is if it is a plain, finite value, and otherwise as JSON text."""
    if option is None or isinstance(option, str | int):
        return option
    if isinstance(option, float) and abs(option) < _LARGEST_PLAIN_FLOAT:
        return option
    return json.dumps(option)
