"""Images that are shrunk and flattened, by `policy.thumbnail`."""

import numpy as np
import pytest
from gymnasium import spaces

import steeple
from steeple.policy.file import read_description
from steeple.spaces.conversion import observation_leaves
from steeple.spaces.images import ImageReading
from steeple.spaces.observations import ObservationEncoder

from helpers import probe, problems, quick


def encode(space, observation, side):
    encoder = ObservationEncoder(observation_leaves(space)[0], ImageReading(cnn=False, thumbnail=side))
    raw, _ = encoder.to_rows(observation)
    (frame,) = encoder.encode(raw)
    assert len(frame) == encoder.size == len(encoder.continuous)
    return frame


def test_each_new_pixel_is_the_mean_of_its_block_whichever_side_the_channels_are_on():
    image = np.random.default_rng(0).integers(256, size=(8, 12, 3), dtype=np.uint8)
    means = image.reshape(2, 4, 3, 4, 3).mean(axis=(1, 3)) / 255

    last = encode(spaces.Box(0, 255, (8, 12, 3), np.uint8), image, side=2)
    first = encode(spaces.Box(0, 255, (3, 8, 12), np.uint8), image.transpose(2, 0, 1), side=2)
    np.testing.assert_allclose(last, means.ravel(), rtol=1e-5)
    np.testing.assert_allclose(first, means.transpose(2, 0, 1).ravel(), rtol=1e-5)


def test_every_pixel_counts_the_same_where_the_sides_do_not_divide():
    space = spaces.Box(0, 1, (7, 9, 1))
    totals = [encode(space, one_lit.reshape(7, 9, 1), side=3).sum() for one_lit in np.eye(63)]
    assert totals == pytest.approx([9 / 63] * 63)


def test_other_parts_and_small_images_stay_as_they_are():
    space = spaces.Dict(a=spaces.Box(0, 1, (16, 16, 1)), b=spaces.Discrete(2), c=spaces.Box(0, 1, (8, 8, 1)))
    frame = encode(space, {"a": np.full((16, 16, 1), 0.5), "b": 1, "c": np.ones((8, 8, 1))}, side=8)
    assert frame.tolist() == [0, 1] + [1] * 64 + [0.5] * 64


def test_a_thumbnail_beside_a_cnn_is_refused():
    assert list(problems("env: CartPole-v1\nagent: ppo\npolicy: {thumbnail: 16, cnn: true}")) == ["policy.thumbnail"]


@pytest.mark.slow
def test_a_policy_learns_from_thumbnails_and_its_file_takes_whole_images(tmp_path):
    changes = {"env__args": {"shape": [40, 30, 3], "mixed": True}, "env__normalize": True}
    # Once the policy is perfect, normalised advantages are pure noise, which may upset it again.
    experiment = quick(probe("Picture"), policy__thumbnail=3, agent__normalize_advantage=False, **changes)
    result = steeple.train(experiment, out=tmp_path, progress=False)

    assert result.score.value == steeple.evaluate(result.policy, episodes=40).scores[0].score.value == 1
    assert steeple.load_policy(result.policy).network.inputs.vector_size == 3 + 4 * 3 * 3
    assert read_description(result.policy)["format"] == 2
