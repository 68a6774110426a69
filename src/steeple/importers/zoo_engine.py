"""Moving an experiment that is written for the SB3 back end to Steeple's own engine, if that has all its settings.

The *SB3 back end* trains with Stable-Baselines3's classes, and the *engine* with Steeple's own algorithms. The
experiment has been imported from the RL Baselines3 Zoo, and a `Translation` holds it together with notes for the user.
"""

import copy
from typing import Any

from steeple.agents import ALGORITHMS
from steeple.config.checks.compatibility import find_incompatibilities
from steeple.config.document import Document, join_key
from steeple.config.parse.translation import Translation
from steeple.config.parse.validation import validate_settings
from steeple.errors import Problem
from steeple.policy.layers import ACTIVATIONS

_REASONS_TO_LEAVE_OUT = {
    "optimize_memory_usage": "the replay buffer always holds each frame once",
    "device": "runtime.device chooses that",
    "verbose": "the log is in each run's record",
    "stats_window_size": "the log averages the episodes since its last point",
}
"""SB3's settings that do not change what is learnt, and why the engine does without each."""
_FEATURE_NAMES = {
    "callbacks": "SB3 callbacks",
    "normalize_args": "further normalize arguments",
}
"""How to name, in a sentence, the settings that the Zoo's file has under another key."""
_SB3_CRITIC_WIDTH_WITH_CNN = 256
_SB3_CROSSQ_WIDTHS = {"width": 256, "value_width": 1024}
"""The networks of SB3's CrossQ, which are larger than the engine's defaults."""
_AGENT_POLICY_KWARGS = ("n_critics", "batch_norm_momentum", "batch_norm_eps", "renorm_warmup_steps")
"""The `policy_kwargs` that are settings of the agent in the engine."""


def move_to_engine(translation: Translation, algorithm: str) -> None:
    """Rewrite the translation for Steeple's `algorithm`, or else add to its `reasons_for_sb3` and leave it as it is."""
    rewrite = _EngineRewrite(translation.data, algorithm)
    reasons = translation.reasons_for_sb3
    if rewrite.missing_features:
        reasons.append(f"Steeple's {algorithm} has no {', and no '.join(rewrite.missing_features)}.")
    for key, problem in _find_problems(rewrite.data).items():
        reasons.append(f"In Steeple's engine, {key} {problem.cause.rstrip('.')}.")

    if not reasons:
        translation.data = rewrite.data
        translation.notes += rewrite.notes


class _EngineRewrite:
    """A copy of an SB3 experiment, rewritten for one of Steeple's algorithms as far as that is possible."""

    def __init__(self, sb3_data: dict[str, Any], algorithm: str) -> None:
        self.data = copy.deepcopy(sb3_data)
        self.notes: list[str] = []
        self.missing_features: list[str] = []
        """What the SB3 experiment uses and the engine lacks, as phrases."""

        self._algorithm = ALGORITHMS[algorithm]
        self._agent = self.data["agent"]
        self._policy: dict[str, Any] = dict(_SB3_CROSSQ_WIDTHS) if algorithm == "crossq" else {}

        self._agent["algorithm"] = algorithm
        self._rewrite_policy_class(self._agent.pop("policy", "MlpPolicy"))
        self._rewrite_policy_kwargs(self._agent.pop("policy_kwargs", None) or {})
        self._drop_unknown_settings()
        if not self._algorithm.off_policy:  # SB3's on-policy algorithms clip their actions, and do not scale them.
            self._policy["scale_actions"] = False
        if algorithm == "crossq" and self._agent.get("use_sde"):
            self.notes.append("gSDE's noise reads the last hidden layer before it is normalised, and in SB3 after.")
        if self._policy:
            self.data["policy"] = self._policy

    def _rewrite_policy_class(self, name: Any) -> None:
        """Turn SB3's policy class, such as `CnnPolicy`, into `policy:` settings."""
        has_critics = "n_critics" in self._algorithm.model_fields
        if name == "MlpPolicy":
            self._policy["cnn"] = False
            return
        if name == "CnnPolicy":
            self._policy |= {"width": _SB3_CRITIC_WIDTH_WITH_CNN} if has_critics else {"layers": 0}
        elif name == "MultiInputPolicy":
            self.notes.append(
                "If there are images, SB3 makes 256 features of each. For that, set policy.cnn_features: 256."
            )
        else:
            self.missing_features.append(f"the policy {name}")
        if has_critics:
            self.notes.append("The actor and the critics share one CNN for each image, where SB3 gives them one each.")

    def _rewrite_policy_kwargs(self, kwargs: Any) -> None:
        """Turn SB3's `policy_kwargs` into `policy:` settings."""
        if not isinstance(kwargs, dict):
            kwargs = {"policy_kwargs": kwargs}
        for key, value in kwargs.items():
            if key in _AGENT_POLICY_KWARGS:
                self._agent[key] = value
                continue
            settings = _policy_settings_for(key, value)
            if settings is None:
                self.missing_features.append(f"policy_kwargs' {key}={value}")
                continue
            if key == "net_arch":  # It replaces the layers that the policy's class defaults to.
                self._policy.pop("width", None)
                self._policy.pop("layers", None)
                if "value_width" in self._policy:  # Then the engine's critics do not follow `width`.
                    self._policy["value_width"] = settings["width"]
            self._policy |= settings

    def _drop_unknown_settings(self) -> None:
        """Remove the agent's settings that the engine lacks. One that affects learning counts as a missing feature."""
        unknown_keys = [key for key in self._agent if key not in self._algorithm.model_fields]
        for key in unknown_keys:
            value = self._agent.pop(key)
            if key in _REASONS_TO_LEAVE_OUT:
                self.notes.append(f"{key} is left out: {_REASONS_TO_LEAVE_OUT[key]}.")
            else:
                self.missing_features.append(_FEATURE_NAMES.get(key, f"{key}={value}"))


def _policy_settings_for(key: str, value: Any) -> dict[str, Any] | None:
    """Return the `policy:` settings that do what one of SB3's `policy_kwargs` does, or None if there are none."""
    match key, value:
        # Older versions of SB3 wrapped this dict in a list.
        case "net_arch", [dict() as widths] | (dict() as widths) if widths.keys() in ({"pi", "vf"}, {"pi", "qf"}):
            return {"width": widths["pi"], "value_width": widths.get("vf", widths.get("qf"))}
        case "net_arch", list() if all(isinstance(width, int) for width in value):
            return {"width": value}
        case "activation_fn", str():
            name = value.removeprefix("torch.nn.").lower().replace("leaky", "leaky_")
            return {"activation": name} if name in ACTIVATIONS else None
        case "log_std_init" | "ortho_init", _:
            return {key: value}
        case "features_extractor_kwargs", dict() if value.keys() in ({"features_dim"}, {"cnn_output_dim"}):
            return {"cnn_features": next(iter(value.values()))}
    return None


def _find_problems(data: dict[str, Any]) -> dict[str | None, Problem]:
    """Return why the engine would refuse the rewritten experiment, by dotted key."""
    document = Document()
    settings = validate_settings(copy.deepcopy(data), document)
    if not settings:
        return {problem.key: problem for problem in document.problems}
    problems = find_incompatibilities(settings, None)
    return {join_key(path): problem for path, problem in problems.items() if path[0] == "agent"}
