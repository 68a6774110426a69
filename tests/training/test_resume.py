"""A run that is stopped and resumed ends as one that never was, or says that it does not."""

import json
import subprocess
from pathlib import Path

import pytest

import steeple
from steeple.training.checkpoint import checkpoint_steps, list_checkpoints
from steeple.training.episodes.results import Evaluation
from steeple.training.resume import advance_run

from helpers import (
    STEEPLE,
    awkward,
    everyday,
    mixed,
    new_run,
    probe,
    quick,
    same_weights,
    trained,
    wait_until,
    with_goals,
    write,
)

pytestmark = pytest.mark.slow

FOLDER = Path("checkpoints")
TOTAL_STEPS = 1280
SHORT = {"train__steps": TOTAL_STEPS, "evaluate__episodes": 2, "evaluate__every": 640}
WEARING = SHORT | {"env__max_episode_steps": 50}

EXACT_CASES = {
    "ppo": quick("LunarLander-v3", env__normalize=True, agent__learning_rate="lin_0.003", **SHORT),
    "ppo-memory": quick("CartPole-v1", policy__memory="gru", env__frame_stack=2, **SHORT),
    "ppo-masks": quick(probe("Doors"), env__action_mask=True, **SHORT),
    "a2c": quick("Pendulum-v1", "a2c", **SHORT),
    "impala": quick("CartPole-v1", "impala", **SHORT),
    "dqn": quick(
        "CartPole-v1", "dqn", agent__prioritized_replay=True, agent__n_steps=3, agent__buffer_size=500, **SHORT
    ),
    "dqn-pixels": quick(
        probe("Picture"), "dqn", env__frame_stack=2, env__args={"shape": [7, 7]}, policy__cnn_features=8, **SHORT
    ),
    "sac": quick("Pendulum-v1", "sac", agent__ent_coef="auto", env__normalize=True, **SHORT),
    "sac-sde": quick("Pendulum-v1", "sac", agent__use_sde=True, agent__use_sde_at_warmup=True, **SHORT),
    "crossq": quick("Pendulum-v1", "crossq", agent__policy_delay=3, env__normalize=True, **SHORT),
    "td3": quick("Pendulum-v1", "td3", agent__policy_delay=3, **SHORT),
    "td3-drifting-noise": quick("Pendulum-v1", "td3", agent__action_noise_type="ornstein-uhlenbeck", **SHORT),
    "mixed-actions": quick(mixed("Workshop"), env__action_mask=True, env__normalize=True, **SHORT),
    "constraints": quick(
        everyday("Speed"), agent__constrained=True, metrics={"energy": "mean"}, require={"energy": "< 0.2"}, **SHORT
    ),
    "demonstrations": quick(
        everyday("Inventory"),
        env__normalize=True,
        train__demonstrations=everyday("base_stock"),
        train__critic_warmup_steps=700,
        **SHORT,
    ),
    "hindsight": quick(
        with_goals("BitFlipping"), "dqn", agent__replay_buffer_class="HerReplayBuffer", agent__buffer_size=500, **SHORT
    ),
    "objectives": quick(
        everyday("Speed"), metrics={"energy": "max"}, evaluate__objective=["return", "energy"], **SHORT
    ),
    "get_state": quick(probe("KeptWear"), **WEARING),
    "get_state-wrapped": quick(probe("KeptWear"), env__wrappers=[{"id": "FlattenObservation"}], **WEARING),
}
STACKING_WRAPPER = {"id": "FrameStackObservation", "args": {"stack_size": 2}}
APPROXIMATE_CASES = {
    "state_across_episodes": quick(probe("Wear"), **WEARING),
    "with_replay": quick(probe("Wear"), "dqn", **WEARING),
    "global_generator": quick(awkward("GlobalRandom"), **SHORT),
    "not_reseeded": quick("CartPole-v1", env__reseed=False, **SHORT),
    "wrapper_that_remembers": quick(probe("KeptWear"), env__wrappers=[STACKING_WRAPPER], **WEARING),
    "rewards_only": quick(probe("Boredom"), **WEARING),
}


def train_in_parts(data, stops=(500, 1000)):
    """Stop a run at each of these steps and resume it from its checkpoint. Returns the run that finishes."""
    for until in (*stops, 10**9):
        with new_run(data) as run:
            advance_run(run, until, FOLDER, save_last=True)
    return run


def evaluations_in(history):
    return [event for event in history if isinstance(event, Evaluation)]


def record_of(result):
    return json.loads(result.policy.with_name("record.json").read_text())


