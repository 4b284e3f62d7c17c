"""A function of time that is a polynomial on each of a row of windows."""

from functools import reduce
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from fpinn._jax.arrays import array_module, padded, padded_size
from fpinn.operators.quadrature import legendre_sum
from fpinn.shapes import Array, Count, PerWindow, Vector


class Piecewise(NamedTuple):
    """On window k, a Legendre series in x = ((t - origin[k] - start[k]) / width[k])^power[k].

    The origin is the last singular point before the window. It is kept apart from the start
    because windows next to it can be far shorter than the spacing of floats there.
    """

    origin: PerWindow
    start: PerWindow
    width: PerWindow
    power: PerWindow
    coefficients: Float[Array, "windows components terms"]

    def __call__(self, t: Vector) -> Float[Array, "times components"]:
        window, x = locate(self, t)
        return legendre_sum(self.coefficients, window, x)

    def end(self, index: int, share: float = 1.0) -> float:
        """The time at which a window, or a share of it, ends."""
        return float(self.origin[index] + (self.start[index] + share * self.width[index]))

    def padded(self) -> "Piecewise":
        """The same function with one of a few numbers of windows, so that few shapes compile."""
        size = padded_size(len(self.start), 64)
        longer = Piecewise(*(padded(np.asarray(field), size) for field in self))
        unused = np.arange(size) >= len(self.start)
        return longer._replace(start=np.where(unused, np.inf, longer.start))


def locate(pieces: Piecewise, t: Vector) -> tuple[Array, Vector]:
    """The window of each time, and its coordinate x there."""
    xp = array_module(pieces, t)
    origin, start, width, power = map(xp.asarray, pieces[:4])

    # Many windows may start at one float, so `searchsorted` on origin + start would not do.
    def halve(window: Array, stride: Count) -> Array:
        later = xp.minimum(window + stride, len(start) - 1)
        return xp.where(t - origin[later] >= start[later], later, window)

    strides = 1 << np.arange((len(start) - 1).bit_length(), dtype=np.int32)[::-1]
    first = xp.zeros(t.shape, np.int32)
    if xp is np:
        window = reduce(halve, strides, first)
    else:
        window = jax.lax.scan(lambda *pair: (halve(*pair), None), first, strides)[0]
    fraction = (t - origin[window] - start[window]) / width[window]
    at_singularity = (fraction <= 0) & (power[window] != 1)
    mapped = xp.where(at_singularity, 1, fraction) ** power[window]
    return window, xp.where(at_singularity, 0, mapped)
