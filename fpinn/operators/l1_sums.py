"""The L1 sum over all earlier steps: as a matrix, and in linear time and memory.

Away from 0 the kernel is a short sum of exponentials (see `memory`), and each obeys a recurrence.
The two fast sums take the steps and the changes of some columns over them, as many as a padded
size, and give the derivative at the end of each step.

A CPU works through pieces that stay in its cache. An accelerator pays for each turn of a loop, so
it takes the whole grid at once, and joins the blocks by an associative scan.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.scipy.special import gammaln

from fpinn._jax.arrays import product
from fpinn.operators.memory import Modes

_BLOCK = 64  # steps in each matrix product on a uniform grid
_PIECE = 2**15  # steps of a long uniform grid whose products stay in the cache
_UNEVEN_PIECES = 8  # of a long uneven grid, of which few need the fastest exponentials
_GROUP = 32  # exponentials that advance together on an uneven grid
_SHORT_BLOCK = 16  # steps of an uneven grid that an accelerator takes one after another
_FADED = 34.0  # a larger exponent leaves nothing
_SERIES_RADIUS, _SERIES_TERMS = 0.02, 7  # which take (1 - exp(-x)) / x to rounding


def shortest_step(dtype: np.dtype) -> float:
    """The shortest step, as a share of the span, whose exponentials fit the type."""
    return 1e-290 if dtype == np.float64 else 1e-28


def matrix(t: Array, order: Array | float) -> Array:
    """The matrix that takes `diff(u)` to the derivative at `t[1:]`."""
    steps, power = jnp.diff(t), 1 - order
    earlier = jnp.tri(len(steps), k=-1, dtype=bool)
    after = jnp.where(earlier, t[1:, None] - t[1:], steps)
    # (after + step)^power - after^power, without the cancellation of a short step long ago
    differences = after**power * jnp.expm1(power * jnp.log1p(steps / after))
    integrals = jnp.where(earlier, differences, jnp.diag(steps**power))
    return integrals / steps * jnp.exp(-gammaln(2 - order))


def on_uniform(changes: Array, steps: Array, order: Array) -> Array:
    """Matrix products, the same for every block: its own steps, and the memory of all before.

    Unlike an FFT, this does not spread the rounding error of late, large values over early ones.
    """
    count, step = len(steps), steps.mean()
    lags = jnp.arange(_BLOCK + 1, dtype=steps.dtype)  # time is counted in steps
    modes = Modes.resolving(1 / count).count
    rates, weights = Modes(modes).rates / count, _weights(order, modes) * count**-order
    decays = jnp.exp(-lags[:, None] * rates)
    uptake, release = decays[-2::-1] * _mean_decay(rates), decays[1:] * weights
    within, last = matrix(lags, order), order * jnp.exp(-gammaln(2 - order))

    def cross_piece(memory: Array, piece: tuple[Array, Array]) -> tuple[Array, Array]:
        changes, steps = piece
        blocks = changes.T.reshape(changes.shape[1], -1, _BLOCK)
        gains = product("cbk,km->bcm", blocks, uptake)
        exponents = jnp.broadcast_to(_BLOCK * rates, (len(gains), len(rates)))
        memory, starts = _across_blocks(memory, exponents, gains)
        sums = product("cbk,nk->cbn", blocks, within) + product("bcm,nm->cbn", starts, release)
        # The steps differ by rounding, which matters in the last one if the samples are rough.
        rounding = last * (1 - steps / step)[:, None] * changes
        return memory, (sums.reshape(-1, len(steps)).T + rounding) * step**-order

    length = count if count <= 4 * _PIECE or _on_an_accelerator() else math.gcd(count, _PIECE)
    pieces = changes.reshape(-1, length, changes.shape[1]), steps.reshape(-1, length)
    empty = jnp.zeros((changes.shape[1], modes), changes.dtype)
    return lax.scan(cross_piece, empty, pieces)[1].reshape(changes.shape)


def on_uneven(changes: Array, steps: Array, order: Array) -> Array:
    """The last step exactly, and the earlier ones through exponentials.

    The grid is cut into pieces, and each uses only the exponentials that outlast its shortest
    step. A piece is cut into blocks that advance together, which keeps the loops short.
    """
    span = lax.stop_gradient(steps.sum())
    steps = steps / span
    pieces, length = _pieces_and_block(len(steps))
    piece_steps = steps.reshape(pieces, -1, length).transpose(0, 2, 1)
    piece_changes = changes.reshape(pieces, -1, length, changes.shape[1]).transpose(0, 2, 3, 1)

    # A piece also prepares the memory that the first step of the next one reads.
    shortest = jnp.minimum(steps, jnp.roll(steps, -1).at[-1].set(1)).reshape(pieces, -1).min(axis=1)
    shortest = _least_in_batch(lax.stop_gradient(shortest))
    groups = Modes.resolving(shortest_step(steps.dtype)).count // _GROUP + 1
    all_rates = Modes(groups * _GROUP).rates.reshape(groups, _GROUP)
    all_weights = _weights(order, groups * _GROUP).reshape(groups, _GROUP)

    def cross_piece(memories: Array, piece: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        changes, steps, shortest = piece

        def remember(total: Array, memory: Array, *group: Array) -> tuple[Array, Array]:
            history, memory = _history(memory, changes, steps, *group)
            return total + history, memory

        def forget(total: Array, memory: Array, *group: Array) -> tuple[Array, Array]:
            return total, jnp.zeros_like(memory)

        @jax.checkpoint  # reverse mode then holds one group at a time
        def add_group(total: Array, group: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            _, rates, _ = group
            return lax.cond(rates[0] * shortest < _FADED, remember, forget, total, *group)

        inputs = memories, all_rates, all_weights
        total, memories = lax.scan(add_group, jnp.zeros_like(changes), inputs)
        return memories, total

    empty = jnp.zeros((groups, changes.shape[1], _GROUP), changes.dtype)
    _, earlier = lax.scan(cross_piece, empty, (piece_changes, piece_steps, shortest))
    last = changes * jnp.exp(-order * jnp.log(steps) - gammaln(2 - order))[:, None]
    return (last + earlier.transpose(0, 3, 1, 2).reshape(changes.shape)) * span**-order


def _pieces_and_block(count: int) -> tuple[int, int]:
    """Into how many pieces an uneven grid is cut, and the number of steps in a block."""
    if _on_an_accelerator():
        return 1, math.gcd(count, _SHORT_BLOCK)
    pieces = _UNEVEN_PIECES if count > _PIECE // 2 else 1
    near_its_root = 1 << (count // pieces).bit_length() // 2
    return pieces, math.gcd(count // pieces, near_its_root)


def _on_an_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def _history(
    memory: Array, changes: Array, steps: Array, rates: Array, weights: Array
) -> tuple[Array, Array]:
    """What a group of exponentials adds at the end of each step, and its memory after the last.

    `changes` has the axes (step, column, block), and `steps` has (step, block).
    """

    def advance(memories: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        change, step = row
        exponents = rates[:, None] * step
        faded = memories * jnp.exp(-exponents)
        gain = change[:, None] * _mean_decay(exponents)
        return faded + gain, product("cmb,m->cb", faded, weights)

    empty = jnp.zeros((*memory.shape, steps.shape[1]), memory.dtype)
    gains, _ = lax.scan(advance, empty, (changes, steps))
    exponents = steps.sum(axis=0)[:, None] * rates
    memory, starts = _across_blocks(memory, exponents, gains.transpose(2, 0, 1))
    return lax.scan(advance, starts.transpose(1, 2, 0), (changes, steps))[1], memory


def _across_blocks(memory: Array, exponents: Array, gains: Array) -> tuple[Array, Array]:
    """The memory at the end, and at the start of each block, which fades it and adds to it."""

    def cross(memory: Array, block: tuple[Array, Array]) -> tuple[Array, Array]:
        loss, gain = block
        return memory + (loss * memory + gain), memory

    def join(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
        return earlier[0] + later[0], earlier[1] * jnp.exp(-later[0]) + later[1]

    if _on_an_accelerator():
        exponents, gains = lax.associative_scan(join, (exponents[:, None], gains))
        ends = memory * jnp.exp(-exponents) + gains
        return ends[-1], jnp.concatenate([memory[None], ends[:-1]])
    # Rounding exp(-exponent) near 1 would be the same error in every block of a uniform grid.
    return lax.scan(cross, memory, (jnp.expm1(-exponents), gains))


def _weights(order: Array, modes: int) -> Array:
    """The L1 kernel is that of the fractional integral of order 1 - order."""
    return Modes(modes).power_law(1 - order)


def _mean_decay(exponent: Array | np.ndarray) -> Array:
    """(1 - exp(-x)) / x, the mean of an exponential over a step, also at and near x = 0."""
    small = jnp.abs(exponent) < _SERIES_RADIUS
    x, safe = jnp.where(small, exponent, 0), jnp.where(small, 1, exponent)
    series = jnp.ones_like(x)
    for k in range(_SERIES_TERMS, 1, -1):
        series = 1 - series * x * (1 / k)
    return jnp.where(small, series, (1 - jnp.exp(-exponent)) / safe)


@custom_vmap
def _least_in_batch(x: Array) -> Array:
    """`x`, or its minimum under `vmap`, where a condition that varies would skip nothing."""
    return x


@_least_in_batch.def_vmap
def _over_batch(size: int, batched: list[bool], x: Array) -> tuple[Array, bool]:
    return _least_in_batch(jnp.nanmin(x, axis=0)), False
