"""The learner's side of its explorers: it publishes weights, orders rollouts, and joins the parts that come back.

An *explorer* is a process that steps its share of the environments. A *batch* is the experience for one update, and has
one *part* for each explorer. An *order* asks one explorer for one part. Batches are numbered from 1 within each
`WorkerGroup`, so a run that resumes counts anew.

Orders, parts and weights pass through the *channel* (shared memory and sockets), whose end here is the *hub*. The
weights' *version* is the number of the batch that they are about to learn from. Under the schedule `sync`, collecting
and learning take turns. Under `pipelined`, explorers work one batch ahead, and under `async` a batch is made of
whichever parts have come.
"""

import math
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from steeple.agents import Context
from steeple.agents.trees import Tree, flatten_tree
from steeple.channel import Hub, Joined, Left, Message
from steeple.config.sections.settings import Settings
from steeple.errors import SteepleError
from steeple.policy.policy import Policy
from steeple.processes.resources import allow_more_open_files
from steeple.spaces.layout import Array
from steeple.training.collection.collector import approximate_resume_warning
from steeple.training.collection.environments import ExplorerShare
from steeple.training.collection.sources import Experience
from steeple.training.distributed.explorer import DeliveryNote, OrderNote, WorkerAssignment
from steeple.training.distributed.placement import ExplorerPlacement, LocalPlacement, RayPlacement
from steeple.training.distributed.priority_feedback import PriorityFeedback
from steeple.training.distributed.scheduler import RolloutScheduler, max_open_orders
from steeple.training.distributed.serialization import (
    PARAMS_PREFIX,
    ChannelSizes,
    join_rollout_parts,
    policy_to_arrays,
)
from steeple.training.distributed.supervisor import Supervisor
from steeple.training.run_warnings import APPROXIMATE_RESUME, RunWarnings

_FAILURE_CHECK_SECONDS = 0.1


