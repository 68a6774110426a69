"""The result of comparing a final policy with one reference.

A *reference* is another way to act: `random` actions, the best `constant` action, or a rule or an older policy that the
user has named under `evaluate.references`. A *requirement* is the user's limit on a metric's mean.
"""

from dataclasses import dataclass
from typing import Any, Literal

from steeple.common.formatting import format_number
from steeple.config.sections.evaluate import CONSTANT_REFERENCE, RANDOM_REFERENCE
from steeple.stats import Interval

ReferenceOutcome = Literal["better", "worse", "tie", "unclear", "disqualified", "unscored"]

_MAX_SHOWN_ELEMENTS = 6


@dataclass(frozen=True)
class ReferenceResult:
    """How one reference scores on the final policy's test episodes, and how the policy compares with it."""

    score: Interval | None
    """The reference's mean score, with a 95% interval over the episodes. It is None if it could not be scored."""
    difference: Interval | None
    """The policy's score minus the reference's, paired by episode."""
    outcome: ReferenceOutcome
    """What that shows of the policy.

    It is `better` or `worse` if the whole interval says so, `tie` if every episode scores the same, and otherwise
    `unclear`. A reference that the policy does not beat is `disqualified` if it misses a requirement and the policy
    meets them all. One that has no score is `unscored`.
    """
    action: Any = None
    """For `constant`, the action: a number, or lists and dicts in the shape of the action space."""
    unmet: tuple[str, ...] = ()
    """The evidence on each requirement that the reference is shown to miss."""
    note: str = ""
    """Why the reference has no score, or how its episodes were cut short."""


def describe_reference(name: str, result: ReferenceResult) -> str:
    """Return the words for a reference within a sentence, such as "random actions"."""
    if name == RANDOM_REFERENCE:
        return "random actions"
    if name != CONSTANT_REFERENCE:
        return f"your reference {name}"
    if result.action is None:
        return "the best constant action"
    return f"the best constant action ({format_action(result.action)})"


def format_action(action: Any) -> str:
    """Return a number, or nested lists and dicts of them, as text. A long list is shortened."""
    if isinstance(action, dict):
        return f"{{{', '.join(f'{key}: {format_action(part)}' for key, part in action.items())}}}"
    if not isinstance(action, list | tuple):
        return str(action) if isinstance(action, int) else format_number(action)
    if len(action) == 1:
        return format_action(action[0])
    elements = [format_action(element) for element in action[:_MAX_SHOWN_ELEMENTS]]
    if len(action) > _MAX_SHOWN_ELEMENTS:
        elements.append("…")
    return f"[{', '.join(elements)}]"
