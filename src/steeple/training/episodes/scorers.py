"""Scores a run's policies on environments that are kept for that, apart from those that it trains on.

A *run* is one training from one seed. *Validation* episodes choose between policies, and *test* episodes, from other
seeds, give the score that is reported. The user may supply an *objective function*, which is given the policy and
returns its score.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple, Protocol

from steeple.common.suggestions import suggest_name
from steeple.config.checks.compatibility import find_space_mismatch
from steeple.config.sections.goals import OBJECTIVE
from steeple.config.sections.settings import Settings
from steeple.envs.batch import EnvBatch
from steeple.envs.build import Env
from steeple.envs.config import UserCode
from steeple.envs.env_list import EnvList
from steeple.envs.isolation.process import call_in_env_process, is_isolated
from steeple.envs.isolation.proxy import ByReference
from steeple.envs.seeding import temporary_global_seed
from steeple.envs.simulators.simulator_batch import SimulatorBatch
from steeple.envs.traits.lookup import traits_of
from steeple.envs.user_code.objective import UserObjective
from steeple.envs.wrappers.case_selector import case_selectors_of
from steeple.errors import InputError
from steeple.policy.policy import Actor
from steeple.spaces.env_spaces import EnvSpaces
from steeple.training.collection.environments import build_env_batch
from steeple.training.episodes.results import Evaluation, ScoringTrace
from steeple.training.episodes.runner import run_episodes
from steeple.training.seeds import EpisodeSeeds, SeedStream
from steeple.training.wrappers.policy_metadata import ObjectivePolicyAdapter

NUM_TRACED_EPISODES = 3


class ScoringRequest(NamedTuple):
    """Which episodes to score a policy on. Checkpoints store it as a tuple, so the order of its fields is fixed."""

    is_test: bool
    """Whether to use test episodes, and not validation episodes."""
    step: int
    """How many environment steps the policy has been trained for."""
    num_episodes: int
    wants_traces: bool = False
    """Whether the first few episodes are wanted step by step."""

    @property
    def stream(self) -> Literal["validation", "test"]:
        """Which set of seeds the episodes come from: `validation` or `test`."""
        return "test" if self.is_test else "validation"


class ScoringResult(NamedTuple):
    """The answer to a `ScoringRequest`."""

    evaluation: Evaluation
    traces: list[ScoringTrace]


class Scorer(Protocol):
    """Scores a run's policies, either at once or in another process while training goes on."""

    def submit(self, policy: Actor, request: ScoringRequest) -> None:
        """Ask for a policy to be scored."""

    def take_results(self, *, wait: bool) -> list[ScoringResult]:
        """Return what has been scored since the last call, in order. With `wait`, all that has been submitted."""

    def state(self) -> list[Any]:
        """Return what has been submitted and not yet taken back, for a checkpoint."""

    def close(self) -> None:
        """Release the environments or the process that the scorer holds."""


class InProcessScorer(ABC):
    """The base of the scorers that do their work within `submit`. `seed` is the run's."""

    def __init__(self, settings: Settings, seed: int) -> None:
        self._settings = settings
        self._seed = seed
        self._results: list[ScoringResult] = []

    @abstractmethod
    def score(self, policy: Actor, request: ScoringRequest) -> ScoringResult:
        """Score a policy and return the result."""

    def submit(self, policy: Actor, request: ScoringRequest) -> None:
        """Score a policy, and keep the result for `take_results`."""
        self._results.append(self.score(policy, request))

    def take_results(self, *, wait: bool) -> list[ScoringResult]:
        """Return what has been scored since the last call. There is never anything to wait for."""
        results = self._results
        self._results = []
        return results

    def state(self) -> list[Any]:
        """Return an empty list, because no request is ever pending."""
        return []

    def close(self) -> None:  # noqa: B027  Only some scorers hold environments.
        """Release whatever the scorer holds."""

    def episode_seeds(self, request: ScoringRequest) -> list[int]:
        """Return the seeds of the episodes to score.

        All runs of an experiment meet the same validation episodes, so that choosing between them is fair. Each run's
        seed has test episodes of its own, so that an interval over seeds covers their luck too.
        """
        if request.is_test:
            seeds = EpisodeSeeds(self._seed, SeedStream.TEST)
        else:
            seeds = EpisodeSeeds(self._settings.validation_seed, SeedStream.VALIDATION)
        return [seeds[number] for number in range(request.num_episodes)]

    def _objective_metrics(self, value: float, extra: dict[str, float], taken_names: set[str]) -> dict[str, float]:
        """Return the value and the extra metrics of the user's objective function, after checking their names."""
        clashing = taken_names & extra.keys()
        if clashing:
            raise InputError(
                f"The objective returns the metric {min(clashing)}, but that name is taken.",
                kind="metric_name_taken",
                advice="Give it another.",
            )

        known_names = taken_names | extra.keys()
        unknown = self._settings.require.keys() - known_names
        if unknown:
            raise InputError(
                f"require.{min(unknown)} is not a metric.",
                kind="unknown_metric",
                advice=suggest_name(min(unknown), sorted(known_names)),
            )
        return {OBJECTIVE: value, **extra}


