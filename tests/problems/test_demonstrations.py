"""Starting from a rule, a policy, a table or a Minari dataset."""

import re
from pathlib import Path

import numpy as np
import pytest

import steeple
from steeple import InputError
from steeple.policy.file import serialize_policy
from steeple.training.episodes.results import Evaluation
from steeple.training.seeds import SeedStream

from helpers import ON_POLICY, advance_to, everyday, load, mixed, new_run, problems, quick, trained, write
from inputs.everyday_problems import corridor_rule

pytestmark = pytest.mark.slow

CORRIDOR_STEPS = [(place, corridor_rule(place)) for place in range(40)]


def corridor(source, algorithm="ppo", **changes):
    usual = {"agent__gamma": 0.99, "agent__learning_rate": 3e-4, "train__steps": 512}
    return quick(everyday("Corridor"), algorithm, train__demonstrations=source, **(usual | changes))


def corridor_table(header="observation,action", line="{},{}"):
    return "\n".join([header, *(line.format(*step) for step in CORRIDOR_STEPS)]) + "\n"


def refusal(data):
    with pytest.raises(InputError) as caught, new_run(data) as run:
        run.start()
    return str(caught.value)


@pytest.mark.parametrize("algorithm", ON_POLICY)
def test_the_corridor_is_walked_after_a_rule_and_is_not_unlearnt(algorithm):
    changes = {"train__steps": 8192, "train__critic_warmup_steps": 2048, "evaluate__keep": "last"}
    run, score = trained(corridor(everyday("corridor_rule"), algorithm, **changes))
    assert score == 1
    assert {event.score for event in run.history if isinstance(event, Evaluation)} == {1}


def test_the_corridor_is_not_walked_without_them():
    assert trained(corridor(None, train__steps=8192))[1] == 0


def test_only_the_critic_learns_at_first():
    data = corridor(everyday("corridor_rule"), train__steps=4096, train__critic_warmup_steps=2048)
    with new_run(data) as run:
        run.start()
        clone = run.policy
        advance_to(run, 2048)
        changed = {name for name in clone.weights if not np.array_equal(clone.weights[name], run.policy.weights[name])}
        assert {name.partition(".")[0] for name in changed} == {"value"}
        advance_to(run, 2304)
        assert not np.array_equal(clone.weights["policy.0.weight"], run.policy.weights["policy.0.weight"])


def test_a_clone_of_a_rule_in_raw_units_scores_as_the_rule_does():
    data = quick(everyday("Inventory"), env__normalize=True, train__demonstrations=everyday("base_stock"))
    with new_run(data) as run:
        run.start()
        assert run.evaluate(SeedStream.TEST, 30).score == pytest.approx(-153_400, rel=0.02)
        assert run.warnings.messages == []


@pytest.mark.parametrize("changes", [{}, {"env__frame_stack": 2}, {"policy__memory": "gru"}])
def test_nested_masked_actions_are_cloned_into_any_network(changes):
    usual = {"env__action_mask": True, "env__normalize": True, "train__steps": 256, "train__demonstration_episodes": 60}
    _, score = trained(quick(mixed("Workshop"), train__demonstrations=mixed("workshop_rule"), **usual, **changes))
    assert score > 4.75


def test_a_policy_is_cloned_into_another_network():
    teacher, _ = trained(corridor(everyday("corridor_rule")))
    Path("teacher.safetensors").write_bytes(serialize_policy(teacher.policy))
    assert trained(corridor("teacher.safetensors", policy__width=32))[1] == 1


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (corridor_table(), "utf-8"),
        (corridor_table().replace("\n", "\r\n"), "utf-8-sig"),
        (corridor_table("Episode;Obs[0];Action;note", "1;{};{};fine"), "utf-8"),
        (corridor_table("obs_0\tact_0", "{}.0\t {}"), "utf-8"),
    ],
)
def test_a_table_is_read_as_people_save_it(text, encoding):
    Path("steps.csv").write_bytes(text.encode(encoding))
    assert trained(corridor("steps.csv"))[1] == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("5,4", r":7: .*action is 4, but must be a whole number from 0 to 3"),
        ("5,1.5", r":7: .*action is 1.5"),
        ("41,0", r":7: .*observation.*41"),
        ("5,", r":7: .*nothing under action"),
        ("5,left", r":7: .*left"),
    ],
)
def test_a_step_that_does_not_fit_is_refused_with_its_line(line, message):
    lines = corridor_table().splitlines()
    lines[6] = line
    write("steps.csv", "\n".join(lines))
    assert re.search(message, refusal(corridor("steps.csv")), re.DOTALL)


