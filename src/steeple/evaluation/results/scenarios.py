"""The result of scoring policies in scenarios, which are variations on the experiment's own (nominal) conditions.

A scenario may add sensor noise, for example. A *requirement* is the user's limit on a metric's mean, such as a crash
rate below 1%. It is *unproven* if the episodes are too few to tell.
"""

from dataclasses import dataclass, field
from pathlib import Path

from steeple.common.result import Result
from steeple.evaluation.requirements.checks import RequirementCheck
from steeple.stats import Interval


@dataclass(frozen=True)
class WorstEpisode:
    """The worst episode that was run in a scenario, with all that is needed to replay it."""

    policy: str
    """The path of the policy that acted in it."""
    seed: int | None
    """The episode's seed. Pass it to `evaluate` or `watch`, with this policy and scenario, to replay the episode.

    It is None on a batched simulator whose copies share one seed.
    """
    score: float
    """The episode's value of the table's `episode_figure`."""
    length: int
    """The number of steps in the episode."""


@dataclass(frozen=True)
class ScenarioScore:
    """How one policy, or the policies of one configuration's training seeds, did in one scenario."""

    policy: str
    """The label of the policy or the configuration, such as "Tuned" or a file's path."""
    scenario: str
    """The scenario's name, or `nominal`."""
    unit: str
    """What the intervals are over: `seed` for several policies, and `episode` for one."""
    score: Interval
    """The mean of the objective, with its 95% interval."""
    drop: Interval | None
    """How much worse the score is than in `nominal`, on the same episode seeds. It is negative if it is better.

    It is None for `nominal` itself, and if none of these policies could be scored in `nominal`.
    """
    drop_share: float | None
    """The drop as a share of the absolute nominal score. It is None if there is no drop, or if that score is 0."""
    figures: dict[str, Interval]
    """The return and each metric, by name."""
    unmet: tuple[str, ...]
    """The evidence on each requirement that is missed or unproven."""
    worst_tenth: float
    """The mean of the table's `episode_figure` over the worst tenth of the episodes (CVaR)."""
    worst: WorstEpisode
    """The worst single episode."""
    requirements: tuple[RequirementCheck, ...] = ()
    """Each requirement, judged on all the episodes of this policy and scenario."""


@dataclass(frozen=True)
class ScenarioTable(Result):
    """The scores of policies in the nominal conditions and in each scenario.

    `steeple.evaluate` returns one. The results of `train`, `tune` and `ablate` include one if the experiment has
    scenarios.
    """

    objective: str
    """The name of the metric that is the score."""
    episode_figure: str
    """The metric that ranks episodes: the objective, or the return if the objective is the user's own function."""
    episodes: int
    """How many episodes each policy ran in each scenario."""
    scenarios: dict[str, str]
    """What each scenario is used for, by its name: `nominal`, `training`, `validation` or `test`.

    A `training` scenario has a share of the training episodes, and a `validation` one a share of those that choose a
    search's winner. A `test` scenario is held out from both.
    """
    conditions: dict[str, str]
    """What each scenario changes, in words, by its name."""
    scores: list[ScenarioScore]
    """One entry for each policy label and scenario."""
    verdict: str
    """A summary in words: where the largest drop is, and where requirements are not met."""
    warnings: list[str]
    """What may make these scores misleading."""
    report: Path | None = None
    """The HTML report, if the table was added to one."""
    errors: list[str] = field(default_factory=list)
    """Why some policies could not be scored in some scenarios."""
    env: str | None = None
    """The environment or experiment that `evaluate` was told to score in, if any, as it is written after `--env`."""

    @property
    def is_complete(self) -> bool:
        """Whether every policy was scored in every scenario."""
        return not self.errors
