"""The compiled march, whose windows adapt to the error estimate and end on every switch."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np

from fpinn._jax.arrays import choose
from fpinn.equations.system import System
from fpinn.errors import Status
from fpinn.kernels.kernel import Rules
from fpinn.march import segments
from fpinn.march.controller import Controller, Judgement, too_short
from fpinn.march.memory import Memory
from fpinn.march.mesh import Mesh
from fpinn.march.newton import TrialSpace
from fpinn.march.record import Record
from fpinn.march.segments import Move, Switching
from fpinn.march.sensitivity import Sensitivity
from fpinn.march.step import Step, take_step
from fpinn.march.window import make_rules
from fpinn.operators.memory import Modes
from fpinn.shapes import Count, Flag, PerComponent, Scalar

RUNNING = Status.TOO_MANY_WINDOWS  # which it will be, unless it ends
_MOST_REJECTIONS = 2000  # in a row; the mildest cuts reach the shortest window before that


class Rider(Protocol):
    """A pytree that is carried over the accepted windows, and may have one cut."""

    def after(
        self, system: System, rules: Rules, memory: Memory, window: Mesh, step: Step
    ) -> tuple[Self, Scalar]:
        """The rider after a solved window, and its relative error there."""


class State(NamedTuple):
    """Where the march stands."""

    memory: Memory
    window: Mesh  # the next one to try
    first_step: Scalar  # of the next segment
    switching: Switching
    peak: PerComponent  # max |u| so far
    seen: PerComponent  # max |u| on any window that converged, accepted or not
    index: Scalar  # of the next window
    rejections: Scalar  # since the last accepted window
    lost: Flag  # the error has outgrown its linear estimate, and may be as large as u
    status: Count
    rider: Rider | None = None

    @classmethod
    def at_start(cls, system: System, memory: Memory, peak: PerComponent) -> Self:
        zero, (first, last) = system.initial.dtype.type(0), system.t_span
        return cls(
            memory=memory,
            window=Mesh(first, last, zero, last - first),
            first_step=last - first,
            switching=Switching(zero, zero, zero, np.False_),
            peak=peak,
            seen=0 * peak,
            index=zero,
            rejections=zero,
            lost=np.False_,
            status=np.int32(RUNNING),
        )


def march(
    system: System,
    space: TrialSpace | None,
    controller: Controller,
    state: State,
    modes: Modes,
    nodes: int,
    capacity: int,
    nudged: Callable[[Scalar], System] | None = None,
    rules: Rules | None = None,
) -> tuple[State, Record, Count]:
    """Go on until the span ends, the march fails, or `capacity` windows are accepted.

    With `nudged`, the windows also resolve the derivative of the solution along it, from t0.
    `rules` are made here unless they are given.
    Returns the new state, the windows, and their number.
    """
    rules = rules or make_rules(system, nodes, modes)
    tangent = nudged and Sensitivity.at_start(nudged, rules, state.memory)

    def attempt(carry: tuple[State, Sensitivity | None, Record, Count]) -> tuple:
        state, tangent, record, count = carry
        end = jnp.minimum(state.window.end, segments.next_stop(system, state.memory, state.window))
        window = controller.fitted(state.window._replace(end=end), system, state.switching.aiming)
        accuracy = controller.accuracy(state.peak, state.seen)

        def step_for(system: System, rules: Rules, memory: Memory) -> Step:
            return take_step(system, rules, space, memory, window, state.index, accuracy)

        if nudged is None or tangent is None:
            step, following, tangent_error = step_for(system, rules, state.memory), None, 0
        else:
            step, following, tangent_error = tangent.through(
                step_for, nudged, rules, state.memory, window
            )
        if (rider := state.rider) is not None:
            rider, tangent_error = rider.after(system, rules, state.memory, window, step)
        judged = controller.on(window).judge(step, space, accuracy.floor, state.seen, tangent_error)
        moved, accepted = _next_state(system, controller, state, window, step, judged)
        state = moved._replace(rider=choose(accepted, rider, state.rider))

        error = jnp.where(state.lost, 2 * state.peak, judged.total_error)
        row = Record.of(window, step, error)
        record = jax.tree.map(lambda rows, row: rows.at[count].set(row, mode="clip"), record, row)
        return state, choose(accepted, following, tangent), record, count + accepted

    blank = Record.blank(capacity, system.size, nodes, len(state.memory.held))
    state, _, record, count = jax.lax.while_loop(
        lambda carry: (carry[0].status == RUNNING) & (carry[3] < capacity),
        attempt,
        (state, tangent, blank, jnp.int32(0)),
    )
    return state, record, count


def _next_state(
    system: System,
    controller: Controller,
    state: State,
    window: Mesh,
    step: Step,
    judged: Judgement,
) -> tuple[State, Flag]:
    """The state after an attempt at `window`, and whether that was accepted."""
    width = controller.next_width(window, step, judged, state.rejections)
    move = segments.move_on(
        system, state.switching, window, step, judged.accepted, width, state.rejections
    )
    accepted, crossing = move.accepted, step.audit.crossing

    memory = choose(accepted, step.memory, state.memory)._replace(held=move.held)
    if crossing is not None:
        lateness = jnp.where(accepted & move.switched, crossing.lateness, memory.lateness)
        memory = memory._replace(lateness=lateness)
    lost = state.lost | (accepted & judged.lost)
    memory = memory.errors_times(~lost)  # they would overflow
    opened = accepted & (window.start == 0)
    first_step = jnp.where(opened, controller.next_first_step(window, judged), state.first_step)
    width = jnp.minimum(move.window.width, jnp.where(move.restarted, first_step, np.inf))
    converged = judged.finite & (step.solved.step_size <= controller.newton_rtol)
    following = State(
        memory=memory,
        window=move.window._replace(width=width),
        first_step=first_step,
        switching=move.switching,
        peak=jnp.where(accepted, jnp.maximum(state.peak, step.size), state.peak),
        seen=jnp.where(converged, jnp.maximum(state.seen, step.size), state.seen),
        index=state.index + accepted,
        rejections=jnp.where(accepted | move.restarted, 0, state.rejections + 1),
        lost=lost,
        status=_status(system, memory, move, judged, state.rejections, lost & ~controller.local),
    )
    return following, accepted


def _status(
    system: System, memory: Memory, move: Move, judged: Judgement, rejections: Scalar, lost: Flag
) -> Count:
    """The first of these outcomes that holds."""
    stalled = too_short(move.window, system) | (rejections > _MOST_REJECTIONS)
    outcomes = {
        Status.INACCURATE: lost,
        Status.EVENT: move.event,
        Status.SOLVED: move.window.origin >= system.t_span[1],
        Status.STICKS: move.switching.sticks,
        Status.NOT_FINITE: stalled & ~judged.finite,
        Status.STALLED: stalled,
    }
    if memory.past is not None:
        outcomes[Status.LAG_TOO_LONG] = memory.past.too_small(system, move.window)
    status: Count = np.int32(RUNNING)
    for outcome, holds in reversed(outcomes.items()):
        status = jnp.where(holds, np.int32(outcome), status)
    return status
