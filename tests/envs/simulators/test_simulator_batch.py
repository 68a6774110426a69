"""Batched simulators as batches: their faults, time limits, masks and metrics, and the libraries' own environments."""

from dataclasses import replace

import gymnasium as gym
import jax
import numpy as np
import pytest

from steeple.envs.build import build_env
from steeple.envs.faults import EnvContractError
from steeple.envs.metrics import InfoMetric
from steeple.envs.simulators.packed_tree import PackedTree
from steeple.envs.simulators.simulator_batch import SimulatorBatch
from steeple.errors import EnvFault
from steeple.training.episodes.runner import run_episodes

from env_configs import config_of
from helpers import batched
from inputs.batches import MODES, SIMULATORS, simulator_batch

ATARI = "ale_py:ALE/Pong-v5"
SEEDING_EACH = ("gathered", "gathered_by_sb3", "wrapped_pool", "wrapped_gymnax")


class CueNamer:
    """The perfect policy for Countdown."""

    about = {}

    def predict(self, obs, state=None, episode_start=None, deterministic=True, action_masks=None):
        return obs[:, 1].clip(0).astype(int), None


class Steady(CueNamer):
    """Always takes action 0."""

    def predict(self, obs, state=None, episode_start=None, deterministic=True, action_masks=None):
        return np.zeros(len(episode_start), int), None


def play(batch, num_steps):
    """Go on as training does, and return each step's valid rows, truncations and rewards."""
    batch.reset(range(batch.num_envs), range(batch.num_envs))
    steps = []
    for _ in range(num_steps):
        step = batch.step(batch.some_legal_actions())
        steps.append((step.valid, step.truncated, step.reward))
        if step.has_endings():
            batch.reset(np.flatnonzero(step.terminated | step.truncated).tolist(), None)
    return tuple(map(np.array, zip(*steps, strict=True)))


@pytest.mark.parametrize(
    ("fault", "mode", "kind", "words"),
    [
        ("nan_observation", "NextStep", "invalid_env_value", "in copy 2, at step 2 .* element 1 is nan"),
        ("infinite_reward", "NextStep", "invalid_env_value", "in copy 2, at step 2 .* the reward is inf"),
        ("transposed", "NextStep", "invalid_env_value", r"shape \(4, 5\), but its space declares shape \(3,\)"),
        ("one_reward", "NextStep", "bad_step_result", "one number for each of the 5 copies"),
        ("raises", "NextStep", "env_raised", "(?s)batched_envs.py.*the solver gave up"),
        ("undeclared", "NextStep", "missing_autoreset_mode", "AutoresetMode.SAME_STEP"),
        ("same_step_in_secret", "NextStep", "wrong_autoreset_mode", "SAME_STEP"),
        ("never_resets", "NextStep", "wrong_autoreset_mode", r"copy \d ended in the step after an ending"),
        ("no_last_observation", "SameStep", "missing_last_observation", r"copy \d was truncated"),
        ("ignores_mask", "Disabled", "reset_mask_ignored", "reset_mask"),
        ("fixed_size", "NextStep", "wrong_num_envs", "made 7 copies, where 5 were needed"),
    ],
)
def test_a_fault_is_named_with_its_copy_and_a_way_out(fault, mode, kind, words):
    with pytest.raises(EnvFault, match=words) as caught:
        play(simulator_batch("FaultyVector", {"fault": fault, "mode": mode}, 5), 40)
    assert caught.value.kind == kind


@pytest.mark.parametrize(("name", "args"), [("normalized", {}), ("gathered_by_sb3", {"normalize": True})])
def test_a_normalizing_wrapper_is_refused(name, args):
    with pytest.raises(EnvContractError, match=r"env\.normalize"):
        simulator_batch(name, args, 2)


@pytest.mark.parametrize("mode", MODES)
def test_a_time_limit_holds_for_a_simulator_that_has_none(mode):
    args = {"mode": mode, "game": "Promotion", "has_time_limit": False}
    valid, truncated, reward = play(simulator_batch("ArrayVector", args, 2, max_episode_steps=3), 12)

    assert reward[valid[:, 0], 0].tolist()[:9] == [0, 1, 1] * 3
    assert truncated[valid[:, 0], 0].tolist()[:9] == [False, False, True] * 3


