"""`evaluate.keep: best`."""

from pathlib import Path

import pytest

import steeple
from steeple.training.resumable import advance
from steeple.training.seeds import Stream

from helpers import awkward, new_run, problems, quick, records, write

RUIN = [{"step": 3072, "agent": {"ent_coef": 100, "learning_rate": 0.05}}]


@pytest.mark.parametrize(
    ("algorithm", "runtime"),
    [("ppo", {}), ("ppo", {"explorers": 1, "schedule": "pipelined"}), ("sb3:PPO", {})],
    ids=str,
)
def test_a_run_that_is_ruined_late_hands_over_its_best_policy(algorithm, runtime):
    agent = {"algorithm": algorithm, "gamma": 0.5, "n_steps": 32, "learning_rate": 3e-3, "n_epochs": 2}
    evaluate = {"keep": "best", "episodes": 8, "actions": "sampled", "every": 1024}
    data = quick(awkward("Match"), agent=agent, evaluate=evaluate, train__changes=RUIN, runtime=runtime)
    result = steeple.train(data, progress=False)
    *curve, last, test = (each["score"] for each in records(result.folder)[0]["evaluations"])
    assert last == max(curve) > 7 > 5 > curve[-1]
    step = 1024 * (len(curve) - curve[::-1].index(last))
    assert [each["kept_step"] for each in records(result.folder)[0]["evaluations"] if each["kept_step"]] == [step]
    assert f"Kept the policy of step {step:,}. The last one scored" in records(result.folder)[0]["reason"]
    assert steeple.load_policy(result.policy).about["steps"] == step
    assert test == result.score.value > 7
    assert steeple.load_policy(result.policy).probabilities([0, 1, 0])[1] > 0.7


def test_the_best_is_judged_by_the_objectives_direction():
    write("mine.py", "def first_weight(policy):\n    return float(policy.weights['policy.2.weight'].std())\n")
    evaluate = {"keep": "best", "episodes": 1, "objective": "mine.py:first_weight", "direction": "minimize"}
    with new_run(quick(awkward("Match"), evaluate=evaluate, train__steps=2560)) as run:
        advance(run, 10**9, Path("checkpoints"), keep=False)
        last = run.evaluate(Stream.VALIDATION, 1).score
        run.settle()
        curve = [each.score for each in run.history if hasattr(each, "score")]
        assert run.evaluate(Stream.VALIDATION, 1).score == curve[-1] == min(curve) < last


def test_the_winners_file_keeps_the_same_point_of_the_curve():
    evaluate, search = {"keep": "best", "episodes": 1}, {"budget": 1, "confirm_seeds": 1}
    data = quick("CartPole-v1", agent__gamma="tune", evaluate=evaluate, search=search, train__steps=2560)
    tuned = steeple.tune(data, progress=False)
    again = steeple.train(tuned.best_file, progress=False)
    confirmed = next(each for each in records(tuned.folder) if each["purpose"] == "confirm")
    assert records(again.folder)[0]["evaluations"] == confirmed["evaluations"]
    assert again.policy.read_bytes() == tuned.policy.read_bytes()


def test_scores_that_rest_on_fewer_episodes_cannot_compete():
    assert "evaluate.curve_episodes" in problems("env: CartPole-v1\nevaluate: {keep: best, curve_episodes: 2}")
