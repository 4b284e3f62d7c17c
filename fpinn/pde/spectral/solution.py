"""A solution that is a Legendre series in time and along each axis."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np

from fpinn import solution
from fpinn._jax.arrays import array_module
from fpinn.io import storage
from fpinn.pde.solution import Solution
from fpinn.pde.spectral.elements import FINE, Element, Elements
from fpinn.pde.spectral.plan import Plan
from fpinn.piecewise import Piecewise
from fpinn.shapes import Array, PerPoint, Points, Vector

_LEAST_PIXELS = 30  # at each time, from which it pays to find the field there only once
_VALUES_IN_CHUNK, _FEWEST_IN_CHUNK = 2**21, 64  # which bound the working memory


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GridSolution(Solution):
    """What `Spectral` returns.

    Attributes:
        plan: The grid that met the tolerance.
        series: The coefficients in space, as a function of time.
    """

    plan: Plan = field(metadata={"static": True})
    series: solution.Solution

    @property
    def points(self) -> tuple[int, ...]:
        """How many the grid has along each axis."""
        return tuple(FINE * elements.units for elements in self.plan.layout)

    @property
    def windows(self) -> Any:
        """The number of windows into which the span was cut."""
        return self.series.windows

    def _at_pairs(self, t: PerPoint, x: Points) -> Array:
        xp, parts = array_module(self.series, t, x), []
        if xp is np and len(t) > _LEAST_PIXELS * len(times := np.unique(t)):
            values = np.empty((len(t), self.component_error.size))
            for time in times:
                values[t == time] = self._at_each_time(time[None], x[t == time])[0]
            return values
        for own, bases in self._bases(x, math.prod(self.points)):
            values = self._series(t[own])
            for basis in reversed(bases):
                values = xp.einsum("p...k,pk->p...", values, basis)
            parts.append(values)
        return xp.concatenate(parts)

    def _at_each_time(self, t: Vector, x: Points) -> Array:
        xp, series, parts = array_module(self.series, t, x), self._series(t), []
        rows = series.reshape(-1, self.points[-1])
        for _, (*others, last) in self._bases(x, max(len(rows), rows.shape[1])):
            values = xp.matmul(last, rows.T).reshape(len(last), *series.shape[:-1])
            parts.append(xp.einsum("ptfk,pk->ptf", values, *others) if others else values)
        return xp.concatenate(parts).swapaxes(0, 1)

    def _series(self, t: Vector) -> Array:
        """With shape (times, fields, *terms)."""
        xp, first = array_module(self.series, t), self.t_span[0]
        # At the very time of a step, u is still what it was before.
        on_a_step = (
            xp.nextafter(jax.lax.stop_gradient(t), np.inf)[:, None] == self.gaps[:, 0]
        ).any(1)
        t = t - on_a_step * (t > first) * 2 * np.finfo(t.dtype).eps * abs(t)
        return xp.asarray(self.series(t)).reshape(len(t), self.component_error.size, *self.points)

    def _bases(self, x: Points, values_per_point: int) -> Iterator[tuple[slice, list[Array]]]:
        """Each chunk of the points, and the terms of each axis there."""
        chunk = max(_VALUES_IN_CHUNK // values_per_point, _FEWEST_IN_CHUNK)
        for first in range(0, max(len(x), 1), chunk):
            own = slice(first, first + chunk)
            yield own, [each.basis(x[own, axis]) for axis, each in enumerate(self.plan.layout)]

    def save(self, path: storage.PathLike) -> None:
        arrays, details = self._stored()
        arrays |= self.series.pieces._asdict() | {"start_series": self.series.u0}
        storage.save(path, "grid", arrays, details | {"plan": self.plan._asdict()})

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray], details: Mapping[str, Any]) -> Self:
        """Rebuild what `save` stored."""
        common, plan = cls._restored(arrays, details), details["plan"]
        layout = tuple(Elements(Element(*each) for each in axis) for axis in plan["layout"])
        pieces = Piecewise(*(arrays[name] for name in Piecewise._fields))
        series = in_time(pieces, common["t_span"], arrays["start_series"])
        return cls(**common, plan=Plan(**plan | {"layout": layout}), series=series)


def in_time(pieces: Piecewise, t_span: tuple[Any, Any], start: Vector) -> solution.Solution:
    """Coefficients in space that begin at `start`, as the components of an ordinary solution."""
    return solution.Solution(pieces, t_span, start, None, np.zeros(()), np.zeros(0), "Spectral")
