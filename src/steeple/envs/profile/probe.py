"""`profile_env`: a short look at an environment. It runs the user's code, so call it in a child process."""

import time
import warnings
from contextlib import ExitStack

import numpy as np

from steeple.envs.config import EnvConfig
from steeple.envs.goals import EnvGoals
from steeple.envs.isolation.process import call_with_local_env
from steeple.envs.profile.action_range import find_action_range
from steeple.envs.profile.memory import needs_memory
from steeple.envs.profile.offset import find_reward_offset
from steeple.envs.profile.play import RandomPlayer, Recording
from steeple.envs.profile.profile import EnvProfile
from steeple.envs.profile.pushes import Pusher, takes_a_first_step
from steeple.envs.profile.sparsity import is_reward_sparse, reward_ever_varied
from steeple.envs.seeding import temporary_global_seed
from steeple.envs.single_env import SingleEnv
from steeple.errors import SteepleError

_NUM_STEPS = 3000
_NUM_STEPS_IF_LARGE = 2000
"""Many features make both the steps and their analysis slow."""
_MAX_STEPS = 12_000
_WANTED_EPISODES = 40
_FEW_EPISODES = 3
_FEW_REWARDS = 5
_FEW_FEATURES = 64
_LEAST_SHARE_OF_TIME = 0.5
"""The experiments get this share of the time even if building and the first step have used it all."""
_SHARE_FOR_ACTION_RANGE = 0.7
_GOAL_REWARD_SHARE = 0.9
"""A few rewards may have a further part, such as a penalty for a crash."""


def profile_env(env: EnvConfig, seconds: float) -> EnvProfile:
    """Play a fixed number of seeded steps, or as many as fit in about `seconds`, and return what they show.

    A fault during play only ends the play. If the environment cannot even be built, its `EnvFault` is raised.
    """
    return call_with_local_env(_profile_local_env, env, seconds)


def _profile_local_env(config: EnvConfig, seconds: float) -> EnvProfile:
    with temporary_global_seed(0), ExitStack() as open_env:

        def reopen() -> SingleEnv:
            open_env.close()
            return open_env.enter_context(SingleEnv(config))

        started_at = time.perf_counter()
        env = reopen()
        build_seconds = time.perf_counter() - started_at
        takes_a_first_step(env)  # It may load or compile something, and so must not be timed.
        seconds_left = max(started_at + seconds - time.perf_counter(), _LEAST_SHARE_OF_TIME * seconds)
        deadline = time.perf_counter() + seconds_left

        batch = env.batch
        action_range = None
        box = None
        continuous = batch.action_leaf.continuous
        if continuous:
            pusher = Pusher(env, reopen, deadline=time.perf_counter() + _SHARE_FOR_ACTION_RANGE * seconds_left)
            with warnings.catch_warnings(action="ignore"):  # Huge actions may overflow, which is no news to the user.
                action_range = find_action_range(pusher, continuous)
            box = np.array(action_range or continuous.bounds(), float)
            env = pusher.env

        player = RandomPlayer(env, box)
        player.play(_NUM_STEPS if batch.observations.size <= _FEW_FEATURES else _NUM_STEPS_IF_LARGE, deadline)
        if not batch.observations.images:
            player.play(_steps_for_enough_episodes(player.recording()), deadline)
        has_goals = _are_rewards_of_goals(env, player.recording())

    play = player.recording()
    time_limit = _seen_time_limit(play) or batch.time_limit
    episode_length = _mean_episode_length(play)
    steps_per_reset = episode_length if play.is_done.any() else time_limit or episode_length
    is_fully_recorded = not batch.observations.images and play.observations.size > 0
    is_sparse = is_reward_sparse(play, box)
    return EnvProfile(
        spaces=batch.spaces,
        has_masks=batch.mask_size > 0,
        num_features=batch.observations.size,
        image_shapes=tuple((image.height, image.width, image.channels) for image in batch.observations.images),
        step_seconds=player.step_seconds(steps_per_reset),
        waiting_share=player.waiting_share(),
        build_seconds=build_seconds,
        time_limit=time_limit,
        episode_length=episode_length,
        episodes_end=bool(play.is_done.any()) or time_limit is not None,
        random_returns=tuple(play.episode_sums(play.rewards).tolist()),
        is_reward_sparse=is_sparse,
        reward_offset=0.0 if is_sparse else find_reward_offset(play),
        reward_ever_varied=reward_ever_varied(play),
        needs_memory=is_fully_recorded and needs_memory(play, batch.action_leaf),
        action_range=action_range,
        num_steps=len(play),
        has_goals=has_goals,
    )


def _are_rewards_of_goals(env: SingleEnv, play: Recording) -> bool:
    """Return whether the environment has goals, from which its `compute_reward` gives nearly all of these rewards."""
    if not play.observations.size:
        return False
    try:
        goals = EnvGoals(env.batch)
        rewards = goals.rewards(play.next_observations[:, goals.achieved], play.observations[:, goals.desired])
    except SteepleError:
        return False
    return bool(np.isclose(rewards, play.rewards, rtol=1e-3, atol=1e-5).mean() >= _GOAL_REWARD_SHARE)


def _steps_for_enough_episodes(play: Recording) -> int:
    """Return how many steps to play in all. That is more if no episode has ended yet.

    It is also more if each long episode may hold just one telling choice. Such tasks, like a maze with a cue at its
    start, are small and pay only a few different rewards.
    """
    if play.observations.shape[1] > _FEW_FEATURES:
        return len(play)
    if not play.is_done.any():
        return _MAX_STEPS
    has_few_rewards = 1 < len(np.unique(play.rewards)) <= _FEW_REWARDS
    if not has_few_rewards or len(play.lengths) < _FEW_EPISODES:
        return len(play)
    return min(_MAX_STEPS, int(_WANTED_EPISODES * play.lengths.mean()))


def _seen_time_limit(play: Recording) -> int | None:
    """Return the length at which episodes were truncated, unless truncations came at any time, as for leaving a map."""
    truncated_lengths = play.lengths[~play.is_terminated[play.is_done]]
    if not len(truncated_lengths):
        return None
    longest = int(play.times.max()) + 1
    num_at_longest = np.count_nonzero(truncated_lengths == longest)
    return longest if num_at_longest >= min(2, len(truncated_lengths)) else None


def _mean_episode_length(play: Recording) -> float:
    """Return the mean length of the episodes. The unfinished one counts if it has already outlasted that mean."""
    num_ended = len(play.lengths)
    mean_of_all = max(len(play), 1) / (num_ended + 1)
    return max(mean_of_all, float(play.lengths.mean())) if num_ended else mean_of_all
