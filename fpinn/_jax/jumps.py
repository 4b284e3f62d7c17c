"""The jumps of a function of one number, whose places may depend on its own numbers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from fpinn._jax.tracing import Elementwise
from fpinn._jax.watching import Varies, Watch

_ASIDE_IN_ULPS = 4


class Jumps(NamedTuple):
    """One row for each interval, and one column for each switch."""

    found: Array
    places: Array
    gains: Array  # of the function's integral as the jump moves: 0, with two right derivatives


def may_jump(function: Elementwise) -> bool:
    return bool(_watch(function).jumps.any())


def _watch(function: Elementwise) -> Watch:
    """Of a function of its leaves, and then of its argument."""
    closed = jax.make_jaxpr(Elementwise.__call__)(function, jnp.zeros(()))
    return Watch.of(closed, [Varies.NEVER] * (len(closed.in_avals) - 1) + [Varies.WITH_TIME])


def jumps_between(function: Elementwise, left: Array, right: Array) -> Jumps:
    """The jumps in short intervals, of a function that `may_jump`."""
    leaves, watch = jax.tree.leaves(function), _watch(function)
    eps = float(jnp.finfo(left.dtype).eps)
    fixed, switches = stop_gradient(leaves), np.arange(watch.jumps.size)

    def to_zeros(leaves: list[Array], x: Array, held: Array) -> Array:
        """Newton's step to the zero of each margin."""
        margins, slopes = jax.jvp(
            lambda x: watch([*leaves, x], held, None)[1].margins, (x,), (jnp.ones_like(x),)
        )
        return -margins / jnp.where(slopes == 0, 1, slopes)

    def between(left: Array, right: Array) -> Jumps:
        before, after = (watch.freely([*fixed, x])[1].decisions for x in (left, right))
        steps = to_zeros(fixed, left, before)
        found = watch.jumps & (before != after) & (jnp.abs(steps) <= right - left + eps**0.5)
        band = jnp.where(found, np.inf, -np.inf)

        def moved(switch: Array, zero: Array) -> tuple[Array, Array]:
            shift = jnp.zeros_like(zero)
            for _ in range(2):  # the second step makes the second derivative right too
                step = jnp.where(found[switch], to_zeros(leaves, zero + shift, before)[switch], 0)
                shift += step - stop_gradient(step)
            # Switches that share a place flip one after another. Each branch is read on its own
            # side, as it may be undefined on the other.
            middle, aside = zero + shift / 2, _ASIDE_IN_ULPS * eps * jnp.abs(zero)
            low, high = (
                watch([*leaves, middle + side], jnp.where(flipped, after, before), band)[0][0]
                for flipped, side in ((switches < switch, -aside), (switches <= switch, aside))
            )
            return middle, jnp.where(found[switch], (low - high) * shift, 0)

        return Jumps(
            found, *jax.vmap(moved)(jnp.asarray(switches), left + jnp.where(found, steps, 0))
        )

    return jax.vmap(between)(left, right)
