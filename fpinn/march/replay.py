"""The windows of a finished march, solved again so that they can be differentiated.

The windows move with their segment's origin, and the last of each stretches to its end. So a
singular point stays at the start of a window when a dose, a lag or a switch moves it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from fpinn._jax.arrays import choose
from fpinn._jax.derivatives import for_any_in_batch, without_derivative
from fpinn._jax.forward import with_value
from fpinn.equations.system import System
from fpinn.march.audit import OVERSHOOT, Path, about_to_switch
from fpinn.march.memory import Memory
from fpinn.march.mesh import Mesh
from fpinn.march.past import same_time
from fpinn.march.record import Record
from fpinn.march.segments import next_stop
from fpinn.march.sensitivity import Nudged
from fpinn.march.step import Accuracy, solve_window
from fpinn.march.window import make_rules, rhs_on
from fpinn.operators.memory import Modes
from fpinn.shapes import AtNodes, Count, Flag, PerComponent, Scalar, Vector

_BLOCK = 8  # windows whose intermediate values a reverse derivative holds at once


class _Row(NamedTuple):
    window: Mesh
    u_start: PerComponent
    u: AtNodes
    held: Vector
    held_next: Vector
    is_last: Flag  # of its segment
    used: Flag

    @classmethod
    def of(cls, record: Record, count: Count) -> Self:
        held_next, start_next = (jnp.roll(x, -1, 0) for x in (record.held, record.window.start))
        used = np.arange(record.window.size) < count
        own = record.window, record.u_start, record.u, record.held
        return cls(*own, held_next, start_next == 0, used)


def replay(
    system: System, nudged: Nudged, record: Record, count: Count, modes: Modes, empty: Memory
) -> Record:
    """The first `count` windows of `record`, as functions of `system`.

    The row after them must begin a segment. `nudged` tells which of the system's numbers vary.
    """
    rules = make_rules(system, record.u.shape[2], modes)
    accuracy = Accuracy(jnp.abs(record.u).max(axis=(0, 2)), 0.0, 1.0)  # one Newton step
    first = empty._replace(u_end=system.initial[0]), system.t_span[0]
    rows = _Row.of(record, count)
    first_row = jax.tree.map(lambda field: field[0], rows)

    def advance(carry: tuple[Memory, Scalar], row: _Row) -> tuple:
        # In a batch, a solve that has ended repeats its first window, which is sure to be finite.
        (memory, origin), row = choose(row.used, (carry, row), (first, first_row))
        window = row.window._replace(origin=with_value(origin, row.window.origin))
        memory = memory._replace(held=row.held)

        end = next_stop(system, memory, window)
        solve = partial(
            solve_window, system, rules, None, memory, accuracy=accuracy, known=(row.u_start, row.u)
        )
        if row.held.size:
            end = _end_on_a_switch(solve(window).path, nudged, memory, row, end)
        stretched = with_value(end - window.origin, window.width)
        window = window._replace(width=jnp.where(row.is_last, stretched, window.width))
        solved = solve(window)
        output = window.origin, window.width, solved.path.power, solved.u_start, solved.iterate.u
        return (solved.after, jnp.where(row.is_last, end, origin)), output

    outputs = record.window.origin, record.window.width, record.power, record.u_start, record.u
    origin, width, power, u_start, u = _scan_while_used(advance, first, rows, outputs)
    if system.rhs.watch.loses_jumps:
        u = without_derivative(u, jnp.array(True))
    return record._replace(
        window=record.window._replace(origin=origin, width=width), power=power, u_start=u_start, u=u
    )


def _scan_while_used(advance: Callable[..., Any], carry: Any, rows: _Row, unused: Any) -> Any:
    """`lax.scan`, which gives `unused` for the rows that are not used, and skips them in blocks."""

    def if_used(function: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(carry: Any, pair: tuple[_Row, Any]) -> Any:
            needed = for_any_in_batch(pair[0].used.any())
            return jax.lax.cond(needed, function, lambda carry, pair: (carry, pair[1]), carry, pair)

        return guarded

    def one(carry: Any, pair: tuple[_Row, Any]) -> Any:
        carry, output = advance(carry, pair[0])
        return carry, choose(pair[0].used, output, pair[1])

    many = jax.checkpoint(lambda carry, pairs: jax.lax.scan(if_used(one), carry, pairs))
    blocks = jax.tree.map(
        lambda x: x.reshape(len(x) // _BLOCK, _BLOCK, *x.shape[1:]), (rows, unused)
    )
    outputs = jax.lax.scan(if_used(many), carry, blocks)[1]
    return jax.tree.map(lambda x: x.reshape(len(rows.used), *x.shape[2:]), outputs)


def _end_on_a_switch(path: Path, nudged: Nudged, memory: Memory, row: _Row, stop: Scalar) -> Scalar:
    """The time of the switch on which a window ends, if that moves. Else the known `stop`."""
    fixed, width = stop_gradient(path._replace(u=row.u)), row.window.width[None]
    system, rhs = fixed.system, fixed.system.rhs

    def margins(path: Path, offset: Vector) -> tuple[Vector, Vector]:
        return jax.jvp(lambda at: path.read(at)[1].margins[:, 0], (offset,), (jnp.ones(1),))

    def margins_and_stop(step: Scalar) -> tuple[Vector, Scalar]:
        system = nudged(step)
        system = system._replace(rhs=rhs_on(system, row.window).holding(row.held))
        reading = fixed._replace(system=system).read(width)[1]
        return reading.margins[:, 0], next_stop(system, stop_gradient(memory), row.window)

    margin, slope = margins(fixed, width)
    drift, stop_drift = jax.jvp(margins_and_stop, (0.0,), (1.0,))[1]
    here = (row.held != row.held_next) & about_to_switch(margin, slope, system)
    moves = here & (rhs.watch.of_state | (drift != 0))
    follows, switch, offset = moves.any(), moves.argmax(), width
    for _ in range(2):  # Newton's steps; the second makes the second derivative right too
        value, rate = (part[switch] for part in margins(path, offset))
        offset -= jnp.where(follows, value - stop_gradient(value), 0) / jnp.where(follows, rate, 1)
    end = jnp.where(follows, path.window.origin + offset[0], stop)

    # One mesh cannot follow a jump that moves and, at the same time, one that does not.
    t, inputs = (part[..., 0] for part in fixed(width))
    f, other = (
        rhs.holding(held)(t, inputs)
        for held in (row.held, jnp.where(moves, row.held, row.held_next))
    )
    left_behind = (here & ~moves).any() & ~jnp.allclose(f, other, rtol=OVERSHOOT, atol=0)
    if system.impulses is not None:
        on_an_impulse = (jnp.abs(system.impulses.impulse_times - t) <= same_time(system)).any()
        left_behind |= on_an_impulse & follows & (stop_drift == 0)
    return without_derivative(end, left_behind & (follows | (stop_drift != 0)))
