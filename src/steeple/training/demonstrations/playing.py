"""Recording demonstrations by letting the user's rule or an earlier policy play some training episodes.

A rule acts on the *bare* environment, the one inside all wrappers. What is recorded is what the wrapped one shows.
"""

from typing import Any

import numpy as np

from steeple.config.sections.evaluate import names_a_rule
from steeple.config.sections.settings import Settings
from steeple.envs.batch import BatchStep
from steeple.envs.config import UserCode
from steeple.envs.env_list import EnvList
from steeple.envs.user_code.locate import locate_callable
from steeple.errors import InputError
from steeple.policy.file import SB3_PREFIX, read_description, read_policy, read_wrapping
from steeple.policy.wrapped import WrappedPolicy
from steeple.spaces.layout import Array
from steeple.training.demonstrations.steps import Demonstrations, max_steps
from steeple.training.episodes.chooser_players import BareSpaces, DirectPlayer, TappingPlayer, read_bare_spaces
from steeple.training.episodes.choosers import Chooser, PolicyChooser, RuleChooser, fit_policy_to_spaces
from steeple.training.episodes.runner import run_wave
from steeple.training.seeds import EpisodeSeeds, SeedStream
from steeple.training.wrappers.analysis import analyze_wrappers


def record_demonstrations(
    settings: Settings, code: UserCode, envs: EnvList, seed: int, wrapper_names: tuple[str, ...]
) -> tuple[Demonstrations, list[str]]:
    """Return the steps of `train.demonstration_episodes` episodes in a batch of one environment, and any warnings.

    `wrapper_names` are those of its wrappers that change observations or actions.
    """
    source = str(settings.train.demonstrations)
    bare = read_bare_spaces(envs)
    chooser: Chooser
    if names_a_rule(source):
        chooser = RuleChooser(source, code, bare.action_space)
    else:
        chooser = _load_policy(source, settings, code, envs, bare, wrapper_names=wrapper_names)

    player = DirectPlayer(chooser, envs)
    if chooser.acts_on_bare_env and bare.has_wrappers:
        player = TappingPlayer(chooser, envs, bare)
        if player.hides_actions:
            raise InputError(
                f"{source} gives actions of the bare environment, and env.wrappers take another kind of action.",
                kind="demonstrations_behind_wrappers",
                advice="Give recorded steps of the wrapped environment, or remove the wrapper that changes actions.",
            )

    recorder = _Recorder(player, envs)
    warnings = []
    seeds = EpisodeSeeds(seed, SeedStream.TRAINING)
    for episode_seed in envs.plan_episodes([seeds[n] for n in range(settings.train.demonstration_episodes)]):
        run_wave(recorder, envs, [episode_seed])
        if len(recorder.frames) >= max_steps(envs):
            warnings.append(f"Only {sum(recorder.is_first)} episodes of {source} fit in memory, and are imitated.")
            break
    steps = Demonstrations(np.array(recorder.frames), np.array(recorder.actions), np.array(recorder.is_first))
    return steps, [*chooser.warnings(), *warnings]


def find_wrapper_names(settings: Settings, code: UserCode) -> tuple[str, ...]:
    """Return what `record_demonstrations` needs to know of the wrappers. Call it while no environment is open."""
    source = str(settings.train.demonstrations)
    if names_a_rule(source) or source.startswith(SB3_PREFIX):
        return ()
    return analyze_wrappers(settings.env_config(code, scoring=True)).names


def _load_policy(
    source: str, settings: Settings, code: UserCode, envs: EnvList, bare: BareSpaces, *, wrapper_names: tuple[str, ...]
) -> PolicyChooser:
    """Load a policy to act within the run's wrappers if it was trained within the same, and else with its own."""
    if source.startswith(SB3_PREFIX):
        from steeple.training.sb3.archive import read_sb3_model  # This imports PyTorch.

        return PolicyChooser(fit_policy_to_spaces(read_sb3_model(source, code.folder), envs), acts_on_bare_env=False)

    path = code.folder / source
    features = settings.policy.features if read_description(path).get("needs_code") else None
    policy: Any = read_policy(path, locate_callable(features, code) if features else None)
    pipeline = read_wrapping(path)
    own_names = pipeline.names if pipeline else ()
    if own_names == wrapper_names:
        return PolicyChooser(fit_policy_to_spaces(policy, envs), acts_on_bare_env=False)

    if pipeline and own_names:
        pipeline.require_usable()
        if pipeline.user_wrapper_references:
            raise InputError(
                f"{source} was trained within {', '.join(own_names)}.",
                kind="demonstrations_behind_wrappers",
                advice="List the same under env.wrappers.",
            )
        policy = WrappedPolicy(policy, pipeline, detect_double_wrapping=False)
    return PolicyChooser(fit_policy_to_spaces(policy, bare), acts_on_bare_env=True)


class _Recorder:
    """A player of one environment that keeps what another one sees and does."""

    def __init__(self, player: DirectPlayer, envs: EnvList) -> None:
        self.frames: list[Array] = []
        self.actions: list[Array] = []
        self.is_first: list[bool] = []
        self._player = player
        self._frame = envs.encode_observations()[0]
        self._is_starting = True

    def begin(self, env_index: int, seed: int, frame: Array) -> None:
        self._player.begin(env_index, seed, frame)
        self._frame = frame
        self._is_starting = True

    def act(self) -> Array:
        action = self._player.act()
        self.frames.append(self._frame.copy())
        self.actions.append(action.ravel().astype(float))
        self.is_first.append(self._is_starting)
        return action

    def observe(self, step: BatchStep) -> None:
        self._frame = step.observation[0]
        self._is_starting = False
