"""A test for each page that has something to run. It sets up what the page takes for granted, and follows it."""

import json
import re
import shutil
from pathlib import Path

import gymnasium as gym
import pytest
from ruamel.yaml import YAML

import steeple
from steeple.report.terminal.summary import describe

from helpers import ROOT, records, write
from manual.runner import NOT_RUN, Page, commands, is_known, is_open_ended, parse, steps
from pages import PAGES, blocks

BY_TEST = {f"test_{path.stem.lower().replace('-', '_')}": name for name, path in PAGES.items()}
COMMANDS = [command for name in PAGES for block in blocks(name, "sh") for command in commands(block)]

SHORT = "--set train.steps=1024 --set evaluate.episodes=2 --set evaluate.curve_episodes=1"
SHORT_SEARCH = f"{SHORT} --set search.budget=2 --set search.confirm_seeds=2"
SHORT_TIME = "15s"
POLE = {
    "env": {"id": "CartPole-v1", "frame_stack": {"choose": [1, 2]}},
    "agent": {"algorithm": "ppo", "n_steps": 32, "gamma": {"tune": [0.98, 0.999]}},
    "policy": {"ortho_init": {"choose": [True, False]}},
    "train": {"steps": 1024},
    "evaluate": {"episodes": 2, "curve_episodes": 1},
    "search": {"budget": 2, "confirm_seeds": 2},
    "scenarios": {"noisy": {"observation_noise": 0.1}},
}


def read_result(folder):
    return json.loads(Path(folder, "result.json").read_text())


def copy_examples():
    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("runs", "registry.db*"))


@pytest.fixture
def page(request):
    """The page that the test is named after, in a folder with the examples and an experiment.yaml."""
    copy_examples()
    write("experiment.yaml", POLE)
    return Page(BY_TEST[request.node.name])


@pytest.fixture(scope="session")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    return steeple.tune(write(folder / "experiment.yaml", POLE), out=folder / "mine", progress=False).folder


@pytest.fixture
def runs_mine(tuned):
    """A finished tuning at runs/mine, which many pages take for granted."""
    return shutil.copytree(tuned, Path("runs/mine"))


def test_every_page_with_something_to_run_has_a_test():
    assert {name for test, name in BY_TEST.items() if test in globals()} == {name for name in PAGES if any(steps(name))}


def test_every_command_is_run_or_named_with_its_reason():
    assert [text for name in PAGES for kind, text in steps(name) if kind == "sh" and not is_known(text)] == []
    assert [pattern for pattern in NOT_RUN if not any(re.search(pattern, command) for command in COMMANDS)] == []


def test_the_real_parser_takes_every_line_even_if_it_is_not_run():
    for line in re.findall(r"(?m)^steeple .*", "\n".join(COMMANDS).replace("\\\n", "")):
        parse(line)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("train CartPole-v1", True),
        ("tune CartPole-v1 --set train.steps=1024", True),
        ("tune CartPole-v1 --time 10s", False),
        ("train CartPole-v1 --set train.steps=1024", False),
        ("tune CartPole-v1 --set agent.algorithm=ppo", False),
    ],
)
def test_the_runner_knows_which_commands_would_take_ten_minutes(arguments, expected):
    assert is_open_ended(f"steeple {arguments}") == expected


def test_readme(page):
    Path("experiment.yaml").unlink()
    write("my_env.py", Path("examples/forager.py").read_text().replace("Forager", "MyEnv"))
    page.follow({"--time 5m": f"--time {SHORT_TIME}"})
    assert "Auto chose" in page.output("steeple tune")


def test_batched(page):
    page.follow({"--time 30s": f"--time {SHORT_TIME}"})
    assert "copies in one batch" in json.dumps(read_result(next(Path("runs").glob("Valves*"))))


def test_the_demo():
    """It takes its whole time, since how the time is divided decides what there is to warn of."""
    copy_examples()
    demo = re.search(r"(?m)^demo:.*\n\t\$\(BIN\)/(.*)", (ROOT / "Makefile").read_text())[1]
    readme = Page("README.md")
    readme.run(f"{demo} --out runs/demo")
    result = read_result("runs/demo")

    assert (result["warnings"], result["findings"], result["on_bounds"], result["pinned"]) == ([], [], [], {})
    assert not re.search("Warning|Note", readme.output(demo))
    trained = [trial["params"] for trial in result["trials"] if trial["steps"]]
    assert len({params["env.args.view"] for params in trained}) > 1
    assert len({params["recipe"] for params in trained}) > 1
    berries_gained = [reference["difference"]["low"] for reference in result["references"].values()]
    assert min(berries_gained) > 5


