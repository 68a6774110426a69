"""The manual says what the product does."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from steeple.agents import ALGORITHMS
from steeple.spec.explain import SECTIONS, model_at
from steeple.spec.load import load_tasks

from helpers import ROOT, steeple_command, write

PAGES = {path.relative_to(ROOT).as_posix(): path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        text = (PAGES[page].parent / target if target else PAGES[page]).read_text(errors="replace")
        headings = [re.sub(r"\W+", "-", heading.lower()) for heading in re.findall(r"(?m)^#+ (.*)", text)]
        assert anchor in ("", *headings), f"{target}#{anchor}"


@pytest.mark.parametrize(
    "text", [text for page in PAGES for text in blocks(page, "yaml") if "env:" in text], ids=lambda text: text[:40]
)
def test_every_experiment_shown_loads_without_a_warning(text):
    shutil.copy(ROOT / "examples/forager.py", Path.cwd())
    assert {each.warnings for each in load_tasks(write("experiment.yaml", text), ablating=True)} == {()}


def test_the_python_examples_run():
    exec("\n".join(blocks("docs/python.md", "python")), names := {})
    assert names["result"].score.n == 3
    assert names["likelihood"] < 0


def test_the_release_example_runs_from_training_to_service():
    write("experiment.yaml", blocks("docs/releasing.md", "yaml")[0])
    for line in blocks("docs/releasing.md", "sh")[0].splitlines()[:-1]:
        done = steeple_command(*shlex.split(line, comments=True)[1:])
        assert done.returncode == 0, done.stdout + done.stderr
    assert "The controls team" in done.stdout
    exec(blocks("docs/serving.md", "python")[0], names := {})
    assert names["policy"].version == 1


def test_the_channel_example_runs():
    exec("\n".join(blocks("docs/runtime.md", "python")), names := {})
    assert names["total"] == 400


def test_every_setting_is_described():
    described = "".join(PAGES[f"docs/{name}.md"].read_text() for name in ("experiment-file", "methods"))
    for section in set(SECTIONS) - {"agent"}:
        assert [key for key in model_at((section,), {}).model_fields if f"`{key}`" not in described] == []
    for path, pages in {
        ("scenarios", "any"): ["scenarios"],
        ("ablate",): ["ablations"],
        ("release",): ["releasing", "serving", "rollouts", "monitoring"],
        ("release", "card"): ["releasing"],
        ("release", "rollout", 0): ["rollouts"],
        ("release", "monitor"): ["monitoring"],
    }.items():
        described = "".join(PAGES[f"docs/{page}.md"].read_text() for page in pages)
        assert [key for key in model_at(path, {}).model_fields if not re.search(f"`{key}[`:]", described)] == []
    for name, kind in ALGORITHMS.items():
        pages = [{"ddpg": "td3"}.get(name, name), *["a2c"] * (name == "impala")]
        described = "".join(PAGES[f"docs/algorithms{page}.md"].read_text() for page in ("", *(f"/{p}" for p in pages)))
        assert [key for key in kind.model_fields if f"`{key}`" not in described] == ["algorithm"]