def warning_kinds(run):
    return {run.warnings.kind_of(message) for message in run.warnings.messages}


@pytest.mark.parametrize("case", EXACT_CASES)
def test_a_resumed_run_ends_with_the_same_weights_and_one_continuous_curve(case):
    resumed = train_in_parts(EXACT_CASES[case])
    whole, _ = trained(EXACT_CASES[case])

    assert same_weights(resumed.policy, whole.policy)
    assert resumed.gradient_updates == whole.gradient_updates
    assert resumed.warnings.is_exact
    assert resumed.warnings.messages == []

    usual_events = [(type(event), event.step) for event in whole.history]
    history = [event for event in resumed.history if (type(event), event.step) in usual_events]
    assert len(resumed.history) - len(history) <= 2, "a run is also scored where it stops"
    assert [(type(event), event.step) for event in history] == usual_events
    if not case.startswith("get_state"):  # Their scoring environments wear too, and are not part of a checkpoint.
        assert evaluations_in(history) == evaluations_in(whole.history)


@pytest.mark.parametrize("case", APPROXIMATE_CASES)
def test_what_cannot_be_replayed_goes_on_and_is_marked_approximate(case):
    run = train_in_parts(APPROXIMATE_CASES[case])
    assert run.steps == TOTAL_STEPS
    assert not run.warnings.is_exact
    assert warning_kinds(run) == {"approximate_resume"}


def test_an_episode_too_long_to_log_is_marked_approximate(monkeypatch):
    monkeypatch.setattr("steeple.envs.env_list.MAX_REPLAYED_STEPS", 64)
    run = train_in_parts(EXACT_CASES["a2c"])
    assert warning_kinds(run) == {"approximate_resume"}


def test_a_run_goes_on_from_the_checkpoint_before_a_damaged_one():
    data = quick("CartPole-v1", **SHORT)
    for until in (256, 512):
        with new_run(data) as run:
            advance_run(run, until, FOLDER, save_last=True)
    newest = list_checkpoints(FOLDER)[0]
    newest.write_bytes(newest.read_bytes()[:-99])

    run = train_in_parts(data, stops=())
    ((warning, kind),) = run.warnings.with_kinds()
    assert kind == "damaged_checkpoint"
    assert newest.name in warning
    assert "the one before it" in warning
    assert same_weights(run.policy, trained(data)[0].policy)


@pytest.mark.e2e
def test_killed_again_and_again_a_run_ends_as_one_never_interrupted():
    """DQN has the most to save. That each algorithm's state comes back whole is tested above."""
    total_steps = 8192
    path = write("experiment.yaml", quick("CartPole-v1", "dqn", train__steps=total_steps, evaluate__episodes=1))

    def saved_step():
        folders = Path("killed").glob("runs/*/checkpoints")
        return max((step for folder in folders for step in checkpoint_steps(folder)), default=0)

    for share in (0.1, 0.3):
        goal = max(saved_step() + 1, share * total_steps)
        with subprocess.Popen([*STEEPLE, "train", path, "--out=killed", "--set=train.checkpoint_seconds=0"]) as command:
            wait_until(lambda goal=goal: saved_step() >= goal or command.poll() is not None)
            command.kill()
    assert saved_step() < total_steps, "the run ended before it could be killed"

    resumed = steeple.train(path, out="killed", progress=False)
    whole = steeple.train(path, out="whole", progress=False)
    assert resumed.policy.read_bytes() == whole.policy.read_bytes()

    record = record_of(resumed)
    expected = record_of(whole)
    assert [job["status"] for job in record["jobs"]] == ["interrupted", "interrupted", "finished"]
    assert record["exact"]
    assert record["evaluations"] == expected["evaluations"]
    assert [point["step"] for point in record["log"]] == [point["step"] for point in expected["log"]]


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
@pytest.mark.e2e
def test_raising_the_steps_extends_a_run_and_lowering_them_is_refused(algorithm):
    def train(out, steps):
        data = quick("Pendulum-v1", algorithm, train__steps=steps, evaluate={"episodes": 1, "every": 256})
        return steeple.train(data, out=out, progress=False)

    first = train("extended", 512)
    extended = train("extended", 1024)
    assert extended.runs[0].id == first.runs[0].id
    assert extended.runs[0].steps == 1024
    assert [point["step"] for point in record_of(extended)["evaluations"]] == [256, 512, 768, 1024, 1024]
    assert extended.policy.read_bytes() == train("fresh", 1024).policy.read_bytes()

    with pytest.raises(steeple.InputError, match=r"train\.steps.*1024.*768"):
        train("extended", 768)
