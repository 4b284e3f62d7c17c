"""Any convolution kernel, given by its Laplace transform K(s): u = u0 + k * f."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from fpinn._jax.tracing import trace_elementwise
from fpinn.checks import require_float64
from fpinn.kernels.caputo import taylor
from fpinn.kernels.kernel import Kernel, Place, PowerLaw, Rules, Stencil
from fpinn.operators import inverse_laplace
from fpinn.operators.inverse_laplace import look_up, mode_rates
from fpinn.operators.quadrature import FINE_REMAINDERS, FINE_WEIGHTS, product_weights
from fpinn.shapes import Array, PerComponent, Scalar, Span, Vector

_AGREEMENT = 1e-9  # of the two inversions
_VAST = np.array([1e50, 1e60, 1e70], complex)  # a transform that levels off here has a limit
_OVERFLOWING = 1e15  # from here on, a power of s in a denominator may overflow
_LEVEL = 0.01  # the most that it may still change
_STARTING = 1e30, 1e8  # s, per span, that stands for the start; less where a limit would swamp K
_LEAST_POWER = 0.05  # for a kernel that starts like a logarithm, whose own power is 0


class Laplace(Kernel):
    """The kernel whose Laplace transform is `transform(s)`.

    It must take a complex s, and be analytic off the negative axis.
    `lambda s: s**-0.7` gives Caputo's derivative of order 0.7.
    """

    highest_order: ClassVar[None] = None
    mode_spacing: ClassVar[float] = inverse_laplace.MODE_SPACING
    shortest_lag: ClassVar[float] = 1e-32

    def __init__(self, transform: Callable[[Scalar], Scalar]) -> None:
        require_float64("A Laplace kernel")
        self.transform = trace_elementwise(transform, "The transform", complex)

    def elapsed(self, t_span: Span, since_t0: Array) -> Array:
        """The whole span, as the modes' weights are computed for that horizon alone."""
        return t_span[1] - t_span[0]

    def _instant(self) -> Scalar:
        """The limit of K for large s, by Aitken's extrapolation. It is NaN if K keeps growing."""
        near, middle, far = jnp.nan_to_num(self.transform(_VAST[:]).real, posinf=0, neginf=0)
        change, slowing = far - middle, (middle - near) - (far - middle)
        level = jnp.abs(change) < _LEVEL * jnp.abs(far)
        approaching = level & (jnp.abs(slowing) > jnp.abs(change))
        limit = far + approaching * change**2 / jnp.where(approaching, slowing, 1)
        return jnp.where(level, limit, jnp.where(jnp.abs(far) > jnp.abs(middle), np.nan, 0))

    def _order_at(self, s: Scalar) -> tuple[Scalar, Scalar]:
        """The a with which K, less its limit, falls like s^-a, and its value."""
        value, twice = self.transform(s * np.array([1, 2 + 0j])).real - self._instant()
        value, twice = jax.lax.stop_gradient((value, twice))  # they only guide the march
        order = jnp.nan_to_num(jnp.log2(value / twice), nan=1)
        return order, jnp.where(value == 0, _VAST[0].real ** -2, value)

    def start_power(self, order: PerComponent, t_span: Span) -> Scalar:
        s = jnp.where(self._instant() == 0, *_STARTING) / (t_span[1] - t_span[0])
        return super().start_power(self._order_at(s)[0].clip(_LEAST_POWER), t_span)

    def tables(self, rules: Rules) -> tuple[Array, Vector]:
        def in_spans(s: Array) -> Array:
            values = self.transform(s / (rules.t_span[1] - rules.t_span[0]))
            overflowed = (np.abs(s) > _OVERFLOWING) & ~jnp.isfinite(values)
            return jnp.where(overflowed, self._instant(), values)

        table = inverse_laplace.tabulate(in_spans)
        weights = inverse_laplace.mode_weights(in_spans, rules.modes.count)
        t = np.exp(-np.arange(-np.log(1e3 * self.shortest_lag)))
        summed = t * (weights @ np.exp(-np.outer(mode_rates(rules.modes.count), t)))
        tabulated, integral = table[: len(t)].sum(axis=-1).T
        agree = jnp.abs(summed - tabulated) <= _AGREEMENT * jnp.abs(integral).max()
        return table * jnp.where(agree.all() & jnp.isfinite(self._instant()), 1, np.nan), weights

    def stencil(self, rules: Rules, place: Place) -> Stencil:
        (table, mode_weights), ones = rules.tables, jnp.ones_like(rules.order)
        span, nodes = rules.t_span[1] - rules.t_span[0], place.to_fine.shape[1]
        log_lags = place.log_lags[:, None] - jnp.log(span)
        masses = (
            FINE_WEIGHTS
            / FINE_REMAINDERS
            * look_up(table[:, 0], log_lags + np.log(FINE_REMAINDERS))
        )
        weights = product_weights(masses[None], look_up(table[:, 1], log_lags), place.to_fine)
        order, value = self._order_at(nodes / place.width)
        order = order.clip(rules.power, 2)
        return Stencil(
            taylor(rules.initial[:1], place.lags),
            ones[:, None, None] * weights,
            ones[:, None] * mode_weights * (place.horizon / span),
            place.fading(mode_rates(rules.modes.count) * (place.horizon / span)),
            place.to_fine,
            PowerLaw(ones * order, ones * value * nodes**order, ones * self._instant()),
        )

    def fault(self, tables: Callable[[], Any], t_span: Span) -> str | None:
        if np.isfinite(tables()[0]).all():
            return None
        return (
            "The transform must be analytic off the negative real axis, real on the positive one, "
            "and bounded for large s. Look for a pole, a delay exp(-s), or a root or logarithm "
            "whose cut leaves the axis: write sqrt(s) * sqrt(s + 1), not sqrt(s * (s + 1)). "
            "A pole on the negative axis may be of order 4 at most."
        )