class WorkerGroup:
    """A `RolloutSource` whose rollouts come from explorer processes, which it starts at once.

    Args:
        assignment: What all explorers have in common.
        steps: The run's steps to collect. It goes on to the first update at or past their end.
        saved: An earlier `state`, to go on from.
        supervisor: Restarts an explorer that dies or hangs.
    """

    def __init__(
        self,
        settings: Settings,
        assignment: WorkerAssignment,
        *,
        steps: range,
        sizes: ChannelSizes,
        saved: dict[str, Any] | None,
        supervisor: Supervisor,
        warnings: RunWarnings,
    ) -> None:
        num_explorers = settings.runtime.explorers
        self.phase = "starting"
        self.rollouts_ahead = max_open_orders(settings.runtime) - 1

        self._settings = settings
        self._supervisor = supervisor
        self._warnings = warnings
        self._is_async = settings.runtime.schedule == "async"
        self._first_step = steps.start
        self._env_indices = [
            np.array(ExplorerShare(number, num_explorers).env_indices(settings.train.envs))
            for number in range(num_explorers)
        ]

        self._epochs = [0] * num_explorers
        """For each explorer, the number by which the channel tells its live process from earlier ones."""
        self._generations = [0] * num_explorers
        """How often each explorer has been replaced, which decides its seeds."""
        self._states_to_resume: dict[int, bytes] = {}
        self._latest_states: list[bytes] = []
        """The states of the explorers' collectors, if they came with the latest batch."""
        self._previous_weights: dict[str, Array] | None = None
        """In `pipelined`, the version before the learner's. The first rollout after a checkpoint acts with it."""
        self._traffic = Counter[str]()
        self._update_metrics: dict[str, float] = {}
        self._feedback = PriorityFeedback()
        self._is_disconnected = False
        if saved:
            self._restore(saved)

        self._scheduler = self._create_scheduler(steps)
        # The first batch brings the states too, so that one which cannot be saved is refused early.
        self._batches_with_state = set() if self._is_async else {1, self._scheduler.last_batch}
        self._start_explorers(assignment, sizes)

    def collect(
        self, policy: Policy, params: Tree, context: Context, length: int, metrics: dict[str, float]
    ) -> Experience:
        """Publish the newest weights, give out the orders that are due, and wait for the next batch."""
        batch_number = self._scheduler.version
        self._publish(policy_to_arrays(policy) | flatten_tree(params, PARAMS_PREFIX))
        self._update_metrics = metrics if self._settings.train.callback else {}
        self._feedback.gather_errors()
        self._issue_orders()

        messages = self._wait_for_batch()
        self.phase = "waiting"
        self._count_traffic(messages, batch_number)
        self._report_warnings([message.note for message in messages], context.step)
        experience = self._join(messages)
        self._latest_states = [message.arrays["state"].tobytes() for message in messages if "state" in message.arrays]
        self._batches_with_state.discard(batch_number)

        for message in messages:
            self._hub.release(message)
        if batch_number == self._scheduler.last_batch:
            self._disconnect()
        return experience

    def ready_to_save(self) -> bool:
        """Return whether the explorers' states came with the latest batch.

        If not, they are asked for with a batch that is still to be ordered, because explorers run ahead of the learner.
        An `async` run saves no states, and resumes with new episodes.
        """
        if self._latest_states or self._is_async:
            return True
        is_already_asked = bool(self._batches_with_state - {self._scheduler.last_batch})
        if not is_already_asked:
            self._batches_with_state.add(self._scheduler.first_unordered_batch)
        return False

    def state(self) -> dict[str, Any]:
        """Return all that the coming rollouts depend on. The keys are part of the checkpoint format."""
        return {
            "totals": self.traffic(),
            "states": self._latest_states,
            "generations": self._generations,
            "acting": self._previous_weights,
        }

    def traffic(self) -> dict[str, float]:
        """Return these totals since the run began, under names that checkpoints store.

        - `batches`, `parts`: how many have been learnt from.
        - `queued`: the parts that were waiting when the learner came for a batch.
        - `lag`, `most_lag`: the updates between acting and learning, summed over parts, and the largest.
        - `worked`: the seconds that explorers spent on collecting.
        - `bytes`, `wire_bytes`: what passed through the channel, and what crossed between machines.
        - `restarts`: of the explorers and the evaluator.
        """
        return {
            **self._traffic,
            "wire_bytes": self._traffic["wire_bytes"] + self._placement.network_bytes,
            "restarts": self._traffic["restarts"] + self._supervisor.num_restarts,
        }

    def close(self) -> None:
        """End the explorers, and wait for them and for the supervisor's other processes."""
        self._supervisor.stopping.set()
        self._disconnect()
        self._supervisor.close()
        self._placement.close()

    def _restore(self, saved: dict[str, Any]) -> None:
        self._traffic = Counter(saved["totals"])
        self._states_to_resume = dict(enumerate(saved["states"]))
        self._previous_weights = saved["acting"]
        self._generations = list(saved["generations"])
        if self._is_async:  # Its explorers begin new episodes, from new seeds.
            self._generations = [generation + 1 for generation in self._generations]
        if self._settings.has_sharded_replay:
            self._warnings.mark_inexact(
                f"The run resumed at step {self._first_step:,} with empty replay shards, which are not saved.",
                kind="empty_replay_shards",
            )

    def _create_scheduler(self, steps: range) -> RolloutScheduler[Message]:
        settings = self._settings
        steps_after_first_batch = max(0, steps.stop - self._step_before(batch=2))
        num_later_batches = math.ceil(steps_after_first_batch / (settings.agent.rollout_length * settings.train.envs))
        return RolloutScheduler(
            settings.runtime,
            last_batch=1 + num_later_batches,
            oldest_version=1 if self._previous_weights is None else 0,
            is_first_batch_short=settings.next_rollout_length(steps.start) != settings.agent.rollout_length,
        )

    def _step_before(self, batch: int) -> int:
        """Return the run's step at the start of a batch. Only the first batch may be shorter than usual."""
        if batch == 1:
            return self._first_step
        settings = self._settings
        first_length = settings.next_rollout_length(self._first_step)
        return self._first_step + (first_length + (batch - 2) * settings.agent.rollout_length) * settings.train.envs

    def _start_explorers(self, assignment: WorkerAssignment, sizes: ChannelSizes) -> None:
        allow_more_open_files()  # Each explorer takes about eight.
        with ExitStack() as close_on_error:
            self._hub = close_on_error.enter_context(Hub(sizes.slot_bytes, sizes.slots, sizes.weights_bytes))
            self._placement = self._create_placement(assignment)
            close_on_error.pop_all()

        if self._previous_weights is not None:
            self._hub.publish(0, self._previous_weights)
        for number in range(self._settings.runtime.explorers):
            self._supervisor.supervise(
                _explorer_name(number),
                run_process=partial(self._run_explorer, assignment, number),
                on_restart=partial(self._record_restart, number),
            )

    def _create_placement(self, assignment: WorkerAssignment) -> ExplorerPlacement:
        if self._settings.runtime.cluster:
            warn_of_full_cluster = partial(self._warnings.warn, kind="cluster_full")
            return RayPlacement(self._hub, self._supervisor, self._settings, assignment.code, warn_of_full_cluster)
        return LocalPlacement(self._hub, self._supervisor)

    def _run_explorer(self, assignment: WorkerAssignment, number: int) -> None:
        """Run one explorer's process to its end, in the supervisor's thread for it."""
        share = ExplorerShare(number, self._settings.runtime.explorers, self._generations[number])
        saved_state = self._states_to_resume.pop(number, None)  # A successor does not get it again.
        try:
            self._placement.run(replace(assignment, share=share, saved_state=saved_state))
        except SteepleError as error:
            if not self._is_disconnected:
                raise
            error.__traceback__ = None  # Its frames refer to it, and that cycle would keep the channel's memory mapped.
        finally:
            self._hub.dismiss(number)

    def _record_restart(self, number: int, report: str) -> None:
        """Give a lost explorer's successor new seeds, and warn that the run is no longer exact."""
        self._generations[number] += 1
        consequence = "Its episodes begin anew."
        if self._settings.has_sharded_replay:
            consequence = "Its episodes begin anew, and its shard is empty."
        self._warnings.mark_inexact(f"{report} {consequence}", kind="explorer_restarted")

    def _disconnect(self) -> None:
        """Close the channel. Explorers end by themselves when they notice, and their errors no longer matter."""
        self._is_disconnected = True
        self._hub.close()
        self._placement.disconnect()

    def _publish(self, weights: dict[str, Array]) -> None:
        self._hub.publish(self._scheduler.version, weights)
        self._traffic["bytes"] += sum(array.nbytes for array in weights.values())
        self._previous_weights = weights if self._settings.runtime.schedule == "pipelined" else None

    def _issue_orders(self) -> None:
        for order in self._scheduler.issue_orders():
            step = self._step_before(order.batch)
            note = OrderNote(
                step=step,
                length=self._settings.next_rollout_length(step),
                wants_state=order.batch in self._batches_with_state,
                metrics=self._update_metrics,
            )
            self._hub.grant(order.explorer, self._feedback.take(order.explorer), note, order.version)

    def _wait_for_batch(self) -> list[Message]:
        """Handle the channel's events until the next batch is complete, and return its parts."""
        while event := self._hub.receive(0):
            self._handle(event)
        self._traffic["queued"] += self._scheduler.num_waiting_parts

        while True:
            self._supervisor.raise_if_failed()
            batch = self._scheduler.take_batch()
            if batch:
                break
            event = self._hub.receive(_FAILURE_CHECK_SECONDS)
            if event:
                self._handle(event)

        messages = []
        for order in batch:
            assert order.part
            assert self._is_async or order.part.note["version"] == order.version
            messages.append(order.part)
        return messages

    def _handle(self, event: Message | Joined | Left) -> None:
        """Tell the scheduler that a part has arrived, or that an explorer has joined or left."""
        explorer = event.sender
        if isinstance(event, Message):
            self._scheduler.deliver(explorer, event)
            self._supervisor.record_delivery(_explorer_name(explorer))
            return

        self._feedback.discard(explorer)
        if isinstance(event, Joined):
            self._epochs[explorer] = event.epoch
            self._scheduler.join(explorer)
        else:
            self._scheduler.leave(explorer)
        self._issue_orders()

    def _count_traffic(self, messages: list[Message], batch_number: int) -> None:
        traffic = self._traffic
        traffic["batches"] += 1
        for message in messages:
            lag = batch_number - message.note["version"]
            traffic["parts"] += 1
            traffic["bytes"] += len(message.content.body) + len(message.content.spill)
            traffic["lag"] += lag
            traffic["most_lag"] = max(traffic["most_lag"], lag)
            traffic["worked"] += message.note["work_seconds"]

    def _report_warnings(self, notes: list[DeliveryNote], step: int) -> None:
        """Pass on the explorers' warnings, and warn of any episodes that they lost on resuming."""
        for note in notes:
            for message, kind in note.get("warnings", ()):
                self._warnings.warn(message, kind=kind)
        num_lost = sum(note.get("num_lost_episodes", 0) for note in notes)
        if num_lost:
            warning = approximate_resume_warning(step, num_lost, is_batched=self._settings.steps_as_batch)
            self._warnings.mark_inexact(warning, kind=APPROXIMATE_RESUME)

    def _join(self, messages: list[Message]) -> Experience:
        """Copy a batch's parts out of their slots, into one rollout."""
        env_indices = None  # Under the other schedules, the columns are the environments in order.
        if self._is_async:
            env_indices = np.concatenate([self._env_indices[message.sender] for message in messages])
        rollout = join_rollout_parts([message.arrays for message in messages], env_indices)

        episode_returns: list[float] = []
        callback_metrics: dict[str, float] = {}
        for message in messages:
            episode_returns += message.arrays["returns"].tolist()
            callback_metrics |= message.note.get("callback_metrics", {})

        samples = self._feedback.read_samples(messages, self._epochs) if self._settings.has_sharded_replay else None
        return Experience(rollout, episode_returns, samples, callback_metrics)


def _explorer_name(number: int) -> str:
    return f"Explorer {number}"
