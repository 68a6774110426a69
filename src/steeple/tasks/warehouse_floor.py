"""The warehouse's floor: its cells, the routes between them, and its picture.

A cell is 1 m square and is named by `y * WIDTH + x`, with `y` counted from the north. A set of cells that is used at
every step is an integer with one bit for each.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

PLAN = (
    ".............",
    "r##s##s##s##r",
    "r##s##s##s##r",
    "r##s##s##s##r",
    ".............",
    "s##s##s##s##s",
    "s##s##s##s##s",
    "s##s##s##s##s",
    ".............",
    "######D######",
)
"""`#` is a shelf or wall and `D` the dock. Goods are picked at the slots `s` and at the remote slots `r`."""
WIDTH, HEIGHT = len(PLAN[0]), len(PLAN)
SENSOR_RANGE = 4
_CELL_PIXELS = 24


def _marked(marks: str) -> tuple[int, ...]:
    return tuple(cell for cell, mark in enumerate("".join(PLAN)) if mark in marks)


OPEN, USUAL_SLOTS, REMOTE_SLOTS, (DOCK,) = _marked(".srD"), _marked("s"), _marked("r"), _marked("D")
SLOTS = frozenset(USUAL_SLOTS + REMOTE_SLOTS)
AISLES = tuple((cell, cell + WIDTH, cell + 2 * WIDTH) for cell in sorted(SLOTS) if cell - WIDTH not in SLOTS)


def _exits(cell: int) -> tuple[tuple[int, int], ...]:
    x = cell % WIDTH
    around = (cell - WIDTH, cell + 1 if x < WIDTH - 1 else -1, cell + WIDTH, cell - 1 if x else -1)
    return tuple((direction, other) for direction, other in enumerate(around) if other in OPEN)


EXITS = {cell: _exits(cell) for cell in OPEN}
"""By cell, each direction that is open (north, east, south and west are 0 to 3) and the cell that it leads to."""


class Routes(NamedTuple):
    """Shortest routes to one goal, by the cell that they start from."""

    metres: dict[int, int]
    cells: dict[int, int]


@lru_cache(maxsize=1024)
def routes_to(goal: int, pallets: frozenset[int] = frozenset()) -> Routes:
    metres, cells, reached = {goal: 0}, {goal: 1 << goal}, [goal]
    for cell in reached:
        for _, other in EXITS[cell]:
            if other not in metres and other not in pallets:
                metres[other], cells[other] = metres[cell] + 1, cells[cell] | 1 << other
                reached.append(other)
    return Routes(metres, cells)


METRES = {cell: routes_to(cell).metres for cell in OPEN}
"""Between any two cells, along the empty floor."""
IN_RANGE = {
    cell: {
        other: (direction, metres + 1)
        for direction, first in EXITS[cell]
        for other, metres in METRES[first].items()
        if metres + 1 == METRES[cell][other] <= SENSOR_RANGE
    }
    for cell in OPEN
}
"""By cell, those that its sensors reach: the direction that leads to each, and the metres along the floor."""


def draw(robot: int, others: Iterable[int], pallets: Iterable[int], goal: int, charge: float) -> NDArray[np.uint8]:
    """`[height, width, 3]`, with a bar under the floor that shows `charge`, from 0 to 1."""
    size = _CELL_PIXELS
    image = np.full((HEIGHT * size + size // 2, WIDTH * size, 3), (70, 76, 88), np.uint8)
    layers = (
        (OPEN, 0, (236, 236, 230)),
        ([DOCK], 0, (250, 222, 120)),
        ([goal], 1, (110, 200, 130)),
        (pallets, 1, (140, 96, 56)),
        ([robot], 4, (30, 100, 220)),
        (others, 6, (225, 90, 50)),
    )
    for cells, margin, colour in layers:
        for cell in cells:
            top, left = cell // WIDTH * size, cell % WIDTH * size
            image[top + margin : top + size - margin, left + margin : left + size - margin] = colour
    image[HEIGHT * size :, : round(charge * WIDTH * size)] = (110, 200, 130)
    return image
