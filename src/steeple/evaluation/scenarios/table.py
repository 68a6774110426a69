"""Running each trained policy in each scenario, and collecting the scores in a table.

A scenario is a variation on the experiment's own (*nominal*) conditions, such as sensor noise. A row of the table has a
label, and is either one policy or the policies of one configuration's training seeds. A policy's *test episodes* are
those of its final evaluation after training.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from steeple.config.sections.scenarios import NOMINAL
from steeple.config.sections.settings import Settings
from steeple.envs.faults import summarize_error
from steeple.errors import InputError, SteepleError
from steeple.evaluation.metrics import per_episode_metric
from steeple.evaluation.policies.episodes import EpisodeOutcome, EpisodeRequest, score_saved_policy
from steeple.evaluation.policies.parallel import local_worker_count, map_in_children
from steeple.evaluation.policies.saved_policy import SavedPolicy, settings_for_scenario
from steeple.evaluation.results import ScenarioScore, ScenarioTable
from steeple.evaluation.scenarios.scores import describe_scenario_scores, score_in_scenario
from steeple.jobs.coordinator import Coordinator
from steeple.store.records import RunRecord
from steeple.training.episodes.results import EPISODE_CAP, Evaluation

TUNED_LABEL = "Tuned"
"""The label of the row for the configuration that a hyperparameter search chose."""
BASELINE_LABEL = "Your values"
"""The label of the row for the configuration that the user set."""
STARTING_LABEL = "Starting values"
"""The label of the row for the recipe that `agent: auto` chose, with the marked settings as they were at first."""
TRAINED_LABEL = "Trained"
"""The label of the row for a training whose settings `agent: auto` chose."""
FINAL_LABEL = "Final policy"
"""The label of the row for a search's own policy, if that was published in the place of a retrained one."""

PoliciesByLabel = Mapping[str, Sequence[SavedPolicy]]


class ScenarioPlan(NamedTuple):
    """Which scenarios and episodes a table covers."""

    settings: Settings
    """The scenarios, the objective and the user's limits on metrics, which all rows share."""
    only: Sequence[str] = ()
    """The names of the scenarios to run beside the nominal conditions. By default all of them are run."""
    episodes: int | None = None
    """How many episodes each policy runs in each scenario. By default, `evaluate.episodes`."""
    first_seed: int | None = None
    """The seed of the first episode. By default each policy runs its test episodes."""


@dataclass
class _Cell:
    """The outcomes of one row's policies in one scenario."""

    evaluations: dict[str, Evaluation] = field(default_factory=dict)
    """The episodes of each policy that could be scored, by the policy's path."""
    first_error: str | None = None
    """Why the first of the other policies failed."""
    is_replayable: bool = True


def evaluate_runs_in_scenarios(
    coordinator: Coordinator, runs_by_label: Mapping[str, Sequence[RunRecord]]
) -> ScenarioTable | None:
    """Score the policies of finished runs in the experiment's scenarios. Return None if there is nothing to score.

    The `coordinator` is the object that had the runs trained, and has their experiment and files. Call this only after
    the final configuration and policy have been chosen, so that scenarios which are held out cannot sway that choice.
    """
    experiment = coordinator.experiment
    settings = experiment.settings
    if not settings.scenarios:
        return None

    def saved_policy_of(run: RunRecord) -> SavedPolicy:
        run_settings = experiment.trial_settings(coordinator.trials[run.trial].params)
        return SavedPolicy(str(coordinator.folder.policy_file(run.id)), experiment.code, run_settings.to_dict())

    rows = {}
    for label, runs in runs_by_label.items():
        policies = [saved_policy_of(run) for run in runs if run.test]
        if policies:
            rows[label] = policies
    if not rows:
        return None

    coordinator.listener.on_message(f"Scoring the policies in {len(settings.scenarios)} scenario(s).")
    table = build_scenario_table(rows, ScenarioPlan(settings), local_worker_count(settings), raise_input_errors=False)
    coordinator.warn([*table.errors, *table.warnings])
    return table


