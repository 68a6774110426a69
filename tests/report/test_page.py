import shutil

import pytest
from playwright.sync_api import sync_playwright

import steeple

from helpers import awkward, quick

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "</script><img src=x onerror='window.ran=1'><b>"


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_the_report_draws_offline_and_shows_the_users_text_as_text():
    changes = {
        "env__args": {"mode": {"choose": [MARKUP, "raise"], "default": MARKUP}},
        "agent__learning_rate": {"choose": [3e-3], "default": 0},
        "search": {"method": "grid", "budget": 3, "confirm_seeds": 3},
    }
    result = steeple.tune(quick(awkward("Treacherous"), **changes), progress=False)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(offline=True)
        errors, requests = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(result.report.as_uri())
        page.wait_for_selector("#history .point")

        assert page.inner_text(".verdict") == result.verdict
        assert page.inner_text(".tuned .figure") == "10"
        assert page.locator("#comparison .point").count() == 2 * (3 + 1)
        assert page.locator("#curves .scatterlayer .js-line").count() == 2 * (3 + 1)
        assert page.locator("#history .scatterlayer .point").count() == 3
        assert MARKUP in page.inner_text("#trials")
        assert "the simulator gave up" in page.inner_text("#trials")
        assert page.evaluate("window.ran") is None
        assert (errors, requests) == ([], [result.report.as_uri()])


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_the_report_plays_the_winners_video_by_itself():
    changes = {"train__steps": 1024, "evaluate__save_videos": True, "search": {"budget": 1, "confirm_seeds": 1}}
    result = steeple.tune(quick("CartPole-v1", agent__gamma="tune", **changes), progress=False)
    result.video.unlink()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(offline=True)
        page.goto(result.report.as_uri())
        page.evaluate("document.querySelector('video').play()")
        page.wait_for_function("document.querySelector('video').currentTime > 0")
        assert page.evaluate("document.querySelector('video').videoWidth") == 600
