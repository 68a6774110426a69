"""Our layers beside PyTorch's, and their compiled forms beside the NumPy ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from steeple.agents.learning.compiled import encode_rows, encode_sequences
from steeple.agents.learning.convolutions import fastest_convolve, native_convolve
from steeple.agents.learning.winograd import share_of_multiplications, winograd_convolve
from steeple.policy.distributions import Categorical
from steeple.policy.inputs import InputLayout
from steeple.policy.layers import convolve, gru
from steeple.policy.network import Network
from steeple.spaces.images import ImageLayout

from random_policies import random_policy

pytestmark = pytest.mark.slow


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def grey_image(height, width):
    return ImageLayout(1, height, width, 1, packed=True, scale=1 / 255)


@pytest.mark.parametrize(("size", "stride"), [(8, 4), (4, 2), (3, 1)])
@pytest.mark.parametrize(
    ("xp", "function"), [(np, convolve), (jnp, convolve), (jnp, native_convolve)], ids=["numpy", "jax", "gpu"]
)
def test_a_convolution_is_pytorchs(size, stride, xp, function, rng):
    x = rng.standard_normal((2, 19, 22, 3), np.float32)
    kernel = rng.standard_normal((size, size, 3, 5), np.float32)
    if xp is jnp:
        function = jax.jit(function, static_argnums=(0, 3))

    torch_x = torch.tensor(x).permute(0, 3, 1, 2)
    expected = torch.conv2d(torch_x, torch.tensor(kernel).permute(3, 2, 0, 1), stride=stride).permute(0, 2, 3, 1)
    np.testing.assert_allclose(function(xp, x, kernel, stride), expected, atol=1e-4)


def by_winograd(xp, x, kernel, stride):
    return winograd_convolve(x, kernel)


@pytest.mark.parametrize(
    ("function", "shape", "size", "stride", "dtype"),
    [
        (by_winograd, (3, 9, 14, 4), 3, 1, np.float32),
        (by_winograd, (3, 10, 2, 4), 2, 1, np.float32),
        (fastest_convolve, (32, 20, 20, 32), 4, 2, np.float32),
        (fastest_convolve, (11, 84, 84, 4), 8, 4, np.uint8),
        (fastest_convolve, (19, 20, 21, 64), 3, 1, np.float32),
    ],
    ids=["uneven_tiles", "one_output_across", "winograd_with_a_stride", "bytes", "padded_chunks"],
)
def test_a_fast_convolution_and_its_gradients_are_xlas_own(function, shape, size, stride, dtype, rng):
    x = rng.integers(256, size=shape).astype(dtype)
    kernel = rng.standard_normal((size, size, shape[3], 32), np.float32)

    def output_and_gradients(convolution):
        output, backward = jax.vjp(lambda x, kernel: convolution(jnp, x, kernel, stride), x, kernel)
        x_gradient, kernel_gradient = backward(np.random.default_rng(1).standard_normal(output.shape, np.float32))
        return [output, kernel_gradient] if dtype == np.uint8 else [output, kernel_gradient, x_gradient]

    results = (jax.jit(output_and_gradients, static_argnums=0)(each) for each in (function, native_convolve))
    for got, expected in zip(*results, strict=True):
        np.testing.assert_allclose(got, expected, atol=5e-5 * np.abs(expected).max())


def test_winograds_method_saves_multiplications_only_with_many_channels():
    assert share_of_multiplications((9, 9, 64), (3, 3, 64, 64)) < 0.5
    assert share_of_multiplications((84, 84, 1), (3, 3, 1, 8)) > 1


def test_the_gru_is_pytorchs(rng):
    cell = torch.nn.GRUCell(3, 4).requires_grad_(False)
    weights = {
        "gru.input.weight": cell.weight_ih.numpy().T,
        "gru.input.bias": cell.bias_ih.numpy(),
        "gru.memory.weight": cell.weight_hh.numpy().T,
        "gru.memory.bias": cell.bias_hh.numpy(),
    }
    x = rng.standard_normal((2, 3), np.float32)
    memory = rng.standard_normal((2, 4), np.float32)
    np.testing.assert_allclose(gru(np, weights, x, memory), cell(torch.tensor(x), torch.tensor(memory)), atol=1e-6)


def test_the_cpus_and_the_gpus_convolutional_networks_agree_with_numpy_and_in_their_gradients(rng):
    inputs = InputLayout(0, (grey_image(63, 45),))
    network = Network(inputs, (), (), "tanh", Categorical((2,)), image_features=4, padding=True, pooling=True)
    weights = network.unflatten(network.initial_weights(rng, orthogonal=True, log_std=0))
    rows = rng.integers(256, size=(13, inputs.size), dtype=np.uint8)

    def encode_as_on_a_gpu(network, weights, rows):
        return network.encode(jnp, weights, inputs.split(rows), native_convolve)

    def loss_and_gradient(encode):
        def loss(weights, rows):
            return (encode(network, weights, rows).values ** 2).sum()

        value, gradient = jax.jit(jax.value_and_grad(loss))(weights, rows)
        return float(value), gradient

    cpu_loss, cpu_gradient = loss_and_gradient(encode_rows)
    gpu_loss, gpu_gradient = loss_and_gradient(encode_as_on_a_gpu)
    numpy_loss = (network.features(np, weights, rows).values ** 2).sum()
    assert [cpu_loss, gpu_loss] == pytest.approx([numpy_loss, numpy_loss], rel=1e-4)
    assert np.abs(cpu_gradient["cnn0.0.weight"]).max() > 0.01
    np.testing.assert_allclose(network.flatten(np, cpu_gradient), network.flatten(np, gpu_gradient), atol=1e-4)


class Attention:
    """A network of the user's, which multiplies arrays of three axes and of one."""

    def init(self, rng, inputs):
        return {"embed": rng.normal(size=(2, 3)), "query": rng.normal(size=3)}

    def apply(self, xp, weights, x):
        return xp.dot(xp.tanh(xp.dot(x.reshape(len(x), 2, 2), weights["embed"])), weights["query"])


