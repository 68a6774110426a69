"""Runs in a local MLflow store, read back with MLflow's client."""

import base64
import contextlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import steeple
from steeple import InputError
from steeple.errors import SteepleError
from steeple.exporters.mlflow_runs import QUIET_MLFLOW_VARIABLES

from helpers import records

pytestmark = pytest.mark.slow


class InProcess(contextlib.AbstractContextManager):
    """Stands in for the child process, which would have to import MLflow anew for each export."""

    def __init__(self, variables):
        self.variables = variables

    def call(self, function, *args, timeout):
        with contextlib.chdir(Path.cwd()):  # The upload changes the working directory.
            return function(*args)

    def __exit__(self, *_):
        return None


@pytest.fixture
def open_store(monkeypatch):
    """Run exports in this process, and return a function that opens store/mlflow.db."""
    for name, value in QUIET_MLFLOW_VARIABLES.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("steeple.exporters.mlflow_runs.ChildProcess", InProcess)
    from mlflow import MlflowClient

    return lambda: MlflowClient(f"sqlite:///{Path('store/mlflow.db').absolute()}")


def assert_run_is_whole(client, run, record, folder):
    *validations, test = record["evaluations"]
    assert (run.info.status, run.data.tags["steeple.purpose"]) == ("FINISHED", "train")
    assert (run.data.params["seed"], run.data.params["agent.gamma"]) == (str(record["seed"]), "0.5")
    assert run.data.metrics["test/score"] == test["score"]
    assert run.data.metrics["test/fuel"] == test["figures"]["fuel"]

    curve = client.get_metric_history(run.info.run_id, "validation/return")
    expected_curve = [(validation["step"], validation["score"]) for validation in validations]
    assert sorted((point.step, point.value) for point in curve) == expected_curve

    policy = next(Path("store/mlruns").glob(f"*/{run.info.run_id}/artifacts/policy.safetensors"))
    assert policy.read_bytes() == (folder / "runs" / record["id"] / "policy.safetensors").read_bytes()


@pytest.mark.e2e
def test_runs_arrive_whole_and_only_once(walked, open_store):
    folder = shutil.copytree(walked.folder, Path("walk"))
    assert len(steeple.export(folder, "store/mlflow.db").exported) == 2
    client = open_store()
    runs = {run.info.run_name: run for run in client.search_runs([client.get_experiment_by_name("walk").experiment_id])}
    for record in records(folder):
        assert_run_is_whole(client, runs[record["id"]], record, folder)

    # The folder is renamed, one run changes, and the other is as if its export had been cut short.
    changed, cut_short = runs
    record_file = folder.rename("renamed") / "runs" / changed / "record.json"
    record_file.write_text(json.dumps(json.loads(record_file.read_text()) | {"status": "failed"}))
    client.delete_tag(runs[cut_short].info.run_id, "steeple.record_sha256")

    repeated = steeple.export("renamed", "sqlite:///store/mlflow.db")
    assert (repeated.exported, repeated.skipped) == ([cut_short], (changed,))
    assert "--force" in repeated.warnings[0]

    forced = steeple.export("renamed", "store/mlflow.db", force=True)
    assert (forced.exported, forced.skipped) == ([changed], (cut_short,))
    active_runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    statuses = sorted((run.info.status, run.info.run_name) for run in active_runs)
    assert statuses == [("FAILED", changed), ("FINISHED", cut_short)]


def test_credentials_reach_the_server_through_the_real_child_and_no_message(walked, capfd):
    logins = []

    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            login = base64.b64decode(self.headers["Authorization"].split()[1]).decode()
            logins.append(login)
            self.send_error(401, explain=f"{login} may not")

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(SteepleError, match="401") as caught:
            steeple.export(walked.folder, f"http://ada:s3cr%40t@127.0.0.1:{server.server_port}")
        server.shutdown()

    assert caught.value.kind == "mlflow_write_failed"
    assert logins == ["ada:s3cr@t"]
    assert "s3cr" not in "".join([str(caught.value), *capfd.readouterr()])


@pytest.mark.parametrize(
    ("out", "kind"),
    [
        ("postgresql://ada:s3cret@127.0.0.1/x", "unsupported_address"),
        ("http://127.0.0.1:0/?token=s3cret", "invalid_mlflow_address"),
    ],
)
def test_an_address_that_is_refused_is_not_quoted(walked, out, kind):
    with pytest.raises(InputError) as caught:
        steeple.export(walked.folder, out)
    assert caught.value.kind == kind
    assert "s3cret" not in str(caught.value)


def test_another_programs_database_is_left_alone(walked):
    database = Path(shutil.copy(walked.folder / "steeple.db", "other.db"))
    content_before = database.read_bytes()
    with pytest.raises(InputError) as caught:
        steeple.export(walked.folder, database, force=True)
    assert caught.value.kind == "unusable_mlflow_store"
    assert database.read_bytes() == content_before
