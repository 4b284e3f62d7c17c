"""Derivatives in space, by orthogonal spline collocation.

The unknowns are the values at the Gauss points. Each element's polynomial also passes through its
two ends, whose values follow from the boundary conditions and from a continuous slope. The second
derivative is then symmetric in the Gauss weights, so its modes are real and well conditioned
(Bialecki and Fairweather, J. Comput. Appl. Math. 128, 2001).
"""

from functools import cache
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.linalg import block_diag

from fpinn._jax.arrays import array_module, is_traced
from fpinn.operators.quadrature import differentiation
from fpinn.pde.boundaries import Side
from fpinn.pde.spectral.elements import COARSE, FINE, Element, Elements, gauss
from fpinn.shapes import Array, Vector

OnGrid = Float[Array, "fields *grid"]
Matrices = Float[Array, "#fields rows points"]


class Axis(NamedTuple):
    """The first and second derivative along one axis, for each field."""

    points: Vector
    ends: Float[Array, "2"]
    inner: Float[Array, "2 fields points points"]  # acts on u
    outer: Float[Array, "2 fields points 2"]  # and this on the boundary values

    @classmethod
    def of(
        cls, elements: Elements, per_unit: int, low: Side | None, high: Side | None, fields: int
    ) -> Self:
        derivatives, slopes = _with_edges(elements, per_unit)
        count, edges = derivatives.shape[1], len(elements) + 1
        values = np.eye(count + edges)[[count, -1]]
        if low is None or high is None:
            sides = np.array([[values[0] - values[1], slopes[0, 0] - slopes[-1, 1]]] * fields)
        else:
            first = low.a[:, None] * values[0] - low.b[:, None] * slopes[0, 0]
            last = high.a[:, None] * values[1] + high.b[:, None] * slopes[-1, 1]
            sides = array_module(first, last).stack([first, last], axis=1)
        xp, smooth = array_module(sides), slopes[:-1, 1] - slopes[1:, 0]
        conditions = xp.concatenate([sides, np.tile(smooth, (fields, 1, 1))], axis=1)
        given = np.tile(np.eye(edges, 2), (fields, 1, 1))
        at_edges = xp.linalg.solve(
            conditions[..., count:], xp.concatenate([-conditions[..., :count], given], axis=-1)
        )
        through_edges = derivatives[:, None, :, count:] @ at_edges
        return cls(
            elements.points(per_unit),
            np.array([elements[0].low, elements[-1].high]),
            derivatives[:, None, :, :count] + through_edges[..., :count],
            through_edges[..., count:],
        )


class Modes(NamedTuple):
    """The eigenvalues and vectors of an axis's second derivative, from the smoothest on."""

    values: Float[Array, "fields modes"]
    analysis: Matrices
    synthesis: Matrices

    @classmethod
    def of(cls, elements: Elements, axis: Axis) -> Self:
        second = jax.lax.stop_gradient(axis.inner[1]) if is_traced(axis) else axis.inner[1]
        roots = np.sqrt(np.hstack([each.width * rule.weights for each, rule in elements.rules()]))
        xp, symmetric = array_module(second), -second * roots[:, None] / roots
        # A graded grid's eigenvalues span more digits than floats hold. Shifted by their geometric
        # middle and inverted, those at either end lose only half as many.
        shift = abs(symmetric).max() ** 0.5 / (elements[-1].high - elements[0].low)
        inverses, vectors = xp.linalg.eigh(-xp.linalg.inv(symmetric + shift * np.eye(len(roots))))
        return cls(shift + 1 / inverses, vectors.swapaxes(1, 2) * roots, vectors / roots[:, None])


class Transfer(NamedTuple):
    """Between an axis and its coarser one, which holds the first terms of each Legendre series."""

    down: Matrices
    up: Matrices
    tail: Matrices  # to the other terms
    spread: Matrices  # which sums those over each element

    @classmethod
    def of(cls, elements: Elements) -> Self:
        def blocks(element: Element) -> tuple[Array, ...]:
            fine, coarse = gauss(FINE * element.units), gauss(COARSE * element.units)
            kept = len(coarse.points)
            down, up = (
                coarse.synthesis @ fine.analysis[:kept],
                fine.synthesis[:, :kept] @ coarse.analysis,
            )
            return down, up, fine.analysis[kept:], np.ones_like(fine.synthesis[:, kept:])

        matrices = zip(*map(blocks, elements), strict=True)
        return cls(*(block_diag(*own)[None] for own in matrices))


def along(matrices: Matrices, values: OnGrid, axis: int) -> OnGrid:
    """Each field's matrix, or one for all, applied along an axis of the grid."""
    if len(matrices) > 1:
        return jax.vmap(lambda own, field: along(own[None], field[None], axis)[0])(matrices, values)
    return jnp.moveaxis(jnp.tensordot(matrices[0], values, (1, 1 + axis)), 0, 1 + axis)


def along_all(matrices: list[Matrices], values: OnGrid) -> OnGrid:
    """A matrix applied along each axis."""
    for axis, own in enumerate(matrices):
        values = along(own, values, axis)
    return values


def _with_edges(elements: Elements, per_unit: int) -> tuple[Array, Array]:
    """Rows that act on the values at the points and then at the edges.

    Returns both derivatives at the points, and the slope at both ends of each element.
    """
    count, first = per_unit * elements.units, 0
    derivatives = np.zeros((2, count, count + len(elements) + 1))
    slopes = np.zeros((len(elements), 2, derivatives.shape[-1]))
    for index, element in enumerate(elements):
        own = np.arange(first, first := first + per_unit * element.units)
        columns = np.r_[count + index, own, count + index + 1]
        once, twice = _differentiations(len(own))
        stretch = 2 / element.width
        derivatives[:, own[:, None], columns] = stretch * once[1:-1], stretch**2 * twice[1:-1]
        slopes[index][:, columns] = stretch * once[[0, -1]]
    return derivatives, slopes


@cache
def _differentiations(count: int) -> tuple[Array, Array]:
    once = differentiation((-1.0, *gauss(count).points, 1.0))
    twice = once @ once
    return once, twice - np.diag(twice.sum(axis=1))  # so that a constant has no curvature
