"""Whatever its wrappers, spaces, masks, memory and kind of actions, a policy acts everywhere as it did in its test."""

import json
import threading
import urllib.request
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import uvicorn
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from tritonclient.utils import np_to_triton_dtype

import steeple
from steeple.releases.runtime.deployment import open_controller
from steeple.releases.server.app import InferenceApp
from steeple.releases.server.auth import TokenAuth
from steeple.releases.server.listener import UVICORN_OPTIONS, open_listener
from steeple.releases.server.served_model import ServedModel, ServedModels
from steeple.training.episodes.players import create_player

from helpers import wait_until
from inputs.wrapper_envs import ACTIONS, OBSERVATIONS, Anything
from wrapped_policies import (
    POLICY_FILE,
    actions_in_test,
    actions_on_bare_env,
    deployed_actor,
    named_tensors,
    onnx_actor,
    predict_actor,
    scoring_envs,
    settings_for,
    wrapper,
    write_untrained_policy,
)

pytestmark = [pytest.mark.e2e, pytest.mark.filterwarnings("ignore::UserWarning")]

NUM_SAMPLES = 100
SAMPLED_EPISODE_SEED = 7


def wrappers_that_fit(env):
    """Return entries of `env.wrappers` that can go around an environment. Some are repeated, to be drawn more often."""
    candidates = [
        wrapper("FrameStackObservation", stack_size=2),
        wrapper("FrameStackObservation", stack_size=3, padding_type="zero"),
        wrapper("DelayObservation", delay=2),
        wrapper("TimeAwareObservation", normalize_time=True),
        wrapper("FlattenObservation"),
        wrapper("RepeatAction", num_repeats=2),
        wrapper("ClipReward", max_reward=1),
    ]
    space = env.observation_space
    if isinstance(space, spaces.Dict):
        candidates.append(wrapper("FilterObservation", filter_keys=list(space)[-2:]))
    if isinstance(space, spaces.Tuple):
        candidates.append(wrapper("FilterObservation", filter_keys=[len(space) - 1, 0]))
    if not isinstance(space, spaces.Dict):
        candidates.append(wrapper("TimeAwareObservation", flatten=False))
    if isinstance(space, spaces.Box):
        candidates += wrappers_of_a_box_observation(space)

    if isinstance(env.action_space, spaces.Box) and env.action_space.is_bounded():
        candidates += [wrapper("RescaleAction", min_action=-1, max_action=1), wrapper("ClipAction")] * 2
        candidates += [wrapper("DiscretizeAction", bins=3, multidiscrete=flag) for flag in (False, True)]
    return [candidate for candidate in candidates if hasattr(gym.wrappers, candidate["id"])]


def wrappers_of_a_box_observation(space):
    candidates = [
        wrapper("MaxAndSkipObservation", skip=3),
        wrapper("DtypeObservation", dtype="float32"),
        wrapper("ReshapeObservation", shape=(1, space.low.size)),
    ]
    if space.dtype.kind == "f" and (space.low < space.high).all():
        candidates += [wrapper("RescaleObservation", min_obs=-1, max_obs=1)] * 3
    if space.low.size <= 4:
        candidates += [wrapper("DiscretizeObservation", bins=3, multidiscrete=flag) for flag in (False, True)]
    if space.dtype == np.uint8 and len(space.shape) == 3 and space.shape[-1] == 3:
        candidates += [wrapper("GrayscaleObservation", keep_dim=flag) for flag in (False, True)]
        candidates += [wrapper("ResizeObservation", shape=shape) for shape in ((8, 7), (16, 12))]
    return candidates


@st.composite
def experiments(draw):
    """Settings with any spaces, up to four of Gymnasium's wrappers, and any of the options that affect acting."""
    args = {"seen": draw(st.sampled_from(list(OBSERVATIONS))), "act": draw(st.sampled_from(["box", *ACTIONS]))}
    args["masked"] = args["act"] in ("discrete", "picks") and draw(st.booleans())

    env = gym.wrappers.TimeLimit(Anything(**args), 20)
    wrappers = []
    for _ in range(draw(st.sampled_from([2, 3, 4, 1, 0]))):
        entry = draw(st.sampled_from(wrappers_that_fit(env)))
        wrappers.append(entry)
        if isinstance(env.observation_space, spaces.Dict) and entry["id"] == "TimeAwareObservation":
            entry["args"]["dict_time_key"] = f"time{len(wrappers)}"
        env = getattr(gym.wrappers, entry["id"])(env, **entry["args"])

    return settings_for(
        {"args": args, "action_mask": args["masked"], "frame_stack": draw(st.sampled_from([1, 2]))},
        *wrappers,
        policy={"memory": "gru", "memory_size": 3} if draw(st.booleans()) else {},
        evaluate={"actions": draw(st.sampled_from(["greedy", "greedy", "sampled"]))},
    )


