"""The portfolio of `agent: auto`: a few different, strong ways to train, in the order in which they suit a situation.

A *recipe* has values for the settings by dotted key, such as `agent.gamma`. Every recipe normalises observations and
rewards, and spreads its actions over their useful range, so none depends on the task's units. A *rollout* is the
experience between two of PPO's updates, and an *explorer* is a process that steps environments for a training.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from steeple.config.auto.plan import Recipe
from steeple.config.auto.situation import Situation
from steeple.config.sections.train import round_up
from steeple.processes.resources import usable_cores

_Values = dict[str, Any]

_LONGEST_ROLLOUT = 2048
_SHORTEST_ROLLOUT = 128
_MIN_ROLLOUTS = 100
"""Rollouts are shortened so that a training has at least this many."""
_STEPS_PER_ENV = 128
_FEWEST_STEPS_PER_ENV = (16, 32)
"""With many environments, a rollout grows so that each takes this many steps: the more, the more time there is."""
_MAX_MINIBATCHES = 16
_MAX_BUILD_SECONDS = 1.0
"""There are only as many environments as can be built in this time."""

_LONG_HORIZON = 300
_MANY_FEATURES = 24
_FEW_STEPS = {"Box": 150_000, "Discrete": 30_000}
"""By the kind of action: with time for fewer steps than this, learning from a replay buffer comes first."""
_EXPLORATION_BONUS = 0.03
_MEMORY = {"policy.memory": "gru", "agent.n_epochs": 4, "agent.learning_rate": 2e-3}
"""A GRU costs more to train, so it gets fewer and larger steps."""
_NO_MEMORY = {"policy.memory": "none", "agent.n_epochs": 8, "agent.learning_rate": 1e-3}

_MIN_UPDATES_PER_STEP = 0.25
_MAX_UPDATES_PER_STEP = 4.0
_UPDATES_PER_ROUND = 24
_UPDATES_PER_TARGET = 250


def list_recipes(situation: Situation, fixed: Mapping[str, Any]) -> list[Recipe]:
    """Return the recipes for a situation, the most promising first.

    `fixed` has the values that the user has given, around which the others are sized.
    """
    standard = _ppo(situation, fixed)
    reason = "It is the most dependable where there is time for many steps."
    recipes = [Recipe("standard PPO", reason, standard), *_variants(standard, situation, fixed)]

    replaying = _replaying_recipes(situation, fixed)
    if situation.has_goals and replaying:
        return [_with_hindsight(replaying[0]), *recipes[:1], *replaying[:1], *recipes[1:]]
    has_few_steps = situation.affordable_steps < _FEW_STEPS.get(str(situation.action_kind), 0)
    # Only PPO has a memory and an exploration bonus.
    if has_few_steps and not (situation.needs_memory or situation.is_reward_sparse):
        return [*replaying[:1], *recipes[:1], *replaying[1:], *recipes[1:]]
    return [*recipes[:2], *replaying[:1], *recipes[2:], *replaying[1:]]


def with_additions_explained(recipe: Recipe) -> Recipe:
    """Return a recipe whose reason also names the memory and the bonus that it has for the situation's sake."""
    additions = []
    if recipe.values.get("policy.memory") == "gru" and recipe.defining_key != "policy.memory":
        additions.append("a memory, for what the observation hides")
    if recipe.values.get("agent.exploration_bonus") and recipe.defining_key != "agent.exploration_bonus":
        additions.append("an exploration bonus, for the sparse reward")
    return replace(recipe, reason=f"{recipe.reason} It has {' and '.join(additions)}.") if additions else recipe


