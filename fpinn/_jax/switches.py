"""The operations at which a function is not smooth, and those that can hide a narrow spike.

A *switch* takes a whole-number decision: which side, which step, which entry. Its *margin* is how
far its argument is from changing a given decision, and falls through 0 where it does.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core


class Reading(NamedTuple):
    """One entry for each switch, and the phases of the spikes."""

    decisions: Array  # that the arguments call for
    held: Array  # that were used
    margins: Array  # of those
    phases: Array


class Switch(NamedTuple):
    decision: Array
    margin: Callable[[Array], Array]
    result: Callable[[Array], Array | list[Array]] | None  # under a decision; None for a kink


def _comparison(sign: int, eqn: core.JaxprEqn, result: Array, a: Array, b: Array) -> Switch:
    return Switch(result, lambda held: (2 * held - 1) * sign * (a - b), lambda held: held)


def _sign(eqn: core.JaxprEqn, result: Array, x: Array) -> Switch:
    return Switch(
        result, lambda held: jnp.where(held == 0, -jnp.abs(x), held * x), lambda held: held
    )


def _kink(eqn: core.JaxprEqn, result: Array, a: Array, b: Array | int = 0) -> Switch:
    return Switch(a >= b, lambda held: (2 * held - 1) * (a - b), None)


def _clamp(eqn: core.JaxprEqn, result: Array, low: Array, x: Array, high: Array) -> Switch:
    def margin(held: Array) -> Array:
        return jnp.select([held < 0, held > 0], [low - x, x - high], jnp.minimum(x - low, high - x))

    return Switch(1 * (x > high) - (x < low), margin, None)


def _step(below: float, eqn: core.JaxprEqn, result: Array, x: Array) -> Switch:
    """A step of width 1, which begins so far below its value."""
    return Switch(result, lambda held: 0.5 - jnp.abs(x - held + below - 0.5), lambda held: held)


def _truncation(eqn: core.JaxprEqn, result: Array, x: Array) -> Switch:
    def margin(held: Array) -> Array:
        return jnp.minimum(x - held + (held <= 0), held + (held >= 0) - x)

    return Switch(result, margin, lambda held: held)


def _remainder(eqn: core.JaxprEqn, result: Array, x: Array, y: Array) -> Switch:
    """A period begins at the float `count * y`, which is the time that its user would write."""

    def since(count: Array) -> Array:
        return x - jnp.where(count == 0, 0, count * y)  # `where` keeps XLA from fusing the two

    def margin(held: Array) -> Array:
        return jnp.minimum(since(held - (held <= 0)) / y, -since(held + (held >= 0)) / y)

    return Switch(jnp.round((x - result) / y), margin, since)


def _extremum(sign: int, eqn: core.JaxprEqn, result: Array, x: Array) -> Switch:
    axes = eqn.params["axes"]
    rows = sign * jnp.moveaxis(x, axes, range(-len(axes), 0)).reshape(*result.shape, -1)

    def margin(held: Array) -> Array:
        chosen = np.arange(rows.shape[-1]) == held[..., None]
        return jnp.where(chosen, rows, -np.inf).max(-1) - jnp.where(chosen, -np.inf, rows).max(-1)

    is_index = eqn.primitive.name.startswith("arg")
    return Switch(rows.argmax(axis=-1), margin, (lambda held: held) if is_index else None)


def _running(sign: int, eqn: core.JaxprEqn, result: Array, x: Array) -> Switch:
    """A running extreme has a kink where an entry passes the extreme before it."""
    axis = eqn.params["axis"]
    before = (np.arange(x.shape[axis]) + (1 if eqn.params["reverse"] else -1)).clip(0)
    return _kink(eqn, result, sign * x, sign * jnp.take(result, before, axis, mode="clip"))


def _ranking(keys: Array, axis: int, count: int, *sorted_along: Array) -> Switch:
    """The decisions say which entries take the first `count` places in rising order."""
    keys = jnp.moveaxis(keys, axis, -1)
    order = keys.argsort(axis=-1)
    places, first = order.argsort(axis=-1), order[..., :count]
    ends = jnp.full_like(keys[..., :1], np.inf)
    rising = jnp.concatenate([-ends, jnp.take_along_axis(keys, order, -1), ends], axis=-1)

    def at(values: Array, entries: Array | np.ndarray) -> Array:
        return jnp.take_along_axis(values, entries.astype(np.int32), -1, mode="clip")

    def margin(held: Array) -> Array:
        """How far each held entry is from its neighbours, were it put in its held place."""
        key, place, own = at(keys, held), at(places, held), np.arange(count)
        below, above = at(rising, own + (own > place)), at(rising, own + 1 + (own >= place))
        return jnp.minimum(key - below, above - key) + 0 * held

    def results(held: Array) -> list[Array]:
        # Where three entries tie, one may be held in two places.
        repeats = (jnp.diff(held.sort(axis=-1)) == 0).any(axis=-1, keepdims=True)
        entries = jnp.where(repeats, first, held)
        return [
            jnp.moveaxis(at(jnp.moveaxis(x, axis, -1), entries), -1, axis) for x in sorted_along
        ]

    return Switch(first, margin, results)


def _sort(eqn: core.JaxprEqn, result: Array, keys: Array, *others: Array) -> Switch:
    axis = eqn.params["dimension"]
    return _ranking(keys, axis, keys.shape[axis], keys, *others)


def _top(eqn: core.JaxprEqn, result: Array, x: Array) -> Switch:
    axis = eqn.params["axis"]
    return _ranking(-x, axis, eqn.params["k"], x, jax.lax.broadcasted_iota(np.int32, x.shape, axis))


SWITCHES: dict[str, Callable[..., Switch]] = {
    **dict.fromkeys(["gt", "ge"], partial(_comparison, 1)),
    **dict.fromkeys(["lt", "le", "lt_to", "le_to"], partial(_comparison, -1)),
    **dict.fromkeys(["abs", "max", "min"], _kink),
    **dict.fromkeys(["argmax", "reduce_max"], partial(_extremum, 1)),
    **dict.fromkeys(["argmin", "reduce_min"], partial(_extremum, -1)),
    "cummax": partial(_running, 1),
    "cummin": partial(_running, -1),
    "sort": _sort,
    "top_k": _top,
    "sign": _sign,
    "clamp": _clamp,
    "floor": partial(_step, 0.0),
    "round": partial(_step, 0.5),
    "ceil": partial(_step, 1.0),
    "rem": _remainder,
    "convert_element_type": _truncation,  # to an integer
}

KINKS = {"abs", "max", "min", "clamp", "reduce_max", "reduce_min", "cummax", "cummin"}

# These may switch in ways that cannot be read.
UNREADABLE = {
    *("pure_callback", "io_callback", "approx_top_k"),
    *("scatter-max", "scatter-min", "reduce_window_max", "reduce_window_min"),
    "sort",  # on several keys
}

STEEP_POWER = 8  # a lower one is too broad to hide between the points of a window


def _size(x: Array) -> Array:
    return jnp.log(jnp.abs(x))


def _power(x: Array, exponent: Array | np.floating) -> Array:
    steep = jnp.arcsinh(exponent.real * _size(x))
    return jnp.select([jnp.abs(exponent) > STEEP_POWER, exponent.real < 0], [steep, _size(x)], 0)


_SIGMOIDS = ["exp", "exp2", "expm1", "tanh", "logistic", "erf", "erfc", "cosh", "sinh", "atan"]

# The *phase* of each such operation: samples resolve it where its phase moves by less than 1.
SPIKES: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(_SIGMOIDS, lambda x, **_: jnp.arcsinh(x.real)),
    "logaddexp": lambda a, b, **_: jnp.arcsinh(a - b),
    "div": lambda a, b, **_: _size(b),
    "rsqrt": lambda x, **_: _size(x),
    "pow": lambda x, y, **_: _power(x, y),
    "varying_exponent": lambda x, y, **_: jnp.arcsinh(y.real * _size(x)),
    "integer_pow": lambda x, y, **_: _power(x, np.float32(y)),
}
# These hide nothing by themselves, but may feed an operation that does.
WAVES: dict[str, Callable[..., Array]] = dict.fromkeys(["sin", "cos", "tan"], lambda x, **_: x.real)
