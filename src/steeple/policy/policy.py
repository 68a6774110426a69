"""`Policy`, a trained policy that turns a raw observation into a legal action, with NumPy alone.

Inside, an observation is encoded as a *frame*, and the network reads an *input row*: the latest frames and the memory
in one flat array (see `inputs`). For a policy that stacks frames or has a memory, those rows are the `state` that
`predict` returns.

The *memory* is a recurrent policy's hidden state. To *score* a policy is to evaluate it, during or after training.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from steeple.errors import Diverged, InputError
from steeple.policy.distributions import MASKED
from steeple.policy.inputs import Normalizer
from steeple.policy.layers import Weights
from steeple.policy.network import Features, Network
from steeple.spaces.actions import ActionCodec
from steeple.spaces.layout import Array
from steeple.spaces.masks import parse_action_masks
from steeple.spaces.observations import ObservationEncoder, SpaceMismatch


class Actor(Protocol):
    """Anything that is asked for actions as a `Policy` is, such as a model of Stable-Baselines3."""

    def predict(
        self,
        obs: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool | None = None,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Return the action for an observation, or the actions for a batch, and the state to pass next time."""


class ParsedObservations(NamedTuple):
    """One observation or a batch, checked against the policy's spaces. The arrays have one row for each."""

    raw: Array
    """The observations' numbers, flat and not yet encoded."""
    masks: Array | None
    frames: Array
    is_batch: bool


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """A trained policy with everything that it needs to act. Get one from `steeple.load_policy`.

    `value`, `probabilities` and `log_prob` take the same `state`, `episode_start` and `action_masks` as
    `predict` does for that step, and change none of them.
    """

    observations: ObservationEncoder
    actions: ActionCodec
    network: Network
    weights: Weights
    normalizer: Normalizer | None = None
    value_scale: float = 1.0
    """What the critic's output is multiplied by, to undo reward normalisation."""
    about: dict[str, Any] = field(default_factory=dict)
    """Where the policy came from: environment, algorithm, seed, steps, Steeple's version, and `scored_on`, the
    environment's settings at evaluation. If it was scored with sampled actions, `actions` is `sampled`. If it was
    trained with a `reward_offset`, that is here too."""
    _rng: list[np.random.Generator] = field(default_factory=list, init=False)
    """Holds the generator of sampled actions, once there is one. It is a list because the class is frozen."""

    @property
    def sampled(self) -> bool:
        """Whether the policy was scored with sampled actions, and not with greedy ones."""
        return self.about.get("actions") == "sampled"

    @cached_property
    def mask_size(self) -> int:
        """The number of flags in an action mask, or 0 if the policy takes no masks."""
        return self.network.inputs.mask_size

    @cached_property
    def stateful(self) -> bool:
        """Whether the policy stacks frames or has a memory."""
        return self.network.inputs.size > self.network.inputs.frame_size

    def predict(
        self,
        obs: Any,
        state: Array | None = None,
        episode_start: Any = None,
        deterministic: bool | None = None,
        action_masks: Any = None,
    ) -> tuple[Any, Array | None]:
        """Return the action for one observation, or the actions for a batch, and the state to pass next time.

        The state is None unless the policy stacks frames or has a memory. Then pass it back at every step; at
        the start of an episode pass None, or set `episode_start` (one flag, or one for each row of a batch).
        A policy that was trained with action masks needs them here too, true for each legal action.
        Without `deterministic` it acts as it was scored: greedily, unless `evaluate.actions` was `sampled`.
        """
        rows, is_batch = self.input_rows(obs, state, episode_start, action_masks)
        if deterministic is None:
            deterministic = not self.sampled

        noise = None
        if not deterministic:
            if not self._rng:
                self.seed(None)
            noise = self.noise(self._rng[0], len(rows))

        actions = self.act(rows, noise)
        next_state = rows if self.stateful else None
        return self.actions.leaf.nest(actions if is_batch else actions[0]), next_state

    def value(self, obs: Any, state: Array | None = None, episode_start: Any = None, action_masks: Any = None) -> Any:
        """Return the discounted return that the critic expects from here, in the environment's reward units."""
        if self.network.critic == "none":
            raise InputError(
                "This policy's critic had a CNN of its own, and was left out.",
                kind="no_critic",
                advice="It is in model.zip.",
            )
        rows, is_batch = self.input_rows(obs, state, episode_start, action_masks)
        values = self.network.value(np, self.weights, self._features(rows)) * self.value_scale
        return values if is_batch else float(values[0])

    def probabilities(
        self, obs: Any, state: Array | None = None, episode_start: Any = None, action_masks: Any = None
    ) -> Array:
        """Return the probability of each discrete action, from the lowest up, when actions are sampled.

        For MultiDiscrete, each element's probabilities follow one another. For MultiBinary, each is that of a 1.
        For a Dict or a Tuple, those of its Discrete and MultiDiscrete parts come first, and then its MultiBinary ones.
        """
        distribution: Any = self.network.distribution
        if all(leaf.kind == "Box" for leaf in self.actions.leaf.leaves):
            raise InputError(
                "Continuous actions have densities and not probabilities.",
                kind="continuous_actions",
                advice="Use log_prob(obs, action).",
            )
        rows, is_batch = self.input_rows(obs, state, episode_start, action_masks)
        probabilities: Array = distribution.probabilities(self.forward(rows))
        return probabilities if is_batch else probabilities[0]

    def log_prob(
        self, obs: Any, action: Any, state: Array | None = None, episode_start: Any = None, action_masks: Any = None
    ) -> Any:
        """Return the log-likelihood of an action. For a Box it is a density in the action's units, before clipping."""
        rows, is_batch = self.input_rows(obs, state, episode_start, action_masks)
        try:
            flat_actions = self.actions.leaf.unnest(action).astype(float).reshape(len(rows), self.actions.leaf.size)
            raw_action, log_scale = self.actions.encode(flat_actions)
        except ValueError as error:
            raise InputError(f"Give one action for each observation: {error}.", kind="invalid_action") from None

        log_prob, _ = self.network.distribution.assess(np, self.forward(rows), self.weights["log_std"], raw_action)
        log_prob = np.where(log_prob <= MASKED, -np.inf, log_prob - log_scale)
        return log_prob if is_batch else float(log_prob[0])

    def seed(self, seed: int | None) -> None:
        """Make sampled actions repeatable."""
        self._rng[:] = [np.random.default_rng(seed)]

    # The steps of `predict`, for callers that keep their own input rows

    def read(self, obs: Any, masks: Any) -> ParsedObservations:
        """Check and encode one observation or a batch, with its action masks."""
        return ParsedObservations(*self._parse(obs, masks))

    def _parse(self, obs: Any, masks: Any) -> tuple[Array, Array | None, Array, bool]:
        """Return the fields of `ParsedObservations` as a plain tuple. Naming them would cost `predict` 3%."""
        if masks is not None or self.mask_size:
            self.require_masks(masks)
        try:
            raw, is_batch = self.observations.to_rows(obs)
            parsed_masks = None if masks is None else parse_action_masks(masks, self.actions.leaf, len(raw))
            return raw, parsed_masks, self.observations.encode(raw, parsed_masks), is_batch
        except SpaceMismatch as error:
            raise InputError(f"This policy cannot act on that input: {error}.", kind="invalid_observation") from None

    def require_masks(self, masks: Any) -> None:
        """Refuse a call that lacks masks if the policy was trained with them, or has them if it was not."""
        if masks is None and self.mask_size:
            raise InputError(
                "This policy was trained with action masks.",
                kind="action_masks_missing",
                advice="Pass action_masks, true for each legal action.",
            )
        if masks is not None and not self.mask_size:
            raise InputError(
                "This policy was trained without action masks.",
                kind="action_masks_unexpected",
                advice="Train one with env.action_mask: true.",
            )

    def input_rows(self, obs: Any, state: Array | None, episode_start: Any, masks: Any) -> tuple[Array, bool]:
        """Return the network's input rows for the arguments of `predict`, and whether those were a batch."""
        _, _, frames, is_batch = self._parse(obs, masks)
        if not self.stateful:  # Its input row is just the frame.
            return frames, is_batch

        inputs = self.network.inputs
        initial_rows = inputs.initial_rows(frames)
        if state is None:
            return initial_rows, is_batch

        starts = np.reshape(False if episode_start is None else episode_start, (-1, 1))
        if np.shape(state) != initial_rows.shape or len(starts) not in (1, len(frames)):
            raise InputError(
                f"For {len(frames)} observation(s), state must have shape {initial_rows.shape} "
                f"(not {np.shape(state)}) and episode_start one flag each.",
                kind="invalid_state",
                advice="Pass the state that predict last returned, or None.",
            )
        continued_rows = inputs.push_frame(np.asarray(state, inputs.dtype), frames)
        return np.where(starts, initial_rows, continued_rows), is_batch

    def noise(self, rng: np.random.Generator, *shape: int) -> Array:
        """Draw the noise with which `act` samples, for rows of this shape."""
        return self.network.distribution.noise(rng, shape, self.weights["log_std"])

    def act(self, rows: Array, noise: Array | None) -> Array:
        """Return legal actions for input rows, and advance any memory in place. Without noise they are greedy.

        Those of a Dict or a Tuple are flat.
        """
        outputs = self.forward(rows)
        if not math.isfinite(np.add.reduce(outputs, None)):  # Otherwise the first option would win, as if chosen.
            raise Diverged(
                "The policy's outputs are not finite numbers. Its inputs or its weights are far too large.",
                kind="non_finite_outputs",
            )
        return self.actions.decode(self.network.distribution.choose(outputs, noise))

    def forward(self, rows: Array) -> Any:
        """Normalise input rows and return the network's outputs for them. Any memory in them is advanced in place."""
        return self.network.outputs(np, self.weights, self._advance(rows))

    def forward_with_value(self, rows: Array) -> tuple[Array, Array]:
        """Do as `forward` does, and also return the critic's estimates, in the units that it learns in."""
        features = self._advance(rows)
        return self.network.outputs(np, self.weights, features), self.network.value(np, self.weights, features)

    def with_weights(self, flat_weights: Array) -> Self:
        """Return the same policy with other weights, given as a flat vector."""
        return replace(self, weights=self.network.unflatten(flat_weights))

    def _advance(self, rows: Array) -> Features:
        """Return the rows' features, and write any new memory into the rows."""
        features = self._features(rows)
        if features.memory is not None:
            self.network.inputs.memories(rows)[:] = features.memory
        return features

    def _features(self, rows: Array) -> Features:
        """Normalise input rows, and run the layers that the policy and the critics share."""
        normalized = rows if self.normalizer is None else self.normalizer(rows)
        return self.network.features(np, self.weights, normalized)

    def __repr__(self) -> str:
        facts = ", ".join(f"{key}={value!r}" for key, value in self.about.items() if key != "scored_on")
        return f"Policy({facts})"
