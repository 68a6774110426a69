"""A program written against a release keeps working in every later one."""

from pathlib import Path

from surface import surface

PROMISED = set(Path(__file__).with_name("surface.txt").read_text().splitlines())


def test_no_function_argument_field_command_flag_setting_default_or_route_is_gone():
    assert sorted(PROMISED - set(surface())) == [], "This would break users' programs. Keep the old form working."


def test_whatever_is_added_is_promised_too():
    assert sorted(set(surface()) - PROMISED) == [], "Run: python tests/surface.py > tests/promises/surface.txt"
