"""examples/evolution.py: an algorithm that acts in its own way, with params, a carry and extras."""

import pytest

import steeple

from helpers import ROOT

pytestmark = pytest.mark.slow

EXPERIMENT = ROOT / "examples" / "evolution.yaml"
SHORT = {"agent.n_steps": 40, "train.envs": 4, "train.steps": 1280, "evaluate.episodes": 2}
"""Most episodes go on from one rollout to the next, so they depend on the carry."""


def train(out, **overrides):
    return steeple.train(EXPERIMENT, out=out, overrides=overrides, progress=False)


def weights_of(result):
    return {name: array.tolist() for name, array in steeple.load_policy(result.policy).weights.items()}


@pytest.fixture(scope="module")
def uninterrupted_weights(tmp_path_factory):
    return weights_of(train(tmp_path_factory.mktemp("evolution") / "whole", **SHORT))


def test_it_learns_to_balance_the_pole():
    result = train("learnt", **{"evaluate.episodes": 5, "evaluate.every": 60_000})
    assert result.score.value > 400


def test_it_resumes_exactly(uninterrupted_weights):
    halfway = weights_of(train("resumed", **SHORT | {"train.steps": 640}))
    assert halfway != uninterrupted_weights
    assert weights_of(train("resumed", **SHORT)) == uninterrupted_weights


def test_one_explorer_in_step_with_the_learner_gives_the_same_weights(uninterrupted_weights):
    result = train("explored", **SHORT | {"runtime.explorers": 1, "runtime.schedule": "sync"})
    assert weights_of(result) == uninterrupted_weights


@pytest.mark.e2e
def test_explorers_that_run_ahead_resume_exactly():
    pipelined = SHORT | {"runtime.explorers": 2, "runtime.schedule": "pipelined"}
    halfway = weights_of(train("resumed", **pipelined | {"train.steps": 640}))
    resumed = weights_of(train("resumed", **pipelined))
    assert resumed != halfway
    assert resumed == weights_of(train("whole", **pipelined))
