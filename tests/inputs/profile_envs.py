"""Small environments whose profile is known: with and without hidden state, wide bounds, or waiting."""

import subprocess
import sys
import threading
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Cart(gym.Env):
    """Bring a mass to rest at the origin. Useful forces are up to about 4 `unit`s, whatever the `bound` says."""

    def __init__(self, bound=3.0, clip=np.inf, breaks_at=np.inf, shows_speed=True, sensor_noise=0.0, unit=1.0):
        self.action_space = spaces.Box(-bound * unit, bound * unit, (1,))
        self.observation_space = spaces.Box(-np.inf, np.inf, (1 + shows_speed,))
        self.clip = clip
        self.breaks_at = breaks_at
        self.sensor_noise = sensor_noise
        self.unit = unit
        self.is_broken = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.state = self.np_random.normal(size=2)
        return self.observe(), {}

    def step(self, action):
        assert action in self.action_space
        force = float(np.clip(action[0] / self.unit, -self.clip, self.clip))
        self.is_broken |= abs(force) > self.breaks_at
        if self.is_broken:
            raise OverflowError("The solver has diverged for good")
        self.t += 1
        self.state = self.state + 0.1 * np.array([self.state[1], force])
        cost = self.state @ self.state + 0.1 * force**2
        return self.observe(), (50 - cost) / self.unit, False, self.t == 30, {}

    def observe(self):
        seen = self.state + self.sensor_noise * self.np_random.normal(size=2)
        return ((seen + 100) * self.unit).astype(np.float32)[: self.observation_space.shape[0]]


class UnpaidCart(Cart):
    """Pays nothing that a short push could find, so only its movement shows what forces make sense."""

    def step(self, action):
        observation, _reward, *rest = super().step(action)
        return observation, 0.0, *rest


class UnseededCart(Cart):
    """Goes on with its own generator, so that no episode can be replayed."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=None if self._np_random else 0)


class Orders(gym.Env):
    """Order up to 600 items with no declared limit, and set a price whose bounds of 0 and 1 are meant."""

    observation_space = spaces.Box(0, 1000, (1,))
    action_space = spaces.Box(0, np.array([np.inf, 1], np.float32))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.demand = self.np_random.uniform(200, 600, 1).astype(np.float32)
        return self.demand, {}

    def step(self, action):
        order, price = map(float, action)
        return self.demand, 5 * min(order, float(self.demand[0])) - 3 * order + price, True, False, {}


class SlowValve(gym.Env):
    """Creeps towards the opening that is asked for, so that at first every large action does the same."""

    observation_space = action_space = spaces.Box(0, 100, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.opening = np.zeros(1, np.float32)
        return self.opening, {}

    def step(self, action):
        self.opening = self.opening + np.clip(action - self.opening, -0.1, 0.1)
        return self.opening, -abs(float(self.opening[0]) - 80), False, False, {}


class Cue(gym.Env):
    """Shows a random sign at each step. The last step pays for naming the one that was shown at `asks_for`."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def __init__(self, length=10, asks_for=0, pays_for_the_sign=False):
        self.length = length
        self.asks_for = asks_for
        self.pays_for_the_sign = pays_for_the_sign

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.signs = self.np_random.integers(2, size=self.length + 1)
        return self.signs[0], {}

    def step(self, action):
        self.t += 1
        sign = self.signs[self.asks_for]
        prize = sign if self.pays_for_the_sign else action == sign
        is_last = self.t == self.length
        return self.signs[self.t], float(is_last and prize), is_last, False, {}


class Costly(gym.Env):
    """Spends some time on each step in the way that `how` names, and fails at step `fails_at`."""

    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, how="sleep", seconds_a_step=0.01, first_step_seconds=0.0, fails_at=None):
        self.spend = getattr(self, how)
        self.seconds = seconds_a_step
        self.first_step_seconds = first_step_seconds
        self.fails_at = fails_at
        self.num_steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.num_steps += 1
        if self.num_steps == self.fails_at:
            raise RuntimeError("The licence has run out")
        if self.num_steps == 1:
            time.sleep(self.first_step_seconds)
        self.spend()
        return 0, 0.0, False, False, {}

    def sleep(self):
        time.sleep(self.seconds)

    def compute(self):
        until = time.thread_time() + self.seconds
        while time.thread_time() < until:
            pass

    def compute_in_a_thread(self):
        thread = threading.Thread(target=self.compute)
        thread.start()
        thread.join()

    def compute_in_a_child(self):
        if self.num_steps == 1:
            solver = "import sys\nfor line in sys.stdin: print(sum(range(10**6)), flush=True)"
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.child = subprocess.Popen([sys.executable, "-c", solver], bufsize=0, **pipes)
        self.child.stdin.write(b"step\n")
        self.child.stdout.readline()

    def close(self):
        if hasattr(self, "child"):
            self.child.communicate()


class Plant(gym.Env):
    """Pays `wage` at each of `length` steps, and 1 more for naming the cue. With `quits`, a wrong answer ends it."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def __init__(self, wage=0.0, length=10, quits=False):
        self.wage = wage
        self.length = length
        self.quits = quits

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.cue = int(self.np_random.integers(2))
        return self.cue, {}

    def step(self, action):
        is_right = action == self.cue
        self.t += 1
        self.cue = int(self.np_random.integers(2))
        return self.cue, self.wage + is_right, bool(self.t == self.length or (self.quits and not is_right)), False, {}
