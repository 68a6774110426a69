import importlib

from helpers import ROOT


def test_a_simulated_participants_parameters_are_recovered(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/visual_search")
    found = importlib.import_module("recover").recover("out", ["sim3"], budget=16)
    # So few trials give rough figures.
    for name, within in (("acuity", 1.15), ("error_cost", 1.6)):
        true, _, estimate, low, high = found["sim3", name]
        assert true / within < estimate < true * within
        assert low <= estimate <= high < 4 * low
