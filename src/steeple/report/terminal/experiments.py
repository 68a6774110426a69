"""The results of `import`, `train`, `tune`, `ablate`, `evaluate` and `watch`, as text for a terminal.

In a search, trial 0 is the *baseline*: the settings as the user wrote them, shown as "your values". The baseline and
the search's winner are retrained on fresh seeds, and those *confirmed* scores are the ones shown. A *variant* is one
combination of an ablation's changes. A *finding* is something that looks wrong in a training, such as a plateau. A
*scenario* is other conditions to score a policy in, and a *suite* is a file of several experiments, its *tasks*.
"""

import math
from collections.abc import Sequence
from pathlib import Path

from steeple.common.formatting import (
    format_interval,
    format_number,
    format_path,
    format_setting,
    format_warnings,
    join_paragraphs,
    join_words,
)
from steeple.common.templating import render_text
from steeple.evaluation.findings.detection import Finding
from steeple.evaluation.requirements.checks import describe_requirement_checks
from steeple.evaluation.results import (
    CheckResult,
    ImportResult,
    RunResult,
    ScenarioTable,
    SearchComparison,
    SuiteResult,
    TrainResult,
    TuneResult,
    WatchResult,
)
from steeple.evaluation.results.ablation import AblateResult
from steeple.report.phrases import (
    describe_kept_policies,
    describe_refinements,
    format_params,
    format_policy_score,
    format_result_score,
    label_baseline,
)
from steeple.report.result_tables import (
    tabulate_effects,
    tabulate_front,
    tabulate_policy_scenarios,
    tabulate_references,
    tabulate_variants,
    worst_episode_command,
)
from steeple.report.table_formats import table_to_text
from steeple.report.terminal.check import describe_check
from steeple.report.terminal.layout import align_labels, wrap_paragraph
from steeple.search.confirmation.pinning import describe_pinned_values

_TEMPLATES = "steeple.report.terminal"
_MAX_TABLE_WIDTH = 120

_LabelledLines = list[tuple[str, str]]


def _describe_import(result: ImportResult) -> str:
    """Say which experiment file was written from another tool's, and which library will train it."""
    return render_text(_TEMPLATES, "import.jinja", result=result)


def _describe_training(result: TrainResult) -> str:
    """Show the verdict, each seed's test score, their mean, the references, the files, and any findings."""
    seed_lines = []
    policy = format_path(result.policy)
    if len(result.runs) > 1:
        for run in result.runs:
            outcome = f"{run.status}: {run.error}" if run.score is None else format_number(run.score)
            seed_lines.append((f"Seed {run.seed}", outcome))
            if run.policy == result.policy:
                policy += f"\nof seed {run.seed}, which validated best; test scores take no part in the choice"

    totals = [("Test score", format_interval(result.score))]
    totals += [(name, format_interval(mean)) for name, mean in result.figures.items() if name != result.objective]
    totals += [("Policy", policy), *_optional_files(result), ("Report", format_path(result.report))]

    return join_paragraphs(
        result.verdict or wrap_paragraph(result.requirements_text),
        wrap_paragraph(result.stopped_early or ""),
        align_labels(seed_lines),
        align_labels(totals),
        _describe_references(result),
        align_labels(_choice_of_auto(result)),
        wrap_paragraph(describe_kept_policies(result.runs)),
        _describe_scenario_scores(result.scenarios),
        _describe_findings(result.findings),
        _latest_bottleneck(result.runs),
    )


def _describe_tuning(result: TuneResult) -> str:
    """Show a search's verdict, its confirmed scores, the winning values, any findings, and the files."""
    if result.front:
        return _describe_front(result)
    if not result.runs:
        return join_paragraphs(result.verdict or "", _report_line(result.report))

    published_runs = result.baseline_runs if result.is_baseline_published else result.runs
    policy = f"{format_path(result.policy)}\nscores {format_policy_score(result.policy_score)}"
    if result.policy_run and all(run.id != result.policy_run for run in published_runs):
        policy += "\nis the search's own, which validated better than those from new seeds"
    files = [
        ("Policy", policy),
        *_optional_files(result),
        ("Settings", format_path(result.best_file)),
        ("Report", format_path(result.report)),
    ]
    return join_paragraphs(
        result.verdict or "",
        align_labels(_confirmed_scores(result)),
        _describe_references(result),
        align_labels(_choice_of_auto(result)),
        _describe_winning_values(result),
        wrap_paragraph(describe_kept_policies(published_runs)),
        wrap_paragraph(describe_pinned_values(result.pinned)) if result.pinned else "",
        _describe_scenario_scores(result.scenarios),
        _describe_findings(result.findings),
        "\n".join(result.on_bounds),
        format_warnings(result.warnings),
        align_labels(files),
        "" if result.single_policy else _latest_bottleneck(result.runs),  # Its one run has only tested.
    )


