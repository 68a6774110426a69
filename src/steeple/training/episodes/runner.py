"""Runs one whole episode for each of a list of seeds, on a batch of environments.

A *player* chooses the policy's actions and keeps its state for each episode. A *trace* is the start of an episode, step
by step. The *cap* is the length at which an episode that has not ended is stopped. A batched simulator plays in
*waves*, in which every environment has one episode and all begin together.
"""

from collections.abc import Callable, Sequence

import numpy as np

from steeple.config.sections.goals import RETURN, WEIGHTED_SUM, weighted_sum
from steeple.envs.batch import BatchStep, EnvBatch
from steeple.envs.seeding import temporary_global_seed
from steeple.policy.policy import Actor
from steeple.spaces.layout import Array
from steeple.training.episodes.players import Player, create_player
from steeple.training.episodes.results import EPISODE_CAP, Episode, EpisodeEnding, ScoringTrace

_MAX_TRACE_STEPS = 2_000
_MAX_TRACE_BYTES = 2**20


def run_episodes(
    policy: Actor,
    envs: EnvBatch,
    seeds: Sequence[int],
    *,
    sample: bool,
    traces: Sequence[ScoringTrace] = (),
    on_frame: Callable[[], None] | None = None,
    player: Player | None = None,
) -> tuple[Episode, ...]:
    """Run one episode for each seed, and return them in the order of `seeds`.

    Which episodes count is fixed beforehand, because taking the first to finish would favour short ones.

    Args:
        sample: Whether actions are sampled, and not greedy.
        traces: Each is filled in with the first steps of the episode that has its seed.
        on_frame: Called after every reset and step.
        player: Chooses the actions in place of the policy's usual player. Its episodes begin in the order of `seeds`,
            so that it can keep records of its own.
    """
    quickest_order = envs.plan_episodes(seeds)
    order = seeds if player else quickest_order
    runner = _EpisodeRunner(envs, player or create_player(policy, envs, sample=sample), order, traces, on_frame)
    with temporary_global_seed(seeds[0]):
        episodes = runner.run()
    return tuple(episodes[seed] for seed in seeds)


def split_into_waves(envs: EnvBatch, seeds: Sequence[int]) -> list[Sequence[int]]:
    """Group the seeds whose episodes `run_episodes` would begin together. Unless it plays in waves, each is alone."""
    size = envs.num_envs if envs.plays_in_waves else 1
    return [seeds[start : start + size] for start in range(0, len(seeds), size)]


def run_wave(player: Player, envs: EnvBatch, seeds: Sequence[int]) -> list[Episode]:
    """Run the episodes of one of `split_into_waves`' groups, with a player that needs no policy."""
    envs.plan_episodes(seeds)
    with temporary_global_seed(seeds[0]):
        episodes = _EpisodeRunner(envs, player, seeds, traces=(), on_frame=None).run()
    return [episodes[seed] for seed in seeds]


