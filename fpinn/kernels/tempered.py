"""The tempered derivative, exp(-r t) D^a (exp(r t) u). Its kernel is exp(-r t) times Caputo's.

Li, Deng and Zhao, Well-posedness and numerical algorithm for the tempered fractional
differential equations, 2019, arXiv:1501.00376.
"""

import math

import jax.numpy as jnp

from fpinn.kernels.caputo import fine_shares, initial_conditions, kernel_integral, taylor
from fpinn.kernels.kernel import Kernel, Place, PowerLaw, Rules, Stencil, number, whole_fraction
from fpinn.operators.quadrature import FINE_REMAINDERS, product_weights
from fpinn.shapes import Array, PerComponent, PerMode, Scalar, Span

_START_POWER = 0.27  # about; it took the fewest windows on decay and logistic growth


class Tempered(Kernel):
    """A power-law memory that is cut off after a time of about 1 / `tempering`."""

    def __init__(self, tempering: Scalar) -> None:
        self.tempering = number(tempering, "tempering")

    def start_power(self, order: PerComponent, t_span: Span) -> Scalar:
        return whole_fraction(super().start_power(order, t_span), _START_POWER)

    def left_of_a_step(self, lags: Array) -> Array:
        return jnp.exp(-self.tempering * lags)

    def tables(self, rules: Rules) -> tuple[Array, PerMode, Array]:
        # Leibniz's rule gives the initial derivatives of exp(r t) u.
        derivatives = [
            sum(
                math.comb(k, j) * self.tempering ** (k - j) * rules.initial[j] for j in range(k + 1)
            )
            for k in range(len(rules.initial))
        ]
        initial = initial_conditions(jnp.stack(derivatives), rules.order)
        return fine_shares(rules.order), rules.modes.power_law(rules.order), initial

    def stencil(self, rules: Rules, place: Place) -> Stencil:
        shares, mode_weights, initial = rules.tables
        elapsed, rate = place.before + place.lags, self.tempering
        damping = jnp.exp(-rate * place.lags[:, None] * FINE_REMAINDERS[None])
        total = 1 + jnp.sum(shares * (damping - 1), axis=-1, keepdims=True)
        weights = product_weights(shares * damping, total, place.to_fine)
        return Stencil(
            jnp.exp(-rate * elapsed) * taylor(initial, elapsed),
            kernel_integral(rules.order, place.log_lags) * weights,
            mode_weights * place.horizon ** rules.order[:, None],
            place.fading(rules.modes.rates + rate * place.horizon),
            place.to_fine,
            PowerLaw(rules.order, place.width**rules.order, damping=rate * place.width),
        )
