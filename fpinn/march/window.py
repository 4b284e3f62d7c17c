"""The integral equation on one window."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fpinn._jax.arrays import array_module
from fpinn.equations.rhs import Rhs
from fpinn.equations.system import System
from fpinn.kernels.kernel import Place, Rules, Stencil
from fpinn.march.iterative import Iterative
from fpinn.march.linearisation import Linearisation, linearisation_of
from fpinn.march.memory import Memory
from fpinn.march.mesh import Mesh
from fpinn.march.past import Lagged, same_time
from fpinn.operators.blocks import by_block
from fpinn.operators.memory import Modes
from fpinn.operators.quadrature import (
    fine_interpolation,
    nodes_and_checks,
    regular_to_fine,
)
from fpinn.shapes import AtNodes, AtPoints, PerComponent, PerPoint, Scalar, Weights

_POWER_AFTER_A_SWITCH = 0.25  # at most; lower ones leave too few nodes for the rest of the window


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
