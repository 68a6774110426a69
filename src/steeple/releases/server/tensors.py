"""Decodes and encodes the tensors of the Open Inference Protocol, as JSON or in Triton's binary extension.

A request asks a served policy for the actions of one or more observations, called its rows. Each part of an observation
is one input tensor, and each part of an action one output. The optional input `episode` names each row's episode.
"""

import math
from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_json

from steeple.common.suggestions import suggest_name
from steeple.errors import InputError
from steeple.policy.policy import Policy
from steeple.policy.wrapped import WrappedPolicy
from steeple.spaces.layout import Array
from steeple.spaces.observations import nest_by_path

MASK_INPUT = "action_mask"
EPISODE_INPUT = "episode"
MAX_ROWS = 1024

_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
}
"""NumPy's little-endian types, by the protocol's names for them."""
_DATATYPES = {dtype.name: datatype for datatype, dtype in _DTYPES.items()}
_LENGTH_PREFIX_BYTES = 4
_EXAMPLE_TENSOR = '{"name": "observation", "shape": [1, 4], "datatype": "FP32", "data": [0, 0, 0, 0]}'


class DecodedInputs(NamedTuple):
    """The input tensors of one request."""

    tensors: dict[str, Any]
    """By name, arrays whose first axis is the rows. The `episode` input is a list of names."""
    rows: int
    is_batched: bool
    """Whether the caller gave that first axis, rather than a single observation without it."""


