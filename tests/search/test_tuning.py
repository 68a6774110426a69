"""A whole tuning with real training: the search, the confirmation, and the result."""

import json
import statistics

import pytest

import steeple
from steeple.stats import mean_interval, paired_difference

from helpers import awkward, faulty, quick, records

pytestmark = pytest.mark.slow
RATE = {"tune": [1e-4, 1e-3], "log": True, "default": 1e-7}
"""The baseline lies outside the range, and learns nothing."""
TRIALS = 4
CONFIRM_SEEDS = 3
EPISODES = 8


def tune(env="CartPole-v1", out=None, **changes):
    data = quick(env, **{"runtime": {"workers": 1}, "train__steps": 256} | changes)
    return steeple.tune(data, out=out, overrides={"search.method": "tpe"}, progress=False)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    return tune(
        out=tmp_path_factory.mktemp("tuned"),
        agent__learning_rate=RATE,
        agent__gamma=0.98,
        policy__activation={"choose": ["tanh", "relu"]},
        train__steps=2048,
        evaluate={"episodes": EPISODES, "actions": "sampled", "every": 1024},
        search={"budget": TRIALS, "confirm_seeds": CONFIRM_SEEDS},
    )


def test_the_users_values_are_the_first_trial_and_the_baseline_though_outside_the_range(tuned):
    assert tuned.trials[0].params == {"agent.learning_rate": 1e-7, "policy.activation": "tanh"}
    assert all(1e-4 <= trial.params["agent.learning_rate"] <= 1e-3 for trial in tuned.trials[1:])

    rates = {record["id"]: record["settings"]["agent"]["learning_rate"] for record in records(tuned.folder)}
    assert {rates[run.id] for run in tuned.baseline_runs} == {1e-7}
    assert {rates[run.id] for run in tuned.runs} == {tuned.best["agent.learning_rate"]}


def test_the_result_is_the_confirmations_and_not_the_searchs(tuned):
    winner_scores = [run.score for run in tuned.runs]
    baseline_scores = [run.score for run in tuned.baseline_runs]
    assert tuned.score == mean_interval(winner_scores)
    assert tuned.baseline == mean_interval(baseline_scores)
    assert tuned.difference == paired_difference(winner_scores, baseline_scores)
    assert [run.seed for run in tuned.runs] == [run.seed for run in tuned.baseline_runs]
    assert tuned.best == max(tuned.trials, key=lambda trial: trial.validation_score).params
    assert tuned.score.value > tuned.baseline.value
    assert tuned.score.n == CONFIRM_SEEDS


def test_no_seed_or_episode_that_chose_the_winner_is_used_to_report_it(tuned):
    run_seeds = {"search": set(), "confirm": set()}
    episode_seeds = {"validation": set(), "test": set()}
    for record in records(tuned.folder):
        run_seeds[record["purpose"]].add(record["seed"])
        for evaluation in record["evaluations"]:
            assert (record["purpose"], evaluation["stream"]) != ("search", "test")
            episode_seeds[evaluation["stream"]] |= {episode["seed"] for episode in evaluation["episodes"]}

    assert len(run_seeds["search"] | run_seeds["confirm"]) == TRIALS + CONFIRM_SEEDS
    assert len(episode_seeds["validation"] | episode_seeds["test"]) == EPISODES + CONFIRM_SEEDS * EPISODES


def test_the_policy_is_the_seed_that_validates_best_with_its_own_test_score(tuned):
    confirmations = [record for record in records(tuned.folder) if record["purpose"] == "confirm"]
    last_validation = {record["id"]: record["evaluations"][-2]["score"] for record in confirmations}
    best_run = max(tuned.runs, key=lambda run: last_validation[run.id])
    assert tuned.policy.read_bytes() == best_run.policy.read_bytes()
    assert (tuned.policy_score.value, tuned.policy_score.n) == (best_run.score, EPISODES)


def test_best_yaml_trains_the_same_policy_again(tuned):
    again = steeple.train(tuned.best_file, progress=False)
    assert again.policy.read_bytes() == tuned.policy.read_bytes()
    assert again.score.value == tuned.policy_score.value


@pytest.mark.e2e
def test_a_raised_budget_continues_a_search_and_pruning_pays_for_more_trials():
    def search(out, budget):
        return tune(
            out=out,
            agent__learning_rate=RATE,
            train__steps=1024,
            evaluate__episodes=3,
            search={"budget": budget, "confirm_seeds": 1, "startup_trials": 2, "warmup_evaluations": 1},
        )

    earlier_runs = {record["id"] for record in records(search("raised", 3).folder)}
    continued = search("raised", 6)
    unbroken = search("unbroken", 6)
    assert continued.trials == unbroken.trials
    assert continued.policy.read_bytes() == unbroken.policy.read_bytes()
    assert earlier_runs < {record["id"] for record in records(continued.folder)}

    assert len(unbroken.trials) > 6
    assert sum(trial.steps for trial in unbroken.trials) <= 6 * 1024
    assert all((trial.status == "pruned") == (trial.steps < 1024) for trial in unbroken.trials)


