"""The HTML report's section that describes the environment: its spaces, rewards, endings and seeding.

Those are the *terms* of the environment's *contract* with the agent. They are worked out from a results folder's
settings, policy file and test episodes, without running the environment.
"""

import json
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from steeple.common.formatting import format_number
from steeple.common.templating import render_blocks
from steeple.errors import InputError
from steeple.evaluation.findings.history import build_run_histories
from steeple.policy.file import MODEL_FILE, POLICY_FILE, read_description, read_wrapping
from steeple.report.html.experiment import ReportedExperiment
from steeple.report.html.prose import format_assignments
from steeple.spaces.composite import action_space_from_json
from steeple.spaces.layout import SpaceLeaf
from steeple.store.reading import StoredRun
from steeple.training.episodes.results import EPISODE_CAP

_UNKNOWN_SPACE = "Not recorded, since no policy was kept. steeple check shows it."
_ENDING_WORDS = {
    "terminated": "ended by the task (terminated)",
    "truncated": "cut off (truncated)",
    "capped": f"stopped at the cap of {EPISODE_CAP:,} steps",
}
_SB3_SPACE_FIELDS = {
    "spaces": "spaces",
    "n": "n",
    "nvec": "nvec",
    "_shape": "shape",
    "low_repr": "low",
    "high_repr": "high",
    "dtype": "dtype",
}
"""What to call the fields of a space in SB3's model file."""
_MAX_RUNS_FOR_REWARDS = 5
"""How many runs' recorded test episodes are read to find the range of the rewards."""


def describe_env_contract(experiment: ReportedExperiment) -> dict[str, str]:
    """Return the text of each term of the contract that applies, by its title.

    The terms are those of the experiment's main arm: the configuration that the report's conclusion is about.
    """
    settings = experiment.settings
    env = settings["env"]
    runs = experiment.main_arm.finished_runs if experiment.main_arm else []
    if experiment.seeks_front:  # Every trial keeps its policy.
        runs = [run for run in experiment.runs if run.record.status == "finished"]
    run_folder = runs[0].path if runs else None

    observation, action = _describe_spaces(run_folder)
    if _uses_action_mask(env, run_folder):
        action += "\nOnly actions that the environment's mask allows are taken."
    sentences = _write_sentences(experiment, runs)
    wrappers = [f"{wrapper['id']}({format_assignments(wrapper['args'])})" for wrapper in env["wrappers"]]
    info_metrics = [_describe_info_metric(name, metric) for name, metric in settings["metrics"].items()]

    terms = {
        "Environment": env["id"],
        "Arguments": format_assignments(env["args"]),
        "Reset options": format_assignments(env.get("reset_options", {})),
        "While scoring": format_assignments(settings["evaluate"]["env_args"]),
        "Wrappers": "\n".join(wrappers),
        "The policy includes": _describe_included_wrappers(run_folder) if run_folder else "",
        "Observation": observation,
        "Preparation": sentences["preparation"],
        "Action": action,
        "Reward": sentences["reward"],
        "Endings": sentences["endings"],
        "Time": sentences["time"],
        "Resets and seeds": sentences["seeding"],
        "Read from info": "\n".join(info_metrics),
    }
    return {title: text for title, text in terms.items() if text}


def _write_sentences(experiment: ReportedExperiment, runs: Sequence[StoredRun]) -> dict[str, str]:
    """Render each block of `prose/contract.jinja`, from the settings and from these runs' test episodes."""
    settings = experiment.settings
    env = settings["env"]
    episodes = [episode for run in runs if run.record.test for episode in run.record.test.episodes]
    histories = build_run_histories(runs[:_MAX_RUNS_FOR_REWARDS])
    reward_traces = [trace for history in histories for trace in history.test_traces("reward")]
    endings = Counter(episode.ending for episode in episodes)

    reseeds_training = env["reseed"]
    if reseeds_training is None:  # By default, only an Atari game goes without a new seed in each training episode.
        reseeds_training = not env["atari"]

    return render_blocks(
        "steeple.report.html",
        "prose/contract.jinja",
        env=env,
        evaluate=settings["evaluate"],
        uses_hooks=experiment.uses_hooks,
        is_built_in_algorithm=":" not in settings["agent"]["algorithm"],
        gamma=_last_gamma(settings),
        step_rewards=[float(reward) for trace in reward_traces for reward in trace],
        returns=[episode.score for episode in episodes],
        lengths=[episode.length for episode in episodes],
        ending_counts=[f"{count:,} {_ENDING_WORDS[ending]}" for ending, count in endings.items()],
        num_cases=len({episode.case for episode in episodes} - {None}),
        reseeds_training=reseeds_training,
        format_span=_format_span,
    )


