"""Loading an experiment: from a file, a dict or an environment's class to checked `Experiment`s.

This module runs the steps of `parse/` and `checks/` in order, and collects the user's files for the *results folder*,
where a training's output is stored. Credentials are taken out of all that will be stored.

An *experiment* names an environment, an algorithm, their settings, and which of those to tune. A *suite* is a file with
a `tasks:` section, and gives one experiment for each *task*, such as each of several environments. An *override* is a
value from `--set` or from Python that replaces the file's.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy import URL

from steeple.common.deadline import current_deadline
from steeple.common.files import expand_home, resolve_path
from steeple.config.auto.plan import STORED_CHOICE_KEY, AutoPlan
from steeple.config.auto.resolve import resolve_auto, wants_auto
from steeple.config.checks.advisories import training_warnings
from steeple.config.checks.inspector import CodeInspector
from steeple.config.checks.pipeline import demonstration_files, initial_policy_files, run_checks
from steeple.config.checks.reference_policies import check_reference_policies
from steeple.config.checks.release import check_release_settings
from steeple.config.checks.unused_settings import UNUSED_SETTING
from steeple.config.checks.variants import VariantChecker
from steeple.config.document import Document, flatten_keys, get_at, join_key, problem_from_error
from steeple.config.experiment import Experiment, ExperimentOrigin
from steeple.config.footprint import may_hold_credentials
from steeple.config.parse.ablation import Variant, parse_changes
from steeple.config.parse.branches import ALGORITHM_PATH
from steeple.config.parse.database_url import mask_url_passwords, parse_database_url
from steeple.config.parse.env_source import env_named_by
from steeple.config.parse.redaction import (
    extract_credentials,
    redact_files,
    refuse_redacted_copy,
    register_secrets_in_file,
    text_and_int_leaves,
)
from steeple.config.parse.source import ExperimentSource, Overrides, RawExperiment, SearchedSections, read_source
from steeple.config.parse.suite import split_tasks
from steeple.config.parse.validation import take_section
from steeple.config.parse.variables import find_key_file_names, find_variable_secrets, redacted_copy, resolve_variables
from steeple.config.parse.yaml_text import parse_yaml
from steeple.config.search_space import Dimension
from steeple.config.sections.ablate import AblateSettings
from steeple.config.sections.release import ReleaseSettings
from steeple.config.sections.search import parse_duration
from steeple.config.sections.settings import Settings
from steeple.credentials.detection import is_distinctive
from steeple.credentials.redaction import redact_data, register_secrets
from steeple.envs.config import UserCode
from steeple.envs.user_code.hooks import HOOKS_PREFIX
from steeple.envs.user_code.locate import name_only_env_in_file
from steeple.envs.user_code.variables import Variables, substitute_variables, variable_names_in
from steeple.errors import InputError, Problem

DefaultsByTask = Mapping[str | None, Mapping[str, Any]]
"""Default values by the name of a task (None outside a suite), and then by dotted key."""

_KEYS_OF_THE_TASK = ("agent.gamma", "policy.action_range", "policy.cnn", "policy.thumbnail")
"""Auto's values for these follow from the environment, and suit any algorithm."""


def load_experiment(
    source: ExperimentSource,
    overrides: Overrides = (),
    *,
    searching: bool = False,
    training: bool = True,
    only: SearchedSections | None = None,
    defaults: DefaultsByTask | None = None,
    credentials: Variables | None = None,
) -> Experiment:
    """Read and check a single experiment. The arguments are as in `load_tasks`, but a suite is refused."""
    experiments = load_tasks(
        source, overrides, searching=searching, training=training, only=only, defaults=defaults, credentials=credentials
    )
    if experiments[0].task:
        raise InputError(
            "This takes one experiment, and the file is a suite.",
            kind="suite_not_accepted",
            advice="Give it a file without `tasks`.",
        )
    return experiments[0]


