"""Detectors of problems that show in the learner's log: exploration, actions, value estimates and policy lag.

They read the metric names of Steeple's own algorithms, and those of Stable-Baselines3 (SB3). Policy lag arises
with *explorers*, which are processes that collect experience while the learner goes on updating the policy.

Each detector returns a `Symptom`, which has the evidence and advice for the user, or None if the run looks healthy. A
run's `curve` is its validation scores, and its `room_to_improve` says why a better score should be possible, if it is.
"""

import math
from typing import NamedTuple

import numpy as np

from steeple.evaluation.findings.detector import TRY_MORE_RECIPES, Detector, Symptom
from steeple.evaluation.findings.history import RunHistory, format_evidence_number
from steeple.evaluation.findings.series import MetricSeries
from steeple.spaces.action_range import ActionRange
from steeple.spaces.actions import ActionCodec
from steeple.spaces.layout import Array, SpaceLeaf

_MIN_ENTROPY = 0.05
"""In nats. A choice of two that is made one way 99 times in 100 has about this entropy."""
_MIN_ACTION_STD = 0.05
_MIN_ENTROPY_POINTS = 6
_EARLY_SHARE = 1 / 3
"""The part of the training in which losing all randomness counts as too early."""
_STAYS_LOW_SHARE = 0.8
"""The share of the later points at which the randomness must still be low."""

_SATURATED_SHARE = 0.8
"""The share of action values that must be at a bound."""
_NEAR_BOUND = 0.49
"""An action is at a bound if it is this far from the middle of its range, as a share of that range."""
_MIN_TRACED_ACTIONS = 30
"""With fewer recorded test steps than this, the training log is read instead."""
_LAST_QUARTER = 0.75

_EXPLOSION_FACTOR = 5
"""How many times larger than any possible return the value estimates must be."""
_NORMALIZED_REWARD_CLIP = 10
_DEFAULT_GAMMA = 0.99

_MAX_ON_POLICY_LAG = 4
"""In updates. The default `runtime.max_lag` keeps within this."""
_MAX_OFF_POLICY_LAG_SHARE = 0.05
"""As a share of all the updates of the training."""


class _Randomness(NamedTuple):
    """How random a policy's actions were during training."""

    series: MetricSeries
    """The standard deviation of continuous actions, or the entropy of discrete ones."""
    is_continuous: bool


class _Saturation(NamedTuple):
    """How many of a policy's action values are at a bound of the action space."""

    share: float
    where: str
    """Which actions were counted, in words."""


class _ValueScale(NamedTuple):
    """A logged metric that has the scale of the value estimates."""

    series: MetricSeries
    aspect: str
    """`size` if it measures the estimates themselves, and `error` if it measures how wrong they are."""


def _read_randomness(run: RunHistory) -> _Randomness:
    """Read how random the policy was, from whichever of `std`, `entropy` and SB3's `entropy_loss` the log has."""
    action_std = run.logged("std")
    if action_std.num_points:
        return _Randomness(action_std, is_continuous=True)

    entropy = run.logged("entropy")
    if not entropy.num_points:
        entropy_loss = run.logged("entropy_loss")
        entropy = MetricSeries(entropy_loss.steps, -entropy_loss.values)

    space = run.action_space
    if not space or not space.continuous:
        return _Randomness(entropy, is_continuous=False)
    if space.continuous.size < space.size:  # The sum of a density's entropy and a choice's says nothing of either.
        return _Randomness(MetricSeries(entropy.steps[:0], entropy.values[:0]), is_continuous=False)
    # A normal distribution has an entropy of log(std * sqrt(2 pi e)) in each dimension.
    implied_std = np.exp(entropy.values / space.size) / math.sqrt(2 * math.pi * math.e)
    return _Randomness(MetricSeries(entropy.steps, implied_std), is_continuous=True)


def _has_logged_randomness(run: RunHistory) -> bool:
    """Return whether a run has scores, and enough logged points of a measure of randomness that can be judged."""
    series, is_continuous = _read_randomness(run)
    if not run.curve or series.num_points < _MIN_ENTROPY_POINTS:
        return False
    # A negative entropy is that of continuous actions, which cannot be judged without their space.
    return is_continuous or bool(series.values.min() >= 0)


