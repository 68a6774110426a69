"""Phrases about runs, policies and releases that the terminal and the HTML pages have in common.

A *run* is one training from one seed, and a *trial* is one configuration that a search or an ablation tries.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from steeple.common.formatting import format_count, format_interval, format_number, format_setting, join_words
from steeple.config.sections.evaluate import CONSTANT_REFERENCE
from steeple.evaluation.results import FrontPoint, RunResult, TrainResult, TuneResult
from steeple.evaluation.results.references import ReferenceOutcome, format_action
from steeple.evaluation.scenarios.table import BASELINE_LABEL, STARTING_LABEL
from steeple.jobs.progress import ActiveRun
from steeple.stats import Interval
from steeple.store.records import RunRecord

REFERENCE_OUTCOMES: Mapping[ReferenceOutcome, str] = {
    "better": "the policy is better",
    "worse": "the policy is worse",
    "tie": "exactly the same",
    "unclear": "could be chance",
    "disqualified": "it misses a requirement",
    "unscored": "not scored",
}
"""What a table says of each outcome of comparing the final policy with a reference, such as random actions."""

_LOWERED_BY_AUTO = ("agent.learning_rate", "agent.exploration_bonus")
"""The settings that `agent: auto` lowers step by step in every training."""


def label_reference(name: str, action: Any) -> str:
    """Return what a table calls a reference: its name and, for the best constant action, which `action` that is."""
    return f"{name} ({format_action(action)})" if name == CONSTANT_REFERENCE and action is not None else name


def label_run(run: RunRecord | ActiveRun, *, is_adaptive: bool = False, seeks_front: bool = False) -> str:
    """Return what a progress display calls a run, such as "trial 3, seed 0".

    Trial 0 is the baseline: the settings as the user wrote them, which users see as "your values". There is no such
    trial if the search `is_adaptive`, as that of `agent: auto` is, or if it `seeks_front`.
    """
    seed = f"seed {run.seed}"
    is_baseline = run.trial == 0
    if run.purpose == "train":
        return seed
    if run.purpose == "ablate":
        variant = run.label or f"variant {run.trial}"
        return f"{variant}, {seed}"
    if run.purpose == "final":
        return f"the policy of trial {run.trial}"
    if is_adaptive or seeks_front:
        return f"trial {run.trial}" if run.purpose == "search" else f"trial {run.trial}, new {seed}"
    if run.purpose == "search":
        return f"trial 0 (your values), {seed}" if is_baseline else f"trial {run.trial}, {seed}"
    # What is left is a confirmation run, which retrains the baseline or the winner of a search.
    return f"your values, {seed}" if is_baseline else f"winner, {seed}"


def known_length(run: RunRecord | ActiveRun, *, is_adaptive: bool) -> int | None:
    """Return the steps of a run's whole training, or None if `agent: auto` decides on them as it goes."""
    span = run.span if isinstance(run, RunRecord) else run
    if not is_adaptive:
        return span.total_steps
    return span.until_step if run.purpose == "confirm" else None


def format_policy_score(score: Interval | None) -> str:
    """Return one policy's test score, with its interval over episodes."""
    if score and score.n == 1:  # A custom objective function gives one number for all of its episodes.
        return f"{format_number(score.value)} in its test"
    return format_interval(score, "test episode")


def format_result_score(result: TrainResult | TuneResult) -> str:
    """Return a command's score, whose interval is over seeds unless a search had time for only one policy."""
    if isinstance(result, TuneResult) and result.front:
        return f"a front of {format_count(len(result.front), 'point')}"
    if isinstance(result, TuneResult) and result.single_policy:
        return f"{format_policy_score(result.score)}, of one policy"
    return format_interval(result.score)


def format_params(params: Mapping[str, Any]) -> str:
    """Return settings by dotted name as in "agent.gamma: 0.99, policy.width: 64"."""
    return ", ".join(f"{name}: {format_setting(value)}" for name, value in params.items())


def describe_refinements(schedule: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return a phrase for each change that `agent: auto` made to a training, apart from lowering its learning rate."""
    phrases = []
    for change in schedule:
        params = {key: value for key, value in change["params"].items() if key not in _LOWERED_BY_AUTO}
        if params:
            values = ", ".join(f"{key} = {format_setting(value)}" for key, value in params.items())
            phrases.append(f"{values} from step {change['step']:,}")
    return phrases


def label_baseline(result: TuneResult) -> str:
    """Return what a table calls a search's baseline."""
    return STARTING_LABEL if result.is_adaptive else BASELINE_LABEL


def describe_kept_policies(runs: Sequence[RunResult]) -> str:
    """Say which of these trainings kept an earlier policy than their last, or return "" if none did."""
    kept = [f"step {run.kept_step:,} for seed {run.seed}" for run in runs if run.kept_step is not None]
    if not kept:
        return ""
    return f"An earlier policy validated better than the last, and was kept in its place: that of {join_words(kept)}."


def format_timestamp(iso_time: str) -> str:
    """Return a time in ISO 8601 to the second, as in "2026-01-05 10:00:00"."""
    return iso_time[:19].replace("T", " ")


def format_values(values: Any, max_items: int = 4) -> str:
    """Return an action or an observation, which is a number or is nested, with only the first items of a list."""
    if values is None:
        return "none"
    if isinstance(values, dict):
        return ", ".join(f"{key}: {format_values(part)}" for key, part in values.items())
    if not isinstance(values, list | tuple):
        return format_number(float(values))
    text = " ".join(format_values(item) for item in values[:max_items])
    return f"{text} …" if len(values) > max_items else text


def describe_retraining(point: FrontPoint, objectives: Iterable[str]) -> str:
    """Say what the settings of a front's point gave on new seeds, as in "8.1, 3 on 5 seeds"."""
    means = [point.retrained[name] for name in objectives if point.retrained]
    if not means:
        return "not measured"
    text = f"{', '.join(format_number(mean.value) for mean in means)} on {format_count(means[0].n, 'seed')}"
    return text if point.repeated else f"{text}, which is worse"
