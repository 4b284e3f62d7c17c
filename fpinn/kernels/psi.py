"""Caputo's derivative in the time psi(t): k = (psi(t) - psi(s))^(a-1) psi'(s) / Gamma(a).

Almeida, A Caputo fractional derivative of a function with respect to another function,
arXiv:1609.04775.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from fpinn._jax.arrays import choose
from fpinn._jax.tracing import Elementwise, trace_elementwise
from fpinn.kernels.caputo import initial_conditions, kernel_integral, taylor
from fpinn.kernels.kernel import (
    Kernel,
    Place,
    PowerLaw,
    Rules,
    Stencil,
    ToFine,
    samples_of,
    whole_fraction,
)
from fpinn.operators.memory import Fading
from fpinn.operators.quadrature import (
    FINE_POINTS,
    FINE_REMAINDERS,
    FINE_WEIGHTS,
    fine_interpolation,
    product_weights,
)
from fpinn.shapes import Array, PerComponent, PerMode, Scalar, Span

_START_POWER = 1 / 3  # about; it took the fewest windows on decay and logistic growth
_EARLY = 1e-9  # of the span, where psi's own power is measured
_NEARLY_WHOLE = 1e-3  # which leaves room for the bend of a smooth psi there
_GAUSS_POINTS = 0.5 - 12**-0.5, 0.5 + 12**-0.5


class Psi(Kernel):
    """Caputo's derivative on the clock `psi(t)`, a rising function written with `jax.numpy`."""

    shortest_lag: ClassVar[float] = 1e-16  # a mesh in t does not tell its lags in psi

    def __init__(self, psi: Callable[[Scalar], Scalar]) -> None:
        self.psi = trace_elementwise(psi, "psi")

    @property
    def functions_of_time(self) -> tuple[Elementwise, ...]:
        return (self.psi,)

    def _slope(self, t: Array) -> Array:
        return jax.jvp(self.psi, (t,), (jnp.ones_like(t),))[1]

    def _rise(self, t_span: Span, t: Array, later: Array, lag: Array) -> Array:
        """psi(later) - psi(t), or the integral of the slope where rounding spoils that."""
        low, high = self.psi(t), self.psi(later)
        first, second = (self._slope(t + point * lag) for point in _GAUSS_POINTS)
        slope, eps = (first + second) / 2, jnp.finfo(low.dtype).eps
        rounding = 4 * eps * (jnp.abs(high) + jnp.abs(later * slope))
        # psi may lose digits within, as 1 - exp(-t) does. Where it is straight, trust the rule.
        straight = jnp.abs(second - first) <= eps**0.25 * slope
        rounding += straight * eps**0.5 * (self.psi(t_span[1]) - self.psi(t_span[0]))
        return jnp.where(jnp.abs(high - low - slope * lag) <= rounding, slope * lag, high - low)

    def elapsed(self, t_span: Span, since_t0: Array) -> Array:
        lag = jnp.where(since_t0 > 0, since_t0, t_span[1] - t_span[0])  # psi'(t0) may be infinite
        return (since_t0 > 0) * self._rise(t_span, t_span[0], t_span[0] + lag, lag)

    def _own_power(self, t_span: Span) -> Scalar:
        """p / ceil(p), where psi starts like t^p: it is a polynomial in that power of t."""
        near, twice = self.elapsed(t_span, _EARLY * np.array([1, 2]) * (t_span[1] - t_span[0]))
        p = jnp.log2(twice / near)
        return jnp.where(jnp.abs(p - jnp.round(p)) < _NEARLY_WHOLE, 1, p / jnp.ceil(p))

    def start_power(self, order: PerComponent, t_span: Span) -> Scalar:
        return whole_fraction(
            super().start_power(order, t_span) * self._own_power(t_span), _START_POWER
        )

    def tables(self, rules: Rules) -> tuple[PerMode, Array, Scalar, ToFine]:
        """A singular window spaces its fine points evenly in psi's own power of t."""
        power, nodes = self._own_power(rules.t_span), rules.to_fine[0].shape[1]
        to_fine = fine_interpolation(nodes, rules.power / power)
        return rules.modes.power_law(rules.order), self._initial(rules), power, to_fine

    def _initial(self, rules: Rules) -> Array:
        """The initial derivatives in psi, from those in t."""

        def in_psi(function: Callable[[Scalar], Array]) -> Callable[[Scalar], Array]:
            def derivative(t: Scalar) -> Array:
                change = jax.jacfwd(function)(t)
                return change / jnp.where(rules.initial[1:].any(axis=0), self._slope(t), 1)

            return derivative

        functions = [lambda t: taylor(rules.initial, t[None] - rules.t_span[0])[:, 0]]
        for _ in rules.initial[1:]:
            functions.append(in_psi(functions[-1]))
        initial = jnp.stack([function(rules.t_span[0]) for function in functions])
        return initial_conditions(initial, rules.order)

    def stencil(self, rules: Rules, place: Place) -> Stencil:
        (mode_weights, initial, power, to_fine), order = rules.tables, rules.order[:, None, None]
        power, to_fine = choose(place.singular, (power, to_fine), (1.0, place.to_fine))
        start, lags = rules.t_span[0] + place.before, place.lags[:, None]
        log_fractions = -np.logaddexp(0, np.log(FINE_REMAINDERS / FINE_POINTS)) / power
        offsets, remaining = lags * jnp.exp(log_fractions), lags * -jnp.expm1(log_fractions)

        # The fine points' lags and weights in psi, over its rise to each point of the window.
        rises = self._rise(rules.t_span, start, start + place.lags, place.lags)
        rises = jnp.where(rises == 0, jnp.finfo(rises.dtype).tiny ** 0.4, rises)  # psi has stopped
        remainders = self._rise(rules.t_span, start + offsets, start + lags, remaining)
        remainders = jnp.where(remainders == 0, 1, remainders / rises[:, None])
        shares = self._slope(start + offsets) * offsets / rises[:, None]
        shares *= FINE_WEIGHTS / FINE_POINTS / power
        masses = jnp.where(shares >= 0, order * shares * remainders ** (order - 1), np.nan)

        end, horizon = place.to_fine.shape[1] - 1, place.horizon
        fading = rises / horizon, rises[end] / horizon, remainders[end], shares[end]
        return Stencil(
            taylor(initial, self.elapsed(rules.t_span, place.before) + rises),
            kernel_integral(rules.order, jnp.log(rises)) * product_weights(masses, 1, to_fine),
            mode_weights * horizon ** order[:, 0],
            Fading.over(rules.modes.rates, *fading),
            to_fine,
            PowerLaw(rules.order, rises[end] ** rules.order),
        )

    def fault(self, tables: Callable[[], Any], t_span: Span) -> str | None:
        t = samples_of(t_span)
        psi = np.asarray(self.psi(t))
        rounding = 32 * np.spacing(np.abs(psi[1:]))
        rising = np.isfinite(psi[:-1]) & (psi[1:] >= psi[:-1] - rounding) & (psi[-1] != psi[0])
        if not rising.all():
            return (
                f"The time of {self} must be finite and rising, and is not near "
                f"t = {t[rising.argmin()]:.6g}. Change t_span; Hadamard's must start above 0."
            )
        if not np.isfinite(tables()[1]).all():
            return "psi has no slope at t0, so derivatives0 must be 0. Or start t_span later."
        return None


class Hadamard(Psi):
    """The Caputo-Hadamard derivative: Caputo's in the time log t, from a t0 above 0."""

    def __init__(self) -> None:
        super().__init__(jnp.log)
