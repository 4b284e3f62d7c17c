"""What a march carries from one window to the next, and how many modes that takes."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from fpinn._jax.arrays import is_traced
from fpinn._jax.derivatives import for_any_in_batch
from fpinn.equations.system import System
from fpinn.kernels.kernel import Stencil
from fpinn.march.mesh import Mesh
from fpinn.march.past import Past
from fpinn.operators.memory import STRIDE, Modes
from fpinn.operators.quadrature import (
    radau_nodes,
)
from fpinn.shapes import AtNodes, PerComponent, PerMode, Scalar, Vector

ERROR_SAMPLES = 2  # see `estimate`
_SHORTEST_LAG_AFTER_AN_ECHO, _HIGH_ORDER = 1e-20, 0.65  # lag^order is then near rounding
_MODES_GRAIN = 8  # of their number, so that few sizes are compiled
_SETTLING = 1e-6  # in horizons: closer to a switch in u, only its time can be accurate
_SHORTEST_LAG_AFTER_A_BREAK = 1e-45  # in horizons: a singular window's nodes crowd towards it


class Memory(NamedTuple):
    """What the accepted windows leave behind."""

    modes: PerMode
    error_modes: PerMode  # the same for samples of the error
    horizon: Scalar
    u_end: PerComponent
    f_end: PerComponent
    held: Vector  # the switches' decisions
    lateness: Vector  # of the switch that has just been made, in each sample of the error
    past: Past | None

    @classmethod
    def empty(cls, system: System, modes: Modes, nodes: int, windows: int = 0) -> Self:
        """The memory at t0. That of a delayed equation keeps so many `windows`."""
        size, dtype = system.size, system.initial.dtype
        zeros = np.zeros((ERROR_SAMPLES, system.kernel.stages * size, modes.count), dtype)
        past = Past.empty(windows, ERROR_SAMPLES, size, nodes, dtype) if system.lags.size else None
        return cls(
            modes=zeros[0],
            error_modes=zeros,
            horizon=zeros[0, 0, 0],
            u_end=system.initial[0],
            f_end=zeros[0, :size, 0],
            held=np.full(system.rhs.watch.of_state.size, np.nan, dtype),  # undecided
            lateness=zeros[:, 0, 0],
            past=past,
        )

    def covering(self, modes: Modes, elapsed: Scalar) -> Self:
        """The same past, with a horizon of at least `elapsed`."""
        horizon = jnp.where(self.horizon > 0, self.horizon, elapsed)
        strides = jnp.maximum(jnp.ceil(jnp.log(elapsed / horizon) / STRIDE), 0)
        both = self.modes, self.error_modes
        slid = jax.lax.cond(
            for_any_in_batch(strides > 0),
            lambda: [modes.slid(own, strides) for own in both],
            lambda: [*both],
        )
        return self._replace(
            modes=slid[0], error_modes=slid[1], horizon=horizon * jnp.exp(strides * STRIDE)
        )

    def mistimed(self, modes: Modes, jump: PerComponent) -> Self:
        """With the error that comes of making a `jump` of f too late."""
        share = np.exp(-_SETTLING * modes.rates) / self.horizon
        missed = (self.lateness[:, None] * jump)[..., None] * share
        return self._replace(error_modes=self.error_modes - jnp.nan_to_num(missed))

    def errors_times(self, factor: Scalar) -> Self:
        """The same past, with the samples of its error scaled."""
        past = self.past and self.past._replace(errors=factor * self.past.errors)
        return self._replace(
            error_modes=factor * self.error_modes, lateness=factor * self.lateness, past=past
        )

    def after(self, stencil: Stencil, u: AtNodes, f: AtNodes) -> Self:
        """The memory with one more window in it."""
        modes = stencil.absorb(self.modes, u - stencil.free[:, : u.shape[1]], f)
        return self._replace(
            modes=modes,
            u_end=u[:, -1],
            f_end=f[:, -1],
            lateness=0 * self.lateness,
            past=self.past and self.past.closed(u),
        )


def modes_for(system: System, nodes: int, mesh: Mesh | None = None) -> Modes:
    """The modes that resolve the nodes of `mesh`, or of any mesh."""
    limits = np.finfo(system.initial.dtype)
    abrupt = system.breaks.size or system.impulses or system.rhs.watch.of_state.size
    if (
        system.lags.size
        and not abrupt
        and not is_traced(system.order)
        and system.order.min() >= _HIGH_ORDER
    ):
        shortest = max(_SHORTEST_LAG_AFTER_AN_ECHO, float(limits.tiny) ** 0.4)
    elif abrupt or system.lags.size:
        shortest = max(_SHORTEST_LAG_AFTER_A_BREAK, float(limits.tiny) ** 0.6)
    elif mesh is None or is_traced(mesh):
        shortest = 4 * float(limits.eps)
    else:
        narrowest = np.min(mesh.width / (mesh.start + mesh.width))
        shortest = radau_nodes(nodes)[0] * narrowest / np.exp(STRIDE)
    modes = Modes.resolving(min(shortest, system.kernel.shortest_lag), system.kernel.mode_spacing)
    return Modes(math.ceil(modes.count / _MODES_GRAIN) * _MODES_GRAIN, modes.spacing)