def _detect_lost_entropy(run: RunHistory) -> Symptom | None:
    """Detect a policy that stopped exploring early. One that has solved its task may be as certain as it likes."""
    series, is_continuous = _read_randomness(run)
    is_low = series.values < (_MIN_ACTION_STD if is_continuous else _MIN_ENTROPY)
    if not is_low.any():
        return None

    first_low = int(is_low.argmax())
    total_steps = run.record.span.total_steps
    is_early = series.steps[first_low] <= _EARLY_SHARE * total_steps
    stays_low = is_low[first_low:].mean() >= _STAYS_LOW_SHARE
    if not (is_early and stays_low and run.room_to_improve):
        return None

    measure = "spread of the policy's actions" if is_continuous else "entropy of the policy's choices"
    change = f"fell from {format_evidence_number(series.values[0])} to" if first_low else "was down to"
    settings_to_raise = "agent.ent_coef or policy.log_std_init" if is_continuous else "agent.ent_coef"
    return Symptom(
        f"the {measure} {change} {format_evidence_number(series.values[first_low])} by step "
        f"{series.steps[first_low]:,.0f} of {total_steps:,}, so it stopped trying anything new. "
        f"It scores {run.format_score(run.final_merit)}, and {run.room_to_improve}.",
        f"Lower agent.learning_rate, or raise {settings_to_raise}.",
        TRY_MORE_RECIPES,
    )


def _measure_saturation(run: RunHistory) -> _Saturation | None:
    """Measure how many continuous actions are at a bound, or return None if the run has no such actions.

    The test episodes are preferred to the log, because in training the exploration noise takes half of a saturated
    policy's actions off the bound.
    """
    space = run.action_space
    if space and space.kind == "Box":
        if np.dtype(space.dtype).kind != "f" or not (_action_range(run) or _bounded_elements(space).any()):
            return None

        traces = run.test_traces("action")
        if sum(len(trace) for trace in traces) >= _MIN_TRACED_ACTIONS:
            actions = np.concatenate(traces).reshape(-1, space.size)
            return _Saturation(_share_at_bounds(run, space, actions), "in its first test episodes")

    logged = run.logged("action_saturation").between(_LAST_QUARTER * run.record.steps)
    if not logged.num_points:
        return None
    return _Saturation(float(logged.values.mean()), "in the last quarter of training")


def _bounded_elements(space: SpaceLeaf) -> Array:
    """Return for each element of a Box whether it has two different, finite bounds."""
    low, high = np.array(space.bounds(), float)
    return np.asarray(np.isfinite(high - low) & (high > low))


def _share_at_bounds(run: RunHistory, space: SpaceLeaf, actions: Array) -> float:
    """Return the share of the values in `[steps, size]` actions that are within 1% of a bound."""
    action_range = _action_range(run)
    if action_range:
        codec = ActionCodec(space, scale=True, action_range=action_range)
        raw_actions, _ = codec.encode(actions)
        return codec.saturation(raw_actions, is_squashed=_has_replay_buffer(run))

    is_bounded = _bounded_elements(space)
    low, high = np.array(space.bounds(), float)[:, is_bounded]
    position_in_range = (actions[:, is_bounded] - low) / (high - low)
    return float((np.abs(position_in_range - 0.5) >= _NEAR_BOUND).mean())


def _action_range(run: RunHistory) -> ActionRange | None:
    action_range: ActionRange | None = run.settings["policy"].get("action_range")
    return action_range


def _has_replay_buffer(run: RunHistory) -> bool:
    return "train_freq" in run.settings["agent"]


def _advise_normalizing(run: RunHistory, condition: str = "") -> str:
    """Return the end of a sentence that advises `env.normalize`, or nothing if the run has that already."""
    return "" if run.settings["env"]["normalize"] is True else f", and set env.normalize: true{condition}"


def _detect_saturated_actions(run: RunHistory) -> Symptom | None:
    """Detect a policy that has not solved its task, and whose actions are nearly always at a bound."""
    saturation = _measure_saturation(run)
    if not saturation or saturation.share < _SATURATED_SHARE or (run.curve and run.is_solved):
        return None
    limit = "policy.action_range or the action space" if _action_range(run) else "the action space"
    return Symptom(
        f"{saturation.share:.0%} of the action values {saturation.where} are within 1% of a bound.",
        f"If full force is not what the task needs, lower agent.learning_rate{_advise_normalizing(run)}. If it is, "
        f"{limit} may be too narrow, or the reward may need a cost for large actions.",
        f"If full force is what the task needs, {limit} may be too narrow. If it is not, the reward may need a cost "
        "for large actions.",
    )


def _read_value_scale(run: RunHistory) -> _ValueScale | None:
    """Return the logged size of the value estimates. SB3 does not log that, but its losses have the same scale."""
    # Each candidate is a logged name, the power that brings it to the scale of a value, and what it then measures.
    candidates = [("value_size", 1, "size"), ("actor_loss", 1, "size"), ("value_loss", 0.5, "error")]
    if "DQN" in run.settings["agent"]["algorithm"]:
        candidates.append(("loss", 1, "error"))

    for name, power, aspect in candidates:
        series = run.logged(name)
        if series.num_points:
            return _ValueScale(MetricSeries(series.steps, np.abs(series.values) ** power), aspect)
    return None


