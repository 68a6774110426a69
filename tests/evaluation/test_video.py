"""Recording videos, after a training and with `steeple watch`, and which code a lone policy file may run for that."""

import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import steeple
from steeple.evaluation.policies import video

from helpers import awkward, command_here, problems, quick, records, write

pytestmark = pytest.mark.slow

LAMP = """
import gymnasium as gym
import numpy as np


class Lamp(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}
    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, red=0, render_mode=None, broken=False, caps=None):
        self.red = min(red, caps[1]) if caps else red
        self.broken = broken

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return 0, 1.0, self.t == 3, False, {}

    def render(self):
        return None if self.broken else np.full((7, 9, 3), (self.red, 0, 80 * self.t), np.uint8)
"""


def read_video(path):
    """The frames, and how many there are in a second."""
    with av.open(str(path)) as file:
        frames = [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
        return frames, file.streams.video[0].average_rate


def train_lamp(folder, **env_args):
    write(folder / "lamp.py", LAMP)
    experiment = quick(
        "lamp.py:Lamp", env__folder=str(folder), env__args=env_args, train__steps=256, evaluate__save_videos=True
    )
    return steeple.train(experiment, out=folder / "results", progress=False)


def refusal_to_watch(policy, **options):
    with pytest.raises(steeple.InputError) as caught:
        steeple.watch(policy, **options)
    return caught.value


@pytest.fixture(scope="module")
def red_lamp(tmp_path_factory):
    """JSON can hold neither the key nor the value of its `caps`."""
    return train_lamp(tmp_path_factory.mktemp("lamp"), red=200, caps={1: float("inf")})


@pytest.mark.e2e
def test_a_policy_is_recorded_on_its_test_episodes_with_no_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    trained = steeple.train(quick("CartPole-v1", train__steps=256, evaluate__actions="sampled"), progress=False)
    (record,) = records(trained.folder)
    tested = record["evaluations"][-1]["episodes"][:2]
    shutil.copy(trained.policy, "alone.safetensors")

    done = command_here("watch", "alone.safetensors", "--episodes", 2, "--actions", "sampled", "--json")
    shown = json.loads(done.stdout)["episodes"]
    assert [episode["seed"] for episode in shown] == [episode["seed"] for episode in tested]
    assert [episode["return"] for episode in shown] == [episode["score"] for episode in tested]
    assert steeple.watch(trained.policy, episodes=1, out="as-tested.mp4").episodes == shown[:1]

    frames, frame_rate = read_video("video.mp4")
    assert len(frames) == sum(episode["length"] + 1 for episode in tested)
    assert (frames[0].shape, frame_rate) == ((400, 600, 3), 50)
    assert np.abs(frames[0].astype(int) - frames[5]).max() > 100

    assert refusal_to_watch("alone.safetensors", env="Acrobot-v1").kind == "policy_space_mismatch"


def test_it_is_recorded_with_its_own_arguments_as_mp4_or_gif(red_lamp):
    frames, frame_rate = read_video(red_lamp.video)
    assert (len(frames), frame_rate) == (3 * 4, 5)
    first_colours = np.array([frame[0, 0] for frame in frames[:4]])
    assert first_colours == pytest.approx(np.array([(200, 0, 80 * step) for step in range(4)]), abs=5)

    gif = Image.open(steeple.watch(red_lamp.folder, out="lamp.GIF", episodes=1).video)
    assert (gif.n_frames, gif.info["duration"], gif.size) == (4, 200, (9 * 34, 7 * 34))
    assert gif.convert("RGB").getpixel((0, 0)) == (200, 0, 0)


def test_a_policy_file_by_itself_imports_nothing(red_lamp):
    shutil.copy(red_lamp.policy, "alone.safetensors")
    write("lamp.py", LAMP)

    refusal = refusal_to_watch("alone.safetensors")
    assert refusal.kind == "untrusted_code"
    assert "lamp.py:Lamp" in refusal.cause

    frames, _ = read_video(steeple.watch("alone.safetensors", env="lamp.py:Lamp").video)
    assert frames[0][0, 0, 0] > 190


def test_naming_the_environment_does_not_let_it_run_its_wrappers():
    write("extra.py", "import gymnasium\n\nclass Mine(gymnasium.Wrapper):\n    pass\n")
    experiment = quick("CartPole-v1", env__wrappers=["extra:Mine"], train__steps=256)
    shutil.copy(steeple.train(experiment, progress=False).policy, "alone.safetensors")

    refusal = refusal_to_watch("alone.safetensors", env="CartPole-v1")
    assert refusal.kind == "untrusted_code"
    assert "extra:Mine" in refusal.cause

    assert steeple.watch("alone.safetensors", env=write("mine.yaml", experiment), episodes=1).frames > 5


@pytest.mark.e2e
def test_a_zip_of_the_users_is_recorded_with_its_frames_stacked_or_is_refused(monkeypatch):
    from stable_baselines3 import A2C
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    A2C("MlpPolicy", VecFrameStack(make_vec_env("CartPole-v1"), 3)).save("mine.zip")
    assert steeple.watch("sb3:mine.zip", env="CartPole-v1", episodes=1).frames > 5

    # Another child would take seconds to import PyTorch, which this process already has.
    monkeypatch.setattr(video, "_call_in_rendering_child", lambda function, *args, timeout: function(*args))
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    assert refusal_to_watch("sb3:mine.zip", env="Pendulum-v1").kind == "policy_space_mismatch"


def test_a_video_that_fails_costs_nothing_else():
    result = train_lamp(Path.cwd(), broken=True)

    assert (result.video, result.score.value) == (None, 3)
    assert "lamp.py:Lamp cannot draw itself" in result.warnings[-1]
    assert not list(result.folder.glob("*video*"))


def test_an_environment_that_cannot_draw_is_refused_before_it_is_trained_on():
    text = f"env: '{awkward('Bribe')}'\nevaluate: {{save_videos: true}}"
    assert "render_mode" in problems(text)["evaluate.save_videos"].message


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"out": "a.avi"}, "bad_video_format"),
        ({"episodes": 0}, "bad_episode_option"),
        ({"actions": "best"}, "bad_actions_option"),
        ({}, "policy_not_found"),
    ],
)
def test_bad_arguments_are_refused_and_write_nothing(options, kind):
    assert refusal_to_watch("gone.safetensors", **options).kind == kind
    assert not list(Path.cwd().iterdir())
