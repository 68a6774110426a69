"""Planning the end of a command that has a time limit: what to set aside for it, and how to end a run early.

The *ending* is all that follows the training: the last validation and the test of each policy, the further episodes for
the user's requirements, the comparison with references, the scenarios, the video and the report. The *coordinator* has
the runs trained, and has the command's deadline. A *segment* is a request to it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from steeple.common.formatting import format_count, format_duration
from steeple.config.experiment import Experiment
from steeple.config.sections.settings import Settings
from steeple.errors import OutOfTime
from steeple.evaluation.references.comparison import estimate_reference_episodes
from steeple.jobs.coordinator import Coordinator
from steeple.jobs.segment import Segment
from steeple.store.records import RunRecord
from steeple.training.pace import Pace, TimeReserve, measure_pace

_LARGEST_SHARE = 0.28
"""A good policy comes first, so no more of the limit than this is set aside for scoring, if less can do."""
_REPORT_SECONDS = 2.5
"""For starting the processes of the ending, and for writing the report."""
_REPORT_SECONDS_PER_TRIAL = 0.003
_LARGEST_REPORT_SHARE = 0.2
_REQUIREMENT_EPISODES = 600
"""About what it takes to show that an event which never happens is rarer than 1%."""
_REQUIREMENT_SECONDS = 1.5
"""For starting the processes that play those, however quick an episode is."""
_VIDEO_EPISODES = 30
"""Drawing is slow, so a video takes about as long as this many scored episodes."""
_SCORINGS_TO_END_RUN = 3
"""Ending a run takes a validation and a test, and at times the validation of an earlier policy too."""


def pace_of(coordinator: Coordinator, run: RunRecord) -> Pace:
    """Return how fast a run has gone, as of its latest job."""
    return measure_pace(settings_of(coordinator, run), run.steps, run.ending.usage.phase_seconds, run.evaluations)


def settings_of(coordinator: Coordinator, run: RunRecord) -> Settings:
    """Return the settings of a whole training of the run's trial."""
    trial = coordinator.trials[run.trial]
    return coordinator.experiment.trial_settings(trial.params, trial.changes)


def seconds_before_report(coordinator: Coordinator) -> float:
    """Return the time that is left for training and scoring. It is infinite if the command has no limit."""
    deadline = coordinator.deadline
    report_seconds = _REPORT_SECONDS + _REPORT_SECONDS_PER_TRIAL * len(coordinator.trials)
    return max(0.0, deadline.seconds_left() - min(report_seconds, _LARGEST_REPORT_SHARE * (deadline.limit or 0)))


def ending_reserve(coordinator: Coordinator, *, num_policies: int = 1, num_turns: int = 1) -> TimeReserve:
    """Return what to set aside for ending one run, and for all else that is scored after the training.

    `num_policies` are scored in each scenario. If the runs train in several turns, each sets aside its own part.
    """
    settings = coordinator.experiment.settings
    evaluate = settings.evaluate
    shared_episodes = estimate_reference_episodes(settings)
    if settings.scenarios:
        scenario_tests = (len(settings.scenarios) + 1) * num_policies
        shared_episodes += math.ceil(scenario_tests / coordinator.num_workers) * evaluate.episodes
    if settings.require:
        shared_episodes += min(evaluate.max_episodes, _REQUIREMENT_EPISODES)
    if evaluate.save_videos:
        shared_episodes += _VIDEO_EPISODES
    shared_episodes *= settings.runtime.evaluator_count  # A run's evaluators take no part in those.

    return TimeReserve(
        episodes=_SCORINGS_TO_END_RUN * evaluate.episodes + shared_episodes / num_turns,
        least_episodes=_SCORINGS_TO_END_RUN * _fewest_episodes(settings),
        most_seconds=_LARGEST_SHARE * (coordinator.deadline.limit or 0) / num_turns,
        fixed_seconds=_REQUIREMENT_SECONDS / num_turns if settings.require else 0.0,
    )


def ending_segment(coordinator: Coordinator, run: RunRecord, seconds: float | None = None) -> Segment:
    """Return the segment that finishes a paused run where it is, by validating and testing its policy.

    It has fewer episodes than `evaluate.episodes` if those would not fit in `seconds`, by default all the time left.
    """
    settings = settings_of(coordinator, run)
    segment = Segment(coordinator.trials[run.trial], run.seed, run.purpose, end_step=run.steps, tests_policy=True)
    # The cases of a fixed list are divided between validation and testing by the number of episodes, which must stay.
    has_cases = any(episode.case is not None for episode in run.curve[-1].episodes)
    if run.status == "finished" or has_cases:
        return segment

    pace = pace_of(coordinator, run)
    scoring_seconds = (seconds_before_report(coordinator) if seconds is None else seconds) - pace.start_seconds
    seconds_per_episode = _SCORINGS_TO_END_RUN * pace.episode_seconds
    if scoring_seconds >= settings.evaluate.episodes * seconds_per_episode or not seconds_per_episode:
        return segment
    return replace(segment, episodes=max(_fewest_episodes(settings), int(scoring_seconds / seconds_per_episode)))


def short_test_warnings(experiment: Experiment, runs: Sequence[RunRecord]) -> list[str]:
    """Return a warning if time has allowed some of the runs fewer test episodes than the user asked for."""
    if experiment.auto and experiment.is_adaptive and experiment.auto.is_open("evaluate.episodes"):
        return []  # The number was auto's own choice, and every score says how many episodes it has.
    counts = [len(run.test.episodes) for run in runs if run.test and run.test.episodes]
    wanted = experiment.settings.evaluate.episodes
    if min(counts, default=wanted) >= wanted:
        return []
    episodes = format_count(min(counts), "test episode")
    return [f"The time limit allowed only {episodes} of the {wanted} in evaluate.episodes, so the score is less sure."]


def no_result_error(coordinator: Coordinator, runs: Sequence[RunRecord]) -> OutOfTime:
    """Return the error for a command whose time has run out before any of these runs could be tested."""
    limit = format_duration(coordinator.deadline.limit or 0)
    furthest_step = max((run.steps for run in runs), default=0)
    if not runs:
        cause = f"The time limit of {limit} ran out before any training could start."
        advice = "Give a longer --time."
    elif not furthest_step:
        cause = f"The time limit of {limit} ran out before any training had made its first update."
        advice = (
            "Give a longer --time. If the environment is slow, also lower agent.n_steps or train.envs. If it may hang, "
            "set search.timeout below the limit to see where."
        )
    else:
        cause = f"The time limit of {limit} ran out at step {furthest_step:,}, before a policy could be tested."
        advice = (
            "Run the command again with a longer --time, and it goes on from its latest checkpoints. If the "
            "environment may hang, set search.timeout below the limit to see where."
        )
    return OutOfTime(cause, advice=advice)


def _fewest_episodes(settings: Settings) -> int:
    return min(settings.evaluate.curve_episodes, settings.evaluate.episodes)
