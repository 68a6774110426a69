"""Recording a policy's network as ONNX nodes, by running its forward pass with a stand-in for NumPy.

The network's code, and any *feature network* (a custom feature extractor of the user's), takes its array library as an
argument called `xp`. Here that is a `TracingNumpy`, which computes nothing but adds nodes to the graph.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from steeple.errors import InputError
from steeple.exporters.onnx.graph import Graph
from steeple.exporters.onnx.tensor import Tensor, UntraceableError
from steeple.policy.custom_features import CustomFeatures
from steeple.policy.inputs import InputParts
from steeple.policy.layers import Weights
from steeple.policy.network import Network, custom_input_size

_UNARY_FUNCTIONS = ("abs", "ceil", "cos", "exp", "floor", "log", "sign", "sin", "sqrt", "tanh")
"""NumPy's functions for which ONNX has an operator of the same name."""
_TENSOR_METHODS = ("clip", "max", "mean", "min", "reshape", "sum", "transpose")


def trace_network(graph: Graph, network: Network, weights: Weights, parts: InputParts) -> tuple[Tensor, Tensor | None]:
    """Add the policy's forward pass to a graph, without the critic. Returns its outputs and any recurrent state."""
    if network.custom:
        _require_traceable(network.custom, weights, custom_input_size(network.inputs))

    xp = TracingNumpy(graph)
    encoded = network.encode(xp, weights, parts, _convolve)
    features = network.advance_memory(xp, weights, encoded)
    return network.outputs(xp, weights, features), features.memory


class TracingNumpy:
    """Stands in for the `numpy` module. A call that involves no tensor is left to NumPy, and becomes a constant."""

    def __init__(self, graph: Graph) -> None:
        self.functions = _tensor_functions(graph)
        """The functions that can be called on tensors, by name."""

    def __getattr__(self, name: str) -> Any:
        numpy_attribute = getattr(np, name)
        if isinstance(numpy_attribute, type) or not callable(numpy_attribute):
            return numpy_attribute

        def call(*args: Any, **options: Any) -> Any:
            if not any(_holds_tensor(argument) for argument in args):
                return numpy_attribute(*args, **options)
            if name not in self.functions:
                raise UntraceableError(f"xp.{name}")
            return self.functions[name](*args, **options)

        return call


def _holds_tensor(argument: Any) -> bool:
    items = argument if isinstance(argument, list | tuple) else [argument]
    return any(isinstance(item, Tensor) for item in items)


def _tensor_functions(graph: Graph) -> dict[str, Callable[..., Any]]:
    """Return the translations of NumPy's functions, by name."""

    def concatenate(parts: Sequence[Any], axis: int = 0) -> Tensor:
        return graph.concatenate([graph.as_tensor(part, np.float32) for part in parts], axis)

    def stack(parts: Sequence[Any], axis: int = 0) -> Tensor:
        new_axis = axis % (parts[0].ndim + 1)
        return concatenate(
            [part.reshape(*part.shape[:new_axis], 1, *part.shape[new_axis:]) for part in parts], new_axis
        )

    def var(x: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
        centred = x - x.mean(axis, keepdims=True)
        return (centred * centred).mean(axis, keepdims)

    def pad(x: Tensor, pad_width: Any) -> Tensor:
        before, after = np.broadcast_to(pad_width, (x.ndim, 2)).T
        if before[0] or after[0]:
            raise UntraceableError("padding that adds rows")
        shape = tuple((x.shape + before + after).tolist())
        return graph.add_node("Pad", [x, graph.constant([*before, *after], np.int64)], shape, x.dtype)

    return {
        **{name: partial(graph.elementwise, name.capitalize()) for name in _UNARY_FUNCTIONS},
        **{name: getattr(Tensor, name) for name in _TENSOR_METHODS},
        "maximum": partial(graph.elementwise, "Max"),
        "minimum": partial(graph.elementwise, "Min"),
        "power": partial(graph.elementwise, "Pow"),
        "square": lambda x: x * x,
        "log1p": lambda x: (1 + x).apply("Log"),
        "expm1": lambda x: x.apply("Exp") - 1,
        "where": graph.where,
        "dot": graph.matmul,
        "matmul": graph.matmul,
        "concatenate": concatenate,
        "stack": stack,
        "pad": pad,
        "var": var,
        "std": lambda *args, **options: var(*args, **options).apply("Sqrt"),
    }


def _convolve(xp: Any, x: Tensor, kernel: Any, stride: int) -> Tensor:
    """Convolve channels-last images with ONNX's own operator, which has the channels first.

    Runtimes cancel the transposes between one layer and the next.
    """
    kernel_size, _, _, filters = kernel.shape
    sides = [(side - kernel_size) // stride + 1 for side in x.shape[1:3]]
    inputs = [x.transpose(0, 3, 1, 2), x.graph.constant(kernel.transpose(3, 2, 0, 1))]
    window = {"kernel_shape": [kernel_size, kernel_size], "strides": [stride, stride]}
    return x.graph.add_node("Conv", inputs, (len(x), filters, *sides), np.float32, **window).transpose(0, 2, 3, 1)


def _require_traceable(custom: CustomFeatures, weights: Weights, input_size: int) -> None:
    """Raise `InputError` unless the user's feature network can be traced.

    It is tried alone, on a graph that is thrown away, so that any error is known to come from the user's code.
    """
    graph = Graph()
    xp = TracingNumpy(graph)
    x = graph.input("x", (input_size,), np.float32)
    try:
        features = custom(xp, weights, x)
        if not isinstance(features, Tensor) or features.shape != (len(x), custom.size):
            raise UntraceableError("a result that is not one row of features for each row of x")
    except Exception as error:
        culprit = error if isinstance(error, UntraceableError) else f"something else ({type(error).__name__}: {error})"
        raise InputError(
            f"The feature network {custom.reference} cannot be written as ONNX, because it uses {culprit}.",
            kind="untraceable_feature_network",
            advice=f"Keep to arithmetic, comparisons, slices and these of xp: {', '.join(sorted(xp.functions))}. "
            "Or run the policy in Python, with steeple.load_policy(path, features=YourClass).",
        ) from None
