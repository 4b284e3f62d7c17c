"""The iteration of a fractional map: u(n) = u(0) + sum_{j=1..n} k(n - j) step(u(j - 1)).

A block of steps is summed term by term, and earlier blocks act through exponentials, so time is
linear in the length. Arrays put time first. Their columns are the components of all trajectories.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, PyTree

from fpinn._jax.arrays import extremes, is_traced, product, widest_type
from fpinn._jax.chunks import scan_chunks
from fpinn._jax.forward import with_value
from fpinn.operators import memory as modes

MAX_LENGTH = 10**6
STRIDE = 5  # steps in one turn of the loop
BLOCK = 12 * STRIDE
CACHED_ROWS = 320  # trajectories whose block fits a CPU's cache
LONGEST_WITHOUT_FFT = 64  # products are as quick up to here, and threads can share them
_MOST_ULPS = 2e7  # that high orders may lose, which leaves eight digits
_TINY_JOB = 1000  # values

# A window holds u(n), and then u(n - delay) for each delay.
Window = Float[Array, "taps components"]
Step = Callable[[Window, PyTree], Float[Array, " components"]]
_Growth = Callable[[Sequence[Array]], Array]  # from each tap's columns to the step's


def valid_orders(length: int) -> tuple[float, float]:
    """The exponentials converge for lags above -nu, and above order 1 lose length^(nu - 1) ulps."""
    return 1 - STRIDE, 3 if length**2 <= _MOST_ULPS else 1 + math.log(_MOST_ULPS, length)


def require_order(order: ArrayLike, name: str, length: int) -> None:
    """Refuse a known order that is outside `valid_orders`."""
    low, high = valid_orders(length)
    if not is_traced(order) and not all(low <= end <= high for end in extremes(order)):
        raise ValueError(
            f"{name} must be from {low} to {high:.3g} at this length, not {order}. The order of a "
            "map is usually between 0 and 1."
        )


def kernel(nu: ArrayLike, length: int) -> Array:
    """k(0) ... k(length - 1) along a new first axis. Gamma functions would overflow."""
    lag = jnp.arange(length, dtype=jnp.result_type(nu, float)).reshape(-1, *[1] * jnp.ndim(nu))
    ratios = jnp.where(lag == 0, 1, (lag - 1 + nu) / jnp.maximum(lag, 1))
    if not jnp.ndim(nu):
        return jnp.cumprod(ratios)
    return lax.scan(lambda k, ratio: (k * ratio,) * 2, ratios[0], ratios)[1]  # quicker on rows


def memory(weights: Array, terms: Array) -> Array:
    """sum_{j<n} weights[n - 1 - j] terms[j] for each n, along the last axes of like arrays."""
    length = terms.shape[-1]
    if length <= LONGEST_WITHOUT_FFT:
        forward, backward = (matrix.astype(terms.dtype) for matrix in _fourier_matrices(length))
        (a, b), (c, d) = (product("...n,pnk->p...k", part, forward) for part in (weights, terms))
        return product("p...k,pkn->...n", jnp.stack([a * c - b * d, a * d + b * c]), backward)
    # One transform for both, since two at once can deadlock XLA's pool of CPU threads.
    spectra = jnp.fft.rfft(jnp.stack([weights, terms]), 2 * length)
    sums = jnp.fft.irfft(spectra[0] * spectra[1], 2 * length)[..., : length - 1]
    return jnp.concatenate([jnp.zeros_like(sums[..., :1]), sums], axis=-1)


def _fourier_matrices(length: int) -> tuple[np.ndarray, np.ndarray]:
    """`memory`'s two transforms, between values and the real and imaginary parts of a spectrum."""
    spectra, units = np.fft.rfft(np.eye(length), 2 * length), np.eye(length + 1)
    delayed = np.roll(np.fft.irfft([units, 1j * units]), 1, axis=2)[..., :length]
    return np.stack([spectra.real, spectra.imag]), delayed * (np.arange(length) > 0)


