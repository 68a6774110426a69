"""The commands that release a trained policy for production, serve it, and manage the released ones.

The *registry* is the database of released policies, and a *model* is a name in it. A policy that passes the *gates*,
which are tests in the simulator, becomes a numbered *version* of a model. As the *candidate*, it goes through the
*stages* of a *rollout* (a gradual deployment) to replace the *champion*, the version that serves. An *incident* is a
recorded alarm in service, and to *replay* it is to give its observations to a policy again. An *intervention* is an
action that a safety filter or a fallback controller replaced.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import steeple
from steeple.cli.options import (
    ExperimentFileArgument,
    JsonSwitch,
    OverridesOption,
    RegistryOption,
    argument,
    option,
    switch,
)
from steeple.cli.outcome import run_and_exit

if TYPE_CHECKING:
    from steeple.releases.monitor.status import ModelStatus

commands = typer.Typer()

ModelNameArgument = Annotated[str, argument("NAME", "A model in the registry.")]
ReasonOption = Annotated[str | None, option("TEXT", "The reason, for the audit log.")]
UserOption = Annotated[
    str | None, option("WHO", "Who is acting, for the audit log. By default $STEEPLE_USER, or else your login name.")
]


@commands.command("release")
def release_command(
    file: ExperimentFileArgument,
    policies: Annotated[list[str], argument("POLICY...", "Policy files or folders of results. One policy is chosen.")],
    point: Annotated[int | None, option("N", "For a folder with a Pareto front, the point to release.")] = None,
    name: Annotated[
        str | None, option("TEXT", "The model's name. By default release.name, or else the file's name.")
    ] = None,
    registry: RegistryOption = None,
    why: ReasonOption = None,
    by: UserOption = None,
    override: Annotated[
        list[str] | None, option("GATE", "Go past this gate even if it fails. Needs --why. May be repeated.")
    ] = None,
    dry_run: Annotated[bool, switch("--dry-run", "Run the gates, and register nothing.")] = False,
    overrides: OverridesOption = None,
    as_json: JsonSwitch = False,
) -> None:
    """Put a policy through the gates, and register it. If one stops it, the exit status is 3."""
    run_and_exit(
        lambda: steeple.release(
            file,
            policies,
            point=point,
            name=name,
            registry=registry,
            why=why,
            by=by,
            override=override or (),
            dry_run=dry_run,
            overrides=overrides or (),
        ),
        as_json=as_json,
    )


@commands.command("releases")
def releases_command(
    name: Annotated[
        str | None, argument("[NAME[@VERSION]]", "A model. With @champion or @3, that version's model card is shown.")
    ] = None,
    registry: RegistryOption = None,
    limit: Annotated[int, option("N", "Show only the latest N incidents and interventions.")] = 10,
    out: Annotated[Path | None, option("DIR", "Write that version's policy file and model card here.")] = None,
    as_json: JsonSwitch = False,
) -> None:
    """Show versions, the rollout, monitors, incidents and the audit log."""
    run_and_exit(lambda: steeple.list_releases(name, registry=registry, limit=limit, out=out), as_json=as_json)


@commands.command("approve")
def approve_command(
    name: ModelNameArgument,
    stage: Annotated[str | None, option("TEXT", "Approve only if this stage is next, as in 'canary 50%'.")] = None,
    override: Annotated[bool, switch("--override", "Skip the rest of the present stage. Needs --why.")] = False,
    registry: RegistryOption = None,
    why: ReasonOption = None,
    by: UserOption = None,
    as_json: JsonSwitch = False,
) -> None:
    """Let a candidate begin the stage that waits for a person."""
    run_and_exit(
        lambda: steeple.approve(name, stage=stage, override=override, registry=registry, why=why, by=by),
        as_json=as_json,
        describe=_describe_latest_change,
    )


@commands.command("rollback")
def rollback_command(
    name: ModelNameArgument,
    to: Annotated[int | None, option("N", "The number of the earlier champion to go back to.")] = None,
    registry: RegistryOption = None,
    why: ReasonOption = None,
    by: UserOption = None,
    as_json: JsonSwitch = False,
) -> None:
    """End a candidate's rollout or, if there is none, go back to the previous champion."""
    run_and_exit(
        lambda: steeple.rollback(name, to=to, registry=registry, why=why, by=by),
        as_json=as_json,
        describe=_describe_latest_change,
    )


@commands.command("incident")
def incident_command(
    name: Annotated[str, argument("NAME[@VERSION]", "A model. With a version, that version replays the steps.")],
    number: Annotated[int, argument("N", "The incident's number, as `steeple releases NAME` lists it.")],
    registry: RegistryOption = None,
    as_json: JsonSwitch = False,
) -> None:
    """Show an incident, and replay its steps."""
    run_and_exit(lambda: steeple.replay_incident(name, number, registry=registry), as_json=as_json)


@commands.command("serve")
def serve_command(
    policies: Annotated[list[str], argument("POLICY_OR_NAME...", "Released models or policy files.")],
    port: Annotated[int, option("N", "The port to listen on. With 0, the system picks one.")] = 8000,
    host: Annotated[
        str, option("ADDRESS", "The address to listen on. Any but loopback needs $STEEPLE_TOKEN.")
    ] = "127.0.0.1",
    registry: RegistryOption = None,
    max_body_mb: Annotated[float, option("MB", "The size of the largest request that is accepted.")] = 16,
) -> None:
    """Serve policies over HTTP, in the Open Inference Protocol."""
    run_and_exit(
        lambda: steeple.serve(policies, host=host, port=port, registry=registry, max_body_mb=max_body_mb),
        describe=lambda _: "The server has stopped.",
    )


def _describe_latest_change(status: "ModelStatus") -> str:
    """Describe what `approve` or `rollback` has just written to the audit log, and how the model stands now."""
    entry = status.audit[-1]
    return f"{entry['action'].capitalize()}: version {entry['version']}. {entry['why']}\n{status.verdict}"
