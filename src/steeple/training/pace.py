"""How fast a run went, where its time was spent, and what to change about that."""

from collections import Counter
from collections.abc import Mapping

from steeple.processes.resources import usable_cores
from steeple.spec.settings import Settings
from steeple.training.diagnostics import LogPoint

_TRAINING = ("exploring", "waiting", "learning", "saving", "calling back")
_STARTING = ("building", "preparing", "resuming", "starting", "compiling")
_WORTH_OVERLAPPING, _IDLE = 0.25, 0.15


def runtime_metrics(
    steps: int, updates: int, seconds: Mapping[str, float], traffic: Mapping[str, float], last: LogPoint | None
) -> dict[str, float]:
    """Rates are over the time spent training, which leaves out starting up, compiling and the last scores."""
    spent, totals = Counter(seconds), Counter(traffic)
    training = sum(spent[phase] for phase in _TRAINING) or float("inf")
    metrics = {"steps_per_second": steps / training, "updates_per_second": updates / training}
    if last and "replay_age" in last.metrics:
        metrics["replay_age"] = last.metrics["replay_age"]
    if not totals["parts"]:
        return metrics
    return metrics | {
        "policy_lag": totals["lag"] / totals["parts"],
        "max_policy_lag": totals["most_lag"],
        "queue_depth": totals["queued"] / totals["batches"],
        "learner_wait_seconds": spent["waiting"],
        "explorer_wait_seconds": totals["waited"] * totals["batches"] / totals["parts"],
        "explorer_work_seconds": totals["worked"] * totals["batches"] / totals["parts"],
        "bytes_per_second": totals["bytes"] / training,
        "network_bytes_per_second": totals["wire_bytes"] / training,
        "restarts": totals["restarts"],
    }


def bottleneck(settings: Settings, seconds: Mapping[str, float], metrics: Mapping[str, float]) -> str:
    """One sentence."""
    spent = Counter(seconds)
    groups = {
        "start": sum(spent[phase] for phase in _STARTING),
        "training": spent["exploring"] + spent["waiting"] + spent["learning"],
        "scoring": spent["evaluating"],
        "saving": spent["saving"],
        "callback": spent["calling back"],
    }
    if not (total := sum(groups.values())):
        return ""
    largest = max(groups, key=groups.__getitem__)
    share = f"{groups[largest] / total:.0%} of the time"
    if largest != "training":
        return {
            "start": f"Starting up and compiling took {share}, which matters less as train.steps rises.",
            "scoring": f"Scoring took {share}: to shorten it, lower evaluate.episodes or raise evaluate.every.",
            "saving": f"Checkpoints took {share}: to shorten that, raise train.checkpoint_seconds.",
            "callback": f"Your train.callback took {share}: have it do its work less often.",
        }[largest]

    runtime, learning = settings.runtime, spent["learning"] / groups["training"]
    if not runtime.explorers:
        if learning > 1 - _WORTH_OVERLAPPING:
            return f"Updates took {learning:.0%} of the training time: {_cheaper_updates(settings)}."
        change = (
            "runtime.explorers: 1 and runtime.schedule: pipelined, so that updates run beside them"
            if learning > _WORTH_OVERLAPPING
            else f"runtime.explorers: {max(2, min(usable_cores(), settings.train.envs))}, to step them in parallel"
        )
        return f"Stepping and acting took {1 - learning:.0%} of the training time: with cores to spare, set {change}."

    idle = max(0.0, 1 - metrics.get("explorer_work_seconds", 0) / groups["training"])
    waits = f"The learner waited for {1 - learning:.0%} of the training time and the explorers for {idle:.0%}"
    return f"{waits}: {_remedy(settings, 1 - learning, idle, metrics)}."


def _remedy(settings: Settings, learner_waits: float, explorers_wait: float, metrics: Mapping[str, float]) -> str:
    runtime, agent = settings.runtime, settings.agent
    if learner_waits < (_WORTH_OVERLAPPING if runtime.schedule == "sync" else _IDLE):
        return _cheaper_updates(settings)
    if runtime.schedule == "sync" and learner_waits < 1 - _WORTH_OVERLAPPING:
        return "set runtime.schedule: pipelined, so that they work at the same time"
    if min(learner_waits, explorers_wait) < 2 * _IDLE:
        more_envs = " and train.envs" * (settings.train.envs < 2 * runtime.explorers)
        return f"with cores to spare, raise runtime.explorers{more_envs}"
    if metrics.get("restarts"):
        return "mend what made the explorers restart, or lower runtime.step_timeout if they hang"
    loosen = "raise runtime.max_lag" if runtime.schedule == "async" else "set runtime.schedule: async"
    length = "train_freq" if agent.off_policy else "n_steps"
    return f"they wait for messages or for the slowest, so raise agent.{length} or {loosen}"


def _cheaper_updates(settings: Settings) -> str:
    agent = settings.agent
    if hasattr(agent, "n_epochs"):
        cheaper = "lower agent.n_epochs or raise agent.batch_size"
    elif hasattr(agent, "train_freq"):
        cheaper = "raise agent.train_freq" if getattr(agent, "gradient_steps", 1) > 0 else "set agent.gradient_steps"
    else:
        cheaper = "lower policy.width"
    return f"to go faster, {cheaper}, or for a large network raise runtime.threads"
