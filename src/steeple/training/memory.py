"""How much memory a run will need, known before it is taken."""

import math

from steeple.errors import InputError
from steeple.policy.network import Network
from steeple.processes.resources import usable_memory
from steeple.spec.settings import Settings


def memory_needed(settings: Settings, network: Network) -> int:
    """Bytes for a rollout with the learner's working copies of it, and for the weights with their optimiser."""
    rows = min(settings.agent.n_steps * settings.train.envs, settings.train.total_steps)
    row = 3 * network.inputs + 2 * max(network.value_widths, default=0) + 4 * network.distribution.outputs + 24
    return 4 * (rows * row + 8 * sum(map(math.prod, network.shapes.values())))


def require_memory(settings: Settings, network: Network) -> None:
    needed, available = memory_needed(settings, network), usable_memory()
    if needed > available:
        raise InputError(
            f"One run would need about {needed / 2**30:,.1f} GiB of memory and this machine has "
            f"{available / 2**30:,.1f} GiB. The network has {network.inputs:,} inputs. Lower agent.n_steps, "
            "train.envs or policy.width, or make the observation smaller."
        )
