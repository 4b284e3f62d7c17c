"""The trial solution u = u_start + scale * factor * N(inputs) around a network N.

`PINN` and `NeuralL1` share it. For an ordinary equation the factor is a clock, which starts at 0.

The inputs are three clocks, each running from 0 to 1 over the stretch and then scaled to [-1, 1]:
time itself; x, which goes as time^power, like a solution that leaves a singular point; and y, the
logarithm of x beyond a knee, in which a stiff start and any other power are smooth.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from fpinn._jax.arrays import array_module
from fpinn.march.mesh import Mesh
from fpinn.shapes import Array, PerComponent, PerPoint, Scalar

Inputs = Float[Array, "points inputs"]

INPUTS = 3


class Frame(NamedTuple):
    """Where a network acts, and in which units. `first` and `last` count from `origin`."""

    origin: Scalar
    first: Scalar
    last: Scalar
    power: Scalar
    knee: Scalar
    u_start: PerComponent
    scale: PerComponent

    def coordinate(self, elapsed: PerPoint) -> PerPoint:
        """The clock x at these times since the origin."""
        start = (self.first / self.last) ** self.power
        return ((elapsed / self.last) ** self.power - start) / (1 - start)

    def inputs(self, elapsed: PerPoint) -> Inputs:
        """What the network sees then."""
        xp, start = array_module(self, elapsed), self.first / self.last
        time, x = (elapsed / self.last - start) / (1 - start), self.coordinate(elapsed)
        y = xp.log1p(x / self.knee) / xp.log1p(1 / self.knee)
        return 2 * xp.stack([time, x, y], axis=-1) - 1

    def change(self, factor: Array, outputs: Array | float) -> Array:
        """u less `u_start`."""
        return self.scale * factor * outputs

    def factors(self, inputs: Inputs) -> Float[Array, "points components"]:
        """What multiplies the network's outputs, with y as the factor."""
        return self.change((inputs[:, -1:] + 1) / 2, 1.0)

    def values(self, inputs: Inputs, outputs: Array) -> Float[Array, "points components"]:
        """u, from the network's outputs."""
        return self.u_start + self.factors(inputs) * outputs


@jax.custom_jvp
def without_a_slope_at_0(elapsed: Array) -> Array:
    """Zeros, which added to a network's curve make its slope at t0 NaN.

    A network starts level, where a fractional solution mostly starts with an infinite slope.
    """
    return jnp.zeros_like(elapsed)


without_a_slope_at_0.defjvps(lambda change, _, elapsed: change * jnp.where(elapsed > 0, 0, np.nan))


def powers(mesh: Mesh, power: Scalar) -> Float[np.ndarray, " windows"]:
    """The power of each window's coordinate."""
    return np.where(mesh.start == 0, power, 1.0)


def elapsed_at(mesh: Mesh, power: Scalar, coordinates: np.ndarray) -> PerPoint:
    """The time since the origin at these coordinates on each window, in one row."""
    fractions = coordinates ** (1 / powers(mesh, power)[:, None])
    return (mesh.start[:, None] + mesh.width[:, None] * fractions).reshape(-1)