class _EpisodeRunner:
    """Hands the next waiting seed to each environment that is free, until no seed is left."""

    def __init__(
        self,
        envs: EnvBatch,
        player: Player,
        seeds: Sequence[int],
        traces: Sequence[ScoringTrace],
        on_frame: Callable[[], None] | None,
    ) -> None:
        self._envs = envs
        self._player = player
        self._waiting_seeds = list(reversed(seeds))
        self._on_frame = on_frame
        self._max_length = envs.time_limit or EPISODE_CAP

        self._num_steps = 0
        self._seeds: dict[int, int] = {}
        """The seed of the episode in each environment that is running one."""
        self._running: list[int] = []
        """The environments that are running an episode, in ascending order."""
        self._returns = np.zeros(envs.num_envs)
        self._start_steps = np.zeros(envs.num_envs, int)
        """Where each episode's length counts from. It moves on by one whenever the environment ignores an action."""
        self._episodes: dict[int, Episode] = {}

        self._traces_by_seed = {trace.seed: trace for trace in traces}
        self._open_traces: dict[int, ScoringTrace] = {}
        """The traces that are being filled in, by environment."""
        self._max_trace_length = max(1, min(_MAX_TRACE_STEPS, _MAX_TRACE_BYTES // envs.raw_observations[0].nbytes))

    def run(self) -> dict[int, Episode]:
        """Return the episodes by their seeds."""
        envs = self._envs
        # Environments that ignore their seeds might all play the same episodes.
        num_used = envs.num_envs if envs.follows_seeds else 1
        self._start_episodes(range(num_used))
        first_cap_step = self._max_length  # No episode can reach the cap before this step.

        while self._running:
            actions = self._player.act()
            step = self._step_and_trace(actions) if self._open_traces else envs.step(actions, self._running)
            self._player.observe(step)
            if self._on_frame:
                self._on_frame()

            self._num_steps += 1
            self._returns = self._returns + step.reward  # For one environment, NumPy's += takes twice as long.
            if step.has_invalid_rows() and np.count_nonzero(step.valid) < len(self._running):
                self._start_steps += ~step.valid

            if step.has_endings() or self._num_steps >= first_cap_step:
                self._start_episodes(self._finish_episodes(step))
                if self._running and self._num_steps >= first_cap_step:
                    first_cap_step = int(self._start_steps[self._running].min()) + self._max_length
        return self._episodes

    def _start_episodes(self, free_envs: Sequence[int]) -> None:
        """Give waiting seeds to these environments in turn, as far as they go. A wave waits until all are free."""
        if self._envs.plays_in_waves:
            free_envs = () if self._seeds else range(self._envs.num_envs)
        env_indices = free_envs[: len(self._waiting_seeds)]
        seeds = [self._waiting_seeds.pop() for _ in env_indices]
        if seeds:
            frames = self._envs.reset(env_indices, seeds)
            for index, seed in zip(env_indices, seeds, strict=True):
                self._seeds[index] = seed
                self._returns[index] = 0
                self._start_steps[index] = self._num_steps
                if seed in self._traces_by_seed:
                    self._open_traces[index] = self._traces_by_seed[seed]
                self._player.begin(index, seed, frames[index])
            if self._on_frame:
                self._on_frame()
        self._running = sorted(self._seeds)

    def _finish_episodes(self, step: BatchStep) -> list[int]:
        """Record the episodes that have ended or reached the cap, and return their environments.

        Those at the cap come first. The order decides which environment gets which of the next seeds, and stored scores
        depend on that where an environment remembers something from one episode to the next.
        """
        lengths = self._num_steps - self._start_steps
        (at_cap,) = (lengths >= self._max_length).nonzero()
        (ended,) = (step.terminated | step.truncated).nonzero()
        endings: dict[int, EpisodeEnding] = {index: "capped" for index in at_cap.tolist() if index in self._seeds}
        for index in ended.tolist():
            endings[index] = "terminated" if step.terminated[index] else "truncated"

        for index, ending in endings.items():
            seed = self._seeds.pop(index)
            self._open_traces.pop(index, None)
            score = float(self._returns[index])
            metrics = self._envs.episode_metrics(index)
            if self._envs.weights:
                metrics[WEIGHTED_SUM] = weighted_sum(self._envs.weights, {RETURN: score, **metrics})
            self._episodes[seed] = Episode(
                seed=seed,
                score=score,
                length=int(lengths[index]),
                ending=ending,
                metrics=metrics,
                unseen=self._envs.unseen_metrics(index),
                case=self._envs.case_number(index),
            )
        return list(endings)

    def _step_and_trace(self, actions: Array) -> BatchStep:
        """Take a step, and add it to the open traces. A trace that is full is closed."""
        # Both are copied first: the step overwrites the observation, and may change the action in place.
        inputs = {
            index: (self._envs.raw_observations[index].copy(), actions[index].copy()) for index in self._open_traces
        }
        step = self._envs.step(actions, self._running)

        for index, (observation, action) in inputs.items():
            if not step.valid[index]:
                continue
            trace = self._open_traces[index]
            trace.observation.append(observation)
            trace.action.append(action)
            trace.reward.append(float(step.reward[index]))
            if len(trace.reward) == self._max_trace_length:
                del self._open_traces[index]
        return step
