"""Which of its policies a run publishes: the setting `evaluate.keep`."""

from pathlib import Path

import numpy as np
import pytest

import steeple
from steeple.config.sections.goals import Bound, Goal
from steeple.config.sections.settings import Settings
from steeple.training.episodes.results import Episode, Evaluation
from steeple.training.policy_selection import PolicySelector, is_clearly_better, may_be_better
from steeple.training.resume import advance_run
from steeple.training.seeds import SeedStream

from helpers import awkward, new_run, problems, quick, records, write

RUINOUS_CHANGE = [{"step": 3072, "agent": {"ent_coef": 100, "learning_rate": 0.05}}]
PIPELINED = {"explorers": 1, "schedule": "pipelined"}


def train_and_ruin(algorithm, runtime, **evaluate):
    """Train a policy that has learnt `Match` by half way, and then forgets it. Returns the result and the record."""
    agent = {"algorithm": algorithm, "gamma": 0.5, "n_steps": 32, "learning_rate": 3e-3, "n_epochs": 2}
    evaluate |= {"actions": "sampled", "every": 1024}
    data = quick(awkward("Match"), agent=agent, evaluate=evaluate, train__changes=RUINOUS_CHANGE, runtime=runtime)
    result = steeple.train(data, progress=False)
    (record,) = records(result.folder)
    return result, record


def validation(scores, step=0, **metrics):
    """Return a validation with these returns, and for each named metric these values."""
    episodes = []
    for number, score in enumerate(scores):
        episode_metrics = {name: values[number] for name, values in metrics.items()}
        episodes.append(Episode(number, score, 1, "terminated", episode_metrics))
    return Evaluation("validation", step, "greedy", tuple(episodes))


def select(keep, scores):
    """Show a selector a curve with a point every 8 steps. Returns its last validation, and the steps that it holds."""
    total_steps = 8 * len(scores)
    settings = Settings.model_validate(quick("CartPole-v1", evaluate__keep=keep, train__steps=total_steps))
    selector = PolicySelector(settings)
    for number, score in enumerate(scores, start=1):
        if selector.is_candidate(is_scheduled=True):
            selector.weights_by_step[8 * number] = score
        last = selector.consider(validation([score] * 5, step=8 * number), lambda weights: validation([weights] * 5))
    return last, list(selector.weights_by_step)


@pytest.mark.parametrize(
    ("keep", "scores", "kept_step", "score", "held_steps"),
    [
        ("last", [1, 9, 2], None, 2, []),
        ("best", [1, 9, 2], 16, 9, [16]),
        ("best", [9, 9, 2], 16, 9, [16]),
        ("auto", [1, 9, 2], 16, 9, [16]),
        ("auto", [1, 2, 9], None, 9, [24]),
    ],
)
def test_the_last_validation_is_that_of_the_chosen_policy_and_only_its_weights_are_held(
    keep, scores, kept_step, score, held_steps
):
    last, held = select(keep, scores)
    assert (last.step, last.kept_step, last.score) == (24, kept_step, score)
    assert held == held_steps


def test_a_lucky_point_of_the_curve_does_not_displace_an_equal_last_policy():
    rng = np.random.default_rng(0)
    goal = Goal("return", 1, {})
    num_rescored = 0
    num_displaced = 0
    for _ in range(400):
        luckiest = max((validation(rng.normal(size=5)) for _ in range(9)), key=lambda point: point.score)
        last = validation(rng.normal(size=30))
        if may_be_better(luckiest, last, goal):
            num_rescored += 1
            num_displaced += is_clearly_better(validation(rng.normal(size=30)), last, goal)

    assert num_rescored > 100
    assert num_displaced <= 0.075 * 400


def test_a_policy_that_has_become_unsafe_is_clearly_worse_whatever_it_scores():
    goal = Goal("return", 1, {"crash": Bound("<", 0.1)})
    safe = validation([1] * 30, crash=[0] * 30)
    reckless = validation([9] * 30, crash=[0, 1] * 15)

    assert may_be_better(safe, reckless, goal)
    assert is_clearly_better(safe, reckless, goal)
    assert not may_be_better(reckless, safe, goal)


