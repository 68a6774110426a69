"""Training on each environment of inputs/awkward_envs.py gives the right result that its docstring states."""

import re

import numpy as np
import pytest

import steeple
from steeple.envs.single_env import SingleEnv
from steeple.errors import EnvFault

from env_configs import config_of
from helpers import awkward, faulty, problems, quick, same_weights, trained

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_inspector")]

STEPS_TO_SOLVE = 2048
STEPS_TO_COMPARE = 512
"""Two updates, which are enough for any difference in what a run has seen to reach its weights."""


def experiment(env, steps=STEPS_TO_SOLVE, **changes):
    """Return a quick experiment. It states the environment's traits, since detecting them is tested elsewhere."""
    return quick(env, train__steps=steps, env__isolate=False, env__cases=False, runtime__workers=1, **changes)


def train_briefly(env, **changes):
    run, _ = trained(experiment(env, STEPS_TO_COMPARE, **changes))
    return run.policy


def failed_run(env, **changes):
    with pytest.raises(steeple.RunFailed) as caught:
        steeple.train(experiment(env, **changes), progress=False)
    (run,) = caught.value.result.runs
    return run


@pytest.fixture(scope="module")
def clean_policy():
    return train_briefly(awkward("Match"))


def test_the_clean_case_is_solved():
    _, score = trained(experiment(awkward("Match")))
    assert score == 10


def test_offset_spaces_give_only_legal_actions_from_a_saved_policy():
    result = steeple.train(experiment(awkward("OffsetSpaces")), progress=False)
    assert result.score.value == 10

    policy = steeple.load_policy(result.policy)
    assert [policy.predict(cue)[0] for cue in (10, 11, 12)] == [-1, 0, 1]
    sampled_actions, _ = policy.predict(np.full(500, 11), deterministic=False)
    assert set(sampled_actions) <= {-1, 0, 1}


@pytest.mark.parametrize("env", [awkward("ReusedBuffer"), awkward("LooseTypes"), faulty("ArrayTypes")])
def test_the_types_in_which_values_are_returned_do_not_change_the_weights(env, clean_policy):
    assert same_weights(train_briefly(env), clean_policy)


def test_changing_an_action_or_an_argument_in_place_harms_nothing():
    harmed = train_briefly(faulty("Vandal"), env__args={"harm": True, "items": [1]})
    unharmed = train_briefly(faulty("Vandal"), env__args={"harm": False, "items": [1]})
    assert same_weights(harmed, unharmed)


def test_nested_spaces_train_with_one_warning_about_the_text():
    result = steeple.train(experiment(awkward("NestedSpaces"), train__seeds=2), progress=False)
    assert result.score.value == 10
    (warning,) = result.warnings
    assert "observation['note']" in warning

    action, _ = steeple.load_policy(result.policy).predict({"seen": (2, {"lamp": [1, 1]})})
    assert action == 2


def test_a_lopsided_box_is_learnt_when_actions_are_scaled_to_it():
    _, score = trained(experiment(awkward("LopsidedBox"), steps=6144))
    assert score > 8


@pytest.mark.parametrize("scale_actions", [True, False])
def test_a_lopsided_box_is_never_left(scale_actions):
    policy = train_briefly(awkward("LopsidedBox"), policy__scale_actions=scale_actions)
    wild_observations = np.random.default_rng(0).normal(size=(1000, 3)) * np.logspace(0, 15, 1000)[:, None]
    actions, _ = policy.predict(wild_observations, deterministic=False)
    assert actions.min() == 2, "some raw actions should have lain below the box"
    assert actions.max() <= 12


@pytest.mark.parametrize("env", [awkward("GlobalRandom"), faulty("PythonRandom"), faulty("SpaceRandom")])
def test_shared_generators_still_repeat_however_often_the_policy_is_evaluated(env):
    run, score = trained(experiment(env))
    often_evaluated_run, _ = trained(experiment(env, evaluate__every=256))
    assert score == 10
    assert same_weights(run.policy, often_evaluated_run.policy)


