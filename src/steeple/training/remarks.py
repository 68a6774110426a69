"""What a run has to tell its user beside its figures."""

from dataclasses import dataclass, field


@dataclass
class Remarks:
    """Any thread may add to them."""

    exact: bool = True
    """Whether a fresh run of these settings would end with the same weights."""
    warnings: list[str] = field(default_factory=list)

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def depart(self, why: str) -> None:
        """From here on, the run differs from a fresh one."""
        self.exact = False
        self.warn(why)
