"""The captions of the metrics in a training's log, in the order in which a report plots them.

An *arm* is one configuration that was trained on one or more seeds: the user's own values (the baseline), a search's
winner or an ablation's variant.
"""

from collections.abc import Sequence
from typing import NamedTuple

from steeple.report.html.experiment import Arm

NUM_PROMINENT_DIAGNOSTICS = 6
"""How many plots are shown at once. The rest are folded away."""
_MAX_DIAGNOSTICS = 40
_UNINTERESTING_METRICS = ("n_updates", "total_timesteps")
"""Metrics of SB3 that are not plotted, since they only ever count up."""
_CAPTIONS = {
    "episode_return": ("Training return", "Reward in training episodes, random actions included. It should rise."),
    "entropy": ("Entropy", "How much the policy still varies its choices. It should fall, but not at once."),
    "entropy_loss": ("Entropy, negated", "How sure the policy is of its choices. It should rise, but not at once."),
    "epsilon": ("Random actions", "The share of actions that are picked at random, to explore."),
    "value_size": ("Size of the values", "The return that the learner expects. It should level off."),
    "action_saturation": ("Saturation", "The share of action values at a bound."),
    "policy_lag": ("Policy lag", "Updates between taking a step and learning from it."),
    "explained_variance": ("Explained variance", "How well returns are foreseen: 1 is perfect, and 0 no use."),
    "approx_kl": ("Size of an update", "How far one update moves the policy. Spikes can come before a collapse."),
    "td_error": ("Error of the values", "How far the expected return is off."),
    "gradient_norm": ("Gradient norm", "How hard the data pulls on the weights. It should not keep growing."),
    "critic_disagreement": ("Critics' disagreement", "The gap between two estimates of the same value."),
    "replay_age": ("Replay age", "How many steps ago the experience that is learnt from was gathered."),
    "ent_coef": ("Entropy coefficient", "How much variety in its actions the policy is paid for."),
    "clip_fraction": ("Clipped share", "How much of an update PPO had to hold back."),
    "value_loss": ("Value loss", "The squared error of the expected return."),
    "policy_loss": ("Policy loss", "What the update lowers. Its level means little."),
    "parameter_norm": ("Size of the weights", "Slow growth is usual."),
    "terminated_fraction": ("Endings", "The share of steps at which the task ended an episode."),
    "truncated_fraction": ("Cut-offs", "The share of steps at which a time limit ended an episode."),
    "observation_mean": ("Mean observation", "Drift means that the policy reaches other states."),
    "observation_std": ("Spread of observations", "Networks learn best if this is near 1."),
    "observation_max": ("Largest observation", "Before any normalising. Far from 1, it needs env.normalize."),
    "queue_depth": ("Queue depth", "Rollouts that were waiting for the learner."),
}
"""Each known metric's title and meaning, by the name under which it is logged. The most telling come first."""
_CONSTRAINT_CAPTIONS = {
    "excess": ("{} beyond its limit", "In the latest training episodes. It should settle a little below 0."),
    "multiplier": (
        "The price of {}",
        "Its Lagrange multiplier. If that never stops rising, the limit is out of reach.",
    ),
}
"""The same for the metrics that are logged for each limit that steers training, as in `excess/collision`."""


class DiagnosticCaption(NamedTuple):
    """What stands above the plot of a *diagnostic*: a metric that was logged in training, such as the entropy."""

    title: str
    meaning: str


def diagnostic_captions(arms: Sequence[Arm]) -> dict[str, DiagnosticCaption]:
    """Return a caption for each metric that these arms logged. Unknown ones, from SB3 or a callback, come last."""
    runs = [run for arm in arms for run in arm.runs]
    log_points = [point for run in runs for point in run.log]
    logged = dict.fromkeys(name for point in log_points for name in point.metrics)
    known = [name for name in _CAPTIONS if name in logged]
    unknown = [name for name in logged if name not in _CAPTIONS and name not in _UNINTERESTING_METRICS]

    of_constraints = {name: caption for name in unknown if (caption := _caption_of_constraint(name))}
    captions = of_constraints | {name: DiagnosticCaption(*_CAPTIONS[name]) for name in known}
    captions |= {name: DiagnosticCaption(title=name, meaning="") for name in unknown if name not in captions}
    return dict(list(captions.items())[:_MAX_DIAGNOSTICS])


def _caption_of_constraint(name: str) -> DiagnosticCaption | None:
    kind, _, metric = name.partition("/")
    if not (metric and kind in _CONSTRAINT_CAPTIONS):
        return None
    title, meaning = _CONSTRAINT_CAPTIONS[kind]
    return DiagnosticCaption(title.format(metric), meaning)
