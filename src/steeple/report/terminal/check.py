"""The result of `steeple check`, as text for a terminal. A *recipe* is one way for `agent: auto` to train."""

from steeple.common.formatting import (
    format_duration,
    format_interval,
    format_path,
    format_warnings,
    join_paragraphs,
    join_words,
)
from steeple.evaluation.results import CheckResult
from steeple.evaluation.results.auto import AutoPreview
from steeple.report.terminal.layout import align_labels, wrap_paragraph

_MEBIBYTE = 2**20


def describe_check(result: CheckResult) -> str:
    """Show the environment's spaces, its score with random actions, and estimates of time and memory."""
    if result.time_limit:
        time_limit = f"{result.time_limit:,} steps"
    elif result.random_score:
        time_limit = "none is set; the environment ends episodes itself"
    else:
        time_limit = "none"

    random_score = format_interval(result.random_score, "episode")
    searched = "\n".join(f"{name}: {domain}" for name, domain in result.searched.items())
    memory = f"{result.memory / _MEBIBYTE:,.0f} MiB"
    unmarked = "nothing is marked, so tune searches the algorithm's usual settings"
    train_time = f"about {format_duration(result.train_seconds)}"
    tune_time = f"about {format_duration(result.tune_seconds)}"
    if result.auto and result.auto.is_train_adaptive:
        train_time = f"at most {format_duration(result.train_seconds)} (--time), or until it stops improving"
    if result.auto and result.auto.is_tune_adaptive:
        unmarked = "nothing is marked, so tune tries only the recipes"
        tune_time = f"at most {format_duration(result.tune_seconds)} (--time), or until it stops improving,"
    if result.objectives:
        weights = f"the weights of {join_words(result.objectives)}"
        searched = f"{weights}\n{searched}" if searched else weights
    lines = [
        ("Environment", result.env),
        ("Observation", "\n".join(result.observation)),
        ("Action", result.action),
        ("Time limit", time_limit),
        ("Random actions", f"{result.episode_figure} {random_score}" if result.random_score else random_score),
        *_plan_of_auto(result.auto),
        ("Searched", searched or unmarked),
        ("One training", f"{train_time}, in {memory} of memory"),
        ("Tuning", f"{tune_time} with {result.workers} worker(s)"),
    ]
    if result.frame:
        lines.append(("Picture", format_path(result.frame)))

    closing = "Ready to train, but see the warnings." if result.warnings else "Ready to train."
    return join_paragraphs(align_labels(lines), format_warnings(result.warnings), closing)


def _plan_of_auto(auto: AutoPreview | None) -> list[tuple[str, str]]:
    """Return what `agent: auto` has found out, and the recipes that it would train."""
    if not auto:
        return []
    recipes = join_words(auto.recipes)
    if len(auto.recipes) > 1:
        recipes += ", as far as the time allows"
    return [
        ("Auto found", "\n".join(auto.situation)),
        ("train uses", auto.first_choice),
        ("tune tries", wrap_paragraph(recipes)),
    ]
