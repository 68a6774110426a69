"""The race and pbt with real training: pausing, forking, being killed, and what is left on the disk."""

import contextlib
import signal
import sqlite3
import subprocess
from pathlib import Path

import optuna
import pytest
from sqlalchemy import URL

import steeple

from helpers import STEEPLE, awkward, quick, records, wait_until, write

pytestmark = pytest.mark.e2e
STEPS = 2000
BUDGET = 5


def race(**changes):
    usual = {
        "agent__learning_rate": {"tune": [1e-5, 1e-2], "log": True, "default": 1e-7},
        "agent__n_steps": {"choose": [8, 50]},
        "agent__n_epochs": 1,
        "train__steps": STEPS,
        "evaluate__episodes": 2,
        "search": {"budget": BUDGET, "confirm_seeds": 2},
        "runtime__workers": 1,
    }
    return quick("CartPole-v1", **usual | changes)


def query(folder, statement):
    with contextlib.closing(sqlite3.connect(Path(folder, "steeple.db"))) as db:
        return db.execute(statement).fetchall()


def search_records(folder):
    return [record for record in records(folder) if record["purpose"] == "search"]


@pytest.fixture(scope="module")
def raced(tmp_path_factory):
    """In a folder whose name has characters that mean something in a URL or a template."""
    return steeple.tune(race(), out=tmp_path_factory.mktemp("race {1}%20?#"), progress=False)


def test_a_paused_run_goes_on_from_its_checkpoint_to_what_an_unbroken_one_reaches(raced):
    record = next(record for record in search_records(raced.folder) if len(record["jobs"]) == 3)
    logged_steps = [point["step"] for point in record["log"]]
    assert logged_steps == sorted(set(logged_steps))

    unbroken = steeple.train(record["settings"], overrides={"seed": record["seed"], "search": {}}, progress=False)
    assert records(unbroken.folder)[0]["log"][-1]["metrics"] == record["log"][-1]["metrics"]


def test_a_run_is_paused_in_the_database_and_pruned_wherever_users_read_it(raced):
    assert set(query(raced.folder, "SELECT status FROM steeple_jobs")) == {("finished",), ("paused",)}
    assert {trial.status for trial in raced.trials} == {"finished", "pruned"}
    assert {run["status"] for run in steeple.list_runs(raced.folder).to_dict()["records"]} == {"finished", "pruned"}

    record = next(record for record in search_records(raced.folder) if len(record["jobs"]) == 3)
    assert [job["status"] for job in record["jobs"]] == ["pruned", "pruned", "finished"]
    for path in raced.folder.rglob("*.json"):
        assert '"paused"' not in path.read_text(), path


def test_the_steps_trained_are_the_budget_and_no_checkpoint_is_left(raced):
    steps = sum(record["usage"]["steps"] for record in search_records(raced.folder))
    assert steps == round(raced.spent * STEPS)
    assert (BUDGET - 1) * STEPS < steps <= BUDGET * STEPS
    assert len(raced.trials) > BUDGET
    assert not list(raced.folder.glob("runs/*/checkpoints/*"))


def test_optuna_opens_the_study(raced):
    url = URL.create("sqlite", database=str(raced.folder / "steeple.db")).render_as_string()
    study = optuna.load_study(study_name=None, storage=url.replace("{", "{{").replace("}", "}}"))
    mirrored = {trial.user_attrs["trial"]: trial for trial in study.trials}

    assert len(study.trials) == len(raced.trials)
    for trial in raced.trials:
        assert mirrored[trial.number].state.name == {"finished": "COMPLETE", "pruned": "PRUNED"}[trial.status]
        assert mirrored[trial.number].value == trial.validation_score
    assert mirrored[1].params == raced.trials[1].params


def test_a_race_that_is_killed_read_and_disturbed_ends_with_the_same_result(raced):
    experiment = write("e.yaml", race())
    with subprocess.Popen([*STEEPLE, "tune", experiment, "--out", "out"], stdout=subprocess.DEVNULL) as command:
        wait_until(lambda: len(list(Path().glob("out/runs/*/record.json"))) >= 4)
        command.send_signal(signal.SIGSTOP)  # So that it is still at work however long the next check takes.
        try:
            with pytest.raises(steeple.InputError) as caught:
                steeple.tune(experiment, out="out")
        finally:
            command.kill()
    assert caught.value.kind == "folder_locked"
    assert not Path("out/result.json").exists()

    with contextlib.closing(sqlite3.connect("out/steeple.db")) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM steeple_jobs").fetchone()
        result = steeple.tune(experiment, out="out", progress=False)
    assert (result.trials, result.spent, result.score) == (raced.trials, raced.spent, raced.score)
    statuses = {status for (status,) in query("out", "SELECT status FROM steeple_jobs")}
    assert statuses <= {"finished", "paused", "interrupted"}
    assert query("out", "SELECT count(*) FROM trials") == [(len(raced.trials),)], "Optuna's copy is whole"


def test_a_budget_of_time_is_spent_once():
    data = race(search={"budget": "1s", "confirm_seeds": 1}, runtime__workers=2, agent__n_steps=8, train__steps=640)
    first = steeple.tune(data, out="out", progress=False)
    assert first.search_seconds >= 1
    assert {trial.status for trial in first.trials} <= {"finished", "pruned", "interrupted"}

    again = steeple.tune(data, out="out", progress=False)
    assert (again.trials, again.score) == (first.trials, first.score)


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_pbts_changes_take_effect_and_its_schedule_trains_the_policy_again(algorithm):
    data = quick(
        awkward("Match"),
        algorithm,
        agent__learning_rate={"choose": [0.0, 3e-3], "default": 0.0},
        train__steps=2048,
        evaluate__actions="sampled",
        search={"method": "pbt", "population": 4, "rounds": 4, "resample": 0, "confirm_seeds": 2},
        runtime={"workers": 1},
    )
    result = steeple.tune(data, progress=False)
    assert result.spent == 4
    norms_by_trial = {
        record["trial"]: {point["step"]: point["metrics"]["parameter_norm"] for point in record["log"]}
        for record in search_records(result.folder)
    }

    replacements = [trial for trial in result.trials if trial.parent is not None]
    assert len(replacements) > 1
    for trial in replacements:
        change = trial.schedule[-1]
        norms = norms_by_trial[trial.number]
        last_inherited_step = max(step for step in norms if step <= change["step"])
        assert norms[last_inherited_step] == norms_by_trial[trial.parent][last_inherited_step]

        has_stood_still = len({norm for step, norm in norms.items() if step > change["step"]}) == 1
        assert has_stood_still == (change["params"]["agent.learning_rate"] == 0)

    assert not list(result.folder.glob("lent/*"))
    assert steeple.train(result.best_file, progress=False).policy.read_bytes() == result.policy.read_bytes()
