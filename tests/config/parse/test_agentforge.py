"""An AgentForge project runs as it is."""

import json
import pickle
import shutil
import sqlite3
import textwrap
from pathlib import Path

import pytest
import stable_baselines3 as sb3

import steeple
from steeple.config.load import load_experiment

from helpers import INPUTS, command_here, problems, records, write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_inspector")]
CONFIG = (INPUTS / "agentforge/config.yaml").read_text()
SHORT = CONFIG.replace("4_096", "512").replace("eval_every_n_batches: 4", "eval_every_n_batches: 1")


@pytest.fixture(autouse=True)
def project(scratch_folder):
    shutil.copytree(INPUTS / "agentforge", Path.cwd(), dirs_exist_ok=True)


@pytest.mark.parametrize(("optimiser", "search"), [("random_search", ("random", 4, 8)), ("PSO", ("pso", 6, 3))])
def test_each_other_optimiser_is_one_of_our_methods_with_as_many_trials(optimiser, search):
    text = CONFIG.replace("bayesian_optimization", optimiser)
    settings = load_experiment(write("config.yaml", text), searching=True).settings
    assert (settings.search.method, settings.search.budget, settings.search.population_size) == search
    assert (settings.train.steps, settings.evaluate.every) == (4096, 4 * 128 * 4)


@pytest.mark.e2e
def test_the_sample_runs():
    cheaper = ["search.confirm_seeds=1", "runtime.workers=1", "train.steps=1024", "evaluate.every=512"]
    done = command_here("tune", "config.yaml", "--json", *(f"--set={override}" for override in cheaper))
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert [trial["status"] in ("finished", "pruned") for trial in result["trials"]] == [True] * 4
    assert all(0 <= trial["figures"]["share_balanced"] <= 1 for trial in result["trials"])
    assert len({trial["params"]["env.args.pole_length"] for trial in result["trials"]}) > 2
    has_cuda = sb3.common.utils.get_device().type.startswith("cuda")
    assert any("no cuda device" in warning for warning in result["warnings"]) != has_cuda
    assert "share_balanced" in Path(result["report"]).read_text()
    assert sqlite3.connect("pole.db").execute("select count(*) from trials").fetchone() == (4,)
    run_records = records(result["folder"])
    assert len(run_records) > 4
    for record in run_records:
        curve = [point for point in record["evaluations"] if point["stream"] == "validation"]
        assert [point["step"] for point in curve] == [512, 1024]
        assert curve[1]["score"] >= curve[0]["score"], "a trial scores its best evaluation"

    model = sb3.PPO.load(result["model"])
    policy = steeple.load_policy(result["policy"])
    best = result["best"]
    assert (model.n_steps, model.batch_size, model.n_envs, model.n_epochs) == (128, 128, 4, best["agent.n_epochs"])
    assert model.policy.net_arch == {"pi": [best["policy.width"]] * best["policy.layers"], "vf": [64, 64]}
    assert model.policy.activation_fn.__name__ == "ReLU"
    for observation in ([0, 0, 0.1, 0.5], [0, 0, -0.1, -0.5]):
        assert policy.predict(observation)[0] == model.predict(observation, deterministic=True)[0]


LOGGING_HOOKS = """
import json
from pathlib import Path

import numpy as np
import pole_hooks
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import SubprocVecEnv


def log_call(*what):
    with open("calls.log", "a") as file:
        print(json.dumps(what), file=file)


def user_train_environment(seed, n_train_envs, **environment_kwargs):
    log_call("train", seed, environment_kwargs)
    return SubprocVecEnv([lambda: make(**environment_kwargs)] * n_train_envs)


def make(pole_length):
    return pole_hooks.pole(pole_length)


def user_evaluate_policy(seed, model, **environment_kwargs):
    log_call("evaluate", seed, environment_kwargs)
    score, extra = pole_hooks.user_evaluate_policy(seed, model, **environment_kwargs)
    return np.array([score]), extra | {"remark": "fine"}


def user_record_video(seed, model_path, video_folder, environment_kwargs, num_episodes=20, video_length=10000):
    log_call("record", PPO.load(model_path).num_timesteps, environment_kwargs)
    Path(video_folder, "rl-video.mp4").write_bytes(b"film")
"""


