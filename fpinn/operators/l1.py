"""The L1 scheme: the Caputo derivative of the piecewise linear curve through samples."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from fpinn._jax import arrays
from fpinn.checks import as_numbers
from fpinn.operators import l1_sums
from fpinn.shapes import Array

_DENSE = 64  # up to this many samples, the plain matrix is quickest
_UNEVEN = 1e-11  # of a step: taking less for uniform keeps ten digits


def caputo_l1(u: ArrayLike, t: ArrayLike, order: ArrayLike) -> jax.Array:
    """The Caputo derivative of samples, from `t[0]`, by the L1 scheme.

    For smooth `u` the error falls like the step to the power 2 - order. It works under `jit` and
    `vmap`, and can be differentiated in all three arguments.

    Args:
        u: Samples along axis 0, with any trailing axes.
        t: Their times, rising, evenly spaced or not.
        order: In (0, 1]: one number, or an array that broadcasts to the trailing axes of `u`.
            At 1 the result is the backward difference.

    Returns:
        An array of the shape and type of `u`, 0 at `t[0]`. It is NaN where a traced `t` or
        `order` is out of range.

    Raises:
        ValueError: The order is out of range, the times do not rise, a sample is not finite, or
            the shapes do not match.
        TypeError: An argument does not hold numbers.

    Examples:
        >>> t = np.linspace(0, 0.6, 7)
        >>> round(float(caputo_l1(t, t, 0.9)[-1]), 12)
        0.998790610785
    """
    samples = as_numbers(u, "u")
    times = as_numbers(t, "t", real=True)
    orders = as_numbers(order, "order", real=True)
    _check_shapes(samples, times, orders)
    _check_values(samples, times, orders)
    shape, count, dtype = samples.shape, len(times), arrays.float_type(samples)
    if count < 2 or samples.size == 0:
        return jnp.zeros(shape, dtype)

    size = arrays.padded_size(count, _DENSE)
    uniform = None if arrays.is_traced(times) else bool(_is_uniform(np.asarray(times, float)))

    xp = arrays.array_module(samples)
    columns = xp.asarray(samples, arrays.widest_type(samples)).reshape(count, -1)
    columns = arrays.padded(columns, size)
    xp = arrays.array_module(orders)
    orders = xp.asarray(orders, arrays.widest_type(orders))
    if orders.ndim:
        orders = xp.broadcast_to(orders, shape[1:]).ravel()
    derivative = _derivative(columns, _extended(times, size), orders, uniform)
    return arrays.trimmed(derivative, (count,), shape, dtype)


def _check_shapes(samples: Array, times: Array, orders: Array) -> None:
    if times.ndim != 1 or samples.shape[:1] != times.shape:
        raise ValueError(
            f"t must hold one time for each sample along axis 0 of u, but u has shape "
            f"{samples.shape} and t has shape {times.shape}."
        )
    pairs = zip(orders.shape[::-1], samples.shape[::-1], strict=False)
    if orders.ndim >= samples.ndim or any(mine not in (1, theirs) for mine, theirs in pairs):
        raise ValueError(
            f"order has shape {orders.shape}. Give one number, or an array that broadcasts to "
            f"the trailing axes of u, {samples.shape[1:]}. For a table of orders, use jax.vmap."
        )


def _check_values(samples: Array, times: Array, orders: Array) -> None:
    if not arrays.is_traced(orders) and not np.all(((a := np.asarray(orders)) > 0) & (a <= 1)):
        raise ValueError(f"The L1 scheme needs 0 < order <= 1, not order = {orders}.")
    for name, values in (("u", samples), ("t", times)):
        if not arrays.is_traced(values) and not (finite := np.isfinite(np.asarray(values))).all():
            row = np.argwhere(~finite)[0, 0]
            raise ValueError(f"{name}[{row}] is not finite. Drop that sample from u and t.")
    if arrays.is_traced(times) or len(times) < 2:
        return
    times = np.asarray(times, arrays.widest_type(times))
    steps = np.diff(times)
    row = steps.argmin()
    if steps[row] <= 0:
        raise ValueError(
            f"The times must rise, but t[{row}] = {times[row]} and t[{row + 1}] = "
            f"{times[row + 1]}. Sort the samples, and merge those at one time."
        )
    if steps[row] / (times[-1] - times[0]) < l1_sums.shortest_step(times.dtype):
        raise ValueError(
            f"The step after t[{row}] is under {l1_sums.shortest_step(times.dtype):.0e} of the "
            "span. Drop that sample, or grade the times less."
        )


def _extended(times: Array, size: int) -> Array:
    """The times, continued by their mean step to `size` of them."""
    xp = arrays.array_module(times)
    times = xp.asarray(times, arrays.widest_type(times))
    step = (times[-1] - times[0]) / (len(times) - 1)
    more = xp.arange(1, size - len(times) + 1, dtype=times.dtype)
    return xp.concatenate([times, times[-1] + step * more])


def _is_uniform(t: Array) -> Array:
    """Whether the steps differ by no more than rounding makes them in a grid that starts at 0."""
    step = (t[-1] - t[0]) / (len(t) - 1)
    steps = t[1:] - t[:-1]
    allowed = (_UNEVEN + 4 * np.finfo(float).eps * len(t)) * step
    return (steps.max() - step <= allowed) & (step - steps.min() <= allowed)


@jax.custom_jvp
def _stays_uniform(t: Array) -> Array:
    """1 for a uniform grid, but 0 under differentiation, which moves each time on its own."""
    return _is_uniform(t).astype(t.dtype)


_stays_uniform.defjvp(lambda times, _: (jnp.zeros((), times[0].dtype),) * 2)


@partial(jax.jit, static_argnames="uniform")
def _derivative(u: Array, t: Array, order: Array, uniform: bool | None) -> Array:
    """The derivative of the columns of `u`, whose length is a padded size."""
    if order.ndim:
        one_column = partial(_derivative, uniform=uniform)
        return jax.vmap(one_column, (1, None, 0), 1)(u[..., None], t, order)[..., 0]

    # Row k is the step that ends at t[k]. The first is a filler, on which u does not change.
    steps = jnp.diff(t)
    rising = steps.min() > l1_sums.shortest_step(t.dtype) / 4 * jnp.abs(t[-1] - t[0])
    changes = jnp.diff(u, axis=0, prepend=u[:1])
    changes *= jnp.where((order > 0) & (order <= 1) & rising, 1, jnp.nan)
    if len(t) <= _DENSE:
        later = arrays.product("nk,kc->nc", l1_sums.matrix(t, order), changes[1:])
        return jnp.concatenate([changes[:1], later])
    steps = jnp.concatenate([steps[:1], steps])
    if uniform is None:
        sums = (l1_sums.on_uniform, l1_sums.on_uneven)
        return lax.cond(_stays_uniform(t) > 0, *sums, changes, steps, order)
    return (l1_sums.on_uniform if uniform else l1_sums.on_uneven)(changes, steps, order)
