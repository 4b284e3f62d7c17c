"""Functions of the fitted parameters, with their uncertainty, and those that describe growth."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fpinn.errors import SolveError
from fpinn.inverse.challenges import Member
from fpinn.inverse.evidence import Evidence
from fpinn.inverse.parameters import Unknowns
from fpinn.inverse.report import between

_DIFFERENCE = 1e-4  # in coordinates
_GRID = np.linspace(0, 1, 2048)
_GROWTH = ("lag", "max_rate", "max_specific_rate", "half_time")


class Derived(NamedTuple):
    """A quantity that follows from the parameters. For an array, `interval` has a last axis of 2.

    Where it is not defined, the numbers are NaN and `remark` says why.
    """

    estimate: Any
    stderr: Any
    interval: Any
    remark: str = ""

    def __str__(self) -> str:
        if np.ndim(self.estimate):
            return repr(self)
        if math.isnan(self.estimate):
            return self.remark or "not defined"
        remark = f" ({self.remark})" * bool(self.remark)
        return f"{self.estimate:.4g}, 95% interval {between(*self.interval)}{remark}"


def derive(
    evidence: Evidence, function: Callable[[np.ndarray], Any], level: float, used: np.ndarray
) -> Derived:
    """The delta method for a function of the coordinates, of which it reads those that are `used`.

    The ends are the function's values at the two likeliest points that far out, so they follow
    its curvature and keep to its range.
    """
    parameters, errors = evidence.parameters, evidence.errors
    estimate = np.asarray(function(evidence.x), float)

    def flat(x: np.ndarray) -> np.ndarray:
        return np.ravel(function(np.clip(x, parameters.lower, parameters.upper))).astype(float)

    slopes = _slopes(flat, evidence.x, parameters, used[parameters.free[used]])
    stderr = np.sqrt(np.einsum("ip,pq,iq->i", slopes, errors.covariance, slopes).clip(0))
    reaches = [errors.reach(direction, level) for direction in slopes]
    ends = _ends(flat, [(evidence.x - reach, evidence.x + reach) for reach in reaches])
    for allowance in evidence.allowances:
        if slopes[:, own := allowance.member.positions].any():
            points = np.tile(evidence.x, (len(slopes), 2, 1))
            points[..., own] = [
                allowance.extremes(direction, level) for direction in slopes[:, own]
            ]
            ends += _ends(flat, points)
    low, high = np.fmin.reduce([estimate.ravel(), *ends]), np.fmax.reduce([estimate.ravel(), *ends])
    unbounded = _is_unseen(evidence, slopes) | np.isnan(ends).any(axis=0) & ~np.isnan(low)
    stderr = np.where(_is_unseen(evidence, slopes), np.inf, stderr)
    interval = np.where(unbounded[:, None], [-np.inf, np.inf], np.c_[low, high])
    if not estimate.ndim:
        return Derived(float(estimate), float(stderr[0]), tuple(interval[0].tolist()))
    return Derived(estimate, stderr.reshape(estimate.shape), interval.reshape(*estimate.shape, 2))


def _slopes(
    function: Callable[[np.ndarray], np.ndarray], x: np.ndarray, box: Unknowns, used: np.ndarray
) -> np.ndarray:
    slopes = np.zeros((len(function(x)), len(x)))
    for index in used:
        step = _DIFFERENCE * (np.arange(len(x)) == index)
        below, above = np.clip([x - step, x + step], box.lower, box.upper)
        slopes[:, index] = (function(above) - function(below)) / (above - below)[index]
    return np.nan_to_num(slopes)


def _ends(function: Callable[[np.ndarray], np.ndarray], pairs: Any) -> list[np.ndarray]:
    """Each quantity at its own pair of points."""
    return [np.array([function(pair[end])[i] for i, pair in enumerate(pairs)]) for end in (0, 1)]


def _is_unseen(evidence: Evidence, slopes: np.ndarray) -> np.ndarray:
    """Whether each quantity changes in a direction that the data do not see."""
    if not evidence.errors.unseen.any():
        return np.zeros(len(slopes), bool)
    # The slopes that the data see are combinations of the Jacobian's rows.
    rows = []
    for member in evidence.members:
        triangle = np.linalg.qr(member.anchor.point.jacobian, mode="r")
        rows.append(np.zeros((len(triangle), len(evidence.x))))
        rows[-1][:, member.positions] = triangle
    jacobian = np.concatenate(rows) * evidence.parameters.free
    root = evidence.errors.root
    left = slopes - slopes @ root @ (jacobian @ root).T @ jacobian
    return np.linalg.norm(left, axis=1) > 1e-2 * np.linalg.norm(slopes, axis=1)


def growth(evidence: Evidence, member: Member, level: float) -> dict[str, Derived]:
    """The numbers by which a growth curve is reported. See `FitResult.growth`."""
    objective = member.anchor.objective
    parameters, (t0, end) = objective.parameters, objective.parameters.model.t_span
    problem = parameters.model.template
    if problem is None or problem.u0.ndim:
        raise ValueError("growth describes the solution of one equation. Use derive for others.")
    t = t0 + (end - t0) * _GRID

    def numbers(x: np.ndarray) -> np.ndarray:
        own = x[member.positions]
        values = parameters.values_at(own)
        try:
            u = np.asarray(objective.accurate(parameters.problem(own))(t))
        except (SolveError, ValueError):
            return np.full(len(_GROWTH), np.nan)
        return _growth_numbers(t - t0, u, values)

    found = derive(evidence, numbers, level, member.positions)
    fitted = parameters.problem(member.anchor.point.x)
    remarks = dict.fromkeys(_GROWTH, "")
    if fitted.order is not None and fitted.order < 1 and fitted.evaluate(t0, fitted.u0) != 0:
        steep = "not defined below order 1, where the slope starts infinite; fix order=1 for it"
        remarks |= dict.fromkeys(_GROWTH[1:3] if "lag" in parameters.shapes else _GROWTH[:3], steep)
    if "capacity" not in parameters.shapes:
        remarks["half_time"] = "not defined, as the model has no capacity"
    elif np.isnan(found.estimate[-1]):
        remarks["half_time"] = (
            "not defined, as the curve does not pass half its capacity in the data"
        )
    for name in np.array(_GROWTH)[np.isnan(found.estimate)]:
        remarks[name] = remarks[name] or "not defined, as the curve does not rise"
    return {
        name: Derived(math.nan, math.nan, (math.nan, math.nan), remarks[name])
        if remarks[name]
        else Derived(float(estimate), float(stderr), (max(float(low), 0.0), float(high)))
        for name, estimate, stderr, (low, high) in zip(_GROWTH, *found[:3], strict=True)
    }


def _growth_numbers(elapsed: np.ndarray, u: np.ndarray, values: dict[str, Any]) -> np.ndarray:
    """The lag is where the steepest tangent meets the first level (Zwietering and others, 1990)."""
    speed = np.gradient(u, elapsed, edge_order=2)
    steepest, half = speed.argmax(), values.get("capacity", np.nan) / 2
    if speed[steepest] <= 0 or u.min() <= 0:
        return np.full(len(_GROWTH), np.nan)
    tangent_lag = elapsed[steepest] - (u[steepest] - u[0]) / speed[steepest]
    half_time = np.interp(half, np.maximum.accumulate(u), elapsed, left=np.nan, right=np.nan)
    return np.array([values.get("lag", tangent_lag), speed[steepest], (speed / u).max(), half_time])
