"""The games of `array_batch` as batched simulators for Gymnasium and for SB3, and simulators with faults."""

import gymnasium as gym
import numpy as np
from array_batch import ACTION_SPACE, OBSERVATION_SPACE, Countdown, Promotion
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

GAMES = {"Countdown": Countdown, "Promotion": Promotion}
NUM_SEEDS = 15
"""Countdown's seeds repeat after this many."""


class ArrayVector(VectorEnv):
    """A game on arrays, with one random generator for all copies. Its `info` counts the hits, and has the age."""

    def __init__(self, num_envs, mode="NextStep", game="Countdown", has_time_limit=True, render_mode=None):
        self.num_envs = num_envs
        self.mode = AutoresetMode(mode)
        self.metadata = {"autoreset_mode": self.mode}
        self.rules = GAMES[game]
        self.time_limit = self.rules.time_limit if has_time_limit else np.inf
        self.single_observation_space = OBSERVATION_SPACE
        self.single_action_space = ACTION_SPACE
        self.observation_space = batch_space(OBSERVATION_SPACE, num_envs)
        self.action_space = batch_space(ACTION_SPACE, num_envs)
        self.ages = np.zeros(num_envs, int)
        self.seeds = np.zeros(num_envs, int)
        self.has_ended = np.zeros(num_envs, bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.begin((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        return self.observe(), self.describe(np.zeros(self.num_envs))

    def step(self, actions):
        is_idle = self.has_ended.copy()
        assert self.mode == AutoresetMode.NEXT_STEP or not is_idle.any()
        # An idle step's reward is void. Gymnasium's reward wrappers may make it anything.
        reward = np.where(is_idle, 100, self.rules.pay(self.ages, self.seeds, actions))
        self.ages += 1
        terminated = self.rules.is_over(self.ages, self.seeds) & ~is_idle
        truncated = (self.ages >= self.time_limit) & ~is_idle
        self.begin(is_idle)
        self.has_ended = terminated | truncated

        info = self.describe(reward)
        if self.mode == AutoresetMode.SAME_STEP and self.has_ended.any():
            flags = self.has_ended.copy()
            final = {"final_obs": self.observe(), "_final_obs": flags, "final_info": info, "_final_info": flags}
            self.begin(flags)
            info = self.describe(reward * ~flags) | final
        return self.observe(), reward, terminated, truncated, info

    def begin(self, is_chosen):
        self.ages[is_chosen] = 0
        self.seeds[is_chosen] = self.np_random.integers(NUM_SEEDS, size=is_chosen.sum())
        self.has_ended[is_chosen] = False

    def observe(self):
        return self.rules.observe(self.ages, self.seeds)

    def describe(self, reward):
        return {"hit": reward, "_hit": reward != 0, "copy": {"age": self.ages.copy()}, "total": float(reward.sum())}

    def render(self):
        return [np.full((8, 8, 3), 40 * age, np.uint8) for age in self.ages]

    def get_state(self):
        return [self.ages, self.seeds, self.has_ended]

    def set_state(self, state):
        self.ages, self.seeds, self.has_ended = (array.copy() for array in state)


class MaskedVector(ArrayVector):
    """Forbids the action after the cue, and raises if it is taken. Nothing is legal once an episode has ended."""

    def step(self, actions):
        assert (self.legal()[np.arange(self.num_envs), actions] | self.has_ended).all(), "an illegal action"
        return super().step(actions)

    def legal(self):
        return np.arange(3) != (self.ages + self.seeds + 1)[:, None] % 3

    def describe(self, reward):
        return super().describe(reward) | {"action_mask": self.legal() & ~self.has_ended[:, None]}


class UnseededVector(ArrayVector):
    """Ignores its seeds."""

    def reset(self, *, seed=None, options=None):
        return super().reset(options=options)


class PictureVector(ArrayVector):
    """Shows the game's three numbers as the bands of an image."""

    def __init__(self, num_envs):
        super().__init__(num_envs)
        self.single_observation_space = gym.spaces.Box(0, 255, (36, 36, 1), np.uint8)
        self.observation_space = batch_space(self.single_observation_space, num_envs)

    def observe(self):
        bands = (40 * super().observe()).astype(np.uint8)
        return np.repeat(bands, 12 * 36, axis=1).reshape(-1, 36, 36, 1)


class DictVector(ArrayVector):
    """Shows a `Dict`, and gives its masks through a method."""

    def __init__(self, num_envs, mode):
        super().__init__(num_envs, mode)
        self.single_observation_space = gym.spaces.Dict(age=gym.spaces.Discrete(6), numbers=OBSERVATION_SPACE)
        self.observation_space = batch_space(self.single_observation_space, num_envs)

    def observe(self):
        return {"age": self.ages.copy(), "numbers": super().observe()}

    def action_masks(self):
        return np.arange(3) != (self.ages + self.seeds + 1)[:, None] % 3


class NoFinalInfo(MaskedVector):
    """Gives no `final_info`, so that the only mask at an ending is the next episode's."""

    def step(self, actions):
        *result, info = super().step(actions)
        return *result, {key: value for key, value in info.items() if "final_info" not in key}


class FaultyVector(ArrayVector):
    """Has one `fault`. Where that is a single copy's, it is copy 2's, at the second step of an episode."""

    def __init__(self, num_envs, fault, mode="NextStep"):
        super().__init__(num_envs, mode)
        self.fault = fault
        if fault == "undeclared":
            self.metadata = {}
        if fault in ("same_step_in_secret", "never_resets"):
            self.mode = AutoresetMode.SAME_STEP if fault == "same_step_in_secret" else self.mode
        if fault == "fixed_size":
            self.num_envs = 7

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed, options=None if self.fault == "ignores_mask" else options)

    def step(self, actions):
        was_over = self.has_ended.copy()
        observation, reward, terminated, truncated, info = super().step(actions)
        is_struck = (np.arange(self.num_envs) == 2) & (self.ages == 2)
        match self.fault:
            case "nan_observation":
                observation[is_struck, 1] = np.nan
            case "infinite_reward":
                reward = np.where(is_struck, np.inf, reward)
            case "one_reward":
                reward = reward.sum()
            case "transposed":
                observation = np.vstack([observation.T, observation.T[:1]])
            case "never_resets":
                terminated |= was_over
            case "no_last_observation":
                info.pop("final_obs", None)
            case "raises":
                raise RuntimeError("the solver gave up")
        return observation, reward, terminated, truncated, info


class Lottery(VectorEnv):
    """Pays 1 a step for an episode that lasts, by a fair coin, either 1 step or 41. So the mean return is 21."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    single_observation_space = gym.spaces.Box(0, 41, (1,))
    single_action_space = gym.spaces.Discrete(2)

    def __init__(self, num_envs):
        self.num_envs = num_envs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps_left = self.np_random.choice([1, 41], self.num_envs)
        return self.steps_left[:, None], {}

    def step(self, actions):
        is_idle = self.steps_left == 0
        self.steps_left = np.where(is_idle, self.np_random.choice([1, 41], self.num_envs), self.steps_left - 1)
        return self.steps_left[:, None], 1.0 * ~is_idle, self.steps_left == 0, np.zeros(self.num_envs, bool), {}


class GameEnv(gym.Env):
    """One copy of a game, which draws its seed from its generator."""

    observation_space = OBSERVATION_SPACE
    action_space = ACTION_SPACE

    def __init__(self, rules):
        self.rules = rules

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        self.game_seed = self.np_random.integers(NUM_SEEDS)
        return self.rules.observe(self.age, self.game_seed), {"copy": {"age": 0}}

    def step(self, action):
        reward = float(self.rules.pay(self.age, self.game_seed, action))
        self.age += 1
        info = {"copy": {"age": self.age}} | ({"hit": reward} if reward else {})
        terminated = bool(self.rules.is_over(self.age, self.game_seed))
        return self.rules.observe(self.age, self.game_seed), reward, terminated, self.age >= self.rules.time_limit, info


class LooseGameEnv(GameEnv):
    """Declares whole numbers and returns floats. Its action is a `Dict`, unless it `is_plain`."""

    observation_space = gym.spaces.Box(-10, 10, (3,), int)

    def __init__(self, is_plain=True):
        super().__init__(Countdown)
        self.action_space = ACTION_SPACE if is_plain else gym.spaces.Dict(cue=ACTION_SPACE)

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        return observation.astype(int), info

    def step(self, action):
        if isinstance(action, dict):
            observation, *outcome = super().step(action["cue"])
            return observation.astype(int), *outcome
        return super().step(action)


class CueOnly(gym.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = ACTION_SPACE

    def action(self, action):
        return {"cue": action}


def loose(num_envs):
    from stable_baselines3.common.vec_env import DummyVecEnv

    return DummyVecEnv([LooseGameEnv] * num_envs)


def with_dict_actions(num_envs):
    return SyncVectorEnv([lambda: LooseGameEnv(is_plain=False)] * num_envs)


def gathered(num_envs, mode="NextStep", game="Countdown", in_processes=False):
    """Ordinary environments in one of Gymnasium's vector environments."""
    vector_class = AsyncVectorEnv if in_processes else SyncVectorEnv
    return vector_class([lambda: GameEnv(GAMES[game])] * num_envs, autoreset_mode=mode)


def gathered_by_sb3(num_envs, game="Countdown", normalize=False, in_processes=False):
    """Ordinary environments in one of SB3's `VecEnv`s."""
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

    creators = [lambda: GameEnv(GAMES[game])] * num_envs
    envs = SubprocVecEnv(creators, start_method="fork") if in_processes else DummyVecEnv(creators)
    return VecNormalize(envs) if normalize else envs


def single_in_spite_of_its_argument(num_envs=1):
    return GameEnv(Countdown)


def normalized(num_envs):
    return gym.wrappers.vector.NormalizeReward(ArrayVector(num_envs))


def wrapped_pool(num_envs):
    import envpool

    pool = envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, num_threads=1)
    return gym.wrappers.vector.TransformReward(pool, lambda reward: 2 * reward)


def wrapped_gymnax():
    import gymnax
    from gymnax.wrappers import LogWrapper

    env, params = gymnax.make("CartPole-v1")
    return LogWrapper(env), params


def taxis(num_envs, mode="NextStep"):
    """Environments with action masks in their `info`."""
    return gym.make_vec("Taxi-v4", num_envs, "sync", vector_kwargs={"autoreset_mode": mode})


def name_the_cue(observation):
    """The perfect rule for Countdown."""
    return int(observation[1])