def _describe_front(result: TuneResult) -> str:
    """Show the verdict of a search with several objectives, its points, and their files."""
    files = [(f"Point {point.number}", format_path(point.policy)) for point in result.front]
    files += [
        ("Settings", f"{format_path(result.front[0].best_file)}, and likewise for each point"),
        ("Report", format_path(result.report)),
    ]
    return join_paragraphs(
        result.verdict or "",
        table_to_text(tabulate_front(result), _MAX_TABLE_WIDTH),
        wrap_paragraph(describe_pinned_values(result.pinned)) if result.pinned else "",
        _describe_scenario_scores(result.scenarios),
        format_warnings(result.warnings),
        align_labels(files),
        "To release one, name it with: steeple release FILE FOLDER --point N",
    )


def _choice_of_auto(result: TrainResult | TuneResult) -> _LabelledLines:
    """Return the recipe that `agent: auto` chose with its reason, how far it was trained, and the other recipes."""
    auto = result.auto
    if not auto:
        return []
    lines = [("Recipe", wrap_paragraph(f"{auto.recipe}. {auto.reason}".strip()))]
    steps = max((run.steps for run in result.runs if run.score is not None), default=0)
    if auto.more_time and steps:
        lines.append(("Trained for", f"{steps:,} steps"))
    refinements = describe_refinements(result.schedule) if isinstance(result, TuneResult) and result.is_adaptive else []
    if refinements:
        lines.append(("Refined with", "\n".join(refinements)))
    others = [name for name in auto.tried if name != auto.recipe]
    if others:
        lines.append(("Also tried", wrap_paragraph(join_words(others))))
    return lines


def _describe_references(result: TrainResult | TuneResult) -> str:
    """Show how other ways to act score on the final policy's test episodes, if any of them has been scored."""
    if not any(reference.score for reference in result.references.values()):
        return ""
    return table_to_text(tabulate_references(result.references), _MAX_TABLE_WIDTH)


def _confirmed_scores(result: TuneResult) -> _LabelledLines:
    """Return the scores of the winner and the baseline, and the winner's other metrics against the baseline's."""
    if result.single_policy:  # Its score is in the verdict.
        others = {name: mean for name, mean in result.figures.items() if name != result.objective}
        return [(name, format_policy_score(mean)) for name, mean in others.items()]

    is_tuned = result.has_comparison
    lines = [("Tuned", format_interval(result.score))] if is_tuned else []
    if result.baseline_trial is not None:  # Without a baseline, the score is in the verdict.
        lines.append((label_baseline(result), format_interval(result.baseline)))

    for name, mean in result.figures.items():
        if name == result.objective:
            continue
        text = format_interval(mean)
        if is_tuned and name in result.baseline_figures:
            text += f", against {format_number(result.baseline_figures[name].value)}"
        lines.append((name, text))
    return lines


def _describe_winning_values(result: TuneResult) -> str:
    """List the winner's searched values, and their schedule. Those of a recipe of `agent: auto` are in `best.yaml`."""
    best = result.best or {}
    if result.is_adaptive:
        lines = [(name, format_setting(best[name])) for name in result.searched if name in best]
    else:
        lines = [(name, format_setting(value)) for name, value in best.items()]
        lines += [(f"from step {change['step']:,}", format_params(change["params"])) for change in result.schedule]
    if not lines:
        return ""

    if result.single_policy:
        heading = "The values that it was trained with:"
    elif not result.has_comparison:
        heading = f"{label_baseline(result)}, which stay:"
    elif result.is_baseline_published:
        heading = "The winner's values, which the final policy does not use:"
    else:
        heading = "The tuned values:"
    return f"{heading}\n{align_labels(lines)}"


def _describe_search_comparison(result: SearchComparison) -> str:
    """Show the confirmed score of each of several searches, and the differences between them."""
    scores = [
        (name, str(search.verdict) if search.winner_fails_requirements else format_result_score(search))
        for name, search in result.searches.items()
    ]
    # Each search of `agent: auto` has a baseline of its own.
    baselines = [search.baseline for search in result.searches.values() if not search.is_adaptive]
    baseline = next(filter(None, baselines), None)
    if baseline:
        scores.append(("Your values", format_interval(baseline)))
    differences = [
        (f"{pair.first} less {pair.second}", format_interval(pair.difference, signed=True)) for pair in result.pairs
    ]
    return join_paragraphs(result.verdict, align_labels(scores), align_labels(differences), _report_line(result.report))


