"""A fitted model: its estimates, what the data leave open, and its predictions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fpinn.checks import require_level
from fpinn.inverse import comparison, derived, report
from fpinn.inverse.clock import Clock
from fpinn.inverse.derived import Derived
from fpinn.inverse.field_views import field_views
from fpinn.inverse.findings import Findings
from fpinn.inverse.forecast import Forecast
from fpinn.inverse.observations import Observations
from fpinn.inverse.report import Note
from fpinn.inverse.rivals import Feature
from fpinn.inverse.study import Study
from fpinn.io import storage
from fpinn.progress import overall_progress
from fpinn.text import first_few

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fpinn.plots.fit import Panel

_MOST_NAMED = 4  # orders in the title of a plot


class FitResult:
    """What `fpinn.fit` returns. `print(result)` shows a table and the verdict on the order.

    Intervals, the test of the order and bands need further fits, so they are computed when first
    asked for. Wherever a method takes a name, "u0[1]" picks one entry of a vector, and "rate[A]"
    the value of group A.

    Attributes:
        estimates: The value of each parameter, fixed ones included.
        labels: The name of each single value, in the order of `covariance`.
        groups: The labels of the groups, as text.
        dispersion: For counts, whose variance is mean + dispersion * mean^2.
        t0: Where the memory starts, in the solution's time.
        rmse: The root of the mean squared residual, unweighted and in the unit of the data.
        rss: The sum of squares that was minimised: weighted, and of logarithms if the noise is
            multiplicative. For counts it is the deviance.
        points: The number of values that were fitted.
        dropped: The number left out because they lack a time, a value or a sigma.
        converged: Whether the search came to rest.
        fixed: The parameters that were not fitted.
        at_bound: The fitted parameters whose estimates lie on a bound.
    """

    def __init__(
        self, study: Study, clock: Clock, data: Observations, names: tuple[str, str]
    ) -> None:
        self._study, self._evidence, self._names = study, study.run(), names
        evidence, parameters = self._evidence, self._evidence.parameters
        self._parameters = parameters
        self._findings = Findings(evidence)
        self._forecasts = {m.label: Forecast(evidence, m, clock) for m in evidence.members}

        self.model, self.clock, self.data = parameters.model.name, clock, data
        self.noise, self.correlated = data.noise, study.correlated
        self.dispersion = evidence.members[0].anchor.objective.data.dispersion
        self.groups = [label for label in study.labels if label]
        self.labels = parameters.labels
        self.values = parameters.decode(evidence.x)
        self.estimates = parameters.by_name(self.values)
        self.t0 = float(parameters.model.t_span[0])
        self.rss = evidence.ensemble.cost
        self.points, self.dropped = len(data.y), data.dropped
        self.converged = self._findings.converged
        self.fixed = self._labelled(~parameters.free)
        self.at_bound = self._labelled(self._findings.at_bound)
        gaps = [m.series.fitted - m.anchor.objective.data.y for m in evidence.members]
        self.rmse = float(np.sqrt(np.mean(np.concatenate(gaps) ** 2)))

    @property
    def problem(self) -> Any:
        """The fitted problem or formula. With groups, a dict of them."""
        return self._by_group(lambda forecast: forecast.problem)

    @property
    def solution(self) -> Any:
        """Its solution from t0 to the last measurement, checked to tolerance.

        For dates it counts days since t0, and for durations hours.
        """
        return self._by_group(lambda forecast: forecast.solution)

    @property
    def covariance(self) -> np.ndarray:
        """The covariance of the estimates, with a row and a column for each of `labels`.

        A fixed value has zeros. One that others can make up for has an infinite variance.
        """
        return self._findings.covariance

    @cached_property
    def stderr(self) -> dict[str, Any]:
        """The standard errors: 0 if fixed, infinite if other parameters can make up for one."""
        return self._parameters.by_name(self._findings.standard_errors)

    @property
    def is_exact(self) -> bool:
        """Whether the residuals are as small as the solver's own error."""
        return self._findings.is_exact

    @property
    def rate_unit(self) -> str | None:
        """The unit of a built-in model's rate, which depends on the order."""
        if self._parameters.model.law is None or not self._parameters.model.orders:
            return None
        power = format(self.estimates["order"], ".4g") if "order" in self.estimates else "order"
        return f"{self.clock.unit or '(unit of time)'}^-{power}"

    @property
    def aicc(self) -> float:
        """Akaike's criterion for small samples. Of two fits to the same data, the lower is better.

        It compares models, and also kinds of noise. It takes the points to be independent.
        """
        return comparison.aicc(self._study, self._evidence, self.data)

    def interval(self, name: str, level: float = 0.95) -> Any:
        """The profile-likelihood interval `(lower, upper)`; for a vector, an array of such rows.

        An end that the data do not close is the parameter's bound, which may be 0 or infinite.
        With the default noise, it also holds the values of a rival that the data cannot rule out.
        """
        at = self._parameters.find(name)
        ends = [self._findings.interval(int(index), level) for index in at.flat]
        return np.reshape(ends, (*at.shape, 2)) if at.ndim else ends[0]

    def order_test(self, name: str = "order") -> Any:
        """The p-value of a likelihood-ratio test of the hypothesis that the order is 1.

        It assumes the model. `supports_memory` also weighs the rivals.

        Where 1 is a bound, the statistic is 0 half of the time, so the test is one-sided (Self
        and Liang, 1987). The value is NaN if the order is fixed, if its bounds exclude 1, or if
        the equation cannot be solved at order 1.
        """
        at = self._parameters.find(name)
        if not self._parameters.coordinates.linear[at].all():
            raise ValueError(f"order_test takes the name of an order, not {name!r}.")
        with overall_progress("Testing the order"):
            p_values = [self._evidence.p_value(int(index)) for index in at.flat]
        return np.array(p_values) if at.ndim else p_values[0]

    def derive(self, function: Callable[[dict[str, Any]], Any], level: float = 0.95) -> Derived:
        """A function of the parameters by name, with its `estimate`, `stderr` and `interval`."""
        parameters = self._parameters

        def at(x: np.ndarray) -> Any:
            return function({**parameters.model.constants, **parameters.values_at(x)})

        with overall_progress("Finding an interval"):
            return derived.derive(self._evidence, at, level, np.arange(len(self.labels)))

    def growth(self, level: float = 0.95, *, group: Any = None) -> dict[str, Derived]:
        """The numbers by which a growth curve is reported, within the span of the data.

        `lag` is the model's own, or else where the steepest tangent meets the level of `u0`.
        `max_rate` is the largest du/dt, `max_specific_rate` the largest (du/dt) / u, and
        `half_time` the time to half the capacity. Times count from t0. One that is not defined is
        NaN, and its `remark` says why.
        """
        with overall_progress("Finding the intervals"):
            return derived.growth(self._evidence, self._forecast(group).member, level)

    def group_test(self, name: str) -> float:
        """The p-value of the hypothesis that a parameter is the same in all groups.

        It is an F test against the fit with that parameter shared, or not shared, and allows for
        the noise's form as the intervals do (Rao and Scott, 1984).
        """
        return comparison.group_test(self._study, self._evidence, name)

    @cached_property
    def undetermined(self) -> list[str]:
        """The fitted parameters that the data do not determine.

        Their 95% interval is open at one end, fills their bounds or spans a factor of 100. An
        order counts if its interval is wider than 0.5, or if it has run down to its lower bound.
        """
        return [estimate.label for estimate in self._findings.estimates if estimate.undetermined]

    @property
    def supports_memory(self) -> bool:
        """Whether an order's 95% interval excludes 1, and the fit beats every rival at order 1."""
        return any(order.supports_memory for order in self._findings.orders)

    @property
    def verdict(self) -> str:
        """One line on whether the data support a fractional order, or which rival fits as well."""
        return report.verdict(self._findings.orders)

    @property
    def finding(self) -> str:
        """The verdict in a few words, such as "below 1"."""
        return ", ".join(order.finding for order in self._findings.orders)

    @property
    def rival(self) -> str | None:
        """What explains the data at order 1 as well as memory does, such as "a background"."""
        return next((order.rival for order in self._findings.orders if order.rival), None)

    @property
    def allowances(self) -> list[str]:
        """What the model lacks and the intervals allow for, such as "a linear drift"."""
        found = {allowance.rival.feature for allowance in self._evidence.allowances}
        return [feature.phrase for feature in Feature if feature in found]

    @cached_property
    def notes(self) -> list[Note]:
        """Reasons for care, such as dropped points or a model that does not fit."""
        return self._findings.notes(self.data)

    def predict(self, t: Any, x: Any = None, *, group: Any = None) -> np.ndarray:
        """What would be measured at any times from t0 on: `u`, or `measure`, with the background.

        The shape is `t.shape + u0.shape`, or as the measure has it. A field also takes the places
        `x`, one for each time. The two broadcast, so `predict(t[:, None], x)` gives a grid.

        Raises:
            SolveError: The solution does not exist that far.
        """
        return self._forecast(group).predict(t, x)

    def band(
        self,
        t: Any,
        level: float = 0.95,
        *,
        x: Any = None,
        prediction: bool = False,
        sigma: Any = None,
        group: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper edges of a pointwise band around `predict(t)`, by the delta method.

        Args:
            t: Times from t0 on.
            level: The probability that the band is to cover at each time.
            x: For a field, the place for each time.
            prediction: Whether to cover a new measurement, rather than the true curve.
            sigma: The new measurements' sigma. By default, the root mean square of the fitted
                ones'.
            group: The group whose curve it is.
        """
        require_level(level)
        return self._forecast(group).band(t, x, level, prediction, sigma)

    def to_dict(self) -> dict[str, Any]:
        """All results under the keys that `fpinn fit --json` prints."""
        undetermined = self.undetermined  # first, as it finds all intervals under one progress bar
        return {
            "model": self.model,
            "estimates": self.estimates,
            "stderr": self.stderr,
            "intervals": {name: self.interval(name) for name in self.estimates},
            "rmse": self.rmse,
            "aicc": self.aicc,
            "order_p_value": self.order_test() if self._has_one_order else math.nan,
            "supports_memory": self.supports_memory,
            "rival": self.rival,
            "allowances": self.allowances,
            "verdict": self.verdict,
            "t0": self.t0 if self.clock.origin is None else self.clock.spell(self.t0),
            "rate_unit": self.rate_unit,
            "noise": self.noise,
            "correlated": self.correlated,
            **({"dispersion": self.dispersion} if self.data.counts else {}),
            "points": self.points,
            "dropped": self.dropped,
            "converged": self.converged,
            "fixed": self.fixed,
            "at_bound": self.at_bound,
            "undetermined": undetermined,
            "notes": list(self.notes),
        }

    def plot(
        self,
        path: storage.PathLike | None = None,
        *,
        until: Any = None,
        labels: tuple[str, str] | None = None,
        log: str = "",
    ) -> Figure:
        """Plot the data, the fit, its bands and the residuals, and write them to `path` if given.

        Args:
            path: A file name, whose suffix sets the format.
            until: A time up to which to draw the forecast.
            labels: The names of the two axes. By default those of the data's pandas columns.
            log: The axes that are logarithmic: "x", "y" or "xy".
        """
        from fpinn.plots.field_fit import plot_field_fits
        from fpinn.plots.fit import MAX_PANELS, plot_fits

        groups: list[Any] = self.groups[:MAX_PANELS] or [None]
        with overall_progress("Drawing"):
            if self.data.places is None:
                panels = [
                    self.panel(g or "", until, with_t0=g is None, group=g, log=log) for g in groups
                ]
                return plot_fits(panels, path, labels or self._names, log)
            titles = {g: f"{g or ''}\n{self._details(g, with_t0=g is None)}" for g in groups}
            views = [v for g in groups for v in field_views(self._forecast(g), titles[g], until)]
            return plot_field_fits(views, path, labels or self._names, log)

    def panel(
        self,
        name: str = "",
        until: Any = None,
        *,
        with_t0: bool = True,
        group: Any = None,
        log: str = "",
    ) -> Panel:
        """What `plot` draws of one curve, for a figure that holds several fits."""
        return self._forecast(group).panel(name, self._details(group, with_t0), until, "x" in log)

    def __str__(self) -> str:
        noise = f"{self.noise} noise" + " that may be correlated" * self.correlated
        if self.data.counts:
            noise = f"the noise of counts (dispersion {self.dispersion:.3g})"
        groups = f" in {len(self.groups)} groups" * bool(self.groups)
        lines = [
            f"{self.model} fitted to {self.points:,} points{groups} with {noise}; "
            f"the memory starts at t0 = {self.clock.spell(self.t0)}",
            report.table(self._findings.estimates),
            f"rmse {self.rmse:.6g}, AICc {self.aicc:.2f}"
            + (f"; the rate is in {self.rate_unit}" if self.rate_unit else ""),
            *report.allowances(self.allowances),
            self.verdict,
            *self.notes,
        ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        pairs = (
            f"{name}={value:.6g}" for name, value in zip(self.labels, self.values, strict=True)
        )
        return f"FitResult({self.model}, {', '.join(pairs)}, t0={self.t0:g}, rmse={self.rmse:.6g})"

    @property
    def _has_one_order(self) -> bool:
        return "order" in self.estimates and "order" in self._parameters.model.orders

    def _forecast(self, group: Any) -> Forecast:
        label = "" if group is None else str(group)
        if label not in self._forecasts:
            if not self.groups:
                raise ValueError("The fit has no groups. Leave out group=.")
            raise ValueError(f"Give group=, as one of {first_few(self.groups)}, not {group!r}.")
        return self._forecasts[label]

    def _details(self, group: Any, with_t0: bool) -> str:
        """The line above a plot."""
        positions, details = self._forecast(group).member.positions, [self.model]
        if at := positions[self._parameters.coordinates.linear[positions]][:_MOST_NAMED].tolist():
            orders = ", ".join(f"{order:.2f}" for order in self.values[at])
            if not self._parameters.free[at].any():
                orders += " (fixed)"
            elif self._parameters.model.in_space:  # its interval would take dozens of slow solves
                pairs = zip(self.values[at], self._findings.standard_errors[at], strict=True)
                orders = ", ".join(f"{order:.3f} ± {stderr:.3f}" for order, stderr in pairs)
            elif any(map(self._findings.is_undetermined, at)):
                orders += " (not determined)"
            details.append(f"order {orders}")
        if with_t0:
            details.append(f"t0 = {self.clock.spell(self.t0)}")
        return ", ".join(details)

    def _by_group(self, part: Callable[[Forecast], Any]) -> Any:
        parts = {label: part(forecast) for label, forecast in self._forecasts.items()}
        return parts if self.groups else parts[""]

    def _labelled(self, mask: np.ndarray) -> list[str]:
        return [self.labels[index] for index in np.flatnonzero(mask)]
