"""All that changes in one of SB3's models as it learns, as arrays and numbers, so that a checkpoint holds no pickle."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.save_util import recursive_getattr

_TENSOR = "torch tensor"
_OF_ACTING = ("num_timesteps", "exploration_rate", "weights")
"""`weights` are ARS's, which its policy only mirrors."""
_PROGRESS = ("log_ent_coef", "_current_progress_remaining", "_episode_num", "_n_calls", "_n_updates")
_EPISODES = ("_last_obs", "_last_original_obs", "_last_episode_starts", "_last_lstm_states")
_NOISE = ("exploration_mat", "exploration_matrices")


def acting(model: Any) -> dict[str, Any]:
    """A copy of what its actions depend on."""
    statistics = [_frozen(vars(each)) for each in _statistics(model)]
    return {
        "policy": _frozen(model.policy.state_dict()),
        "statistics": statistics,
        **_some(model, _OF_ACTING),
    }


def set_acting(model: Any, saved: dict[str, Any]) -> None:
    model.policy.load_state_dict(_thawed(saved["policy"]))
    for each, values in zip(_statistics(model), saved["statistics"], strict=True):
        vars(each).update(_thawed(values))
    _assign(model, {name: value for name, value in saved.items() if name in _OF_ACTING})


def learning(model: Any) -> dict[str, Any]:
    """The rest, but for the episodes in progress. The replay buffer is not copied."""
    optimizers = {name: state for name, state in model.get_parameters().items() if name != "policy"}
    return {
        "optimizers": _frozen(optimizers),
        "progress": _some(model, _PROGRESS),
        "replay": (replay := getattr(model, "replay_buffer", None)) and _filled_part(replay),
        "rng": model.action_space.np_random,
    }


def set_learning(model: Any, saved: dict[str, Any]) -> None:
    for name, state in _thawed(saved["optimizers"]).items():
        recursive_getattr(model, name).load_state_dict(state)
    _assign(model, saved["progress"])
    if saved["replay"]:
        _fill(vars(model.replay_buffer), saved["replay"])
    model.action_space.np_random.bit_generator.state = saved["rng"].bit_generator.state


def episodes(model: Any) -> list[dict[str, Any]]:
    return [_some(owner, names) for owner, names in _of_episodes(model)]


def set_episodes(model: Any, saved: list[dict[str, Any]]) -> None:
    for (owner, _), values in zip(_of_episodes(model), saved, strict=True):
        _assign(owner, values)


def abandon_episodes(model: Any) -> None:
    """Begin new ones, and keep the replay buffer from joining them to the old."""
    model._last_obs, model._last_episode_starts = model.env.reset(), np.ones(model.n_envs, bool)
    if normalizer := model.get_vec_normalize_env():
        model._last_original_obs = normalizer.get_original_obs()
    replay = getattr(model, "replay_buffer", None)
    if hasattr(replay, "truncate_last_trajectory"):
        replay.truncate_last_trajectory()  # type: ignore[union-attr]
    elif replay and replay.handle_timeout_termination:
        going = replay.dones[replay.pos - 1] == 0
        replay.dones[replay.pos - 1, going] = replay.timeouts[replay.pos - 1, going] = 1


def _statistics(model: Any) -> list[Any]:
    if not (normalizer := model.get_vec_normalize_env()):
        return []
    seen = vars(normalizer).get("obs_rms", {})
    return [normalizer.ret_rms, *(seen.values() if isinstance(seen, dict) else [seen])]


def _of_episodes(model: Any) -> Iterator[tuple[Any, Any]]:
    yield model, _EPISODES
    if normalizer := model.get_vec_normalize_env():
        yield normalizer, ("returns", "old_obs", "old_reward")
    for noise in getattr(model.action_noise, "noises", [model.action_noise] if model.action_noise else []):
        yield noise, ("noise_prev",)
    if model.use_sde:
        yield getattr(model, "actor", model.policy).action_dist, _NOISE


def _some(owner: Any, names: Any) -> dict[str, Any]:
    return {name: _frozen(vars(owner)[name]) for name in names if vars(owner).get(name) is not None}


def _assign(owner: Any, values: dict[str, Any]) -> None:
    for name, value in values.items():
        old, new = vars(owner).get(name), _thawed(value, getattr(owner, "device", None))
        if isinstance(old, torch.Tensor) and old.is_leaf and old.requires_grad:  # An optimiser holds it.
            old.data.copy_(new)
        elif isinstance(old, torch.Tensor):
            setattr(owner, name, new.to(old.device))
        else:
            setattr(owner, name, type(old)(*new) if hasattr(old, "_fields") else new)


def _filled_part(replay: Any) -> dict[str, Any]:
    """One more row than is filled, for `optimize_memory_usage` keeps the next observation there."""

    def cut(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cut(each) for key, each in value.items()}
        return value if replay.full or len(value) != replay.buffer_size else value[: replay.pos + 1]

    def is_data(value: Any) -> bool:
        return (
            all(map(is_data, value.values()))
            if isinstance(value, dict)
            else isinstance(value, np.ndarray) and value.dtype != object
        )

    return {name: cut(value) for name, value in vars(replay).items() if is_data(value)} | _some(replay, ["pos", "full"])


def _fill(place: dict[str, Any], saved: dict[str, Any]) -> None:
    for name, value in saved.items():
        if isinstance(value, dict):
            _fill(place[name], value)
        elif isinstance(value, np.ndarray):
            place[name][: len(value)] = value
        else:
            place[name] = value


def _frozen(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return {_TENSOR: value.detach().cpu().numpy().copy()}
    if isinstance(value, dict):
        return {key: _frozen(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_frozen, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def _thawed(value: Any, device: Any = None) -> Any:
    if isinstance(value, dict):
        if _TENSOR in value:
            return torch.tensor(value[_TENSOR], device=device)
        return {key: _thawed(each, device) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_thawed(each, device) for each in value)
    return value.copy() if isinstance(value, np.ndarray) else value
