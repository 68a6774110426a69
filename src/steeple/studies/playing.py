"""Playing trained policies in scenarios, in as many child processes as there are cores for."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any, NamedTuple

from steeple.envs.faults import describe_loss
from steeple.errors import EnvFault, InputError, SteepleError
from steeple.policy.policy import Policy
from steeple.processes.child import Lost
from steeple.processes.keeper import Keeper
from steeple.processes.resources import thread_limits
from steeple.processes.serve import beating
from steeple.spec.settings import Settings
from steeple.studies.staging import Stage, episode_seeds, under
from steeple.training.backend import collecting_warnings
from steeple.training.evaluation import Evaluation
from steeple.training.players import fitted
from steeple.training.scoring import OwnScorer, Task


class Match(NamedTuple):
    """One policy in one scenario."""

    stage: Stage
    scenario: str
    episodes: int
    first_seed: int | None = None
    """By default the episodes are the policy's test episodes."""


class Played(NamedTuple):
    evaluation: Evaluation
    warnings: list[str]


def play_all(matches: Sequence[Match], workers: int, timeout: float) -> list[Played | SteepleError]:
    """In the same order. One that fails, dies or hangs costs no other."""
    return in_children(_play, matches, workers, timeout)


def settings_of(stage: Stage) -> Settings:
    """What a policy is scored under. One that is not on record has to be opened for that."""
    if stage.own:
        return stage.settings({})
    (found,) = in_children(_settings, [stage], 1, 600)
    if isinstance(found, SteepleError):
        raise found
    return Settings.model_validate(found)


def in_children(function: Callable[[Any], Any], items: Sequence[Any], workers: int, timeout: float) -> list[Any]:
    """What `function` returns for each item, or the `SteepleError` that it raises. It is to keep `beating`."""
    waiting, answers, stopping = deque(enumerate(items)), dict[int, Any](), threading.Event()
    overdue = f"made no progress for {timeout:g} s (search.timeout) and was stopped"

    def work_until_lost() -> None:
        keeper = Keeper(thread_limits(1), timeout, overdue, (function.__module__,))
        with closing(keeper), suppress(IndexError):
            while not stopping.is_set():
                place, item = waiting.popleft()
                keeper.submit(function, item)
                while not ((word := keeper.poll()).done or word.error or stopping.is_set()):
                    pass
                answers[place] = word.error or word.value
                if isinstance(word.error, Lost):
                    answers[place] = EnvFault(describe_loss("The process at play", word.error))
                    return

    def work() -> None:
        while waiting and not stopping.is_set():
            work_until_lost()

    with ThreadPoolExecutor(workers) as threads:
        try:
            for future in [threads.submit(work) for _ in range(min(workers, len(items)))]:
                future.result()
        finally:
            stopping.set()
    for answer in answers.values():
        if isinstance(answer, Exception) and not isinstance(answer, SteepleError):
            raise answer
    return [answers[place] for place in range(len(items))]


# The rest runs in those children.


def _settings(stage: Stage) -> dict[str, Any]:
    with collecting_warnings([]):  # They come again when it plays.
        return stage.settings(stage.open()[1]).plain()


def _play(match: Match) -> Played:
    stage = match.stage
    with collecting_warnings(warnings := list[str]()):
        policy, about = stage.open()
        settings = under(stage.settings(about), match.scenario)
        if settings.env.hooked:
            raise InputError(
                "AgentForge's hooks score this policy themselves. To play it, pass an environment to --env."
            )
        if isinstance(policy, Policy):
            cnn = settings.policy.model_copy(update={"cnn": bool(policy.network.inputs.images)})
            settings = settings.model_copy(update={"policy": cnn})
        with closing(OwnScorer(settings, stage.code, 0, None)) as scorer, beating(scorer.envs.pulse, lambda: True):
            seeds = episode_seeds(about, match.episodes, match.first_seed)
            task = Task(True, about.get("steps", 0), match.episodes)
            return Played(scorer.score(fitted(policy, scorer.envs), task, seeds).evaluation, warnings)
