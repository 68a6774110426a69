"""Confirming a winner: it and the user's own values are trained afresh, on seeds that chose nothing."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from steeple.errors import InputError
from steeple.files import write
from steeple.jobs.coordinator import Coordinator
from steeple.spec.experiment import Experiment
from steeple.spec.space import Dimension
from steeple.spec.yaml_text import dump
from steeple.stats import Interval, paired_difference
from steeple.store.records import RunRecord, TrialRecord
from steeple.studies.figures import figures_over_episodes
from steeple.studies.findings import findings_in
from steeple.studies.results import (
    RunResult,
    TuneResult,
    best_validating,
    failure_warnings,
    misses,
    schedule_of,
    test_figures,
)
from steeple.studies.scenarios import OWN, TUNED, test_in_scenarios
from steeple.studies.watch import film_winner
from steeple.training.seeds import confirmation_seeds
from steeple.wording import interval_text, number


def confirm(coordinator: Coordinator, winner: TrialRecord, searched: TuneResult) -> TuneResult:
    """Complete the result of a search, and write the winner's policy and `best.yaml`."""
    experiment, folder, own = coordinator.experiment, coordinator.folder, coordinator.trials[0]
    settings, goal = experiment.settings, experiment.settings.goal
    seeds = confirmation_seeds(settings.seed, settings.search.confirm_seeds)
    if winner is own:
        coordinator.watcher.note(f"No trial beat your own values. Retraining them on {len(seeds)} unseen seeds.")
    else:
        coordinator.watcher.note(
            f"Trial {winner.number} won. Retraining it and your own values on {len(seeds)} unseen seeds."
        )
        coordinator.request(winner, "confirm", seeds)
    coordinator.request(own, "confirm", seeds)
    coordinator.wait()

    tuned, baseline = ([trial.runs["confirm", seed] for seed in seeds] for trial in (winner, own))
    figures, own_figures = test_figures(tuned, goal), test_figures(baseline, goal)
    coordinator.warn(failure_warnings(tuned, "The winner's"))
    coordinator.warn(failure_warnings(baseline, "Your own values'"))
    runs, own_runs = (tuple(RunResult.of(run, folder) for run in side) for side in (tuned, baseline))
    difference = score_difference(runs, own_runs)
    helped, verdict = judge(difference, goal.sign, same=winner is own)
    change = f" Tuning changed the score by {interval_text(difference, signed=True)}." * (winner is not own)
    if unmet := misses(figures, goal):
        helped, verdict = False, f"On unseen seeds the winner misses the requirements: {'; '.join(unmet)}.{change}"
    elif figures and (own_unmet := misses(own_figures, goal)):
        helped = True
        verdict = (
            f"Tuning helped: the winner meets the requirements. With your own values, {'; '.join(own_unmet)}.{change}"
        )
    failed, own_failed = (sum(not run.test for run in side) for side in (tuned, baseline))
    if difference and failed > own_failed and not unmet:
        helped = False
        verdict = (
            f"The winner failed on {failed} of {len(seeds)} unseen seeds, so it cannot be called better. Where both "
            f"finished, it changed the score by {interval_text(difference, signed=True)}."
        )
    result = replace(
        searched,
        unmet=unmet,
        winner=winner.number,
        best=winner.params,
        schedule=tuple(schedule_of(winner)),
        figures=figures,
        baseline_figures=own_figures,
        score=figures.get(goal.objective),
        baseline=own_figures.get(goal.objective),
        findings=findings_in(folder, tuned),
        difference=difference,
        helped=helped,
        verdict=verdict,
        on_bounds=() if winner.changes or winner is own else tuple(_on_bounds(experiment, winner.params)),
        runs=runs,
        baseline_runs=own_runs,
    )
    chosen = best_validating(tuned, goal)
    if not (chosen and chosen.test):
        return replace(result, verdict="The winner failed on every confirmation seed, so there is no result.")
    folder.hand_over(chosen.id)
    write(folder.best, _best_file(experiment, winner, chosen))
    own_score = figures_over_episodes(chosen.test, goal)[goal.objective]
    video = film_winner(coordinator, chosen, experiment.with_params(winner.params, winner.changes))
    table = test_in_scenarios(coordinator, {OWN: baseline} if winner is own else {TUNED: tuned, OWN: baseline})
    result = replace(result, policy=folder.policy(), policy_score=own_score, best_file=folder.best)
    return replace(result, model=folder.model(), video=video, scenarios=table)


