"""The pixel lander at 48 pixels, drawn in three ways."""

import gymnasium as gym
import numpy as np

from steeple.tasks import PixelLander


class Rendered(PixelLander):
    """On Gymnasium's renderer. AgentForge draws the screen after every step of the physics, and keeps the last.

    It shrinks that with OpenCV. Picking single pixels, as here, costs less.
    """

    def __init__(self, every_step, render_mode=None):
        super().__init__(renderer="gymnasium")
        self._picked = np.ix_(np.arange(48) * 400 // 48, np.arange(48) * 600 // 48, [1])
        if every_step:
            step = self.game.step

            def step_and_draw(action):
                result = step(action)
                self._screen = self.game.render()
                return result

            self.game.step = step_and_draw

    def _look(self):
        screen, self._screen = self.render(), None
        return screen[self._picked]


gym.register("fast-v0", lambda render_mode=None: PixelLander())
gym.register("once-v0", Rendered, kwargs={"every_step": False})
gym.register("agentforge-v0", Rendered, kwargs={"every_step": True})
