"""Approximate inverses of I - W df/du on a grid. All begin by diagonalising W."""

from collections.abc import Callable
from enum import Enum, auto
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from fpinn._jax.lapack import one_by_one
from fpinn.pde.spectral.operators import Modes, along_all
from fpinn.shapes import Array, AtNodes, PerField, Weights

_LEVELS = 3  # of a diffusivity that varies; they make a contrast of 1,000 as easy as one of 2
_LEAST_LEVEL, _APART = 1e-6, 1.01  # so that the levels are above 0, and distinct


class Transport(Enum):
    """How an equation moves u, which decides on its preconditioner."""

    EVEN_DIFFUSION = auto()  # the same at all places, times and states
    UNEVEN_DIFFUSION = auto()
    DRIFT = auto()  # along a line, with little or no diffusion


def by_modes(
    weights: Weights,
    modes: tuple[Modes, ...],
    diffusivity: Float[Array, "fields axes points nodes"],
    decay: PerField,
    transport: Transport,
) -> Callable[[AtNodes], AtNodes]:
    """A blend of exact inverses, each for one level of diffusivity.

    Each is diagonal in the modes of the axes (Lynch, Rice and Thomas, Numer. Math. 6, 1964). A
    point's value goes to the two levels around its own diffusivity.
    """
    fields, by_axis = len(decay), diffusivity.mean(axis=(-2, -1))
    lines = [by_axis[:, axis, None] * own.values for axis, own in enumerate(modes)]
    rates = lines[0] if len(lines) == 1 else lines[0][:, :, None] + lines[1][:, None]
    levels = shares = jnp.ones((1, 1, 1, 1))
    if transport != Transport.EVEN_DIFFUSION:
        levels, shares = _blend(diffusivity.sum(axis=1))
    values, to_time, to_partner, from_time = jax.vmap(one_by_one(_diagonalised))(weights)
    slopes = levels * rates.reshape(fields, -1, 1) + decay[:, None, None]
    factors = 1 / (1 - slopes * values[:, None])

    def transformed(matrices: list[Array], x: Array) -> Array:
        at_nodes = jax.vmap(partial(along_all, matrices), -1, -1)
        return at_nodes(x.reshape(*rates.shape, -1)).reshape(x.shape)

    def inverse(x: AtNodes) -> AtNodes:
        parts = shares * x.reshape(fields, -1, x.shape[-1])
        parts = jax.vmap(partial(transformed, [own.analysis for own in modes]))(parts)
        found = sum(parts @ to_time * factors.real + parts @ to_partner * factors.imag) @ from_time
        return transformed([own.synthesis for own in modes], found).reshape(x.shape)

    return jax.vmap(inverse)


def directly(
    weights: Weights, jacobian: Float[Array, "components components"]
) -> Callable[[AtNodes], AtNodes]:
    """The exact inverse for one dense Jacobian at all nodes, and the first field's order."""
    values, to_time, to_partner, from_time = one_by_one(_diagonalised)(weights[0])

    def inverted(value: Array) -> Array:
        matrix = jnp.eye(len(jacobian)) - value * jacobian
        return jax.lax.cond(value.imag < 0, jnp.zeros_like, jnp.linalg.inv, matrix)

    inverses = jax.lax.map(inverted, values)  # of a conjugate pair, one gives the other
    inverses += (values.imag < 0)[:, None, None] * inverses[_partners(values)].conj()
    each = partial(jnp.einsum, "ncd,sdn->scn")
    return lambda x: (
        (each(inverses.real, x @ to_time) + each(inverses.imag, x @ to_partner)) @ from_time
    )


def _blend(diffusivity: Float[Array, "fields points nodes"]) -> tuple[Array, Array]:
    """Levels of the diffusivity over its mean, and each one's share of each point.

    The shares interpolate 1 / diffusivity, so the blend is exact for the stiffest modes.
    """
    mean = diffusivity.mean(axis=(1, 2), keepdims=True)
    own = (diffusivity / jnp.where(mean > 0, mean, 1)).clip(_LEAST_LEVEL)
    least, most = own.min(axis=(1, 2), keepdims=True), own.max(axis=(1, 2), keepdims=True)
    levels = least * (_APART * most / least) ** np.linspace(0, 1, _LEVELS)[:, None, None, None]
    passed = ((1 / levels[:-1] - 1 / own) / (1 / levels[:-1] - 1 / levels[1:])).clip(0, 1)
    return levels, -jnp.diff(passed, axis=0, prepend=1, append=0)


def _diagonalised(weights: Array) -> tuple[Array, Array, Array, Array]:
    """W's eigenvalues, and matrices from a row of nodes to each mode, to its conjugate, and back.

    XLA's complex products are slow. So a mode is held as its real plus its imaginary part, as in
    Hartley's transform, and a factor z gives Re z times the mode plus Im z times its conjugate.
    """
    values, vectors = jnp.linalg.eig(weights)
    from_time = (vectors.real - vectors.imag).T
    to_time = jnp.linalg.inv(from_time)
    return values, to_time, to_time[:, _partners(values)], from_time


def _partners(values: Array) -> Array:
    """The index of each value's conjugate."""
    return jnp.abs(values - values.conj()[:, None]).argmin(axis=1)
