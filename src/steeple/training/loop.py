"""The one training loop."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from steeple.agents import ALGORITHMS, Context, Progress, Rollout
from steeple.envs.batch import EnvBatch
from steeple.envs.build import Env, is_atari
from steeple.envs.faults import users_code
from steeple.envs.locate import locate
from steeple.envs.probe import space_warnings
from steeple.envs.randomness import (
    borrowed_global_generators,
    global_states,
    restore_global_states,
    seed_global_generators,
)
from steeple.envs.recipe import Code
from steeple.errors import Diverged, InputError
from steeple.policy.policy import Policy
from steeple.spec.pairing import pin_problem
from steeple.spec.settings import Settings
from steeple.training.assembly import first_policy
from steeple.training.backend import require_device, tree_leaves, tree_with_leaves
from steeple.training.diagnostics import Diagnostics, LogPoint
from steeple.training.evaluation import EPISODE_CAP, Evaluation, Trace, play
from steeple.training.explorer import MAX_REPLAYED_STEPS, Explorer
from steeple.training.normalization import Scaling
from steeple.training.seeds import EpisodeSeeds, Stream, Use, generator

_LOG_POINTS = 100
_TRACED_EPISODES = 3


@dataclass(frozen=True)
class Moment:
    """What `train.callback` is given: before the first step, after each update, and on resuming."""

    step: int
    total_steps: int
    envs: list[Env]
    """The training environments. Those that score are left alone."""
    policy: Policy
    metrics: dict[str, float]
    """The update's. The latest number added under each name goes into the log's next point."""


class Run:
    """One training of one set of settings from one seed."""

    def __init__(self, settings: Settings, code: Code, seed: int) -> None:
        self.settings, self.code, self.seed = settings, code, seed
        self.steps = self.gradient_updates = 0
        self.history: list[LogPoint | Evaluation] = []
        self.warnings: list[str] = []
        self.exact = True
        """False once a resumption has made the run differ from one that never stopped."""
        self.seconds: dict[str, float] = defaultdict(float)
        """Time spent in each phase."""
        self.phase = "preparing"
        self._began = time.perf_counter()
        self._batches: list[EnvBatch] = []
        self._cleanup = ExitStack()
        self._diagnostics = Diagnostics()

    def start(self, saved: dict[str, Any] | None = None) -> None:
        """Build the environments and the first policy; then, given a `state`, go on from there."""
        settings, first_seed = self.settings, EpisodeSeeds(self.seed, Stream.TRAINING)[0]
        require_device(settings.runtime.device)
        with self.timing("building"):
            self._callback = settings.train.callback and locate(settings.train.callback, self.code)
            # Twice, because a first build may import a module that draws, and a warm worker's would not.
            seed_global_generators(first_seed)
            with EnvBatch(settings.recipe(self.code), 1, first_seed):
                seed_global_generators(first_seed)
            envs = self._envs = self._open(settings.train.envs, first_seed, scoring=False)
            with borrowed_global_generators(0):
                count = min(settings.train.envs, max(settings.evaluate.episodes, settings.evaluate.curve_episodes))
                self._scoring_envs = self._open(count, 0, scoring=True)
        if problem := pin_problem(envs.spaces, self._scoring_envs.spaces):
            raise InputError(f"evaluate.env_args {problem}")
        self.warnings += space_warnings(envs)

        self.policy = first_policy(settings, self.code, envs, self.seed)
        self._scaling, self._rng = Scaling(settings, self.policy), generator(self.seed, Use.LEARNING)
        weights = self.policy.network.flatten(np, self.policy.weights)
        with self._algorithms_code():
            self._state = settings.agent.init(self.policy.network, weights, self._context())
        self._adopt(weights)
        with self.timing("exploring"):
            self._call_back({})
            reseed = not is_atari(envs.envs[0]) if settings.env.reseed is None else settings.env.reseed
            self._explorer = Explorer(envs, self.policy, self.seed, reseed=reseed)
        if saved:
            with self.timing("resuming"):
                self._restore(saved)

    def iterate(self) -> list[LogPoint | Evaluation]:
        """Collect one rollout and learn from it. Returns what that added to `history`."""
        total, evaluate, before = self.settings.train.total_steps, self.settings.evaluate, self.steps
        envs, usual = self.settings.train.envs, self.settings.agent.rollout_length
        # If the steps are not a whole number of rollouts, the short one goes first.
        length = (total - before) // envs % usual or usual
        after = before + length * envs
        logging = after == total or _crossed(before, after, total / _LOG_POINTS)
        # An update on a handful of steps cannot hurt a policy that knows nothing yet, but it can a trained one.
        trained = before > 0 or bool(self.settings.train.init_from)
        too_short = trained and 2 * length < usual and after < total and not self.settings.agent.off_policy
        metrics = self._learn(length, watched=logging or bool(self._callback), update=not too_short)
        news: list[LogPoint | Evaluation] = []
        if logging:
            metrics |= self._diagnostics.take(self.policy)
        self._call_back(metrics)
        if logging:
            metrics, self._diagnostics.notes = metrics | self._diagnostics.notes, {}
            news.append(LogPoint(self.steps, self.gradient_updates, time.perf_counter() - self._began, metrics))
        if self.steps == total:
            news.append(self.evaluate(Stream.VALIDATION, evaluate.episodes))
        elif _crossed(before, self.steps, evaluate.every or total / 10):
            news.append(self.evaluate(Stream.VALIDATION, evaluate.curve_episodes))
        self.history += news
        return news

    def evaluate(self, stream: Stream, episodes: int, traces: list[Trace] | None = None) -> Evaluation:
        """Score the present policy. Given `traces`, the first few episodes are added to it step by step.

        All runs of an experiment meet the same validation episodes, so that choosing between them is fair.
        Each seed has test episodes of its own, so that an interval over seeds covers their luck too.
        """
        testing, actions = stream is Stream.TEST, self.settings.evaluate.actions
        stream_seeds = EpisodeSeeds(self.seed if testing else self.settings.seed, stream)
        seeds = [stream_seeds[i] for i in range(episodes)]
        if traces is not None:
            traces += map(Trace, seeds[:_TRACED_EPISODES])
        with self.timing("evaluating"):
            played = play(self.policy, self._scoring_envs, seeds, sample=actions == "sampled", traces=traces or ())
        if any(episode.ending == "capped" for episode in played):
            self.warn(
                f"Some evaluation episodes did not end, so they were stopped at the cap of {EPISODE_CAP:,} steps "
                "and scored up to there. Set env.max_episode_steps or evaluate.max_episode_steps."
            )
        return Evaluation("test" if testing else "validation", self.steps, actions, played)

    def state(self) -> dict[str, Any]:
        """Everything that the rest of the run depends on. It shares memory with the run."""
        return {
            "counts": (self.steps, self.gradient_updates, self.exact, time.perf_counter() - self._began),
            "seconds": dict(self.seconds),
            "warnings": self.warnings,
            "history": [asdict(news) for news in self.history],
            "total_steps": self.settings.train.total_steps,
            "diagnostics": (self._diagnostics.totals, self._diagnostics.notes),
            "learner": tree_leaves(self._state),
            "rng": self._rng,
            "scaling": self._scaling.state(),
            "explorer": self._explorer.state(),
            "global_generators": global_states(),
        }

    def pulse(self) -> Any:
        """A value that keeps changing unless the environment is stuck. Other threads may call this."""
        if self.phase in ("preparing", "learning", "saving"):
            return time.monotonic()
        return self.phase, EnvBatch.built, [(batch.clock, batch.resets) for batch in self._batches]

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        outer, self.phase, started = self.phase, phase, time.perf_counter()
        yield  # An error leaves the phase as it was, to say where it happened.
        self.seconds[phase] += time.perf_counter() - started
        self.phase = outer

    def _learn(self, length: int, *, watched: bool, update: bool) -> dict[str, float]:
        agent, network, context = self.settings.agent, self.policy.network, self._context(watched)
        with self.timing("exploring"):
            behaviour = agent.behaviour(network.distribution, context)
            rollout, returns = self._explorer.collect(self.policy, behaviour, length, assess=not agent.off_policy)
        self.steps += rollout.reward.size
        with self.timing("learning"):
            self._diagnostics.add(rollout, returns)
            self._scaling.add(rollout)
            with self._algorithms_code():
                progress = Progress(0, {})
                if update:
                    self._state, progress = agent.update(network, self._state, rollout, context)
                weights, metrics = np.asarray(self._state.weights), _numbers(progress.metrics)
            self.gradient_updates += int(progress.gradient_updates)
            _require_finite(weights, metrics, rollout)
            self._adopt(weights)
        return metrics

    def _restore(self, saved: dict[str, Any]) -> None:
        self.steps, self.gradient_updates, self.exact, elapsed = saved["counts"]
        self._began -= elapsed
        for phase, seconds in saved["seconds"].items():
            self.seconds[phase] += seconds
        for warning in saved["warnings"]:
            self.warn(warning)
        self.history = [
            Evaluation.from_dict(news) if "stream" in news else LogPoint(**news) for news in saved["history"]
        ]
        (self._diagnostics.totals, self._diagnostics.notes), self._rng = saved["diagnostics"], saved["rng"]
        self._state = tree_with_leaves(self._state, saved["learner"])
        self._scaling.restore(saved["scaling"])
        self._adopt(np.asarray(self._state.weights))
        self._call_back({})
        if lost := self._explorer.restore(saved["explorer"]):
            self.exact = False
            self._break_off()
            self.warn(
                f"The run resumed approximately at step {self.steps:,}: {lost} episode(s) could not be replayed from "
                f"their seeds (in up to {MAX_REPLAYED_STEPS:,} steps), and began anew. For exact resumption, draw "
                "only from self.np_random and let a callback change only later episodes, or give the outermost "
                "wrapper or the bare environment get_state() and set_state(state)."
            )
        restore_global_states(saved["global_generators"])
        if saved["total_steps"] != self.settings.train.total_steps:
            self._change_length(saved["total_steps"])

    def _change_length(self, planned: int) -> None:
        agent, train = self.settings.agent, self.settings.train
        if self.steps == train.total_steps:
            self.history = [news for news in self.history if isinstance(news, LogPoint) or news.step < self.steps]
            self.history.append(self.evaluate(Stream.VALIDATION, self.settings.evaluate.episodes))
        if agent.has_schedule or self._callback or (train.total_steps - planned) % (agent.rollout_length * train.envs):
            self.exact = False
            self.warn(
                f"train.steps went from {planned:,} to {train.total_steps:,} at step {self.steps:,}. Schedules and "
                "rollouts follow the new length from there on, so a fresh run of that length gives other weights."
            )

    def _break_off(self) -> None:
        """A replay buffer must not join the abandoned episodes to the new ones."""
        if replay := getattr(self._state, "replay", None):
            replay.break_off()

    def _adopt(self, weights: Any) -> None:
        self.policy = replace(
            self.policy,
            weights=self.policy.network.unflatten(weights),
            normalizer=self._scaling.normalizer,
            value_scale=self._scaling.reward_spread,
        )

    def _context(self, watched: bool = True) -> Context:
        train, scaling = self.settings.train, self._scaling
        return Context(
            train.envs, train.total_steps, self.steps, self._rng, scaling.normalize, scaling.scale_reward, watched
        )

    def _call_back(self, metrics: dict[str, float]) -> None:
        if self._callback:
            moment = Moment(self.steps, self.settings.train.total_steps, self._envs.envs, self.policy, dict(metrics))
            with self.timing("calling back"), users_code(f"The callback {self.settings.train.callback}"):
                self._callback(moment)
                added = _numbers(moment.metrics).items()
                self._diagnostics.notes |= {name: value for name, value in added if metrics.get(name) != value}

    def _algorithms_code(self) -> Any:
        agent = self.settings.agent
        return nullcontext() if agent.algorithm in ALGORITHMS else users_code(f"The algorithm {agent.algorithm}")

    def _open(self, count: int, seed: int, *, scoring: bool) -> EnvBatch:
        recipe = self.settings.recipe(self.code, scoring=scoring)
        self._batches.append(self._cleanup.enter_context(EnvBatch(recipe, count, seed, self.settings.policy.cnn)))
        return self._batches[-1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.phase = "closing"
        self._cleanup.close()


def _crossed(before: int, after: int, interval: float) -> bool:
    return after // interval > before // interval


def _numbers(metrics: dict[str, Any]) -> dict[str, float]:
    return {str(name): float(value) for name, value in metrics.items()}


def _require_finite(weights: Any, metrics: dict[str, float], rollout: Rollout) -> None:
    lost = [name for name, value in metrics.items() if not math.isfinite(value)]
    if lost or not math.isfinite(weights.dot(weights)):
        raise Diverged(
            f"its {', '.join(lost) or 'weights'} stopped being finite. The environment's values were all "
            f"finite (observations up to {np.abs(rollout.observation).max():.3g}, rewards up to "
            f"{np.abs(rollout.reward).max():.3g})"
        )
