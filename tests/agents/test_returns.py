import numpy as np

from steeple.agents.returns import gae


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
