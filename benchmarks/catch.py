"""An environment with Atari's observations and next to no cost, so that a benchmark times the network."""

import gymnasium as gym
import numpy as np

SIDE, CELL, FRAMES = 21, 4, 4


class Catch(gym.Env):
    """Move a paddle under a falling ball. The channels are the last four frames."""

    observation_space = gym.spaces.Box(0, 255, (SIDE * CELL, SIDE * CELL, FRAMES), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height, self.column, self.paddle = 0, int(self.np_random.integers(SIDE)), SIDE // 2
        self.seen = [(self.height, self.paddle)] * FRAMES
        return self.draw(), {}

    def step(self, action):
        self.height, self.paddle = self.height + 1, min(max(self.paddle + int(action) - 1, 1), SIDE - 2)
        self.seen = [*self.seen[1:], (self.height, self.paddle)]
        landed = self.height == SIDE - 1
        return self.draw(), landed * (1.0 if abs(self.paddle - self.column) <= 1 else -1.0), landed, False, {}

    def draw(self):
        cells = np.zeros((SIDE, CELL, SIDE, CELL, FRAMES), np.uint8)
        for frame, (height, paddle) in enumerate(self.seen):
            cells[height, :, self.column, :, frame] = cells[-1, :, paddle - 1 : paddle + 2, :, frame] = 255
        return cells.reshape(self.observation_space.shape)


gym.register("Catch-v0", Catch)