@pytest.mark.parametrize(
    ("header", "line", "message"),
    [
        ("observation,choice", "{},{}", "has no column action"),
        ("observation_0,action,observation_1", "{},{},0", "has the column observation_1"),
    ],
)
def test_a_table_of_other_spaces_is_refused(header, line, message):
    write("steps.csv", corridor_table(header, line))
    assert message in refusal(corridor("steps.csv"))


def test_actions_that_cannot_be_told_from_the_observation_draw_a_warning():
    actions = np.random.default_rng(0).integers(4, size=400)
    write("steps.csv", "\n".join(["observation,action", *(f"0,{action}" for action in actions)]))
    run, _ = trained(corridor("steps.csv"))
    assert any("explains only" in message for message in run.warnings.messages)


@pytest.mark.parametrize(
    ("lines", "kind"),
    [
        ("train: {demonstrations: missing.csv}", "file_not_found"),
        (f"agent: dqn\ntrain: {{demonstrations: '{everyday('corridor_rule')}'}}", "demonstrations_not_supported"),
        (f"train: {{demonstrations: '{everyday('corridor_rule').rpartition(':')[0]}'}}", "incomplete_reference"),
    ],
)
def test_a_wrong_source_is_refused_before_training(lines, kind):
    assert problems(f"env: {everyday('Corridor')}\n{lines}")["train.demonstrations"].kind == kind


def test_auto_begins_with_a_reference_if_the_reward_is_sparse():
    text = (
        f"env: {everyday('Corridor')}\nagent: auto\nevaluate: {{references: {{mine: '{everyday('corridor_rule')}'}}}}"
    )
    assert load(text).settings.train.demonstrations == everyday("corridor_rule")
    assert load(text + "\ntrain: {demonstrations: null}").settings.train.demonstrations is None


@pytest.mark.e2e
def test_check_names_the_line_too():
    write("steps.csv", corridor_table() + "3,9\n")
    with pytest.raises(InputError, match=r":42: "):
        steeple.check(corridor("steps.csv"))


@pytest.mark.e2e
def test_a_minari_dataset_is_imitated_and_one_of_another_environment_refused(monkeypatch, tmp_path):
    teacher = steeple.train(corridor(everyday("corridor_rule")), progress=False)
    steeple.export(teacher.folder, "datasets/walks-v0")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))

    for source in ("datasets/walks-v0", "minari:walks-v0"):
        assert trained(corridor(source))[1] == 1
    assert "episode 0" in refusal(quick("CartPole-v1", train__demonstrations="datasets/walks-v0"))


@pytest.mark.e2e
def test_an_edited_table_is_another_experiment():
    write("steps.csv", corridor_table())
    file = write("corridor.yaml", corridor("steps.csv"))
    steeple.train(file, out="results", progress=False)
    write("steps.csv", corridor_table() + "0,0\n")
    with pytest.raises(InputError, match=r"steps\.csv"):
        steeple.train(file, out="results", progress=False)


@pytest.mark.e2e
def test_auto_reaches_the_rule_that_it_is_compared_with_and_its_best_file_trains_again():
    data = {"env": everyday("Corridor"), "evaluate": {"references": {"mine": everyday("corridor_rule")}}}
    result = steeple.tune(data, time="25s", progress=False)
    assert result.auto.recipe == "PPO from mine"
    assert result.score.value == 1
    assert steeple.train(result.best_file, progress=False).score.value == 1


@pytest.mark.e2e
@pytest.mark.parametrize("reference", ["rules.py:order", "old.safetensors"])
def test_a_reference_that_a_trial_has_imitated_cannot_change_under_it(reference):
    def write_references(amount):
        write("rules.py", f"def order(observation):\n    return [{amount}]")
        old, _ = trained(quick(everyday("Inventory"), train__steps=256), seed=amount)
        Path("old.safetensors").write_bytes(serialize_policy(old.policy))

    file = write("stock.yaml", {"env": everyday("Inventory"), "evaluate": {"references": {"mine": reference}}})
    write_references(200)
    result = steeple.tune(file, time="15s", out="results", overrides={"runtime.workers": 2}, progress=False)
    assert result.trials[1].params["recipe"] == "PPO from mine"

    write_references(300)
    with pytest.raises(InputError, match=reference.partition(":")[0]):
        steeple.tune(file, time="15s", out="results", progress=False)
