"""Two or three objectives, and vector rewards."""

import shutil

import numpy as np
import pytest

import steeple
from steeple import InputError
from steeple.config.experiment import WEIGHTS_PARAM
from steeple.report.terminal.summary import describe
from steeple.search.front.proposals import Outcome, propose_params

from helpers import command_here, load, problems, quick, trade_off, trained, write
from inputs.trade_off_envs import MENU

pytestmark = pytest.mark.slow

TWO_OBJECTIVES = {"objective": ["return", "price"], "direction": ["maximize", "minimize"], "episodes": 2}
HEAD = f"env: {trade_off('Menu')}\nmetrics: {{price: sum}}\n"


def menu(**changes):
    usual = {"metrics": {"price": "sum"}, "evaluate": dict(TWO_OBJECTIVES), "train__steps": 4096}
    return quick(trade_off("Menu"), **(usual | changes))


def dish_of(policy):
    return int(policy.predict(0)[0])


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    home = tmp_path_factory.mktemp("menu")
    file = write(home / "menu.yaml", menu(search={"budget": 14, "confirm_seeds": 2}))
    return file, steeple.tune(file, out=home / "results", progress=False)


@pytest.mark.parametrize(("weights", "dish"), [([1, 0], 3), ([0, 1], 0), ([1, 3], 1), ([1, 0.8], 2)])
def test_training_seeks_the_weighted_sum_with_each_direction(weights, dish):
    run, score = trained(menu(train__weights=weights))
    taste, price = MENU[dish]
    assert dish_of(run.policy) == dish
    assert score == pytest.approx(weights[0] * taste - weights[1] * price)


def test_a_vector_reward_is_an_objective_for_each_component():
    settings = load(f"env: {trade_off('VectorMenu')}").settings
    assert settings.evaluate.objectives == {"reward_0": 1, "reward_1": 1}


def test_weights_need_no_named_objectives_with_a_vector_reward():
    settings = load(f"env: {trade_off('VectorMenu')}\ntrain: {{weights: [1, 0.5]}}").settings
    assert settings.reward_weights == {"reward_0": 1, "reward_1": 0.5}


def test_one_component_alone_is_also_what_training_seeks():
    run, score = trained(quick(trade_off("VectorMenu"), evaluate__objective="reward_1", train__steps=2048))
    assert (dish_of(run.policy), score) == (0, 0)


def test_weights_aim_between_two_points_whatever_their_units():
    experiment = load(HEAD + "evaluate: {objective: [return, price]}", searching=True)
    outcomes = [Outcome(experiment.baseline_params, np.array(point)) for point in ([1e6, 0.0], [0.0, 1e-3])]
    weights = np.array([propose_params(experiment, number, outcomes)[WEIGHTS_PARAM] for number in range(3, 60)])
    ratios = weights[:, 0] * 1e6 / (weights[:, 1] * 1e-3)
    assert np.median(ratios) == pytest.approx(1, rel=0.2)


@pytest.mark.parametrize(
    ("lines", "key", "kind"),
    [
        ("evaluate: {objective: [return, cost]}", "evaluate.objective", "unknown_metric"),
        ("evaluate: {objective: [return, return]}", "evaluate.objective", "duplicate_objective"),
        ("evaluate: {objective: [a, b, c, d]}", "evaluate.objective", "too_many_objectives"),
        ("evaluate: {direction: [maximize, minimize]}", "evaluate.direction", "wrong_length"),
        ("train: {weights: [1, 2]}", "train.weights", "wrong_length"),
        ("evaluate: {objective: [return, price]}\ntrain: {weights: [0, 0]}", "train.weights", "out_of_range"),
        ("evaluate: {objective: [return, price]}\nsearch: {method: tpe}", "search.method", "conflicting_settings"),
    ],
)
def test_what_does_not_fit_the_objectives_is_refused(lines, key, kind):
    assert problems(HEAD + lines, searching="search:" in lines)[key].kind == kind


