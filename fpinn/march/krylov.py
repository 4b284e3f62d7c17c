"""Solving linear equations without their matrix, by generalised conjugate residuals.

Each step minimises the residual along a new direction, kept orthogonal to the last few (Eisenstat,
Elman and Schultz, SIAM J. Numer. Anal. 20, 1983). JAX's own GMRES would compile the operator three
times over, and pay for a full basis in every step.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fpinn.shapes import Array, AtNodes, Count, Scalar

_KEPT_VALUES, _FEWEST_KEPT, _MOST_KEPT = 2**17, 3, 30  # directions; they should fit in the cache
_STEPS_PER_DIGIT = 20  # at a slower pace, a shorter window is the quicker way

Linear = Callable[[AtNodes], AtNodes]


class Goal(NamedTuple):
    """What share of its first error an iteration may leave."""

    most: Scalar
    least: Scalar = 0.0
    curvature: Scalar = np.inf  # a Newton step of size s is off by this times s^2 anyway
    atol: Scalar = 0.0

    def share(self, size: Scalar) -> Scalar:
        """For a solution of about this size."""
        needed = jnp.fmax(self.curvature * size, self.atol / size)
        return jnp.maximum(jnp.fmin(needed, self.most), self.least)


class _Search(NamedTuple):
    x: AtNodes
    residual: AtNodes  # preconditioned, so close to the error of x
    first_size: Array
    left: Scalar  # the largest share of a first residual
    allowed: Scalar
    directions: Array
    images: Array  # of the directions, and orthonormal
    steps: Count


def iterate(
    operator: Linear, preconditioner: Linear, right_sides: AtNodes, goal: Goal
) -> tuple[AtNodes, Scalar, Scalar]:
    """The x with operator(x) = each of `right_sides`, and the shares that are left and allowed."""
    kept = int(np.clip(_KEPT_VALUES // right_sides.size, _FEWEST_KEPT, _MOST_KEPT))
    unit = jnp.abs(right_sides).max(axis=(1, 2), keepdims=True)  # so that no square underflows
    right_sides /= jnp.where(unit > 0, unit, 1)

    def step(search: _Search) -> _Search:
        # The first step only preconditions the right sides. So that is compiled once.
        opening = search.steps == 0
        image = preconditioner(jax.lax.cond(opening, lambda x: x, operator, search.residual))

        def orthogonalise(index: Count, pair: tuple[AtNodes, AtNodes]) -> tuple[AtNodes, AtNodes]:
            share = _dot(search.images[index], pair[1])
            return (
                pair[0] - share * search.directions[index],
                pair[1] - share * search.images[index],
            )

        earlier = jnp.clip(search.steps - 1, 0, kept)
        direction, new = jax.lax.fori_loop(0, earlier, orthogonalise, (search.residual, image))
        size = jnp.sqrt(_dot(new, new))
        direction, new = (part / jnp.where(size > 0, size, 1) for part in (direction, new))
        length = ~opening * _dot(new, search.residual)
        residual = jnp.where(opening, image, search.residual - length * new)
        first_size = jnp.where(opening & (size > 0), size, search.first_size)
        slot = jnp.maximum(search.steps - 1, 0) % kept
        return _Search(
            search.x + length * direction,
            residual,
            first_size,
            (jnp.sqrt(_dot(residual, residual)) / first_size).max(),
            jax.lax.cond(
                opening, lambda: goal.share(jnp.abs(image * unit).max()), lambda: search.allowed
            ),
            search.directions.at[slot].set(direction),
            search.images.at[slot].set(new),
            search.steps + 1,
        )

    def unfinished(search: _Search) -> Array:
        on_pace = search.left < 10 ** (1 - search.steps / _STEPS_PER_DIGIT)
        return (search.left > search.allowed) & on_pace

    zeros, basis = jnp.zeros_like(right_sides), jnp.zeros((kept, *right_sides.shape))
    shares = jnp.ones(()), jnp.zeros(())
    first = _Search(zeros, right_sides, jnp.ones_like(unit), *shares, basis, basis, jnp.int32(0))
    last = jax.lax.while_loop(unfinished, step, first)
    return last.x * unit, last.left, last.allowed


def _dot(first: AtNodes, second: AtNodes) -> Array:
    return jnp.sum(first * second, axis=(1, 2), keepdims=True)
