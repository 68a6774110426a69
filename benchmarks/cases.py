"""The cases of the training benchmarks: the settings that every library is given, under Stable-Baselines3's names."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Case:
    """One algorithm on one environment, and the libraries that can run it."""

    algorithm: str
    env: str
    envs: int
    agent: dict = field(default_factory=dict)
    """A value such as `lin_0.001` falls linearly to zero. `action_noise` is the spread of normal noise."""
    widths: tuple = (64, 64)
    libraries: tuple = ("Steeple", "SB3", "SBX")
    pixels: bool = False
    """Whether the hidden layers, of ReLU, follow the Nature CNN."""
    features: int = 512
    """The width of the dense layer in which the CNN ends."""
    frames: int = 1
    normalize_rewards: bool = False
    vector: bool = False
    """Whether `env` is a batched simulator."""
    atari: bool = False
    """Whether the simulator's Atari preprocessing is set up for training."""
    flatten: bool = False
    """Whether a small image is flattened."""


_LANDING = {"n_steps": 64, "batch_size": 256, "n_epochs": 3, "learning_rate": 7e-4, "gamma": 0.96, "gae_lambda": 0.93}
_ZOO_ATARI = {
    "n_steps": 128,
    "batch_size": 256,
    "n_epochs": 4,
    "learning_rate": "lin_2.5e-4",
    "clip_range": "lin_0.1",
    "ent_coef": 0.01,
}
# The minibatches and epochs that auto gives a rollout of 8,192 steps.
_LARGE_BATCH = {"n_steps": 32, "batch_size": 512, "n_epochs": 8, "learning_rate": 1e-3, "ent_coef": 0.01}
_BATCHED = {"libraries": ("Steeple", "SB3"), "vector": True}
_REJAX_DEFAULTS = {"n_steps": 64, "batch_size": 256, "n_epochs": 8, "ent_coef": 0.01, "clip_range_vf": 0.2}

# Those named "zoo" have the RL Baselines3 Zoo's values.
CASES = {
    "ppo-cartpole-defaults": Case("ppo", "CartPole-v1", 8),
    "ppo-cartpole-zoo": Case(
        "ppo",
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
    "ppo-lunarlander-zoo": Case(
        "ppo",
        "LunarLander-v3",
        16,
        {"n_steps": 1024, "batch_size": 64, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01},
    ),
    # The Zoo's Atari settings. SBX's CNN is another network.
    "ppo-pixels": Case(
        "ppo",
        "catch:Catch-v0",
        8,
        _ZOO_ATARI,
        widths=(),
        libraries=("Steeple", "SB3"),
        pixels=True,
    ),
    **{
        f"ppo-lander-{name}": Case(
            "ppo",
            f"landers:{name}-v0",
            16,
            _LANDING,
            widths=(128,),
            libraries=libraries,
            pixels=True,
            features=256,
            frames=4,
            normalize_rewards=True,
        )
        for name, libraries in (("fast", ("Steeple", "SB3")), ("once", ("SB3",)), ("agentforge", ("SB3",)))
    },
    "ppo-vector-cartpole": Case("ppo", "CartPole-v1", 256, _LARGE_BATCH, **_BATCHED),
    "ppo-envpool-lunarlander": Case("ppo", "envpool:LunarLander-v3", 64, _LARGE_BATCH | {"n_steps": 128}, **_BATCHED),
    "ppo-envpool-doorkey": Case(
        "ppo", "envpool:MiniGrid-DoorKey-5x5-v0", 64, _LARGE_BATCH | {"n_steps": 128}, flatten=True, **_BATCHED
    ),
    "ppo-pong-zoo": Case(
        "ppo", "ale_py:ALE/Pong-v5", 8, _ZOO_ATARI, widths=(), pixels=True, frames=4, atari=True, **_BATCHED
    ),
    "ppo-gymnax-cartpole": Case(
        "ppo", "gymnax:CartPole-v1", 64, _REJAX_DEFAULTS, libraries=("Steeple", "Rejax"), vector=True
    ),
    "a2c-cartpole-zoo": Case("a2c", "CartPole-v1", 8, libraries=("Steeple", "SB3")),
    "impala-cartpole-defaults": Case("impala", "CartPole-v1", 8, libraries=("Steeple",)),
    "dqn-cartpole-zoo": Case(
        "dqn",
        "CartPole-v1",
        1,
        {
            "learning_rate": 2.3e-3,
            "batch_size": 64,
            "buffer_size": 100_000,
            "learning_starts": 1000,
            "target_update_interval": 10,
            "train_freq": 256,
            "gradient_steps": 128,
            "exploration_fraction": 0.16,
            "exploration_final_eps": 0.04,
        },
        widths=(256, 256),
    ),
    "sac-pendulum-zoo": Case("sac", "Pendulum-v1", 1, {"learning_rate": 1e-3}, widths=(256, 256)),
    "td3-pendulum-zoo": Case(
        "td3",
        "Pendulum-v1",
        1,
        {"learning_rate": 1e-3, "gamma": 0.98, "buffer_size": 200_000, "learning_starts": 10_000, "action_noise": 0.1},
        widths=(400, 300),
    ),
}
# With a cheaper update, all other work weighs more.
CASES |= {
    f"{name}-4-epochs": replace(CASES[name], agent=CASES[name].agent | {"n_epochs": 4})
    for name in ("ppo-vector-cartpole", "ppo-envpool-lunarlander", "ppo-envpool-doorkey")
}
