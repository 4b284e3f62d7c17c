"""A learned law: its right-hand side, its uncertainty, and forecasts from it."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Mapping
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from fpinn._jax.arrays import Shape, array_module
from fpinn._jax.chunks import map_rows
from fpinn.checks import real_array, require_level
from fpinn.equations.laws import LimitedLaw
from fpinn.equations.problem import Problem
from fpinn.inverse.law.network import Hidden, LawNetwork, rates
from fpinn.io import storage

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CHUNK = 512
_MOST_REVIEWED = 4096
_SLACK = 0.03  # of the range, by which a forecast may leave it unremarked
_PLAIN = ("order", "order_stderr", "order_identifiable", "rmse", "notes", "has_known")
_ARRAYS = ("kernel", "spread", "low", "high", "u0", "times", "curves", "points")


class LawWarning(UserWarning):
    """The data leave a learned law in doubt, or a forecast has left their range."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Law:
    """The equation D^order u = known(t, u) + network(u) that `learn` found.

    Attributes:
        order: The order: a number, or an array if each component has its own.
        order_stderr: Its standard error, which is 0 for a fixed order.
        order_identifiable: False if a change of law can make up for a change of order.
        rmse: The root mean square misfit to the data.
        notes: The reasons for doubt, of which `learn` has warned.
        low: The smallest value that the data cover, shaped like u.
        high: The largest.
        u0: The fitted initial value of each trajectory.
        times: Times over each trajectory's span, with shape (trajectories, 200).
        curves: The fitted trajectories at `times`.
        points: The measurements, as rows of (trajectory, component, t, y).
    """

    order: Any
    order_stderr: Any
    order_identifiable: bool
    rmse: float
    notes: list[str]
    low: np.ndarray
    high: np.ndarray
    u0: np.ndarray
    times: np.ndarray
    curves: np.ndarray
    points: np.ndarray
    hidden: Hidden
    kernel: Float[np.ndarray, "features components"]
    spread: Float[np.ndarray, "features draws components"]  # a root of the kernel's covariance
    has_known: bool
    known: Callable[[Any, Any], Any] | None = None

    @property
    def rhs(self) -> Callable[[Any, Any], jax.Array]:
        """The whole right-hand side `rhs(t, u)`, a JAX function that takes arrays of states too."""
        if self.has_known and self.known is None:
            raise ValueError(
                "This law was learned on top of a known part, which a file cannot hold. Attach it "
                "with law.with_known(function), or use law.unknown(t, u) for the learned part."
            )
        return _Rhs(self)

    @property
    def autonomous(self) -> bool:
        """Whether the network ignores the time."""
        return len(self.hidden.low) == self.low.size

    @property
    def network(self) -> tuple[LawNetwork, dict[str, Any]]:
        """The Flax module and its variables."""
        variables = {
            "frozen": self.hidden._asdict(),
            "params": {"readout": {"kernel": self.kernel}},
        }
        return LawNetwork(self.low.size), variables

    def unknown(self, t: Any, u: Any) -> jax.Array:
        """The learned part of the right-hand side, without the known one."""
        return _at(rates, (self.hidden, self.kernel), *self._inputs(t, u))

    def stderr(self, t: Any, u: Any) -> jax.Array:
        """The standard error of the law, which includes the doubt about the order."""
        return _at(_deviation, (self.hidden, self.spread), *self._inputs(t, u))

    def band(self, t: Any, u: Any, level: float = 0.95) -> tuple[jax.Array, jax.Array]:
        """Lower and upper bounds that hold the true right-hand side with probability `level`."""
        centre, half = self.rhs(t, u), _quantile(level) * self.stderr(t, u)
        return centre - half, centre + half

    def order_interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """An interval that holds the order with probability `level`."""
        half = _quantile(level) * self.order_stderr
        return self.order - half, self.order + half

    def problem(self, u0: Any = None, t_span: Any = None) -> Problem:
        """The law as a `Problem`, by default with the first trajectory's `u0` and span.

        `solve` and `sweep` warn with `LawWarning` if a solution leaves the range of the data.
        """
        u0 = self.u0[0] if u0 is None else real_array(u0, "u0")
        if u0.shape != self.low.shape:
            raise ValueError(f"u0 must have shape {self.low.shape}, not {u0.shape}.")
        span = self.times[0, [0, -1]] if t_span is None else t_span
        at_rest = (np.zeros(u0.shape),) if np.max(self.order) > 1 else None
        return Problem(self.rhs, u0, self.order, span, derivatives0=at_rest)

    def covers(self, t: Any, u: Any) -> np.ndarray:
        """Whether states are within the range of the data, and the law is about as sure there."""
        inputs, shape = self._inputs(t, u)
        low, high = self.low.ravel(), self.high.ravel()
        if not self.autonomous:
            low, high = np.append(low, self.times.min()), np.append(high, self.times.max())
        inside = np.abs(2 * inputs - low - high) <= (1 + 2 * _SLACK) * (high - low)
        # Between and beside the trajectories, a state can be in range and yet far from any data.
        usual, size = (
            np.abs(np.asarray(of(self.times, self.curves))).max(axis=(0, 1))
            for of in (self.stderr, self.unknown)
        )
        stderr = np.asarray(self.stderr(t, u)).reshape(-1, self.low.size)
        sure = stderr <= 2 * usual + 0.01 * size
        return (inside.all(axis=1) & sure.all(axis=1)).reshape(shape[: len(shape) - self.low.ndim])

    def with_known(self, known: Callable[[Any, Any], Any] | Problem) -> Self:
        """A loaded law, with the known part that it was learned on top of."""
        if not self.has_known:
            raise ValueError("This law was learned without a known part. Use it as it is.")
        return dataclasses.replace(self, known=known_function(known))

    def plot(
        self, path: storage.PathLike | None = None, *, truth: Callable[..., Any] | None = None
    ) -> Figure:
        """Plot the fitted trajectories, and the law with its 95% band over the range of the data.

        A law of one variable is drawn against it. Any other is drawn along the trajectories.

        Args:
            path: A file to write, whose suffix sets the format.
            truth: A right-hand side `truth(t, u)` to compare with.
        """
        from fpinn.plots.law import Rates, Trajectories, plot_law

        doubt = "" if self.order_identifiable else ", not determined"
        orders = zip(np.atleast_1d(self.order), np.atleast_1d(self.order_stderr), strict=True)
        listed = ", ".join(f"{order:.3f} ± {stderr:.3f}" for order, stderr in orders)
        curves = self.curves.reshape(*self.times.shape, -1)
        fitted = Trajectories(f"Order {listed}{doubt}", self.times, curves, self.points)

        states, t, u = None, self.times, self.curves
        if self.low.size == 1 and self.autonomous:
            states = np.linspace(self.low.item(), self.high.item(), 200)[None]
            t, u = np.full(states.shape, t[0, 0]), states.reshape(1, -1, *self.low.shape)
        whole, shape = self.known is not None or not self.has_known, (*t.shape, self.low.size)
        rates = Rates(
            "Right-hand side" if whole else "Learned part of the right-hand side",
            states,
            np.reshape((self.rhs if whole else self.unknown)(t, u), shape),
            _quantile(0.95) * np.reshape(self.stderr(t, u), shape),
            None if truth is None else np.reshape(jax.vmap(jax.vmap(truth))(t, u), shape),
        )
        return plot_law(fitted, rates, path)

    def save(self, path: storage.PathLike) -> None:
        """Store all but the known part as one `.npz` file, which `fpinn.load` opens."""
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        arrays |= {f"hidden/{name}": array for name, array in self.hidden._asdict().items()}
        details = {name: np.asarray(getattr(self, name)).tolist() for name in _PLAIN}
        storage.save(path, "law", arrays, details)

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray], details: Mapping[str, Any]) -> Self:
        """Rebuild what `save` stored."""
        fields: dict[str, Any] = {name: details[name] for name in _PLAIN}
        fields |= {name: arrays[name] for name in _ARRAYS}
        fields |= {name: np.asarray(details[name])[()] for name in ("order", "order_stderr")}
        return cls(**fields, hidden=Hidden(*(arrays[f"hidden/{name}"] for name in Hidden._fields)))

    def __repr__(self) -> str:
        return (
            f"Law(order={_short(self.order)} +/- {_short(self.order_stderr)}, "
            f"u from {_short(self.low)} to {_short(self.high)}, rmse={self.rmse:.3g})"
        )

    def _inputs(self, t: Any, u: Any) -> tuple[Any, tuple[int, ...]]:
        """The network's inputs as rows, and the shape of the result."""
        t, u = real_array(t, "t"), real_array(u, "u")
        if self.low.ndim and u.shape[-1:] != self.low.shape:
            raise ValueError(f"The last axis of u must hold {self.low.size} components: {u.shape}.")
        xp = array_module(t, u)
        u = u if self.low.ndim else u[..., None]
        batch = np.broadcast_shapes(t.shape, u.shape[:-1])
        inputs = xp.broadcast_to(u, (*batch, self.low.size))
        if not self.autonomous:
            inputs = xp.concatenate([inputs, xp.broadcast_to(t, batch)[..., None]], axis=-1)
        return inputs.reshape(-1, inputs.shape[-1]), batch + self.low.shape


