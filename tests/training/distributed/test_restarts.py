"""Explorers, evaluators, learners and commands that die or hang."""

import gc
import json
import os
import shutil
import signal
import subprocess
import time
import weakref
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import steeple
from steeple.errors import EnvFault
from steeple.training.episodes.results import Evaluation

from helpers import STEEPLE, advance_to, family_of, is_gone, new_run, quick, simulator, trained, wait_until, write

pytestmark = pytest.mark.e2e


def with_mishap(how, runtime, **env_args):
    """An experiment with two explorers, in which something goes wrong at an environment's 300th step."""
    data = quick(simulator("Mishap"), env__args={"notes": ".", "how": how, **env_args}, evaluate__curve_episodes=1)
    return data | {"runtime": {"explorers": 2, **runtime}}


def with_witness(algorithm, schedule, steps, **changes):
    """An experiment with two slow explorers, which leave their process ids in the names of files."""
    env_args = {"notes": ".", "pause": 0.001}
    data = quick(
        simulator("Witness"),
        algorithm,
        env__args=env_args,
        evaluate__env_args={"pause": -1},
        train__steps=steps,
        **changes,
    )
    return data | {"runtime": {"explorers": 2, "schedule": schedule, "max_restarts": 1000}}


def live_explorer_pids():
    pids = [int(path.stem.split("@")[1]) for path in Path().glob("*.pid")]
    return [pid for pid in pids if not is_gone(pid)]


