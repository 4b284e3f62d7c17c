"""Elements that shrink towards the corners of a step, where a fractional solution stays singular.

Memory keeps u0 / (t^a Gamma(1 - a)) as a source for ever. Where two steps cross, that leaves a term
r^2 log r, which no single polynomial follows well (Grisvard, Elliptic Problems in Nonsmooth
Domains, 1985). A step may also be a boundary value that disagrees with u0.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from fpinn.pde.spectral.elements import FEWEST_UNITS, FINE, THINNEST, Element, Elements
from fpinn.pde.spectral.layers import FIRST_POINT

# The error there is this, times the source, times the squared distance of the first point in
# thicknesses of the layer. It is measured, with room to spare.
_ERROR = 0.7
_RATIO = 6  # of neighbouring elements
_REACH, _MOST_SHARE = 8, 0.22  # they end so many thicknesses away, or at this share of an element
_UNITS_PER_DIGIT, _MOST_UNITS = 0.13, 8  # of the rest, times the root of its width in thicknesses


class Step(NamedTuple):
    height: float  # as a share of u
    thickness: float  # of its layer, at the first time that counts


def towards_corners(
    elements: Elements, steps: dict[float, Step], order: float, rtol: float
) -> Elements:
    """The elements of one axis, graded on both sides of the steps at their edges."""
    digits, source = -np.log10(rtol), abs(special.rgamma(1 - order))
    width = elements[-1].high - elements[0].low

    def distances(element: Element, end: float) -> list[float]:
        height, thickness = steps.get(end, (0, 0))
        if source * height == 0 or thickness == np.inf:
            return []
        first_point = thickness * np.sqrt(rtol / (_ERROR * source * height))
        nearest = max(first_point * (FINE * FEWEST_UNITS) ** 2 / FIRST_POINT, THINNEST * width)
        farthest = min(_REACH * thickness, _MOST_SHARE * element.width)
        count = 1 + round(np.log(farthest / nearest) / np.log(_RATIO))
        return np.geomspace(nearest, farthest, max(count, 0)).tolist()

    def graded(element: Element) -> list[Element]:
        low, high = (distances(element, end) for end in (element.low, element.high))
        if not (low or high):
            return [element]
        edges = [element.low + own for own in (0, *low)]
        edges += [element.high - own for own in reversed((0, *high))]
        depth = element.width / min(steps[end].thickness for end in element[:2] if end in steps)
        rest = max(element.units, min(round(_UNITS_PER_DIGIT * digits * depth**0.5), _MOST_UNITS))
        units = [*rising(len(low)), rest, *reversed(rising(len(high)))]
        return [*map(Element, edges[:-1], edges[1:], units)]

    def rising(count: int) -> list[int]:
        """The units of graded elements, of which the outermost holds most of the layer."""
        outermost = max(round(digits) - 2, FEWEST_UNITS)
        return np.geomspace(outermost, FEWEST_UNITS, count).astype(int)[::-1].tolist()

    return Elements(piece for element in elements for piece in graded(element))
