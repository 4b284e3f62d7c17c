"""Where stability is lost or gained between the neighbouring sets of a batch.

Where two equilibria cross they trade their stability, and the searches on both sides may each find
the stable one. So every equilibrium is followed to the next set, to see whether it arrives at the
one that was found there.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from jaxtyping import Int

from fpinn.dynamics.equilibria import Equilibrium, equilibria_near
from fpinn.dynamics.judged import NOT_FOUND, STABLE, TANGENT_SHARE, Judged
from fpinn.dynamics.sets import Row, Sets
from fpinn.shapes import Array, Vector

Indices = Int[np.ndarray, " pairs"]

_LEAST_STEPS = 32  # over a whole batch, so that a straight line predicts each next equilibrium
_SAME_STATE = 1e-6  # of a component's size; a double root is known to 1e-8
_SAME_TURN = 1e-5  # of the way between two sets


def thresholds(sets: Sets, judged: list[Judged]) -> Vector:
    """The values at which a branch through any set's equilibrium turns, in the sets' order."""
    shares = [
        (start, end, stable.turn(partial(_between, sets.row(start), sets.row(end))))
        for stable, start, end in _may_turn(sets, judged)
    ]
    places = np.sort([a + share * (b - a) for a, b, share in shares if share is not None])
    distinct = places[np.diff(places, prepend=-np.inf) > _SAME_TURN]
    return np.interp(distinct, np.arange(sets.size), sets.values)


def _may_turn(sets: Sets, judged: list[Judged]) -> Iterator[tuple[Judged, int, int]]:
    """Stable equilibria, each with its set and a neighbour at which it may not be stable."""
    # Past a fold there is no equilibrium. Any other doubt leaves the turn unknown.
    known = np.array([each.doubt in ("", NOT_FOUND) for each in judged])
    first = np.flatnonzero(known[:-1] & known[1:])
    if not first.size:
        return
    starts, ends = np.r_[first, first + 1], np.r_[first + 1, first]
    u = np.array([each.equilibrium.u for each in judged])
    arrived = _followed(sets, u[starts], starts, ends)
    size = np.maximum(np.abs(u[starts]), np.abs(u[ends]))
    size += _SAME_STATE * size.max(axis=1, keepdims=True)
    elsewhere = ~(np.abs(arrived.u - u[ends]) <= _SAME_STATE * size).all(axis=1)
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        here, there = judged[start], judged[end]
        if here.verdict == STABLE:
            if there.verdict != STABLE or elsewhere[index]:
                yield here, start, end
        elif elsewhere[index] and arrived.found[index] and not here.doubt:
            other = Judged.of(sets.subject, there.row, arrived.row(index))
            if other.verdict == STABLE:
                yield other, end, start


def _followed(sets: Sets, u: Array, starts: Indices, ends: Indices) -> Equilibrium:
    """The equilibria `u` of some sets, followed to others. Each step starts along the last one."""
    near_rows, far_rows = sets.row(starts), sets.row(ends)
    steps = -(-_LEAST_STEPS // sets.size)
    reached, slope = 0.0, np.zeros_like(u)
    for share in TANGENT_SHARE, *np.arange(1, steps + 1) / steps:
        pairs = sets._replace(rows=_between(near_rows, far_rows, share), values=starts)
        found = equilibria_near(pairs, u + slope * (share - reached))
        u, slope, reached = found.u, (found.u - u) / (share - reached), share
    return found


def _between(start: Row, end: Row, share: float) -> Row:
    return {name: own + share * (end[name] - own) for name, own in start.items()}
