"""Scores frozen policies in other processes, the *evaluators*, while training goes on.

The *learner* is the process that trains. Its *supervisor* restarts an evaluator that dies or hangs. A *request* says
which episodes to score a policy on, and each evaluator plays one *part* of them.
"""

import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from steeple.config.parse.algorithms import settings_from_dict
from steeple.policy.policy import Actor, Policy
from steeple.processes.child_main import sending_heartbeats
from steeple.processes.heartbeat import POLL_SECONDS
from steeple.spaces.layout import Array
from steeple.training.distributed.explorer import WorkerAssignment
from steeple.training.distributed.placement import start_local_process
from steeple.training.distributed.serialization import policy_from_arrays, policy_to_arrays
from steeple.training.distributed.supervisor import Supervisor
from steeple.training.episodes.scorers import NUM_TRACED_EPISODES, EpisodeScorer, ScoringRequest, ScoringResult
from steeple.training.initialization.policy import build_policy_template
from steeple.training.run_warnings import RunWarnings, collect_warnings

_MAX_BACKLOG_BYTES = 2**28


class _Submission(NamedTuple):
    """A policy that is to be scored. Checkpoints store it as a tuple."""

    request: ScoringRequest
    policy_arrays: dict[str, Array]


class Evaluators:
    """The learner's handle on its `count` evaluators, which is a `Scorer`.

    Training waits for them only at the end, or if policies pile up. `saved` is an earlier `state`, whose policies
    are scored first.
    """

    def __init__(
        self, assignment: WorkerAssignment, count: int, saved: list[Any], supervisor: Supervisor, warnings: RunWarnings
    ) -> None:
        self._assignment = assignment
        self._supervisor = supervisor
        self._warnings = warnings

        self._submissions = [_Submission(ScoringRequest(*request), arrays) for request, arrays in saved]
        """The policies whose results have not been taken yet, oldest first."""
        self._parts: list[list[ScoringResult | None]] = [[] for _ in range(count)]
        """For each evaluator, its parts of the oldest submissions, as far as it has scored those."""
        self._changed = threading.Condition()
        for number in range(count):
            name = f"Evaluator {number}" if count > 1 else "The evaluator"
            supervisor.supervise(name, partial(self._run_process, number, name))

    def submit(self, policy: Actor, request: ScoringRequest) -> None:
        """Queue a policy to be scored. This waits only if too many are queued already."""
        assert isinstance(policy, Policy)
        arrays = policy_to_arrays(policy)
        with self._changed:
            self._wait_for_backlog(max_unscored=_MAX_BACKLOG_BYTES // arrays["weights"].nbytes)
            self._submissions.append(_Submission(request, arrays))
            self._changed.notify_all()

    def take_results(self, *, wait: bool) -> list[ScoringResult]:
        """Return what has been scored since the last call, in order. With `wait`, all that has been submitted."""
        with self._changed:
            if wait:
                self._wait_for_backlog(max_unscored=0)
            results = [_join(parts) for parts in zip(*self._parts, strict=False)]
            del self._submissions[: len(results)]
            for parts in self._parts:
                del parts[: len(results)]
        return results

    def state(self) -> list[Any]:
        """Return the policies whose results have not been taken yet, for a checkpoint."""
        return list(self._submissions)

    def close(self) -> None:
        """Tell the processes to end. They have ended once the supervisor is closed."""
        self._supervisor.stopping.set()
        with self._changed:
            self._changed.notify_all()

    def _num_unscored(self) -> int:
        return len(self._submissions) - min(map(len, self._parts))

    def _wait_for_backlog(self, max_unscored: int) -> None:
        """Wait until at most that many policies are unscored. The caller must hold `_changed`."""
        while self._num_unscored() > max_unscored:
            self._supervisor.raise_if_failed()
            self._changed.wait(POLL_SECONDS)

    def _wait_for_submission(self, number: int) -> _Submission | None:
        """Return the oldest policy that an evaluator has not scored, or None once the run is over."""
        stopping = self._supervisor.stopping
        scored = self._parts[number]
        with self._changed:
            self._changed.wait_for(lambda: stopping.is_set() or len(self._submissions) > len(scored))
            return None if stopping.is_set() else self._submissions[len(scored)]

    def _run_process(self, number: int, name: str) -> None:
        """Start one evaluator's process and feed it, from the supervisor's thread.

        A policy stays queued until it is scored, so if the process is lost, its successor takes over from there.
        """
        supervisor = self._supervisor
        with closing(start_local_process(supervisor)) as process:
            supervisor.call(process, _open_scorer, self._assignment)
            while submission := self._wait_for_submission(number):
                result, warnings = supervisor.call(process, _score, submission, number, len(self._parts))
                supervisor.record_delivery(name)
                for message, kind in warnings:
                    self._warnings.warn(message, kind=kind)
                with self._changed:
                    self._parts[number].append(result)
                    self._changed.notify_all()
            supervisor.call(process, _close_scorer)


def _join(parts: Sequence[ScoringResult | None]) -> ScoringResult:
    """Return the result of a whole request, from those of its parts."""
    results = [part for part in parts if part]
    episodes = tuple(episode for result in results for episode in result.evaluation.episodes)
    traces = [trace for result in results for trace in result.traces]
    return ScoringResult(replace(results[0].evaluation, episodes=episodes), traces[:NUM_TRACED_EPISODES])


# The rest runs in an evaluator's process, where these two globals last from one call to the next.
_scorer: EpisodeScorer
_policy_template: Policy


def _open_scorer(assignment: WorkerAssignment) -> None:
    global _scorer, _policy_template
    settings = settings_from_dict(assignment.settings, assignment.code)
    with collect_warnings([]):  # The learner has built an environment too, and has had the same warnings.
        _scorer = EpisodeScorer(
            settings, assignment.code, assignment.seed, assignment.spaces, settings.runtime.evaluators
        )
        _policy_template = build_policy_template(settings, assignment.code, _scorer.envs)


def _score(submission: _Submission, part: int, num_parts: int) -> tuple[ScoringResult | None, list[tuple[str, str]]]:
    """Score one part of a submission. Returns the result, or None for an empty part, and warnings with their kinds."""
    all_seeds = _scorer.episode_seeds(submission.request)
    seeds = all_seeds[part * len(all_seeds) // num_parts : (part + 1) * len(all_seeds) // num_parts]
    if not seeds:
        return None, []

    policy = policy_from_arrays(_policy_template, submission.policy_arrays)
    warnings = RunWarnings()
    with warnings.collect_python_warnings(), sending_heartbeats(_scorer.envs.progress_marker, lambda: True):
        result = _scorer.score(policy, submission.request, seeds)
    return result, warnings.with_kinds()


def _close_scorer() -> None:
    _scorer.close()
