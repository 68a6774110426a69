"""Gives recorded observations to a released policy again, and compares its actions with the recorded ones.

This *replay* tries a new policy on episodes that another has served, or looks into the steps before an alarm. Nothing
is learned, and there is no environment: the observations are the recorded ones whatever the policy decides, so a replay
shows actions but not their effects. It runs in a child process.

A *version* is a trained policy as it was released, with its *guard*: the user's safety filter and fallback controller.
A *recording* has the observations and actions of the last steps of one served episode.
"""

import time
from typing import NamedTuple

from steeple.processes.child_main import sending_heartbeats
from steeple.releases.registry.model_version import ModelVersion
from steeple.releases.runtime.inference.decision import Decision, EpisodeMemory
from steeple.releases.runtime.inference.episode_trace import EpisodeRecording, EpisodeTrace, actions_agree
from steeple.releases.runtime.inference.loaded_version import LoadedVersion
from steeple.spaces.layout import SpaceLeaf

REPLAY_TIMEOUT_SECONDS = 60
"""How long a replay may go without a decision before its process is stopped."""

_ROUNDING = 1e-5


class ReplayTask(NamedTuple):
    """A version, and the recordings that it is to decide again."""

    version: ModelVersion
    recordings: list[EpisodeRecording]
    is_same_version: bool
    """Whether this version made the recordings, and so can start from their stacked frames and recurrent state."""


class ReplayedEpisode(NamedTuple):
    """What a version decided on one recording."""

    metrics: dict[str, float]
    """The length, the latency, and how often the guard stepped in or the action differed from the recorded one."""
    decisions: list[Decision]
    """For each step, the action and how the guard stepped in, if it did."""
    matches: list[bool]
    """For each step, whether the action is the recorded one, up to rounding."""
    action_space: SpaceLeaf


def replay_recordings(task: ReplayTask) -> list[ReplayedEpisode]:
    """Load the task's version, and return what it decides on each recording."""
    loaded = LoadedVersion(task.version)
    episodes = []
    steps_done = 0
    with sending_heartbeats(lambda: steps_done, lambda: True):
        for recording in task.recordings:
            policy_state = recording.state if task.is_same_version else None
            memory = EpisodeMemory(recording.about["seed"], recording.about["first_step"], policy_state)
            trace = EpisodeTrace(loaded, memory)
            decisions = []
            matches = []

            for step, inputs in enumerate(recording.guard_inputs()):
                started = time.perf_counter()
                decision = loaded.guard.decide_without_approval(inputs, memory)
                trace.add_step(inputs, decision, time.perf_counter() - started)

                recorded_action = recording.action_at(step)
                trace.compare_action(decision.action, recorded_action)
                decisions.append(decision)
                matches.append(actions_agree(loaded.policy.actions, decision.action, recorded_action, _ROUNDING))
                steps_done += 1

            episodes.append(ReplayedEpisode(trace.metrics(), decisions, matches, loaded.policy.actions.leaf))
    return episodes
