"""A trained family: curves for any parameter set in its ranges, as a pure JAX function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from fpinn._jax.arrays import is_traced, padded, padded_size, trimmed
from fpinn._jax.chunks import map_rows, scan_chunks
from fpinn.checks import real_array
from fpinn.family.network import FamilyNetwork, Weights, change
from fpinn.family.ranges import Ranges
from fpinn.io import storage
from fpinn.solution import check_times, within
from fpinn.solvers.trial import without_a_slope_at_0

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_VALUES = 2**30
_CURVES_DRAWN = 48
# Chunks keep the hidden layers from outgrowing the result.
_SETS_IN_CHUNK, _TIMES_IN_CHUNK = 2**11, 2**12
_FEWEST_ROWS = 16  # to which both are padded, so that small calls share a program
_MANY_SETS, _MANY_VALUES = 64, 2**18
_ARRAYS = ("u0", "errors", "history")
_BOX_ARRAYS = ("low", "high", "default")


@dataclass(frozen=True, eq=False, repr=False)
class Family:
    """One network that solves a problem for every parameter set in given ranges.

    `train_family` makes one. It needs neither the problem nor its right-hand side afterwards.

    Attributes:
        weights: The weights of the Flax module `network`.
        t_span: The first and last time.
        u0: The initial value, where it is not one of the ranges.
        errors: On each of about 2,000 fresh parameter sets, max |error| / (max |u| + atol / rtol)
            of the worst component, measured against `sweep`.
        history: The median and the worst such error in each round of training, as the residual
            showed them, with shape (rounds, 2).
    """

    weights: Weights
    box: Ranges
    t_span: tuple[float, float]
    u0: np.ndarray
    errors: np.ndarray
    history: np.ndarray

    @property
    def ranges(self) -> dict[str, tuple[Any, Any]]:
        """The lowest and highest value of each name that varies."""
        low, high = self.box.split(self.box.low), self.box.split(self.box.high)
        return {name: (low[name].tolist(), high[name].tolist()) for name in low}

    @property
    def network(self) -> FamilyNetwork:
        """The Flax module."""
        return FamilyNetwork.of(self.weights)

    @property
    def worst_error(self) -> float:
        """The largest of `errors`."""
        return float(self.errors.max())

    @property
    def median_error(self) -> float:
        """The median of `errors`."""
        return float(np.median(self.errors))

    def __call__(self, t: Any, **values: Any) -> jax.Array:
        """The curves of n parameter sets, with shape `(n,) + t.shape + u0.shape`.

        Keywords are zipped along axis 0 and single values are broadcast, as in `sweep`. One that
        is left out takes the problem's value. A time or value outside the ranges is a ValueError,
        or gives NaN where it is traced.
        """
        t, sets = real_array(t, "t"), self.box.sets(values)
        shape = (len(sets), *t.shape, *self.u0.shape)
        if np.prod(shape, dtype=float) > _MOST_VALUES:
            raise ValueError(
                f"The result would have shape {shape}, and the limit is 2^30 values. "
                "Evaluate it in parts."
            )
        t = t.reshape(-1)
        if not is_traced(t):
            check_times(t, self.t_span, "Train a family")
        # Cutting padded times off a large result would take as long as computing it.
        large = len(sets) > _MANY_SETS and len(sets) * len(t) > _MANY_VALUES
        times = t if large or is_traced(t, sets) else padded(t, padded_size(len(t), _FEWEST_ROWS))
        whole = len(sets), len(times), self.u0.size
        curves = map_rows(
            self._curves, (times,), (sets,), whole, sizes=(_FEWEST_ROWS, _SETS_IN_CHUNK)
        )
        return trimmed(curves, (len(sets), len(t)), shape)

    @cached_property
    def _curves(self) -> Callable[[jax.Array, jax.Array], jax.Array]:
        first, last = self.t_span

        def block(sets: jax.Array, t: jax.Array) -> jax.Array:
            u0 = self.box.split(sets).get("u0", self.u0[None])
            valid_u0 = jnp.where(self.box.contains(sets).all(axis=1), 0, jnp.nan)[:, None]
            valid_t = jnp.where(within(t, self.t_span), 0, jnp.nan)[:, None]
            elapsed = (t - first) / (last - first)
            valid_t += without_a_slope_at_0(elapsed)[:, None]
            curves = change(self.weights, self.box.scaled(sets), elapsed)
            u0 = u0.reshape(len(u0), -1) + valid_u0
            return curves[..., : self.u0.size] + u0[:, None] + valid_t

        def curves(t: jax.Array, sets: jax.Array) -> jax.Array:
            by_time = scan_chunks(lambda t: block(sets, t).swapaxes(0, 1), (t,), _TIMES_IN_CHUNK)
            return by_time.swapaxes(0, 1)

        return jax.jit(curves)

    def plot(self, path: storage.PathLike | None = None, **values: Any) -> Figure:
        """Plot curves from all over the ranges, beside the training history.

        Args:
            path: A file to write, whose suffix sets the format.
            **values: Parameter sets to draw instead, as in a call.
        """
        from fpinn.plots.family import plot_family

        low, high = self.box.low, self.box.high
        spread = np.random.default_rng(0).uniform(low, high, (_CURVES_DRAWN, len(low)))
        first, last = self.t_span
        t = first + (last - first) * np.linspace(0, 1, 400) ** 2
        curves = np.asarray(self(t, **(values or self.box.split(spread))))
        return plot_family(t, curves.reshape(len(curves), len(t), -1), self.history, path)

    def save(self, path: storage.PathLike) -> None:
        """Store the family as one `.npz` file, which `fpinn.load` opens."""
        arrays = flatten_dict({"weights": self.weights}, sep="/")
        arrays |= {name: getattr(self, name) for name in _ARRAYS}
        arrays |= {name: getattr(self.box, name) for name in _BOX_ARRAYS}
        storage.save(path, "family", arrays, {"shapes": self.box.shapes, "t_span": self.t_span})

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray], details: Mapping[str, Any]) -> Self:
        """Rebuild what `save` stored."""
        shapes = {name: tuple(shape) for name, shape in details["shapes"].items()}
        return cls(
            unflatten_dict(dict(arrays), sep="/")["weights"],
            Ranges(shapes, *(arrays[name] for name in _BOX_ARRAYS)),
            tuple(details["t_span"]),
            *(arrays[name] for name in _ARRAYS),
        )

    def __repr__(self) -> str:
        return (
            f"Family(ranges={self.ranges}, t_span={self.t_span}, "
            f"median_error={self.median_error:.1e}, worst_error={self.worst_error:.1e})"
        )
