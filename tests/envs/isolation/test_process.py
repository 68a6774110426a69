"""An environment in a process of its own trains, scores, fails and is read as if it were in this one."""

import os

import pytest

import steeple
from steeple.envs.build import time_limit_of
from steeple.envs.config import EnvTraits
from steeple.envs.single_env import SingleEnv
from steeple.errors import EnvFault

from env_configs import config_of, open_scorer, score_perfect_play, with_traits
from helpers import family_of, misleading, quick, same_weights, trained

pytestmark = pytest.mark.slow


def isolated_workbench(**args):
    return SingleEnv(config_of(with_traits("Workbench"), args, max_episode_steps=7, isolate=True))


def test_an_isolated_environment_trains_to_the_very_weights_of_a_clean_one():
    def policy_for(name, **changes):
        run, _ = trained(quick(misleading(name), train__steps=384, train__envs=2, evaluate__episodes=1, **changes))
        return run.policy

    clean_policy = policy_for("Match")
    assert same_weights(policy_for("SharedState", env__isolate=True), clean_policy)
    assert not same_weights(policy_for("SharedState"), clean_policy)


@pytest.mark.e2e
def test_one_per_process_scores_10_with_no_settings_and_is_evaluated_alike():
    data = quick(misleading("OnePerProcess"), train__steps=1536, train__envs=2, evaluate__episodes=2)
    result = steeple.train(data, progress=False)
    assert result.score.value == 10
    (nominal,) = steeple.evaluate(result.policy).scores
    assert nominal.score.value == 10


def test_an_isolated_environment_is_read_and_changed_as_if_it_were_here():
    processes_before = set(family_of(os.getpid()))
    with isolated_workbench() as workbench:
        env = workbench.env
        assert time_limit_of(env) == 7
        assert not hasattr(env.unwrapped, "absent")
        with pytest.raises(ValueError, match="read-only"):
            env.unwrapped.table[0] = 1

        env.unwrapped.bonus["each"] = 100.0
        env.reset(seed=0)
        _, reward, _, _, info = env.step(env.unwrapped.cue)
        assert reward == 101
        assert info["pid"] != os.getpid()
        assert not info["lock"].locked()
    assert set(family_of(os.getpid())) <= processes_before


@pytest.mark.parametrize(("fault", "cause"), [("raise", r"(?s)habit_envs.py.*belt has snapped"), ("die", "SIGKILL")])
def test_an_isolated_environments_fault_is_reported_with_its_cause(fault, cause):
    with isolated_workbench(fault=fault) as workbench:
        workbench.reset(seed=5)
        with pytest.raises(EnvFault, match=cause) as caught:
            workbench.step(0)
    assert "seed 5" in caught.value.cause


def test_an_objective_runs_where_the_simulator_is():
    traits = EnvTraits(needs_isolation=True)
    with open_scorer(with_traits("Workbench"), traits, evaluate__objective=with_traits("by_the_simulator")) as scorer:
        assert score_perfect_play(scorer, 2).score == 10