@pytest.fixture(scope="module")
def server():
    """The models of a real server, which can be exchanged while it runs, and the URL of the one called `policy`."""
    models = ServedModels()
    app = InferenceApp(models, TokenAuth("127.0.0.1"), max_body_bytes=2**24)
    uvicorn_server = uvicorn.Server(uvicorn.Config(app, **UVICORN_OPTIONS))
    with open_listener("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=uvicorn_server.run, args=([listener],))
        thread.start()
        wait_until(lambda: uvicorn_server.started)
        _, port = listener.getsockname()
        yield models, f"http://127.0.0.1:{port}/v2/models/policy/infer"
        uvicorn_server.should_exit = True
        thread.join()


def http_actor(url, policy):
    def as_input(name, tensor):
        datatype = np_to_triton_dtype(tensor.dtype)
        return {"name": name, "shape": tensor.shape, "datatype": datatype, "data": tensor.ravel().tolist()}

    def act(observation, mask, is_first):
        inputs = [as_input(name, tensor) for name, tensor in named_tensors(policy, observation, mask).items()]
        body = json.dumps({"inputs": inputs, "parameters": {"episode": "e", "sequence_start": is_first}})
        with urllib.request.urlopen(url, body.encode()) as reply:
            return np.reshape(json.load(reply)["outputs"][0]["data"], policy.actions.leaf.shape)

    return act


def first_actions_in_tests(policy, experiment):
    """Return what reaches the bare environment first, for one episode and many seeds of the sampling."""
    actions = []
    with scoring_envs(experiment) as envs:
        player = create_player(policy, envs, sample=True)
        for seed in range(NUM_SAMPLES):
            (frame,) = envs.reset([0], [SAMPLED_EPISODE_SEED])
            player.begin(0, seed, frame)
            envs.step(player.act(), [0])
            actions.append(envs.envs[0].unwrapped.taken[0].ravel())
    return np.array(actions)


def assert_same_actions(actors, tested_policy, experiment):
    for seed in (0, 1):
        expected = actions_in_test(tested_policy, experiment, seed)
        for name, act in actors.items():
            actions = actions_on_bare_env(act, experiment, seed)
            np.testing.assert_allclose(actions, expected, rtol=1e-4, atol=1e-3, err_msg=name)


def assert_same_distribution(actors, tested_policy, experiment):
    expected = first_actions_in_tests(tested_policy, experiment)
    observation, info = Anything(**experiment.env.args).reset(seed=SAMPLED_EPISODE_SEED)
    for name, act in actors.items():
        actions_on_bare_env(act, experiment, 0)  # The environment refuses an action outside its space.
        samples = [np.ravel(act(observation, info.get("action_mask"), True)) for _ in range(NUM_SAMPLES)]
        p_values = ks_2samp(np.array(samples, float).round(3), expected.round(3), method="asymp").pvalue
        assert p_values.min() > 1e-7, name


@settings(max_examples=settings().max_examples // 5)
@given(experiments())
def test_a_policy_acts_on_the_bare_environment_as_it_did_in_its_test(server, experiment):
    models, url = server
    tested_policy = write_untrained_policy(experiment)
    policy = steeple.load_policy(POLICY_FILE)
    with steeple.deploy(POLICY_FILE) as deployment, closing(open_controller(str(POLICY_FILE), None)) as controller:
        models["policy"] = ServedModel(controller)
        actors = {
            "load_policy": predict_actor(policy),
            "ONNX": onnx_actor(policy),
            "deploy": deployed_actor(deployment),
            "HTTP": http_actor(url, policy),
        }
        if experiment.evaluate.actions == "greedy":
            assert_same_actions(actors, tested_policy, experiment)
        else:
            assert_same_distribution(actors, tested_policy, experiment)
