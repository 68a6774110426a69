"""Loading a policy file, or a model of Stable-Baselines3 (SB3), as a reference.

A policy that was trained within the experiment's own wrappers acts within them. Any other brings its own, and acts on
the *bare* environment, which is the one inside all wrappers.
"""

from steeple.config.sections.env import EnvSettings
from steeple.envs.batch import EnvBatch
from steeple.errors import InputError
from steeple.evaluation.policies.env_option import EnvOption
from steeple.evaluation.policies.saved_policy import SavedPolicy, parse_scored_env, resolve_saved_policy
from steeple.policy.file import SB3_PREFIX, sb3_model_paths
from steeple.training.episodes.chooser_players import BareSpaces
from steeple.training.episodes.choosers import PolicyChooser, fit_policy_to_spaces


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
        return PolicyChooser(
            fit_policy_to_spaces(saved.include_stored_wrappers(policy, about), bare), acts_on_bare_env=True
        )

    try:
        return PolicyChooser(fit_policy_to_spaces(policy, envs), acts_on_bare_env=False)
    except InputError:
        if trained_env or not (env.wrappers or env.atari):
            raise
    # A model that the user saved does not say which wrappers it had.
    return PolicyChooser(fit_policy_to_spaces(policy, bare), acts_on_bare_env=True)
