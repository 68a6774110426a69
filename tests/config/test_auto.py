"""What `agent: auto` chooses while an experiment is loaded."""

from dataclasses import replace
from pathlib import Path

import pytest

import steeple
from steeple import InputError
from steeple.config.auto.recipes import list_recipes
from steeple.config.auto.scoring import with_scoring
from steeple.config.auto.situation import Situation
from steeple.config.document import set_at, split_key
from steeple.config.load import load_experiment, load_tasks
from steeple.config.sections.settings import Settings
from steeple.envs.config import UserCode
from steeple.search.auto.candidates import TrialFactory
from steeple.store.resume.identity import experiment_identity

from helpers import INPUTS, misleading, probe

FAST = Situation(action_kind="Box", num_features=4, horizon=200, step_seconds=1e-4, update_seconds=1e-3, seconds=600)


def settings_of(recipe):
    data = {"env": {"id": ""}}
    for key, value in recipe.values.items():
        set_at(data, split_key(key), value)
    return Settings.model_validate(data)


def first_choice(**facts):
    return settings_of(list_recipes(replace(FAST, **facts), {})[0])


def test_a_batched_simulator_gets_the_copies_that_pay_for_its_calls_and_rollouts_to_match():
    def sizes(**facts):
        settings = first_choice(step_seconds=1e-6, **facts)
        return settings.train.envs, settings.agent.n_steps, settings.agent.batch_size

    assert sizes() == (16, 128, 256)
    assert sizes(call_seconds=1.3e-4) == (64, 32, 256)
    assert sizes(call_seconds=0.01) == (4096, 32, 8192)
    assert sizes(call_seconds=0.01, seconds=60) == (1024, 16, 1024)


def test_many_copies_of_the_users_choosing_get_rollouts_that_are_long_enough_to_learn_from():
    assert settings_of(list_recipes(FAST, {"train.envs": 4096})[0]).agent.n_steps == 16


def test_slow_steps_get_replay_with_more_updates_the_slower_they_are():
    assert first_choice().agent.algorithm == "ppo"
    assert first_choice(step_seconds=0.1, action_kind="Discrete").agent.algorithm == "dqn"
    assert first_choice(step_seconds=0.01, action_kind="MultiDiscrete").agent.algorithm == "ppo"

    def updates_per_step(update_seconds):
        settings = first_choice(step_seconds=0.01, update_seconds=update_seconds)
        assert settings.agent.algorithm == "sac"
        return settings.agent.gradient_steps / (settings.agent.train_freq * settings.train.envs)

    assert [updates_per_step(seconds) for seconds in (0.001, 0.01, 0.04, 1)] == [4, 2, 0.5, 0.25]


def test_what_the_profile_finds_decides_the_first_choice_and_its_opposite_is_raced_too():
    for facts, key, value in [
        ({"needs_memory": True}, "policy.memory", "gru"),
        ({"is_reward_sparse": True}, "agent.exploration_bonus", 0.03),
    ]:
        first, *others = list_recipes(replace(FAST, **facts), {})
        assert first.values[key] == value
        assert any(recipe.defining_key == key and recipe.values[key] != value for recipe in others)
        plain, *others = list_recipes(FAST, {})
        assert plain.values.get(key) != value
        assert any(recipe.values.get(key) == value for recipe in others)


def test_an_offset_and_thumbnails_are_raced_against_whole_rewards_and_a_cnn():
    recipes = list_recipes(replace(FAST, reward_offset=7.0, num_pixels=7056, thumbnail=28), {})
    settings = {recipe.name: settings_of(recipe) for recipe in recipes}
    assert [name for name in settings if settings[name].env.reward_offset != 7] == ["PPO on whole rewards"]
    assert [name for name in settings if settings[name].policy.image_reading != (False, 28)] == ["convolutional PPO"]


