"""The wrappers that a policy includes: the user's own, those that cannot be, and a caller who applies them again."""

import json
import subprocess
import sys
import warnings
from contextlib import contextmanager

import numpy as np
import pytest
import safetensors.numpy

import steeple
from steeple import InputError
from steeple.envs.build import layers_of
from steeple.policy.file import read_description, read_wrapping
from steeple.policy.policy import Policy
from steeple.policy.wrapped import WrappersIncludedWarning
from steeple.training.episodes.runner import run_episodes

from helpers import misleading
from inputs import wrapper_envs
from wrapped_policies import (
    POLICY_FILE,
    actions_in_test,
    actions_on_bare_env,
    deployed_actor,
    onnx_actor,
    predict_actor,
    scoring_envs,
    settings_for,
    user_class,
    wrapper,
    write_untrained_policy,
)

OVEN = {"id": misleading("Oven")}
RESCALE_OBSERVATION = wrapper("RescaleObservation", min_obs=-1, max_obs=1)
RESCALE_ACTION = wrapper("RescaleAction", min_action=-1, max_action=1)
SKIP = wrapper("MaxAndSkipObservation", skip=2)
FIRE = 1


def user_wrapper(name, **args):
    return wrapper(user_class(name), **args)


@contextmanager
def refused_as(kind, match=None):
    with pytest.raises(InputError, match=match) as caught:
        yield
    assert caught.value.kind == kind


@pytest.mark.parametrize(
    ("wrappers", "needed_classes"),
    [
        ([user_wrapper("Centred", middle=150), user_wrapper("Levers")], ["Centred", "Levers"]),
        ([user_wrapper("Levers"), SKIP, user_wrapper("Centred")], ["Levers", "Centred"]),
        (
            [SKIP, user_wrapper("TwiceWithLastAction"), wrapper("FrameStackObservation", stack_size=2)],
            ["TwiceWithLastAction"],
        ),
        ([RESCALE_ACTION, user_wrapper("TwiceWithLastAction"), SKIP, user_wrapper("Charged")], ["TwiceWithLastAction"]),
        ([user_wrapper("RarelyClipped")], ["RarelyClipped"]),
        ([user_wrapper("Overwriting")], ["Overwriting"]),
    ],
)
def test_the_users_own_wrappers_run_once_their_classes_are_passed(wrappers, needed_classes):
    settings = settings_for({}, *wrappers, policy={"memory": "gru", "memory_size": 3})
    tested_policy = write_untrained_policy(settings)
    with refused_as("wrappers_missing", match=rf"wrappers=\[{', '.join(needed_classes)}\]"):
        steeple.load_policy(POLICY_FILE)

    classes = [getattr(wrapper_envs, name) for name in needed_classes]
    act = predict_actor(steeple.load_policy(POLICY_FILE, wrappers=classes, wrapped=False))
    for seed in (0, 1):
        expected = actions_in_test(tested_policy, settings, seed)
        np.testing.assert_allclose(actions_on_bare_env(act, settings, seed), expected, atol=1e-3)


@pytest.mark.slow
def test_a_bare_file_with_the_users_wrapper_is_neither_deployed_nor_exported():
    write_untrained_policy(settings_for({}, user_wrapper("Centred")))
    with pytest.raises(InputError, match="experiment file"):
        steeple.deploy(POLICY_FILE)
    with pytest.raises(InputError, match="graph cannot hold"):
        steeple.export(POLICY_FILE, "model.onnx")


def test_each_row_of_a_batch_keeps_its_own_pace():
    write_untrained_policy(settings_for({"frame_stack": 2}, user_wrapper("TwiceWithLastAction"), SKIP))
    policy = steeple.load_policy(POLICY_FILE, wrappers=[wrapper_envs.TwiceWithLastAction], wrapped=False)
    observations_by_step = np.random.default_rng(0).uniform([100, -5, 0], [300, 5, 0.01], (12, 3, 3))
    starts_by_step = np.arange(12)[:, None] == [0, 1, 6]

    batch_state = None
    row_states = [None, None, None]
    for observations, starts in zip(observations_by_step, starts_by_step, strict=True):
        actions, batch_state = policy.predict(observations, batch_state, starts)
        for row in range(3):
            action, row_states[row] = policy.predict(observations[row], row_states[row], starts[row])
            assert actions[row] == pytest.approx(action, abs=1e-3)


