"""The residuals of collocation on a fixed mesh, and the one compiled program that searches them."""

from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from fpinn._jax.arrays import Shape
from fpinn._jax.compiled import bounded_jit
from fpinn.equations.parameters import Parameters
from fpinn.equations.system import Definition
from fpinn.inverse.descent import Point, Settings
from fpinn.inverse.least_squares import levenberg_marquardt, with_jacobian
from fpinn.inverse.model import BACKGROUND
from fpinn.inverse.parameters import Coordinates
from fpinn.inverse.sampling import NODES, Samples
from fpinn.march.fixed import march_unchecked
from fpinn.march.mesh import Mesh
from fpinn.operators.memory import Modes
from fpinn.operators.quadrature import radau_basis
from fpinn.shapes import Array, Flag, Vector

_NEWTON_RTOL = 1e-5  # of the last step, which leaves an error of about its square


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Residuals:
    """`factors @ u - target`, where u is the solution at the samples. See `sampling.Reduction`.

    Attributes:
        varied: The name and the shape of each value that the coordinates give.
        has_background: Whether one of those is added to u, and is no part of the problem.
        multiplicative: Whether log u stands for u.
    """

    definition: Definition
    varied: tuple[tuple[str, Shape], ...] = field(metadata={"static": True})
    has_background: bool = field(metadata={"static": True})
    coordinates: Coordinates
    mesh: Mesh
    modes: Modes
    samples: Samples
    factors: Float[Array, "components panels nodes nodes"]
    target: Vector
    multiplicative: Flag

    def at(self, x: Vector) -> Vector:
        layout = Parameters.unbounded({name: np.zeros(shape) for name, shape in self.varied})
        values = layout.split(self.coordinates.values(x))
        background = values.pop(BACKGROUND) if self.has_background else 0
        system = self.definition.system(values)
        marched = march_unchecked(system, self.mesh, self.modes, NODES, _NEWTON_RTOL)

        (window, log_fractions), shown = self.samples, len(self.factors)
        basis = radau_basis(NODES, jnp.exp(marched.power[window, None] * log_fractions))
        u = jnp.einsum("pcn,psn->cps", marched.u[window, :shown], basis)
        is_t0 = np.arange(len(window))[:, None] == 0
        u = jnp.where(is_t0, system.initial[0, :shown, None, None], u) + background
        u = jnp.where((self.factors != 0).any(axis=2), u, 1)  # what no datum sees may be anything
        u = jnp.where(self.multiplicative, jnp.log(jnp.where(self.multiplicative, u, 1)), u)
        # Newton's method fails on a window that is too long for these parameters.
        u += jnp.where(marched.converged, 0, jnp.nan)
        return jnp.append(jnp.sum(self.factors * u[:, :, None], axis=-1), 0) - self.target


@partial(bounded_jit, quick=True, tiny=True)
def search(residuals: Residuals, box: Float[Array, "3 parameters"], settings: Vector) -> Point:
    """Minimise from `box[0]`, between `box[1]` and `box[2]`. `settings` holds a `Settings`."""
    linearise = with_jacobian(jax.jit(lambda x: residuals.at(x)))
    longest_steps = residuals.coordinates.longest_steps
    return levenberg_marquardt(linearise, box, longest_steps, Settings(*settings))