def _variants(standard: _Values, situation: Situation, fixed: Mapping[str, Any]) -> Iterator[Recipe]:
    """Yield the recipes that each differ from standard PPO in one respect."""

    def variant(name: str, reason: str, changes: _Values) -> Recipe:
        return Recipe(name, reason, standard | changes, defining_key=next(iter(changes)))

    far_sighted = variant(
        "far-sighted PPO",
        "It credits an action with rewards that come hundreds of steps later.",
        {
            "agent.gamma": 0.9995,
            "agent.gae_lambda": 0.99,
            "agent.ent_coef": 0.0,
            "agent.n_steps": 2 * standard["agent.n_steps"],
        },
    )
    short_sighted = variant(
        "short-sighted PPO",
        "It credits an action only with the next few rewards, which is less noisy if that is all that it affects.",
        {"agent.gamma": 0.9, "agent.gae_lambda": 0.9},
    )
    is_horizon_long = situation.horizon >= _LONG_HORIZON
    if situation.has_large_images:  # One picture seldom shows motion, and the profile cannot tell.
        yield variant("PPO on four frames", "It sees how things move.", {"env.frame_stack": 4})
    yield far_sighted if is_horizon_long else short_sighted

    if situation.needs_memory:
        yield variant("PPO without memory", "It is quicker, if the observation is enough after all.", _NO_MEMORY)
    else:
        yield variant("PPO with memory", "It can use what earlier observations showed.", _MEMORY)

    if situation.num_pixels:
        yield _reading_images_otherwise(situation, fixed)

    if situation.is_reward_sparse:
        reason = "Nothing distracts it from the task's own reward."
        yield variant("PPO without a bonus", reason, {"agent.exploration_bonus": 0.0})
    else:
        reason = "It is paid for reaching rare observations, which can lead it out of a poor habit."
        yield variant("exploring PPO", reason, {"agent.exploration_bonus": _EXPLORATION_BONUS})

    if is_horizon_long:
        yield short_sighted
    if situation.reward_offset:
        reason = "It suits rewards that only look constant because random actions are so poor."
        yield variant("PPO on whole rewards", reason, {"env.reward_offset": 0.0})
    if not situation.uses_cnn:
        wide = {"policy.width": 256, "policy.activation": "relu", "agent.learning_rate": 5e-4}
        yield variant("wide PPO", "Its larger network can hold a more intricate policy.", wide)


def _reading_images_otherwise(situation: Situation, fixed: Mapping[str, Any]) -> Recipe:
    """Return standard PPO with a convolutional network if it has none, and otherwise without."""
    values = _ppo(replace(situation, uses_cnn=not situation.uses_cnn), fixed)
    if situation.uses_cnn:
        reason = "It learns many times as fast, if fine detail does not matter."
        return Recipe("PPO on flattened images", reason, values, defining_key="policy.cnn")
    reason = "It reads the whole picture, and what is learnt in one place holds in others."
    return Recipe("convolutional PPO", reason, values, defining_key="policy.cnn")


