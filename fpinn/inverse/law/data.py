"""Measured trajectories, checked, and reduced to a size that does not grow with their length."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fpinn.checks import finite_array
from fpinn.inverse.clock import as_times, default_t0
from fpinn.inverse.inputs import observe
from fpinn.inverse.law.training import NODES
from fpinn.inverse.observations import Observations
from fpinn.march.mesh import GRADING, Mesh, graded_edges
from fpinn.operators.quadrature import legendre_series

MAX_TRAJECTORIES = 200
MAX_COMPONENTS = 4
MAX_PANELS = 48
_PANELS, _GRADED = 8, (5, 20)  # of the first mesh: equal ones, and the range of the graded ones
_NEAR_THE_LIMIT = 0.2
_SPARE_POINTS = 6  # beyond the initial values, for an order and a law
_ROWS_AT_ONCE = 4096
_FORM = "Give a list of pairs, [(t1, y1), (t2, y2)], with one value or one row of y for each time."


@dataclass(frozen=True)
class Trajectories:
    """Runs of one system. Each starts its memory at its own `t0`.

    Attributes:
        shape: The shape of u: () or (components,).
        low: Each component's smallest value.
        high: Its largest.
    """

    runs: list[Observations]
    t0: np.ndarray
    spans: np.ndarray
    shape: tuple[int, ...]
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def checked(cls, trajectories: Any, t0: Any) -> Self:
        """Read a user's `[(t, y), ...]`, in which a trajectory may also be `(t, y, sigma)`."""
        try:
            entries = [tuple(entry) for entry in trajectories]
        except TypeError as error:
            raise TypeError(f"trajectories cannot be read ({error}). {_FORM}") from error
        if not entries or any(len(e) not in (2, 3) or np.ndim(e[0]) != 1 for e in entries):
            raise ValueError(f"trajectories is empty, or holds something other than pairs. {_FORM}")
        shapes = {np.shape(entry[1])[1:] for entry in entries}
        if len(shapes) > 1 or len({len(entry) for entry in entries}) > 1:
            raise ValueError("All trajectories need the same components, and all or none a sigma.")
        shape = shapes.pop()
        size = int(np.prod(shape))
        if len(entries) > MAX_TRAJECTORIES or not 1 <= size <= MAX_COMPONENTS:
            raise ValueError(
                f"There are {len(entries)} trajectories of {size} components, and learn takes up "
                f"to {MAX_TRAJECTORIES} of {MAX_COMPONENTS}. Time runs along the first axis of y."
            )
        runs = [_run(index, size, *entry) for index, entry in enumerate(entries)]

        starts = finite_array([default_t0(run.t) for run in runs] if t0 is None else t0, "t0")
        if starts.shape not in ((), (len(runs),)):
            raise ValueError("t0 must be one time, or one for each trajectory.")
        starts = np.broadcast_to(starts, len(runs))
        if np.any(starts > [run.t.min() for run in runs]):
            raise ValueError(
                "A trajectory has points before t0, where the memory starts. Lower t0."
            )
        values = [np.hstack([run.y[run.component == c] for run in runs]) for c in range(size)]
        low, high = np.array([[value.min(), value.max()] for value in values]).T
        changes = [[np.ptp(run.y[run.component == c]) for run in runs] for c in range(size)]
        if np.any(np.max(changes, axis=1) <= 1e-12 * np.maximum(np.abs(low), np.abs(high))):
            raise ValueError("A component never changes, so it shows no law. Leave it out.")
        if min(map(len, values)) < (needed := len(runs) + _SPARE_POINTS):
            raise ValueError(
                f"Too few points: each component needs at least {needed} in all to give "
                "the initial values, an order and a law. Measure at more times."
            )
        return cls(runs, starts, np.array([run.t.max() for run in runs]) - starts, shape, low, high)

    def fractions(self, index: int) -> np.ndarray:
        """The times of one trajectory as fractions of its span."""
        return (self.runs[index].t - self.t0[index]) / self.spans[index]

    def first_mesh(self) -> np.ndarray:
        """Equal panels, and ones that shrink toward 0 until well before any measurement."""
        fractions = np.hstack([self.fractions(index) for index in range(len(self.runs))])
        depth = np.ceil(-np.log(_PANELS * fractions[fractions > 0].min()) / np.log(GRADING)) + 2
        return graded_edges(_PANELS, int(np.clip(depth, *_GRADED)))

    def interpolated(self, edges: np.ndarray) -> np.ndarray:
        """The data at 0 and at the nodes, with shape (trajectories, 1 + nodes, components)."""
        points = np.r_[0, Mesh.from_edges(edges).nodes(NODES)]
        curves = np.empty((len(self.runs), len(points), len(self.low)))
        for index, component in np.ndindex(len(self.runs), len(self.low)):
            chosen = self.runs[index].component == component
            known = self.fractions(index)[chosen], self.runs[index].y[chosen]
            curves[index, :, component] = np.interp(points, *known)
        return curves

    def reduced(self, edges: np.ndarray, weights: list[np.ndarray]) -> np.ndarray:
        """Triangles [R | z], where |R curve - z| is the weighted misfit of a curve to the data.

        The shape is (trajectories, components, rows, 2 + nodes).
        """
        columns = 2 + NODES * (len(edges) - 1)
        most = max(np.bincount(run.component).max() for run in self.runs)
        rows = min(-(-most // 16) * 16, columns)  # padded, so that few shapes are compiled
        triangles = np.zeros((len(self.runs), len(self.low), rows, columns))
        for index, component in np.ndindex(triangles.shape[:2]):
            run, fractions = self.runs[index], self.fractions(index)
            triangle: Any = np.zeros((0, columns))
            for part in _parts(np.flatnonzero(run.component == component)):
                block = np.c_[_sampling(edges, fractions[part]), run.y[part]]
                triangle = np.linalg.qr(np.r_[triangle, weights[index][part, None] * block], "r")
            triangles[index, component, : len(triangle)] = triangle
        return triangles

    def fitted(self, edges: np.ndarray, curves: np.ndarray) -> list[np.ndarray]:
        """The curves' value for each measurement."""
        return [
            run.pick(resampled(edges, curves[index], self.fractions(index)))
            for index, run in enumerate(self.runs)
        ]


def resampled(edges: np.ndarray, curves: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Curves (..., 1 + nodes, components) at other fractions of their spans."""
    return np.concatenate([_sampling(edges, part) @ curves for part in _parts(points)], axis=-2)


def refined(edges: np.ndarray, curves: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Halve the panels on which a curve's last Legendre coefficient is above `allowed`."""
    panels = curves[:, 1:].reshape(len(curves), -1, NODES, curves.shape[2])
    excess = (np.abs(legendre_series(panels.mT)[..., -1]) / allowed).max(axis=(0, 2))
    excess[0] = 0  # no measurement lies in the first panel
    # Each new mesh is compiled anew, so panels that are near the limit are halved too.
    chosen = np.argsort(-excess)[: min(np.sum(excess > _NEAR_THE_LIMIT), MAX_PANELS - len(excess))]
    return Mesh.from_edges(edges).split(chosen).edges if excess.max() > 1 else edges


def _run(index: int, size: int, t: Any, y: Any, sigma: Any = None) -> Observations:
    times = as_times(t)
    if times.dtype.kind != "f":
        raise TypeError("learn takes times as numbers. Convert dates to days since the start.")
    run = observe(times, y, size, None, sigma, "additive")
    if min(len(np.unique(run.t[run.component == c])) for c in range(size)) < 3:
        raise ValueError(f"Trajectory {index} needs each component at three or more times.")
    return run


def _parts(values: np.ndarray) -> list[np.ndarray]:
    return np.array_split(values, -(-len(values) // _ROWS_AT_ONCE))


def _sampling(edges: np.ndarray, points: np.ndarray) -> np.ndarray:
    at_start = points[:, None] == 0
    return np.hstack([at_start, ~at_start * Mesh.from_edges(edges).interpolation(NODES, points)])