@pytest.mark.e2e
def test_all_three_hooks_get_the_environments_arguments_and_seeds_that_do_not_overlap():
    write("run/my-spy.py", LOGGING_HOOKS)
    write("out/steeple.db", "")
    write("out/videos/mine.mp4", "mine")
    text = SHORT.replace("pole_hooks.py", "run/my-spy.py").replace("save_videos: false", "save_videos: true")
    text = text.replace("user_preference: 0.5", "user_preference: 0.7").replace("for_training: 4", "for_training: 1")
    result = steeple.train(write("config_files/config.yaml", text), out="out", progress=False)
    calls = [json.loads(line) for line in Path("calls.log").read_text().splitlines()]
    assert {name for name, *_ in calls} == {"train", "evaluate", "record"}
    assert all(args == {"pole_length": 0.7} for *_, args in calls)
    _, training_seed, *validation_seeds, test_seed, recorded_model_steps = (number for _, number, _ in calls)
    assert validation_seeds == [validation_seeds[0]] * 4
    assert len({training_seed, validation_seeds[0], test_seed}) == 3
    assert recorded_model_steps == 512
    assert result.video.read_bytes() == b"film"
    assert any("'remark' is left out" in warning for warning in result.warnings)
    assert {path.name for path in Path("out/videos").iterdir()} == {"mine.mp4", "rl-video.mp4"}
    assert steeple.watch(f"sb3:{result.model}").video.read_bytes() == b"film"


def test_a_hook_that_seeds_the_model_does_not_change_what_it_learns():
    def weights(every):
        overrides = {"evaluate.every": every, "evaluate.keep": "last", "train.steps": 1024}
        return steeple.load_policy(steeple.train("config.yaml", overrides=overrides, progress=False).policy).weights

    evaluated_often = weights(512)
    evaluated_once = weights(1024)
    assert all((evaluated_often[name] == evaluated_once[name]).all() for name in evaluated_once)


def test_a_run_with_hooks_can_be_taken_further():
    for steps in (512, 1024):
        result = steeple.train("config.yaml", out="out", overrides={"train.steps": steps}, progress=False)
    assert any("cannot be restored" in warning for warning in result.warnings)
    statistics = pickle.loads(result.model.with_name("vecnormalize.pkl").read_bytes())
    assert statistics.ret_rms.count == pytest.approx(1024, abs=0.1)


def test_continuing_says_that_agentforges_own_trials_are_not_taken_over():
    text = CONFIG.replace("existing_database: false", "existing_database: true")
    assert "are not taken over" in load_experiment(write("config.yaml", text)).warnings[0]


def test_the_papers_layout_and_either_spelling_of_a_key_are_read():
    head, _, parameters = CONFIG.partition("parameters_bounds:\n")
    respelt = head.replace("random-seed", "random_seed").replace("n_processes", "n-processes")
    text = respelt + textwrap.dedent(parameters)
    text = text.replace(
        "activation_fn: {type: policy_kwargs, searchable: false",
        "activation_fn: {type: policy_kwargs, searchable: true",
    )
    experiment = load_experiment(write("config.yaml", text), searching=True)
    assert (experiment.settings.seed, experiment.settings.search.budget, len(experiment.space)) == (7, 4, 6)
    activation = next(dimension for dimension in experiment.space if dimension.name == "policy.activation")
    assert (activation.domain.options, activation.default) == (("tanh", "relu"), "relu")


@pytest.mark.parametrize(
    ("old", "new", "key", "kind", "detail"),
    [
        ("n_processes", "n_process", "parallelization.n_process", "unknown_setting", "'n_processes'"),
        ("pole_hooks.py", "gone.py", "configuration.name_setup_user_file", "file_not_found", "not a file"),
        (
            "bayesian_optimization",
            "bayes",
            "parameter_optimization_config.optimization_algorithm",
            "unknown_option",
            "random_search",
        ),
        (", stop: 10}", "}", "parameters_bounds.n_epochs", "missing_setting", "stop"),
        ("n_epochs:", "epochs:", "parameters_bounds.epochs (agent.epochs)", "unknown_setting", "'n_epochs'"),
        (
            "activation_fn:",
            "dropout:",
            "parameters_bounds.dropout (agent.policy_kwargs.dropout)",
            "unknown_argument",
            "sb3:PPO",
        ),
        (
            "start: 3, stop: 10",
            "start: 10, stop: 3",
            "parameters_bounds.n_epochs (agent.n_epochs)",
            "empty_range",
            "10 and 3",
        ),
        ("pole_length:", "length:", "parameters_bounds.length (env.args.length)", "unknown_argument", "its name"),
    ],
)
def test_a_mistake_is_named_in_agentforges_terms_on_its_line(old, new, key, kind, detail):
    problem = problems(CONFIG.replace(old, new), searching=True)[key]
    assert problem.kind == kind
    assert detail in problem.message
    assert old in CONFIG.splitlines()[problem.line - 1]


def test_settings_that_the_hooks_would_pass_over_are_refused():
    found = problems(CONFIG, "env.frame_stack=2", "evaluate.episodes=3")
    assert set(found) == {"env.frame_stack", "evaluate.episodes"}
    assert {problem.kind for problem in found.values()} == {"left_to_hooks"}


def test_check_plays_the_hooks_environment():
    result = steeple.check("config.yaml")
    assert (result.action, len(result.searched)) == ("Discrete from 0 to 1", 5)
    assert 10 < result.random_score.value < 40
