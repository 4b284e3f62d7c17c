"""Calling NumPy and SciPy from compiled code."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback


def on_host(
    function: Callable[..., np.ndarray],
    like: jax.Array | jax.ShapeDtypeStruct,
    *arguments: jax.Array,
) -> jax.Array:
    """`function(*arguments)`, with the shape and type of `like`. It must not keep its arguments.

    `pure_callback` hands its arguments to JAX again, from within XLA's thread pool. On a CPU that
    is slow and can deadlock, so there the function reads XLA's own buffers.
    """
    result = jax.ShapeDtypeStruct(like.shape, like.dtype)

    def called(*values: object) -> np.ndarray:
        with np.errstate(all="ignore"):  # as in compiled code
            return function(*map(np.asarray, values)).astype(result.dtype, copy=False)

    def in_place(_: object, output: object, *buffers: object) -> None:
        np.asarray(output)[...] = called(*buffers)

    return jax.lax.platform_dependent(
        *jax.lax.stop_gradient(arguments),
        cpu=buffer_callback(in_place, result, vmap_method="sequential"),
        default=partial(jax.pure_callback, called, result, vmap_method="sequential"),
    )


def linear_on_host(
    function: Callable[..., np.ndarray], x: jax.Array, *fixed: jax.Array
) -> jax.Array:
    """`function(x, *fixed, transposed=False)`, which is linear in x and keeps its shape."""

    def applied(_: object, x: jax.Array, transposed: bool) -> jax.Array:
        return on_host(partial(function, transposed=transposed), x, x, *fixed)

    # This tells JAX the transpose. The operator would only serve for derivatives in `fixed`.
    return jax.lax.custom_linear_solve(
        lambda x: x, x, partial(applied, transposed=False), partial(applied, transposed=True)
    )
