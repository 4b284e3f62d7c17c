"""A right-hand side whose Jacobian is computed, and solved with, on its pattern alone."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from fpinn._jax.host import linear_on_host, on_host
from fpinn.equations.rhs import Rhs
from fpinn.equations.sparse import factors, growth
from fpinn.equations.sparse.pattern import Pattern
from fpinn.equations.structured import Structured
from fpinn.shapes import Array, AtNodes, AtPoints, PerComponent, PerPoint, Weights

_PASSES_AT_ONCE = 16  # through the derivative, which bounds its memory


@jax.tree_util.register_static
@dataclass(frozen=True)
class Layout:
    """What is known of a sparse system before it is solved."""

    pattern: Pattern
    blocks: int  # equal runs of components that share an order
    above_order_one: bool


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseJacobian(Structured):
    layout: Layout
    values: Float[Array, "entries nodes"]

    @property
    def blocks(self) -> int:
        return self.layout.blocks

    def __call__(self, change: AtNodes) -> AtNodes:
        """By gathering alone, as XLA's CPU scatters one entry at a time."""

        def rows_of(array: Array, indices: np.ndarray) -> Array:
            return array.at[..., indices, :].get(mode="promise_in_bounds")

        (groups, order), columns = self.layout.pattern.padded_rows, self.layout.pattern.columns
        sums = []
        for entries in groups:
            terms = rows_of(self.values, entries) * rows_of(change, columns[entries])
            sums.append(jnp.where(entries[..., None] < 0, 0, terms).sum(axis=-3))
        return sums[0] if len(sums) == 1 else rows_of(jnp.concatenate(sums, -2), order)

    def magnitude(self, values: AtNodes) -> AtNodes:
        return replace(self, values=jnp.abs(self.values))(jnp.abs(values))

    def interpolated(self, matrix: Array) -> Self:
        return replace(self, values=self.values @ matrix)

    def reduced(self, gain: PerComponent) -> Array:
        pattern, above_order_one = self.layout.pattern, self.layout.above_order_one
        values = self.values.mean(axis=-1) * (gain[pattern.rows] if len(gain) > 1 else gain)
        small = jax.ShapeDtypeStruct((growth.SIZE, growth.SIZE), values.dtype)
        return on_host(partial(growth.fastest_modes, pattern, above_order_one), small, values)

    def preconditioner(self, weights: Weights) -> Callable[[AtNodes], AtNodes]:
        solve, values = partial(factors.solved, self.layout.pattern), self.values.mean(axis=-1)
        return lambda x: linear_on_host(solve, x, values, weights)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, kw_only=True)
class SparseRhs(Rhs):
    layout: Layout = field(metadata={"static": True})

    @property
    def is_structured(self) -> bool:
        return True

    @property
    def is_sparse(self) -> bool:
        return True

    @property
    def has_one_order(self) -> bool:
        return self.layout.blocks == 1

    def linearised(
        self, t: PerPoint, inputs: AtPoints, u_start: PerComponent
    ) -> tuple[AtPoints, SparseJacobian]:
        pattern, inputs = self.layout.pattern, self._in_domain(t, inputs, u_start)
        f, derivative = jax.linearize(lambda inputs: self._at_points(t, inputs), inputs)

        def passes(linear: Callable[..., AtPoints], labels: Array, chosen: Array) -> Array:
            def one(label: Array) -> AtPoints:
                return linear(jnp.zeros_like(f) + (labels == label)[:, None])

            if len(chosen) <= _PASSES_AT_ONCE:
                return jax.vmap(one)(chosen)
            return jax.lax.map(one, chosen)

        found = passes(derivative, pattern.colours, np.arange(pattern.colours.max() + 1))
        if len(pattern.hubs):
            back = jax.linear_transpose(derivative, inputs)
            of_hubs = passes(lambda row: back(row)[0], np.arange(self.size), pattern.hubs)
            found = jnp.concatenate([found, of_hubs])
        values = found.reshape(-1, len(t))[pattern.places]
        return f, SparseJacobian(self.layout, jnp.where(jnp.isfinite(values), values, 0))

    def rounding_signs(self, u: AtPoints) -> Array:
        """Equal values round alike, and others independently, so the sign is a hash of the value.

        On a fine grid, one sign for all points would overstate the error a hundredfold.
        """
        bits = jax.lax.bitcast_convert_type(u[:, -1:], jnp.uint8)
        return 1 - 2 * (jax.lax.population_count(bits).sum(axis=-1) % 2).astype(u.dtype)

    def blank_jacobian(self, inputs: AtPoints) -> SparseJacobian:
        shape = len(self.layout.pattern.rows), inputs.shape[1]
        return SparseJacobian(self.layout, jnp.zeros(shape, inputs.dtype))
