"""Real explorers under each schedule, with the learner in this process."""

import os
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from steeple.agents.ppo.settings import PPO
from steeple.errors import InputError
from steeple.training.episodes.results import Evaluation
from steeple.training.metrics.log import LogPoint
from steeple.training.resume import advance_run
from steeple.training.seeds import SeedStream

from helpers import (
    CONTINUOUS,
    advance_to,
    awkward,
    faulty,
    new_run,
    probe,
    quick,
    same_weights,
    simulator,
    trained,
    wait_until,
)

pytestmark = pytest.mark.slow

SHORT = {"train__steps": 1280, "evaluate__episodes": 2, "evaluate__every": 640}
MAX_LAGS = {"sync": 0, "pipelined": 1, "async": 4}


def with_explorers(data, count, schedule="sync", **more):
    return data | {"runtime": {"explorers": count, "schedule": schedule, **more}}


def curve_of(run):
    return [event for event in run.history if isinstance(event, Evaluation)]


def pids_in_file_names(suffix):
    """Return the processes for which a `Witness` environment has left a file."""
    return {int(path.stem.split("@")[1]) for path in Path().glob(f"*{suffix}")}


SYNC_CASES = {
    "memory": quick(
        "CartPole-v1", policy__memory="gru", env__frame_stack=2, env__normalize=True, env__max_episode_steps=9, **SHORT
    ),
    "pixels": quick(
        probe("Picture"), "dqn", env__args={"shape": [7, 7]}, policy__cnn_features=8, env__frame_stack=2, **SHORT
    ),
    "short_first_rollout": quick("Pendulum-v1", "sac", train__steps=504, evaluate={"episodes": 1, "every": 252}),
    "global_generator_and_all_truncated": quick(awkward("GlobalRandom"), env__max_episode_steps=1, **SHORT),
}


@pytest.mark.parametrize("case", SYNC_CASES)
def test_one_explorer_in_sync_gives_the_run_in_one_process(case):
    local, local_score = trained(SYNC_CASES[case])
    distributed, distributed_score = trained(with_explorers(SYNC_CASES[case], 1))

    assert same_weights(distributed.policy, local.policy)
    assert curve_of(distributed) == curve_of(local)
    assert distributed_score == local_score
    assert distributed.warnings.messages == local.warnings.messages
    assert distributed.warnings.is_exact


def test_several_evaluators_give_the_episodes_and_the_traces_of_one():
    def scored(evaluators):
        data = quick("CartPole-v1", **SHORT | {"evaluate__curve_episodes": 2})
        with new_run(with_explorers(data, 1, evaluators=evaluators)) as run:
            run.start()
            run.train(lambda _: True)
            traces = []
            test = run.evaluate(SeedStream.TEST, 7, traces)
        return curve_of(run), test, [(trace.seed, trace.reward) for trace in traces]

    assert scored(evaluators=3) == scored(evaluators=1)


@pytest.mark.parametrize(
    ("algorithm", "schedule"),
    [("ppo", "pipelined"), ("a2c", "sync"), *((name, "async") for name in ("ppo", "impala", "dqn", "sac", "td3"))],
)
def test_every_algorithm_finds_the_known_values(algorithm, schedule):
    """The time-limit probe: its answer is wrong if a part's last observations end up beside another's steps."""
    is_off_policy = algorithm in ("dqn", *CONTINUOUS)
    steps = 6144 if is_off_policy else 12288
    args = {"continuous": algorithm in CONTINUOUS}
    data = quick(
        probe("Promotion"), algorithm, env__args=args, env__max_episode_steps=2, agent__gamma=0.8, train__steps=steps
    )
    run, _ = trained(with_explorers(data, 2, schedule))

    assert run.policy.value([[0], [1]]) == pytest.approx([4, 5], abs=0.3)
    assert run.steps == steps
    assert run.warnings.is_exact == (schedule != "async")
    assert run.runtime_metrics()["max_policy_lag"] <= MAX_LAGS[schedule]
    if is_off_policy:  # 8 updates for every 32 steps after the first 96
        assert run.gradient_updates == (steps - 96) // 4


