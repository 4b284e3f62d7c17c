"""What a march needs beyond the PDE, and the sizes that a grid may have."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fpinn.pde.spectral.elements import FINE, MOST_UNITS, Element, Elements

SETTLING = 1e-3  # of the span: the time after a step for which no grid is right
ROOM = 1.15  # on what a grid seems to need, since each new size is compiled anew
MAX_VALUES = 2**16  # of all fields at all points
# Units along an axis, in one dimension and in two.
_SIZES = {1: (24, 48, 96, 192), 2: (8, 10, 12, 14, 16, 20, 24, 32, 40, 48)}

Layout = tuple[Elements, ...]


class Plan(NamedTuple):
    layout: Layout
    settling: float  # `SETTLING` if the data have a step, else 0
    tightening: float = 1.0  # the factor on the tolerance of the windows


def sizes(dimension: int) -> tuple[int, ...]:
    return _SIZES[dimension]


def padded(
    wanted: Layout, fields: int, least: Sequence[int] = (0, 0), room: float = 1
) -> Layout | None:
    """`wanted` at the next size, with at least so many units on each axis. None if too large."""
    needs = [max(room * own.units, floor) for own, floor in zip(wanted, least, strict=False)]
    totals = [next((n for n in sizes(len(wanted)) if n >= need), math.inf) for need in needs]
    if fields * math.prod(FINE * total for total in totals) > MAX_VALUES:
        return None
    return tuple(_filled(own, int(total)) for own, total in zip(wanted, totals, strict=True))


def _filled(elements: Elements, total: int) -> Elements:
    """The elements with more units, in proportion, and halved where they would have too many."""
    ends = np.round(np.cumsum([0, *(each.units for each in elements)]) * total / elements.units)
    filled = []
    for element, units in zip(elements, np.diff(ends).astype(int).tolist(), strict=True):
        parts = -(-units // MOST_UNITS)
        edges = np.linspace(element.low, element.high, parts + 1).tolist()
        filled += [Element(edges[k], edges[k + 1], (units + k) // parts) for k in range(parts)]
    return Elements(filled)
