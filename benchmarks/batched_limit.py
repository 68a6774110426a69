"""The limit on a batched case's speed: that of its simulator alone plus its update alone.

It trains once to record the actions and the rollouts. It then times the library's own `step` on those actions from the
same seeds, and the update on those rollouts. Usage: batched_limit.py CASE FIRST_STEP STEPS SEED. Prints JSON.
"""

import json
import sys
import time
from pathlib import Path
from unittest import mock

from cases import CASES
from trainers import experiment_of

from steeple.config.sections.settings import Settings
from steeple.envs.build import build_simulator
from steeple.envs.config import UserCode
from steeple.training.loop import NativeRun


def recording(owner, method_name, calls):
    """Return a context in which each call of a method has its arguments added to `calls`."""
    method = getattr(owner, method_name)

    def record_and_call(self, *args):
        calls.append(args)
        return method(self, *args)

    return mock.patch.object(owner, method_name, record_and_call)


def seconds_after(first, calls, function):
    """Make all the calls, and return the time of those from number `first` on."""
    for args in calls[:first]:
        function(*args)
    started = time.perf_counter()
    for args in calls[first:]:
        function(*args)
    return time.perf_counter() - started


def main(name, first_step, steps, seed):
    case = CASES[name]
    settings = Settings.model_validate(json.loads(json.dumps(experiment_of(case, steps, seed))))
    settings = settings.model_copy(update={"evaluate": settings.evaluate.model_copy(update={"every": 10 * steps})})
    code = UserCode(Path.cwd())
    simulator = build_simulator(settings.env_config(code), case.envs)

    resets, simulator_steps, updates = [], [], []
    with (
        NativeRun(settings, code, seed) as run,
        recording(type(simulator), "reset", resets),
        recording(type(simulator), "step", simulator_steps),
        recording(type(settings.agent), "update", updates),
    ):
        run.start()
        run.train(lambda _: True)

    simulator.reset(*resets[0])
    actions = [args[:1] for args in simulator_steps[: steps // case.envs]]
    stepping = seconds_after(first_step // case.envs, actions, simulator.env.step)
    rollout_steps = case.envs * settings.agent.n_steps
    learning = seconds_after(first_step // rollout_steps, updates, settings.agent.update)
    print(json.dumps({"simulator": (steps - first_step) / stepping, "update": (steps - first_step) / learning}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
