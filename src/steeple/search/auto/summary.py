"""Saying what `agent: auto` has chosen, and whether more time is likely to help.

A *recipe* is one way to train, and a *standing* is what a trial's learning curve says about it.
"""

from collections.abc import Sequence
from dataclasses import replace

from steeple.config.auto.plan import AutoPlan
from steeple.evaluation.references.verdict import FinalResult
from steeple.evaluation.results import TuneResult
from steeple.evaluation.results.auto import AutoSummary, MoreTime
from steeple.search.auto.slices import STEPS_KEY
from steeple.search.auto.standing import Standing

_RISING_SHARE = 0.03
"""More time is likely to help if the second half of the training brought at least this share of its whole gain."""
_RECENT_STALL = 0.5
_OUT_OF_STEPS = "Training ended at train.steps, and more may help. Without that setting, it goes on for --time."
_SPARSE_REWARD = "Random actions get little or no feedback from the reward, so a first success can take long."
_MORE_TIME_SENTENCES: dict[MoreTime, str] = {
    "likely": "The score was still improving, so more time is likely to help: run the same command again to go on.",
    "unlikely": "The score had levelled off, so more time is unlikely to help much.",
    "unknown": "Whether more time would help cannot be told yet. Run the same command again to go on.",
}


def judge_more_time(standing: Standing) -> MoreTime:
    """Return whether training a trial for longer is likely to improve it."""
    if not standing.has_learnt or len(standing.points) < 2:
        return "unknown"
    is_score_rising = standing.recent_gain > max(
        standing.noise, _RISING_SHARE * standing.total_gain, standing.notable_gain
    )
    is_rising = is_score_rising or (standing.level.negative_shortfall < 0 and standing.recent_shortfall_drop > 0)
    if is_rising and standing.stall() < _RECENT_STALL:
        return "likely"
    # A training that has hardly begun is often flat for a while.
    return "unlikely" if standing.steps >= standing.patience else "unknown"


def add_summary(
    result: FinalResult, plan: AutoPlan, *, recipe: str, tried: Sequence[str], more_time: MoreTime | None
) -> FinalResult:
    """Return a result with `auto` filled in, and with sentences on the choice at the end of its verdict."""
    # A trial from an earlier command may have a recipe that this one's time or timings do not call for.
    reason = next((known.reason for known in plan.recipes if known.name == recipe), "")
    summary = AutoSummary(recipe, reason, tuple(plan.situation.describe()), tuple(tried), more_time)

    among = f" from the {len(tried)} recipes that it tried" if len(tried) > 1 else ""
    sentences = [result.verdict, f"Auto chose {recipe}{among}.", _describe_more_time(result, plan, more_time)]
    result = replace(result, auto=summary, verdict=" ".join(sentence for sentence in sentences if sentence))
    return _without_speed_advice(result) if plan.is_adaptive else result


def add_first_choice(result: FinalResult, plan: AutoPlan) -> FinalResult:
    """Return the result of training, or of searching around, auto's first choice for a given number of steps."""
    name = plan.first_choice.name
    return add_summary(result, plan, recipe=name, tried=[name], more_time=None)


def _describe_more_time(result: FinalResult, plan: AutoPlan, more_time: MoreTime | None) -> str:
    """Return the sentences on whether more time would help, and on how to give it."""
    if not more_time:
        return ""
    has_step_limit = not plan.is_open(STEPS_KEY)
    has_reached_limit = has_step_limit and any(run.steps >= (plan.situation.steps or 0) for run in result.runs)
    if has_reached_limit and more_time != "unlikely":
        return _OUT_OF_STEPS
    if more_time == "unknown" and plan.situation.is_reward_sparse:
        return f"{_SPARSE_REWARD} {_MORE_TIME_SENTENCES[more_time]}"
    return _MORE_TIME_SENTENCES[more_time]


def _without_speed_advice(result: FinalResult) -> FinalResult:
    """Return a result whose runs have no `bottleneck`. Its advice is on settings that auto has chosen."""
    if not isinstance(result, TuneResult):
        return replace(result, runs=[replace(run, bottleneck="") for run in result.runs])
    return replace(
        result,
        runs=tuple(replace(run, bottleneck="") for run in result.runs),
        baseline_runs=tuple(replace(run, bottleneck="") for run in result.baseline_runs),
    )
