"""`EnvSpaces`: an environment's two spaces as plain data, and what it takes for a policy to fit them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from steeple.spaces.composite import action_space_from_json
from steeple.spaces.layout import MAX_INPUTS, SpaceLeaf, format_subscripts


@dataclass(frozen=True)
class EnvSpaces:
    """An environment's observation space, as a list of leaves, and its action space."""

    observation: tuple[SpaceLeaf, ...]
    action: SpaceLeaf

    def __str__(self) -> str:
        """Describe the spaces, without the bounds of an observed `Box`, which no network depends on."""
        observation = ", ".join(map(_describe_observation_leaf, self.observation))
        return f"observations {observation} and actions {self.action}"

    def is_compatible_with(self, other: "EnvSpaces") -> bool:
        """Return whether a policy for these spaces can act in the other ones."""
        return self.has_same_inputs_as(other) and self.action == other.action

    def has_same_meaning_as(self, other: "EnvSpaces") -> bool:
        """Return whether a network's inputs and outputs mean the same in both. The actions' dtypes may differ."""
        if _structure(self.action) != _structure(other.action):
            return False
        has_same_bounds = np.allclose(self.action.bounds(), other.action.bounds(), rtol=1e-6, atol=0)
        return bool(has_same_bounds) and self.has_same_inputs_as(other)

    def has_same_inputs_as(self, other: "EnvSpaces") -> bool:
        """Return whether the observations of both are encoded alike. Dtypes and the bounds of a `Box` may differ."""
        return list(map(_input_layout, self.observation)) == list(map(_input_layout, other.observation))

    def to_json(self) -> dict[str, Any]:
        """Return both spaces as JSON data."""
        return {"observation": [leaf.to_json() for leaf in self.observation], "action": self.action.to_json()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """Read what `to_json` wrote.

        Raises `ValueError` for spaces beyond `MAX_INPUTS`, so that a damaged file cannot cause a huge allocation.
        """
        observation = tuple(map(SpaceLeaf.from_json, data["observation"]))
        action = action_space_from_json(data["action"])
        observation_dim = sum(leaf.flat_dim for leaf in observation)
        if max(observation_dim, action.flat_dim) > MAX_INPUTS:
            raise ValueError("its spaces are larger than any that Steeple trains on")
        return cls(observation, action)


def _structure(action: SpaceLeaf) -> list[Any]:
    return [(leaf.path, leaf.kind, leaf.shape) for leaf in action.leaves]


def _input_layout(leaf: SpaceLeaf) -> SpaceLeaf:
    """Return an observation's leaf with the fields blanked that do not decide which inputs a network has."""
    if leaf.kind == "Box":
        return replace(leaf, dtype="", low=(), high=())
    return replace(leaf, dtype="")


def _describe_observation_leaf(leaf: SpaceLeaf) -> str:
    if leaf.kind == "Box":
        return f"{format_subscripts(leaf.path)} Box of shape {leaf.shape}".strip()
    return str(leaf)
