"""Detecting an environment's traits by experiment, in a child process that the environment may crash or hang.

*Traits* are what the spaces do not show: whether the environment gives action masks, whether two copies disturb each
other unless each is *isolated* in a process of its own, and what chooses each episode. In the test of two copies, the
second is called the *neighbour*.

An *experiment* here is one such short test, and no training run. The child sends *heartbeats* for as long as its
environments make progress.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np

from steeple.envs.action_masks import read_action_mask
from steeple.envs.batch import EnvBatch
from steeple.envs.build import simulator_of, wrappers_of
from steeple.envs.config import EnvConfig, EnvTraits
from steeple.envs.faults import EnvContractError, blame_user_code, describe_lost_process, summarize_error
from steeple.envs.simulators.registries import LIBRARIES
from steeple.envs.single_env import SingleEnv
from steeple.envs.traits.episode_order import add_episode_order
from steeple.envs.traits.shared_state import Interference, detect_interference, play_each_alone
from steeple.envs.user_code.file_tracking import UsedFiles, collect_used_files, start_tracking_files
from steeple.envs.user_code.locate import locate_env
from steeple.envs.user_code.packages import ATARI_PACKAGE
from steeple.errors import EnvFault, InputError, SteepleError
from steeple.processes.child import ChildProcess, ProcessLost
from steeple.processes.child_main import sending_heartbeats
from steeple.processes.resources import thread_limit_variables

T = TypeVar("T")

_TRUSTED_PACKAGES = ("gymnasium.", f"{ATARI_PACKAGE}.", "steeple.")
"""The packages whose environments and wrappers are known to share no state and to follow their seeds."""
_STEPS_TO_FIND_A_MASK = 3
_IMPORT_TIMEOUT = 300.0
_LONGEST_TIMEOUT = 120.0
_SHORTEST_TIMEOUT = 10.0
"""The limits, in seconds, on how long an experiment may go without progress before it counts as hung."""
_TIMEOUT_FACTOR = 10
"""Between those limits, the timeout is this multiple of the time that building and first playing took."""
_SEPARATE_COPIES_ADVICE = (
    "Steeple trains and scores on separate copies, so give each a port, file or licence of its own: for instance, "
    "bind to port 0, or make a temporary folder in __init__."
)


class _FirstLook(NamedTuple):
    """What building the environment, one reset and a few steps show."""

    has_masks: bool
    has_categorical_actions: bool
    is_trusted: bool
    """Whether the environment and all its wrappers come from `_TRUSTED_PACKAGES`."""
    seconds: float
    reward_size: int


class TraitDetector:
    """Runs the experiments that detect the traits of one environment. Use it in a `with` block.

    The methods raise `InputError` if no two copies can run on this machine, or if a mask cannot be obeyed. An
    environment that fails or hangs by itself gets the default traits, so that a run meets the fault and records it.

    Args:
        timeout: The most seconds that an experiment may go without progress.
        imports: The modules for the child process to import in advance.
        call_in_open_child: Calls `function(config)` in a process that has already imported the environment. It spares
            a simulator from a library's registry, which needs no experiments, a second slow import.
    """

    def __init__(
        self,
        timeout: float = _LONGEST_TIMEOUT,
        imports: Sequence[str] = (__name__,),
        call_in_open_child: Callable[[Callable[[EnvConfig], Any], EnvConfig], Any] | None = None,
    ) -> None:
        self.warnings: list[str] = []
        self.used_files = UsedFiles.empty()
        """The user's files that the experiments have read and written."""
        self._timeout = min(timeout, _LONGEST_TIMEOUT)
        self._imports = imports
        self._call_in_open_child = call_in_open_child
        self._import_seconds = 0.0
        self._is_worth_testing = True
        """False once the environment has turned out to be trusted, or to fail by itself."""
        self._child: ChildProcess | None = None

    def detect(self, config: EnvConfig) -> EnvTraits:
        """Detect all the traits of an environment."""
        first_look = self._take_first_look(config)
        has_masks = first_look is not None and first_look.has_masks
        if first_look and has_masks and not first_look.has_categorical_actions and config.action_mask is None:
            raise InputError(
                f"{config.env.id} says which actions are legal, and Steeple can obey that only for Discrete and "
                "MultiDiscrete actions.",
                kind="mask_needs_categorical_actions",
                advice="Make each switch a MultiDiscrete choice between two options or, to allow every action, set "
                "env.action_mask: false.",
            )
        traits = self.detect_isolation(config, config, EnvTraits(has_masks=has_masks))
        reward_size = first_look.reward_size if first_look else 1
        return replace(self.detect_episode_order(config, traits), reward_size=reward_size)

    def detect_episode_order(self, config: EnvConfig, traits: EnvTraits) -> EnvTraits:
        """Return `traits` with what chooses the episodes of `config` detected afresh."""
        traits = EnvTraits(has_masks=traits.has_masks, needs_isolation=traits.needs_isolation)
        if not self._is_worth_testing or config.cases is False:
            return traits
        try:
            return self._run(add_episode_order, replace(_config_for_experiment(config, traits), cases=None), traits)
        except SteepleError:
            return traits

    def detect_isolation(self, config: EnvConfig, neighbour: EnvConfig, traits: EnvTraits) -> EnvTraits:
        """Return `traits` with `needs_isolation` set if a copy of `neighbour` disturbs one of `config` in a process."""
        if not self._is_worth_testing or traits.needs_isolation or config.isolate is not None:
            return traits

        isolated_traits = replace(traits, needs_isolation=True)
        try:
            if self._detect_interference(config, neighbour, traits) == "none":
                return traits
        except (EnvContractError, InputError):
            return traits
        except (EnvFault, ProcessLost):
            self.close()  # A simulator may have been left open in the child.
            if not self._works_alone(config, neighbour, isolated_traits):
                # If the neighbour has other arguments, the fault may be its alone.
                self._is_worth_testing = neighbour is not config
                return traits
        return isolated_traits if self._does_isolation_help(config, neighbour, isolated_traits) else traits

    def close(self) -> None:
        """End the child process. A further experiment starts a new one."""
        if self._child:
            self._child.close()
            self._child = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take_first_look(self, config: EnvConfig) -> _FirstLook | None:
        """Play the environment briefly, and set the timeout to suit it. Returns None if it fails."""
        plain_config = replace(_config_for_experiment(config, EnvTraits()), action_mask=False, isolate=False)
        is_a_librarys = config.env.id.partition(":")[0] in LIBRARIES and not config.wrappers
        call = self._call_in_open_child if is_a_librarys and self._call_in_open_child else self._run
        try:
            first_look: _FirstLook = call(_first_look, plain_config)
        except SteepleError:
            self._is_worth_testing = False
            return None
        self._is_worth_testing = not first_look.is_trusted
        self._timeout = min(self._timeout, max(_SHORTEST_TIMEOUT, _TIMEOUT_FACTOR * first_look.seconds))
        return first_look

    def _does_isolation_help(self, config: EnvConfig, neighbour: EnvConfig, isolated_traits: EnvTraits) -> bool:
        """Test two copies in separate processes. Raises `InputError` if they clearly disturb each other even so."""
        try:
            interference = self._detect_interference(config, neighbour, isolated_traits)
        except (EnvFault, InputError, ProcessLost) as error:
            if not self._works_alone(config, neighbour, isolated_traits):
                return True  # The fault has nothing to do with the second copy.
            fault = describe_lost_process("The process", error) if isinstance(error, ProcessLost) else str(error)
            raise InputError(
                f"{config.env.id} works alone, but not beside a second copy, even one in another process.",
                kind="only_one_copy_can_run",
                advice=f"{_SEPARATE_COPIES_ADVICE} {summarize_error(fault)}",
            ) from None

        finding = f"one copy of {config.env.id} changes what another does, even from another process."
        if interference == "certain":
            raise InputError(f"Playing {finding}", kind="copies_share_state", advice=_SEPARATE_COPIES_ADVICE)
        if interference == "statistical":
            self.warnings.append(f"Unless it follows the clock, playing {finding} {_SEPARATE_COPIES_ADVICE}")
        return interference == "none"

    def _detect_interference(self, config: EnvConfig, neighbour: EnvConfig, traits: EnvTraits) -> Interference:
        return self._run(
            detect_interference, _config_for_experiment(config, traits), _config_for_experiment(neighbour, traits)
        )

    def _works_alone(self, config: EnvConfig, neighbour: EnvConfig, traits: EnvTraits) -> bool:
        """Return whether each of the two environments gets through its part of the experiment without the other."""
        try:
            self._run(
                play_each_alone, _config_for_experiment(config, traits), _config_for_experiment(neighbour, traits)
            )
        except SteepleError:
            return False
        return True

    def _run(self, experiment: Callable[..., T], config: EnvConfig, *args: Any) -> T:
        """Return `experiment(config, *args)` from the child. Raises `ProcessLost` if the child dies or hangs."""
        starts_processes = config.traits is not None and config.traits.needs_isolation
        try:
            child = self._child or self._start_child(config)
            child.submit(_run_with_heartbeats, experiment, config, *args)
            result = self._wait_for_result(child, extra_seconds=_SHORTEST_TIMEOUT if starts_processes else 0)
            child.submit(collect_used_files, config.code.folder)
            self.used_files.update(self._wait_for_result(child))
        except ProcessLost:
            self.close()
            raise
        return cast(T, result)

    def _start_child(self, config: EnvConfig) -> ChildProcess:
        self._child = ChildProcess(thread_limit_variables(1), nested=True, imports=self._imports)
        self._child.call(start_tracking_files, timeout=_IMPORT_TIMEOUT)
        self._import_seconds = self._child.call(_time_import, config, timeout=_IMPORT_TIMEOUT)
        return self._child

    def _wait_for_result(self, child: ChildProcess, extra_seconds: float = 0) -> Any:
        """Wait for as long as heartbeats come. The timeout allows for two isolated copies importing the user's code."""
        timeout = self._timeout + 2 * self._import_seconds + extra_seconds
        while True:
            event = child.next_event(timeout, f"made no progress for {timeout:.0f} s")
            if event.kind == "returned":
                return event.value
            if event.kind != "message":
                raise event.value


