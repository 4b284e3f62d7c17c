"""The first grid for a PDE, chosen from its data before any march."""

from typing import NamedTuple

import numpy as np

from fpinn.errors import SolveError
from fpinn.pde.definition import Definition
from fpinn.pde.spectral import features
from fpinn.pde.spectral.corners import Step, towards_corners
from fpinn.pde.spectral.elements import FEWEST_UNITS, THINNEST, Element, Elements
from fpinn.pde.spectral.layers import thickness_at, with_layers
from fpinn.pde.spectral.plan import ROOM, SETTLING, Layout, Plan, padded, sizes
from fpinn.pde.spectral.preconditioners import Transport
from fpinn.pde.spectral.samples import Probe, Samples
from fpinn.shapes import Array, Vector

_MISMATCH = 1e-4  # a smaller one may be the error of its finite difference
_CORNER_MISMATCH = 1e-2
_LEAST_HEIGHT = 1e-2  # of a step, as a share of u0; a kink's samples differ by less
_MOST_ROUNDS = 12
_MOST_PECLET = 15  # beyond it, the modes of diffusion are too poor a preconditioner
_SIZE_AFTER_A_STEP = 14  # units at least; the data say nothing of the layers that it will leave


class Survey(NamedTuple):
    plan: Plan
    resolves_u0: bool
    transport: Transport
    may_diffuse_backwards: bool


def survey(
    definition: Definition, low: Vector, high: Vector, rtol: float, like: Plan | None = None
) -> Survey:
    """Elements that resolve the data, with an edge at each step or kink along an axis.

    They are those of `like` if that has such edges too.
    """
    bounds = np.array([low, high])
    samples = Samples.on(_cut_at([], bounds))
    found = samples.taken(definition)
    if places := features.hidden(definition, samples, found):
        if not _affordable(layout := _cut_at(places, bounds), definition.fields):
            raise _too_fine(definition)
        samples = Samples.on(layout)
        found = samples.taken(definition)

    steps = [{float(place[axis]) for place in places} for axis in range(len(low))]
    for _ in range(_MOST_ROUNDS):
        _require_finite(found, samples)
        layout, scale = samples.layout, features.Scale.of(found, rtol)
        wanted = tuple(
            features.resolving(definition, samples, found, scale, axis, steps[axis])
            for axis in range(len(layout))
        )
        if not _affordable(wanted, definition.fields):
            break
        layout = wanted
        if [*map(len, layout)] == [*map(len, samples.layout)]:
            break
        samples = Samples.on(layout)
        found = samples.taken(definition)

    _require_agreeing_corners(definition, found)
    resolves_u0 = features.resolves_u0(samples, found, scale)
    heights = _heights(samples, found, steps)
    rough = any(steps) or not resolves_u0 or _disagrees_with_boundary(found)
    layers = _layers(definition, samples, found, steps, rough)
    plan = _plan(definition, layout, layers, rough)
    if resolves_u0 and len(layout) > 1 and all(heights):
        plan = _with_corners(definition, layout, layers, heights, rtol) or plan
    if like is not None and all(map(_has_edges_of, like.layout, layout)):
        plan = like._replace(settling=max(like.settling, plan.settling))
    backwards = bool((found.diffusivity < 0).any())
    return Survey(plan, resolves_u0, _transport(definition, found, high[0] - low[0]), backwards)


def _cut_at(places: list[Vector], bounds: np.ndarray) -> Layout:
    """The fewest elements that have these points among their corners."""
    layout = []
    for axis, (low, high) in enumerate(bounds.T.tolist()):
        edges, least = [low], THINNEST**1.25 * (high - low)
        for edge in sorted(float(place[axis]) for place in places):
            edges += [edge] * (edges[-1] + least < edge < high - least)
        pairs = zip(edges, [*edges[1:], high], strict=True)
        layout.append(Elements(Element(first, last, FEWEST_UNITS) for first, last in pairs))
    return tuple(layout)


def _shares(values: Array, found: Probe) -> Array:
    """The largest of `values`, whose first axis is the fields', as a share of the field's u0."""
    size = np.abs(found.initial[0]).reshape(len(values), -1).max(axis=1)
    largest = np.abs(values).reshape(len(values), -1).max(axis=1)
    return (largest / np.maximum(size, np.maximum(largest, np.finfo(size.dtype).tiny))).max()


def _disagrees_with_boundary(found: Probe) -> bool:
    return bool(_shares(found.mismatch.swapaxes(0, 1), found) > _MISMATCH)


def _heights(samples: Samples, found: Probe, steps: list[set[float]]) -> list[dict[float, float]]:
    """For each axis, by what share u0 jumps at its steps, and at its sides. Kinks are left out."""
    heights = []
    for axis, (places, ends) in enumerate(zip(steps, samples.bounds.T.tolist(), strict=True)):
        changes, line = np.diff(found.initial[0], axis=1 + axis), samples.line(axis)
        jumps = {
            place: changes.take(np.searchsorted(line[1:-1], place), 1 + axis) for place in places
        }
        jumps |= dict(zip(ends, found.mismatch[2 * axis :], strict=False))
        shares = {place: _shares(jump, found) for place, jump in jumps.items()}
        heights.append({place: own for place, own in shares.items() if own > _LEAST_HEIGHT})
    return heights


