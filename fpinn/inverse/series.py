"""One fitted curve's residuals as a series in time, short enough to study its noise."""

from functools import cached_property

import numpy as np

from fpinn.inverse.descent import Matrix
from fpinn.inverse.noise import Mixture, Noise
from fpinn.inverse.objective import Anchor, Linearised, Sampler

_MOST_ROWS = 256  # longer series are averaged in runs, which keeps the slow noise that matters
_SPARE_TIMES = 8  # with fewer beyond the parameters, replicates are needed one by one
_MOST_SINGLE = 4096  # points that are kept one by one
_LEAST_FREEDOM = 5  # fewer spare rows say nothing of the noise's form
_MOST_REPLICATES = 1000


class Series:
    """Rows that stand for the data: the means at each time, or over runs of times.

    Attributes:
        fitted: The model's value for each measurement.
        rows: The rows, as data.
        freedom: Their number, less that of the parameters.
        studies_noise: Whether the noise's form is estimated, rather than taken to be independent.
    """

    def __init__(self, anchor: Anchor, correlated: bool) -> None:
        self.anchor, objective = anchor, anchor.objective
        self.fitted, data = objective.fitted(anchor), objective.data
        count = int(objective.parameters.free.sum())
        self._firsts = self._middles = np.arange(len(data.t))
        self.rows, self._samplers = data, dict[bytes, Sampler]()
        if not data.counts and (
            len(data.firsts) >= count + _SPARE_TIMES or len(data.t) > _MOST_SINGLE
        ):
            self._firsts = data.firsts if len(data.firsts) > count + 2 else self._firsts
            starts = np.flatnonzero(np.diff(data.component, prepend=-1))
            run = -(-len(self._firsts) // max(_MOST_ROWS, 8 * count))
            run = run if data.probes.x is None else 1  # no one point can stand for a run of places
            self._firsts = np.union1d(self._firsts[::run], starts)
            self.rows, self._middles = data.pooled(self._firsts, self.fitted)
        self.freedom = max(len(self.rows.t) - count, 1)
        # Residuals as small as the solver's error have its pattern, and not the noise's.
        self._least_cost = len(data.t) * (10 * objective.resolution) ** 2
        is_noise = anchor.point.cost > self._least_cost
        self.studies_noise = correlated and is_noise and self.freedom >= _LEAST_FREEDOM

    @cached_property
    def own(self) -> Linearised:
        """The fitted curve at the rows, and its derivatives."""
        return self.at(self.anchor)

    def at(self, anchor: Anchor) -> Linearised:
        """The same for any anchor."""
        return self.predictions(anchor)(anchor.point.x)

    def predictions(self, anchor: Anchor, delay: float = 0.0) -> Sampler:
        """The model at the rows, without the error that the objective's solver has at `anchor`."""
        if delay:
            return anchor.objective.predictions(self.rows, delay)
        if (key := anchor.key) not in self._samplers:
            self._samplers[key] = self._corrected(anchor)
        return self._samplers[key]

    def _corrected(self, anchor: Anchor) -> Sampler:
        objective, predict = anchor.objective, anchor.objective.predictions(self.rows)
        true = self.fitted if anchor.point is self.anchor.point else objective.fitted(anchor)
        there = predict(anchor.point.x)
        error = 0 if anchor.solution is None else there[0] - true[self._middles]

        def corrected(x: np.ndarray) -> Linearised:
            curve, slopes = there if np.array_equal(x, anchor.point.x) else predict(x)
            return curve - error, slopes

        return corrected

    def deviance(self, curve: np.ndarray, slopes: Matrix) -> float:
        """-2 log likelihood of a curve near its best, on the scale of a chi-squared variable."""
        cost, residuals, jacobian = self.rows.linearised(curve, slopes)
        if not (np.isfinite(cost) and np.isfinite(jacobian).all()):
            return np.inf
        if self.rows.counts:
            return cost
        if not self.studies_noise:
            return self.freedom * float(np.log(max(cost, self._least_cost)))
        noise = Noise.around(curve, self.rows, residuals)
        return noise.deviance(residuals, jacobian) * self.freedom / len(curve)

    def gain(self, curve: np.ndarray, slopes: Matrix, added: int) -> float:
        """The fall of the deviance that the last `added` slopes would bring, to first order."""
        if self.studies_noise:
            return max(self.deviance(curve, slopes[:, :-added]) - self.deviance(curve, slopes), 0)
        cost, residuals, jacobian = self.rows.linearised(curve, slopes)
        explained = [
            np.sum((columns @ np.linalg.lstsq(columns, residuals)[0]) ** 2)
            for columns in (jacobian[:, :-added], jacobian)
        ]
        variance = 1.0 if self.rows.counts else max(cost, self._least_cost) / self.freedom
        return max(explained[1] - explained[0], 0) / variance

    def mixture(self, curve: np.ndarray, slopes: Matrix, basis: Matrix) -> Mixture:
        """The covariance of the noise's pull along `basis`, if the fit has these free `slopes`."""
        _, residuals, jacobian = self.rows.linearised(curve, slopes)
        columns = self.rows.sensitivity(curve)[:, None] * basis
        return Noise.around(curve, self.rows, residuals).mixture(residuals, jacobian, columns)

    def replicate_pulls(self, basis: Matrix) -> np.ndarray:
        """How hard each replicate pulls the fit along directions that are given at the rows."""
        data = self.anchor.objective.data
        if not 0 < data.replicate.max() < _MOST_REPLICATES:
            return np.zeros((0, basis.shape[1]))
        pull = data.misfit(self.fitted) * data.sensitivity(self.fitted)
        runs = np.diff(self._firsts, append=len(pull))
        return np.array([np.bincount(data.replicate, pull * a.repeat(runs)) for a in basis.T]).T