def num_scoring_envs(settings: Settings) -> int:
    """Return how many episodes are scored at once.

    Most batched simulators step all their copies whether or not they are needed, so they get no more than a point of
    the learning curve can use.
    """
    if settings.scoring_env().vector:
        return min(settings.evaluate.curve_episodes, settings.evaluate.episodes)
    return min(settings.train.envs, max(settings.evaluate.episodes, settings.evaluate.curve_episodes))


class EpisodeScorer(InProcessScorer):
    """Scores a policy by running episodes, and by calling the user's objective function if there is one.

    Given `training_spaces`, it refuses scoring environments whose spaces differ from those. If `num_scorers` share the
    episodes, each builds its part of the environments.
    """

    def __init__(
        self, settings: Settings, code: UserCode, seed: int, training_spaces: EnvSpaces | None, num_scorers: int = 1
    ) -> None:
        super().__init__(settings, seed)
        self._code = code
        self._objective: UserObjective | None = None
        self._objective_envs: EnvBatch | None = None

        env_config = settings.env_config(code, scoring=True)
        traits = traits_of(env_config)
        # Environments that ignore their seeds might all play the same episodes, but a simulator's copies do not.
        orders = ("seed", "chance") if env_config.steps_as_batch else ("seed",)
        can_run_side_by_side = traits.episode_order in orders and not traits.needs_isolation
        num_envs = math.ceil(num_scoring_envs(settings) / num_scorers)
        images = settings.policy.image_reading

        with temporary_global_seed(0):
            function = settings.evaluate.objective_function
            if function:
                self._objective = UserObjective(function, code, settings.evaluate.objective_args)
                self._policy_adapter = ObjectivePolicyAdapter(settings, code, takes_env=self._objective.takes_env)
            self.envs: EnvBatch
            if not can_run_side_by_side:
                self.envs = EnvList(env_config, 1, 0, images)
            elif env_config.steps_as_batch:
                self.envs = SimulatorBatch.for_scoring(env_config, num_envs, images)
            else:
                self.envs = build_env_batch(env_config, num_envs, 0, images=images)

        mismatch = find_space_mismatch(training_spaces, self.envs.spaces) if training_spaces else None
        if mismatch:
            self.close()
            raise InputError(f"evaluate.env_args {mismatch.cause}", kind=mismatch.kind, advice=mismatch.advice)

    def score(self, policy: Actor, request: ScoringRequest, seeds: list[int] | None = None) -> ScoringResult:
        """Score a policy on the request's episodes, or on those with the given `seeds`."""
        seeds = seeds or self.episode_seeds(request)
        actions = self._settings.evaluate.actions
        traces = [ScoringTrace(seed) for seed in seeds[:NUM_TRACED_EPISODES]] if request.wants_traces else []

        episodes = run_episodes(policy, self.envs, seeds, sample=actions == "sampled", traces=traces)
        extra = self.call_objective(policy, seeds, request.stream) if self._objective else {}
        evaluation = Evaluation(request.stream, request.step, actions, episodes, self._settings.goal.objective, extra)
        return ScoringResult(evaluation, traces)

    def close(self) -> None:
        """Close the environments."""
        self.envs.close()
        if self._objective_envs:
            self._objective_envs.close()

    def call_objective(
        self, policy: Actor, seeds: list[int], stream: str, *, acts_on_bare_env: bool = False
    ) -> dict[str, float]:
        """Return the metrics that the user's objective function, which there must be, gives this policy.

        A policy that `acts_on_bare_env`, the one inside all wrappers, is handed to the function as it is.
        """
        settings = self._settings
        objective = self._objective
        assert objective
        if not acts_on_bare_env:
            policy = self._policy_adapter.adapt(policy, seeds[0])
        keywords = {"env_args": settings.for_objective_function().scoring_env().args, "seeds": seeds, "stream": stream}
        env = self._prepare_objective_env(seeds)

        with temporary_global_seed(seeds[0]):
            # A wrapper that picks each episode's case from a fixed list lives in this process, and must see resets.
            if objective.takes_env and is_isolated(env) and not case_selectors_of(env):
                arguments = (settings.evaluate.objective_function, self._code, settings.evaluate.objective_args)
                value, extra = call_in_env_process(
                    env, _call_objective_beside_env, arguments, ByReference(policy), keywords
                )
            else:
                value, extra = objective(policy, env=env, **keywords)
        return self._objective_metrics(value, extra, {OBJECTIVE, *settings.metric_names})

    def _prepare_objective_env(self, seeds: list[int]) -> Env:
        """Return the environment to hand to the objective function.

        It has the run's own `env` settings, even those that `evaluate.env` overrides for scored episodes. Of a batched
        simulator, it is a single copy.
        """
        settings = self._settings
        if (settings.evaluate.env or self.envs.plays_in_waves) and not self._objective_envs:
            with temporary_global_seed(0):
                env_config = settings.for_objective_function().env_config(self._code, scoring=True)
                self._objective_envs = EnvList(env_config, 1, 0, settings.policy.image_reading)

        envs = self._objective_envs or self.envs
        envs.plan_episodes(seeds)
        return envs.envs[0]


def _call_objective_beside_env(
    env: Env, objective_arguments: tuple[Any, ...], policy: Actor, keywords: dict[str, Any]
) -> tuple[float, dict[str, float]]:
    """Call the objective inside an environment's own process, where it can also reach the simulator by other ways."""
    with temporary_global_seed(keywords["seeds"][0]):
        return UserObjective(*objective_arguments)(policy, env=env, **keywords)
