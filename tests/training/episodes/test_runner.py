"""Scoring untrained policies on every kind of batch."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from steeple.config.sections.settings import Settings
from steeple.envs.config import UserCode
from steeple.training.episodes.results import Episode, Evaluation, ScoringTrace, mean_episode_metric, mean_metrics
from steeple.training.episodes.runner import run_episodes
from steeple.training.initialization.policy import build_initial_policy

from inputs.array_batch import ArrayBatch, Countdown
from inputs.batches import BATCHES, COUNTDOWN, game_seed

SEEDS = list(range(10, 22))


class Expert:
    """Names the cue, through the `predict` method that any library's policy has."""

    def __init__(self):
        self.ages_at_start = set()

    def predict(self, obs, state, episode_start, deterministic, action_masks):
        self.ages_at_start |= set(obs[episode_start, 0].tolist())
        return obs[:, 1].clip(0), None


def policy_with_memory():
    """Its actions depend strongly on two frames and on its memory."""
    settings = Settings.model_validate(
        {"env": {"id": COUNTDOWN, "frame_stack": 2}, "policy": {"width": 8, "memory": "gru", "memory_size": 8}}
    )
    policy = build_initial_policy(settings, UserCode(Path.cwd()), ArrayBatch(1), seed=0)
    weights = np.random.default_rng(0).normal(size=policy.network.size).astype(np.float32)
    return replace(policy, weights=policy.network.unflatten(weights))


def run_with_traces(policy, envs, seeds):
    traces = [ScoringTrace(seed) for seed in seeds]
    with envs:
        return run_episodes(policy, envs, seeds, sample=False, traces=traces), traces


@pytest.mark.parametrize("batch_name", BATCHES)
def test_each_seed_gives_one_whole_episode_whose_idle_steps_do_not_count(batch_name):
    seeds = list(range(10, 52))
    episodes, traces = run_with_traces(Expert(), BATCHES[batch_name](5), seeds)
    uncut_lengths = [2 + game_seed(trace.observation[0]) % 5 for trace in traces]
    lengths = [min(length, Countdown.time_limit) for length in uncut_lengths]

    assert set(uncut_lengths) == {2, 3, 4, 5, 6}
    assert [episode.seed for episode in episodes] == seeds
    assert [episode.length for episode in episodes] == [episode.score for episode in episodes] == lengths
    assert [episode.ending == "truncated" for episode in episodes] == [length == 6 for length in uncut_lengths]


def test_a_policy_is_told_of_an_episodes_start_until_its_first_valid_step():
    expert = Expert()
    run_episodes(expert, ArrayBatch(1, resets_on_next_step=True), SEEDS, sample=False)
    assert max(expert.ages_at_start) == 0


@pytest.mark.parametrize("batch_name", BATCHES)
def test_a_policy_with_a_memory_acts_the_same_however_many_environments_run_and_idle(batch_name):
    _, alone = run_with_traces(policy_with_memory(), ArrayBatch(1), range(15))
    _, together = run_with_traces(policy_with_memory(), BATCHES[batch_name](5), SEEDS)

    assert len({int(action) for trace in together for action in trace.action}) > 1
    for trace in together:
        assert trace.action == alone[game_seed(trace.observation[0])].action


def test_a_sampled_episode_depends_on_its_seed_and_not_on_how_many_run_at_once():
    def episodes(num_envs, sample):
        return run_episodes(policy_with_memory(), ArrayBatch(num_envs), range(40), sample=sample)

    assert episodes(1, sample=True) == episodes(5, sample=True) != episodes(5, sample=False)


@pytest.mark.parametrize("batch_name", BATCHES)
def test_a_trace_has_the_observations_that_were_acted_on(batch_name):
    trace = ScoringTrace(seed=12)
    run_episodes(Expert(), BATCHES[batch_name](2), SEEDS, sample=False, traces=[trace])
    seed = game_seed(trace.observation[0])
    ages = range(min(2 + seed % 5, Countdown.time_limit))

    np.testing.assert_array_equal(trace.observation, [Countdown.observe(age, seed) for age in ages])
    assert trace.action == [(age + seed) % 3 for age in ages]
    assert trace.reward == [1] * len(ages)


def test_without_a_time_limit_an_episode_is_stopped_at_the_cap(monkeypatch):
    monkeypatch.setattr("steeple.training.episodes.runner.EPISODE_CAP", 3)
    envs = ArrayBatch(2, takes_turns=True)
    envs.time_limit = None
    episodes = run_episodes(Expert(), envs, [10, 11, 12], sample=False)

    assert [(episode.length, episode.ending) for episode in episodes] == [
        (2, "terminated"),
        (3, "terminated"),
        (3, "capped"),
    ]


def test_a_case_that_was_played_twice_does_not_count_twice():
    episodes = [Episode(0, score, 1, "terminated", case=case) for score, case in ((1, 0), (3, 0), (10, 1))]
    assert mean_episode_metric(episodes, "return") == 6
    assert mean_episode_metric([replace(episode, case=None) for episode in episodes], "return") == pytest.approx(14 / 3)


def test_only_metrics_that_every_episode_has_are_averaged_and_an_evaluation_is_stored_whole():
    first = Episode(0, 1.0, 1, "terminated", {"crash": 0.0, "fuel": 5.0})
    second = Episode(1, 3.0, 1, "capped", {"crash": 1.0}, unseen=("crash",), case=4)
    both = Evaluation("test", 10, "greedy", (first, second), kept_step=5)

    assert both.metrics == {"return": 2, "crash": 0.5}
    assert mean_metrics([replace(both, episodes=(first,)), both]) == {"return": 1.5, "crash": 0.25}
    assert Evaluation.from_dict(both.to_dict()) == both
