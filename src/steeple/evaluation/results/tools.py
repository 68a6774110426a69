"""The results of the commands that train nothing: `check`, `import` and `watch`.

`check` tests an experiment's environment with random actions, `import` converts another tool's configuration into an
experiment file, and `watch` records a video of a trained policy.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steeple.common.result import Result
from steeple.evaluation.results.auto import AutoPreview
from steeple.stats import Interval


@dataclass(frozen=True)
class CheckResult(Result):
    """What `steeple.check` returns: a description of the environment, and estimates of the experiment's cost."""

    env: str
    """The environment's id."""
    observation: list[str]
    """The space of each part of the observation, in Gymnasium's terms."""
    action: str
    """The action space, in Gymnasium's terms."""
    time_limit: int | None
    """The most steps that an episode can have, if there is a limit."""
    random_score: Interval | None
    """The score of random actions under the conditions of scoring. It is None if no episode ended."""
    episode_figure: str
    """The metric of `random_score`: the objective, or the return if the objective is the user's own function."""
    searched: dict[str, str]
    """The range or the options of each searched setting, by its name."""
    env_steps_per_second: float
    """How many steps one instance of the environment takes in a second."""
    train_seconds: float
    """The estimated time of one training with the user's own values, including its evaluations."""
    tune_seconds: float
    """The estimated time of the hyperparameter search, and of retraining its winner on fresh seeds."""
    memory: int
    """The estimated memory of one worker process, in bytes."""
    workers: int
    """How many trainings would run at once."""
    warnings: list[str]
    """What is doubtful about the environment or the settings."""
    observation_in_words: list[str]
    """Each part of the observation in everyday words, such as "4 numbers"."""
    action_in_words: str
    """The action in everyday words, such as "one of 2 options"."""
    frame: Path | None = None
    """A picture of the environment, if one was asked for and could be drawn."""
    auto: AutoPreview | None = None
    """What `agent: auto` has found out and would try. It is None for a named algorithm."""
    objectives: tuple[str, ...] = ()
    """If there are several objectives, their names."""


@dataclass(frozen=True)
class ImportResult(Result):
    """What `steeple.import_file` returns: the experiment file that it wrote, and how that differs from its source."""

    file: Path
    """The new experiment file."""
    algorithm: str
    """The algorithm in that file. It starts with `sb3:` if Steeple's own engine cannot run these settings."""
    reasons: list[str]
    """Why Steeple's own engine cannot run these settings, and what would have to change. It is empty if it can."""
    notes: list[str]
    """What has been left out, works in another way, or has to be installed."""


@dataclass(frozen=True)
class WatchResult(Result):
    """What `steeple.watch` returns: the video, and the episodes that it shows."""

    video: Path
    """The MP4 or GIF file."""
    episodes: list[dict[str, Any]]
    """The `seed`, `return` and `length` of each episode that is shown to its end. It is empty if `frames` is None."""
    frames: int | None
    """The number of frames. It is None if the user's own function recorded the video."""
    warnings: list[str]
    """What the user should know, such as that the video was cut short."""
