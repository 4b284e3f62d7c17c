"""Caputo's derivative: u = Taylor polynomial + k * f, with k(t) = t^(a-1) / Gamma(a).

Diethelm, The Analysis of Fractional Differential Equations, 2010, lemma 6.2.
"""

import math
from typing import ClassVar

import jax.numpy as jnp
import numpy as np

from fpinn._jax.arrays import array_module, log_gamma
from fpinn.kernels.kernel import Kernel, Place, PowerLaw, Rules, Stencil, ToFine
from fpinn.operators.quadrature import (
    FINE_REMAINDERS,
    FINE_WEIGHTS,
    nodes_and_checks,
    product_weights,
)
from fpinn.shapes import Array, AtPoints, PerComponent, PerMode, PerPoint, Scalar, Weights


class Caputo(Kernel):
    """Caputo's derivative, the default: a memory that fades as a power of time."""

    tabulates_in_numpy: ClassVar[bool] = True

    def tables(self, rules: Rules) -> tuple[Weights, Weights, PerMode]:
        """A power law looks the same on every window, so its weights only need scaling."""
        regular, singular = rules.to_fine
        return (
            _unit_weights(rules.order, 1.0, regular),
            _unit_weights(rules.order, rules.power, singular),
            rules.modes.power_law(rules.order),
        )

    def stencil(self, rules: Rules, place: Place) -> Stencil:
        regular, singular, mode_weights = rules.tables
        gain = place.width**rules.order
        return Stencil(
            taylor(rules.initial, place.before + place.lags),
            jnp.where(place.singular, singular, regular) * gain[:, None, None],
            mode_weights * place.horizon ** rules.order[:, None],
            place.fading(rules.modes.rates),
            place.to_fine,
            PowerLaw(rules.order, gain),
        )


def initial_conditions(derivatives: Array, order: PerComponent) -> Array:
    """Derivatives at or above a component's order are not initial conditions, and become 0."""
    return derivatives * (np.arange(len(derivatives))[:, None] < order)


def taylor(derivatives: Array, elapsed: PerPoint) -> AtPoints:
    """The polynomial that has the rows of `derivatives` as its derivatives at 0."""
    terms = (row[:, None] * (elapsed**k / math.factorial(k)) for k, row in enumerate(derivatives))
    return sum(terms)


def fine_shares(order: PerComponent) -> Array:
    """The share of the kernel's integral around each fine point: (components, 1, fine points)."""
    order = order[:, None, None]
    return (
        order * FINE_WEIGHTS[None] * array_module(order).exp((order - 1) * np.log(FINE_REMAINDERS))
    )


def kernel_integral(order: PerComponent, log_lags: PerPoint) -> Array:
    """lag^a / Gamma(a + 1), with shape (components, points, 1)."""
    order = order[:, None, None]
    return array_module(order, log_lags).exp(order * log_lags[:, None] - log_gamma(order + 1))


def _unit_weights(order: PerComponent, power: Scalar, to_fine: ToFine) -> Weights:
    log_lags = np.log(nodes_and_checks(to_fine.shape[1])) / power
    return kernel_integral(order, log_lags) * product_weights(fine_shares(order), 1, to_fine)
