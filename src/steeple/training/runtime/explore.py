"""An explorer's process: fill each slot that is granted with one rollout, and push it. JAX is not imported."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from steeple.agents import Context
from steeple.agents.families import OffPolicy
from steeple.agents.shards import Shard
from steeple.channel import Sender, Slot, Ticket
from steeple.envs.batch import EnvBatch
from steeple.envs.recipe import Code
from steeple.envs.shipping import arrive
from steeple.errors import InputError
from steeple.processes.resources import usable_memory
from steeple.processes.serve import beating
from steeple.spaces.layout import Spaces
from steeple.spec.algorithms import read_settings
from steeple.spec.settings import Settings
from steeple.training import checkpoint
from steeple.training.assembly import blank_policy, replay_bytes
from steeple.training.backend import collecting_warnings
from steeple.training.callback import Callback
from steeple.training.explorer import WHOLE, Explorer, Share, training_envs
from steeple.training.normalization import scaled_reward
from steeple.training.runtime.cargo import SAMPLE, rollout_arrays, with_arrays
from steeple.training.seeds import Use, generator


@dataclass(frozen=True)
class Assignment:
    settings: dict[str, Any]
    code: Code
    seed: int
    spaces: Spaces
    """As the learner found them."""
    share: Share = WHOLE
    saved: bytes | None = None
    """An earlier explorer's state, to go on from."""


def explore(assignment: Assignment, ticket: Ticket, search_path: list[Path] | None = None) -> None:
    """Work until the channel is closed. `search_path` is given if the user's files have been shipped."""
    code = assignment.code if search_path is None else arrive(assignment.code, search_path)
    settings = read_settings(assignment.settings, code)
    with (
        collecting_warnings(cautions := list[str]()),
        training_envs(settings, code, assignment.seed, assignment.share) as envs,
    ):
        if not envs.spaces.fits(assignment.spaces):
            raise InputError(
                f"{envs.name} has {assignment.spaces} in the learner, but {envs.spaces} in an explorer. Its spaces "
                "must follow from its arguments alone, and every machine must have the same packages."
            )
        work = _Work(assignment, settings, code, envs, cautions)
        with Sender(ticket) as sender, beating(work.pulse, lambda: work.busy):
            while True:
                work.fill_next(sender)


class _Work:
    def __init__(self, given: Assignment, settings: Settings, code: Code, envs: EnvBatch, cautions: list[str]) -> None:
        self.busy = False
        self._given, self._settings, self._envs, self._cautions = given, settings, envs, cautions
        self._policy, self._version = blank_policy(settings, code, envs), -1
        self._callback = Callback(settings, code, envs.envs, given.share.number) if settings.train.callback else None
        self._rng = generator(given.seed, Use.LEARNING, given.share.key)
        self._explorer: Explorer | None = None
        self._shard = self._new_shard() if settings.sharded else None
        self._told, self._finished = 0, 0.0

    def pulse(self) -> Any:
        return (self._finished, self._envs.pulse()) if self.busy else time.monotonic()

    def fill_next(self, sender: Sender) -> None:
        slot = sender.take()
        assert slot
        self.busy, started = True, time.perf_counter()
        newest = self._settings.runtime.schedule == "async"
        if newest or slot.version != self._version:
            self._version, weights = sender.weights(None if newest else slot.version)
            self._policy = with_arrays(self._policy, weights.arrays)
        note = self._fill(slot, **slot.order.note)
        if len(self._cautions) > self._told:
            note["warnings"], self._told = self._cautions[self._told :], len(self._cautions)
        self._finished = time.perf_counter()
        sender.send(slot, note | {"version": self._version, "worked": self._finished - started})
        self.busy = False

    def _fill(self, slot: Slot, step: int, length: int, save: bool, metrics: dict[str, float]) -> dict[str, Any]:
        settings, policy, given, note = self._settings, self._policy, self._given, dict[str, Any]()
        agent, inputs = settings.agent, policy.network.inputs
        if self._callback:
            note["notes"] = self._callback(step, policy, metrics)
        if not self._explorer:  # Only now, because a callback comes before the first reset.
            self._explorer = Explorer(self._envs, policy, given.seed, reseed=settings.env.reseed, share=given.share)
            if given.saved:
                note["lost"] = self._explorer.restore(checkpoint.from_bytes(given.saved))
        context = Context(settings.train.envs, settings.train.total_steps, step, self._rng)
        rollout, returns = self._explorer.collect(
            policy,
            agent.behaviour(policy.network.distribution, context),
            length,
            assess=not agent.off_policy,
            observation=slot.array("observation", (length, len(self._envs.envs), inputs.size), inputs.dtype),
        )
        if self._shard:
            if "id" in (errors := slot.order.arrays):
                self._shard.reprioritize(errors["id"], errors["error"], vars(agent)["prioritized_replay_alpha"])
            spread = policy.value_scale if settings.env.normalizes("rewards") else None
            sample = self._shard.add(rollout, self._rng, lambda reward: scaled_reward(reward, spread))
            slot.put({SAMPLE + name: array for name, array in sample.items()})
        slot.put({"returns": np.array(returns), **rollout_arrays(rollout)})
        if rollout.anew is not None:
            slot.put({"anew": rollout.anew})
        if save:
            slot.put({"state": np.frombuffer(checkpoint.to_bytes(self._explorer.state()), np.uint8)})
        return note

    def _new_shard(self) -> Shard:
        agent, train, network = self._settings.agent, self._settings.train, self._policy.network
        assert isinstance(agent, OffPolicy)
        needed = replay_bytes(self._settings, network) * len(self._envs.envs) // train.envs
        if needed > (available := usable_memory()):
            raise InputError(
                f"One shard of the replay buffer needs {needed / 2**30:,.1f} GiB and its machine has "
                f"{available / 2**30:,.1f} GiB. Raise runtime.explorers, or lower agent.buffer_size."
            )
        return Shard(agent, network, len(self._envs.envs), train.envs, train.total_steps)