@pytest.mark.parametrize(
    "neutral_wrapper",
    [
        user_wrapper("Charged"),
        wrapper("ClipReward", max_reward=1),
        wrapper("StickyAction", repeat_action_probability=0.5),
    ],
)
def test_a_wrapper_that_changes_neither_side_leaves_the_file_in_format_1(neutral_wrapper):
    write_untrained_policy(settings_for({}, neutral_wrapper))
    assert read_description(POLICY_FILE)["format"] == 1
    assert type(steeple.load_policy(POLICY_FILE)) is Policy


@pytest.mark.slow
def test_a_function_of_gymnasiums_wrappers_needs_numpy_alone():
    write_untrained_policy(settings_for(OVEN, user_wrapper("rescaled")))
    assert read_description(POLICY_FILE)["format"] == 2

    program = "import sys, steeple; steeple.load_policy(sys.argv[1]).predict([200]); print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", program, POLICY_FILE], capture_output=True, text=True, check=True)
    modules = set(process.stdout.split())
    assert "numpy" in modules
    assert modules.isdisjoint({"gymnasium", "jax", "cv2", "pydantic"})


@pytest.mark.parametrize("name", ["Peeking", "Noisy", "Averaged"])
def test_a_wrapper_that_needs_more_than_observations_is_refused_with_a_way_out(name):
    tested_policy = write_untrained_policy(settings_for({}, user_wrapper(name)))
    with refused_as("wrapper_not_includable", match=name):
        steeple.load_policy(POLICY_FILE)

    observation = np.float32([150, 1, 0])
    action, _ = steeple.load_policy(POLICY_FILE, wrapped=True).predict(observation)
    assert np.array_equal(action, tested_policy.predict(observation)[0])


@pytest.mark.slow
def test_such_a_wrapper_is_neither_deployed_nor_exported():
    write_untrained_policy(settings_for({}, user_wrapper("Peeking")))
    with refused_as("wrapper_not_includable", match="Peeking"):
        steeple.deploy(POLICY_FILE)
    with refused_as("wrapper_not_includable", match="Peeking"):
        steeple.export(POLICY_FILE, "model.onnx")


def test_an_onnx_models_state_keeps_what_float32_would_round_off():
    settings = settings_for({"args": {"seen": "precise"}}, SKIP, RESCALE_OBSERVATION)
    expected = actions_in_test(write_untrained_policy(settings), settings, 0)
    act = onnx_actor(steeple.load_policy(POLICY_FILE))
    np.testing.assert_allclose(actions_on_bare_env(act, settings, 0), expected, atol=1e-2)


def test_a_file_of_format_1_takes_wrapped_observations():
    tested_policy = write_untrained_policy(settings_for(OVEN, RESCALE_OBSERVATION, RESCALE_ACTION), in_format_1=True)
    action, _ = steeple.load_policy(POLICY_FILE).predict([0.5])
    assert action == tested_policy.predict([0.5])[0]


def test_wrapped_observations_are_refused_and_stray_ones_are_not():
    write_untrained_policy(settings_for(OVEN, RESCALE_OBSERVATION, RESCALE_ACTION))
    with warnings.catch_warnings(action="error"):
        policy = steeple.load_policy(POLICY_FILE)

    with steeple.deploy(POLICY_FILE) as deployment:
        for act in (predict_actor(policy), deployed_actor(deployment), onnx_actor(policy)):
            for stray_temperature in (95, 320, 20, 1000):
                (action,) = act([stray_temperature], None, True)
                assert 0 <= action <= 400
            # ONNX Runtime's errors have no common base but `Exception`.
            with pytest.raises(Exception, match="includes RescaleObservation, RescaleAction"):
                act([0.3], None, True)


def test_where_the_spaces_overlap_a_caller_is_warned_and_then_found_out():
    rescale = wrapper("RescaleObservation", min_obs=0.0, max_obs=0.05)
    write_untrained_policy(settings_for({"id": "MountainCar-v0"}, rescale))
    wrapped_observations = np.random.default_rng(0).uniform(0, 0.05, (40, 2))

    def actions_of(policy):
        return [policy.predict(observation)[0] for observation in wrapped_observations]

    with pytest.warns(WrappersIncludedWarning):
        policy = steeple.load_policy(POLICY_FILE)
    with refused_as("observation_already_wrapped"):
        actions_of(policy)

    # One observation that cannot be a wrapped one clears the caller, as does saying so when loading.
    with pytest.warns(WrappersIncludedWarning):
        policy = steeple.load_policy(POLICY_FILE)
    policy.predict([-0.5, 0])
    assert actions_of(policy) == actions_of(steeple.load_policy(POLICY_FILE, wrapped=False))


