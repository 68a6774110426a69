"""Turning an environment's wrappers into the `WrapperPipeline` that a policy file holds.

The *policy file* is the saved, trained policy. With that pipeline in it, the policy can act on the bare environment.

The environment is built and played a little, while the traffic through each *layer* is recorded. A layer is the bare
environment, or the environment as it is after one more entry of `env.wrappers`. Each wrapper is then given the simplest
*steps*, such as a resize or a frame stack, that repeat its recording. A wrapper that changes neither observations nor
actions needs none, and is *neutral*. One that no steps can repeat is an *obstacle* to acting on the bare environment.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from steeple.envs.build import Env, apply_wrapper, build_env, layers_of, simulator_of
from steeple.envs.config import EnvConfig, UserCode
from steeple.envs.faults import EnvRuntimeError, user_traceback
from steeple.envs.isolation.process import call_with_local_env
from steeple.envs.seeding import temporary_global_seed
from steeple.envs.user_code.locate import locate_wrapper
from steeple.errors import InputError, SteepleError
from steeple.policy.wrappers.double_wrapping import DoubleWrapDetector
from steeple.policy.wrappers.pipeline import WrapperPipeline
from steeple.policy.wrappers.user_wrapper import UserWrapperStep
from steeple.spaces.conversion import env_spaces_of
from steeple.spaces.env_spaces import EnvSpaces
from steeple.spaces.images import BY_CNN
from steeple.spaces.observations import ObservationEncoder
from steeple.training.wrappers.step_selection import (
    TracedWrapper,
    WrapperNotIncludable,
    is_neutral_by_class,
    select_steps,
)
from steeple.training.wrappers.tracing import (
    LayerTrace,
    PatchableEnvBatch,
    PolicyTest,
    trace_policy_test,
    trace_random_play,
)
from steeple.training.wrappers.translation import atari_steps
from steeple.training.wrappers.verification import changes_nothing

ATARI_WRAPPER_NAME = "env.atari"
"""How the Atari preprocessing is named among a pipeline's wrappers."""


def analyze_wrappers(config: EnvConfig, policy_test: PolicyTest | None = None) -> WrapperPipeline:
    """Return what an environment's wrappers do. If there are any, the environment is built and perhaps played.

    A wrapper that changes nothing in random play is also watched in the episodes of `policy_test`, if that is given.
    """
    if not (config.wrappers or config.atari):
        return WrapperPipeline()

    config = replace(config, other_variants=(), metrics=(), original_return=None, cases=False)
    with temporary_global_seed(0):
        spaces = call_with_local_env(_spaces_of_layers, config)
        return WrapperPipeline.from_json(call_with_local_env(_analyze_to_json, config, spaces, policy_test))


def _spaces_of_layers(config: EnvConfig) -> list[EnvSpaces | None]:
    """Return the spaces of each layer, innermost first, with None for those that are not made of numbers.

    The wrappers are applied one by one, since a wrapper may overwrite the spaces of the environment inside it.
    """
    env = build_env(replace(config, wrappers=()), 0)
    try:
        spaces = [_spaces_if_numeric(layer) for layer in layers_of(env)]
        for call in config.wrappers:
            env = apply_wrapper(env, locate_wrapper(call.id, config.code), call, config.code.variables)
            spaces.append(_spaces_if_numeric(env))
        return spaces
    except SteepleError:
        raise
    except Exception as error:
        cause = f"The wrappers of {config.env.id} could not be built:\n{user_traceback(error)}"
        raise EnvRuntimeError(cause, kind="env_build_failed") from None
    finally:
        with suppress(Exception):  # The result, or the first fault, matters more.
            env.close()


def _spaces_if_numeric(env: Env) -> EnvSpaces | None:
    try:
        return env_spaces_of(env)
    except InputError:
        return None


def _analyze_to_json(
    config: EnvConfig, spaces: list[EnvSpaces | None], policy_test: PolicyTest | None
) -> dict[str, Any]:
    """Run `_analyze`, and return its pipeline as plain data, which can leave an isolated environment's process."""
    images = policy_test.policy.observations.reading if policy_test else BY_CNN
    with PatchableEnvBatch(config, images=images) as envs:
        return _analyze(envs, config, spaces, policy_test).to_json()