@dataclasses.dataclass(frozen=True)
class _Rhs(LimitedLaw):
    law: Law

    def __call__(self, t: Any, u: Any) -> jax.Array:
        learned = self.law.unknown(t, u)
        if self.law.known is None:
            return learned
        state = "(c)" if self.law.low.ndim else "()"
        known = jnp.vectorize(self.law.known, signature=f"(),{state}->{state}")
        return learned + known(real_array(t, "t"), real_array(u, "u"))

    def review(self, t: np.ndarray, curves: np.ndarray) -> None:
        states = curves.reshape(-1, curves.shape[-1])
        solved = np.flatnonzero(np.isfinite(states).all(axis=1))
        if not solved.size:
            return
        # The band is dear, so a large sweep has it checked at a sample and at its extremes.
        finite = states[solved]
        ends = solved[np.r_[finite.argmin(axis=0), finite.argmax(axis=0)]]
        chosen = np.union1d(solved[:: 1 + len(solved) // _MOST_REVIEWED], ends)
        t, u = t[chosen % len(t)], states[chosen].reshape(-1, *self.law.low.shape)
        if not (covered := self.law.covers(t, u)).all():
            index = np.argmin(covered)
            warnings.warn(
                f"The forecast leaves the range of the data at t = {t[index]:.4g}, where u = "
                f"{_short(u[index])}. From there on, the learned law is a guess.",
                LawWarning,
                stacklevel=3,
            )


def known_function(known: Callable[[Any, Any], Any] | Problem) -> Callable[[Any, Any], Any]:
    """`known` as a function of (t, u) that returns an array."""
    if not callable(known) and not isinstance(known, Problem):
        raise TypeError(f"known must be a function of (t, u) or a Problem, not {known!r:.60}.")
    return known.evaluate if isinstance(known, Problem) else lambda t, u: jnp.asarray(known(t, u))


def _short(values: Any) -> str:
    return np.array2string(np.asarray(values), formatter={"float_kind": "{:.4g}".format})


def _quantile(level: float) -> float:
    require_level(level)
    return NormalDist().inv_cdf((1 + level) / 2)


def _at(function: Callable[..., jax.Array], weights: Any, inputs: Any, shape: Shape) -> jax.Array:
    """In chunks, so that the hidden layer of many rows is never held at once."""
    sizes = 1 if len(inputs) == 1 else 64, _CHUNK
    return map_rows(function, weights, (inputs,), shape, sizes=sizes)


@jax.jit
def _deviation(hidden: Hidden, spread: jax.Array, inputs: jax.Array) -> jax.Array:
    draws = rates(hidden, spread.reshape(len(spread), -1), inputs)
    return jnp.linalg.norm(draws.reshape(len(inputs), *spread.shape[1:]), axis=1)