@pytest.mark.parametrize("name", SIMULATORS)
def test_metrics_are_each_episodes_own_up_to_its_last_step(name):
    metrics = (InfoMetric("hits", "hit", "sum", default=0), InfoMetric("age", "copy.age", "last"))
    with simulator_batch(*SIMULATORS[name], 4, metrics=metrics, original_return="always") as batch:
        episodes = run_episodes(CueNamer(), batch, range(60), sample=False)

    assert {episode.length for episode in episodes} == {2, 3, 4, 5}
    for episode in episodes:
        assert episode.metrics == dict.fromkeys(("hits", "age", "original_return"), episode.length)


def test_a_number_for_the_whole_batch_is_no_metric():
    batch = simulator_batch("ArrayVector", {}, 4, metrics=(InfoMetric("total", "total", "sum", default=0),))
    with pytest.raises(EnvContractError, match="for the whole batch"):
        run_episodes(CueNamer(), batch, range(4), sample=False)


def test_scoring_does_not_favour_short_episodes():
    """Taking the first 400 episodes to end in 200 copies would give a mean under 3."""
    episodes = run_episodes(Steady(), simulator_batch("Lottery", {}, 200), range(400), sample=False)
    assert np.mean([episode.score for episode in episodes]) == pytest.approx(21, abs=3)


@pytest.mark.parametrize("mode", MODES)
def test_masks_are_kept_to_in_training_and_by_the_copies_that_a_wave_has_left_behind(mode):
    batch = simulator_batch("MaskedVector", {"mode": mode}, 4, action_mask=True)
    valid, _, _ = play(batch, 30)
    episodes = run_episodes(CueNamer(), batch, range(14), sample=False)

    assert valid.sum() > 80
    assert [episode.score for episode in episodes] == [episode.length for episode in episodes]


def test_a_last_observation_never_gets_the_next_episodes_mask():
    batch = simulator_batch("NoFinalInfo", {"mode": "SameStep"}, 4, action_mask=True)
    batch.reset(range(4), range(4))
    while not (step := batch.step(batch.some_legal_actions())).has_endings():
        assert not batch.masks.all(axis=1).any()

    np.testing.assert_array_equal(batch.masks.all(axis=1), step.terminated | step.truncated)


@pytest.mark.slow
def test_a_last_observation_may_have_a_looser_type_than_its_space():
    episodes = run_episodes(CueNamer(), simulator_batch("loose", {}, 3), range(9), sample=False)
    assert [episode.score for episode in episodes] == [episode.length for episode in episodes]


@pytest.mark.parametrize(("setting", "argument", "limit"), [(3, 9, 3), (9, 3, 3), (None, 600, 600), (None, None, 500)])
def test_the_simulator_is_given_the_shorter_of_two_time_limits(setting, argument, limit):
    config = config_of("CartPole-v1", {"max_episode_steps": argument}, vector=True)
    assert SimulatorBatch(replace(config, max_episode_steps=setting), 2).simulator.env.max_episode_steps == limit


@pytest.mark.parametrize("mode", MODES)
def test_a_dict_is_read_for_each_copy_and_masks_may_come_from_a_method(mode):
    with simulator_batch("DictVector", {"mode": mode}, 4, action_mask=True) as batch:
        play(batch, 23)
        game = batch.simulator.env
        observations = batch.observations.from_rows(batch.raw_observations)

        np.testing.assert_equal(observations, game.observe())
        np.testing.assert_array_equal(batch.masks, game.action_masks())
        assert len(set(game.ages)) > 1


