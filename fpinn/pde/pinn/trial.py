"""The trial solution u = level + scale * B(x) * N(place, clocks), and its derivatives in space.

B is 0 on the sides where u is *pinned* to a constant level, and 1 if there are none. All other
data, the initial values among them, are learnt. So the weights alone give u, with no user's code.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PyTree

from fpinn.shapes import Array, PerField, Scalar, Vector
from fpinn.solvers.pinn.network import Model
from fpinn.solvers.trial import Frame

_THINNEST = 1e-4  # layer, in half widths


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Trial:
    """All of the trial solution but the network."""

    frame: Frame
    center: Vector
    half_widths: Vector
    pinned: Float[Array, "fields sides"]  # 1 or 0
    layers: Vector  # their thickness at the end, in half widths, for each axis that has them
    layer_power: Scalar  # of time, as which they thicken
    periodic: tuple[bool, ...] = field(metadata={"static": True})  # for each axis
    round: bool = field(metadata={"static": True})

    def inputs(self, elapsed: Scalar, x: Vector) -> Vector:
        """What the network sees. A periodic axis is a circle, and a ball adds its radius."""
        place, periodic = (x - self.center) / self.half_widths, np.array(self.periodic)
        angles = np.pi * place[periodic]
        radius = [2 * jnp.sum(place**2) - 1] * self.round
        circles, clocks = [jnp.cos(angles), jnp.sin(angles)], self.frame.inputs(elapsed)
        layers = self._in_layers(elapsed, place[~periodic])
        return jnp.hstack([place[~periodic], *circles, *radius, clocks, *layers])

    def share_at(self, clock: Array) -> Array:
        """The share of the span at which the network's logarithmic clock shows this."""
        knee = self.frame.knee
        return (knee * np.expm1(clock * np.log1p(1 / knee))) ** (1 / self.frame.power)

    def _in_layers(self, elapsed: Scalar, place: Vector) -> list[Vector]:
        """How deep in the layers along the walls a point lies, and how thick they are by now.

        Data that do not fit the equation at t0 leave such layers, which are smooth in these two.
        """
        if not len(self.layers):
            return []
        depth = (1 - (jnp.sum(place**2) if self.round else place**2)) / 2
        thickness = self.layers * (elapsed / self.frame.last) ** self.layer_power + _THINNEST
        thickness /= 1 + thickness
        clock = thickness[0] * (1 + 1 / self.layers[0])
        return [2 * thickness / (thickness + depth) - 1, 2 * clock - 1]

    def value(self, model: Model, weights: PyTree, elapsed: Scalar, x: Vector) -> PerField:
        """u at one time since t0, and one point."""
        place = (x - self.center) / self.half_widths
        if self.round:
            bubble = 1 - self.pinned[:, 0] * jnp.sum(place**2)
        else:
            bubble = np.ones(len(self.pinned))
            for side, pinned in enumerate(self.pinned.T):
                bubble *= 1 + pinned * (-1) ** side * place[side // 2]
        outputs = model.apply(weights, self.inputs(elapsed, x)[None])[0]
        return self.frame.u_start + self.frame.change(bubble, outputs)


def jet(u: Callable[[Vector], PerField], x: Vector, reads: frozenset[str]) -> dict[str, Array]:
    """u at x, with those of its derivatives that a right-hand side reads."""

    def slope(direction: Vector, x: Vector) -> PerField:
        return jax.jvp(u, (x,), (direction,))[1]

    def along(direction: Vector) -> tuple[PerField, PerField]:
        return jax.jvp(lambda x: slope(direction, x), (x,), (direction,))

    if "hessian" in reads:
        grad, hessian = jax.jacfwd(u)(x), jax.jacfwd(jax.jacfwd(u))(x)
        derivatives = {"grad": grad, "laplacian": jnp.trace(hessian, 0, 1, 2), "hessian": hessian}
    else:
        grad, curvatures = jax.vmap(along, out_axes=1)(np.eye(len(x)))
        derivatives = {"grad": grad, "laplacian": curvatures.sum(axis=1)}
    return {"value": u(x)} | {name: derivatives[name] for name in sorted(reads - {"value"})}
