"""Whether a map explains a record, judged without knowing its noise, and if not, why."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Shaped
from scipy import special

from fpinn.maps.likelihood import Fit
from fpinn.maps.rivals import LEVEL, RIVALS, Account, Counts, PerRecord

Values = Float[np.ndarray, "n length components"]
Observed = Bool[np.ndarray, "n length"]
Flags = Bool[np.ndarray, " n"]

_MOST_BEND = 1.0  # past this, a step is far from quadratic over the reach of the noise
_CLOSE = 1e-3  # a misfit below this share of the range may be the data's rounding
# Twice the log-likelihood ratio by which the map must beat a random walk.
_OVER_WALK = special.chdtri(1, LEVEL)
# The chance that a test rejects a sound record. Each rival gets the whole, and the tests that
# matter less get a part, so that all together reject under one in a hundred.
_FALSE_ALARMS = 2e-3
# In a long record, the filter's own small errors are significant. A flaw must be this large too.
_LEAST_CORRELATION = 0.2
_LEAST_OUTLIER = 0.02  # of the sum of squares
_MOST_VARIANCE_RATIO = 0.8  # of an autoregression's errors to the noise
_LAGS = (1, 2, 3, 4)


def flaws(
    fit: Fit, plain: Account, rivals: Sequence[Account], values: Values, observed: Observed
) -> Shaped[np.ndarray, " n"]:
    """For each record, the likeliest reason why the map does not explain it, or "" if it does."""
    count, seen = observed.sum(axis=1), observed[..., None]
    variances = fit.variance[:, None] * fit.noise
    errors = _whitened(fit)

    def evidence_against(rival_variances: np.ndarray) -> PerRecord:
        return count * np.log(rival_variances / variances).sum(axis=1) - fit.flexibility[:, 0]

    steps = np.mean(np.diff(values, axis=1) ** 2, axis=1, where=seen[:, 1:] & seen[:, :-1])
    # A component that the map holds still says nothing for it or against it.
    spread, steps = (np.where(v > 0, v, variances) for v in (values.var(axis=1, where=seen), steps))
    chances = np.nan_to_num([rival.chance for rival in rivals], nan=1.0)
    likeliest = np.array(RIVALS)[chances.argmin(axis=0)]
    over_constant = special.chdtri(fit.parameters.shape[1], LEVEL)
    reasons = [
        (~np.isfinite(fit.variance), "no fit"),
        (~(evidence_against(spread) > over_constant), "no signal"),
        (~(evidence_against(steps) > _OVER_WALK), "random walk"),
        (chances.min(axis=0) < _FALSE_ALARMS, likeliest),
        (plain.chance < _FALSE_ALARMS / 10, "out of range"),
        (_has_outlier(errors, count, fit.bend), "outlier"),
        (_correlated(errors, count) | _predictable(values, observed, variances), "other dynamics"),
        (fit.bend > _MOST_BEND, "too noisy"),
    ]
    # The first half alone, lest an escape at the end make any misfit look small.
    early = seen & (observed.cumsum(axis=1) <= count[:, None] // 2 + 1)[..., None]
    extent = np.ptp(np.where(early, values, values[:, :1]), axis=1).max(axis=1)
    close = np.sqrt(variances.max(axis=1)) < _CLOSE * extent
    found, names = zip(*reasons, strict=True)
    return np.where(close, "", np.select(found, names, default=""))


def _whitened(fit: Fit) -> Values:
    """The innovations as independent errors of one variance."""
    if fit.innovations.shape[2] == 1:
        return fit.innovations * np.sqrt(fit.precision[..., 0])
    sizes, axes = np.linalg.eigh(np.nan_to_num(fit.precision))
    along_axes = (fit.innovations[:, :, None] @ axes) * np.sqrt(sizes.clip(0))[:, :, None]
    return (along_axes @ axes.mT)[:, :, 0]


def _correlated(errors: Values, count: Counts) -> Flags:
    """The Ljung-Box test. A long record must also show a correlation large enough to matter."""
    products = [(errors[:, lag:] * errors[:, :-lag]).sum(axis=(1, 2)) for lag in _LAGS]
    correlations = np.array(products) / (errors**2).sum(axis=(1, 2))
    pairs = np.maximum(count - np.array(_LAGS)[:, None], 1)
    statistic = errors.shape[2] * count * (count + 2) * (correlations**2 / pairs).sum(axis=0)
    significant = special.chdtrc(len(_LAGS), statistic) < _FALSE_ALARMS / 2
    return significant & (np.abs(correlations).max(axis=0) > _LEAST_CORRELATION)


def _has_outlier(errors: Values, count: Counts, bend: PerRecord) -> Flags:
    """Whether one error holds more of the sum of squares than noise would give it, and matters."""
    share = (errors**2).max(axis=(1, 2)) / (errors**2).sum(axis=(1, 2))
    share /= 1 + bend**2  # a curved step gives forecast errors heavier tails than the noise's
    count = count * errors.shape[2]
    chance = count * special.betaincc(0.5, (count - 4) / 2, share)
    return (chance < _FALSE_ALARMS / 20) & (share > _LEAST_OUTLIER)


def _predictable(values: Values, observed: Observed, variances: np.ndarray) -> Flags:
    """Whether a plain autoregression errs by less than the supposed noise, which nothing can."""
    usable = (observed[:, 2:] & observed[:, :-2])[:, None]
    series = values.swapaxes(1, 2)
    last, before = series[..., 1:-1], series[..., :-2]
    design = np.stack([np.ones_like(last), last, last**2, before], axis=3) * usable[..., None]
    wanted = (series[..., 2:] * usable)[..., None]
    basis = np.linalg.qr(np.nan_to_num(design)).Q
    squares = ((wanted - basis @ (basis.mT @ wanted)) ** 2).sum(axis=(2, 3))
    freedom = usable.sum(axis=2) - design.shape[3]
    ratio = squares / freedom / variances
    # Both variances come from the same noise, so an F test at a mild level seldom errs.
    return (
        (ratio < _MOST_VARIANCE_RATIO) & (special.fdtr(freedom, freedom + 3, ratio) < LEVEL)
    ).any(axis=1)
