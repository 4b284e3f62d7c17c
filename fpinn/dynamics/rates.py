"""Exponents from the log stretches of tangents, and how far they may be from their limits."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

Times = Float[np.ndarray, "sets samples"]
Logs = Float[np.ndarray, "sets samples tangents"]
PerExponent = Float[np.ndarray, "sets tangents"]

_BLOCKS = 16  # of an orbit, whose rates are compared
_STEEPEST_DECAY, _STEEPEST_GROWTH = 4, 2  # powers of t; orbits on cycles shear apart like t
_UNSTEADY = 0.02  # relative: a decay whose rate varies less is exponential
_SETTLED = 4  # e-folds, after which a growth with a memory has reached its exponential rate
_SHAPES = np.linspace(0, 1, 101)  # see `_shapes`
_LEVEL = 0.05  # a lower shape is a power of t
_AS_GOOD = 2  # times the least sum of squares: about three standard errors, with 16 blocks


class Memories(NamedTuple):
    """What each set's kernel does to a decay."""

    always: Bool[np.ndarray, " sets"]  # every component has a power-law memory
    ever: Bool[np.ndarray, " sets"]  # some component has a memory
    limit: Float[np.ndarray, "sets 1"]  # the exponent of an algebraic decay


class Rates(NamedTuple):
    exponents: PerExponent
    scatter: PerExponent  # their standard errors, if they have settled
    drift: PerExponent  # how far they may still move
    algebraic: Bool[np.ndarray, "sets tangents"]

    @classmethod
    @np.errstate(all="ignore")  # for an orbit that got nowhere, or a tangent that collapsed
    def of(cls, elapsed: Times, logs: Logs, memories: Memories) -> Self:
        """No tangent with a power-law memory decays exponentially.

        Cong, Doan and Tuan, On fractional Lyapunov exponent for solutions of linear fractional
        differential equations, 2014.
        """
        exponents, scatter = _slopes(elapsed, logs)
        distance = np.where(exponents > 0, exponents, memories.limit - exponents)
        power = distance * elapsed.mean(axis=1, keepdims=True)

        # Where only some tangents may feel a memory, their course tells.
        looks_algebraic = (scatter > _UNSTEADY * distance) & (power < _STEEPEST_DECAY)
        decays = memories.always[:, None] | (memories.ever[:, None] & looks_algebraic)
        decays &= (exponents <= 0) & (distance > 0) & (distance < np.inf)

        # For D^a u = c u, the log stretch starts like c t^a, and its rate ends at c^(1 / a).
        lowest, highest = _shapes(elapsed, logs)
        weak = (exponents > scatter) & (power < _SETTLED)
        grows = weak & (power < _STEEPEST_GROWTH) & (lowest < _LEVEL) & (highest < 1)
        falls = 1 - (power / _SETTLED) ** (1 / lowest - 1)
        drift = np.select([decays | grows, weak], [distance, distance * falls], 0)
        return cls(exponents, scatter, drift, decays | grows)

    @property
    def stderr(self) -> PerExponent:
        return np.hypot(self.scatter, self.drift)


def _block_means(samples: np.ndarray) -> np.ndarray:
    blocks = np.array_split(samples, min(_BLOCKS, samples.shape[1]), axis=1)
    return np.stack([block.mean(axis=1) for block in blocks], axis=1)


def _fitted(x: Times, logs: Logs) -> tuple[PerExponent, PerExponent]:
    """The least-squares slope of the logs against x, and the sum of squares that it leaves."""
    x, logs = (part - part.mean(axis=1, keepdims=True) for part in (x[..., None], logs))
    slopes = (x * logs).sum(axis=1) / (x**2).sum(axis=1)
    return slopes, ((logs - slopes[:, None] * x) ** 2).sum(axis=1)


def _slopes(t: Times, logs: Logs) -> tuple[PerExponent, PerExponent]:
    """The slope of each log stretch, and its standard error.

    A line averages out the bounded wobble that the end points alone would keep. If the logs are a
    random walk, the slope's variance is 6/5 of the walk's over the whole time, and that of a slope
    between the means of neighbouring blocks is 2/3 of the walk's over one block.
    """
    rates = np.diff(_block_means(logs), axis=1) / np.diff(_block_means(t), axis=1)[..., None]
    stderr = rates.std(axis=1, ddof=1) * np.sqrt(6 / 5 * 3 / 2 / (rates.shape[1] + 1))
    collapsed = logs[:, -1] == -np.inf
    return np.where(collapsed, -np.inf, _fitted(t, logs)[0]), np.where(collapsed, 0, stderr)


def _shapes(t: Times, logs: Logs) -> tuple[PerExponent, PerExponent]:
    """The lowest and the highest s for which a log stretch fits t^s, with log t for s = 0.

    A power of t has s = 0. An exponential has s = 1, and at least its order while it is weak.
    """
    times, means = _block_means(t), _block_means(logs)
    left = np.stack([_fitted(times**s if s else np.log(times), means)[1] for s in _SHAPES])
    fits = left <= _AS_GOOD * left.min(axis=0)
    return _SHAPES[fits.argmax(axis=0)], _SHAPES[::-1][fits[::-1].argmax(axis=0)]
