"""Playing one reference's episodes. This runs the user's code, so it belongs in a child process.

A *reference* is another way to act than the trained policy, and its *chooser* picks the actions. It plays the policy's
*test* episodes, and the best constant action is chosen on *validation* episodes. Each result goes to the parent as soon
as it is known, so that a child which is stopped for lack of time loses only the episode that it was playing. The *bare*
environment is the one inside all of the experiment's wrappers.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from steeple.config.sections.evaluate import CONSTANT_REFERENCE, RANDOM_REFERENCE
from steeple.config.sections.settings import Settings
from steeple.envs.batch import EnvBatch
from steeple.envs.config import UserCode
from steeple.envs.env_list import EnvList
from steeple.envs.simulators.simulator_batch import SimulatorBatch
from steeple.envs.user_code.objective import UserObjective
from steeple.envs.wrappers.original_return import ORIGINAL_RETURN
from steeple.errors import EnvFault, InputError
from steeple.evaluation.references.constant_search import RankKey, SearchBudget, SearchStopped, search_best_constant
from steeple.processes.child_main import send_to_parent, sending_heartbeats
from steeple.spaces.conversion import observation_leaves
from steeple.spaces.layout import Array
from steeple.spaces.observations import ObservationEncoder
from steeple.training.episodes.action_domain import ActionDomain
from steeple.training.episodes.chooser_players import (
    ChooserPolicy,
    DirectPlayer,
    TappingPlayer,
    WavePlayer,
    read_bare_spaces,
)
from steeple.training.episodes.choosers import Chooser, ConstantChooser, RandomChooser, RuleChooser
from steeple.training.episodes.players import Player
from steeple.training.episodes.results import EPISODE_CAP, Episode, Evaluation
from steeple.training.episodes.runner import run_wave, split_into_waves
from steeple.training.episodes.scorers import EpisodeScorer
from steeple.training.run_warnings import collect_warnings
from steeple.training.seeds import EpisodeSeeds, SeedStream
from steeple.training.wrappers.analysis import analyze_wrappers

if TYPE_CHECKING:  # It is slow to import, and most experiments have no policy among their references.
    from steeple.evaluation.policies.env_option import EnvOption

_MIN_EPISODES_IN_TIME = 2
"""A reference goes beyond its share of the time until it has the episodes for an interval."""
_MIN_EPISODES_IN_STEPS = 5
"""A reference goes beyond its share of the steps until it has so many episodes."""
_MAX_COSTLY_EVALUATIONS = 8
"""How many constants are tried if each costs a call of the user's objective, or a pass through a list of cases."""
_TRIAL_STEPS = 200
_WORST_RANK: RankKey = (-math.inf, -math.inf)


@dataclass(frozen=True, kw_only=True)
class ReferenceTask:
    """What a child is to play. Its deadlines are readings of `time.monotonic`."""

    name: str
    source: str | None
    """The user's rule as `file.py:function`, or their policy's path. It is None for `random` and `constant`."""
    env_option: "EnvOption | None" = None
    """If `source` is a policy, the experiment. A policy from elsewhere may run only the code that this names."""
    settings: Settings
    code: UserCode
    seeds: Sequence[int]
    max_steps: float = math.inf
    """No further episode begins once so many steps are played. The search for a constant has as many again."""
    max_length: int = EPISODE_CAP
    """The step at which an episode is stopped, if the environment has no time limit."""
    search_episodes: int = 0
    """About how many episodes the search for a constant may play."""
    hint: Array | None = None
    """The first action that this search tries."""
    deadline: float = math.inf
    search_deadline: float = math.inf


class ChosenConstant(NamedTuple):
    """The message that says which action `constant` takes."""

    action: Any
    was_hurried: bool
    """Whether the search for it ran out of time."""


class ObjectiveValues(NamedTuple):
    """The message with what the user's objective function has returned."""

    metrics: dict[str, float]


class PlayEnding(NamedTuple):
    """What a child returns once it has played a reference."""

    limit_reached: Literal["time", "steps"] | None
    """What kept it from playing all the episodes."""
    warnings: list[str]


def play_reference(task: ReferenceTask) -> PlayEnding:
    """Play a task, and send the parent any `ChosenConstant` and `ObjectiveValues`, and each `Episode`."""
    with _open_session(task) as session:
        return session.play()


