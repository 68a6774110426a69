"""What could never train is refused before any training starts."""

import pytest

from steeple import InputError
from steeple.envs.diagnostics.env_checker import smoke_test_env

from env_configs import config_of
from helpers import awkward, faulty


def refusal_of(config, **options):
    with pytest.raises(InputError) as caught:
        smoke_test_env(config, **options)
    return caught.value


@pytest.mark.parametrize(
    ("name", "kind", "shown"),
    [
        ("OldReset", "bad_reset_signature", "reset(self, *, seed=None, options=None)"),
        ("BareReset", "bad_reset_result", "(observation, info)"),
        ("Zoo", "multi_agent_env", "PettingZoo"),
        ("NotAnEnv", "not_a_gymnasium_env", "gymnasium.Env"),
        ("NoSpaces", "missing_space", "observation_space and no action_space"),
        ("TextActions", "unsupported_action_space", "Text"),
        ("OnlyText", "unsupported_observation_space", "Text"),
        ("EveryState", "space_too_large", "1,099,511,627,776"),
        ("vectorised", "vector_env", "num_envs"),
    ],
)
def test_an_environment_that_breaks_the_api_is_refused(name, kind, shown):
    error = refusal_of(config_of(faulty(name)))
    assert error.kind == kind
    assert shown in str(error)


@pytest.mark.parametrize("time_limit", [None, 5])
def test_the_old_step_api_is_refused_even_behind_a_wrapper(time_limit):
    error = refusal_of(config_of(awkward("OldApi"), max_episode_steps=time_limit))
    assert error.kind == "bad_step_result"
    assert "(observation, reward, terminated, truncated, info)" in str(error)


def test_a_fault_that_another_setting_may_not_meet_is_let_by():
    spaces = smoke_test_env(config_of(awkward("Treacherous"), {"mode": "raise"}), strict=True)
    assert spaces.action.kind == "Discrete"


def test_a_failure_to_build_is_refused_only_if_strict():
    config = config_of(faulty("Vandal"), {"harm": False, "items": []})
    assert smoke_test_env(config) is None
    assert refusal_of(config, strict=True).kind == "env_build_failed"
