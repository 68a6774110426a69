"""A trained policy: raw observation in, legal action out."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from steeple.errors import InputError
from steeple.policy.inputs import Normalizer, first_frames, push_frame
from steeple.policy.network import Network, Weights
from steeple.spaces.actions import Actions
from steeple.spaces.layout import Array
from steeple.spaces.observations import Mismatch, Observations


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """Everything needed to act. Get one from `steeple.load_policy`."""

    observations: Observations
    actions: Actions
    network: Network
    weights: Weights
    frames: int = 1
    normalizer: Normalizer | None = None
    value_scale: float = 1.0
    """What the value network's output is multiplied by, to undo reward normalisation."""
    about: dict[str, Any] = field(default_factory=dict)
    """Where the policy came from: environment, algorithm, seed, steps and Steeple's version."""
    _rng: list[np.random.Generator] = field(default_factory=list, init=False)

    def predict(
        self, obs: Any, state: Array | None = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, Array | None]:
        """The action for one observation, or the actions for a batch, and the state to pass next time.

        The state is None unless the policy stacks frames. Then pass it back at every step; at the start
        of an episode pass None, or set `episode_start` (one flag, or one for each row of a batch).
        """
        stack, batched = self._stack(obs, state, episode_start)
        outputs = self.outputs(stack)
        if not deterministic:
            if not self._rng:
                self.seed(None)
            outputs = outputs + self.noise(self._rng[0], len(outputs))
        actions = self.actions.decode(self.network.distribution.greedy(outputs))
        return actions if batched else actions[0], stack if self.frames > 1 else None

    def value(self, obs: Any, state: Array | None = None, episode_start: Any = None) -> Any:
        """The discounted return that the critic expects from here, in the environment's reward units."""
        stack, batched = self._stack(obs, state, episode_start)
        values = self.network.value(np, self.weights, self.normalize(stack)) * self.value_scale
        return values if batched else float(values[0])

    def seed(self, seed: int | None) -> None:
        """Make the actions sampled with `deterministic=False` repeatable."""
        self._rng[:] = [np.random.default_rng(seed)]

    def normalize(self, stack: Array) -> Array:
        return stack if self.normalizer is None else self.normalizer(stack)

    def outputs(self, stack: Array) -> Any:
        """The action distribution's parameters for rows of stacked features."""
        return self.network.outputs(np, self.weights, self.normalize(stack))

    def noise(self, rng: np.random.Generator, *shape: int) -> Array:
        """What to add to `outputs` so that the greedy choice is a sample."""
        return self.network.distribution.noise(rng, shape, self.weights["log_std"])

    def _stack(self, obs: Any, state: Array | None, episode_start: Any) -> tuple[Array, bool]:
        try:
            raw, batched = self.observations.copy_any(obs)
            features = self.observations.features(raw)
        except Mismatch as error:
            raise InputError(f"This policy cannot act on that input: {error}.") from None
        fresh = first_frames(features, self.frames)
        if state is None or self.frames == 1:
            return fresh, batched
        starts = np.reshape(False if episode_start is None else episode_start, (-1, 1))
        if np.shape(state) != fresh.shape or len(starts) not in (1, len(fresh)):
            raise InputError(
                f"For {len(fresh)} observation(s), state must have shape {fresh.shape} (not {np.shape(state)}) "
                "and episode_start one flag each. Pass the state that predict last returned, or None."
            )
        return np.where(starts, fresh, push_frame(np.asarray(state, np.float32), features)), batched

    def __repr__(self) -> str:
        return f"Policy({', '.join(f'{key}={value!r}' for key, value in self.about.items())})"
