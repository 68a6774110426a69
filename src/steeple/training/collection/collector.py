"""Collects rollouts by stepping a batch of environments. Most of a run's time is spent in this loop.

The collector knows neither how the environments are simulated nor how the algorithm acts. It only passes three trees of
arrays along for the algorithm: `params`, which it acts with beside the policy; `carry`, which it keeps for each
environment from step to step; and `extras`, which it records at each step for the update.

An *input row* is all that the network sees for one decision: the latest frames, and the memory if there is one. A step
is *invalid* for an environment that ignored its action, and such a step is undone.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import numpy as np

from steeple.agents import ALGORITHMS, Algorithm, Context, Rollout
from steeple.agents.acting import BehaviourPolicy
from steeple.agents.protocol import ACHIEVED_GOAL
from steeple.agents.trees import Tree, map_tree, stack_trees
from steeple.config.sections.settings import Settings
from steeple.envs.batch import BatchStep, EnvBatch
from steeple.envs.faults import blame_user_code
from steeple.envs.goals import EnvGoals
from steeple.envs.seeding import global_rng_states, restore_global_rng_states
from steeple.envs.snapshot import MAX_REPLAYED_STEPS
from steeple.policy.policy import Policy
from steeple.spaces.layout import Array
from steeple.training.collection.environments import WHOLE_RUN, ExplorerShare
from steeple.training.collection.invalid_rows import backfill_observations, next_input_rows
from steeple.training.collection.reward_offset import RewardOffset
from steeple.training.collection.steering import MetricSteering
from steeple.training.seeds import EpisodeSeeds, RandomPurpose, SeedStream, seeded_generator


class RolloutCollector:
    """Steps a batch of environments with whichever policy it is handed. Episodes run on from rollout to rollout.

    `policy` gives the form of the policies to come, and need have no weights. `reseed` is the setting `env.reseed`:
    whether every episode gets a seed of its own, or only each environment's first. None means yes, except for Atari and
    for a batched simulator. `reward_offset` is the setting `env.reward_offset`. `share` is this process's part of the
    run's environments and seeds, if several processes collect.
    """

    def __init__(
        self,
        envs: EnvBatch,
        algorithm: Algorithm,
        policy: Policy,
        seed: int,
        *,
        reseed: bool | None,
        reward_offset: float = 0.0,
        steering: MetricSteering | None = None,
        share: ExplorerShare = WHOLE_RUN,
    ) -> None:
        self._envs = envs
        self._algorithm = algorithm
        self._first_policy = policy
        self._layout = policy.network.inputs
        self._is_stateful = policy.stateful
        """Whether an input row holds more than the newest frame."""
        self._share = share
        self._reseed = envs.reseeds_by_default if reseed is None else reseed
        self._rng = seeded_generator(seed, RandomPurpose.EXPLORATION, share.rng_key)
        self._episode_seeds = EpisodeSeeds(seed, SeedStream.TRAINING)

        self._offset = RewardOffset(reward_offset, envs.num_envs) if reward_offset else None
        self._steering = steering
        self._goal_columns = EnvGoals(envs).achieved if algorithm.hindsight else None
        self._num_episodes = 0
        self._returns = np.zeros(envs.num_envs)
        self._is_starting = np.ones(envs.num_envs, bool)
        """Whether each environment's episode has had no valid step yet. It is replaced, and never changed."""
        self._none_starting = np.zeros(envs.num_envs, bool)
        self._has_abandoned = np.ones(envs.num_envs, bool) if share.generation else None
        """Whether each environment has given up an episode since the last rollout, or None if none has."""

        self._rows = self._layout.initial_rows(self._reset_envs(list(range(envs.num_envs)), needs_seeds=True))
        with blame_algorithm(algorithm):
            self._carry: Tree = algorithm.initial_carry(policy, envs.num_envs)

    @classmethod
    def for_run(
        cls, settings: Settings, envs: EnvBatch, policy: Policy, seed: int, share: ExplorerShare = WHOLE_RUN
    ) -> Self:
        """Return the collector that a run's settings ask for."""
        env = settings.env
        steering = MetricSteering(settings, envs.num_envs) if settings.reward_weights or settings.constraints else None
        return cls(
            envs,
            settings.agent,
            policy,
            seed,
            reseed=env.reseed,
            reward_offset=env.reward_offset,
            steering=steering,
            share=share,
        )

    def collect(
        self, policy: Policy, params: Tree, context: Context, length: int, *, observation_out: Array | None = None
    ) -> tuple[Rollout, list[float]]:
        """Take `length` steps in every environment. Returns the rollout, and the returns of the episodes that ended.

        Observations and rewards are not normalised. Given `observation_out`, the observations are written there.
        """
        num_envs = self._envs.num_envs
        buffer = _RolloutBuffer(policy, length, num_envs, observation_out)
        with blame_algorithm(self._algorithm):
            behaviour = self._algorithm.start_rollout(policy, context, length=length, num_envs=num_envs, rng=self._rng)
            self._fill(buffer, policy, behaviour, params)

            rollout = buffer.to_rollout(next_observation=self._rows.copy(), has_abandoned=self._has_abandoned)
            self._has_abandoned = None
            if self._steering:
                rollout = self._steering.apply(rollout, np.array(buffer.step_metrics))
            if self._offset:
                self._offset.subtract_from(rollout)
            return self._algorithm.finish_rollout(behaviour, rollout), buffer.episode_returns

    def state(self) -> dict[str, Any]:
        """Return all that the coming rollouts depend on. The keys are part of the checkpoint format."""
        return {
            "rng": self._rng,
            "episodes": self._num_episodes,
            "returns": self._returns,
            "rows": self._rows,
            "is_starting": self._is_starting,
            "carry": self._carry,
            "offset": self._offset.state() if self._offset else None,
            "steering": self._steering.state() if self._steering else None,
            "envs": self._envs.state(),
            "global_generators": global_rng_states(),
        }

    def restore(self, state: dict[str, Any]) -> int:
        """Go on from a `state`. Returns how many episodes could not be brought back, and so begin anew."""
        if "choices" in state:
            state = self._upgrade_format_1(state)
        self._rng = state["rng"]
        self._num_episodes = state["episodes"]
        self._returns = state["returns"].copy()
        self._rows = state["rows"].copy()
        self._is_starting = state["is_starting"].copy()
        self._carry = map_tree(np.array, state["carry"])
        if self._offset:
            self._offset.restore(state["offset"])
        if self._steering:
            self._steering.restore(state["steering"])

        lost = self._envs.restore(state["envs"])
        self._has_abandoned = None
        if lost:
            self._has_abandoned = np.isin(np.arange(self._envs.num_envs), lost)
            with blame_algorithm(self._algorithm):
                self._start_episodes(self._first_policy, self._has_abandoned, needs_seeds=True)

        restore_global_rng_states(state["global_generators"])
        return len(lost)

    def _fill(self, buffer: "_RolloutBuffer", policy: Policy, behaviour: BehaviourPolicy, params: Tree) -> None:
        """Act and step once for each row of the buffer. This is the hot loop, so methods are looked up only once."""
        act = self._algorithm.act
        decode = policy.actions.decode
        step_envs = self._envs.step

        for t in range(len(buffer.reward)):
            rows = self._rows
            buffer.observation[t] = rows  # Acting moves the memory in `rows` on, so they are stored first.
            previous_carry = map_tree(np.array, self._carry) if self._carry else self._carry
            raw_action, extras, self._carry = act(behaviour, params, self._carry, rows, self._rng)
            buffer.raw_action[t] = raw_action
            if extras:
                buffer.extras.append(map_tree(np.array, extras))  # A copy, since extras may be part of the carry.

            step = step_envs(decode(raw_action))
            buffer.reward[t] = step.reward
            if self._steering:
                buffer.step_metrics.append(self._envs.step_metrics.copy())
            if self._goal_columns:
                buffer.achieved_goals.append(step.observation.view(np.float32)[:, self._goal_columns].copy())
            self._returns = self._returns + step.reward  # For one environment, NumPy's += takes twice as long.

            if step.has_invalid_rows():
                buffer.record_valid(t, step.valid)
                self._hold_invalid_rows(step, rows_before_acting=buffer.observation[t], previous_carry=previous_carry)
            else:
                self._rows = self._layout.push_frame(rows, step.observation) if self._is_stateful else step.observation
                self._is_starting = self._none_starting

            if step.has_endings():
                has_ended = step.terminated | step.truncated
                buffer.record_endings(t, step, self._rows, self._returns[has_ended])
                self._start_episodes(policy, has_ended)

    def _hold_invalid_rows(self, step: BatchStep, *, rows_before_acting: Array, previous_carry: Tree) -> None:
        """Move the input rows on after a step, but undo the acting wherever an environment ignored its action."""
        self._is_starting = self._is_starting & ~step.valid
        if self._carry:
            self._carry = _revert_invalid_carry(self._carry, previous_carry, step.valid)
        if not self._is_stateful:
            self._rows = step.observation
            return
        self._rows = next_input_rows(
            self._layout, step, before_acting=rows_before_acting, after_acting=self._rows, is_starting=self._is_starting
        )

    def _start_episodes(self, policy: Policy, is_chosen: Array, *, needs_seeds: bool = False) -> None:
        """Reset the chosen environments, and with them their input rows and their rows of the carry."""
        (env_indices,) = is_chosen.nonzero()
        first_rows = self._layout.initial_rows(self._reset_envs(env_indices.tolist(), needs_seeds=needs_seeds))
        if first_rows is not self._rows:  # Rows of one frame may be the batch's own array, which is up to date.
            np.copyto(self._rows, first_rows, where=is_chosen[:, None])

        self._returns[env_indices] = 0
        self._is_starting = self._is_starting | is_chosen
        self._carry = self._algorithm.reset_carry(policy, self._carry, env_indices)

    def _reset_envs(self, env_indices: list[int], *, needs_seeds: bool) -> Array:
        """Reset these environments with the next episodes' seeds, and return the newest frames of all.

        Even without `reseed`, an environment `needs_seeds` when it is new, or a resume would replay the run's start.
        """
        episode_numbers = range(self._num_episodes, self._num_episodes + len(env_indices))
        self._num_episodes = episode_numbers.stop

        seeds = None
        if self._reseed or needs_seeds:
            seeds = [self._episode_seeds[self._share.global_episode_number(number)] for number in episode_numbers]
        return self._envs.reset(env_indices, seeds)

    def _upgrade_format_1(self, state: dict[str, Any]) -> dict[str, Any]:
        """Convert a state of checkpoint format 1, which has the unfinished episodes' raw actions outside `envs`."""
        actions = None
        if self._reseed:
            raw_actions = state["choices"]
            num_steps, num_envs, size = raw_actions.shape
            decoded = self._first_policy.actions.decode(raw_actions.reshape(-1, size))
            actions = decoded.reshape(num_steps, num_envs, *decoded.shape[1:])
        return state | {
            "envs": state["envs"] | {"actions": actions, "returns": state["returns"]},
            "is_starting": self._none_starting,
            "carry": self._carry,
        }