class _Kernel(NamedTuple):
    """k in the forms that the sums need. The last axis has one order, or one for each row."""

    weights: Array  # k(0) ... up to a stride past the block
    matrices: Array  # (strides + 1, STRIDE, block): the first order's, from growths to sums
    amplitudes: Array  # of the exponentials
    is_plain: Array  # the order is 1, and each value is the last one plus its growth

    @classmethod
    def of(cls, nu: Array, length: int) -> "_Kernel":
        size = min(-(-length // STRIDE) * STRIDE, BLOCK)
        weights = kernel(nu, size + STRIDE)
        lags = np.arange(size + STRIDE)[:, None] - 1 - np.arange(size)
        matrices = jnp.where(lags >= 0, weights[lags, 0], 0).reshape(-1, STRIDE, size)
        return cls(weights, matrices, _amplitudes(nu, length), nu == 1)


def iterate(
    step: Step,
    params: PyTree,
    order: Float[Array, "#rows #components"],
    u0: Float[Array, "rows components"],
    length: int,
    delays: tuple[int, ...] = (),
    history: Float[Array, "reach components"] | None = None,
) -> Float[Array, "rows length components"]:
    """A trajectory for each row of `params`, `order` and `u0`. An order out of range gives NaN.

    `history` holds the values before u(0), oldest first. Without it, they equal u(0).
    """
    low, high = valid_orders(length)
    u0 = jnp.where((order >= low) & (order <= high), u0, jnp.nan)
    layout = u0.shape[1], -1  # of the columns

    def of_one_kernel(k: _Kernel, params: PyTree, u0: Array) -> Array:
        def growth(taps: Sequence[Array]) -> Array:
            windows = jnp.stack(taps, axis=-2).reshape(-1, len(taps), *u0.T.shape)
            over_rows = jax.vmap(step, in_axes=(-1, 0), out_axes=-1)
            return jax.vmap(over_rows, in_axes=(0, None))(windows, params).reshape(taps[0].shape)

        past = jnp.tile(u0.T, (max(delays, default=0), 1, 1))
        if history is not None:
            past = jnp.broadcast_to(history[..., None], past.shape)
        orbit = _Orbit(growth, delays, u0.T.ravel())
        values = _march(k, orbit, past.reshape(len(past), u0.size), length)
        return values.reshape(length, *layout).transpose(2, 0, 1)

    def of_own_orders(order: Array, params: PyTree, u0: Array) -> Array:
        return of_one_kernel(_Kernel.of(order.T.ravel(), length), params, u0)

    # XLA hands a loop over several rows to another thread, which takes longer than a tiny job.
    chunk = 1 if len(u0) * length <= _TINY_JOB else CACHED_ROWS
    if order.size > 1:
        return scan_chunks(of_own_orders, (jnp.broadcast_to(order, u0.shape), params, u0), chunk)
    return scan_chunks(partial(of_one_kernel, _Kernel.of(order[0], length)), (params, u0), chunk)


class _Orbit(NamedTuple):
    """What stays the same along a trajectory."""

    growth: _Growth
    delays: tuple[int, ...]
    u0: Array

    def growths(self, recent: Array, values: Array, wanted: ArrayLike) -> tuple[Array, Array]:
        """The step at each of `values`, which follow `recent`, and the new recent values."""
        timeline = jnp.concatenate([recent, values])
        lagged = [timeline[len(recent) - delay :][: len(values)] for delay in self.delays]
        return self.where_wanted([values, *lagged], wanted), timeline[len(values) :]

    def where_wanted(self, taps: Sequence[Array], wanted: ArrayLike) -> Array:
        """An escape past the last value asked for must not put NaN into the gradient."""
        return self.growth([jnp.where(wanted, tap, self.u0) for tap in taps]) * wanted


def _march(k: _Kernel, orbit: _Orbit, recent: Array, length: int) -> Array:
    if length <= BLOCK:
        return _block(k, orbit, recent, orbit.u0, None, length)[0][:length]

    rates, dtype, columns = _rates(length), orbit.u0.dtype, len(orbit.u0)
    decays = np.exp(-np.arange(BLOCK + STRIDE)[:, None] * rates).astype(dtype)
    fading = np.expm1(-BLOCK * rates[:, None]).astype(dtype)

    def advance(state: tuple[Array, ...], remaining: Array) -> tuple[Any, Array]:
        past, nearest, recent, plain = state
        inherited = product("nm,mc->nc", decays, k.amplitudes * past)
        # At the shortest lags the exponentials are too coarse, so those sums are handed on.
        known = jnp.concatenate([nearest, inherited[STRIDE:BLOCK]])
        values, growths, following, recent = _block(k, orbit, recent, plain, known, remaining)
        past += fading * past + product("mn,nc->mc", decays[BLOCK - 1 :: -1].T, growths)
        return (past, inherited[BLOCK:] + following, recent, values[-1] + growths[-1]), values

    start = jnp.zeros((len(rates), columns), dtype), jnp.zeros((STRIDE, columns), dtype), recent
    values = lax.scan(jax.checkpoint(advance), (*start, orbit.u0), jnp.arange(length, 0, -BLOCK))[1]
    return values.reshape(-1, columns)[:length]


def _rates(length: int) -> np.ndarray:
    return modes.Modes.resolving(1 / length).rates / length


def _amplitudes(nu: Array, length: int) -> Array:
    """The amplitudes with k(j) = sum of amplitude exp(-rate j), for j from STRIDE to length.

    k(j) is a beta integral, sin(pi nu) / pi int_0^inf exp(-z j) z^-nu (z / expm1(z))^nu dz. Without
    the last factor, that is the kernel of the fractional integral.
    """
    rates, order = _rates(length), nu.astype(widest_type(nu))
    factors = jnp.exp(order * np.log(length * rates / np.expm1(rates))[:, None]) / length
    return (modes.Modes(len(rates)).power_law(order).T * factors).astype(nu.dtype)


def _block(
    k: _Kernel,
    orbit: _Orbit,
    recent: Array,
    plain: Array,
    known: Array | None,
    remaining: ArrayLike,
) -> tuple[Array, Array, Array, Array]:
    """A block's values, their growths, what these add to the next stride, and the new `recent`.

    `known` is what earlier blocks add to each value, and `remaining` how many are still wanted.
    `plain` is the first value at order 1. It is rounded as an ordinary map's, so that an orbit on
    the edge of its basin stays inside.
    """
    weights, matrices, _, is_plain = k
    u0, size, count = orbit.u0, matrices.shape[-1], len(orbit.u0)
    wanted = (np.arange(1, size + 1)[:, None] < remaining).astype(u0.dtype)

    def by_product(growths: Array, new: Array, first: Any, matrix: Array) -> tuple[Array, Array]:
        """Many trajectories of one order: keep the growths, and sum them when a value is due."""
        growths = lax.dynamic_update_slice_in_dim(growths, new, first - STRIDE, 0)
        return growths, product("nk,kc->nc", matrix, growths)

    def by_shifting(sums: Array, new: Array, *_: Any) -> tuple[Array, Array]:
        """Any orders: add new growths at once to the sums of all later values."""
        added = sum(weights[STRIDE - 1 - j :][:size] * new[j] for j in range(STRIDE))
        sums = jnp.pad(sums[STRIDE:], ((0, STRIDE), (0, 0))) + added
        return sums, sums[:STRIDE]

    def stride(state: tuple[Array, ...], inputs: Any) -> tuple[Any, Array]:
        (kept, new, recent, plain), (first, matrix, wanted, *earlier) = state, inputs
        kept, due = remember(kept, new, first, matrix)
        sums = sum(earlier, due)
        values, growths = [], list[Array]()
        for i in range(STRIDE):
            value = u0 + sums[i] + sum(weights[i - 1 - j] * growths[j] for j in range(i))
            values.append(jnp.where(is_plain, with_value(value, plain), value))
            lagged = [values[i - lag] if lag <= i else recent[i - lag] for lag in orbit.delays]
            growths.append(orbit.where_wanted([values[i], *lagged], wanted[i]))
            plain = values[i] + growths[i]
        found = lax.optimization_barrier(jnp.stack(values))  # else recomputed for each use
        new, recent = orbit.growths(recent, found, wanted)
        return (kept, new, recent, found[-1] + new[-1]), found

    remember = by_product if weights.shape[1] == 1 < count else by_shifting
    earlier = [] if known is None else [known.reshape(-1, STRIDE, count)]
    inputs = np.arange(0, size, STRIDE), matrices[:-1], wanted.reshape(-1, STRIDE, 1), *earlier
    zeros = jnp.zeros((size, count), u0.dtype)
    (kept, new, *_), values = lax.scan(stride, (zeros, zeros[:STRIDE], recent, plain), inputs)
    values = values.reshape(size, count)
    growths, recent = orbit.growths(recent, values, wanted)
    return values, growths, remember(kept, new, size, matrices[-1])[1], recent


class RunningSum(NamedTuple):
    """The past of sum_j k(n - j) growth(j), for callers that change it between any two steps."""

    nearest: Float[Array, "*rows lags components"]  # the last growths, newest first
    modes: Float[Array, "*rows modes components"]  # of those before

    @classmethod
    def empty(cls, rows: tuple[int, ...], size: int, length: int) -> "RunningSum":
        return cls(*(jnp.zeros((*rows, count, size)) for count in (STRIDE, len(_rates(length)))))

    @staticmethod
    def stepper(order: Float[Array, " components"], length: int) -> Callable[..., Any]:
        """The function from a past and a growth to the new past, the sum, and its terms' size."""
        rates, weights = _rates(length)[:, None], kernel(order, STRIDE)
        amplitudes = _amplitudes(order, length) * np.exp(-STRIDE * rates)
        remembers = order % 1 != 0  # else the kernel ends within a stride, at orders up to 0

        def step(past: RunningSum, growth: Array) -> tuple[RunningSum, Array, Array]:
            modes = remembers * (np.exp(-rates) * past.modes + past.nearest[..., -1:, :])
            nearest = jnp.concatenate([growth[..., None, :], past.nearest[..., :-1, :]], axis=-2)
            near, far = weights * nearest, amplitudes * modes
            size = jnp.abs(near).sum(axis=-2) + jnp.abs(far).sum(axis=-2)
            return RunningSum(nearest, modes), near.sum(axis=-2) + far.sum(axis=-2), size

        return step
