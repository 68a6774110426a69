"""A checked experiment."""

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from steeple.envs.recipe import Code
from steeple.spec.document import Document, put
from steeple.spec.explain import validate
from steeple.spec.settings import Settings
from steeple.spec.space import Dimension

Params = Mapping[str, Any]


@dataclass(frozen=True)
class Experiment:
    """Everything that the user asked for."""

    name: str
    settings: Settings
    """With the user's own value for everything that is searched."""
    space: tuple[Dimension, ...]
    template: Mapping[str, Any]
    """What was written, without the search. Trials fill this in, so that derived defaults follow them."""
    code: Code
    text: str | None
    """The file, if there was one."""
    files: Mapping[str, bytes]
    """The user's code, and the small files that it reads or that its arguments name, by relative path."""
    checksums: Mapping[str, str]
    """Of those, of large files, and of code that has no file."""
    warnings: tuple[str, ...]

    @property
    def own_params(self) -> dict[str, Any]:
        return {dimension.name: dimension.default for dimension in self.space}

    def from_json(self, stored: Params) -> dict[str, Any]:
        """Values that have been through JSON, which makes the keys of a mapping text, as they were."""
        params = dict(stored)
        for each in self.space:
            for option in (each.default, *each.domain.examples()):
                if isinstance(option, dict | list) and json.dumps(option) == json.dumps(stored[each.name]):
                    params[each.name] = option
        return params

    def with_params(self, params: Params) -> Settings:
        """The settings of one trial. Raises `InputError` if the values are legal only apart."""
        data = copy.deepcopy(dict(self.template))
        for dimension in self.space:
            put(data, dimension.path, params[dimension.name])
        settings = validate(data, document := Document())
        document.raise_problems()
        assert settings
        return settings
