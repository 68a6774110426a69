"""Plays a policy in the simulator as it will be served: behind its guard, and on the bare environment.

These episodes are what the tests before a release judge. A *version* is a trained policy as it is packaged for release,
and its *guard* is its safety filter, fallback controller and time limit. The *bare* environment is the one inside the
training wrappers. A *scenario* is one set of conditions, such as added noise. This runs in a child process, since both
the environment and the guard are the user's code.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from steeple.config.sections.goals import RETURN
from steeple.config.sections.release import LATENCY
from steeple.envs.batch import BatchStep
from steeple.envs.build import simulator_of
from steeple.envs.config import EnvConfig
from steeple.envs.env_list import EnvList
from steeple.envs.metrics import never_seen_metrics
from steeple.envs.simulators.simulator import layers_of_simulator
from steeple.envs.wrappers.bare_env_tap import BareEnvTap
from steeple.errors import NoAction
from steeple.policy.wrapped import WrappedPolicy
from steeple.policy.wrappers.pipeline import WrapperPipeline
from steeple.processes.child_main import sending_heartbeats
from steeple.releases.gates.bare_env import tap_bare_env
from steeple.releases.gates.compatibility import find_caller_wrappers
from steeple.releases.registry.model_version import ModelVersion
from steeple.releases.runtime.inference.decision import EpisodeMemory, GuardInput
from steeple.releases.runtime.inference.episode_trace import EpisodeRecording, EpisodeTrace
from steeple.releases.runtime.inference.loaded_version import LoadedVersion
from steeple.spaces.layout import Array
from steeple.training.episodes.players import adapt_policy_to_envs
from steeple.training.episodes.runner import run_episodes
from steeple.training.wrappers.analysis import analyze_wrappers

_RECORDED_EPISODES = 20
"""How many episodes of a scenario keep their steps, on which decisions are timed afterwards."""


class SimulationTask(NamedTuple):
    """One version, in the environment of one scenario, for one episode with each seed."""

    version: ModelVersion
    env_config: EnvConfig
    seeds: list[int]


class SimulationResult(NamedTuple):
    """How a version played in one scenario."""

    metrics: dict[str, list[float]]
    """Each metric's value in each episode."""
    summaries: Array
    """The means and spreads of each episode's observations and actions, `[episodes, statistics]`, to detect drift."""
    recordings: list[EpisodeRecording]
    """The last steps of the first few episodes."""
    first_error: str | None = None
    """The first failure of the policy or its filter, which the fallback had to cover."""
    unseen: tuple[str, ...] = ()
    """The metrics that have only their default, because no step's `info` had their key."""
    time_step: float | None = None
    """The seconds between two steps, if the environment states them."""
    time_limit: int | None = None
    """The most steps that an episode can have, if Gymnasium limits them."""


def run_simulation(task: SimulationTask) -> SimulationResult:
    """Play the task's episodes, one at a time."""
    loaded = LoadedVersion(task.version)
    # An older version may have metrics that the settings no longer have. Those are read only where they can be.
    definitions = {metric.name: metric._replace(is_optional=True) for metric in task.version.metrics}
    definitions |= {metric.name: metric for metric in task.env_config.metrics}
    env_config = replace(task.env_config, metrics=tuple(definitions.values()))

    with _open_simulator(loaded, env_config) as (envs, player), sending_heartbeats(envs.progress_marker, lambda: True):
        episodes = run_episodes(loaded.policy, envs, envs.plan_episodes(task.seeds), sample=False, player=player)
        player.finish_episode()
        simulator = simulator_of(envs.envs[0])
        time_step = _find_time_step(layers_of_simulator(simulator.env)[-1] if simulator else envs.envs[0].unwrapped)

    episode_metrics = [
        guard_metrics | {RETURN: episode.score} | episode.metrics
        for guard_metrics, episode in zip(player.episode_metrics, episodes, strict=True)
    ]
    unseen = never_seen_metrics(env_config.metrics, [episode.unseen for episode in episodes])
    return SimulationResult(
        metrics=_by_metric(episode_metrics),
        summaries=np.array(player.summaries),
        recordings=player.recordings,
        first_error=player.first_error,
        unseen=tuple(metric.name for metric in unseen),
        time_step=time_step,
        time_limit=envs.time_limit,
    )


def _by_metric(episode_metrics: list[dict[str, float]]) -> dict[str, list[float]]:
    """Regroup by metric, keeping those that every episode has. Latency is left out: `probe.py` measures it."""
    return {
        name: [metrics[name] for metrics in episode_metrics]
        for name in episode_metrics[0]
        if name != LATENCY and all(name in metrics for metrics in episode_metrics)
    }


def _find_time_step(env: object) -> float | None:
    """Return the seconds between steps, under either name that Gymnasium's environments have for them."""
    for name in ("dt", "tau"):
        value = getattr(env, name, None)
        if isinstance(value, Real):
            return float(value)
    return None


