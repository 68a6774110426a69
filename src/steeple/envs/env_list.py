"""A batch that is made of ordinary Gymnasium environments, stepped one after another with every result checked.

A *frame* is one observation, checked and encoded for the network, followed by its action mask if there is one.

A checkpoint restores an episode by *replay*: taking the episode's logged actions again from its seed. Some environments
ignore seeds and move through a fixed list of *cases*, such as recorded days. The *bare* environment is the one inside
all wrappers.
"""

import contextlib
from collections import deque
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import gymnasium as gym
import numpy as np

from steeple.envs.action_masks import draw_legal_action
from steeple.envs.batch import MAX_REWARD, BatchStep, EnvBatch
from steeple.envs.build import Env, build_env, is_atari_env, time_limit_of, wrappers_of
from steeple.envs.config import EnvConfig
from steeple.envs.isolation.process import call_in_env_process
from steeple.envs.metrics import MetricAccumulator, UnmeasurableMetric
from steeple.envs.snapshot import MAX_REPLAYED_STEPS, restore_envs, snapshot_envs
from steeple.envs.step_checks import (
    ActionMaskChecker,
    check_reset_result,
    check_step_result,
    explain_env_failure,
    parse_ending_flag,
    parse_reward,
)
from steeple.envs.traits.lookup import traits_of
from steeple.envs.vector_reward import declared_reward_size, is_vector, split_vector_reward
from steeple.envs.wrappers.case_selector import active_case_selector, case_selectors_of
from steeple.envs.wrappers.original_return import ORIGINAL_RETURN, OriginalReturnRecorder
from steeple.errors import EnvFault
from steeple.spaces.composite import CompositeSpace
from steeple.spaces.conversion import action_leaf, observation_leaves
from steeple.spaces.images import BY_CNN, ImageReading
from steeple.spaces.layout import Array
from steeple.spaces.observations import ObservationEncoder, SpaceMismatch

_batch_step_from_fields = partial(tuple.__new__, BatchStep)
"""Builds a `BatchStep` from a tuple of its fields. A named tuple's own constructor is Python code, and is slower."""


