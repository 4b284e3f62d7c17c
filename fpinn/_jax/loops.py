"""Watching a `while_loop`, whose number of turns is not known.

A switch counts once for all turns, with a checksum of its decisions and the least of its margins.

An *iterate* is a carried value that each turn computes anew. Where the exit test reads one, the
loop may count turns, and then the test is a switch like any other. Or it may converge, and then
rounding decides its last turns. So each turn counts by how much it still changes the iterates.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from fpinn._jax.switches import Reading

_MULTIPLIER, _MODULUS = 8191, 2**24  # a prime, and the whole numbers that float32 holds
# A turn fades from view between these relative changes, which are powers of the precision.
_IN_VIEW, _OUT_OF_VIEW = 0.45, 0.55
_FADING = 100  # of a phase, which is more than the logarithms of a loop's margins differ by
_NOISE_IN_ULPS = 100
# Where one more turn would change less, rounding blurs the exit over too many times to end on it.
_SHARP_EXIT = 1e-3

Operand = TypeVar("Operand")  # a value, or what is known of it
Part = Callable[
    [Sequence[Array]], tuple[list[Array], Reading]
]  # the test or the body, deciding freely


class _Progress(NamedTuple):
    """How much the latest turn changes the iterates."""

    peaks: Array  # of each so far
    least_change: Array  # of any, relative to its own size
    change: Array

    def after(self, old: list[Array], new: list[Array]) -> Self:
        """They have converged once all are still beside their peaks, and one beside its own size.

        The first alone would hold of a value that is halved for ever. The second cannot be asked
        of all, as a carried error ends as noise.
        """
        sizes, steps = (
            jnp.stack([jnp.abs(x).max(initial=0).astype(self.peaks.dtype) for x in each])
            for each in (old, map(jnp.subtract, new, old))
        )
        peaks = jnp.fmax(self.peaks, jnp.where(jnp.isfinite(sizes), sizes, 0))
        least = jnp.nan_to_num(jnp.nanmin(steps / sizes), nan=1)
        return type(self)(peaks, least, jnp.fmax(jnp.nanmax(steps / peaks), least))

    def faded(self, phases: Array) -> Array:
        """Raised out of view as the iterates converge, without a jump that would be followed."""
        digits = jnp.log(self.change) / math.log(jnp.finfo(self.change.dtype).eps)
        share = jnp.maximum((digits - _IN_VIEW) / (_OUT_OF_VIEW - _IN_VIEW), 0)
        return jnp.where(share < 1, phases + _FADING * share, np.inf)

    def nearness(self, margins: Array, earlier: Array) -> Array:
        """Phases that fall as the margins near 0, until they near their own rounding."""
        noise = _NOISE_IN_ULPS * jnp.finfo(margins.dtype).eps / self.change * earlier
        return jnp.log(jnp.abs(margins) + jnp.nan_to_num(jnp.abs(noise), posinf=0))


class _Summary(NamedTuple):
    """The readings of the turns so far."""

    checksums: Array
    margins: Array
    phases: Array  # the lowest, the highest and the nearest to 0
    last: Reading

    @classmethod
    def before(cls, like: Reading, may_converge: bool) -> Self:
        last = jax.tree.map(jnp.zeros_like, like)
        count = like.phases.size + may_converge * like.margins.size
        phases = jnp.full((3, count), np.inf, like.phases.dtype)
        return cls(last.margins.astype(np.int32), last.margins + np.inf, phases, last)

    def after(self, reading: Reading, turn: Array, progress: _Progress | None) -> Self:
        # Only changes count, so that one more turn of an iteration is no switch of its body.
        changed = reading.decisions != self.last.decisions
        checksums = (self.checksums + turn) * _MULTIPLIER + reading.decisions.astype(np.int32)
        phases = reading.phases
        if progress:
            phases = jnp.append(phases, progress.nearness(reading.margins, self.last.margins))
        phases = jnp.stack([phases, -phases, jnp.abs(phases)])
        return type(self)(
            jnp.where(changed, checksums % _MODULUS, self.checksums),
            jnp.where(reading.margins < self.margins, reading.margins, self.margins),
            jnp.fmin(self.phases, progress.faded(phases) if progress else phases),
            reading,
        )


class _Turn(NamedTuple):
    """The body runs once more after the exit, which shows what another turn would change.

    Both outcomes are kept. A choice by `goes_on` could compute the test a second time, with other
    rounding, and then repeat a turn for ever.
    """

    goes_on: Array
    number: Array
    progress: _Progress | None
    of_test: _Summary
    tested: tuple[list[Array], _Summary]  # the carried values, and the body's readings up to them
    following: tuple[list[Array], _Summary]


def loop_parts(eqn: core.JaxprEqn, operands: list[Operand]) -> tuple[list[Operand], ...]:
    """The test's own operands, the body's own, and the carried ones."""
    for_test = eqn.params["cond_nconsts"]
    fixed = for_test + eqn.params["body_nconsts"]
    return operands[:for_test], operands[for_test:fixed], operands[fixed:]


def read_by_the_test(eqn: core.JaxprEqn) -> set[int]:
    """The places of the carried values on which the exit depends, in this turn or a later one."""
    test, body = (eqn.params[name].jaxpr for name in ("cond_jaxpr", "body_jaxpr"))

    def sources(jaxpr: core.Jaxpr, results: Sequence[object]) -> set[int]:
        needed = set(map(id, results))
        for step in reversed(jaxpr.eqns):
            if needed.intersection(map(id, step.outvars)):
                needed.update(map(id, step.invars))
        carried = jaxpr.invars[len(jaxpr.invars) - len(eqn.outvars) :]
        return {place for place, var in enumerate(carried) if id(var) in needed}

    places = sources(test, test.outvars)
    while more := sources(body, [body.outvars[place] for place in places]) - places:
        places |= more
    return places


def watched_loop(
    eqn: core.JaxprEqn, test: Part, body: Part, iterates: Sequence[int], *inputs: Array
) -> tuple[list[Array], Reading]:
    """The loop's results, and the switches of its test followed by those of its body.

    With `iterates`, the places of those that may converge, the margins are NaN where they have.
    The phases then show the switches of the turns that are still in view.
    """
    for_test, for_body, start = loop_parts(eqn, [*inputs])

    @jax.jit  # traced once, for its shapes and for the loop
    def read(carry: list[Array]) -> tuple[tuple[list[Array], Reading], ...]:
        return test([*for_test, *carry]), body([*for_body, *carry])

    def turn(state: _Turn) -> _Turn:
        carry, of_body, progress = *state.following, state.progress
        ((goes_on,), in_test), (following, in_body) = read(carry)
        if progress:
            pair = [[each[place] for place in iterates] for each in (carry, following)]
            progress = progress.after(*jax.lax.stop_gradient(pair))
        of_test = state.of_test.after(in_test, state.number, progress)
        one_more = following, of_body.after(in_body, state.number, progress)
        return _Turn(goes_on, state.number + 1, progress, of_test, state.following, one_more)

    one = jnp.ones((), float)
    progress = _Progress(jnp.zeros(len(iterates)), one, one) if iterates else None
    of_test, of_body = (
        _Summary.before(like, bool(iterates)) for _, like in jax.eval_shape(read, start)
    )
    first = _Turn(jnp.array(True), jnp.int32(0), progress, of_test, *[(start, of_body)] * 2)
    last = jax.lax.while_loop(lambda state: state.goes_on, turn, first)
    _, _, progress, of_test, (results, of_body), _ = last
    checksums, margins, phases = map(jnp.append, of_test[:3], of_body[:3])
    if progress:
        margins = jnp.where(progress.least_change > _SHARP_EXIT, margins, np.nan)
    decisions = checksums.astype(margins.dtype)
    return results, Reading(decisions, decisions, margins, phases)
