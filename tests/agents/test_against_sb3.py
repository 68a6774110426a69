"""One update, from the same weights and the same experience, beside the real Stable-Baselines3."""

import inspect

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

from steeple.agents.ppo import learner
from steeple.agents.ppo.settings import PPOSettings
from steeple.agents.protocol import Rollout
from steeple.policy.distributions import distribution_for
from steeple.policy.network import Network
from steeple.spaces.describe import action_leaf

ENVS, STEPS, INPUTS = 4, 24, 5
ACTIVATIONS = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU, "elu": torch.nn.ELU, "leaky_relu": torch.nn.LeakyReLU}


class Noise(gym.Env):
    """Random observations and rewards, with both kinds of ending. Notes each step."""

    observation_space = gym.spaces.Box(-9, 9, (INPUTS,))

    def __init__(self, action_space):
        self.action_space, self.steps = action_space, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(size=INPUTS).astype(np.float32), {}

    def step(self, action):
        luck = self.np_random.random()
        self.steps.append((self.reset()[0], self.np_random.normal(), luck < 0.1, luck > 0.85))
        return *self.steps[-1], {}


def weights_of(model):
    policy, weights = model.policy, {}
    for part, layers in (
        ("policy", [*policy.mlp_extractor.policy_net[::2], policy.action_net]),
        ("value", [*policy.mlp_extractor.value_net[::2], policy.value_net]),
    ):
        for i, layer in enumerate(layers):
            weights |= {f"{part}.{i}.weight": layer.weight.T, f"{part}.{i}.bias": layer.bias}
    weights["log_std"] = getattr(policy, "log_std", torch.zeros(0))
    return {name: tensor.detach().numpy().copy() for name, tensor in weights.items()}


def collect(model):
    """Let SB3 fill its buffer, and return the same experience in our form."""
    _, callback = model._setup_learn(ENVS * STEPS)
    model.collect_rollouts(model.env, callback, model.rollout_buffer, STEPS)
    notes = [env.unwrapped.steps for env in model.env.envs]
    reached, reward, terminated, truncated = (
        np.array([[noted[t][part] for noted in notes] for t in range(STEPS)]) for part in range(4)
    )
    assert terminated.any()
    assert truncated.any()
    buffer = model.rollout_buffer
    acted = (buffer.observations.copy(), buffer.actions.copy(), buffer.log_probs.copy())
    return Rollout(*acted, reward, terminated, truncated, reached[truncated], model._last_obs)


class Shuffles:
    """Gives both libraries the same minibatches. SB3 numbers its steps by environment, and we by time."""

    def __init__(self, epochs):
        self.ours = np.array([np.random.default_rng(i).permutation(ENVS * STEPS) for i in range(epochs)])
        self.theirs = iter(self.ours % ENVS * STEPS + self.ours // ENVS)

    def permuted(self, *args, **kwargs):
        return self.ours


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
@pytest.mark.parametrize(
    ("action_space", "activation", "changes"),
    [
        (gym.spaces.Discrete(3), "tanh", {}),
        (gym.spaces.Box(-1, 1, (2,)), "tanh", {}),
        (gym.spaces.MultiDiscrete([2, 3]), "relu", {"batch_size": 40}),
        (gym.spaces.MultiBinary(3), "elu", {"batch_size": 95}),
        (gym.spaces.Discrete(3), "leaky_relu", {"clip_range_vf": 0.05, "normalize_advantage": False}),
        (gym.spaces.Box(-1, 1, (2,)), "tanh", {"target_kl": 0.0005, "max_grad_norm": 50, "vf_coef": 0.9}),
    ],
    ids=["discrete", "continuous", "ragged_batches", "batch_of_one", "value_clipping", "early_stop"],
)
def test_one_update_agrees(action_space, activation, changes, monkeypatch):
    given = {"n_steps": STEPS, "batch_size": 32, "n_epochs": 5, "learning_rate": 3e-3, "ent_coef": 0.02, "gamma": 0.9}
    given |= {"clip_range": 0.05} | changes
    shape = {"net_arch": {"pi": [16, 8], "vf": [12]}, "activation_fn": ACTIVATIONS[activation]}
    envs = make_vec_env(Noise, ENVS, env_kwargs={"action_space": action_space})
    model = sb3.PPO("MlpPolicy", envs, policy_kwargs=shape, seed=0, device="cpu", **given)
    model.set_logger(Logger(None, []))
    network = Network(INPUTS, (16, 8), (12,), activation, distribution_for(action_leaf(action_space)))
    before, rollout = network.flatten(np, weights_of(model)), collect(model)

    settings, shuffles = PPOSettings(**given), Shuffles(given["n_epochs"])
    state, progress = learner.update(settings, network, learner.init(settings, network, before), rollout, 1, shuffles)
    monkeypatch.setattr(np.random, "permutation", lambda _: next(shuffles.theirs))
    model.train()

    theirs, logged = network.flatten(np, weights_of(model)), model.logger.name_to_value
    assert np.abs(theirs - before).max() > 5e-3
    np.testing.assert_allclose(state.weights, theirs, atol=5e-6, rtol=0)
    assert progress.gradient_updates == next(iter(model.policy.optimizer.state.values()))["step"]
    planned = given["n_epochs"] * -(-ENVS * STEPS // given["batch_size"])
    assert (progress.gradient_updates < planned) == ("target_kl" in changes)
    assert logged["train/clip_fraction"] > 0
    assert progress.metrics["clip_fraction"] == pytest.approx(logged["train/clip_fraction"], abs=1e-5)
    assert progress.metrics["value_loss"] == pytest.approx(logged["train/value_loss"], rel=1e-4)
    assert progress.metrics["entropy"] == pytest.approx(-logged["train/entropy_loss"], rel=1e-4)


def test_the_defaults_are_sb3s():
    theirs = inspect.signature(sb3.PPO).parameters
    ours = {name: value for name, value in PPOSettings() if name != "algorithm" and not name.endswith("_schedule")}
    assert ours == {name: theirs[name].default for name in ours}
