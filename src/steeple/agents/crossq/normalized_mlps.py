"""The actor's or the critics' multi-layer perceptrons (MLPs), with a normalisation before each dense layer.

A `Network` knows nothing of these normalisations. So one `part` of it is learnt here as *parameters*, which are named
arrays: the fields of each `Layer`, stacked over the part's MLPs, and the part's other weights, such as a CNN's.
*Folding* turns those into the network's own weights, with the running statistics built in.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from steeple.agents.crossq.batch_renorm import (
    Layer,
    Moments,
    Renormalization,
    apply_in_training,
    center,
    dense,
    fold,
    unfold,
)
from steeple.agents.learning.products import materialize
from steeple.agents.learning.train_state import BlockLayout, TrainState
from steeple.policy.layers import ACTIVATIONS, Weights
from steeple.policy.network import Network, NetworkPart

_ADAM = optax.scale_by_adam(b1=0.5)
"""The paper's optimiser, whose momentum is shorter than the usual 0.9."""


class NormalizationSettings(NamedTuple):
    """The settings that all normalisations share."""

    momentum: float
    eps: float
    warmup_steps: float


class TrainingPass(NamedTuple):
    """What the MLPs made of a minibatch."""

    outputs: jax.Array
    """`[MLPs, rows, outputs]`"""
    last_hidden: jax.Array
    """`[MLPs, rows, features]`: the input of the last layer, before it was normalised."""
    moments: list[Moments]
    """The statistics of each layer's input."""


class NormalizedState(NamedTuple):
    """One part of a network with its normalisations. Checkpoints rely on the order of these fields."""

    train_state: TrainState
    """The parameters, as blocks."""
    running: list[Moments]
    """The running statistics of each layer's input."""

    @classmethod
    def create(cls, network: Network, part: NetworkPart, weights: Weights) -> Self:
        """Return the state before the first step. It is made in NumPy, so nothing compiles."""
        layout = _parameter_layout(network, part)
        layers = []
        running = []
        for weight, bias in layout.stack(np, weights):
            zeros = np.zeros(weight.shape[:2], np.float32)
            ones = np.ones(weight.shape[:2], np.float32)
            layers.append(Layer(gain=ones, shift=zeros, weight=weight, bias=bias))
            running.append(Moments(mean=zeros, variance=ones))
        return cls(TrainState.create(layout.blocks.join(np, {**weights, **_name_layers(layers)})), running)


