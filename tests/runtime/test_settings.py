import pytest

from steeple.spec.settings import Settings
from steeple.training.pace import bottleneck, runtime_metrics

from helpers import load, problems


@pytest.mark.parametrize(
    ("more", "key", "way_out"),
    [
        ("train: {envs: 2}\nruntime: {explorers: 3}", "train.envs", "Set train.envs: 3."),
        ("train: {envs: 8}\nruntime: {explorers: 3, schedule: async}", "train.envs", "Set train.envs: 9."),
        ("runtime: {explorers: -1}", "runtime.explorers", "0"),
        ("runtime: {explorers: 2, schedule: pipeline}", "runtime.schedule", "pipelined"),
        ("runtime: {explorers: 2, cluster: 'ray://head:10001'}", "runtime.cluster", "ray start --head"),
        ("runtime: {explorers: 2, cluster: local}", "runtime.cluster", "host:port"),
    ],
)
def test_what_cannot_work_is_refused_with_a_way_out(more, key, way_out):
    assert way_out in problems(f"env: CartPole-v1\n{more}")[key].message


def test_what_would_be_ignored_draws_a_warning():
    first, second = load("env: CartPole-v1\nruntime: {explorers: 1, max_lag: 2, replay: sharded}").warnings
    assert ("without `schedule: async`" in first, "has no replay buffer" in second) == (True, True)
    (warning,) = load("env: CartPole-v1\nruntime: {schedule: async}").warnings
    assert "without runtime.explorers" in warning


def settings(algorithm="ppo", **runtime):
    return Settings.model_validate({"env": {"id": "x"}, "agent": {"algorithm": algorithm}, "runtime": runtime})


def test_environments_and_workers_default_to_suit_the_explorers(monkeypatch):
    monkeypatch.setattr("steeple.spec.settings.usable_cores", lambda: 12)
    pairs = [("ppo", 0), ("ppo", 3), ("ppo", 16), ("dqn", 0), ("dqn", 3)]
    chosen = [settings(algorithm, explorers=count) for algorithm, count in pairs]
    assert [(each.train.envs, each.runtime.worker_count) for each in chosen] == [
        (8, 12),
        (9, 3),
        (16, 1),
        (1, 12),
        (3, 3),
    ]


@pytest.mark.parametrize(
    ("runtime", "seconds", "worked", "said"),
    [
        (
            {},
            {"exploring": 9, "learning": 1},
            0,
            "90% of the training time: with cores to spare, set runtime.explorers",
        ),
        ({}, {"exploring": 5, "learning": 5}, 0, "runtime.schedule: pipelined"),
        (
            {},
            {"exploring": 1, "learning": 9},
            0,
            "Updates took 90% of the training time: to go faster, lower agent.n_ep",
        ),
        ({}, {"exploring": 1, "evaluating": 3}, 0, "Scoring took 75%"),
        ({}, {"exploring": 1, "compiling": 4}, 0, "compiling took 80%"),
        ({"explorers": 1}, {"waiting": 5, "learning": 5}, 5, "explorers for 50%: set runtime.schedule: pipelined"),
        ({"explorers": 2}, {"waiting": 9, "learning": 1}, 9, "raise runtime.explorers."),
        ({"explorers": 2, "schedule": "async"}, {"waiting": 0, "learning": 9}, 3, "lower agent.n_epochs"),
        ({"explorers": 2, "schedule": "pipelined"}, {"waiting": 9, "learning": 1}, 3, "set runtime.schedule: async"),
    ],
)
def test_one_sentence_says_where_the_time_went_and_what_to_change(runtime, seconds, worked, said):
    assert said in bottleneck(settings(**runtime), seconds, {"explorer_work_seconds": worked})


def test_the_metrics_worked_by_hand():
    traffic = {"batches": 5, "parts": 10, "lag": 8, "most_lag": 2, "queued": 15, "waited": 6, "worked": 2, "bytes": 400}
    assert runtime_metrics(100, 20, {"waiting": 1, "learning": 3, "compiling": 50}, traffic, None) == {
        "steps_per_second": 25,
        "updates_per_second": 5,
        "policy_lag": 0.8,
        "max_policy_lag": 2,
        "queue_depth": 3,
        "learner_wait_seconds": 1,
        "explorer_wait_seconds": 3,
        "explorer_work_seconds": 1,
        "bytes_per_second": 100,
        "network_bytes_per_second": 0,
        "restarts": 0,
    }
