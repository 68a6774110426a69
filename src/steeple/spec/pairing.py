"""Settings that are each legal, but do not go with each other or with the environment's actions."""

import importlib.util

from steeple.agents import ALGORITHMS
from steeple.spaces.actions import Actions
from steeple.spaces.layout import Leaf, Spaces
from steeple.spec.settings import Settings


def pairing_problems(settings: Settings, action: Leaf | None) -> dict[tuple[str, ...], str]:
    """By the key to change. Without `action`, only those that do not depend on it."""
    agent, policy, problems = settings.agent, settings.policy, dict[tuple[str, ...], str]()
    name = agent.algorithm
    if policy.memory == "gru" and not agent.recurrent:
        able = ", ".join(key for key, kind in ALGORITHMS.items() if kind.recurrent)
        problems["policy", "memory"] = f"cannot be trained by {name}. Use one of {able}, or env.frame_stack."
    problems |= _runtime_problems(settings)
    if action is None:
        return problems

    bounded = action.kind != "Box" or Actions(action, scale=True).all_scaled
    if action.kind not in agent.actions or (agent.off_policy and not bounded):
        fitting = (
            key for key, kind in ALGORITHMS.items() if action.kind in kind.actions and (bounded or not kind.off_policy)
        )
        problems["agent", "algorithm"] = (
            f"is {name}, which cannot choose this environment's actions ({action}). Use one of: {', '.join(fitting)}."
        )
        return problems
    if agent.heads(action)[1] == "action" and not policy.scale_actions:
        problems["policy", "scale_actions"] = f"cannot be false for {name}, whose outputs run from -1 to 1. Remove it."
    if settings.env.action_mask and not action.categorical:
        problems["env", "action_mask"] = (
            f"needs Discrete or MultiDiscrete actions, and these are {action.kind}. Remove it."
        )
    return problems


def _runtime_problems(settings: Settings) -> dict[tuple[str, ...], str]:
    runtime, envs, problems = settings.runtime, settings.train.envs, dict[tuple[str, ...], str]()
    if not (explorers := runtime.explorers):
        return problems
    way_out = f"Set train.envs: {envs + -envs % explorers}."
    if getattr(settings.agent, "gradient_steps", 0) > 0:
        way_out += " To learn as much from each step, raise agent.gradient_steps in proportion."
    if envs < explorers:
        problems["train", "envs"] = f"is {envs}, which leaves some of the {explorers} explorers with none. {way_out}"
    elif runtime.schedule == "async" and envs % explorers:
        problems["train", "envs"] = f"is {envs}, but with async each of {explorers} explorers needs as many. {way_out}"
    if settings.sharded and settings.agent.algorithm not in ALGORITHMS:
        problems["runtime", "replay"] = "cannot be sharded for an algorithm of your own, which has its own. Remove it."
    if runtime.cluster and not importlib.util.find_spec("ray"):
        problems["runtime", "cluster"] = "needs the ray extra. Run: pip install ray"
    return problems


def pin_problem(training: Spaces, scoring: Spaces) -> str | None:
    if training.fits(scoring):
        return None
    return (
        f"changes the environment's spaces: training has {training}, but scoring has {scoring}. "
        "Pin only arguments that leave the spaces alone."
    )
