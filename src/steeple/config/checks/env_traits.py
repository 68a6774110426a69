"""Detecting an environment's traits while its experiment is loaded, and checking the settings against them.

*Traits* are what the spaces do not show: whether the environment gives action masks, whether two instances in one
process disturb each other and so need *isolation* in a process each, and whether its episodes follow the seed or a
fixed list of *cases*, such as recorded days. Traits can depend on the arguments, so each *variant* of the environment
has its own: the one for training, the one for scoring, and the one for each *scenario*, which is a named set of other
conditions. `NOMINAL` stands for no scenario.
"""

from dataclasses import replace

from steeple.config.checks.inspector import PRELOADED_MODULES, CodeInspector
from steeple.config.checks.sb3_compatibility import find_mask_mismatch
from steeple.config.document import Document, KeyPath, problem_from_error
from steeple.config.parse.branches import ALGORITHM_PATH
from steeple.config.parse.markers import SearchTemplate
from steeple.config.sections.scenarios import NOMINAL
from steeple.config.sections.settings import Settings
from steeple.envs.config import EnvConfig, EnvTraits, UserCode
from steeple.envs.traits.detector import TraitDetector
from steeple.envs.traits.lookup import traits_of, variant_key
from steeple.errors import InputError

MISREAD_ENV = "misread_env"
"""The kind of the warning that a trait could not be detected."""
_ENV_ID_PATH = ("env", "id")


def detect_env_traits(settings: Settings, search: SearchTemplate, inspector: CodeInspector, document: Document) -> None:
    """Add the environment's traits to the inspector's `code`, and report the settings that clash with them."""
    code = inspector.code
    if settings.env.uses_hooks or code.traits is None:
        return

    scoring = settings.in_scenario(NOMINAL).env_config(code, scoring=True)
    known_traits = code.traits.setdefault(settings.env.id, {})
    if variant_key(scoring) not in known_traits:
        try:
            with TraitDetector(settings.search.timeout, PRELOADED_MODULES, inspector.call_on_env) as detector:
                known_traits |= _detect_for_each_variant(detector, settings, search, scoring)
        except InputError as error:
            raise InputError(document.locate(_ENV_ID_PATH, problem_from_error(error, "cannot be used. "))) from None
        inspector.used_elsewhere.update(detector.used_files)
        for warning in dict.fromkeys(detector.warnings):
            document.warn(_ENV_ID_PATH, f"may be misread. {warning}", kind=MISREAD_ENV)

    traits = traits_of(scoring)
    other_algorithms = [varied for _, varied in search.varied_settings(ALGORITHM_PATH)]
    for candidate in (settings, *other_algorithms):
        problem = find_mask_mismatch(candidate, traits.has_masks)
        if problem:
            document.add_problem(ALGORITHM_PATH, problem)
    if settings.runtime.evaluator_count > 1 and not can_share_episodes(settings, code):
        document.report(
            ("runtime", "evaluators"),
            "must be 1 for a batched simulator, for episodes that do not follow from their seeds alone, and for an "
            "objective that is a function.",
            kind="episodes_cannot_be_shared",
            advice="Remove it.",
        )
    if traits.episode_order == "cursor" and settings.env.cases is None:
        document.warn(_ENV_ID_PATH, _describe_case_order(settings, traits.num_cases))


def can_share_episodes(settings: Settings, code: UserCode) -> bool:
    """Return whether several processes can each play some of the episodes that a policy is scored on."""
    if settings.env.cases or settings.has_custom_scoring or settings.env.vector:
        return False
    scoring = settings.env_config(code, scoring=True)
    return all(traits_of(variant).episode_order == "seed" for variant in (scoring, *scoring.other_variants))


def _detect_for_each_variant(
    detector: TraitDetector, settings: Settings, search: SearchTemplate, scoring: EnvConfig
) -> dict[str, EnvTraits]:
    """Detect the traits of every variant of the environment, and return them by `variant_key`.

    Each variant has to be tried. Its arguments may select another list of cases, or may be stored where every instance
    reads them, such as in the class, so that two variants in one process disturb each other.
    """
    code = scoring.code
    training = settings.in_scenario(NOMINAL).env_config(code)
    scenarios = [settings.in_scenario(name).env_config(code, scoring=True) for name in settings.scenarios]
    other_variants = {variant_key(env): env for env in (training, *scenarios)}
    other_variants.pop(variant_key(scoring), None)

    searched_variants: dict[KeyPath, EnvConfig] = {}  # One other value of each searched argument is enough.
    for dimension, varied in search.varied_settings(("env", "args")):
        env = varied.in_scenario(NOMINAL).env_config(code)
        if variant_key(env) != variant_key(training):
            searched_variants.setdefault(dimension.path, env)

    scoring_traits = detector.detect(scoring)
    traits_by_variant = {variant_key(scoring): scoring_traits}
    for key, env in other_variants.items():
        traits_by_variant[key] = detector.detect_episode_order(env, scoring_traits)

    # If any two variants disturb each other, all of them are isolated.
    needs_isolation = any(traits.needs_isolation for traits in traits_by_variant.values())
    common = EnvTraits(has_masks=scoring_traits.has_masks, needs_isolation=needs_isolation)
    for env in (*other_variants.values(), *searched_variants.values()):
        common = detector.detect_isolation(scoring, env, common)
    return {key: replace(traits, needs_isolation=common.needs_isolation) for key, traits in traits_by_variant.items()}


def _describe_case_order(settings: Settings, num_cases: int | None) -> str:
    """Return the warning for an environment that ignores the seed, and moves on to its next case at each reset."""
    if not num_cases:
        return (
            "has episodes that depend on those before them, and not on their seeds alone. So validation takes its "
            "first episodes, and testing those that follow. If it has a list of cases, give the length as env.cases."
        )

    episodes = min(settings.evaluate.episodes, num_cases)
    shared_cases = 2 * episodes - num_cases
    if shared_cases <= 0:
        overlap = "take different ones"
    elif shared_cases == num_cases:
        overlap = "both take all"
    else:
        overlap = f"share {shared_cases:,}"
    return (
        f"takes the next of {num_cases:,} cases at each reset, whatever the seed. Training plays all of them, and "
        f"validation and testing {overlap}. Set env.cases: {num_cases} to confirm that."
    )
