"""df/du of a PDE on a grid: the rhs's slopes at each point, times the derivatives in space."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from fpinn.equations.structured import Structured
from fpinn.pde.spectral.grid import Grid
from fpinn.pde.spectral.operators import Modes
from fpinn.pde.spectral.preconditioners import Transport, by_modes, directly
from fpinn.shapes import Array, AtNodes, PerComponent, PerField, Weights

Slopes = dict[str, Float[Array, "fields entries points *nodes"]]  # in each entry of the `Jets`
# Growth is sought among the smoothest modes of each axis, and in a sample of the others.
_SMOOTH_MODES, _SAMPLED_MODES = {1: 8, 2: 4}, 8
_MOST_INVERTED = 2000  # values, whose inverses at all nodes take 0.8 GB


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GridJacobian(Structured):
    grid: Grid
    modes: tuple[Modes, ...]
    slopes: Slopes
    fields: int = field(metadata={"static": True})
    transport: Transport = field(metadata={"static": True})

    @property
    def blocks(self) -> int:
        return self.fields

    def __call__(self, change: AtNodes) -> AtNodes:
        def at_nodes(change: AtNodes) -> AtNodes:
            return jax.vmap(self._applied, -1, -1)(self.slopes, change)

        return jnp.vectorize(at_nodes, signature="(c,n)->(c,n)")(change)

    def magnitude(self, values: AtNodes) -> AtNodes:
        return jax.tree.map(jnp.abs, self)(jnp.abs(values))

    def interpolated(self, matrix: Array) -> Self:
        return replace(self, slopes={name: own @ matrix for name, own in self.slopes.items()})

    def reduced(self, gain: PerComponent) -> Array:
        """Its projection on some modes of the second derivative."""
        chosen, size = _chosen_modes(self.grid.shape), self.fields * math.prod(self.grid.shape)

        def functions(matrices: list[Array]) -> Array:
            """With shape (fields, chosen, points)."""
            rows = [own[:, index] for own, index in zip(matrices, chosen, strict=True)]
            whole = rows[0] if len(rows) == 1 else rows[0][..., None] * rows[1][:, :, None]
            return whole.reshape(self.fields, len(chosen[0]), -1)

        trials = functions([own.synthesis.swapaxes(1, 2) for own in self.modes])
        trials = (np.eye(self.fields)[:, None, :, None] * trials[:, :, None]).reshape(-1, size)
        images = gain * self._applied_to_each(trials)
        tests = functions([own.analysis for own in self.modes])
        projected = jnp.einsum("fkp,tfp->fkt", tests, images.reshape(len(images), self.fields, -1))
        return projected.reshape(len(images), -1)

    def preconditioner(self, weights: Weights) -> Callable[[AtNodes], AtNodes]:
        size = self.fields * math.prod(self.grid.shape)
        if self.transport == Transport.DRIFT and size <= _MOST_INVERTED:
            return directly(weights, self._applied_to_each(jnp.eye(size)).T)
        decay = self._own("value").mean(axis=(1, 2, 3)).clip(max=0)
        return by_modes(weights, self.modes, self.diffusivity().clip(0), decay, self.transport)

    def diffusivity(self) -> Float[Array, "fields axes points nodes"]:
        """The slope of each field's rhs in its own second derivative along each axis."""
        dimension = len(self.modes)
        return self._own("laplacian") + self._own("hessian", dimension**2)[:, :: dimension + 1]

    def _own(self, name: str, entries: int = 1) -> PerField:
        """Each field's slopes in its own attribute: (fields, entries, points, nodes)."""
        if name not in self.slopes:
            return jnp.zeros((self.fields, entries, 1, 1))
        slopes, own = self.slopes[name], np.arange(self.fields)
        return slopes.reshape(self.fields, self.fields, entries, *slopes.shape[2:])[own, own]

    def _applied_to_each(self, changes: Float[Array, "count components"]) -> Array:
        """The window's mean Jacobian, applied to each row."""
        slopes = {name: own.mean(axis=-1) for name, own in self.slopes.items()}
        return jax.vmap(self._applied, (None, 0))(slopes, changes)

    def _applied(self, slopes: Slopes, change: PerComponent) -> PerComponent:
        jets = self.grid.jets(change.reshape(self.fields, *self.grid.shape), frozenset(slopes))
        terms = (jnp.sum(slopes[name] * jets[name], axis=1).reshape(-1) for name in slopes)
        return sum(terms, jnp.zeros_like(change))


def _chosen_modes(shape: tuple[int, ...]) -> np.ndarray:
    """Their index on each axis, with shape (axes, modes)."""
    smooth = _SMOOTH_MODES[len(shape)]
    sampled = np.geomspace(smooth, np.array(shape) - 1, _SAMPLED_MODES).round().astype(int)
    return np.r_[[*itertools.product(range(smooth), repeat=len(shape))], sampled].T
