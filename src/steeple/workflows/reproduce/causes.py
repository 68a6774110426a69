"""Listing what a recorded run and its rerun do not have in common, since that may explain why they differ.

The *rerun* is a new training with the recorded run's settings and seed, made by `steeple reproduce`.
"""

import json
import re
from collections.abc import Iterator, Sequence

from steeple.envs.faults import summarize_error
from steeple.evaluation.results import SetupChange
from steeple.policy.file import SB3_PREFIX
from steeple.store.reading import StoredRun

_NUMERICAL_PACKAGES = re.compile(
    r"python|steeple|numpy|gymnasium.*|jax.*|optax|ml-dtypes|nvidia-.*|.*box2d.*|mujoco.*|ale-py|opencv.*|pybullet"
    r"|dm-control|envpool.*|gymnax"
)
"""The packages that a training's numbers are known to pass through. Any other one may still be the environment's."""
_SB3_PACKAGES = re.compile(r"torch|stable-baselines3|sb3-contrib")
_MAX_OTHER_PACKAGES_NAMED = 6
_UNEXPLAINED = "it may not follow its seed, which steeple check tests, or it reads something that is not on record"


def list_possible_causes(
    lineage: Sequence[StoredRun], rerun: StoredRun, known_changes: Sequence[SetupChange], *, is_same: bool
) -> list[SetupChange]:
    """Return what has changed since the recorded run, with the likeliest cause of a difference first.

    `lineage` is the recorded run, after any runs whose weights it started from. `known_changes` are those to the code
    and the settings. If the runs differ and nothing on record explains it, the environment is named as the suspect.
    """
    recorded = lineage[-1]
    relevant_packages, other_packages = _compare_packages(recorded, rerun)
    causes = [
        *known_changes,
        *_find_inexact_runs(lineage, rerun),
        *(SetupChange("packages", text) for text in relevant_packages),
        *_compare_machines(recorded, rerun),
    ]
    if not causes and not is_same:
        causes.append(SetupChange("environment", _UNEXPLAINED))

    if other_packages:
        text = "; ".join(other_packages[:_MAX_OTHER_PACKAGES_NAMED])
        if len(other_packages) > _MAX_OTHER_PACKAGES_NAMED:
            text += f"; and {len(other_packages) - _MAX_OTHER_PACKAGES_NAMED} more"
        causes.append(SetupChange("other packages", text))
    return causes


def _find_inexact_runs(lineage: Sequence[StoredRun], rerun: StoredRun) -> Iterator[SetupChange]:
    """Yield each reason why one of the runs could not be expected to repeat exactly."""
    runtime = rerun.settings["runtime"]
    # Explorers are processes that collect experience while the learner goes on.
    if runtime["explorers"] and runtime["schedule"] == "async":
        yield SetupChange("inexact", "with runtime.schedule: async, what is learnt from depends on timing")
        return

    for subject, runs in {"the recorded run": lineage, "the rerun": [rerun]}.items():
        inexact_ending = next((run.record.ending for run in runs if not run.record.ending.exact), None)
        if not inexact_ending:
            continue
        text = f"{subject} is marked approximate"
        if inexact_ending.warnings:
            text += f": {summarize_error(inexact_ending.warnings[-1]).rstrip('.')}"
        yield SetupChange("inexact", text)

    # A search also validates a run wherever it pauses it, which the rerun does not.
    recorded = lineage[-1]
    extra_steps = {point.step for point in recorded.record.curve} - {point.step for point in rerun.record.curve}
    if extra_steps and recorded.settings["evaluate"]["keep"] == "best" and not rerun.record.failed:
        text = "the recorded run was validated at more steps, so `keep: best` had more to choose from"
        yield SetupChange("inexact", text)


def _compare_packages(recorded: StoredRun, rerun: StoredRun) -> tuple[list[str], list[str]]:
    """Describe each package whose version has changed: first those that the training depends on, then the others."""
    old_versions = _package_versions(recorded)
    new_versions = _package_versions(rerun)
    uses_sb3 = recorded.settings["agent"]["algorithm"].startswith(SB3_PREFIX)
    env_text = json.dumps(recorded.settings["env"]).lower().replace("_", "-")
    words_in_env_settings = re.findall(r"[\w-]+", env_text)

    relevant = []
    others = []
    for name, old_version in old_versions.items():
        if old_version == new_versions.get(name):
            continue
        text = f"{name} was {old_version} and is {new_versions.get(name, 'not installed')}"
        is_numerical = _NUMERICAL_PACKAGES.fullmatch(name) or (uses_sb3 and _SB3_PACKAGES.fullmatch(name))
        if is_numerical or name in words_in_env_settings:
            relevant.append(text)
        else:
            others.append(text)
    return relevant, others


def _package_versions(run: StoredRun) -> dict[str, str]:
    """Return the versions of Python and of each package, by the package's normalised name (PEP 503)."""
    versions = {"python": run.provenance["python"]}
    for name, version in run.provenance["packages"].items():
        versions[re.sub(r"[-_.]+", "-", name.lower())] = version
    return versions


def _compare_machines(recorded: StoredRun, rerun: StoredRun) -> Iterator[SetupChange]:
    new_machine = _describe_machine(rerun)
    for aspect, old_value in _describe_machine(recorded).items():
        new_value = new_machine[aspect]
        if old_value and new_value and old_value != new_value:
            yield SetupChange("machine", f"the {aspect} was {old_value} and is {new_value}")


def _describe_machine(run: StoredRun) -> dict[str, str]:
    """Return where a run was trained.

    The processor and the system are those of the machine that ran the command. On a cluster, only the host says where
    the learner was.
    """
    usage = run.record.ending.usage
    machine = run.provenance["machine"]
    return {"device": usage.device, "processor": machine["processor"], "system": machine["system"], "host": usage.host}
