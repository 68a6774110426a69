"""`Chapter`: everything that the HTML report shows of one training, search or ablation, which is one *experiment*.

An *arm* is one configuration that was trained on one or more seeds: the *baseline* (the settings as the user wrote
them), a search's winner or an ablation's variant. The *main* arm is the one that the conclusion is about. A *finding*
is something that looks wrong in a training, such as a plateau, and a *detector* looks for one kind of finding. A
*scenario* is other conditions to score a policy in. A *suite* is a file of several experiments, its *tasks*, and its
page has a chapter for each.
"""

import base64
import statistics
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from steeple.config.parse.yaml_text import dump_yaml
from steeple.config.sections.goals import OBJECTIVE
from steeple.evaluation.findings.detection import FINDING_TITLES, Finding, find_skipped_detectors
from steeple.evaluation.results import ScenarioScore, ScenarioTable, TrialResult, TuneResult
from steeple.evaluation.results.ablation import AblateResult
from steeple.report.html import prose
from steeple.report.html.auto_trials import plot_auto_trials, read_auto_trials
from steeple.report.html.contract import describe_env_contract
from steeple.report.html.diagnostics import diagnostic_captions
from steeple.report.html.downloads import downloadable_tables
from steeple.report.html.experiment import Arm, ReportedExperiment
from steeple.report.html.importance import Importance, NoImportance, estimate_importance
from steeple.report.html.plots import evidence_plots, run_plots, search_plots
from steeple.report.html.plots.figures import BASELINE_COLOUR, Figure, short_label
from steeple.report.html.plots.front_plots import plot_front
from steeple.report.result_tables import worst_episode_command
from steeple.stats import Summary, paired_test, summarize

_MAX_EMBEDDED_VIDEO_BYTES = 7 * 2**20
"""The largest video that is embedded. Together with plotly.js, the page then stays under 15 MB."""
_MAX_TRIALS_LISTED = 1000
_MAX_ARMS_PER_PLOT = 2
_MAX_SLICE_PLOTS = 6

_OptionalFigures = dict[str, Figure | None]
"""Figures by name. One that has nothing to show is None."""


class ArmFinding(NamedTuple):
    """A finding, with the arm whose trainings show it."""

    arm: Arm
    finding: Finding


class PairedSeeds(NamedTuple):
    """How a search's winner did against the baseline, on the seeds that both finished."""

    num_seeds: int
    num_better: int
    effect_size: float | None
    """The mean difference in standard deviations of the differences. None if they are all equal."""
    p_value: float | None


