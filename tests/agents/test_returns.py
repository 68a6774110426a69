import numpy as np

from steeple.agents.returns import gae, vtrace


def advantages(ending, lam):
    reward, value, next_value = np.array([[1.0, 10], [2, 4], [8, 6]])[..., None]
    flag, never = np.array([[True], [False]]), np.zeros((2, 1), bool)
    flags = {"terminated": (flag, never), "truncated": (never, flag), None: (never, never)}[ending]
    return gae(reward, value, next_value, *flags, gamma=0.5, lam=lam)[:, 0].tolist()


def test_lambda_zero_gives_the_td_errors():
    assert advantages(None, 0) == [1 + 4 - 2, 10 + 3 - 4]


def test_later_errors_are_discounted_by_gamma_and_lambda():
    assert advantages(None, 0.5) == [3 + 0.25 * 9, 9]


def test_a_time_limit_bootstraps_but_takes_nothing_from_the_next_episode():
    assert advantages("truncated", 1) == [3, 9]


def test_termination_does_neither():
    assert advantages("terminated", 1) == [1 - 2, 9]


def traced(ratio, truncated=False, lam=1.0, clip_rho=1.0):
    reward, value, next_value, ratio = np.array([[1.0, 10], [2, 4], [4, 6], ratio])[..., None]
    ends = np.zeros((2, 1), bool), np.array([[truncated], [False]])
    return [part[:, 0].tolist() for part in vtrace(reward, value, next_value, *ends, ratio, 0.5, lam, clip_rho, 1.0)]


def test_vtrace_on_policy_is_the_n_step_return():
    assert traced([1, 1]) == [[1 + 0.5 * (10 + 3), 10 + 3], [7.5 - 2, 13 - 4]]


def test_vtrace_weighs_errors_by_the_clipped_ratios():
    # The TD errors are 1 and 9. The last target is 4 + 0.25 * 9, and the first 2 + 0.5 * 1 + 0.5 * 0.5 * 2.25.
    assert traced([0.5, 0.25]) == [[3.0625, 6.25], [0.5 * (1 + 0.5 * 6.25 - 2), 0.25 * 9]]
    assert traced([7, 7]) == traced([1, 1])
    # A looser clip_rho raises each error's own weight, but not how far it is carried back.
    assert traced([7, 7], clip_rho=2)[0] == [2 + 2 * 1 + 0.5 * 18, 4 + 2 * 9]


def test_vtrace_stops_at_an_episodes_end_and_at_lambda_zero():
    assert traced([1, 1], truncated=True) == [[3, 13], [1, 9]]
    assert traced([1, 1], lam=0)[0] == [3, 13]
