"""What stands between a search's loop and the coordinator: it keeps the best policy, and keeps to the time limit.

The *coordinator* has runs trained on worker processes, and a *segment* is a request to it. The *winner* is the trial
that the search would choose now. The *confirmation* retrains it and the user's own values on new seeds. If that does
not fit in the time, the search ends with the *one policy* of its best run instead.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from steeple.evaluation.ending import ending_reserve, pace_of, seconds_before_report, settings_of
from steeple.jobs.coordinator import Coordinator
from steeple.jobs.recorder import StopKind
from steeple.jobs.segment import Segment
from steeple.search.best_so_far import BestPolicySoFar
from steeple.search.confirmation.retraining import Contest, count_affordable_seeds, estimate_retraining_seconds
from steeple.store.records import RunRecord, TrialRecord
from steeple.training.policy_selection import may_be_better

_LARGEST_CONFIRMATION_SHARE = 0.5
"""A good policy comes first, so no more of the limit than this is set aside for the confirmation."""
_CONFIRMATION_MARGIN = 1.15
_SHARE_OF_ENDING_TO_WAIT = 0.3
"""A run that is late in pausing is waited for during this part of the time that is set aside for the ending."""
_LEAST_SHARE_TO_RESUME = 0.05
"""A run that has paused too early goes on only if it can train for this much of the limit."""


class SearchRunner:
    """The `SegmentRunner` of a real search. It has the coordinator train, and `best_so_far` watch every segment."""

    def __init__(self, coordinator: Coordinator, best_so_far: BestPolicySoFar) -> None:
        self.trials = coordinator.trials
        self._coordinator = coordinator
        self._best_so_far = best_so_far

    @property
    def search_seconds(self) -> float:
        """How long the experiment has been searched for, over all commands."""
        return self._coordinator.search_seconds

    @property
    def is_busy(self) -> bool:
        """Whether any segment has yet to end."""
        return self._coordinator.is_busy

    def has_free_worker(self) -> bool:
        """Return whether a further segment would be started at once."""
        return self._coordinator.has_free_worker()

    def submit(self, segments: Iterable[Segment]) -> None:
        """Start training segments."""
        self._coordinator.submit(map(self._best_so_far.watch, segments))

    def poll(self) -> list[RunRecord]:
        """Work for a moment, and return the runs whose segments have ended."""
        return self._coordinator.poll()

    def stop(self, kind: StopKind) -> None:
        """End every segment, and record its run as interrupted."""
        self._coordinator.stop(kind)

    def warn(self, warnings: Iterable[str]) -> None:
        """Show the user warnings."""
        self._coordinator.warn(warnings)

    def can_resume(self, run: RunRecord) -> bool:
        """Return whether a run still has the checkpoint to go on from."""
        return self._coordinator.can_resume(run)

    def discard_checkpoints(self, trial: TrialRecord) -> None:
        """Delete the checkpoints of a trial that will be taken no further."""
        self._coordinator.discard_checkpoints(trial)

    def drop_shared_checkpoints(self, before_step: float) -> None:
        """Delete the checkpoints of earlier steps that runs have kept for other runs to start from."""
        self._coordinator.drop_shared_checkpoints(before_step)


class TimedSearchRunner(SearchRunner):
    """A `SearchRunner` for a command with a time limit, which is also the search's `SearchClock`.

    What it sets aside for the confirmation and the ending follows the measured pace of the runs. Of the finished runs,
    the best keeps its checkpoint, so that its policy can still be tested.
    """

    def __init__(
        self, coordinator: Coordinator, best_so_far: BestPolicySoFar, find_winner: Callable[[], TrialRecord | None]
    ) -> None:
        super().__init__(coordinator, best_so_far)
        self._find_winner = find_winner
        self._goal = coordinator.experiment.settings.goal
        self._reserve = ending_reserve(coordinator)
        self._segments: dict[tuple[int, int], Segment] = {}
        """The segments that have yet to end, by trial and seed."""
        self._ending_seconds = 0.0
        self._confirmation_seconds: float | None = None
        """None if there is no time for a confirmation, or no winner yet."""
        self._is_plan_stale = True

        finished = [run for run in self._search_runs() if run.status == "finished" and self.can_resume(run)]
        self._best_finished = max(finished, key=self._rank, default=None)
        self._leader = self.best_run()
        """The run with the best latest validation so far, by whose pace the ending is planned."""

    def seconds_left(self) -> float:
        """Return the time that the search has left. It is negative once that is up."""
        if self._is_plan_stale:
            self._plan()
        return seconds_before_report(self._coordinator) - self._ending_seconds - (self._confirmation_seconds or 0)

    def must_stop_jobs(self) -> bool:
        """Return whether the jobs that are still going must be killed, to leave time for what comes after."""
        seconds_left = self.seconds_left()
        if self._confirmation_seconds is not None:
            return seconds_left <= 0
        # Without a run that could be tested, killing the others would gain nothing.
        return seconds_left <= -_SHARE_OF_ENDING_TO_WAIT * self._ending_seconds and self.best_run() is not None

    def best_run(self) -> RunRecord | None:
        """Return the run whose policy is to be tested if there is no confirmation, or None if none can be.

        A paused run was validated on fewer episodes, so it is preferred to a finished one only if it stands out.
        """
        paused = sorted((run for run in self._search_runs() if run.status == "paused"), key=self._rank, reverse=True)
        best_paused = next(filter(self.can_resume, paused), None)
        finished = self._best_finished
        if not (best_paused and finished):
            return best_paused or finished
        return best_paused if may_be_better(best_paused.curve[-1], finished.curve[-1], self._goal) else finished

    def submit(self, segments: Iterable[Segment]) -> None:
        """Start training segments, which pause by themselves in time for one policy to be tested."""
        seconds = seconds_before_report(self._coordinator)
        timed = [replace(each, seconds=seconds, reserve=self._reserve, keeps_checkpoint=True) for each in segments]
        self._segments |= {(segment.trial.number, segment.seed): segment for segment in timed}
        super().submit(timed)

    def poll(self) -> list[RunRecord]:
        """Work for a moment, and return the runs whose segments have ended."""
        ended = []
        for run in super().poll():
            segment = self._segments.pop((run.trial, run.seed))
            if run.is_cut_short and self._has_time_to_go_on(run):
                self.submit([segment])
                continue
            ended.append(run)
            if run.status == "finished":
                self._keep_checkpoint_if_best(run)
                self._is_plan_stale = True
            is_scored = run.is_at_rest
            if is_scored and (not self._leader or self._rank(run) >= self._rank(self._leader)):
                self._leader = run
                self._is_plan_stale = True
        return ended

    def discard_checkpoints(self, trial: TrialRecord) -> None:
        """Delete the checkpoints of a trial that will be taken no further, but for that of the best finished run."""
        for run in trial.runs_for("search"):
            if not self._best_finished or run.id != self._best_finished.id:
                self._coordinator.folder.discard_checkpoints(run.id)

    def _plan(self) -> None:
        """Work out what to set aside for the ending and, if one fits, for the confirmation of the present winner."""
        coordinator = self._coordinator
        self._is_plan_stale = False
        self._confirmation_seconds = None
        if self._leader:
            self._ending_seconds = self._reserve.seconds(pace_of(coordinator, self._leader))

        winner = self._find_winner()
        if not winner:
            return
        largest_seconds = _LARGEST_CONFIRMATION_SHARE * (coordinator.deadline.limit or 0)
        seconds = min(largest_seconds / _CONFIRMATION_MARGIN, seconds_before_report(coordinator) - self._ending_seconds)
        contest = Contest.against_trial_0(coordinator, winner)
        num_seeds = count_affordable_seeds(coordinator, contest, seconds)
        if num_seeds:
            self._confirmation_seconds = _CONFIRMATION_MARGIN * estimate_retraining_seconds(
                coordinator, contest, num_seeds
            )

    def _has_time_to_go_on(self, run: RunRecord) -> bool:
        """Return whether the validation at a run's pause has shown that scoring costs less than the run had feared."""
        coordinator = self._coordinator
        pace = pace_of(coordinator, run)
        settings = settings_of(coordinator, run)
        scoring_seconds = self._reserve.seconds(pace)
        if settings.next_update_step(run.steps, run.steps + 1) == settings.train.total_steps:
            scoring_seconds = max(scoring_seconds, 2 * settings.evaluate.episodes * pace.episode_seconds)
        validation_seconds = settings.evaluate.curve_episodes * pace.episode_seconds
        training_seconds = seconds_before_report(coordinator) - scoring_seconds - validation_seconds
        least_seconds = _LEAST_SHARE_TO_RESUME * (coordinator.deadline.limit or 0)
        return training_seconds > max(2 * pace.update_seconds(settings), least_seconds)

    def _keep_checkpoint_if_best(self, run: RunRecord) -> None:
        outdone: RunRecord | None = run
        if not self._best_finished or self._rank(run) > self._rank(self._best_finished):
            outdone = self._best_finished
            self._best_finished = run
        if outdone:
            self._coordinator.folder.discard_checkpoints(outdone.id)

    def _search_runs(self) -> list[RunRecord]:
        kept_trials = [trial for trial in self.trials.values() if not trial.set_aside]
        return [run for trial in kept_trials for run in trial.runs_for("search")]

    def _rank(self, run: RunRecord) -> tuple[float, float, int]:
        """Rank a run by its latest validation. A tie goes to the one that has trained for longer."""
        return *self._goal.rank_key(run.curve[-1].metrics), run.steps
