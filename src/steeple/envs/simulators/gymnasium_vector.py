"""The adapter for a `gymnasium.vector.VectorEnv`, in any of its autoreset modes. ale-py's `AtariVectorEnv` is one."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward

from steeple.envs.action_masks import MASK_KEY
from steeple.envs.faults import ApiViolation, EnvContractError, normalizing_wrapper_error
from steeple.envs.simulators.rows import select_info, select_observations
from steeple.envs.simulators.simulator import (
    Autoreset,
    Outcome,
    Simulator,
    layers_of_simulator,
    refuse_normalizing_copies,
    seed_for_whole_batch,
)
from steeple.envs.user_code.packages import ATARI_PACKAGE
from steeple.spaces.layout import Array

_AUTORESET_BY_MODE: dict[AutoresetMode, Autoreset] = {
    AutoresetMode.NEXT_STEP: "next_step",
    AutoresetMode.SAME_STEP: "same_step",
    AutoresetMode.DISABLED: "disabled",
}
_NORMALIZING_WRAPPERS = {NormalizeObservation: "observations", NormalizeReward: "rewards"}
_CARTPOLE_STATE = ("state", "steps", "prev_done")
"""The attributes that change in Gymnasium's vector CartPole, which has no `get_state`."""
_MAX_C_INT = 2**31

_RESET_CONTRACT = "`reset(self, *, seed=None, options=None)` must return two values: (observations, info)"
_STEP_CONTRACT = "`step` must return five values: (observations, rewards, terminated, truncated, info)"


class GymnasiumVector(Simulator):
    """A Gymnasium vector environment, with any of the vector wrappers that its creator has put around it."""

    def __init__(self, env: VectorEnv[Any, Any, Any], name: str) -> None:
        _require_spaces(env, name)
        super().__init__(env, env.num_envs, env.single_observation_space, env.single_action_space)
        self.autoreset = _declared_autoreset(env, name)

        bare = env.unwrapped
        self._is_atari = type(bare).__module__.startswith(f"{ATARI_PACKAGE}.")
        self._copies = bare if isinstance(bare, SyncVectorEnv | AsyncVectorEnv) else None
        """The simulator, if it only gathers ordinary environments."""
        self._copies_have_masks = False
        self.is_trusted = env is bare and (self._is_atari or type(bare) is CartPoleVectorEnv)
        self.seeds_each_copy = self._is_atari or self._copies is not None
        if self._copies:
            refuse_normalizing_copies(self._have_copies)
            self._copies_have_masks = self._have_copies("action_masks")
            if self._have_copies("_max_episode_steps"):
                self.time_limit = max(self._copies.get_attr("_max_episode_steps"))

    def reset(self, seeds: Sequence[int] | None, options: dict[str, Any] | None = None) -> None:
        """Reset every copy. Gymnasium asks of a vector environment only that it takes one seed for all."""
        seed: Any = None
        if seeds is not None and self._is_atari:
            self.seeds = [each % _MAX_C_INT for each in seeds]
            seed = np.array(self.seeds)
        elif seeds is not None and self._copies and len(seeds) > 1:
            self.seeds = seed = list(seeds)
        elif seeds is not None:
            seed = seed_for_whole_batch(seeds)
            self.seeds = [seed] * self.num_envs
        self._read_reset(self.env.reset(seed=seed, options=options))

    def step(self, actions: Array, is_needed: Array | None = None) -> Outcome:
        """Step every copy."""
        result = self.env.step(actions)
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise ApiViolation(f"it returned {result!r:.100}", kind="bad_step_result", advice=_STEP_CONTRACT)
        self.observation, reward, terminated, truncated, info = result
        self._read_info(info)
        if self.autoreset != "same_step" and "final_obs" in self.info:
            raise ApiViolation(
                'it returned info["final_obs"], as a simulator does that resets a copy in the step which ends it',
                kind="wrong_autoreset_mode",
                advice='Set its metadata["autoreset_mode"] to AutoresetMode.SAME_STEP',
            )
        return self._record_outcome(reward, terminated, truncated)

    def reset_copies(self, is_chosen: Array) -> None:
        """Reset some copies by Gymnasium's option `reset_mask`, and refuse a simulator that resets all instead."""
        others = np.flatnonzero(~is_chosen)
        before = select_observations(self.observation_space, self.observation, others)
        options = _WatchedOptions(reset_mask=is_chosen.copy())
        self._read_reset(self.env.reset(seed=None, options=options))

        # Neither sign is proof alone: the options may have been copied, and observations may have fresh noise.
        if self._copies or (options.was_read and self.env is self.env.unwrapped):
            return
        if not data_equivalence(before, select_observations(self.observation_space, self.observation, others)):
            raise ApiViolation(
                "its reset disturbed copies whose episodes had not ended",
                kind="reset_mask_ignored",
                advice='With AutoresetMode.DISABLED, reset only the copies that options["reset_mask"] flags',
            )

    def last_observations(self, indices: Array) -> Any:
        """Return the rows of `info["final_obs"]`, which is a batch, or an array with each copy's own object."""
        final = self.info.get("final_obs", [None] * self.num_envs)
        if isinstance(final, list) or (isinstance(final, np.ndarray) and final.dtype == object):
            return self._stack_last_observations(indices, [final[index] for index in indices], 'info["final_obs"]')
        try:
            return select_observations(self.observation_space, final, indices)
        except IndexError:
            cause = 'info["final_obs"] has too few rows'
            raise ApiViolation(cause, kind="bad_final_obs", advice="Give it one for every copy, ended or not") from None

    def info_of(self, index: int, *, is_last: bool) -> Mapping[Any, Any]:
        """Return one copy's `info`. If it was reset in the same step, its episode's last is in `final_info`."""
        info = select_info(self.info, index, self.num_envs)
        info.pop("final_obs", None)
        final_info = info.pop("final_info", None)
        if not (is_last and self.autoreset == "same_step"):
            return info
        info.pop(MASK_KEY, None)  # It goes with the next episode's first observation.
        return info if final_info is None else final_info

    def render(self) -> Any:
        """Return the first of the copies' pictures."""
        frames = self.env.render()
        is_one_picture = isinstance(frames, np.ndarray) and frames.ndim == 3 and len(frames) != self.num_envs
        return frames if frames is None or is_one_picture else frames[0]

    def use_generator(self, rng: np.random.Generator) -> None:
        """Replace `np_random`, unless the simulator only gathers environments that each have their own."""
        if not self._copies:
            self.env.unwrapped.np_random = rng

    def state(self) -> Any:
        """Return the simulator's own state with its random generator, if it can be saved."""
        if type(self.env) is CartPoleVectorEnv:
            state = [{name: getattr(self.env, name) for name in _CARTPOLE_STATE}]
        else:
            state = super().state()
        if state is None:
            return None
        rng = self.env.np_random
        return [*state, copy.deepcopy(rng) if isinstance(rng, np.random.Generator) else None]

    def restore(self, state: Any) -> None:
        """Go on from a `state`."""
        own_state, rng = state
        if type(self.env) is CartPoleVectorEnv:
            vars(self.env).update(copy.deepcopy(own_state))
        else:
            super().restore(state)
        if rng:
            self.env.np_random = rng

    def _have_copies(self, attribute: str) -> bool:
        """Return whether all gathered environments have an attribute. Asking for a missing one would end a process."""
        return self._copies is not None and all(self._copies.call("has_wrapper_attr", attribute))

    def _masks_outside_info(self) -> Any:
        if self._copies and self._copies_have_masks:
            return list(self._copies.call("action_masks"))
        return super()._masks_outside_info()

    def _read_reset(self, result: Any) -> None:
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ApiViolation(f"it returned {result!r:.100}", kind="bad_reset_result", advice=_RESET_CONTRACT)
        self.observation, info = result
        self._read_info(info)

    def _read_info(self, info: Any) -> None:
        if info is not None and not isinstance(info, Mapping):
            raise ApiViolation(
                f"its info is {info!r:.100}",
                kind="bad_batched_info",
                advice="Return one dict, with an array under each key that has an entry for each copy",
            )
        self.info = info or {}