@pytest.mark.slow
def test_sb3s_processes_play_the_episodes_that_it_plays_in_one():
    def episodes(in_processes):
        with simulator_batch("gathered_by_sb3", {"in_processes": in_processes}, 2) as batch:
            return run_episodes(CueNamer(), batch, range(7), sample=False)

    assert episodes(in_processes=True) == episodes(in_processes=False)


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["envpool:MountainCar-v0", "gymnax:MountainCar-v0"])
def test_a_library_truncates_with_the_true_last_observation(env_id):
    def fifth_step(limit):
        with SimulatorBatch(replace(config_of(env_id, vector=True), max_episode_steps=limit), 2) as batch:
            batch.reset([0, 1], [3, 4])
            return [batch.step(np.array([0, 2])) for _ in range(5)][-1]

    cut, uncut = fifth_step(5), fifth_step(200)
    assert cut.truncated.all()
    assert not uncut.truncated.any()
    np.testing.assert_allclose(cut.observation, uncut.observation, atol=1e-7)


@pytest.mark.slow
def test_a_jax_state_is_packed_bit_for_bit():
    state = {"nan": np.float32([np.nan, -0.0]), "count": 7, "flag": np.array([True]), "map": np.eye(9, dtype=np.int32)}
    packed = jax.jit(PackedTree.of)(state)

    assert packed.words.shape == (3,)
    np.testing.assert_equal(jax.tree.map(np.asarray, jax.jit(PackedTree.unpack)(packed)), state)


@pytest.mark.parametrize("mode", MODES)
def test_the_masks_of_gathered_environments_are_those_of_their_states(mode):
    taxi = gym.make("Taxi-v4").unwrapped
    with simulator_batch("taxis", {"mode": mode}, 3, action_mask=True) as batch:
        play(batch, 205)
        expected = [taxi.action_mask(int(state)) for state in batch.raw_observations[:, 0]]
        np.testing.assert_array_equal(batch.masks, expected)


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["envpool:LunarLander-v3", "gymnax:CartPole-v1", *map(batched, SEEDING_EACH)])
def test_where_each_copy_takes_a_seed_an_episode_is_the_same_in_a_batch_and_alone(env_id):
    config = config_of(env_id, vector=True)
    with SimulatorBatch(config, 4) as batch:
        episodes = run_episodes(Steady(), batch, range(20, 26), sample=False)

    env = build_env(config, seed=0)
    for episode in episodes:
        env.reset(seed=episode.seed)
        rewards = []
        is_over = False
        while not is_over:
            _, reward, terminated, truncated, _ = env.step(0)
            rewards.append(reward)
            is_over = terminated or truncated
        assert (episode.length, episode.score) == (len(rewards), pytest.approx(sum(rewards)))
    assert len({episode.length for episode in episodes}) > 1


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["ale_py:ALE/SpaceInvaders-v5", "envpool:SpaceInvaders-v5"])
def test_atari_is_scored_on_whole_games_and_their_own_points_but_trained_on_clipped_rewards(env_id):
    class Shooter(Steady):
        def predict(self, obs, state=None, episode_start=None, deterministic=True, action_masks=None):
            return np.ones(len(episode_start), int), None

    def first_episode(atari):
        with SimulatorBatch(replace(config_of(env_id, vector=True), atari=atari), 1) as batch:
            return run_episodes(Shooter(), batch, [0], sample=False)[0]

    unprocessed, game, life = map(first_episode, (None, "scoring", "training"))
    assert unprocessed.score == game.score >= 100
    assert game.score % 5 == 0
    assert (life.length < game.length) == env_id.startswith("envpool")  # ale-py trains on whole games.
    assert 0 < life.score < 30


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES[:2])
def test_atari_truncates_with_the_true_last_screen(mode):
    def screens(frames):
        args = {"autoreset_mode": mode, "max_num_frames_per_episode": frames, "noop_max": 0}
        with SimulatorBatch(config_of(ATARI, args, vector=True), 2) as batch:
            batch.reset([0, 1], [3, 4])
            for _ in range(100):
                step = batch.step(np.array([2, 3]))
                yield step.observation[0].copy(), step.truncated[0]

    pairs = zip(screens(160), screens(10_000), strict=True)
    last, uncut = next((short, long) for (short, is_truncated), (long, _) in pairs if is_truncated)
    assert (last != uncut).mean() < 0.01
