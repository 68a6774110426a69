"""`${VARIABLE}` reaches the user's code with the right type, and decides which results still count."""

import shutil
import zipfile
from pathlib import Path

import pytest

import steeple
from steeple.config.parse import variables
from steeple.config.parse.yaml_text import parse_yaml
from steeple.envs.user_code.signature import ConstructorArgument
from steeple.envs.user_code.variables import expand_variables
from steeple.store.resume.identity import experiment_identity

from helpers import INPUTS, load, problems, records, write
from inputs.remote_envs import fingerprint
from leaks import leaks

SMALL = """
agent: {n_steps: 8, n_epochs: 1}
policy: {width: 4}
train: {steps: 64, envs: 2}
runtime: {workers: 1}
"""
OLD_FOLDER = Path(__file__).parent / "literal-credentials.zip"
"""A search and a registry, as stored when arguments were recorded as they were written."""
OLD_SECRETS = ["planted-key-4711", "planted-pw-0815"]


@pytest.fixture(autouse=True)
def code():
    shutil.copy(INPUTS / "remote_envs.py", "remote.py")


def experiment(args, evaluate=""):
    return f"env: {{id: remote.py:Service, args: {{{args}}}}}\nevaluate: {{episodes: 2, every: 64, {evaluate}}}{SMALL}"


def train(text, **options):
    return steeple.train(write("experiment.yaml", text), progress=False, **options)


@pytest.mark.parametrize(
    ("name", "argument", "text", "expected"),
    [
        ("size", ConstructorArgument("int", is_annotated=True), "5k", 5000),
        ("price", ConstructorArgument("float"), "3", 3.0),
        ("fast", ConstructorArgument("bool"), "no", False),
        ("label", ConstructorArgument("str"), "12", "12"),
        ("size", ConstructorArgument("int"), "auto", "auto"),
        ("size", ConstructorArgument(), "12", 12),
        ("fast", ConstructorArgument(), "true", True),
        ("site", ConstructorArgument(), "007", "007"),
        ("password", ConstructorArgument(), "123456", "123456"),
        ("label", ConstructorArgument("str"), "${OTHER}", "${OTHER}"),
    ],
)
def test_a_variable_takes_its_arguments_type(name, argument, text, expected):
    (value,) = expand_variables({name: "${V}"}, {"V": text}, {name: argument}).values()
    assert (value, type(value)) == (expected, type(expected))


def test_a_variable_is_filled_in_at_any_depth_and_a_doubled_dollar_is_text():
    args = {"a": [{"url": "db://${U}:${V}@h"}], "b": "$${U} costs $5"}
    assert expand_variables(args, {"U": "ada", "V": "1"}) == {"a": [{"url": "db://ada:1@h"}], "b": "${U} costs $5"}
    with pytest.raises(steeple.InputError, match=r"size is \$\{U\}.*whole number"):
        expand_variables({"size": "${U}"}, {"U": "ada"}, {"size": ConstructorArgument("int", is_annotated=True)})


@pytest.mark.slow
def test_what_cannot_be_filled_in_or_would_be_recorded_is_refused_at_its_line(monkeypatch):
    monkeypatch.setenv("RAY_TOKEN", "made-up-token-12")
    found = problems("""
        env:
          id: remote.py:Service
          args:
            api_key: ${NOT_SET}
            url: ${URL:-default}
        runtime:
          cluster: ${RAY_TOKEN}
    """)
    assert {key: (problem.line, problem.kind) for key, problem in found.items()} == {
        "env.args.api_key": (4, "unset_variable"),
        "env.args.url": (5, "malformed_variable"),
        "runtime.cluster": (7, "credential_in_setting"),
    }
    assert "NOT_SET" in found["env.args.api_key"].message


@pytest.mark.slow
def test_steeples_own_settings_take_the_value_and_an_argument_keeps_the_reference(monkeypatch):
    for name, value in {"ENV": "remote.py:Service", "STEPS": "2k", "HIGH": "4", "DB": "sqlite:///my.db"}.items():
        monkeypatch.setenv(name, value)
    text = "env: ${ENV}\ntrain: {steps: ${STEPS}}\nstorage: ${DB}"
    loaded = load(text, "env.args.url=${DB}", "env.args.price={tune: [1, ${HIGH}]}")
    assert (loaded.settings.train.steps, loaded.space[0].domain.high) == (2000, 4)
    assert (loaded.settings.storage, loaded.settings.env.args["url"]) == ("${DB}", "${DB}")