class TensorCodec:
    """Converts between the protocol's tensors and the observations and actions of one policy."""

    def __init__(self, policy: Policy | WrappedPolicy) -> None:
        self._leaves = policy.observations.leaves
        """The arrays that make up an observation."""
        self._is_nested = bool(self._leaves[0].path)
        self._row_shapes = {leaf.name: leaf.shape for leaf in self._leaves}
        """For each required input, the shape of one row."""
        if policy.mask_size:
            self._row_shapes[MASK_INPUT] = (policy.mask_size,)
        self._action_space = policy.actions.leaf
        self._outputs = {leaf.action_name: leaf for leaf in self._action_space.leaves}
        self.output_names = tuple(self._outputs)

    def metadata(self) -> dict[str, Any]:
        """Return the `inputs` and `outputs` of the model's metadata."""
        datatypes = {leaf.name: _DATATYPES[leaf.dtype] for leaf in self._leaves} | {MASK_INPUT: "BOOL"}
        inputs = [
            {"name": name, "datatype": datatypes[name], "shape": [-1, *shape]}
            for name, shape in self._row_shapes.items()
        ]
        outputs = [
            {"name": name, "datatype": _DATATYPES[leaf.dtype], "shape": [-1, *leaf.shape]}
            for name, leaf in self._outputs.items()
        ]
        return {"inputs": inputs, "outputs": outputs}

    def decode(self, inputs: Any, binary_data: memoryview | None) -> DecodedInputs:
        """Decode a request's `inputs`. `binary_data` is what follows its JSON, if it uses the binary extension."""
        if type(inputs) is not list or not inputs:
            raise InputError(f"inputs must be a list of tensors, such as [{_EXAMPLE_TENSOR}].", kind="invalid_inputs")

        tensors: dict[str, Any] = {}
        rows = 0
        is_batched = True
        for tensor in inputs:
            try:
                name = tensor["name"]
                shape = tuple(tensor["shape"])
                datatype = tensor["datatype"]
                row_shape = () if name == EPISODE_INPUT else self._row_shapes.get(name)
            except (TypeError, KeyError):
                cause = f"Each input needs a name, a shape and a datatype, as in {_EXAMPLE_TENSOR}."
                raise InputError(cause, kind="invalid_inputs") from None
            if name in tensors:
                raise InputError(f"The input {name} is given twice.", kind="duplicate_input")
            if row_shape is None:
                advice = f"This policy takes only {', '.join(self._row_shapes)}."
                raise InputError(f"There is no input {name!r:.100}.", kind="unknown_input", advice=advice)

            tensor_rows = 1
            if shape != row_shape:
                tensor_rows = _count_rows(name, shape, row_shape)
            elif name != EPISODE_INPUT:
                is_batched = False
            if rows and tensor_rows != rows:
                cause = f"{name} has {tensor_rows} rows, and the inputs before it have {rows}."
                raise InputError(cause, kind="row_count_mismatch", advice="Give each as many.")
            rows = tensor_rows

            size = _read_binary_size(tensor, binary_data) if "parameters" in tensor else None
            if size is None:
                tensors[name] = _decode_json(name, datatype, tensor.get("data"), (rows, *row_shape))
            else:
                assert binary_data is not None
                tensors[name] = _decode_bytes(name, datatype, binary_data[:size], (rows, *row_shape))
                binary_data = binary_data[size:]

        if binary_data:
            cause = f"The body has {len(binary_data)} bytes more than its inputs' binary_data_size add up to."
            raise InputError(cause, kind="binary_size_mismatch")
        if not self._row_shapes.keys() <= tensors.keys():
            missing = min(self._row_shapes.keys() - tensors.keys())
            raise InputError(f"The input {missing} is missing.", kind="missing_input")
        return DecodedInputs(tensors, rows, is_batched)

    def select_rows(self, tensors: dict[str, Any], rows: slice) -> tuple[Any, Array | None]:
        """Return those rows as a batch of observations, nested as the policy's space is, and their action masks."""
        masks = tensors[MASK_INPUT][rows] if MASK_INPUT in tensors else None
        if self._is_nested:
            return nest_by_path({leaf.path: tensors[leaf.name][rows] for leaf in self._leaves}), masks
        return tensors[self._leaves[0].name][rows], masks

    def encode(
        self, reply: dict[str, Any], actions: Array, outputs: Mapping[str, bool], *, is_batched: bool
    ) -> tuple[bytes, int | None]:
        """Add the actions to `reply`. Return the body and, if binary data follow its JSON, the length of that JSON.

        `outputs` has the names of those that are wanted, each with whether it is wanted as binary data.
        """
        parts = self._action_space.split(actions)
        reply["outputs"] = tensors = []
        binary_data = b""
        for name, is_binary in outputs.items():
            leaf = self._outputs[name]
            # An observation without a batch axis gets an action without one, but a tensor needs at least one axis.
            values = parts[leaf] if is_batched or not leaf.shape else parts[leaf][0]
            datatype = _DATATYPES[leaf.dtype]
            tensor: dict[str, Any] = {"name": name, "datatype": datatype, "shape": values.shape}
            if is_binary:
                content = values.astype(_DTYPES[datatype]).tobytes()
                tensor["parameters"] = {"binary_data_size": len(content)}
                binary_data += content
            else:
                tensor["data"] = values.ravel().tolist()
            tensors.append(tensor)

        json_part = to_json(reply)
        return json_part + binary_data, len(json_part) if binary_data else None


def _count_rows(name: str, shape: tuple[Any, ...], row_shape: tuple[int, ...]) -> int:
    """Return the length of a batched tensor's first axis. A scalar in each row may also have the shape `[rows, 1]`."""
    fits_a_row = shape[1:] in (row_shape, row_shape or (1,))
    if shape and fits_a_row and type(shape[0]) is int and 0 < shape[0] <= MAX_ROWS:
        return shape[0]
    raise InputError(
        f"{name} has shape {list(shape)!s:.100}, and must have shape {[-1, *row_shape]}, where -1 is the number of "
        f"observations, from 1 to {MAX_ROWS}.",
        kind="shape_mismatch",
    )


def _read_binary_size(tensor: dict[str, Any], binary_data: memoryview | None) -> int | None:
    """Return how many of the remaining bytes belong to a tensor, or None if its values are in the JSON."""
    parameters = tensor["parameters"]
    size = parameters.get("binary_data_size") if type(parameters) is dict else None
    if size is not None and (type(size) is not int or binary_data is None or not 0 <= size <= len(binary_data)):
        raise InputError(
            f"{tensor['name']} has a binary_data_size of {size!r:.50}, and that many bytes do not follow the JSON.",
            kind="binary_size_mismatch",
            advice="Give the JSON's length in the header Inference-Header-Content-Length.",
        )
    return size


