"""One fitted curve at any times: its values, its bands, and what a plot shows of it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from fpinn.checks import broadcast_shape, real_array
from fpinn.inverse.challenges import Member
from fpinn.inverse.clock import Clock
from fpinn.inverse.evidence import Evidence
from fpinn.inverse.model import Curve
from fpinn.inverse.observations import Observations, Probes
from fpinn.inverse.parameters import Unknowns
from fpinn.solution import Solution

if TYPE_CHECKING:
    from fpinn.plots.fit import Panel

_DRAWN_TIMES = 256


@dataclass(frozen=True)
class Forecast:
    """The curve of one member of a fit."""

    evidence: Evidence
    member: Member
    clock: Clock

    @cached_property
    def problem(self) -> Any:
        return self._parameters.problem(self.member.anchor.point.x)

    @cached_property
    def solution(self) -> Curve:
        anchor = self.member.anchor
        return anchor.solution or anchor.objective.accurate(self.problem)

    def predict(self, t: Any, x: Any = None) -> np.ndarray:
        probes, shape = self._probes(t, x)
        seen = self._observed(probes)
        template = self._parameters.model.template
        if template is not None and self._parameters.model.measure is None:
            return seen.reshape(shape + template.u0.shape)
        return seen.reshape(shape + seen.shape[1:] * (seen.shape[1] > 1))

    def band(
        self, t: Any, x: Any, level: float, prediction: bool = False, sigma: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        (probes, shape), data, ensemble = self._probes(t, x), self._data, self.evidence.ensemble
        curve, anchor, own = self.predict(t, x), self.member.anchor, self.member.positions
        slopes = anchor.objective.slopes(anchor.point.x, probes, curve.reshape(len(probes.t), -1))
        covariance = self.evidence.errors.covariance[np.ix_(own, own)]
        variance = np.sum(slopes @ covariance * slopes, axis=-1).clip(0).reshape(curve.shape)
        if data.multiplicative:
            variance = variance / np.where(curve == 0, 1, curve**2)
        if prediction and data.counts:
            variance = variance + np.abs(curve) + data.dispersion * curve**2
        elif prediction:
            typical = self._typical_sigma(slopes.shape[1]).reshape(curve.shape[len(shape) :])
            variance = variance + np.square(typical if sigma is None else sigma) * ensemble.variance
        quantile = special.stdtrit(ensemble.freedom, (1 + level) / 2)
        if data.counts:
            return _skewed_band(curve.clip(1e-300), variance, quantile)
        half = quantile * np.sqrt(variance)
        if not data.multiplicative:
            return curve - half, curve + half
        with np.errstate(over="ignore"):
            edges = curve * np.exp(-half), curve * np.exp(half)
        return np.minimum(*edges), np.maximum(*edges)

    def panel(self, name: str, details: str, until: Any, log_time: bool) -> Panel:
        from fpinn.plots.fit import Panel

        data, show = self._data, self.clock.show
        t = self._drawn_times(until, log_time)
        bands = [self.band(t, None, 0.95, new) for new in (False, True)]
        return Panel(
            name,
            details,
            show(t),
            self._observed(Probes(t)),
            np.reshape(bands, (2, 2, len(t), -1)),
            show(data.t),
            data.y,
            data.component,
            *self.residuals,
        )

    @property
    def residuals(self) -> tuple[np.ndarray, str]:
        """As a plot shows them, and their name."""
        data, fitted = self._data, self.member.series.fitted
        if data.counts:
            return -data.misfit(fitted), "residual / sd"
        name = "log ratio" if data.multiplicative else "residual"
        return data.transform(data.y) - data.transform(fitted), name

    @property
    def _parameters(self) -> Unknowns:
        return self.member.anchor.objective.parameters

    @property
    def _data(self) -> Observations:
        return self.member.anchor.objective.data

    def _drawn_times(self, until: Any, log_time: bool) -> np.ndarray:
        model, measured = self._parameters.model, np.unique(self._data.t)
        end = measured[-1] if until is None else max(float(self.clock.read(until)), measured[-1])
        if model.measure is not None:  # it may mean nothing at other spacings than the data's
            step = np.median(np.diff(measured)) if len(measured) > 1 else np.inf
            return np.r_[measured, np.arange(measured[-1], end + 1e-9 * step, step)[1:]]
        if log_time and measured[-1] > 0:
            return np.geomspace(measured[measured > 0][0], end, _DRAWN_TIMES)
        if isinstance(solution := self._solved_until(end), Solution):
            t = solution.polyline()[0]
            return t[t <= end]
        return np.union1d(np.linspace(measured[0], end, _DRAWN_TIMES), measured[:_DRAWN_TIMES])

    def _observed(self, probes: Probes) -> np.ndarray:
        parameters = self._parameters
        values = parameters.values_at(self.member.anchor.point.x)
        solution = self._solved_until(probes.t.max(initial=-np.inf))
        return np.asarray(parameters.model.observe(solution, probes, values))

    def _solved_until(self, end: float) -> Curve:
        anchor = self.member.anchor
        if end <= self._parameters.model.t_span[1]:
            return self.solution
        return anchor.objective.accurate(self._parameters.problem(anchor.point.x, float(end)))

    def _probes(self, t: Any, x: Any) -> tuple[Probes, tuple[int, ...]]:
        """A user's times and places in a row, and the shape that they came in."""
        t, t0 = self.clock.read(t), self._parameters.model.t_span[0]
        if not (np.isfinite(t) & (t >= t0)).all():
            raise ValueError(
                f"The fit begins at t0 = {self.clock.spell(t0)}. Give finite times from there."
            )
        measured = self._data.probes.x
        if (x is None) != (measured is None):
            raise ValueError("Give x, the place for each time, if and only if the fit had it.")
        if measured is None:
            return Probes(t.ravel()), t.shape
        x, point = real_array(x, "x"), measured.shape[1:]
        if point and x.shape[-1:] != point:
            raise ValueError(f"x has shape {x.shape}. Give {point[0]} coordinates for each place.")
        shape = broadcast_shape("t and the places", t.shape, x.shape[: x.ndim - len(point)])
        places = np.broadcast_to(x, shape + point).reshape(-1, *point)
        return Probes(np.broadcast_to(t, shape).ravel(), places), shape

    def _typical_sigma(self, components: int) -> np.ndarray:
        data = self._data
        counts = np.bincount(data.component, minlength=components)
        squares = np.bincount(data.component, data.weight**-2.0, components)
        return np.sqrt(np.where(counts, squares / counts.clip(1), squares.sum() / counts.sum()))


def _skewed_band(
    mean: np.ndarray, variance: np.ndarray, quantile: float
) -> tuple[np.ndarray, np.ndarray]:
    """The edges of a gamma distribution with these moments, which stay above 0 as counts do."""
    scale, tail = (variance / mean).clip(1e-12 * mean), special.ndtr(-quantile)
    low, high = (scale * special.gammaincinv(mean / scale, p) for p in (tail, 1 - tail))
    return low, high