@pytest.mark.e2e
def test_a_new_credential_is_the_same_experiment_and_a_new_price_or_host_is_not(monkeypatch, one_inspector):
    def chosen(args, **values):
        for name, value in values.items():
            monkeypatch.setenv(name, value)
        return experiment_identity(load(experiment(args)), "train").chosen

    written = chosen("api_key: first-key, url: 'db://ada:first@host/lab'")
    assert written == chosen("api_key: second-key, url: 'db://ada:second@host/lab'")
    assert written == chosen("api_key: ${A}, url: 'db://ada:${B}@host/lab'", A="third-key", B="third")
    assert written != chosen("api_key: first-key, url: 'db://ada:first@other/lab'")
    whole = chosen("url: ${A}, price: ${B}", A="db://ada:first1@host/lab", B="1")
    assert whole == chosen("url: ${A}, price: ${B}", A="db://ada:second@host/lab")
    assert whole != chosen("url: ${A}, price: ${B}", A="db://ada:first@other/lab")
    assert whole != chosen("url: ${A}, price: ${B}", A="db://ada:first@host/lab", B="100")


@pytest.mark.e2e
def test_an_objective_gets_its_values_and_a_run_goes_on_under_a_new_key(monkeypatch):
    def text(key):
        graded = f"token: ${{GRADER}}, expects: {fingerprint('made-up-token-9', 'made-up-key-1')}"
        return experiment(f"api_key: {key}", f"objective: remote.py:graded, objective_args: {{{graded}}}")

    monkeypatch.setenv("GRADER", "made-up-token-9")
    assert train(text("made-up-key-1"), out="graded").score.value == 1
    train(experiment("api_key: made-up-key-1"), out="longer")
    train(experiment("api_key: made-up-key-2"), out="longer", overrides={"train.steps": 128})
    (record,) = records("longer")
    assert (record["status"], len(record["jobs"]), record["exact"]) == ("finished", 2, True)


@pytest.mark.e2e
def test_a_credential_that_no_file_has_any_more_is_asked_for_by_name(monkeypatch):
    key = "made-up-key-3"
    write("remote.py", Path("remote.py").read_text() + f"\nFALLBACK_PASSWORD = {key!r}\n")
    data = {"env": {"id": "remote.py:Service", "args": {"api_key": key, "expects": fingerprint(key, "")}}}
    data |= parse_yaml(SMALL) | {"evaluate": {"episodes": 2, "every": 64}}
    steeple.train(data, out="run", progress=False)
    write("remote.py", Path("remote.py").read_text() + "EDITED = True\n")
    assert steeple.reproduce("run", progress=False).changes == [], "this process still has it"
    variables._variables_by_folder.clear()
    with pytest.raises(steeple.SteepleError, match="STEEPLE_SECRET_API_KEY"):
        steeple.watch("run", episodes=1, out="video.gif")
    monkeypatch.setenv("STEEPLE_SECRET_API_KEY", key)
    steeple.watch("run", episodes=1, out="video.gif")
    assert leaks([key], "run", "runs") == []


@pytest.mark.slow
def test_a_policy_from_elsewhere_cannot_ask_for_a_variable(monkeypatch):
    monkeypatch.setenv("PRIVATE", "made-up-key-4")
    shutil.copy(train(experiment("api_key: ${PRIVATE}")).runs[0].policy, "lone.safetensors")
    with pytest.raises(steeple.InputError, match="PRIVATE"):
        steeple.evaluate("lone.safetensors", env="remote.py:Service")
    steeple.evaluate("lone.safetensors", env="experiment.yaml")


@pytest.mark.e2e
def test_a_folder_that_has_literal_credentials_goes_on_and_spreads_them_no_further(capsys):
    with zipfile.ZipFile(OLD_FOLDER) as archive:
        archive.extractall()
    (folder,) = Path("runs").iterdir()
    old = {path for path, _ in leaks(OLD_SECRETS, ".")}
    assert {"registry.db", str(folder / "policy.safetensors"), str(folder / "outline.json")} <= old
    ids = {record["id"] for record in records(folder)}

    shown = [steeple.write_report(folder), steeple.list_runs(show=["env.args.url"]).to_dict()]
    shown += [steeple.list_releases("remote@1").to_dict(), steeple.list_releases("remote@1", out="version").to_dict()]
    shown += [steeple.evaluate(folder, episodes=3).to_dict()]
    for out in ("episodes.parquet", "mlflow.db", "remote-v0"):
        steeple.export(folder, out)
    steeple.release("experiment.yaml", folder, registry="new.db", by="ada", progress=False)
    steeple.load_policy("version/policy.safetensors")
    more = steeple.tune("experiment.yaml", overrides={"search.budget": 3}, progress=False)

    assert (more.folder, len(more.trials)) == (folder.absolute(), 3)
    assert ids < {record["id"] for record in records(folder)}
    write("shown.txt", repr([shown, more.to_dict(), capsys.readouterr()]))
    assert leaks(OLD_SECRETS, ".", but=old - {str(folder / name) for name in ("report.html", "outline.json")}) == []