def score_difference(first: Sequence[RunResult], second: Sequence[RunResult], level: float = 0.95) -> Interval | None:
    """Seed by seed, over the seeds on which both have a score."""
    pairs = zip(first, second, strict=True)
    both = [(a.score, b.score) for a, b in pairs if a.score is not None and b.score is not None]
    return paired_difference([a for a, _ in both], [b for _, b in both], confidence=level) if both else None


def judge(difference: Interval | None, sign: int, *, same: bool) -> tuple[bool, str]:
    """Whether tuning helped, and that in plain words. `same` means that the user's own values won."""
    if same:
        return False, "Tuning did not help: no trial beat your own values. Keep them, or search more widely."
    if difference is None:
        return (
            False,
            "The winner trains, but your own values failed on its seeds, so there is nothing to compare.",
        )
    change = interval_text(difference, signed=True)
    if difference.low is None or difference.high is None:
        return False, f"One seed cannot show whether tuning helped. The score changed by {change}."
    worst, best = sorted((sign * difference.low, sign * difference.high))
    if worst > 0:
        return True, f"Tuning helped: on unseen seeds it changed the score by {change}."
    if best < 0:
        return (
            False,
            f"Tuning did not help: the winner is worse on unseen seeds, by {change}. Keep your own values.",
        )
    more = " More search.confirm_seeds could settle it." if sign * difference.value > 0 else ""
    return False, f"Tuning did not help measurably: the change of {change} could be chance.{more}"


def _on_bounds(experiment: Experiment, params: dict[str, Any]) -> Iterator[str]:
    for dimension in experiment.space:
        edge = dimension.applies(params) and dimension.domain.edge(value := params[dimension.name])
        if edge and _goes_further(experiment, params, dimension, edge):
            yield (
                f"{dimension.name} = {number(value)} sits on the {edge} bound of its search ({dimension.domain}). "
                "If it can go further, a better value may lie there."
            )


def _goes_further(experiment: Experiment, params: dict[str, Any], dimension: Dimension, edge: str) -> bool:
    """Whether the setting takes a value beyond that bound: one just past it or, as sizes go, half or twice it."""
    values = dimension.domain.examples()
    whole = getattr(dimension.domain, "integer", all(type(each) is int for each in values))
    bound, way = (min(values), -1) if edge == "lower" else (max(values), 1)
    step = 1 if whole else (max(values) - min(values)) / 1e6
    for value in (bound + way * step, bound * 2, bound // 2 if whole else bound / 2):
        with suppress(InputError):
            if way * (value - bound) > 0 and experiment.with_params(params | {dimension.name: value}):
                return True
    return False


def _best_file(experiment: Experiment, winner: TrialRecord, chosen: RunRecord) -> str:
    data = experiment.with_params(winner.params, winner.changes).plain()
    data["search"] = {"timeout": data["search"]["timeout"]}
    data["runtime"]["cluster"] = None  # The weights are the same anywhere, and an address soon leads elsewhere.
    data = {key: value for key, value in data.items() if key != "storage" and value != {}}
    data["seed"], data["train"]["seeds"] = chosen.seed, 1
    data["evaluate"]["seed"] = experiment.settings.validation_seed  # With `keep: best`, it chooses the weights.
    data["env"]["folder"] = (
        str(experiment.code.folder) if experiment.files or data["env"]["folder"] or data["train"]["init_from"] else None
    )
    for name, section in data.items():
        if isinstance(section, dict):
            data[name] = {key: value for key, value in section.items() if value is not None}
    return (
        f"# The winner, trial {winner.number}, with the seed of the policy that was handed over.\n"
        f"# `steeple train best.yaml` trains that policy again.\n{dump(data)}"
    )
