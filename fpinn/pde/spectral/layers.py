"""Points within the thin layers that diffusion makes at a boundary or a step.

A grid would not notice a layer that ends before its first point, as all its points would agree.
"""

import numpy as np

from fpinn.pde.spectral import refinement
from fpinn.pde.spectral.elements import FINE, THINNEST, Element, Elements
from fpinn.shapes import Array, Vector

_SEEN = 0.3  # of a layer's thickness, within which the first point must lie
FIRST_POINT = 1.45  # over the square of their number: Gauss's, in widths from the end
_MOST_PADDING = 4  # that an element is counted on to get


def thickness_at(places: list[float], line: Vector, spreads: Array) -> dict[float, float]:
    """That of the thinnest layer at each place, given its squares with a first axis for `line`."""
    thinnest = np.where(spreads > 0, spreads, np.inf).reshape(len(line), -1).min(axis=1) ** 0.5
    return {place: thinnest[np.abs(line - place).argmin()] for place in places}


def with_layers(elements: Elements, layers: dict[float, float], least_units: int) -> Elements:
    """The elements of one axis, graded towards the edges where a layer would pass unseen.

    `layers` has the thickness at each edge where one may start, and the axis will be padded to
    `least_units`.
    """
    width = elements[-1].high - elements[0].low
    reach = {place: _SEEN * max(own, THINNEST * width) for place, own in layers.items()}

    def graded(element: Element, padding: float) -> list[Element]:
        first = element.width * FIRST_POINT / (padding * FINE * element.units) ** 2
        at_low, at_high = (first > reach.get(end, np.inf) for end in element[:2])
        if not (at_low or at_high):
            return [element]
        parts = refinement.graded(element, at_low, at_high)
        return [piece for part in parts for piece in graded(part, 1)]

    padding = np.clip(least_units / elements.units, 1, _MOST_PADDING)
    return Elements(piece for element in elements for piece in graded(element, padding))
