"""Environments that come with Steeple. They import nothing else of it."""

from typing import TYPE_CHECKING, Any

from steeple.tasks.warehouse import Warehouse

if TYPE_CHECKING:
    from steeple.tasks.pixel_lander import PixelLander

__all__ = ["PixelLander", "Warehouse"]


def __getattr__(name: str) -> Any:
    if name != "PixelLander":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Imported on first use, since only the lander needs Box2D.
    from steeple.tasks.pixel_lander import PixelLander

    return PixelLander
