"""A feature network and a callback of your own. fourier.yaml uses both."""

import numpy as np


class Fourier:
    """Sines and cosines of learnt mixtures of the observation, beside the observation itself."""

    def init(self, rng, inputs):
        return {"frequencies": rng.normal(0, 0.5, (inputs, 16))}

    def apply(self, xp, weights, x):
        # `xp` is NumPy when acting and jax.numpy when learning.
        phases = x @ weights["frequencies"]
        return xp.concatenate([x, xp.sin(phases), xp.cos(phases)], axis=1)


def raise_gravity(moment):
    """A curriculum: the pendulum learns to swing up in weak gravity, and has the real 10 from halfway on."""
    gravity = float(np.interp(moment.step / moment.total_steps, [0, 0.5], [4, 10]))
    for env in moment.envs:
        env.unwrapped.g = gravity
    moment.metrics["gravity"] = gravity