def _largest_possible_value(run: RunHistory) -> float:
    """Estimate the most that the rewards seen in the run could add up to, with discounting."""
    gamma = run.settings["agent"].get("gamma", _DEFAULT_GAMMA)
    horizon = 1 / max(1 - gamma, 1 / run.record.span.total_steps)
    episodes = [episode for point in run.curve for episode in point.episodes]
    returns = [*run.training_returns.values, *(episode.score for episode in episodes)]
    largest = max(map(abs, returns), default=math.inf)

    # If the traced rewards can account for every return, no rare large reward is missing, and they bound the value.
    largest_reward = max((float(np.abs(rewards).max()) for rewards in run.test_traces("reward")), default=0)
    longest_episode = max((episode.length for episode in episodes), default=0)
    if largest <= largest_reward * longest_episode:
        largest = min(largest, largest_reward * horizon)

    # A time limit ends an episode but not the sum that the value estimates.
    was_cut_short = any(episode.ending != "terminated" for episode in episodes)
    if was_cut_short or run.logged("truncated_fraction").values.any():
        continued_returns = [abs(episode.score) / episode.length * horizon for episode in episodes]
        largest = max([largest, *continued_returns])

    is_normalized = run.settings["env"]["normalize"] in (True, "rewards")
    if is_normalized and not run.settings["agent"].get("normalize_args"):  # Those of SB3 may move the clip.
        largest = _NORMALIZED_REWARD_CLIP * horizon  # The critic never sees the environment's own units.
    elif is_normalized or not episodes:
        largest = max(largest, _NORMALIZED_REWARD_CLIP * horizon)

    action_size = run.action_space.size if run.action_space else 1
    entropy_bonus = run.logged("ent_coef").values.max(initial=0) * action_size * horizon
    return float(max(largest + entropy_bonus, 1))


def _detect_exploding_values(run: RunHistory) -> Symptom | None:
    """Detect a run that diverged, or whose value estimates are far larger than its rewards could add up to."""
    normalizing = _advise_normalizing(run, " if observations or rewards are large")
    next_step = f"Lower agent.learning_rate or agent.gamma{normalizing}."
    if run.run.is_adaptive:
        next_step = f"Look for extreme values among the observations and rewards. {TRY_MORE_RECIPES}"
    if run.record.status == "diverged":
        return Symptom(f"the learner's numbers stopped being finite by step {run.record.steps:,}.", next_step)

    scale = _read_value_scale(run)
    assert scale
    series = scale.series
    late_value = float(np.median(series.between(_LAST_QUARTER * series.steps[-1]).values))
    largest_possible = _largest_possible_value(run)
    if late_value <= _EXPLOSION_FACTOR * largest_possible:
        return None
    return Symptom(
        f"the {scale.aspect} of the value estimates went from {format_evidence_number(series.values[0])} to "
        f"{format_evidence_number(late_value)}, although the rewards seen could add up to about "
        f"{format_evidence_number(largest_possible)} at most.",
        next_step,
    )


def _detect_policy_lag(run: RunHistory) -> Symptom | None:
    """Detect explorers whose experience was many updates old by the time that the learner used it."""
    agent = run.settings["agent"]
    limit = float(_MAX_ON_POLICY_LAG)
    if _has_replay_buffer(run):  # That is meant to hold old steps.
        num_updates = run.record.span.total_steps / agent["train_freq"] / run.settings["train"]["envs"]
        limit = max(limit, _MAX_OFF_POLICY_LAG_SHARE * num_updates)

    mean_lag = float(run.logged("policy_lag").values.mean())
    if mean_lag <= limit:
        return None
    return Symptom(
        f"experience was on average {mean_lag:.1f} updates old when it was learnt from, and more than "
        f"{format_evidence_number(limit)} is high for {agent['algorithm']}.",
        "Lower runtime.max_lag, or set runtime.schedule: pipelined. The learner is the slower side, so that costs "
        "little time.",
    )


LEARNER_DETECTORS = (
    Detector(
        kind="entropy_gone",
        title="Entropy gone early",
        detect=_detect_lost_entropy,
        applies_to=_has_logged_randomness,
        needs=f"{_MIN_ENTROPY_POINTS} logged points of entropy",
    ),
    Detector(
        kind="saturated_actions",
        title="Saturated actions",
        detect=_detect_saturated_actions,
        applies_to=lambda run: _measure_saturation(run) is not None,
        needs="continuous actions with bounds",
    ),
    Detector(
        kind="exploding_values",
        title="Exploding values",
        detect=_detect_exploding_values,
        applies_to=lambda run: run.record.status == "diverged" or _read_value_scale(run) is not None,
        needs="logged value estimates",
    ),
    Detector(
        kind="policy_lag",
        title="High policy lag",
        detect=_detect_policy_lag,
        applies_to=lambda run: run.logged("policy_lag").num_points > 0,
        needs="explorers",
    ),
)
