"""The reports of real commands, as headless Chromium shows them."""

import csv
import html
import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import pytest

import steeple
from steeple.stats import mean_interval
from steeple.training.seeds import EpisodeSeeds, SeedStream

from helpers import INPUTS, awkward, quick, records, write
from report_helpers import editing_json

pytestmark = pytest.mark.e2e

MARKUP = "</script><img src=x onerror='window.ran=1'><b>_50%"
PHONE = {"width": 375, "height": 700}
UNFOLD_ALL_BUT_DIAGNOSTICS = (
    "for (const part of document.querySelectorAll('details:not([id$=diagnostics])')) part.open = true"
)
ALL_PLOTS_DRAWN = (
    "[...document.querySelectorAll('.plot')].every(plot => plot.data || plot.closest('details:not([open])'))"
)
STEPS = 2048


def small_experiment(env, **changes):
    return quick(env, **{"runtime__workers": 1, "train__steps": STEPS, **changes})


def finding_env(name):
    return f"{INPUTS / 'finding_envs.py'}:{name}"


@contextmanager
def report_viewer(browser):
    """Give a function that opens a report on a phone. No report may run a user's text, fail or use the network."""
    page = browser.new_page(offline=True, viewport=PHONE)
    page.set_default_timeout(240_000)
    errors = []
    requested_urls = []
    opened_urls = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requested_urls.append(request.url))

    def open_report(report):
        opened_urls.append(report.as_uri())
        page.goto(report.as_uri())
        page.evaluate(UNFOLD_ALL_BUT_DIAGNOSTICS)
        page.wait_for_function(ALL_PLOTS_DRAWN)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], "a phone must scroll sideways"
        assert page.evaluate("window.ran") is None
        return page

    yield open_report
    page.close()
    assert errors == []
    assert [url for url in requested_urls if not url.startswith(("data:", "blob:"))] == opened_urls


@pytest.fixture
def open_report(browser):
    with report_viewer(browser) as open_report:
        yield open_report


def traces_of(page, plot):
    return page.evaluate("id => document.getElementById(id).data", plot)


