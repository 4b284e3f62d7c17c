"""Gauss-Newton on one window's residual, for any linear space of trial functions.

The loss is |A^-1 r|, where r is the residual of the integral equation at the nodes and A is its
Jacobian. That norm is the error to first order, so stiff and slow components weigh alike. A step
is the correction A^-1 r, projected on the trial functions.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import zero_from_primal
from jaxtyping import Float

from fpinn._jax.derivatives import Moving
from fpinn.march.iterative import Iterative
from fpinn.march.krylov import Goal
from fpinn.march.linearisation import Linearisation, linearisation_of
from fpinn.march.window import Equation
from fpinn.shapes import Array, AtNodes, Count, PerComponent, Scalar, Vector

MAX_STEPS = 12
# A step that is found by iteration need be no better than Newton's method itself (Eisenstat and
# Walker, SIAM J. Sci. Comput. 17, 1996). The next step makes up for it.
_INEXACT = Goal(most=0.03, least=1e-5, curvature=0.3)
_LEFT_OVER = 100  # times Newton's own error, and so a hundredth of the window's tolerance


class TrialSpace(NamedTuple):
    """Trial functions u(start) + c @ basis, which span less than all polynomials on the nodes."""

    basis: Float[Array, "functions nodes"]  # orthonormal
    between: Float[Array, "functions checks"]  # their departure from their interpolant


class Iterate(NamedTuple):
    """The state of Gauss-Newton on a window."""

    trial: AtNodes  # the trial function
    u: AtNodes  # the trial function less its remaining correction
    f: AtNodes  # rhs at u, linearised so that it satisfies the equation exactly
    linearisation: Linearisation | Iterative
    losses: Vector  # -1 where no step was taken
    steps: Count
    step_size: Scalar  # of the last step, relative to u


def corrected(
    equation: Equation,
    curve: AtNodes,
    u_start: PerComponent,
    floor: PerComponent,
    goal: Goal = _INEXACT,
) -> tuple[AtNodes, AtNodes, Linearisation | Iterative]:
    """u and f after one Newton step from `curve`. `floor` is the least size of a component."""
    size = _sizes(equation, curve, floor)
    f, linearisation = equation.linearised(curve, u_start, jnp.where(size > 0, size, 1))
    residual = curve - equation.known - equation.integral(f)
    correction, slope = linearisation.solve_with_slope(residual[None], goal)
    return curve - correction[0], f - slope[0], linearisation


def _sizes(equation: Equation, curve: AtNodes, floor: PerComponent) -> Float[Array, "components 1"]:
    return jnp.maximum(equation.rhs.moduli(jnp.abs(curve).max(axis=1)), floor)[:, None]


@jax.custom_jvp
def converge(
    equation: Equation,
    space: TrialSpace | None,
    u_start: PerComponent,
    guess: AtNodes,
    floor: PerComponent,
    newton_rtol: Scalar,
) -> Iterate:
    """Iterate from `guess` until a step is below `newton_rtol`.

    Without `space`, the trial functions are all polynomials and this is Newton's method.
    """

    last_step, goal = newton_rtol, _INEXACT
    if equation.rhs.is_structured:  # what the last step leaves must not pass for the window's error
        goal = goal._replace(atol=_LEFT_OVER * newton_rtol**2)
        last_step = jnp.minimum(newton_rtol, goal.atol / goal.least)

    def nearest(u: AtNodes) -> AtNodes:
        if space is None:
            return u
        return u_start[:, None] + (u - u_start[:, None]) @ space.basis.T @ space.basis

    def step(state: Iterate) -> Iterate:
        u, f, linearisation = corrected(equation, state.trial, u_start, floor, goal)
        trial, tiny = nearest(u), jnp.finfo(u.dtype).tiny
        size = _sizes(equation, state.trial, floor)
        step_size = jnp.max(jnp.abs(trial - state.trial) / jnp.maximum(jnp.abs(trial) + tiny, size))
        loss = jnp.sqrt(jnp.mean(((state.trial - u) / linearisation.scale) ** 2))
        losses = jnp.where(np.arange(MAX_STEPS) == state.steps, loss, state.losses)
        return Iterate(trial, u, f, linearisation, losses, state.steps + 1, step_size)

    def unfinished(state: Iterate) -> jax.Array:
        return (state.step_size > last_step) & (state.steps < MAX_STEPS)

    zeros = jnp.zeros_like(guess)
    jacobian = equation.rhs.blank_jacobian(equation.inputs(guess, guess))
    coupling = equation.lagged and equation.lagged.coupling
    blank = linearisation_of(equation.weights, jacobian, zeros[:, :1], coupling)
    losses, infinity = jnp.full(MAX_STEPS, -1, guess.dtype), jnp.array(np.inf, guess.dtype)
    first = Iterate(nearest(guess), zeros, zeros, blank, losses, jnp.int32(0), infinity)
    return jax.lax.while_loop(unfinished, step, first)


def _implicit_derivative(primals: Any, tangents: Any) -> tuple[Iterate, Iterate]:
    """Differentiate `u` and `f` through the solved equation, not through the iterations."""
    (equation, _, u_start, *_), solved = primals, converge(*primals)
    moving, u = Moving.of(equation, tangents[0]), solved.u

    def sides(values: dict[int, jax.Array]) -> tuple[AtNodes, AtNodes]:
        other = moving.at(values)
        return other.known + other.integral(solved.f), other.rhs.along(
            other.t, other.inputs(u, u), u_start
        )

    forcing, direct = jax.jvp(sides, (moving.values,), (moving.tangents,))[1]
    linearisation = equation.linearised(u, u_start, solved.linearisation.scale)[1]
    du = linearisation.solve((forcing + equation.integral(direct))[None])[0]
    still = zero_from_primal(solved, symbolic_zeros=True)
    return solved, still._replace(trial=du, u=du, f=direct + linearisation.slope(du))


converge.defjvp(_implicit_derivative, symbolic_zeros=True)
