"""A quick test of whether series obey the map, which shows the way that a bare matrix runs."""

from collections.abc import Sequence

import numpy as np
from scipy.special import binom

from fpinn.wu_baleanu.data import MU_RANGE

_SAMPLE = 12  # trajectories, and values of each, that are tried
_ORDERS, _STARTS = np.linspace(0.02, 1, 25), np.linspace(0, 1, 51)
_LAGS = abs(np.subtract.outer(range(_SAMPLE), range(_SAMPLE)))
_KERNELS = np.tril(binom(_LAGS + _ORDERS[:, None, None] - 1, _LAGS))  # k(n - j) at each order


def misfit(trajectories: Sequence[np.ndarray], first_index: int) -> float:
    """How far the first values stray from the map's equation, as a share of their spread."""
    sample = [values[:_SAMPLE] for values in trajectories[:_SAMPLE]]
    with np.errstate(all="ignore"):  # values may be constant, or overflow
        variances = [_residual_variance(values, first_index) for values in sample]
        share = np.sqrt(np.mean(variances) / np.concatenate(sample).var())
    return float(share) if np.isfinite(share) else np.inf


def _residual_variance(values: np.ndarray, first_index: int) -> float:
    """The least on a grid of nu and u(0), since u(n) - u(0) is mu times a sum over known values."""
    starts, later = (_STARTS, values) if first_index else (values[:1], values[1:])
    earlier = np.vstack([starts, np.tile(later[:-1, None], len(starts))])
    sums = _KERNELS[:, : len(later), : len(later)] @ (earlier * (1 - earlier))
    rises = later[:, None] - starts
    # A smaller mu would explain any smooth run of numbers, such as one step across a sweep.
    mu = np.nan_to_num((sums * rises).sum(axis=1) / (sums**2).sum(axis=1)).clip(*MU_RANGE)
    squares = ((rises - mu[:, None] * sums) ** 2).sum(axis=1)
    return squares.min() / (len(values) - 3)  # mu, nu and u(0) each explain one value