class Chapter:
    """The text, tables and figures of one experiment's report. `prefix` starts the id of each of its HTML elements."""

    def __init__(self, experiment: ReportedExperiment, prefix: str = "") -> None:
        self.experiment = experiment
        self.prefix = prefix
        self.title = prose.write_title(experiment)
        self.verdict = prose.write_conclusion(experiment)
        self.verdict_class = prose.conclusion_css_class(experiment)
        self.references = prose.references_of(experiment.result)
        self.score_meaning = prose.explain_score(experiment)
        self.methods = prose.write_methods_paragraph(experiment)
        self.contract = describe_env_contract(experiment)
        """The environment's spaces, rewards, endings and seeding in words, by title."""
        self.auto_trials = read_auto_trials(experiment)
        self.tables = downloadable_tables(experiment)
        self.provenance = experiment.runs[0].provenance if experiment.runs else None

        first_trial = Arm(
            name="Trial 0" if experiment.is_adaptive else "Your values",
            colour=BASELINE_COLOUR,
            results=(),
            runs=experiment.runs,
            score=None,
            metrics={},
        )
        self.diagnosed_arms = experiment.arms or [first_trial]
        """The arms whose training logs and findings are shown. If nothing won a search, that is its first trial."""
        self.diagnostic_captions = diagnostic_captions(self.diagnosed_arms)
        self.figures = self._draw_figures()
        """The plots by name. The templates place each with the `plot` macro."""

    @cached_property
    def importance(self) -> Importance | NoImportance:
        """Which settings mattered in the search, or why that cannot be told."""
        experiment = self.experiment
        assert isinstance(experiment.result, TuneResult)
        return estimate_importance(experiment.searched_dimensions, experiment.result.trials, experiment.goal)

    @property
    def reference_scores(self) -> dict[str, float]:
        """The score of each other way to act that the final policy was compared with, such as random actions."""
        return {name: result.score.value for name, result in self.references.items() if result.score}

    @property
    def findings(self) -> list[ArmFinding]:
        """The findings of all arms, with the main arm's first."""
        arms = sorted(self.diagnosed_arms, key=lambda arm: arm is not self.experiment.main_arm)
        return [ArmFinding(arm, finding) for arm in arms for finding in arm.findings]

    @cached_property
    def skipped_detectors(self) -> dict[str, str]:
        """What each detector that could not run on any arm would need, by the title of its finding."""
        skipped_by_arm = [find_skipped_detectors(arm.runs) for arm in self.diagnosed_arms]
        return {
            FINDING_TITLES[kind]: needs
            for kind, needs in skipped_by_arm[0].items()
            if all(kind in skipped for skipped in skipped_by_arm)
        }

    @property
    def quiet_detectors(self) -> list[str]:
        """The titles of the kinds of finding that were looked for and not seen."""
        kinds_found = {finding.kind for _, finding in self.findings}
        return [
            title
            for kind, title in FINDING_TITLES.items()
            if kind not in kinds_found and title not in self.skipped_detectors
        ]

    @property
    def listed_trials(self) -> list[TrialResult]:
        """The search's trials in order. If there are very many, only the baseline, the winner and the best others."""
        result = self.experiment.result
        assert isinstance(result, TuneResult)

        def priority(trial: TrialResult) -> tuple[object, ...]:
            is_scored = trial.validation_score is not None
            rank = self.experiment.goal.rank_key(trial.figures) if is_scored else ()
            return trial.number in (0, result.winner), is_scored, rank

        kept = sorted(result.trials, key=priority, reverse=True)[:_MAX_TRIALS_LISTED]
        return sorted(kept, key=lambda trial: trial.number)

    @property
    def paired_seeds(self) -> PairedSeeds | None:
        """How the winner did against the baseline, or None without a winner and two seeds that both finished."""
        result = self.experiment.result
        if not isinstance(result, TuneResult) or not result.has_comparison:
            return None
        differences = [
            winner.score - baseline.score
            for winner, baseline in zip(result.runs, result.baseline_runs, strict=True)
            if winner.score is not None and baseline.score is not None
        ]
        if len(differences) < 2:
            return None

        deviation = statistics.stdev(differences)
        return PairedSeeds(
            num_seeds=len(differences),
            num_better=sum(self.experiment.goal.sign * difference > 0 for difference in differences),
            effect_size=statistics.fmean(differences) / deviation if deviation else None,
            p_value=paired_test(differences, [0] * len(differences)).p_value if deviation else None,
        )

    @property
    def seed_summaries(self) -> list[Summary | None]:
        """For each arm, the spread of its seeds' scores, or None if fewer than two have one."""
        metric = self.experiment.metric
        summaries = []
        for arm in self.experiment.arms:
            scores = [run.figures[metric] for run in arm.results if metric in run.figures]
            summaries.append(summarize(scores) if len(scores) > 1 else None)
        return summaries

    @property
    def plotted_diagnostics(self) -> list[tuple[str, str]]:
        """Each logged metric that has a plot, with the name of that plot."""
        plots = {metric: f"log-{index}" for index, metric in enumerate(self.diagnostic_captions)}
        return [(metric, plot) for metric, plot in plots.items() if plot in self.figures]

    @property
    def video_url(self) -> str | None:
        """The video's address. It is embedded in the page, unless it is large or the page is a suite's."""
        result = self.experiment.result
        name = None if isinstance(result, AblateResult) else self.experiment.locate_file(result.video)
        if not name:
            return None
        path = self.experiment.folder.path / name
        if self.prefix or path.stat().st_size > _MAX_EMBEDDED_VIDEO_BYTES:
            return self.file_url(name)
        return f"data:video/mp4;base64,{base64.b64encode(path.read_bytes()).decode()}"

    @property
    def settings_yaml(self) -> str:
        """The main arm's settings as an experiment file has them, without where they were stored."""
        return dump_yaml({key: value for key, value in self.experiment.settings.items() if key != "storage"})

    def file_url(self, name: str) -> str:
        """Return the address of a file in the experiment's folder, relative to the page."""
        # A suite's page lies one folder above its tasks.
        path = f"{self.experiment.folder.path.name}/{name}" if self.prefix else name
        return quote(path, errors="surrogateescape")

    def replay_command(self, entry: ScenarioScore) -> str:
        """Return the command that replays a scenario's worst episode from within the folder, wherever that is."""
        recorded_path = entry.worst.policy
        within_folder = Path(*Path(recorded_path).parts[-3:]).as_posix()  # As in runs/ID/policy.safetensors.
        is_in_folder = (self.experiment.folder.path / within_folder).is_file()
        env = self.experiment.scenarios.env if self.experiment.scenarios else None
        return worst_episode_command(entry, policy_path=within_folder if is_in_folder else recorded_path, env=env)

    def _draw_figures(self) -> dict[str, Figure]:
        """Draw every figure that the experiment has data for, by the name that the templates use for it."""
        result = self.experiment.result
        figures = self._draw_scores()
        if isinstance(result, TuneResult):
            figures |= self._draw_search(result)
        if isinstance(result, AblateResult):
            figures |= self._draw_ablation(result)
        if self.experiment.scenarios:
            figures["scenario-scores"] = self._draw_scenarios(self.experiment.scenarios)
        for index, metric in enumerate(self.diagnostic_captions):
            figures[f"log-{index}"] = run_plots.plot_logged_metric(self.diagnosed_arms, metric)
        return {name: figure for name, figure in figures.items() if figure}

    def _draw_scores(self) -> _OptionalFigures:
        """Draw the learning curves and the test scores."""
        arms = self.experiment.arms
        metric = self.experiment.metric
        score = _score_label(metric)

        figures: _OptionalFigures = {}
        curve_title = f"Validation {score}"
        if len(arms) <= _MAX_ARMS_PER_PLOT:
            figures["curves"] = run_plots.plot_learning_curves(arms, metric, curve_title, self.reference_scores)
        else:  # Each variant of an ablation is drawn beside the baseline.
            for index, arm in enumerate(arms[1:], 1):
                figures[f"curves-{index}"] = run_plots.plot_learning_curves([arms[0], arm], metric, curve_title)

        if len(arms) == 1:
            axis_title = f"{score[:1].upper()}{score[1:]} of a test episode"
            figures["episodes"] = run_plots.plot_test_episodes(arms[0], axis_title)
        if len(arms) > 1 or (arms and len(arms[0].results) > 1):
            figures["comparison"] = run_plots.plot_test_scores(arms, metric, f"Test {score}")
        return figures

    def _draw_search(self, result: TuneResult) -> _OptionalFigures:
        """Draw a search's history, its trials' curves, and the importance of its settings if that can be told."""
        if result.objectives:
            return {f"front-{index}": figure for index, figure in enumerate(plot_front(result))}
        if result.is_adaptive:
            return {"auto-curves": plot_auto_trials(self.auto_trials, result.winner)}

        figures: _OptionalFigures = {
            "history": search_plots.plot_search_history(result.trials, result.winner, self.experiment.goal),
            "trial-curves": search_plots.plot_trial_curves(self.experiment, result),
        }
        if isinstance(self.importance, Importance):
            figures["importance"] = search_plots.plot_importance(self.importance)
            for index, dimension in enumerate(list(self.importance.shares)[:_MAX_SLICE_PLOTS]):
                figures[f"against-{index}"] = search_plots.plot_slice(dimension, result)
        return figures

    def _draw_ablation(self, result: AblateResult) -> _OptionalFigures:
        """Draw an ablation's effects, and each interaction of two changes that is significant or the only one."""
        figures = {"effects": evidence_plots.plot_effects(result)}
        interactions = [effect for effect in result.effects if len(effect.changes) == 2]
        if len(interactions) > 1:
            interactions = [effect for effect in interactions if effect.significant]
        for index, effect in enumerate(interactions):
            figures[f"interaction-{index}"] = evidence_plots.plot_interaction(result, effect)
        return figures

    def _draw_scenarios(self, table: ScenarioTable) -> Figure:
        """Draw the scores in each scenario, with each policy in the colour of its arm."""
        colours = {arm.name.lower(): arm.colour for arm in self.experiment.arms}
        return evidence_plots.plot_scenario_scores(table, colours, f"Test {_score_label(table.objective)}")


def _score_label(metric: str) -> str:
    """Return a metric's name for an axis. The value of a custom objective function is just "score"."""
    return "score" if metric == OBJECTIVE else short_label(metric)