@contextmanager
def _open_simulator(loaded: LoadedVersion, env_config: EnvConfig) -> Iterator[tuple[EnvList, "_GuardedPlayer"]]:
    """Yield the environment, and a player that puts the version where its callers will have it."""
    policy = loaded.policy
    if isinstance(policy, WrappedPolicy):
        policy.double_wrap_detector.is_active = False  # A scenario's noise is no sign of a caller's mistake.

    pipeline = WrapperPipeline() if find_caller_wrappers(loaded.version) else analyze_wrappers(env_config)
    # Even a wrapper that was never seen to change anything may be a shield that acts rarely. It will not be there in
    # service, so it must not protect the version here either.
    if pipeline.names or pipeline.may_step_in:
        with tap_bare_env(env_config, pipeline, policy) as (envs, tap):
            yield envs, _BareEnvPlayer(loaded, envs, tap)
    else:
        with EnvList(env_config, num_envs=1, seed=0, images=policy.observations.reading) as envs:
            adapt_policy_to_envs(policy, envs)
            yield envs, _GuardedPlayer(loaded, envs)


class _GuardedPlayer:
    """Chooses the actions for `run_episodes` in one environment, through a version's guard, and logs each episode."""

    def __init__(self, loaded: LoadedVersion, envs: EnvList) -> None:
        self._loaded = loaded
        self._envs = envs
        self._trace = EpisodeTrace(loaded, EpisodeMemory(seed=0))  # It stays empty. Each episode gets its own.
        self.episode_metrics: list[dict[str, float]] = []
        self.summaries: list[Array] = []
        self.recordings: list[EpisodeRecording] = []
        self.first_error: str | None = None

    def begin(self, env_index: int, seed: int, frame: Array) -> None:
        """Close the trace of the previous episode, and start one for the episode that has just been reset."""
        self.finish_episode()
        self._trace = EpisodeTrace(self._loaded, EpisodeMemory(seed))

    def act(self) -> Array:
        """Return the guarded action for the present observation, as a batch of one."""
        return np.array([self._decide(self._envs.raw_observations.copy())])

    def observe(self, step: BatchStep) -> None:
        """Do nothing, because `act` reads the observation from the environment, before it is encoded."""

    def finish_episode(self) -> None:
        """Keep the metrics, the summary and perhaps the steps of the episode that was being traced."""
        if not self._trace.length:
            return
        self.episode_metrics.append(self._trace.metrics())
        self.summaries.append(self._trace.summary())
        if len(self.recordings) < _RECORDED_EPISODES:
            self.recordings.append(self._trace.recording(episode_name="", conditions={}))

    def _decide(self, observation: Array) -> Any:
        """Return the action for a flat observation. An error is noted, or raised if the fallback cannot cover it."""
        masks = self._envs.masks
        inputs = GuardInput(observation, None if masks is None else masks > 0)
        decision = self._loaded.guard.decide_without_approval(inputs, self._trace.memory)

        if decision.intervention == "error":
            step = self._trace.length + 1
            error = f"At step {step} of the episode with seed {self._envs.seeds[0]}: {decision.reason}"
            if decision.action is None:
                raise NoAction(error, kind="no_action_in_gates")
            self.first_error = self.first_error or error

        self._trace.add_step(inputs, decision, seconds=0.0)
        return decision.action


class _BareEnvPlayer(_GuardedPlayer):
    """Acts on the bare environment inside its wrappers. Those still pay the rewards and end the episodes."""

    def __init__(self, loaded: LoadedVersion, envs: EnvList, tap: BareEnvTap) -> None:
        super().__init__(loaded, envs)
        self._tap = tap

    def act(self) -> Array:
        """Give the version's action to the bare environment, and return an action to step the wrappers with.

        The wrappers may charge for that second action, but it never reaches the bare environment.
        """
        action = self._decide_on_bare_observation()
        to_member = self._loaded.policy.actions.leaf.nest
        self._tap.set_next_action(to_member(action), lambda: to_member(self._decide_on_bare_observation()))

        policy = self._loaded.policy
        outer_space = self._envs.action_leaf
        if isinstance(policy, WrappedPolicy):
            # A policy that includes the wrappers knows what it chose in their terms.
            wrapped_spaces = policy.pipeline.wrapped
            state = self._trace.memory.wrapped_state
            if wrapped_spaces and wrapped_spaces.action == outer_space and state and state.wrapped_actions is not None:
                return state.wrapped_actions.astype(outer_space.dtype)
        return np.array([action if policy.actions.leaf == outer_space else self._envs.random_action(0)])

    def _decide_on_bare_observation(self) -> Any:
        observations = self._loaded.policy.observations
        flat = observations.empty_rows(1)
        observations.write_row(self._tap.observation, flat[0])
        self._trace.memory.read_info(self._tap.info)
        return self._decide(flat)
