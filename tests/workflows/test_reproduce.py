"""Training a record again: what is the same is called so, and what differs is traced to its cause."""

import json
import math
import shutil
from pathlib import Path

import gymnasium as gym
import pytest

import steeple
from steeple import InputError, RunFailed
from steeple.report.terminal.summary import describe

from helpers import INPUTS, command_here, quick, records, tiny_sb3, write

pytestmark = pytest.mark.e2e

AIM = """
import gymnasium as gym
import numpy as np
from prizes import PRIZE

class Aim(gym.Env):
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, scales=None, limit=1.0):
        self.scale = min(scales[7], limit) if scales else 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.target, {}

    def step(self, action):
        return self.target, PRIZE * self.scale - abs(float(action[0] - self.target[0])), True, False, {}
"""


def small_experiment(env, **changes):
    return quick(env, **{"train__steps": 1024, "evaluate__episodes": 4, "runtime__workers": 1} | changes)


def write_aim_env(folder):
    """Write an environment of two files, and return its id."""
    write(folder / "prizes.py", "PRIZE = 1")
    return f"{write(folder / 'aim.py', AIM)}:Aim"


def refusal_to_reproduce(run, **options):
    with pytest.raises(InputError) as caught:
        steeple.reproduce(run, **options)
    return caught.value


@pytest.fixture(scope="module")
def moved_results(tmp_path_factory):
    """Two seeds, whose project has since been moved. JSON cannot hold the environment's arguments."""
    project = tmp_path_factory.mktemp("home") / "old"
    experiment = small_experiment(
        write_aim_env(project),
        train__seeds=2,
        env__folder=str(project),
        env__args={"scales": {7: 0.5}, "limit": math.inf},
        scenarios={"shaky": {"use": "training", "action_noise": 0.3}},
    )
    steeple.train(experiment, out=project / "results", progress=False)
    return project.rename(project.with_name("new")) / "results"


def test_a_moved_run_is_reproduced_from_its_copy_of_the_code(moved_results):
    done = command_here("reproduce", moved_results, "--out", "again")
    assert done.returncode == 0, done.stderr
    assert "Reproduced exactly" in done.stdout
    assert "uses the copy" in done.stdout

    result = json.loads(Path("again/reproduction.json").read_text())
    assert (result["curve"]["points"], result["weights"]["same"], result["changes"]) == (4, True, [])

    (rerun,) = records("again")
    (recorded,) = (record for record in records(moved_results) if record["id"] == result["recorded"]["id"])
    assert rerun["evaluations"] == recorded["evaluations"]
    assert rerun["settings"]["scenarios"] == recorded["settings"]["scenarios"]
    assert not list((moved_results / "source").rglob("__pycache__"))

    assert refusal_to_reproduce(moved_results, out="again").kind == "rerun_folder_in_use"


def test_a_difference_is_measured_and_its_causes_are_ranked(moved_results):
    project = shutil.copytree(moved_results.parent, Path("project"))
    write(project / "prizes.py", "PRIZE = 3.0")
    (record_file,) = project.glob("results/runs/*-seed0-*/record.json")
    record = json.loads(record_file.read_text())
    record["exact"] = False
    record["provenance"]["packages"] |= {"jax": "0.0.1", "rich": "0.0.2"}
    record["provenance"]["machine"]["processor"] = "abacus"
    record_file.write_text(json.dumps(record))

    done = command_here("reproduce", record_file.parent, "--code", project, "--set", "agent.gamma=0.6", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["same"]) == (3, False)

    expected_causes = {
        "code": "prizes.py",
        "settings": "agent.gamma was 0.5",
        "inexact": "the recorded run",
        "packages": "jax was 0.0.1",
        "machine": "the processor was abacus",
        "other packages": "rich was 0.0.2",
    }
    assert [change["kind"] for change in result["changes"]] == list(expected_causes)
    for change in result["changes"]:
        assert change["text"].startswith(expected_causes[change["kind"]])

    objective = result["scores"]["figures"][0]
    assert objective["rerun"] - objective["recorded"] == pytest.approx(1, abs=0.3)  # The prize went from 0.5 to 1.5.
    first_score, second_score = (run["evaluations"][-1]["score"] for run in records(moved_results))
    assert result["scores"]["seed_sd"] == pytest.approx(abs(first_score - second_score) / math.sqrt(2))
    assert (result["scores"]["differing"], result["curve"]["first_step"]) == (4, 256)
    assert result["weights"]["largest"] > 0


