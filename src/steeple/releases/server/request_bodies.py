"""Parses and validates the JSON bodies of requests to the policy server. `tensors.py` decodes their tensors.

An *inference* request asks a served policy, called a *model*, for actions, in the Open Inference Protocol of KServe and
Triton. *Feedback* is Steeple's addition, by which the caller reports the reward, `info` and the end of an episode.

The checks are written out rather than left to a pydantic model, since they run for every request.
"""

import math
import time
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json

from steeple.common.suggestions import suggest_name
from steeple.config.sections.release import VIOLATIONS
from steeple.envs.vector_reward import is_vector, split_vector_reward
from steeple.errors import InputError
from steeple.releases.server.tensors import EPISODE_INPUT, DecodedInputs, TensorCodec

_REQUEST_KEYS = frozenset({"id", "model_name", "parameters", "inputs", "outputs"})
_EPISODE_PARAMETERS = frozenset({"sequence_start", "sequence_end", "conditions"})
_PARAMETER_KEYS = _EPISODE_PARAMETERS | {"episode", "sequence_id", "binary_data_output", "priority", "timeout"}
_OUTPUT_PARAMETER_KEYS = frozenset({"binary_data"})
_FEEDBACK_KEYS = frozenset({"episode", "reward", "terminated", "truncated", VIOLATIONS, "info"})
_MAX_EPISODE_NAME_LENGTH = 200


class InferenceRequest(NamedTuple):
    """A valid request for the actions of one or more observations, which are called its rows."""

    inputs: DecodedInputs
    episodes: list[str | None]
    """The name of each row's episode. All are None if the request names no episode."""
    is_restart: bool
    """Whether those episodes begin anew."""
    is_ending: bool
    """Whether no more observations of them will come."""
    conditions: dict[str, Any] | None
    """The caller's notes on those episodes, such as the site or the weather, which are stored with any alarm."""
    deadline: float
    """The `time.monotonic()` until which an action that the safety filter finds risky may wait for a person."""
    outputs: dict[str, bool]
    """The names of the outputs that are wanted, each with whether to send it as bytes after the reply's JSON."""
    request_id: str | None


class FeedbackRequest(NamedTuple):
    """Valid feedback on the latest actions of one episode."""

    episode: str
    reward: float | None
    info: dict[str, Any]
    violations: float | None
    """How many safety violations there were. This is short for setting that metric's key in `info`."""
    is_done: bool


def parse_inference_request(body: bytes, json_length: int | None, model: str, codec: TensorCodec) -> InferenceRequest:
    """Parse a request to the model named `model`. If there is a `json_length`, binary tensors follow the JSON."""
    request = _parse_object(body if json_length is None else body[:json_length])
    _reject_unknown_keys(request, _REQUEST_KEYS, "A request")
    parameters = request.get("parameters") or {}
    if type(parameters) is not dict or type(request.get("id", "")) is not str:
        raise InputError("parameters must be an object, and id a string.", kind="invalid_request_field")
    _reject_unknown_keys(parameters, _PARAMETER_KEYS, "parameters")
    if "model_name" in request:
        _require_same_model(request["model_name"], model)

    if "priority" in parameters:
        _read_unsigned(parameters, "priority")  # It would order a queue, and no request waits in one here.
    deadline = _read_deadline(parameters) if "timeout" in parameters else math.inf
    is_binary = _read_flag(parameters, "binary_data_output")
    outputs = dict.fromkeys(codec.output_names, is_binary)
    if request.get("outputs"):
        outputs = _read_outputs(request["outputs"], codec.output_names, is_binary=is_binary)

    binary_data = None if json_length is None else memoryview(body)[json_length:]
    inputs = codec.decode(request.get("inputs"), binary_data)
    episodes = _read_episode_names(parameters, inputs)
    is_restart = _read_flag(parameters, "sequence_start")
    is_ending = _read_flag(parameters, "sequence_end")
    conditions = _read_conditions(parameters["conditions"]) if "conditions" in parameters else None
    request_id = request.get("id")
    return InferenceRequest(inputs, episodes, is_restart, is_ending, conditions, deadline, outputs, request_id)


def parse_feedback_request(body: bytes) -> FeedbackRequest:
    """Parse the body of a request to the feedback route."""
    feedback = _parse_object(body)
    _reject_unknown_keys(feedback, _FEEDBACK_KEYS, "Feedback")
    reward = feedback.get("reward")
    has_components = is_vector(reward) and all(isinstance(component, int | float) for component in reward or ())
    if has_components and isinstance(feedback.get("info"), dict | None):
        feedback["reward"], feedback["info"] = split_vector_reward(np.array(reward, float), feedback.get("info"))
    for key in ("reward", VIOLATIONS):
        if not isinstance(feedback.get(key), int | float | None):
            raise InputError(f"{key} must be a number, not {feedback[key]!r:.50}.", kind="invalid_request_field")

    info = feedback.get("info")
    if info is None:
        info = {}
    elif type(info) is not dict:
        raise InputError(f"info must be an object, not {info!r:.50}.", kind="invalid_request_field")

    terminated = _read_flag(feedback, "terminated")
    truncated = _read_flag(feedback, "truncated")
    episode = _parse_episode_name(feedback.get("episode"))
    return FeedbackRequest(episode, feedback.get("reward"), info, feedback.get(VIOLATIONS), terminated or truncated)


