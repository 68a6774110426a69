"""Requirements that steer training."""

from pathlib import Path

import numpy as np
import pytest

import steeple
from steeple.agents.ppo.lagrangian import Controller
from steeple.policy.file import serialize_policy

from helpers import everyday, load, quick, trained, write

SPEED = {"metrics": {"violation": "mean", "energy": "sum"}, "require": {"violation": "< 1%"}}


def speed(**changes):
    usual = {"train__steps": 60_000, "agent__learning_rate": "lin_0.002", "agent__constrained": True}
    return quick(everyday("Speed"), **(SPEED | usual | changes))


def greedy_speeds(run):
    return run.policy.predict(np.arange(20)[:, None] / 20)[0].ravel()


def multipliers(excesses):
    controller = Controller()
    history = []
    for excess in excesses:
        controller = controller.observe(np.full(30, excess), margin=0)
        history.append(controller.multiplier)
    return history


def test_the_multiplier_rises_beyond_the_limit_and_returns_to_zero_within_it():
    history = multipliers([1] * 10 + [-1] * 40)
    assert history[1:10] == sorted(history[1:10])
    assert history[9] > 1
    assert history[-1] == 0


def test_the_multiplier_does_not_depend_on_units():
    excesses = np.random.default_rng(0).normal(0.5, 1, 30)
    assert multipliers(excesses * 1e9) == pytest.approx(multipliers(excesses * 1e-6))


def test_a_limit_that_is_just_met_on_average_is_still_pushed_against():
    at_the_limit = np.array([-1.0, 1.0] * 15)
    assert Controller().observe(at_the_limit, margin=0).multiplier == 0
    assert Controller().observe(at_the_limit, margin=0.15).multiplier > 0


@pytest.mark.slow
def test_speed_stays_just_within_its_limit_and_does_not_without_steering():
    run, score = trained(
        speed(
            agent__n_steps=128,
            agent__batch_size=256,
            agent__learning_rate="lin_0.005",
            agent__gamma=0.1,
            train__steps=150_000,
        )
    )
    assert greedy_speeds(run).max() <= 0.5
    assert score > 7

    _, unsteered_score = trained(speed(agent__constrained=False, train__steps=10_000))
    assert unsteered_score > 19


@pytest.mark.slow
def test_a_policy_that_is_far_beyond_the_bound_of_its_actions_comes_back():
    reckless, _ = trained(speed(agent__constrained=False, train__steps=10_000))
    Path("reckless.safetensors").write_bytes(serialize_policy(reckless.policy))
    run, _ = trained(speed(train__init_from="reckless.safetensors"))
    assert greedy_speeds(run).max() <= 0.5


@pytest.mark.slow
def test_a_limit_on_a_sum_is_spent_evenly():
    run, score = trained(speed(require={"energy": "< 5"}))  # The best is 0.5 at every step, for a return of 10.
    assert (greedy_speeds(run) ** 2).sum() < 5
    assert score > 9


@pytest.mark.slow
def test_a_lower_limit_pushes_the_other_way():
    wrappers = [{"id": "gymnasium.wrappers:ClipReward", "args": {"min_reward": 0, "max_reward": 0}}]
    run, _ = trained(speed(require={"energy": "> 15"}, env__wrappers=wrappers, train__steps=20_000))
    assert (greedy_speeds(run) ** 2).sum() > 15


@pytest.mark.slow
def test_a_limit_that_is_never_near_costs_nothing():
    _, score = trained(speed(require={"energy": "< 100"}, train__steps=10_000))
    assert score > 19


@pytest.mark.slow
def test_auto_steers_only_if_a_requirement_is_on_a_metric():
    head = f"env: {everyday('Speed')}\nagent: auto\nmetrics: {{violation: mean}}\n"
    steered = load(head + "require: {violation: '< 1%'}", searching=True)
    assert all(recipe.values["agent.constrained"] for recipe in steered.auto.recipes)
    assert not load(head + "require: {return: '> 1'}").settings.constraints


@pytest.mark.slow
def test_steering_with_nothing_to_steer_by_is_not_ignored_in_silence():
    (warning,) = load(f"env: {everyday('Speed')}\nagent: {{constrained: true}}").warnings
    assert "agent.constrained" in warning


@pytest.mark.e2e
def test_a_missed_limit_that_did_not_steer_says_how_it_could():
    with pytest.raises(steeple.NotMet) as caught:
        steeple.train(speed(agent__constrained=False, train__steps=4096), progress=False)
    assert any("agent.constrained: true" in warning for warning in caught.value.result.warnings)


@pytest.mark.e2e
def test_auto_drives_at_the_limit_and_has_time_to_prove_it():
    result = steeple.tune({"env": everyday("Speed"), **SPEED}, time="40s", progress=False)
    assert [check.status for check in result.requirements] == ["met"]
    assert result.score.value > 7  # Selection alone gets 4.2, and a fast machine 9.99.


@pytest.mark.e2e
def test_the_requirement_is_proven_with_explorers_and_the_report_shows_its_price():
    result = steeple.train(write("speed.yaml", speed(runtime__explorers=2)), progress=False)
    assert [check.status for check in result.requirements] == ["met"]
    assert "The price of violation" in result.report.read_text()