def download(page, selector):
    with page.expect_download() as started:
        page.click(selector)
    return Path(started.value.path()).read_text("utf-8")


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A search whose baseline does not learn, whose winner does, and whose third trial raises."""
    experiment = small_experiment(
        awkward("Treacherous"),
        env__args={"mode": {"choose": [MARKUP, "raise"], "default": MARKUP}},
        agent__learning_rate={"choose": [3e-3], "default": 0},
        search={"method": "grid", "budget": 3, "confirm_seeds": 3},
        scenarios={"fog": {"observation_dropout": 0.5}},
    )
    return steeple.tune(experiment, out=tmp_path_factory.mktemp("tuned"), progress=False)


@pytest.fixture(scope="module")
def tuned_page(browser, tuned):
    with report_viewer(browser) as open_report:
        yield open_report(tuned.report)


@pytest.fixture
def tuned_copy(tuned):
    return Path(shutil.copytree(tuned.folder, "copy")).absolute()


def test_a_tunings_report_leads_with_its_conclusion_and_has_every_section(tuned, tuned_page):
    assert tuned_page.inner_text(".verdict") == tuned.verdict
    assert tuned_page.locator(".verdict").bounding_box()["y"] < PHONE["height"] / 3
    assert tuned_page.inner_text(".tuned .figure") == "10"
    assert tuned_page.locator("h2").all_inner_texts() == [
        "Learning curves",
        "Test scores",
        "The search",
        "Which settings matter",
        "Scenarios",
        "Findings and diagnostics",
        "The environment",
        "Provenance",
        "Methods",
    ]


def test_a_tunings_report_shows_every_seed_and_trial(tuned_page):
    assert tuned_page.locator("#comparison .point").count() == 2 * (3 + 1)
    assert tuned_page.locator("#history .scatterlayer .point").count() == 3
    assert "better on 3 of 3 seeds" in tuned_page.inner_text("#paired")
    assert "the simulator gave up" in tuned_page.inner_text("#trials")
    assert "too few trials" in tuned_page.inner_text("#important")


def test_the_baselines_finding_is_among_the_diagnostics_but_is_no_warning_about_the_winner(tuned_page):
    assert tuned_page.locator(".finding[data-kind=plateau] h3").inner_text() == "Plateau (Your values)"
    assert "Plateau" not in "".join(tuned_page.locator(".warning").all_inner_texts())


def test_folded_diagnostics_are_drawn_once_they_are_opened(tuned_page):
    assert tuned_page.locator("#more-diagnostics .js-line").count() == 0
    tuned_page.click("#more-diagnostics summary")
    tuned_page.wait_for_selector("#more-diagnostics .js-line", state="attached")


def test_the_contract_the_provenance_and_the_methods_state_what_was_done(tuned, tuned_page):
    total_steps = sum(record["usage"]["steps"] for record in records(tuned.folder))
    mentions = {
        "#contract": ["Box of shape (3,)", "Discrete from 0 to 2", "24 ended by the task"],
        "#provenance": [f"{total_steps:,} training steps in all"],
        "#methods": [
            f"{STEPS:,} environment steps",
            "grid search",
            "same 3 seeds",
            "8 test episodes with greedy",
            "fog",
        ],
    }
    for section, phrases in mentions.items():
        text = tuned_page.inner_text(section)
        assert [phrase for phrase in phrases if phrase not in text] == []


def test_curves_are_the_records_against_steps_with_a_t_band(tuned, tuned_page):
    baseline_records = [run for run in records(tuned.folder) if run["purpose"] == "confirm" and run["trial"] == 0]
    curves = [
        [point for point in record["evaluations"] if point["stream"] == "validation"]
        for record in sorted(baseline_records, key=lambda record: record["seed"])
    ]
    band, *seeds, mean = [trace for trace in traces_of(tuned_page, "curves") if trace["legendgroup"] == "Your values"]

    assert len(seeds) == 3
    for trace, curve in zip(seeds, curves, strict=True):
        assert trace["x"] == [point["step"] for point in curve]
        assert trace["y"] == pytest.approx([point["score"] for point in curve])

    first = mean_interval([curve[0]["score"] for curve in curves])
    assert first.low < first.high
    assert (band["y"][-1], mean["y"][0], band["y"][0]) == pytest.approx((first.low, first.value, first.high), 1e-5)


def test_the_users_text_stays_text_in_the_page_and_in_what_is_saved(tuned_page):
    for section in ("#trials", "#winner", "#contract", "#methods"):
        assert MARKUP in tuned_page.inner_text(section)
    tuned_page.evaluate("Plotly.Fx.hover('history', [{curveNumber: 1, pointNumber: 0}])")
    assert MARKUP in tuned_page.text_content("#history .hovertext")

    trials = csv.DictReader(download(tuned_page, "[download='trials.csv']").splitlines())
    assert next(trials)["env.args.mode"] == MARKUP
    assert r"\textless{}b\textgreater{}\_50\%" in download(tuned_page, "[download='methods.tex']")


def test_a_scenarios_scores_are_drawn_and_listed(tuned, tuned_page):
    fog = next(entry for entry in tuned.scenarios.scores if (entry.policy, entry.scenario) == ("Tuned", "fog"))
    assert f"seed {fog.worst.seed}" in tuned_page.inner_text("#scenarios")
    assert traces_of(tuned_page, "scenario-scores")[0]["x"] == [10, fog.score.value]


def test_the_worst_episode_of_a_scenario_replays_in_a_folder_that_has_moved(tuned, tuned_copy):
    for name in ("steeple.db", "report.html"):
        (tuned_copy / name).write_text("neither is read")
    result_file = tuned_copy / "result.json"
    result_file.write_text(result_file.read_text().replace(str(tuned.folder), "/gone"))
    shutil.rmtree(tuned_copy / "source")

    text = html.unescape(steeple.write_report(tuned_copy).read_text("utf-8"))
    assert tuned.verdict in text
    assert '<a href="policy.safetensors">' in text

    fog = next(entry for entry in tuned.scenarios.scores if (entry.policy, entry.scenario) == ("Tuned", "fog"))
    commands = [line for line in text.splitlines() if line.startswith("<pre>steeple evaluate")]
    policy = next(command for command in commands if f"fog --seed {fog.worst.seed}" in command).split()[2]
    assert not Path(policy).is_absolute()
    assert (tuned_copy / policy).read_bytes() == Path(fog.worst.policy).read_bytes()


def test_a_later_evaluation_takes_the_place_of_the_results_own(tuned, tuned_copy):
    (tuned_copy / "scenarios.json").write_text(json.dumps(tuned.scenarios.to_dict() | {"verdict": "A later word."}))
    text = html.unescape(steeple.write_report(tuned_copy).read_text("utf-8"))
    assert "A later word." in text
    assert tuned.scenarios.verdict not in text


def fill_with_a_thousand_trials(folder):
    """Rewrite a search so that it has nine settings, of which the last is the score. Every fourth trial fails."""
    names = ["env.args.view", *(f"agent.knob{index}" for index in range(7)), "policy.width"]
    primes = (2, 3, 5, 7, 11, 13, 17, 19, 23)
    domain = {"low": 0.0, "high": 1.0, "log": False, "integer": False}
    with editing_json(folder / "outline.json") as outline:
        outline["space"] = [{"path": name.split("."), "domain": domain, "default": 0.5, "when": None} for name in names]

    with editing_json(folder / "result.json") as result:
        winner = result["trials"][result["winner"]]
        result["trials"] = []
        for number in range(1000):
            params = {name: round(number * prime**0.5 % 1, 4) for name, prime in zip(names, primes, strict=True)}
            trial = winner | {"number": number, "params": params}
            if number % 4 == 3:
                error = f"{number} went wrong\n" * 3000
                trial |= {"status": "failed", "validation_score": None, "figures": {}, "error": error}
            else:
                trial |= {"validation_score": params["policy.width"], "figures": {"return": params["policy.width"]}}
            result["trials"].append(trial)
        result["best"] = result["trials"][result["winner"]]["params"]


def test_a_thousand_trials_make_a_small_page_that_names_what_matters(tuned_copy, open_report, monkeypatch):
    monkeypatch.setattr("steeple.report.html.importance._NUM_SHUFFLES", 5)  # test_importance.py checks their level.
    fill_with_a_thousand_trials(tuned_copy)
    report = steeple.write_report(tuned_copy)
    page = open_report(report)
    assert report.stat().st_size < 15e6
    assert page.locator("#history .scatterlayer .point").count() == 1000

    finished = next(trace for trace in traces_of(page, "history") if trace["name"] == "Finished")
    points = list(zip(finished["y"], finished["text"], strict=True))
    best_without_hover = max(score for score, hover in points if not hover)
    assert best_without_hover <= min(score for score, hover in points if hover)

    assert page.inner_text("#important").startswith("policy.width sets")
    assert [trace["name"] for trace in traces_of(page, "importance")] == ["Environment", "Agent", "Policy"]
    assert int(page.locator("#groups .figure").last.inner_text().rstrip("%")) > 80


@pytest.mark.usefixtures("one_inspector")
def test_a_failed_seed_is_shown_and_left_out_of_the_mean(open_report):
    fatal_seed = EpisodeSeeds(1, SeedStream.TRAINING)[120]
    experiment = small_experiment(finding_env("Fragile"), env__args={"fatal_seed": fatal_seed}, train__seeds=3)
    page = open_report(steeple.train(experiment, progress=False).report)
    assert "leaves out 1 training" in page.inner_text(".verdict")
    assert "the gearbox seized" in page.inner_text("#seeds")
    assert "1 did not finish" in page.inner_text("#methods")

    last_steps = {trace["name"]: trace["x"][-1] for trace in traces_of(page, "curves") if "name" in trace}
    assert last_steps["seed 1, failed"] < last_steps["seed 0"] == last_steps["Trained"] == STEPS


def test_drawing_a_report_imports_no_learner_no_optuna_and_none_of_the_users_code(tuned_copy):
    code = f"import steeple, sys; steeple.write_report({str(tuned_copy)!r}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "steeple.report.html.pages" in modules
    assert {"optuna", "jax", "torch", "awkward_envs"}.isdisjoint(modules)


@pytest.mark.usefixtures("one_inspector")
def test_an_ablation_shows_its_interaction_and_its_plots_export_as_svg(open_report):
    changes = {MARKUP: {"env.args.a": True}, "=b": {"env.args.b": True}}
    experiment = small_experiment(
        finding_env("Wages"),
        env__args={"synergy": 3},
        train__steps=512,
        ablate={"design": "factorial", "seeds": 2, "changes": changes},
        metrics={"late": "any"},
    )
    result = steeple.ablate(experiment, progress=False)
    page = open_report(result.report)
    assert page.inner_text(".verdict") == result.verdict
    assert page.locator("#on-curves .plot").count() == 3
    assert "late" in page.inner_text("#figures")

    drawn_effects = [trace["x"][0] for trace in traces_of(page, "effects")]
    assert drawn_effects == [effect.difference.value for effect in result.effects]
    without_second, with_second = traces_of(page, "interaction-0")
    assert without_second["y"] + with_second["y"] == pytest.approx([10, 20, 20, 60], abs=0.5)
    assert "\n'=b," in download(page, "[download='effects.csv']")

    svg = ElementTree.fromstring(download(page, "[data-plot=effects]"))
    assert svg.tag == "{http://www.w3.org/2000/svg}svg"
    assert "</script><img src=x…" in "".join(svg.itertext()), "shortened, and still text"
    assert page.locator(".save").count() == page.locator(".plot").count()


@pytest.mark.usefixtures("one_inspector")
def test_a_suite_holds_each_tasks_report_even_of_a_search_that_nothing_won(open_report):
    experiment = small_experiment(
        finding_env("Wages"),
        env__args={"base": {"choose": [3.0, 1.0], "default": 3.0}},
        train__steps=512,
        search={"method": "grid", "budget": 2, "confirm_seeds": 1},
        evaluate__direction="minimize",
        evaluate__as_searched=True,
        tasks={
            "cheap": {},
            "too dear": {"require": {"return": "< 0"}, "evaluate": {"episodes": 30}},
            "broken": {"env": {"args": {"breaks_after": 30}}},
        },
    )
    with pytest.raises(steeple.RunFailed) as caught:
        steeple.tune(experiment, out="suite", progress=False)
    page = open_report(steeple.write_report(Path("suite").rename("moved")))
    assert page.inner_text("#verdict").startswith("1 of 3 tasks")

    cheap, too_dear, broken = page.locator(".task").all()
    assert "lower is better" in cheap.inner_text()
    assert "One seed, so no interval" in cheap.inner_text()
    assert traces_of(page, "task1-history")[0]["y"] == pytest.approx([30, 10], abs=1), "the best so far falls"
    assert too_dear.locator(".verdict.missed").inner_text() == caught.value.result.tasks["too dear"].verdict
    assert "No training finished" in broken.locator(".verdict").inner_text()
    assert "the till is empty" in page.inner_text("#task3-trials")
    assert (Path("moved") / page.get_attribute("text=best.yaml", "href")).is_file()


def test_a_training_that_a_hook_scores_has_a_report_without_episodes(open_report):
    shutil.copytree(INPUTS / "agentforge", Path.cwd(), dirs_exist_ok=True)
    result = steeple.train("config.yaml", overrides={"train.steps": 512, "runtime.workers": 1}, progress=False)
    page = open_report(result.report)
    assert "One training is weak evidence" in page.inner_text(".verdict")
    assert "share_balanced" in page.inner_text("#figures")
    assert "their endings are not known" in page.inner_text("#contract")
    assert "identical evaluation episodes (needs" in page.inner_text("#unchecked")
    assert "Stable-Baselines3" in page.inner_text("#methods")
    assert page.locator("#episodes").count() == 0


@pytest.mark.usefixtures("one_inspector")
def test_the_report_plays_the_video_by_itself(open_report):
    experiment = small_experiment("CartPole-v1", train__steps=256, evaluate__episodes=2, evaluate__save_videos=True)
    result = steeple.train(experiment, progress=False)
    result.video.unlink()
    page = open_report(result.report)
    assert "short of the 475" in page.inner_text(".verdict")

    page.evaluate("document.querySelector('video').play()")
    page.wait_for_function("document.querySelector('video').currentTime > 0")
    assert page.evaluate("document.querySelector('video').videoWidth") == 600


def test_the_page_of_a_comparison_draws_each_method_and_shows_its_name_as_text(open_report):
    lines = ["method,seed,step,score"]
    for method, lengths in {MARKUP: [6, 6, 3], "b": [3, 3]}.items():
        for seed, length in enumerate(lengths):
            lines += [f"{method},{seed},{step},{step + seed}" for step in range(1, length + 1)]
    result = steeple.compare(write("curves.csv", "\n".join(lines)), out="out")

    page = open_report(result.report)
    assert page.inner_text(".verdict") == result.verdict
    assert MARKUP in page.inner_text("#methods")
    assert page.locator("#mean .point").count() == 2 + 5
    assert page.locator("#profile .js-fill").count() >= 2
    assert page.locator("#curve0 .js-line").count() > 0
    run_counts = [trace["y"] for trace in traces_of(page, "curve0") if trace.get("yaxis") == "y2"]
    assert run_counts == [[3, 3, 3, 2, 2, 2], [2, 2, 2]]
