"""Loading and comparing several hyperparameter searches of one experiment file, as `steeple.tune_each` does.

The searches differ either in their method, or in the sections of the file whose settings they may change. A search's
*winner* is the configuration that it chose. It is *confirmed* by training it again on fresh seeds.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from steeple.common.files import StrPath, expand_home
from steeple.common.formatting import join_words
from steeple.config.experiment import Experiment
from steeple.config.load import DefaultsByTask, load_experiment
from steeple.config.parse.source import ExperimentSource, Overrides, SearchedSections
from steeple.config.search_space import SEARCHABLE_SECTIONS
from steeple.config.sections.goals import Goal
from steeple.config.sections.search import METHODS_USING_SETTING
from steeple.errors import InputError
from steeple.evaluation.results import SearchComparison, SearchContrast, TuneResult
from steeple.search.confirmation.confirm import score_difference
from steeple.search.confirmation.verdict import describe_confirmation_data
from steeple.stats import Interval
from steeple.store.folder import default_folder
from steeple.store.resume.identity import experiment_identity

_ERROR_RATE = 0.05
"""The chance of any false difference, which is split evenly over the pairs of searches (Bonferroni)."""


def load_searches(
    source: ExperimentSource,
    searches: Sequence[SearchedSections],
    methods: Sequence[str],
    overrides: Overrides,
    out: StrPath | None,
    *,
    defaults: Sequence[Mapping[str, Any]] = (),
) -> tuple[dict[str, Experiment], Path]:
    """Load one experiment for each of several `searches`, or for each of several `methods`.

    A search is given as the sections of the file whose settings it may change, such as "agent,env".

    Returns the experiments by name, all checked before any is run, and the folder that is to hold their folders.
    `defaults` has, for each experiment in turn, the older default values that its stored results began with.
    """
    searches = [searches] if isinstance(searches, str) else searches
    methods = [methods] if isinstance(methods, str) else methods
    compares_methods = len(methods) > 1
    if compares_methods == (len(searches) > 1):
        raise InputError(
            'A comparison needs two searches or more, as in ["agent,env", "policy"], or else two methods or more.',
            kind="nothing_to_compare",
        )

    experiments: dict[str, Experiment] = {}
    section_choices: Sequence[SearchedSections | None] = searches or [None]
    for position, (only, method) in enumerate(itertools.product(section_choices, methods or [""])):
        inherited: DefaultsByTask | None = {None: defaults[position]} if defaults else None
        method_overrides = _override_method(overrides, method)
        experiment = load_experiment(source, method_overrides, searching=True, only=only, defaults=inherited)
        if experiment.settings.evaluate.has_several_objectives:
            cause = "Searches with several objectives have no winners to compare."
            raise InputError(cause, kind="fronts_not_comparable", advice="Run each by itself.")
        name = _name_by_method(experiment) if compares_methods else _name_by_sections(experiment)
        _refuse_repeated_search(name, experiment, experiments)
        experiments[name] = experiment
    if compares_methods:
        experiments = _drop_warnings_of_used_settings(experiments)

    if out is None:
        # The folder is named after the search of all sections, or after the first method's.
        namesake = next(iter(experiments.values()))
        if not compares_methods:
            method_overrides = _override_method(overrides, methods[0] if methods else "")
            namesake = load_experiment(source, method_overrides, searching=True, only="all")
        out = default_folder(namesake.name, "searches", experiment_identity(namesake, "tune").chosen)
    return experiments, expand_home(out).resolve()


def _override_method(overrides: Overrides, method: str) -> Overrides:
    """Return the overrides with `search.method` added, unless `method` is empty."""
    if not method:
        return overrides
    if isinstance(overrides, Mapping):
        return {**overrides, "search.method": method}
    assignments = [overrides] if isinstance(overrides, str) else overrides
    return [*assignments, f"search.method={method}"]


def _name_by_method(experiment: Experiment) -> str:
    return re.sub(r"\W+", "-", experiment.settings.search.method)


def _name_by_sections(experiment: Experiment) -> str:
    sections = experiment.settings.search.only
    return "all" if sections == SEARCHABLE_SECTIONS else "+".join(sections)


def _refuse_repeated_search(name: str, experiment: Experiment, others: Mapping[str, Experiment]) -> None:
    """Raise `InputError` if one of the `others` searches the same settings with the same method."""

    def what_is_searched(search: Experiment) -> list[str]:
        return [search.settings.search.method, *(dimension.label for dimension in search.space)]

    for other_name, other in others.items():
        if what_is_searched(other) == what_is_searched(experiment):
            raise InputError(
                f"The searches {other_name} and {name} have the same values to search.",
                kind="repeated_search",
                advice="Leave one out.",
            )


def _drop_warnings_of_used_settings(experiments: Mapping[str, Experiment]) -> dict[str, Experiment]:
    """Return the experiments without the warning that a setting has no effect, where another method does use it."""
    method_kinds = {experiment.settings.search.method_kind for experiment in experiments.values()}

    def without_unused_setting_warnings(experiment: Experiment) -> Experiment:
        dropped = [
            experiment.unused_setting_warnings.get(f"search.{key}")
            for key, using_methods in METHODS_USING_SETTING.items()
            if experiment.settings.search.method_kind not in using_methods and method_kinds & set(using_methods)
        ]
        return replace(experiment, warnings=tuple(text for text in experiment.warnings if text not in dropped))

    return {name: without_unused_setting_warnings(experiment) for name, experiment in experiments.items()}


def compare_searches(results: dict[str, TuneResult], goal: Goal, folder: Path) -> SearchComparison:
    """Compare the winners of several searches. All were confirmed on the same seeds, so the comparison is paired.

    A search that had no time for a confirmation is left out, and the verdict says so.
    """
    scores = {
        name: result.score.value
        for name, result in results.items()
        if result.score and not (result.winner_fails_requirements or result.single_policy)
    }
    ranking = sorted(scores, key=lambda name: -goal.sign * scores[name])

    pairs = list(itertools.combinations(ranking, 2))
    contrasts = []
    for first, second in pairs:
        level = 1 - _ERROR_RATE / len(pairs)
        num_seeds = min(len(results[first].runs), len(results[second].runs))  # The time may have allowed fewer.
        difference = score_difference(results[first].runs[:num_seeds], results[second].runs[:num_seeds], level)
        contrasts.append(SearchContrast(first, second, difference))

    verdict = _describe_ranking(ranking, contrasts, goal)
    unconfirmed = [repr(name) for name, result in results.items() if result.single_policy]
    if unconfirmed:
        caveat = (
            f"The time was too short to retrain the winner of {join_words(unconfirmed, 'or')}, and the score of one "
            "policy cannot show which search is better. Run the command again with more time."
        )
        verdict = f"{caveat} {verdict}" if contrasts else caveat
    return SearchComparison(results, contrasts, verdict, folder, folder / "comparison.html")


def _describe_ranking(ranking: list[str], contrasts: list[SearchContrast], goal: Goal) -> str:
    """Return the sentences that say how the best search's winner stands against the others."""
    if not ranking:
        return "No search has a winner."
    leader = ranking[0]
    if len(ranking) == 1:
        return f"Only the search {leader!r} has a winner."

    differences = {repr(contrast.second): contrast.difference for contrast in contrasts if contrast.first == leader}
    beaten = [name for name, difference in differences.items() if _excludes_zero(difference)]
    undecided = [name for name in differences if name not in beaten]
    clauses = []
    if beaten:
        clauses.append(f"is better than that of {' and of '.join(beaten)}")
    if undecided:
        clauses.append(f"cannot be told from that of {' or of '.join(undecided)}")

    is_tied = any(difference and difference.value == 0 for difference in differences.values())
    standing = "shares the best mean" if is_tied else "has the best mean"
    return (
        f"{describe_confirmation_data(goal).capitalize()}, the winner of the search {leader!r} {standing}. "
        f"It {', and '.join(clauses)}. Each search was run once, and another seed may find other winners."
    )


def _excludes_zero(interval: Interval | None) -> bool:
    if not interval or interval.low is None or interval.high is None:
        return False
    return interval.low > 0 or interval.high < 0
