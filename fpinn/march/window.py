"""The integral equation on one window, and the memory that carries it to the next."""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from fpinn._jax.arrays import array_module, is_traced
from fpinn._jax.derivatives import for_any_in_batch
from fpinn.equations.rhs import Rhs
from fpinn.equations.system import System
from fpinn.kernels.kernel import Place, Rules, Stencil
from fpinn.march.iterative import Iterative
from fpinn.march.linearisation import Linearisation, linearisation_of
from fpinn.march.mesh import Mesh
from fpinn.march.past import Lagged, Past, same_time
from fpinn.operators.blocks import by_block
from fpinn.operators.memory import STRIDE, Modes
from fpinn.operators.quadrature import (
    fine_interpolation,
    nodes_and_checks,
    radau_nodes,
    regular_to_fine,
)
from fpinn.shapes import AtNodes, AtPoints, PerComponent, PerMode, PerPoint, Scalar, Vector, Weights

ERROR_SAMPLES = 2  # see `estimate`
_POWER_AFTER_A_SWITCH = 0.25  # at most; lower ones leave too few nodes for the rest of the window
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


class Equation(NamedTuple):
    """u = known + weights @ rhs(t, u at the nodes), at the nodes and then at the check points."""

    rhs: Rhs
    t: PerPoint
    known: AtPoints
    weights: Weights
    lagged: Lagged | None = None

    def at(self, points: slice) -> "Equation":
        lagged = self.lagged and self.lagged.at(points)
        return Equation(
            self.rhs, self.t[points], self.known[:, points], self.weights[:, points], lagged
        )

    def at_nodes(self) -> "Equation":
        return self.at(slice(self.weights.shape[-1]))

    def at_checks(self) -> "Equation":
        return self.at(slice(self.weights.shape[-1], None))

    def inputs(self, u: AtPoints, at_nodes: AtNodes) -> AtPoints:
        """What rhs reads at the points, where u has these values there and at the nodes."""
        return u if self.lagged is None else jnp.concatenate([u, self.lagged(at_nodes)])

    def linearised(
        self, u: AtNodes, u_start: PerComponent, scale: AtNodes
    ) -> tuple[AtNodes, Linearisation | Iterative]:
        """f at the nodes, and the Jacobian of the residual."""
        f, jacobian = self.rhs.linearised(self.t, self.inputs(u, u), u_start)
        coupling = self.lagged and self.lagged.coupling
        return f, linearisation_of(self.weights, jacobian, scale, coupling)

    def integral(self, f: AtNodes) -> AtPoints:
        if len(self.weights) < f.shape[-2]:  # the components share one order
            return by_block(self.weights, f)
        return jnp.sum(self.weights * f[..., None, :], axis=-1)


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


def make_rules(system: System, nodes: int, modes: Modes, power: Scalar | None = None) -> Rules:
    """What windows with this many nodes share. `power` overrides the kernel's `start_power`."""
    if power is None:
        power = system.kernel.start_power(system.order, system.t_span)
        if not system.smooth:
            # After a switch, u holds whole powers of t too. They are smoother in a root of t^power.
            xp = array_module(power)
            power = xp.where(power < 1, power / xp.ceil(power / _POWER_AFTER_A_SWITCH), power)
    to_fine = regular_to_fine(nodes)[:], fine_interpolation(nodes, power)
    order = system.order[:1] if system.rhs.has_one_order else system.order
    rules = Rules(order, system.initial, system.t_span, modes, power, to_fine)
    return rules._replace(tables=system.kernel.tables(rules))


def pose(
    system: System, rules: Rules, memory: Memory, window: Mesh
) -> tuple[Equation, Stencil, Memory]:
    """A window's equation and kernel, and the memory with a horizon that covers the window."""
    singular, before = window.start == 0, window.origin - system.t_span[0] + window.start
    x = nodes_and_checks(rules.nodes)
    log_fractions = np.log(x) / (power := jnp.where(singular, rules.power, 1))
    lags = window.width * jnp.where(singular, jnp.exp(log_fractions), x[:])
    t = inside(window, window.origin + (window.start + lags))

    elapsed = system.kernel.elapsed(system.t_span, before + window.width)
    memory = memory.covering(rules.modes, jax.lax.stop_gradient(elapsed))
    place = Place(
        before=before,
        width=window.width,
        lags=lags,
        log_lags=jnp.log(window.width) + log_fractions,
        t=t,
        singular=singular,
        power=power,
        to_fine=jnp.where(singular, rules.to_fine[1], rules.to_fine[0]),
        horizon=memory.horizon,
    )
    stencil = system.kernel.stencil(rules, place)
    if system.impulses is not None:
        steps = system.impulses.left_at(window.origin, window.start, system.kernel)
        free = stencil.free + steps[:, None] * system.kernel.left_of_a_step(lags)
        stencil = replace(stencil, free=free)
    known, lagged = stencil.free + stencil.recall(memory.modes), None
    if memory.past is not None:
        past = memory.past.opened(system, window, power)
        memory, lagged = memory._replace(past=past), past.look_up(system, window, lags)
    return Equation(rhs_on(system, window), t, known, stencil.weights, lagged), stencil, memory


def rhs_on(system: System, window: Mesh) -> Rhs:
    """The right-hand side, told which of its lags reach before t0 from the window's segment."""
    if (delays := system.rhs.delays) is None:
        return system.rhs
    in_history = window.origin + same_time(system) < delays.t0 + delays.lags
    return replace(system.rhs, delays=delays._replace(in_history=in_history))


def inside(window: Mesh, t: PerPoint) -> PerPoint:
    """`t`, kept off its segment's ends so that rhs is seen from one side of a jump there."""
    limits = jnp.finfo(t.dtype)
    first, last = (jnp.abs(time) * limits.eps + limits.tiny / limits.eps for time in window[:2])
    return t + jax.lax.stop_gradient(jnp.clip(t, window.origin + first, window.end - last) - t)