def try_reference(task: ReferenceTask) -> PlayEnding:
    """Play the start of one episode, so that whatever is wrong with a reference is raised."""
    with _open_session(task) as session:
        session.try_briefly()
    return PlayEnding(None, [])


@contextmanager
def _open_session(task: ReferenceTask) -> Iterator["_Session"]:
    session: _Session | None = None

    def progress_marker() -> Any:
        return EnvBatch.process_progress_marker(), session and session.num_decisions

    # The environment's own warnings are dropped, since the training has given them.
    with collect_warnings([]), sending_heartbeats(progress_marker, lambda: None):
        session = _Session(task)
        with closing(session):
            yield session


class _Session:
    """One environment, built as the policy's test had it, and the means to score a chooser in it."""

    def __init__(self, task: ReferenceTask) -> None:
        self._task = task
        self._has_objective = bool(task.settings.evaluate.objective_function)
        self.num_decisions = 0
        """How many actions the user's objective function has asked for."""

        # This may build an environment, which some simulators allow only while no other is open.
        self._is_objective_wrapped = bool(task.source) and _objective_changes_spaces(task.settings, task.code)
        self._scorer = EpisodeScorer(task.settings, task.code, seed=0, training_spaces=None)
        self._envs = self._scorer.envs
        self._envs.time_limit = self._envs.time_limit or task.max_length
        self._bare = read_bare_spaces(self._envs) if task.source else None

    def close(self) -> None:
        """Close the environment."""
        self._scorer.close()

    def play(self) -> PlayEnding:
        """Score the task's reference on its episodes."""
        task = self._task
        chooser = self._create_chooser()
        if self._has_objective:
            send_to_parent(ObjectiveValues(self._call_objective(chooser, task.seeds, "test")))
            if not self._needs_episodes:
                return PlayEnding(None, chooser.warnings())

        seeds = self._envs.plan_episodes(task.seeds)
        player = self._create_player(chooser)
        episodes: list[Episode] = []
        started_at = time.monotonic()
        limit = None
        for wave in split_into_waves(self._envs, seeds):
            limit = self._limit_reached(episodes, started_at, num_next=len(wave))
            if limit:
                break
            for episode in run_wave(player, self._envs, wave):
                episodes.append(episode)
                send_to_parent(episode)
        return PlayEnding(limit, [*chooser.warnings(), *self._warn_of_hidden_actions(player, episodes)])

    def try_briefly(self) -> None:
        """Play the first steps of the task's first episode."""
        seed, *_ = self._envs.plan_episodes(self._task.seeds)
        self._envs.time_limit = _TRIAL_STEPS
        run_wave(self._create_player(self._create_chooser()), self._envs, [seed])

    @property
    def _needs_episodes(self) -> bool:
        """Whether the score or a requirement is measured on episodes, and not by the user's objective function."""
        settings = self._task.settings
        return not self._has_objective or not settings.require.keys().isdisjoint(settings.metric_names)

    def _create_chooser(self) -> Chooser:
        task = self._task
        actions = ActionDomain(self._envs.action_leaf)
        if task.name == RANDOM_REFERENCE:
            return RandomChooser(actions)
        if task.name == CONSTANT_REFERENCE:
            return ConstantChooser(actions, self._search_constant(actions))

        assert self._bare
        assert task.source
        chooser: Chooser
        if task.env_option:
            from steeple.evaluation.references.older_policies import find_older_policy, load_older_policy

            saved = find_older_policy(task.source, task.env_option)
            chooser = load_older_policy(saved, task.settings.scoring_env(), self._envs, self._bare)
        else:
            chooser = RuleChooser(task.source, task.code, self._bare.action_space)
        if chooser.acts_on_bare_env and self._is_objective_wrapped:
            raise InputError(
                "Your objective gives its policy wrapped observations, and this reference needs the bare ones.",
                kind="objective_is_wrapped",
                advice="Have the objective build the bare environment itself, or remove the reference.",
            )
        return chooser

    def _create_player(self, chooser: Chooser) -> Player:
        if isinstance(self._envs, SimulatorBatch):
            return WavePlayer(chooser, self._envs)
        assert isinstance(self._envs, EnvList)
        if chooser.acts_on_bare_env and self._bare and self._bare.has_wrappers:
            return TappingPlayer(chooser, self._envs, self._bare)
        return DirectPlayer(chooser, self._envs)

    def _limit_reached(
        self, episodes: Sequence[Episode], started_at: float, num_next: int
    ) -> Literal["time", "steps"] | None:
        """Return what forbids `num_next` further episodes after these, if anything does."""
        if len(episodes) >= _MIN_EPISODES_IN_TIME:
            now = time.monotonic()
            if now + num_next * (now - started_at) / len(episodes) > self._task.deadline:
                return "time"
        has_spent_steps = sum(episode.length for episode in episodes) >= self._task.max_steps
        return "steps" if has_spent_steps and len(episodes) >= _MIN_EPISODES_IN_STEPS else None

    def _call_objective(self, chooser: Chooser, seeds: Sequence[int], stream: str) -> dict[str, float]:
        """Return the metrics that the user's objective function gives a chooser."""

        def count_decision() -> None:
            self.num_decisions += 1

        env = self._bare if chooser.acts_on_bare_env and self._bare else self._envs
        encoder = ObservationEncoder(observation_leaves(env.observation_space)[0], exact=True)
        chooser.begin(seeds[0])
        policy = chooser.policy or ChooserPolicy(chooser, encoder, env.action_space, count_decision)
        return self._scorer.call_objective(policy, list(seeds), stream, acts_on_bare_env=chooser.acts_on_bare_env)

    def _search_constant(self, actions: ActionDomain) -> Array:
        """Return the constant action that does best on validation episodes, and tell the parent of it."""
        task = self._task
        settings = task.settings
        validation_seeds = EpisodeSeeds(settings.validation_seed, SeedStream.VALIDATION)
        played: dict[tuple[bytes, int], Episode] = {}
        was_hurried = False

        def stop_if_spent() -> None:
            nonlocal was_hurried
            was_hurried = time.monotonic() > task.search_deadline
            if was_hurried or self._envs.num_steps > task.max_steps:
                raise SearchStopped

        def evaluate(point: Array, seeds: list[int]) -> Evaluation:
            chooser = ConstantChooser(actions, point)
            episodes: list[Episode] = []
            for wave in split_into_waves(self._envs, self._envs.plan_episodes(seeds)) if self._needs_episodes else ():
                keys = [(point.tobytes(), seed) for seed in wave]
                if keys[-1] not in played:
                    stop_if_spent()
                    played.update(zip(keys, run_wave(self._create_player(chooser), self._envs, wave), strict=True))
                episodes += [played[key] for key in keys]
            extra = {}
            if self._has_objective:
                stop_if_spent()
                extra = self._call_objective(chooser, seeds, "validation")
            return Evaluation("validation", 0, "greedy", tuple(episodes), settings.goal.objective, extra)

        def rank(point: Array, num_episodes: int) -> RankKey:
            try:
                evaluation = evaluate(point, [validation_seeds[number] for number in range(num_episodes)])
            except EnvFault:  # A simulator may not survive an extreme action that is held.
                return _WORST_RANK
            return settings.goal.rank_key(evaluation.metrics)

        follows_cases = isinstance(self._envs, EnvList) and self._envs.traits.episode_order == "cursor"
        is_costly = self._has_objective or follows_cases
        evaluations = _MAX_COSTLY_EVALUATIONS if is_costly else None
        budget = SearchBudget(task.search_episodes, settings.evaluate.episodes, evaluations)
        point = search_best_constant(actions, rank, budget, task.hint)
        send_to_parent(ChosenConstant(actions.to_plain(point), was_hurried))
        return point

    def _warn_of_hidden_actions(self, player: Player, episodes: Sequence[Episode]) -> list[str]:
        """Warn if wrappers have changed the rewards without seeing the actions that were really taken."""
        if not (isinstance(player, TappingPlayer) and player.hides_actions):
            return []
        if all(math.isclose(each.score, each.metrics.get(ORIGINAL_RETURN, each.score)) for each in episodes):
            return []
        return [
            f"Your wrappers change the reward, and take another kind of action than the reference {self._task.name}. "
            "If their reward depends on the action, its score is wrong."
        ]


def _objective_changes_spaces(settings: Settings, code: UserCode) -> bool:
    """Return whether the user's objective function plays through wrappers that change observations or actions."""
    function = settings.evaluate.objective_function
    if not function:
        return False
    takes_env = UserObjective(function, code, settings.evaluate.objective_args).takes_env
    if not (takes_env or settings.evaluate.objective_wrapped):
        return False
    pipeline = analyze_wrappers(settings.for_objective_function().env_config(code, scoring=True))
    return bool(pipeline.names or pipeline.obstacle)