def test_the_users_layers_have_the_gradients_of_numpys_dot(rng):
    policy = random_policy(features=Attention)
    network = policy.network
    rows = rng.standard_normal((2, 4), np.float32)

    got = jax.grad(lambda weights: encode_rows(network, weights, rows).values.sum())(policy.weights)
    expected = jax.grad(lambda weights: network.features(jnp, weights, rows).values.sum())(policy.weights)
    assert network.flatten(np, expected).any()
    np.testing.assert_allclose(network.flatten(np, got), network.flatten(np, expected), atol=1e-6)


def test_the_learner_sees_a_sequence_as_the_actor_did_step_by_step(rng):
    inputs = InputLayout(2, (grey_image(7, 7),), num_frames=2, memory_size=3)
    network = Network(inputs, (), (), "tanh", Categorical((2,)), image_features=4)
    weights = network.unflatten(network.initial_weights(rng, orthogonal=False, log_std=0))
    is_episode_start = np.isin(np.arange(20), [0, 7, 10, 17])

    row = None
    rows = []
    acted_on = []
    for is_start in is_episode_start:
        vector_bytes = rng.standard_normal((1, 2), np.float32).view(np.uint8)
        frame = np.concatenate([vector_bytes, rng.integers(256, size=(1, 52), dtype=np.uint8)], axis=1)
        row = inputs.initial_rows(frame) if is_start else inputs.push_frame(row, frame)
        rows.append(row.copy())
        features = network.features(np, weights, row)
        acted_on.append(features.values)
        inputs.memories(row)[:] = features.memory

    rows = np.concatenate(rows)
    inputs.memories(rows)[:] = 0  # So the memories can only come from the unrolling.
    unrolled = jax.jit(encode_sequences, static_argnums=(0, 4))(network, weights, rows, is_episode_start, 10)
    np.testing.assert_allclose(unrolled.values, np.concatenate(acted_on), atol=1e-5)
