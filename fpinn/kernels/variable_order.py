"""Caputo's derivative of variable order: d(t, s) = (t - s)^-a(t) / Gamma(1 - a(t)).

Coimbra, Mechanics with variable-order differential operators, 2003.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fpinn._jax.tracing import Elementwise, trace_elementwise
from fpinn.kernels.caputo import fine_shares
from fpinn.kernels.differential import Derivative, Differential
from fpinn.kernels.kernel import Place, Rules, samples_of
from fpinn.operators.quadrature import interpolation, nodes_and_checks
from fpinn.shapes import Array, Flag, PerComponent, Scalar, Span

_PROBES = (np.arange(1024) + 0.5) / 1024
_SURPRISE = 8  # how much worse than at the check points a polynomial may fit between them


class VariableOrder(Differential):
    """Caputo's derivative with the order `order(t)`, which must stay above 0 and at most 1."""

    def __init__(self, order: Callable[[Scalar], Scalar]) -> None:
        self.order = trace_elementwise(order, "The order function")

    @property
    def functions_of_time(self) -> tuple[Elementwise, ...]:
        return (self.order,)

    def start_power(self, order: PerComponent, t_span: Span) -> Scalar:
        return self.order(t_span[0])

    def derivative(self, rules: Rules, place: Place) -> Derivative:
        order = self.order(place.t[: len(place.lags)])
        rest = jnp.where(_in_range(order) & ~self._hides_a_pulse(rules, place), 1 - order, np.nan)
        total = jnp.exp(rest * place.log_lags - jax.lax.lgamma(rest + 1))
        mode_weights = rules.modes.power_law(rest) * place.horizon ** rest[:, None]
        return Derivative(total[:, None] * fine_shares(rest)[:, 0], total, mode_weights, order[-1])

    def _hides_a_pulse(self, rules: Rules, place: Place) -> Flag:
        """Whether the order does something between the window's points that they do not show."""
        nodes = len(place.lags)
        points, seen = nodes_and_checks(nodes), self.order(place.t)
        t = rules.t_span[0] + place.before + place.width * _PROBES[:] ** (1 / place.power)
        probed = self.order(t.clip(place.t.min(), place.t.max()))

        def misfit(x: np.ndarray, values: Array) -> Scalar:
            return jnp.abs(interpolation(points[:nodes], x) @ seen[:nodes] - values).max()

        known = misfit(points[nodes:], seen[nodes:]) + nodes * jnp.finfo(seen.dtype).eps
        return (misfit(_PROBES, probed) > _SURPRISE * known) | ~_in_range(probed).all()

    def fault(self, tables: Callable[[], Any], t_span: Span) -> str | None:
        t = samples_of(t_span)
        order = np.asarray(self.order(t))
        if (inside := _in_range(order)).all():
            return None
        return (
            f"The order must stay above 0 and at most 1, but is {order[inside.argmin()]:.6g} at "
            f"t = {t[inside.argmin()]:.6g}. Change the order function, or shorten t_span."
        )


def _in_range(order: Array) -> Array:
    """An order that touches 1 may be rounded to just above it."""
    return (order > 0) & (order <= 1 + 2 * jnp.finfo(order.dtype).eps)
