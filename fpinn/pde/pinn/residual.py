"""The weighted residual of a network, inside the domain and on its boundary, and its Jacobian."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Float, Int, PyTree

from fpinn._jax.chunks import scan_chunks
from fpinn.pde.definition import Definition
from fpinn.pde.pinn.timeline import Matrices, Rule
from fpinn.pde.pinn.trial import Trial, jet
from fpinn.shapes import Array, PerField, Points, Scalar, Vector
from fpinn.solvers.pinn.network import Model
from fpinn.solvers.pinn.optimizer import Residuals

Samples = Float[Array, "points times fields"]
Rows = Float[Array, "points times fields weights"]

_PASSES_AT_ONCE = 256  # of the network, which then stay in a CPU's cache


class Surface(NamedTuple):
    """Points on the boundary."""

    x: Float[Array, "*points dimension"]
    normal: Float[Array, "*points dimension"]
    side: Int[Array, "*points"]


class Batch(NamedTuple):
    """Each of some times at each of some points, and what their residuals weigh."""

    rule: Rule
    damping: Matrices
    x: Points
    surface: Surface  # with a column for each time
    weight: Samples  # at `x`, and then on the surface


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Equations:
    """What a network is asked to satisfy."""

    definition: Definition
    trial: Trial
    model: Model = field(metadata={"static": True})

    def value(self, weights: PyTree, elapsed: Scalar, x: Vector) -> PerField:
        return self.trial.value(self.model, weights, elapsed, x)

    def rate(self, weights: PyTree, elapsed: Scalar, x: Vector) -> PerField:
        """The right-hand side."""
        u = jet(partial(self.value, weights, elapsed), x, self.definition.reads)
        return self.definition.rhs(self.trial.frame.origin + elapsed, x, u)

    def misfit(self, weights: PyTree, elapsed: Scalar, at: Surface) -> PerField:
        """a u + b du/dn, less its value, at one point of the boundary."""
        u, slope = jax.jvp(partial(self.value, weights, elapsed), (at.x,), (at.normal,))
        a, b, value = condition(self.definition, self.trial.frame.origin + elapsed, at)
        return a * u + b * slope - value

    def residual(self, weights: PyTree, batch: Batch) -> Samples:
        """The weighted residual: of the integral equation inside, and then of the boundary."""
        rule = batch.rule
        u, f = (on_grid(part, weights, rule.elapsed, batch.x) for part in (self.value, self.rate))
        free = jnp.einsum("ftk,pkf->ptf", rule.free, jax.vmap(self.definition.initial)(batch.x))
        inside = _mixed(batch.damping, u - free - _mixed(rule.weights, f))
        if not len(batch.surface.x):
            return batch.weight * inside
        outside = on_columns(self.misfit, weights, rule.elapsed, batch.surface)
        return batch.weight * jnp.concatenate([inside, outside])

    def jacobian(self, weights: PyTree, batch: Batch, chosen: Array | None = None) -> Array:
        """That of the flat residual in the flat weights, or in those that are `chosen`."""
        times, count = batch.rule.elapsed, len(batch.x)
        chunk = max(_PASSES_AT_ONCE // len(times), 1)

        def slopes(function: PyTree, weights: PyTree, elapsed: Scalar, place: PyTree) -> Array:
            by_field = jax.jacrev(function)(weights, elapsed, place)
            rows = jax.vmap(lambda row: ravel_pytree(row)[0])(by_field)
            return rows if chosen is None else rows[:, chosen]

        def inside(x: Points, weight: Samples) -> Rows:
            of_u = on_grid(partial(slopes, self.value), weights, times, x)
            of_f = on_grid(partial(slopes, self.rate), weights, times, x)
            rows = _mixed(batch.damping, of_u) - _mixed(batch.damping @ batch.rule.weights, of_f)
            return finite(weight[..., None] * rows)

        def outside(surface: Surface, weight: Samples) -> Rows:
            rows = on_columns(partial(slopes, self.misfit), weights, times, surface)
            return finite(weight[..., None] * rows)

        rows = scan_chunks(inside, (batch.x, batch.weight[:count]), chunk)
        if len(batch.surface.x):
            on_surface = scan_chunks(outside, (batch.surface, batch.weight[count:]), chunk)
            rows = jnp.concatenate([rows, on_surface])
        return rows.reshape(-1, rows.shape[-1])

    def least_squares(self, batch: Batch) -> Residuals:
        """The optimizer's task. Points where the network has left the domain of rhs sit out."""
        return Residuals(
            lambda weights, batch: finite(self.residual(weights, batch)),
            batch,
            jacobian=self.jacobian,
        )


def condition(definition: Definition, t: Scalar, at: Surface) -> tuple[PerField, ...]:
    """a, b and the value of the boundary condition at one point."""
    unused = np.zeros((3, definition.fields))
    sides = [
        unused if side is None else jnp.stack([side.a, side.b, side.value(t, at.x)])
        for side in definition.sides
    ]
    return tuple(jnp.stack(sides)[at.side])


def on_grid(function: PyTree, first: PyTree, elapsed: Vector, places: PyTree) -> Array:
    """`function(first, elapsed, place)`, with a row for each place and a column for each time."""
    over_time = jax.vmap(partial(function, first), (0, None))
    return jax.vmap(over_time, (None, 0))(elapsed, places)


def on_columns(function: PyTree, first: PyTree, elapsed: Vector, places: PyTree) -> Array:
    """The same, where `places` has a column for each time."""
    return jax.vmap(jax.vmap(partial(function, first)), (None, 0))(elapsed, places)


def finite(values: Array) -> Array:
    return jnp.where(jnp.isfinite(values), values, 0)


def _mixed(matrices: Matrices, values: Array) -> Array:
    """Each field's matrix, applied along the times."""
    return jnp.einsum("fst,ptf...->psf...", matrices, values)