@pytest.mark.parametrize("action_kind", ["Box", "Discrete", "MultiBinary", None])
@pytest.mark.parametrize(
    "facts",
    [
        {},
        {"num_pixels": 147},
        {"num_pixels": 7056, "thumbnail": 28, "uses_cnn": True},
        {"step_seconds": 5.0},
        {"explorers": 8},
        {"build_seconds": 30.0},
    ],
)
def test_every_recipe_is_valid_and_normalises(action_kind, facts):
    recipes = list_recipes(replace(FAST, action_kind=action_kind, **facts), {})
    assert len({recipe.name for recipe in recipes}) == len(recipes) > 3
    for settings in map(settings_of, recipes):
        assert settings.env.normalize is True
        assert settings.train.envs >= settings.runtime.explorers == facts.get("explorers", 0)


@pytest.mark.parametrize("step_seconds", [1e-5, 1e-4, 1e-3])
def test_the_planned_scoring_takes_under_8_percent_of_the_time(step_seconds):
    situation = replace(FAST, step_seconds=step_seconds)
    own = Settings.model_validate({"env": {"id": "CartPole-v1"}})
    values = with_scoring(list_recipes(situation, {})[0], situation, own, UserCode(Path.cwd())).values

    curve_episodes = situation.affordable_steps / values["evaluate.every"] * values["evaluate.curve_episodes"]
    episodes = curve_episodes + 6 * values["evaluate.episodes"]
    assert episodes * situation.episode_seconds < 0.08 * situation.seconds
    assert values["evaluate.episodes"] >= 10


def load(env="Match", *, searching=True, **sections):
    return load_experiment({"env": misleading(env), **sections}, searching=searching)


def trial_settings_by_recipe(experiment):
    factory = TrialFactory(experiment)
    started = []
    for number in range(2 * len(experiment.auto.recipes)):
        started.append(factory.candidate(number, started, None))
    return [(trial.params["recipe"], experiment.trial_settings(trial.params)) for trial in started]


