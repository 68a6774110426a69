"""The public functions that release a trained policy for production, and that manage the released ones.

The *registry* is the database of released policies. A *model* is a name in it, and each policy that is released under
that name is a numbered *version*. The *champion* is the version in service. A newer one is a *candidate* until it has
passed its *rollout*: a gradual deployment in *stages*, such as playing 5% of the real episodes. A *gate* is a test in
the simulator that a policy must pass to be registered at all. An *incident* is a recorded alarm about a version in
service, with the steps that led to it.
"""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from steeple.api.arguments import as_string_list
from steeple.common.files import StrPath, expand_home, write_atomically
from steeple.config.load import load_experiment
from steeple.config.parse.source import ExperimentSource, Overrides
from steeple.config.sections.release import default_model_name
from steeple.errors import InputError, NotMet
from steeple.policy.file import POLICY_FILE
from steeple.releases.gates.pipeline import ReleaseRequest, ReleaseResult, release_policy
from steeple.releases.monitor.status import (
    DEFAULT_LOG_LIMIT,
    ModelList,
    ModelStatus,
    VersionCard,
    list_models,
    read_model_status,
    read_version_card,
)
from steeple.releases.registry import rollout
from steeple.releases.registry.database import Registry, RegistryNotFound
from steeple.releases.registry.names import ModelReference, parse_model_name, resolve_user
from steeple.releases.runtime.incident_replay import IncidentReplay, replay_stored_incident
from steeple.report.model_card import render_model_card
from steeple.store.redaction import redact_policy_file

_MAX_LOG_LIMIT = 10**6


def release(
    experiment: ExperimentSource,
    policies: StrPath | Sequence[StrPath],
    *,
    point: int | None = None,
    name: str | None = None,
    registry: StrPath | None = None,
    why: str | None = None,
    by: str | None = None,
    override: str | Sequence[str] = (),
    dry_run: bool = False,
    overrides: Overrides = (),
    progress: bool = True,
) -> ReleaseResult:
    """Put a policy through the gates of the experiment's `release` section, and register it if it passes.

    Args:
        experiment: The path of an experiment file that has a `release` section, or a dict of the same form.
        policies: Policy files or folders of results. Among several policies, one is chosen on validation episodes.
        point: For a folder with a Pareto front, the number of the point to release.
        name: The model's name in the registry. By default it is `release.name`, or else the file's name.
        registry: The registry's file, or a database's URL. By default it is `STEEPLE_REGISTRY`, or else `registry.db`.
        why: The reason for the release, for the audit log.
        by: Who is acting, for the audit log. By default it is `STEEPLE_USER`, or else the login name.
        override: The names of gates that may be passed over if they fail. This needs `why`.
        dry_run: Whether to run the gates only, and register nothing.
        overrides: Settings that replace the file's, by dotted key.
        progress: Whether to report progress on standard error.

    Returns:
        The outcome of each gate, and the version that was registered.

    Raises:
        InputError: The experiment has no `release` section, or a policy or an option cannot be used.
        NotMet: A gate has failed or is unproven, so nothing was registered. The error's `result` has every gate.
        SteepleError: The registry cannot be read or written.

    Example:
        ```python
        experiment = {"env": "CartPole-v1", "release": {"name": "cartpole", "gates": {"return": "> 400"}}}
        outcome = steeple.release(experiment, result.folder, why="First version")
        print(outcome.verdict)
        ```
    """
    overridden_gates = as_string_list(override)
    if overridden_gates:
        rollout.require_reason(why)
    sources = as_string_list(policies)
    if not sources:
        raise InputError(
            "There is nothing to release.", kind="no_policy_named", advice="Name a policy file or a folder of results."
        )

    loaded = load_experiment(experiment, overrides, training=False)
    if not loaded.release:
        raise InputError(
            "There are no gates to pass.",
            kind="no_release_section",
            advice='Add a section such as `release: {gates: {return: "> 400"}}`.',
        )
    model_name = parse_model_name(name) if name else (loaded.release.name or default_model_name(loaded.name))
    request = ReleaseRequest(model_name, sources, resolve_user(by), why, overridden_gates, dry_run, point)

    def report_progress(message: str) -> None:
        if progress:
            print(message, file=sys.stderr)

    try:
        database = Registry(registry, create=not dry_run)
    except RegistryNotFound:
        database = None  # A dry run does not create a registry, and can do without one.
    with database or nullcontext():
        result = release_policy(loaded, request, database, report_progress)

    if not result.passed:
        raise NotMet(result.verdict, result, kind="gates_not_passed")
    return result


