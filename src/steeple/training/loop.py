"""The one training loop."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Self

import numpy as np

from steeple.agents import ALGORITHMS, Context, Progress, Rollout
from steeple.agents.shards import Samples
from steeple.envs.batch import EnvBatch
from steeple.envs.faults import users_code
from steeple.envs.probe import space_warnings
from steeple.envs.recipe import Code
from steeple.errors import Diverged
from steeple.spaces.layout import Spaces
from steeple.spec.settings import Settings
from steeple.training.assembly import first_policy
from steeple.training.backend import require_device, tree_leaves, tree_with_leaves
from steeple.training.callback import Callback, as_numbers
from steeple.training.diagnostics import Diagnostics, LogPoint
from steeple.training.evaluation import EPISODE_CAP, Evaluation, Trace
from steeple.training.explorer import WHOLE, Share, training_envs
from steeple.training.normalization import Scaling
from steeple.training.pace import Tally, runtime_metrics
from steeple.training.remarks import Remarks
from steeple.training.runtime.evaluator import Evaluator
from steeple.training.runtime.explore import Assignment
from steeple.training.runtime.supervisor import Supervisor
from steeple.training.runtime.team import Team
from steeple.training.scoring import OwnScorer, Scored, Scorer, Task
from steeple.training.seeds import Stream, Use, generator
from steeple.training.sources import OwnEnvs, Source

_LOG_POINTS = 100


class Run:
    """One training of one set of settings from one seed.

    Its rollouts come from a `Source` and its scores from a `Scorer`, both in this process or both in others.
    """

    def __init__(self, settings: Settings, code: Code, seed: int) -> None:
        self.settings, self.code, self.seed = settings, code, seed
        self.steps = self.gradient_updates = 0
        self.history: list[LogPoint | Evaluation] = []
        self.remarks = Remarks(exact=not (settings.runtime.explorers and settings.runtime.schedule == "async"))
        self.seconds: dict[str, float] = defaultdict(float)
        """Time spent in each phase."""
        self.phase = "preparing"
        self._began = time.perf_counter()
        self._cleanup = ExitStack()
        self._diagnostics = Diagnostics()
        self._batches: list[EnvBatch] = []
        self._supervisor: Supervisor | None = None
        self._metrics: dict[str, float] = {}
        self._updated = 0
        """Rollouts since this process first took a gradient step, that one included."""
        self._warm: Tally | None = None

    def start(self, saved: dict[str, Any] | None = None, until: int | None = None) -> None:
        """Build the environments and the first policy; then, given a `state`, go on from there.

        The run can be taken as far as the first update at or past `until`.
        """
        settings, apart = self.settings, self.settings.runtime.explorers > 0
        self.until = min(until or settings.train.total_steps, settings.train.total_steps)
        require_device(settings.runtime.device)
        with self.timing("building"):
            # With explorers, one environment is built here, for its spaces.
            share = Share(0, settings.train.envs) if apart else WHOLE
            self._batches.append(envs := training_envs(settings, self.code, self.seed, share))
            if apart:
                envs.close()
            else:
                self._cleanup.enter_context(envs)
                self._scorer: Scorer = self._own_scorer(envs.spaces)
        with self.timing("preparing"):
            self.remarks.warnings += space_warnings(envs)
            self.policy = first_policy(settings, self.code, envs, self.seed)
            self._callback = settings.train.callback and Callback(settings, self.code, [] if apart else envs.envs)
            self._scaling, self._rng = Scaling(settings, self.policy), generator(self.seed, Use.LEARNING)
            weights = self.policy.network.flatten(np, self.policy.weights)
            context = self._context(samples=Samples([]) if settings.sharded else None)
            with self._algorithms_code():
                self._state = settings.agent.init(self.policy.network, weights, context)
            self._adopt(weights)
            if saved:
                self._restore(saved)
        self._call_back({})
        with self.timing("resuming" if saved else "starting" if apart else "exploring"):
            before = saved and saved["source"]
            self._source: Source = (
                self._start_processes(envs.spaces, before, saved["scorer"] if saved else [])
                if apart
                else OwnEnvs(settings, envs, self.policy, self.seed, self.steps, before, self.remarks)
            )
        if saved and saved["total_steps"] != settings.train.total_steps:
            self._change_length(saved["total_steps"])

    def iterate(self) -> list[LogPoint | Evaluation]:
        """Take one rollout and learn from it. Returns what has been added to `history`."""
        total, evaluate, before = self.settings.train.total_steps, self.settings.evaluate, self.steps
        length, usual = self.settings.next_rollout(before), self.settings.agent.rollout_length
        after = before + length * self.settings.train.envs
        logging = after == total or _crossed(before, after, total / _LOG_POINTS)
        # An update on a handful of steps cannot hurt a policy that knows nothing yet, but it can a trained one.
        trained = before > 0 or bool(self.settings.train.init_from)
        too_short = trained and 2 * length < usual and after < total and not self.settings.agent.off_policy
        metrics = self._learn(length, watched=logging or bool(self._callback), update=not too_short)
        news: list[LogPoint | Evaluation] = []
        if logging:
            metrics |= self._diagnostics.take(self.policy)
        self._call_back(metrics)
        self._metrics = metrics
        if logging:
            traffic = self._diagnostics.take_traffic(self._source.traffic())
            metrics, self._diagnostics.notes = metrics | traffic | self._diagnostics.notes, {}
            news.append(LogPoint(self.steps, self.gradient_updates, time.perf_counter() - self._began, metrics))
        if self.steps >= self.until or _crossed(before, self.steps, self.settings.evaluation_interval):
            episodes = evaluate.episodes if self.steps == total else evaluate.curve_episodes
            with self.timing("evaluating"):
                self._scorer.begin(self.policy, Task(False, self.steps, episodes))
        news += (scored.evaluation for scored in self._scores(wait=self.steps >= self.until))
        self.history += news
        return news

    def evaluate(self, stream: Stream, episodes: int, traces: list[Trace] | None = None) -> Evaluation:
        """Score the present policy, and wait for that. Given `traces`, the first few episodes are added to it."""
        with self.timing("evaluating"):
            self._scorer.begin(self.policy, Task(stream is Stream.TEST, self.steps, episodes, traces is not None))
        *earlier, scored = self._scores(wait=True)
        self.history += (each.evaluation for each in earlier)
        if traces is not None:
            traces += scored.traces
        return scored.evaluation

    def ready_to_save(self) -> bool:
        """Whether `state` can be taken now. It can after the first and the last update, and soon after a no."""
        return self._source.ready_to_save()

    def state(self) -> dict[str, Any]:
        """Everything that the rest of the run depends on. It shares memory with the run."""
        return {
            "counts": (self.steps, self.gradient_updates, self.remarks.exact, time.perf_counter() - self._began),
            "seconds": dict(self.seconds),
            "warnings": self.remarks.warnings,
            "history": [vars(news) if isinstance(news, LogPoint) else news.to_dict() for news in self.history],
            "total_steps": self.settings.train.total_steps,
            "diagnostics": self._diagnostics.state(),
            "learner": tree_leaves(self._state),
            "rng": self._rng,
            "scaling": self._scaling.state(),
            "source": self._source.state(),
            "scorer": self._scorer.state(),
        }

    def runtime_metrics(self) -> dict[str, float]:
        last = next((news for news in reversed(self.history) if isinstance(news, LogPoint)), None)
        return runtime_metrics(self._tally(), self._warm, last) if self._updated else {}

    def pulse(self) -> Any:
        """A value that keeps changing unless the run is stuck. Other threads may call this."""
        if self.phase in ("preparing", "compiling", "learning", "saving"):
            return time.monotonic()
        others = self._supervisor and self._supervisor.pulse
        return self.phase, self.steps, others, EnvBatch.built, [batch.pulse() for batch in self._batches]

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        outer, self.phase, started = self.phase, phase, time.perf_counter()
        yield  # An error leaves the phase as it was, to say where it happened.
        self.seconds[phase] += time.perf_counter() - started
        self.phase = outer

    def _own_scorer(self, spaces: Spaces) -> OwnScorer:
        scorer = self._cleanup.enter_context(closing(OwnScorer(self.settings, self.code, self.seed, spaces)))
        self._batches.append(scorer.envs)
        return scorer

    def _start_processes(self, spaces: Spaces, saved_team: Any, saved_tasks: list[Any]) -> Team:
        settings, remarks = self.settings, self.remarks
        given = Assignment(settings.plain(), self.code, self.seed, spaces)
        self._supervisor = supervisor = Supervisor(settings.runtime, remarks.warn)
        team = Team(settings, given, self.policy, range(self.steps, self.until), saved_team, supervisor, remarks)
        self._cleanup.callback(team.close)
        self._scorer = Evaluator(given, saved_tasks, supervisor, remarks.warn)
        self._cleanup.callback(self._scorer.close)
        return team

    def _learn(self, length: int, *, watched: bool, update: bool) -> dict[str, float]:
        agent, network, context = self.settings.agent, self.policy.network, self._context(watched)
        with self.timing(self._source.phase):
            rollout, returns, samples, notes = self._source.collect(self.policy, context, length, self._metrics)
        self.steps += rollout.reward.size
        with self.timing("learning" if self._updated else "compiling"):
            self._diagnostics.add(rollout, returns, notes)
            self._scaling.add(rollout)
            with self._algorithms_code():
                progress = Progress(0, {})
                if update:
                    context = replace(context, samples=samples) if samples else context
                    self._state, progress = agent.update(network, self._state, rollout, context)
                weights, metrics = np.asarray(self._state.weights), as_numbers(progress.metrics)
            self.gradient_updates += int(progress.gradient_updates)
            self._updated += bool(self._updated or progress.gradient_updates)
            _require_finite(weights, metrics, rollout)
            self._adopt(weights)
        if not self._warm and self._updated > self._source.ahead:
            self._warm = self._tally()
        return metrics

    def _tally(self) -> Tally:
        return Tally(self.steps, self.gradient_updates, dict(self.seconds), self._source.traffic())

    def _scores(self, *, wait: bool) -> list[Scored]:
        with self.timing("evaluating") if wait else nullcontext():
            scores = self._scorer.finished(wait=wait)
        if any(episode.ending == "capped" for scored in scores for episode in scored.evaluation.episodes):
            self.remarks.warn(
                f"Some evaluation episodes did not end, so they were stopped at the cap of {EPISODE_CAP:,} steps "
                "and scored up to there. Set env.max_episode_steps or evaluate.max_episode_steps."
            )
        return scores

    def _restore(self, saved: dict[str, Any]) -> None:
        self.steps, self.gradient_updates, self.remarks.exact, elapsed = saved["counts"]
        self._began -= elapsed
        for phase, seconds in saved["seconds"].items():
            self.seconds[phase] += seconds
        for warning in saved["warnings"]:
            self.remarks.warn(warning)
        self.history = [
            Evaluation.from_dict(news) if "stream" in news else LogPoint(**news) for news in saved["history"]
        ]
        self._diagnostics.restore(saved["diagnostics"])
        self._state, self._rng = tree_with_leaves(self._state, saved["learner"]), saved["rng"]
        self._scaling.restore(saved["scaling"])
        self._adopt(np.asarray(self._state.weights))

    def _change_length(self, planned: int) -> None:
        agent, train = self.settings.agent, self.settings.train
        if self.steps == train.total_steps:
            last = self.evaluate(Stream.VALIDATION, self.settings.evaluate.episodes)
            self.history = [news for news in self.history if isinstance(news, LogPoint) or news.step < self.steps]
            self.history.append(last)
        if agent.has_schedule or self._callback or (train.total_steps - planned) % (agent.rollout_length * train.envs):
            self.remarks.depart(
                f"train.steps went from {planned:,} to {train.total_steps:,} at step {self.steps:,}. Schedules and "
                "rollouts follow the new length from there on, so a fresh run of that length gives other weights."
            )

    def _adopt(self, weights: Any) -> None:
        self.policy = replace(
            self.policy,
            weights=self.policy.network.unflatten(weights),
            normalizer=self._scaling.normalizer,
            value_scale=self._scaling.reward_spread,
        )

    def _context(self, watched: bool = True, samples: Samples | None = None) -> Context:
        train, scaling = self.settings.train, self._scaling
        scales = scaling.normalize, scaling.scale_reward
        return Context(train.envs, train.total_steps, self.steps, self._rng, *scales, watched, samples)

    def _call_back(self, metrics: dict[str, float]) -> None:
        if self._callback:
            with self.timing("calling back"):
                self._diagnostics.notes |= self._callback(self.steps, self.policy, metrics)

    def _algorithms_code(self) -> Any:
        agent = self.settings.agent
        return nullcontext() if agent.algorithm in ALGORITHMS else users_code(f"The algorithm {agent.algorithm}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.phase = "closing"
        self._cleanup.close()


def _crossed(before: int, after: int, interval: float) -> bool:
    return after // interval > before // interval


def _require_finite(weights: Any, metrics: dict[str, float], rollout: Rollout) -> None:
    lost = [name for name, value in metrics.items() if not math.isfinite(value)]
    if lost or not math.isfinite(weights.dot(weights)):
        raise Diverged(
            f"its {', '.join(lost) or 'weights'} stopped being finite. The environment's values were all "
            f"finite (observations up to {np.abs(rollout.observation).max():.3g}, rewards up to "
            f"{np.abs(rollout.reward).max():.3g})"
        )
