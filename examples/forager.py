"""An environment as a scientist might write it: one file, no registration and no packaging."""

import gymnasium as gym
import numpy as np

MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])


class Forager(gym.Env):
    """An animal roams a field that wraps around, and has 60 steps to eat what it can.

    It sees a square of `view` cells a side. Berries pay 1, toadstools cost 1, and each step costs
    `step_cost`. Whatever is eaten grows again somewhere else.
    """

    def __init__(self, view: int = 3, step_cost: float = 0.01, size: int = 15):
        self.step_cost, self.size = step_cost, size
        self.offsets = np.arange(view) - view // 2
        self.observation_space = gym.spaces.Box(-1, 1, (view, view), np.float32)
        self.action_space = gym.spaces.Discrete(len(MOVES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.place = 0, np.zeros(2, int)
        self.field = np.zeros((self.size, self.size), np.float32)
        for food in [1] * 14 + [-1] * 14:
            self.grow(food)
        return self.look(), {}

    def step(self, action):
        self.steps += 1
        self.place = (self.place + MOVES[action]) % self.size
        eaten = float(self.field[tuple(self.place)])
        if eaten:
            self.field[tuple(self.place)] = 0
            self.grow(eaten)
        return self.look(), eaten - self.step_cost, False, self.steps == 60, {}

    def grow(self, food):
        while True:
            cell = tuple(self.np_random.integers(self.size, size=2))
            if not self.field[cell] and cell != tuple(self.place):
                self.field[cell] = food
                return

    def look(self):
        rows, columns = (self.place[:, None] + self.offsets) % self.size
        return self.field[rows[:, None], columns]
