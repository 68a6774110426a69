"""Policies with random weights, of any architecture, for tests that need no training."""

import numpy as np
from gymnasium import spaces

from steeple.policy.custom_features import CustomFeatures
from steeple.policy.distributions import default_distribution
from steeple.policy.inputs import InputLayout, Normalizer
from steeple.policy.network import Network, custom_input_size
from steeple.policy.policy import Policy
from steeple.spaces.actions import create_action_codec
from steeple.spaces.conversion import action_leaf, observation_leaves
from steeple.spaces.images import ImageReading
from steeple.spaces.observations import ObservationEncoder

VECTOR = spaces.Box(-3, 3, (4,))
TORQUE = spaces.Box(np.float32([-2, 10, 0]), np.float32([2, 30, 0.1]))
NESTED_ACTIONS = spaces.Dict(
    arm=spaces.Tuple((spaces.Box(-2, 2, (2, 2)), spaces.Discrete(3, start=5))),
    count=spaces.Box(0, 9, (), np.int16),
    grip=spaces.Dict(lamps=spaces.MultiBinary(3), picks=spaces.MultiDiscrete([3, 2])),
)
_SMALL_NETWORK = {"policy_widths": (16, 8), "value_widths": (6,), "activation": "tanh", "image_features": 8}


def random_policy(
    observation_space=VECTOR,
    action_space=TORQUE,
    distribution=None,
    *,
    scale=True,
    cnn=True,
    normalize=False,
    masked=False,
    frames=1,
    thumbnail=None,
    memory=0,
    features=None,
    **network_fields,
):
    """The weights are large enough for the actions to vary with the observation."""
    rng = np.random.default_rng(0)
    action = action_leaf(action_space)
    observations = ObservationEncoder(observation_leaves(observation_space)[0], ImageReading(cnn, thumbnail))
    inputs = InputLayout(observations.size, observations.images, action.mask_size if masked else 0, frames, memory)
    network = Network(
        inputs,
        distribution=distribution or default_distribution(action),
        custom=CustomFeatures.measure("mine.py:Mine", features, custom_input_size(inputs)) if features else None,
        **_SMALL_NETWORK | network_fields,
    )

    weights = {}
    for name, shape in network.shapes.items():
        std = 1.2 / np.sqrt(np.prod(shape[:-1])) if len(shape) > 1 else 0.1
        weights[name] = rng.normal(0, std, shape).astype(np.float32)

    normalizer = None
    if normalize:
        mean = rng.uniform(-1, 1, frames * inputs.vector_size).astype(np.float32)
        normalizer = Normalizer(inputs, mean, scale=rng.uniform(0.3, 5, mean.shape).astype(np.float32))
    return Policy(observations, create_action_codec(action, scale), network, weights, normalizer, about={"seed": 3})