class _RolloutBuffer:
    """The `[length, num_envs, ...]` arrays of one rollout, while it is being collected."""

    def __init__(self, policy: Policy, length: int, num_envs: int, observation: Array | None) -> None:
        layout = policy.network.inputs
        shape = (length, num_envs)
        self.observation = np.empty((*shape, layout.size), layout.dtype) if observation is None else observation
        self.raw_action = np.empty((*shape, policy.network.distribution.size), np.float32)
        self.reward = np.empty(shape)
        self.terminated = np.zeros(shape, bool)
        self.truncated = np.zeros(shape, bool)
        self.valid: Array | None = None
        """None for as long as every row has been valid."""
        self.extras: list[Tree] = []
        self.step_metrics: list[Array] = []
        self.achieved_goals: list[Array] = []
        self.final_observations: list[Array] = []
        """For each step at which episodes were truncated, their last input rows."""
        self.episode_returns: list[float] = []

    def record_valid(self, t: int, valid: Array) -> None:
        """Record which environments took their actions at step `t`."""
        if self.valid is None:
            self.valid = np.ones(self.reward.shape, bool)
        self.valid[t] = valid

    def record_endings(self, t: int, step: BatchStep, last_rows: Array, returns: Array) -> None:
        """Record the episodes that ended at step `t`, with their `returns`. `last_rows` has every environment's row."""
        self.terminated[t] = step.terminated
        self.episode_returns += returns.tolist()
        if np.count_nonzero(step.truncated):
            self.truncated[t] = step.truncated
            self.final_observations.append(last_rows[step.truncated])

    def to_rollout(self, *, next_observation: Array, has_abandoned: Array | None) -> Rollout:
        """Return the filled arrays as a rollout. Its log-probabilities are zero, for the algorithm to fill in."""
        if self.valid is not None:
            backfill_observations(self.observation, self.valid, next_observation)

        no_rows = next_observation[:0]
        final_observation = np.concatenate(self.final_observations) if self.final_observations else no_rows
        extras = stack_trees(self.extras)
        if self.achieved_goals:
            extras = {**extras, ACHIEVED_GOAL: np.array(self.achieved_goals)}

        return Rollout(
            observation=self.observation,
            choice=self.raw_action,
            log_prob=np.zeros(self.reward.shape, np.float32),
            reward=self.reward,
            terminated=self.terminated,
            truncated=self.truncated,
            final_observation=final_observation,
            next_observation=next_observation,
            anew=has_abandoned,
            extras=extras,
            valid=self.valid,
        )


