"""Levenberg-Marquardt with bounds, as one compiled loop. `descent.py` is its kin on the host."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Float

from fpinn.inverse.descent import FASTEST_DECREASE, FIRST_GROWTH, Matrix, Point, Settings
from fpinn.shapes import Array, Flag, Scalar, Vector

Linearise = Callable[[Vector], tuple[Vector, Matrix]]
_EPS = np.finfo(float).eps
_LEAST_DAMPING = 8 * _EPS
_UNDAMPED = 1e3 * _EPS  # which keeps a singular J'J from failing its factorisation
_MOST_TURN = 0.5  # in squared steps: a longer correction for curvature is not to be trusted


class _State(NamedTuple):
    best: Point
    trial: Vector
    expected_gain: Scalar
    damping: Scalar
    growth: Scalar  # of the damping, if the trial fails


def with_jacobian(residuals: Callable[[Vector], Vector]) -> Linearise:
    """Turn `residuals(x)` into a function that also returns the Jacobian, by forward mode."""

    def linearise(x: Vector) -> tuple[Vector, Matrix]:
        jacobian, values = jax.jacfwd(lambda x: (residuals(x),) * 2, has_aux=True)(x)
        return values, jacobian

    return linearise


def levenberg_marquardt(
    linearise: Linearise,
    box: Float[Array, "3 parameters"],
    max_step: Vector | float,
    settings: Settings,
) -> Point:
    """Minimise a sum of squares from `box[0]`, between `box[1]` and `box[2]`.

    All parameters are damped alike, so give them comparable scales, as logarithms have. That
    keeps weakly determined ones from running away. A trial point with NaN residuals is rejected.
    `linearise` is traced twice, but compiled once.
    """
    _, lower, upper = box

    def iterate(state: _State) -> _State:
        best, trial = state.best, state.trial
        residuals, jacobian = linearise(trial)
        cost = residuals @ residuals
        finite = jnp.isfinite(cost) & jnp.isfinite(jacobian).all()
        better = finite & (cost < best.cost)

        quality = jnp.minimum((best.cost - cost) / state.expected_gain, 1.0)
        decrease = jnp.maximum(FASTEST_DECREASE, 1 - (2 * quality - 1) ** 3)
        factor = jnp.where(best.evaluations > 0, jnp.where(better, decrease, state.growth), 1.0)
        damping = jnp.maximum(state.damping * factor, _LEAST_DAMPING)
        tried = trial, cost, residuals, jacobian
        x, cost, residuals, jacobian = jax.tree.map(partial(jnp.where, better), tried, best[:4])
        other_x, _, other_residuals = jax.tree.map(partial(jnp.where, better), best[:3], tried[:3])

        # The other of the last two points shows how the residuals bend along the way there.
        way = other_x - x
        bend = other_residuals - residuals - jacobian @ way
        room = jnp.maximum(lower - x, -max_step), jnp.minimum(upper - x, max_step)
        step, gain, full_gain = _step(residuals, jacobian, way, bend, *room, damping)
        tolerance = settings.rtol * cost + settings.atol
        stalled = ~better & (gain <= tolerance)
        converged = jnp.isfinite(cost) & (full_gain <= tolerance) | (stalled & finite)
        blocked = stalled & ~converged
        return _State(
            Point(x, cost, residuals, jacobian, best.evaluations + 1, converged, blocked),
            jnp.where(step <= lower - x, lower, jnp.where(step >= upper - x, upper, x + step)),
            jnp.maximum(gain, _EPS * cost),
            damping,
            jnp.where(better, FIRST_GROWTH, 2 * state.growth),
        )

    def unfinished(state: _State) -> Flag:
        best = state.best
        return ~best.converged & ~best.blocked & (best.evaluations < settings.evaluations)

    start, number = jnp.clip(*box), np.float64
    residuals, jacobian = (jnp.zeros(part.shape) for part in jax.eval_shape(linearise, start))
    nothing = Point(start, number(np.inf), residuals, jacobian, np.int64(0), np.False_, np.False_)
    first = _State(nothing, start, number(1), number(1) * settings.damping, number(FIRST_GROWTH))
    return jax.lax.while_loop(unfinished, iterate, first).best


def _step(
    residuals: Vector,
    jacobian: Matrix,
    way: Vector,
    bend: Vector,
    below: Vector,
    above: Vector,
    damping: Scalar,
) -> tuple[Vector, Scalar, Scalar]:
    """The damped step within [below, above], its predicted gain, and that of an undamped step."""
    gradient, curvature = residuals @ jacobian, jacobian.T @ jacobian
    free, identity = jnp.where(gradient > 0, below < 0, above > 0), np.eye(len(gradient))
    size = jnp.max(jnp.where(free, curvature * identity, 0), initial=np.finfo(float).tiny / _EPS)

    def solve(free: Array, pull: Vector, damping: Scalar) -> Vector:
        system = jnp.where(free & free[:, None], curvature / size + damping * identity, identity)
        return cho_solve(cho_factor(system), jnp.where(free, -pull / size, 0))

    def gain(step: Vector) -> Scalar:
        return -step @ (2 * gradient + curvature @ step)

    def advance(state: tuple[Vector, Array, Flag]) -> tuple[Vector, Array, Flag]:
        # Clipping would leave the valley. So go as far as the first bound, hold the parameter
        # that meets it, and solve again for the others.
        step, free, _ = state
        pinned = jnp.where(free, 0, step)
        goal = pinned + solve(free, gradient + curvature @ pinned, damping)
        allowed = jnp.clip(goal, below, above)
        blocked = free & (jnp.abs(goal - allowed) > 0)
        reach = jnp.where(blocked, (allowed - step) / (goal - step), 1.0)
        stops = blocked & (reach == reach.min())
        step = jnp.where(stops, allowed, step + reach.min() * (goal - step))
        return step, free & ~stops, stops.any()

    start = np.zeros(len(gradient)), free, np.True_
    step, loose, _ = jax.lax.while_loop(lambda state: state[2], advance, start)
    # Follow a curved valley, as in Transtrum and Sethna's geodesic acceleration.
    turn = solve(loose, (step @ way / (way @ way)) ** 2 * bend @ jacobian, damping)
    is_slight = turn @ turn < _MOST_TURN * step @ step
    curved = jnp.where(is_slight, jnp.clip(step + turn, below, above), step)
    return curved, gain(step), gain(solve(free, gradient, _UNDAMPED))
