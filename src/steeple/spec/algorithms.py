"""The user's own algorithms, and SB3's.

Their settings are classes, so whichever process validates an experiment has to import them.
"""

from collections.abc import Callable
from typing import Any

from steeple.agents import Algorithm
from steeple.agents.sb3.catalog import Description, describe_class
from steeple.agents.sb3.settings import settings_for
from steeple.envs.locate import locate
from steeple.envs.recipe import Code
from steeple.errors import InputError
from steeple.policy.file import SB3
from steeple.spec.settings import OWN_ALGORITHMS, Settings


def register(reference: str, found: Any) -> None:
    """Make `agent.algorithm: reference` valid in this process."""
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise InputError(f"{reference} is not a subclass of steeple.agents.Algorithm. Inherit from that.")
    missing = [name for name in ("init", "update") if getattr(found, name) is getattr(Algorithm, name)]
    if missing and not found.learner:
        raise InputError(f"{reference} has no {' and no '.join(missing)} method. An algorithm needs both.")
    OWN_ALGORITHMS[reference] = found


def register_sb3(reference: str, describe: Callable[[str], Description] = describe_class) -> None:
    """The same for one of SB3's classes. `describe` may ask another process."""
    if reference not in OWN_ALGORITHMS:
        OWN_ALGORITHMS[reference] = settings_for(describe(reference))


def read_settings(plain: dict[str, Any], code: Code) -> Settings:
    """Settings that another process has checked and sent."""
    if (reference := plain["agent"]["algorithm"]).startswith(SB3):
        register_sb3(reference)
    elif ":" in reference:
        register(reference, locate(reference, code))
    return Settings.model_validate(plain)
