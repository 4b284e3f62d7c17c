"""Help for custom derivatives."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.flatten_util import ravel_pytree


class Moving(NamedTuple):
    """The leaves of a pytree that really vary, by position.

    The others must not be perturbed at all: 0 times an infinite partial derivative would be NaN.
    """

    tree: Any
    values: dict[int, jax.Array]
    tangents: dict[int, jax.Array]

    @classmethod
    def of(cls, tree: Any, tangents: Any) -> Self:
        layout: Any
        leaves, layout = jax.tree.flatten(tree)
        changes = enumerate(layout.flatten_up_to(tangents))
        moving = {i: change for i, change in changes if not isinstance(change, SymbolicZero)}
        return cls(tree, {i: leaves[i] for i in moving}, moving)

    def at(self, values: dict[int, jax.Array]) -> Any:
        """The tree with other values in the leaves that vary."""
        leaves, layout = jax.tree.flatten(self.tree)
        return jax.tree.unflatten(layout, (values.get(i, leaf) for i, leaf in enumerate(leaves)))

    def within(self, tree: Any) -> Self:
        """The same leaves of another tree."""
        leaves = jax.tree.leaves(tree)
        return type(self)(tree, {i: leaves[i] for i in self.values}, {})

    def nudged(self, step: jax.Array) -> Any:
        """The tree, with each entry moved by `step` times an irregular share of its size."""
        random = np.random.default_rng(0)

        def moved(x: jax.Array) -> jax.Array:
            size = jnp.where(jnp.isfinite(x) & (x != 0), x, 1)
            return x + step * size * random.uniform(0.5, 1, jnp.shape(x))

        return self.at({i: moved(x) for i, x in self.values.items()})


def through_its_jacobian(function: Callable[..., Any]) -> Callable[..., Any]:
    """A real `function`, differentiated forward in any mode. Reverse mode cannot pass a loop."""

    @jax.custom_jvp
    def wrapped(*primals: Any) -> Any:
        # `vmap` must batch a result as it does its tangent, so each depends on every argument.
        never = sum(jnp.sum(x != x) for x in jax.tree.leaves(primals)) < 0
        return jax.tree.map(lambda x: x + jnp.asarray(never, x.dtype), function(*primals))

    def jacobian(moving: Moving, *primals: Any) -> Any:
        moving = moving.within(primals)
        values, unflatten = ravel_pytree(moving.values)

        def reals(values: jax.Array) -> Any:
            results = function(*moving.at(unflatten(values)))
            return jax.tree.map(lambda x: x if is_real(x) else 0.0, results)

        return jax.jacfwd(reals)(values)

    def is_real(x: jax.Array) -> bool:
        return jnp.issubdtype(x.dtype, np.floating)

    def rule(primals: Any, tangents: Any) -> tuple[Any, Any]:
        moving, results = Moving.of(primals, tangents), wrapped(*primals)
        change = ravel_pytree(moving.tangents)[0]

        def tangent(result: jax.Array, slopes: jax.Array) -> Any:
            if is_real(result):
                return (slopes @ change).astype(result.dtype)
            return zero_from_primal(result, symbolic_zeros=True)

        slopes = through_its_jacobian(partial(jacobian, moving))(*primals)
        return results, jax.tree.map(tangent, results, slopes)

    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped


@jax.custom_jvp
def without_derivative(value: jax.Array, condition: jax.Array) -> jax.Array:
    """`value`, whose derivative is NaN where `condition` holds, as it would not be right there."""
    return value


without_derivative.defjvps(lambda change, _, __, lost: change * jnp.where(lost, np.nan, 1), None)


@custom_vmap
def for_any_in_batch(condition: jax.Array) -> jax.Array:
    """`condition`, or under `vmap` whether it holds anywhere, so that `lax.cond` still skips."""
    return condition


@for_any_in_batch.def_vmap
def _(count: int, batched: list[bool], condition: jax.Array) -> tuple[jax.Array, bool]:
    return for_any_in_batch(condition.any()), False
