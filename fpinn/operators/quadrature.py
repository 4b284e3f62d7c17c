"""Polynomials on the unit window, and their fractional integrals, differentiable in the order.

A window's coordinate is x = s^power, where s in [0, 1] is the fraction of the window that has
passed. With power = 1 that is an ordinary polynomial in time. With power = order it holds the
terms s^order, s^(2 order), ... with which a solution leaves a singular point.
"""

from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import legendre

from fpinn._jax.arrays import array_module, is_traced

# The tanh-sinh rule on [0, 1] (Takahasi and Mori, 1974). It takes singularities at both ends.
_STEP = 0.08
_STEPS = _STEP * np.arange(-39.5, 40)
FINE_POINTS = 1 / (1 + np.exp(-np.pi * np.sinh(_STEPS)))
FINE_REMAINDERS = FINE_POINTS[::-1]  # 1 - point, without cancellation
FINE_WEIGHTS = _STEP * np.pi * np.cosh(_STEPS) * FINE_POINTS * FINE_REMAINDERS
START_CHECK = 1e-10


@cache
def radau_nodes(count: int) -> np.ndarray:
    """The Radau points of (0, 1]. Collocation on them damps stiff modes, as the last one is 1."""
    series = np.r_[np.zeros(count - 1), -1.0, 1.0]
    nodes = (np.sort(legendre.legroots(series).real) + 1) / 2
    nodes[-1] = 1.0
    return nodes


@cache
def nodes_and_checks(count: int) -> np.ndarray:
    """The nodes, a point at the very start, where a jump could hide, and one between each two."""
    nodes = radau_nodes(count)
    angles = np.arcsin(np.sqrt(nodes))
    return np.r_[nodes, START_CHECK, np.sin((angles[1:] + angles[:-1]) / 2) ** 2]


def interpolation(nodes: np.ndarray, points: Any) -> Any:
    """The Lagrange polynomials of `nodes` at `points`, with shape points.shape + nodes.shape."""
    spacing = nodes[:, None] - nodes + np.eye(len(nodes))
    distance = points[..., None] - nodes.astype(points.dtype)
    on_a_node = (distance == 0) * np.finfo(distance.dtype).tiny ** 0.65  # so that it takes all
    terms = 1 / (spacing.prod(axis=1) * (distance + on_a_node))
    return terms / terms.sum(axis=-1, keepdims=True)


@cache
def differentiation(nodes: tuple[float, ...]) -> np.ndarray:
    """The matrix that takes a polynomial's values at the nodes to its slopes there."""
    distance = np.subtract.outer(nodes, nodes) + np.eye(len(nodes))
    products = distance.prod(axis=1)
    matrix = products[:, None] / products / distance
    return matrix - np.diag(matrix.sum(axis=1))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def radau_basis(count: int, x: jax.Array) -> jax.Array:
    """`interpolation` from the Radau nodes, with a derivative that is right on a node too."""
    return interpolation(radau_nodes(count), x)


@radau_basis.defjvp
def _(count: int, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    basis, slopes = radau_basis(count, *primals), differentiation(tuple(radau_nodes(count)))
    return basis, (basis @ slopes[:]) * tangents[0][..., None]


def at_start(nodal: Any) -> Any:
    """The value at x = 0 of a polynomial with these values at the nodes, along the last axis."""
    return (nodal * interpolation(radau_nodes(nodal.shape[-1]), np.zeros(()))).sum(axis=-1)


@cache
def _legendre_values(count: int) -> np.ndarray:
    """The first Legendre polynomials on [0, 1] at as many Radau nodes."""
    return legendre.legvander(2 * radau_nodes(count) - 1, count - 1)


@cache
def _legendre_transform(count: int) -> np.ndarray:
    """The matrix that takes values at the Radau nodes to Legendre coefficients on [0, 1]."""
    return np.linalg.inv(_legendre_values(count))


def legendre_series(nodal: Any) -> Any:
    """The Legendre coefficients of values at the Radau nodes, along the last axis."""
    return nodal @ _legendre_transform(nodal.shape[-1]).T.astype(nodal.dtype)


def legendre_sum(coefficients: Any, window: Any, x: Any) -> Any:
    """Series (windows, components, terms) at each x in its window."""
    count = coefficients.shape[-1]
    if isinstance(x, np.ndarray) and not is_traced(coefficients, window):  # with no loop in Python
        polynomials = interpolation(radau_nodes(count), x) @ _legendre_values(count)
        return np.einsum("...cn,...n->...c", coefficients[window], polynomials.astype(x.dtype))

    def clenshaw(sums: tuple[jax.Array, jax.Array], term: tuple[Any, Any]) -> tuple[Any, None]:
        (last, later), (n, column) = sums, term
        rising, falling = (2 * n + 1) / (n + 1), (n + 1) / (n + 2)
        return (column[window] + rising * y * last - falling * later, last), None

    y = 2 * x[:, None] - 1
    zeros = jnp.zeros((len(x), coefficients.shape[1]), jnp.result_type(coefficients))
    terms = np.arange(count, dtype=x.dtype), jnp.moveaxis(coefficients, -1, 0)
    return jax.lax.scan(clenshaw, (zeros, zeros), terms, reverse=True)[0][0]


@cache
def regular_to_fine(count: int) -> np.ndarray:
    """`fine_interpolation` for a power of 1."""
    return interpolation(radau_nodes(count), FINE_POINTS)


def fine_interpolation(count: int, power: Any) -> Any:
    """The matrix (fine points, count) that takes values at the Radau nodes to the fine points."""
    x = array_module(power).exp(power * np.log(FINE_POINTS))
    return radau_basis(count, x) if is_traced(x) else interpolation(radau_nodes(count), x)


def product_weights(masses: Any, total: Any, to_fine: Any) -> Any:
    """Weights that take a polynomial's values at the nodes to its convolution with a kernel.

    Substituting s' = s r turns the convolution at x = s^power into an integral over r in [0, 1] of
    the kernel times p(x r^power). That is a polynomial in r^power, so its values at the nodes,
    shrunk by x, are all that the integral needs.

    Args:
        masses: The kernel's integral around each fine point r, with shape (components, points or
            1, fine points), for the points of `nodes_and_checks`.
        total: The kernel's whole integral, which broadcasts to (components, points, 1).
        to_fine: `fine_interpolation(count, power)`.

    Returns:
        Shape (components, points, nodes).
    """
    nodes = radau_nodes(to_fine.shape[1])
    rule = masses @ to_fine
    # The last node, r = 1, takes the mass that lies closer to it than the fine points reach.
    rule += (nodes == 1) * (total - rule.sum(axis=-1, keepdims=True))
    shrunk = _shrunk(len(nodes))[:]
    if rule.shape[1] == 1:  # one rule serves all points
        return (rule[:, 0] @ shrunk.reshape(len(nodes), -1)).reshape(len(rule), -1, len(nodes))
    return jnp.einsum("cpn,npk->cpk", rule, shrunk)


@cache
def _shrunk(count: int) -> np.ndarray:
    """From the nodes to their multiples by each node and check point."""
    nodes = radau_nodes(count)
    return interpolation(nodes, nodes[:, None] * nodes_and_checks(count))
