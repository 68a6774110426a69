"""What `steeple incident` shows: a stored alarm, and which actions a policy chooses on the steps that led to it.

An *incident* is an alarm about a policy in service, which is stored with those steps. To *replay* it is to give the
recorded observations to a policy again, with no environment. The *registry* is the database of released policies, in
which a *model* is a name and a *version* is one numbered policy under it. An *intervention* is how the user's safety
filter or fallback controller stepped in on a step, if it did.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from safetensors import SafetensorError

from steeple.common.result import Result
from steeple.errors import InputError, RegistryError
from steeple.evaluation.policies.parallel import call_in_child
from steeple.releases.registry.database import Registry
from steeple.releases.registry.model_version import ModelVersion
from steeple.releases.registry.names import ModelReference
from steeple.releases.registry.serving_log import ServingLog
from steeple.releases.registry.serving_records import Incident
from steeple.releases.runtime.inference.episode_trace import EpisodeRecording
from steeple.releases.runtime.inference.replay import (
    REPLAY_TIMEOUT_SECONDS,
    ReplayedEpisode,
    ReplayTask,
    replay_recordings,
)
from steeple.spaces.composite import CompositeSpace
from steeple.spaces.layout import SpaceLeaf

_MAX_INCIDENT_ID = 2**62
"""A database would refuse to look for a larger number."""


@dataclass(frozen=True)
class IncidentReplay(Result):
    """An incident, and what a version decides on the steps that led to it. The fields are the command's JSON keys."""

    name: str
    """The model's name."""
    incident: Incident
    episode: str | None
    """The name of the recorded episode, if its steps are kept."""
    replayed_by: int
    """The version that decided the steps again."""
    steps: list[dict[str, Any]]
    """Each has its `step`, `observation`, `action` and `intervention`, what was `replayed`, and if it is the `same`."""
    verdict: str


def replay_stored_incident(registry: Registry, reference: ModelReference, incident_id: int) -> IncidentReplay:
    """Replay an incident with the version that was acting, or with one that `reference` names, as in `pole@3`.

    That version's code runs in a child process.
    """
    name = reference.name
    state = registry.get_state(name)
    incident, recording = _read_incident(registry, name, incident_id)
    number = reference.resolve(state) if reference.is_pinned else incident.version
    if not recording:
        verdict = "No steps are kept of it, so there is no replay."
        return IncidentReplay(name, incident, episode=None, replayed_by=number, steps=[], verdict=verdict)

    version = ModelVersion.from_stored(registry.get_version(name, number))
    task = ReplayTask(version, [recording], is_same_version=number == incident.version)
    replayed = call_in_child(replay_recordings, task, REPLAY_TIMEOUT_SECONDS)[0]

    verdict = f"Version {number} takes the recorded action at {sum(replayed.matches)} of {len(replayed.matches)} steps."
    if recording.about["redacted"]:
        verdict += " Redacted values are replayed as zero, so it may differ for that reason."
    steps = _describe_steps(recording, replayed)
    return IncidentReplay(name, incident, recording.about["episode"], replayed_by=number, steps=steps, verdict=verdict)


def _read_incident(registry: Registry, name: str, incident_id: int) -> tuple[Incident, EpisodeRecording | None]:
    """Return an incident, and its recorded steps if those are still kept."""
    with registry.connect() as connection:
        log = ServingLog(connection, name)
        incidents = log.get_incidents(1, id=incident_id) if 0 < incident_id < _MAX_INCIDENT_ID else []
        if not incidents:
            raise InputError(
                f"{name} has no incident {incident_id}.",
                kind="unknown_incident",
                advice=f"To see those that it has, run: steeple releases {name}",
            )
        steps = log.get_incident_steps(incident_id)

    try:
        return incidents[0], EpisodeRecording.from_bytes(steps) if steps else None
    except (SafetensorError, ValueError, LookupError) as error:
        raise RegistryError(registry.name, f"the steps of incident {incident_id} are damaged: {error}") from None


def _describe_steps(recording: EpisodeRecording, replayed: ReplayedEpisode) -> list[dict[str, Any]]:
    return [
        {
            "step": recording.about["first_step"] + index + 1,
            "observation": recording.observations[index].tolist(),
            "action": _show_action(recording.action_at(index), replayed.action_space),
            "intervention": recording.about["interventions"][index],
            "replayed": _show_action(decision.action, replayed.action_space),
            "replayed_intervention": decision.intervention,
            "same": replayed.matches[index],
        }
        for index, decision in enumerate(replayed.decisions)
    ]


def _show_action(action: Any, space: SpaceLeaf) -> Any:
    """Return an action as a flat list or, if it is a Dict or a Tuple, nested."""
    if action is None:
        return None
    return space.to_plain(action) if isinstance(space, CompositeSpace) else np.ravel(action).tolist()
