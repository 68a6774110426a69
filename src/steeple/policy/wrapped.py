"""`WrappedPolicy`: a policy together with the wrappers that it was trained within.

It takes the observations of the *bare* environment, which has no wrappers, and gives that environment's actions. In
between, observations are *raw rows*: their numbers in one flat row each, as `ObservationEncoder` makes them. A row is
*due* unless a wrapper has withheld its observation, as one that skips frames does. Only due rows get a new decision.

The *inner* policy is the one that was trained, and sees wrapped observations. The `pipeline` repeats the wrappers' work
without Gymnasium, as a list of *wrapper steps*, such as a resize or a frame stack.
"""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from steeple.errors import InputError
from steeple.policy.policy import Policy
from steeple.policy.wrappers.double_wrapping import DoubleWrapDetector
from steeple.policy.wrappers.observation_steps import SelectParts
from steeple.policy.wrappers.pipeline import WrapperPipeline
from steeple.policy.wrappers.step import AtariInfo, StepContext
from steeple.policy.wrappers.user_wrapper import UserWrapperStep
from steeple.spaces.actions import create_action_codec
from steeple.spaces.layout import Array
from steeple.spaces.masks import parse_action_masks
from steeple.spaces.observations import ObservationEncoder, SpaceMismatch, nest_by_path

_ATARI_ADVICE = "Make the game with frameskip=1, and pass on each step's info, which tells of a lost life."

_ChooseActions = Callable[[Any, Array], tuple[Array, Any]]
"""A function of the inner policy's state and the flags of episode starts. It returns actions and the next state."""


class WrappersIncludedWarning(UserWarning):
    """Warns that a policy includes its wrappers, and could not tell if a program applied them too."""


class WrappedPolicyState(NamedTuple):
    """What a `WrappedPolicy` carries from step to step, for a batch of episodes."""

    numbers: Array | None = None
    """The state of the wrapper steps and of the network, with shape `[rows, state_size]`."""
    objects: Mapping[Any, Any] | None = None
    """The state of the user's own wrappers and of a Stable-Baselines3 model, by its owner."""
    wrapped_actions: Array | None = None
    """The inner policy's latest actions, if it has just chosen one for every row. The next step does not read them."""


class BareObservations(NamedTuple):
    """A caller's observation or batch, checked against the bare space. Its fields match `Policy.read`'s result."""

    raw: Array
    masks: Array | None
    frames: None
    """There are no encoded frames yet, since what the wrappers give depends on the episode so far."""
    is_batch: bool


class _InnerInputs(NamedTuple):
    """What the inner policy is given in one call: the observations as the wrapped environment would have given them."""

    context: StepContext
    observation: Any
    """The observations of only those rows that are due a decision."""
    masks: Array | None
    """The action masks of the same rows."""
    state: Array | None
    """The inner policy's state, of all rows."""