@pytest.mark.slow
class TestLoading:
    def test_only_a_missing_agent_section_or_the_word_means_auto(self):
        assert load().is_adaptive
        assert load(agent="Auto").is_adaptive
        named = load(agent={"gamma": 0.9})
        assert named.auto is None
        assert (named.settings.agent.n_steps, named.settings.env.normalize) == (2048, False)

    def test_every_recipe_keeps_what_the_user_has_set_even_at_its_usual_default(self):
        experiment = load(agent={"algorithm": "auto", "gamma": 0.99}, policy={"width": 64}, train={"envs": 3})
        trials = trial_settings_by_recipe(experiment)
        assert {settings.agent.algorithm for _, settings in trials} == {"ppo", "dqn"}
        assert not any("sighted" in name or "wide" in name for name, _ in trials)
        for _, settings in trials:
            assert (settings.agent.gamma, settings.policy.width, settings.train.envs) == (0.99, 64, 3)
        assert experiment_identity(experiment, "tune").chosen["policy.width"] == "64"

    def test_a_marked_setting_stays_in_its_range_and_varies(self):
        experiment = load(agent={"algorithm": "auto", "n_epochs": {"tune": [2, 5]}})
        trials = trial_settings_by_recipe(experiment)
        assert {settings.agent.n_epochs for _, settings in trials} == {2, 3, 4, 5}
        assert len({name for name, _ in trials}) > 2

    def test_a_setting_of_one_algorithm_chooses_it_and_one_of_none_is_refused(self):
        assert load(agent={"algorithm": "auto", "double": False}).settings.agent.algorithm == "dqn"
        with pytest.raises(InputError) as refusal:
            load(agent={"algorithm": "auto", "clip_rho": 2})
        assert [(problem.key, problem.kind) for problem in refusal.value.problems] == [
            ("agent.clip_rho", "unknown_setting")
        ]

    def test_the_time_changes_the_choices_but_not_the_identity(self):
        short, long = (load(search={"time": time}) for time in ("2s", "10h"))
        assert short.settings.to_dict()["agent"] != long.settings.to_dict()["agent"]
        assert not experiment_identity(short, "tune").differences(experiment_identity(long, "tune"), can_extend=False)

    def test_a_budget_asks_for_the_usual_search_around_the_first_choice(self):
        experiment = load(search={"budget": 4})
        assert not experiment.is_adaptive
        assert experiment.baseline_params["agent.learning_rate"] == 1e-3
        assert experiment.settings.agent.learning_rate_schedule == "linear"

    def test_bounds_that_mean_no_limit_are_narrowed(self):
        (low,), (high,) = load("WideBounds").settings.policy.action_range
        assert -10 < low <= 0
        assert 2 <= high < 10

    def test_an_offset_is_taken_out_unless_the_search_may_change_it(self):
        def offset(wage):
            env = {"id": f"{INPUTS / 'profile_envs.py'}:Plant", "args": {"wage": wage}}
            return load_experiment({"env": env}).settings.env.reward_offset

        assert offset(1000) == pytest.approx(1000.5, abs=0.05)
        assert offset({"choose": [1000, 0], "default": 1000}) == 0

    @pytest.mark.parametrize(
        ("sections", "reading"),
        [
            ({}, (False, 16)),
            ({"search": {"time": "10h"}}, (True, None)),
            ({"policy": {"cnn_features": 32}}, (True, None)),
            ({"policy": {"cnn": False}}, (False, None)),
            ({"policy": {"thumbnail": 8}, "search": {"time": "10h"}}, (False, 8)),
        ],
    )
    def test_large_images_are_shrunk_unless_there_is_time_for_a_cnn_or_the_user_has_chosen(self, sections, reading):
        env = {"id": probe("Picture"), "args": {"shape": [64, 64, 3]}}
        assert load_experiment({"env": env, **sections}).settings.policy.image_reading == reading

    def test_an_ablation_can_put_a_cnn_in_the_place_of_the_thumbnails_that_auto_chose(self):
        env = {"id": probe("Picture"), "args": {"shape": [64, 64, 3]}}
        (experiment,) = load_tasks({"env": env, "ablate": {"changes": {"whole": {"policy.cnn": True}}}}, ablating=True)
        readings = [variant.settings.policy.image_reading for variant in experiment.variants]
        assert readings == [(False, 16), (True, None)]

    @pytest.mark.parametrize("offset", [0, 1000])
    def test_fine_tuning_keeps_the_offset_that_the_critic_has_learnt_with(self, offset, tmp_path):
        env = {"id": f"{INPUTS / 'profile_envs.py'}:Plant", "args": {"wage": 1000}}
        short = {"agent": {"n_steps": 8}, "train": {"steps": 16}, "evaluate": {"episodes": 1}}
        earlier = steeple.train({"env": env | {"reward_offset": offset}, **short}, out=tmp_path / "a", progress=False)
        train = {"steps": 16, "init_from": str(earlier.policy)}
        assert load_experiment({"env": env, "train": train}).settings.env.reward_offset == offset

        other = short | {"env": env | {"reward_offset": 1000 - offset}, "train": train}
        with pytest.raises(InputError, match="with an offset"):
            steeple.train(other, out=tmp_path / "b", progress=False)

    def test_evaluators_cannot_share_a_list_of_cases(self):
        with pytest.raises(InputError) as refusal:
            load("Playlist", agent="ppo", train={"envs": 2}, runtime={"explorers": 2, "evaluators": 2})
        assert [problem.kind for problem in refusal.value.problems] == ["episodes_cannot_be_shared"]

    def test_fine_tuning_keeps_the_policys_form_and_adds_no_bonus(self, tmp_path):
        earlier = {"env": {"id": "MountainCar-v0", "normalize": "observations"}, "agent": {"n_steps": 8}}
        earlier |= {"policy": {"width": [8, 4]}, "train": {"steps": 64}, "evaluate": {"episodes": 1}}
        policy = steeple.train(earlier, out=tmp_path, progress=False).policy

        experiment = load_experiment({"env": "MountainCar-v0", "train": {"init_from": str(policy)}})
        settings = experiment.settings
        assert experiment.auto.situation.is_reward_sparse
        assert (settings.policy.width, settings.env.normalize) == ((8, 4), "observations")
        assert settings.agent.exploration_bonus == 0
