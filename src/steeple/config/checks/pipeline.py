"""Running every check on one experiment file, in order, before any training starts.

The first round needs only the settings and the signatures of the user's code. The second builds and steps the
environment in a child process (a *smoke test*), and runs only if the first finds nothing. The `Document` is the parsed
file, and collects the problems.

The *search* is the settings that the user has marked for tuning, and the *baseline* has the user's own value for each.
A *scenario* names other conditions to score a policy in, and the *nominal* environment is the one without any scenario.
"""

import os
import re
from dataclasses import replace
from pathlib import Path

from steeple.common.suggestions import suggest_name
from steeple.config.checks.compatibility import (
    find_incompatibilities,
    find_search_problems,
    find_space_mismatch,
    missing_extra_problems,
)
from steeple.config.checks.env_traits import detect_env_traits
from steeple.config.checks.goals import declare_vector_reward, find_front_problems
from steeple.config.checks.inspector import CodeInspector
from steeple.config.checks.references import (
    ENV_ARGS_PATH,
    PINNED_ARGS_PATH,
    VECTOR_PATH,
    check_other_references,
    read_signatures,
)
from steeple.config.checks.unused_settings import report_unused_settings
from steeple.config.document import Document, KeyPath, PathAndProblem, get_at, is_within, problem_from_error, set_at
from steeple.config.parse.arguments import convert_arguments, unknown_argument_problem
from steeple.config.parse.branches import ALGORITHM_PATH, branch_by_algorithm, take_branches
from steeple.config.parse.markers import SearchTemplate, SignaturesByPath, mark_built_in_space, take_markers
from steeple.config.parse.validation import validate_settings
from steeple.config.sections.evaluate import matches_searched_name
from steeple.config.sections.scenarios import NOMINAL
from steeple.config.sections.settings import Settings
from steeple.config.sections.train import MINARI_PREFIX
from steeple.envs.build import makes_simulator
from steeple.envs.faults import CANNOT_DRAW
from steeple.envs.traits.lookup import traits_of
from steeple.envs.user_code.hooks import VIDEO_HOOK, has_video_hook
from steeple.envs.user_code.signature import ConstructorSignature
from steeple.errors import InputError, Problem
from steeple.policy.file import SB3_PREFIX, sb3_model_paths
from steeple.spaces.env_spaces import EnvSpaces
from steeple.spaces.layout import SpaceLeaf

_ENV_ID_PATH = ("env", "id")
_REFUSED_KEYWORD = re.compile(r"(?P<reason>unexpected|multiple values for) (?:keyword )?argument '(?P<name>\w+)'")
"""Matches Python's own `TypeError` for a call with a wrong keyword, which has no field for the argument's name."""


def run_checks(
    document: Document, inspector: CodeInspector, *, searching: bool, has_recipes: bool = False
) -> tuple[SearchTemplate, Settings]:
    """Return the experiment's search and its baseline's settings, or raise an `InputError` that lists every problem.

    `searching` says that the experiment is for `tune`. If the user has marked no value to search, the algorithm's
    usual settings are then searched, unless it `has_recipes` of `agent: auto` to search among.
    """
    needs_space = searching and not has_recipes
    search, signatures = _read_search_and_signatures(document, inspector, needs_space=needs_space)

    # The first round checks the settings alone.
    settings = validate_settings(search.fill(), document)
    search.check_domains(document)
    if settings:
        _warn_of_unknown_as_searched(settings, search, document)
        if (needs_space or (searching and settings.evaluate.has_several_objectives)) and not document.problems:
            search = search.restricted_to(settings.search.only)
            document.add_problems(find_search_problems(settings, search.space))
        document.add_problems(find_incompatibilities(settings, None))
        _check_files_and_extras(settings, inspector.code.folder, document)
    document.raise_problems()
    assert settings

    # The second round runs the environment.
    if settings.env.vector is None and signatures[ENV_ARGS_PATH].is_batched:
        settings = _with_vector_detected(settings, search, document, inspector)
    detect_env_traits(settings, search, inspector, document)
    settings = _with_vector_reward_declared(settings, search, document, inspector)
    if searching and settings.evaluate.has_several_objectives:
        document.add_problems(dict(find_front_problems(settings, search.space)))
    spaces = _smoke_test_nominal(settings, document, inspector, signatures)
    if spaces:
        document.add_problems(find_incompatibilities(settings, spaces.action))
    _smoke_test_scenarios(settings, spaces, document, inspector)
    if settings.evaluate.save_videos:
        _check_video_can_be_recorded(settings, signatures[ENV_ARGS_PATH], document, inspector)
    if spaces and searching:
        _check_searched_algorithms(search, spaces.action, document)
    report_unused_settings(document, search, settings, spaces, searching=searching)
    document.raise_problems()
    return search, settings