def _ppo(situation: Situation, fixed: Mapping[str, Any]) -> _Values:
    """Return the values of standard PPO, with what the situation calls for."""
    wanted_rollout = max(situation.affordable_steps / _MIN_ROLLOUTS, _SHORTEST_ROLLOUT)
    rollout = min(_power_of_two_up_to(wanted_rollout), _LONGEST_ROLLOUT)
    values = _shared(situation, fixed, wanted_envs=max(4, rollout // _STEPS_PER_ENV, situation.batch_copies(None)))

    num_envs = values["train.envs"]
    shortest, longest = _FEWEST_STEPS_PER_ENV
    n_steps = max(rollout // num_envs, min(max(_power_of_two_up_to(wanted_rollout / num_envs), shortest), longest))
    rollout = max(rollout, n_steps * num_envs)
    values |= {
        "agent.algorithm": "ppo",
        "agent.n_steps": n_steps,
        "agent.batch_size": max(256, rollout // _MAX_MINIBATCHES) if rollout >= _LONGEST_ROLLOUT // 2 else 64,
        "agent.n_epochs": 8,
        "agent.learning_rate": 1e-3,
        "agent.gamma": 0.99,
        "agent.gae_lambda": 0.95,
        "agent.ent_coef": 0.003,
        "agent.target_kl": 0.1,  # Once the noise has shrunk, an ordinary step can otherwise wreck the policy.
        "agent.exploration_bonus": _EXPLORATION_BONUS if situation.is_reward_sparse else 0.0,
        "policy.width": 128 if situation.num_features >= _MANY_FEATURES and situation.is_continuous else 64,
    }
    if situation.is_continuous:
        values["policy.log_std_init"] = -0.5
    if situation.uses_cnn and situation.has_large_images:
        values |= {"agent.n_epochs": 4, "agent.learning_rate": 5e-4, "agent.ent_coef": 0.01, "policy.layers": 0}
    elif situation.uses_cnn:
        values["policy.cnn_features"] = 128
    elif situation.has_large_images:
        values["agent.n_epochs"] = 4
    if situation.needs_memory:
        values |= _MEMORY
    return values


def _replaying_recipes(situation: Situation, fixed: Mapping[str, Any]) -> list[Recipe]:
    """Return the recipes that learn from a replay buffer, and that suit these actions and observations."""
    has_huge_steps = situation.has_large_images and not situation.thumbnail
    if situation.uses_cnn or has_huge_steps or situation.action_kind not in _FEW_STEPS:
        return []

    # Updates get about twice the time of the steps that they follow. If the steps are given, time does not count.
    updates_per_step = 1.0 if situation.steps else 2 * situation.collecting_seconds / situation.update_seconds
    updates_per_step = min(max(updates_per_step, _MIN_UPDATES_PER_STEP), _MAX_UPDATES_PER_STEP)
    shared = _replaying(situation, fixed, updates_per_step)
    reason = "It learns from every step many times, which pays when steps are few or slow."

    if situation.action_kind == "Discrete":
        dqn = shared | {
            "agent.algorithm": "dqn",
            "agent.double": True,
            "agent.dueling": True,
            "agent.target_update_interval": round(_UPDATES_PER_TARGET / updates_per_step),
            "agent.exploration_fraction": 0.0,
            "agent.exploration_final_eps": 0.05,
            "policy.width": 128,
        }
        return [Recipe("DQN", reason, dqn, updates_per_step=updates_per_step)]

    # Normalised rewards are small, and so must the weight of entropy be from the start.
    shared |= {"agent.ent_coef": "auto_0.01", "policy.width": 64, "policy.value_width": 128}
    sac = shared | {"agent.algorithm": "sac", "agent.tau": 0.01}
    crossq = shared | {"agent.algorithm": "crossq"}
    return [
        Recipe("SAC", reason, sac, updates_per_step=updates_per_step),
        Recipe("CrossQ", f"{reason} It has no target networks to wait for.", crossq, updates_per_step=updates_per_step),
    ]


def _with_hindsight(plain: Recipe) -> Recipe:
    """Return a recipe with a replay buffer as one with hindsight replay."""
    values = {key: value for key, value in plain.values.items() if key != "env.reward_offset"} | {
        "agent.replay_buffer_class": "HerReplayBuffer",
        "agent.n_steps": 1,
        "agent.gamma": 0.95,
        "policy.width": 256 if plain.algorithm == "dqn" else 128,
    }
    reason = "It learns from a failure too, as if what it achieved had been the goal."
    return replace(plain, name=f"{plain.name} in hindsight", reason=reason, values=values)


def _replaying(situation: Situation, fixed: Mapping[str, Any], updates_per_step: float) -> _Values:
    """Return the values that the recipes with a replay buffer share."""
    # With few updates for each step, larger rounds of both save the calls between them.
    is_sparing = updates_per_step < 1
    wanted_envs = max(8 if is_sparing else 2, situation.batch_copies(updates_per_step))
    values = _shared(situation, fixed, wanted_envs=wanted_envs)
    steps_per_round = _UPDATES_PER_ROUND / min(updates_per_step, 1)
    train_freq = max(1, round(steps_per_round / values["train.envs"]))
    return values | {
        "agent.learning_rate": 1e-3,
        "agent.gamma": 0.99,
        "agent.batch_size": 128,
        "agent.n_steps": 3,
        "agent.train_freq": train_freq,
        "agent.gradient_steps": max(1, round(updates_per_step * train_freq * values["train.envs"])),
        "agent.learning_starts": min(1000, situation.affordable_steps // 20),
        "agent.buffer_size": 300_000,
    }


def _shared(situation: Situation, fixed: Mapping[str, Any], *, wanted_envs: int) -> _Values:
    """Return the values that all recipes have: those for the task's units, and for stepping its environments."""
    num_envs = fixed.get("train.envs")
    explorers = fixed.get("runtime.explorers", min(situation.explorers, num_envs or situation.explorers))
    if not num_envs:
        buildable = _MAX_BUILD_SECONDS / situation.build_seconds if situation.build_seconds else math.inf
        num_envs = round_up(_power_of_two_up_to(min(wanted_envs, max(1, buildable))), explorers or 1)

    values: _Values = {"env.normalize": True, "train.envs": num_envs}
    if situation.reward_offset:
        values["env.reward_offset"] = situation.reward_offset
    if explorers:
        values["runtime.explorers"] = explorers
    if explorers and situation.explorers:  # They mostly wait, and so need no cores of their own.
        values["runtime.workers"] = usable_cores()
    if situation.action_range:
        values["policy.action_range"] = [list(end) for end in situation.action_range]
    if situation.num_pixels:
        values["policy.cnn"] = situation.uses_cnn
    if situation.thumbnail and not situation.uses_cnn:
        values["policy.thumbnail"] = situation.thumbnail
    return values


def _power_of_two_up_to(number: float) -> int:
    return int(2 ** math.floor(math.log2(number)))
