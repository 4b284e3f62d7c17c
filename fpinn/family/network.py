"""The family's network: u - u0 = gain(parameters) * branch(parameters) . trunk(time)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PyTree

from fpinn.shapes import Array, Vector

Weights = dict[str, PyTree]
Inputs = Float[Array, "sets dimension"]


class FamilyNetwork(nn.Module):
    """A deep operator network (Lu et al., 2021) whose trunk vanishes at the first time.

    The branch has two tanh layers. The trunk has one layer of sigmoids of log time, which rise
    like powers of time, as fractional solutions do. The gain lets curves differ in size.
    """

    mixers: int
    width: int
    rank: int
    units: int
    components: int

    @classmethod
    def of(cls, weights: Weights) -> "FamilyNetwork":
        """The network that `weights` fit."""
        mixers, width = weights["hidden"]["kernel"].shape
        units, components = len(weights["units"][0]), weights["gain"]["kernel"].shape[1]
        return cls(mixers, width, weights["readout"]["kernel"].shape[1], units, components)

    @nn.compact
    def __call__(self, inputs: jax.Array, elapsed: jax.Array) -> jax.Array:
        """Curves (sets, times, components) from scaled sets and fractions of the span."""
        mixed = jnp.tanh(nn.Dense(self.mixers, name="mix")(inputs))
        hidden = jnp.tanh(nn.Dense(self.width, name="hidden")(mixed))
        branch = nn.Dense(self.rank, use_bias=False, name="readout")(hidden)
        units = time_units(self.param("units", nn.initializers.ones, (4, self.units)), elapsed)
        trunk = nn.Dense(self.rank * self.components, use_bias=False, name="trunk")(units)
        trunk = trunk.reshape(len(elapsed), self.components, self.rank)
        log_gain = nn.Dense(self.components, use_bias=False, name="gain")(quadratic_terms(inputs))
        return jnp.exp(log_gain)[:, None] * jnp.einsum("nk,tck->ntc", branch, trunk)


@jax.jit
def change(
    weights: Weights, inputs: Inputs, elapsed: Vector
) -> Float[Array, "sets times components"]:
    """u - u0."""
    return FamilyNetwork.of(weights).apply({"params": weights}, inputs, elapsed)


def time_units(units: Float[Array, "4 units"], elapsed: Vector) -> Float[Array, "times units"]:
    """The trunk's hidden layer. Each unit is 0 up to its `start`, and constant after its `stop`."""
    xp = elapsed.__array_namespace__()
    start, stop, centre, slope = units
    # `where`, because `minimum` would halve the derivative at the end of the span.
    since = xp.where(elapsed[:, None] > stop, stop, elapsed[:, None]) - start
    rise = xp.tanh(slope * (xp.log(xp.where(since > 0, since, 1)) - centre))
    return xp.where(since > 0, 1 + rise, 0)


def quadratic_terms(inputs: Inputs) -> Float[Array, "sets terms"]:
    """1, the inputs, and their products in pairs."""
    xp = inputs.__array_namespace__()
    padded = xp.hstack([xp.ones((len(inputs), 1)), inputs])
    first, second = np.triu_indices(padded.shape[1])
    return padded[:, first] * padded[:, second]
