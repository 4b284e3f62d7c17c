"""The adaptive solve as an ordinary JAX function.

The march runs without derivatives. Where some are asked for, it resolves one of them too, and its
windows are then solved again in a form that JAX can differentiate.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.custom_derivatives import zero_from_primal
from jax.lax import stop_gradient

from fpinn._jax.compiled import bounded_jit
from fpinn._jax.derivatives import Moving
from fpinn.equations.system import System
from fpinn.errors import Status
from fpinn.march.controller import Controller
from fpinn.march.loop import State, march
from fpinn.march.memory import Memory, modes_for
from fpinn.march.mesh import Mesh
from fpinn.march.newton import TrialSpace
from fpinn.march.record import Record
from fpinn.march.replay import replay
from fpinn.march.sensitivity import on_a_fixed_clock
from fpinn.march.tolerance import Tolerance
from fpinn.shapes import Count, Flag, PerComponent, Scalar

_LAGS_IN_A_SOLVE = 8  # one lag may hold this share of the windows


class Settings(NamedTuple):
    """What is compiled into the solve."""

    rtol: float
    nodes: int
    panels: int
    capacity: int
    local: bool = False
    settling: float = 0.0


class Marched(NamedTuple):
    """A march whose unused windows follow the others, with infinite starts."""

    record: Record
    count: Count
    status: Count
    event_share: Scalar

    @property
    def end(self) -> Scalar:
        """The time that it reached."""
        origin, _, start, width = (field[self.count - 1] for field in self.record.window)
        share = jnp.where(self.status == Status.EVENT, self.event_share, 1)
        return jnp.where(
            self.count > 0, origin + (start + share * width), self.record.window.origin[0]
        )


@partial(bounded_jit, static_argnames="settings")
def run_traced(
    system: System, space: TrialSpace | None, atol: PerComponent, settings: Settings
) -> Marched:
    """March to the tolerance, or to a `Status` that tells why not."""
    record, count, *outcome = _differentiable(system, space, atol, settings)
    used = np.arange(settings.capacity) < count
    unused = Mesh(record.window.origin[jnp.maximum(count - 1, 0)], 0, np.inf, 1)
    window = Mesh(*(jnp.where(used, *pair) for pair in zip(record.window, unused, strict=True)))
    return Marched(
        record._replace(window=window, power=jnp.where(used, record.power, 1)), count, *outcome
    )


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def _differentiable(
    system: System, space: TrialSpace | None, atol: PerComponent, settings: Settings
) -> Marched:
    return _search(Moving(system, {}, {}), space, atol, settings)


@partial(_differentiable.defjvp, symbolic_zeros=True)
def _derivative(settings: Settings, primals: Any, tangents: Any) -> tuple[Marched, Marched]:
    system, space, atol = primals
    moving = Moving.of(system, tangents[0])
    fixed = moving.within(stop_gradient(system))
    found, modes = _search(fixed, space, atol, settings), modes_for(system, settings.nodes)
    empty = _empty(fixed.tree, settings)

    def solved(values: dict[int, jax.Array]) -> Record:
        return replay(moving.at(values), fixed.nudged, found.record, found.count, modes, empty)

    record, change = jax.jvp(solved, (moving.values,), (moving.tangents,))
    still = zero_from_primal(found, symbolic_zeros=True)
    return found._replace(record=record), still._replace(record=change)


def _empty(system: System, settings: Settings) -> Memory:
    modes, kept = modes_for(system, settings.nodes), settings.capacity // _LAGS_IN_A_SOLVE
    return Memory.empty(system, modes, settings.nodes, kept)


def _search(
    moving: Moving, space: TrialSpace | None, atol: PerComponent, settings: Settings
) -> Marched:
    """`run_adaptive` in a fixed amount of memory. A batch takes one solve after another."""

    @sequential_vmap
    def search(system: System, space: TrialSpace | None, atol: PerComponent) -> Marched:
        tolerance = Tolerance(settings.rtol, atol, settings.local, settings.settling)
        modes = modes_for(system, settings.nodes)
        nudged = on_a_fixed_clock(moving.within(system)) if moving.values else None

        def run(attempt: tuple[Controller, Marched, Flag]) -> tuple[Controller, Marched, Flag]:
            controller = attempt[0]
            start = State.at_start(system, _empty(system, settings), 0 * system.initial[0])
            start = start._replace(
                status=jnp.where(system.well_posed, start.status, Status.ILL_POSED)
            )
            state, record, count = march(
                system, space, controller, start, modes, settings.nodes, settings.capacity, nudged
            )
            record = record.closed(count, state.memory.held)
            met = record.showing(system).meets(tolerance) | tolerance.local
            status = jnp.where(
                (state.status <= Status.EVENT) & ~met, Status.INACCURATE, state.status
            )
            again = (status == Status.INACCURATE) & ~controller.is_tightest
            marched = Marched(record, count, status, state.switching.event_share)
            return controller.tightened(), marched, again

        first = jax.tree.map(jnp.asarray, Controller.aiming_at(tolerance, system, settings.panels))
        switches = len(system.rhs.watch.of_state)
        blank = Record.blank(settings.capacity, system.size, settings.nodes, switches)
        nothing = Marched(blank, np.int32(0), np.int32(0), 0 * system.order[0])
        return jax.lax.while_loop(lambda attempt: attempt[2], run, (first, nothing, np.True_))[1]

    return search(moving.tree, space, atol)
