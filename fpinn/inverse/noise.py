"""The forms that noise may take, each weighed by how well it explains the residuals.

A form has a size that is constant or grows with the curve, and a correlation between successive
times, or in a field between neighbouring places. Running totals are a further form. Under each, a
residual less a multiple of one before it is independent of all earlier ones, so whitening is cheap.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from fpinn.inverse.descent import TINY, Matrix
from fpinn.inverse.observations import Observations

# Values with their prior weights. Independent noise of one size keeps the largest share, so that
# clean data pay little for the others.
_CORRELATIONS = np.array([0, 0.25, 0.45, 0.6, 0.72, 0.82, 0.89, 0.94, 0.975])
_CORRELATION_PRIOR = np.array([0.65, 0.06, 0.07, 0.06, 0.055, 0.045, 0.03, 0.02, 0.01])
_FLOORS = np.array([1e3, 0.5, 0.15, 0.03])  # the size is hypot(floor, curve / its largest value)
_FLOOR_PRIOR = np.array([0.85, 0.05, 0.05, 0.05])
_CLUMPING = np.array([0.0, 1.0, 10.0])  # a step s of a running total has the variance s + c s^2
_CLUMPING_PRIOR = 0.1
_SMALLEST_STEP = 0.02  # of the mean step
_NEGLIGIBLE = 1e-4  # the weight of a form that is left out
_WEAKEST = 1e-7  # singular value of a Jacobian with unit columns; weaker ones are its error
_RIDGE = 1e-12  # relative, so that rounding cannot fail a factorisation
_VALUES_IN_CHUNK = 2**22
MAX_ROWS = 250_000  # whose forms take about 500 MB

PerForm = Float[np.ndarray, "forms rows"]


class Mixture(NamedTuple):
    """The covariance of some sums of the noise under each form, and the forms' weights."""

    weights: Float[np.ndarray, " forms"]
    covariances: Float[np.ndarray, "forms sums sums"]

    @classmethod
    def independent(cls, columns: Matrix, variance: float) -> "Mixture":
        return cls(np.ones(1), variance * (columns.T @ columns)[None])

    @property
    def mean(self) -> np.ndarray:
        return np.tensordot(self.weights, self.covariances, 1)


