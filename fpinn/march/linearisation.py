"""A = I - W df/du, the Jacobian of the residual u - known - W f(u)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jaxtyping import Float

from fpinn._jax import lapack
from fpinn._jax.compiled import differentiated_as
from fpinn.equations.structured import Structured
from fpinn.march import krylov
from fpinn.march.iterative import Iterative
from fpinn.shapes import Array, AtNodes, AtPoints, Flag, Jacobian, PerComponent, Weights

_LARGE_SYSTEM = 64  # below it, iteration would not repay its compilation
_MOST_NODES_UNPIVOTED = 32  # one window of a scalar equation is nearly lower triangular


class Linearisation(NamedTuple):
    """A on the nodes of one window, or of a whole mesh."""

    weights: Weights
    jacobian: Jacobian  # in u, and then in its value at each lag
    scale: Float[Array, "components 1"]  # units in which pivoting compares like with like
    coupling: Float[Array, "lags nodes nodes"] | None = None  # from u to its lagged values

    def slope(self, change: AtNodes) -> AtNodes:
        """df/du applied to `change` at each node."""
        if self.coupling is not None:
            lagged = jnp.einsum("lmn,...cn->...lcm", self.coupling, change)
            change = jnp.concatenate(
                [change, lagged.reshape(*change.shape[:-2], -1, change.shape[-1])], -2
            )
        return applied(self.jacobian, change)

    def slope_of_lagged(self, change: AtNodes) -> AtNodes:
        """The change of f for a `change` of the lagged values alone."""
        return applied(self.jacobian[:, len(self.jacobian) :], change)

    def slope_between(self, to_checks: Array, change: AtPoints) -> AtPoints:
        """df/du, interpolated to the check points and applied to `change` there."""
        return applied(self.jacobian[:, : len(change)] @ to_checks, change)

    def magnitude(self, inputs: AtNodes) -> AtNodes:
        """|df/du| |inputs|, which sets the rounding error of f."""
        return applied(jnp.abs(self.jacobian), jnp.abs(inputs))

    def amplifying(self, gain: PerComponent) -> Jacobian:
        """gain * df/du, as if the lags that are shorter than the window were 0."""
        jacobian = self.jacobian * gain[:, None, None]
        if self.coupling is None:
            return jacobian
        size, _, nodes = jacobian.shape
        inside = jnp.concatenate([jnp.ones((1, nodes)), self.coupling.sum(axis=-1)])
        return jnp.sum(jacobian.reshape(size, -1, size, nodes) * inside[:, None], axis=1)

    def solve_with_slope(self, right_sides: AtNodes, goal: krylov.Goal) -> tuple[AtNodes, AtNodes]:
        """`solve`, and the `slope` of that. A direct solve has no use for a goal."""
        solve = differentiated_as(Linearisation._differentiably, Linearisation._forward)
        x = self._in_units(right_sides, solve)
        return x, self.slope(x)

    def solve(self, right_sides: Float[Array, "count components nodes"]) -> AtNodes:
        """A^-1 applied to each of `right_sides`."""
        return self._in_units(right_sides, Linearisation._differentiably)

    def _in_units(
        self, b: AtNodes, solve: Callable[["Linearisation", AtNodes], AtNodes]
    ) -> AtNodes:
        if len(scale := self.scale) == 1:
            return solve(self, b)
        units = jnp.resize(scale, (1, self.jacobian.shape[1]))
        scaled = self._replace(jacobian=self.jacobian * (units / scale)[..., None])
        return solve(scaled, b / scale) * scale

    def _forward(self, b: AtNodes) -> AtNodes:
        if len(self.scale) < _LARGE_SYSTEM or self.coupling is not None:
            return _directly(self, b)
        # On an accelerator, each of the iteration's small steps would be a launch.
        iteratively = sequential_vmap(_iteratively)
        return jax.lax.platform_dependent(self, b, cpu=iteratively, default=_directly)

    def _differentiably(self, b: AtNodes) -> AtNodes:
        return jax.lax.custom_linear_solve(
            lambda x: x - jnp.sum(self.weights * self.slope(x)[:, :, None], axis=-1),
            b,
            lambda _, b: self._forward(b),
            lambda _, b: _directly(self, b, transposed=True),
        )


def linearisation_of(
    weights: Weights, jacobian: Jacobian | Structured, scale: Array, coupling: Array | None = None
) -> Linearisation | Iterative:
    """A, in the form that suits this Jacobian."""
    if isinstance(jacobian, Structured):
        return Iterative(weights[:: max(len(weights) // jacobian.blocks, 1)], jacobian, scale)
    return Linearisation(weights, jacobian, scale, coupling)


def applied(jacobian: Jacobian, change: AtNodes) -> AtNodes:
    """Each point's Jacobian applied to that point's change."""
    return jnp.sum(jacobian * change[..., None, :, :], axis=-2)


def _directly(linearisation: Linearisation, b: AtNodes, transposed: bool = False) -> AtNodes:
    (weights, jacobian, _, coupling), size = linearisation, len(linearisation.weights)
    product = weights[:, :, None] * jacobian[:, None, :size]
    if coupling is not None:
        by_lag = jacobian[:, size:].reshape(size, len(coupling), size, -1)
        product += jnp.einsum("cim,cldm,lmn->cidn", weights, by_lag, coupling)
    matrix = jnp.eye(b[0].size, dtype=b.dtype) - product.reshape(b[0].size, -1)
    unpivoted = size == 1 and coupling is None and len(matrix) <= _MOST_NODES_UNPIVOTED
    divide = lapack.divide_without_pivoting if unpivoted else lapack.divide
    return divide(matrix if transposed else matrix.T, b.reshape(len(b), -1)).reshape(b.shape)


def _iteratively(linearisation: Linearisation, b: AtNodes) -> AtNodes:
    x, converged = node_by_node(linearisation.weights, linearisation.jacobian, b)
    return jax.lax.cond(converged, lambda *_: x, _directly, linearisation, b)


def node_by_node(weights: Weights, jacobian: Jacobian, b: AtNodes) -> tuple[AtNodes, Flag]:
    """A^-1 b without forming A, and whether the iteration converged.

    With the lower factor L of W = L U in place of W, the nodes can be solved one after another, and
    that is close to A for slow and stiff modes alike (van der Houwen and de Swart, "Triangularly
    implicit iteration methods for ODE-IVP solvers", 1997). It takes 10 to 20 steps.
    """
    lower, transposes = _lower_factor(weights), jacobian.T
    diagonal = jnp.diagonal(lower, axis1=1, axis2=2)
    blocks = transposes * diagonal.T[:, None]
    inverses = jax.lax.map(jnp.linalg.inv, jnp.eye(len(weights), dtype=blocks.dtype) - blocks)
    nodes = np.arange(len(inverses)), inverses, jnp.moveaxis(lower / diagonal[:, None], -1, 0)

    def substitute(x: AtNodes, node: tuple[Array, Array, Array]) -> tuple[AtNodes, Array]:
        index, inverse, share = node
        found = x[..., index] @ inverse
        return x + (found - x[..., index])[..., None] * share, found

    def operator(x: AtNodes) -> AtNodes:
        slopes = jnp.moveaxis(jnp.moveaxis(x, -1, 0) @ transposes, 0, -1)
        return x - jnp.sum(weights * slopes[:, :, None], axis=-1)

    def preconditioner(x: AtNodes) -> AtNodes:
        return jnp.moveaxis(jax.lax.scan(substitute, x, nodes)[1], 0, -1)

    rtol = float(jnp.finfo(b.dtype).eps) ** 0.7
    x, left, allowed = krylov.iterate(operator, preconditioner, b, krylov.Goal(rtol))
    return x, left <= allowed


def _lower_factor(weights: Weights) -> Weights:
    """Crout's L for each component."""

    def eliminate(rest: Array, k: Array) -> tuple[Array, Array]:
        column = jnp.where(np.arange(rest.shape[1]) >= k, rest[:, :, k], 0)
        return rest - column[:, :, None] * (rest[:, k] / rest[:, k, k, None])[:, None], column

    return jnp.moveaxis(jax.lax.scan(eliminate, weights, np.arange(weights.shape[1]))[1], 0, -1)
