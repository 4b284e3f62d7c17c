"""Elementwise functions with loops and branches, and their derivatives in forward mode."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

Result = TypeVar("Result")


def with_value(x: Array, value: Array | float) -> Array:
    """`value`, with the derivatives of `x`."""
    return lax.stop_gradient(value) + (x - lax.stop_gradient(x))


@jax.custom_jvp
def no_slope(x: Array, where: Array) -> Array:
    """Zero, whose derivative in `x` is NaN `where` true. For forward mode only."""
    return jnp.zeros_like(x)


no_slope.defjvps(
    lambda change, zero, x, where: jnp.where(where & (change != 0), jnp.nan, zero), None
)


def run_if(condition: Array, function: Callable[[], Result], otherwise: Result) -> Result:
    """Like `lax.cond`, but under `vmap` it still skips `function` if no element needs it."""
    _, result = lax.while_loop(
        lambda state: state[0], lambda _: (jnp.array(False), function()), (condition, otherwise)
    )
    return result


def differentiated_forward(
    function: Callable[..., Array], *, compile_once: bool = False
) -> Callable[..., Array]:
    """An elementwise `function` whose partial derivatives always come from forward mode.

    Reverse mode cannot pass a loop of unknown length, would store every turn of one, and would
    turn an overflow in a branch that is not taken into NaN. With `compile_once`, one program
    serves the derivatives in all arguments, which compiles sooner and runs slower.
    """
    wrapped = jax.custom_jvp(function)

    def slopes(indices: list[int], *arguments: Array) -> Array:
        def along(*chosen: Array) -> Array:
            replaced = dict(zip(indices, chosen, strict=True))
            return function(*(replaced.get(i, x) for i, x in enumerate(arguments)))

        def slope(index: Array | int) -> Array:
            direction = [jnp.full_like(arguments[i], i == index) for i in indices]
            return jax.jvp(along, [arguments[i] for i in indices], direction)[1]

        return lax.map(slope, jnp.array(indices)) if indices[1:] else slope(indices[0])[None]

    def rule(arguments: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
        value = wrapped(*arguments)
        change = jnp.zeros_like(value)
        moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]
        for indices in [moving] if compile_once else [[i] for i in moving]:
            partials = differentiated_forward(partial(slopes, indices), compile_once=compile_once)
            for index, slope in zip(indices, partials(*arguments), strict=True):
                change += slope * tangents[index]
        return value, change

    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped
