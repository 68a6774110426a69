"""An agent's networks, written once for NumPy, JAX and ONNX. `xp` is `numpy`, `jax.numpy`, or ONNX's stand-in.

An *input row* is one flat array with the latest observations, the action mask and the *memory*, which is a GRU's
hidden state. Rows become *features* through the layers that the policy and the critics share: a CNN for each image or
the user's own network, and then the GRU. The policy and each critic then have a multi-layer perceptron (MLP).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from steeple.policy.custom_features import CUSTOM_WEIGHT_PREFIX, CustomFeatures
from steeple.policy.distributions import MASKED, Distribution, StateDependent, count_free_log_stds
from steeple.policy.inputs import InputLayout, InputParts
from steeple.policy.layers import (
    ACTIVATIONS,
    Weights,
    conv_layers_for,
    convolve,
    fold_frame_differences,
    gru,
    initialize_layer,
    output_side,
    pad_images,
    padding_margins,
)
from steeple.spaces.layout import Array

CriticKind = Literal["state", "action", "outputs", "dueling", "none"]
"""How a network estimates values.

- `state`: an MLP of the features gives V(s).
- `action`: MLPs of the features and an action give Q(s, a).
- `outputs`: the policy's outputs are the Q-values, as in DQN.
- `dueling`: the Q-values are the policy's centred outputs plus V(s) (Wang et al., arXiv:1511.06581).
- `none`: the network has no critic.
"""
NetworkPart = Literal["all", "policy", "critic"]
"""A subset of the weights. The layers that are shared count as the critic's."""

_Shapes = dict[str, tuple[int, ...]]
_POLICY_OUTPUT_GAIN = 0.01
_UPDATE_GATE_BIAS = 2
"""The GRU's update gate starts with this added bias. A memory that halved at every step would keep too little."""


class Features(NamedTuple):
    """The output of the shared layers, which the policy and the critics read."""

    values: Any
    """`[rows, features]`"""
    mask: Any = None
    """`[rows, options]`, positive for each legal action, or None without action masks."""
    memory: Any = None
    """`[rows, memory_size]`, or None without a GRU."""

    def with_memory(self, xp: Any, memory: Any) -> "Features":
        """Return the features after a step of the GRU, whose new `memory` is also appended to the values."""
        return Features(xp.concatenate([self.values, memory], axis=1), self.mask, memory)


@dataclass(frozen=True)
class Network:
    """The architecture of a policy and its critics, without weights. Equal networks share compiled code.

    Weights travel as one flat float32 vector, in which the policy's own layers come first.
    """

    inputs: InputLayout
    policy_widths: tuple[int, ...]
    value_widths: tuple[int, ...]
    activation: str
    distribution: Distribution
    critic: CriticKind = "state"
    critics: int = 1
    """The number of critics."""
    image_features: int = 512
    """The width of the dense layer in which each CNN ends."""
    custom: CustomFeatures | None = None
    """The user's feature network, which replaces the CNNs."""
    differences: float = 0.0
    """If not zero, the CNN reads the newest frame and this many times each change from one frame to the next."""
    pooling: bool = False
    """Whether the CNN's dense layer also reads the global maximum of each filter of the earlier convolutions."""
    padding: bool = False
    """Whether images are padded with zeros, below and to the right, to a size of which the CNN reads every pixel."""

    # The forward pass

    def features(self, xp: Any, weights: Weights, rows: Any) -> Features:
        """Run the shared layers on `[rows, inputs]` input rows. A GRU takes one step from each row's memory."""
        if self.inputs.is_plain and not self.custom:
            return Features(rows)
        return self.advance_memory(xp, weights, self.encode(xp, weights, self.inputs.split(rows)))

    def encode(self, xp: Any, weights: Weights, parts: InputParts, convolve: Callable[..., Any] = convolve) -> Features:
        """Run the shared layers that come before the memory, with this way to `convolve`."""
        encoded = [parts.vector] if self.inputs.vector_size else []
        for index, (pixels, image) in enumerate(zip(parts.images, self.inputs.images, strict=True)):
            if self.custom:
                encoded.append(_flatten_rows(pixels) * np.float32(image.scale))
            else:
                feature_maps = self.run_cnn(xp, weights, index, pixels, convolve=convolve)
                dense = xp.dot(feature_maps, weights[f"cnn{index}.dense.weight"]) + weights[f"cnn{index}.dense.bias"]
                encoded.append(ACTIVATIONS["relu"](xp, dense))

        values = xp.concatenate(encoded, axis=1) if parts.images else parts.vector
        if self.custom:
            values = self.custom(xp, weights, values)
        return Features(values, parts.mask, parts.memory)

    def run_cnn(
        self, xp: Any, weights: Weights, image_index: int, x: Any, *, convolve: Callable[..., Any] = convolve
    ) -> Any:
        """Put one of the images through its convolutions, and return their flattened output."""
        image = self.inputs.images[image_index]
        if any(self.margins[image_index]):
            x = pad_images(xp, x, *self.margins[image_index])

        pooled = []
        for depth, layer in enumerate(conv_layers_for(image)):
            kernel = weights[f"cnn{image_index}.{depth}.weight"]
            bias = weights[f"cnn{image_index}.{depth}.bias"]
            if depth == 0:
                # Differencing and scaling are linear, so they are done to the kernel, which is smaller than the pixels.
                if self.differences:
                    kernel, bias = fold_frame_differences(xp, kernel, bias, self.inputs.num_frames, self.differences)
                kernel = kernel * np.float32(image.scale)
            elif self.pooling:
                pooled.append(x.reshape(len(x), math.prod(x.shape[1:3]), x.shape[3]).max(axis=1))
            x = ACTIVATIONS["relu"](xp, convolve(xp, x, kernel, layer.stride) + bias)
        return xp.concatenate([_flatten_rows(x), *pooled], axis=1) if pooled else _flatten_rows(x)

    def advance_memory(self, xp: Any, weights: Weights, encoded: Features) -> Features:
        """Take one step of the GRU, if there is one, on what `encode` returned."""
        if not self.inputs.memory_size:
            return encoded
        return encoded.with_memory(xp, gru(xp, weights, encoded.values, encoded.memory))

    def outputs(self, xp: Any, weights: Weights, features: Features, detach: Callable[[Any], Any] | None = None) -> Any:
        """Return the `[rows, outputs]` parameters of the action distribution, with `MASKED` for each illegal action.

        `detach` stops a gradient. With state-dependent exploration (gSDE), it keeps the noise's standard deviation
        from training the hidden layers that it depends on.
        """
        if self._sde:
            latent = self._hidden_layers(xp, weights, "policy", features.values)
            weight_name, bias_name = self.mlp_layers["policy"][-1]
            mean = latent.dot(weights[weight_name]) + weights[bias_name]
            return self._sde.build_outputs(xp, mean, detach(latent) if detach else latent, weights["log_std"])

        outputs = self._mlp(xp, weights, "policy", features.values)
        if self.critic == "dueling":
            outputs += self._mlp(xp, weights, "value", features.values) - outputs.mean(axis=1, keepdims=True)
        return outputs if features.mask is None else _apply_mask(xp, outputs, features.mask)

    def value(self, xp: Any, weights: Weights, features: Features) -> Any:
        """Return each row's state value. For a network of Q-values, that is the greedy action's Q-value."""
        if self.critic == "state":
            return self._mlp(xp, weights, "value", features.values)[:, 0]
        outputs = self.outputs(xp, weights, features)
        if self.critic == "action":
            return self.action_values(xp, weights, features, self.distribution.choose(outputs, None)).min(axis=0)
        return outputs.max(axis=1)

    def action_values(
        self, xp: Any, weights: Weights, features: Features, raw_action: Any, *, num_critics: int | None = None
    ) -> Any:
        """Return the `[critics, rows]` values of these actions, by every critic or the first `num_critics`."""
        x = xp.concatenate([features.values, raw_action], axis=1)
        return xp.stack([self._mlp(xp, weights, name, x)[:, 0] for name in self.critic_names[:num_critics]])

    def _mlp(self, xp: Any, weights: Weights, mlp_name: str, x: Any) -> Any:
        """Run one of the MLPs, such as `policy` or `value`."""
        weight_name, bias_name = self.mlp_layers[mlp_name][-1]
        return xp.dot(self._hidden_layers(xp, weights, mlp_name, x), weights[weight_name]) + weights[bias_name]

    def _hidden_layers(self, xp: Any, weights: Weights, mlp_name: str, x: Any) -> Any:
        """Run one of the MLPs up to its last hidden layer."""
        activate = ACTIVATIONS[self.activation]
        for weight_name, bias_name in self.mlp_layers[mlp_name][:-1]:
            x = activate(xp, xp.dot(x, weights[weight_name]) + weights[bias_name])
        return x

    # The weights

    def initial_weights(self, rng: np.random.Generator, *, orthogonal: bool, log_std: float) -> Array:
        """Draw a flat vector of weights as Stable-Baselines3 does, with or without its `ortho_init`."""
        weights = {"log_std": np.full(self.shapes["log_std"], log_std)}
        for name, shape in self.shapes.items():
            if name.endswith(".weight") and not name.startswith(CUSTOM_WEIGHT_PREFIX):
                gain = self._orthogonal_gain(name) if orthogonal else None
                bias_name = name.removesuffix(".weight") + ".bias"
                weights[name], weights[bias_name] = initialize_layer(rng, shape, gain)

        memory_size = self.inputs.memory_size
        if memory_size:
            weights["gru.input.bias"][memory_size : 2 * memory_size] += _UPDATE_GATE_BIAS
        if self.custom:
            weights |= self.custom.initial_weights(rng, custom_input_size(self.inputs))
        return np.asarray(self.flatten(np, weights))

    def flatten(self, xp: Any, weights: Weights) -> Any:
        """Join named weights into one flat float32 vector."""
        return xp.concatenate([weights[name].ravel() for name in self._spans], dtype=np.float32)

    def unflatten(self, flat: Any) -> dict[str, Any]:
        """Return the named weights in a flat vector. In NumPy they are views."""
        return {name: flat[span].reshape(self.shapes[name]) for name, span in self._spans.items()}

    def weight_names(self, part: NetworkPart) -> list[str]:
        """Return the names of one part's weights, in the order of the flat vector."""
        if part == "all":
            return list(self.shapes)
        policy_prefixes = ("policy.", "log_std") if self._sde else ("policy.",)
        policy_names = [name for name in self.shapes if name.startswith(policy_prefixes)]
        return policy_names if part == "policy" else [name for name in self.shapes if name not in policy_names]

    @cached_property
    def shapes(self) -> _Shapes:
        """Every weight's name and shape, in the order of the flat vector. Stored files rely on both."""
        shared_layers, feature_size = self._shared_layer_shapes()
        policy_outputs = self._sde.size if self._sde else self.distribution.outputs
        critic_inputs = feature_size + self.distribution.size if self.critic == "action" else feature_size
        mlp_sizes = {"policy": (feature_size, *self.policy_widths, policy_outputs)}
        mlp_sizes |= dict.fromkeys(self.critic_names, (critic_inputs, *self.value_widths, 1))

        layers: _Shapes = {}
        for mlp_name, sizes in mlp_sizes.items():
            layers |= {f"{mlp_name}.{depth}": shape for depth, shape in enumerate(pairwise(sizes))}

        # gSDE's `log_std` comes first, because it belongs to the policy's part. Any other follows the layers.
        shapes: _Shapes = {"log_std": (self._sde.latent, self._sde.size)} if self._sde else {}
        for name, shape in (layers | shared_layers).items():
            shapes[f"{name}.weight"] = shape
            shapes[f"{name}.bias"] = shape[-1:]
        if not self._sde:
            shapes["log_std"] = (count_free_log_stds(self.distribution),)
        if self.custom:
            shapes.update(self.custom.shapes)
        return shapes

    @cached_property
    def size(self) -> int:
        """The number of weights."""
        return sum(math.prod(shape) for shape in self.shapes.values())

    @cached_property
    def margins(self) -> tuple[tuple[int, int], ...]:
        """For each image, the rows and the columns that padding adds."""
        return tuple(padding_margins(image) if self.padding else (0, 0) for image in self.inputs.images)

    def feature_map_shape(self, image_index: int) -> tuple[int, ...]:
        """Return the height, width and channels of the last convolution's output, for one of the images."""
        image = self.inputs.images[image_index]
        below, right = self.margins[image_index]
        layers = conv_layers_for(image)
        return output_side(image.height + below, layers), output_side(image.width + right, layers), layers[-1].filters

    def _shared_layer_shapes(self) -> tuple[_Shapes, int]:
        """Return the weight shapes of the CNNs and the GRU by layer, and the number of features that come out."""
        inputs = self.inputs
        layers: _Shapes = {}
        if self.custom:
            feature_size = self.custom.size
        else:
            feature_size = inputs.num_frames * inputs.vector_size + len(inputs.images) * self.image_features
            for image_index in range(len(inputs.images)):
                layers |= self._cnn_layer_shapes(image_index)

        if inputs.memory_size:
            layers["gru.input"] = (feature_size, 3 * inputs.memory_size)
            layers["gru.memory"] = (inputs.memory_size, 3 * inputs.memory_size)
        return layers, feature_size + inputs.memory_size

    def _cnn_layer_shapes(self, image_index: int) -> _Shapes:
        """Return the weight shapes of one image's convolutions and of its dense layer."""
        image = self.inputs.images[image_index]
        conv_layers = conv_layers_for(image)
        shapes: _Shapes = {}
        channels = self.inputs.num_frames * image.channels
        for depth, layer in enumerate(conv_layers):
            shapes[f"cnn{image_index}.{depth}"] = (layer.kernel_size, layer.kernel_size, channels, layer.filters)
            channels = layer.filters

        num_pooled = sum(layer.filters for layer in conv_layers[:-1]) if self.pooling else 0
        dense_inputs = math.prod(self.feature_map_shape(image_index)) + num_pooled
        shapes[f"cnn{image_index}.dense"] = (dense_inputs, self.image_features)
        return shapes

    def _orthogonal_gain(self, weight_name: str) -> float:
        """Return the gain of a weight's orthogonal initialisation, as Stable-Baselines3 chooses it."""
        last_weights = {mlp_name: layers[-1][0] for mlp_name, layers in self.mlp_layers.items()}
        if weight_name == last_weights["policy"]:
            return _POLICY_OUTPUT_GAIN
        if weight_name in last_weights.values() or weight_name.startswith("gru."):
            return 1.0
        return math.sqrt(2)

    @cached_property
    def _sde(self) -> StateDependent | None:
        """The action distribution if it uses state-dependent exploration, and otherwise None."""
        return self.distribution if isinstance(self.distribution, StateDependent) else None

    @cached_property
    def critic_names(self) -> list[str]:
        """The names of the critics' MLPs: `value`, `value2` and so on."""
        if self.critic in ("outputs", "none"):
            return []
        return ["value", *(f"value{number}" for number in range(2, self.critics + 1))]

    @cached_property
    def mlp_layers(self) -> dict[str, list[tuple[str, str]]]:
        """For each MLP, the names of each layer's weight and bias. Formatting them at every step would be slow."""
        widths = {"policy": self.policy_widths} | dict.fromkeys(self.critic_names, self.value_widths)
        return {
            name: [(f"{name}.{depth}.weight", f"{name}.{depth}.bias") for depth in range(len(hidden) + 1)]
            for name, hidden in widths.items()
        }

    @cached_property
    def _spans(self) -> dict[str, slice]:
        """Where each weight lies in the flat vector."""
        spans = {}
        start = 0
        for name, shape in self.shapes.items():
            spans[name] = slice(start, start + math.prod(shape))
            start += math.prod(shape)
        return spans


def needs_padding(inputs: InputLayout) -> bool:
    """Return whether the built-in CNN would leave part of an image unread without padding."""
    return any(any(padding_margins(image)) for image in inputs.images)


def widen_weights_for_padding(network: Network, weights: Weights) -> Weights:
    """Convert the weights of a network without padding into those of the same network with it.

    The positions that padding adds to each feature map get zero weights, so they count only once they are learnt.
    """
    padded_network = replace(network, padding=True)
    widened = dict(weights)
    for image_index in range(len(network.inputs.images)):
        name = f"cnn{image_index}.dense.weight"
        height, width, channels = network.feature_map_shape(image_index)
        from_feature_map, from_pooling = np.split(weights[name], [height * width * channels])
        wider = np.zeros((*padded_network.feature_map_shape(image_index), network.image_features), np.float32)
        wider[:height, :width] = from_feature_map.reshape(height, width, channels, -1)
        widened[name] = np.concatenate([wider.reshape(-1, network.image_features), from_pooling])
    return widened


def custom_input_size(inputs: InputLayout) -> int:
    """Return how many numbers a user's feature network is given: all frames' vectors, and then each image."""
    return inputs.num_frames * (inputs.vector_size + sum(image.size for image in inputs.images))


def _apply_mask(xp: Any, outputs: Any, mask: Any) -> Any:
    """Put `MASKED` in the place of each illegal option. Outputs beyond the mask are for other kinds of action."""
    num_options = mask.shape[1]
    if num_options == outputs.shape[1]:
        return xp.where(mask > 0, outputs, MASKED)
    return xp.concatenate([xp.where(mask > 0, outputs[:, :num_options], MASKED), outputs[:, num_options:]], axis=1)


def _flatten_rows(x: Any) -> Any:
    return x.reshape(len(x), math.prod(x.shape[1:]))