def _find_dtype(name: str, datatype: object) -> np.dtype[Any]:
    if type(datatype) is not str or datatype not in _DTYPES:
        advice = suggest_name(str(datatype)[:50], _DTYPES)
        raise InputError(f"{name} cannot have the datatype {datatype!r:.50}.", kind="unknown_datatype", advice=advice)
    return _DTYPES[datatype]


def _decode_json(name: str, datatype: object, data: Any, shape: tuple[int, ...]) -> Any:
    """Decode a tensor whose values are a JSON list, flat or evenly nested."""
    if name == EPISODE_INPUT:
        return _decode_json_names(data, shape)
    dtype = _find_dtype(name, datatype)

    flat: list[Any] = data if type(data) is list else [None]
    value_types = set(map(type, flat))
    while value_types == {list} and len(set(map(len, flat))) == 1:
        flat = list(chain.from_iterable(flat))
        value_types = set(map(type, flat))

    # Text must not reach NumPy, which would pad every value to the longest. Integers that are too large come out as
    # objects, and so are refused too.
    values = np.array(flat if value_types <= {int, float, bool} else None)
    if values.dtype.kind not in "biuf":
        raise InputError(
            f"The data of {name} must be a list of numbers, flat or evenly nested, not {data!r:.100}.",
            kind="invalid_tensor_data",
        )
    _require_value_count(name, len(values), shape)

    # Floats are left to the policy, which refuses what float32 cannot hold and says which value that is.
    if dtype.kind != "f" and not (np.isfinite(values).all() and (values.astype(dtype) == values).all()):
        raise InputError(
            f"{name} is said to be {datatype}, and has values that are not.",
            kind="datatype_mismatch",
            advice="Is it FP32?",
        )
    return values.reshape(shape)


def _decode_json_names(data: Any, shape: tuple[int, ...]) -> list[Any]:
    """Decode the `episode` input from JSON, where each name may stand in a list of its own."""
    names = []
    if type(data) is list:
        names = [item[0] if type(item) is list and len(item) == 1 else item for item in data]
    _require_value_count(EPISODE_INPUT, len(names), shape)
    return names


def _decode_bytes(name: str, datatype: object, data: memoryview, shape: tuple[int, ...]) -> Any:
    """Decode a tensor that was sent as binary data."""
    if name == EPISODE_INPUT and datatype == "BYTES":
        return _decode_binary_names(data, shape)

    dtype = _find_dtype(name, datatype)
    size = math.prod(shape) * dtype.itemsize
    if len(data) != size:
        raise InputError(
            f"{name} has {len(data)} bytes, and {datatype} of shape {list(shape)} takes {size}.",
            kind="binary_size_mismatch",
        )
    values = np.frombuffer(data, dtype).reshape(shape)
    return values.tolist() if name == EPISODE_INPUT else values


def _decode_binary_names(data: memoryview, shape: tuple[int, ...]) -> list[str]:
    """Decode the `episode` input from bytes, in which each name follows its length."""
    names: list[str] = []
    while len(data) >= _LENGTH_PREFIX_BYTES and len(names) <= MAX_ROWS:
        end = _LENGTH_PREFIX_BYTES + int.from_bytes(data[:_LENGTH_PREFIX_BYTES], "little")
        names.append(bytes(data[_LENGTH_PREFIX_BYTES:end]).decode(errors="backslashreplace"))
        data = data[end:]
    _require_value_count(EPISODE_INPUT, len(names), shape)
    return names


def _require_value_count(name: str, count: int, shape: tuple[int, ...]) -> None:
    if count != math.prod(shape):
        raise InputError(
            f"{name} has {count} values, and its shape {list(shape)} takes {math.prod(shape)}.",
            kind="value_count_mismatch",
        )
