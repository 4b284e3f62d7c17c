"""The networks that `PINN` trains: its own, or a user's Flax module."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, Self

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PyTree

from fpinn._jax.compiled import bounded_jit, quick_to_compile
from fpinn.shapes import Array
from fpinn.solvers.trial import Inputs

Outputs = Float[Array, "points outputs"]

MAX_WEIGHTS = 5_000_000
_PROBES = 960  # as many as a solution is checked on, so that both share a program
_FIRST_SPREAD = 1.5  # of the first layer's weights, for inputs in [-1, 1]
_LAST_SHARE = 0.01  # of the usual size, so that the network starts near 0


class TanhNetwork(nn.Module):
    """Layers of tanh units. They hold the same functions as sigmoid units do.

    If it is `gated`, each unit of the last layer is multiplied by a linear one, as in Dauphin et
    al. (arXiv:1612.08083). It then forms products at once, such as a course in time by a shape.
    """

    hidden: tuple[int, ...]
    outputs: int = 1
    gated: bool = False

    @nn.compact
    def __call__(self, x: Inputs) -> Outputs:
        for width in self.hidden[:-1]:
            x = nn.tanh(nn.Dense(width, param_dtype=x.dtype)(x))
        x = nn.Dense(self.hidden[-1] * (1 + self.gated), param_dtype=x.dtype)(x)
        x = nn.tanh(x[:, ::2]) * x[:, 1::2] if self.gated else nn.tanh(x)
        return nn.Dense(self.outputs, param_dtype=x.dtype)(x)

    @nn.nowrap
    def drawn(
        self, random: np.random.Generator, inputs: Inputs, spread: float = _FIRST_SPREAD
    ) -> PyTree:
        """First weights, with each unit of the first layer centred on one of `inputs`."""
        leaving = *self.hidden[:-1], self.hidden[-1] * (1 + self.gated), self.outputs
        widths = zip((inputs.shape[1], *self.hidden), leaving, strict=True)
        kernels = [random.normal(0, rows**-0.5, (rows, columns)) for rows, columns in widths]
        biases = [np.zeros(kernel.shape[1]) for kernel in kernels]
        kernels[0] = random.normal(0, spread, kernels[0].shape)
        biases[0] = -np.sum(random.choice(inputs, self.hidden[0]).T * kernels[0], axis=0)
        kernels[-1] *= _LAST_SHARE
        layers = enumerate(zip(kernels, biases, strict=True))
        return {"params": {f"Dense_{k}": {"kernel": w, "bias": b} for k, (w, b) in layers}}

    @nn.nowrap
    def gram(self, weights: PyTree, inputs: Inputs) -> Float[Array, "points points"]:
        """J J^T for a single output's Jacobian J in the weights, without forming J.

        A layer's gradient is the outer product of what enters it and of the output's slope in
        what leaves it, so the inner product of two gradients is a product of two short ones.
        """
        layers = [weights["params"][f"Dense_{k}"] for k in range(len(self.hidden) + 1)]
        entering = [inputs]
        for layer in layers[:-1]:
            entering.append(jnp.tanh(entering[-1] @ layer["kernel"] + layer["bias"]))
        slope, total = jnp.ones_like(inputs[:, :1]), jnp.zeros(())
        for layer, x in zip(layers[::-1], entering[::-1], strict=True):
            total += (x @ x.T + 1) * (slope @ slope.T)
            slope = (slope @ layer["kernel"].T) * (1 - x**2)
        return total


tanh_network = lru_cache(maxsize=64)(TanhNetwork)


@dataclass(frozen=True)
class Model:
    """A module, of which copies with their own weights share out the components."""

    module: nn.Module = field(compare=False)  # it may hold lists, which cannot be hashed
    apply: Callable[..., Outputs]  # by which its compiled loops are found again
    copies: int
    own: TanhNetwork | None = None

    @classmethod
    def default(cls, hidden: tuple[int, ...], components: int) -> Self:
        """A `TanhNetwork` for each component, so that the cost grows only as their number."""
        _require_count(components * sum(a * b for a, b in pairwise(hidden)) + 1)
        module = tanh_network(hidden)
        return cls(module, module.apply, components, module)

    @classmethod
    def checked(cls, module: nn.Module, width: int, components: int) -> Self:
        """A user's module for inputs of this width, unless it cannot be trained."""
        inputs = np.random.default_rng(0).uniform(-1, 1, (_PROBES, width))
        _require_shapes(module, inputs, components)
        model, half = cls(module, module.apply, 1), _PROBES // 2
        weights, others = model.drawn((0,), inputs), np.r_[inputs[:half], inputs[half:] / 2]
        before, after = (np.asarray(outputs(model, weights, x))[:half] for x in (inputs, others))
        if not np.isfinite(before).all():
            raise ValueError(
                "The network gives NaN or infinity before any training. Its inputs lie in [-1, 1]."
            )
        if not np.allclose(before, after, rtol=1e-9, atol=1e-12):
            raise ValueError(
                "The network's output at one point depends on the other points. Remove what mixes "
                "the rows of its input, such as a mean or a normalisation over the batch."
            )
        return model

    def drawn(self, seed: tuple[int, ...], inputs: Inputs) -> PyTree:
        """First weights in float64, with a leading axis for the copies."""
        random = np.random.default_rng(seed)
        if self.own is None:
            compiled = quick_to_compile(_initialised, "model")
            copies = [compiled(self, random.integers(2**31), inputs[:2])]
        else:
            copies = [self.own.drawn(random, inputs) for _ in range(self.copies)]
        return jax.tree.map(lambda *leaves: np.array(leaves, np.float64), *copies)


