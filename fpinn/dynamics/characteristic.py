"""The roots of det(I - K(s) J(s)), which tell whether an equilibrium is stable.

K is the kernel's transform, with an entry for each component, and J(s) sums the Jacobians of all
lags. A root with Re s > 0 is a mode that grows (Deng, Li and Lu, Stability analysis of linear
fractional differential system with multiple time delays, 2007). The argument principle counts them.
For a map, z = (1 + s) / (1 - s) takes that half-plane to the outside of the unit circle.

Points are given by log s, since s^order covers little ground at a low order.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Complex
from scipy.linalg import matrix_balance

from fpinn._jax.chunks import map_rows
from fpinn._jax.compiled import bounded_jit
from fpinn._jax.tracing import Elementwise
from fpinn.dynamics.equilibria import Jacobians
from fpinn.kernels import AtanganaBaleanu, CaputoFabrizio, Distributed, Kernel, Laplace, Tempered
from fpinn.operators.density import DENSITY_NODES, density_rule
from fpinn.shapes import Array, PerComponent, PerPoint, Vector

LogS = Complex[np.ndarray, " points"]
Transform = Callable[[LogS], Complex[np.ndarray, "points components"]]  # or one for all
Matrices = Complex[np.ndarray, "points components components"]

TILT = 1e-10  # the angle from the imaginary axis within which a root is on it
_FARTHEST = 5000.0  # |log s|, which is enough for orders down to 0.01
# The first points are evenly spaced in log |s| within this range, and ever wider beyond it.
_EVEN_RANGE, _SPACING, _ARC_POINTS = 10, 0.04, 24
_LARGEST_LOG = 300  # of any power, so that products do not overflow
_LAPLACE_RANGE, _DENSITY_RANGE = 69, 40  # of |log s|, within which these are evaluated
_LARGEST_GAIN, _GAIN_AT_A_ZERO = 1e30, 1e8  # of K J: the second passes a root at 0 by
_TURN = 0.5  # the most that any factor of the determinant, or a lag's phase, changes in one step
_FELT = 0.9, 0.99  # gains of the lags: below 1 they cannot move a root across, and are faded out
_FIRST_PHASE = 300  # of the longest lag; a growing mode is usually found within it
_MOST_HALVINGS, _MOST_ENTRIES, _FEW_POINTS = 60, 2_000_000, 2000
_ROUNDING = 1e-15


class Undecided(ValueError):
    """Linear stability has no answer here."""


class Characteristic(NamedTuple):
    """The linearisation at an equilibrium."""

    transform: Transform
    jacobians: Jacobians
    lags: Vector
    is_map: bool
    degenerate: bool = False  # it has a root at s = 0, which is not counted

    @classmethod
    def of(
        cls,
        transform: Transform,
        jacobians: Jacobians,
        lags: Vector,
        is_map: bool,
        degenerate: bool,
    ) -> Self:
        """With the components in units that make the Jacobians' entries alike."""
        units = matrix_balance(np.abs(jacobians).sum(axis=0), permute=False, separate=True)[1][0]
        return cls(
            transform, jacobians * units / units[:, None], np.asarray(lags), is_map, degenerate
        )

    def grows(self, angle: float) -> bool:
        """Whether there is a root with |arg s| < angle."""
        is_delayed = self.lags.any() and not self.is_map
        nearby = [np.log(_FIRST_PHASE / self.lags.max())] if is_delayed else []
        if any(self._roots(angle, reach) for reach in [*nearby, _FARTHEST]):
            return True
        at_once = np.linalg.eigvals(
            self.transform(np.array([_FARTHEST + 0j])).real.T * self.jacobians[0]
        )
        if not self.is_map and ((at_once.real >= 1) & (at_once.imag == 0)).any():
            raise Undecided(
                "The kernel passes so much of the right-hand side on at once that no solution "
                "continues from near this equilibrium. Raise the order, or use a singular kernel."
            )
        return False

    def turning(self) -> tuple[PerPoint, PerPoint]:
        """log |s| along the edge of the growing modes, and the determinant's turns up to there."""
        log_s, turns = self._path(np.pi / 2 - TILT, _FARTHEST)
        return log_s.real[1:], np.cumsum(turns) / np.pi

    def _roots(self, angle: float, reach: float) -> int:
        """How many have |arg s| < angle and log |s| < reach. Half of the contour is enough."""
        return round(-self._path(angle, reach)[1].sum() / np.pi)

    def _path(self, angle: float, reach: float) -> tuple[LogS, PerPoint]:
        """Points from near 0 out along the ray and back to the real axis, and each step's turn."""
        first, last = np.arcsinh(np.array([-_FARTHEST, reach]) / _EVEN_RANGE)
        radii = _EVEN_RANGE * np.sinh(np.arange(first, last, _SPACING))
        arc = 1j * np.linspace(0, angle, _ARC_POINTS)
        log_s = np.r_[radii[0] + arc[:-1], radii + arc[-1], reach + arc[::-1]]
        matrices, felt = self._matrices(log_s)
        turns = np.full(len(log_s) - 1, np.nan)
        for halvings in range(_MOST_HALVINGS + 1):
            # The factors of one matrix over the next are near 1 on a short step. Unlike the
            # determinant, they cannot hide two roots that are close together.
            todo = np.flatnonzero(np.isnan(turns))
            factors = np.linalg.eigvals(_solved(matrices[todo], matrices[todo + 1]))
            long = (np.abs(factors - 1) > _TURN).any(axis=1)
            phases = self._phases(log_s[todo + 1]) - self._phases(log_s[todo])
            long |= (felt[todo] | felt[todo + 1]) & (np.abs(phases) > _TURN)
            long &= halvings < _MOST_HALVINGS
            turns[todo] = np.where(long, np.nan, np.angle(factors).sum(axis=1))
            if not (todo := todo[long]).size:
                break
            if len(log_s) > _most_points(matrices[0].size):
                raise Undecided(
                    "The delay is felt at too many frequencies to count the growing modes. "
                    "Shorten it, or raise the order."
                )
            middles = (log_s[todo] + log_s[todo + 1]) / 2
            new: Any = middles, *self._matrices(middles), np.nan
            log_s, matrices, felt, turns = (
                np.insert(old, todo + 1, added, axis=0)
                for old, added in zip((log_s, matrices, felt, turns), new, strict=True)
            )
        return log_s, turns

    def _phases(self, log_s: LogS) -> PerPoint:
        """That of the longest lag, on the imaginary axis."""
        size = np.abs(_exp(log_s))
        return self.lags.max(initial=0) * (2 * np.arctan(size) if self.is_map else size)

    def _matrices(self, log_s: LogS) -> tuple[Matrices, Array]:
        """I - K J with its rows scaled, which keeps its turns, and whether the lags are felt."""
        (now, *lagged), size = self.jacobians, np.abs(self.jacobians).max() or 1.0
        k = self.transform(log_s)[..., None]
        most = (_GAIN_AT_A_ZERO if self.degenerate else _LARGEST_GAIN) / size
        k = k / np.maximum(np.abs(k) / most, 1)
        rows = 1 + np.abs(k) * size
        matrices, share = (np.eye(len(now)) - k * now) / rows, np.zeros(len(k))
        if lagged:
            terms = [k * jacobian / rows for jacobian in lagged]
            bound = sum(np.abs(_solved(matrices, term)) for term in terms)
            share = np.interp(np.abs(np.linalg.eigvals(bound)).max(axis=1), _FELT, [0, 1])
            for lag, term in zip(self.lags, terms, strict=True):
                matrices = matrices - (share * self._delay(log_s, lag))[:, None, None] * term
        return matrices, share > 0

    def _delay(self, log_s: LogS, lag: float) -> Array:
        s = _exp(log_s)
        if self.is_map:
            return ((1 - s) / (1 + s)) ** int(lag)
        return np.exp(-lag * s / np.maximum(np.abs(s) * lag * TILT, 1))  # bounded left of the axis