@pytest.mark.parametrize(
    "data",
    [
        with_explorers(quick("LunarLander-v3", env__normalize=True, **SHORT | {"train__steps": 2048}), 3, "pipelined"),
        with_explorers(quick("CartPole-v1", "dqn", agent__prioritized_replay=True, agent__n_steps=3, **SHORT), 2),
    ],
    ids=["pipelined", "sync"],
)
def test_a_fixed_schedule_repeats_bit_for_bit_even_across_a_stop(data):
    folder = Path("checkpoints")
    stop_step = 0.8 * data["train"]["steps"]
    whole, _ = trained(data)
    with new_run(data | {"train": data["train"] | {"checkpoint_seconds": 0}}) as stopped:
        advance_run(stopped, 10**9, folder, save_last=True, on_event=lambda _: stopped.steps <= stop_step)
    with new_run(data) as resumed:
        advance_run(resumed, 10**9, folder, save_last=True)

    assert resumed.phase_seconds["resuming"] > 0
    assert same_weights(resumed.policy, whole.policy)
    assert curve_of(resumed) == curve_of(whole)
    assert resumed.warnings.is_exact
    assert resumed.warnings.messages == []


def test_a_pipelined_ppo_learns_against_the_policy_that_acted(monkeypatch):
    policies = []
    rollouts = []
    update = PPO.update

    def record_update(self, network, state, rollout, context):
        policies.append(run.policy)
        rollouts.append(rollout)
        return update(self, network, state, rollout, context)

    def log_probs(policy, rollout):
        return policy.log_prob(rollout.observation.reshape(-1, 4), rollout.choice.ravel())

    monkeypatch.setattr(PPO, "update", record_update)
    with new_run(with_explorers(quick("CartPole-v1", **SHORT), 2, "pipelined")) as run:
        run.start()
        advance_to(run, 1280)

    assert len(rollouts) == 5
    for (previous, present), rollout in zip(pairwise(policies), rollouts[1:], strict=True):
        np.testing.assert_allclose(rollout.log_prob.ravel(), log_probs(previous, rollout), atol=1e-5)
        assert np.abs(rollout.log_prob.ravel() - log_probs(present, rollout)).max() > 1e-3
    first_observations = rollouts[0].observation[0]
    assert len(np.unique(first_observations, axis=0)) == 8, "two explorers had the same seeds"


def test_a_prioritised_sharded_replay_learns_and_repeats():
    agent = {"agent__prioritized_replay": True, "agent__buffer_size": 1000}
    data = quick(awkward("Match"), "dqn", env__normalize=True, train__steps=3072, **agent)
    first, score = trained(with_explorers(data, 2, "pipelined", replay="sharded"))
    second, _ = trained(with_explorers(data, 2, "pipelined", replay="sharded"))

    assert score == 10
    assert first.gradient_updates == (3072 - 96) // 4
    assert first._state.replay is None, "the learner keeps no buffer of its own"
    assert same_weights(first.policy, second.policy)
    assert 300 < first.runtime_metrics()["replay_age"] < 700


def test_scoring_does_not_hold_training_up():
    gate = Path("gate").absolute()
    with new_run(with_explorers(quick(simulator("Gated"), evaluate__env_args={"gate": str(gate)}), 1)) as run:
        run.start()
        advance_to(run, 6144 - 256)
        assert curve_of(run) == []
        assert len(run.state()["scorer"]) == 9

        gate.touch()
        run.iterate()
        assert len(curve_of(run)) == 10
        assert run.evaluate(SeedStream.TEST, 2).score == 10


def test_a_callback_reaches_the_explorers_environments():
    """The callback makes every step pay 2, and reports how many environments each process has."""
    data = quick(simulator("Bonus"), train__callback=simulator("raise_the_bonus"), train__envs=5, **SHORT)
    run, score = trained(with_explorers(data, 2, "pipelined"))
    metrics = [event for event in run.history if isinstance(event, LogPoint)][-1].metrics

    assert metrics["episode_return"] == 20
    assert score == 0, "the scoring environments are left alone"
    assert [metrics[name] for name in ("learner", "explorer_0", "explorer_1")] == [0, 2, 3]
    assert metrics["policy_lag"] == 1


def test_explorers_need_no_jax_and_close_their_environments():
    with new_run(with_explorers(quick(simulator("Witness"), env__args={"notes": "."}), 2)) as run:
        run.start()
        advance_to(run, 4000)
        pids = wait_until(lambda: pids_in_file_names(".pid"))
        assert len(pids - {os.getpid()}) == 2
        assert not any("jaxlib" in Path(f"/proc/{pid}/maps").read_text() for pid in pids)
    assert pids_in_file_names(".closed") == pids


def test_a_refusal_in_the_evaluator_ends_the_run():
    data = quick(faulty("Widening"), evaluate__env_args={"width": 4}, **SHORT)
    with pytest.raises(InputError) as refusal:
        trained(with_explorers(data, 1))
    assert refusal.value.kind == "spaces_differ"
