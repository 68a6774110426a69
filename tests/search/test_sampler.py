import statistics

import pytest

from steeple.search.sampler import Sampler, configuration_key
from steeple.search.search import pick_winner
from steeple.store.records import Ending, RunRecord, TrialRecord, Usage
from steeple.training.evaluation import Episode, Evaluation

from helpers import load

SPACE = """
    env: CartPole-v1
    agent: {gamma: {tune: [0.1, 0.9]}, learning_rate: {tune: [1e-6, 1], log: true}, n_epochs: {tune: [1, 3]}}
    policy: {width: {choose: [8, [4, 2]]}}
"""


def trial(number, params, *curve):
    points = tuple(Evaluation("validation", 1, "greedy", (Episode(0, score, 1, "terminated"),)) for score in curve)
    run = RunRecord("id", number, "search", 0, Ending("finished" if curve else "failed", "", Usage()), points)
    return TrialRecord(number, params, runs={("search", 0): run})


def proposals(experiment, score, count=60):
    sampler, made = Sampler(experiment), []
    sampler.tell(trial(0, experiment.own_params, 0))  # Outside the ranges.
    for number in range(1, count):
        made.append(sampler.propose(number, set(map(configuration_key, made))))
        sampler.tell(trial(number, made[-1], *score(made[-1])))
    return made


def test_random_proposals_cover_every_kind_of_domain():
    made = proposals(load(SPACE, "search.method=random"), lambda _: [0])
    assert all(0.1 <= params["agent.gamma"] <= 0.9 for params in made)
    assert statistics.median(params["agent.learning_rate"] for params in made) < 0.1, "a linear scale gives 0.5"
    assert {repr(params["agent.n_epochs"]) for params in made} == {"1", "2", "3"}
    assert {repr(params["policy.width"]) for params in made} == {"8", "[4, 2]"}


@pytest.mark.parametrize(("direction", "sign"), [("maximize", -1), ("minimize", 1)])
def test_tpe_closes_in_on_the_optimum_where_random_does_not(direction, sign):
    def distance(method):
        experiment = load(SPACE, f"search.method={method}", f"evaluate.direction={direction}")
        made = proposals(experiment, lambda params: [sign * abs(params["agent.gamma"] - 0.3)])
        return statistics.median(abs(params["agent.gamma"] - 0.3) for params in made[-30:])

    assert distance("tpe") < 0.6 * distance("random")


def test_tpe_learns_to_avoid_failures():
    made = proposals(load(SPACE), lambda params: [] if params["policy.width"] == 8 else [params["agent.gamma"]])
    assert sum(params["policy.width"] == 8 for params in made[-30:]) < 8


def test_the_winner_is_the_best_mean_and_not_the_luckiest_run():
    a, b, c = {"x": 1}, {"x": 2}, {"x": 3}
    trials = [
        trial(0, a, 5),
        trial(1, b, 9),
        trial(2, b, 0),
        trial(3, c, 6),
        trial(4, {"x": 4}, 99),
        trial(5, {"x": 4}),
    ]
    assert (pick_winner(trials, 1).params, pick_winner(trials, -1).params) == (c, b)
    assert pick_winner([trial(0, a)], 1) is None


def test_ties_go_to_the_users_values_and_then_to_the_quicker_learner():
    trials = [trial(0, {"x": 0}, 0, 9), trial(1, {"x": 1}, 1, 9), trial(2, {"x": 2}, 8, 9)]
    assert (pick_winner(trials, 1).number, pick_winner(trials[1:], 1).number) == (0, 2)
