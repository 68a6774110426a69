"""The training loop of Steeple's own algorithms: collect a rollout, update the weights, log, score, and repeat.

The loop knows nothing of how an algorithm acts or learns. It calls the `Algorithm`'s methods, and carries the state and
the acting parameters that they return. Rollouts come from this process, or from *explorers*: other processes that only
step environments.
"""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from steeple.agents import Context, Rollout
from steeple.agents.buffers.shards import ShardSamples
from steeple.agents.trees import Tree, map_tree
from steeple.common.jax_trees import from_plain_leaves, to_plain_leaves
from steeple.config.sections.settings import Settings
from steeple.envs.batch import EnvBatch
from steeple.envs.config import UserCode
from steeple.envs.diagnostics.env_checker import space_warnings
from steeple.envs.goals import EnvGoals
from steeple.errors import Diverged
from steeple.policy.file import POLICY_FILE, serialize_policy
from steeple.policy.policy import Policy
from steeple.spaces.env_spaces import EnvSpaces
from steeple.spaces.layout import Array
from steeple.training.callback import UserCallback, to_float_metrics
from steeple.training.collection.collector import RolloutCollector, approximate_resume_warning, blame_algorithm
from steeple.training.collection.compiled_policy import is_worth_compiling
from steeple.training.collection.environments import ExplorerShare, build_training_envs
from steeple.training.collection.sources import LocalSource, RolloutSource
from steeple.training.demonstrations.starting import clone_demonstrations, gather_demonstrations
from steeple.training.distributed.evaluator import Evaluators
from steeple.training.distributed.explorer import WorkerAssignment
from steeple.training.distributed.serialization import channel_sizes, policy_from_arrays, policy_to_arrays
from steeple.training.distributed.supervisor import Supervisor
from steeple.training.distributed.worker_group import WorkerGroup
from steeple.training.episodes.scorers import EpisodeScorer
from steeple.training.initialization.policy import build_initial_policy
from steeple.training.jax_setup import require_device, start_jax, take_compile_seconds
from steeple.training.metrics.log import ExperienceStatistics
from steeple.training.metrics.throughput import RunTotals
from steeple.training.normalization import RunningNormalization
from steeple.training.run import TrainingEvent, TrainingRun
from steeple.training.run_warnings import APPROXIMATE_RESUME
from steeple.training.seeds import RandomPurpose, seeded_generator