def load_tasks(
    source: ExperimentSource,
    overrides: Overrides = (),
    *,
    searching: bool = False,
    ablating: bool = False,
    training: bool = True,
    only: SearchedSections | None = None,
    defaults: DefaultsByTask | None = None,
    credentials: Variables | None = None,
) -> list[Experiment]:
    """Read and check an experiment, or each task of a suite. An `InputError` lists every problem with them.

    - `searching`: the experiment is for `tune`. If no value is marked for tuning, the algorithm's usual ones are.
    - `ablating`: also make and check the variants of the `ablate:` section.
    - `training`: False if the experiment only says how a saved policy is scored. `agent: auto` then chooses nothing.
    - `only`: which of the sections `env`, `agent` and `policy` are searched. It replaces `search.only`.
    - `defaults`: the defaults that stored results were trained with, which take the place of this Steeple's own.
    - `credentials`: those that were kept out of `source`, if it is the stored settings of a run.

    If a deadline is in force, it gets the limit in `search.time` before any of the user's code is tried.
    """
    try:
        whole_file = read_source(source, overrides, only)
        variables = resolve_variables(whole_file, credentials)
        tasks = list(split_tasks(whole_file).values()) or [whole_file]
    except InputError as error:
        raise InputError(*map(_mask_passwords, error.problems)) from None

    written_time = get_at(whole_file.document.data, ("search", "time"))
    current_deadline().apply_default(parse_duration(str(written_time)) or None)

    experiments = []
    problems: list[Problem] = []
    seen: set[Problem] = set()  # A problem in the shared part of a suite is reported only for the first task.
    for raw in tasks:
        try:
            if not training and wants_auto(raw.document.data):
                raw.document.data["agent"] = {}
            inherited = (defaults or {}).get(raw.task, {})
            experiment = _load_task(
                raw, variables, inherited, searching=searching, ablating=ablating, num_tasks=len(tasks)
            )
            experiments.append(replace(experiment, origin=_find_origin(source, overrides, only, experiment)))
        except InputError as error:
            problems += [_name_task(problem, raw.task) for problem in error.problems if problem not in seen]
            seen.update(error.problems)
    if problems:
        raise InputError(*map(_mask_passwords, problems))
    return experiments


def _name_task(problem: Problem, task: str | None) -> Problem:
    """Return a problem that also says which task of a suite it is in."""
    if not task:
        return problem
    return replace(problem, advice=f"{problem.advice} (In the task {task}.)".lstrip())


def _mask_passwords(problem: Problem) -> Problem:
    return replace(
        problem,
        cause=mask_url_passwords(problem.cause),
        advice=mask_url_passwords(problem.advice),
        key=mask_url_passwords(problem.key) if problem.key else problem.key,
    )


