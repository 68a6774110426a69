"""The `policy:` section, which gives the shape of the policy network and of the value network."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PlainValidator, model_validator

from steeple.common.fields import CaseInsensitive, Count, Flag, Integer, Real, Section, as_integer, as_number
from steeple.errors import InputError
from steeple.spaces.action_range import ActionRange, RangeEnd
from steeple.spaces.images import ImageReading

MAX_LAYERS = 64
_DEFAULT_LAYERS = 2

_Width = int | tuple[int, ...]
"""One width for every hidden layer, or a width for each of them."""


def _parse_width(value: Any) -> _Width:
    is_list = isinstance(value, list | tuple)
    widths = tuple(map(as_integer, value if is_list else [value]))
    if min(widths, default=1) < 1:
        raise InputError(
            f"must be at least 1, not {min(widths)}.", kind="out_of_range", advice="For no hidden layer, set layers: 0."
        )
    return widths if is_list else widths[0]


def _layer_count(width: _Width, *, default: int) -> int:
    """Return how many layers `width` lists, or `default` if it is a single number."""
    return len(width) if isinstance(width, tuple) else default


def _width_of_each_layer(width: _Width, layers: int) -> tuple[int, ...]:
    return width if isinstance(width, tuple) else (width,) * layers


def _check_layer_count(width: _Width, layers: int, *, key_prefix: str) -> None:
    listed_layers = _layer_count(width, default=layers)
    if listed_layers != layers:
        raise InputError(
            f"{key_prefix}layers is {layers}, but {key_prefix}width lists {listed_layers} layers.",
            kind="layer_count_mismatch",
            advice=f"Remove {key_prefix}layers, or give {key_prefix}width as one number.",
        )


def _parse_action_range(value: Any) -> ActionRange | None:
    if value is None:
        return None
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise InputError(
            f"must be [low, high], not {value!r:.100}.",
            kind="invalid_action_range",
            advice="Write it like [-2, 2], or like [[-2, 0], [2, 50]] for the lows and the highs of two elements.",
        )
    return _parse_range_end(value[0]), _parse_range_end(value[1])


def _parse_range_end(value: Any) -> RangeEnd:
    if isinstance(value, list | tuple):
        return tuple(float(as_number(item)) for item in value)
    return float(as_number(value))


_ActionRangeField = Annotated[
    ActionRange | None, PlainValidator(_parse_action_range, json_schema_input_type=list[float | list[float]] | None)
]
_WidthField = Annotated[_Width, PlainValidator(_parse_width, json_schema_input_type=int | list[int])]
_LayersField = Annotated[Integer, Field(ge=0, le=MAX_LAYERS)]


class PolicySettings(Section):
    """The policy network and the separate value network."""

    # The built-in search ranges, for a setting whose value is just `tune`.
    ranges: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "layers": {"tune": [1, 3]},
        "width": {"choose": [32, 64, 128, 256]},
        "value_layers": {"tune": [1, 3]},
        "value_width": {"choose": [32, 64, 128, 256]},
        "activation": {"choose": ["tanh", "relu"]},
        "cnn_features": {"choose": [128, 256, 512]},
        "cnn_pooling": {"choose": [False, True]},
        "frame_differences": {"choose": [0, 4, 8, 16]},
        "memory": {"choose": ["none", "gru"]},
        "memory_size": {"choose": [32, 64, 128]},
        "log_std_init": {"tune": [-3.0, 0.5]},
        "ortho_init": {"choose": [True, False]},
    }

    width: _WidthField = 64
    """The units in each hidden layer, or a list with one entry for each layer."""
    layers: _LayersField = Field(default_factory=lambda fields: _layer_count(fields["width"], default=_DEFAULT_LAYERS))
    """The number of hidden layers. By default 2, or as many as `width` lists."""
    value_width: _WidthField = Field(default_factory=lambda fields: fields["width"])
    """The units in each hidden layer of the value network. By default, `width`."""
    value_layers: _LayersField = Field(
        default_factory=lambda fields: _layer_count(fields["value_width"], default=fields["layers"])
    )
    """The number of hidden layers of the value network. By default, `layers`."""
    activation: Annotated[Literal["tanh", "relu", "leaky_relu", "elu"], CaseInsensitive] = "tanh"
    """The hidden layers' activation function."""
    thumbnail: Count | None = None
    """Shrink each image until its shorter side has this many pixels, and flatten it. Try 16."""
    cnn: Flag = Field(default_factory=lambda fields: not fields["thumbnail"])
    """Read images with a convolutional network. If false they are flattened. By default true, without a `thumbnail`."""
    cnn_features: Count = 512
    """How many features the convolutional network makes of each image."""
    cnn_padding: Flag = True
    """Pad an image where the network's strides would leave its last rows or columns unread."""
    cnn_pooling: Flag = False
    """Also give the network each filter's strongest response anywhere in the image, so that what is learnt at one
    place holds at all places."""
    frame_differences: Annotated[Real, Field(ge=0, le=1000)] = 0.0
    """Show the convolutional network the newest of the stacked frames, and the changes between the frames multiplied by
    this number. 0 turns that off. Try 8."""
    features: str | None = None
    """Your own feature network, as `file.py:Class` or `module:Class`, in place of the convolutional one."""
    memory: Annotated[Literal["none", "gru"], CaseInsensitive] = "none"
    """`gru` lets the policy remember earlier steps of an episode."""
    memory_size: Count = 64
    """The number of units in the GRU."""
    ortho_init: Flag = True
    """Start from orthogonal weights."""
    log_std_init: Annotated[Real, Field(ge=-20, le=20)] = 0.0
    """The logarithm of the initial standard deviation of continuous actions."""
    scale_actions: Flag = True
    """Map outputs from -1 to 1 onto finite action bounds. If false they are only clipped, as in SB3."""
    action_range: _ActionRangeField = None
    """`[low, high]`: map outputs from -1 to 1 onto this range, for actions whose own bounds are missing or far too
    wide. Each end is one number, or a list with one for each element of the action."""

    @model_validator(mode="after")
    def _check_layer_counts(self) -> Self:
        _check_layer_count(self.width, self.layers, key_prefix="")
        _check_layer_count(self.value_width, self.value_layers, key_prefix="value_")
        return self

    @property
    def image_reading(self) -> ImageReading:
        """How the policy reads images."""
        return ImageReading(self.cnn, self.thumbnail)

    def hidden_widths(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the width of each hidden layer of the policy network, and the same for the value network."""
        return _width_of_each_layer(self.width, self.layers), _width_of_each_layer(self.value_width, self.value_layers)