class NativeRun(TrainingRun):
    """A run of one of Steeple's own algorithms, or of the user's.

    Its rollouts come from a `RolloutSource` and its scores from a `Scorer`. With `runtime.explorers`, both work in
    other processes, and otherwise both work in this one.
    """

    policy: Policy
    _source: RolloutSource
    _state: Any
    """The algorithm's state, as its `init` and `update` return it."""
    _weights: Array
    """The state's weights, as one flat vector."""
    _acting_params: Tree
    """What the algorithm needs for acting, beside the policy."""

    def __init__(self, settings: Settings, code: UserCode, seed: int) -> None:
        super().__init__(settings, code, seed)
        self.device = start_jax()
        self._rng = seeded_generator(seed, RandomPurpose.LEARNING)
        self._statistics = ExperienceStatistics()
        self._callback: UserCallback | None = None
        self._constraints = tuple(settings.constraints)
        self._goals: EnvGoals | None = None
        self._supervisor: Supervisor | None = None
        self._local_batches: list[EnvBatch] = []
        """The environments that this process steps, for training and for scoring."""
        self._last_metrics: dict[str, float] = {}
        self._rollouts_since_first_update = 0
        """The rollouts that this process has learnt from since its first gradient step, including that step's own."""

    def start(self, saved: dict[str, Any] | None = None, until: int | None = None) -> None:
        """Build the environments, the policy and the learner, and start any explorers. Given `saved`, go on from it."""
        settings = self.settings
        has_explorers = settings.runtime.explorers > 0
        self.until = min(until or settings.train.total_steps, settings.train.total_steps)
        require_device(settings.runtime.device)

        demonstrations = None
        if settings.train.demonstrations and not saved:
            with self.timing("reading demonstrations"):
                demonstrations, warnings = gather_demonstrations(
                    settings, self.code, self.seed, self._local_batches.append
                )
            self.warnings.messages += warnings
        with self.timing("building"):
            envs = self._build_env_for_its_spaces() if has_explorers else self._build_local_envs()
        with self.timing("preparing"):
            self.warnings.messages += space_warnings(envs)
            self.policy = build_initial_policy(settings, self.code, envs, self.seed)
            if demonstrations:
                self.policy, warnings = clone_demonstrations(settings, self.policy, demonstrations, self.seed)
                self.warnings.messages += warnings
            if settings.agent.hindsight:
                self._goals = EnvGoals(envs)
            if settings.train.callback:
                user_envs = [] if has_explorers else envs.envs
                self._callback = UserCallback(settings, self.code, user_envs, self.seed, self.labels)
            self._init_learner()
            if saved:
                self._restore(saved)

        self._run_callback({})  # It may change the environments, so it comes before their first reset.
        if has_explorers:
            with self.timing("resuming" if saved else "starting"):
                self._start_processes(envs.spaces, saved)
        else:
            with self.timing("resuming" if saved else "exploring"):
                self._start_local_source(envs, saved)
        if saved:
            self._go_on_from(saved)

    def train(self, after_update: Callable[[list[TrainingEvent]], bool], /) -> None:
        """Iterate until the run has reached `until`, or `after_update` says to stop."""
        while self.steps < self.until:
            events = self.iterate()
            if not after_update(events):
                return

    def iterate(self) -> list[TrainingEvent]:
        """Collect one rollout and learn from it. Returns what has been added to `history`."""
        step_before = self.steps
        length = self.settings.next_rollout_length(step_before)
        step_after = step_before + length * self.settings.train.envs
        is_logged = self._should_log(step_before, step_after)
        should_update = not self._is_too_short_to_learn_from(length, step_after)
        context = self._context(is_logged=is_logged or self._callback is not None)

        with self.timing(self._source.phase):
            experience = self._source.collect(self.policy, self._acting_params, context, length, self._last_metrics)
        self.steps += experience.rollout.reward.size

        take_compile_seconds()  # Whatever has been compiled so far was not for this update.
        with self.timing("learning"):
            self._statistics.add(experience.rollout, experience.episode_returns, experience.callback_metrics)
            rollout = self._normalization.prepare_update(experience.rollout, self.policy, context)
            if experience.samples:
                context = replace(context, shard_samples=experience.samples)
            metrics = self._update(rollout, context) if should_update else {}
            self._refresh_policy()
        self._account_for_warm_up()

        if is_logged:
            metrics |= self._statistics.take_metrics(self.policy)
        self._run_callback(metrics)
        self._last_metrics = metrics
        if not is_logged:
            return self._record_update(step_before, None)

        traffic_metrics = self._statistics.take_traffic_metrics(self._source.traffic())
        return self._record_update(step_before, metrics | traffic_metrics | self._statistics.take_callback_metrics())

    def actor(self) -> Policy:
        """Return the present policy."""
        return self.policy

    def policy_files(self, about: dict[str, Any]) -> dict[str, bytes]:
        """Return the policy file's contents under its name."""
        return {POLICY_FILE: serialize_policy(replace(self.policy, about=about))}

    def ready_to_save(self) -> bool:
        """Return whether a checkpoint can be taken now. It cannot while the explorers are ahead of the learner."""
        return self._source.ready_to_save()

    def state(self) -> dict[str, Any]:
        """Return all that the rest of the run depends on. The keys are part of the checkpoint format."""
        return super().state() | {
            "diagnostics": self._statistics.state(),
            "learner": to_plain_leaves(self._state),
            "rng": self._rng,
            "scaling": self._normalization.state(),
            "source": self._source.state(),
            "scorer": self._scorer.state(),
        }

    def _build_local_envs(self) -> EnvBatch:
        """Build the training environments and the scorer in this process, and return the former."""
        envs = self._cleanup.enter_context(build_training_envs(self.settings, self.code, self.seed))
        self._local_batches.append(envs)

        scorer = EpisodeScorer(self.settings, self.code, self.seed, envs.spaces)
        self._scorer = self._cleanup.enter_context(closing(scorer))
        self._local_batches.append(scorer.envs)
        return envs

    def _build_env_for_its_spaces(self) -> EnvBatch:
        """Return a batch of one environment. A learner with explorers steps none, but needs their spaces.

        It is closed already, unless hindsight replay needs its `compute_reward`.
        """
        one_env = ExplorerShare(num_explorers=self.settings.train.envs)
        envs = build_training_envs(self.settings, self.code, self.seed, one_env)
        if self.settings.agent.hindsight:
            return self._cleanup.enter_context(envs)
        envs.close()
        return envs

    def _init_learner(self) -> None:
        self._normalization = RunningNormalization(self.settings, self.policy)
        weights = self.policy.network.flatten(np, self.policy.weights)
        # Samples in the context tell the algorithm that the replay buffer is split among the explorers.
        context = self._context(samples=ShardSamples([]) if self.settings.has_sharded_replay else None)
        with blame_algorithm(self.settings.agent):
            self._state = self.settings.agent.init(self.policy.network, weights, context)
            self._read_learner_state()
        self._refresh_policy()

    def _start_local_source(self, envs: EnvBatch, saved: dict[str, Any] | None) -> None:
        collector = RolloutCollector.for_run(self.settings, envs, self.policy, self.seed)
        # A run that only has to be scored needs none of its unfinished episodes, which may be slow to bring back.
        num_lost = collector.restore(saved["source"]) if saved and self.steps < self.until else 0
        if num_lost:
            warning = approximate_resume_warning(self.steps, num_lost, is_batched=envs.plays_in_waves)
            self.warnings.mark_inexact(warning, kind=APPROXIMATE_RESUME)
        compiles = self.settings.steps_as_batch and is_worth_compiling(self.policy.network, envs.num_envs)
        self._source = LocalSource(collector, compiles=compiles)

    def _start_processes(self, spaces: EnvSpaces, saved: dict[str, Any] | None) -> None:
        """Start the explorers, and the processes that score policies while training goes on."""
        settings = self.settings
        assignment = WorkerAssignment(settings.to_dict(), self.code, self.seed, spaces, self.labels)
        self._supervisor = Supervisor(settings.runtime, self.warnings)

        explorers = WorkerGroup(
            settings,
            assignment,
            steps=range(self.steps, self.until),
            sizes=channel_sizes(settings, self.policy.network, self._acting_params),
            saved=saved["source"] if saved else None,
            supervisor=self._supervisor,
            warnings=self.warnings,
        )
        self._source = self._cleanup.enter_context(closing(explorers))

        unscored = saved["scorer"] if saved else []
        evaluators = Evaluators(assignment, settings.runtime.evaluators, unscored, self._supervisor, self.warnings)
        self._scorer = self._cleanup.enter_context(closing(evaluators))

    def _is_too_short_to_learn_from(self, length: int, step_after: int) -> bool:
        """Return whether to skip the update for a rollout of `length` steps, which ends at `step_after`.

        An on-policy update on a handful of steps can damage a trained policy, though not one that knows nothing yet.
        """
        agent = self.settings.agent
        if agent.off_policy or 2 * length >= agent.rollout_length:
            return False
        is_trained = self.steps > 0 or bool(self.settings.train.init_from or self.settings.train.demonstrations)
        return is_trained and step_after < self.settings.train.schedule_steps

    def _update(self, rollout: Rollout, context: Context) -> dict[str, float]:
        """Let the algorithm learn from a rollout, and return the update's metrics."""
        agent = self.settings.agent
        with blame_algorithm(agent):
            self._state, progress = agent.update(self.policy.network, self._state, rollout, context)
            self._read_learner_state()
            metrics = to_float_metrics(progress.metrics)
        self.gradient_updates += int(progress.gradient_updates)
        if progress.gradient_updates or self._rollouts_since_first_update:
            self._rollouts_since_first_update += 1

        _require_finite(self._weights, metrics, rollout)
        return metrics

    def _read_learner_state(self) -> None:
        """Take what acting needs out of the algorithm's new state, as NumPy arrays."""
        self._weights = np.asarray(self._state.weights)
        self._acting_params = map_tree(np.array, self.settings.agent.acting_params(self._state))

    def _refresh_policy(self) -> None:
        """Give the policy the newest weights and normalising statistics."""
        self.policy = replace(
            self.policy,
            weights=self.policy.network.unflatten(self._weights),
            normalizer=self._normalization.normalizer,
            value_scale=self._normalization.reward_spread,
        )

    def _account_for_warm_up(self) -> None:
        """Keep compilation, and the rollouts that were collected during it, out of the run's speeds."""
        compile_seconds = take_compile_seconds()
        if compile_seconds:
            self.phase_seconds["learning"] -= compile_seconds
            self.phase_seconds["compiling"] += compile_seconds
        if not self._warm_totals and self._rollouts_since_first_update > self._source.rollouts_ahead:
            self._warm_totals = self._totals()

    def _context(self, *, is_logged: bool = True, samples: ShardSamples | None = None) -> Context:
        train = self.settings.train
        return Context(
            envs=train.envs,
            total_steps=train.schedule_steps,
            step=self.steps,
            rng=self._rng,
            normalize=self._normalization.normalize,
            scale_reward=self._normalization.scale_reward,
            is_logged=is_logged,
            shard_samples=samples,
            is_fine_tuning=bool(train.init_from),
            holds_actor=bool(train.demonstrations) and self.steps < train.critic_warmup_steps,
            constraints=self._constraints,
            overshoot=self.policy.actions.overshoot,
            goals=self._goals,
        )

    def _run_callback(self, metrics: dict[str, float]) -> None:
        if self._callback:
            with self.timing("calling back"):
                self._statistics.add_callback_metrics(self._callback(self.steps, self.policy, metrics))

    def _restore(self, saved: dict[str, Any]) -> None:
        super()._restore(saved)
        self._statistics.restore(saved["diagnostics"])
        self._state = from_plain_leaves(self._state, saved["learner"])
        self._rng = saved["rng"]
        self._normalization.restore(saved["scaling"])
        with blame_algorithm(self.settings.agent):
            self._read_learner_state()
        self._refresh_policy()

    def _stepping_progress(self) -> Any:
        in_other_processes = self._supervisor.last_progress_time if self._supervisor else None
        in_this_process = [batch.progress_marker() for batch in self._local_batches]
        return self.phase, self.steps, in_other_processes, EnvBatch.num_built, in_this_process

    def _copy_weights(self) -> Any:
        return policy_to_arrays(self.policy)

    def _load_weights(self, weights: Any) -> None:
        self.policy = policy_from_arrays(self.policy, weights)

    def _totals(self) -> RunTotals:
        return super()._totals()._replace(traffic=self._source.traffic())


def _require_finite(weights: Array, metrics: dict[str, float], rollout: Rollout) -> None:
    """Raise `Diverged` if an update's metrics or weights have stopped being finite."""
    broken_metrics = [name for name, value in metrics.items() if not math.isfinite(value)]
    if broken_metrics or not math.isfinite(weights.dot(weights)):
        raise Diverged(
            f"its {', '.join(broken_metrics) or 'weights'} stopped being finite. The environment's values were all "
            f"finite (observations up to {np.abs(rollout.observation).max():.3g}, rewards up to "
            f"{np.abs(rollout.reward).max():.3g})"
        )
