"""`Simulator`, the one form to which every library's batched simulator is adapted.

Simulators differ in how a copy gets from one episode to the next, which Gymnasium calls the *autoreset* mode:

- `next_step`: the step after an ending ignores its action, and returns the next episode's first observation.
- `same_step`: the ending step returns that first observation, and the old episode's last one is given apart.
- `disabled`: the caller resets the copy.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np

from steeple.envs.action_masks import MASK_KEY
from steeple.envs.faults import ApiViolation, normalizing_wrapper_error
from steeple.envs.simulators.recognition import is_wrapper_class
from steeple.envs.simulators.rows import select_info, select_observations, stack_observations
from steeple.spaces.layout import Array

Autoreset = Literal["next_step", "same_step", "disabled"]

_INNER_NAMES = ("env", "venv", "_env")
"""Where the wrappers of Gymnasium, SB3 and gymnax keep what they wrap."""
_MAX_BATCH_SEED = 2**30
"""A simulator may add each copy's index to its seed, and the sum has to fit a C int."""


class Outcome(NamedTuple):
    """The rewards and flags of one step, in new arrays with an entry for each copy."""

    reward: Array
    terminated: Array
    truncated: Array
    """It may be true together with `terminated`."""


class Simulator(ABC):
    """`num_envs` copies of an environment that step together. The spaces are those of one copy.

    The methods raise whatever the user's code does, or `ApiViolation`. Their callers add where that happened.
    """

    autoreset: Autoreset
    observation: Any
    """The batch of observations that the next actions answer. The simulator may overwrite it."""
    outcome: Outcome
    """That of the latest step."""

    def __init__(
        self, env: Any, num_envs: int, observation_space: gym.Space[Any], action_space: gym.Space[Any]
    ) -> None:
        self.env = env
        """The library's own object."""
        self.num_envs = num_envs
        self.observation_space = observation_space
        self.action_space = action_space
        self.info: Any = {}
        """What came with `observation`, by default in Gymnasium's batched form."""
        self.seeds: Sequence[int] = [0] * num_envs
        """What each copy was last seeded with."""

        # An adapter changes these where they apply to it.
        self.time_limit: int | None = None
        """The length at which the simulator truncates its episodes, if that is known."""
        self.seeds_each_copy = False
        """Whether each copy takes a seed of its own, so that its episode is the same in a batch of any size."""
        self.is_trusted = False
        """Whether it is known to follow its seeds, and to share no state with another instance."""

    @abstractmethod
    def reset(self, seeds: Sequence[int] | None, options: dict[str, Any] | None = None) -> None:
        """Start a new episode in every copy.

        There is a seed for each, but a simulator with one generator for all copies goes by the first seed alone.
        """

    @abstractmethod
    def step(self, actions: Array, is_needed: Array | None = None) -> Outcome:
        """Take one step. Given `is_needed`, the other copies may be left as they are until the next `reset`."""

    def reset_copies(self, is_chosen: Array) -> None:
        """With autoreset `disabled`, start a new episode in these copies. The other rows of `observation` are void."""
        raise NotImplementedError

    def last_observations(self, indices: Array) -> Any:
        """With autoreset in the `same_step`, return the batch of these copies' last observations."""
        raise NotImplementedError

    def info_of(self, index: int, *, is_last: bool) -> Mapping[Any, Any]:
        """Return one copy's `info`. With `is_last`, it is that of the step which has just ended its episode."""
        return select_info(self.info, index, self.num_envs)

    def action_masks(self) -> Any:
        """Return the masks that go with `observation`, in any form that `stack_masks` takes, or None without any."""
        if MASK_KEY in self.info:
            return self.info[MASK_KEY]
        return self._masks_outside_info()

    def render(self) -> Any:
        """Return a picture of the first copy."""
        raise NotImplementedError

    def use_generator(self, rng: np.random.Generator) -> None:  # noqa: B027  Few simulators let it be replaced.
        """Draw from this random generator from now on, where that can be arranged."""

    def state(self) -> Any:
        """Return what `restore` needs, or None if the simulator cannot be saved.

        By default it can if its own class has `get_state` and `set_state`. A wrapper may remember something more.
        """
        env_class = type(self.env)
        return [self.env.get_state()] if hasattr(env_class, "get_state") and hasattr(env_class, "set_state") else None

    def restore(self, state: Any) -> None:
        """Go on from a `state`. The simulator has been reset before."""
        self.env.set_state(state[0])

    def close(self) -> None:
        """Release whatever the simulator holds."""
        self.env.close()

    def _masks_outside_info(self) -> Any:
        """Return the masks from an `action_masks` method or, failing that, from the observations."""
        for layer in layers_of_simulator(self.env):
            masks = getattr(layer, "action_masks", None)
            if masks is not None:
                return masks() if callable(masks) else masks
        return self.observation.get(MASK_KEY) if isinstance(self.observation, Mapping) else None

    def _record_outcome(self, reward: Any, terminated: Any, truncated: Any) -> Outcome:
        """Check a step's rewards and flags, and keep them as `outcome`."""
        self.outcome = Outcome(
            self._one_for_each_copy(reward, "reward").astype(np.float64),
            self._one_for_each_copy(terminated, "terminated").astype(bool),
            self._one_for_each_copy(truncated, "truncated").astype(bool),
        )
        return self.outcome

    def _one_for_each_copy(self, values: Any, name: str) -> Array:
        array = np.asarray(values)
        if array.size != self.num_envs or not array.ndim or array.dtype.kind not in "biuf":
            raise ApiViolation(
                f"`{name}` has shape {array.shape} and type {array.dtype}, but must have one number for each of the "
                f"{self.num_envs} copies",
                kind="bad_step_result",
                advice=f"Return an array of shape ({self.num_envs},)",
            )
        return array.reshape(self.num_envs)

    def _stack_last_observations(self, indices: Array, given: Sequence[Any], place: str) -> Any:
        """Return the batch of the last observations that these copies have `given` in a `place` of their `info`.

        Nothing is learnt from what follows a termination, so the next episode's first may stand in for one there.
        """
        observations = list(given)
        for position, index in enumerate(indices.tolist()):
            if observations[position] is not None:
                continue
            if not self.outcome.terminated[index]:
                raise ApiViolation(
                    f"copy {index} was truncated and reset in one step, and there is no {place}",
                    kind="missing_last_observation",
                    advice="Put the episode's last observation there, since its value is needed for learning",
                )
            observations[position] = select_observations(self.observation_space, self.observation, index)
        return stack_observations(self.observation_space, observations)