def _layers(
    definition: Definition, samples: Samples, found: Probe, steps: list[set[float]], rough: bool
) -> list[dict[float, float]]:
    """For each axis, the thickness at each place where a layer may start."""
    in_time, layers = definition.in_time, []
    gain = ((SETTLING if rough else 1) * np.ptp(in_time.t_span)) ** in_time.order
    for axis, ends in enumerate(samples.bounds.T.tolist()):
        has_walls = rough or definition.sides[2 * axis] is not None
        spreads = np.moveaxis(np.moveaxis(found.diffusivity[axis], 0, -1) * gain, axis, 0)
        layers.append(thickness_at([*steps[axis], *ends * has_walls], samples.line(axis), spreads))
    return layers


def _plan(
    definition: Definition, layout: Layout, layers: list[dict[float, float]], rough: bool
) -> Plan:
    """`layout` with its layers, at one of the sizes."""
    fields, dimension = definition.fields, len(layout)
    least = max(sizes(dimension)[0], _SIZE_AFTER_A_STEP * rough)
    graded = tuple(with_layers(*pair, least) for pair in zip(layout, layers, strict=True))
    fitted = padded(graded, fields, [least] * dimension, ROOM) or padded(graded, fields)
    fitted = fitted or (None if rough else padded(layout, fields))
    if fitted is None:
        raise _too_fine(definition)
    return Plan(fitted, SETTLING if rough else 0.0)


def _with_corners(
    definition: Definition,
    layout: Layout,
    layers: list[dict[float, float]],
    heights: list[dict[float, float]],
    rtol: float,
) -> Plan | None:
    """A plan for steps that cross, if they need one and it is not too large."""
    graded, order = [], float(definition.in_time.order.min())
    for elements, thickness, own in zip(layout, layers, heights, strict=True):
        steps = {place: Step(height, thickness[place]) for place, height in own.items()}
        graded.append(towards_corners(elements, steps, order, rtol))
    if [*layout] == graded or not padded(tuple(graded), definition.fields):
        return None
    return _plan(definition, tuple(graded), layers, rough=True)


def _too_fine(definition: Definition) -> SolveError:
    return SolveError(
        "The layers that the data's steps leave are too thin, or too many, for the largest grid. "
        "Smooth the steps, lengthen t_span, or pose the problem on a smaller domain.",
        float(definition.in_time.t_span[0]),
    )


def _transport(definition: Definition, found: Probe, width: float) -> Transport:
    diffusivity = found.diffusivity.reshape(*found.diffusivity.shape[:2], -1)
    if len(diffusivity) == 1 and "grad" in definition.reads:
        # Peclet's number, over the length that diffusion covers in the span.
        spreading, in_time = diffusivity[0].clip(0).mean(axis=1), definition.in_time
        length = np.sqrt(spreading * np.ptp(in_time.t_span) ** in_time.order).clip(max=width)
        speed = np.nan_to_num(found.drift, posinf=0).mean(axis=1)
        outruns = (speed > 0) & (speed * length >= _MOST_PECLET * spreading)
        if outruns.any() or not spreading.any():
            return Transport.DRIFT
    if found.varies.any() or np.ptp(diffusivity, axis=-1).any():
        return Transport.UNEVEN_DIFFUSION
    return Transport.EVEN_DIFFUSION


def _has_edges_of(elements: Elements, wanted: Elements) -> bool:
    edges, own = (np.array([element.low for element in each]) for each in (elements, wanted))
    slack = THINNEST * (wanted[-1].high - wanted[0].low)
    return bool((np.abs(edges[:, None] - own).min(axis=0) <= slack).all())


def _affordable(layout: Layout, fields: int) -> bool:
    """Whether it leaves the march room to refine."""
    most = sizes(len(layout))[-1] // 2
    return all(elements.units <= most for elements in layout) and bool(padded(layout, fields))


def _require_finite(found: Probe, samples: Samples) -> None:
    if not np.isfinite(found.initial).all():
        index = np.argwhere(~np.isfinite(found.initial))[0, 2:]
        x = np.squeeze([samples.line(axis)[at] for axis, at in enumerate(index)])
        raise ValueError(f"The initial values are NaN or infinite near x = {x}. Give finite ones.")


def _require_agreeing_corners(definition: Definition, found: Probe) -> None:
    """u has no value at a corner where it is held at two."""
    sides = definition.sides
    if len(sides) < 4 or any(side is None for side in sides):
        return
    for i, j in np.ndindex(2, 2):
        first, second = sides[i], sides[2 + j]
        assert first is not None and second is not None
        for field in np.flatnonzero((first.b == 0) & (second.b == 0)):
            one = found.boundary[i, :, field, -i] / first.a[field]
            other = found.boundary[2 + j, :, field, :, -j] / second.a[field]
            size = max(np.abs(one).max(), np.abs(other).max())
            if (np.abs(one[:, -j] - other[:, -i]) > _CORNER_MISMATCH * size).any():
                raise SolveError(
                    f"The {('left', 'right')[i]} and the {('bottom', 'top')[j]} side hold u at "
                    "different values where they meet, so no grid is right near that corner. "
                    "Taper one side's value towards the corner.",
                    float(definition.in_time.t_span[0]),
                )
