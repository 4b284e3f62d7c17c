"""The past of a fractional integral, in a fixed number of exponential modes.

The kernel is t^(a-1) / Gamma(a) = sin(pi a) / pi * int_0^inf exp(-z t) z^(-a) dz. The trapezoid
rule in log z makes that a sum of exponentials, each of which is updated window by window, so a
step costs the same however long the past is. The rates do not depend on the order.

Times are in units of a *horizon* that covers the whole past. The infinitely many rates too slow to
decay within it are interpolated from 16 Chebyshev rates, and their weights are summed in closed
form. That sum continues analytically through a = 1, 2, ..., so one formula serves all orders. When
time outgrows the horizon the grid slides: slow rates are born, and the fastest are dropped.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.polynomial import chebyshev, polynomial

from fpinn._jax.arrays import array_module
from fpinn.operators.quadrature import FINE_REMAINDERS, FINE_WEIGHTS, interpolation
from fpinn.shapes import Array, PerComponent, PerMode, PerPoint, Scalar, Vector

SPACING = 9 / 32  # of log z; the rule's error is about exp(-pi^2 / spacing) = 6e-16
FIRST_RATE = 0.5
SLOW_RATES = chebyshev.chebpts1(16)
SLOW = len(SLOW_RATES)
STRIDE = 5 * SPACING  # of log horizon in one slide; each slide rounds the slow modes once
_FORGOTTEN = 36  # e-folds after which a mode is below rounding
_SERIES_RANGE = 0.01  # of y, within which `_sinc_series` is right to rounding


@jax.tree_util.register_static
@dataclass(frozen=True)
class Modes:
    """A grid of `count` decay rates."""

    count: int
    spacing: float = SPACING

    @classmethod
    def resolving(cls, shortest_lag: float, spacing: float = SPACING) -> Self:
        """The modes that resolve a kernel down to `shortest_lag` horizons."""
        return cls(SLOW + int(np.log(_FORGOTTEN / FIRST_RATE / shortest_lag) / spacing), spacing)

    @property
    def rates(self) -> np.ndarray:
        """The decay rate of each mode, per horizon."""
        return np.r_[SLOW_RATES, FIRST_RATE * np.exp(self.spacing * np.arange(self.count - SLOW))]

    def power_law(self, order: PerComponent) -> PerMode:
        """The weight of each mode in t^(order - 1) / Gamma(order)."""
        xp, order, spacing = array_module(order), order[..., None], self.spacing
        log_rates = np.log(self.rates[SLOW:])
        fast = spacing / np.pi * xp.sin(np.pi * order) * xp.exp((1 - order) * log_rates)

        # The k-th moment of the weights below the first rate is a geometric series in k + 1 - a.
        p = np.arange(1, SLOW + 1) - order
        near_zero = xp.abs(p) < _SERIES_RANGE
        away = xp.where(near_zero, 1, p)
        ratio = xp.where(
            near_zero,
            _sinc_series(-((np.pi * p) ** 2)) / _sinc_series((spacing / 2 * p) ** 2),
            spacing / np.pi * xp.sin(np.pi * away) / (2 * xp.sinh(spacing / 2 * away)),
        )
        moments = ratio * xp.exp(p * (np.log(FIRST_RATE) - spacing / 2))
        return xp.concatenate([moments @ _alternating_monomials()[:], fast], axis=-1)

    def slid(self, modes: PerMode, strides: Scalar) -> PerMode:
        """The same past, for a horizon that is exp(strides * STRIDE) times as long."""
        shrink = jnp.exp(-strides * STRIDE)
        source = np.arange(self.count) - strides.astype(int) * round(STRIDE / self.spacing)
        born = interpolation(SLOW_RATES, jnp.minimum(self.rates * shrink, 1))
        kept = modes.at[..., jnp.maximum(source, 0)].get(mode="promise_in_bounds")
        is_born = (source < SLOW) & (strides > 0)
        return shrink * jnp.where(is_born, modes[..., :SLOW] @ born.T, kept)


class Fading(NamedTuple):
    """What one window does to the modes."""

    decay: Float[Array, "modes points"]  # the share that is left at each point
    change: Vector  # the share at the end, less 1, whose rounding does not pile up
    steady_uptake: Vector  # of a constant 1
    uptake: Float[Array, "fine modes"]  # of the values at the fine points

    @classmethod
    def over(
        cls,
        rates: Vector,
        lags: PerPoint,
        width: Scalar,
        remainders: Vector = FINE_REMAINDERS,
        shares: Vector = FINE_WEIGHTS,
    ) -> Self:
        """`remainders` and `shares` are the fine points' lags and weights, over the width."""
        change = jnp.expm1(-rates * width)
        uptake = shares[:, None] * width * jnp.exp(remainders[:, None] * (-width * rates))
        return cls(jnp.exp(-rates[:, None] * lags), change, -change / rates, uptake)

    def absorb(self, modes: PerMode, last: Array, nodal: Array, to_fine: Array) -> PerMode:
        """The modes after a window whose fine points hold `last + nodal @ to_fine.T`."""
        # The fastest modes see only the last value, whose share is known in closed form.
        added = last * self.steady_uptake + jnp.einsum("...n,fn,fm", nodal, to_fine, self.uptake)
        return modes + (self.change * modes + added)


def _sinc_series(square: Array) -> Array:
    """sinh(y) / y from y^2, for small y."""
    return 1 + square / 6 * (1 + square / 20 * (1 + square / 42))


@cache
def _alternating_monomials() -> np.ndarray:
    """Entry (k, m) is (-1)^k times the coefficient of z^k in slow rate m's Lagrange basis."""
    nodes = -SLOW_RATES.astype(np.longdouble)
    others = [np.delete(nodes, m) for m in range(SLOW)]
    columns = [
        polynomial.polyfromroots(roots) / np.prod(rate - roots)
        for rate, roots in zip(nodes, others, strict=True)
    ]
    return np.array(columns, dtype=float).T
