"""A rule on fixed nodes for integrals against any density on [0, 1], even one that jumps.

The density may be infinite at 0 and 1, as a Beta density is. It is resolved on panels that are
halved where it is rough. Its integrals against the Lagrange polynomials of the fixed nodes are
then the rule's weights.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from fpinn._jax.derivatives import through_its_jacobian, without_derivative
from fpinn._jax.jumps import jumps_between, may_jump
from fpinn._jax.tracing import Elementwise
from fpinn.operators.quadrature import (
    interpolation,
    legendre_series,
    legendre_sum,
    nodes_and_checks,
    radau_nodes,
)
from fpinn.shapes import Array, Vector

_NODES = 12
_FIRST_PANELS, _MOST_PANELS = 64, 320
_MOST_PANELS_WITH_JUMPS = 2048  # each takes about 36, so a histogram may have 50 bins
_INSIDE = 1 - 1e-9  # keeps a panel's last node off a kink at its edge, whose slope has two sides
# On these groups exp(40 a) keeps eight digits, and exp(10 a) all. Low orders meet shorter times.
_EDGES = np.array([0, 1, 2, 4, 6, 8, 12, 16, 24, 32, 40, 48, 56, 64]) / _FIRST_PANELS
_RTOL = 1e-13  # of the whole integral, for each panel
_JUMP_WIDTH = 1e3  # in tolerances: a panel this narrow holds a jump, unless it is next to an end
_MILD_POWER, _STEEPEST_POWER = 0.01, -0.999  # of a density at an end

DENSITY_NODES = (_EDGES[:-1, None] + np.diff(_EDGES)[:, None] * radau_nodes(_NODES)).reshape(-1)


def density_rule(density: Elementwise) -> Vector:
    """The weights at `DENSITY_NODES`, or NaN if the density is negative or cannot be resolved."""
    fixed, has_jumps = jax.lax.stop_gradient(density), may_jump(density)
    powers, most = _end_powers(fixed), _MOST_PANELS_WITH_JUMPS if has_jumps else _MOST_PANELS
    start, width, resolved = _panels(lambda y: _stretched(fixed, powers, y)[1], most)
    weights = partial(_weights, has_jumps)
    # Reverse mode would make NaN of a branch that is not taken, as in where(a > c, sqrt(a - c), 0).
    found = (through_its_jacobian(weights) if has_jumps else weights)(density, start, width)
    return found * jnp.where(resolved, 1, np.nan)


def _weights(has_jumps: bool, density: Elementwise, start: Vector, width: Vector) -> Vector:
    """From panels that resolve the density."""
    powers = _end_powers(density)
    y = start[:, None] + width[:, None] * np.minimum(radau_nodes(_NODES), _INSIDE)
    a, values = _stretched(density, powers, y)
    masses = width[:, None] * legendre_series(np.eye(_NODES))[:, 0] * values

    # Panels do not move, so they would hide a derivative in the place of a jump.
    least = _JUMP_WIDTH * _tolerance()
    unexplained = (width > 0) & (width < least) & (start * (1 - start) > 10 * least)
    if has_jumps:
        edges = _stretched(density, powers, jnp.stack([start, start + width]))[0]
        jumps = jumps_between(density, *jax.lax.stop_gradient(edges))
        places = jnp.where(jumps.found, jumps.places, np.inf).min(axis=1)
        unexplained &= jnp.abs(a[:, :1] - places).min(axis=1) > 10 * least
        a, masses = jnp.hstack([a, jumps.places]), jnp.hstack([masses, jumps.gains])

    member = (start[:, None] >= _EDGES[:-1]) & (start[:, None] < _EDGES[1:])
    x = (a - member @ _EDGES[:-1, None]) / (member @ np.diff(_EDGES)[:, None])
    basis = legendre_sum(legendre_series(np.eye(_NODES))[None], 0, x.reshape(-1))
    weights = member.T @ jnp.sum(masses[..., None] * basis.reshape(*x.shape, -1), axis=1)
    weights = without_derivative(weights, unexplained.any())
    return weights.reshape(-1) * jnp.where((masses >= 0).all(), 1, np.nan)


def _tolerance() -> float:
    return max(_RTOL, 4 * float(jnp.finfo(jnp.result_type(float)).eps))


def _closest() -> np.ndarray:
    """The least distances from 0 and from 1 at which a density is evaluated."""
    limits = jnp.finfo(jnp.result_type(float))
    return np.array([limits.tiny**0.25, limits.epsneg])


def _end_powers(density: Callable[[Array], Array]) -> Vector:
    """The power of the distance with which a density grows towards 0 and towards 1, or else 0."""
    values = density(np.abs(np.arange(2) - np.outer([1, 2], _closest())))
    near, twice = jnp.where((values > 0).all(axis=0), values, 1)
    powers = (jnp.log(twice) - jnp.log(near)) / np.log(2)
    return jnp.where(powers < _MILD_POWER, jnp.where(powers > _STEEPEST_POWER, powers, np.nan), 0)


def _stretched(density: Callable[[Array], Array], powers: Vector, y: Array) -> tuple[Array, Array]:
    """a(y), and the density in y. The two outer first panels are stretched to make that bounded."""
    upper, closest = y > 0.5, _closest()
    depth = _FIRST_PANELS * jnp.minimum(y, 1 - y).clip(closest[0])
    outer = (y <= 1 / _FIRST_PANELS) | (y > 1 - 1 / _FIRST_PANELS)
    power = jnp.where(outer, jnp.where(upper, powers[1], powers[0]), 0)
    distance = depth ** (1 / (1 + power)) / _FIRST_PANELS
    a = jnp.where(upper, 1 - distance, distance).clip(closest[0], 1 - closest[1])
    rounded_depth = _FIRST_PANELS * jnp.where(upper, 1 - a, a)
    return a, density(a) * rounded_depth**-power / (1 + power)


def _panels(density: Callable[[Array], Array], most: int) -> tuple[Vector, Vector, Array]:
    """The starts and widths of panels on which `density` is a polynomial, and whether it is."""
    points = nodes_and_checks(_NODES)
    to_checks = interpolation(points[:_NODES], points[_NODES:]).T

    def panels(start: Vector, width: Vector) -> Array:
        values = density(start[:, None] + width[:, None] * points[None])
        error = jnp.abs(values[:, :_NODES] @ to_checks - values[:, _NODES:]).max(axis=1)
        return jnp.stack([start, width, width * error, width * values.mean(axis=1)], axis=1)

    def excess(table: Array) -> Array:
        return table[:, 2].max() / (_tolerance() * table[:, 3].sum())

    def halve_the_worst(state: tuple[Array, Array]) -> tuple[Array, Array]:
        table, count = state
        worst = table[:, 2].argmax()
        start, half = table[worst, 0], table[worst, 1] / 2
        halves = panels(start + half * np.arange(2), jnp.full(2, half))
        return table.at[jnp.stack([worst, count])].set(halves), count + 1

    first = panels(
        jnp.arange(_FIRST_PANELS) / _FIRST_PANELS, jnp.full(_FIRST_PANELS, 1 / _FIRST_PANELS)
    )
    table, _ = jax.lax.while_loop(
        lambda state: (excess(state[0]) > 1) & (state[1] < most),
        halve_the_worst,
        (jnp.pad(first, ((0, most - _FIRST_PANELS), (0, 0))), _FIRST_PANELS),
    )
    return table[:, 0], table[:, 1], excess(table) <= 1
