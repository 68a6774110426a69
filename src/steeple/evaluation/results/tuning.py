"""The results of a hyperparameter search, and of comparing several searches.

A *trial* is one configuration that a search tried, and the *winner* is the one that it chose. Trials are compared on
*validation* episodes, and final scores come from separate *test* episodes. A *requirement* is the user's limit on a
metric's mean, such as a crash rate below 1%. It is *unproven* if the episodes are too few to tell. A *scenario* is a
variation on the experiment's conditions, in which the policies are also scored.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from steeple.common.result import Result
from steeple.config.auto.plan import RECIPE_PARAM
from steeple.errors import NotMet, RunFailed
from steeple.evaluation.findings.detection import Finding
from steeple.evaluation.requirements.checks import RequirementCheck, worst_requirement_status
from steeple.evaluation.results.auto import AutoSummary
from steeple.evaluation.results.references import ReferenceResult
from steeple.evaluation.results.scenarios import ScenarioTable
from steeple.evaluation.results.training import RunResult, is_work_complete
from steeple.stats import Interval
from steeple.store.records import PublicStatus, TrialRecord

POINT_LABEL = "point {}"
"""What a point of a Pareto front is called among other policies, given its number."""


@dataclass(frozen=True)
class TrialResult:
    """One configuration that a search tried, and how it did on validation episodes."""

    number: int
    """The trial's number. Trial 0 has the user's own values or, under `agent: auto`, its first recipe."""
    params: dict[str, Any]
    """The searched values, by dotted name. Under `agent: auto`, also the `recipe` and all of its values."""
    status: PublicStatus | Literal["set_aside"]
    """How the trial ended.

    `pruned` means that the search stopped it early. `set_aside` means that the search has been changed since, and no
    longer covers it. Such a trial has no score.
    """
    error: str | None
    """Why the trial failed, or is set aside."""
    validation_score: float | None
    """The mean score of its seeds at the step where it stopped.

    These scores chose the winner, so the best of them is optimistic. Quote `TuneResult.score` instead.
    """
    figures: dict[str, float]
    """The return and each metric on the same validation episodes."""
    seeds: int
    """How many seeds it was trained on."""
    steps: int
    """The environment steps that its longest run reached."""
    cost: float
    """What the trial cost, in full trainings. One seed that is stopped halfway costs 0.5."""
    schedule: list[dict[str, Any]]
    """In population-based training and `agent: auto`, the `step` and `params` of each change to its first values."""
    parent: int | None
    """In population-based training and `agent: auto`, the trial whose weights it started from."""

    @classmethod
    def from_record(cls, trial: TrialRecord) -> "TrialResult":
        """Summarise the search runs of a recorded trial."""
        runs = trial.runs_for("search")
        result = cls(
            number=trial.number,
            params=trial.params,
            status=trial.public_status,
            error=trial.error,
            validation_score=trial.score,
            figures=trial.metrics,
            seeds=len(runs),
            steps=max((run.steps for run in runs), default=0),
            cost=sum(run.cost for run in runs),
            schedule=pbt_schedule(trial),
            parent=trial.fork.parent if trial.fork else None,
        )
        if trial.set_aside:
            return replace(result, status="set_aside", error=trial.set_aside, validation_score=None, figures={})
        return result


@dataclass(frozen=True)
class FrontPoint:
    """One trade-off between several objectives: a policy that no other one of the search beats in all of them."""

    number: int
    """The point's number, from 1 for the best in the first objective. `steeple release --point` takes it."""
    trial: int
    run: str
    """The id of the run that `policy` comes from."""
    params: dict[str, Any]
    """The trial's `train.weights` and searched values, by dotted name."""
    figures: dict[str, Interval]
    """The return and each metric of `policy`, with 95% intervals over test episodes that took no part in the search."""
    policy: Path
    best_file: Path
    """The experiment file that trains that policy again."""
    retrained: dict[str, Interval] = field(default_factory=dict)
    """The same figures for these settings trained on new seeds, with intervals over those. Empty if time was short."""
    repeated: bool | None = None
    """Whether those are no worse than `figures` by more than a tenth of the front's range, in any objective."""
    requirements: tuple[RequirementCheck, ...] = ()
    references: dict[str, ReferenceResult] = field(default_factory=dict)
    """If there are `evaluate.references`, how `policy` compares with them under this point's weights."""


