"""Running a saved policy for some episodes of one scenario, and choosing the seeds of those episodes.

A *scenario* is a variation on the experiment's conditions, such as sensor noise. A policy's *test episodes* are those
of its final evaluation after training. Their seeds follow from the training seed.
"""

from collections.abc import Mapping
from contextlib import closing
from typing import Any, NamedTuple

from steeple.config.sections.settings import Settings
from steeple.errors import InputError
from steeple.evaluation.cases import earlier_test_seeds
from steeple.evaluation.policies.parallel import call_in_child
from steeple.evaluation.policies.saved_policy import SavedPolicy
from steeple.processes.child_main import sending_heartbeats
from steeple.training.episodes.players import adapt_policy_to_envs
from steeple.training.episodes.results import Evaluation
from steeple.training.episodes.scorers import EpisodeScorer, ScoringRequest
from steeple.training.run_warnings import collect_warnings
from steeple.training.seeds import EpisodeSeeds, SeedStream

_LOAD_TIMEOUT_SECONDS = 600


class EpisodeRequest(NamedTuple):
    """A request to run one policy in one scenario."""

    policy: SavedPolicy
    scenario: str
    """The scenario's name, or `nominal` for the experiment's own conditions."""
    num_episodes: int
    first_seed: int | None = None
    """The seed from which the episodes' seeds count up. By default they are the policy's test episodes."""
    skip: int = 0
    """How many of those episodes to pass over first."""


class EpisodeOutcome(NamedTuple):
    """The episodes that were run for an `EpisodeRequest`, and the warnings that running them raised."""

    evaluation: Evaluation
    warnings: list[str]
    is_replayable: bool
    """Whether an episode's seed gives the same episode when it is played alone."""


def score_saved_policy(request: EpisodeRequest) -> EpisodeOutcome:
    """Load a policy and run the requested episodes. This runs the user's code, so call it in a child process."""
    warnings: list[str] = []
    with collect_warnings(warnings):
        actor, about, settings = request.policy.load_for_scenario(request.scenario)
        scorer = EpisodeScorer(settings, request.policy.code, seed=0, training_spaces=None)
        with closing(scorer), sending_heartbeats(scorer.envs.progress_marker, lambda: True):
            seeds = choose_episode_seeds(about, request.skip + request.num_episodes, request.first_seed)
            # An environment may step through a fixed list of cases. The episodes that are skipped must then still use
            # up theirs, so that each episode gets the case that it had in the policy's test.
            scorer.envs.plan_episodes(earlier_test_seeds(about.get("seed", 0), seeds[0]) + seeds)

            scoring = ScoringRequest(is_test=True, step=about.get("steps", 0), num_episodes=request.num_episodes)
            scored = scorer.score(adapt_policy_to_envs(actor, scorer.envs), scoring, seeds[request.skip :])
            return EpisodeOutcome(scored.evaluation, warnings, is_replayable=not scorer.envs.shares_one_seed)


def choose_episode_seeds(about: Mapping[str, Any], count: int, first_seed: int | None = None) -> list[int]:
    """Return `count` seeds that count up from `first_seed` or, without it, those of a policy's first test episodes.

    `about` is what the policy's file says about its training.
    """
    if first_seed is not None:
        return list(range(first_seed, first_seed + count))
    test_seeds = EpisodeSeeds(about.get("seed", 0), SeedStream.TEST)
    return [test_seeds[index] for index in range(count)]


def validate_episode_options(episodes: int | None, first_seed: int | None, actions: str | None = None) -> None:
    """Raise an `InputError` if a command's `--episodes`, `--seed` or `--actions` has an impossible value."""
    has_too_few_episodes = episodes is not None and episodes < 1
    has_negative_seed = first_seed is not None and first_seed < 0
    if has_too_few_episodes or has_negative_seed:
        raise InputError("--episodes must be at least 1, and --seed at least 0.", kind="bad_episode_option")
    if actions not in (None, "greedy", "sampled"):
        raise InputError(
            f"--actions cannot be {actions!r}.", kind="bad_actions_option", advice="Choose from: greedy, sampled."
        )


def read_scoring_settings(policy: SavedPolicy) -> Settings:
    """Return the settings under which a policy is scored, without running the user's code in this process.

    A policy file without the record of its training has to be loaded for that, which a child process does.
    """
    if policy.run_settings:
        return policy.scoring_settings({})
    return Settings.model_validate(call_in_child(_load_scoring_settings, policy, _LOAD_TIMEOUT_SECONDS))


def _load_scoring_settings(policy: SavedPolicy) -> dict[str, Any]:
    with collect_warnings([]):  # They are dropped here, because they come again when the policy is run.
        _, about = policy.load()
        return policy.scoring_settings(about).to_dict()
