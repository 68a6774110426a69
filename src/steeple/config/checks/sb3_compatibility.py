"""Finding the settings that cannot go with the Stable-Baselines3 (SB3) back end, or with AgentForge's hooks.

The *back end* trains with SB3's classes, in the place of Steeple's own algorithms. AgentForge is another RL tuning
tool. The *hooks* are functions in a project of that tool, which build and score the environments, in Steeple's place.
"""

from collections.abc import Iterator

from steeple.agents.sb3.settings import SB3Settings
from steeple.common.suggestions import suggest_name
from steeple.config.document import KeyPath, PathAndProblem
from steeple.config.parse.branches import ALGORITHM_PATH
from steeple.config.sections.settings import Settings
from steeple.errors import Problem
from steeple.policy.file import SB3_PREFIX
from steeple.spaces.layout import SpaceLeaf

_SB3_POLICY_KWARGS = {
    "width": "net_arch",
    "layers": "net_arch",
    "value_width": "net_arch",
    "value_layers": "net_arch",
    "activation": "activation_fn",
    "ortho_init": "ortho_init",
    "log_std_init": "log_std_init",
    "cnn_features": "features_extractor_kwargs",
}
"""The `policy:` settings that SB3 has too, with the key of its `policy_kwargs` for each."""
_ADVICE_FOR_SETTINGS_SB3_LACKS = {
    "features": "Give agent.policy_kwargs.features_extractor_class.",
    "memory": f"Take {SB3_PREFIX}RecurrentPPO.",
    "memory_size": "Give agent.policy_kwargs.lstm_hidden_size.",
    "frame_differences": "Remove it, or take one of Steeple's own algorithms.",
    "thumbnail": "Remove it, or take one of Steeple's own algorithms.",
    "cnn_pooling": "Remove it, or take one of Steeple's own algorithms.",
    "action_range": "Remove it, or take one of Steeple's own algorithms.",
}
_SETTINGS_LEFT_TO_HOOKS = {
    "env": (
        "max_episode_steps",
        "wrappers",
        "frame_stack",
        "normalize",
        "action_mask",
        "reseed",
        "atari",
        "reset_options",
        "isolate",
        "cases",
        "vector",
    ),
    "evaluate": ("episodes", "curve_episodes", "actions", "objective", "objective_args", "max_episode_steps"),
}
_MASKABLE_PPO = "MaskablePPO"


def find_sb3_incompatibilities(settings: Settings, action: SpaceLeaf | None) -> Iterator[PathAndProblem]:
    """Yield each problem with its key path. `action` is the environment's action space, if that is known yet."""
    agent = settings.sb3
    if not agent:
        if settings.env.uses_hooks:
            cause = f"must be one of SB3's, such as {SB3_PREFIX}PPO: the hooks are given its model."
            yield ALGORITHM_PATH, Problem(cause, kind="hooks_need_sb3")
        return

    yield from _policy_problems(settings, agent)
    if settings.env.uses_hooks:
        yield from _hook_problems(settings, agent)
    else:
        yield from _env_problems(settings, agent)
    yield from _training_problems(settings, agent)
    if action and action.is_categorical and any(action.low):
        cause = f"is {agent.algorithm}, which numbers actions from 0, and these are {action}."
        yield ALGORITHM_PATH, Problem(cause, kind="unsupported_actions", advice="Take ppo.")


def find_mask_mismatch(settings: Settings, env_has_masks: bool) -> Problem | None:
    """Return the problem with `agent.algorithm` if only one of an SB3 algorithm and the environment has action masks.

    There is none if the user has settled the matter with `env.action_mask`.
    """
    agent = settings.sb3
    if not agent or settings.env.action_mask is not None or env_has_masks == _obeys_masks(agent):
        return None
    if env_has_masks:
        return Problem(
            f"is {agent.algorithm}, which cannot obey the environment's action mask and so would take illegal actions.",
            kind="mask_not_obeyed",
            advice=f"Take {SB3_PREFIX}{_MASKABLE_PPO}, ppo or dqn or, to allow every action, "
            "set env.action_mask: false.",
        )
    return Problem(
        f'is {agent.algorithm}, but the environment gives no info["action_mask"] and has no action_masks() method.',
        kind="mask_missing",
        advice=f"Add one of them, or take {SB3_PREFIX}PPO.",
    )


def _obeys_masks(agent: SB3Settings) -> bool:
    return agent.description.name == _MASKABLE_PPO


def _env_problems(settings: Settings, agent: SB3Settings) -> Iterator[PathAndProblem]:
    if settings.env.action_mask not in (None, _obeys_masks(agent)):
        cause = f"must be true for {SB3_PREFIX}{_MASKABLE_PPO}, and false for SB3's other classes."
        yield ("env", "action_mask"), Problem(cause, kind="conflicting_settings")
    if agent.normalize_args and not settings.env.normalize:
        advice = "Set env.normalize, or remove it."
        problem = Problem("has nothing to apply to.", kind="conflicting_settings", advice=advice)
        yield ("agent", "normalize_args"), problem


