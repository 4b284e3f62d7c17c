"""A problem's data at some times and points, and the slopes of its right-hand side there."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from fpinn.pde.definition import Definition
from fpinn.pde.pinn.residual import Samples, Surface, condition, finite, on_grid
from fpinn.pde.pinn.trial import jet
from fpinn.shapes import Array, PerField, Points, Scalar, Vector
from fpinn.solvers.trainable import ANY_SHIFT

Initial = Float[Array, "points derivatives fields"]


class Slopes(NamedTuple):
    """Of each field's right-hand side."""

    reaction: Samples  # in its own value
    diffusivity: Float[Array, "points times fields axes"]  # in its own second derivatives
    spreading: Samples  # the largest in any field's second derivatives
    transport: Samples  # and in the first


class Probe(NamedTuple):
    """At the points inside and then on the boundary, unless it says otherwise."""

    initial: Initial
    normal_slopes: Initial  # on the boundary
    f: Samples  # with u = u0
    slopes: Slopes
    other_slopes: Slopes  # with another u
    values: Samples  # on the boundary, at all the times


def probed(
    definition: Definition, some: Vector, times: Vector, x: Points, surface: Surface
) -> Probe:
    """The right-hand side at `some` times since t0, and the boundary's values at more."""
    t0, x = definition.in_time.t_span[0], jnp.concatenate([x, surface.x])
    initial = jax.vmap(definition.initial)(x)
    normal_slopes = jax.jvp(jax.vmap(definition.initial), (surface.x,), (surface.normal,))[1]
    largest = jnp.abs(initial[:, 0]).max()
    shifts = ANY_SHIFT * jnp.where(largest > 0, largest, 1) * np.arange(2)

    def at_one(shift: Scalar, elapsed: Scalar, x: Vector) -> tuple[PerField, Slopes]:
        u = jet(lambda x: definition.initial(x)[0], x, definition.reads)
        u = jax.tree.map(lambda part: finite(part) + shift, u)
        rhs = partial(definition.rhs, t0 + elapsed, x)
        return rhs(u), _slopes(jax.jacfwd(rhs)(u), len(x))

    f, both = jax.tree.map(finite, jax.vmap(lambda shift: on_grid(at_one, shift, some, x))(shifts))
    slopes, other_slopes = (Slopes(*(part[k] for part in both)) for k in range(2))
    values = on_grid(condition, definition, t0 + times, surface)[2]
    return Probe(initial, finite(normal_slopes), f[0], slopes, other_slopes, finite(values))


def _slopes(jacobian: dict[str, Array], dimension: int) -> Slopes:
    none = jnp.zeros_like(jacobian["value"])
    first = jacobian.get("grad", none[..., None])
    second = jnp.sum(jacobian.get("hessian", none[..., None, None]) * np.eye(dimension), axis=-1)
    second += jacobian.get("laplacian", none)[..., None]
    spreading, transport = (jnp.abs(part).max(axis=(1, 2)) for part in (second, first))
    return Slopes(jnp.diag(jacobian["value"]), second.diagonal().T, spreading, transport)
