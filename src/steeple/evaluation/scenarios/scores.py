"""The statistics of one entry in the table of trained policies' scores by scenario, and the verdict on one row.

A scenario is a variation on the experiment's own (*nominal*) conditions, such as sensor noise. A row of the table is
either one policy, or the policies of one configuration's training seeds. It has an entry for each scenario. A
*requirement* is the user's limit on a metric's mean, such as a crash rate below 1%. It is *unproven* if the episodes
are too few to tell.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from steeple.common.formatting import format_interval
from steeple.config.sections.goals import Goal
from steeple.config.sections.scenarios import NOMINAL
from steeple.config.sections.settings import Settings
from steeple.evaluation.metrics import metric_intervals_over_episodes, metric_intervals_over_seeds, per_episode_metric
from steeple.evaluation.requirements.checks import check_requirements, unmet_evidence, worst_requirement_status
from steeple.evaluation.results import ScenarioScore, WorstEpisode
from steeple.stats import Interval, cvar, paired_difference
from steeple.training.episodes.results import Evaluation

EvaluationsByPolicy = Mapping[str, Evaluation]
"""The episodes of each of a row's policies in one scenario, by the policy's path."""


def score_in_scenario(
    evaluations: EvaluationsByPolicy,
    nominal_evaluations: EvaluationsByPolicy,
    settings: Settings,
    *,
    label: str,
    scenario: str,
    is_single_policy: bool,
    is_replayable: bool = True,
) -> ScenarioScore:
    """Summarise how a row's policies did in one scenario, and how far that is below their nominal scores.

    The intervals are over episodes for a single policy, and over training seeds for several. The worst episode has a
    seed only if it `is_replayable`.
    """
    goal = settings.goal
    tests = list(evaluations.values())
    if is_single_policy:
        metrics = metric_intervals_over_episodes(tests[0], goal)
    else:
        metrics = metric_intervals_over_seeds(tests, goal)

    drop = None
    drop_share = None
    paired_policies = [policy for policy in evaluations if policy in nominal_evaluations]
    if scenario != NOMINAL and paired_policies:
        by_episode = is_single_policy and per_episode_metric(goal) == goal.objective
        nominal_tests = [nominal_evaluations[policy] for policy in paired_policies]
        scenario_tests = [evaluations[policy] for policy in paired_policies]
        before = _signed_scores(nominal_tests, goal, by_episode=by_episode)
        after = _signed_scores(scenario_tests, goal, by_episode=by_episode)
        drop = paired_difference(before, after)
        nominal_size = abs(sum(before)) / len(before)
        drop_share = drop.value / nominal_size if nominal_size else None

    worst_tenth, worst_episode = _find_worst_episodes(evaluations, goal)
    checks = check_requirements(_without_repeated_episodes(tests), settings)
    return ScenarioScore(
        policy=label,
        scenario=scenario,
        unit="episode" if is_single_policy else "seed",
        score=metrics[goal.objective],
        drop=drop,
        drop_share=drop_share,
        figures=metrics,
        unmet=unmet_evidence(checks),
        worst_tenth=worst_tenth,
        worst=worst_episode if is_replayable else replace(worst_episode, seed=None),
        requirements=checks,
    )


def describe_scenario_scores(scores: Sequence[ScenarioScore]) -> str:
    """Say in which scenario one row's score drops most, and where it does not meet the requirements."""
    sentences = [_describe_largest_drop(scores)]

    missed = [score.scenario for score in scores if worst_requirement_status(score.requirements) == "missed"]
    if missed:
        sentences.append(f"The requirements are missed in {', '.join(missed)}.")

    unproven = [score.scenario for score in scores if worst_requirement_status(score.requirements) == "unproven"]
    if unproven:
        sentences.append(
            f"This table's episodes leave the requirements unproven in {', '.join(unproven)}; "
            "steeple evaluate --episodes plays more."
        )
    return " ".join(sentences)


def _signed_scores(tests: Sequence[Evaluation], goal: Goal, *, by_episode: bool) -> list[float]:
    """Return the objective of each episode or of each test, with the sign that makes higher better."""
    episodes = [episode for test in tests for episode in test.episodes]
    if by_episode and episodes:
        return [goal.sign * episode.metric(goal.objective) for episode in episodes]
    return [goal.sign * test.score for test in tests]


def _find_worst_episodes(evaluations: EvaluationsByPolicy, goal: Goal) -> tuple[float, WorstEpisode]:
    """Return the mean of the worst tenth of all the episodes, and the single worst one."""
    metric = per_episode_metric(goal)
    sign = goal.sign if metric == goal.objective else 1
    episodes = [(policy, episode) for policy, test in evaluations.items() for episode in test.episodes]
    signed_scores = [sign * episode.metric(metric) for _, episode in episodes]

    worst_index = min(range(len(signed_scores)), key=signed_scores.__getitem__)
    policy, episode = episodes[worst_index]
    worst = WorstEpisode(policy=policy, seed=episode.seed, score=episode.metric(metric), length=episode.length)
    return sign * cvar(signed_scores), worst


def _without_repeated_episodes(tests: Sequence[Evaluation]) -> list[Evaluation]:
    """Keep each episode seed for one policy only, since a second policy's run of it is no independent evidence.

    The policies take turns, so that each keeps an equal share of the episodes.
    """
    first_seeds = {test.episodes[0].seed for test in tests}
    if len(first_seeds) == len(tests):
        return list(tests)
    return [replace(test, episodes=test.episodes[turn :: len(tests)]) for turn, test in enumerate(tests)]


def _describe_largest_drop(scores: Sequence[ScenarioScore]) -> str:
    """Return a sentence on a row's worst scenario or, if it has no drop from a nominal score, on its first score."""
    drops: list[tuple[ScenarioScore, Interval]] = [(score, score.drop) for score in scores if score.drop]
    if not drops:
        return f"The score is {format_interval(scores[0].score, scores[0].unit)}."

    worst, drop = max(drops, key=lambda pair: pair[1].value)
    if drop.value <= 0:
        return "No scenario scores worse than the nominal conditions."

    could_be_chance = drop.low is None or drop.low <= 0
    caveat = ", which could be chance" if could_be_chance else ""
    return f"The largest drop is in {worst.scenario}, by {format_interval(drop, worst.unit)}{caveat}."