def initial_policy_files(settings: Settings) -> list[str]:
    """Return the paths of the files that `train.init_from` names. An SB3 model may have two."""
    reference = settings.train.init_from
    if not reference:
        return []
    if reference.startswith(SB3_PREFIX):
        return [str(path) for path in sb3_model_paths(reference)]
    return [reference]


def demonstration_files(settings: Settings) -> list[str]:
    """Return the paths of the files of data that `train.demonstrations` names."""
    source = settings.train.demonstrations or ""
    kind = settings.train.demonstrations_kind
    if kind in (None, "rule") or source.startswith(MINARI_PREFIX):
        return []
    if kind == "dataset":
        return [str(Path(source, "data", name)) for name in ("metadata.json", "main_data.hdf5")]
    return [str(path) for path in sb3_model_paths(source)] if source.startswith(SB3_PREFIX) else [source]


def _read_search_and_signatures(
    document: Document, inspector: CodeInspector, *, needs_space: bool
) -> tuple[SearchTemplate, SignaturesByPath]:
    """Import the user's code, take the search out of the document, and give each argument its constructor's type."""
    branches = take_branches(document)
    signatures = read_signatures(document, inspector)
    check_other_references(document, inspector)
    if needs_space:
        mark_built_in_space(document)

    search = take_markers(document, branch_by_algorithm(document, branches), signatures)
    for path, signature in signatures.items():
        convert_arguments(document, get_at(search.template, path), path, signature)
    return search, signatures


def _with_vector_detected(
    settings: Settings, search: SearchTemplate, document: Document, inspector: CodeInspector
) -> Settings:
    """Set `env.vector`, in the search's template and in the settings, if the environment is a batched simulator."""
    if any(dimension.path == _ENV_ID_PATH for dimension in search.space):
        advice = "If all the options are batched simulators, set env.vector: true."
        document.warn(_ENV_ID_PATH, f"is searched, so each copy of a simulator is stepped by itself. {advice}")
        return settings

    config = replace(settings.env_config(inspector.code), other_variants=(), wrappers=())
    if not inspector.call_in_child(makes_simulator, settings.env.id, config):
        return settings
    set_at(search.template, VECTOR_PATH, True)
    return validate_settings(search.fill()) or settings


def _with_vector_reward_declared(
    settings: Settings, search: SearchTemplate, document: Document, inspector: CodeInspector
) -> Settings:
    """Declare a vector reward's components, in the search's template and in the settings."""
    if settings.env.uses_hooks or inspector.code.traits is None:
        return settings
    size = traits_of(settings.in_scenario(NOMINAL).env_config(inspector.code, scoring=True)).reward_size
    if size == 1:
        return settings
    declare_vector_reward(search.template, size, document)
    return validate_settings(search.fill()) or settings


def _check_files_and_extras(settings: Settings, folder: Path, document: Document) -> None:
    """Report a setting of `train` that names no file, or whose package is not installed."""
    for name in initial_policy_files(settings):
        if not os.path.isfile(folder / name):  # noqa: PTH113 (pathlib raises for a name that is too long)
            cause = f"names {folder / name}, which is not a file."
            document.report(("train", "init_from"), cause, kind="file_not_found", advice="Give a policy's path.")
    if settings.train.tensorboard:
        document.add_problems(dict(missing_extra_problems("tensorboard", ("train", "tensorboard"))))
    if settings.train.wandb:
        document.add_problems(dict(missing_extra_problems("wandb", ("train", "wandb"))))

    for name in demonstration_files(settings)[:1]:
        if not os.path.isfile(folder / name):  # noqa: PTH113
            document.report(
                ("train", "demonstrations"),
                f"needs {folder / name}, which is not a file.",
                kind="file_not_found",
                advice="Write file.py:function for a rule, or give a policy file, a table such as steps.csv, "
                f"a Minari dataset's folder or {MINARI_PREFIX}ID.",
            )


