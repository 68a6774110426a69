"""`WrapperPipeline`: what an environment's wrappers do to observations and actions, as a policy file stores it.

Each wrapper is stored as *steps*, such as a resize or a frame stack, which repeat its work without Gymnasium. With
them, the policy acts on the *bare* environment, which has no wrappers. They work on a batch with one row for each
episode, and a row is *due* unless a step has withheld its observation, as a skipped frame is.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from steeple.errors import InputError
from steeple.policy.wrappers import action_steps, observation_steps, stateful_steps
from steeple.policy.wrappers.step import ObservationParts, StepContext, Values, WrapperStep
from steeple.policy.wrappers.user_wrapper import UserWrapperRunner, UserWrapperStep
from steeple.spaces.env_spaces import EnvSpaces

_STEP_CLASS_BY_KIND: dict[str, type[WrapperStep]] = {
    "Pick": observation_steps.SelectParts,
    "Flatten": observation_steps.Flatten,
    "Reshape": observation_steps.Reshape,
    "Cast": observation_steps.Cast,
    "Rescale": observation_steps.Rescale,
    "Grey": observation_steps.Grayscale,
    "Resize": observation_steps.Resize,
    "Bin": observation_steps.Discretize,
    "Stack": stateful_steps.FrameStack,
    "Delay": stateful_steps.Delay,
    "Clock": stateful_steps.AddTime,
    "Skip": stateful_steps.FrameSkip,
    "EveryFrame": stateful_steps.RequireEveryFrame,
    "Serve": stateful_steps.StartEachLife,
    "Clip": action_steps.ClipAction,
    "Unscale": action_steps.UnscaleAction,
    "Centres": action_steps.BinCentres,
    "Own": UserWrapperStep,
}
"""The only classes that a policy file can name. The keys are a part of the file format."""
_KIND_BY_STEP_CLASS = {step_class: kind for kind, step_class in _STEP_CLASS_BY_KIND.items()}


@dataclass(frozen=True, eq=False)
class WrapperPipeline:
    """The wrappers that a policy was trained within, as steps from the bare environment to the wrapped one.

    The names of the fields are keys in policy files.
    """

    names: tuple[str, ...] = ()
    """The names of the wrappers that change observations or actions."""
    neutral: tuple[str, ...] = ()
    """The names of the wrappers that change neither, and so have no steps."""
    steps: tuple[WrapperStep, ...] = ()
    """The steps of all the wrappers, innermost first."""
    bare: EnvSpaces | None = None
    """The spaces of the environment without its wrappers. They are known if there are steps."""
    wrapped: EnvSpaces | None = None
    """The spaces that the network was trained on. They too are known if there are steps."""
    obstacle: str | None = None
    """Why the wrappers could not be turned into steps, if they could not. The text follows the word "because"."""
    seen_range: tuple[float, float] | None = None
    """The least and the greatest value in a sample of bare observations, if any of those lay outside its bounds."""
    seen_apart: bool = False
    """Whether every observation in the sample behind `seen_range` lay outside the wrapped space."""
    may_step_in: bool = False
    """Whether a wrapper counts as `neutral` only because it was never seen to change anything, and so might yet."""

    @property
    def user_wrapper_references(self) -> list[str]:
        """The names, such as `file.py:Class`, of the wrappers whose code has to be imported, innermost first."""
        return list(dict.fromkeys(step.reference for step in self.steps if isinstance(step, UserWrapperStep)))

    @property
    def is_atari(self) -> bool:
        """Whether the steps include the preprocessing of `env.atari`, which reads the game's `info`."""
        return any(isinstance(step, stateful_steps.StartEachLife) for step in self.steps)

    @property
    def holds_actions(self) -> bool:
        """Whether an action may have to be held over several steps of the bare environment."""
        return any(step.may_skip for step in self.steps)

    def require_usable(self) -> None:
        """Raise `InputError` if the wrappers could not be made a part of the policy."""
        if self.obstacle:
            raise InputError(
                f"This policy cannot act on the bare environment, because {self.obstacle}.",
                kind="wrapper_not_includable",
                advice="In Python, load it with wrapped=True and apply the wrappers yourself. To export or serve such "
                "a policy, make the wrapper a part of the environment: train with an env.id that names a function "
                "which returns it wrapped.",
            )

    def with_runners(self, make_runner: Callable[[UserWrapperStep], UserWrapperRunner]) -> Self:
        """Return a copy in which each step that needs a wrapper's code has been given it."""
        steps = [
            replace(step, runner=make_runner(step)) if isinstance(step, UserWrapperStep) else step
            for step in self.steps
        ]
        return replace(self, steps=tuple(steps))

    def observe(self, context: StepContext, parts: ObservationParts) -> ObservationParts:
        """Turn bare observations into wrapped ones. Afterwards, `context.is_due` says which rows need a decision."""
        for step in self.steps:
            if step.is_costly and context.xp is np and not context.is_due.any():
                parts = _blank_result(step, context, parts)
            else:
                parts = step.observe(context, parts)
        return parts

    def act(self, context: StepContext, action: Values) -> Values:
        """Turn wrapped actions into bare ones. A row that is not due repeats its last action, and ignores this one."""
        if self.holds_actions:
            held_action = context.read_state(action.shape[1:])
            action = context.write_state(action, held_action)
        for step in reversed(self.steps):
            action = step.act(context, action)
        return action

    def to_json(self) -> dict[str, Any]:
        """Return the pipeline as JSON data, without the code of any wrapper."""
        return vars(self) | {
            "steps": [_step_to_json(step) for step in self.steps],
            "bare": self.bare.to_json() if self.bare else None,
            "wrapped": self.wrapped.to_json() if self.wrapped else None,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """Read what `to_json` wrote. Damaged data raises `ValueError`, `LookupError` or `TypeError`."""
        steps = tuple(_step_from_json(step) for step in data["steps"])
        return cls(
            names=tuple(data["names"]),
            neutral=tuple(data["neutral"]),
            steps=steps,
            bare=EnvSpaces.from_json(data["bare"]) if steps else None,
            wrapped=EnvSpaces.from_json(data["wrapped"]) if steps else None,
            obstacle=data["obstacle"],
            seen_range=tuple(data["seen_range"]) if data["seen_range"] else None,
            seen_apart=data["seen_apart"],
            may_step_in=data.get("may_step_in", False),
        )


def _blank_result(step: WrapperStep, context: StepContext, parts: ObservationParts) -> ObservationParts:
    """Return zeros in the shapes that a step would give, which running it on no rows at all shows cheaply."""
    empty_result = step.observe(context, {path: part[:0] for path, part in parts.items()})
    return {path: np.zeros((len(context.is_due), *part.shape[1:])) for path, part in empty_result.items()}


def _step_to_json(step: Any) -> dict[str, Any]:
    values = {field.name: getattr(step, field.name) for field in fields(step) if field.name != "runner"}
    return {"kind": _KIND_BY_STEP_CLASS[type(step)], **values}


def _step_from_json(data: dict[str, Any]) -> WrapperStep:
    step_class = _STEP_CLASS_BY_KIND[data["kind"]]
    return step_class(**{name: data[name] for name in data if name != "kind"})
