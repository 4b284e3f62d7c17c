"""Caputo's integral as two of half the order: u = free term + I^(a/2) v, with v = I^(a/2) f.

Near order 2, collocation on the whole integral amplifies waves that a window does not resolve, and
a grid in space holds many. On the halves it is Radau's method at order 2, and damps them.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import jax.numpy as jnp

from fpinn.kernels.caputo import Caputo
from fpinn.kernels.kernel import Kernel, Place, PowerLaw, Rules, Stencil
from fpinn.operators.blocks import by_block
from fpinn.shapes import AtNodes, AtPoints, PerComponent, PerMode, Scalar, Span, Weights


@dataclass(frozen=True)
class _TwoStages(Stencil):
    """Its modes hold the past of f for each component, and then that of v."""

    half: Stencil

    @property
    def _nodes(self) -> int:
        """Their number. They come first among the points."""
        return self.weights.shape[-1]

    def recall(self, modes: PerMode) -> AtPoints:
        of_f, of_v = map(self.half.recall, jnp.split(modes, 2, axis=-2))
        return of_v + by_block(self.half.weights, of_f[..., : self._nodes])

    def magnitude(self, modes: PerMode) -> AtPoints:
        of_f, of_v = jnp.split(modes, 2, axis=-2)
        of_f = replace(self.half, free=0.0).magnitude(of_f)[..., : self._nodes]
        return self.half.magnitude(of_v) + by_block(jnp.abs(self.half.weights), of_f)

    def absorb(self, modes: PerMode, response: AtNodes, f: AtNodes) -> PerMode:
        of_f, of_v = jnp.split(modes, 2, axis=-2)
        v = (self.half.recall(of_f) + by_block(self.half.weights, f))[..., : self._nodes]
        return jnp.concatenate(
            [self.half.absorb(of_f, v, f), self.half.absorb(of_v, response, v)], -2
        )


class CaputoInHalves(Kernel):
    """Caputo's derivative, for equations of an order above 1 with fast waves."""

    stages: ClassVar[int] = 2

    def start_power(self, order: PerComponent, t_span: Span) -> Scalar:
        return order.min() / 2

    def tables(self, rules: Rules) -> tuple[Weights, Weights, PerMode]:
        return Caputo().tables(_halved(rules))

    def stencil(self, rules: Rules, place: Place) -> Stencil:
        half = Caputo().stencil(_halved(rules), place)
        weights = half.weights @ half.weights[:, : half.weights.shape[-1]]
        power_law = PowerLaw(rules.order, half.power_law.gain**2)
        return _TwoStages(
            half.free, weights, half.mode_weights, half.fading, half.to_fine, power_law, half
        )


def _halved(rules: Rules) -> Rules:
    return rules._replace(order=rules.order / 2)