def of_map(order: PerComponent) -> Transform:
    """That of Wu and Baleanu's kernel, one step late: (1 - 1 / z)^-order / z."""

    def transform(log_s: LogS) -> Array:
        s = _exp(log_s)
        log_difference = np.log(2) + np.where(log_s.real > 0, -np.log1p(1 / s), log_s - np.log1p(s))
        return ((1 - s) / (1 + s))[:, None] * _power(order, log_difference)

    return transform


def of_kernel(kernel: Kernel, order: PerComponent) -> Transform:
    """That of a convolution kernel. Psi's is Caputo's, on its own clock."""
    if isinstance(kernel, Tempered) and (rate := kernel.tempering):
        return lambda log_s: _power(
            order, np.where(log_s.real > _LARGEST_LOG, log_s, np.log(_exp(log_s) + rate))
        )
    if isinstance(kernel, AtanganaBaleanu):
        integral = order**0 if isinstance(kernel, CaputoFabrizio) else order
        return lambda log_s: (1 - order + order * _power(integral, log_s)) / kernel.normalization
    if isinstance(kernel, Laplace):
        return partial(_given_transform, kernel.transform)
    if isinstance(kernel, Distributed):
        return partial(_distributed, np.asarray(_density_rule(kernel.weight)))
    return partial(_power, order)


def _most_points(entries: int) -> float:
    """On a path, for matrices of so many entries. Large ones still get a few thousand."""
    return _MOST_ENTRIES / max(entries, 16) + _FEW_POINTS


def _exp(z: Array, most: float = _LARGEST_LOG) -> Array:
    return np.exp(z.real.clip(-most, most) + 1j * z.imag)


def _power(order: PerComponent, log_s: LogS) -> Array:
    return _exp(-order * log_s[:, None])


def _given_transform(transform: Elementwise, log_s: LogS) -> Array:
    s = _exp(log_s, _LAPLACE_RANGE)
    values = np.asarray(
        map_rows(Elementwise.__call__, (transform,), (s,), s.shape, sizes=(512, 512))
    )
    if not np.isfinite(values).all():
        raise Undecided("The kernel's transform must be finite for Re s > 0, and is not.")
    return values[:, None]


_density_rule = bounded_jit(density_rule)


def _distributed(weights: Vector, log_s: LogS) -> Array:
    """Beyond the range of the rule, only the size goes on changing."""
    if not weights.sum() > 0:
        raise Undecided("The weight function must be integrable, never negative, and not all 0.")
    beyond = log_s.real - log_s.real.clip(-_DENSITY_RANGE, _DENSITY_RANGE)
    return (_exp(-beyond + 0j) / (_power(-DENSITY_NODES, log_s - beyond) @ weights))[:, None]


def _solved(matrices: Matrices, right: Matrices) -> Matrices:
    """Also where rounding has made a matrix singular."""
    try:
        return np.linalg.solve(matrices, right)
    except np.linalg.LinAlgError:
        return np.linalg.solve(matrices + _ROUNDING * np.eye(matrices.shape[1]), right)
