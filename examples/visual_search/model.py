"""A model of visual search, with a fovea and a memory that fades.

A target hides at one of eight places on a ring. Each fixation gives noisy evidence about every place, and the less the
further that is from the fovea. The agent decides where to look and when to answer. Its habits are not written here:
it learns whatever suits its `acuity` and its `error_cost`. So fitting those two to a person's behaviour asks which
eyes and which priorities would make that behaviour rational.
"""

import csv

import gymnasium as gym
import numpy as np

PLACES = 8
ANSWER, BEST, SECOND = range(3)
_STEPS_APART = np.minimum(np.arange(PLACES), PLACES - np.arange(PLACES))


class VisualSearch(gym.Env):
    """It sees how sure it is of its two likeliest places. It can name the likeliest, or look at either.

    Args:
        acuity: The sensitivity (d prime) of one fixation at the fovea. A neighbouring place gets half of it.
        error_cost: What a wrong answer costs, in fixations.
        memory: The share of the evidence that outlasts each fixation.
    """

    observation_space = gym.spaces.Box(-10, 10, (2,))
    action_space = gym.spaces.Discrete(3)

    def __init__(self, acuity: float = 2.0, error_cost: float = 30.0, memory: float = 0.95):
        self.error_cost, self.memory = error_cost, memory
        self.sensitivity = [np.roll(acuity / (1 + _STEPS_APART**2), fovea) for fovea in range(PLACES)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target, self.evidence, self.fixations = self.np_random.integers(PLACES), np.zeros(PLACES), 0
        return self.look(0), {}

    def step(self, action):
        if action != ANSWER and self.fixations < 40:
            return self.look(self.ranking[action - BEST]), -0.1, False, False, {}
        # It pays the cost that it expects, which leads to the same habits as the real one, with less noise.
        reward = -0.1 * self.error_cost * (1 - self.belief[self.ranking[0]])
        return self.seen, reward, True, False, {"correct": self.ranking[0] == self.target, "fixations": self.fixations}

    def look(self, fovea):
        d = self.sensitivity[fovea]
        glimpse = self.np_random.standard_normal(PLACES)
        glimpse[self.target] += d[self.target]
        self.evidence = self.memory * self.evidence + d * (glimpse - d / 2)
        odds = np.exp(self.evidence - self.evidence.max())
        self.belief, self.fixations = odds / odds.sum(), self.fixations + 1
        self.ranking = np.argsort(-self.belief)
        top = self.belief[self.ranking[:2]].clip(1e-4, 1 - 1e-4)
        self.seen = np.float32(np.log(top / (1 - top)) / 2)
        return self.seen


def behave(policy, env, seeds):
    """`[trials, 2]`: the fixations of each trial, and whether its answer was right."""
    trials = []
    for seed in seeds:
        observation, over = env.reset(seed=seed)[0], False
        while not over:
            observation, _, over, _, info = env.step(policy.predict(observation)[0])
        trials.append((info["fixations"], info["correct"]))
    return np.array(trials, float)


def read_trials(path, participant):
    with open(path, newline="") as file:  # noqa: PTH123
        rows = [row for row in csv.DictReader(file) if row["participant"] == participant]
    return np.array([(row["fixations"], row["correct"]) for row in rows], float)


def summary(trials):
    """The logarithm of the mean number of fixations and the log odds of a right answer, and their standard errors."""
    fixations, right = trials[:, 0], trials[:, 1].sum() + 0.5
    wrong = len(trials) + 1 - right
    errors = fixations.std() / fixations.mean() / len(trials) ** 0.5, (1 / right + 1 / wrong) ** 0.5
    return np.log([fixations.mean(), right / wrong]), np.array(errors)


def misfit(policy, env, seeds, data, participant):
    """The objective: how many standard errors lie between the model's behaviour and the participant's."""
    model, _ = summary(behave(policy, env, seeds))
    person, errors = summary(read_trials(data, participant))
    return float(np.hypot(*((model - person) / errors))), {"log_fixations": model[0], "log_odds_right": model[1]}
