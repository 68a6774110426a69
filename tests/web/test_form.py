"""The form and the YAML stay in step, and what is wrong shows at its field."""

import re
from pathlib import Path

import pytest

from steeple.agents import ALGORITHMS
from steeple.web.draft import Draft, first_text
from steeple.web.workspace import Workspace

from browsing import site_of
from helpers import faulty, write

OWN = """\
# My notes stay.
env: CartPole-v1
agent:
  gamma: 0.98  # So does this.
  learning_rate: {tune: [1e-4, 1e-2], log: true}
  n_steps: tune
policy:
  activation: {choose: [tanh, relu]}
  width: [64, 32]
scenarios:
  noisy: {observation_noise: 0.1}
"""


def draft_of(text):
    return Draft(Workspace(Path.cwd(), None), Path("experiment.yaml").absolute(), text)


def posted(groups):
    """What a browser sends for an untouched form."""
    form = {}
    for row in (row for group in groups for row in group.rows):
        entry = row.entry
        parts = {"value": [entry.value], "low": [entry.low], "high": [entry.high]}
        parts |= {"choices": list(entry.choices) if row.options else [", ".join(entry.choices)]}
        parts |= {name: ["on"] for name in ("tuned", "log") if getattr(entry, name)}
        form |= {f"{row.key}:{name}": value for name, value in parts.items()}
    return form


def edited(text, changes):
    """None unticks."""
    groups = (draft := draft_of(text)).groups()
    form = posted(groups) | {key: value and [value] for key, value in changes.items()}
    return draft.changed({key: value or [""] for key, value in form.items() if value is not None}, groups)


@pytest.mark.parametrize("algorithm", ["ppo", "a2c", "impala", "dqn", "sac", "td3", "ddpg"])
def test_every_setting_of_the_schema_has_a_row_with_an_explanation(algorithm):
    groups = draft_of(f"env: Pendulum-v1\nagent: {algorithm}").groups()
    rows = {group.name: {row.path[-1]: row for row in group.rows} for group in groups}
    assert set(rows["agent"]) == set(ALGORITHMS[algorithm].model_fields)
    assert (rows["env"]["g"].default, rows["env"]["g"].search) == ("10.0", "range")
    assert [row.key for group in groups for row in group.rows if not 10 < len(row.help) < 200] == []


def test_an_untouched_form_changes_nothing():
    for text in (OWN, first_text("CartPole-v1")):
        assert edited(text, {}).text == text


def test_a_change_touches_only_its_own_line():
    changes = {"agent.learning_rate:high": "0.1", "agent.n_steps:tuned": None, "search.budget:value": "10m"}
    expected = OWN.replace("1e-2]", "0.1]").replace("  n_steps: tune\n", "") + "search:\n  budget: 10m\n"
    assert edited(OWN, changes).text.replace("0.0001", "1e-4") == expected


def test_ticks_and_ranges_become_the_search():
    changes = {"env.args.g:tuned": "on", "env.args.g:low": "8", "env.args.g:high": "12", "agent.gamma:value": "0.9"}
    changes |= {"policy.width:tuned": "on", "policy.width:choices": "16, [8, 8]"}
    draft = edited("env: Pendulum-v1", changes)
    assert draft.data() == {
        "env": {"id": "Pendulum-v1", "args": {"g": {"tune": [8, 12]}}},
        "agent": {"gamma": 0.9},
        "policy": {"width": {"choose": [16, [8, 8]]}},
    }
    assert draft.load("tune").settings.agent.gamma == 0.9


def test_another_algorithm_brings_its_own_search():
    agent = edited(first_text("CartPole-v1"), {"agent.algorithm:value": "dqn"}).data()["agent"]
    assert agent == {"algorithm": "dqn"} | dict.fromkeys(ALGORITHMS["dqn"].searched_by_default, "tune")


@pytest.mark.parametrize("typed", ["0.9\nseed: 7", "0.9 # more", "*alias", "a: b", "}"])
def test_what_is_typed_in_a_box_stays_one_value(typed):
    data = edited("env: CartPole-v1", {"agent.gamma:value": typed}).data()
    assert data == {"env": {"id": "CartPole-v1"}, "agent": {"gamma": typed}}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with site_of(tmp_path_factory.mktemp("work")) as site:
        yield site


def sent(site, action, text, name="pole.yaml", **form):
    write(site.folder / name, OWN)
    seen = re.search(r'name="seen" value="(\w+)"', site.ask(f"/settings/{name}").body)[1]
    return site.ask(f"/settings/{name}", {"do": action, "yaml": text, "shown": text, "seen": seen} | form)


def test_errors_appear_at_their_fields_and_nothing_is_written(site):
    reply = sent(site, "tune", OWN.replace("0.98", "7").replace("[1e-4, 1e-2]", "[1, 0.1]") + "serch: {}")
    errors = dict(re.findall(r'id="([\w.]+):error" data-message>([^<]+)', reply.body))
    assert (reply.status, set(errors)) == (400, {"agent.gamma", "agent.learning_rate"})
    assert "Did you mean 'search'?" in reply.text
    assert [path.name for path in site.folder.iterdir() if "pole" in path.name or "draft" in path.name] == ["pole.yaml"]
    assert (site.folder / "pole.yaml").read_text() == OWN


@pytest.mark.parametrize("text", ["env: [", "", "- 1", "env: 3\nagent: [1]\npolicy: x", "env: {args: 1}\ntasks: 2"])
def test_yaml_that_cannot_be_read_is_kept_in_its_box(site, text):
    reply = sent(site, "save", text)
    assert (reply.status, "to mend" in reply.body, f">\n{text}</textarea>" in reply.text) == (400, True, True)


def test_saving_and_downloading_give_the_text_and_a_change_from_elsewhere_is_not_overwritten(site):
    mine = OWN + "seed: 3\n"
    assert sent(site, "download", mine).body == mine
    assert "changed elsewhere" in sent(site, "save", mine, seen="stale").body
    assert (site.folder / "pole.yaml").read_text() == OWN
    assert sent(site, "save", mine).status == 200
    assert (site.folder / "pole.yaml").read_text() == mine


def test_an_unknown_environment_is_answered_at_its_field(site):
    assert re.search(r"env-error.*Did you mean 'CartPole-v1'", site.ask("/new", {"env": "CartPol-v1"}).text)
    assert "leads outside" in site.ask("/new", {"env": faulty("Slow")}).text
    assert "derived from gymnasium.Env" in site.ask("/new", {"name": "notes.py", "source": "x = 1"}).text