def test_an_endless_episode_is_capped_with_a_warning():
    run, score = trained(experiment(awkward("EndlessWage"), steps=256, evaluate__episodes=1))
    assert score == 10_000
    (warning,) = run.warnings.messages
    assert "10,000" in warning


def test_an_endless_wage_cut_at_five_steps_is_worth_ten():
    run, score = trained(experiment(awkward("EndlessWage"), steps=16384, env__max_episode_steps=5, agent__gamma=0.9))
    assert run.policy.value([1, 0, 0]) == pytest.approx(10, abs=0.3)
    assert score == 5
    assert run.warnings.messages == []


def test_a_late_nan_is_the_environments_fault():
    run = failed_run(awkward("LateNan"), steps=6144)
    assert run.status == "failed"
    # 700 observations are 63 episodes of 11, a reset and 6 steps.
    assert re.search(r"LateNan .* step 6 .* seed \d+ .*element 1 is nan", run.error)


def test_a_short_observation_is_not_broadcast_and_its_seed_replays_it():
    with pytest.raises(EnvFault, match=r"shape \(1,\).*shape \(3,\)") as caught:
        trained(experiment(awkward("SometimesShort")))
    assert caught.value.kind == "invalid_env_value"

    seed = int(re.search(r"reset .* seed (\d+)", caught.value.cause)[1])
    with SingleEnv(config_of(awkward("SometimesShort"))) as env:
        observation, _ = env.env.reset(seed=seed)
    assert observation.shape == (1,)


def test_the_old_api_is_refused_when_the_experiment_is_loaded():
    assert problems(experiment(awkward("OldApi")))["env.id"].kind == "bad_step_result"


@pytest.mark.e2e
def test_a_search_survives_a_treacherous_environment():
    modes = {"choose": ["raise", "die", "hang", "fine"]}
    search = {"budget": 6, "timeout": 3, "confirm_seeds": 2}
    result = steeple.tune(experiment(awkward("Treacherous"), env__args={"mode": modes}, search=search), progress=False)
    assert result.best == {"env.args.mode": "fine"}
    assert result.score.value == 10

    assert len(result.trials) == 4
    trials = {trial.params["env.args.mode"]: trial for trial in result.trials}
    assert trials["fine"].seeds > 2

    assert trials["raise"].status == "failed"
    assert trials["raise"].error.endswith("RuntimeError: the simulator gave up")
    assert re.findall(r'File ".*/(.*)", line', trials["raise"].error) == ["awkward_envs.py"] * 2

    assert trials["die"].status == "failed"
    assert "SIGKILL" in trials["die"].error

    assert trials["hang"].status == "timed_out"
    assert "3 s" in trials["hang"].error
    assert trials["hang"].error.endswith("time.sleep(3600)")


def test_a_bribe_does_not_raise_the_score():
    search = {"budget": 2, "confirm_seeds": 2}
    data = experiment(awkward("Bribe"), env__args={"bonus": {"tune": [1, 5]}}, search=search)
    assert 9 < steeple.tune(data, progress=False).score.value <= 10


def test_a_diverged_learner_is_not_blamed_on_the_environment():
    run = failed_run(awkward("LopsidedBox"), agent__learning_rate=1e6)
    assert run.status == "diverged"
    assert "agent.learning_rate" in run.error


def test_a_crash_in_c_names_the_signal_and_the_users_line():
    error = failed_run(faulty("Crash")).error
    assert "SIGSEGV" in error
    assert "ctypes.string_at(0)" in error
    assert set(re.findall(r'File ".*/(.*)", line', error)) <= {"awkward_envs.py", "faulty_envs.py", "__init__.py"}


@pytest.mark.e2e
def test_a_slow_environment_is_not_taken_for_a_stuck_one():
    """Its one rollout takes 3.2 s, which is longer than the timeout."""
    data = experiment(faulty("Slow"), steps=64, train__envs=1, agent__n_steps=64, evaluate__episodes=1)
    (run,) = steeple.train(data, overrides={"search.timeout": 2}, progress=False).runs
    assert run.status == "finished"
