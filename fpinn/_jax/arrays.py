"""Telling known arrays from traced ones, and padding them so that few shapes are compiled."""

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Shape = tuple[int, ...]

_USES_TO_COMPILE = 64
_CHEAP_TO_COPY = 2**15


def is_traced(*values: Any) -> bool:
    """Whether any of the values is hidden by `jit`, `vmap` or `grad`."""
    return any(isinstance(value, jax.core.Tracer) for value in jax.tree.leaves(values))


def array_module(*arrays: Any) -> Any:
    """NumPy, which reshapes and pads without compiling, unless an array is out of its reach."""
    out_of_reach = jax.core.Tracer if jax.default_backend() == "cpu" else jax.Array
    return jnp if any(isinstance(leaf, out_of_reach) for leaf in jax.tree.leaves(arrays)) else np


def log_gamma(x: Any) -> Any:
    """In NumPy for a known array, where SciPy's would take long to import."""
    if array_module(x) is jnp:
        return jax.lax.lgamma(x)
    return np.array([*map(math.lgamma, x.ravel())]).reshape(x.shape)


def float_type(array: Any) -> np.dtype:
    """The type of a result that follows `array`: its own, or the default float for integers."""
    return jax.dtypes.canonicalize_dtype(float if array.dtype.kind in "iu" else array.dtype)


def widest_type(array: Any) -> np.dtype:
    """The most precise type that JAX offers, real or complex as `array` is."""
    return jax.dtypes.canonicalize_dtype(complex if array.dtype.kind == "c" else float)


def full_precision() -> str | None:
    """The `precision` at which a product of matrices keeps all the digits of its type.

    A GPU would round float32 to 10 bits. A CPU never does, and on JAX 0.12 some of its products
    take ten times as long if asked not to.
    """
    return None if jax.default_backend() == "cpu" else "highest"


def product(subscripts: str, *operands: Any) -> jax.Array:
    """`einsum` at `full_precision`."""
    return jnp.einsum(subscripts, *operands, precision=full_precision())


def padded_size(size: int, smallest: int) -> int:
    """The next of a few sizes, so that a new length seldom needs a new compilation."""
    if size <= smallest:
        return smallest
    power = 1 << (size - 1).bit_length()
    grain = power // 8 if size > 2**12 else power  # long arrays waste under a quarter
    return -(-size // grain) * grain


def padded(array: Any, size: int) -> Any:
    """`array` with copies of its last row, up to `size` rows.

    A NumPy array is always copied, as JAX may still be reading it when its owner changes it.
    """
    if len(array) == size:
        return array.copy() if isinstance(array, np.ndarray) else array
    xp = array.__array_namespace__()
    return xp.concatenate([array, array[-1:].repeat(size - len(array), axis=0)])


def trimmed(array: jax.Array, kept: Shape, shape: Shape, dtype: Any = None) -> jax.Array:
    """The first `kept` entries along the leading axes of `array`, in the given shape and type."""
    dtype = dtype or array.dtype
    if array.shape == shape and array.shape[: len(kept)] == kept and array.dtype == dtype:
        return array
    # A compiled cut saves 0.05 ms a call and costs 25 ms, so it waits until the shape recurs.
    recurs = array.size <= _CHEAP_TO_COPY and next(_uses(array.shape, shape)) > _USES_TO_COMPILE
    if recurs or array_module(array) is jnp:
        return _compiled_cut(array, kept, shape, dtype)
    return jax.device_put(_cut(np.asarray(array), kept, shape, dtype))


@lru_cache(maxsize=256)
def _uses(*shapes: Shape) -> Iterator[int]:
    return itertools.count(1)


def _cut(array: Any, kept: Shape, shape: Shape, dtype: Any) -> Any:
    return array[tuple(map(slice, kept))].reshape(shape).astype(dtype, copy=False)


_compiled_cut = jax.jit(_cut, static_argnums=(1, 2, 3))


def empty_result(shape: Shape, dtype: Any) -> np.ndarray:
    """`np.empty`, aligned so that `jax.device_put` adopts it on a CPU without a copy.

    NumPy asks for huge pages and XLA does not, so a large result is also far quicker to fill.
    """
    size = np.prod(shape, dtype=int) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def extremes(array: Any) -> tuple[float, ...]:
    """The least and greatest entry of a known array, or nothing if it is empty."""
    array = np.asarray(array)
    if array.size <= 1:  # a reduction would be a large part of a small call
        return tuple(array.ravel().tolist())
    return array.min(), array.max()


def choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    """`jnp.where` on two pytrees."""
    return jax.tree.map(lambda *pair: jnp.where(condition, *pair), if_true, if_false)