class WrappedPolicy:
    """What `steeple.load_policy` returns if wrappers changed observations or actions. It is used as a `Policy` is.

    Call it at every step of the bare environment, and pass its state back.

    Args:
        inner: The policy for the wrapped environment: a `Policy`, or a model of Stable-Baselines3.
        pipeline: The wrappers.
        detect_double_wrapping: Whether to refuse observations that seem to have been wrapped already.
    """

    def __init__(self, inner: Any, pipeline: WrapperPipeline, *, detect_double_wrapping: bool = True) -> None:
        if not (pipeline.bare and pipeline.wrapped):
            raise ValueError("its wrappers have no spaces")
        self.inner = inner
        self.pipeline = pipeline
        self.about: dict[str, Any] = inner.about
        self.observations = ObservationEncoder(pipeline.bare.observation, exact=True)
        has_inner_actions = isinstance(inner, Policy) and inner.actions.leaf == pipeline.bare.action
        action_range = inner.actions.action_range if has_inner_actions else None
        self.actions = create_action_codec(pipeline.bare.action, scale=False, action_range=action_range)
        self.double_wrap_detector = DoubleWrapDetector(pipeline, self.observations)
        self.double_wrap_detector.is_active &= detect_double_wrapping

        self._wrapped_spaces = pipeline.wrapped
        self._is_native = isinstance(inner, Policy)
        """Whether the inner policy is Steeple's own, and not a model of Stable-Baselines3."""
        # Such a wrapper may be there to drop or replace a value that is not finite.
        self._may_repair_values = self._is_native and any(
            isinstance(step, UserWrapperStep | SelectParts) for step in pipeline.steps
        )
        has_stateful_user_wrapper = any(isinstance(step, UserWrapperStep) and step.remembers for step in pipeline.steps)
        self._has_object_state = has_stateful_user_wrapper or not self._is_native

        self.mask_size: int = inner.mask_size if self._is_native else 0
        self.state_size = self._measure_state_size()
        """How many numbers each row of the state has."""
        self.stateful = bool(self.state_size) or self._has_object_state

    @property
    def sampled(self) -> bool:
        """Whether the policy was evaluated with sampled actions, and so samples by default."""
        return self.about.get("actions") == "sampled"

    @property
    def model(self) -> Any:
        """Stable-Baselines3's object, if the policy was loaded from one of its models."""
        return self.inner.model

    @property
    def usage_advice(self) -> str:
        """The advice, for errors and warnings, that tells a caller not to apply the wrappers."""
        advice = (
            f"The policy includes {self._wrapper_names}, so it takes the bare environment's observations "
            "and gives its actions. Do not apply those wrappers yourself."
        )
        return f"{advice} {_ATARI_ADVICE}" if self.pipeline.is_atari else advice

    def predict(
        self,
        obs: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool | None = None,
        action_masks: Any = None,
        info: Mapping[str, Any] | None = None,
    ) -> tuple[Any, Any]:
        """Return the action for an observation, or those for a batch, and the next state, as `Policy.predict` does.

        `info` is that of the environment's latest step. Only an Atari policy reads it.
        """
        raw, masks, _, is_batch = self.read(obs, action_masks, leniently=self._may_repair_values)
        atari_info = _read_atari_info(info) if self.pipeline.is_atari else None
        inputs = self._apply_wrappers(raw, masks, self._check_state(state, len(raw)), episode_start, atari_info)

        def choose_actions(inner_state: Any, is_first: Array) -> tuple[Array, Any]:
            chosen, state = self.inner.predict(inputs.observation, inner_state, is_first, deterministic, inputs.masks)
            return self._wrapped_spaces.action.unnest(chosen), state

        actions, next_state = self._decide(inputs, choose_actions)
        action = self.actions.leaf.nest(actions if is_batch else actions[0])
        state = next_state if self._has_object_state else next_state.numbers
        return action, state

    def predict_rows(
        self, raw: Array, masks: Array | None, state: WrappedPolicyState, noise: Array | None, lives: float = 0
    ) -> tuple[Array, WrappedPolicyState]:
        """Return the actions and the next state for raw rows that `read` has checked. Without `noise` it is greedy."""
        inputs = self._apply_wrappers(raw, masks, state, None, AtariInfo(lives))

        def choose_actions(inner_state: Any, is_first: Array) -> tuple[Array, Any]:
            input_rows, _ = self.inner.input_rows(inputs.observation, inner_state, is_first, inputs.masks)
            return self.inner.act(input_rows, noise), input_rows

        return self._decide(inputs, choose_actions)

    def value(self, obs: Any, state: Any = None, episode_start: Any = None, action_masks: Any = None) -> Any:
        """Return the critic's estimate, as `Policy.value` does. It is in the units of the wrapped rewards."""
        return self._query_inner(self.inner.value, obs, state, episode_start, action_masks)

    def probabilities(self, obs: Any, state: Any = None, episode_start: Any = None, action_masks: Any = None) -> Any:
        """Return the probability of each discrete action of the wrapped environment, as `Policy.probabilities` does."""
        return self._query_inner(self.inner.probabilities, obs, state, episode_start, action_masks)

    def log_prob(
        self, obs: Any, action: Any, state: Any = None, episode_start: Any = None, action_masks: Any = None
    ) -> Any:
        """Return the log-probability of an action of the bare environment, as `Policy.log_prob` does."""
        wrapped_action, log_determinant = self._invert_action(action)
        nested_action = self._wrapped_spaces.action.nest(wrapped_action)

        def bare_log_prob(observation: Any, *other_args: Any) -> Any:
            return self.inner.log_prob(observation, nested_action, *other_args) - log_determinant

        return self._query_inner(bare_log_prob, obs, state, episode_start, action_masks)

    def seed(self, seed: int | None) -> None:
        """Make sampled actions repeatable."""
        self.inner.seed(seed)

    def noise(self, rng: np.random.Generator, *shape: int) -> Array:
        """Draw the random numbers with which `predict_rows` samples its actions."""
        return self.inner.noise(rng, *shape)  # type: ignore[no-any-return]

    def read(self, obs: Any, masks: Any, *, leniently: bool = False) -> BareObservations:
        """Check a caller's observations and masks, as `Policy.read` does. Raises `InputError` if they do not fit.

        With `leniently`, the values are left for the inner policy to check, once the wrappers have had them.
        """
        if self._is_native:
            self.inner.require_masks(masks)
        try:
            raw, is_batch = self.observations.to_rows(obs)
            if self.double_wrap_detector.is_active:
                self._refuse_if_wrapped(raw)
            if not leniently:
                self.observations.encode(raw)  # This checks the values.
        except SpaceMismatch as error:
            raise _invalid_input(error, advice=self.usage_advice) from None

        try:
            checked_masks = None if masks is None else parse_action_masks(masks, self._wrapped_spaces.action, len(raw))
        except SpaceMismatch as error:
            raise _invalid_input(error) from None
        return BareObservations(raw, checked_masks, None, is_batch)

    def warn_if_double_wrapping_undetectable(self) -> None:
        """Warn if the observations cannot show whether a program applies the wrappers as well."""
        if self.double_wrap_detector.is_ambiguous:
            way_out = "Load it with wrapped=False if you do not, or with wrapped=True to leave them out."
            warnings.warn(f"{self.usage_advice} {way_out}", WrappersIncludedWarning, stacklevel=3)

    def __repr__(self) -> str:
        return f"WrappedPolicy({self.inner!r}, including {self._wrapper_names})"

    @property
    def _wrapper_names(self) -> str:
        return ", ".join(self.pipeline.names)

    def _refuse_if_wrapped(self, raw: Array) -> None:
        evidence = self.double_wrap_detector.find_evidence(raw)
        if evidence:
            raise InputError(
                f"This observation seems to be wrapped already: {evidence}.",
                kind="observation_already_wrapped",
                advice=self.usage_advice,
            )

    def _check_state(self, state: Any, num_rows: int) -> WrappedPolicyState:
        """Return a caller's state, which may be a bare array, once it is known to fit this policy and this batch."""
        if state is None or not self.stateful:
            return WrappedPolicyState()
        checked = state if isinstance(state, WrappedPolicyState) else WrappedPolicyState(np.asarray(state))

        shape = (num_rows, 0) if checked.numbers is None else checked.numbers.shape
        wrapper_states = [rows for owner, rows in (checked.objects or {}).items() if owner is not self]
        if (
            shape != (num_rows, self.state_size)
            or any(len(rows) != num_rows for rows in wrapper_states)
            or (checked.objects is not None) != self._has_object_state
        ):
            raise InputError(
                f"This is not a state of this policy for {num_rows} observation(s).",
                kind="invalid_state",
                advice="Pass the one that predict last returned, or None.",
            )
        return checked

    def _apply_wrappers(
        self,
        raw: Array,
        masks: Array | None,
        state: WrappedPolicyState,
        episode_start: Any = None,
        atari_info: AtariInfo | None = None,
    ) -> _InnerInputs:
        """Take bare observations through the wrappers."""
        starts = np.reshape(False if episode_start is None else episode_start, -1).astype(bool)
        if len(starts) not in (1, len(raw)):
            raise InputError(
                f"For {len(raw)} observation(s), episode_start must have one flag each.", kind="invalid_episode_start"
            )
        has_no_state = state.numbers is None and state.objects is None
        context = StepContext(np, np.full(len(raw), has_no_state) | starts, state.numbers, atari_info)
        context.object_state.update(state.objects or {})

        bare_parts = {leaf.path: values for leaf, values in self.observations.split(raw, np.float64).items()}
        try:
            parts = self.pipeline.observe(context, bare_parts)
        except SpaceMismatch as error:
            cause = f"A wrapper of this policy gave what its space does not allow: {error}."
            raise InputError(cause, kind="wrapper_left_its_space") from None

        due_parts = {}
        for leaf in self._wrapped_spaces.observation:
            values = parts[leaf.path][context.is_due]
            # A `Policy` checks the values and converts them itself.
            due_parts[leaf.path] = values if self._is_native else values.astype(leaf.dtype)
        due_masks = None if masks is None else masks[context.is_due]

        inner_state = None
        if self._is_native and self.inner.stateful:
            inner_state = context.read_state((self.inner.network.inputs.size,))
        return _InnerInputs(context, nest_by_path(due_parts), due_masks, inner_state)

    def _decide(self, inputs: _InnerInputs, choose_actions: _ChooseActions) -> tuple[Array, WrappedPolicyState]:
        """Have the inner policy act in the rows that are due, and take its actions back through the wrappers."""
        context = inputs.context
        is_due = context.is_due
        wrapped_actions = np.zeros((len(is_due), *self._wrapped_spaces.action.shape))
        if inputs.state is not None:
            inner_state = inputs.state.copy()
            if is_due.any():
                wrapped_actions[is_due], inner_state[is_due] = choose_actions(
                    inner_state[is_due], context.is_first[is_due]
                )
            context.write_state(inner_state, inputs.state)
        elif is_due.any() and self._is_native:
            wrapped_actions[is_due], _ = choose_actions(None, context.is_first[is_due])
        elif is_due.any():
            wrapped_actions[:] = np.reshape(self._choose_with_sb3_model(context, choose_actions), wrapped_actions.shape)

        actions = self.pipeline.act(context, wrapped_actions).astype(self.actions.leaf.dtype)
        next_state = WrappedPolicyState(
            numbers=context.next_state(),
            objects=context.object_state if self._has_object_state else None,
            wrapped_actions=wrapped_actions if is_due.all() else None,
        )
        return actions, next_state

    def _choose_with_sb3_model(self, context: StepContext, choose_actions: _ChooseActions) -> Array:
        """Act in all rows at once, since the state of such a model is opaque and cannot be split by row."""
        if not context.is_due.all():
            raise InputError(
                "This model skips frames, so it plays one episode at a time.",
                kind="batch_not_supported",
                advice="Give it no batch.",
            )
        actions, context.object_state[self] = choose_actions(context.object_state.get(self), context.is_first)
        return actions

    def _query_inner(self, query: Callable[..., Any], obs: Any, state: Any, episode_start: Any, masks: Any) -> Any:
        """Call one of the inner policy's methods that change no state, with the wrapped observations."""
        raw, checked_masks, _, is_batch = self.read(obs, masks)
        inputs = self._apply_wrappers(raw, checked_masks, self._check_state(state, len(raw)), episode_start)
        if not inputs.context.is_due.all():
            raise InputError(
                f"The policy takes no decision at this step, since {self._wrapper_names} holds its action.",
                kind="no_decision_at_this_step",
            )

        answers = query(inputs.observation, inputs.state, inputs.context.is_first, inputs.masks)
        if is_batch:
            return answers
        return answers[0] if answers.ndim > 1 else float(answers[0])

    def _invert_action(self, bare_action: Any) -> tuple[Array, float]:
        """Return the actions that the wrappers turn into `bare_action`, and the log-determinant of that mapping."""
        log_determinant = 0.0
        try:
            action = self.actions.leaf.unnest(bare_action).astype(float)
            for step in self.pipeline.steps:
                action, step_log_determinant = step.invert_action(action)
                log_determinant += step_log_determinant
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"Give one action for each observation: {error}.", kind="invalid_action") from None
        return action, log_determinant

    def _measure_state_size(self) -> int:
        """Take a blank row through the steps and count the state, which also shows that the steps fit together."""
        num_rows = 0 if self.pipeline.user_wrapper_references else 1  # The user's code is given nothing made up.
        with np.errstate(all="ignore"):
            inputs = self._apply_wrappers(self.observations.empty_rows(num_rows), None, WrappedPolicyState())
            actions = self.pipeline.act(inputs.context, np.zeros((num_rows, *self._wrapped_spaces.action.shape)))
        if actions.shape[1:] != self.actions.leaf.shape:
            raise ValueError("its wrappers do not give actions of the bare environment")

        inner_size = 0 if inputs.state is None else inputs.state.shape[1]
        return int(inner_size + sum(part.shape[1] for part in inputs.context.next_state_parts))


def _read_atari_info(info: Mapping[str, Any] | None) -> AtariInfo | None:
    if not info or "lives" not in info:
        warnings.warn(f"predict was given no info=. {_ATARI_ADVICE}", stacklevel=3)
        return None
    return AtariInfo(np.asarray(info["lives"], float), np.asarray(info.get("frame_number", 0), float))


def _invalid_input(mismatch: SpaceMismatch, advice: str = "") -> InputError:
    return InputError(f"This policy cannot act on that input: {mismatch}.", kind="invalid_policy_input", advice=advice)
