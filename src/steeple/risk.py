"""What a safety filter imports. It needs nothing else of Steeple."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HighRisk:
    """Returned by a safety filter: the policy's action is taken only if a person approves, and else the fallback's."""

    reason: str = "the filter marked it as high-risk"
