"""The `--env` option of the commands that run a saved policy: an environment's id, or a whole experiment.

Besides choosing the environment, the option says which code the user trusts. A policy file from elsewhere may import
only the code that the option names.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from steeple.config.document import get_at
from steeple.config.experiment import Experiment
from steeple.config.load import load_experiment
from steeple.config.parse.source import ExperimentSource
from steeple.config.sections.env import EnvSettings
from steeple.config.sections.settings import Settings
from steeple.envs.config import UserCode
from steeple.envs.user_code.live_objects import find_live_object, pickle_live_object

_BUNDLED_ENV_PREFIX = "steeple.tasks:"
_SCORING_SECTIONS = ("env", "evaluate", "metrics", "require", "scenarios")
_OTHER_SCORING_KEYS = (
    ("train", "envs"),
    ("train", "weights"),
    ("search", "timeout"),
    ("policy", "cnn"),
    ("policy", "thumbnail"),
)
"""The single settings that scoring depends on, outside `_SCORING_SECTIONS`.

With `train.envs`, as many environments run at once as in the training, which keeps even the rounding the same.
"""


class EnvOption(NamedTuple):
    """What the user has passed as `--env`."""

    settings: dict[str, Any]
    """A whole experiment's settings as plain data, or only `{"env": {"id": ...}}`."""
    code: UserCode
    """Where the user's code is found."""
    allowed_code: frozenset[str]
    """The references to code that the option names, such as `plant.py:Plant`. A policy may run these."""

    @classmethod
    def from_argument(cls, env: ExperimentSource) -> "EnvOption":
        """Read an environment's id, or load an experiment from a file or a dict."""
        if is_experiment(env):
            return cls.from_experiment(load_experiment(env, training=False))
        env_id = str(env)
        code = with_live_objects(UserCode(Path.cwd()), [env_id])
        return cls({"env": {"id": env_id}}, code, frozenset([env_id]))

    @classmethod
    def from_experiment(cls, experiment: Experiment) -> "EnvOption":
        """Take the settings of a loaded experiment, and trust the code that it names, even as a value to tune."""
        settings = experiment.settings
        searched_values = [
            str(value) for dimension in experiment.space for value in dimension.domain.representative_values()
        ]
        references = [*env_code_references(settings.env), str(settings.policy.features), *searched_values]
        return cls(settings.to_dict(), experiment.code, frozenset(references))

    @property
    def scored_on(self) -> EnvSettings:
        """The environment on which these settings score a policy."""
        return extract_scoring_settings(self.settings).scoring_env()


def is_experiment(env: ExperimentSource) -> bool:
    """Return whether the argument of `--env` is an experiment, as a YAML file or from Python, and not an id."""
    if not isinstance(env, str | os.PathLike):
        return True
    return Path(env).suffix.lower() in (".yaml", ".yml")


def extract_scoring_settings(plain_settings: Mapping[str, Any]) -> Settings:
    """Return the part of an experiment's settings that scoring depends on, with defaults for the rest."""
    data = {section: plain_settings[section] for section in _SCORING_SECTIONS if section in plain_settings}
    for section, key in _OTHER_SCORING_KEYS:
        value = get_at(plain_settings, (section, key))
        if value is not None:
            data.setdefault(section, {})[key] = value
    return Settings.model_validate(data)


def env_code_references(env: EnvSettings) -> list[str]:
    """Return the references to code that building this environment would import: its id and its wrappers.

    A plain registered id, such as `CartPole-v1`, imports nothing, and Steeple's own environments are trusted.
    """
    references = [wrapper.id for wrapper in env.wrappers]
    if ":" in env.id.removeprefix(_BUNDLED_ENV_PREFIX):
        references.insert(0, env.id)
    return references


def with_live_objects(code: UserCode, references: Iterable[str]) -> UserCode:
    """Add to `code` the referenced objects that only this process has, such as a class defined in a notebook.

    They are pickled, because a child process could not import them.
    """
    objects = dict(code.pickled_objects)
    for reference in references:
        if reference in objects:
            continue
        live = find_live_object(reference)
        if live:
            objects[reference] = pickle_live_object(reference, live)
    return replace(code, pickled_objects=objects)
