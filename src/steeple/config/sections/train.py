"""The `train:` section, which says how long to train, on how many environments, and what to save meanwhile."""

import re
from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from steeple.common.fields import Count, Flag, Integer, NonNegative, Section
from steeple.config.sections.evaluate import names_a_rule
from steeple.config.sections.search import MAX_SEEDS
from steeple.errors import InputError
from steeple.policy.file import SB3_PREFIX

DEFAULT_NUM_ENVS = 8
MINARI_PREFIX = "minari:"
"""Goes before the id of a dataset that Minari has on this machine."""

_WANDB_PROJECT = re.compile(r"([\w.-]+/)?[^/\\#?%:]{1,128}")


def _check_wandb_project(project: str) -> str:
    if not _WANDB_PROJECT.fullmatch(project.strip()):
        advice = "Write project or entity/project. A project's name has up to 128 characters, and none of \\ # ? % :"
        raise InputError(f"cannot be {project!r}.", kind="invalid_wandb_project", advice=advice)
    return project.strip()


def round_up(count: int, multiple_of: int) -> int:
    """Return the smallest multiple of `multiple_of` that is at least `count`."""
    return count + -count % multiple_of


class ScheduledChange(Section):
    """New values for some of the agent's settings, part of the way through a training."""

    step: Count
    """The new values hold from the first update at or past this step."""
    agent: dict[str, Any]
    """The new values, by the name of the agent's setting."""


class TrainSettings(Section):
    """How much to train."""

    steps: Count = 100_000
    """Environment steps in one training, rounded up to a multiple of `envs`."""
    planned_steps: Count | None = None
    """The length that schedules span, if that is more than `steps`. The training is then the first `steps` of one of
    that length. A training that its time limit ends early has this in its record."""
    envs: Count = DEFAULT_NUM_ENVS
    """Copies of the environment that are stepped together. By default 8, or 1 for an off-policy algorithm, rounded up
    to a multiple of `runtime.explorers`, the processes that step them."""
    seeds: Annotated[Count, Field(le=MAX_SEEDS)] = 1
    """How many times the same settings are trained: in `train`, and for each trial of `tune`."""

    changes: tuple[ScheduledChange, ...] = ()
    """A schedule of the agent's settings, such as population-based training (`pbt`) finds."""
    init_from: str | None = None
    """A policy file, or a Stable-Baselines3 model as `sb3:model.zip`, whose weights are trained further."""
    demonstrations: str | None = None
    """What to imitate before learning: a rule as `file.py:function`, a policy file, a Minari dataset's folder or
    `minari:ID`, or a table of recorded steps."""
    demonstration_episodes: Annotated[Count, Field(le=10_000)] = 20
    """The episodes that a rule or a policy plays for that."""
    critic_warmup_steps: Annotated[Integer, Field(ge=0)] = 10_000
    """After imitating, the first steps in which only the critic learns. They count towards `steps`."""
    weights: tuple[NonNegative, ...] | None = None
    """With several objectives, how much a unit of each counts in the reward that is learnt from. By default 1 for each.
    `tune` tries others."""
    callback: str | None = None
    """A function, as `file.py:name` or `module:name`, that is called after every update."""
    checkpoint_seconds: NonNegative = 30.0
    """Seconds between checkpoints. The interval is stretched so that saving takes under a tenth of the time."""
    tensorboard: Flag = False
    """Also write TensorBoard event files."""
    wandb: Annotated[str, AfterValidator(_check_wandb_project)] | None = None
    """A project of Weights & Biases, or `entity/project`, that gets a run for each training."""

    @property
    def demonstrations_kind(self) -> Literal["rule", "policy", "dataset", "table"] | None:
        """What `demonstrations` names, going by how it is written."""
        source = self.demonstrations
        if not source:
            return None
        if source.startswith(MINARI_PREFIX):
            return "dataset"
        if names_a_rule(source):
            return "rule"
        suffix = PurePath(source).suffix.lower()
        if source.startswith(SB3_PREFIX) or suffix in (".safetensors", ".zip"):
            return "policy"
        return "table" if suffix[1:].isalpha() else "dataset"

    @property
    def total_steps(self) -> int:
        """The number of environment steps that are really taken, with every environment taking as many."""
        return round_up(self.steps, self.envs)

    @property
    def schedule_steps(self) -> int:
        """The number of environment steps that schedules span, and that the learning curve's points are spread over."""
        return round_up(max(self.steps, self.planned_steps or 0), self.envs)
