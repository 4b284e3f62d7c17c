"""One Gauss-Newton correction of each of a family's curves, from its residual."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from fpinn._jax.chunks import map_in_chunks
from fpinn._jax.compiled import bounded_jit
from fpinn.equations.problem import Problem
from fpinn.equations.system import Definition
from fpinn.family.ranges import Ranges
from fpinn.march.fixed import along_mesh
from fpinn.march.memory import modes_for
from fpinn.march.mesh import Mesh
from fpinn.march.newton import corrected
from fpinn.march.window import Equation
from fpinn.operators.memory import Modes
from fpinn.shapes import Array, AtNodes, PerComponent

NODES = 10
_CHUNK = 256


class Residual:
    """The equations of a family."""

    def __init__(self, problem: Problem, ranges: Ranges) -> None:
        self._problem, self._ranges = problem, ranges
        lowest, bounds = problem.replace(**ranges.split(ranges.low)).system, problem.system.bounds
        self.starts = (bounds[:-1] - bounds[0]) / np.ptp(bounds)
        self.components, self.lowest_order = lowest.size, float(lowest.order.min())

    def corrected(
        self, mesh: Mesh, sets: np.ndarray, change: Array, strength: float
    ) -> tuple[Array, Array]:
        """u - u0 after one correction of `change`, and the largest |u| of each component.

        The mesh is on [0, 1], and the right-hand side is multiplied by `strength`.
        """
        definition, system = self._problem.definition, self._problem.system
        mesh, modes = mesh.stretched(system.bounds), modes_for(system, NODES, mesh)
        function = partial(correct, definition, mesh, modes, strength)
        return map_in_chunks(function, (self._ranges.split(sets), change), _CHUNK, threads=True)


@bounded_jit
@partial(jax.vmap, in_axes=(None, None, None, None, 0))
def correct(
    definition: Definition,
    mesh: Mesh,
    modes: Modes,
    strength: float,
    row: tuple[dict[str, Array], Array],
) -> tuple[Array, PerComponent]:
    """Add each curve's correction, which forward substitution finds window by window."""
    system = definition.system(row[0])
    u0 = system.initial[0]

    def settle(
        equation: Equation, curve: AtNodes, u_start: PerComponent
    ) -> tuple[AtNodes, AtNodes]:
        weakened = equation._replace(weights=strength * equation.weights)
        u, f, _ = corrected(weakened, curve, u_start, jnp.abs(u_start))
        return u, strength * f

    u = along_mesh(system, mesh, modes, (u0 + row[1]).T, settle).T
    return u - u0, jnp.abs(u).max(axis=0)
