"""Policies for the `Crossing` task whose results are known, and helpers that release, serve and inspect them.

All helpers work on the model `crossing`, in the registry of the working directory.
"""

import copy
import json
import os
import re
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
from typer.testing import CliRunner

import steeple
from steeple.cli.main import app
from steeple.config.sections.release import ReleaseSettings
from steeple.config.sections.settings import Settings
from steeple.envs.config import UserCode
from steeple.policy.distributions import Categorical
from steeple.policy.file import serialize_policy
from steeple.policy.inputs import InputLayout
from steeple.policy.network import Network
from steeple.policy.policy import Policy
from steeple.releases.gates.candidates import ReleaseCandidate
from steeple.releases.gates.catalog import GateSuite
from steeple.releases.gates.gate import GateEvidence, ObjectiveMetric, ScenarioResults
from steeple.releases.gates.probe import ProbeTask, run_probe
from steeple.releases.gates.registration import GatedCandidate, attach_evidence
from steeple.releases.gates.seeds import gate_seeds
from steeple.releases.gates.simulation import SimulationTask, run_simulation
from steeple.releases.registry import rollout
from steeple.releases.registry.database import Registry
from steeple.releases.registry.model_version import ModelVersion
from steeple.releases.registry.serving_records import ServedEpisode
from steeple.spaces.actions import ActionCodec
from steeple.spaces.conversion import action_leaf, observation_leaves
from steeple.spaces.env_spaces import EnvSpaces
from steeple.spaces.observations import ObservationEncoder

from helpers import INPUTS, STEEPLE, wait_until
from inputs.release_envs import Crossing

TOKEN = "a token for the tests only"

# Observations of [traffic, weather]. Some of the guards in inputs/release_envs.py fail in a storm.
LIGHT = np.float32([0.1, 0])
BUSY = np.float32([0.78, 0])
STORM = np.float32([0.1, 55])

ALL_TO_CANARY = ["99.999%"]
"""A rollout in which the candidate plays practically every episode."""


def code(name):
    """Return the reference to a class or function in inputs/release_envs.py."""
    return f"{INPUTS / 'release_envs.py'}:{name}"


def crossing_policy(limit, seed=0):
    """Return a policy that crosses when traffic is under `limit`. Its mean return is 5 times that."""
    observations = ObservationEncoder(observation_leaves(Crossing.observation_space)[0])
    actions = ActionCodec(action_leaf(Crossing.action_space), False)
    network = Network(InputLayout(2), (), (), "tanh", Categorical((2,)), critic="none")

    # The logit of waiting is 0, and that of crossing is `limit` less the traffic.
    weights = {name: np.zeros(shape, np.float32) for name, shape in network.shapes.items()}
    weights["policy.0.weight"][0, 1] = -1
    weights["policy.0.bias"][1] = limit
    return Policy(observations, actions, network, weights, about={"seed": seed})


def policy_bytes(limit, seed=0):
    return serialize_policy(crossing_policy(limit, seed))


def policy_file(limit, seed=0):
    path = Path(f"crosser-{limit}.safetensors")
    path.write_bytes(policy_bytes(limit, seed))
    return path


def experiment(scenarios=None, **section):
    """Return an experiment with those keys in its `release` section. By default it gates collisions at 1%."""
    data = {
        "env": {"id": code("Crossing")},
        "metrics": {"collision": "any"},
        "release": {"name": "crossing", "gates": {"collision": "< 1%"}, **section},
        "runtime": {"workers": 1},
    }
    if scenarios:
        data["scenarios"] = scenarios
    return data


def release(limit, scenarios=None, options=None, **section):
    """Really release a policy, through its gates. `options` go to `steeple.release`."""
    return steeple.release(experiment(scenarios, **section), policy_file(limit), progress=False, **(options or {}))


@cache
def gated_version():
    """Return the policy with the limit 0.7 as its gates would store it. They run once, and in this process."""
    data = experiment()
    release_settings = ReleaseSettings.model_validate(data.pop("release"))
    settings = Settings.model_validate(data)
    policy = crossing_policy(0.7)
    about = {"code": {}, "metrics": [["collision", "collision", "any"]], "sampled": False}
    version = ModelVersion(serialize_policy(policy), about)

    env_config = settings.env_config(UserCode(Path.cwd()), scoring=True)
    seeds = gate_seeds(version.policy, 0, release_settings.episodes)
    result = run_simulation(SimulationTask(version, env_config, seeds))
    evidence = GateEvidence(ScenarioResults({"nominal": result}), run_probe(ProbeTask(version, result.recordings)))

    suite = GateSuite(release_settings, release_settings.thresholds(["nominal"], {}), ObjectiveMetric("return", 1))
    spaces = EnvSpaces(policy.observations.leaves, policy.actions.leaf)
    candidate = ReleaseCandidate("crosser.safetensors", version, settings, spaces, policy.about)
    return attach_evidence(GatedCandidate(candidate, suite, evidence, suite.run_checks(evidence)), "tester", None)


