"""Metrics, objectives and requirements, from the experiment file to the result."""

import json

import pytest

import steeple
from steeple.config.sections.goals import Bound
from steeple.training.seeds import SeedStream

from helpers import command_here, load, problems, quick, records, searchable, trained, write

pytestmark = pytest.mark.usefixtures("one_inspector")

CRASH_RATE = {"crash_rate": {"info": "crash", "per_episode": "any", "sparse": True}}
GRID = {"method": "grid", "confirm_seeds": 2}


def road(speed=1, **changes):
    """An experiment whose return is ten times the speed, whatever the agent does. A high speed crashes."""
    defaults = {"env__args": {"speed": speed}, "train__steps": 64, "runtime__workers": 1}
    return quick(searchable("Road"), **(defaults | changes))


@pytest.mark.parametrize(
    ("text", "meets", "misses"),
    [("< 0.01", 0.0099, 0.01), ("<=0", 0, 1e-9), ("≥ 95 %", 0.95, 0.949), ("> −1k", 0, -1000)],
)
def test_a_requirement_survives_being_written_out_and_read_again(text, meets, misses):
    bound = Bound.parse(str(Bound.parse(text)))
    assert bound.excess(meets) == 0
    assert bound.excess(misses) > 0


@pytest.mark.slow
def test_each_way_of_making_an_episodes_metric():
    metrics = {kind: {"info": "t", "per_episode": kind} for kind in ("sum", "mean", "max", "last", "any")}
    metrics["is_success"] = "last"
    metrics["car.fuel"] = "sum"
    metrics["share"] = {"info": "crash", "per_episode": "mean", "default": 0}
    run, score = trained(road(5, metrics=metrics | CRASH_RATE, evaluate__objective="mean"))

    by_hand = {"sum": 55, "mean": 5.5, "max": 10, "last": 10, "any": 1, "is_success": 1, "car.fuel": 5, "share": 0.1}
    assert score == 5.5
    assert run.history[-1].metrics == pytest.approx({"return": 50, "crash_rate": 1, **by_hand})


@pytest.mark.slow
def test_a_key_that_never_comes_or_is_not_a_number_is_refused_before_training():
    assert "'is_success'" in problems(road(metrics={"is_sucess": "last"}))["env.id"].message
    assert "metrics.crash.sparse: true" in problems(road(metrics={"crash": "any"}))["env.id"].message
    assert "is nan" in problems(quick(searchable("Garbled"), metrics={"cost": "sum"}))["env.id"].message


@pytest.mark.slow
def test_every_mistake_in_the_goals_is_named():
    bad_names = road(metrics={"return": "sum", "t": "max"}, require={"tt": "< 1"}, evaluate__objective="cost")
    assert set(problems(bad_names)) == {"metrics.return", "require.tt", "evaluate.objective"}

    bad_values = road(metrics={"t": "total", "u": {"info": "t"}}, require={"return": 5, "t": "< 0,5"})
    expected_keys = {"metrics.t.per_episode", "metrics.u.per_episode", "require.return", "require.t"}
    assert set(problems(bad_values)) == expected_keys

    lacks_argument = road(evaluate__objective=searchable("misfit"))
    assert "target" in problems(lacks_argument)["evaluate.objective"].message

    with pytest.raises(steeple.InputError, match="Quote it"):
        load("env: CartPole-v1\nrequire:\n  return: > 100\n")


@pytest.mark.e2e
def test_the_winner_meets_the_requirement_though_others_score_more():
    experiment = road(
        {"choose": [1, 3, 7, 9], "default": 9},
        metrics=CRASH_RATE,
        require={"crash_rate": "< 5%"},
        search=GRID,
        evaluate__as_searched="speed",
    )
    result = steeple.tune(experiment, progress=False)

    assert result.best == {"env.args.speed": 3}
    assert (result.score.value, result.baseline.value) == (30, 90)
    assert (result.figures["crash_rate"].value, result.baseline_figures["crash_rate"].value) == (0, 1)
    assert (result.requirements[0].status, result.baseline_requirements[0].status) == ("met", "missed")
    assert result.helped
    assert result.pinned == {}


@pytest.mark.e2e
def test_if_nothing_meets_the_requirements_it_says_so_and_exits_with_3():
    speeds = {"choose": [7, 9], "default": 9}
    file = write("e.yaml", road(speeds, metrics=CRASH_RATE, require={"crash_rate": "< 0.01"}, search={"budget": 2}))

    tuned = command_here("tune", file, "--json")
    result = json.loads(tuned.stdout)
    assert (tuned.returncode, result["error_kind"]) == (3, "requirements_not_met")
    assert (result["best"], result["policy"]) == (None, None)

    trained_once = command_here("train", file)
    assert trained_once.returncode == 3
    assert "crash_rate is 1 and must be < 0.01" in trained_once.stdout


@pytest.mark.slow
def test_the_users_objective_is_minimised_and_its_metrics_are_recorded():
    evaluate = {
        "objective": searchable("misfit"),
        "objective_args": {"target": 3},
        "direction": "minimize",
        "episodes": 2,
    }
    result = steeple.tune(road({"tune": [1, 5]}, evaluate=evaluate, search=GRID), progress=False)

    assert result.best == {"env.args.speed": 3}
    assert (result.score.value, result.baseline.value, result.helped) == (0, 4, True)
    assert (result.figures["tested"].value, result.figures["return"].value) == (1, 30)
    assert {trial.figures["tested"] for trial in result.trials} == {0}
    evaluations = [evaluation for run in records(result.folder) for evaluation in run["evaluations"]]
    assert {"action" in evaluation["figures"] for evaluation in evaluations} == {True}
    assert "same values in testing" in result.verdict, "its value does not depend on the stream"
    assert (result.figures["tested"].low, result.figures["tested"].n) == (None, 2), "agreeing seeds bound nothing"


@pytest.mark.slow
def test_an_objective_may_run_the_environment_and_must_return_a_number():
    run, score = trained(quick("CartPole-v1", train__steps=512, evaluate__objective=searchable("first_return")))
    assert run.history[-1].objective == "objective"
    assert score == run.evaluate(SeedStream.TEST, 2).episodes[0].score

    with pytest.raises(steeple.RunFailed, match="returned nan"):
        steeple.train(road(evaluate__objective=searchable("undefined")), progress=False)
