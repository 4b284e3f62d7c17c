"""The answer to a problem: a function of time with an error estimate."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from fpinn._jax.arrays import array_module, extremes, is_traced
from fpinn._jax.chunks import map_rows
from fpinn.checks import real_array
from fpinn.errors import OutsideSpanError, Status
from fpinn.io import storage
from fpinn.operators.quadrature import legendre_series, radau_nodes
from fpinn.piecewise import Piecewise
from fpinn.shapes import Array, Span, Vector

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEW_TIMES, _FEW_VALUES = 2**10, 2**17  # NumPy is about as quick on fewer, and compiles nothing
_VALUES_IN_CHUNK, _FEWEST_IN_CHUNK = 2**15, 64  # the former fit in the cache
# A polyline starts with points all over the span and in every window, and halves the steps that
# sag by more than a fraction of a pixel. The limits stop it at a jump, and in a huge system.
_EVEN_POINTS, _POINTS_IN_WINDOW, _PIXEL = 300, 8, 3e-4
_MOST_HALVINGS, _MOST_DRAWN = 10, 2_000_000
_ARRAYS = (
    "t_span",
    "u0",
    "order",
    "component_error",
    "history",
    "jump",
    "event_time",
    "status",
    "drifts_after",
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """A solution that can be evaluated anywhere in its span, without the right-hand side.

    Attributes:
        t_span: The first and last time.
        u0: The value at the first time.
        order: The order of the problem, or None if its kernel takes none.
        component_error: An estimate of each component's largest absolute error, shaped like `u0`.
        history: The loss at each training step, window after window.
        method: The name of the method.
        weights: The trained weights of a neural method, as named arrays.
        kernel: The name of the kernel.
        jump: How far a kernel that is not singular moves u from `u0` just after t0.
        event_time: When the event ended the solve. If it did not: None, or NaN if traced.
        status: A `fpinn.Status`, which tells why a traced solve failed.
        reached: The time up to which a traced, adaptive solve got.
        drifts_after: `trusted_until` under local error control, and else None.
    """

    pieces: Piecewise
    t_span: tuple[Any, Any]
    u0: Any
    order: Any
    component_error: Any
    history: Any
    method: str = field(metadata={"static": True})
    weights: Mapping[str, Any] = field(default_factory=dict)
    kernel: str = field(default="Caputo", metadata={"static": True})
    jump: Any = 0.0
    event_time: Any = None
    status: Any = Status.SOLVED
    reached: Any = None
    drifts_after: Any = None

    stored_as: ClassVar[str] = "solution"

    @classmethod
    def tabulated(
        cls, function: Callable[[np.ndarray], Any], offsets: np.ndarray, **fields: Any
    ) -> Self:
        """Interpolate `function` on the windows whose edges lie `offsets` after the first time.

        `function` takes a vector of elapsed times. `fields` are the other attributes.
        """
        nodes = radau_nodes(24)
        start, width = offsets[:-1], np.diff(offsets)
        values = np.asarray(function((start[:, None] + width[:, None] * nodes).reshape(-1)))
        values = values.reshape(len(start), len(nodes), -1).transpose(0, 2, 1)
        origin = np.full_like(start, fields["t_span"][0])
        coefficients = legendre_series(values)
        return cls(Piecewise(origin, start, width, np.ones_like(start), coefficients), **fields)

    @property
    def error(self) -> Any:
        """An estimate of the largest absolute error over the span."""
        largest = self.component_error.max()
        return largest if is_traced(largest) else float(largest)

    @property
    def trusted_until(self) -> Any:
        """The time up to which the values meet the tolerance. It is NaN if a traced solve failed.

        That is the end of the span, unless the solve had `error_control="local"`.
        """
        time = self.t_span[1] if self.drifts_after is None else self.drifts_after
        if isinstance(self.status, jax.Array) or is_traced(time):
            return jnp.where(self.status <= Status.EVENT, time, np.nan)
        return float(time)

    @property
    def derivative(self) -> str:
        """The kernel and the order in a few words, as for a legend."""
        return named_derivative(self.kernel, self.order)

    @property
    def windows(self) -> Any:
        """The number of windows into which the span was cut."""
        count = (self.pieces.start < np.inf).sum()
        return count if is_traced(count) else int(count)

    def __call__(self, t: Any) -> jax.Array:
        """The solution at the times `t`, with shape `t.shape + u0.shape`.

        A time outside the span is a ValueError, or gives NaN where the call is traced.
        """
        t = real_array(t, "t")
        shape = t.shape + self.u0.shape
        if is_traced(self, t):
            return _traced_values(self, t.reshape(-1)).reshape(shape)
        check_times(t, self.t_span)
        t, known = t.reshape(-1), (np.array(self.t_span), np.asarray(self.u0))
        if t.size < _FEW_TIMES and t.size * self.u0.size < _FEW_VALUES:
            with np.errstate(all="ignore"), jax.core.eval_context():
                values = _known_values(
                    Piecewise(*map(np.asarray, self.pieces)), *known, np.asarray(t)
                )
                return jax.device_put(values.reshape(shape))
        chunk = max(_VALUES_IN_CHUNK // self.u0.size, _FEWEST_IN_CHUNK)
        sizes = min(chunk, _FEW_TIMES), chunk
        return map_rows(_known_values, (self._padded_pieces, *known), (t,), shape, sizes=sizes)

    @cached_property
    def _padded_pieces(self) -> Piecewise:
        return self.pieces.padded()

    def plot(
        self,
        path: storage.PathLike | None = None,
        *,
        ax: Any = None,
        labels: Sequence[str] | None = None,
        phase: bool | Sequence[int] = False,
    ) -> Figure:
        """Plot the components against time, and write the figure to `path` if one is given.

        Args:
            path: A file name, whose suffix sets the format.
            ax: Matplotlib axes to draw on, in place of a new figure.
            labels: A name for each component.
            phase: Plot one component against another: True for the first two, or their indices.
        """
        from fpinn.plots.solution import Curve, plot_solutions

        curve = Curve(*self.polyline(), self.derivative)
        return plot_solutions([curve], path, ax=ax, labels=labels, phase=phase)

    def plot_loss(self, path: storage.PathLike | None = None, *, ax: Any = None) -> Figure:
        """Plot `history` against the training step. The arguments are those of `plot`."""
        from fpinn.plots.loss import plot_losses

        return plot_losses({self.derivative: np.asarray(self.history)}, path, ax=ax)

    def polyline(self) -> tuple[np.ndarray, np.ndarray]:
        """Times and values so close together that straight lines between them look smooth."""
        origin, start, width = (np.asarray(field)[:, None] for field in self.pieces[:3])
        in_windows = origin + start + width * np.linspace(0, 1, _POINTS_IN_WINDOW)
        t = np.union1d(np.linspace(*self.t_span, num=_EVEN_POINTS), in_windows.clip(*self.t_span))
        for _ in range(_MOST_HALVINGS):
            u, middles = np.asarray(self(t)).reshape(len(t), -1), (t[:-1] + t[1:]) / 2
            sag = np.asarray(self(middles)).reshape(len(middles), -1) - (u[:-1] + u[1:]) / 2
            rounding = 16 * np.spacing(np.abs(u).max(axis=0))
            bent = (
                np.abs(sag) > _PIXEL * (np.ptp(u.real, axis=0) + np.ptp(u.imag, axis=0)) + rounding
            ).any(axis=1)
            if not bent.any() or u.size > _MOST_DRAWN:
                break
            t = np.union1d(t, middles[bent])
        return t, np.asarray(self(t))

    def save(self, path: storage.PathLike) -> None:
        """Store the solution as one `.npz` file, which `fpinn.load` opens."""
        arrays = {name: getattr(self, name) for name in _ARRAYS} | self.pieces._asdict()
        arrays |= {f"weights/{name}": array for name, array in self.weights.items()}
        arrays = {name: array for name, array in arrays.items() if array is not None}
        details = {"method": self.method, "kernel": self.kernel, "weights": list(self.weights)}
        storage.save(path, self.stored_as, arrays, details)

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray], details: Mapping[str, Any]) -> Self:
        """Rebuild what `save` stored."""
        fields: dict[str, Any] = {"order": None} | {
            name: arrays[name][()] for name in _ARRAYS if name in arrays
        }
        return cls(
            Piecewise(*(arrays[name] for name in Piecewise._fields)),
            **fields | {"t_span": tuple(arrays["t_span"].tolist())},
            method=details["method"],
            kernel=details.get("kernel", "Caputo"),
            weights={name: arrays[f"weights/{name}"] for name in details["weights"]},
        )

    def __repr__(self) -> str:
        trust = "" if self.drifts_after is None else f", trusted_until={self.drifts_after}"
        return f"Solution({self.method}, t_span={self.t_span}, error={self.error}{trust})"


def named_derivative(kernel: str, order: Any) -> str:
    """A kernel's name and the order in a few words."""
    if order is None:
        return kernel
    orders = "order " + ", ".join(f"{a:g}" for a in np.ravel(order)[:6])
    return orders if kernel == "Caputo" else f"{kernel}, {orders}"


def within(t: Any, t_span: Any) -> Any:
    """Whether each time is in the span, give or take the rounding of a computed end point."""
    first, last = t_span
    slack = 4 * np.finfo(t.dtype).eps * (abs(first) + abs(last))
    return (t >= first - slack) & (t <= last + slack)


def check_times(t: np.ndarray, t_span: tuple[float, float], remedy: str = "Solve") -> None:
    """Refuse times outside the span."""
    for time in extremes(t):
        if not within(t.dtype.type(time), t_span):
            raise OutsideSpanError(
                f"t = {time} is outside the span [{t_span[0]}, {t_span[1]}]. "
                f"{remedy} over a t_span that holds it.",
                float(time),
            )


def _known_values(pieces: Piecewise, t_span: Span, u0: Array, t: Vector) -> Array:
    values = pieces(t.clip(*t_span))
    xp = array_module(values)
    return xp.where((t[:, None] <= t_span[0]) & ~xp.isnan(values), u0, values)


@jax.jit
def _traced_values(solution: Solution, t: jax.Array) -> jax.Array:
    values = solution.pieces(t) - (t[:, None] <= solution.t_span[0]) * solution.jump
    return values * jnp.where(within(t, solution.t_span)[:, None], 1, jnp.nan)
