"""A derivative of the solution that rides along with the march, so that the windows resolve it too.

The solution alone is no guide: at an equilibrium it is constant, and its derivatives are not.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from fpinn._jax.derivatives import Moving
from fpinn.equations.system import System
from fpinn.kernels.kernel import Rules
from fpinn.march.memory import Memory
from fpinn.march.mesh import Mesh
from fpinn.march.step import Step
from fpinn.march.window import make_rules
from fpinn.operators.quadrature import at_start, legendre_series
from fpinn.shapes import Array, AtNodes, PerComponent, Scalar

Nudged = Callable[[Scalar], System]

_SHORTEST = 1e-12  # of the span: a derivative may be singular where the solution is not


class Sensitivity(NamedTuple):
    """The derivatives of the rules and of the memory, and the largest one of u so far."""

    rules: Rules
    memory: Memory
    peak: PerComponent

    @classmethod
    def at_start(cls, nudged: Nudged, rules: Rules, memory: Memory) -> Self:
        def start(step: Scalar) -> tuple[Rules, Memory]:
            system, nodes = nudged(step), rules.to_fine[0].shape[1]
            return make_rules(system, nodes, rules.modes), memory._replace(u_end=system.initial[0])

        rules, memory = jax.jvp(start, (0.0,), (1.0,))[1]
        return cls(rules, _floats(memory), jnp.abs(memory.u_end))

    def through(
        self,
        step_for: Callable[[System, Rules, Memory], Step],
        nudged: Nudged,
        rules: Rules,
        memory: Memory,
        window: Mesh,
    ) -> tuple[Step, Self, Scalar]:
        """A step, the sensitivity after it, and the relative error of the derivative on it."""

        def moved(step: Scalar, rules: Rules, floats: Memory) -> Step:
            own = jax.tree.map(
                lambda new, old: old if new is None else new,
                floats,
                memory,
                is_leaf=lambda x: x is None,
            )
            return step_for(nudged(step), rules, own)

        primals, tangents = (0.0, rules, _floats(memory)), (1.0, self.rules, self.memory)
        step, change = jax.jvp(moved, primals, tangents)
        du = change.solved.u
        peak = jnp.maximum(self.peak, jnp.abs(du).max(axis=1))
        relative = derivative_error(du, change.u_start, nudged(0.0).rhs.moduli(peak) + step.size)
        span = rules.t_span[1] - rules.t_span[0]
        following = type(self)(self.rules, _floats(change.memory), peak)
        return step, following, relative * (window.width > _SHORTEST * span)


def derivative_error(du: AtNodes, du_start: Array, scale: PerComponent) -> Scalar:
    """How far a derivative is from resolved: its last terms, and its gap at the start."""
    error = jnp.abs(legendre_series(du)[..., -2:]).sum(axis=-1) + jnp.abs(at_start(du) - du_start)
    return jnp.nan_to_num(error / scale).max()


def on_a_fixed_clock(moving: Moving) -> Nudged:
    """`moving.nudged`, without the times that move the mesh, as a march cannot follow those."""

    def nudged(step: Scalar) -> System:
        fixed, system = moving.tree, moving.nudged(step)
        rhs, impulses = system.rhs, system.impulses
        if rhs.delays is not None:
            rhs = replace(rhs, delays=fixed.rhs.delays._replace(history=rhs.delays.history))
        if impulses is not None:
            impulses = impulses._replace(impulse_times=fixed.impulses.impulse_times)
        return system._replace(rhs=rhs, t_span=fixed.t_span, breaks=fixed.breaks, impulses=impulses)

    return nudged


def _floats(memory: Memory) -> Memory:
    """Without the count of a delayed equation's windows, which has no derivative."""
    return memory._replace(past=memory.past and memory.past._replace(count=None))
