"""The two derivatives with a bounded kernel: u = u0 + (1 - a) / B f + a / B I^b f.

Atangana and Baleanu's has b = a, and Caputo and Fabrizio's b = 1. Unless f(t0, u0) = 0, u jumps at
t0 (Diethelm, Garrappa, Giusti and Stynes, arXiv:2006.15237).
"""

from dataclasses import replace
from typing import ClassVar

import jax.numpy as jnp

from fpinn.kernels.caputo import Caputo
from fpinn.kernels.kernel import Kernel, Place, PowerLaw, Rules, Stencil, number
from fpinn.operators.quadrature import interpolation, nodes_and_checks, radau_nodes
from fpinn.shapes import PerComponent, PerMode, Scalar, Span, Weights


class AtanganaBaleanu(Kernel):
    """The derivative with a Mittag-Leffler kernel. `normalization` is its factor B(a)."""

    highest_order: ClassVar[int] = 1

    def __init__(self, normalization: Scalar = 1) -> None:
        self.normalization = number(normalization, "normalization", positive=True)

    def _integral_order(self, order: PerComponent) -> PerComponent:
        return order

    def _of_integral(self, rules: Rules) -> Rules:
        return rules._replace(order=self._integral_order(rules.order))

    def start_power(self, order: PerComponent, t_span: Span) -> Scalar:
        return self._integral_order(order).min()

    def tables(self, rules: Rules) -> tuple[Weights, Weights, PerMode]:
        return Caputo().tables(self._of_integral(rules))

    def stencil(self, rules: Rules, place: Place) -> Stencil:
        integral = Caputo().stencil(self._of_integral(rules), place)
        instant, share = (1 - rules.order) / self.normalization, rules.order / self.normalization
        nodes = place.to_fine.shape[1]
        itself = interpolation(radau_nodes(nodes), nodes_and_checks(nodes))
        return replace(
            integral,
            weights=instant[:, None, None] * itself + share[:, None, None] * integral.weights,
            mode_weights=share[:, None] * integral.mode_weights,
            power_law=PowerLaw(integral.power_law.order, share * integral.power_law.gain, instant),
        )


class CaputoFabrizio(AtanganaBaleanu):
    """The derivative with an exponential kernel. `normalization` is its factor B(a)."""

    def _integral_order(self, order: PerComponent) -> PerComponent:
        return jnp.ones_like(order)
