"""Training on batched simulators: what is learnt, resuming, and explorers."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from steeple.agents.learning.on_policy import estimate_rollout
from steeple.agents.learning.train_state import split_into_blocks
from steeple.envs.simulators.simulator_batch import WAVE_SIZE
from steeple.envs.traits.lookup import traits_of
from steeple.training.collection.compiled_policy import CompiledPolicy, is_worth_compiling
from steeple.training.episodes.scorers import EpisodeScorer
from steeple.training.resume import advance_run

from helpers import batched, load, new_run, quick, same_weights, trained
from inputs.batches import MODES, SIMULATORS

pytestmark = pytest.mark.slow

PROBING = {"env__vector": True, "agent__gamma": 0.8, "train__steps": 12288}


def on_simulator(name, algorithm="ppo", args=None, **changes):
    creator, own_args = SIMULATORS[name]
    return quick(batched(creator), algorithm, env__args=own_args | (args or {}), **{"env__vector": True} | changes)


@pytest.mark.parametrize(
    ("name", "algorithm"), [*((name, "ppo") for name in SIMULATORS), *((f"vector-{mode}", "dqn") for mode in MODES)]
)
def test_the_time_limit_probe_has_its_closed_form_values(name, algorithm):
    """The states are worth 0.8 / 0.2 and 1 / 0.2. Bootstrapping from the next episode would give 2.2 and 2.8."""
    run, score = trained(on_simulator(name, algorithm, {"game": "Promotion"}, **PROBING))

    assert run.policy.value([[0, 0, 0], [1, 0, 0]]) == pytest.approx([4, 5], abs=0.3)
    assert score == 1


@pytest.mark.parametrize("mode", MODES)
def test_the_probe_has_the_same_values_under_a_time_limit_that_steeple_applies(mode):
    args = {"game": "Promotion", "has_time_limit": False}
    run, score = trained(on_simulator(f"vector-{mode}", args=args, env__max_episode_steps=2, **PROBING))

    assert run.policy.value([[0, 0, 0], [1, 0, 0]]) == pytest.approx([4, 5], abs=0.3)
    assert score == 1


@pytest.mark.parametrize(
    ("env_id", "observation", "wage"),
    [
        ("CartPole-v1", [0, 0, 0, 0], 1),
        ("envpool:MountainCar-v0", [-0.5, 0], -1),
        ("gymnax:MountainCar-v0", [-0.5, 0], -1),
    ],
)
def test_a_librarys_own_task_is_worth_its_endless_wage_under_a_short_time_limit(env_id, observation, wage):
    run, score = trained(quick(env_id, env__max_episode_steps=2, **PROBING))

    assert run.policy.value(observation) == pytest.approx(5 * wage, abs=0.3)
    assert score == 2 * wage


@pytest.mark.parametrize("name", ["vector-NextStep", "vector-SameStep"])
def test_a_policy_with_memory_and_stacked_frames_learns_the_game(name):
    run, score = trained(on_simulator(name, policy__memory="gru", env__frame_stack=2, evaluate__episodes=40))
    assert score == pytest.approx(3.8, abs=0.6)
    assert run.warnings.messages == []


def train_in_parts(data):
    for until in (500, 1000, 10**9):
        with new_run(data) as run:
            advance_run(run, until, Path("checkpoints"), save_last=True)
    return run


@pytest.mark.parametrize(
    "data",
    [
        *(on_simulator(f"vector-{mode}") for mode in MODES),
        on_simulator("vector-NextStep", "dqn", {"has_time_limit": False}, env__max_episode_steps=3),
        quick("CartPole-v1", env__vector=True, env__normalize=True),
        quick("gymnax:CartPole-v1", env__vector=True),
        quick(batched("JaxDrift"), env__vector=True),
    ],
    ids=[*MODES, "own_limit", "gymnasium", "gymnax", "jax_state_changes_type"],
)
def test_a_simulator_that_can_be_saved_resumes_exactly(data):
    data["train"]["steps"] = 1280
    resumed = train_in_parts(data)

    assert same_weights(resumed.policy, trained(data)[0].policy)
    assert resumed.warnings.is_exact


def test_a_simulator_that_cannot_be_saved_says_so_and_does_not_replay_its_first_episodes():
    data = quick("envpool:CartPole-v1", env__vector=True, train__steps=1280)
    seeds = []
    for until in (500, 1000):
        with new_run(data) as run:
            advance_run(run, until, Path("checkpoints"), save_last=True)
            seeds.append(set(run._local_batches[0].simulator.seeds))

    assert not run.warnings.is_exact
    assert "state cannot be saved" in run.warnings.messages[0]
    assert seeds[0].isdisjoint(seeds[1])


@pytest.mark.parametrize("changes", [{}, {"policy__memory": "gru", "env__normalize": True}], ids=["plain", "memory"])
def test_compiled_acting_is_the_policys_own(changes):
    run, _ = trained(on_simulator("vector-NextStep", train__envs=512, train__steps=16_384, **changes))
    policy = run.policy
    rows = np.random.default_rng(0).normal(size=(512, policy.network.inputs.size)).astype(np.float32)
    compiled_rows = rows.copy()

    assert is_worth_compiling(policy.network, 512)
    np.testing.assert_allclose(CompiledPolicy.of(policy).forward(compiled_rows), policy.forward(rows), atol=1e-5)
    np.testing.assert_allclose(compiled_rows, rows, atol=1e-5)


@pytest.mark.parametrize(
    "changes",
    [{"train__envs": 4}, {"train__envs": 32, "policy__memory": "gru", "env__frame_stack": 2}],
    ids=["numpy", "compiled_with_memory"],
)
def test_the_values_that_acting_has_left_are_those_that_the_update_would_compute(changes):
    with new_run(quick(batched("PictureVector"), env__vector=True, **changes)) as run:
        run.start()
        run.iterate()
        rollout = run._source.collect(run.policy, {}, run._context(), 12, {}).rollout
    estimate = partial(estimate_rollout, run.policy.network, split_into_blocks(run.policy.network, run._weights))

    assert rollout.truncated.any()
    assert not rollout.valid.all()
    assert rollout.value.std() > 0.01
    np.testing.assert_allclose(estimate(rollout)[:2], estimate(replace(rollout, value=None))[:2], atol=1e-4)


def test_a_simulator_that_ignores_its_seeds_is_still_scored_in_waves():
    experiment = load({"env": batched("UnseededVector")})
    scorer = EpisodeScorer(experiment.settings, experiment.code, seed=0, training_spaces=None)

    assert traits_of(experiment.settings.env_config(experiment.code, scoring=True)).episode_order == "chance"
    assert scorer.envs.num_envs == WAVE_SIZE