@contextmanager
def train_command(data):
    """Start `steeple train` on an experiment, with its results in the folder `out`."""
    command = [*STEEPLE, "train", write("experiment.yaml", data), "--out", "out", "--json"]
    with (
        Path("errors.txt").open("w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def record_beside(policy_path):
    return json.loads(Path(policy_path).with_name("record.json").read_text())


def shared_memory_inodes(processes):
    inodes = set()
    for process in processes:
        mappings = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
        inodes |= {line.split()[4] for line in mappings if "/dev/shm" in line}
    return inodes


@pytest.mark.parametrize(
    ("how", "schedule", "details", "seconds_to_notice"),
    [
        ("crash", "sync", ["SIGSEGV", "in crash"], 5),
        ("hang", "pipelined", ["2 s (runtime.step_timeout)", "in hang"], 7),
        ("quit", "async", ["status 3"], 5),
        ("throw", "pipelined", ["ConnectionError", "in throw"], 5),
    ],
)
def test_a_lost_explorer_is_reported_in_time_and_replaced(how, schedule, details, seconds_to_notice):
    warning_times = []
    with new_run(with_mishap(how, {"schedule": schedule, "step_timeout": 2})) as run:
        warn = run.warnings.warn

        def warn_and_note_time(*args, **kwargs):
            warning_times.append(time.time())
            warn(*args, **kwargs)

        run.warnings.warn = warn_and_note_time
        run.start()
        advance_to(run, 6144)

    ((warning, kind),) = run.warnings.with_kinds()
    assert kind == "explorer_restarted"
    assert [detail for detail in [*details, "1 of at most 10"] if detail not in warning] == []
    assert warning_times[0] - Path("0.mishap").stat().st_mtime < seconds_to_notice
    assert not run.warnings.is_exact
    assert run.steps == 6144
    assert run.runtime_metrics()["restarts"] == 1
    assert run.history[-1].score == 10


@pytest.mark.parametrize(
    ("data", "pattern"),
    [
        (with_mishap("quit", {"max_restarts": 1}, times=99), r"1 restart.*runtime\.max_restarts.*status 3"),
        (with_mishap("quit", {"explorers": 1}, times=99, after=31), "nothing.*4 restarts"),
        (with_mishap("nan", {}), "reward is nan"),
    ],
    ids=["too_often", "hopeless", "a_bug"],
)
def test_restarts_are_bounded_and_hide_no_bug(data, pattern):
    processes_before = set(family_of(os.getpid()))
    with pytest.raises(EnvFault, match=pattern):
        trained(data)
    assert set(family_of(os.getpid())) <= processes_before


def test_a_lost_evaluator_costs_no_point_and_no_exactness():
    data = with_mishap("crash", {"explorers": 1}, after=10**9)
    data["evaluate"]["env_args"] = {"after": 25}
    run, score = trained(data)

    (warning,) = run.warnings.messages
    assert warning.startswith("The evaluator")
    assert "SIGSEGV" in warning
    assert sum(isinstance(event, Evaluation) for event in run.history) == 10
    assert score == 10
    assert run.warnings.is_exact


def test_a_successor_that_cannot_be_built_at_once_is_tried_again():
    data = with_mishap("quit", {"explorers": 1})
    data["env"]["id"] = simulator("Licensed")
    run, score = trained(data)

    _, second_warning = run.warnings.messages
    assert "could not be built" in second_warning
    assert score == 10


def test_a_warm_worker_keeps_nothing_of_its_last_run():
    """At the start of each run, the callback writes how many files are open and how much shared memory is mapped."""
    callback = simulator("count_what_is_open")
    data = quick("CartPole-v1", "dqn", train__callback=callback, train__steps=256, train__seeds=3, evaluate__episodes=1)
    steeple.train(data | {"runtime": {"explorers": 1, "workers": 1, "replay": "sharded"}}, progress=False)

    _, second, third = (line.split() for line in Path("open.txt").read_text().splitlines())
    _, num_mappings = second
    assert second == third
    assert num_mappings == "0"


@pytest.mark.parametrize(
    ("algorithm", "schedule", "gradient_updates"),
    [("ppo", "pipelined", 27 * 4 * 4 + 3 * 4), ("dqn", "async", (222 - 3) * 8)],
)
def test_with_explorers_killed_again_and_again_a_run_learns_and_counts_exactly(algorithm, schedule, gradient_updates):
    num_kills = 0
    with new_run(with_witness(algorithm, schedule, 7096, env__frame_stack=2)) as run:
        run.start()
        while run.steps < run.until:
            run.iterate()
            victims = live_explorer_pids()
            if victims and run.steps < run.until - 1000:  # A later loss might not be noticed before the end.
                with suppress(ProcessLookupError):
                    os.kill(victims[0], signal.SIGKILL)
                    num_kills += 1
                wait_until(lambda victim=victims[0]: is_gone(victim))

    assert run.steps == 7096
    assert run.gradient_updates == gradient_updates
    assert run.history[-1].score == 10
    assert 2 <= run.runtime_metrics()["restarts"] <= num_kills
    assert all("SIGKILL" in warning for warning in run.warnings.messages)


@pytest.mark.parametrize("victim", ["command", "learner"])
def test_after_a_sigkill_nothing_is_left_and_the_run_resumes_to_the_same_weights(victim):
    data = with_witness("ppo", "pipelined", 3072, train__checkpoint_seconds=0.1, train__envs=4)
    with train_command(data) as process:
        wait_until(lambda: len(live_explorer_pids()) == 2 and list(Path("out").glob("runs/*/checkpoints/step*")))
        workers = family_of(process.pid)
        descendants = psutil.Process(process.pid).children(recursive=True)
        inodes = shared_memory_inodes(workers)
        assert len(workers) == 4, "a learner, two explorers and an evaluator"
        assert len(inodes) == 3, "each explorer's slots, and the weights"

        os.kill(process.pid if victim == "command" else workers[0].pid, signal.SIGKILL)
        wait_until(lambda: all(is_gone(worker.pid) for worker in workers), 5)
    wait_until(lambda: all(is_gone(descendant.pid) for descendant in descendants), 5)
    assert not inodes & {str(path.stat().st_ino) for path in Path("/dev/shm").iterdir()}

    resumed = steeple.train("experiment.yaml", out="out", progress=False)
    record = record_beside(resumed.policy)
    assert record["exact"]
    assert record["usage"]["phase_seconds"]["resuming"] > 0

    data["env"]["args"]["pause"] = 0
    assert resumed.policy.read_bytes() == steeple.train(data, out="whole", progress=False).policy.read_bytes()


@pytest.mark.parametrize("command", ["check", "train"])
def test_a_small_dev_shm_is_refused_beforehand(command):
    script = 'mount -t tmpfs -o size=1m none /dev/shm && exec "$@"'
    with_small_shm = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-"]
    if not shutil.which("unshare") or subprocess.run([*with_small_shm, "true"], capture_output=True).returncode:
        pytest.skip("needs unshare, and permission to make a mount namespace")

    path = write("experiment.yaml", quick("CartPole-v1", agent__n_steps=8192, train__steps=10**6, runtime__explorers=2))
    refused = subprocess.run([*with_small_shm, *STEEPLE, command, path], capture_output=True, text=True)
    assert refused.returncode == 2
    assert [part for part in ("1.0 MiB free", "--shm-size", "agent.n_steps") if part not in refused.stderr] == []


def test_a_finished_run_gives_its_memory_back_without_the_garbage_collector():
    gc.disable()
    try:
        reference = weakref.ref(trained(quick("CartPole-v1", "dqn", train__steps=256, runtime__explorers=1))[0])
        assert reference() is None
    finally:
        gc.enable()