def register(limit, *, place=None, margin=0.3, policy=None, gate="< 20%", source=None, about=None, **section):
    """Register a version in no time, by giving it the evidence of `gated_version`, and return its number.

    Args:
        margin: How much worse than the champion its canaries may score. None leaves that unchecked.
        policy: A policy file to use, rather than the one for `limit`.
        gate: The limit on collisions that its canaries have to prove.
        source: The code that defines its `filter` and `fallback`. By default, inputs/release_envs.py.
        about: Further changes to its metadata.
        section: Its `release` settings.
    """
    metadata = copy.deepcopy(gated_version().about)
    metadata["release"] = section
    metadata["code"] = {
        f"release.{key}": f"guards.py:{section[key]}" for key in ("filter", "fallback") if key in section
    }
    metadata["objective"] |= {"margin": margin, "allowed": margin}
    metadata["expected"] = [["collision", gate]]
    version = replace(
        gated_version(),
        policy=policy or policy_bytes(limit),
        about=metadata | (about or {}),
        files={"guards.py": (source or (INPUTS / "release_envs.py").read_text()).encode()},
    )

    with Registry(place, create=True) as registry, registry.transaction("crossing", create=True) as transaction:
        number = transaction.add_version(version.to_stored())
        rollout.start_rollout(transaction, number, version.settings.stages, "tester")
    return number


def drive(deployment, episodes, first=0, *, feedback=True, **env_args):
    """Play episodes numbered from `first`, and return the set of versions that acted in each."""
    env = Crossing(**env_args)
    versions_by_episode = []
    for number in range(first, first + episodes):
        observation, _ = env.reset(seed=10**6 + number)
        versions = set()
        done = False
        while not done:
            action = deployment.act(observation, episode=number, conditions={"site": "north", "driver": "d-17"})
            versions.add(deployment.version)
            observation, reward, done, _, info = env.step(action)
            if feedback:
                deployment.feedback(reward, done, False, info, episode=number)
            else:
                deployment.feedback(terminated=done, episode=number)
        versions_by_episode.append(versions)
    return versions_by_episode


def act_and_tell_version(deployment, observation, **options):
    """Return the action for an observation, and the version that took it."""
    action = deployment.act(observation, **options)
    return action, deployment.version


def one_step_episode(deployment, info=None, observation=LIGHT, reward=1):
    deployment.act(observation)
    deployment.feedback(reward, terminated=True, info=info)


def served_episode(role, episode_id, stage=0, **metrics):
    """Return an episode of the rollout of version 2 beside version 1. It is a clean one, but for `metrics`."""
    clean = {"length": 1, "errors": 0, "timeouts": 0, "resets": 0, "collision": 0, "return": 10}
    version = 2 if role == "candidate" else 1
    return ServedEpisode(version, role, rollout=2, stage=stage, metrics=clean | metrics, id=episode_id)


def status(**options):
    return steeple.list_releases("crossing", **options)


def stage_checks():
    """Return the checks of the candidate's present stage, by name."""
    return {check.name: check for check in status().checks}


def actions_logged(**options):
    """Return the action and the version of each line of the audit log."""
    return [(entry["action"], entry["version"]) for entry in status(**options).audit]


def command(*args):
    """Run a command in this process, without letting it set its handlers of signals."""
    with mock.patch("signal.signal"):
        return CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)


class Client:
    """Sends HTTP requests to a server on loopback. `process` and `log` are that server's."""

    def __init__(self, address, process=None, log=None):
        self.address = address
        self.process = process
        self.log = log

    def ask(self, path, body=None, token=None, **headers):
        """Return the reply's status, and its JSON or text. With a `body`, the request is a POST."""
        headers["Content-Type"] = "application/json"
        if token:
            headers["Authorization"] = f"Bearer {token}"
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body

        try:
            reply = urllib.request.urlopen(urllib.request.Request(f"http://{self.address}{path}", data, headers))
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            text = reply.read().decode()
        return reply.status, json.loads(text) if "json" in reply.headers["Content-Type"] else text


@contextmanager
def serving(*args, **variables):
    """Run the real `steeple serve` on a port of loopback that the system picks, and yield a client for it."""
    earlier_servers = len(list(Path.cwd().glob("server-*")))
    log = Path(f"server-{earlier_servers}.log").absolute()
    arguments = [*STEEPLE, "serve", *map(str, args), "--port", "0"]
    with (
        log.open("w") as file,
        subprocess.Popen(arguments, stdout=file, stderr=file, env=os.environ | variables) as process,
    ):
        try:
            wait_until(lambda: process.poll() is not None or "http://" in log.read_text())
            assert process.poll() is None, log.read_text()
            yield Client(re.search(r"http://([^/]+)", log.read_text())[1], process, log)
        finally:
            process.terminate()
