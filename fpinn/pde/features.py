"""Spikes and bands in a PDE's data that are narrow enough to lie between any samples.

Only a switch or a steep function can make one. The data are watched as a right-hand side is, and
each margin or phase is a *clue* that shows from afar where its operation acts. A search follows
every clue to its zero and to its least value, and keeps the places at which the data stand out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float, Int, PyTree

from fpinn._jax.arrays import padded
from fpinn._jax.compiled import quick_to_compile
from fpinn._jax.watching import Varies, Watch
from fpinn.pde.boundaries import Side
from fpinn.pde.definition import Definition
from fpinn.pde.domains import Domain, Region
from fpinn.pde.jet import RANKS
from fpinn.shapes import Array, Flag, PerPoint, Points, Vector

Events = Float[np.ndarray, "*points 1+dimension"]  # (t, x), as shares of the span and of the box
Axes = Bool[np.ndarray, "points 1+dimension"]
ByStride = Float[np.ndarray, "*points strides"]

INSIDE = -1  # in the place of a side's number
_ANY_STATE = 0.7  # for u and its derivatives, so that every coefficient shows
_SAMPLES, _CHUNK = 2048, 256  # each search starts from the best of the samples
_STEEP = 3.0  # a phase that changes by less over all the samples hides nothing
_MOST_CLUES = 512  # of each kind, as each is followed through a pass over all
_FIRST_STEP, _LONGER, _SHORTER, _SEARCH_STEPS = 0.02, 1.2, 0.5, 120  # enough to reach rounding
_CROSSINGS = 24  # of ridges, that each seed tries
_STRIDES = 4.0 ** -np.arange(14)  # as shares of the widest
_ABRUPT = 16  # times the next second difference; that at the end of sqrt(x) is 6 times as large
_NEWTON_STEPS = 4
# These are shares of the span and of the domain's width.
_WIDEST_PULSE = 0.004
_THIN_LAYER = 1e-4  # samples crowd towards a wall, and see a thicker one
_DIFFERENCE, _BESIDE, _PAST_A_ZERO = 1e-6, 1e-8, 1e-11


class Features(NamedTuple):
    """Times and places at which the data stand out."""

    t: PerPoint
    x: Points
    side: Int[np.ndarray, " points"]  # in whose value each lies, or `INSIDE`
    width: PerPoint  # in space, as a share of the domain's; infinite for a mere pulse
    height: PerPoint  # as a share of the data's size
    pulse: Bool[np.ndarray, " points"]  # whether it is narrow in time

    @classmethod
    def none(cls, dimension: int) -> Self:
        empty = np.empty(0)
        return cls(empty, np.empty((0, dimension)), empty.astype(int), empty, empty, empty > 0)

    def taken(self, index: np.ndarray) -> Self:
        return jax.tree.map(lambda part: part[index], self)


def narrow_features(
    definition: Definition, domain: Domain, widest: float, least_height: float
) -> Features:
    """Those up to a share of the domain's width and from a share of their data, steepest first."""
    data = {INSIDE: Partial(_inside, definition)}
    data |= {k: Partial(_on_side, side) for k, side in enumerate(definition.sides) if side}
    low, high = np.c_[definition.in_time.t_span, [domain.low, domain.high]]
    with jax.core.eval_context(), np.errstate(all="ignore"):
        parts = [
            _Search(function, domain, side, low, high).features(widest, least_height)
            for side, function in data.items()
            if _watch(function, low).can_hide
        ]
    found = jax.tree.map(lambda *each: np.concatenate(each), Features.none(len(low) - 1), *parts)
    return found.taken(np.argsort(-found.height / found.width, kind="stable"))


def may_hide(data: Callable[[Vector], PyTree], points: Points) -> Flag:
    """Whether a feature may lie between the points of a fine grid, which spares most the search."""
    watch = _watch(data, points[0])
    found = jax.vmap(lambda x: watch.freely([x])[1])(points)
    never_turns = (found.decisions == found.decisions[0]).all(axis=0)
    never_near = ~(jnp.abs(found.phases) <= _STEEP).any(axis=0)
    return (watch.jumps | never_turns).any() | never_near.any()


def any_state(fields: int, dimension: int) -> dict[str, Array]:
    return {name: jnp.full((fields, dimension**rank), _ANY_STATE) for name, rank in RANKS.items()}


def onto_side(domain: Domain, side: int, x: Points) -> tuple[Points, Points]:
    """Points near `x` on one side, by Newton's method, and the normals; NaN where it fails."""
    offsets = np.diag(_DIFFERENCE * (domain.high - domain.low))
    stencil = np.r_[0 * offsets[:1], offsets, -offsets]
    for _ in range(_NEWTON_STEPS):
        points = (stencil[:, None] + x).reshape(-1, domain.dimension)
        depths = domain.depths(points)[:, side]
        if isinstance(domain, Region):  # whose depths have no sign
            depths = np.where(domain.contains(points), depths, -np.abs(depths))
        (depth,), ahead, behind = np.split(depths.reshape(-1, len(x)), [1, 1 + len(offsets)])
        outward = (behind - ahead).T / (2 * offsets.diagonal())
        slope = np.linalg.norm(outward, axis=1, keepdims=True)
        x = x + np.nan_to_num(depth[:, None] * outward / slope**2)
        if np.abs(depth).max() < _DIFFERENCE * offsets.max():
            break
    return x, np.where(np.abs(depth[:, None]) < offsets.max(), outward / slope, np.nan)