def _analyze(
    envs: PatchableEnvBatch, config: EnvConfig, spaces: list[EnvSpaces | None], policy_test: PolicyTest | None
) -> WrapperPipeline:
    """Record the layers of the only environment in `envs`, and build the pipeline wrapper by wrapper."""
    layers = layers_of(envs.envs[0])
    bare_spaces = spaces[0]
    pipeline = WrapperPipeline()
    # This preprocessing is Steeple's own, so its steps are known without watching it. A batched simulator has its own.
    if config.atari and not simulator_of(layers[0]):
        pipeline = WrapperPipeline(names=(ATARI_WRAPPER_NAME,), steps=tuple(atari_steps(layers[0])))
        layers = layers[1:]
        spaces = spaces[1:]

    traces = _trace_layers(envs, layers, spaces, policy_test)
    for index, call in enumerate(config.wrappers):
        wrapper = TracedWrapper(
            call,
            inner_env=layers[index],
            outer_env=layers[index + 1],
            inner_spaces=spaces[index],
            outer_spaces=spaces[index + 1],
            episodes=list(zip(traces[index], traces[index + 1], strict=True)),
        )
        pipeline = _append_wrapper(pipeline, wrapper, config.code)
    if pipeline.obstacle or not pipeline.steps:
        return replace(pipeline, steps=())

    assert bare_spaces  # Or the first wrapper with steps would have been an obstacle.
    pipeline = replace(pipeline, bare=bare_spaces, wrapped=spaces[-1])
    changes_actions = bare_spaces.action != envs.spaces.action or any(
        isinstance(step, UserWrapperStep) and step.changes_actions for step in pipeline.steps
    )
    if envs.mask_size and changes_actions:
        return replace(pipeline, steps=(), obstacle="its action masks are for actions that a wrapper then changes")
    return pipeline if config.atari else _with_observed_range(pipeline, traces[0])


def _trace_layers(
    envs: PatchableEnvBatch, layers: list[Env], spaces: list[EnvSpaces | None], policy_test: PolicyTest | None
) -> list[list[LayerTrace]]:
    """Return each layer's recorded episodes. Nothing is played if the wrappers' classes say that all are neutral."""
    if all(is_neutral_by_class(inner, outer) for inner, outer in pairwise(layers)):
        return [[] for _ in layers]

    largest_size = max(map(_observation_size, spaces))
    traces = trace_random_play(envs, layers, largest_size)
    if policy_test:
        _add_revealing_episodes(traces, layers, trace_policy_test(envs, layers, largest_size, policy_test))
    return traces


def _observation_size(spaces: EnvSpaces | None) -> int:
    return sum(leaf.size for leaf in spaces.observation) if spaces else 1


def _add_revealing_episodes(
    traces: list[list[LayerTrace]], layers: list[Env], test_episodes: Iterator[list[LayerTrace]]
) -> None:
    """For each wrapper that has changed nothing yet, such as a safety shield, add the first episode where it does."""
    idle_indices = set()
    for index, (inner, outer) in enumerate(pairwise(layers)):
        if not is_neutral_by_class(inner, outer) and all(map(changes_nothing, traces[index], traces[index + 1])):
            idle_indices.add(index)

    while idle_indices:
        episode = next(test_episodes, None)
        if episode is None:
            return
        revealed_indices = {index for index in idle_indices if not changes_nothing(episode[index], episode[index + 1])}
        if revealed_indices:
            idle_indices -= revealed_indices
            for layer_traces, trace in zip(traces, episode, strict=True):
                layer_traces.append(trace)


def _append_wrapper(pipeline: WrapperPipeline, wrapper: TracedWrapper, code: UserCode) -> WrapperPipeline:
    """Return the pipeline with one more wrapper: as steps, as a neutral name, or as an obstacle."""
    name = wrapper.call.id
    try:
        steps = select_steps(wrapper, code)
    except WrapperNotIncludable as reason:
        first_obstacle = pipeline.obstacle or f"the wrapper {name} {reason}"
        return replace(pipeline, names=(*pipeline.names, name), obstacle=first_obstacle)

    if steps:
        return replace(pipeline, names=(*pipeline.names, name), steps=(*pipeline.steps, *steps))
    may_step_in = pipeline.may_step_in or not is_neutral_by_class(wrapper.inner_env, wrapper.outer_env)
    return replace(pipeline, neutral=(*pipeline.neutral, name), may_step_in=may_step_in)


def _with_observed_range(pipeline: WrapperPipeline, bare_traces: list[LayerTrace]) -> WrapperPipeline:
    """Add the range of the recorded bare observations, which helps to notice a caller who applies the wrappers too."""
    assert pipeline.bare
    encoder = ObservationEncoder(pipeline.bare.observation, exact=True)
    observations = [observation for trace in bare_traces for observation in trace.observations]
    raw = encoder.empty_rows(len(observations))
    for observation, row in zip(observations, raw, strict=True):
        encoder.write_row(observation, row)

    detector = DoubleWrapDetector(pipeline, encoder)
    if not detector.has_same_shape:
        return pipeline
    leaves_its_bounds = encoder.describe_out_of_bounds(raw) is not None and np.isfinite(raw).all()
    seen_range = (float(raw.min()), float(raw.max())) if leaves_its_bounds else None
    return replace(pipeline, seen_range=seen_range, seen_apart=not detector.could_be_wrapped(raw).any())