def _revert_invalid_carry(carry: Tree, previous_carry: Tree, valid: Array) -> Tree:
    """Return an algorithm's carry with the rows of invalid steps set back to what they were."""

    def choose_rows(new: Array, previous: Array) -> Array:
        return np.where(valid.reshape(-1, *[1] * (new.ndim - 1)), new, previous)

    return map_tree(choose_rows, carry, previous_carry)


def blame_algorithm(algorithm: Algorithm) -> AbstractContextManager[None]:
    """Return a context in which an exception is reported as the fault of the algorithm, if that is the user's own."""
    if algorithm.algorithm in ALGORITHMS:
        return nullcontext()
    return blame_user_code(f"The algorithm {algorithm.algorithm}")


def approximate_resume_warning(step: int, num_lost: int, *, is_batched: bool = False) -> str:
    """Return the warning for a run that resumed at `step` without `num_lost` of its episodes."""
    if is_batched:
        return (
            f"The run resumed approximately at step {step:,}: the simulator's state cannot be saved, so its "
            f"{num_lost} episode(s) began anew. If it is your own, give it get_state() and set_state(state)."
        )
    return (
        f"The run resumed approximately at step {step:,}: {num_lost} episode(s) could not be replayed from "
        f"their seeds (in up to {MAX_REPLAYED_STEPS:,} steps), and began anew. For exact resumption, draw "
        "only from self.np_random and let a callback change only later episodes, or give the outermost "
        "wrapper or the bare environment get_state() and set_state(state)."
    )
