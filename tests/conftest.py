"""Settings and fixtures for all tests."""

import gc
import os
import shutil
import sys

import hypothesis
import pytest
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants

from steeple.config.checks.inspector import CodeInspector
from steeple.processes.jax_variables import learner_env_vars

pytest.register_assert_rewrite("schema_contract")

gc.set_threshold(20_000)  # The command sets the same.
# Some tests train in this process, which must then be set up as a worker is, before JAX is imported.
os.environ.update(learner_env_vars(1), ORT_DISABLE_TELEMETRY="1", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")

_ANY_SPEED = {"deadline": None, "database": None, "suppress_health_check": list(hypothesis.HealthCheck)}
hypothesis.settings.register_profile("seeded", derandomize=True, max_examples=200, **_ANY_SPEED)
hypothesis.settings.register_profile("explore", derandomize=False, max_examples=3000, **_ANY_SPEED)
hypothesis.settings.load_profile("seeded")
# It would also draw the constants of whichever modules earlier tests have imported, and no setting turns that off.
providers._get_local_constants = Constants


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Count a skipped test as a failure.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"Skipped, with --no-skips: {report.longrepr}"
    return report


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would go through PyTorch, JAX and the rest.


def pytest_fixture_setup():
    os.environ.pop("PYTEST_CURRENT_TEST", None)  # Children share a forkserver only if their variables are the same.


pytest_pyfunc_call = pytest_fixture_setup


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium, driven by Playwright."""
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def _inspector_children():
    """The child processes that `one_inspector` has started for a module. Only the last is still alive."""
    children = []
    yield children
    for child in children[-1:]:
        child.close()


@pytest.fixture
def one_inspector(monkeypatch, _inspector_children):
    """Check all of a module's experiments in one process. Do not use it to test which files are the user's code."""
    new_child = CodeInspector._new_child

    def shared(inspector):
        if not _inspector_children or hasattr(inspector, "_child"):  # Its child has died.
            _inspector_children.append(new_child(inspector))
        return _inspector_children[-1]

    monkeypatch.setattr(CodeInspector, "_new_child", shared)
    monkeypatch.setattr(CodeInspector, "__exit__", lambda *_: None)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Run each test in an empty folder, and undo its changes to the import path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
