"""The estimates of a fit with their intervals, and those of rival accounts of the same record.

Each rival adds a flaw to the model: an offset or a gain of the measurement, a start before the
first value, or random kicks to the steps. It is fitted by one linear step from the model's fit.

The filter is a series in the fit's bend, cut after the closure terms. As with any series, the
first term left out is taken to be the last one kept times the ratio. So each closure term may be
off by the bend times itself, and a variance, which has even powers only, by the bend squared.
Intervals add that error, and tests count only the evidence that it cannot have made.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special

from fpinn.maps.algebra import RIDGE
from fpinn.maps.likelihood import PROCESS_NOISE, Fit
from fpinn.maps.linearization import CLOSURE_TERMS, FLAWS

PerRecord = Float[np.ndarray, " n"]
PerUnknown = Float[np.ndarray, "n unknowns"]
Ends = Float[np.ndarray, "2 n unknowns"]
Counts = Int[np.ndarray, " n"]
Matrices = Float[np.ndarray, "n rows columns"]

RIVALS = (*FLAWS, *["process noise"] * len(PROCESS_NOISE[1:]))
LEVEL = 0.05  # of the intervals, and of the test that a rival must pass to add the whole of its own

# Where the other unknowns inflate a variance this much, the ridge changes it by 1%.
_MOST_INFLATION = 0.01 / RIDGE


class Account(NamedTuple):
    """What one model makes of each record."""

    estimate: PerUnknown
    stderr: PerUnknown
    bias: PerUnknown  # the most that the filter's omitted terms move the estimate
    chance: PerRecord  # that a record of the plain model favours this one as much
    deficit: PerRecord  # the chi-squared that it lacks to displace the plain model's best fit


class _Regression(NamedTuple):
    squares: PerRecord
    change: Float[np.ndarray, "n columns"]
    covariance: Matrices
    omitted: Float[np.ndarray, "n columns closure_terms"]  # the change that each such term makes
    volume: PerRecord  # the log-determinant of the information

    def account(self, fit: Fit, chance: PerRecord, deficit: PerRecord) -> Account:
        size = fit.parameters.shape[1]
        stderr = np.sqrt(np.diagonal(self.covariance, axis1=1, axis2=2))[:, :size]
        bias = np.abs(self.omitted[:, :size]).sum(axis=2)
        return Account(fit.parameters + self.change[:, :size], stderr, bias, chance, deficit)


def accounts(fit: Fit, freedom: Counts) -> tuple[Account, list[Account]]:
    """The plain model's account, and one for each of `RIVALS`. `fit` has records along axis 0."""
    plain = _regress(fit, 0, freedom)
    rivals = [_with_flaw(fit, index, freedom) for index in range(len(FLAWS))]
    rivals += [_with_kicks(fit, level, freedom, plain) for level in range(1, len(PROCESS_NOISE))]

    # A step that would still lower the squares was stopped by a bound, or never taken.
    excess = _beyond((_gram(fit, 0)[:, 0, 0] - plain.squares) / fit.variance, _omitted_size(fit))
    chance = special.fdtrc(1, freedom, excess / (1 - excess / freedom).clip(1e-9))
    account = plain.account(fit, chance, deficit=np.zeros_like(chance))
    return account._replace(estimate=fit.parameters), rivals


def intervals(
    plain: Account, rivals: Sequence[Account], fits: Sequence[Account], freedom: Counts
) -> Ends:
    """Intervals that hold every value which some account of the record cannot reject.

    An account's deficit counts against its values, as in a profile likelihood. So a rival that a
    short record can neither show nor rule out still adds some of its interval. `fits` are the
    plain model's from every start, and `plain` is the best of them.
    """
    degrees, signs = freedom[:, None], np.array([-1, 1])[:, None, None]

    def reach(account: Account, quantile: np.ndarray) -> Ends:
        """How far its interval goes below and above the plain estimate. NaN if it is empty."""
        share = np.sqrt(1 - np.maximum(account.deficit, 0) / special.chdtri(1, LEVEL))
        half = share[:, None] * quantile * account.stderr + account.bias
        return signs * (account.estimate - plain.estimate) + half

    # Under the plain model the evidence for a rival is independent of the estimate's error. So the
    # tail that rivals cover at one end can be given up at the other, and the level stays.
    usual = special.stdtrit(degrees, 1 - LEVEL / 2)
    of_rivals = np.fmax.reduce([reach(rival, usual) for rival in rivals])
    uncovered = special.stdtr(degrees, (plain.bias - of_rivals) / plain.stderr)
    shortened = special.stdtrit(degrees, 1 - np.fmax(LEVEL - uncovered[::-1], LEVEL / 2))
    of_fits = np.fmax.reduce([reach(fit, shortened) for fit in fits])
    return plain.estimate + signs * np.fmax(of_fits, of_rivals)