@dataclass(frozen=True)
class _Search:
    """For the features in one function of (t, x), which is read inside or on one side."""

    data: Partial
    domain: Domain
    side: int
    low: Vector
    high: Vector

    def features(self, widest: float, least_height: float) -> Features:
        random = np.random.default_rng(0)
        x = self.domain.inside(random.random((_SAMPLES, len(self.low))), random)
        samples = np.c_[random.random(_SAMPLES), (x - self.low[1:]) / (self.high - self.low)[1:]]
        seeds, axes = self._followed(samples)
        if not len(seeds):
            return Features.none(self.domain.dimension)

        tried = (self._placed(_crossings(seeds, axes, random)) - self.low) / (self.high - self.low)
        spikes, pulses = self._standing_out(tried, samples, widest)
        best = np.arange(len(tried)), np.maximum(spikes, pulses).max(axis=-1).argmax(axis=1)
        height, pulse = spikes[best].max(axis=1), pulses[best].max(axis=1) > least_height
        width = widest * np.where(spikes[best] >= height[:, None] / 2, _STRIDES, 1).min(axis=1)
        events, spike = self._placed(tried[best]), height > least_height
        t, x, side = events[:, 0], events[:, 1:], np.full(len(events), self.side)
        # The middle of a spike may lie just outside.
        reach = spike * width * (self.domain.high - self.domain.low).max()
        near = self.domain.contains(x) | (np.abs(self.domain.depths(x)).min(axis=1) < reach)
        found = Features(t, x, side, np.where(spike, width, np.inf), height, pulse)
        return found.taken(near & (spike | pulse))

    def _followed(self, samples: Events) -> tuple[Events, Axes]:
        """Where each clue is least and on either side of its zero, and the axes that move it."""
        clues, decisions = np.moveaxis(self._read(_clues, samples), -1, 0)
        clues = np.where(np.isfinite(clues), clues, np.nan)
        spread = np.fmax.reduce(clues) - np.fmin.reduce(clues)
        switches = np.flatnonzero(np.isfinite(decisions).any(axis=0))
        spread[switches] = 0  # so that many switches do not crowd out a spike
        steepest = np.union1d(np.argsort(-spread)[:_MOST_CLUES], switches[:_MOST_CLUES])
        spread[switches] = np.inf
        index = np.tile(steepest[spread[steepest] > _STEEP], 2)
        if not len(index):
            return samples[:0], samples[:0] > 0
        to_zero = np.arange(len(index)) < len(index) // 2
        usual = np.sort(decisions, axis=0)[len(samples) // 2, index]

        def distance(clue: np.ndarray, decision: np.ndarray) -> np.ndarray:
            """A margin counts as negative where its switch does not decide as usual."""
            signed = np.where(np.abs(decision - usual) > 0, -clue, clue)
            return np.nan_to_num(np.where(to_zero, np.abs(clue), signed), nan=np.inf)

        def downhill(events: Events, steps: Events) -> Events:
            offsets = np.eye(len(self.low))[:, None] * steps
            ends = np.stack([events + offsets, events - offsets])
            found = self._read(_own_clue, ends, np.broadcast_to(index, ends.shape[:-1]).ravel())
            ahead, behind = distance(*np.moveaxis(found, -1, 0))
            return np.sign(np.nan_to_num(behind - ahead)).T

        events = samples[distance(clues[:, index], decisions[:, index]).argmin(axis=0)]
        axes = downhill(events, np.full(events.shape, _DIFFERENCE)) != 0
        events, past = _descended(downhill, events), _PAST_A_ZERO * self._slant * axes
        return np.r_[events + past, (events - past)[to_zero]], np.r_[axes, axes[to_zero]]

    def _standing_out(
        self, events: Events, samples: Events, widest: float
    ) -> tuple[ByStride, ByStride]:
        """By what share of their size the data stand out, in space and in time."""
        size = np.abs(self._values(np.r_[samples, np.concatenate(events)])).max(axis=0)

        def height(direction: Events) -> ByStride:
            """In smooth data, the second difference at a point is about that of the next."""
            line = np.multiply.outer(np.outer(range(4), _STRIDES), direction + 0 * events)
            values = self._values(events + line) / np.where(size > 0, size, 1)
            own, beyond = np.abs(np.diff(values, 2, axis=0))
            return np.moveaxis((own - _ABRUPT * beyond).max(axis=-1), 0, -1).clip(0)

        time = np.arange(len(self.low)) == 0
        across, later = widest * self._slant * ~time, _WIDEST_PULSE * time
        spikes, pulses = (np.minimum(height(way), height(-way)) for way in (across, later))
        inward = (np.abs(events - 0.5) > 0.5 - _BESIDE) * np.sign(0.5 - events) * ~time
        if self.side == INSIDE and inward.any():
            spikes = np.maximum(spikes, height(widest * inward) * (widest * _STRIDES < _THIN_LAYER))
        regular = ~self._at_a_pole(events)[..., None]
        return regular * spikes, regular * pulses

    def _at_a_pole(self, events: Events) -> Bool[np.ndarray, "*points"]:
        """Whether a divisor vanishes there, as in sin(r) / r, which rounding turns to noise."""
        found = self._read(_clues, np.stack([events, events + _BESIDE * self._slant]))
        here, beside = np.where(np.isnan(found[..., 1]), found[..., 0], 0)
        return ((here < np.log(_BESIDE) / 2) & (beside > here + 1)).any(axis=-1)

    @property
    def _slant(self) -> Vector:
        """A direction that crosses any ridge that a user is likely to write."""
        direction = np.sqrt(np.pi + np.arange(len(self.low)))
        return direction / np.linalg.norm(direction[1:])

    def _values(self, events: Events) -> Float[np.ndarray, "*points quantities"]:
        return np.nan_to_num(self._read(_values, events), posinf=0, neginf=0)

    def _read(self, function: Callable[..., Array], events: Events, *more: Array) -> np.ndarray:
        """`function(data, events, *more)`, in chunks of one size."""
        rows = self._placed(events).reshape(-1, len(self.low)), *more
        compiled, starts = quick_to_compile(function), range(0, len(rows[0]), _CHUNK)
        chunks = ([padded(part[k : k + _CHUNK], _CHUNK) for part in rows] for k in starts)
        found = np.concatenate([compiled(self.data, *chunk) for chunk in chunks])[: len(rows[0])]
        return found.reshape(*events.shape[:-1], *found.shape[1:])

    def _placed(self, events: Events) -> Float[np.ndarray, "*points 1+dimension"]:
        rows = self.low + (self.high - self.low) * events.clip(0, 1).reshape(-1, len(self.low))
        if self.side != INSIDE:
            rows[:, 1:] = onto_side(self.domain, self.side, rows[:, 1:])[0]
        return rows.reshape(events.shape)


def _descended(downhill: Callable[[Events, Events], Events], events: Events) -> Events:
    """Riedmiller and Braun's Rprop. It goes by signs alone, so a clue's scale does not matter."""
    steps, before = np.full(events.shape, _FIRST_STEP), np.zeros(events.shape)
    for _ in range(_SEARCH_STEPS):
        signs = downhill(events, steps)
        events = (events + signs * steps).clip(0, 1)
        steps = np.minimum(steps * np.where(signs * before > 0, _LONGER, _SHORTER), 1)
        before = signs
    return events


def _crossings(seeds: Events, axes: Axes, random: np.random.Generator) -> Events:
    """Each seed, and then with its free axes taken from others.

    A clue that depends on some axes alone finds a ridge, and a product of such factors stands out
    only where they cross. Seeds of equal rank are tried first, as one formula tends to make them.
    """
    kinds, kind = np.unique(axes, axis=0, return_inverse=True)
    apart = ~(axes @ kinds.T) & kinds.any(axis=1)
    tries = _CROSSINGS if apart.any() else 1
    tried, rank = np.repeat(seeds[:, None], tries, axis=1), np.zeros(len(seeds), int)
    for k in range(len(kinds)):
        rank[kind == k] = np.arange(np.sum(kind == k))
    for k, own in enumerate(kinds):
        members = seeds[kind == k]
        choice = np.c_[rank % len(members), random.integers(len(members), size=(len(seeds), tries))]
        taken = apart[:, k, None, None] & own
        tried[:, 1:] = np.where(taken, members[choice[:, : tries - 1]], tried[:, 1:])
    return tried


def _watch(data: Callable[[Vector], PyTree], point: Vector) -> Watch:
    return Watch.of(jax.make_jaxpr(data)(point), [Varies.WITH_TIME])


def _inside(definition: Definition, event: Vector) -> Vector:
    """The initial values, and the right-hand side at rest and in another state."""
    t, x = event[0], event[1:]
    state = any_state(definition.fields, len(x))
    states = jax.tree.map(lambda part: jnp.stack([0 * part, part]), state)
    rhs = jax.vmap(partial(definition.rhs, t, x))(states)
    return jnp.concatenate([definition.initial(x), rhs]).ravel()


def _on_side(side: Side, event: Vector) -> Vector:
    return side.value(event[0], event[1:])


def _values(data: Partial, events: Array) -> Float[Array, "points quantities"]:
    return jax.vmap(data)(events)


def _clues(data: Partial, events: Array) -> Float[Array, "points clues 2"]:
    """The margins and the phases, each with its decision. A phase has NaN for that."""
    found = jax.vmap(lambda event: _watch(data, event).freely([event])[1])(events)
    decisions = jnp.hstack([found.decisions, jnp.full_like(found.phases, np.nan)])
    return jnp.stack([jnp.hstack([found.margins, found.phases]), decisions], axis=-1)


def _own_clue(data: Partial, events: Array, index: Array) -> Float[Array, "points 2"]:
    return _clues(data, events)[jnp.arange(len(events)), index]