@pytest.mark.e2e
def test_check_and_the_references_score_by_the_same_weights():
    write("rules.py", "def dearest(observation):\n    return 3")
    data = menu(train__weights=[1, 3], evaluate__references={"dearest": "rules.py:dearest"})
    checked = steeple.check(data)
    assert "the weights of return and price" in describe(checked)
    assert checked.random_score.value == pytest.approx(6 - 3 * 2.8, abs=0.5)

    result = steeple.train(data, progress=False)
    assert result.score.value == 6 - 3 * 1
    assert result.references["dearest"].score.value == 10 - 3 * 6
    assert result.references["constant"].action == 1


@pytest.mark.e2e
def test_fronts_are_not_compared_as_if_they_had_a_score(searched):
    file, result = searched
    with pytest.raises(InputError, match="Pareto front"):
        steeple.compare([result.folder])
    with pytest.raises(InputError, match="no winners"):
        steeple.tune_each(file, only=["agent", "policy"], progress=False)


@pytest.mark.e2e
def test_the_front_has_each_good_dish_with_its_policy(searched):
    _, result = searched
    assert [(point.figures["return"].value, point.figures["price"].value) for point in result.front] == [*MENU[3::-1]]
    assert [dish_of(steeple.load_policy(point.policy)) for point in result.front] == [3, 2, 1, 0]
    assert {point.retrained["price"].n for point in result.front} == {2}
    assert result.policy is None
    assert "4 trade-offs" in describe(result)
    report = result.report.read_text()
    assert "The front, in testing" in report
    assert "Not recorded" not in report


@pytest.mark.e2e
def test_the_file_of_a_point_trains_its_policy_again(searched):
    point = searched[1].front[2]
    again = steeple.load_policy(steeple.train(point.best_file, progress=False).policy)
    assert again.probabilities(0).tolist() == steeple.load_policy(point.policy).probabilities(0).tolist()


@pytest.mark.e2e
def test_the_same_command_trains_nothing_more_and_a_larger_budget_goes_on(searched):
    file, result = searched
    shutil.copytree(result.folder, "copy")
    again = steeple.tune(file, out="copy", progress=False)
    assert [point.run for point in again.front] == [point.run for point in result.front]

    longer = steeple.tune(file, out="copy", overrides={"search.budget": 16}, progress=False)
    assert [trial.params for trial in longer.trials[:14]] == [trial.params for trial in result.trials]
    assert len(longer.trials) == 16


@pytest.mark.e2e
def test_a_release_takes_the_point_that_is_named_and_no_other(searched):
    folder = searched[1].folder
    file = write("menu.yaml", menu(release={"gates": {"price": "< 5"}}))
    for point in (None, 5):
        with pytest.raises(InputError, match="from 1 to 4"):
            steeple.release(file, folder, point=point, progress=False)

    assert command_here("release", file, folder, "--point", 3).returncode == 0
    with steeple.deploy("menu") as policy:
        assert policy.act(0) == 1


@pytest.mark.e2e
def test_a_point_that_breaks_a_requirement_is_left_out():
    data = menu(require={"price": "< 4"}, search={"budget": 8, "confirm_seeds": 2})
    front = steeple.tune(data, progress=False).front
    assert 3 not in {dish_of(steeple.load_policy(point.policy)) for point in front}
    assert {check.status for point in front for check in point.requirements} == {"met"}


@pytest.mark.e2e
def test_auto_finds_a_front_for_a_vector_reward_and_its_point_takes_vector_feedback():
    result = steeple.tune(trade_off("VectorMenu"), time="40s", progress=False)
    assert len(result.front) >= 2
    assert result.objectives == {"reward_0": "maximize", "reward_1": "maximize"}

    data = {"env": trade_off("VectorMenu"), "release": {"name": "menu", "gates": {"reward_0": "> 5"}}}
    steeple.release(data, result.folder, point=1, progress=False)
    with steeple.deploy("menu") as policy:
        policy.act(0)
        policy.feedback(np.float32([10, -6]), terminated=True)
