"""Looking for signs of hidden state in a recording of random play.

State is hidden if the past predicts what happens next clearly better than the *present* does, which is the latest
observation and action. Noise is no such sign, since nothing predicts it. What could mislead is a weak model of the
present: the last step's change predicts the next in any smooth system. So the present gets every advantage. It has
nonlinear models and the step's number, whereas the past is used linearly, and always on held-out episodes.

All errors are squared, and in units of their target's variance, so that the environment's own units do not matter.
"""

from typing import NamedTuple

import numpy as np

from steeple.envs.profile.history import summaries_of_the_past
from steeple.envs.profile.play import Recording
from steeple.envs.profile.regression import (
    nonlinear_terms,
    predict_by_neighbours,
    predict_by_network,
    predict_by_ridge,
    products,
    some_columns,
    standardize,
)
from steeple.spaces.layout import Array, SpaceLeaf

_MIN_STEPS = 400
_MAX_FEATURES = 512
_MAX_COLUMNS = 24
"""How many of the features, and of the action's columns, are remembered and predicted."""
_NUM_FOLDS = 3
_MAX_STEPS_IN_A_PIECE = 200
"""A longer episode is held out in pieces, since there may be only one."""
_STEPS_IN_A_BLOCK = 10
"""Neighbouring steps have like errors, so significance is judged by blocks of them."""
_MIN_Z_SCORE = 4.0
_MIN_DECISIVE_STEPS = 15
_DECISIVE_SHARE_OF_DOUBT = 1 / 3
_STEPS_IN_A_STRETCH = 20
_STRETCHES_FOR_EACH_CHECKED = 4
_MAX_CHECKED_STEPS = 750

_OBSERVATION_FACTOR = 3.0
"""By how much the past must divide the error. Filtering a sensor's noise could divide it by up to 2."""
_REWARD_FACTOR = 1.5
_REWARD_ALLOWANCE = 0.02
_OBSERVATION_ALLOWANCE = 0.1
_MANY_FEATURES = 10
_AMPLE_STEPS = 3000
"""With fewer steps than this, the models are worse, and their allowances grow in proportion."""


class _Evidence(NamedTuple):
    """How well one target is predicted with and without the past. The arrays have an entry for each step."""

    target: Array
    prediction: Array
    """What ridge regression makes of the present."""
    present_errors: Array
    past_errors: Array
    allowance: float
    """The error that is put down to the model, and not to hidden state. It is added to both sides."""

    @property
    def factor(self) -> float:
        """By how much the past divides the error."""
        return float((self.present_errors.mean() + self.allowance) / (self.past_errors.mean() + self.allowance))


def needs_memory(play: Recording, action_leaf: SpaceLeaf) -> bool:
    """Return whether the past predicts the next observation, or what an action earns, clearly better than the present.

    It is false for a recording that is too short, or that has too many features, to tell.
    """
    if len(play) < _MIN_STEPS or not play.times.any():
        return False
    observations = standardize(play.observations)
    actions = standardize(_action_columns(play.actions, action_leaf))
    if observations.shape[1] > _MAX_FEATURES or not actions.size:
        return False
    return _HiddenStateTest(play, observations, actions).finds_hidden_state()


def _action_columns(actions: Array, leaf: SpaceLeaf) -> Array:
    """Return actions as numbers to regress on, with categories one-hot."""
    if not leaf.choices:
        return actions
    categories, numbers = np.split(actions, [leaf.choices.size], axis=1)
    one_hot = [element[:, None] == np.unique(element)[:_MAX_FEATURES] for element in categories.T]
    return np.column_stack([*one_hot, numbers])


