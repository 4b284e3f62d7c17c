"""What the march needs of a kernel k in u = free term + k * f.

On one window, that is u = free + recall(modes) + weights @ f, where the modes hold the past.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from fpinn._jax.arrays import array_module, is_traced
from fpinn._jax.tracing import Elementwise
from fpinn.checks import finite_array
from fpinn.operators.memory import SPACING, Fading, Modes
from fpinn.shapes import (
    Array,
    AtNodes,
    AtPoints,
    Flag,
    PerComponent,
    PerMode,
    PerPoint,
    Scalar,
    Span,
    Vector,
    Weights,
)

MAX_ORDER = 6
ToFine = Float[Array, "fine nodes"]


class Rules(NamedTuple):
    """What all windows of a solve share."""

    order: PerComponent
    initial: Float[Array, "derivatives components"]
    t_span: Span
    modes: Modes
    power: Scalar  # a singular window's coordinate is x = (its fraction)^power
    to_fine: tuple[ToFine, ToFine]  # on a regular window, and on a singular one
    tables: Any = None  # from `Kernel.tables`

    @property
    def nodes(self) -> int:
        return self.to_fine[0].shape[1]


class Place(NamedTuple):
    """Where a window lies."""

    before: Scalar  # the time from t0 to its start
    width: Scalar
    lags: PerPoint  # from its start to its nodes and check points
    log_lags: PerPoint  # which stay finite where the lags underflow
    t: PerPoint
    singular: Flag
    power: Scalar
    to_fine: ToFine
    horizon: Scalar  # the memory's unit of time

    def fading(self, rates: Vector) -> Fading:
        """What the window does to modes with these rates, per horizon."""
        return Fading.over(rates, self.lags / self.horizon, self.width / self.horizon)


class PowerLaw(NamedTuple):
    """The power law that a kernel resembles on one window, which tells how fast errors grow."""

    order: PerComponent
    gain: PerComponent  # width^order, for Caputo's kernel
    instant: PerComponent | None = None  # the share of f that u follows at once
    damping: Scalar = 0.0  # e-folds over the window


@dataclass(frozen=True)
class Stencil:
    """A kernel on one window."""

    free: AtPoints
    weights: Weights
    mode_weights: PerMode
    fading: Fading
    to_fine: ToFine
    power_law: PowerLaw

    def recall(self, modes: PerMode) -> AtPoints:
        """What earlier windows add to u."""
        return _summed(self.mode_weights, modes, self.fading.decay)

    def magnitude(self, modes: PerMode) -> AtPoints:
        """The size of the terms that sum to the known part of u, which sets its rounding."""
        return jnp.abs(self.free) + _summed(
            *map(abs, (self.mode_weights, modes, self.fading.decay))
        )

    def absorb(self, modes: PerMode, response: AtNodes, f: AtNodes) -> PerMode:
        """The modes after this window, on which k * f has the values `response`."""
        return self.fading.absorb(modes, f[..., -1:], f - f[..., -1:], self.to_fine)


def _summed(weights: PerMode, modes: PerMode, decay: Float[Array, "modes points"]) -> AtPoints:
    if weights.size == len(decay):  # the components share them, so this spares a pass over all
        return modes @ (weights.reshape(-1, 1) * decay)
    return (weights * modes) @ decay


class Kernel(ABC):
    """A fractional derivative. It is a pytree of its attributes, so its numbers may be traced."""

    highest_order: ClassVar[int | None] = MAX_ORDER  # None if it takes no order
    stages: ClassVar[int] = 1  # sets of modes that each component has
    mode_spacing: ClassVar[float] = SPACING
    shortest_lag: ClassVar[float] = 1.0  # in horizons, that its modes resolve on any mesh
    tabulates_in_numpy: ClassVar[bool] = False  # for known numbers, which spares a compilation

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(
            cls, lambda kernel: ((vars(kernel),), None), lambda _, own: cls._holding(*own)
        )

    @classmethod
    def _holding(cls, attributes: dict[str, Any]) -> Self:
        kernel = object.__new__(cls)
        vars(kernel).update(attributes)
        return kernel

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self.numbers.values()))})"

    @property
    def numbers(self) -> dict[str, Scalar]:
        """Its numbers, which `replace`, `sweep` and `fit` know by these names."""
        return {name: own for name, own in vars(self).items() if not isinstance(own, Elementwise)}

    @property
    def functions_of_time(self) -> tuple[Elementwise, ...]:
        """Those in which the march must look for switches."""
        return ()

    def with_numbers(self, numbers: dict[str, Scalar]) -> Self:
        """The same kernel with those of `numbers` that are its own. They are not checked."""
        return self._holding({name: numbers.get(name, own) for name, own in vars(self).items()})

    def elapsed(self, t_span: Span, since_t0: Array) -> Array:
        """The time since t0 on the clock by which the memory fades."""
        return since_t0

    def left_of_a_step(self, lags: Array) -> Array:
        """The share of an impulse that the free term still holds. It must be exponential."""
        return jnp.ones_like(lags)

    def start_power(self, order: PerComponent, t_span: Span) -> Scalar:
        """The power of t with which a solution leaves a singular point."""
        # Above order 1 the solution also holds whole powers of t, which the square root keeps.
        return array_module(order).where(order.min() <= 1, order.min(), 0.5)

    def tables(self, rules: Rules) -> Any:
        """Whatever is worth computing once for all windows."""
        return None

    @abstractmethod
    def stencil(self, rules: Rules, place: Place) -> Stencil:
        """The kernel on one window."""

    def fault(self, tables: Callable[[], Any], t_span: Span) -> str | None:
        """What is wrong with the kernel itself, if anything. A failed solve asks."""
        return None


def number(value: Any, name: str, positive: bool = False) -> Scalar:
    """A kernel's number, checked."""
    value = finite_array(value, name)
    if value.ndim or (positive and not is_traced(value) and value <= 0):
        raise ValueError(f"{name} must be one number{' above 0' * positive}, not {value}.")
    return value


def whole_fraction(power: Scalar, near: float) -> Scalar:
    """power / n, close to `near`. A polynomial in that power of t follows whole powers well too."""
    return power / jnp.round(power / near).clip(1)


def samples_of(t_span: Span) -> Vector:
    """Times at which to look for a fault in a kernel's function."""
    return np.linspace(t_span[0], t_span[1], 4097)
