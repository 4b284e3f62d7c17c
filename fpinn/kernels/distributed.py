"""The derivative of distributed order: the integral of w(a) D^a over a in [0, 1].

Kochubei, Distributed order calculus and equations of ultraslow diffusion, 2007.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fpinn._jax.tracing import trace_elementwise
from fpinn.kernels.caputo import fine_shares
from fpinn.kernels.differential import Derivative, Differential
from fpinn.kernels.kernel import Place, Rules, whole_fraction
from fpinn.operators.density import DENSITY_NODES, density_rule
from fpinn.shapes import Array, PerComponent, Scalar, Span

_START_POWER = 1 / 6  # about: solutions start with logarithms, which a low power makes smoother
_ORDERS = (np.arange(256) + 0.5) / 256
_EARLY = 20  # e-folds of time below 1, where the start is fitted


class Distributed(Differential):
    """A mixture of Caputo derivatives with orders from 0 to 1, each with the weight `weight(a)`."""

    def __init__(self, weight: Callable[[Scalar], Scalar]) -> None:
        self.weight = trace_elementwise(weight, "The weight function")

    def start_power(self, order: PerComponent, t_span: Span) -> Scalar:
        """A whole fraction of the order that dominates early on."""
        shares = jax.lax.stop_gradient(self.weight(_ORDERS[:])) * np.exp(_EARLY * _ORDERS)
        leading = jnp.nan_to_num(shares @ _ORDERS[:] / shares.sum(), nan=_START_POWER)
        return whole_fraction(leading, _START_POWER)

    def tables(self, rules: Rules) -> tuple[Array, Array, Array]:
        rest = jnp.asarray(1 - DENSITY_NODES)
        return density_rule(self.weight), fine_shares(rest)[:, 0], rules.modes.power_law(rest)

    def derivative(self, rules: Rules, place: Place) -> Derivative:
        (weights, shares, mode_weights), rest = rules.tables, 1 - DENSITY_NODES
        totals = weights * jnp.exp(rest * place.log_lags[:, None] - jax.lax.lgamma(rest + 1))
        total, mode_weights = totals.sum(axis=1), (weights * place.horizon**rest) @ mode_weights
        return Derivative(
            totals @ shares, total, mode_weights[None], 1 - totals[-1] @ rest / total[-1]
        )

    def fault(self, tables: Callable[[], Any], t_span: Span) -> str | None:
        if np.sum(tables()[0]) > 0:
            return None
        return (
            "The weight function must be integrable on [0, 1], never negative, and not 0 "
            "throughout, with at most 50 jumps. For a single order, or a few, use Problem or "
            "Problem.multi_term."
        )