def _describe_ablation(result: AblateResult) -> str:
    """Show an ablation's verdict, the score of each variant, and the effect of each change."""
    unmet_requirements = []
    findings = []
    for variant in result.variants:
        if variant.unmet:
            unmet_requirements.append(wrap_paragraph(describe_requirement_checks(variant.requirements, variant.name)))
        if variant.findings:
            findings.append(f"{variant.name}: {', '.join(finding.title for finding in variant.findings)}.")

    return join_paragraphs(
        wrap_paragraph(result.verdict),
        table_to_text(tabulate_variants(result), _MAX_TABLE_WIDTH),
        table_to_text(tabulate_effects(result), _MAX_TABLE_WIDTH),
        "Intervals are 95%, over seeds. Those of the effects, and their p, are corrected for their number.",
        "\n".join(unmet_requirements),
        _describe_scenario_scores(result.scenarios),
        "\n".join(findings),
        format_warnings(result.warnings),
        _report_line(result.report),
    )


def _describe_suite(result: SuiteResult) -> str:
    """Show a line for each task of a suite, or its whole text for `check` and `evaluate`, which have no one score."""
    sections = []
    lines = []
    for name, task in result.tasks.items():
        if isinstance(task, CheckResult):
            sections.append(f"{name}\n{describe_check(task)}")
        elif isinstance(task, ScenarioTable):
            sections.append(f"{name}\n{_describe_evaluation(task)}")
        else:
            outcome = task.verdict if isinstance(task, AblateResult) else format_result_score(task)
            if isinstance(task, TrainResult) and task.stopped_early:
                outcome += f". {task.stopped_early.removesuffix('.')}"
            if not isinstance(task, AblateResult) and task.beats_references is False:
                outcome += f". {task.verdict}"
            lines.append((name, wrap_paragraph(result.errors.get(name) or outcome)))

    if result.command in ("check", "evaluate"):
        return join_paragraphs(*sections)
    return join_paragraphs(align_labels(lines), _report_line(result.report))


def _describe_evaluation(result: ScenarioTable) -> str:
    """Show the result of `steeple evaluate`: the scores in each scenario, with any errors and warnings."""
    return join_paragraphs(
        _describe_scenario_scores(result),
        "\n".join(result.errors),
        format_warnings(result.warnings),
        _report_line(result.report) if result.report else "",
    )


def _describe_scenario_scores(result: ScenarioTable | None) -> str:
    """Show a table of each policy's scores by scenario, and the command that replays the worst episode."""
    if not result or not result.scores:
        return ""
    policies = list(dict.fromkeys(entry.policy for entry in result.scores))
    tables = {policy: table_to_text(tabulate_policy_scenarios(result, policy), _MAX_TABLE_WIDTH) for policy in policies}

    first_policy_entries = [entry for entry in result.scores if entry.policy == policies[0]]
    hardest = max(first_policy_entries, key=lambda entry: entry.drop.value if entry.drop else -math.inf)
    replay_command = worst_episode_command(
        hardest,
        policy_path=format_path(Path(hardest.worst.policy)),
        env=format_path(Path(result.env)) if result.env else None,
    )
    return render_text(
        _TEMPLATES,
        "scenario_scores.jinja",
        verdict=wrap_paragraph(result.verdict),
        tables=tables,
        num_episodes=result.episodes,
        units=list(dict.fromkeys(f"{entry.unit}s" for entry in result.scores)),
        hardest_scenario=hardest.scenario,
        replay_command=None if hardest.worst.seed is None else replay_command,
    )


def _describe_video(result: WatchResult) -> str:
    """List the episodes that `steeple watch` recorded, and say where the video is."""
    lines = [
        (f"Seed {episode['seed']}", f"return {format_number(episode['return'])} in {episode['length']:,} steps")
        for episode in result.episodes
    ]
    return join_paragraphs(align_labels(lines), format_warnings(result.warnings), f"Wrote {format_path(result.video)}.")


def _describe_findings(findings: Sequence[Finding]) -> str:
    texts = [f"{finding.title}. {finding.evidence} {finding.next_step}" for finding in findings]
    return join_paragraphs(*map(wrap_paragraph, texts))


def _optional_files(result: TrainResult | TuneResult) -> _LabelledLines:
    """Return a line for each of the files that not every result has: SB3's model and the video."""
    files = {"SB3's model": result.model, "Video": result.video}
    return [(label, format_path(path)) for label, path in files.items() if path]


def _report_line(report: Path | None) -> str:
    return align_labels([("Report", format_path(report))])


def _latest_bottleneck(runs: Sequence[RunResult]) -> str:
    """Say where the time went in the last run to finish, which is the least likely to include start-up time."""
    return next((run.bottleneck for run in reversed(runs) if run.status == "finished"), "")


DESCRIBERS = {
    ImportResult: _describe_import,
    CheckResult: describe_check,
    TrainResult: _describe_training,
    TuneResult: _describe_tuning,
    SearchComparison: _describe_search_comparison,
    AblateResult: _describe_ablation,
    SuiteResult: _describe_suite,
    ScenarioTable: _describe_evaluation,
    WatchResult: _describe_video,
}
"""The function that turns each class of result into text. `summary.describe` looks it up here."""