@dataclass(frozen=True)
class Noise:
    """Forms under which `own * r[i] - previous * r[before[i]]` is independent and of one size."""

    own: PerForm
    previous: PerForm
    before: Int[np.ndarray, "forms rows"]
    prior: Float[np.ndarray, " forms"]

    @classmethod
    def around(cls, curve: np.ndarray, rows: Observations, residuals: np.ndarray) -> Self:
        """The forms for weighted residuals about `curve`."""
        ways, (sizes, size_prior) = np.array(rows.neighbours), _sizes(curve, rows, residuals)
        correlation = _CORRELATIONS[:, None, None, None] * (ways >= 0)  # [value, size, way, row]
        spread = np.sqrt(1 - correlation**2)
        own = (1 / (spread * sizes[:, None])).reshape(-1, len(curve))
        previous = (correlation / (spread * sizes[:, ways])).reshape(own.shape)
        before = np.tile(ways.astype(np.int32), (len(own) // len(ways), 1))
        prior = np.outer(_CORRELATION_PRIOR, size_prior).repeat(len(ways)) / len(ways)

        follows = ways[0] >= 0
        if rows.noise == "additive" and follows.any() and _never_falls(rows, follows):
            steps = np.abs(curve - follows * np.roll(curve, 1))
            steps = steps / (steps.mean() or 1) + _SMALLEST_STEP
            spread = np.sqrt(steps + _CLUMPING[:, None] * steps**2)
            own = np.r_[own, 1 / (spread * rows.weight)]
            previous = np.r_[previous, follows / (spread * np.roll(rows.weight, 1))]
            before = np.r_[before, before[:1].repeat(len(_CLUMPING), axis=0)]
            prior = np.r_[prior, np.full(len(_CLUMPING), _CLUMPING_PRIOR)]
        return cls(own, previous, before, prior / prior.sum())

    def deviance(self, residuals: np.ndarray, jacobian: Matrix) -> float:
        """-2 log likelihood, after the step that generalised least squares would take."""
        squares = self._regression(residuals, jacobian)[1]
        deviances = len(residuals) * np.log(squares) - 2 * np.log(self.own).sum(axis=1)
        least = deviances.min()
        return float(least - 2 * np.log(self.prior @ np.exp((least - deviances) / 2)))

    def mixture(self, residuals: np.ndarray, jacobian: Matrix, columns: Matrix) -> Mixture:
        """The covariance of `noise @ columns`.

        The forms are weighed by restricted likelihood (Patterson and Thompson, 1971), as a fit
        takes the slowest part of the noise out of its residuals.
        """
        pivots, squares = self._regression(residuals, jacobian)
        freedom = len(residuals) - pivots.shape[1]
        score = np.log(self.own).sum(axis=1) - np.log(pivots).sum(axis=1)
        score += np.log(self.prior) - freedom / 2 * np.log(squares)
        weights = np.exp(score - score.max())
        kept = weights > _NEGLIGIBLE * weights.sum()

        own, before, forms = self.own[kept].T, self.before[kept].T, np.arange(kept.sum())
        carried = (self.previous[kept].T / own[before, forms])[..., None]
        coloured = columns[:, None] / own[..., None]
        for row in np.flatnonzero(carried.any(axis=(1, 2)))[::-1]:
            coloured[before[row], forms] += carried[row] * coloured[row]
        coloured = coloured.swapaxes(0, 1)
        covariances = (squares[kept] / freedom)[:, None, None] * (coloured.mT @ coloured)
        return Mixture(weights[kept] / weights[kept].sum(), covariances)

    def _regression(self, residuals: np.ndarray, jacobian: Matrix) -> tuple[np.ndarray, np.ndarray]:
        """Under each form, the pivots of the whitened Jacobian, and the sum of squares left."""
        sizes = np.linalg.norm(jacobian, axis=0)
        unit = jacobian[:, sizes > 0] / sizes[sizes > 0]
        basis, strengths, _ = np.linalg.svd(unit, full_matrices=False)
        basis = basis[:, strengths > _WEAKEST]
        both = np.column_stack([basis, residuals - basis @ (residuals @ basis)])
        gram = np.empty((len(self.own), both.shape[1], both.shape[1]))
        chunk = _VALUES_IN_CHUNK // both.size + 1
        for forms in (slice(first, first + chunk) for first in range(0, len(gram), chunk)):
            white = self.own[forms, :, None] * both
            white -= self.previous[forms, :, None] * both.take(self.before[forms], axis=0)
            gram[forms] = white.mT @ white
        gram += np.eye(both.shape[1]) * (_RIDGE * gram + TINY)
        pivots = np.linalg.cholesky(gram).diagonal(axis1=1, axis2=2)
        return pivots[:, :-1], pivots[:, -1] ** 2


def _sizes(
    curve: np.ndarray, rows: Observations, residuals: np.ndarray
) -> tuple[PerForm, np.ndarray]:
    """How the noise's size may vary from row to row, with prior weights."""
    component = np.unique(rows.component, return_inverse=True)[1]
    sizes, prior = np.ones((1, len(curve))), np.ones(1)
    if rows.noise == "additive":
        largest = np.maximum.reduceat(np.abs(curve), np.flatnonzero(np.diff(component, prepend=-1)))
        level = curve / np.where(largest > 0, largest, 1)[component]
        sizes, prior = np.hypot(_FLOORS[:, None], level), _FLOOR_PRIOR
    if not component.any():
        return sizes, prior
    # Each component may have a size of its own, at Schwarz's price for each further number.
    counts = np.bincount(component)
    squares = np.array([np.bincount(component, (residuals / size) ** 2) for size in sizes]) / counts
    squares += 1e-20 * squares.max() + TINY
    price = float(len(curve)) ** ((1 - len(counts)) / 2)
    own_sizes = sizes * np.sqrt(squares)[:, component]
    return np.r_[sizes, own_sizes], np.r_[prior, price * prior + TINY]


def _never_falls(rows: Observations, follows: np.ndarray) -> bool:
    return bool((np.diff(rows.y)[follows[1:]] >= -1e-12 * np.abs(rows.y).max()).all())