@pytest.mark.parametrize(
    ("options", "detail"), [({"overrides": ["seed=3"]}, "its own seed"), ({"code": "nowhere"}, "not a folder")]
)
def test_bad_options_are_refused(moved_results, options, detail):
    assert detail in str(refusal_to_reproduce(moved_results, **options))


def test_code_that_is_lost_altogether_is_named(moved_results):
    shutil.copytree(moved_results, "bare", ignore=shutil.ignore_patterns("source"))
    message = str(refusal_to_reproduce("bare"))

    assert "aim.py, prizes.py" in message
    assert "--code" in message


def test_members_of_a_population_are_reproduced_as_far_as_they_got_and_through_their_ancestors():
    experiment = small_experiment(
        write_aim_env(Path.cwd()),
        agent__learning_rate={"tune": [1e-4, 1e-2], "log": True},
        search={"method": "pbt", "budget": 2, "population": 2, "rounds": 4, "replace": 0.5, "confirm_seeds": 1},
    )
    steeple.tune(experiment, out="pbt", progress=False)
    runs = {Path("pbt/runs", record["id"]): record for record in records("pbt")}
    first_steps = {path: record["span"][0] for path, record in runs.items()}
    write("prizes.py", "PRIZE = 'edited since'")

    youngest = max(first_steps, key=first_steps.get)
    assert first_steps[youngest] > 0
    result = steeple.reproduce(youngest, progress=False)
    assert result.same, describe(result)
    assert (result.curve.points, result.weights) == (len(runs[youngest]["evaluations"]), None)
    assert result.warnings[-1].startswith("prizes.py has changed")

    replaced = next(path for path, record in runs.items() if record["status"] == "pruned" and not first_steps[path])
    result = steeple.reproduce(replaced, progress=False)
    assert result.same
    assert result.rerun.steps == runs[replaced]["usage"]["steps"]

    for path in runs.keys() - {youngest}:
        shutil.rmtree(path)
    assert refusal_to_reproduce(youngest).kind == "parent_run_missing"


def test_a_failure_of_a_class_from_a_notebook_is_reproduced_only_where_that_is_defined():
    class Brittle(gym.Env):
        __module__ = "__main__"
        __qualname__ = "Brittle"
        observation_space = action_space = gym.spaces.Discrete(2)
        count = 0

        def reset(self, **_):
            return 0, {}

        def step(self, action):
            self.count += 1
            return 0, 1 / (self.count < 50), True, False, {}

    with pytest.raises(RunFailed):
        steeple.train(small_experiment(Brittle, search__timeout=60), out="failed", progress=False)
    assert "Brittle was defined in a notebook" in str(refusal_to_reproduce("failed"))

    result = steeple.reproduce("failed", overrides={"env.id": Brittle}, progress=False)
    assert (result.same, result.rerun.status, result.changes) == (True, "failed", [])
    assert "ZeroDivisionError" in describe(result)


def test_a_policy_that_only_sb3_can_run_is_scored_in_scenarios_reproduced_and_exported(monkeypatch):
    # Each child that runs the policy would take seconds to import PyTorch, so this process does that work.
    def map_here(function, items, workers, timeout):
        return [function(item) for item in items]

    monkeypatch.setattr("steeple.evaluation.scenarios.table.map_in_children", map_here)
    monkeypatch.setattr("steeple.evaluation.policies.parallel.map_in_children", map_here)
    monkeypatch.setattr("steeple.processes.child_main.send_to_parent", lambda _: None)

    experiment = tiny_sb3(
        "RecurrentPPO",
        f"{INPUTS / 'scenario_envs.py'}:Weather",
        64,
        runtime__workers=1,
        agent__policy_kwargs={"lstm_hidden_size": 8},
        scenarios={"windy": {"env_args": {"wind": 0.5}}},
    )
    trained = steeple.train(experiment, out="sb3", progress=False)
    nominal, windy = trained.scenarios.scores
    assert nominal.score.value == trained.score.value
    assert windy.drop.value == 5

    result = steeple.reproduce("sb3", overrides={"agent.learning_rate": 0.1}, progress=False)
    assert 0 < result.weights.differing <= result.weights.arrays
    assert [change.kind for change in result.changes] == ["settings"]

    exported = steeple.export(trained.policy.parent, "steps.csv", steps=True)
    assert (exported.compared, exported.differing) == (2, 0)
