"""Rollouts, restarts and approvals through the real `steeple serve`."""

import itertools
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from crossing import TOKEN, Client, actions_logged, policy_file, register, serving, status
from helpers import wait_until
from inputs.release_envs import Crossing

pytestmark = pytest.mark.e2e

MODEL = "/v2/models/crossing"
CONTROL = "/control/crossing"


def inference_body(observation, episode):
    tensor = {"name": "observation", "shape": [1, 2], "datatype": "FP32", "data": list(map(float, observation))}
    return {"inputs": [tensor], "parameters": {"episode": episode}}


def ask_successfully(server, path, body=None, token=None):
    status_code, reply = server.ask(path, body, token)
    assert status_code == 200, reply
    return reply


def infer(server, observation, episode):
    return ask_successfully(server, f"{MODEL}/infer", inference_body(observation, episode))


def play_episode(server, seed):
    """Play on a street that is more dangerous than the simulator's, and return the versions that acted."""
    env = Crossing(danger=0.6)
    observation, _ = env.reset(seed=seed)
    versions = set()
    done = False
    while not done:
        reply = infer(server, observation, episode=seed)
        versions.add(int(reply["model_version"]))
        observation, reward, done, _, info = env.step(reply["outputs"][0]["data"][0])
        feedback = {"episode": seed, "reward": reward, "terminated": done, "info": info}
        ask_successfully(server, f"{MODEL}/feedback", feedback)
    return versions


def test_a_bad_candidate_is_withdrawn_within_its_window_and_a_good_one_promoted_with_no_failed_request():
    section = {
        "rollout": [
            {"stage": "shadow", "episodes": 10},
            {"share": "25%", "episodes": 20},
            {"share": "50%", "episodes": 20},
        ],
        "monitor": {"rules": {"collision": {"require": "< 15%", "window": 50}}},
    }
    register(0.4)
    stop = threading.Event()
    seeds = itertools.count(1)
    played = []

    def keep_playing():
        while not stop.wait(0.02):
            played.append(play_episode(server, next(seeds)))

    def wait_while_playing(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, "waited in vain"
            stop.wait(0.25)
            for caller in callers:
                assert not caller.done(), caller.exception()

    with serving("crossing") as server, ThreadPoolExecutor(2) as threads:
        callers = [threads.submit(keep_playing) for _ in range(2)]
        try:
            register(0.79, **section)
            wait_while_playing(lambda: ("withdrew", 2) in actions_logged())
            register(0.58, **section)
            wait_while_playing(lambda: played[-20:] == [{3}] * 20 and status().champion == 3)
        finally:
            stop.set()
        for caller in callers:
            caller.result()
        metrics = ask_successfully(server, "/metrics")
        assert ask_successfully(server, MODEL)["versions"] == ["3"]

    assert server.process.wait() == 0
    assert 0 < sum(2 in versions for versions in played) <= 50
    assert all(len(versions) == 1 or versions == {1, 2} for versions in played)  # Only a withdrawal splits an episode.
    request_counters = [line.split()[0] for line in metrics.splitlines() if line.startswith("steeple_requests")]
    assert request_counters == ['steeple_requests_total{status="200"}']
    assert "withdrew version 2. From the canary 25%" in server.log.read_text()
    assert actions_logged()[-4:] == [("advanced", 3)] * 3 + [("promoted", 3)]


def test_a_killed_server_goes_on_with_its_stage_and_is_controlled_with_the_token():
    register(0.4)
    register(0.58, rollout=[{"share": "50%", "episodes": 500}])
    with serving("crossing") as server:
        played = [play_episode(server, seed) for seed in range(1, 21)]
        canary_count = played.count({2})
        wait_until(lambda: status().checks[0].value == canary_count)
        assert server.ask(CONTROL, token=TOKEN)[0] == 403
        server.process.send_signal(signal.SIGKILL)

    with serving("crossing", STEEPLE_TOKEN=TOKEN) as server:
        assert [play_episode(server, seed) for seed in range(1, 21)] == played
        assert ask_successfully(server, CONTROL, token=TOKEN)["checks"][0]["value"] == 2 * canary_count
        assert server.ask(f"{CONTROL}/approve", {"by": "ops"}, TOKEN)[0] == 400

        # An episode that asks for the champion by number keeps that version through a promotion, until it ends.
        pinned_request = inference_body([0, 0], episode="pinned")
        ask_successfully(server, f"{MODEL}/versions/1/infer", pinned_request)
        approval = {"by": "ops", "override": True, "why": "seen enough"}
        assert ask_successfully(server, f"{CONTROL}/approve", approval, TOKEN)["champion"] == 2
        assert play_episode(server, 100) == {2}
        assert ask_successfully(server, f"{MODEL}/versions/1/infer", pinned_request)["model_version"] == "1"
        ask_successfully(server, f"{MODEL}/versions/1/feedback", {"episode": "pinned", "truncated": True})
        assert server.ask(f"{MODEL}/versions/1/infer", pinned_request)[0] == 404

        assert ask_successfully(server, f"{CONTROL}/rollback", {"by": "ops"}, TOKEN)["champion"] == 1
        assert play_episode(server, 101) == {1}


def test_a_high_risk_action_waits_for_a_person_while_other_requests_go_on():
    register(0.95, filter="wary", fallback="wait", approval_seconds=60)
    replies = []
    with serving("crossing", STEEPLE_TOKEN=TOKEN) as server, ThreadPoolExecutor(1) as threads:
        for approve in (True, False):
            waiting_reply = threads.submit(infer, server, [0.75, 0], "risky")
            (action,) = wait_until(lambda: ask_successfully(server, f"{CONTROL}/actions", token=TOKEN)["actions"])
            assert (action["observation"], action["action"], action["reason"]) == ([0.75, 0], 1, "heavy traffic")
            assert infer(server, [0.1, 0], "other")["outputs"][0]["data"] == [1]

            ask_successfully(server, f"{CONTROL}/actions/{action['id']}", {"by": "foreman", "approve": approve}, TOKEN)
            replies.append(waiting_reply.result())

        register(0.95, filter="wary", fallback="wait", approval_seconds=0.1)
        assert ask_successfully(server, CONTROL, token=TOKEN)["champion"] == 2
        replies.append(infer(server, [0.75, 0], "unanswered"))

    outcomes = [(reply["outputs"][0]["data"], reply["parameters"]["intervention"]) for reply in replies]
    assert outcomes == [([1], "approved"), ([0], "high_risk"), ([0], "high_risk")]
    assert [event.get("by") for event in status().interventions] == ["foreman", "foreman", None]


def test_it_serves_from_a_notebooks_running_loop_until_that_is_interrupted():
    script = f"""
import asyncio, steeple
async def cell():
    steeple.serve({str(policy_file(0.7))!r}, port=0)
asyncio.new_event_loop().run_until_complete(cell())
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True) as kernel:
        try:
            start_line = next(line for line in kernel.stderr if "http://" in line)
            ask_successfully(Client(re.search(r"http://([^/]+)", start_line)[1]), "/v2/health/live")
        finally:
            kernel.send_signal(signal.SIGINT)
        assert kernel.wait(30) == 0