@pytest.mark.e2e
@pytest.mark.parametrize(("algorithm", "runtime"), [("ppo", PIPELINED), ("sb3:PPO", {})], ids=["explorer", "sb3"])
def test_with_keep_best_a_run_that_is_ruined_late_publishes_its_best_policy(algorithm, runtime):
    result, record = train_and_ruin(algorithm, runtime, keep="best", episodes=8)
    *curve, last, test = (evaluation["score"] for evaluation in record["evaluations"])
    best_step = max(1024 * number for number, score in enumerate(curve, start=1) if score == last)
    policy = steeple.load_policy(result.policy)

    assert last == max(curve) > 7
    assert curve[-1] < 5
    assert test == result.score.value > 7
    assert [evaluation["kept_step"] for evaluation in record["evaluations"] if evaluation["kept_step"]] == [best_step]
    assert f"step {best_step:,}. The last one scored" in record["reason"]
    assert policy.about["steps"] == best_step
    assert policy.probabilities([0, 1, 0])[1] > 0.7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "runtime"), [("ppo", {}), ("ppo", PIPELINED), ("sb3:PPO", {})], ids=["local", "explorer", "sb3"]
)
def test_by_default_a_collapsed_policy_is_not_published(algorithm, runtime):
    result, record = train_and_ruin(algorithm, runtime)
    *curve, last, _ = record["evaluations"]
    policy = steeple.load_policy(result.policy)

    assert curve[-1]["score"] < 5
    assert result.score.value > 7
    assert len(curve[0]["episodes"]) == 5
    assert len(last["episodes"]) == 30
    assert policy.about["steps"] == last["kept_step"] == result.runs[0].kept_step <= 3072
    assert f"step {last['kept_step']:,} for seed 0" in result.report.read_text()
    assert policy.probabilities([0, 1, 0])[1] > 0.7


@pytest.mark.slow
def test_with_keep_last_a_collapsed_policy_is_published():
    result, _ = train_and_ruin("ppo", {}, keep="last")
    assert steeple.load_policy(result.policy).about["steps"] == 6144
    assert result.score.value < 5


@pytest.mark.slow
def test_the_best_is_judged_by_the_objectives_direction():
    write("objective.py", "def weight_spread(policy):\n    return float(policy.weights['policy.2.weight'].std())\n")
    evaluate = {"keep": "best", "episodes": 1, "objective": "objective.py:weight_spread", "direction": "minimize"}
    with new_run(quick(awkward("Match"), evaluate=evaluate, train__steps=2560)) as run:
        advance_run(run, 10**9, Path("checkpoints"), save_last=False)
        last_score = run.evaluate(SeedStream.VALIDATION, 1).score
        run.select_final_policy()
        selected_score = run.evaluate(SeedStream.VALIDATION, 1).score

    curve = [event.score for event in run.history if isinstance(event, Evaluation)]
    assert selected_score == curve[-1] == min(curve) < last_score


@pytest.mark.slow
def test_training_the_winners_file_again_keeps_the_same_point_of_the_curve():
    evaluate = {"keep": "best", "episodes": 1}
    search = {"budget": 1, "confirm_seeds": 1}
    data = quick("CartPole-v1", agent__gamma="tune", evaluate=evaluate, search=search, train__steps=2560)
    tuned = steeple.tune(data, progress=False)
    again = steeple.train(tuned.best_file, progress=False)

    confirmed = next(record for record in records(tuned.folder) if record["purpose"] == "confirm")
    assert records(again.folder)[0]["evaluations"] == confirmed["evaluations"]
    assert again.policy.read_bytes() == tuned.policy.read_bytes()


@pytest.mark.slow
def test_scores_that_rest_on_fewer_episodes_cannot_compete():
    assert "evaluate.curve_episodes" in problems("env: CartPole-v1\nevaluate: {keep: best, curve_episodes: 2}")