def _warn_of_unknown_as_searched(settings: Settings, search: SearchTemplate, document: Document) -> None:
    """Warn of each entry of `evaluate.as_searched` that matches no searched setting of the environment.

    That list names the settings whose trial values hold in scoring too, and not only in training.
    """
    entries = settings.evaluate.as_searched
    if isinstance(entries, bool):
        return
    searched_names = [dimension.name for dimension in search.space if dimension.path[0] == "env"]
    for entry in entries:
        if not any(matches_searched_name(entry, name) for name in searched_names):
            advice = suggest_name(entry, searched_names) if searched_names else "Remove it."
            document.warn(("evaluate", "as_searched"), f"has {entry!r}, which is no searched value of env. {advice}")


def _check_video_can_be_recorded(
    settings: Settings, signature: ConstructorSignature, document: Document, inspector: CodeInspector
) -> None:
    """Report an `evaluate.save_videos` that cannot work, so that the user does not find out only after the training."""
    path = ("evaluate", "save_videos")
    if settings.env.uses_hooks:
        if not inspector.call_in_child(has_video_hook, settings.env.id):
            document.warn(path, f"has no effect, since the hooks have no {VIDEO_HOOK}.")
        return
    document.add_problems(dict(missing_extra_problems("video", path)))
    if not signature.can_render:
        document.report(path, f"cannot be true, since {signature.id} {CANNOT_DRAW}", kind="cannot_render")


def _check_searched_algorithms(search: SearchTemplate, action: SpaceLeaf, document: Document) -> None:
    """Report a searched algorithm that does not suit the action space, unless the search may change that space."""
    if any(dimension.may_change_spaces for dimension in search.space):
        return
    for _, settings in search.varied_settings(ALGORITHM_PATH):
        problem = find_incompatibilities(settings, action).get(ALGORITHM_PATH)
        if problem:
            document.add_problem(ALGORITHM_PATH, problem)


def _smoke_test_nominal(
    settings: Settings, document: Document, inspector: CodeInspector, signatures: SignaturesByPath
) -> EnvSpaces | None:
    """Try the environments for training and for scoring. Return the training one's spaces, unless it hung or died."""
    nominal = settings.in_scenario(NOMINAL)
    training = nominal.env_config(inspector.code)
    scoring = nominal.env_config(inspector.code, scoring=True)
    timeout = settings.search.timeout
    try:
        training_spaces = inspector.smoke_test(training, timeout)
        scoring_spaces = training_spaces if scoring == training else inspector.smoke_test(scoring, timeout)
    except InputError as error:
        path, problem = _blame_construction_error(error, document, signatures)
        raise InputError(document.locate(path, problem)) from None

    _report_space_mismatch(training_spaces, scoring_spaces, PINNED_ARGS_PATH, document)
    return training_spaces


def _blame_construction_error(error: InputError, document: Document, signatures: SignaturesByPath) -> PathAndProblem:
    """Return the setting to blame for a failed smoke test: the argument that a constructor refused, or else `env.id`.

    Only calling a constructor shows what its `**kwargs` will not take.
    """
    for match in _REFUSED_KEYWORD.finditer(str(error)):
        name = match["name"]
        for args_path, signature in signatures.items():
            if name not in (get_at(document.data, args_path) or {}):
                continue
            if match["reason"] == "unexpected":
                return (*args_path, name), unknown_argument_problem(name, signature)
            owner = "wrapper" if is_within(args_path, ("env", "wrappers")) else "environment"
            problem = Problem(f"is set by the {owner} itself.", kind="argument_set_twice", advice="Remove this line.")
            return (*args_path, name), problem
    return _ENV_ID_PATH, problem_from_error(error)


def _smoke_test_scenarios(
    settings: Settings, nominal_spaces: EnvSpaces | None, document: Document, inspector: CodeInspector
) -> None:
    """Report each scenario whose environment cannot be run, or has other spaces than the nominal one."""
    for name in settings.scenarios:
        env = settings.in_scenario(name).env_config(inspector.code, scoring=True)
        try:
            # If the nominal environment works, one that cannot be built is this scenario's fault.
            spaces = inspector.smoke_test(env, settings.search.timeout, strict=nominal_spaces is not None)
        except InputError as error:
            document.add_problem(("scenarios", name), problem_from_error(error, "cannot be played. "))
        else:
            _report_space_mismatch(nominal_spaces, spaces, ("scenarios", name, "env_args"), document)


def _report_space_mismatch(
    training: EnvSpaces | None, scoring: EnvSpaces | None, path: KeyPath, document: Document
) -> None:
    problem = find_space_mismatch(training, scoring) if training and scoring else None
    if problem:
        document.add_problem(path, problem)
