"""Bifurcation diagrams: where orbits end up, against a parameter."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike

from fpinn._jax.compiled import quick_to_compile
from fpinn._jax.parallel import on_each_device
from fpinn.checks import finite_array, whole_number
from fpinn.dynamics.escape import Outcome
from fpinn.dynamics.orbits import Orbit, follow, why_it_stopped
from fpinn.dynamics.sets import INDEX, Rows, Sets, numbers_of, recurrence_at
from fpinn.dynamics.span import LOOKAHEAD, checked_steps, local_tolerance, transient_share
from fpinn.equations.problem import Problem
from fpinn.errors import Status
from fpinn.io.storage import PathLike
from fpinn.maps.iteration import CACHED_ROWS, iterate
from fpinn.maps.map import Map, Recurrence
from fpinn.operators.quadrature import legendre_series
from fpinn.shapes import Array, Vector

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_VALUES = 10**9
_STEPS, _KEEP, _TRANSIENT = 1000, 200, 0.5
_SAMPLES = 32  # on a window, and again in each zoom on a maximum
_ZOOMS = 3
_ON_TIME = 1e-9  # of a period, by which rounding may put the last one past the end
_PROMINENCE = 10  # times the error, by which a maximum stands out from a gap between windows
_ROUNDING_IN_ULPS = 100
_VALUES_IN_CHUNK = 2**20


@dataclass(frozen=True, repr=False)
class Bifurcation:
    """The late values of one component, for each value of a parameter.

    Attributes:
        name: The parameter.
        parameter: Its values, shape (n,).
        values: Shape (n, keep), padded with NaN. For a map, the last values. For an equation, the
            last maxima, or the final value if there are none, or the values once a `period`.
        escaped: Whether each orbit leaves for infinity. Its values are NaN.
        failed: Whether it could not be followed for another reason. So are these.
    """

    name: str
    parameter: np.ndarray
    values: np.ndarray
    escaped: np.ndarray
    failed: np.ndarray
    _label: str = field(repr=False)

    def plot(self, path: PathLike | None = None, *, ax: Axes | None = None) -> Figure:
        """Draw the diagram, shaded where orbits are missing. See `Solution.plot`."""
        from fpinn.plots.dynamics import plot_diagram

        missing = {"escapes": self.escaped, "cannot be followed": self.failed}
        return plot_diagram(self.name, self.parameter, self._label, self.values, missing, path, ax)

    def __repr__(self) -> str:
        return (
            f"Bifurcation({len(self.parameter)} values of {self.name}, "
            f"{self.escaped.sum()} escape, {self.failed.sum()} fail)"
        )


def bifurcation(
    system: Problem | Map,
    /,
    *,
    component: int = 0,
    steps: int | None = None,
    transient: float | None = None,
    keep: int = _KEEP,
    period: ArrayLike | None = None,
    rtol: float = 1e-4,
    atol: ArrayLike = 0.0,
    **values: Any,
) -> Bifurcation:
    """Follow an orbit for each value of a parameter, and keep where it ends up.

    Each orbit starts afresh from `u0`. One that escapes or cannot be followed is left out, and a
    `SweepWarning` lists those.

    Args:
        system: An equation, which is followed over its `t_span`, or a map.
        component: The one to show. Of a complex state, the real parts come first.
        steps: The length of a map's orbits, by default 1,000.
        transient: The time, or the steps, to leave out at the start. The default is half.
        keep: The most values to keep of each orbit.
        period: For a forced equation, show u at t0 + k period in place of its maxima. It may
            hold one period for each value. If nothing else varies, and the system has a
            parameter of this name, it is that parameter.
        rtol: The tolerance of each window of an equation.
        atol: As for `solve`.
        **values: The parameter and its values, such as `order=np.linspace(0.9, 1, 200)`. Further
            keywords are zipped with it, as in `sweep`.
    """
    sets = Sets.of(system, values)
    if not sets.rows and period is not None and "period" in numbers_of(sets.subject):
        sets, period = Sets.of(sets.subject, {"period": period}), None
    if not sets.rows:
        raise TypeError("Give a parameter and its values, such as order=np.linspace(0.9, 1, 200).")
    subject, steps = sets.subject, checked_steps(sets, steps, _STEPS, 1)
    share = transient_share(sets, steps, transient, _TRANSIENT)
    size = np.size(subject.u0)
    whole_number(component, "component", 0, size * (1 + np.iscomplexobj(subject.u0)) - 1)
    whole_number(keep, "keep", 1, MAX_VALUES // sets.size)
    label = f"u[{component % size}]" if np.ndim(subject.u0) else "u"
    if np.iscomplexobj(subject.u0):
        label = f"{'Re' if component < size else 'Im'} {label}"

    if isinstance(subject, Map):
        if period is not None:
            raise TypeError("period is for forced equations. A map shows each of its last values.")
        keep = min(keep, steps - int(share * steps))
        kept, outcome = last_values(sets, steps, keep, component)
    else:
        tolerance, periods = local_tolerance(subject, rtol, atol), _periods(sets, period)
        summary = partial(_late_values, subject.t_span, share, keep, periods)
        kept, outcome = follow(sets, tolerance, summary, component)
        label = f"maxima of {label}" if period is None else f"{label}, once a period"
        kept[outcome.escaped] = np.nan

    status, escaped = outcome.status, outcome.escaped
    failed = (status != Status.SOLVED) & ~escaped
    sets.warn(escaped, "The orbit escapes, and is left out.")
    for cause in np.unique(status[failed]):
        sets.warn(failed & (status == cause), f"The orbit is left out, as {why_it_stopped(cause)}.")
    return Bifurcation(sets.name, sets.values, kept, escaped, failed, label)


def last_values(sets: Sets, steps: int, keep: int, component: int = 0) -> tuple[Array, Outcome]:
    """The last values of each set of a map or else NaN, and its outcome."""
    assert isinstance(sets.subject, Map)
    recurrence = sets.subject.recurrence
    chunk = int(np.clip(_VALUES_IN_CHUNK // (steps * len(recurrence.u0)), 1, CACHED_ROWS))
    compiled = quick_to_compile(_last_values, "steps", "keep", "component")
    iterated = partial(compiled, steps, keep, component, recurrence)
    kept, outcome = sets.mapped(iterated, chunk, "Iterating")
    missing = outcome.escaped | (outcome.status != Status.SOLVED)
    return np.where(missing[:, None], np.nan, kept), outcome


def _last_values(
    steps: int, keep: int, component: int, recurrence: Recurrence, rows: Rows
) -> tuple[Array, Outcome]:
    def of_rows(recurrence: Recurrence, rows: Rows) -> tuple[Array, Outcome]:
        count, length = len(rows[INDEX]), steps + LOOKAHEAD
        order = rows["order"].reshape(count, -1) if "order" in rows else recurrence.order[None]
        u0 = rows["u0"].reshape(count, -1) if "u0" in rows else jnp.tile(recurrence.u0, (count, 1))
        values = iterate(
            lambda window, row: recurrence_at(recurrence, row).step(window),
            rows,
            jnp.asarray(order),
            jnp.asarray(u0),
            length,
            recurrence.delays,
            recurrence.history,
        )
        return values[:, steps - keep : steps, component], Outcome.of_map(values)[0]

    return on_each_device(of_rows, recurrence, rows)


def _periods(sets: Sets, period: ArrayLike | None) -> Vector | None:
    if period is None:
        return None
    assert isinstance(sets.subject, Problem)
    periods, span = finite_array(period, "period"), np.ptp(sets.subject.t_span)
    if periods.shape not in ((), (sets.size,)) or periods.min() <= 0 or periods.max() > span:
        raise ValueError(
            f"period must be above 0 and at most the span, {span:g}: one number, or one for each "
            f"value of {sets.name}."
        )
    return np.broadcast_to(periods, sets.size)


def _late_values(
    t_span: tuple[float, float],
    share: float,
    keep: int,
    periods: Vector | None,
    orbit: Orbit,
) -> tuple[Vector, Outcome]:
    (first, last), found = t_span, np.zeros(0)
    if orbit.status == Status.SOLVED:
        since, curve = first + share * (last - first), _Curve(orbit)
        if periods is None:
            found = curve.maxima(curve.place_of(since))
        else:
            period = periods[orbit.set_index]
            count = np.floor((last - first) / period + _ON_TIME)
            t = first + period * (count - np.arange(keep)[::-1])
            found = curve(curve.place_of(t[t >= min(since, t[-1])]))
    found = found[-keep:]
    return np.r_[found, np.full(keep - len(found), np.nan)], orbit.outcome


class _Curve:
    """One component, against a place that counts windows and runs along their own coordinates."""

    def __init__(self, orbit: Orbit) -> None:
        self.orbit, self.series = orbit, legendre_series(orbit.observed)

    def __call__(self, place: Array) -> Array:
        window = np.minimum(place.astype(int), len(self.series) - 1)
        series = np.moveaxis(self.series[window], -1, 0)
        return legendre.legval(2 * (place - window) - 1, series, tensor=False)

    def place_of(self, t: Array) -> Array:
        end, width, power = self.orbit.end, self.orbit.width, self.orbit.power
        window = np.minimum(np.searchsorted(end, t, side="right"), len(end) - 1)
        return window + np.clip(1 - (end[window] - t) / width[window], 0, 1) ** power[window]

    def maxima(self, first: float) -> Vector:
        """Those after the place `first`, or else the final value."""
        from scipy.signal import find_peaks  # slow to import

        first_window = int(first)
        rounding = _ROUNDING_IN_ULPS * np.spacing(np.abs(self.orbit.observed).max())
        last_terms = np.abs(self.series[first_window:, -2:]).sum(axis=1).max()
        prominence = _PROMINENCE * (last_terms + rounding)
        x = np.arange(_SAMPLES) / _SAMPLES
        basis = legendre.legvander(2 * x - 1, self.series.shape[1] - 1)
        sampled = self.series[first_window:] @ basis.T
        places = first_window + find_peaks(sampled.ravel(), prominence=prominence)[0] / _SAMPLES
        places = places[places >= first]
        if not places.size:
            return self.orbit.observed[-1, -1:]
        reach = 1 / _SAMPLES
        for _ in range(_ZOOMS):
            near = places[:, None] + reach * np.linspace(-1, 1, _SAMPLES + 1)
            places = near[np.arange(len(near)), self(near).argmax(axis=1)]
            reach *= 2 / _SAMPLES
        return self(places)
