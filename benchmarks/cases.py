"""The settings that every library is given, under Stable-Baselines3's names."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    env: str
    envs: int
    agent: dict = field(default_factory=dict)
    """A value such as `lin_0.001` falls linearly to zero."""
    algorithm: str = "ppo"


# Those named "zoo" have the values of the RL Baselines3 Zoo's ppo.yml.
CASES = {
    "cartpole-defaults": Case("CartPole-v1", 8),
    "cartpole-zoo": Case(
        "CartPole-v1",
        8,
        {
            "n_steps": 32,
            "batch_size": 256,
            "gae_lambda": 0.8,
            "gamma": 0.98,
            "n_epochs": 20,
            "learning_rate": "lin_0.001",
            "clip_range": "lin_0.2",
        },
    ),
    "lunarlander-zoo": Case(
        "LunarLander-v3",
        16,
        {"n_steps": 1024, "batch_size": 64, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01},
    ),
}
