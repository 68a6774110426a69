"""Which library trains a run."""

from steeple.spec.settings import Settings
from steeple.training.backend import device_name
from steeple.training.loop import Run
from steeple.training.run import Training


def engine(settings: Settings) -> type[Training]:
    """Imports that library, and only that one."""
    if settings.sb3:
        from steeple.training.sb3.run import SB3Run

        return SB3Run
    device_name()
    return Run
