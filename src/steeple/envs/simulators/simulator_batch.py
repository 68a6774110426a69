"""`SimulatorBatch`: a batched simulator as an `EnvBatch`, with every step checked for the whole batch at once.

A simulator takes seeds only for all its copies together. So training seeds it once, and scoring plays its episodes in
*waves*: one in each copy, all begun together. A *frame* is one observation, encoded for the network.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from steeple.envs.action_masks import MASK_KEY
from steeple.envs.batch import MAX_REWARD, BatchStep, EnvBatch
from steeple.envs.build import build_simulator
from steeple.envs.config import EnvConfig
from steeple.envs.faults import ApiViolation, blame_user_code
from steeple.envs.metrics import MetricAccumulator
from steeple.envs.simulators.rows import select_observations, stack_masks, whole_batch_numbers
from steeple.envs.step_checks import explain_env_failure
from steeple.envs.traits.lookup import traits_of
from steeple.envs.user_code.variables import redact_env_state, unredact_env_state
from steeple.envs.wrappers.original_return import ORIGINAL_RETURN
from steeple.errors import EnvFault
from steeple.spaces.conversion import action_leaf, observation_leaves
from steeple.spaces.images import BY_CNN, ImageReading
from steeple.spaces.layout import Array
from steeple.spaces.masks import parse_action_masks
from steeple.spaces.observations import ObservationEncoder, SpaceMismatch

WAVE_SIZE = 20
"""The copies in a wave, if they share one seed. Their episodes then depend on that number, so no setting changes it."""


class SimulatorBatch(EnvBatch):
    """The simulator that `env_config` describes, with `num_envs` copies. `images` says how pictures are to be read."""

    def __init__(self, env_config: EnvConfig, num_envs: int, images: ImageReading = BY_CNN) -> None:
        simulator = build_simulator(env_config, num_envs)
        EnvBatch.num_built += 1
        self.simulator = simulator
        try:
            leaves, unreadable_parts = observation_leaves(simulator.observation_space)
            action = action_leaf(simulator.action_space)
        except BaseException:
            self.close()
            raise

        limits = [limit for limit in (env_config.max_episode_steps, simulator.time_limit) if limit]
        super().__init__(
            env_config.env.id,
            num_envs,
            ObservationEncoder(leaves, images),
            action,
            mask_size=action.mask_size if traits_of(env_config).has_masks else 0,
            time_limit=min(limits, default=None),
        )
        self.envs = [simulator.env]
        self.observation_space = simulator.observation_space
        self.action_space = simulator.action_space
        self.unreadable_parts = unreadable_parts
        self.step_metrics = np.full((num_envs, len(env_config.step_metrics)), np.nan)
        self.weights = env_config.weights
        self.reseeds_by_default = False
        self.plays_in_waves = True
        self.shares_one_seed = not simulator.seeds_each_copy

        self._env_config = env_config
        self._frames: Array = self.observations.encode(self.raw_observations, self.masks)
        self._lengths = np.zeros(num_envs, int)
        self._has_ended = np.zeros(num_envs, bool)
        """Whether each copy's episode has ended, and `raw_observations` does not show the next one yet."""
        self._needs_full_reset = False
        self._accumulators: dict[int, MetricAccumulator] = {}
        self._returns = np.zeros(num_envs) if env_config.original_return == "always" else None

    @classmethod
    def for_scoring(cls, env_config: EnvConfig, num_envs: int, images: ImageReading) -> Self:
        """Return a batch of `num_envs` copies if each takes a seed of its own, and otherwise one of `WAVE_SIZE`."""
        batch = cls(env_config, num_envs, images)
        if not batch.shares_one_seed or num_envs == WAVE_SIZE:
            return batch
        batch.close()
        return cls(env_config, WAVE_SIZE, images)

    def reset(self, env_indices: Sequence[int], seeds: Sequence[int] | None) -> Array:
        """With `seeds`, begin a wave, which ends the episodes of all other copies. Without, go on after an ending."""
        self.num_resets += 1
        with self._explaining_faults(in_reset=True):
            if seeds is not None:
                all_seeds = np.full(self.num_envs, seeds[0], object)
                all_seeds[env_indices] = seeds
                self._reset_all(all_seeds.tolist())
            elif self.simulator.autoreset != "next_step" and not self._needs_full_reset:
                self._start_next_episodes()

        if self._env_config.metrics:
            self._accumulators |= {index: MetricAccumulator(self._env_config.metrics) for index in env_indices}
        if self._returns is not None:
            self._returns[env_indices] = 0
        return self._frames

    def step(self, actions: Array, env_indices: Sequence[int] | None = None) -> BatchStep:
        """Step the simulator. A copy that is left out of `env_indices` may go on, but counts for nothing."""
        self.num_steps += 1
        try:  # The context manager would take a few percent of a cheap step.
            step = self._idle_while_all_reset() if self._needs_full_reset else self._step(actions, env_indices)
        except (Exception, SystemExit) as error:
            raise self._fault(error, in_reset=False) from None

        if self._returns is not None:
            self._returns += step.reward
        if self._accumulators:
            for index in np.flatnonzero(step.valid).tolist():
                with self._explaining_faults(index):
                    self._accumulators[index].add(self.simulator.info_of(index, is_last=self._has_ended[index]))
        if self._env_config.step_metrics:
            self._read_step_metrics(step.valid)
        return step

    def state(self) -> dict[str, Any]:
        """Return the simulator's state if it can be saved, with where each episode stands."""
        with blame_user_code(f"get_state of {self.name}"):
            own_state = self.simulator.state()
        if own_state is None:
            return {}
        return {
            "simulator": redact_env_state(own_state, self._env_config.code.variables),
            "raw": self.raw_observations,
            "masks": self.masks,
            "lengths": self._lengths,
            "has_ended": self._has_ended,
            "needs_full_reset": self._needs_full_reset,
        }

    def restore(self, state: dict[str, Any]) -> list[int]:
        """Go on from a `state`. If the simulator could not be saved, all its copies are lost."""
        if "simulator" not in state:
            return list(range(self.num_envs))
        with blame_user_code(f"set_state of {self.name}"):
            self.simulator.restore(unredact_env_state(state["simulator"], self._env_config.code.variables))
        self.raw_observations[:] = state["raw"]
        if self.masks is not None:
            self.masks[:] = state["masks"]
        self._lengths = state["lengths"].copy()
        self._has_ended = state["has_ended"].copy()
        self._needs_full_reset = state["needs_full_reset"]
        self._encode()
        return []

    def episode_metrics(self, env_index: int) -> dict[str, float]:
        """Return the metrics that were read from `info`. No wrapper shapes rewards, so the return is the original."""
        with self._explaining_faults(env_index):
            metrics = self._accumulators[env_index].final_values() if self._accumulators else {}
        return metrics if self._returns is None else metrics | {ORIGINAL_RETURN: float(self._returns[env_index])}

    def unseen_metrics(self, env_index: int) -> tuple[str, ...]:
        """Return the metrics whose key was in no `info` of the episode that this copy has just ended."""
        return self._accumulators[env_index].unseen_names() if self._accumulators else ()

    def latest_result(self, env_index: int) -> tuple[Any, Any]:
        """Return the observation and the `info` of a copy whose episode is running."""
        observation = select_observations(self.observation_space, self.simulator.observation, env_index)
        return observation, self.simulator.info_of(env_index, is_last=False)

    def some_legal_actions(self) -> Array:
        """Return an action for each copy that it may take now: its first legal one, or the one nearest to zero."""
        leaf = self.action_leaf
        low, high = leaf.bounds()
        actions = np.tile(np.clip(0, low, high), (self.num_envs, 1))
        if self.masks is not None:
            element_masks = np.split(self.masks, np.cumsum(leaf.option_counts())[:-1], axis=1)
            for element, mask in enumerate(element_masks):
                actions[:, element] = mask.argmax(axis=1) + low[element]
        return actions.astype(leaf.dtype).reshape(self.num_envs, *leaf.shape)

    def close(self) -> None:
        """Close the simulator."""
        with contextlib.suppress(Exception):  # The result, or the first fault, matters more.
            self.simulator.close()

    def _step(self, actions: Array, env_indices: Sequence[int] | None) -> BatchStep:
        simulator = self.simulator
        if simulator.autoreset != "next_step":
            self._start_next_episodes()  # For the copies that the caller has left out.
        valid = ~self._has_ended
        is_counted = None
        if env_indices is not None and len(env_indices) < self.num_envs:
            is_counted = np.zeros(self.num_envs, bool)
            is_counted[env_indices] = True
            if self.masks is not None:  # Their actions may answer an episode that is over.
                actions = actions.copy()
                actions[~is_counted] = self.some_legal_actions()[~is_counted]

        reward, terminated, truncated = simulator.step(self.action_leaf.nest(actions), is_counted)
        self._lengths += 1
        self._lengths *= valid
        has_ended = terminated | truncated
        if np.count_nonzero(has_ended & self._has_ended):
            self._refuse_second_ending(has_ended & self._has_ended)
        self._has_ended = has_ended
        self._read_observations(may_allow_nothing=has_ended if is_counted is None else has_ended | ~is_counted)
        if simulator.autoreset == "same_step" and np.count_nonzero(has_ended):
            self._show_last_observations()
        self._encode()

        if is_counted is not None:
            valid &= is_counted
        reward = np.where(valid, reward, 0)
        self._require_finite(reward)
        if self.time_limit and self._lengths.max() >= self.time_limit:
            truncated = truncated | self._truncate_at_limit(valid & ~has_ended)
        terminated = terminated & valid
        return BatchStep(self._frames, reward, terminated, truncated & valid & ~terminated, valid)

    def _read_step_metrics(self, valid: Array) -> None:
        """Fill in `step_metrics`: for the whole batch at once where `info` has a plain array, and else copy by copy."""
        simulator = self.simulator
        for column, metric in enumerate(self._env_config.step_metrics):
            values = whole_batch_numbers(simulator.info, metric.key, self.num_envs)
            is_unread = valid
            if values is not None:
                self.step_metrics[:, column] = values
                is_unread = valid & self._has_ended if simulator.autoreset == "same_step" else np.zeros_like(valid)
            for index in np.flatnonzero(is_unread).tolist():
                with self._explaining_faults(index):
                    self.step_metrics[index, column] = metric.read(
                        simulator.info_of(index, is_last=self._has_ended[index])
                    )

    def _truncate_at_limit(self, is_running: Array) -> Array:
        """Return the copies whose episodes are cut off now, because the simulator has not applied the time limit.

        A simulator that resets by itself cannot be asked to reset just one copy. So once one has reached the limit,
        all are cut off. That is harmless to learning, which bootstraps, and in a wave all reach it together.
        """
        is_at_limit: Array = is_running & (self._lengths >= self.time_limit)
        if self.simulator.autoreset == "disabled":
            self._has_ended = self._has_ended | is_at_limit
            return is_at_limit
        self._needs_full_reset = bool(is_at_limit.any())
        return is_running & self._needs_full_reset

    def _idle_while_all_reset(self) -> BatchStep:
        """Reset every copy in the place of a step, so that the caller learns of all their new observations."""
        self._reset_all(None)
        nowhere = np.zeros(self.num_envs, bool)
        return BatchStep(self._frames, np.zeros(self.num_envs), nowhere, nowhere, valid=nowhere)

    def _reset_all(self, seeds: list[int] | None) -> None:
        self._lengths[:] = 0
        self._has_ended = np.zeros(self.num_envs, bool)
        self._needs_full_reset = False
        self.simulator.reset(seeds)
        self.envs[:] = [self.simulator.env]
        self._read_observations(may_allow_nothing=self._has_ended)
        self._encode()

    def _start_next_episodes(self) -> None:
        """Show the first observations of the copies that have ended, which are reset now unless they have been."""
        is_chosen = self._has_ended
        if not np.count_nonzero(is_chosen):
            return
        self._has_ended = np.zeros(self.num_envs, bool)
        self._lengths[is_chosen] = 0
        if self.simulator.autoreset == "disabled":
            self.simulator.reset_copies(is_chosen)

        rows = np.flatnonzero(is_chosen)
        self._write_rows(rows, select_observations(self.observation_space, self.simulator.observation, rows))
        if self.masks is not None:
            self.masks[rows] = self._parse_masks(may_allow_nothing=~is_chosen)[rows]
        self._encode()

    def _show_last_observations(self) -> None:
        """Put the true last observations in the place of the next episodes' first, which came in the same step."""
        rows = np.flatnonzero(self._has_ended)
        last_observations = self.simulator.last_observations(rows)
        self._write_rows(rows, last_observations)
        if self.masks is None:
            return

        self.masks[rows] = 1
        for position, index in enumerate(rows.tolist()):
            mask = self.simulator.info_of(index, is_last=True).get(MASK_KEY)
            if mask is None and isinstance(last_observations, Mapping) and MASK_KEY in last_observations:
                mask = stack_masks(last_observations[MASK_KEY], len(rows), self.action_leaf)[position]
            if mask is not None:
                self.masks[index] = parse_action_masks(mask, self.action_leaf, 1, may_be_empty=True)

    def _read_observations(self, *, may_allow_nothing: Array) -> None:
        self.observations.write_rows(self.simulator.observation, self.raw_observations)
        if self.masks is not None:
            self.masks[:] = self._parse_masks(may_allow_nothing)

    def _write_rows(self, rows: Array, observations: Any) -> None:
        raw = self.observations.empty_rows(len(rows))
        self.observations.write_rows(observations, raw)
        self.raw_observations[rows] = raw

    def _encode(self) -> None:
        self._frames = self.observations.encode(self.raw_observations, self.masks)

    def _parse_masks(self, may_allow_nothing: Array) -> Array:
        """Return the simulator's action masks. A copy that does not act next may give none, or allow nothing."""
        masks = self.simulator.action_masks()
        if masks is None and may_allow_nothing.all():
            return np.ones((self.num_envs, self.mask_size))
        if masks is None:
            raise ApiViolation(
                'it is to give action masks, but there is no info["action_mask"] and no action_masks() method',
                kind="missing_action_mask",
                advice="Give one of them after every reset and step. To allow every action, set env.action_mask: false",
            )
        rows = stack_masks(masks, self.num_envs, self.action_leaf)
        return parse_action_masks(rows, self.action_leaf, self.num_envs, may_be_empty=may_allow_nothing)

    def _require_finite(self, reward: Array) -> None:
        if not reward.dot(reward) < MAX_REWARD:  # One product finds NaN and infinity. Large values trip it too.
            for index in np.flatnonzero(~(np.abs(reward) < MAX_REWARD)).tolist():
                cause = f"the reward is {reward[index]}, but must be a finite number that fits in float32"
                raise SpaceMismatch(cause, row=index)

    def _refuse_second_ending(self, has_ended_twice: Array) -> None:
        raise ApiViolation(
            f"copy {has_ended_twice.argmax()} ended in the step after an ending, which should only have reset it",
            kind="wrong_autoreset_mode",
            advice='Check its metadata["autoreset_mode"], which is NEXT_STEP',
        )

    @contextlib.contextmanager
    def _explaining_faults(self, index: int | None = None, *, in_reset: bool = False) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            raise self._fault(error, index, in_reset=in_reset) from None

    def _fault(self, error: BaseException, index: int | None = None, *, in_reset: bool) -> EnvFault:
        """Return the error to raise for a failure. It names the copy, if the failure is known to be one copy's."""
        if isinstance(error, SpaceMismatch):
            index = error.row
        batch = f"a batch of {self.num_envs}, after {self.num_steps} steps of it"
        where = f"The environment {self.name} failed in a {'reset' if in_reset else 'step'} of {batch}"
        if index is not None:
            step = self._lengths[index]
            moment = f"at step {step} of an episode" if step else "at the start of an episode"
            where = (
                f"The environment {self.name} failed in copy {index}, {moment} ({batch}; the copy was seeded with "
                f"{self.simulator.seeds[index]})"
            )
        return explain_env_failure(error, where, in_reset=in_reset)
