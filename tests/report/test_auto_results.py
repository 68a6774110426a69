"""Whatever shows or reads a folder of `agent: auto` finds its published policy, and takes no trial for a baseline."""

import html
import json
import re
import shutil
from pathlib import Path

import pytest

import steeple
from steeple.evaluation.findings.history import build_run_histories
from steeple.evaluation.references.causes import explain_shortfall
from steeple.evaluation.results import ReferenceResult
from steeple.evaluation.scenarios.sources import find_policies_by_label
from steeple.report.terminal.summary import describe
from steeple.store.run_lookup import find_run

from browsing import site_of
from helpers import misleading
from report_helpers import editing_json

pytestmark = pytest.mark.e2e

# These settings leave one recipe, which is quick to compile, so trial 0 is the only one that starts from scratch.
EXPERIMENT = {
    "env": misleading("Match"),
    "agent": {"algorithm": "auto", "gamma": 0.9, "n_epochs": 4, "exploration_bonus": 0},
    "policy": {"width": 16, "memory": "none"},
    "train": {"steps": 4000},
    "search": {"confirm_seeds": 2},
    "runtime": {"workers": 1},
}
MISLEADING_WORDS = re.compile(r"your (own )?values|tuning (helped|did not help)|\bbaseline\b|raise train\.steps", re.I)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    return steeple.tune(EXPERIMENT, out=tmp_path_factory.mktemp("auto") / "tuned", progress=False)


@pytest.fixture
def search_policy_published(tuned):
    """Give a copy of the folder as it is if the search's own policy validates better than the retrained ones."""
    folder = Path(shutil.copytree(tuned.folder, "copy")).absolute()
    (final_run,) = folder.glob("runs/final-*")
    shutil.copy(final_run / "policy.safetensors", folder)
    with editing_json(folder / "result.json") as result:
        result["policy_run"] = final_run.name
    return folder, final_run


def text_of(page):
    """Return the words of a page, without its scripts, styles and tags."""
    return html.unescape(re.sub(r"<(script|style).*?</\1>|<[^>]+>", " ", page, flags=re.DOTALL))


def test_the_summary_names_the_recipe_and_neither_a_baseline_nor_every_setting(tuned):
    summary = describe(tuned)
    assert (tuned.winner, tuned.baseline_trial, len(tuned.runs)) == (0, None, 2)
    assert tuned.auto.reason in summary
    assert f"{tuned.runs[0].steps:,} steps" in summary
    assert "agent." not in summary
    assert not MISLEADING_WORDS.search(summary)


def test_the_report_says_what_was_really_trained(tuned):
    text = text_of(tuned.report.read_text())
    assert tuned.auto.situation[0] in text
    assert f"for {tuned.runs[0].steps:,} environment steps" in text
    assert "agent.gamma = 0.9" in text
    assert "Which settings matter" not in text
    assert not MISLEADING_WORDS.search(text)


def test_the_page_of_the_job_shows_recipes_and_no_baseline(tuned):
    with site_of(tuned.folder.parent) as site:
        text = text_of(site.ask("/job/tuned").text)
    assert tuned.auto.recipe in text.partition("Leaderboard")[2]
    assert "yours" not in text
    assert not MISLEADING_WORDS.search(text)


def test_compare_takes_the_winner_once(tuned):
    steeple.list_runs(tuned.folder, out="runs.csv")
    assert list(steeple.compare(tuned.folder).methods) == ["tuned"]
    assert "baseline" not in list(steeple.compare("runs.csv").methods)


def test_the_folder_stands_for_the_published_policy_even_if_that_was_not_retrained(search_policy_published):
    folder, final_run = search_policy_published
    policy = str(final_run / "policy.safetensors")
    assert next(iter(find_policies_by_label(str(folder), []).values())) == [policy]

    # Only the policy's own run knows the episodes of its test.
    test = json.loads((final_run / "record.json").read_text())["evaluations"][-1]
    (nominal,) = steeple.evaluate(folder / "policy.safetensors").scores
    assert nominal.worst.seed in {episode["seed"] for episode in test["episodes"]}

    again = steeple.reproduce(folder, progress=False)
    assert (again.recorded.id, again.same, again.weights.same) == (final_run.name, True, True)


def test_a_likely_cause_leaves_the_advice_on_time_to_auto(tuned):
    (history,) = build_run_histories([find_run(tuned.folder)])
    worse = ReferenceResult(**vars(tuned.references["random"]) | {"outcome": "worse"})
    cause = explain_shortfall(tuned.references | {"random": worse}, history, ())
    assert "training was short" in cause
    assert "longer" not in cause
