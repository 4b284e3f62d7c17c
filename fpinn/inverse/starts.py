"""Start values for the growth models, from a regression that needs no solver.

The integral form u = u0 + I^order f(u) is linear in u0, the rate and the harvest once the data
stand in for u on the right. So a grid over the other parameters is cheap to search.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import special

from fpinn.equations.laws import GrowthLaw
from fpinn.inverse.model import BACKGROUND, Model, Values
from fpinn.inverse.observations import Observations
from fpinn.inverse.parameters import Unknowns

Ranges = Mapping[str, tuple[float, float]]

_ORDERS = np.array([1.0, 0.85, 0.7, 0.55, 0.4, 0.25, 1.2, 1.5])  # as far as the bounds allow
_MOST_STARTS = 8
_OUTLINE_POINTS, _PERIODIC_OUTLINE_POINTS = 32, 160
_SAME_FREQUENCY = 0.6  # in cycles over the span: closer ones lead to one minimum


def search_ranges(model: Model, data: Observations) -> tuple[Ranges, dict[str, float]]:
    """The `positive` and `scales` of `choose_parameters`."""
    law, values, (t0, end) = model.law, model.values, model.t_span
    size = np.abs(data.y).max() or 1.0
    limits: Ranges = {}
    scales = {"u0": 0.03 * size} if "u0" in values and not np.any(values["u0"]) else {}
    if law and values["u0"] > 0 and (not law.positive or values["rate"] > 0):
        limits, scales = _law_ranges(law, size, end - t0, len(data.firsts))
    if model.has_background:
        scales[BACKGROUND] = data.y.min() if data.multiplicative else 0.1 * size
    return limits, scales


def first_guesses(
    parameters: Unknowns,
    data: Observations,
    start: Values,
    own_start: bool,
    informed: bool,
) -> list[np.ndarray]:
    """Points to search from, the most promising first."""
    model = parameters.model
    if not (informed and model.law):
        return [parameters.encode(start)]
    ranges = dict(zip(parameters.labels, parameters.limits.T, strict=True))
    levels = np.clip([0, 0.9 * data.y.min()], *ranges.get(BACKGROUND, (0, 0)))
    suggestions = [
        [
            {name: value for name, value in (guess | {BACKGROUND: level}).items() if name in ranges}
            for guess in regression_starts(
                model.law, replace(data, y=data.y - level), model.t_span[0], ranges
            )
        ]
        for level in np.unique(levels)
    ]
    suggested = [guess for guesses in zip(*suggestions, strict=False) for guess in guesses]
    first = [start] if own_start else [suggested[0] | dict(start)] if start else []
    return [parameters.encode(guess) for guess in [*first, *suggested]]


def _law_ranges(
    law: GrowthLaw, size: float, span: float, times: int
) -> tuple[Ranges, dict[str, float]]:
    """Beyond these limits, a positive parameter is as good as 0 or infinite for such data."""
    limits = {"u0": (1e-12 * size, 1e6 * size)}
    if not law.positive:
        return limits, {"rate": 0.1 / max(span, 1)}
    limits |= {
        "rate": (1e-6 / max(span, 1), 1e4 / min(span, 1)),
        "capacity": (1e-6 * size, law.vast * size),
        "shape": (1e-3, 1e2),
        "lag": (1e-4 * span, 10 * span),
        "period": (span / times, 1e2 * span),  # the data could not show a shorter one
    }
    if not law.crowding_fades:
        return limits, {}
    return limits, {"capacity": 5 * size, "harvest": 0.01 * size / max(span, 1)}


def regression_starts(
    law: GrowthLaw, data: Observations, t0: float, ranges: Ranges
) -> list[dict[str, float]]:
    """Starts with different orders, the most promising first.

    `ranges` holds the user's bounds, and a fixed value as two equal bounds.
    """
    points = _PERIODIC_OUTLINE_POINTS if "period" in law.positive else _OUTLINE_POINTS
    t, u, measured = _outline(data, t0, points)
    span, top = t[-1] - t0, u.max()
    axes = {
        "order": _ORDERS,
        "capacity": top * np.array([0.5, 0.8, 0.95, 1.02, 1.1, 1.2, 1.4, 1.8, 2.5, 5, 30]),
        "shape": np.array([0.3, 1.0, 3.0]),
        "lag": span * np.array([0.02, 0.07, 0.15, 0.3, 0.5]),
        "period": span / np.arange(0.5, max(1, min(len(t) / 3, 40)), 0.125),
    }
    orders, *others = (
        np.unique(np.clip(axes[name], *ranges.get(name, (0, np.inf))))
        for name in ("order", *law.positive)
    )
    mesh = np.meshgrid(*others, indexing="ij")
    grid = {name: axis.reshape(-1, 1) for name, axis in zip(law.positive, mesh, strict=True)}
    middles = (t[1:] + t[:-1]) / 2, (u[1:] + u[:-1]) / 2
    units = [{name: float(name == own) for name in law.linear} for own in law.linear]
    terms = np.stack([np.atleast_2d(law(*middles, grid | unit)) for unit in units], axis=-1)
    weight = (1 / u if data.multiplicative else np.ones_like(u))[measured, None]
    lags = np.maximum(t[measured, None] - t, 0)

    fits = []
    for order in orders:
        integral = -np.diff(lags**order) / special.gamma(order + 1)
        columns = weight * (integral @ terms)
        columns = np.concatenate([columns, np.broadcast_to(weight, columns[..., :1].shape)], -1)
        fits.append(_regress(columns, weight[:, 0] * u[measured]))
    coefficients, costs = map(np.array, zip(*fits, strict=True))

    starts: list[dict[str, float]] = []
    while np.isfinite(costs).any() and len(starts) < _MOST_STARTS:
        row, column = np.unravel_index(np.nanargmin(costs), costs.shape)
        start = dict(zip([*law.linear, "u0"], coefficients[row, column], strict=True))
        start |= {name: axis[column, 0] for name, axis in grid.items()} | {"order": orders[row]}
        # The regression cannot see a u0 that is small beside the noise.
        start["u0"] = np.clip(start["u0"], u[0] / 3, 3 * u[0])
        if law.positive:
            start["rate"] = max(start["rate"], 0.05 / span ** orders[row])
        starts.append(start)
        # The next start gets another order, or another period, as each has its own minimum.
        if "period" in grid and np.ptp(grid["period"]):
            apart = np.abs(span / grid["period"][:, 0] - span / start["period"])
            costs[:, apart < _SAME_FREQUENCY] = np.inf
        else:
            costs[row] = np.inf
    return starts


def _outline(data: Observations, t0: float, count: int) -> tuple[np.ndarray, ...]:
    """At most `count` positive means of the data, led in from t0, and which ones are measured."""
    firsts = data.firsts[:: -(-len(data.firsts) // count)]
    sizes = np.diff(firsts, append=len(data.t))
    t, u = (np.add.reduceat(values, firsts) / sizes for values in (data.t, data.y))
    top = np.abs(u).max() or 1.0
    u = np.maximum(u, (1e-12 if data.multiplicative else 3e-3) * top)
    lead = np.linspace(t0, t[0], 8, endpoint=False) if t[0] > t0 else np.empty(0)
    half = len(t) // 2
    growth = np.log(u[half] / u[0]) / (t[half] - t[0]) if half else 0.0
    guessed = u[0] * np.exp(np.clip(growth * (lead - t[0]), -8, 3))
    return np.r_[lead, t], np.r_[guessed, u], np.arange(len(lead) + len(t)) >= len(lead)


def _regress(columns: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and sums of squares of a stack of small linear regressions."""
    sizes = np.linalg.norm(columns, axis=1, keepdims=True) + np.finfo(float).tiny
    unit = columns / sizes
    gram = unit.mT @ unit + 1e-10 * np.eye(unit.shape[-1])
    coefficients = np.linalg.solve(gram, unit.mT @ target[:, None])
    costs = (((unit @ coefficients)[..., 0] - target) ** 2).sum(axis=1)
    return coefficients[..., 0] / sizes[:, 0], costs
