"""Where a segment ends: at a break, an impulse, an echo, a switch or the event."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from fpinn._jax.arrays import choose
from fpinn.equations.system import System
from fpinn.march.memory import Memory
from fpinn.march.mesh import Mesh
from fpinn.march.past import same_time
from fpinn.march.step import Step
from fpinn.shapes import Flag, Scalar, Vector

_ON_THE_SWITCH = 1e-3  # of a band
_MOST_AIMS = 6  # at a switch, after which its whole band will do
_CREDIBLE = 0.05  # of the width: an inaccurate window may show a nearer switch that is not there
_CHATTER = 1e-7  # of the span: a shorter segment between two switches is no progress
_MOST_CHATTER = 30


class Switching(NamedTuple):
    """What the switches have done so far."""

    chatter: Scalar  # how many in a row came without progress
    event_side: Scalar  # the first sign of the event function that was not 0
    event_share: Scalar  # of the last window that lies before the event: 1, or 0 after an impulse
    aiming: Flag  # the next window should end on a switch in u

    @property
    def sticks(self) -> Flag:
        return self.chatter > _MOST_CHATTER


class Move(NamedTuple):
    """What follows an attempt at a window."""

    accepted: Flag
    switched: Flag
    restarted: Flag  # the next window begins a new segment
    window: Mesh
    held: Vector
    switching: Switching
    event: Flag


def next_stop(system: System, memory: Memory, window: Mesh) -> Scalar:
    """The first end of the window's segment that is known beforehand."""
    stop = jnp.where(system.stops > window.origin, system.stops, np.inf).min()
    if memory.past is None:
        return stop
    echo = memory.past.next_echo(system, window)
    return jnp.where(echo < stop - same_time(system), echo, stop)


def move_on(
    system: System,
    switching: Switching,
    window: Mesh,
    step: Step,
    accurate: Flag,
    width: Scalar,
    rejections: Scalar,
) -> Move:
    """Follow a window, `accurate` or not, with one of this width, unless a switch interferes."""
    crossing, held, now = step.audit.crossing, step.memory.held, window.origin + window.start
    accepted, end, switched, aiming = accurate, window.end, np.False_, np.False_
    if crossing is not None:
        found, of_state = crossing.offset < np.inf, crossing.of_state
        hit = crossing.left_over <= jnp.where(rejections < _MOST_AIMS, _ON_THE_SWITCH, 1)
        at_end = found & of_state & accurate & hit & (crossing.offset > window.width / 2)
        beyond = of_state & (crossing.offset > window.width) & (rejections >= _MOST_AIMS)
        at_start = found & jnp.where(of_state, accurate & crossing.at_once, crossing.time <= now)
        switched, accepted = at_end | at_start, accurate & (~found | at_end | beyond)
        held = jnp.where(switched, crossing.held, held)

        # The time of a switch in t is exact. One in u is aimed at until a window ends on it.
        end = jnp.where(found & ~of_state, crossing.time, end)
        credible = (crossing.offset < width) & (crossing.offset > _CREDIBLE * window.width)
        aiming = found & of_state & ~beyond & ~switched & (accurate | credible)
        to_a_float = crossing.time - window.origin - window.start  # which the next origin must be
        width = jnp.where(aiming, jnp.where(to_a_float > 0, to_a_float, crossing.offset), width)
        width = jnp.where(found & ~of_state & accurate, end - window.origin, width)

    start = window.start + accepted * window.width
    finished = accepted & (window.width >= window.end - window.origin - window.start)
    origin, last = jnp.where(finished, window.end, window.origin + start), system.t_span[1]
    restarted = finished | switched
    following = choose(
        restarted, Mesh(origin, last, 0, last - origin), Mesh(window.origin, end, start, width)
    )

    chatter = jnp.where(
        start > _CHATTER * (last - system.t_span[0]), 0, switching.chatter + switched
    )
    switching, event = switching._replace(chatter=chatter, aiming=aiming), np.False_
    if system.rhs.event is not None:
        before, after = step.memory.held[-1], held[-1]
        side = jnp.where(switching.event_side == 0, before, switching.event_side)
        switching = switching._replace(event_side=side, event_share=1.0 * (before == side))
        event = accepted & (side != 0) & (after != side)
    return Move(accepted, switched, restarted, following, held, switching, event)