def _config_for_experiment(config: EnvConfig, traits: EnvTraits) -> EnvConfig:
    """Return the config with those traits, and without whatever would come between a reset and the environment.

    That is the mixing of the environment's variants, the skipping through a fixed list of episodes (`cases`), and
    Atari's episodes of a single life.
    """
    return replace(config, other_variants=(), traits=traits, cases=False, atari="scoring" if config.atari else None)


# Everything below runs in the child process.


def _time_import(config: EnvConfig) -> float:
    """Import the environment's code, and return how many seconds that took."""
    started_at = time.monotonic()
    locate_env(config.env.id, config.code)
    return time.monotonic() - started_at


def _run_with_heartbeats(experiment: Callable[..., T], *args: Any) -> T:
    with sending_heartbeats(EnvBatch.process_progress_marker, lambda: True):
        return experiment(*args)


def _first_look(config: EnvConfig) -> _FirstLook:
    started_at = time.monotonic()
    with SingleEnv(config) as env:
        layers = (*wrappers_of(env.env), env.env.unwrapped)
        is_trusted = all(type(layer).__module__.startswith(_TRUSTED_PACKAGES) for layer in layers)
        simulator = simulator_of(env.env)
        is_trusted &= simulator is None or simulator.is_trusted
        action = env.batch.spaces.action
        has_masks = any(leaf.kind != "Box" for leaf in action.leaves) and _gives_masks(env)
        reward_size = _measure_reward_size(env)
    seconds = time.monotonic() - started_at
    return _FirstLook(has_masks, bool(action.choices), is_trusted, seconds=seconds, reward_size=reward_size)


def _measure_reward_size(env: SingleEnv) -> int:
    """Return the components of the reward. A wrapper may have made one number of a vector that is declared."""
    if env.batch.declared_reward_size == 1:
        return 1
    env.reset(seed=0)
    env.step(env.random_action())
    return int(np.size(env.batch.last_result[1]))


def _gives_masks(env: SingleEnv) -> bool:
    """Return whether an action mask comes with a reset, or with one of the first few steps."""
    env.reset(seed=0)
    while _find_mask(env) is None:
        if env.num_steps == _STEPS_TO_FIND_A_MASK or env.step(env.random_action()).is_done:
            return False
    return True


def _find_mask(env: SingleEnv) -> Any:
    simulator = simulator_of(env.env)
    if simulator is None:
        return read_action_mask(env.env, env.observation, env.info)
    with blame_user_code(f"Reading the action masks of {env.batch.name}"):
        return simulator.action_masks()
