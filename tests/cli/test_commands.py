"""The commands as a user runs them. A real process is started only where the process itself is what is tested."""

import contextlib
import io
import json
import os
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import steeple

from helpers import INPUTS, STEEPLE, awkward, command_here, faulty, is_gone, quick, steeple_command, wait_until, write

pytestmark = pytest.mark.slow

SHOW_CURSOR = "\x1b[?25h"
HIDE_CURSOR = "\x1b[?25l"


def test_help_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", *STEEPLE[1:], "--help"], capture_output=True, text=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}

    assert "tune" in done.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "pydantic", "gymnasium", "jax", "sqlalchemy", "optuna", "rich"}


def test_a_new_users_path_from_init_to_a_report():
    assert "steeple tune experiment.yaml" in command_here("init", "CartPole-v1").stdout
    assert "Ready to train." in command_here("check", "experiment.yaml").stdout

    overrides = [
        "train.steps=512",
        "agent.n_steps=32",
        "agent.learning_rate=tune",
        "evaluate.episodes=2",
        "search.budget=3",
        "search.confirm_seeds=2",
        "runtime.workers=1",
    ]
    tune = ["tune", "experiment.yaml", "--method=random", *(f"--set={override}" for override in overrides)]
    first = command_here(*tune)
    assert first.returncode == 0
    assert "95% interval" in first.stdout
    assert "\x1b" not in first.stdout + first.stderr, "only a terminal gets escape codes"

    again = command_here(*tune, "--json")
    result = json.loads(again.stdout)
    assert "Continuing in" in again.stderr
    assert set(result["score"]) == set(result["baseline"]) == {"value", "low", "high", "n"}
    assert [(trial["status"], trial["error"]) for trial in result["trials"]] == [("finished", None)] * 3
    assert result["best"] in [trial["params"] for trial in result["trials"]]
    assert Path(result["policy"]).is_file()
    assert Path(result["report"]).is_file()


@pytest.mark.e2e
def test_json_is_alone_on_standard_output_whatever_the_environment_prints():
    done = steeple_command("train", write("e.yaml", quick(faulty("Chatty"))), "--json")

    result = json.loads(done.stdout)
    assert result["score"] == {"value": 10, "low": None, "high": None, "n": 1}
    expected_run = {"seed": 0, "status": "finished", "steps": 6144, "score": 10, "error": None}
    assert result["runs"][0].items() >= expected_run.items()
    assert "from Python" in done.stderr
    assert "from C" in done.stderr
    assert "\x1b" not in done.stderr


@pytest.mark.e2e
def test_the_same_experiment_gives_identical_files_in_another_process_on_other_cores():
    sizes = {"train": {"steps": 512, "seeds": 2}, "evaluate": {"episodes": 1, "every": 512}}
    file = write("e.yaml", quick("Pendulum-v1", policy__width=512, agent__batch_size=256, **sizes))
    policies_here = [run.policy.read_bytes() for run in steeple.train(file, out="here", progress=False).runs]

    # On one core, both seeds also share one warm worker.
    pinned_steeple = """
        import os, runpy
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        runpy.run_module("steeple", run_name="__main__")
    """
    script = write("pinned.py", pinned_steeple)
    output = subprocess.check_output([sys.executable, script, "train", file, "--out", "there", "--json"])
    policies_there = [Path(run["policy"]).read_bytes() for run in json.loads(output)["runs"]]

    assert policies_here == policies_there
    assert policies_here[0] != policies_here[1]


def test_bad_input_exits_with_2_and_writes_nothing():
    done = command_here("tune", write("e.yaml", "env: CartPole-v1\nagent: {gama: 1, n_steps: 0}"), "--json")

    assert done.returncode == 2
    assert "2 problems" in done.stderr
    locations = [(problem["file"], problem["line"]) for problem in json.loads(done.stdout)["problems"]]
    assert locations == [("e.yaml", 2), ("e.yaml", 2)]
    assert command_here("train", "absent.yaml").returncode == 2
    assert not Path("runs").exists()


def test_a_failed_run_exits_with_1_and_shows_only_the_users_traceback():
    file = write("e.yaml", quick(awkward("Treacherous"), env__args={"mode": "raise"}))
    done = command_here("train", file, "--json")

    assert done.returncode == 1
    assert json.loads(done.stdout)["runs"][0]["status"] == "failed"
    assert 'raise RuntimeError("the simulator gave up")' in done.stderr
    assert "src/steeple" not in done.stderr