def _training_problems(settings: Settings, agent: SB3Settings) -> Iterator[PathAndProblem]:
    train = settings.train
    if settings.runtime.explorers:
        cause = f"needs Steeple's own engine, and {agent.algorithm} steps its environments itself."
        yield ("runtime", "explorers"), Problem(cause, kind="not_supported_by_sb3", advice="Remove it.")
    if settings.env.reward_offset:
        cause = f"needs Steeple's own engine, and {agent.algorithm} reads its rewards itself."
        yield ("env", "reward_offset"), Problem(cause, kind="not_supported_by_sb3", advice="Set it to 0.")
    if train.init_from and not train.init_from.startswith(SB3_PREFIX):
        cause = f"must be a model that SB3 has saved, written {SB3_PREFIX}model.zip."
        yield ("train", "init_from"), Problem(cause, kind="not_supported_by_sb3")
    counts_episodes = isinstance(getattr(agent, "train_freq", 1), tuple)
    if counts_episodes and train.envs > 1:
        cause = "must be 1 when agent.train_freq counts episodes."
        yield ("train", "envs"), Problem(cause, kind="conflicting_settings")


def _policy_problems(settings: Settings, agent: SB3Settings) -> Iterator[PathAndProblem]:
    accepted_kwargs = agent.policy_arguments  # None unless the policy is one of SB3's own.
    policy_kwargs = getattr(agent, "policy_kwargs", None) or {}

    is_import_path = ":" in str(agent.policy) or "." in str(agent.policy)
    if accepted_kwargs is None and not is_import_path:
        advice = suggest_name(agent.policy, agent.description.policies)
        yield ("agent", "policy"), Problem(f"cannot be {agent.policy!r}.", kind="unknown_option", advice=advice)

    if accepted_kwargs:
        for key in policy_kwargs.keys() - set(accepted_kwargs):
            cause = f"is not an argument of {agent.algorithm}'s policy."
            advice = suggest_name(key, accepted_kwargs)
            yield ("agent", "policy_kwargs", key), Problem(cause, kind="unknown_argument", advice=advice)

    for key in settings.explicit_policy_keys:
        problem = _find_policy_setting_problem(key, settings, agent)
        if problem:
            yield ("policy", key), problem


def _find_policy_setting_problem(key: str, settings: Settings, agent: SB3Settings) -> Problem | None:
    """Return why a `policy:` setting that the user wrote cannot be passed on to SB3, if it cannot."""
    sb3_key = _SB3_POLICY_KWARGS.get(key)
    accepted_kwargs = agent.policy_arguments
    is_not_accepted = bool(sb3_key and accepted_kwargs and sb3_key not in accepted_kwargs)
    has_no_value_network = key.startswith("value_") and not agent.critic_key
    if key in _ADVICE_FOR_SETTINGS_SB3_LACKS or is_not_accepted or has_no_value_network:
        advice = _ADVICE_FOR_SETTINGS_SB3_LACKS.get(key, "Remove it.")
        return Problem(f"is not a setting of {agent.algorithm}.", kind="not_supported_by_sb3", advice=advice)

    if sb3_key in (getattr(agent, "policy_kwargs", None) or {}):
        cause = f"is given again by agent.policy_kwargs.{sb3_key}."
        return Problem(cause, kind="conflicting_settings", advice="Keep one.")
    if key == "cnn" and agent.policy:
        return Problem("is settled by agent.policy.", kind="conflicting_settings", advice="Keep one.")
    if key == "scale_actions" and settings.policy.scale_actions != agent.off_policy:
        cause = f"is always {str(agent.off_policy).lower()} for {agent.algorithm}."
        return Problem(cause, kind="not_supported_by_sb3", advice="Remove it.")
    return None


def _hook_problems(settings: Settings, agent: SB3Settings) -> Iterator[PathAndProblem]:
    """Yield the settings that the user has changed, although the hooks decide on those things."""
    changed = settings.to_minimal_dict()
    paths: list[KeyPath] = []
    for section, keys in _SETTINGS_LEFT_TO_HOOKS.items():
        paths += [(section, key) for key in keys if key in changed.get(section, ())]
    paths += [(section,) for section in ("metrics", "scenarios") if getattr(settings, section)]
    if agent.normalize_args:
        paths.append(("agent", "normalize_args"))

    cause = "is up to the hooks, which build and score the environments."
    for path in paths:
        yield path, Problem(cause, kind="left_to_hooks", advice="Do it there, and remove it here.")
