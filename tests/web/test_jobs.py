"""A job is its own process, which the page only looks at."""

import json
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

import steeple
from steeple.report.progress_file import OwnerProcess, read_progress
from steeple.store.folder import ResultsFolder
from steeple.web.advice import PAGE_ADVICE

from browsing import site_from_command, site_of
from helpers import STEEPLE, is_gone, quick, records, wait_until, write

pytestmark = pytest.mark.e2e
# Past 9,000 steps in one process it crawls until a file named `open` exists, so a test can catch its search under way.
GATED = """
    import os, time
    from gymnasium.envs.classic_control import CartPoleEnv

    class Gated(CartPoleEnv):
        steps = 0

        def __init__(self, fragile=False):
            super().__init__()
            self.fragile = fragile

        def step(self, action):
            Gated.steps += 1
            if self.fragile and Gated.steps > 500:
                raise RuntimeError("the simulator gave up")
            if Gated.steps > 9000 and not os.path.exists("open"):
                time.sleep(0.1)
            return super().step(action)
"""
SEARCH = """\
env: {id: gated.py:Gated, max_episode_steps: 20, isolate: false, args: {fragile: {choose: [false, true]}}}
agent: {n_steps: 32, n_epochs: 1, gamma: {choose: [0.5, 0.9, 0.99]}}
train: {steps: 2048}
evaluate: {episodes: 2, env_args: {fragile: false}}
search: {method: grid, budget: 6, confirm_seeds: 2}
runtime: {workers: 1}
"""


@pytest.fixture
def work():
    write("work/gated.py", GATED)
    write("work/search.yaml", SEARCH)
    return Path("work").absolute()


def wait_for_page(site, path, *phrases):
    """Return the page's text as soon as it has all the phrases."""

    def text_if_complete():
        time.sleep(0.2)  # Rendering the page costs more than the job that it shows.
        text = site.ask(path).text
        return text if all(phrase in text for phrase in phrases) else None

    return wait_until(text_if_complete, 60)


def finished_run_ids(folder):
    return {record["id"] for record in records(folder.path) if record["status"] == "finished"}


def test_a_job_outlives_the_server_stops_and_resumes_although_its_file_has_changed(work):
    with site_from_command(work) as first:
        form = {"do": "tune", "yaml": SEARCH, "shown": SEARCH}
        job = first.ask("/settings/search.yaml", form).headers["location"]
        folder = ResultsFolder(work / job.removeprefix("/job/"))
        pid = read_progress(folder).owner.pid
        assert first.ask("/settings/search.yaml", form).headers["location"] == job
        first.process.kill()
        with site_of(work) as site:
            wait_for_page(site, job, "Running", "Leaderboard")
            assert read_progress(folder).owner.pid == pid
            site.ask(job, {"do": "stop"})
            wait_for_page(site, job, "nothing is lost", 'id="resume"')
            wait_until(lambda: is_gone(pid))
            finished_before = finished_run_ids(folder)

            write(work / "open", "")
            write(work / "search.yaml", "env: Acrobot-v1")
            site.ask(job, {"do": "resume"})
            page = wait_for_page(site, job, "Open the report", "Download the policy", "6 trials")
            assert "Change the settings" not in page
            assert "Watch it play" not in page, "it takes no render_mode"
    assert set() < finished_before < finished_run_ids(folder)


def test_a_job_from_the_command_line_is_followed_with_its_failures_and_its_death(work):
    command = [*STEEPLE, "tune", "search.yaml", "--out", "deep/in/here", "--set", "seed=5"]
    with site_of(work) as site, subprocess.Popen(command, cwd=work, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for_page(site, "/", "deep/in/here", "Running")
            page = wait_for_page(site, "/job/deep/in/here", "Leaderboard", "the simulator gave up", "left</b>")
            figures = json.loads(page.rpartition('id="figures">')[2].partition("</script>")[0])
            assert set(figures) == {"curves", "history"}
        finally:
            process.kill()
        wait_for_page(site, "/job/deep/in/here", "ended from outside", 'id="resume"')

        write(work / "gated.py", GATED.replace("Gated.steps += 1", "Gated.steps += 1; action = 0"))
        site.ask("/job/deep/in/here", {"do": "resume"})
        assert "--out" not in wait_for_page(site, "/job/deep/in/here", PAGE_ADVICE["different_experiment"])
        write(work / "gated.py", GATED)

    write(work / "open", "")
    moved = work.rename(work.with_name("moved"))
    with site_of(moved) as site:
        site.ask("/job/deep/in/here", {"do": "resume"})
        wait_for_page(site, "/job/deep/in/here", "Open the report", 'href="/settings/search.yaml"')
    assert {record["settings"]["seed"] for record in records(moved / "deep/in/here")} == {5}


def test_a_progress_file_cannot_point_stop_at_another_process_and_a_damaged_one_hides_no_result(work):
    steeple.train(quick("CartPole-v1", train__steps=256), out=work / "done", progress=False)
    folder = ResultsFolder(work / "done")
    with site_of(work) as site, subprocess.Popen(["sleep", "60"]) as bystander:
        replace(read_progress(folder), state="running", owner=OwnerProcess.from_pid(bystander.pid)).write(folder)
        assert "Stop it there" in site.ask("/job/done", {"do": "stop"}).text
        assert bystander.poll() is None
        bystander.kill()
        for damaged in ("", "{", "[]", '{"name": 1}'):
            folder.progress_file.write_text(damaged)
            assert "Download the policy" in site.ask("/job/done").text
            assert "Finished" in site.ask("/").text
        assert "may have been moved" in site.ask("/job/gone").text