class EnvList(EnvBatch):
    """`num_envs` copies of the environment that `env_config` describes.

    `images` says how the policy is to read any pictures. Beside the batch interface, the list has `reset_env` and
    `step_envs`, for code that examines one environment closely.
    """

    def __init__(self, env_config: EnvConfig, num_envs: int, seed: int, images: ImageReading = BY_CNN) -> None:
        envs: list[Env] = []
        try:
            for index in range(num_envs):
                envs.append(_build_counted(env_config, seed + 2 * index))
            leaves, unreadable_parts = observation_leaves(envs[0].observation_space)
            action = action_leaf(envs[0].action_space)
        except BaseException:
            _close_quietly(envs)
            raise

        self.traits = traits_of(env_config)
        self._mask_checker = ActionMaskChecker(env_config, self.traits, action)
        super().__init__(
            env_config.env.id,
            num_envs,
            ObservationEncoder(leaves, images),
            action,
            mask_size=self._mask_checker.mask_size,
            time_limit=time_limit_of(envs[0]),
        )
        self.envs = envs
        self.observation_space = envs[0].observation_space
        self.action_space = envs[0].action_space
        self.unreadable_parts = unreadable_parts
        self.step_metrics = np.full((num_envs, len(env_config.step_metrics)), np.nan)
        self.weights = env_config.weights
        variants = (env_config, *env_config.other_variants)
        self.follows_seeds = all(traits_of(variant).episode_order == "seed" for variant in variants)
        self.reseeds_by_default = not (env_config.atari or is_atari_env(envs[0]))

        self.variables = env_config.code.variables
        """The values of the `${VARIABLE}`s in the environment's arguments. A checkpoint must not hold those values."""
        self.seeds = [0] * num_envs
        """The seed that each environment was last reset with."""
        self.episode_starts = [0] * num_envs
        """What `num_steps` was when each environment's episode began."""
        self.last_result: Any = None
        """What the latest step or reset of any environment returned, unchanged."""

        self._env_config = env_config
        self._seed = seed
        self._step_functions = [env.step for env in envs]
        self._composite = action if isinstance(action, CompositeSpace) else None
        self._accumulators: dict[int, MetricAccumulator] = {}
        self._records_original_return = _should_record_original_return(env_config, envs[0])
        self._original_returns: dict[int, OriginalReturnRecorder] = {}

        self._returns = [0.0] * num_envs
        """The return of each episode so far, against which a replay is checked."""
        self._action_log: deque[Array] | None = deque(maxlen=MAX_REPLAYED_STEPS)
        """The actions of the episodes in progress, for `restore` to replay. None after a reset without a seed."""

        # Most steps are of all environments and end no episode, and so can share these.
        self._all_indices = list(range(num_envs))
        self._all_false = _read_only(np.zeros(num_envs, bool))
        self._all_true = _read_only(np.ones(num_envs, bool))

    def reset(self, env_indices: Sequence[int], seeds: Sequence[int] | None) -> Array:
        """Reset these environments one after another, and return the newest frames of all."""
        for position, index in enumerate(env_indices):
            self.reset_env(index, None if seeds is None else seeds[position])

        if seeds is None:
            self._action_log = None
        longest_episode = self.num_steps - min(self.episode_starts)
        while self._action_log and len(self._action_log) > longest_episode:
            self._action_log.popleft()
        return self.encode_observations()

    def step(self, actions: Array, env_indices: Sequence[int] | None = None) -> BatchStep:
        """Step all environments, or only those in `env_indices`. Only steps of all are logged for `restore`."""
        if env_indices is None:
            if self._action_log is not None:
                self._action_log.append(actions.copy())  # An environment may change its action in place.
            env_indices = self._all_indices

        rewards, endings = self.step_envs(actions, env_indices)
        if len(rewards) == self.num_envs:
            reward = np.array(rewards)
            valid = self._all_true
        else:
            rows = np.array(env_indices, int)
            reward = np.zeros(self.num_envs)
            reward[rows] = rewards
            valid = self._all_false.copy()
            valid[rows] = True

        terminated = truncated = self._all_false  # `BatchStep.has_endings` is quickest if they are one array.
        if endings:
            terminated = self._all_false.copy()
            truncated = self._all_false.copy()
            for index, is_terminal in endings:
                flags = terminated if is_terminal else truncated
                flags[index] = True
        return _batch_step_from_fields((self.encode_observations(), reward, terminated, truncated, valid))

    def state(self) -> dict[str, Any]:
        """Return a snapshot of the environments, with the actions and returns of their episodes so far."""
        actions = None if self._action_log is None else np.array(self._action_log)
        return snapshot_envs(self) | {"actions": actions, "returns": np.array(self._returns)}

    def restore(self, state: dict[str, Any]) -> list[int]:
        """Bring each environment back by its own `set_state` or by replay. Returns those for which neither worked."""
        actions = state["actions"]
        self._action_log = None if actions is None else deque(actions.copy(), MAX_REPLAYED_STEPS)
        lost = restore_envs(self, state, actions, state["returns"])
        self._returns = state["returns"].tolist()
        return lost

    def reset_env(self, index: int, seed: int | None) -> None:
        """Start a new episode in one environment. Its observation goes to `raw_observations`."""
        if seed is not None:
            self.seeds[index] = seed
        self.episode_starts[index] = self.num_steps
        self._returns[index] = 0.0
        self.num_resets += 1
        if self._env_config.metrics:
            self._accumulators[index] = MetricAccumulator(self._env_config.metrics)

        env = self.envs[index]
        try:
            self.last_result = env.reset(seed=seed)
            check_reset_result(self.last_result)
            observation, info = self.last_result
            self.observations.write_row(observation, self.raw_observations[index])

            if self._records_original_return:
                self._original_returns[index] = call_in_env_process(env.unwrapped, OriginalReturnRecorder.attach)
            if self.masks is not None:
                self.masks[index] = self._mask_checker.read(env, observation, info, has_ended=False)
            elif self.num_resets == 1:
                self._mask_checker.refuse_unexpected(env, observation, info)
        except (Exception, SystemExit) as error:
            raise self._fault(index, error) from None

    def step_envs(self, actions: Array, env_indices: Iterable[int]) -> tuple[list[float], list[tuple[int, bool]]]:
        """Step each of these environments with its row of `actions`. Their observations go to `raw_observations`.

        Returns their rewards, and `(index, terminated)` for each episode that ended.
        """
        # Most of a run's time is spent in this loop. So attributes are looked up once, and each value is first tested
        # for its usual exact type, which costs less than the general check that follows.
        self.num_steps += 1
        members = self._composite.nest_each(actions) if self._composite else actions
        step_functions = self._step_functions
        raw_observations = self.raw_observations
        vector_shape = self.observations.vector_shape
        reads_info = self.mask_size or self._env_config.metrics or self._env_config.step_metrics
        returns = self._returns
        rewards = []
        endings = []
        try:
            for index in env_indices:
                self.last_result = result = step_functions[index](members[index])
                if type(result) is not tuple or len(result) != 5:
                    check_step_result(result)
                observation, reward, terminated, truncated, info = result

                if type(observation) is np.ndarray and observation.shape == vector_shape:
                    raw_observations[index] = observation
                else:
                    self.observations.write_row(observation, raw_observations[index])

                if type(reward) is not float:
                    if type(reward) is not np.float64 and is_vector(reward):
                        reward, info = self._read_vector_reward(reward, info)
                    reward = float(reward) if type(reward) is np.float64 else parse_reward(reward)
                if not -MAX_REWARD < reward < MAX_REWARD:
                    raise SpaceMismatch(f"the reward is {reward}, but must be a finite number that fits in float32")
                rewards.append(reward)
                returns[index] += reward

                if terminated is not False or truncated is not False:
                    terminated = parse_ending_flag(terminated, "terminated")
                    truncated = parse_ending_flag(truncated, "truncated")
                    if terminated or truncated:
                        endings.append((index, terminated))

                if reads_info:
                    if self.masks is not None:
                        self.masks[index] = self._mask_checker.read(
                            self.envs[index], observation, info, has_ended=terminated or truncated
                        )
                    if self._env_config.metrics:
                        self._accumulators[index].add(info)
                    if self._env_config.step_metrics:
                        self.step_metrics[index] = [metric.read(info) for metric in self._env_config.step_metrics]
        except (Exception, SystemExit) as error:
            raise self._fault(index, error) from None
        return rewards, endings

    def encode_observations(self) -> Array:
        """Check the newest observations and return them as frames, which the next step or reset may overwrite."""
        try:
            return self.observations.encode(self.raw_observations, self.masks)
        except SpaceMismatch as error:
            raise self._fault(error.row or 0, error) from None

    def episode_length(self, index: int) -> int:
        """Return the steps so far in one environment's episode."""
        return self.num_steps - self.episode_starts[index]

    def random_action(self, index: int) -> Any:
        """Return a legal action for one environment as `step` takes it, drawn by its action space's own generator."""
        space = self.envs[index].action_space
        if self.masks is not None:
            return draw_legal_action(space, self.action_leaf, self.masks[index])
        return self._composite.unnest(space.sample())[0] if self._composite else space.sample()

    def plan_episodes(self, seeds: Sequence[int]) -> list[int]:
        """Tell an environment that follows a list of cases which ones are wanted. It is rebuilt if it is past them."""
        selectors = case_selectors_of(self.envs[0])
        orders = [selector.plan(seeds) for selector in selectors]
        if any(selector.has_passed(seeds) for selector in selectors):
            self._rebuild_first_env()
            for new_selector, old_selector in zip(case_selectors_of(self.envs[0]), selectors, strict=True):
                new_selector.adopt_plan(old_selector)
        return orders[0] if orders else list(seeds)

    def episode_metrics(self, env_index: int) -> dict[str, float]:
        """Return the metrics that were read from `info`, and the return before any wrapper changed the rewards."""
        try:
            original_return = self._original_return_metric(env_index)
            info_metrics = self._accumulators[env_index].final_values() if self._env_config.metrics else {}
        except UnmeasurableMetric as error:
            raise self._fault(env_index, error) from None
        return info_metrics | original_return

    def unseen_metrics(self, env_index: int) -> tuple[str, ...]:
        """Return the metrics whose key was in no `info` of the episode that this environment has just ended."""
        return self._accumulators[env_index].unseen_names() if self._env_config.metrics else ()

    def case_number(self, env_index: int) -> int | None:
        """Return which case this environment is playing, or None if its episodes follow their seeds."""
        selector = active_case_selector(self.envs[env_index])
        return selector.case if selector else None

    def close(self) -> None:
        """Close every environment."""
        _close_quietly(self.envs)

    @cached_property
    def declared_reward_size(self) -> int:
        """The components that the environment's `reward_space` has, or 1 without one."""
        return call_in_env_process(self.envs[0], declared_reward_size)

    def _read_vector_reward(self, reward: Any, info: Any) -> tuple[Any, Any]:
        """Return the sum of a vector reward, and `info` with its components. An undeclared one is left as it is."""
        if np.size(reward) != self.declared_reward_size:
            return reward, info
        return split_vector_reward(reward, info)

    def _rebuild_first_env(self) -> None:
        _close_quietly(self.envs[:1])
        self.envs[0] = _build_counted(self._env_config, self._seed)
        self._step_functions[0] = self.envs[0].step

    def _original_return_metric(self, index: int) -> dict[str, float]:
        """Return the bare environment's return under its metric's name, or nothing if it has none."""
        if not self._records_original_return:
            return {}
        total = self._original_returns[index].total
        if np.isfinite(total):
            return {ORIGINAL_RETURN: total}
        if self._env_config.original_return == "always":
            raise UnmeasurableMetric(
                f"the bare environment's rewards are not finite numbers, so it has no {ORIGINAL_RETURN}"
            )
        return {}

    def _fault(self, index: int, error: BaseException) -> EnvFault:
        """Return the error to raise for a failure of one environment. It names the episode, so that it can be rerun."""
        step = self.episode_length(index)
        moment = f"at step {step}" if step else "in the reset"
        where = (
            f"The environment {self.name} failed {moment} of the episode with seed {self.seeds[index]} "
            f"(copy {index}, after {self.num_steps} steps in all)"
        )
        return explain_env_failure(error, where, in_reset=step == 0)


def _build_counted(env_config: EnvConfig, seed: int) -> Env:
    """Build one environment, and count it in `EnvBatch.num_built`."""
    env = build_env(env_config, seed)
    EnvBatch.num_built += 1
    return env


def _close_quietly(envs: Iterable[Env]) -> None:
    for env in envs:
        with contextlib.suppress(Exception):  # The result, or the first fault, matters more.
            env.close()


def _should_record_original_return(env_config: EnvConfig, env: Env) -> bool:
    """Return whether to record the bare environment's return: if a wrapper may change it, or it is always wanted."""
    if env_config.original_return == "always":
        return True
    may_change_rewards = env_config.wrappers or any(isinstance(layer, gym.RewardWrapper) for layer in wrappers_of(env))
    return bool(env_config.original_return and may_change_rewards)


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array