class NormalizedMLPs(NamedTuple):
    """One part of a network in a given state, inside compiled code."""

    network: Network
    part: NetworkPart
    state: NormalizedState
    settings: NormalizationSettings

    @property
    def num_steps(self) -> jax.Array:
        """How many gradient steps this part has taken."""
        return self.state.train_state.num_steps

    def run_in_training(self, parameters: Weights, inputs: jax.Array) -> TrainingPass:
        """Run every MLP on `[rows, features]` inputs, which each layer normalises by their own statistics."""
        is_warm = self.num_steps > self.settings.warmup_steps
        x = self._as_activations(inputs)
        all_moments = []
        for depth, running in enumerate(self.state.running):
            hidden = self._activate(x) if depth else x
            renorm = Renormalization(running, is_warm, self.settings.eps)
            x, moments = apply_in_training(_layer_at(parameters, depth), hidden, renorm)
            all_moments.append(moments)
        return TrainingPass(x.mT, hidden.mT, all_moments)

    def take_step(
        self, loss: Callable[[Weights], tuple[jax.Array, tuple[list[Moments], Any]]], learning_rate: float
    ) -> tuple["NormalizedMLPs", jax.Array, Any]:
        """Take a gradient step, and move the running statistics towards those of the minibatch.

        `loss` takes the parameters, and returns its value and then a pair: the minibatch's moments, and anything else.
        This returns the MLPs after the step, the norm of the gradient, and that other thing.
        """
        gradient, (moments, auxiliary) = jax.grad(loss, has_aux=True)(self._parameters)
        blocks = self._layout.blocks.join(jnp, gradient)
        train_state, norm = self.state.train_state.apply_gradients(blocks, learning_rate, optimizer=_ADAM)
        momentum = self.settings.momentum
        running = jax.tree.map(lambda old, new: old + momentum * (new - old), self.state.running, moments)
        return self._replace(state=NormalizedState(train_state, running)), norm, auxiliary

    def folded_weights(self) -> dict[str, Any]:
        """Return the weights with which the plain network computes what this part does with its running statistics."""
        parameters = self._parameters
        weights = {name: parameters[name] for name in self._layout.other_names}
        for depth, running in enumerate(self.state.running):
            weight, bias = fold(_layer_at(parameters, depth), running, self.settings.eps)
            for mlp_index, (weight_name, bias_name) in enumerate(self._layout.names_by_depth[depth]):
                weights[weight_name] = weight[mlp_index]
                weights[bias_name] = bias[mlp_index]
        return weights

    def unfolded_from(self, weights: Weights, inputs: jax.Array) -> NormalizedState:
        """Return a state that has the statistics of these inputs, and computes what the network does with `weights`."""
        x = self._as_activations(inputs)
        layers = []
        running = []
        for depth, (weight, bias) in enumerate(self._layout.stack(jnp, weights)):
            hidden = self._activate(x) if depth else x
            _, moments = center(hidden)
            layers.append(unfold(weight, bias, moments, self.settings.eps))
            running.append(moments)
            x = dense(weight, bias, hidden)
        blocks = self._layout.blocks.join(jnp, {**weights, **_name_layers(layers)})
        return NormalizedState(self.state.train_state._replace(blocks=blocks), running)

    @property
    def _layout(self) -> "_ParameterLayout":
        return _parameter_layout(self.network, self.part)

    @property
    def _parameters(self) -> Weights:
        return self._layout.blocks.by_name(self.state.train_state.blocks)

    def _activate(self, x: jax.Array) -> jax.Array:
        activated: jax.Array = ACTIVATIONS[self.network.activation](jnp, x)
        return activated

    def _as_activations(self, inputs: jax.Array) -> jax.Array:
        """Turn `[rows, features]` inputs into a `[features, rows]` copy for each MLP."""
        num_mlps = len(self._layout.names_by_depth[0])
        activations: jax.Array = materialize(jnp.tile(inputs.T, (num_mlps, 1, 1)))
        return activations


class _ParameterLayout:
    """Says which of a network's weights the parameters of one part stand for, and where they lie among blocks."""

    def __init__(self, network: Network, part: NetworkPart) -> None:
        mlp_names = ["policy"] if part == "policy" else network.critic_names
        self.names_by_depth = list(zip(*(network.mlp_layers[name] for name in mlp_names), strict=True))
        """For each layer, the names of its weight and its bias in each MLP."""
        self.other_names = [name for name in network.weight_names(part) if name.split(".")[0] not in mlp_names]

        layer_shapes = []
        for (weight_name, _), *_ in self.names_by_depth:
            num_inputs, num_outputs = network.shapes[weight_name]
            inputs = (len(mlp_names), num_inputs)
            outputs = (len(mlp_names), num_outputs)
            layer_shapes.append(Layer(gain=inputs, shift=inputs, weight=(*inputs, num_outputs), bias=outputs))
        shapes = _name_layers(layer_shapes) | {name: network.shapes[name] for name in self.other_names}
        # In order of size, all of the small arrays share one block.
        self.blocks = BlockLayout(dict(sorted(shapes.items(), key=lambda item: math.prod(item[1]))))

    def stack(self, xp: Any, weights: Weights) -> list[tuple[Any, Any]]:
        """Return each layer's weight and bias, stacked over the MLPs."""
        return [
            (xp.stack([weights[name] for name, _ in names]), xp.stack([weights[name] for _, name in names]))
            for names in self.names_by_depth
        ]


_parameter_layout = cache(_ParameterLayout)


def _name_layers(layers: list[Layer]) -> dict[str, Any]:
    """Return the fields of the layers as parameters."""
    return {f"{depth}.{field}": value for depth, layer in enumerate(layers) for field, value in layer._asdict().items()}


def _layer_at(parameters: Weights, depth: int) -> Layer:
    return Layer(*(parameters[f"{depth}.{field}"] for field in Layer._fields))
