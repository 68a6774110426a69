"""Builds a run's first policy from its settings and its environment's spaces.

A *template* is a policy that has its architecture and its spaces, its *form*, but no weights yet.
"""

from dataclasses import replace

from steeple.config.checks.compatibility import require_compatible
from steeple.config.sections.settings import Settings
from steeple.envs.batch import EnvBatch
from steeple.envs.config import UserCode
from steeple.envs.faults import blame_user_code
from steeple.envs.user_code.locate import locate_callable
from steeple.policy.custom_features import CustomFeatures
from steeple.policy.inputs import InputLayout
from steeple.policy.network import Network, custom_input_size, needs_padding
from steeple.policy.policy import Policy
from steeple.spaces.actions import create_action_codec
from steeple.training.initialization.fine_tuning import load_policy_to_fine_tune
from steeple.training.initialization.memory import require_enough_memory
from steeple.training.jax_setup import require_traceable
from steeple.training.seeds import RandomPurpose, seeded_generator


def build_initial_policy(settings: Settings, code: UserCode, envs: EnvBatch, seed: int) -> Policy:
    """Return the policy that a run starts from: the one that `train.init_from` names, or one with random weights."""
    template = build_checked_template(settings, code, envs)
    if settings.train.init_from:
        return load_policy_to_fine_tune(settings, code, envs, template)

    weights = template.network.initial_weights(
        seeded_generator(seed, RandomPurpose.WEIGHTS),
        orthogonal=settings.policy.ortho_init,
        log_std=settings.policy.log_std_init,
    )
    return replace(template, weights=template.network.unflatten(weights))


def build_checked_template(settings: Settings, code: UserCode, envs: EnvBatch) -> Policy:
    """Return `build_policy_template`'s policy, or raise `InputError` if a run could not train it.

    The settings must suit the spaces, JAX must be able to compile the network, and the run must fit in memory.
    """
    require_compatible(settings, envs.action_leaf)
    template = build_policy_template(settings, code, envs)

    network = template.network
    if network.custom:
        with blame_user_code(f"The feature network {settings.policy.features}"):
            require_traceable(network.custom, custom_input_size(network.inputs))
    require_enough_memory(settings, network)
    return template


def build_policy_template(settings: Settings, code: UserCode, envs: EnvBatch) -> Policy:
    """Return a policy of the run's form that has no weights yet. This does not import JAX."""
    section = settings.policy
    layout = InputLayout(
        vector_size=envs.observations.size,
        images=envs.observations.images,
        mask_size=envs.mask_size,
        num_frames=settings.env.frame_stack,
        memory_size=section.memory_size if section.memory == "gru" else 0,
    )

    custom = None
    if section.features:
        with blame_user_code(f"The feature network {section.features}"):
            features_class = locate_callable(section.features, code)
            custom = CustomFeatures.measure(section.features, features_class, custom_input_size(layout))
    has_built_in_cnn = bool(layout.images) and custom is None

    policy_widths, value_widths = section.hidden_widths()
    heads = settings.agent.heads(envs.action_leaf, policy_widths)
    network = Network(
        inputs=layout,
        policy_widths=policy_widths,
        value_widths=value_widths,
        activation=section.activation,
        distribution=heads.distribution,
        critic=heads.critic,
        critics=heads.num_critics,
        image_features=section.cnn_features,
        custom=custom,
        differences=section.frame_differences if has_built_in_cnn and layout.num_frames > 1 else 0.0,
        pooling=section.cnn_pooling and has_built_in_cnn,
        padding=section.cnn_padding and has_built_in_cnn and needs_padding(layout),
    )
    actions = create_action_codec(envs.action_leaf, section.scale_actions, section.action_range)
    return Policy(envs.observations, actions, network, weights={})
