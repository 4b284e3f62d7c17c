"""Where the search for each record's unknowns begins, when nothing is known of the map.

With the data put in for the hidden values, the map's equation is a plain regression. Its error is
smooth even under chaos, and zero at the truth if there is no noise. It is tried all over the
ranges, and the best points are improved.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from fpinn._jax.chunks import map_in_chunks
from fpinn._jax.compiled import quick_to_compile
from fpinn._jax.parallel import distribute
from fpinn.maps.algebra import bounded_step, dot
from fpinn.maps.iteration import kernel
from fpinn.maps.smoother import Series
from fpinn.maps.unknowns import Unknowns
from fpinn.shapes import Array, Scalar, Vector

# A start need only lie in the right valley, so all of these are small.
_VALUES = 24  # of each record, after the longest delay
_POINTS_PER_UNKNOWN = 64
_IMPROVED_POINTS, _STEPS = 6, 8
_RECORDS_IN_CHUNK = 8
_LEAST_SCALE = 1e-3  # of the whole record's deviation, for a component that is constant
_DAMPING, _DAMPING_RATIO = 1e-2, 8  # Marquardt's, as a share of the diagonal
_APART = 0.1  # of a range: a point this far from the best is in another valley


def scan(
    unknowns: Unknowns,
    values: Float[np.ndarray, "n size components"],
    observed: Bool[np.ndarray, "n size"],
) -> list[Float[np.ndarray, "n unknowns"]]:
    """The best point for each record, and the best that is well apart from it."""
    size = _VALUES + max(unknowns.recurrence.delays, default=0)
    run = partial(quick_to_compile(_scan_rows), distribute(unknowns, split=False))
    head = values[:, :size], observed[:, :size]
    found = map_in_chunks(run, head, _RECORDS_IN_CHUNK, "Scanning the ranges", threads=True)
    return list(found.swapaxes(0, 1))


def _scan_rows(unknowns: Unknowns, rows: tuple[Array, Array]) -> Array:
    return jax.vmap(partial(_scan, unknowns))(*rows)


def _scan(unknowns: Unknowns, values: Series, observed: Bool[Array, " size"]) -> Array:
    low, high = unknowns.low[unknowns.components :], unknowns.high[unknowns.components :]
    lags = np.arange(len(values))[:, None] - 1 - np.arange(len(values))
    scale = values.std(axis=0) + _LEAST_SCALE * values.std()

    def errors(point: Vector) -> Vector:
        recurrence = unknowns.at(jnp.r_[values[0], point])
        growths = jax.vmap(recurrence.step)(recurrence.windows(values))
        weights = jnp.where(lags[..., None] >= 0, kernel(recurrence.order, len(values))[lags], 0)
        misses = values - values[0] - (weights * growths).sum(axis=1)
        return (misses * observed[:, None] / scale).ravel()

    def squares(point: Vector) -> Scalar:
        return jnp.nan_to_num((errors(point) ** 2).sum(), nan=jnp.inf)

    def improve(state: tuple[Vector, Scalar], _: None) -> tuple[tuple[Vector, Scalar], Scalar]:
        point, damping = state
        rows = jnp.column_stack([errors(point), jax.jacfwd(errors)(point)])
        gram = dot(rows.T, rows)
        damped = gram * (1 + damping * np.eye(len(gram)))
        trial = point + bounded_step(damped, low - point, high - point)[0]
        found = squares(trial)
        better = found < gram[0, 0]
        damping *= jnp.where(better, 1 / _DAMPING_RATIO, _DAMPING_RATIO)
        return (jnp.where(better, trial, point), damping), jnp.fmin(found, gram[0, 0])

    def descend(point: Vector) -> tuple[Vector, Scalar]:
        (point, _), found = jax.lax.scan(improve, (point, jnp.array(_DAMPING)), length=_STEPS)
        return point, found[-1]

    points = low + (high - low) * _evenly_spread(_POINTS_PER_UNKNOWN * len(low), len(low))
    chosen = jax.lax.top_k(-jax.vmap(squares)(points), _IMPROVED_POINTS)[1]
    points, found = jax.vmap(descend)(points[chosen])
    best = points[found.argmin()]
    apart = (jnp.abs(points - best) > _APART * (high - low)).any(axis=1)
    second = jnp.where(apart.any(), points[jnp.where(apart, found, jnp.inf).argmin()], best)
    return jnp.stack([jnp.r_[values[0], best], jnp.r_[values[0], second]])


def _evenly_spread(count: int, dimensions: int) -> Float[np.ndarray, "count dimensions"]:
    from scipy.stats import qmc  # slow to import

    return qmc.Halton(dimensions, rng=0).random(count)
