"""From `search.method` to the method."""

import contextlib
import sys

from steeple.envs.locate import locate
from steeple.envs.recipe import Code
from steeple.search.cube import Cube
from steeple.search.method import Method
from steeple.search.population import Population
from steeple.search.race import Race
from steeple.search.samplers import TPE, OwnSampler
from steeple.search.sequence import Grid, Random
from steeple.search.swarm import Swarm
from steeple.spec.settings import Settings

BUILT_IN: dict[str, type[Method]] = {
    "race": Race,
    "tpe": TPE,
    "random": Random,
    "pso": Swarm,
    "pbt": Population,
    "grid": Grid,
}


def new_method(settings: Settings, cube: Cube, code: Code) -> Method:
    if kind := BUILT_IN.get(settings.search.method):
        return kind(settings, cube)
    with contextlib.redirect_stdout(sys.stderr):
        return OwnSampler(settings, cube, locate(settings.search.method, code))
