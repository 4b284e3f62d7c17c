"""A network's error, from its residual at times and points on which it was not trained.

To first order the error e solves the linearised equation with the residual on its right. That is
solved by least squares among the network's own slopes in its weights, which is a far richer space
than training can use, as nothing bends in it. What that solve leaves is rough, so the equation
damps it, and it counts as it stands. Two more solves show what else the equation could make of it:
one for that remainder with random signs, and one for a steady source.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Float, PyTree

from fpinn._jax.compiled import quick_to_compile
from fpinn.pde.pinn.residual import Batch, Equations, Samples, finite, on_columns
from fpinn.shapes import Array, PerField, Points, Vector
from fpinn.solvers.pinn.optimizer import normal_matrix

Directions = Float[Array, "dampings weights"]
ByDamping = Float[Array, "dampings points times fields"]

MOST_WEIGHTS = 2500  # of a larger network, a random choice of so many carries the correction
_DAMPINGS = np.array([1e-12, 1e-9, 1e-6])  # with each weight's slope scaled to length 1
_MARGINS = np.array([1.2, 1.0, 2.0])  # of the correction, of what it leaves, and of the noise
_SCREENS = 2  # batches of new points, after which one more climbs for each dimension
_CLIMBERS = 48
_WORST_EVERY = 8


class Estimate(NamedTuple):
    """What the residual shows of each field."""

    error: PerField
    peak: PerField  # max |u|
    unsolved: float  # the share of a steady source whose effect the correction cannot follow
    worst: Points  # those of the points inside where the error is largest


class _Screen(NamedTuple):
    """What a batch shows, at its points inside and then at those on the boundary."""

    u: Samples
    left: ByDamping  # the residual, less what the correction explains
    correction: ByDamping
    noise: ByDamping


def estimate(
    equations: Equations,
    weights: PyTree,
    fitting: Batch,
    screening: Callable[[Points | None], Batch],
    unit: PerField,
    random: np.random.Generator,
) -> Estimate:
    """Solve for the error on one batch, and measure it on others. All are weighted in `unit`.

    `screening(None)` gives a batch of new points, and `screening(x)` one of points near `x`. In
    many dimensions the largest error lies where no sample falls, so the later batches climb to it.
    """
    count = sum(np.size(leaf) for leaf in jax.tree.leaves(weights))
    chosen = random.choice(count, MOST_WEIGHTS, replace=False) if count > MOST_WEIGHTS else None
    signs = random.choice([-1.0, 1.0], fitting.weight.size)
    *directions, unsolved = quick_to_compile(_solved)(equations, weights, fitting, chosen, signs)
    screen = partial(quick_to_compile(_screened), equations, weights, *directions)

    batches = [screening(None) for _ in range(_SCREENS)]
    screens = [jax.tree.map(np.asarray, screen(batch)) for batch in batches]
    inside = len(batches[0].x)

    def errors() -> Float[np.ndarray, "terms screens points fields"]:
        """By the damping that leaves the least."""
        left = np.abs([each.left for each in screens]).max(axis=(0, 2, 3, 4))
        best = np.argmin(np.nan_to_num(left, nan=np.inf))
        terms = [(s.correction[best], unit * s.left[best], s.noise[best]) for s in screens]
        return np.abs(terms).max(axis=3).swapaxes(0, 1)

    def ranked() -> Points:
        trouble = (errors()[:2, :, :inside].sum(axis=0) / unit).max(axis=-1)
        return np.concatenate([batch.x for batch in batches])[np.argsort(-trouble.ravel())]

    for _ in range(fitting.x.shape[1]):
        batches.append(screening(ranked()[:_CLIMBERS]))
        screens.append(jax.tree.map(np.asarray, screen(batches[-1])))
    error = _MARGINS @ errors().max(axis=(1, 2))
    peak = np.abs([each.u for each in screens]).max(axis=(0, 1, 2))
    # The climbers crowd on a few peaks, so training takes a choice of many.
    worst = random.permutation(ranked()[: len(batches) * inside // _WORST_EVERY])
    return Estimate(error, peak, float(np.min(unsolved)), worst)


def _solved(
    equations: Equations, weights: PyTree, batch: Batch, chosen: Array | None, signs: Vector
) -> tuple[Directions, Directions, Vector]:
    """For each damping, the changes of the weights that give the error and that of the noise."""
    residual = finite(equations.residual(weights, batch)).ravel()
    jacobian = equations.jacobian(weights, batch, chosen)
    matrix, flat = normal_matrix(jacobian), ravel_pytree(weights)[0]
    squares = jnp.diag(matrix) + _DAMPINGS[0] * jnp.diag(matrix).max() + np.finfo(float).tiny ** 0.5
    inside = batch.weight[: len(batch.x)]
    steady = jnp.zeros_like(batch.weight).at[: len(inside)].set(inside / inside.max(axis=(0, 1)))

    def solve(damping: Array) -> tuple[Vector, Vector, Array]:
        factor = jnp.linalg.cholesky(matrix + jnp.diag(damping * squares))

        def fitted(goal: Vector) -> tuple[Vector, Vector]:
            change = jax.scipy.linalg.cho_solve((factor, True), goal @ jacobian)
            whole = change if chosen is None else jnp.zeros_like(flat).at[chosen].set(change)
            return finite(whole), goal - jacobian @ finite(change)

        correction, left = fitted(residual)
        missed = fitted(steady.ravel())[1].reshape(steady.shape)
        unsolved = jnp.abs(missed[: len(inside)].mean(axis=0) / steady.mean(axis=0)).max()
        return correction, fitted(signs * left)[0], unsolved

    return jax.lax.map(solve, _DAMPINGS[:])


def _screened(
    equations: Equations, weights: PyTree, corrections: Directions, noises: Directions, batch: Batch
) -> _Screen:
    flat, unravel = ravel_pytree(weights)
    x = jnp.concatenate([batch.x[:, None].repeat(len(batch.rule.elapsed), 1), batch.surface.x])

    def changes(function: PyTree, directions: Directions) -> tuple[Samples, Array]:
        def along(direction: Vector) -> tuple[Samples, Samples]:
            return jax.jvp(lambda flat: function(unravel(flat)), (flat,), (direction,))

        return jax.vmap(along, out_axes=(None, 0))(directions)

    residual, explained = changes(partial(equations.residual, batch=batch), corrections)
    values = partial(on_columns, equations.value, elapsed=batch.rule.elapsed, places=x)
    u, errors = changes(values, jnp.concatenate([corrections, noises]))
    return _Screen(u, residual - finite(explained), *jnp.split(errors, 2))
