"""Environments that come with Steeple. They import nothing else of it."""

from steeple.tasks.pixel_lander import PixelLander

__all__ = ["PixelLander"]
