"""Damped Gauss-Newton steps on the host, for residuals that no one compiled loop can hold.

Those are the residuals of rivals, of groups, and of models that are solved to tolerance.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fpinn.shapes import Array, Count, Flag, Scalar, Vector

Matrix = Float[Array, "rows parameters"]
Linearisation = tuple[float, Vector, Matrix]  # the cost, the residuals and their Jacobian
TINY = 1e-200  # keeps a divisor from 0, and leaves room to multiply by the quotient

# Nielsen's update of the damping (Madsen, Nielsen and Tingleff, "Methods for non-linear least
# squares problems", section 3.2), with a faster decrease after a step that went as predicted.
FIRST_GROWTH, FASTEST_DECREASE = 3.0, 0.1
_SHORT_STEP = 100  # its gain in tolerances; after such a step a Jacobian is as good as before
_POOR_STEP = 0.25  # the share of its predicted gain
_LEAST_DAMPING, _LEAST_AFTER_A_FAILURE, _MOST_DAMPING = 1e-14, 1e-9, 1e14


class Settings(NamedTuple):
    """Those of a search. It ends once a full step would gain less than `rtol * cost + atol`."""

    rtol: Scalar = 0.0
    atol: Scalar = 0.0
    evaluations: Count = 40  # at most
    damping: Scalar = 1e-6  # at first, relative to the largest diagonal entry of J'J


class Point(NamedTuple):
    """Where a search ended.

    Attributes:
        cost: The sum of squared residuals; infinite if the start was not finite.
        evaluations: How often the residuals were computed.
        converged: Whether no step could gain more than the tolerance.
        blocked: Whether the search ended at the edge of where the residuals are finite.
    """

    x: Vector
    cost: Scalar
    residuals: Vector
    jacobian: Matrix
    evaluations: Count
    converged: Flag
    blocked: Flag


def descend(
    linearise: Callable[[Vector], Linearisation],
    box: Float[Array, "3 parameters"],
    max_step: Vector | float,
    settings: Settings,
    exact: Callable[[Vector], Linearisation] | None = None,
    joins: Callable[[Vector, float], Point | None] = lambda x, cost: None,
) -> Point:
    """Minimise a cost whose gradient is 2 J'r, and whose curvature is about 2 J'J.

    `linearise` gives the cost, r and J. The rows of `box` are the start and the two bounds. If J is
    only an estimate, `exact` gives the true one, which is asked for after a poor step and before
    the search ends. `joins` may give, for a point and its cost, the known minimum to which the
    search is sure to lead.
    """
    x, (lower, upper), (rtol, atol, evaluations, damping) = np.clip(*box), box[1:], settings
    cost, residuals, jacobian = linearise(x)
    count, growth, is_stale = 1, FIRST_GROWTH, bool(exact)
    finite, at_rest, refresh = True, False, False
    while True:
        if (known := joins(x, cost)) is not None:
            return known
        if exact and is_stale and (refresh or at_rest or count >= evaluations):
            cost, residuals, jacobian = exact(x)
            is_stale = at_rest = False
        if not (np.isfinite(cost) and np.isfinite(jacobian).all()):
            if refresh := is_stale and np.isfinite(cost):
                continue
            blank = np.zeros(residuals.shape), np.zeros(jacobian.shape)
            return Point(x, np.inf, *blank, count, False, True)
        if at_rest or count >= evaluations:
            converged, blocked = bool(at_rest and finite), bool(at_rest and not finite)
            return Point(x, float(cost), residuals, jacobian, count, converged, blocked)

        gradient, curvature = residuals @ jacobian, jacobian.T @ jacobian
        room, tolerance = (lower - x, upper - x), rtol * cost + atol
        if 0 <= _step(gradient, curvature, *room, _LEAST_DAMPING)[1] <= tolerance:
            at_rest = finite = True
            continue
        step, gain = _step(gradient, curvature, *room, damping)
        while (gain < 0 or (np.abs(step) > max_step).any()) and damping < _MOST_DAMPING:
            damping *= 4
            step, gain = _step(gradient, curvature, *room, damping)

        trial = np.where(step <= room[0], lower, np.where(step >= room[1], upper, x + step))
        there = linearise(trial)
        count, finite = count + 1, bool(np.isfinite(there[0]) and np.isfinite(there[2]).all())
        quality = min((cost - there[0]) / max(gain, TINY), 1) if finite else 0.0
        refresh = quality < _POOR_STEP
        if quality > 0:
            decrease = max(FASTEST_DECREASE, 1 - (2 * quality - 1) ** 3)
            damping = max(damping * decrease, _LEAST_DAMPING)
            x, (cost, residuals, jacobian), growth = trial, there, FIRST_GROWTH
            is_stale = bool(exact) and (is_stale or gain > _SHORT_STEP * tolerance)
        elif not is_stale:
            damping, growth = max(damping * growth, _LEAST_AFTER_A_FAILURE), 2 * growth
            at_rest = gain <= tolerance or damping > _MOST_DAMPING


def _step(
    gradient: np.ndarray, curvature: np.ndarray, below: Vector, above: Vector, damping: float
) -> tuple[np.ndarray, float]:
    """The damped step within [below, above], and its predicted gain."""
    free = np.where(gradient > 0, below < 0, above > 0) & (curvature.diagonal() > 0)
    ridge = damping * curvature.diagonal().max(where=free, initial=0) * np.eye(len(free))
    step = np.zeros_like(gradient)
    while free.any():
        pull = gradient + curvature @ (step * ~free)
        goal = step.copy()
        goal[free] = np.linalg.solve((curvature + ridge)[free][:, free], -pull[free])
        allowed = np.clip(goal, below, above)
        if not (beyond := np.flatnonzero(np.abs(goal - allowed) > 0)).size:
            step = goal
            break
        # Go as far as the first bound, hold the parameter that meets it, and solve again.
        reach = (allowed - step)[beyond] / (goal - step)[beyond]
        first = beyond[reach.argmin()]
        step += reach.min() * (goal - step)
        step[first], free[first] = allowed[first], False
    return step, float(-step @ (2 * gradient + curvature @ step))
