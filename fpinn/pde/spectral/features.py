"""Where a PDE's data vary: elements that resolve them, with an edge at each step or kink."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fpinn.pde.definition import Definition
from fpinn.pde.domains import Box
from fpinn.pde.features import narrow_features
from fpinn.pde.spectral import refinement
from fpinn.pde.spectral.elements import THINNEST, Element, Elements, Rule, fejer
from fpinn.pde.spectral.samples import Probe, Samples, probe
from fpinn.shapes import Array, Vector

_U0_SHARE, _LOOSEST_RTOL = 0.1, 1e-3  # of the tolerance, which is taken as no looser than this
_COEFFICIENT_RTOL = 1e-4  # the grid need only see these, as its error estimate does the rest
_ROUNDING = 1e-12  # of sampled values, with that of a series through them
_NARROWEST = 2e-3  # in widths of the domain: the data alone have no element graded further
_NARROWEST_AT_A_SPIKE = 1e-5
_ZOOM_POINTS, _ZOOM_REACH = 64, 4  # in one look, which starts so many samples to either side
_STANDS_OUT = 1e-3  # of its size, by which a value between the samples must differ from theirs


class Scale(NamedTuple):
    """Which of a probe's quantities vary in space, and the error that each is allowed."""

    allowed: dict[int, float]
    of_u0: int  # how many of them, which come first

    @classmethod
    def of(cls, found: Probe, rtol: float) -> "Scale":
        allowed, initial = {}, np.prod(found.initial.shape[:2])
        for index, row in enumerate(_quantities(found)):
            least, most = row.min(), row.max()
            if not np.isfinite(most - least):
                least, most = _finite(row).min(), _finite(row).max()
            size, spread = max(-least, most), most - least
            own = (
                _U0_SHARE * min(rtol, _LOOSEST_RTOL) * size
                if index < initial
                else _COEFFICIENT_RTOL * spread
            )
            if spread > _ROUNDING * size:
                allowed[index] = max(own, _ROUNDING * size)
        return cls(allowed, sum(index < initial for index in allowed))

    def __call__(self, found: Probe) -> Array:
        rows = _quantities(found)
        return np.array([_finite(rows[index]) / own for index, own in self.allowed.items()])


def _quantities(found: Probe) -> list[Array]:
    """The sides of an interval are points, along which nothing varies."""
    points, on_a_rectangle = found.initial.shape[2:], len(found.diffusivity) > 1
    parts = found.initial, found.rhs, *[found.boundary] * on_a_rectangle
    return [row for part in parts for row in np.reshape(part, (-1, *points))]


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)


def resolving(
    definition: Definition, samples: Samples, found: Probe, scale: Scale, axis: int, steps: set
) -> Elements:
    """Better elements for one axis. The steps and kinks of u0 that it finds go into `steps`."""
    elements, counts = samples.layout[axis], samples.counts[axis]
    if not scale.allowed:
        return elements
    width = elements[-1].high - elements[0].low
    across = samples.line(1 - axis) if len(samples.layout) > 1 else np.zeros(1)

    def along_line(row: int, other: float, x: Vector) -> Vector:
        points = np.stack([x, np.full_like(x, other)][: len(samples.layout)], axis=1)
        return scale(probe(definition, samples.bounds, np.roll(points, axis, axis=1)))[row]

    def locate(element: Element, rule: Rule, point: int, line: int) -> float | None:
        row, other = divmod(line, len(across))
        around = np.r_[-1, rule.points, 1].take(
            [point - _ZOOM_REACH, point + 2 + _ZOOM_REACH], mode="clip"
        )
        place, abrupt = _zoomed(partial(along_line, row, across[other]), *element.place(around))
        on_an_edge = min(place - element.low, element.high - place) < THINNEST * width
        if on_an_edge or (not abrupt and refinement.near_an_end(point, len(rule.points))):
            narrowest = _NARROWEST if steps.isdisjoint(element[:2]) else _NARROWEST_AT_A_SPIKE
            return element.low if element.width > narrowest * width else None
        if abrupt and row < scale.of_u0:
            steps.add(place)
        return place

    runs = zip(elements, counts, refinement.by_element(scale(found), 1 + axis, counts), strict=True)
    parts = (refinement.wanted(each, fejer(count), lines, locate) for each, count, lines in runs)
    return Elements(element for part in parts for element in part)


def _zoomed(function: Callable[[Vector], Vector], low: float, high: float) -> tuple[float, bool]:
    """The roughest place of a function, and whether it is no mere bend, but a step or a kink."""
    first, resolution = high - low, 4 * np.spacing(max(abs(low), abs(high)))
    while high - low > resolution:
        x = np.linspace(low, high, _ZOOM_POINTS)
        values = function(x)
        roughness = np.abs(np.diff(values, 4))
        slope = np.median(np.abs(np.diff(values))) / (x[1] - x[0] + resolution)
        if roughness.max() <= _ROUNDING * (np.abs(values).max() + 1) + 8 * slope * resolution:
            break
        low, high = x[roughness.argmax()], x[roughness.argmax() + 4]
    return float(low + high) / 2, bool(high - low < THINNEST * first)


def resolves_u0(samples: Samples, found: Probe, scale: Scale) -> bool:
    """Whether polynomials on the sampled elements can meet u0's tolerance."""
    if not scale.of_u0:
        return True
    values = scale(found)[: scale.of_u0]
    return all(
        refinement.resolvable(fejer(count), lines)
        for axis, counts in enumerate(samples.counts)
        for count, lines in zip(
            counts, refinement.by_element(values, 1 + axis, counts), strict=True
        )
    )


def hidden(definition: Definition, samples: Samples, found: Probe) -> list[Vector]:
    """The places of bands and spikes that are narrow enough to lie between the samples."""
    if not found.may_hide:
        return []
    lines = map(samples.line, range(len(samples.layout)))
    spacing = max(np.diff(line).max() / np.ptp(line) for line in lines)
    narrow = narrow_features(definition, Box(*samples.bounds), 2 * spacing, _STANDS_OUT)
    return [*narrow.x[narrow.width < np.inf]]