class _WatchedOptions(dict[str, Any]):
    """The options of a reset, which note whether it has looked up `reset_mask`."""

    was_read = False

    def __getitem__(self, key: str) -> Any:
        self.was_read |= key == "reset_mask"
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None, /) -> Any:
        self.was_read |= key == "reset_mask"
        return super().get(key, default)

    def pop(self, key: str, /, *default: Any) -> Any:
        self.was_read |= key == "reset_mask"
        return super().pop(key, *default)


def _require_spaces(env: VectorEnv[Any, Any, Any], name: str) -> None:
    needed = ("num_envs", "single_observation_space", "single_action_space")
    missing = [attribute for attribute in needed if not hasattr(env, attribute)]
    if missing:
        raise EnvContractError(
            f"{name} has no {' and no '.join(missing)}.",
            kind="missing_space",
            advice="A vector environment sets num_envs, and the two spaces of a single copy, in __init__.",
        )


def _declared_autoreset(env: VectorEnv[Any, Any, Any], name: str) -> Autoreset:
    """Return the mode in a simulator's metadata. A wrong guess would spoil what is learnt and raise no error."""
    try:
        return _AUTORESET_BY_MODE[AutoresetMode(env.metadata.get("autoreset_mode"))]
    except ValueError:
        raise EnvContractError(
            f"{name} does not say when it resets a copy whose episode has ended.",
            kind="missing_autoreset_mode",
            advice='Give the class metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP} if it does '
            "so in the step that ends the episode, NEXT_STEP if in the step after, or DISABLED if never.",
        ) from None


def refuse_normalizing_wrappers(env: VectorEnv[Any, Any, Any]) -> None:
    """Refuse a simulator that is inside one of Gymnasium's normalising vector wrappers."""
    for wrapper_class, normalized in _NORMALIZING_WRAPPERS.items():
        if any(isinstance(layer, wrapper_class) for layer in layers_of_simulator(env)):
            raise normalizing_wrapper_error(wrapper_class.__name__, normalized)
