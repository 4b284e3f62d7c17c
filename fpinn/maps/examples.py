"""Simulated trajectories for a network to learn from."""

import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from fpinn.shapes import Array

SHORTEST = 10  # as in the paper's data set
SIMULATED_AT_ONCE = 512


def as_examples(
    values: Float[Array, "n longest *components"],
    wanted: Int[Array, " n"],
    usable: Bool[Array, "n longest"],
) -> tuple[Float[Array, "n longest *components"], Int[Array, " n"]]:
    """Each trajectory up to its `wanted` length or first unusable value, padded on the left."""
    longest = values.shape[1]
    index = jnp.arange(longest)
    lengths = jnp.minimum(wanted, jnp.where(usable, longest, index).min(axis=1))
    source = (index - (longest - lengths[:, None])).reshape(usable.shape + (1,) * (values.ndim - 2))
    return jnp.where(source >= 0, jnp.take_along_axis(values, source, axis=1), 0), lengths
