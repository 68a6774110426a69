"""A stored result is reused only while the files and the behaviour that it was made with are the same."""

import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import steeple
from steeple.envs.diagnostics.behaviour import RecordedStep, changed_aspects
from steeple.envs.user_code.checksums import object_checksum
from steeple.store.folder import ResultsFolder

from helpers import INPUTS, quick, write
from untrained import pretend_to_train

slow = pytest.mark.slow


def project(env_class, file="stale_envs.py", **env_args):
    """Write a project beside a folder `data`, and return its experiment file."""
    write("data/price.txt", "1")
    write(f"project/{file}", (INPUTS / file).read_text())
    data = quick(f"{file}:{env_class}", env__args=env_args, train={"steps": 256, "envs": 1}, evaluate={"episodes": 2})
    return write("project/e.yaml", data)


def train(experiment, out=None, **options):
    return steeple.train(experiment, out=out, progress=False, **options)


def changes_refused(experiment, out="out"):
    """Return the list of changes for which the folder refuses the experiment."""
    with pytest.raises(steeple.InputError) as caught:
        pretend_to_train(experiment, out)
    assert caught.value.kind == "different_experiment"
    return re.search(r"\((.*)\)", caught.value.cause)[1].split("; ")


def write_parquet(name, **columns):
    pyarrow.parquet.write_table(pyarrow.table(columns), f"data/{name}.parquet")


@slow
def test_a_changed_price_gets_a_new_folder_and_the_old_one_comes_back_with_the_old_price():
    experiment = project("Priced", "misleading_envs.py")
    write("data/price.csv", "1")
    cheap = train(experiment)

    write("data/price.csv", "100")
    dear_folder, is_continued = pretend_to_train(experiment)
    assert dear_folder != cheap.folder
    assert not is_continued
    table = steeple.evaluate(cheap.folder)
    assert table.scores[0].score.value == 100 * cheap.score.value > 0
    assert "../data/price.csv" in table.warnings[0]

    write("data/price.csv", "1")
    assert train(experiment).runs == cheap.runs


@slow
def test_a_copied_project_is_evaluated_with_its_own_data():
    experiment = project("Priced", "misleading_envs.py")
    write("data/price.csv", "1")
    trained = train(experiment, "project/out")
    for name in ("project", "data"):
        shutil.copytree(name, f"copy/{name}")
    write("copy/data/price.csv", "100")
    assert steeple.evaluate("copy/project/out").scores[0].score.value == 100 * trained.score.value


@slow
@pytest.mark.e2e
def test_parquet_is_tracked_though_no_early_step_shows_the_change():
    experiment = project("FromParquet")
    write_parquet("older", price=[100.0])
    write_parquet("price", price=[1.0])
    pretend_to_train(experiment, "out")
    Path("data/older.parquet").replace("data/price.parquet")
    same_tick = Path("data/price.parquet").stat().st_ctime_ns
    os.utime(ResultsFolder(Path("out")).outline_file, ns=(same_tick, same_tick))
    assert changes_refused(experiment) == ["../data/price.parquet has changed"]


