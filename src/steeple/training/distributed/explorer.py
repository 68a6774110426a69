"""An explorer's process, which steps its share of a run's environments and sends the rollouts to the learner.

The learner asks for a rollout by granting a *slot*, a buffer of shared memory that holds its instructions (the *order*)
and is sent back filled. Slots and weights travel over the *channel*, the link between the processes, to which a
*ticket* gives access. The weights' *version* rises with each update.

With `runtime.replay: sharded`, the explorer also keeps a *shard*, its part of the replay buffer. This process never
imports JAX.
"""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from steeple.agents import Context, Rollout
from steeple.agents.base_settings import OffPolicy
from steeple.agents.buffers.shards import ReplayShard
from steeple.agents.trees import Tree, unflatten_tree
from steeple.channel import Sender, Slot, Ticket
from steeple.config.parse.algorithms import settings_from_dict
from steeple.config.sections.settings import Settings
from steeple.envs.batch import EnvBatch
from steeple.envs.config import UserCode
from steeple.envs.user_code.shipping import use_shipped_files
from steeple.errors import InputError
from steeple.processes.child_main import sending_heartbeats
from steeple.processes.resources import usable_memory
from steeple.spaces.env_spaces import EnvSpaces
from steeple.training.callback import NO_LABELS, RunLabels, UserCallback
from steeple.training.checkpoint import tree_from_bytes, tree_to_bytes
from steeple.training.collection.collector import RolloutCollector
from steeple.training.collection.environments import WHOLE_RUN, ExplorerShare, build_training_envs
from steeple.training.distributed.serialization import (
    PARAMS_PREFIX,
    SHARD_SAMPLE_PREFIX,
    policy_from_arrays,
    rollout_to_arrays,
)
from steeple.training.initialization.memory import replay_buffer_bytes
from steeple.training.initialization.policy import build_policy_template
from steeple.training.normalization import scale_rewards
from steeple.training.run_warnings import RunWarnings
from steeple.training.seeds import RandomPurpose, seeded_generator


@dataclass(frozen=True)
class WorkerAssignment:
    """All that an explorer, or the process that scores policies, needs to know of its training run."""

    settings: dict[str, Any]
    code: UserCode
    seed: int
    spaces: EnvSpaces
    """The environment's spaces, as the learner found them."""
    labels: RunLabels = NO_LABELS
    share: ExplorerShare = WHOLE_RUN
    """Which of the run's environments and episode seeds are this explorer's."""
    saved_state: bytes | None = None
    """The state of an explorer's collector in a checkpoint, to go on from."""


class OrderNote(TypedDict):
    """The instructions that come with a granted slot."""

    step: int
    """The run's environment steps before this rollout."""
    length: int
    """How many steps each environment is to take."""
    wants_state: bool
    """Whether to send the collector's state along, for a checkpoint."""
    metrics: dict[str, float]
    """The latest update's metrics, for the user's callback."""


class DeliveryNote(TypedDict, total=False):
    """What an explorer reports with a filled slot. The first two keys are always there."""

    version: int
    """The version of the weights that it acted with."""
    work_seconds: float
    callback_metrics: dict[str, float]
    num_lost_episodes: int
    """After a resume, how many episodes could not be brought back."""
    warnings: list[tuple[str, str]]
    """New warnings, each with its kind."""


def run_explorer(assignment: WorkerAssignment, ticket: Ticket, shipped_paths: list[Path] | None = None) -> None:
    """Collect rollouts until the channel is closed, which raises `ChannelError`.

    `shipped_paths` is where to import the user's files from, if they have been shipped to this machine.
    """
    code = assignment.code if shipped_paths is None else use_shipped_files(assignment.code, shipped_paths)
    settings = settings_from_dict(assignment.settings, code)
    warnings = RunWarnings()

    with (
        warnings.collect_python_warnings(),
        build_training_envs(settings, code, assignment.seed, assignment.share) as envs,
    ):
        if not envs.spaces.is_compatible_with(assignment.spaces):
            raise InputError(
                f"{envs.name} has {assignment.spaces} in the learner, but {envs.spaces} in an explorer.",
                kind="explorer_space_mismatch",
                advice="Its spaces must follow from its arguments alone, "
                "and every machine must have the same packages.",
            )
        explorer = _Explorer(assignment, settings, code, envs, warnings)
        with Sender(ticket) as sender, sending_heartbeats(explorer.progress_marker, lambda: explorer.is_busy):
            while True:
                explorer.fill_next_slot(sender)


