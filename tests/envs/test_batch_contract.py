"""What every implementation of `EnvBatch` must do. The expected values come from the rules of the game `Countdown`."""

import copy

import numpy as np
import pytest

from steeple.envs.batch import BatchStep
from steeple.training.checkpoint import tree_from_bytes, tree_to_bytes

from inputs.array_batch import Countdown
from inputs.batches import BATCHES, UNSAVABLE, game_seed

NUM_ENVS = 3
ALL = [0, 1, 2]


@pytest.fixture(params=BATCHES)
def name(request):
    return request.param


@pytest.fixture
def build_batch(name):
    return BATCHES[name]


@pytest.fixture
def batch(build_batch):
    with build_batch(NUM_ENVS) as batch:
        yield batch


def play_first_episodes(batch, seeds):
    """Name the cue until every episode has ended. Returns each environment's valid steps, as (frame, step's row)."""
    frames = batch.reset(ALL, seeds).copy()
    running = list(ALL)
    episodes = [[] for _ in ALL]
    while running:
        step = copy.deepcopy(batch.step(frames[:, 1].clip(0).astype(int), running))
        for index in np.flatnonzero(step.valid):
            episodes[index].append((frames[index], BatchStep(*(field[index] for field in step))))
        running = [index for index in running if not (step.terminated[index] or step.truncated[index])]
        frames = step.observation
    return episodes


def play_many_episodes(batch):
    return [
        episode for first in range(0, 45, 3) for episode in play_first_episodes(batch, [first, first + 1, first + 2])
    ]


def seed_of(episode):
    first_frame, _ = episode[0]
    return game_seed(first_frame)


def play_on(batch, num_steps):
    """Step all environments with fixed actions, reset those that end, and return a copy of every step."""
    steps = []
    for number in range(num_steps):
        step = copy.deepcopy(batch.step(np.full(NUM_ENVS, number % 3)))
        ended = np.flatnonzero(step.terminated | step.truncated).tolist()
        if ended:
            batch.reset(ended, None if batch.plays_in_waves else [number + index for index in ended])
        steps.append(step)
    return steps


def test_every_array_has_a_row_for_each_environment(batch):
    frames = batch.reset(ALL, [1, 2, 3])
    step = batch.step(np.zeros(NUM_ENVS, int))

    assert frames.shape == step.observation.shape == batch.raw_observations.shape == (NUM_ENVS, 3)
    assert step.observation.flags.writeable
    assert step.reward.dtype == np.float64
    assert {array.shape for array in (step.reward, step.terminated, step.truncated, step.valid)} == {(NUM_ENVS,)}
    assert {array.dtype for array in (step.terminated, step.truncated, step.valid)} == {np.dtype(bool)}


def test_the_valid_steps_are_an_episode_of_the_game(batch):
    for episode in play_many_episodes(batch):
        seed = seed_of(episode)
        acted_on = [frame for frame, _ in episode]
        assert len(episode) == min(2 + seed % 5, Countdown.time_limit)
        np.testing.assert_array_equal(acted_on, [Countdown.observe(age, seed) for age in range(len(episode))])
        assert [row.reward for _, row in episode] == [1] * len(episode)


def test_the_same_seeds_give_the_same_episodes_whatever_came_before(batch):
    first, second = ([seed_of(episode) for episode in play_many_episodes(batch)] for _ in range(2))

    assert first == second
    assert len(set(first)) > 5


@pytest.mark.parametrize(
    ("life", "flags"),
    [(2, (True, False)), (6, (False, True)), (5, (True, False))],
    ids=["task_ends", "time_limit", "both_at_once"],
)
def test_an_ending_has_one_flag_and_the_true_last_observation(batch, name, life, flags):
    episode = next(episode for episode in play_many_episodes(batch) if 2 + seed_of(episode) % 5 == life)
    _, last = episode[-1]

    assert (last.terminated, last.truncated) == flags
    if last.truncated or name != "gymnax-step-only":  # Its `step` hides what a termination led to.
        np.testing.assert_array_equal(last.observation, Countdown.observe(len(episode), seed_of(episode)))


def test_episodes_follow_one_another_without_a_step_lost_or_added(batch):
    frames = batch.reset(ALL, [10, 12, 14]).copy()
    ages = np.zeros(NUM_ENVS)
    num_endings = 0
    for _ in range(40):
        step = batch.step(frames[:, 1].clip(0).astype(int))
        np.testing.assert_array_equal(frames[step.valid, 0], ages[step.valid])
        np.testing.assert_array_equal(step.reward, step.valid)

        ended = np.flatnonzero(step.terminated | step.truncated).tolist()
        ages += step.valid
        ages[ended] = 0
        num_endings += len(ended)
        frames = (batch.reset(ended, None) if ended else step.observation).copy()
    assert num_endings > 10


def test_a_step_has_endings_exactly_if_a_flag_is_set(batch):
    batch.reset(ALL, [10, 12, 14])
    steps = play_on(batch, 12)

    expected = [bool((step.terminated | step.truncated).any()) for step in steps]
    assert [step.has_endings() for step in steps] == expected
    assert set(expected) == {False, True}


def test_an_invalid_row_has_no_reward_and_no_ending(batch):
    batch.reset(ALL, [14, 14, 14])
    steps = [copy.deepcopy(batch.step(np.full(NUM_ENVS, (14 + age) % 3), [1])) for age in range(2)]
    valid = np.array([step.valid for step in steps])

    assert valid[:, 1].any()
    assert not valid[:, [0, 2]].any()
    for field in ("reward", "terminated", "truncated"):
        assert not np.array([getattr(step, field) for step in steps])[~valid].any()


def test_a_reset_leaves_the_other_environments_alone(batch):
    batch.reset(ALL, [10, 12, 14])
    num_compared = 0
    for _ in range(20):
        step = copy.deepcopy(batch.step(np.zeros(NUM_ENVS, int)))
        has_ended = step.terminated | step.truncated
        if has_ended.any():
            after = batch.reset(np.flatnonzero(has_ended).tolist(), None)
            np.testing.assert_array_equal(after[~has_ended], step.observation[~has_ended])
            num_compared += np.count_nonzero(~has_ended)
    assert num_compared


def test_a_new_batch_goes_on_from_a_saved_state_as_the_old_one_does_or_says_that_it_cannot(batch, build_batch, name):
    batch.reset(ALL, [10, 12, 14])
    play_on(batch, 7)
    saved = tree_to_bytes(batch.state())

    with build_batch(NUM_ENVS) as restored:
        restored.reset(ALL, [1, 2, 3])
        lost = restored.restore(tree_from_bytes(saved))
        assert lost == (ALL if name in UNSAVABLE else [])
        if not lost:
            np.testing.assert_equal(play_on(restored, 9), play_on(batch, 9))


def test_every_reset_and_step_shows_as_progress(batch):
    markers = [batch.progress_marker()]
    batch.reset(ALL, [1, 2, 3])
    markers.append(batch.progress_marker())
    batch.step(np.zeros(NUM_ENVS, int))
    markers.append(batch.progress_marker())

    assert len(set(markers)) == 3
