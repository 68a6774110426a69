"""Killed workers, damaged files and outdated videos cost time, and never a result."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

import steeple
from steeple.store.folder import ResultsFolder
from steeple.store.repair import find_damaged_files

from helpers import INPUTS, quick, records, tiny_sb3, write

pytestmark = pytest.mark.slow


def tune():
    return steeple.tune("project/e.yaml", out="out", progress=False)


def outcome(result):
    return result.winner, result.score, [(trial.status, trial.figures) for trial in result.trials]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """The home of a project in which trial 1 has won, and its result."""
    home = tmp_path_factory.mktemp("original")
    with chdir(home):
        write("project/stale_envs.py", (INPUTS / "stale_envs.py").read_text())
        data = quick(
            "stale_envs.py:Mortal",
            agent__learning_rate={"choose": [1e-6, 1e-2], "default": 1e-6},
            train={"steps": 512, "envs": 1},
            search={"method": "grid", "budget": 2, "confirm_seeds": 2},
            runtime={"workers": 1},
        )
        write("project/e.yaml", data)
        return home, tune()


@pytest.fixture
def tuned(original):
    """That result, with a copy of its project in the working directory."""
    home, result = original
    shutil.copytree(home, Path.cwd(), dirs_exist_ok=True)
    return result


@pytest.mark.e2e
def test_a_search_whose_trial_was_given_up_after_kills_ends_the_same_in_the_next_command(original, monkeypatch):
    home, undisturbed = original
    shutil.copytree(home / "project", "project")
    monkeypatch.setattr("steeple.store.retry_limits.KILLS_FORGIVEN", 1)

    write("data/kills/first", "")
    write("data/kills/second", "")
    assert tune().trials[0].status == "failed"

    write("data/kills/third", "")
    assert outcome(tune()) == outcome(undisturbed)
    (baseline,) = [record for record in records("out") if (record["purpose"], record["trial"]) == ("search", 0)]
    assert [job["status"] for job in baseline["jobs"]] == ["interrupted", "failed", "interrupted", "finished"]


def test_every_damaged_file_is_restored_or_trained_again(tuned):
    policies = {path: path.read_bytes() for path in Path("out").rglob("policy.safetensors")}
    for path in Path("out/runs").glob("confirm-trial1-*/policy.safetensors"):
        path.write_bytes(policies[path][:100])
    next(Path("out/runs").glob("confirm-trial0-*/record.json")).write_text("{")
    search_record = next(Path("out/runs").glob("search-*/record.json"))
    evaluations = json.loads(search_record.read_text())["evaluations"]
    search_record.unlink()

    assert outcome(tune()) == outcome(tuned)
    assert {path: path.read_bytes() for path in policies} == policies
    assert json.loads(search_record.read_text())["evaluations"] == evaluations
    repeated_jobs = sum(len(record["jobs"]) - 1 for record in records("out"))
    assert repeated_jobs == 2, "of three damaged runs, the one with the final policy had a spare copy"


def test_a_damaged_final_policy_is_restored(tuned):
    Path("out/policy.safetensors").write_bytes(b"")
    assert tune().policy.read_bytes() == tuned.policy.read_bytes()


@pytest.mark.e2e
def test_sb3s_damaged_model_is_noticed_with_or_without_its_checksum_on_record():
    data = tiny_sb3("A2C", "CartPole-v1", steps=32)
    model = steeple.train(data, out="out", progress=False).model
    record_file = model.with_name("record.json")
    intact = model.read_bytes()

    model.write_bytes(intact[:1000])
    steeple.train(data, out="out", progress=False)
    assert model.stat().st_size > len(intact) / 2 > 1000

    older_record = json.loads(record_file.read_text())
    del older_record["files_sha256"]
    write(record_file, older_record)
    assert find_damaged_files(model.parent) == []
    model.write_bytes(intact[:1000])
    assert find_damaged_files(model.parent) == [model.name]


def test_a_video_lasts_as_long_as_its_policy_is_the_final_one():
    def train(steps):
        steeple.train(quick("CartPole-v1", train__steps=steps, evaluate__keep="last"), out="out", progress=False)

    train(256)
    video = write("out/video.mp4", "as the web page would have recorded it")
    users_video = write("out/videos/mine.mp4", "")
    hook_video = write("scratch/episode.mp4", "")
    ResultsFolder(Path("out")).replace_hook_videos(hook_video.parent)

    train(256)
    assert video.exists()
    assert Path("out/videos/episode.mp4").exists()
    train(512)
    assert not video.exists()
    assert list(users_video.parent.iterdir()) == [users_video]