def rollback(
    name: str, *, to: int | None = None, registry: StrPath | None = None, why: str | None = None, by: str | None = None
) -> ModelStatus:
    """End the rollout of a model's candidate or, if it has none, go back to its previous champion.

    Args:
        name: The model's name. With a version, as in `name@3`, nothing happens unless that is the version that would
            be withdrawn, so that two people cannot go back two steps by mistake.
        to: The number of an earlier champion to go back to.
        registry: The registry's file, or a database's URL. By default it is `STEEPLE_REGISTRY`, or else `registry.db`.
        why: The reason, for the audit log.
        by: Who is acting, for the audit log. By default it is `STEEPLE_USER`, or else the login name.

    Returns:
        The model's status afterwards, with its versions and its audit log.

    Raises:
        InputError: There is no such model, there is nothing to go back to, or another version would be withdrawn.
        SteepleError: The registry cannot be read or written.
    """
    reference = ModelReference.parse(name)
    with Registry(registry) as database:
        with database.transaction(reference.name) as transaction:
            expected_version = reference.resolve(transaction.state) if reference.is_pinned else None
            rollout.roll_back(transaction, resolve_user(by), why, to, expected_version)
            # If the versions cannot be read, fail before the commit. A rollback that succeeded but showed an error
            # would be asked for a second time.
            database.list_versions(reference.name)
        return read_model_status(database, reference.name)


def approve(
    name: str,
    *,
    stage: str | None = None,
    override: bool = False,
    registry: StrPath | None = None,
    why: str | None = None,
    by: str | None = None,
) -> ModelStatus:
    """Let a model's candidate begin the stage of its rollout that waits for a person's approval.

    Args:
        name: The model's name. With a version, as in `name@3`, nothing happens unless that version is the candidate.
        stage: The stage that you mean to approve, such as `"canary 50%"`. Nothing happens unless that one is next.
        override: Whether to go on although the candidate has not passed its present stage. This needs `why`.
        registry: The registry's file, or a database's URL. By default it is `STEEPLE_REGISTRY`, or else `registry.db`.
        why: The reason, for the audit log.
        by: Who is acting, for the audit log. By default it is `STEEPLE_USER`, or else the login name.

    Returns:
        The model's status afterwards, with its versions and its audit log.

    Raises:
        InputError: There is no such model, nothing waits for approval, or another version or stage is next.
        SteepleError: The registry cannot be read or written.
    """
    reference = ModelReference.parse(name)
    with Registry(registry) as database:
        with database.transaction(reference.name) as transaction:
            expected_version = reference.resolve(transaction.state) if reference.is_pinned else None
            rollout.approve_stage(
                transaction, resolve_user(by), why, override=override, version=expected_version, stage=stage
            )
        return read_model_status(database, reference.name)


def list_releases(
    name: str | None = None,
    *,
    registry: StrPath | None = None,
    limit: int = DEFAULT_LOG_LIMIT,
    out: StrPath | None = None,
) -> ModelList | ModelStatus | VersionCard:
    """Show what the registry holds: all its models, the status of one model, or the model card of one version.

    Args:
        name: A model's name, or one of its versions as in `name@champion` or `name@3`.
        registry: The registry's file, or a database's URL. By default it is `STEEPLE_REGISTRY`, or else `registry.db`.
        limit: How many of a model's latest incidents, interventions and shadow decisions to include. An intervention
            is an action that a safety filter or fallback replaced, and a shadow decision is a candidate's action that
            was only logged.
        out: For one version, a folder to write its policy file and its `card.md` to.

    Returns:
        A `ModelList` without `name`, a `ModelStatus` for a model, and a `VersionCard` for a version.

    Raises:
        InputError: There is no such registry, model or version, or `out` already has those files.
        SteepleError: The registry cannot be read.
    """
    reference = ModelReference.parse(name) if name else None
    if out is not None and not (reference and reference.is_pinned):
        raise InputError("--out writes one version.", kind="out_needs_version", advice="Name it, as in NAME@champion.")
    if not 0 <= limit <= _MAX_LOG_LIMIT:
        raise InputError(f"--limit must be from 0 to a million, not {limit}.", kind="bad_limit")

    with Registry(registry) as database:
        if not reference:
            return list_models(database)
        if not reference.is_pinned:
            return read_model_status(database, reference.name, limit)
        card, version = read_version_card(database, reference)

    return card if out is None else _write_version(card, version.policy, out)


def replay_incident(name: str, incident: int, *, registry: StrPath | None = None) -> IncidentReplay:
    """Show the record of an incident, and have a policy decide its steps again.

    Args:
        name: The model's name. By default the version that acted decides again. With `name@3`, that version does,
            which shows whether a newer one would have done better.
        incident: The incident's number, as `list_releases` gives it.
        registry: The registry's file, or a database's URL. By default it is `STEEPLE_REGISTRY`, or else `registry.db`.

    Returns:
        The incident, and how the replayed decisions compare with the recorded ones.

    Raises:
        InputError: There is no such model, version or incident.
        SteepleError: The registry cannot be read.
    """
    with Registry(registry) as database:
        return replay_stored_incident(database, ModelReference.parse(name), incident)


def _write_version(card: VersionCard, policy: bytes, out: StrPath) -> VersionCard:
    """Write a version's policy file, without any credential in it, and its model card to the folder `out`."""
    folder = expand_home(out).absolute()
    files = {folder / POLICY_FILE: redact_policy_file(policy), folder / "card.md": render_model_card(card).encode()}
    for path in files:
        if path.exists():
            raise InputError(
                f"{path} is already there.", kind="would_overwrite", advice="Pass another folder to --out."
            )

    for path, content in files.items():
        write_atomically(path, content)
    return replace(card, folder=folder)
