"""Meshes for the quick solver, and data of any length reduced to a shape that the mesh fixes.

The solution is sampled at the nodes of a few panels and interpolated to the data. That is linear
in the samples, so a QR factorisation turns the sum of squares over a panel's data into one over
its nodes. No length of data reaches a compiled function, and a million points cost a search no
more than ten.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from fpinn.equations.problem import Problem
from fpinn.inverse.observations import Observations
from fpinn.march.memory import modes_for
from fpinn.march.mesh import Mesh
from fpinn.operators.memory import Modes
from fpinn.operators.quadrature import interpolation, radau_nodes
from fpinn.shapes import Array
from fpinn.solution import Solution

NODES = 12
_PLAIN_EDGES = np.array([0, 0.08, 0.3, 0.62, 1])
_SINGULAR_PANELS = 3  # into which a window at t0 or a break is cut
_SINGULAR_DEPTHS = 1e-15, 0.1  # the least and the greatest share of it at which those begin
_FEWEST_MODES = 56, 80  # for the plain mesh, and for any that was refined
_BINS = 8192  # the most distinct times that shape the Jacobian


def plain_mesh(problem: Problem) -> Mesh:
    """Four windows, which suit most growth curves."""
    return Mesh.repeating(problem.system.t_span, _PLAIN_EDGES)


def mesh_following(solution: Solution, least: int = 0) -> Mesh:
    """The windows of an adaptive solution, split to at least `least` of a few sizes."""
    mesh, count = Mesh.of(solution.pieces, solution.t_span[1]), len(_PLAIN_EDGES) - 1
    while count < max(least, mesh.size):
        count *= 4
    for size in range(mesh.size, count):
        # A smaller u0 or order makes the start steeper, so it gets every third new window.
        mesh = mesh.split(0 if count > 4 and size % 3 == 0 else mesh.width.argmax())
    return mesh


def quick_modes(problem: Problem, mesh: Mesh) -> Modes:
    """The modes for a mesh, or more, so that few shapes compile."""
    modes = modes_for(problem.system, NODES, mesh)
    return replace(modes, count=max(modes.count, _FEWEST_MODES[mesh.size >= len(_PLAIN_EDGES)]))


class Samples(NamedTuple):
    """Where the nodes of the panels lie on the mesh."""

    window: Int[Array, " panels"]
    log_fractions: Float[Array, "panels nodes"]  # of that window


@dataclass(frozen=True)
class Panels:
    """Stretches on which the solution is close to a polynomial in log(t - origin).

    The origin is t0 or the last break. The first panel is the single time t0, and the others are
    the mesh's windows, with the singular ones cut again as far down as the times reach.
    """

    mesh: Mesh
    window: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def covering(cls, mesh: Mesh, t: np.ndarray) -> Self:
        rows = [(0, 0.0, 0.0)]
        for window, (origin, _, start, width) in enumerate(zip(*mesh, strict=True)):
            if start:
                rows.append((window, start, start + width))
                continue
            nearest = np.min(t, where=t > origin, initial=np.inf) - origin
            depth = np.clip(nearest / width, *_SINGULAR_DEPTHS)
            cuts = depth ** np.linspace(1, 0, _SINGULAR_PANELS + 1)
            rows += [(window, low, high) for low, high in pairwise(width * cuts)]
        return cls(mesh, *map(np.array, zip(*rows, strict=True)))

    @cached_property
    def origin(self) -> np.ndarray:
        return self.mesh.origin[self.window]

    @cached_property
    def samples(self) -> Samples:
        x, own = radau_nodes(NODES), self.window[:, None]
        lags = self.low[:, None] ** (1 - x) * self.high[:, None] ** x - self.mesh.start[own]
        return Samples(self.window, np.log(np.where(lags > 0, lags / self.mesh.width[own], 1)))

    def split(self, t: np.ndarray) -> Iterator[tuple[int, slice, np.ndarray]]:
        """For sorted times: each panel that has some, their slice, and its nodes' weights."""
        ends = np.searchsorted(t, (self.origin + self.high)[:-1], side="right")
        for panel, (first, last) in enumerate(pairwise([0, *ends, len(t)])):
            if first < last:
                low, high, x = self.low[panel], self.high[panel], np.ones(last - first)
                if panel:
                    elapsed = np.maximum(t[first:last] - self.origin[panel], low)
                    x = np.log(elapsed / low) / np.log(high / low)
                yield panel, slice(first, last), interpolation(radau_nodes(NODES), x)


class Reduction:
    """The data's weighted interpolation matrix as Q R, with one small R for each panel.

    Attributes:
        factors: The R's, shape (components, panels, nodes, nodes).
    """

    def __init__(self, mesh: Mesh, data: Observations, components: int) -> None:
        self._weight, self._firsts = data.weight, _bins(data)
        squares = np.add.reduceat(data.weight**2, self._firsts)
        self._bin_weight, self._sizes = np.sqrt(squares), np.diff(self._firsts, append=len(data.t))
        t = data.t[self._firsts]
        offsets = data.weight**2 * (data.t - t.repeat(self._sizes))
        t += np.add.reduceat(offsets, self._firsts) / squares

        self.panels = panels = Panels.covering(mesh, t)
        self.factors = np.zeros((components, len(panels.window), NODES, NODES))
        self._blocks = []
        ends = np.searchsorted(data.component[self._firsts], np.arange(components + 1))
        for component, (first, last) in enumerate(pairwise(ends)):
            for panel, own, weights in panels.split(t[first:last]):
                rows = slice(first + own.start, first + own.stop)
                q, r = np.linalg.qr(self._bin_weight[rows, None] * weights)
                self.factors[component, panel, : len(r)] = r
                self._blocks.append((component, panel, rows, q))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Q' `values`, flat, followed by the length of the part that Q cannot reach."""
        binned = np.add.reduceat(self._weight * values, self._firsts) / self._bin_weight
        reduced, reached = np.zeros(self.factors.shape[:-1]), np.empty_like(binned)
        for component, panel, rows, q in self._blocks:
            reduced[component, panel, : q.shape[1]] = inside = binned[rows] @ q
            reached[rows] = q @ inside
        rest = values - self._weight * (reached / self._bin_weight).repeat(self._sizes)
        return np.append(reduced, np.linalg.norm(rest))


def _bins(data: Observations) -> np.ndarray:
    """Where the runs of points begin that share a row: equal times, and in long data close ones.

    That only coarsens the Jacobian, as the correction at an anchor takes each point's own time.
    """
    firsts = data.firsts
    if len(firsts) <= _BINS:
        return firsts
    by_time = ((data.t[firsts] - data.t.min()) / np.ptp(data.t) * _BINS).astype(int)
    by_count = np.arange(len(firsts)) * _BINS // len(firsts)
    labels = np.stack([by_time, by_count, data.component[firsts]])
    return firsts[np.diff(labels, prepend=-1).any(axis=0)]