def test_wrappers_of_actions_alone_are_warned_of_when_the_policy_is_opened():
    write_untrained_policy(settings_for(OVEN, RESCALE_ACTION))
    with pytest.warns(WrappersIncludedWarning, match="RescaleAction"):
        steeple.load_policy(POLICY_FILE)
    with pytest.warns(WrappersIncludedWarning, match="RescaleAction"):
        steeple.deploy(POLICY_FILE).close()


def test_densities_and_values_are_in_the_bare_environments_units():
    tested_policy = write_untrained_policy(settings_for(OVEN, RESCALE_OBSERVATION, RESCALE_ACTION))
    policy = steeple.load_policy(POLICY_FILE)
    assert policy.value([250]) == pytest.approx(tested_policy.value([0.5]), abs=1e-5)
    # 400 degrees are spread over a width of 2, so the density is 200 times lower.
    expected_log_prob = tested_policy.log_prob([0.5], [0.5]) - np.log(200)
    assert policy.log_prob([250], [300]) == pytest.approx(expected_log_prob, abs=1e-4)


def test_a_discretized_action_has_a_probability_only_at_the_centre_of_a_bin():
    write_untrained_policy(settings_for(OVEN, RESCALE_OBSERVATION, wrapper("DiscretizeAction", bins=4)))
    policy = steeple.load_policy(POLICY_FILE)
    assert np.exp(policy.log_prob([[250]] * 4, [50, 150, 250, 350])) == pytest.approx(policy.probabilities([250]))
    with refused_as("invalid_action", match="350"):
        policy.log_prob([250], [100])


@pytest.mark.parametrize("damage", [{"kind": "exec"}, {"gain": [1, 2, 3]}, {"dtype": "no"}, {"more": 1}])
def test_a_file_with_a_damaged_step_is_refused(damage):
    write_untrained_policy(settings_for(OVEN, RESCALE_OBSERVATION))
    description = read_description(POLICY_FILE)
    del description["checksum"]
    description["wrapping"]["steps"][0] |= damage
    weights = safetensors.numpy.load_file(POLICY_FILE)
    POLICY_FILE.write_bytes(safetensors.numpy.save(weights, {"steeple": json.dumps(description)}))
    with refused_as("damaged_policy_file"):
        steeple.load_policy(POLICY_FILE)


def record_game_in_test(policy, settings):
    """Return the action, the screen and the info of each of the bare game's steps in a test episode."""
    steps = []
    with scoring_envs(settings) as envs:
        game = layers_of(envs.envs[0])[0]
        original_step = game.step

        def recording_step(action):
            result = original_step(action)
            screen, *_, info = result
            steps.append((action, screen, info))
            return result

        game.step = recording_step
        run_episodes(policy, envs, [0], sample=False)
    return zip(*steps, strict=True)


@pytest.mark.e2e
@pytest.mark.filterwarnings("ignore::steeple.policy.wrapped.WrappersIncludedWarning")
def test_a_game_is_played_on_its_own_frames_as_it_was_scored():
    settings = settings_for({"id": "ale_py:ALE/Breakout-v5", "atari": True, "max_episode_steps": 36})
    actions, screens, infos = record_game_in_test(write_untrained_policy(settings), settings)
    assert infos[-1]["lives"] < 5, "the episode should include the start of a second life"
    first_step = actions.index(FIRE) - 1  # The no-ops before the first FIRE are not the policy's.

    policy = steeple.load_policy(POLICY_FILE)
    act_in_onnx = onnx_actor(policy)
    state = None
    with steeple.deploy(POLICY_FILE) as deployment:
        for step in range(first_step, len(actions) - 1):
            screen = screens[step]
            info = infos[step]
            expected_action = actions[step + 1]
            if step > first_step:
                deployment.feedback(0, info=info)
            action, state = policy.predict(screen, state, info=info)
            assert action == expected_action
            assert act_in_onnx(screen, None, step == first_step, lives=np.array([info["lives"]])) == expected_action
            assert deployment.act(screen) == expected_action

    with refused_as("atari_frameskip", match="4 frames"):
        policy.predict(screen, state, info=info | {"frame_number": info["frame_number"] + 4})


@pytest.mark.slow
def test_gymnasiums_preprocessing_of_a_game_is_included():
    game = {"id": "ale_py:PongNoFrameskip-v4", "max_episode_steps": 80}
    write_untrained_policy(settings_for(game, wrapper("AtariPreprocessing")))
    pipeline = read_wrapping(POLICY_FILE)
    assert pipeline.obstacle is None
    assert pipeline.user_wrapper_references == []

    action, _ = steeple.load_policy(POLICY_FILE).predict(np.zeros((210, 160, 3), np.uint8))
    assert action in range(6)