class _HiddenStateTest:
    """The comparison of the past with the present on one recording, given its standardised observations and actions."""

    def __init__(self, play: Recording, observations: Array, actions: Array) -> None:
        self._play = play
        self._observations = some_columns(observations, _MAX_COLUMNS)
        self._actions = some_columns(actions, _MAX_COLUMNS)
        self._times = standardize(play.times[:, None])
        self._present = np.column_stack([observations, actions, self._times])
        self._folds = np.cumsum(play.times % _MAX_STEPS_IN_A_PIECE == 0) % _NUM_FOLDS

        scarcity = max(1.0, _AMPLE_STEPS / len(play))
        # A few thousand steps fill a space of two dimensions, but no model learns one of ten from them exactly.
        difficulty = min(1.0, observations.shape[1] / _MANY_FEATURES) ** 3
        self._observation_allowance = _OBSERVATION_ALLOWANCE * scarcity * difficulty
        self._reward_allowance = _REWARD_ALLOWANCE * scarcity

    def finds_hidden_state(self) -> bool:
        """Return whether the reward or any feature of the observation shows hidden state."""
        play = self._play
        rewards = standardize(play.rewards[:, None])
        changes = some_columns(standardize(play.next_observations.astype(float) - play.observations), _MAX_COLUMNS)
        targets = np.column_stack([rewards, changes])
        predictions = predict_by_ridge(nonlinear_terms(self._present), targets, self._folds)
        reward_predictions, change_predictions = np.hsplit(predictions, [rewards.shape[1]])

        if rewards.size and self._holds_up(self._reward_evidence(rewards, reward_predictions), _REWARD_FACTOR):
            return True
        if not (changes.size and self._observations.size):
            return False
        return self._holds_up(self._observation_evidence(changes, change_predictions), _OBSERVATION_FACTOR)

    def _observation_evidence(self, changes: Array, predictions: Array) -> list[_Evidence]:
        """Return how well each summary of the past predicts the change in each feature."""
        surprises = changes - predictions
        has_past = (self._play.times > 0)[:, None]
        present_errors = surprises**2 * has_past

        candidates = []
        for summary in summaries_of_the_past(self._play, self._observations, self._actions, surprises):
            inputs = np.column_stack([self._observations, self._actions, predictions, standardize(summary)])
            past_errors = (changes - predict_by_ridge(inputs * has_past, changes * has_past, self._folds)) ** 2
            columns = zip(changes.T, predictions.T, present_errors.T, (past_errors * has_past).T, strict=True)
            candidates += [_Evidence(*feature, self._observation_allowance) for feature in columns]
        return candidates

    def _reward_evidence(self, rewards: Array, predictions: Array) -> list[_Evidence]:
        """Return how well each summary of the past predicts which action will be rewarded.

        A past that only shifts the reward of every action alike, as when pay comes late, is no reason to remember it.
        So here the present is given that part of the past too, and only the products with the action count.
        """
        surprises = rewards - predictions
        rows = self._decisive_steps(surprises)
        folds = self._folds[rows]
        present_terms = [self._observations, self._actions, self._actions**2, self._times, predictions]
        present = standardize(np.column_stack(present_terms)[rows])

        def errors_with(inputs: Array) -> Array:
            errors = surprises**2
            errors[rows] = (surprises[rows] - predict_by_ridge(inputs, surprises[rows], folds)) ** 2
            return np.asarray(errors[:, 0])

        candidates = []
        surprises_by_action = surprises * self._actions * rows[:, None]
        for summary in summaries_of_the_past(self._play, self._observations, self._actions, surprises_by_action):
            past = standardize(summary[rows])
            without_products = np.column_stack([present, past, past**2])
            present_errors = min(surprises[:, 0] ** 2, errors_with(without_products), key=np.mean)
            past_errors = errors_with(np.column_stack([without_products, products(past, self._actions[rows])]))
            candidates.append(
                _Evidence(rewards[:, 0], predictions[:, 0], present_errors, past_errors, self._reward_allowance)
            )
        return candidates

    def _decisive_steps(self, surprises: Array) -> Array:
        """Flag the steps whose reward is in doubt, such as those at a maze's junction. If none stand out, all are."""
        signs = np.column_stack([self._present, standardize(self._play.is_done[:, None])])
        doubts = predict_by_ridge(signs, np.abs(surprises), self._folds)[:, 0]
        is_decisive = doubts > _DECISIVE_SHARE_OF_DOUBT * doubts.max()

        errors = surprises[:, 0] ** 2
        have_most_error = errors[is_decisive].sum() > errors.sum() / 2
        stand_out = have_most_error and _MIN_DECISIVE_STEPS <= is_decisive.sum() <= len(errors) / 2
        return np.asarray(is_decisive | (not stand_out))

    def _holds_up(self, candidates: list[_Evidence], min_factor: float) -> bool:
        """Return whether the strongest significant evidence is strong enough, even against more flexible models."""
        strong = [each for each in candidates if each.factor >= min_factor and self._is_significant(each)]
        if not strong:
            return False
        strongest = max(strong, key=lambda evidence: evidence.factor)
        flexible_errors = strongest.present_errors * self._share_left_by_flexible_models(strongest)
        return strongest._replace(present_errors=flexible_errors).factor >= min_factor

    def _is_significant(self, evidence: _Evidence) -> bool:
        """Return whether the past helps at too many steps for chance, and not just at a few outliers."""
        blocks = np.cumsum(self._play.times % _STEPS_IN_A_BLOCK == 0) - 1
        gains = np.bincount(blocks, np.sqrt(evidence.present_errors) - np.sqrt(evidence.past_errors))
        return bool(gains.mean() > _MIN_Z_SCORE * gains.std() / np.sqrt(len(gains)))

    def _share_left_by_flexible_models(self, evidence: _Evidence) -> float:
        """Return the share of ridge regression's error that neither a network nor nearest neighbours can remove.

        They are checked on short stretches of the episodes that they learn from. Their error then stays high only if
        like observations are followed by unlike results, and not merely because an episode goes somewhere new.
        """
        stretches = np.arange(len(self._play)) // _STEPS_IN_A_STRETCH
        is_checked = stretches % max(_STRETCHES_FOR_EACH_CHECKED, len(self._play) // _MAX_CHECKED_STEPS) == 0
        known_inputs = self._present[~is_checked]
        new_inputs = self._present[is_checked]
        surprises = evidence.target - evidence.prediction

        network = predict_by_network(known_inputs, evidence.target[~is_checked], new_inputs)
        neighbours = predict_by_neighbours(known_inputs, surprises[~is_checked], new_inputs)
        ridge_error = np.mean(surprises[is_checked] ** 2)
        network_error = np.mean((evidence.target[is_checked] - network) ** 2)
        neighbours_error = np.mean((surprises[is_checked] - neighbours) ** 2)
        return float(min(ridge_error, network_error, neighbours_error) / ridge_error) if ridge_error else 0.0