def layers_of_simulator(env: Any) -> list[Any]:
    """Return a simulator's wrappers, outermost first, and then the simulator inside them."""
    layers = [env]
    while is_wrapper_class(type(layers[-1])):
        layers.append(next(vars(layers[-1])[name] for name in _INNER_NAMES if name in vars(layers[-1])))
    return layers


def refuse_normalizing_copies(has_attribute: Callable[[str], bool]) -> None:
    """Refuse gathered environments that are each inside a normalising wrapper, which its statistics give away."""
    if has_attribute("obs_rms"):
        raise normalizing_wrapper_error("NormalizeObservation", "observations")
    if has_attribute("return_rms"):
        raise normalizing_wrapper_error("NormalizeReward", "rewards")


def seed_for_whole_batch(seeds: Sequence[int]) -> int:
    """Return the seed for a simulator that takes only one. A lone copy gets its own.

    Many simulators seed their copies with the numbers that follow. So for a larger batch the seed is scrambled, or the
    batches of two processes, whose seeds lie close together, would play the same episodes.
    """
    if len(seeds) == 1:
        return seeds[0]
    return int(np.random.default_rng(seeds[0]).integers(_MAX_BATCH_SEED))


def refuse_reset_options(options: dict[str, Any] | None) -> None:
    """Raise `ApiViolation` if there are options, for a library whose `reset` takes none."""
    if options:
        raise ApiViolation("its reset takes no options", kind="unused_reset_options", advice="Remove env.reset_options")
