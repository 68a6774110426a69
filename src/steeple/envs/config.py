"""`EnvConfig`: how to build an environment, as plain data that can be sent to another process.

The `env:` section of an experiment file says what the user wants. An `EnvConfig` is derived from it for one purpose,
such as training or scoring, and also says where the user's code is.

A *scenario* is a named variation of the environment, such as other arguments or added noise. Some environments ignore
their seeds and move through a fixed list of *cases*, such as recorded days, one to an episode.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from steeple.envs.metrics import InfoMetric
from steeple.envs.user_code.variables import Variables


@dataclass(frozen=True)
class EnvTraits:
    """How an environment behaves in ways that its spaces do not show. `steeple.envs.traits` detects these."""

    has_masks: bool = False
    """Whether the environment says which actions are legal."""
    needs_isolation: bool = False
    """Whether copies in one process disturb each other, so that each needs a process of its own."""
    episode_order: Literal["seed", "cursor", "chance"] = "seed"
    """What chooses an episode: its `seed`, a `cursor` that moves through a list of cases, or unseeded `chance`."""
    num_cases: int | None = None
    """After how many episodes the cursor comes round again, if that is known."""
    advances_by_playing: bool = False
    """Whether the cursor moves on only when an episode is played to its end, and not at a mere reset."""
    reward_size: int = 1
    """The components of its reward. There are several if that is a vector."""


@dataclass(frozen=True)
class UserCode:
    """Where the user's code is, and what else a process needs in order to call it."""

    folder: Path
    """The folder that paths are relative to. It is also the environment's working directory."""
    pickled_objects: Mapping[str, bytes] = field(default_factory=dict)
    """Whatever exists only in the calling process, such as a class from a notebook, by a name like `__main__:MyEnv`."""
    files: Sequence[Path] = ()
    """The files that the code is known to use, which another machine needs."""
    shipped_root: Path | None = None
    """On a machine that the files were shipped to, the folder that stands for the root of the user's file system."""
    traits: dict[str, dict[str, EnvTraits]] | None = field(default=None, compare=False)
    """The traits that are known, by environment id and then by a checksum of arguments and reset options.

    Those of any other environment are detected when it is first built. None turns detection off."""
    variables: Variables = field(default_factory=Variables, compare=False)
    """The values of the `${VARIABLE}`s in the code's arguments."""

    def local_path(self, path: Path) -> Path:
        """Return where a path of the user's own machine leads on this machine."""
        if self.shipped_root and path.is_absolute():
            return self.shipped_root / path.relative_to(path.anchor)
        return path


@dataclass(frozen=True)
class ConstructorCall:
    """The name of an environment or a wrapper, such as `CartPole-v1` or `file.py:Class`, and its arguments."""

    id: str
    args: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class EnvConfig:
    """Everything that `build_env` needs to build an environment with its time limit and its wrappers."""

    code: UserCode
    env: ConstructorCall
    max_episode_steps: int | None = None
    """The time limit. None keeps the environment's own."""
    wrappers: tuple[ConstructorCall, ...] = ()
    """The wrappers around the time limit, innermost first."""
    action_mask: bool | None = False
    """Whether the environment gives action masks. None leaves that to trait detection."""
    metrics: tuple[InfoMetric, ...] = ()
    """The metrics to read from each step's `info`."""
    atari: Literal["training", "scoring"] | None = None
    """Which Atari preprocessing to apply inside the time limit, if any.

    `training` makes each life an episode and clips rewards. `scoring` plays whole games for the game's own points."""
    other_variants: tuple["EnvConfig", ...] = ()
    """The same environment under other scenarios. Each gets an equal share of the episodes, but no test episode."""
    original_return: Literal["always", "if wrapped"] | None = field(default=None, compare=False)
    """When to add to the metrics the return that the environment pays before any wrapper shapes it.

    `if wrapped` adds it only if there is a wrapper that may change rewards. None never does."""
    reset_options: Mapping[str, Any] = field(default_factory=dict)
    """The `options` that every reset is given."""
    isolate: bool | None = None
    """Whether each copy runs in a process of its own. None leaves that to trait detection."""
    cases: int | None = None
    """The length of the list of cases that resets move through, or False if there is no list. None detects it."""
    validation_episodes: int = field(default=0, compare=False)
    """How many cases testing leaves to validation, if the list of cases has no known end."""
    traits: EnvTraits | None = None
    """The traits to assume. By default they are looked up in `code`."""
    vector: bool | None = None
    """Whether the environment is a batched simulator, which steps many copies at once."""
    step_metrics: tuple[InfoMetric, ...] = field(default=(), compare=False)
    """The metrics whose value at each step is to be reported, because they steer training."""
    weights: Mapping[str, float] = field(default_factory=dict, compare=False)
    """With several objectives, the signed weight of each, by which a scored episode gets its weighted sum."""

    @property
    def steps_as_batch(self) -> bool:
        """Whether all copies are in one batched simulator. Wrappers, variants and reset options need one each."""
        return bool(self.vector) and not (self.wrappers or self.other_variants or self.reset_options)