def _last_gamma(settings: Mapping[str, Any]) -> float | None:
    """Return the discount that the training ended with, which `train.changes` may have changed."""
    agents = [settings["agent"], *(change["agent"] for change in settings["train"]["changes"])]
    return next((agent["gamma"] for agent in reversed(agents) if "gamma" in agent), None)


def _describe_spaces(run_folder: Path | None) -> tuple[str, str]:
    """Describe the observation space and the action space, from a run's policy file or else from SB3's model."""
    if run_folder is None:
        return _UNKNOWN_SPACE, _UNKNOWN_SPACE

    with suppress(InputError, KeyError):
        description = read_description(run_folder / POLICY_FILE)
        observation_leaves = [SpaceLeaf.from_json(leaf) for leaf in description["observation"]]
        action_space = action_space_from_json(description["action"])
        action = "\n".join(f"{leaf}, {leaf.dtype}" for leaf in action_space.leaves)
        if action_space.continuous:
            action += "\nAn action is clipped to these bounds."
        return "\n".join(f"{leaf}, {leaf.dtype}" for leaf in observation_leaves), action

    # The file of a policy that only SB3 can run has no spaces, but SB3's model describes them in plain JSON.
    with (
        suppress(OSError, ValueError, LookupError, zipfile.BadZipFile),
        zipfile.ZipFile(run_folder / MODEL_FILE) as model,
    ):
        data = json.loads(model.read("data"))
        return _describe_sb3_space(data["observation_space"]), _describe_sb3_space(data["action_space"])
    return _UNKNOWN_SPACE, _UNKNOWN_SPACE


def _describe_sb3_space(space: Mapping[str, Any]) -> str:
    """Describe a space from the JSON that SB3 stores beside its pickled form in a model's file."""
    class_name = space[":type:"].rpartition(".")[2].strip("'>")  # It is stored as "<class 'gymnasium...Box'>".
    fields = {name: space[key] for key, name in _SB3_SPACE_FIELDS.items() if space.get(key) not in (None, [])}
    return f"{class_name} with {format_assignments(fields)}"


def _describe_included_wrappers(run_folder: Path) -> str:
    """Name the wrappers that are part of the policy file. The contract's spaces are those inside the wrappers."""
    with suppress(InputError):
        wrapping = read_wrapping(run_folder / POLICY_FILE)
        if wrapping and wrapping.bare:
            return f"{', '.join(wrapping.names)}. Use it on the bare environment, which has {wrapping.bare}."
    return ""


def _uses_action_mask(env: Mapping[str, Any], run_folder: Path | None) -> bool:
    """Return whether actions are masked. If the settings leave that to the environment, the policy shows it."""
    if env["action_mask"] is None and run_folder:
        with suppress(InputError, KeyError):
            return bool(read_description(run_folder / POLICY_FILE)["action_mask"])
    return bool(env["action_mask"])


def _describe_info_metric(name: str, metric: Mapping[str, Any]) -> str:
    """Say how one of the user's metrics is read from the environment's `info` and summed up for an episode."""
    source = f"info[{metric['info'] or name!r}]"
    if metric["per_episode"] == "any":
        return f"{name}: whether there is any {source} in each episode"
    return f"{name}: the {metric['per_episode']} of {source} in each episode"


def _format_span(values: Sequence[float]) -> str:
    """Return the range of some values as in "1 to 10", or one number if that is what both ends round to."""
    low = format_number(min(values))
    high = format_number(max(values))
    return low if low == high else f"{low} to {high}"
