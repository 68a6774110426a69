"""Scoring a run's policies on environments that are kept for that."""

import copy
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Protocol

from steeple.envs.batch import EnvBatch
from steeple.envs.objective import Objective
from steeple.envs.randomness import borrowed_global_generators
from steeple.envs.recipe import Code
from steeple.errors import InputError, suggest
from steeple.policy.policy import Policy
from steeple.spaces.layout import Spaces
from steeple.spec.goals import OBJECTIVE, RETURN
from steeple.spec.pairing import pin_problem
from steeple.spec.settings import Settings
from steeple.training.evaluation import Evaluation, Trace, play
from steeple.training.seeds import EpisodeSeeds, Stream

_TRACED_EPISODES = 3


class Task(NamedTuple):
    testing: bool
    step: int
    episodes: int
    traced: bool = False
    """Whether the first few episodes are wanted step by step."""


class Scored(NamedTuple):
    evaluation: Evaluation
    traces: list[Trace]


class Scorer(Protocol):
    def begin(self, policy: Policy, task: Task) -> None: ...

    def finished(self, *, wait: bool) -> list[Scored]:
        """What has been scored since the last call, in order. With `wait`, everything that has been begun."""

    def state(self) -> list[Any]:
        """What has been begun and not yet handed back."""

    def close(self) -> None: ...


class OwnScorer:
    """Scores in this process, at once. `spaces` are those that the policies are trained on."""

    def __init__(self, settings: Settings, code: Code, seed: int, spaces: Spaces) -> None:
        self._settings, self._seed, self._scored = settings, seed, list[Scored]()
        count = min(settings.train.envs, max(settings.evaluate.episodes, settings.evaluate.curve_episodes))
        with borrowed_global_generators(0):
            function = settings.evaluate.function
            self._objective = Objective(function, code, settings.evaluate.objective_args) if function else None
            self.envs = EnvBatch(settings.recipe(code, scoring=True), count, 0, settings.policy.cnn)
        if problem := pin_problem(spaces, self.envs.spaces):
            self.close()
            raise InputError(f"evaluate.env_args {problem}")

    def score(self, policy: Policy, task: Task) -> Scored:
        """All runs of an experiment meet the same validation episodes, so that choosing between them is fair.

        Each seed has test episodes of its own, so that an interval over seeds covers their luck too.
        """
        seed, stream = (self._seed, Stream.TEST) if task.testing else (self._settings.seed, Stream.VALIDATION)
        stream_seeds, actions = EpisodeSeeds(seed, stream), self._settings.evaluate.actions
        seeds = [stream_seeds[i] for i in range(task.episodes)]
        traces = [Trace(seed) for seed in seeds[: _TRACED_EPISODES * task.traced]]
        played = play(policy, self.envs, seeds, sample=actions == "sampled", traces=traces)
        name: Literal["validation", "test"] = "test" if task.testing else "validation"
        extra = self._own_figures(policy, seeds, name) if self._objective else {}
        return Scored(Evaluation(name, task.step, actions, played, self._settings.goal.objective, extra), traces)

    def _own_figures(self, policy: Policy, seeds: list[int], stream: str) -> dict[str, float]:
        assert self._objective
        settings, policy = self._settings, replace(policy, weights=copy.deepcopy(dict(policy.weights)))
        policy.seed(seeds[0])
        args = settings.env.args | settings.evaluate.env_args
        with borrowed_global_generators(seeds[0]):
            value, extra = self._objective(policy, env=self.envs.envs[0], env_args=args, seeds=seeds, stream=stream)
        ours = {RETURN, OBJECTIVE, *settings.metrics}
        if taken := ours & extra.keys():
            raise InputError(f"The objective returns the figure {min(taken)}, but that name is taken. Give it another.")
        if lacking := settings.require.keys() - ours - extra.keys():
            raise InputError(
                f"require.{min(lacking)} is not a figure. {suggest(min(lacking), sorted({*ours, *extra}))}"
            )
        return {OBJECTIVE: value, **extra}

    def begin(self, policy: Policy, task: Task) -> None:
        self._scored.append(self.score(policy, task))

    def finished(self, *, wait: bool) -> list[Scored]:
        scored, self._scored = self._scored, []
        return scored

    def state(self) -> list[Any]:
        return []

    def close(self) -> None:
        self.envs.close()