def _parse_object(text: bytes) -> dict[str, Any]:
    try:
        value = from_json(text, cache_strings="keys")
    except ValueError as error:
        raise InputError(f"The body is not JSON: {error}.", kind="invalid_json") from None
    if type(value) is not dict:
        raise InputError("The body must be a JSON object.", kind="invalid_json")
    return value


def _reject_unknown_keys(fields: dict[str, Any], known: frozenset[str], owner: str) -> None:
    """Refuse a key that is not `known`. `owner` is what the error calls the object."""
    if not fields.keys() <= known:
        key = min(fields.keys() - known)
        advice = suggest_name(key[:100], sorted(known))
        raise InputError(f"{owner} has no {key!r:.100}.", kind="unknown_request_key", advice=advice)


def _require_same_model(name_in_body: object, name_in_url: str) -> None:
    """Check the model's name that KServe's client repeats in the body."""
    if type(name_in_body) is not str or name_in_body.lower() != name_in_url.lower():
        raise InputError(
            f"model_name is {name_in_body!r:.100}, and the URL names {name_in_url}.",
            kind="model_name_mismatch",
            advice="Name one model in both.",
        )


def _read_flag(fields: dict[str, Any], key: str) -> bool:
    value = fields.get(key, False)
    if type(value) is not bool:
        raise InputError(f"{key} must be true or false, not {value!r:.50}.", kind="invalid_request_field")
    return value


def _read_unsigned(parameters: dict[str, Any], key: str) -> int:
    """Return one of Triton's scheduling parameters, which are unsigned 64-bit integers."""
    value = parameters[key]
    if type(value) is not int or not 0 <= value < 2**64:
        raise InputError(
            f"{key} must be a whole number of at least 0, not {value!r:.50}.", kind="invalid_request_field"
        )
    return value


def _read_deadline(parameters: dict[str, Any]) -> float:
    """Turn Triton's `timeout`, which is in microseconds and 0 for none, into a `time.monotonic()`."""
    microseconds = _read_unsigned(parameters, "timeout")
    return time.monotonic() + microseconds / 1e6 if microseconds else math.inf


def _read_outputs(outputs: Any, names: tuple[str, ...], *, is_binary: bool) -> dict[str, bool]:
    """Return whether each of a request's `outputs` is to be binary data. `is_binary` is for those that do not say."""
    is_valid = type(outputs) is list and all(type(output) is dict and output.get("name") in names for output in outputs)
    if not is_valid:
        raise InputError(
            f"The only output is {names[0]}." if len(names) == 1 else f"The only outputs are {', '.join(names)}.",
            kind="unknown_output",
            advice=f'Write [{{"name": "{names[0]}"}}], or leave outputs out.',
        )

    formats = {}
    for output in outputs:
        parameters = output.get("parameters") or {}
        if type(parameters) is not dict:
            raise InputError("An output's parameters must be an object.", kind="invalid_request_field")
        _reject_unknown_keys(parameters, _OUTPUT_PARAMETER_KEYS, "An output")
        formats[output["name"]] = _read_flag(parameters, "binary_data") if parameters else is_binary
    return formats


def _read_episode_names(parameters: dict[str, Any], inputs: DecodedInputs) -> list[str | None]:
    """Return the name of each row's episode, from whichever of the three possible places gives them."""
    sources = []
    if "episode" in parameters:
        sources.append([parameters["episode"]])
    if parameters.get("sequence_id"):  # This is Triton's word for it, and there 0 and "" mean none.
        sources.append([parameters["sequence_id"]])
    if EPISODE_INPUT in inputs.tensors:
        sources.append(inputs.tensors[EPISODE_INPUT])

    if len(sources) > 1:
        raise InputError(
            "The episode is named in more than one of episode, sequence_id and an input.",
            kind="episode_named_twice",
            advice="Keep one.",
        )
    if not sources:
        _reject_episode_parameters(parameters)
        return [None] * inputs.rows

    names: list[str | None] = list(map(_parse_episode_name, sources[0]))
    if len(set(names)) < inputs.rows:
        raise InputError(
            f"Each of the {inputs.rows} rows needs an episode of its own.",
            kind="shared_episode",
            advice="Name them in an input called episode.",
        )
    return names


def _reject_episode_parameters(parameters: dict[str, Any]) -> None:
    """Refuse the parameters that have no meaning in a request without an episode."""
    keys = [key for key in _EPISODE_PARAMETERS if parameters.get(key)]
    if keys:
        raise InputError(
            f"{min(keys)} has no effect outside an episode.",
            kind="episode_required",
            advice="Name one in parameters.episode.",
        )


def _parse_episode_name(value: object) -> str:
    if type(value) in (str, int):
        name = str(value)
        if 0 < len(name) <= _MAX_EPISODE_NAME_LENGTH:
            return name
    raise InputError(
        f"episode must be a whole number, or text of up to {_MAX_EPISODE_NAME_LENGTH} characters, not {value!r:.50}.",
        kind="invalid_episode_name",
    )


def _read_conditions(value: object) -> dict[str, Any]:
    """Return the `conditions` object. Some clients can send only plain values, so it may come as its JSON text."""
    if type(value) is str:
        return _parse_object(value.encode())
    if type(value) is not dict:
        raise InputError("conditions must be an object.", kind="invalid_conditions")
    return value