def test_auto(page):
    page.follow({"--time 1m": f"--time {SHORT_TIME} --out runs/pole"})
    assert read_result("runs/pole")["beats_references"]

    page.run("steeple train runs/pole/best.yaml --out runs/again")
    tuned = steeple.load_policy("runs/pole/policy.safetensors")
    again = steeple.load_policy(next(Path("runs/again").glob("runs/*/policy.safetensors")))
    assert again.value([0, 0, 0.1, 0]) == tuned.value([0, 0, 0.1, 0])


def test_tutorial(page, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    write("incubator.py", page.blocks("python")[0])
    write("rules.py", page.blocks("python")[1])
    write("experiment.yaml", page.blocks("yaml")[0])
    page.follow({"--time 1m": "--time 25s", "--time 30s": f"--time {SHORT_TIME}", "train.seeds=5": "train.seeds=2"})

    # Another run gives other figures, but the words that the page explains must be there.
    checked, _, compared, _ = page.blocks("text")
    for command, shown in {"steeple check": checked, "steeple tune experiment.yaml": compared}.items():
        for label in re.findall(r"(?m)^(\w[\w ]*?)(?:  | \()", shown):
            assert f"\n{label} " in page.output(command)
    assert "Earlier observations tell something" in page.output("steeple check")
    verdict = page.output("steeple tune incubator.py")
    explained = re.findall(r'(?m)^\| "(.*?)" \|', PAGES[page.name].read_text())
    # A fast machine has the time to train the winner again, and a slow one does not.
    absent = [phrase for phrase in explained if phrase not in verdict]
    assert absent in (["Trained again"], ["repeatability was not measured"])
    assert re.search(r"Test score .* 2 seeds", page.output("steeple train"))

    references = read_result("runs/incubator")["references"]
    assert references["random"]["outcome"] == "better"
    assert 85 < references["thermostat"]["score"]["value"] < 89


def test_python(page):
    page.follow({'time="1m"': f'time="{SHORT_TIME}"'})
    assert page.names["result"].references["random"].outcome == "better"
    assert page.names["searched"].score.n == 3
    assert page.names["likelihood"] < 0


def test_ui(page):
    page.follow()
    assert "Steeple" in page.output("steeple ui")


def test_coming_from(page):
    Path("experiment.yaml").unlink()
    write("ppo.yml", "LunarLander-v3: {policy: MlpPolicy, n_timesteps: !!float 1e6, n_envs: 4, n_steps: 64}")
    page.follow({"steeple train": f"steeple train {SHORT}"})


def test_extending(page):
    page.follow({"steeple train": f"steeple train {SHORT}"})


def test_continuing(page):
    page.follow({"=1M": "=2048"})
    assert [record["span"][-1] for record in records("runs/mine")] == [2048]


def test_tuning(page):
    page.follow()


def test_goals(page, runs_mine):
    page.follow()
    policy = steeple.load_policy(runs_mine / "policy.safetensors")
    page.names["read"] = lambda data, held_out: ([[0, 0, 0.1, 0], [0, 0, -0.1, 0]], [1, 0])
    misfit, figures = page.names["misfit"](policy, "test", "choices.csv")
    assert misfit > 0
    assert list(figures) == ["agreement"]


def test_references(page):
    write("rules.py", page.blocks("python")[0])
    write("experiment.yaml", page.blocks("yaml")[0])
    page.follow({"steeple train": f"steeple train {SHORT}"})
    assert "your reference today" in page.output("steeple train")


def test_report(page, runs_mine):
    (runs_mine / "report.html").unlink()
    page.follow()
    assert (runs_mine / "report.html").exists()


def test_scenarios(page, runs_mine):
    for name, file in zip(("old", "new"), runs_mine.glob("runs/*/policy.safetensors"), strict=False):
        shutil.copy(file, f"{name}.safetensors")
    write("stress.yaml", {"env": "CartPole-v1", "scenarios": {"late": {"action_delay": 2}}})
    page.follow()
    assert "late" in Path("table.csv").read_text()


def test_comparing(page):
    for name in ("ppo", "dqn", "suite"):
        experiment = {"env": "CartPole-v1", "agent": "dqn" if name == "dqn" else "ppo"}
        short = {"train.steps": 256, "train.seeds": 2, "evaluate.episodes": 2}
        steeple.train(experiment, out=f"runs/{name}", overrides=short, progress=False)
    for seed in (1, 2):
        write(f"logs/ppo/CartPole-v1_{seed}/0.monitor.csv", f'#{{"env_id": "CartPole-v1"}}\nr,l,t\n2{seed},2{seed},0.1')
    write("paper.csv", "method,task,seed,score\npaper,CartPole-v1,0,480\npaper,CartPole-v1,1,500")
    page.follow()
    assert Path("comparison/compare.html").exists()


def test_statistics(page):
    page.follow()
    assert (page.names["found"].mean.value, page.names["found"].se) == (9, 1)


def test_records(page, runs_mine):
    run = next(record["id"] for record in records(runs_mine) if record["purpose"] == "confirm")
    page.follow({"5c1e07aa": run.rpartition("-")[2], "--episodes 1000": "--episodes 3"})
    assert page.names["episodes"].total_episodes == 3


def test_videos(page, runs_mine):
    page.follow()


def test_storage(page, runs_mine):
    page.follow({"runs/NAME": "runs/mine"})
    assert "study_name" in page.output("optuna-dashboard")


def test_wrappers(page):
    page.follow()
    assert page.names["env"].action_space.contains(page.names["action"])


def test_onnx(page, runs_mine):
    page.follow()
    names = page.names
    policy = steeple.load_policy(names["trained"].policy)
    env = gym.make("CartPole-v1")
    observation, _ = env.reset(seed=0)
    state = None
    score = 0
    done = False
    while not done:
        action, state = policy.predict(observation, state)
        observation, _, *ended, _ = env.step(action)
        score += 1
        done = any(ended)
    assert (names["score"], names["exported"].warnings) == (score, [])
    text = describe(names["exported"])
    assert "state: float32 [batch, 5]" in text
    assert "512 real and 256 extreme" in text


def test_releasing(page):
    write("experiment.yaml", page.blocks("yaml")[0])
    page.follow()
    assert "The controls team" in page.output("steeple releases")


def test_serving(page, runs_mine):
    released = {"env": "CartPole-v1", "release": {"name": "pole", "episodes": 10}}
    steeple.release(released, runs_mine / "policy.safetensors", progress=False)
    page.follow()
    assert page.names["policy"].version == 1


def test_runtime(page):
    page.follow()
    assert page.names["total"] == 400


def test_pixel_lander(page):
    one_shape = {"env.args.view": 40, "policy.layers": 1, "policy.width": 64, "policy.value_layers": 2}
    fixed = one_shape | {"policy.value_width": 64, "train.steps": 256, "evaluate.max_episode_steps": 5}
    short = " ".join(f"--set {key}={value}" for key, value in fixed.items())
    page.follow(
        {
            "steeple train": f"steeple train {SHORT} --set train.seeds=1",
            "steeple tune": f"steeple tune {SHORT_SEARCH} {short}",
            "search.population=4": "search.population=2",
        }
    )
    assert len(list(Path("runs").glob("*/comparison.html"))) == 2


def test_cognitive_model(page):
    page.follow({"recover.py": "recover.py --participants sim3 --budget 16"})
    # So few trials give rough figures.
    for name, within in (("acuity", 1.15), ("error_cost", 1.6)):
        row = re.search(f"`{name}`(.*)", page.output("python"))[1]
        true, _, estimate, low, high = map(float, re.findall(r"[\d.]+", row))
        assert true / within < estimate < true * within
        assert low <= estimate <= high < 4 * low


def test_warehouse(page):
    """With one seed and fewer episodes, and so with looser gates."""
    file = Path("examples/warehouse/warehouse.yaml")
    data = YAML().load(file)
    del data["scenarios"], data["require"], data["release"]["gaps"]
    data["train"]["seeds"] = 1
    data["evaluate"]["episodes"] = 10
    data["ablate"]["seeds"] = 2
    data["release"] |= {"episodes": 60, "regression": "50%", "timeout_ms": 10_000}
    data["release"]["gates"] = {"collision": "< 5%", "efficiency": "> 0.5"}
    data["release"]["rollout"] = ["replay", "shadow", {"share": "50%", "episodes": 20}]
    data["release"]["monitor"]["rules"] = {"success": {"require": ">= 80%", "window": 20}}
    YAML().dump(data, file)
    page.follow(
        {
            "steeple ablate": f"steeple ablate {SHORT}",
            "-seed4-*/policy.safetensors": "-seed1-*/policy.safetensors --set 'release.card.owner=The night shift'",
            "200 --seed 300000 --blocked 3": "60 --seed 1000 --traffic 12 --blocked 4",
            "15000 --seed 200000": "400 --seed 100",
            "fleet.py 200": "fleet.py 50 --seed 0",
        }
    )
    assert " 0 collision" in page.output("python fleet.py 50")
    status = steeple.list_releases("warehouse")
    assert [line["action"] for line in status.audit[-5:]] == [*["advanced"] * 3, "promoted", "rolled back to"]
    assert status.champion == 1