def build_scenario_table(
    rows: PoliciesByLabel, plan: ScenarioPlan, workers: int, *, raise_input_errors: bool
) -> ScenarioTable:
    """Run every policy in the nominal conditions and in each planned scenario, in `workers` child processes.

    A policy that fails in a scenario is listed in the table's `errors`. With `raise_input_errors`, a policy that cannot
    be run at all raises its `InputError` instead.
    """
    settings = plan.settings
    scenarios = _choose_scenarios(plan)
    episodes = plan.episodes or settings.evaluate.episodes

    cells = {(label, scenario): _Cell() for label in rows for scenario in scenarios}
    requests = []
    cell_of_request = []
    for (label, scenario), cell in cells.items():
        for policy in rows[label]:
            requests.append(EpisodeRequest(policy, scenario, episodes, plan.first_seed))
            cell_of_request.append(cell)

    outcomes = map_in_children(score_saved_policy, requests, workers, settings.search.timeout)
    warnings: list[str] = []
    for request, cell, outcome in zip(requests, cell_of_request, outcomes, strict=True):
        if isinstance(outcome, InputError) and raise_input_errors:
            raise outcome
        if not isinstance(outcome, SteepleError):
            cell.evaluations[request.policy.reference] = outcome.evaluation
            cell.is_replayable = outcome.is_replayable
            warnings += _warnings_of(outcome, request.scenario)
        elif cell.first_error is None:
            cell.first_error = summarize_error(str(outcome))

    scores = _score_cells(cells, rows, settings)
    errors = _describe_failures(cells, rows)
    return ScenarioTable(
        objective=settings.goal.objective,
        episode_figure=per_episode_metric(settings.goal),
        episodes=episodes,
        scenarios={name: NOMINAL if name == NOMINAL else settings.scenarios[name].use for name in scenarios},
        conditions={name: str(settings.scenarios.get(name, "as the file has them")) for name in scenarios},
        scores=scores,
        verdict=_describe_table(list(rows), scores, errors),
        warnings=list(dict.fromkeys(warnings)),
        errors=errors,
    )


def _choose_scenarios(plan: ScenarioPlan) -> list[str]:
    """Return the names of the scenarios to run, with the nominal conditions first."""
    for name in plan.only:
        settings_for_scenario(plan.settings, name)  # This raises an error if there is no such scenario.
    chosen = [name for name in plan.settings.scenarios if not plan.only or name in plan.only]
    return [NOMINAL, *chosen]


def _warnings_of(outcome: EpisodeOutcome, scenario: str) -> list[str]:
    """Return the warnings that running a policy raised, and one more if an episode had to be cut short."""
    warnings = list(outcome.warnings)
    if any(episode.ending == "capped" for episode in outcome.evaluation.episodes):
        warnings.append(f"In {scenario}, some episodes did not end, and were scored up to step {EPISODE_CAP:,}.")
    return warnings


def _score_cells(
    cells: Mapping[tuple[str, str], _Cell], rows: PoliciesByLabel, settings: Settings
) -> list[ScenarioScore]:
    """Return a score for each cell in which at least one policy could be run."""
    scores = []
    for (label, scenario), cell in cells.items():
        if not cell.evaluations:
            continue
        score = score_in_scenario(
            cell.evaluations,
            cells[label, NOMINAL].evaluations,
            settings,
            label=label,
            scenario=scenario,
            is_single_policy=len(rows[label]) == 1,
            is_replayable=cell.is_replayable,
        )
        scores.append(score)
    return scores


def _describe_failures(cells: Mapping[tuple[str, str], _Cell], rows: PoliciesByLabel) -> list[str]:
    """Return a sentence for each cell in which some policy failed."""
    sentences = []
    for (label, scenario), cell in cells.items():
        if cell.first_error is None:
            continue
        total = len(rows[label])
        failed = total - len(cell.evaluations)
        sentences.append(f"{label} failed in {scenario} with {failed} of {total} policies: {cell.first_error}")
    return sentences


def _describe_table(labels: Sequence[str], scores: Sequence[ScenarioScore], errors: Sequence[str]) -> str:
    """Return the table's verdict, with a line for each row that has scores."""
    lines = []
    for label in labels:
        row_scores = [score for score in scores if score.policy == label]
        if row_scores:
            verdict = describe_scenario_scores(row_scores)
            lines.append(f"{label}: {verdict}" if len(labels) > 1 else verdict)
    if errors:
        lines.append("Some policies could not be scored.")
    return "\n".join(lines)