def test_if_the_baseline_wins_tuning_has_not_helped_and_the_baseline_is_confirmed_once():
    rate = {"tune": [1e-9, 1e-8], "default": 3e-3}
    search = {"budget": 2, "confirm_seeds": 2}
    result = tune(awkward("Match"), agent__learning_rate=rate, train__steps=1024, search=search)
    assert not result.helped
    assert result.best == {"agent.learning_rate": 3e-3}
    assert "did not help" in result.verdict
    assert len(records(result.folder)) == 2 + 2


def test_a_winner_on_a_bound_is_pointed_out_and_best_yaml_finds_the_users_file():
    result = tune(
        awkward("EndlessWage"),
        env__max_episode_steps={"tune": [1, 3], "default": 1},
        evaluate__as_searched="max_episode_steps",
        search={"budget": 3, "confirm_seeds": 2},
    )
    (hint,) = result.on_bounds
    assert hint.startswith("env.max_episode_steps = 3 ")
    assert "upper" in hint
    assert steeple.train(result.best_file, progress=False).score.value == 3


def test_if_every_trial_fails_the_search_stops_early_with_the_cause():
    changes = {"agent__learning_rate": RATE, "train__steps": 1024, "runtime": {"workers": 2}}
    with pytest.raises(steeple.RunFailed, match="the simulator gave up") as caught:
        tune(awkward("Treacherous"), env__args={"mode": "raise"}, search={"budget": 100}, **changes)
    assert 5 <= len(caught.value.result.trials) <= 6
    assert caught.value.result.score is None


def test_a_search_goes_on_when_the_baseline_diverges():
    rate = {"tune": [1e-3, 3e-3], "default": 1e6}
    search = {"budget": 2, "confirm_seeds": 2}
    result = tune(awkward("LopsidedBox"), agent__learning_rate=rate, train__steps=1024, search=search)
    assert [trial.status for trial in result.trials] == ["diverged", "finished"]
    assert result.baseline is None
    assert result.score.n == 2
    assert "your own values failed" in result.verdict


def test_several_seeds_a_trial_share_the_budget():
    result = tune(agent__learning_rate=RATE, train__seeds=2, search={"budget": 4, "confirm_seeds": 1})
    assert len(result.trials) == 2
    runs = [record for record in records(result.folder) if (record["purpose"], record["trial"]) == ("search", 1)]
    assert len(runs) == 2
    assert result.trials[1].validation_score == statistics.fmean(run["evaluations"][-1]["score"] for run in runs)


def test_a_winner_that_fails_on_more_seeds_than_the_baseline_has_not_helped():
    result = tune(
        faulty("Tempting"),
        env__args={"bold": {"choose": [False, True]}},
        evaluate__as_searched=True,
        search={"budget": 2, "confirm_seeds": 4},
    )
    assert result.difference.low > 0
    assert not result.helped
    assert "failed on 1 of 4" in result.verdict


def test_values_that_json_cannot_hold_survive_a_continued_search():
    args = {"weights": {"choose": [{1: 2}, {1: 3}], "default": {1: 2}}, "cap": {"choose": [1.0, float("inf")]}}
    for _ in range(2):
        result = tune(
            faulty("Nested"),
            out="out",
            env__args=args,
            train__steps=64,
            evaluate__as_searched=True,
            search={"budget": 2, "confirm_seeds": 1},
        )
        assert result.trials[0].params == {"env.args.weights": {1: 2}, "env.args.cap": float("inf")}
    for path in (result.folder / "result.json", *result.folder.glob("runs/*/record.json")):
        json.loads(path.read_text(), parse_constant=pytest.fail)


def test_a_search_over_algorithms_gives_each_its_own_settings():
    options = {"ppo": {"n_steps": {"choose": [8, 16]}}, "dqn": {"n_steps": 3, "train_freq": 8}}
    data = {
        "env": awkward("Match"),
        "agent": {"algorithm": {"choose": options}, "double": True},
        "train": {"steps": 256},
        "evaluate": {"episodes": 2},
        "search": {"method": "grid", "confirm_seeds": 1},
        "runtime": {"workers": 1},
    }
    result = steeple.tune(data, progress=False)
    agents = [record["settings"]["agent"] for record in records(result.folder) if record["purpose"] == "search"]
    trained = sorted((agent["algorithm"], agent["n_steps"], agent.get("double")) for agent in agents)
    assert trained == [("dqn", 3, True), ("ppo", 8, None), ("ppo", 16, None), ("ppo", 2048, None)]
