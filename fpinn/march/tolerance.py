"""What it means to meet a tolerance."""

import math
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from fpinn._jax.arrays import is_traced
from fpinn.checks import finite_array
from fpinn.shapes import ByWindow, Flag, PerComponent, Span

_FINEST_RTOL = {"float32": 1e-5, "float64": 1e-14}  # about 100 roundings
_STEEPNESS = 100  # a solution may well change so much faster than over its whole span
_LOOSEST_FOR_NEWTON, _LOOSEST_FOR_NOISE = 1e-6, 1e-4  # a looser rtol would save next to nothing
_MARGIN = 10  # by which errors that no estimate sees stay below the tolerance


class Tolerance(NamedTuple):
    """For each component, max |error| <= rtol * max |u| + atol over the span."""

    rtol: float
    atol: PerComponent
    local: bool = False  # only each window's own error must meet it, whatever that grows into
    settling: float = 0.0  # the share of the span, after each singular point, that need not meet it

    @classmethod
    def checked(cls, rtol: Any, atol: Any, shape: tuple[int, ...]) -> Self:
        """Refuse a tolerance that is malformed, or that the working precision cannot give."""
        if not isinstance(rtol, int | float | np.floating):
            raise TypeError(f"rtol must be a Python number, not {rtol!r:.60}.")
        atol = finite_array(atol, "atol")
        if atol.shape not in ((), shape):
            raise ValueError(f"atol must be a number or have the shape of u0, {shape}.")
        if not rtol >= 0 or atol.min() < 0:
            raise ValueError(f"rtol and atol must not be negative, but are {rtol} and {atol}.")
        precision = jnp.result_type(float).name
        if rtol < (finest := _FINEST_RTOL[precision]) and not atol.all():
            remedy = ", or turn on 64-bit mode (JAX_ENABLE_X64=1)" * (precision == "float32")
            raise ValueError(
                f"rtol={rtol:g} is finer than {precision} can give. Use rtol >= {finest:g}{remedy}."
            )
        return cls(float(rtol), np.broadcast_to(atol, shape).reshape(-1))

    def require_resolved(self, t_span: Span) -> None:
        """Refuse a span so far from 0 that rounding a time to float32 would spoil the value."""
        if is_traced(t_span) or t_span.dtype != np.float32:
            return
        distance = abs(t_span[0]) / np.ptp(t_span)
        if distance > 1 and _STEEPNESS * np.finfo(np.float32).eps * distance > self.rtol:
            raise ValueError(
                f"In 32-bit mode, times near {t_span[0]:g} are too coarse for this span. Count "
                "time from the span's start, or turn on 64-bit mode (JAX_ENABLE_X64=1)."
            )

    @property
    def newton_rtol(self) -> float:
        """The relative Newton step on a fixed mesh whose square is well within the tolerance."""
        rounding = float(np.finfo(self.atol.dtype).eps) ** 0.5
        if self.rtol == math.inf:
            return _MARGIN * rounding
        return max(min(self.rtol, _LOOSEST_FOR_NEWTON) ** 0.5 / _MARGIN, rounding)

    @property
    def noise(self) -> float:
        """The relative effect of a switch or a spike that a fixed mesh may ignore."""
        return min(self.rtol, _LOOSEST_FOR_NOISE) / _MARGIN

    def met(self, error: ByWindow, peak: ByWindow) -> Flag:
        """Whether errors are within it, given max |u|. Components lie along the last axis."""
        if self.rtol == math.inf:
            return np.ones(error.shape[:-1], bool)
        return (error <= self.rtol * peak + self.atol).all(axis=-1)

    def valid_windows(self, error: ByWindow, size: ByWindow) -> int:
        """The most windows from the start that meet it, given each one's error and max |u|."""
        met = self.met(np.maximum.accumulate(error), np.maximum.accumulate(size))
        return int(np.flatnonzero(met).max(initial=-1)) + 1