def _initialised(model: Model, seed: int, inputs: Inputs) -> PyTree:
    return model.module.init(jax.random.key(seed), inputs)


@partial(bounded_jit, static_argnames="model")
def outputs(model: Model, weights: PyTree, inputs: Inputs) -> Float[Array, "points components"]:
    """The outputs of all the copies, side by side."""
    each = jax.lax.map(lambda own: model.apply(own, inputs), weights)
    return each.swapaxes(0, 1).reshape(len(inputs), -1).astype(inputs.dtype)


def weight_count(weights: PyTree) -> int:
    """The number of weights in one copy."""
    return sum(leaf[0].size for leaf in jax.tree.leaves(weights))


def _require_shapes(module: nn.Module, inputs: Inputs, components: int) -> None:
    wanted = f"The network must map inputs of shape (n, {inputs.shape[1]}) to (n, {components})"
    try:
        variables: Any = jax.eval_shape(lambda: module.init(jax.random.key(0), inputs))
        state = sorted(variables.keys() - {"params"})
        result: Any = None if state else jax.eval_shape(module.apply, variables, inputs)
    except flax.errors.InvalidRngError as error:
        raise ValueError(
            "The network needs randomness, and a solution must be the same at every call. Remove "
            "its dropout or noise, or set deterministic=True."
        ) from error
    except (TypeError, ValueError, IndexError, flax.errors.FlaxError) as error:
        raise ValueError(
            f"{wanted}, with no other argument, no randomness and no state. It fails with: {error}"
        ) from error
    if state:
        raise ValueError(
            f"The network keeps state in {state[0]!r}, and only its params are trained. Remove "
            "the layer that does so, such as BatchNorm; LayerNorm needs no state."
        )
    if (shape := getattr(result, "shape", None)) != (len(inputs), components):
        returned = f"a {type(result).__name__}" if shape is None else f"shape {shape}"
        raise ValueError(
            f"{wanted}, one value for each component, but for n = {len(inputs)} it returns "
            f"{returned}. Change its last layer."
        )
    leaves = [*jax.tree.leaves(variables), result]
    if not all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in leaves):
        raise ValueError("The network's weights and outputs must be real floats. Change its dtype.")
    _require_count(sum(leaf.size for leaf in leaves[:-1]))


def _require_count(count: int) -> None:
    if not 0 < count <= MAX_WEIGHTS:
        raise ValueError(f"The network must have 1 to {MAX_WEIGHTS:,} weights, not {count:,}.")
