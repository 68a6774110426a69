"""Reading demonstrations from a Minari dataset on this machine. Nothing is downloaded."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from steeple.common.extras import require_extra
from steeple.config.sections.train import MINARI_PREFIX
from steeple.envs.action_masks import MASK_KEY
from steeple.envs.batch import EnvBatch
from steeple.errors import InputError
from steeple.spaces.layout import Array
from steeple.training.demonstrations.steps import MISFIT, Demonstrations, check_recorded_steps, require_room


def read_minari_dataset(source: str, folder: Path, envs: EnvBatch) -> Demonstrations:
    """Return the steps of a dataset's folder, or of `minari:ID`. Raises `InputError` for one that does not fit."""
    dataset = _open_dataset(source, folder)
    require_room(envs, dataset.total_steps)

    def refuse(episode_id: int, step: int | None, cause: str) -> InputError:
        place = f"episode {episode_id}" if step is None else f"step {step} of episode {episode_id}"
        advice = "Give steps that were recorded in this environment."
        return InputError(f"In {source}, {place} does not fit {envs.name}: {cause}.", kind=MISFIT, advice=advice)

    episodes = []
    for episode in dataset.iterate_episodes():
        length = len(episode.rewards)
        raw = envs.observations.empty_rows(length + 1)
        try:
            envs.observations.write_rows(episode.observations, raw)
            actions = _flat_actions(episode.actions, length, envs)
        except ValueError as error:
            raise refuse(episode.id, None, str(error)) from None

        masks = _find_masks(episode, length, envs)
        is_first = np.arange(length) == 0
        if length:
            episodes.append(
                check_recorded_steps(envs, raw[:-1], masks, actions, is_first, refuse=partial(refuse, episode.id))
            )
    if not episodes:
        raise InputError(f"{source} has no steps.", kind=MISFIT, advice="Give a dataset that has some.")
    return Demonstrations(*map(np.concatenate, zip(*episodes, strict=True)))


def _open_dataset(source: str, folder: Path) -> Any:
    require_extra(f"Reading {source}", "minari")
    import minari

    try:
        if source.startswith(MINARI_PREFIX):
            return minari.load_dataset(source.removeprefix(MINARI_PREFIX).strip(), download=False)
        return minari.MinariDataset(folder / source / "data")
    except (OSError, ValueError, LookupError, AssertionError) as error:
        raise InputError(
            f"{source} cannot be read as a Minari dataset ({type(error).__name__}: {error}).",
            kind="unreadable_dataset",
            advice=f"Name the folder above its data folder, or write {MINARI_PREFIX}ID after `minari download ID`.",
        ) from None


def _flat_actions(actions: Any, length: int, envs: EnvBatch) -> Array:
    """Return an episode's actions as `[length, size]`. Raises `ValueError` if they have another form."""
    space = envs.action_leaf
    if isinstance(actions, dict | tuple) != (space.kind in ("Dict", "Tuple")):
        raise ValueError(f"its actions are not those of {space}")
    if isinstance(actions, np.ndarray) and actions.size != length * space.size:
        raise ValueError(f"its actions have shape {actions.shape[1:]}, and the space is {space}")
    return space.unnest(actions).reshape(length, space.size).astype(float)


def _find_masks(episode: Any, length: int, envs: EnvBatch) -> Array | None:
    """Return the flat masks that go with an episode's actions, if it has them in its `info` or its observations."""
    for place in (episode.infos, episode.observations):
        masks = place.get(MASK_KEY) if isinstance(place, dict) else None
        if isinstance(masks, np.ndarray) and masks.shape == (length + 1, envs.mask_size):
            return masks[:-1]
    return None
