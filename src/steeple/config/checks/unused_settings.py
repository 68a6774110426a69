"""Finding the settings that would have no effect. Writing one gives a warning, and searching one is refused.

An example is `policy.memory_size` in a policy without memory. A *searched* setting is one that is marked for tuning.
Each is a `Dimension` of the search, with two bounds or a list of options. *Explorers* are processes that step the
environments for the learner.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from steeple.agents import ALGORITHMS
from steeple.agents.sac.settings import SAC
from steeple.config.document import Document, KeyPath, split_key
from steeple.config.parse.markers import SearchTemplate
from steeple.config.parse.validation import validate_settings
from steeple.config.search_space import Dimension
from steeple.config.sections.search import METHODS_USING_SETTING, PAUSING_METHODS
from steeple.config.sections.settings import Settings
from steeple.spaces.env_spaces import EnvSpaces
from steeple.spaces.images import image_layout_of

UNUSED_SETTING = "unused_setting"
"""The kind of the warning that a setting has no effect."""
CNN_KEYS = ("policy.cnn_features", "policy.cnn_padding", "policy.cnn_pooling", "policy.frame_differences")
_EXPLORER_KEYS = ("runtime.schedule", "runtime.max_lag", "runtime.replay", "runtime.step_timeout", "runtime.evaluators")
_FEATURE_SWITCHES = (("policy", "cnn"), ("policy", "cnn_padding"), ("policy", "scale_actions"))
"""Settings that are on by default, and give no warning when turned off: the feature is absent, as the user asked."""


class _Unused(NamedTuple):
    """Settings that have no effect, and why."""

    keys: Sequence[str]
    reason: str
    """The words that follow "has no effect" in the warning, such as "without pruning"."""


def report_unused_settings(
    document: Document, search: SearchTemplate, settings: Settings, spaces: EnvSpaces | None, *, searching: bool
) -> None:
    """Warn of each changed setting that has no effect and, if `searching`, refuse each such searched setting.

    A setting counts as unused only if no bound or option of the search gives it an effect.
    """
    reasons = _unused_throughout(search, {}, spaces)
    if searching:
        for dimension in search.space:
            if not dimension.when:
                continue
            reason = _unused_throughout(search, dimension.conditions(), spaces).get(dimension.path)
            if reason:
                reasons[dimension.path] = f"as {dimension.label} {reason}"
        if settings.search.method in PAUSING_METHODS:
            reasons["train", "seeds"] = f"on {settings.search.method}, which decides on seeds itself"

    searched_paths = {dimension.path for dimension in search.space} if searching else set()
    changed = settings.to_minimal_dict()
    for path, reason in reasons.items():
        section, key = path
        if path in searched_paths:
            cause = f"has no effect {reason}, so searching it would waste the budget."
            document.report(path, cause, kind="searched_without_effect", advice="Remove it.")
        elif path not in _FEATURE_SWITCHES and key in changed.get(str(section), ()):
            document.warn(path, f"has no effect {reason}.", kind=UNUSED_SETTING)


def _unused_throughout(
    search: SearchTemplate, fixed: Mapping[Dimension, Any], spaces: EnvSpaces | None
) -> dict[KeyPath, str]:
    """Return the reason for each setting that is unused at every bound and option, given the `fixed` choices."""
    baseline = validate_settings(search.fill(fixed))
    reasons = _find_unused(baseline, spaces) if baseline else {}
    for dimension, data in search.vary_one_at_a_time(fixed):
        varied = validate_settings(data)
        if varied:
            still_unused = _find_unused(varied, None if dimension.may_change_spaces else spaces)
            reasons = {path: reason for path, reason in reasons.items() if path in still_unused}
    return reasons


def _find_unused(settings: Settings, spaces: EnvSpaces | None) -> dict[KeyPath, str]:
    """Return the reason for each setting that has no effect given all the others. The last reason found wins."""
    groups = itertools.chain(
        _unused_in_policy(settings),
        _unused_in_runtime(settings),
        _unused_in_search_and_scoring(settings),
        _unused_in_agent(settings),
        _unused_in_sac(settings),
        _unused_with_spaces(spaces) if spaces else (),
    )
    return {split_key(key): group.reason for group in groups for key in group.keys}


def _unused_in_policy(settings: Settings) -> Iterator[_Unused]:
    policy = settings.policy
    if policy.memory == "none":
        yield _Unused(["policy.memory_size"], "without `memory: gru`")
    if policy.features or not policy.cnn:
        yield _Unused(CNN_KEYS, "without the built-in CNN")
    if settings.env.frame_stack == 1:
        yield _Unused(["policy.frame_differences"], "without env.frame_stack")
    if settings.train.init_from:
        yield _Unused(["policy.log_std_init", "policy.ortho_init"], "with train.init_from")
    if settings.train.demonstrations_kind not in ("rule", "policy"):
        yield _Unused(["train.demonstration_episodes"], "unless train.demonstrations is a rule or a policy")
    if not settings.train.demonstrations:
        yield _Unused(["train.critic_warmup_steps"], "without train.demonstrations")


def _unused_in_runtime(settings: Settings) -> Iterator[_Unused]:
    runtime = settings.runtime
    if runtime.schedule != "async":
        yield _Unused(["runtime.max_lag"], "without `schedule: async`")
    if not settings.agent.off_policy:
        yield _Unused(["runtime.replay"], f"on {settings.agent.algorithm}, which has no replay buffer")
    if not runtime.explorers:
        yield _Unused(_EXPLORER_KEYS, "without runtime.explorers")
    if not (runtime.explorers or runtime.cluster):
        yield _Unused(["runtime.max_restarts"], "without runtime.explorers")


def _unused_in_search_and_scoring(settings: Settings) -> Iterator[_Unused]:
    search = settings.search
    for key, methods in METHODS_USING_SETTING.items():
        if search.method_kind not in methods:
            yield _Unused([f"search.{key}"], f"on {search.method_kind}")
    if not search.prune:
        yield _Unused(["search.warmup_evaluations"], "without pruning")
    if not search.prune and search.method != "tpe":
        yield _Unused(["search.startup_trials"], "without pruning")
    if settings.evaluate.has_several_objectives:
        yield _Unused(["search.prune", "search.warmup_evaluations", "search.startup_trials"], "with several objectives")
    if not settings.evaluate.objective_function:
        yield _Unused(["evaluate.objective_args", "evaluate.objective_wrapped"], "unless the objective is a function")


def _unused_in_agent(settings: Settings) -> Iterator[_Unused]:
    agent = settings.agent
    if agent.algorithm not in ALGORITHMS and not settings.sb3:  # The user's own may mean anything by these names.
        return

    if agent.recurrent and settings.policy.memory == "none":
        yield _Unused(["agent.sequence_length"], "without `policy.memory: gru`")
    if not agent.is_constrained:
        yield _Unused(["agent.constraint_margin"], "without `constrained: true`")
    elif not settings.constraints:
        yield _Unused(["agent.constrained", "agent.constraint_margin"], "unless `require` limits one of `metrics`")
    use_sde = getattr(agent, "use_sde", None)  # None if the algorithm has no such setting.
    if agent.off_policy and not use_sde:
        condition = " without use_sde" if use_sde is False else ""
        yield _Unused(["policy.log_std_init"], f"on {agent.algorithm}{condition}")
    if not use_sde:
        yield _Unused(["agent.sde_sample_freq", "agent.use_sde_at_warmup"], "without `use_sde: true`")
    if getattr(agent, "action_noise", 0) is None:
        yield _Unused(["agent.action_noise_type"], "without agent.action_noise")
    if not getattr(agent, "dueling", True):
        yield _Unused(["policy.value_width", "policy.value_layers"], "on dqn without dueling")
    if not getattr(agent, "prioritized_replay", True):
        keys = ["agent.prioritized_replay_alpha", "agent.prioritized_replay_beta0"]
        yield _Unused(keys, "without `prioritized_replay: true`")


def _unused_in_sac(settings: Settings) -> Iterator[_Unused]:
    agent = settings.agent
    if not isinstance(agent, SAC):
        return
    has_one_gradient_step = agent.num_minibatches(agent.train_freq * settings.train.envs) == 1
    if has_one_gradient_step and not agent.count_across_updates:
        reason = "with one gradient step an update, unless `count_across_updates: true`"
        yield _Unused(["agent.target_update_interval"], reason)
    if agent.target_update_interval == 1:
        yield _Unused(["agent.count_across_updates"], "with a target_update_interval of 1")


def _unused_with_spaces(spaces: EnvSpaces) -> Iterator[_Unused]:
    if not spaces.action.continuous:
        yield _Unused(["policy.log_std_init", "policy.scale_actions"], "on discrete actions")
    if not any(map(image_layout_of, spaces.observation)):
        yield _Unused(["policy.cnn", "policy.thumbnail", *CNN_KEYS], "without an image")
