"""The one training loop."""

import importlib
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from steeple.agents.protocol import Learner, Rollout
from steeple.envs.batch import EnvBatch
from steeple.envs.probe import space_warnings
from steeple.envs.randomness import borrowed_global_generators, seed_global_generators
from steeple.envs.recipe import Code
from steeple.errors import Diverged, InputError
from steeple.policy.distributions import distribution_for
from steeple.policy.network import Network
from steeple.policy.policy import Policy
from steeple.spaces.actions import Actions
from steeple.spec.settings import Settings
from steeple.training.evaluation import EPISODE_CAP, Evaluation, Trace, play
from steeple.training.explorer import Explorer
from steeple.training.memory import require_memory
from steeple.training.normalization import Moments, RewardScaler
from steeple.training.seeds import EpisodeSeeds, Stream, Use, generator

_LOG_POINTS = 100


@dataclass(frozen=True)
class LogPoint:
    """The latest update's metrics, with the mean return of the training episodes since the last point."""

    step: int
    gradient_updates: int
    seconds: float
    """Since the run began."""
    metrics: dict[str, float]


class Run:
    """One training of one set of settings from one seed."""

    def __init__(self, settings: Settings, code: Code, seed: int) -> None:
        self.settings, self.code, self.seed = settings, code, seed
        self.steps = self.gradient_updates = 0
        self.warnings: list[str] = []
        self.seconds: dict[str, float] = defaultdict(float)
        """Time spent in each phase."""
        self.phase = "preparing"
        self._began = time.perf_counter()
        self._batches: list[EnvBatch] = []
        self._cleanup = ExitStack()
        self._returns: list[float] = []

    def start(self) -> None:
        """Build the environments and the first policy."""
        settings, agent = self.settings, self.settings.agent
        first_seed = EpisodeSeeds(self.seed, Stream.TRAINING)[0]
        with self._in("building"):
            # Twice, because a first build may import a module that draws, and a warm worker's would not.
            seed_global_generators(first_seed)
            EnvBatch(settings.recipe(self.code), 1, first_seed).close()
            seed_global_generators(first_seed)
            envs = self._open(settings.train.envs, first_seed, scoring=False)
            with borrowed_global_generators(0):
                count = min(settings.train.envs, max(settings.evaluate.episodes, settings.evaluate.curve_episodes))
                self._scoring_envs = self._open(count, 0, scoring=True)
        _require_same_spaces(envs, self._scoring_envs)
        self.warnings += space_warnings(envs)

        frames = settings.env.frame_stack
        inputs = envs.observations.size * frames
        network = Network(inputs, *settings.policy.hidden(), settings.policy.activation, distribution_for(envs.action))
        require_memory(settings, network)
        weights = network.initial_weights(
            generator(self.seed, Use.WEIGHTS),
            orthogonal=settings.policy.ortho_init,
            log_std=settings.policy.log_std_init,
        )
        self._moments = Moments(inputs) if settings.env.normalizes("observations") else None
        self._continuous = np.tile(envs.observations.continuous, frames)
        self._scale_rewards = RewardScaler(len(envs.envs), agent.gamma) if settings.env.normalizes("rewards") else None
        self.policy = Policy(
            envs.observations,
            Actions(envs.action, settings.policy.scale_actions),
            network,
            network.unflatten(weights),
            frames,
            self._moments.normalizer(self._continuous) if self._moments else None,
        )
        self._learner = cast(Learner, importlib.import_module(agent.learner))
        self._state, self._rng = (
            self._learner.init(agent, network, weights),
            generator(self.seed, Use.LEARNING),
        )
        with self._in("exploring"):
            self._explorer = Explorer(envs, frames, self.seed)

    def advance(self, until: int) -> Iterator[LogPoint | Evaluation]:
        """Train to the first update at or past step `until`. Schedules span all of `train.steps` regardless."""
        total, evaluate = self.settings.train.total_steps, self.settings.evaluate
        while self.steps < min(until, total):
            before = self.steps
            metrics = self._iterate()
            if _crossed(before, self.steps, total / _LOG_POINTS) or self.steps == total:
                if self._returns:
                    metrics["episode_return"], self._returns = statistics.fmean(self._returns), []
                yield LogPoint(self.steps, self.gradient_updates, time.perf_counter() - self._began, metrics)
            if self.steps == total:
                yield self.evaluate(Stream.VALIDATION, evaluate.episodes)
            elif _crossed(before, self.steps, evaluate.every or total / 10):
                yield self.evaluate(Stream.VALIDATION, evaluate.curve_episodes)

    def evaluate(self, stream: Stream, episodes: int, traces: list[Trace] | None = None) -> Evaluation:
        """Score the present policy. Given `traces`, the first few episodes are added to it step by step.

        All runs of an experiment meet the same validation episodes, so that choosing between them is fair.
        Each seed has test episodes of its own, so that an interval over seeds covers their luck too.
        """
        testing, actions = stream is Stream.TEST, self.settings.evaluate.actions
        stream_seeds = EpisodeSeeds(self.seed if testing else self.settings.seed, stream)
        seeds = [stream_seeds[i] for i in range(episodes)]
        if traces is not None:
            traces += map(Trace, seeds[:3])
        with self._in("evaluating"):
            played = play(self.policy, self._scoring_envs, seeds, sample=actions == "sampled", traces=traces or ())
        if any(episode.ending == "capped" for episode in played):
            self._warn(
                f"Some evaluation episodes did not end, so they were stopped at the cap of {EPISODE_CAP:,} steps "
                "and scored up to there. Set env.max_episode_steps or evaluate.max_episode_steps."
            )
        return Evaluation("test" if testing else "validation", self.steps, actions, played)

    def pulse(self) -> Any:
        """A value that keeps changing unless the environment is stuck. Other threads may call this."""
        if self.phase in ("preparing", "learning"):
            return time.monotonic()
        return self.phase, [(batch.clock, *batch.seeds) for batch in self._batches]

    def _iterate(self) -> dict[str, float]:
        """Collect one rollout and learn from it."""
        agent, envs, total = self.settings.agent, self.settings.train.envs, self.settings.train.total_steps
        # If the steps are not a whole number of rollouts, the short one goes first: an update on a handful
        # of steps cannot hurt a policy that knows nothing yet.
        length = (total - self.steps) // envs % agent.n_steps or agent.n_steps
        remaining = 1 - self.steps / total
        with self._in("exploring"):
            rollout, returns = self._explorer.collect(self.policy, length)
        self.steps += length * envs
        self._returns += returns
        with self._in("learning"):
            network = self.policy.network
            self._state, progress = self._learner.update(
                agent, network, self._state, self._normalized(rollout), remaining, self._rng
            )
            weights = np.asarray(self._state.weights)
        self.gradient_updates += progress.gradient_updates
        lost = [name for name, value in progress.metrics.items() if not math.isfinite(value)]
        if lost or not np.isfinite(weights).all():
            raise Diverged(
                f"its {', '.join(lost) or 'weights'} stopped being finite. The environment's values were all "
                f"finite (observations up to {np.abs(rollout.observation).max():.3g}, rewards up to "
                f"{np.abs(rollout.reward).max():.3g})"
            )
        self.policy = replace(self.policy, weights=network.unflatten(weights))
        return progress.metrics

    def _normalized(self, rollout: Rollout) -> Rollout:
        """Take the rollout into the statistics, and scale it by them, as the next policy's inputs will be."""
        if self._scale_rewards:
            rollout = replace(
                rollout, reward=self._scale_rewards(rollout.reward, rollout.terminated | rollout.truncated)
            )
            self.policy = replace(self.policy, value_scale=self._scale_rewards.spread)
        if self._moments:
            self._moments.add(rollout.observation.reshape(rollout.reward.size, -1))
            normalize = self._moments.normalizer(self._continuous)
            self.policy = replace(self.policy, normalizer=normalize)
            rollout = replace(
                rollout,
                observation=normalize(rollout.observation),
                final_observation=normalize(rollout.final_observation),
                next_observation=normalize(rollout.next_observation),
            )
        return rollout

    def _open(self, count: int, seed: int, *, scoring: bool) -> EnvBatch:
        envs = self._cleanup.enter_context(EnvBatch(self.settings.recipe(self.code, scoring=scoring), count, seed))
        self._batches.append(envs)
        return envs

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    @contextmanager
    def _in(self, phase: str) -> Iterator[None]:
        outer, self.phase, started = self.phase, phase, time.perf_counter()
        yield  # An error leaves the phase as it was, to say where it happened.
        self.seconds[phase] += time.perf_counter() - started
        self.phase = outer

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.phase = "closing"
        self._cleanup.close()


def _crossed(before: int, after: int, interval: float) -> bool:
    return after // interval > before // interval


def _require_same_spaces(training: EnvBatch, scoring: EnvBatch) -> None:
    """Bounds of a Box may differ; anything that changes what the network reads or writes may not."""

    def form(envs: EnvBatch) -> list[Any]:
        leaves = envs.observations.leaves
        return [envs.action, *(replace(x, low=(), high=()) if x.kind == "Box" else x for x in leaves)]

    if form(training) != form(scoring):
        trained, scored = (
            f"observations {', '.join(map(str, envs.observations.leaves))} and actions {envs.action}"
            for envs in (training, scoring)
        )
        raise InputError(
            f"evaluate.env_args changes the environment's spaces: training has {trained}, but scoring has "
            f"{scored}. Pin only arguments that leave the spaces alone."
        )
