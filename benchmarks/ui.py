"""How fast `steeple ui` answers with 2,000 trials, and what a search loses while Chromium shows its page.

docs/performance.md has the method and the figures.
"""

import argparse
import contextlib
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from coordinator import EXPERIMENT as TINY
from playwright.sync_api import sync_playwright
from tables import row, spread, table

from steeple.report.bulletin import read_progress
from steeple.store.folder import Folder

STEEPLE = [sys.executable, "-m", "steeple"]
USUAL = {
    "env": "CartPole-v1",
    "agent": {"n_steps": 128, **dict.fromkeys(("learning_rate", "gamma", "clip_range", "ent_coef"), "tune")},
    "train": {"steps": 100_000},
    "search": {"confirm_seeds": 2},
}


class Viewer:
    """The server and a browser."""

    def __init__(self, server, page):
        self.page, link = page, next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
        self.home = link.partition("?")[0]
        page.goto(link)
        page.wait_for_selector("main")
        self.used = {}

    def cpu_seconds(self, search):
        """Of all our children but the search, those that have ended included."""
        searching = {search, *search.children(recursive=True)}
        for each in set(psutil.Process().children(recursive=True)) - searching:
            with contextlib.suppress(psutil.Error):
                self.used[each.pid] = sum(each.cpu_times()[:2])
        return sum(self.used.values())

    def answer_seconds(self, path):
        began = time.perf_counter()
        assert self.page.request.get(self.home + path).ok
        return time.perf_counter() - began

    def watch(self, search, out, until):
        """The share of the machine's processor time that this took, opening the page included."""
        before, began = self.cpu_seconds(search), time.perf_counter()
        self.page.goto(f"{self.home}job/{out}")
        self.page.wait_for_selector("#history .point", timeout=0)
        while not until():
            self.page.wait_for_timeout(1000)
        share = (self.cpu_seconds(search) - before) / (time.perf_counter() - began) / psutil.cpu_count()
        self.page.goto("about:blank")
        return share


def begin(data, out, budget):
    Path(f"{out}.yaml").write_text(json.dumps(data))
    command = [*STEEPLE, "tune", f"{out}.yaml", "--out", out, f"--set=search.budget={budget}"]
    search = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while not read_progress(Folder(Path(out))):
        assert search.poll() is None
        time.sleep(0.1)
    return search


def slowdown(viewer, rounds, budget):
    def rate(out, watched, budget=budget):
        search, progress = begin(USUAL, out, budget), Folder(Path(out)).progress
        share = viewer.watch(search, out, lambda: '"confirm"' in progress.read_text()) if watched else 0
        assert search.wait() == 0
        result = json.loads(Path(out, "result.json").read_text())
        return result["spent"] * USUAL["train"]["steps"] / result["search_seconds"], share

    viewer.page.goto("about:blank")
    rate("warm", False, 2)
    found = {False: [], True: []}
    for turn in range(rounds):
        for watched in (False, True)[:: (-1) ** turn]:
            found[watched].append(rate(f"turn{turn}-{watched}", watched))
    (alone, _), (watched, shares) = (zip(*found[each], strict=True) for each in (False, True))
    table("Steps a second", "Unwatched", "Watched", "Slower by", "Processor time of server and browser")
    slower = 1 - statistics.median(watched) / statistics.median(alone)
    row(spread(alone, ",.0f"), spread(watched, ",.0f"), f"{slower:.1%}", spread(shares, ".1%"))


def long_search(viewer, trials, seconds):
    search, folder = begin(TINY, "long", trials), Folder(Path("long"))
    try:
        while len(read_progress(folder).trials) < trials:
            assert search.poll() is None
            time.sleep(5)
        table(f"Seconds to answer, with over {trials:,} trials and the search running", "Page", "Median (range)")
        for name, path in {"Experiments": "", "The job": "job/long"}.items():
            times = []
            for _ in range(5):
                written = folder.progress.stat().st_mtime_ns
                while folder.progress.stat().st_mtime_ns == written:  # So that nothing comes from the server's cache.
                    time.sleep(0.1)
                times.append(viewer.answer_seconds(path))
            row(name, spread(times, ".2f"))
        began = time.monotonic()
        share = viewer.watch(search, "long", lambda: time.monotonic() > began + seconds)
        assert search.poll() is None, "the search ended too soon"
        print(f"\nWatching it for {seconds} s took {share:.1%} of the processor time.")
    finally:
        search.terminate()
        search.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["slowdown", "long"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--budget", type=int, default=32, help="of the search that is timed")
    parser.add_argument("--trials", type=int, default=2000)
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        subprocess.Popen([*STEEPLE, "ui", "--no-browser"], stderr=subprocess.PIPE, text=True) as server,
        sync_playwright() as playwright,
    ):
        try:
            viewer = Viewer(server, playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page())
            if args.only != "long":
                slowdown(viewer, args.rounds, args.budget)
            if args.only != "slowdown":
                long_search(viewer, args.trials, 60)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
