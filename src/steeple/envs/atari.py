"""The usual preparation of an Atari game (Mnih et al., 2015), as Stable-Baselines3's `AtariWrapper` has it."""

from typing import Any, cast

import gymnasium as gym
import numpy as np

Env = gym.Env[Any, Any]

STEPS = 27_000
"""Half an hour of play."""
_NOOP, _FIRE = 0, 1


def prepared(game: Env, *, training: bool) -> Env:
    """Up to 30 idle frames at the start, 4 frames an action, the brighter of the last two, 84 × 84 in grey."""
    return _Lives(gym.wrappers.AtariPreprocessing(game, grayscale_newaxis=True), training)


class _Lives(gym.Wrapper[Any, Any, Any, Any]):
    """Serves the ball for each life. In `training` a life is an episode, and only a reward's sign is kept."""

    def __init__(self, env: Env, training: bool) -> None:
        super().__init__(env)
        self._training, self._game = training, cast(Any, env.unwrapped)
        self._serve = (_FIRE, _FIRE + 1) if "FIRE" in self._game.get_action_meanings() else ()
        self._lives, self._between_lives = 0, False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is None and self._between_lives:
            observation, _, terminated, truncated, info = self._play((_NOOP, *self._serve))
            if not (terminated or truncated):
                return observation, info
        observation, info = self.env.reset(seed=seed, options=options)
        self._lives, self._between_lives = self._game.ale.lives(), False
        if self._serve:
            observation, *_, info = self._play(self._serve)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        before = self._lives
        observation, reward, terminated, truncated, info = self._play((action,))
        lost = 0 < self._lives < before and not (terminated or truncated)
        if self._training:
            self._between_lives = lost
            return observation, float(np.sign(reward)), terminated or lost, truncated, info
        if lost:
            observation, more, terminated, truncated, info = self._play((_NOOP, *self._serve))
            reward += more
        return observation, reward, terminated, truncated, info

    def _play(self, actions: tuple[Any, ...]) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for action in actions:
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        self._lives, self._between_lives = self._game.ale.lives(), False
        return observation, total, terminated, truncated, info