class _Explorer:
    """What an explorer keeps from one rollout to the next. It passes its `warnings` on to the learner."""

    def __init__(
        self, assignment: WorkerAssignment, settings: Settings, code: UserCode, envs: EnvBatch, warnings: RunWarnings
    ) -> None:
        self.is_busy = False
        self._assignment = assignment
        self._settings = settings
        self._envs = envs
        self._warnings = warnings
        self._num_warnings_sent = 0
        self._last_finish_time = 0.0

        self._policy = build_policy_template(settings, code, envs)
        self._acting_params: Tree = {}
        self._version = -1
        self._rng = seeded_generator(assignment.seed, RandomPurpose.LEARNING, assignment.share.rng_key)
        self._collector: RolloutCollector | None = None
        self._shard = self._create_shard() if settings.has_sharded_replay else None
        self._callback: UserCallback | None = None
        if settings.train.callback:
            self._callback = UserCallback(
                settings, code, envs.envs, assignment.seed, assignment.labels, explorer=assignment.share.number
            )

    def progress_marker(self) -> Any:
        """Return a value that keeps changing unless an environment hangs. Waiting for a slot counts as progress."""
        return (self._last_finish_time, self._envs.progress_marker()) if self.is_busy else time.monotonic()

    def fill_next_slot(self, sender: Sender) -> None:
        """Wait for a slot, collect the rollout that it asks for, and send it."""
        slot = sender.take()
        assert slot
        self.is_busy = True
        started = time.perf_counter()

        self._fetch_weights(sender, slot.version)
        note = DeliveryNote(version=self._version)
        self._fill(slot, slot.order.note, note)

        if len(self._warnings.messages) > self._num_warnings_sent:
            note["warnings"] = self._warnings.with_kinds()[self._num_warnings_sent :]
            self._num_warnings_sent += len(note["warnings"])
        self._last_finish_time = time.perf_counter()
        note["work_seconds"] = self._last_finish_time - started
        sender.send(slot, note)
        self.is_busy = False

    def _fetch_weights(self, sender: Sender, ordered_version: int) -> None:
        """Load the version of the weights that was ordered, or under the `async` schedule the newest."""
        if self._settings.runtime.schedule == "async":
            weights = sender.weights()
        elif ordered_version != self._version:
            weights = sender.weights(ordered_version)
        else:
            return
        self._version = weights.version
        self._policy = policy_from_arrays(self._policy, weights.arrays)
        self._acting_params = unflatten_tree(weights.arrays, PARAMS_PREFIX)

    def _fill(self, slot: Slot, order: OrderNote, note: DeliveryNote) -> None:
        """Collect one rollout into the slot, and add to `note` what there is to report."""
        if self._callback:
            note["callback_metrics"] = self._callback(order["step"], self._policy, order["metrics"])
        if self._collector is None:  # It is made only now, because the callback comes before the first reset.
            self._collector = self._create_collector(note)

        train = self._settings.train
        layout = self._policy.network.inputs
        length = order["length"]
        context = Context(train.envs, train.schedule_steps, order["step"], self._rng)
        observation = slot.array("observation", (length, self._envs.num_envs, layout.size), layout.dtype)
        rollout, episode_returns = self._collector.collect(
            self._policy, self._acting_params, context, length, observation_out=observation
        )

        if self._shard:
            self._add_to_shard_and_sample(self._shard, rollout, slot)
        slot.put({"returns": np.array(episode_returns), **rollout_to_arrays(rollout)})
        if order["wants_state"]:
            slot.put({"state": np.frombuffer(tree_to_bytes(self._collector.state()), np.uint8)})

    def _create_collector(self, note: DeliveryNote) -> RolloutCollector:
        """Return a new collector. If it resumes from a checkpoint, `note` gets the number of episodes that it lost."""
        assignment = self._assignment
        collector = RolloutCollector.for_run(
            self._settings, self._envs, self._policy, assignment.seed, assignment.share
        )
        if assignment.saved_state:
            note["num_lost_episodes"] = collector.restore(tree_from_bytes(assignment.saved_state))
        return collector

    def _add_to_shard_and_sample(self, shard: ReplayShard, rollout: Rollout, slot: Slot) -> None:
        """Apply the priorities that came with the slot, store the rollout, and put a sample in the slot."""
        feedback = slot.order.arrays
        if "id" in feedback:
            shard.reprioritize(feedback["id"], feedback["error"])

        reward_spread = self._policy.value_scale if self._settings.env.normalizes("rewards") else None
        sample = shard.add(rollout, self._rng, partial(scale_rewards, spread=reward_spread))
        slot.put({SHARD_SAMPLE_PREFIX + name: array for name, array in sample.items()})

    def _create_shard(self) -> ReplayShard:
        """Return this explorer's part of the replay buffer, or raise `InputError` if it would not fit."""
        agent = self._settings.agent
        train = self._settings.train
        network = self._policy.network
        assert isinstance(agent, OffPolicy)

        needed = replay_buffer_bytes(self._settings, network) * self._envs.num_envs // train.envs
        available = usable_memory()
        if needed > available:
            raise InputError(
                f"One shard of the replay buffer needs {needed / 2**30:,.1f} GiB and its machine has "
                f"{available / 2**30:,.1f} GiB.",
                kind="not_enough_memory",
                advice="Raise runtime.explorers, or lower agent.buffer_size.",
            )
        return ReplayShard(agent, network, self._envs.num_envs, train.envs, train.schedule_steps)
