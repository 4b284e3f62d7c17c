"""A = I - W df/du for a `Structured` Jacobian, which is solved with only as closely as is asked."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Float

from fpinn._jax import lapack
from fpinn._jax.compiled import differentiated_as
from fpinn.equations.structured import Structured
from fpinn.march import krylov
from fpinn.march.krylov import Goal
from fpinn.operators.blocks import by_block
from fpinn.shapes import Array, AtNodes, AtPoints, Jacobian, PerComponent, Weights

_FINEST = 0.6  # as a power of the precision; stiffness costs the other digits
_SLACK = 30  # times the tolerance, where an iteration stalls
_MOST_LEFT = 0.1  # of the residual, whatever the tolerance: an error estimate needs its first digit
_EXACTLY = Goal(0.0)


class Iterative(NamedTuple):
    """A on the nodes of one window, with the methods of `Linearisation`."""

    weights: Weights  # for each block
    jacobian: Structured
    scale: Float[Array, "components 1"]

    def slope(self, change: AtNodes) -> AtNodes:
        return self.jacobian(change)

    def slope_between(self, to_checks: Array, change: AtPoints) -> AtPoints:
        return self.jacobian.interpolated(to_checks)(change)

    def magnitude(self, values: AtNodes) -> AtNodes:
        return self.jacobian.magnitude(values)

    def amplifying(self, gain: PerComponent) -> Jacobian:
        return self.jacobian.reduced(gain)[..., None]

    def solve(self, right_sides: AtNodes, goal: Goal = _EXACTLY) -> AtNodes:
        goal = stop_gradient(goal)
        weights, jacobian, scale = stop_gradient(self)
        forward = jacobian.preconditioner(weights)

        def backward(x: AtNodes) -> AtNodes:
            return jax.linear_transpose(forward, x)(x)[0]

        return jax.lax.custom_linear_solve(
            self._applied,
            right_sides,
            lambda operator, b: _iterated(operator, forward, b, scale, goal),
            lambda operator, b: _iterated(operator, backward, b, 1 / scale, goal),
        )

    def solve_with_slope(self, right_sides: AtNodes, goal: Goal) -> tuple[AtNodes, AtNodes]:
        """The slope follows from the equation, as df/du would blow up what the iteration left."""
        x = differentiated_as(Iterative.solve, Iterative._forward)(self, right_sides, goal)
        rows = jnp.abs(self.weights).sum(axis=-1)  # which a singular window spreads very widely
        inverse = jax.vmap(lapack.inverse)(self.weights / rows[..., None]) / rows[:, None]
        return x, by_block(inverse, x - right_sides)

    def _forward(self, b: AtNodes, goal: Goal) -> AtNodes:
        inverse = self.jacobian.preconditioner(self.weights)
        return _iterated(self._applied, inverse, b, self.scale, goal)

    def _applied(self, x: AtNodes) -> AtNodes:
        return x - by_block(self.weights, self.slope(x))


def _iterated(
    operator: krylov.Linear, inverse: krylov.Linear, b: AtNodes, unit: Array, goal: Goal
) -> AtNodes:
    """The x with operator(x) = b, or NaN if the iteration stops well short of `goal`."""
    goal = goal._replace(least=jnp.maximum(goal.least, float(np.finfo(b.dtype).eps) ** _FINEST))
    x, left, allowed = krylov.iterate(
        lambda x: operator(x * unit) / unit, lambda x: inverse(x * unit) / unit, b / unit, goal
    )
    return x * unit * jnp.where(left <= jnp.minimum(_SLACK * allowed, _MOST_LEFT), 1, np.nan)