def _load_task(
    raw: RawExperiment,
    variables: Variables,
    inherited: Mapping[str, Any],
    *,
    searching: bool,
    ablating: bool,
    num_tasks: int,
) -> Experiment:
    """Check one experiment against the user's code, and collect the files that it uses."""
    document = raw.document
    document.inherit({key: value for key, value in inherited.items() if key != STORED_CHOICE_KEY})
    storage = _take_storage(document, raw.folder)
    ablate = take_section(AblateSettings, "ablate", document)
    changes = parse_changes(ablate, document) if ablate else []
    release = take_section(ReleaseSettings, "release", document)
    folder = _find_code_folder(raw)
    refuse_redacted_copy(folder)
    # The code's credentials have to be known before it first runs, since it may print them or put them in an error.
    for path in _referenced_python_files(document.data, folder):
        register_secrets_in_file(path)

    env_id = str(get_at(document.data, ("env", "id")))
    with CodeInspector(folder, raw.objects, variables, env_id) as inspector:
        _complete_env_reference(document, inspector)
        auto = None
        if wants_auto(document.data):
            auto = resolve_auto(
                document,
                inspector,
                searching=searching,
                ablating=ablating and ablate is not None,
                stored_choice=inherited.get(STORED_CHOICE_KEY),
                num_tasks=num_tasks,
            )
        has_recipes = auto is not None and (auto.is_adaptive or auto.seeks_front)
        search, settings = run_checks(document, inspector, searching=searching, has_recipes=has_recipes)
        if release:
            check_release_settings(release, settings, document)
            document.raise_problems()
        rule_code = check_reference_policies(settings, inspector.code, raw.objects, document)
        space = search.resolve_dimensions()
        baseline_data = search.fill()

        ablate = _with_default_seeds(ablate, settings) if ablate else None
        variants: tuple[Variant, ...] = ()
        if ablate and ablating:
            algorithm_keys = _keys_that_suit_one_algorithm(auto) if auto else ()
            checker = VariantChecker(settings, baseline_data, document, inspector, algorithm_keys)
            variants = checker.check_all(ablate, changes)

        trained = [variant.settings for variant in variants] or [settings]
        files = inspector.collect_files(_possible_file_names(space, trained, variables))
        footprint = inspector.footprint(settings)

    has_length = auto is None or not auto.is_adaptive or "train.steps" in auto.fixed_keys
    advisories = training_warnings(settings, baseline_data, has_length=has_length)
    return Experiment(
        name=raw.name or _default_name(raw, settings),
        settings=settings,
        space=space,
        template=search.template,
        code=replace(inspector.code, pickled_objects={**rule_code.pickled_objects, **inspector.code.pickled_objects}),
        text=redacted_copy(raw.text, variables) if raw.text else raw.text,
        files=_without_credentials({**rule_code.files, **files}, baseline_data, inspector.code),
        checksums=inspector.checksums,
        warnings=(*(warning.text for warning in document.warnings), *advisories),
        unused_setting_warnings=_unused_setting_warnings(document),
        can_render=inspector.can_render,
        storage=storage,
        task=raw.task,
        ablate=ablate,
        variants=variants,
        release=release,
        footprint=footprint,
        auto=auto,
        inherits_algorithm=join_key(ALGORITHM_PATH) in inherited and ALGORITHM_PATH in document.inherited,
    )


def _keys_that_suit_one_algorithm(auto: AutoPlan) -> tuple[str, ...]:
    """Return the settings to which auto has given values that are meant only for the algorithm that it chose."""
    chosen_keys = filter(auto.is_open, auto.first_choice.values)
    return tuple(key for key in chosen_keys if key.startswith(("agent.", "policy.")) and key not in _KEYS_OF_THE_TASK)


def _complete_env_reference(document: Document, inspector: CodeInspector) -> None:
    """If `env.id` names only a Python file, add the one environment class in that file."""
    path = ("env", "id")
    written = get_at(document.data, path)
    if not (isinstance(written, str) and written.endswith(".py") and "\0" not in written):
        return
    if written.startswith(HOOKS_PREFIX):  # AgentForge's hooks are a whole file.
        return
    register_secrets_in_file(inspector.code.folder / expand_home(written))
    try:
        document.data["env"]["id"] = inspector.call_in_child(name_only_env_in_file, written)
    except InputError as error:
        raise InputError(document.locate(path, problem_from_error(error))) from None


def _with_default_seeds(ablate: AblateSettings, settings: Settings) -> AblateSettings:
    """Return the `ablate:` section with `train.seeds` as its seeds, if it gives none and that is more than one."""
    if "seeds" in ablate.model_fields_set or settings.train.seeds == 1:
        return ablate
    return ablate.model_copy(update={"seeds": settings.train.seeds})


def _unused_setting_warnings(document: Document) -> dict[str, str]:
    return {join_key(path): text for text, path, kind in document.warnings if path and kind == UNUSED_SETTING}


def _default_name(raw: RawExperiment, settings: Settings) -> str:
    """Return the name of an experiment that has no file to be named after."""
    if raw.task:
        return "suite"
    env_name = re.split(r"[:/]", settings.env.id)[-1]
    return re.sub(r"[^\w.-]+", "", env_name)