def test_one_failed_seed_exits_with_1_and_is_not_hidden():
    fails_in_second_run = """
        from gymnasium.envs.classic_control import CartPoleEnv
        class Once(CartPoleEnv):
            built = 0
            def __init__(self):
                super().__init__()
                Once.built += 1
                assert Once.built < 20
    """
    write("once.py", fails_in_second_run)
    file = write("e.yaml", quick("once.py:Once", train={"steps": 1024, "seeds": 2}, runtime={"workers": 1}))
    done = command_here("train", file, "--json")

    result = json.loads(done.stdout)
    assert done.returncode == 1
    assert [run["status"] for run in result["runs"]] == ["finished", "failed"]
    assert "leaves out 1 of 2 seeds" in result["warnings"][0]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
@pytest.mark.e2e
def test_stopping_leaves_no_process_even_with_the_gil_held(stop, tmp_path):
    if stop == signal.SIGKILL and sys.platform != "linux":
        pytest.skip("Only Linux can end a stuck worker after its parent has been killed")

    # Each stuck worker leaves a file here, named after its own process id and that of a helper that it started.
    notes = tmp_path / "notes"
    notes.mkdir()
    experiment = quick(faulty("Stuck"), env__args={"notes": str(notes)}, agent__gamma="tune", runtime={"workers": 2})
    arguments = [*STEEPLE, "tune", write("e.yaml", experiment), "--out", "out", "--json"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as command:
        try:
            wait_until(lambda: len(list(notes.iterdir())) == 2)
        finally:
            command.send_signal(stop)
        output = command.stdout.read()

    pids = [int(pid) for note in notes.iterdir() for pid in note.name.split()]
    assert len(pids) == 4
    wait_until(lambda: all(map(is_gone, pids)))
    if stop != signal.SIGKILL:
        assert command.returncode == 130
        assert [trial["status"] for trial in json.loads(output)["trials"]] == ["interrupted"] * 2


def test_a_killed_search_continues_to_the_same_result():
    hangs_in_fourth_run = """
        import glob, os, time
        from gymnasium.envs.classic_control import CartPoleEnv
        class Held(CartPoleEnv):
            def reset(self, **options):
                if os.path.exists("hold") and len(glob.glob("a/runs/*/record.json")) == 3:
                    os.rename("hold", "held")
                    time.sleep(600)
                return super().reset(**options)
    """
    write("held.py", hangs_in_fourth_run)
    write("hold", "")
    experiment = quick(
        "held.py:Held",
        agent__learning_rate="tune",
        search={"method": "pso", "population": 4, "budget": 8, "confirm_seeds": 2},
        train__steps=512,
        evaluate__episodes=2,
        runtime__workers=1,
    )
    file = write("e.yaml", experiment)
    with subprocess.Popen([*STEEPLE, "tune", file, "--out", "a"]) as command:
        try:
            wait_until(Path("held").exists)
        finally:
            command.kill()

    resumed = steeple.tune(file, out="a", progress=False)
    uninterrupted = steeple.tune(file, out="b", progress=False)
    assert resumed.trials == uninterrupted.trials
    assert resumed.score == uninterrupted.score

    with contextlib.closing(sqlite3.connect("a/steeple.db")) as database:
        statuses = {status for (status,) in database.execute("SELECT status FROM steeple_jobs")}
    assert statuses == {"finished", "interrupted"}


def test_a_terminal_gets_a_live_display(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    if os.environ.get("TERM") in ("dumb", "unknown"):
        monkeypatch.delenv("TERM")

    # Its 48 updates take 50 ms each, which is long enough for an estimate of the time left.
    slow_callback = f"{INPUTS / 'finding_envs.py'}:dawdle"
    steeple.train(quick(awkward("Match"), train={"steps": 48 * 256, "envs": 8, "callback": slow_callback}))

    shown = sys.stderr.getvalue()
    assert "s left" in shown
    assert "━" in shown
    assert shown.rfind(SHOW_CURSOR) > shown.rfind(HIDE_CURSOR) >= 0, "the cursor was left hidden"
