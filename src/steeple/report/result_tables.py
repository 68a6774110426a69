"""The tables of references, scenario scores and ablations, which the terminal prints and reports offer for download.

A *reference* is another way to act, such as random actions, that the final policy is compared with.

A *scenario* is a changed version of the environment that a policy is also scored in, and the unchanged one is
*nominal*. A scenario's *use* says whether it also took part in `training` or `validation`, or is only for the `test`.
Its *drop* is how much worse the policy does there than in nominal conditions, and its *worst tenth* is the mean of the
worst 10% of the episodes. `unit` says whether an interval is over seeds or episodes, and `unmet` lists the user's
limits on metrics that are not shown to hold.

In an ablation, a *variant* is a combination of changes to the settings, and an *effect* is what a change does to the
score.
"""

import shlex
from collections.abc import Mapping, Sequence

from steeple.common.table import Cell, Table
from steeple.evaluation.results import ReferenceResult, ScenarioScore, ScenarioTable, TuneResult
from steeple.evaluation.results.ablation import AblateResult, Effect, VariantResult
from steeple.report.phrases import REFERENCE_OUTCOMES, describe_retraining, label_reference


def tabulate_references(references: Mapping[str, ReferenceResult]) -> Table:
    """Return each reference's score, and how the final policy compares with it."""
    rows: list[list[Cell]] = [
        [label_reference(name, result.action), result.score, result.difference, REFERENCE_OUTCOMES[result.outcome]]
        for name, result in references.items()
    ]
    return Table(["reference", "its score", "the policy's, less that", "outcome"], rows)


def tabulate_front(result: TuneResult) -> Table:
    """Return each point of a Pareto front, with its objectives and what its settings gave on new seeds."""
    rows: list[list[Cell]] = [
        [
            point.number,
            *(point.figures[name] for name in result.objectives),
            describe_retraining(point, result.objectives),
        ]
        for point in result.front
    ]
    return Table(["point", *result.objectives, "on new seeds"], rows)


def tabulate_scenarios(result: ScenarioTable) -> Table:
    """Return everything that is known of each policy in each scenario, with a row for each."""
    metrics = other_metric_names(result.scores, result.objective)
    header = ["policy", "scenario", "use", "unit", "n", result.objective, "drop", "drop share"]
    header += ["worst tenth", "worst", "worst seed", "worst policy", *metrics, "unmet"]

    rows = []
    for entry in result.scores:
        row: list[Cell] = [entry.policy, entry.scenario, result.scenarios[entry.scenario], entry.unit, entry.score.n]
        row += [entry.score, entry.drop, entry.drop_share]
        row += [entry.worst_tenth, entry.worst.score, entry.worst.seed, entry.worst.policy]
        row += [entry.figures.get(name) for name in metrics]
        row.append("; ".join(entry.unmet))
        rows.append(row)
    return Table(header, rows)


def tabulate_policy_scenarios(result: ScenarioTable, policy: str) -> Table:
    """Return one policy's scores in each scenario, in as few columns as a terminal has room for."""
    entries = [entry for entry in result.scores if entry.policy == policy]
    metrics = other_metric_names(entries, result.objective)

    rows = []
    for entry in entries:
        row: list[Cell] = [entry.scenario, result.scenarios[entry.scenario], entry.score, entry.drop]
        row += [entry.worst_tenth, entry.worst.score]
        row += [entry.figures.get(name) for name in metrics]
        rows.append(row)
    return Table(["scenario", "use", result.objective, "drop", "worst tenth", "worst", *metrics], rows)


def worst_episode_command(entry: ScenarioScore, *, policy_path: str, env: str | None) -> str:
    """Return the shell command that replays the worst episode of a policy in a scenario."""
    words = ["steeple", "evaluate", policy_path]
    if env:
        words += ["--env", env]
    words += ["--scenario", entry.scenario, "--seed", str(entry.worst.seed), "--episodes", "1"]
    return shlex.join(words)


def tabulate_variants(result: AblateResult) -> Table:
    """Return the scores of each variant of an ablation."""
    metrics = other_metric_names(result.variants, result.metric)
    rows: list[list[Cell]] = []
    for variant in result.variants:
        num_finished = variant.score.n if variant.score else 0
        seeds = f"{num_finished} of {len(variant.runs)}"
        rows.append([variant.name, seeds, variant.score, *(variant.figures.get(name) for name in metrics)])
    return Table(["variant", "seeds", result.metric, *metrics], rows)


def tabulate_effects(result: AblateResult) -> Table:
    """Return the effect of each change in an ablation, and of each interaction."""
    rows: list[list[Cell]] = []
    for effect in result.effects:
        num_seeds = effect.difference.n if effect.difference else 0
        name = effect_name(effect)
        rows.append([name, num_seeds, effect.difference, effect.p_value, effect.effect_size, effect.significant])
    return Table(["effect", "seeds", f"change in {result.metric}", "p", "effect size", "significant"], rows)


def effect_name(effect: Effect) -> str:
    """Return the name of an effect's change or, for an interaction, both names as in "a × b"."""
    return " × ".join(effect.changes)


def other_metric_names(entries: Sequence[ScenarioScore | VariantResult], objective: str) -> list[str]:
    """Return the metrics that any of the entries has, apart from the objective."""
    return list(dict.fromkeys(name for entry in entries for name in entry.figures if name != objective))
