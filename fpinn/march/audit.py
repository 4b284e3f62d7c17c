"""A search along a solved window for what its points missed: a switch, or a narrow spike.

It samples a stretch of the window, zooms into the first cell that may hold something, and moves on
with longer cells where there is nothing.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fpinn._jax.switches import Reading
from fpinn._jax.watching import Varies
from fpinn.equations.system import System
from fpinn.kernels.kernel import PowerLaw
from fpinn.march.estimate import Estimate
from fpinn.march.mesh import Mesh
from fpinn.march.past import Past
from fpinn.march.window import inside
from fpinn.operators.quadrature import START_CHECK, radau_basis
from fpinn.shapes import (
    Array,
    AtNodes,
    AtPoints,
    Count,
    Flag,
    PerComponent,
    PerPoint,
    Scalar,
    Vector,
)

CELLS = 32
OVERSHOOT = 1e-6  # of the width, so that a window that should end on a switch sees it
_WIDENING = 8  # of the cells, after a stretch with nothing in it
_PATIENCE = 300  # stretches, after which only certain switches are followed
_SHORT = 1e-3  # of the span: a longer window on which patience ran out is rejected
_NARROWEST = 1e-40  # of the width
_FEW_ULPS = 256  # of a time: no window could end on a switch, or resolve a spike, within them
# In ulps after a switch, where a margin such as sin(t) - c may still round to one value.
_PROBES = 2.0 ** np.arange(13)
_SHORT_NUMBER = 0.6  # the share of a float's digits that leaves room for exact arithmetic
_SAME_F = 1e-5  # of max |f| on the window
_NOISE = 8  # times the defect that the window's own points showed


class Path(NamedTuple):
    """The polynomials of a solved window, at any offset from its start."""

    system: System
    window: Mesh
    power: Scalar
    u: AtNodes
    past: Past | None

    def basis(self, offsets: PerPoint) -> AtPoints:
        return radau_basis(self.u.shape[1], (offsets / self.window.width) ** self.power).T

    def __call__(self, offsets: PerPoint) -> tuple[PerPoint, AtPoints]:
        """The times, and the inputs of the right-hand side."""
        system, window, _, u, past = self
        inputs = u @ self.basis(offsets)
        if past is not None:
            inputs = jnp.concatenate([inputs, past.look_up(system, window, offsets)(u)])
        return inside(window, window.origin + (window.start + offsets)), inputs

    def read(self, offsets: PerPoint) -> tuple[AtPoints, Reading]:
        """f and the switches, each with the points along its last axis."""
        return jax.vmap(self.system.rhs.read, (0, 1), -1)(*self(offsets))


class Crossing(NamedTuple):
    """The first place on a window where a switch decides otherwise."""

    offset: Scalar  # infinite if there is none
    time: Scalar
    of_state: Flag  # else the time alone fixes it, to the last bit
    left_over: Scalar  # the switch's margin at the window's end, in its bands
    at_once: Flag  # it began within its band, and left it on the wrong side
    held: Vector  # the decisions after it
    lateness: Vector  # by which each sample of the error of u delays it


class Audit(NamedTuple):
    crossing: Crossing | None
    unseen: PerComponent  # the effect of spikes on u
    complete: Flag


class _Candidate(NamedTuple):
    """A switch in one cell."""

    switch: Count
    offset: Scalar  # of the cell's end that is nearer to its zero
    held: Vector  # the decisions after it


class _Search(NamedTuple):
    first: Scalar  # offset of the next stretch
    cell: Scalar
    slack: Vector  # by how much each margin must pass 0
    found: Flag  # the candidate is located to the last bit
    candidate: _Candidate | None
    unseen: PerComponent
    stretches: Count


def audit(
    path: Path, f: AtNodes, kernel: PowerLaw, band: Vector, error: Estimate, allowed: PerComponent
) -> Audit:
    """Search a window on which f has these values at the nodes.

    The search ends early where spikes change u by more than `allowed`.
    """
    window, of_state, eps = path.window, path.system.rhs.watch.of_state, jnp.finfo(f.dtype).eps
    remaining = jnp.maximum(window.end - window.origin - window.start, window.width)
    reach = jnp.minimum(window.width * (1 + OVERSHOOT * bool(of_state.size)), remaining)
    # No spike is sought below what floats resolve, or before the window's own check of its start.
    finest = _FEW_ULPS * eps * jnp.abs(window.origin + window.start)
    finest = jnp.maximum(finest, window.width * START_CHECK ** (1 / path.power))

    def effect(sampled: AtPoints, offsets: PerPoint, cell: Scalar) -> PerComponent:
        """On u, of what f has at these samples and its polynomial has not."""
        missed = jnp.abs(sampled - f @ path.basis(offsets))
        missed = jnp.where(jnp.isnan(missed), np.inf, missed)
        counts = (offsets > finest) & (offsets <= window.width)
        missed = jnp.where(counts & (missed > _NOISE * error.defect[:, None]), missed, 0)
        gain = kernel.gain * (cell / window.width) ** jnp.minimum(kernel.order, 1)
        return missed.max(axis=1) * (gain if kernel.instant is None else gain + abs(kernel.instant))

    def stretch(search: _Search) -> _Search:
        cell = jnp.minimum(search.cell, (reach - search.first) / CELLS)
        offsets = search.first + cell * np.arange(CELLS + 1)
        sampled, reading = path.read(offsets)
        has_left = jax.lax.cummax(1 * (reading.margins > band[:, None]), axis=1) > 0
        slack = jnp.where(has_left, jnp.minimum(search.slack, 0)[:, None], search.slack[:, None])

        switched = _switched(reading, slack)
        crossed = (switched[:, 1:] | switched[:, :-1]).any(axis=0)
        doubtful = _may_dip(reading.margins + jnp.maximum(slack, 0)) | _unresolved(reading.phases)
        flagged = crossed | (doubtful & (cell > finest) & (search.stretches < _PATIENCE))
        index = jnp.where(flagged.any(), flagged.argmax(), CELLS)

        located = cell <= eps / 4 * (window.start + offsets[index]) + _NARROWEST * window.width
        at_the_end = (index == CELLS) & (cell < search.cell)
        passed = jnp.where(np.arange(CELLS + 1) <= index, offsets, 0)
        return _Search(
            first=jnp.where(at_the_end, reach, offsets[index]),
            cell=jnp.where(index < CELLS, cell / CELLS, cell * _WIDENING),
            slack=slack[:, index],
            found=located & crossed.at[index].get(mode="fill", fill_value=False),
            candidate=search.candidate and _candidate(reading, switched, of_state, offsets, index),
            unseen=jnp.maximum(search.unseen, effect(sampled, passed, cell)),
            stretches=search.stretches + 1,
        )

    def unfinished(search: _Search) -> Flag:
        spoilt = (search.unseen > allowed).any() | (search.stretches > 2 * _PATIENCE)
        return (search.first < reach) & ~search.found & ~spoilt

    # A margin that starts within the noise of 0 must clearly pass it, until it has left that band.
    in_band = path.read(jnp.zeros(1))[1].margins[:, 0] <= band
    slack = jnp.where(of_state, jnp.where(in_band, band, 0), -np.inf)
    blank = _Candidate(np.int32(0), reach, band) if of_state.size else None
    first = _Search(0 * reach, reach, slack, np.False_, blank, jnp.zeros_like(allowed), 0)
    last = jax.lax.while_loop(unfinished, stretch, first)

    patient = (last.stretches <= _PATIENCE) | (window.width < _SHORT * jnp.ptp(path.system.t_span))
    crossing = last.candidate and _crossing(path, f, last, last.candidate, band, error.u_samples)
    return Audit(crossing, last.unseen, (last.found | (last.first >= reach)) & patient)


def about_to_switch(margins: Vector, slopes: Vector, system: System) -> Array:
    """Whether each margin is falling through 0 at the end of a window."""
    return jnp.abs(margins) < -slopes * OVERSHOOT * jnp.ptp(system.t_span)


def _candidate(
    reading: Reading, switched: AtPoints, of_state: np.ndarray, offsets: PerPoint, cell: Count
) -> _Candidate:
    """The switch in a cell. One in t alone goes before one in u."""
    edge = jnp.minimum(cell + ~switched[:, cell].any(), CELLS)
    switch = (switched[:, edge] * (1 + ~of_state)).argmax().astype(np.int32)
    # A switch on `t >= c` has its zero at the first time that differs, and `t > c` one before.
    margins = jnp.abs(reading.margins[switch])
    offset = offsets[jnp.where(margins[edge] <= margins[cell], edge, cell)]
    return _Candidate(switch, offset, jnp.where(switched, reading.decisions, reading.held)[:, edge])


def _crossing(
    path: Path, f: AtNodes, search: _Search, candidate: _Candidate, band: Vector, errors: AtNodes
) -> Crossing:
    (switch, offset, held), window, eps = candidate, path.window, jnp.finfo(band.dtype).eps

    def margin(u: AtNodes, offset: Scalar) -> Scalar:
        return path._replace(u=u).read(offset[None])[1].margins[switch, 0]

    at_end, change = jax.linearize(margin, path.u, window.width)
    by_errors = jax.vmap(change, (0, None))(errors, 0 * offset)
    slope = change(0 * path.u, 0 * offset + 1)
    never_left_its_band = (search.slack[switch] > 0) & (offset < OVERSHOOT * window.width)
    found, time = search.found, window.origin + (window.start + offset)
    of_state = jnp.asarray(path.system.rhs.watch.of_state)[switch]
    if (path.system.rhs.watch.moved_by == Varies.WITH_ROUNDED_TIME).any():
        begun = time <= window.origin + window.start
        time = jnp.where(of_state | begun, time, _past_its_rounding(path, f, time))
    found &= of_state | (time < window.end)  # else the segment ends on it already
    return Crossing(
        offset=jnp.where(found, offset, np.inf),
        time=time,
        of_state=of_state,
        left_over=jnp.abs(at_end + search.slack[switch]) / band[switch],
        at_once=never_left_its_band | (offset <= _FEW_ULPS * eps * window.start),
        held=held,
        lateness=jnp.nan_to_num((at_end - by_errors) / slope, posinf=0, neginf=0),
    )


def _past_its_rounding(path: Path, f: AtNodes, time: Scalar) -> Scalar:
    """The last time that a user may take for that of the switches at this one.

    Below order 1, one ulp after a jump shows in u. A margin such as sin(t) - c is rounded, and so
    is the user's formula for its zero, which must not lie after the segment's end.
    """
    rhs, inputs = path.system.rhs, path(jnp.zeros(1))[1][:, 0]
    offsets = (jnp.nextafter(time, np.inf) - time) * _PROBES[:]
    (probed, reading), (_, slopes) = jax.jvp(
        lambda time: jax.vmap(rhs.read, (0, None))(time + offsets, inputs),
        (time,),
        (jnp.ones_like(time),),
    )
    # 48 / 24 is not rounded, and nor is the time that its user writes.
    exact = _is_short(time, ulps=0) & _is_short(1 / slopes.margins[0], ulps=4)
    switches = jnp.abs(reading.decisions - reading.held)[2] > 0
    switches &= (rhs.watch.moved_by == Varies.WITH_ROUNDED_TIME) & ~exact
    # Twice as far as it takes each of their margins to change.
    changed = (~switches | (reading.margins != reading.margins[0])).all(axis=1)
    last = jnp.minimum(jnp.maximum(changed.argmax(), 1) + 1, len(offsets) - 1)
    # A switch that cannot be held, as in a loop, would then jump inside the window.
    before = rhs(jnp.nextafter(time, -np.inf), inputs)
    is_held = jnp.allclose(probed[last], before, _SAME_F, _SAME_F * jnp.abs(f).max(axis=1))
    return jnp.where(switches.any() & is_held, time + offsets[last], time)


def _is_short(x: Array, ulps: int) -> Array:
    """Whether a number has few binary digits, give or take its rounding."""
    limits = jnp.finfo(x.dtype)
    short = jax.lax.reduce_precision(x, limits.nexp, int(_SHORT_NUMBER * limits.nmant))
    return jnp.abs(x - short) <= ulps * limits.eps * jnp.abs(x)


def _switched(reading: Reading, slack: AtPoints) -> AtPoints:
    differs = jnp.abs(reading.decisions - reading.held) > 0
    return differs & (reading.margins < -slack)


def _may_dip(margins: AtPoints) -> PerPoint:
    """For each cell, whether a margin bends enough to dip below 0 inside it."""
    bend = jnp.pad(jnp.diff(margins, 2), ((0, 0), (1, 1)), mode="edge") if len(margins) else margins
    bend = jnp.maximum(bend[:, 1:], bend[:, :-1])
    turns = jnp.abs(jnp.diff(margins)) < 2 * bend
    return (turns & (jnp.minimum(margins[:, 1:], margins[:, :-1]) < bend)).any(axis=0)


def _unresolved(phases: AtPoints) -> PerPoint:
    """For each cell, whether a phase moves too fast there, or next to it as beside a peak."""
    fast = jnp.pad((jnp.abs(jnp.diff(phases)) > 1).any(axis=0), 1)
    return fast[:-2] | fast[1:-1] | fast[2:]