@slow
def test_sqlite_counts_with_its_write_ahead_log_and_moving_that_into_it_is_no_change():
    experiment = project("FromSqlite")
    with closing(sqlite3.connect("data/price.db", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE prices (price); INSERT INTO prices VALUES (1.0)")
        pretend_to_train(experiment, "out")
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        assert pretend_to_train(experiment, "out").is_continued

        modified = Path("data/price.db").stat().st_mtime_ns
        database.execute("UPDATE prices SET price = 100.0")
        assert Path("data/price.db").stat().st_mtime_ns == modified, "only the log has the new price"
        assert changes_refused(experiment) == ["../data/price.db has changed"]


@slow
def test_the_other_files_of_a_listed_folder_count_too():
    experiment = project("FromOneOfMany")
    write("data/days/1.txt", "1")
    write("data/days/2.txt", "1")
    pretend_to_train(experiment, "out")
    write("data/days/2.txt", "100")
    assert changes_refused(experiment) == ["../data/days/*.txt has changed"]


@slow
def test_data_that_the_environment_reads_or_imports_late_counts_as_its_code():
    reader = """
        from gymnasium.envs.classic_control import CartPoleEnv

        class Pole(CartPoleEnv):
            steps = 0

            def step(self, action):
                self.steps += 1
                if self.steps == 30:
                    import late
                    open("small.bin", "rb").close()
                    open("large.bin", "rb").close()
                    open("log.txt", "a").write("x")
                    open("log.txt").close()
                return super().step(action)
    """
    write("reader.py", reader)
    write("late.py", "")
    sizes = {"small.bin": 1, "large.bin": 11 * 2**20}
    for name, size in sizes.items():
        write(name, "a" * size)
    experiment = quick("reader.py:Pole")
    pretend_to_train(experiment, "out")
    assert {path.name for path in Path("out/source").iterdir()} == {"reader.py", "late.py", "small.bin"}

    for name, size in sizes.items():
        write(name, "b" * size)
    assert changes_refused(experiment) == ["large.bin has changed", "small.bin has changed"]


@slow
def test_a_change_that_no_file_shows_is_seen_in_the_behaviour_but_rounding_is_none(monkeypatch):
    # Each set of environment variables costs a forkserver, so the price comes from a link, which no checksum follows.
    source = """
        import os
        from stale_envs import Wage

        class FromLink(Wage):
            def __init__(self):
                self.price = float(os.readlink("price"))
    """
    project("Wage")
    write("project/linked.py", source)
    experiment = write("project/e.yaml", quick("linked.py:FromLink"))
    monkeypatch.setattr("steeple.store.resume.changes._REPLAYS", 1)

    def set_price(price):
        Path("project/price").unlink(missing_ok=True)
        Path("project/price").symlink_to(price)

    set_price("1")
    folder = pretend_to_train(experiment).folder
    set_price("1.0000001")
    assert pretend_to_train(experiment) == (folder, True)
    set_price("100")
    (change,) = changes_refused(experiment, folder)
    assert "rewards" in change
    assert pretend_to_train(experiment).folder != folder


@slow
@pytest.mark.parametrize("env_class", ["Noisy", "NoisyOnImport"])
def test_chance_is_no_change(env_class):
    experiment = project(env_class)
    folder = pretend_to_train(experiment).folder
    assert pretend_to_train(experiment) == (folder, True)


@slow
def test_logs_and_caches_are_no_change_but_the_data_behind_a_cache_still_count():
    experiment = project("Diarist", log="log.txt")
    first = train(experiment)
    assert pretend_to_train(experiment) == (first.folder, True)
    write("data/price.txt", "100")
    assert changes_refused(experiment, first.folder) == ["../data/price.txt has changed"]


@slow
def test_comments_and_docstrings_are_no_change():
    experiment = project("FromText")
    first = train(experiment)
    code = Path("project/stale_envs.py")
    code.write_text("# A remark.\n\n" + code.read_text().replace("whatever is done", "come what may"))
    assert train(experiment).runs == first.runs
    assert not any("stale_envs.py" in warning for warning in steeple.evaluate(first.folder).warnings)


def test_a_class_without_a_file_is_the_same_wherever_its_lines_are():
    def checksum(source):
        namespace = {"__name__": "__main__"}
        exec(source, namespace)
        return object_checksum(namespace["Shop"])

    source = "class Shop:\n    def price(self):\n        return 1\n"
    assert checksum("# A remark.\n" + source) == checksum(source)
    assert checksum(source.replace("1", "2")) != checksum(source)


@slow
def test_private_and_outside_files_are_tracked_but_not_copied(monkeypatch):
    experiment = project("WithCredentials")
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    private_files = ["project/.env", "project/credentials.json", "home/.service/config", "data/price.txt"]
    for name in private_files:
        write(name, "open-sesame")
    train(experiment, "out")
    assert not [path for path in Path("out").rglob("*") if path.is_file() and b"open-sesame" in path.read_bytes()]

    for name in private_files:
        write(name, "other")
    assert len(changes_refused(experiment)) == len(private_files)


def test_rounding_that_grows_along_an_episode_is_no_change_and_a_jump_is():
    def recording(error_at):
        episode = [RecordedStep(7, 1.0, False, 1 + error_at(step), 1.0, 0.0) for step in range(60)]
        return [[episode], [episode]]

    exact = recording(lambda step: 0)
    assert changed_aspects(exact, recording(lambda step: 1e-7 * 2**step)) == set()
    assert changed_aspects(exact, recording(lambda step: 0.01 if step == 50 else 0)) == {"observation"}


def test_a_change_of_tiny_rewards_is_a_change():
    def recording(reward):
        return [[[RecordedStep(7, reward, False, 1.0, 1.0, 0.0)]]] * 2

    assert changed_aspects(recording(1e-9), recording(2e-9)) == {"reward"}
    assert changed_aspects(recording(0.0), recording(1e-18)) == set()


@slow
@pytest.mark.e2e
def test_files_that_only_a_run_opens_count_unless_it_writes_to_them():
    experiment = project("Latecomer")
    write("data/visits.txt", "")
    write_parquet("bonus", bonus=[0.0])
    train(experiment, "out")
    assert pretend_to_train(experiment, "out").is_continued

    write("data/price.txt", "100")
    write_parquet("bonus", bonus=[1.0])
    assert changes_refused(experiment) == ["../data/bonus.parquet has changed", "../data/price.txt has changed"]


@slow
def test_a_test_scenario_may_come_with_a_file_of_its_own():
    experiment = project("ByRegion")
    write("data/north.txt", "1")
    first = train(experiment)
    with_south = {"scenarios.south.env_args.region": "south"}

    write("data/south.txt", "2")
    assert pretend_to_train(experiment, overrides=with_south) == (first.folder, True)
    write("data/south.txt", "3")
    again = train(experiment, overrides=with_south)
    assert again.runs == first.runs
    assert again.scenarios.scores[1].score.value == 10 * 3
