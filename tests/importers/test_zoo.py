"""Translating entries in the Zoo's format. They are written for these tests, and have each of its forms."""

from pathlib import Path

import pytest

from steeple.config.document import Document
from steeple.config.parse.yaml_text import parse_yaml
from steeple.errors import InputError
from steeple.importers.python_literals import parse_python_literal
from steeple.importers.zoo import translate_zoo


def translate_entry(algorithm, text):
    source = Document()
    source.data = parse_yaml(f"Any-v0: {{n_timesteps: 1000, {text}}}", source)
    return translate_zoo(source, algorithm, "Any-v0")


@pytest.mark.parametrize(
    ("algorithm", "text", "detail"),
    [
        ("sac", "train_freq: [1, 'episode']", "agent.train_freq counts steps, not episodes."),
        ("sac", "replay_buffer_class: HerReplayBuffer, replay_buffer_kwargs: 'dict(copy_info_dict=True)'", "copy_info"),
        ("ppo", "callback: [some.Callback]", "SB3 callbacks"),
        ("ppo", "normalize: 'dict(clip_obs=5)'", "normalize arguments"),
        ("ppo", "policy: some.Policy", "some.Policy"),
        ("ppo", "policy: CnnPolicy, use_sde: true", "agent.use_sde draws its noise"),
        ("tqc", "gamma: 0.9", "no TQC"),
    ],
)
def test_what_the_engine_lacks_is_named(algorithm, text, detail):
    translation = translate_entry(algorithm, text)
    assert translation.data["agent"]["algorithm"] == f"sb3:{algorithm.upper()}"
    (reason,) = translation.reasons_for_sb3
    assert detail in reason


def test_hindsight_and_drifting_noise_run_on_the_engine():
    text = "replay_buffer_class: HerReplayBuffer, replay_buffer_kwargs: 'dict(n_sampled_goal=2)'"
    agent = translate_entry("td3", f"{text}, noise_type: ornstein-uhlenbeck, noise_std: 0.3").data["agent"]
    assert agent == {
        "algorithm": "td3",
        "replay_buffer_class": "HerReplayBuffer",
        "replay_buffer_kwargs": {"n_sampled_goal": 2},
        "action_noise": 0.3,
        "action_noise_type": "ornstein-uhlenbeck",
    }


def test_a_reason_leaves_out_the_advice_that_is_meant_for_the_author_of_a_file():
    (reason,) = translate_entry("sac", "train_freq: [1, 'episode']").reasons_for_sb3
    assert reason.endswith("not episodes.")


@pytest.mark.parametrize(
    ("net_arch", "width", "value_width"),
    [("", 256, 1024), ("net_arch=[32]", [32], [32]), ("net_arch=dict(pi=[8], qf=[16])", [8], [16])],
)
def test_crossq_keeps_sb3s_networks_although_the_engines_are_smaller(net_arch, width, value_width):
    translation = translate_entry("crossq", f'policy_kwargs: "dict(renorm_warmup_steps=5, {net_arch})"')
    assert translation.data["agent"] == {"algorithm": "crossq", "renorm_warmup_steps": 5}
    assert translation.data["policy"] == {"width": width, "value_width": value_width, "cnn": False}


def test_the_other_keys_find_their_places():
    text = """noise_type: normal, noise_std: 0.2, optimize_memory_usage: true, policy_kwargs: "dict(n_critics=3)",
      vec_env_wrapper: a.Outer,
      env_wrapper: [{gymnasium.wrappers.time_limit.TimeLimit: {max_episode_steps: 9}}, b.Inner],
      monitor_kwargs: "dict(info_keywords=('is_success',), allow_early_resets=True)" """
    translation = translate_entry("td3", text)
    assert translation.data["agent"] == {"algorithm": "td3", "action_noise": 0.2, "n_critics": 3}
    assert [wrapper["id"] for wrapper in translation.data["env"]["wrappers"]] == ["TimeLimit", "b.Inner", "a.Outer"]
    assert translation.data["metrics"] == {"is_success": "last"}
    about_the_monitor, about_memory = translation.notes
    assert "allow_early_resets" in about_the_monitor
    assert "optimize_memory_usage" in about_memory


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("open('ran', 'w')", "python_not_literal"),
        ("dict(a=__import__('os').mkdir('ran'))", "python_not_literal"),
        ("[x for x in y]", "python_not_literal"),
        ("dict(**a)", "python_not_literal"),
        ("{[]: 1}", "python_not_literal"),
        pytest.param("(" * 500, "invalid_python", id="deep"),
    ],
)
def test_python_in_a_string_is_never_run(text, kind):
    with pytest.raises(InputError) as caught:
        parse_python_literal(text)
    assert caught.value.kind == kind
    assert not Path("ran").exists()
