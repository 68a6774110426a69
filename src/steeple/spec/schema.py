"""A JSON Schema of the experiment file, for editors. The file is checked in full only by loading it."""

import re
from typing import Any

from pydantic import create_model

from steeple.agents.ppo.settings import PPOSettings
from steeple.fields import NUMBER_PATTERN
from steeple.spec.settings import EnvSettings, PolicySettings, Settings, WrapperSettings

_LIMITS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_NUMBER_TEXT = {"type": "string", "pattern": f"^(lin_)?{NUMBER_PATTERN}$"}
_SEARCH = {
    "description": "Search this value: `tune` for its built-in range, {tune: [low, high]} or {choose: [...]}.",
    "anyOf": [
        {"const": "tune"},
        {
            "type": "object",
            "required": ["tune"],
            "additionalProperties": False,
            "properties": {
                "tune": {"anyOf": [{"const": True}, {"type": "array", "minItems": 2, "maxItems": 2}]},
                "log": {"type": "boolean", "description": "Spread trials evenly over orders of magnitude."},
                "integer": {"type": "boolean", "description": "Overrule the setting's own type."},
                "default": {"description": "Your own value: the baseline, and what `train` uses."},
            },
        },
        {
            "type": "object",
            "required": ["choose"],
            "additionalProperties": False,
            "properties": {"choose": {"type": "array", "minItems": 1}, "default": {}},
        },
    ],
}


def experiment_schema() -> dict[str, Any]:
    model = create_model("Experiment", __base__=Settings, __doc__=Settings.__doc__, agent=(PPOSettings, None))
    schema = model.model_json_schema()
    searchable = [section.__name__ for section in (EnvSettings, WrapperSettings, PPOSettings, PolicySettings)]
    for name, section in [("", schema), *schema["$defs"].items()]:
        section["properties"] = {
            key: _property(value, name in searchable and key != "folder")
            for key, value in section["properties"].items()
        }
    schema["$defs"]["Search"] = _SEARCH
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _property(schema: dict[str, Any], searchable: bool) -> dict[str, Any]:
    notes = {key: schema[key] for key in ("description", "default") if key in schema and "$ref" not in schema}
    forms = _forms({key: value for key, value in schema.items() if key not in ("description", "default", "title")})
    return notes | {"anyOf": [*forms, *[{"$ref": "#/$defs/Search"}] * searchable]}


def _forms(schema: dict[str, Any]) -> list[dict[str, Any]]:
    """Every way of writing a value of this type."""
    schema = {_LIMITS.get(key, key): value for key, value in schema.items()}
    if "anyOf" in schema:
        return [form for option in schema["anyOf"] for form in _forms(option)]
    if reference := schema.get("$ref"):
        short = reference.endswith(("EnvSettings", "WrapperSettings", "PPOSettings"))
        return [schema, {"type": "null"}, *[{"type": "string"}] * short]
    if schema.get("type") == "array":
        return [schema | {"items": {"anyOf": [*_forms(schema["items"]), {"$ref": "#/$defs/Search"}]}}]
    if schema.get("type") in ("number", "integer") and "const" not in schema:
        return [schema, _NUMBER_TEXT]
    if schema.get("type") == "string" and (names := schema.get("enum") or [schema.get("const")])[0]:
        any_case = re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join(names))
        return [schema, {"type": "string", "pattern": f"^({any_case})$"}]
    return [schema]