@dataclass(frozen=True)
class TuneResult(Result):
    """What `steeple.tune` returns: the trials, the confirmation of the winner, and the final policy.

    In the confirmation, the winner and the user's own values (the baseline) are trained again on seeds that the search
    never used. The fields that describe it stay empty if the search was stopped, or if no trial could win.
    """

    trials: list[TrialResult]
    """Every trial of the search, in order."""
    warnings: list[str]
    """What the user should look into."""
    folder: Path
    """The folder of results."""
    objective: str
    """The name of the metric that is the score."""
    spent: float
    """What the search cost, in full trainings."""
    search_seconds: float
    """How long the search took, without the confirmation."""
    unmet: tuple[str, ...] = ()
    """The evidence on each requirement that `policy` is not shown to meet.

    If there is no winner, these are the requirements that the closest trial misses.
    """
    winner: int | None = None
    """The number of the winning trial. It equals `baseline_trial` if no trial beat the user's own values."""
    best: dict[str, Any] | None = None
    """The winner's searched values, by dotted name."""
    schedule: tuple[dict[str, Any], ...] = ()
    """In population-based training, the `step` and the `params` of each change to the values in `best`."""
    score: Interval | None = None
    """The winner's mean test score over the confirmation seeds, with its 95% t interval."""
    baseline: Interval | None = None
    """The mean test score of the user's own values over the same seeds."""
    difference: Interval | None = None
    """The winner's score minus the baseline's, paired by seed."""
    figures: dict[str, Interval] = field(default_factory=dict)
    """The winner's return and metrics on test episodes, by name, with intervals over the confirmation seeds."""
    baseline_figures: dict[str, Interval] = field(default_factory=dict)
    """The return and metrics of the user's own values, measured in the same way."""
    single_policy: bool = False
    """Whether the time was too short for a confirmation, so that repeatability was not measured.

    `score` and `figures` are then those of `policy` alone, with intervals over its test episodes. `runs` has its one
    run, `baseline` and `difference` are None, and `helped` is false.
    """
    helped: bool = False
    """Whether tuning helped.

    For that, the winner must meet the requirements, and must not have failed on more seeds than the baseline. Then
    either the whole interval of `difference` favours it, or the baseline misses a requirement.
    """
    verdict: str | None = None
    """Whether `policy` is any good, and whether tuning helped and why, in words."""
    on_bounds: tuple[str, ...] = ()
    """A sentence for each of the winner's values that sits on a bound of its search range."""
    runs: tuple[RunResult, ...] = ()
    """The winner's confirmation runs."""
    baseline_runs: tuple[RunResult, ...] = ()
    """The confirmation runs of the user's own values."""
    policy: Path | None = None
    """The final policy file, from the confirmation seed that validates best. Under `agent: auto`, the search's own
    policy of the winner competes with those.

    It is the winner's, unless the user's own values proved better. Open it with `steeple.load_policy`.
    """
    policy_score: Interval | None = None
    """The score of that one policy, with a 95% t interval over its test episodes."""
    best_file: Path | None = None
    """`best.yaml`, the experiment file that trains the final policy again."""
    report: Path | None = None
    """The HTML report."""
    model: Path | None = None
    """Stable-Baselines3's own file of the policy, if that library trained it."""
    video: Path | None = None
    """A video of the policy, if `evaluate.save_videos` asked for one."""
    scenarios: ScenarioTable | None = None
    """The scores in each scenario, if the experiment has any."""
    findings: tuple[Finding, ...] = ()
    """The training problems that were detected in the confirmation runs of `policy_trial`."""
    policy_trial: int | None = None
    """The trial that `policy` belongs to: the winner, or `baseline_trial`."""
    requirements: tuple[RequirementCheck, ...] = ()
    """Each requirement, judged for the winner's policy on as many test episodes as it took to decide."""
    baseline_requirements: tuple[RequirementCheck, ...] = ()
    """Each requirement, judged for the policy of the user's own values."""
    pinned: dict[str, Any] = field(default_factory=dict)
    """The searched settings that change the task, with the user's own value of each. Every score uses these values."""
    references: dict[str, ReferenceResult] = field(default_factory=dict)
    """How `policy` compares with `random` actions, the best `constant` action and each of `evaluate.references`."""
    beats_references: bool | None = None
    """Whether `policy` is shown to beat them all, apart from any that is disqualified by a requirement.

    It is None if it beats those that have a score, and some have none.
    """
    auto: AutoSummary | None = None
    """What `agent: auto` has chosen, and why. It is None for a named algorithm."""
    baseline_trial: int | None = 0
    """The trial that has the user's own values.

    Under `agent: auto` it is the winner's recipe with the starting values of the marked settings, and need not be among
    `trials`. It is None there if nothing is marked, or if there was no confirmation.
    """
    policy_run: str | None = None
    """The id of the run that `policy` comes from."""
    searched: tuple[str, ...] = ()
    """The dotted names of the searched settings, without those that only `agent: auto` has varied."""
    objectives: dict[str, str] = field(default_factory=dict)
    """If there are several objectives, each with its direction."""
    front: tuple[FrontPoint, ...] = ()
    """With several objectives, the best trade-offs. There is then no one `winner`, `score` or `policy`."""

    @property
    def is_adaptive(self) -> bool:
        """Whether `agent: auto` has raced its recipes, and decided for how long to train each."""
        return any(RECIPE_PARAM in trial.params for trial in self.trials)

    @property
    def has_comparison(self) -> bool:
        """Whether the winner has been retrained beside another trial, the baseline."""
        return self._has_baseline and self.winner != self.baseline_trial

    @property
    def is_baseline_published(self) -> bool:
        """Whether `policy` is from a confirmation run of the baseline."""
        return self._has_baseline and self.policy_trial == self.baseline_trial

    @property
    def _has_baseline(self) -> bool:
        return self.baseline_trial is not None and self.winner is not None and not self.single_policy

    @property
    def is_complete(self) -> bool:
        """Whether the winner finished on every confirmation seed, and every scenario was scored.

        Trials of the search may have failed.
        """
        return is_work_complete(self.runs, self.scenarios)

    @property
    def winner_fails_requirements(self) -> bool:
        """Whether a requirement is missed or unproven for the winner, even if the final policy is the baseline's."""
        return bool(self.unmet) or worst_requirement_status(self.requirements) != "met"

    def raise_if_failed(self) -> None:
        """Raise `NotMet` if a requirement is missed or unproven, or `RunFailed` if there is no confirmed score."""
        if self.unmet:
            raise NotMet(str(self.verdict), self, kind="requirements_not_met")
        if self.front:
            return
        if not self.runs:
            raise RunFailed(self._describe_failed_trials(), self, kind="no_trial_finished")
        if not self.score:
            raise RunFailed(f"{self.verdict} {self.runs[0].error}", self, kind="confirmation_failed")

    def _describe_failed_trials(self) -> str:
        trials = [trial for trial in self.trials if trial.status != "set_aside"]
        errors = [trial.error for trial in trials if trial.error]
        first_error = errors[0] if errors else ""
        if len(errors) == len(trials):
            return f"All {len(trials)} trials failed. {first_error}"
        return f"No training finished. {len(errors)} of {len(trials)} trials failed. {first_error}"


@dataclass(frozen=True)
class SearchContrast:
    """The difference between the confirmed winners of two searches."""

    first: str
    """The name of the search whose winner has the better mean."""
    second: str
    """The name of the other search."""
    difference: Interval | None
    """The first winner's score minus the second's, paired by seed. It is None if they finished on no common seed."""


@dataclass(frozen=True)
class SearchComparison(Result):
    """What `steeple.tune_each` returns: several searches of one experiment, and how their winners compare."""

    searches: dict[str, TuneResult]
    """The result of each search, named after the sections that it searched or after its method."""
    pairs: list[SearchContrast]
    """Each pair of winners. The intervals are widened so that all of them hold together with 95% confidence."""
    verdict: str
    """Which search found the best winner, and how sure that is, in words."""
    folder: Path
    """The folder that holds one folder of results for each search."""
    report: Path
    """The HTML page that compares the searches."""


def pbt_schedule(trial: TrialRecord) -> list[dict[str, Any]]:
    """Return the changes that population-based training made to a trial's values, as results list them."""
    return [{"step": step, "params": dict(params)} for step, params in trial.changes]
