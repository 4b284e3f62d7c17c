"""The network of a learned law, and the priors among which the data choose.

The hidden layer is frozen. It holds groups of tanh units from nearly linear to sharp, some on a
logarithmic scale, beside skip connections for polynomials. Each group is one prior on the output
weights, and the marginal likelihood weighs them.
"""

import math
from itertools import combinations_with_replacement
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy import special

from fpinn.shapes import Array

_DEGREE = 3
_OFFSETS = (100, 0.3, 0.05, 0.005)  # c in log(u + c), over the range; the first is linear
_LOGARITHMIC = 10  # from here on, asinh(x) is log(2 x) to three digits
_SHARPNESS = (0.3, 0.6, 1.2, 2.5, 5.0)
_GROUP_SIZES = (32, 48, 80, 112, 144)  # by the number of inputs
_STRIDES = np.sqrt([2, 3, 5, 7, 11, 13, 17])  # irrational steps spread points evenly (Weyl)


class Hidden(NamedTuple):
    """Frozen weights. An input x becomes asinh(x * stretch + shift), scaled to [-1, 1].

    Over the data that is a logarithm, but unlike one it has a value everywhere.
    """

    stretch: Float[Array, "warps inputs"]
    shift: Float[Array, "warps inputs"]
    low: Float[Array, " inputs"]
    high: Float[Array, " inputs"]
    kernel: Float[Array, "warps inputs units"]
    bias: Float[Array, "warps units"]


class Priors(NamedTuple):
    """Each prior's features, and their weights' deviations up to a factor."""

    columns: Int[Array, "priors size"]
    deviations: Float[Array, "priors size"]


class LawNetwork(nn.Module):
    """The unknown part of a right-hand side, as a function of u, or of u and t."""

    components: int

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        """Rates (..., components) at `inputs` (..., inputs)."""
        hidden = Hidden(*(self.get_variable("frozen", name) for name in Hidden._fields))
        return nn.Dense(self.components, use_bias=False, name="readout")(features(hidden, inputs))


@jax.jit
def rates(hidden: Hidden, kernel: jax.Array, inputs: jax.Array) -> Array:
    """The network's output for the output weights `kernel`."""
    variables = {"frozen": hidden._asdict(), "params": {"readout": {"kernel": kernel}}}
    return LawNetwork(kernel.shape[1]).apply(variables, inputs)


def features(hidden: Hidden, inputs: jax.Array) -> jax.Array:
    """The monomials by rising degree, then the tanh units warp by warp."""
    low, high, warped = (
        jnp.arcsinh(x[..., None, :] * hidden.stretch + hidden.shift)
        for x in (hidden.low, hidden.high, inputs)
    )
    scaled = (2 * warped - low - high) / (high - low)
    units = jnp.tanh((scaled[..., None] * hidden.kernel).sum(axis=-2) + hidden.bias)
    plain = (2 * inputs - hidden.low - hidden.high) / (hidden.high - hidden.low)
    factors = jnp.concatenate([jnp.ones_like(plain[..., :1]), plain], axis=-1)
    terms = combinations_with_replacement(range(factors.shape[-1]), _DEGREE)
    monomials = math.prod(factors[..., np.array(column)] for column in zip(*terms, strict=True))
    return jnp.concatenate([monomials, units.reshape(*inputs.shape[:-1], -1)], axis=-1)


def design(low: np.ndarray, high: np.ndarray, seed: int) -> tuple[Hidden, Priors]:
    """A hidden layer for inputs from `low` to `high`, and its priors."""
    inputs = len(low)
    size = _GROUP_SIZES[inputs - 1]
    count = size - inputs - 1  # each group also has the constant and the linear terms
    steps = np.arange(count) * _STRIDES[: inputs + 2, None]
    points = (steps + np.random.default_rng(seed).random((inputs + 2, 1))) % 1
    direction = special.ndtri(points[1 : inputs + 1])
    direction *= (0.5 + points[-1]) / np.linalg.norm(direction, axis=0)
    sharpness = np.array(_SHARPNESS)[:, None]
    # The centres reach past the box, so that its edges are as free as its middle.
    reach = sharpness * np.sqrt(np.abs(direction).sum(axis=0) * np.linalg.norm(direction, axis=0))
    bias = ((2 * points[0] - 1) * (reach + 1)).reshape(-1)
    kernel = (sharpness * direction[:, None]).reshape(inputs, -1)
    origin = np.where(low < (high - low) / 2, np.minimum(low, 0), low)  # 0, unless that is far off
    stretch, warps = _LOGARITHMIC / np.outer(_OFFSETS, high - low), len(_OFFSETS)
    layer = np.stack([kernel] * warps), np.stack([bias] * warps)
    hidden = Hidden(stretch, _LOGARITHMIC - origin * stretch, low, high, *layer)

    terms = [math.comb(inputs + degree, degree) for degree in range(_DEGREE + 1)]
    columns: list[np.ndarray] = [np.arange(size)] * _DEGREE
    deviations: list[np.ndarray] = [1.0 * (np.arange(size) < used) for used in terms[1:]]
    groups = terms[-1] + np.arange(warps * len(bias)).reshape(warps, -1, count)
    for group in groups.swapaxes(0, 1).reshape(-1, count):
        columns.append(np.r_[: inputs + 1, group])
        deviations.append(np.r_[np.ones(inputs + 1), np.full(count, 2 / np.sqrt(count))])
    return hidden, Priors(np.array(columns), np.array(deviations))
