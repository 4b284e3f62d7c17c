"""The answer to a PDE: a function of time and place, with an error estimate."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from fpinn._jax.arrays import Shape, is_traced
from fpinn.checks import broadcast_shape, real_array, whole_number
from fpinn.errors import Status
from fpinn.io.storage import PathLike
from fpinn.pde import domains
from fpinn.pde.sections import Section
from fpinn.shapes import Array, PerPoint, Points, Vector
from fpinn.solution import check_times, named_derivative, within

if TYPE_CHECKING:
    from matplotlib.animation import FuncAnimation
    from matplotlib.figure import Figure

    from fpinn.plots.field import Frames

_STATIC = {"static": True}
_PIXELS = 600, 160  # drawn along a line, and along each side of a plane
_DRAWN_TIMES, _SNAPSHOTS = 200, 4
_MOST_SNAPSHOTS, _MOST_FRAMES = 24, 1000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Solution(ABC):
    """A solution that can be evaluated anywhere in its span and domain.

    Attributes:
        domain: That of the problem.
        t_span: The first and last time.
        order: The order of the problem, or None if its kernel takes none.
        component_error: An estimate of each field's largest absolute error.
        method: The name of the method.
        kernel: The name of the kernel.
        gaps: The stretches of time that it refuses, a `(from, to)` in each row. They follow a step
            in the data, which leaves a layer too thin to resolve.
        status: A `fpinn.Status`, which tells why a traced solve failed.
    """

    domain: domains.Domain = field(metadata=_STATIC)
    t_span: tuple[Any, Any]
    order: Any
    component_error: Any
    method: str = field(metadata=_STATIC)
    kernel: str = field(default="Caputo", metadata=_STATIC)
    gaps: Float[Array, "gaps 2"] = field(default_factory=lambda: np.zeros((0, 2)))
    status: Any = Status.SOLVED

    @property
    def error(self) -> Any:
        """An estimate of the largest absolute error, over the span and the domain."""
        largest = self.component_error.max()
        return largest if is_traced(largest) else float(largest)

    @property
    def shape(self) -> Shape:
        """That of u at one point: () for one field."""
        return self.component_error.shape

    def __call__(self, t: Any, x: Any) -> jax.Array:
        """u at every time and point, with shape `t.shape + (n,)`, and a last axis for fields.

        `x` has shape (n,) on an `Interval`, and (n, dimension) elsewhere. A time or a point that
        it does not cover is a ValueError, or gives NaN where the call is traced.
        """
        t, (points, places) = self._times(t), self.domain.rows(x)
        times = t.reshape(-1)
        values = self._at_each_time(times, points)
        if is_traced(values):
            covered = self._covers(times)[:, None] & self.domain.contains(points)
            values *= jnp.where(covered, 1, jnp.nan)[..., None]
        return jnp.asarray(values.reshape(t.shape + places + self.shape))

    def at(self, t: Any, x: Any) -> jax.Array:
        """u at pairs of a time and a point, as for a table of measurements."""
        t, (points, places) = self._times(t), self.domain.rows(x)
        shape = broadcast_shape("t and the points", t.shape, places)
        times = t.reshape(-1)[np.broadcast_to(np.arange(t.size).reshape(t.shape), shape).ravel()]
        points = points[np.broadcast_to(np.arange(len(points)).reshape(places), shape).ravel()]
        values = self._at_pairs(times, points)
        if is_traced(values):
            covered = self._covers(times) & self.domain.contains(points)
            values *= jnp.where(covered, 1, jnp.nan)[:, None]
        return jnp.asarray(values.reshape(shape + self.shape))

    def times(self, count: int) -> Vector:
        """So many even times over the span. One that falls in a gap moves to the gap's end."""
        t = np.linspace(*self.t_span, num=count)
        for first, last in self.gaps:
            tidy = max(last, first + float(f"{last - first:.8g}"))  # 3.6, and not 3.599999996
            t = np.where((t >= first) & (t < last), min(tidy, self.t_span[1]), t)
        return t

    def plot(
        self,
        path: PathLike | None = None,
        *,
        times: Any = None,
        labels: Sequence[str] | None = None,
    ) -> Figure:
        """Draw each field, and write the figure to `path` if one is given.

        On a line it is a colour against place and time. On a plane it is a row of snapshots, and in
        more dimensions those are of the plane through the middle.

        Args:
            path: A file name, whose suffix sets the format.
            times: Those of the snapshots. On a line, they become curves.
            labels: A name for each field.
        """
        from fpinn.plots.field import plot_over_time, plot_snapshots

        if times is None and self.domain.dimension == 1:
            return plot_over_time(self._frames(self.times(_DRAWN_TIMES)), path, labels)
        times = self.times(_SNAPSHOTS) if times is None else np.ravel(real_array(times, "times"))
        whole_number(len(times), "The number of snapshots", 1, _MOST_SNAPSHOTS)
        return plot_snapshots(self._frames(times), path, labels)

    def animate(
        self, path: PathLike | None = None, *, frames: int = 60, labels: Sequence[str] | None = None
    ) -> FuncAnimation:
        """A film of so many frames, written to a .gif, or to an .mp4 where ffmpeg is installed."""
        from fpinn.plots.field import animate

        whole_number(frames, "frames", 2, _MOST_FRAMES)
        return animate(self._frames(self.times(frames)), path, labels)

    @abstractmethod
    def save(self, path: PathLike) -> None:
        """Store the solution as one `.npz` file, which `fpinn.load` opens."""

    def _frames(self, t: Vector) -> Frames:
        from fpinn.plots.field import Frames

        section = Section.of(self.domain, _PIXELS[self.domain.dimension > 1])
        u = np.reshape(self(t, section.x), (len(t), len(section.x), -1))
        return Frames(
            t, section.lines, section.filled(u), named_derivative(self.kernel, self.order)
        )

    @abstractmethod
    def _at_pairs(self, t: PerPoint, x: Points) -> Float[Array, "points fields"]:
        """u at as many times as points."""

    @abstractmethod
    def _at_each_time(self, t: Vector, x: Points) -> Float[Array, "times points fields"]:
        """u at all points, for each time."""

    def _times(self, t: Any) -> Array:
        t = real_array(t, "t")
        if is_traced(t, self.t_span, self.gaps):
            return t
        check_times(t, self.t_span)
        for first, last in self.gaps:
            if (early := t[(t >= first) & (t < last)]).size:
                remedy = (
                    "At t0 itself, use u0, and leave such rows out of a fit."
                    if early[0] == self.t_span[0]
                    else "For earlier times, solve or predict again over a shorter span."
                )
                raise ValueError(
                    f"t = {early[0]:g} is too soon after the step at t = {first:g}, where no grid "
                    f"meets the tolerance. Ask from t = {last:.6g} on. {remedy}"
                )
        return t

    def _covers(self, t: Vector) -> Array:
        in_a_gap = (t[:, None] >= self.gaps[:, 0]) & (t[:, None] < self.gaps[:, 1])
        return within(t, self.t_span) & ~in_a_gap.any(axis=1)

    def _stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arrays and the details that a subclass's `save` adds its own to."""
        arrays = {
            name: getattr(self, name) for name in ("t_span", "order", "component_error", "gaps")
        }
        arrays |= self.domain.tables()
        details = {"method": self.method, "kernel": self.kernel, "domain": self.domain.stored()}
        return {name: array for name, array in arrays.items() if array is not None}, details

    @staticmethod
    def _restored(arrays: Mapping[str, np.ndarray], details: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes that `_stored` kept."""
        return {
            "domain": domains.from_stored(details["domain"], arrays),
            "t_span": tuple(arrays["t_span"].tolist()),
            "order": arrays["order"][()] if "order" in arrays else None,
            "component_error": arrays["component_error"][()],
            "gaps": arrays["gaps"],
            "method": details["method"],
            "kernel": details["kernel"],
        }

    def __repr__(self) -> str:
        return (
            f"pde.Solution({self.method}, {self.domain}, t_span={self.t_span}, error={self.error})"
        )
