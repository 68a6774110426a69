"""Learning, proved on environments whose answers are known. A failure names the broken mechanism."""

from dataclasses import replace

import pytest

from steeple.training.explorer import Explorer

from helpers import probe, quick, trained


def value(run, observation):
    return run.policy.value([observation])


def test_a_constant_reward_is_learnt():
    run, _ = trained(quick(probe("OneCoin")))
    assert value(run, 0) == pytest.approx(1, abs=0.05)


def test_the_value_follows_the_observation():
    run, _ = trained(quick(probe("SignedCoin")))
    assert (value(run, -1), value(run, 1)) == pytest.approx((-1, 1), abs=0.05)


@pytest.mark.parametrize("gamma", [0.3, 0.8])
def test_later_rewards_are_discounted(gamma):
    run, _ = trained(quick(probe("LateCoin"), agent__gamma=gamma))
    assert (value(run, 0), value(run, 1)) == pytest.approx((gamma, 1), abs=0.05)


PROMOTION = quick(probe("Promotion"), env__max_episode_steps=2, agent__gamma=0.8, train__steps=16384)


@pytest.mark.parametrize("normalize", [False, True])
def test_a_time_limit_bootstraps_from_the_true_last_observation(normalize):
    # 1 / (1 - 0.8) is 5. Bootstrapping from the observation after the reset would give 2.8.
    run, _ = trained(PROMOTION | {"env": PROMOTION["env"] | {"normalize": normalize}})
    assert (value(run, 0), value(run, 1)) == pytest.approx((4, 5), abs=0.2)


def test_the_time_limit_probe_fails_if_the_limit_is_taken_as_terminal(monkeypatch):
    collect = Explorer.collect

    def mistaken(*args):
        rollout, returns = collect(*args)
        flags = {"terminated": rollout.truncated, "truncated": rollout.terminated}
        return replace(rollout, **flags, final_observation=rollout.final_observation[:0]), returns

    monkeypatch.setattr(Explorer, "collect", mistaken)
    run, _ = trained(PROMOTION)
    assert value(run, 1) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    "kind", ["discrete", "multi_discrete", "grid", "multi_binary", "box", "scalar_box", "unbounded_box", "integer_box"]
)
def test_the_right_action_is_learnt_in_every_action_space(kind):
    assert trained(quick(probe("Switches"), env__args={"kind": kind}))[1] > 0.85


@pytest.mark.parametrize("kind", ["matrix", "pixels", "scalar", "multi_discrete", "multi_binary", "tuple"])
def test_every_observation_space_can_be_read(kind):
    assert trained(quick(probe("Signals"), env__args={"kind": kind}))[1] == 1


@pytest.mark.parametrize(("normalize", "solved"), [("observations", True), (False, False)])
def test_normalising_reveals_a_small_signal_on_a_large_offset(normalize, solved):
    data = quick(probe("Signals"), env__args={"kind": "far"}, env__normalize=normalize, evaluate__episodes=40)
    assert (trained(data)[1] == 1) == solved


@pytest.mark.parametrize(("frames", "solved"), [(2, True), (1, False)])
def test_stacked_frames_remember_the_cue(frames, solved):
    assert (trained(quick(probe("Recall"), env__frame_stack=frames, evaluate__episodes=40))[1] == 1) == solved


@pytest.mark.parametrize("batch_size", [100, 255, 10_000])
def test_a_batch_size_that_does_not_divide_the_rollout_learns(batch_size):
    assert trained(quick(probe("Signals"), env__args={"kind": "scalar"}, agent__batch_size=batch_size))[1] == 1
