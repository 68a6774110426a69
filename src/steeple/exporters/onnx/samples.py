"""The observations on which an ONNX model is compared with its policy: real, drawn from the space, and extreme."""

import time
from typing import Literal, NamedTuple

import numpy as np

from steeple.envs.env_list import EnvList
from steeple.envs.seeding import temporary_global_seed
from steeple.errors import InputError
from steeple.evaluation.policies.episodes import choose_episode_seeds
from steeple.evaluation.policies.saved_policy import SavedPolicy
from steeple.policy.policy import Policy
from steeple.policy.wrapped import WrappedPolicy
from steeple.processes.child_main import sending_heartbeats
from steeple.spaces.extremes import FAR_BOUND, extreme_masks, extreme_rows
from steeple.spaces.layout import Array, SpaceLeaf
from steeple.training.episodes.players import adapt_policy_to_envs, create_player
from steeple.training.run_warnings import collect_warnings

SampleKind = Literal["real", "drawn", "extreme"]

_NUM_ORDINARY = 512
_NUM_EXTREME = 256
_MIN_SAMPLES = 16
"""The fewest observations that are checked, however large they are and however slow the environment is."""
_MAX_BYTES = 2**25
_MAX_SECONDS = 20.0
_MAX_EPISODE_STEPS = 128
_EPISODE_START_RATE = 0.1
"""The share of made-up observations that begin an episode."""
_INTEGER_SPREAD = 10
"""The standard deviation of made-up integers in a space that lacks a bound."""


class ObservationSamples(NamedTuple):
    """A sequence of observations, one step after another."""

    kind: SampleKind
    raw: Array
    """`[steps, numbers]`: the observations as flat rows, not yet encoded."""
    masks: Array | None
    starts: Array
    """Whether each is the first of an episode."""


def collect_real_samples(saved: SavedPolicy) -> tuple[ObservationSamples, list[str]]:
    """Run the beginnings of the policy's test episodes, and return their observations and any warnings.

    This runs the user's environment, so call it only in a child process.
    """
    warnings: list[str] = []
    with collect_warnings(warnings), temporary_global_seed(0):
        policy, about, settings = saved.load_for_scenario(None)
        if not isinstance(policy, Policy):
            raise InputError(
                "The network is checked within the policy's wrappers.",
                kind="wrappers_missing",
                advice="Pass an --env that has them.",
            )

        envs = EnvList(settings.env_config(saved.code, scoring=True), 1, 0, settings.policy.image_reading)
        with envs, sending_heartbeats(envs.progress_marker, lambda: True):
            if envs.mask_size != policy.mask_size:
                raise InputError(
                    f"The policy and {envs.name} differ in env.action_mask.",
                    kind="action_mask_mismatch",
                    advice="Pass the environment that it was trained on to --env.",
                )
            count = _affordable_count(policy, _NUM_ORDINARY)
            return _run_episodes(policy, envs, list(choose_episode_seeds(about, count)), count), warnings


def draw_samples(policy: Policy | WrappedPolicy) -> ObservationSamples:
    """Draw observations from the policy's space. If the policy normalises them, half follow its statistics."""
    rng = np.random.default_rng(0)
    count = _affordable_count(policy, _NUM_ORDINARY)
    normalizer = policy.normalizer if isinstance(policy, Policy) else None

    parts = []
    first_feature = 0
    for leaf in policy.observations.leaves:
        normal = rng.standard_normal((count, leaf.size))
        values = _spread_over_leaf(leaf, normal, uniform=rng.random(normal.shape))
        can_be_normalized = leaf.kind == "Box" and leaf.dtype != "uint8"
        if normalizer and can_be_normalized and first_feature < normalizer.inputs.vector_size:
            features = slice(first_feature, first_feature + leaf.size)
            scale = normalizer.scale[features]
            values[::2] = normalizer.mean[features] + normal[::2] / np.where(scale, scale, 1)

        is_integer = np.dtype(leaf.dtype).kind != "f"
        low, high = np.asarray(leaf.bounds(), float)
        parts.append(np.clip(np.floor(values) if is_integer else values, low, high))
        first_feature += leaf.flat_dim
    return _as_sequence("drawn", policy, np.concatenate(parts, axis=1), rng)


def extreme_samples(policy: Policy) -> ObservationSamples:
    """Return corners and edges of the policy's observation space."""
    rng = np.random.default_rng(1)
    raw = extreme_rows(policy.observations, _affordable_count(policy, _NUM_EXTREME), rng)
    return _as_sequence("extreme", policy, raw, rng)


def _run_episodes(policy: Policy, envs: EnvList, seeds: list[int], count: int) -> ObservationSamples:
    """Let the policy act in the first environment for `count` steps, or for fewer if time runs out."""
    player = create_player(adapt_policy_to_envs(policy, envs), envs, sample=False)
    unused_seeds = iter(seeds)
    deadline = time.monotonic() + _MAX_SECONDS

    observations: list[Array] = []
    masks = []
    starts = []
    is_start = True
    while len(observations) < count and (len(observations) < _MIN_SAMPLES or time.monotonic() < deadline):
        if is_start:
            seed = next(unused_seeds)
            frames = envs.reset([0], [seed])
            player.begin(0, seed, frames[0])
        observations.append(envs.raw_observations[0].copy())
        starts.append(is_start)
        if envs.masks is not None:
            masks.append(envs.masks[0] > 0)

        step = envs.step(player.act(), [0])
        player.observe(step)
        is_start = bool(step.terminated[0] or step.truncated[0]) or envs.episode_length(0) >= _MAX_EPISODE_STEPS
    return ObservationSamples("real", np.array(observations), np.array(masks) if masks else None, np.array(starts))


def _spread_over_leaf(leaf: SpaceLeaf, normal: Array, uniform: Array) -> Array:
    """Turn standard normal and uniform draws into values of one part of the observation space.

    An element with two bounds is uniform between them. Any other is normal around zero or, if zero is out of its range,
    half-normal from its bound.
    """
    low, high = np.asarray(leaf.bounds(), float)
    is_integer = np.dtype(leaf.dtype).kind != "f"
    is_bounded = high - low < FAR_BOUND
    width = high - low + 1 if is_integer else high - low
    even = low + uniform * np.where(is_bounded, width, 0)

    centre = np.clip(0, low, high)
    inward = np.select([centre == low, centre == high], [abs(normal), -abs(normal)], default=normal)
    spread = _INTEGER_SPREAD if is_integer else 1
    return np.asarray(np.where(is_bounded, even, centre + inward * spread))


def _as_sequence(
    kind: SampleKind, policy: Policy | WrappedPolicy, raw: Array, rng: np.random.Generator
) -> ObservationSamples:
    """Add masks and episode starts to made-up observations, and keep the values within what their types can hold."""
    leaves = policy.observations.leaves
    largest = [np.finfo(np.float16 if leaf.dtype == "float16" else np.float32).max.item() for leaf in leaves]
    limits = np.repeat(largest, [leaf.size for leaf in leaves])
    masks = extreme_masks(policy.actions.leaf, len(raw), rng) if policy.mask_size else None
    return ObservationSamples(kind, raw.clip(-limits, limits), masks, rng.random(len(raw)) < _EPISODE_START_RATE)


def _affordable_count(policy: Policy | WrappedPolicy, wanted: int) -> int:
    """Return the number of samples wanted, or fewer if the observations are large."""
    row_bytes = policy.observations.empty_rows(1).nbytes
    return min(wanted, max(_MIN_SAMPLES, _MAX_BYTES // row_bytes))