def _take_storage(document: Document, folder: Path) -> URL | None:
    """Return the database URL with its password, and mask that password in the document's `storage`."""
    written = document.data.get("storage")
    if written is None:
        return None
    document.data["storage"] = None
    with document.reporting_at(("storage",), ValueError):
        url = parse_database_url(written, folder)
        if url.password and is_distinctive(url.password):
            register_secrets([url.password])
        has_variables = bool(variable_names_in(written))
        document.data["storage"] = mask_url_passwords(written if has_variables else url.render_as_string())
        return url
    return None


def _find_code_folder(raw: RawExperiment) -> Path:
    """Return the folder that the experiment's paths are relative to: `env.folder`, or else the file's own."""
    path = ("env", "folder")
    written = get_at(raw.document.data, path)
    if not isinstance(written, str):
        return raw.folder
    try:
        return resolve_path(raw.folder, written)
    except InputError as error:
        raise InputError(raw.document.locate(path, problem_from_error(error))) from None


def _referenced_python_files(data: Any, folder: Path) -> set[Path]:
    """Return the file of every reference such as `file.py:Class` in the experiment."""
    texts = (leaf.value for leaf in text_and_int_leaves(data) if isinstance(leaf.value, str))
    names = (text.rpartition(":")[0] for text in texts)
    return {folder / expand_home(name) for name in names if name.endswith(".py") and "\0" not in name}


def _possible_file_names(space: Sequence[Dimension], trained: Sequence[Settings], variables: Variables) -> list[str]:
    """Return every text that a training gives to the user's code or starts from, since any may name a file."""
    values = [value for dimension in space for value in dimension.domain.representative_values()]
    for settings in trained:
        values += [*initial_policy_files(settings), *demonstration_files(settings)]
        arguments = [settings.env.args, settings.evaluate.env_args, settings.evaluate.objective_args]
        arguments += [scenario.env_args for scenario in settings.scenarios.values() if scenario.use != "test"]
        for args in arguments:
            values += flatten_keys(args).values()
    return [substitute_variables(value, variables) for value in values if isinstance(value, str)]


def _without_credentials(files: dict[str, bytes], data: Any, code: UserCode) -> dict[str, bytes]:
    """Return the copies of the user's files that may be stored, and keep the key files' contents out of messages."""
    key_files = find_key_file_names(data, code.variables)
    copies = redact_files(files, find_variable_secrets(data, code.variables), key_files)
    for path in code.files:
        is_private_data = path.suffix != ".py" and may_hold_credentials(path, code.folder)
        if path.name in key_files or is_private_data:
            register_secrets_in_file(path)
    return copies


def _find_origin(
    source: ExperimentSource, overrides: Overrides, only: SearchedSections | None, experiment: Experiment
) -> ExperimentOrigin | None:
    """Return how a command line can load the experiment again, or None if it cannot, or would need a credential."""
    if not isinstance(source, str | os.PathLike) or (overrides and isinstance(overrides, Mapping)):
        return None
    assignments = [overrides] if isinstance(overrides, str) else list(overrides)
    if only is not None:
        assignments.append(f"search.only={'+'.join(experiment.settings.search.only)}")
    if any(map(_has_credential, assignments)):
        return None
    # An environment that was given by name has no file but the copy in its folder of results, which has this name.
    file = f"{experiment.name}.yaml" if env_named_by(source) else source
    return ExperimentOrigin(
        file=str(expand_home(file).absolute()),
        overrides=assignments,
        folder=str(experiment.code.folder),
        in_suite=bool(experiment.task),
    )


def _has_credential(assignment: str) -> bool:
    """Return whether an override of the form `key=value` has a password, a key or a token in it."""
    key, _, text = assignment.partition("=")
    data = {key: parse_yaml(text)}
    has_url_password = mask_url_passwords(assignment) != assignment
    return has_url_password or redact_data(data) != data or bool(extract_credentials(data))
