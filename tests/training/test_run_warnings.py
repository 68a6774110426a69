"""Collecting a run's warnings."""

import warnings

import gymnasium as gym
import pytest

from steeple.training.run_warnings import RunWarnings, collect_warnings


def test_a_warning_is_given_once_and_a_departure_makes_the_run_inexact():
    collected = RunWarnings()
    collected.warn("first")
    collected.warn("first")
    assert collected.is_exact

    collected.mark_inexact("at step 5", kind="resumed")
    assert not collected.is_exact
    assert collected.with_kinds() == [("first", "first"), ("at step 5", "resumed")]


@pytest.mark.filterwarnings("always")
def test_pythons_warnings_from_one_line_share_a_kind_and_are_bounded():
    collected = RunWarnings()
    with collected.collect_python_warnings():
        for number in range(50):
            warnings.warn(f"number {number}", stacklevel=1)

    assert len(collected.messages) == 20
    assert len({collected.kind_of(message) for message in collected.messages}) == 1


def test_gymnasiums_colours_are_left_out():
    collected = []
    with collect_warnings(collected):
        gym.logger.warn("mind the gap")
    assert collected[0].endswith(": WARN: mind the gap")
