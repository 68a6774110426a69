"""Calls the user's `train.callback` function.

A run may have *explorers*, processes that step its environments for the learner. The function is then called in each of
those too.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, SupportsFloat

from steeple.config.sections.settings import Settings
from steeple.envs.build import Env
from steeple.envs.config import UserCode
from steeple.envs.faults import blame_user_code
from steeple.envs.user_code.locate import locate_callable
from steeple.policy.policy import Actor


class RunLabels(NamedTuple):
    """What a run is known by in its experiment. Its training does not depend on these."""

    run_id: str
    trial: int
    params: Mapping[str, Any]


NO_LABELS = RunLabels("", 0, {})


@dataclass(frozen=True)
class CallbackInfo:
    """The argument of `train.callback`, which is called before the first step, after each update, and on resuming."""

    step: int
    total_steps: int
    envs: list[Env]
    """The training environments that are in this process. Evaluation environments are not among them."""
    policy: Actor
    metrics: dict[str, float]
    """The update's metrics. The latest number that the callback adds under each name goes into the log's next point."""
    run_id: str
    """The run's id, which names its folder and stays the same when it is resumed."""
    trial: int
    seed: int
    params: dict[str, Any]
    """The trial's searched values, by dotted name."""
    explorer: int | None = None
    """The number of the explorer that the callback is called in, or None in the learner."""


class UserCallback:
    """The user's `train.callback`, bound to the environments of this process."""

    def __init__(
        self,
        settings: Settings,
        code: UserCode,
        envs: list[Env],
        seed: int,
        labels: RunLabels,
        *,
        explorer: int | None = None,
    ) -> None:
        assert settings.train.callback
        self._function = locate_callable(settings.train.callback, code)
        self._total_steps = settings.train.schedule_steps
        self._envs = envs
        self._seed = seed
        self._labels = labels
        self._explorer = explorer

        self._description = f"The callback {settings.train.callback}"
        if not envs:
            self._description += ", in the learner, which has no environments when there are explorers,"

    def __call__(self, step: int, policy: Actor, metrics: dict[str, float]) -> dict[str, float]:
        """Call the function, and return the metrics that it added or changed."""
        info = CallbackInfo(
            step=step,
            total_steps=self._total_steps,
            envs=self._envs,
            policy=policy,
            metrics=dict(metrics),
            run_id=self._labels.run_id,
            trial=self._labels.trial,
            seed=self._seed,
            params=dict(self._labels.params),
            explorer=self._explorer,
        )
        with blame_user_code(self._description):
            self._function(info)
            return {name: value for name, value in to_float_metrics(info.metrics).items() if metrics.get(name) != value}


def to_float_metrics(metrics: Mapping[str, SupportsFloat]) -> dict[str, float]:
    """Return metrics from the user's code, which may hold NumPy or JAX scalars, as plain floats."""
    return {str(name): float(value) for name, value in metrics.items()}
