"""Loading a policy file, or a model of Stable-Baselines3 (SB3), as a reference.

A policy that was trained within the experiment's own wrappers acts within them. Any other brings its own, and acts on
the *bare* environment, which is the one inside all wrappers.
"""

from dataclasses import replace
from typing import Any

from steeple.config.sections.env import EnvSettings
from steeple.envs.batch import EnvBatch
from steeple.errors import InputError
from steeple.evaluation.policies.env_option import EnvOption
from steeple.evaluation.policies.saved_policy import SavedPolicy, parse_scored_env, resolve_saved_policy
from steeple.evaluation.references.choosers import Chooser
from steeple.evaluation.references.players import BareSpaces
from steeple.policy.file import SB3_PREFIX, sb3_model_paths
from steeple.policy.policy import Policy
from steeple.policy.wrapped import WrappedPolicy
from steeple.spaces.conversion import action_leaf, env_spaces_of
from steeple.spaces.layout import Array, EnvSpaces


class PolicyChooser(Chooser):
    """Asks a trained policy, which acts as it did when it was scored: greedily, or by sampling."""

    policy: Any

    def __init__(self, policy: Any, *, acts_on_bare_env: bool) -> None:
        self.policy = policy
        self.acts_on_bare_env = acts_on_bare_env
        self._state: Any = None
        inner = policy.inner if isinstance(policy, WrappedPolicy) else policy
        is_native = isinstance(inner, Policy)
        self._takes_masks = bool(inner.mask_size) if is_native else type(inner.model).__name__ == "MaskablePPO"

    def begin(self, seed: int) -> None:
        """Clear the policy's memory, and seed its sampling."""
        self._state = None
        self.policy.seed(seed)

    def choose(self, observation: Any, mask: Array | None, info: Any) -> Any:
        """Return the policy's action."""
        keywords: dict[str, Any] = {"action_masks": mask if self._takes_masks else None}
        if isinstance(self.policy, WrappedPolicy):
            keywords["info"] = info
        action, self._state = self.policy.predict(observation, self._state, **keywords)
        return action[()]  # A discrete action must be a number, and SB3 gives an array without axes.


def find_older_policy(reference: str, experiment: EnvOption) -> SavedPolicy:
    """Find a policy file, or `sb3:model.zip`, whose path starts from the experiment's folder."""
    prefix = SB3_PREFIX if reference.startswith(SB3_PREFIX) else ""
    paths = [str(experiment.code.folder / path) for path in sb3_model_paths(reference)]
    return resolve_saved_policy(prefix + ",".join(paths), experiment)


def load_older_policy(saved: SavedPolicy, env: EnvSettings, envs: EnvBatch, bare: BareSpaces) -> PolicyChooser:
    """Load a policy to play `envs`, which are built from `env`. Raises `InputError` if it has other spaces."""
    policy, about = saved.load()
    trained_env = parse_scored_env(about.get("scored_on"))
    if trained_env and (trained_env.wrappers, trained_env.atari) != (env.wrappers, env.atari):
        return PolicyChooser(_fit(saved.include_stored_wrappers(policy, about), bare), acts_on_bare_env=True)

    try:
        return PolicyChooser(_fit(policy, envs), acts_on_bare_env=False)
    except InputError:
        if trained_env or not (env.wrappers or env.atari):
            raise
    # A model that the user saved does not say which wrappers it had.
    return PolicyChooser(_fit(policy, bare), acts_on_bare_env=True)


def _fit(policy: Any, env: Any) -> Any:
    """Return the policy, ready for the `observation_space` and `action_space` of `env`, or raise `InputError`."""
    env_spaces = env_spaces_of(env)
    is_sb3_model = not isinstance(policy, Policy | WrappedPolicy)
    if is_sb3_model:
        policy_spaces = replace(env_spaces, action=action_leaf(policy.model.action_space))
    else:
        policy_spaces = EnvSpaces(policy.observations.leaves, policy.actions.leaf)

    if not policy_spaces.is_compatible_with(env_spaces):
        raise InputError(
            f"The policy has {policy_spaces}, but the environment has {env_spaces}.",
            kind="policy_space_mismatch",
            advice="Name a policy that was trained on this environment.",
        )
    return policy.adapted_to(env.observation_space) if is_sb3_model else policy