def separable(fit: Fit) -> Bool[np.ndarray, " n"]:
    """Whether the record alone tells each unknown from the others."""
    own = slice(1, 1 + fit.parameters.shape[1])
    information = fit.grams[:, 0, own, own]
    inflation = np.diagonal(information * _inverse(information), axis1=1, axis2=2)
    return (inflation.min(axis=1) > 0) & (inflation.max(axis=1) < _MOST_INFLATION)


def _with_flaw(fit: Fit, index: int, freedom: Counts) -> Account:
    """The rival with `FLAWS[index]` in each component, and Wald's test of it."""
    size, components = fit.parameters.shape[1], fit.noise.shape[1]
    first = 1 + size + CLOSURE_TERMS + index * components
    left = np.maximum(freedom - components, 1)
    found = _regress(fit, 0, left, range(first, first + components))

    flaws = np.concatenate([found.change[..., None], found.omitted], axis=2)[:, size:]
    squares = (flaws * (_inverse(found.covariance[:, size:, size:]) @ flaws)).sum(axis=1)
    wald = _beyond(squares[:, 0], np.sqrt(squares[:, 1:]).sum(axis=1))
    chance = np.where(freedom > components, special.fdtrc(components, left, wald / components), 1)
    deficit = special.chdtri(components, LEVEL) - special.chdtri(components, chance)
    return found.account(fit, chance, deficit)


def _with_kicks(fit: Fit, level: int, freedom: Counts, plain: _Regression) -> Account:
    """The rival with `PROCESS_NOISE[level]`, and the test of its restricted likelihood."""
    found = _regress(fit, level, freedom)
    gain = freedom * np.log(plain.squares / found.squares) + plain.volume - found.volume
    gain += fit.flexibility[:, 0] - fit.flexibility[:, level]
    gain = np.minimum(gain, _beyond(gain, _omitted_size(fit)))
    # No kicks lie on the boundary, which halves the chance (Self and Liang, 1987).
    chance = special.chdtrc(1, np.maximum(gain, 0)) / 2
    return found.account(fit, chance, deficit=special.chdtri(1, 2 * LEVEL) - gain)


def _omitted_size(fit: Fit) -> PerRecord:
    """The norm of the filter's omitted terms over a record, in deviations of its forecasts."""
    squares = np.diagonal(fit.grams[:, 0], axis1=1, axis2=2)[:, _closure_columns(fit)]
    return fit.bend * np.sqrt(squares / fit.variance[:, None]).sum(axis=1)


def _beyond(chi_squared: PerRecord, error: PerRecord) -> PerRecord:
    """The least that is left without an error of that norm, by the triangle inequality."""
    return np.maximum(np.sqrt(np.maximum(chi_squared, 0)) - error, 0) ** 2


def _closure_columns(fit: Fit) -> slice:
    first = 1 + fit.parameters.shape[1]
    return slice(first, first + CLOSURE_TERMS)


def _gram(fit: Fit, level: int) -> Matrices:
    gram, size = fit.grams[:, level].copy(), fit.prior.shape[1]
    gram[:, :size, :size] += fit.variance[:, None, None] * fit.prior
    return gram


def _regress(fit: Fit, level: int, freedom: Counts, extra: range = range(0)) -> _Regression:
    """One linear step in the unknowns and the `extra` columns."""
    gram, columns = _gram(fit, level), [*range(1, 1 + fit.parameters.shape[1]), *extra]
    rows = gram[:, columns]
    inverse = _inverse(rows[:, :, columns])
    change = -(inverse @ rows[:, :, :1])[..., 0]
    # What the fit leaves of the variance is its floor for rounding, which no rival can remove.
    rounding = np.maximum(fit.variance * freedom - fit.grams[:, 0, 0, 0], 0)
    squares = np.maximum(gram[:, 0, 0] + (rows[:, :, 0] * change).sum(axis=1), 0) + rounding
    covariance = (squares / freedom * (1 + fit.bend**2))[:, None, None] * inverse
    omitted = fit.bend[:, None, None] * inverse @ rows[:, :, _closure_columns(fit)]
    return _Regression(squares, change, covariance, omitted, -np.linalg.slogdet(inverse).logabsdet)


def _inverse(matrices: Matrices) -> Matrices:
    """Of symmetric matrices, scaled and with a ridge. NaN where one is not finite."""
    roots = np.sqrt(np.diagonal(matrices, axis1=1, axis2=2))
    scale = np.where(roots > 0, roots, 1)
    scale = scale[:, None] * scale[:, :, None]
    finite = np.isfinite(matrices / scale).all(axis=(1, 2), keepdims=True)
    unit = np.where(finite, matrices / scale, 0) + RIDGE * np.eye(matrices.shape[1])
    return np.where(finite, np.linalg.inv(unit) / scale, np.nan)
