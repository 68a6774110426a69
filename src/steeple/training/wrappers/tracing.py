"""Recording what goes into and comes out of each wrapper, in random play or in a trained policy's test episodes.

The recordings show what a saved policy must repeat of its wrappers, in order to act on the bare environment.

A *layer* is the bare environment, or the environment as it is after one more entry of `env.wrappers`. A wrapper's
effect is the difference between the traces of the layers on either side of it.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from steeple.envs.build import Env
from steeple.envs.config import EnvConfig
from steeple.envs.env_list import EnvList
from steeple.policy.policy import Policy
from steeple.spaces.images import BY_CNN, ImageReading
from steeple.training.episodes.players import create_player

_MAX_RANDOM_STEPS = 200
_MIN_RANDOM_STEPS = 24
_MIN_RANDOM_EPISODES = 3
_MAX_VALUES_IN_RANDOM_PLAY = 2**22
"""How many numbers the largest layer's observations may come to. Large ones are recorded for fewer steps."""
_MAX_VALUES_IN_A_TEST_EPISODE = 2**25


class PolicyTest(NamedTuple):
    """A policy, and what is needed to play the episodes of its test again."""

    policy: Policy
    length_by_seed: dict[int, int]
    """The number of steps in each test episode, by the episode's seed."""
    is_sampled: bool
    """Whether the test sampled its actions."""


@dataclass
class LayerTrace:
    """One episode as one layer saw it. Each action was taken after the observation with the same index."""

    observations: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    was_reset: bool = False
    """Whether the episode began with a reset of this layer. A wrapper around it may have started one without."""
    num_steps_in_outer_reset: int = 0
    """The steps that the next layer out took here before it returned from its own reset, such as Atari's no-ops."""

    def after_outer_reset(self) -> "LayerTrace":
        """Return the trace without the steps that the next layer out took within its reset."""
        start = self.num_steps_in_outer_reset
        return LayerTrace(self.observations[start:], self.actions[start:], self.was_reset)


class PatchableEnvBatch(EnvList):
    """A batch of one environment that runs in this process, and whose `step` can be patched in order to record it."""

    def __init__(self, config: EnvConfig, *, images: ImageReading = BY_CNN) -> None:
        super().__init__(replace(config, other_variants=(), isolate=False), num_envs=1, seed=0, images=images)
        # The base class looks each `step` up only once, for speed.
        self._step_functions = [lambda action: self.envs[0].step(action)]


def trace_random_play(envs: PatchableEnvBatch, layers: Sequence[Env], largest_size: int) -> list[list[LayerTrace]]:
    """Play a few short episodes at random, and return those of each layer, innermost first.

    `largest_size` is the number of values in the largest observation of any layer.
    """
    affordable_steps = _MAX_VALUES_IN_RANDOM_PLAY // largest_size
    total_steps = min(_MAX_RANDOM_STEPS, max(_MIN_RANDOM_STEPS, affordable_steps))
    envs.envs[0].action_space.seed(0)

    with _tracing(layers) as traces:
        num_steps = 0
        while num_steps < total_steps:
            _begin_episode(traces)
            envs.reset_env(0, len(traces[0]))
            for _ in range(total_steps // _MIN_RANDOM_EPISODES):
                num_steps += 1
                _, endings = envs.step_envs(np.array([envs.random_action(0)]), [0])
                if endings:
                    break
    return traces


def trace_policy_test(
    envs: PatchableEnvBatch, layers: Sequence[Env], largest_size: int, test: PolicyTest
) -> Iterator[list[LayerTrace]]:
    """Play the episodes of a policy's test again, one at a time, and yield each one's trace at every layer."""
    player = create_player(test.policy, envs, sample=test.is_sampled)
    affordable_steps = _MAX_VALUES_IN_A_TEST_EPISODE // largest_size
    for seed, length in test.length_by_seed.items():
        with _tracing(layers) as traces:
            _begin_episode(traces)
            (frame,) = envs.reset([0], [seed])
            player.begin(0, seed, frame)
            for _ in range(min(length, affordable_steps)):
                step = envs.step(player.act(), [0])
                if step.terminated[0] or step.truncated[0]:
                    break
                player.observe(step)
        yield [layer_traces[0] for layer_traces in traces]


@contextmanager
def patched_methods(env: Env, **methods: Callable[..., Any]) -> Iterator[None]:
    """Replace methods of one environment object during a block.

    A further wrapper could not do this job, since it would hide the environment's attributes from the user's own.
    """
    earlier_patches = {name: vars(env)[name] for name in methods if name in vars(env)}
    vars(env).update(methods)
    try:
        yield
    finally:
        for name in methods:
            del vars(env)[name]
        vars(env).update(earlier_patches)


def _begin_episode(traces: list[list[LayerTrace]]) -> None:
    for layer_traces in traces:
        layer_traces.append(LayerTrace())


@contextmanager
def _tracing(layers: Sequence[Env]) -> Iterator[list[list[LayerTrace]]]:
    """Yield a list of traces for each layer. During the block, the last of each list receives all that passes there."""
    traces: list[list[LayerTrace]] = [[] for _ in layers]
    with ExitStack() as patches:
        for depth, layer in enumerate(layers):
            inner_traces = traces[depth - 1] if depth else None
            patches.enter_context(_tracing_layer(layer, traces[depth], inner_traces))
        yield traces


def _tracing_layer(
    layer: Env, traces: list[LayerTrace], inner_traces: list[LayerTrace] | None
) -> AbstractContextManager[None]:
    """Patch one layer to record its traffic. Values are copied, since a wrapper may change them in place."""
    original_reset = layer.reset
    original_step = layer.step

    def reset(**kwargs: Any) -> Any:
        result = original_reset(**kwargs)
        traces[-1] = LayerTrace(observations=[copy.deepcopy(result[0])], was_reset=True)
        if inner_traces:
            inner_traces[-1].num_steps_in_outer_reset = len(inner_traces[-1].actions)
        return result

    def step(action: Any) -> Any:
        action_as_given = copy.deepcopy(action)
        result = original_step(action)
        traces[-1].actions.append(action_as_given)
        traces[-1].observations.append(copy.deepcopy(result[0]))
        return result

    return patched_methods(layer, reset=reset, step=step)
