"""The recent windows of a delayed equation, in which its lagged values are looked up.

A singular point comes back one lag later, smoother by the order. Such *echoes* start segments of
their own until they are smooth enough to lie inside a window.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from fpinn.equations.system import System
from fpinn.march.mesh import Mesh
from fpinn.operators.quadrature import radau_basis
from fpinn.shapes import Array, AtNodes, Count, Flag, PerPoint, PerWindow, Scalar

_SMOOTH_ENOUGH = 5  # the power of t with which an echo starts
_SAME_TIME_IN_ULPS = 64  # sums of the same lags round differently


class Lagged(NamedTuple):
    """u at each lag before some points: what earlier windows give, plus coupling @ u."""

    earlier: Float[Array, "lags components points"]
    earlier_errors: Float[Array, "samples lags components points"]
    coupling: Float[Array, "lags points nodes"]

    def __call__(self, u: AtNodes) -> Float[Array, "lagged points"]:
        values = self.earlier + jnp.einsum("lpn,cn->lcp", self.coupling, u)
        return values.reshape(-1, values.shape[-1])

    def at(self, points: slice) -> "Lagged":
        return Lagged(
            self.earlier[..., points], self.earlier_errors[..., points], self.coupling[:, points]
        )


class Past(NamedTuple):
    """A ring of windows. The one that is being solved has the place `count % capacity`."""

    count: Count
    origin: PerWindow
    start: PerWindow
    width: PerWindow
    power: PerWindow
    smoothness: PerWindow  # of u at the origin, as a power of t
    u: Float[Array, "windows components nodes"]
    errors: Float[Array, "windows samples components nodes"]

    @classmethod
    def empty(cls, capacity: int, samples: int, size: int, nodes: int, dtype: np.dtype) -> Self:
        ones, errors = np.ones(capacity, dtype), np.zeros((capacity, samples, size, nodes), dtype)
        return cls(
            np.int32(0), np.inf * ones, 0 * ones, ones, ones, np.inf * ones, errors[:, 0], errors
        )

    @property
    def place(self) -> Count:
        return self.count % len(self.start)

    def opened(self, system: System, window: Mesh, power: Scalar) -> Self:
        """With `window` in it, as yet without values."""
        smoothness = self._smoothness(system, window)
        row = window.origin, window.start, window.width, power, smoothness, 0, 0
        rows = (
            jnp.asarray(old).at[self.place].set(new) for old, new in zip(self[1:], row, strict=True)
        )
        return type(self)(self.count, *rows)

    def closed(self, u: AtNodes) -> Self:
        """With values for the open window."""
        return self._replace(count=self.count + 1, u=self.u.at[self.place].set(u))

    def with_errors(self, samples: AtNodes) -> Self:
        """With samples of the error for the window that was closed last."""
        return self._replace(errors=self.errors.at[self.place - 1].set(samples))

    def too_small(self, system: System, window: Mesh) -> Flag:
        """Whether opening `window` would push out one that it needs."""
        end = (self.origin + self.start + self.width)[self.place]
        return (window.origin + window.start - system.lags.max() < end) & (end < np.inf)

    def look_up(self, system: System, window: Mesh, offsets: PerPoint) -> Lagged:
        """The lagged values at these times after the start of the open `window`."""
        apart = window.origin - system.lags[:, None] - self.origin
        rounding = jnp.where(jnp.abs(apart) <= same_time(system), apart, 0)
        into = (
            (apart - jax.lax.stop_gradient(rounding))[:, None]
            + (window.start - self.start)
            + offsets[:, None]
        )
        age = (self.place - np.arange(len(self.start))) % len(self.start)
        # The last node before an echo must not see the segment that begins there.
        length = window.end - window.origin
        begun = (apart >= -same_time(system)) | (apart + length > same_time(system))
        place = jnp.where((into >= 0) & begun[:, None], age, len(age)).argmin(axis=-1)
        fraction = jnp.take_along_axis(into, place[..., None], -1)[..., 0] / self.width[place]
        x = jnp.where(fraction > 0, jnp.where(fraction > 0, fraction, 1) ** self.power[place], 0)
        basis = radau_basis(self.u.shape[-1], x)
        return Lagged(
            jnp.einsum("lpn,lpcn->lcp", basis, self.u[place]),
            jnp.einsum("lpn,lpscn->slcp", basis, self.errors[place]),
            jnp.where(((place == self.place) & (fraction >= 0))[..., None], basis, 0),
        )

    def next_echo(self, system: System, window: Mesh) -> Scalar:
        """The first echo after the origin of `window`, its own among them."""
        origins = jnp.append(self.origin, window.origin)
        smoothness = jnp.append(self.smoothness, self._smoothness(system, window))
        echoes = origins[:, None] + system.lags
        rough = smoothness[:, None] < _SMOOTH_ENOUGH
        coming = rough & (echoes > window.origin + same_time(system))
        return jnp.where(coming, echoes, np.inf).min()

    def _smoothness(self, system: System, window: Mesh) -> Scalar:
        def here(times: Array) -> Array:
            return jnp.abs(times - window.origin) <= same_time(system)

        sources = here(self.origin[:, None] + system.lags).any(axis=1) & ~here(self.origin)
        echoed = jnp.where(sources, self.smoothness, np.inf).min() + system.order.min()
        fresh = here(system.stops).any() | (echoed == np.inf)
        # The source of a long segment has left the ring, so later windows take the first one's.
        earlier = jnp.asarray(self.smoothness)[self.place - 1]
        return jax.lax.stop_gradient(jnp.select([window.start > 0, fresh], [earlier, 0], echoed))


def same_time(system: System) -> Scalar:
    """The distance within which two sums of lags are one time."""
    return _SAME_TIME_IN_ULPS * jnp.finfo(system.t_span.dtype).eps * jnp.abs(system.t_span).max()
