"""Lyapunov exponents, with the whole memory."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from fpinn._jax.compiled import quick_to_compile
from fpinn._jax.parallel import row_by_row
from fpinn.checks import require_float64, whole_number
from fpinn.dynamics.escape import Outcome
from fpinn.dynamics.map_tangents import log_stretches
from fpinn.dynamics.orbits import Orbit, follow, why_it_stopped
from fpinn.dynamics.rates import Memories, Rates
from fpinn.dynamics.sets import Row, Rows, Sets, recurrence_at, rows_per_chunk
from fpinn.dynamics.span import checked_steps, local_tolerance, transient_share
from fpinn.dynamics.tangents import follows_jumps, has_memory, initial_values
from fpinn.dynamics.volumes import is_whole
from fpinn.equations.problem import Problem
from fpinn.errors import SolveError, Status
from fpinn.io.storage import PathLike
from fpinn.kernels import Laplace, Tempered
from fpinn.maps.map import Map, Recurrence
from fpinn.shapes import Array, Vector

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_COUNT = 500
_STEPS, _STEPS_IN_A_BATCH = 100_000, 10_000  # which give an exponent to about 0.3% and 1%
_STEPS_OF_A_LARGE_MAP, _LEAST_STEPS = 1000, 50
_USUAL_WORK, _MOST_WORK = 1e10, 2e13  # products: seconds, and hours
_MODES, _WORK_OF_AN_ORBIT = 80, 20  # about, for each component
_MOST_VALUES = 2e8  # of an orbit, which is held whole
_USUAL_COUNT = 16  # of a map with a long delay
_TRANSIENT = 0.2  # of the orbit
_SAMPLES = 1025  # of the log stretches, at even times
_STEADY = 1e-3  # the relative error of an exponent that an overflow leaves no doubt about
_VALUES_IN_CHUNK = 2**21


@dataclass(frozen=True, repr=False)
class Lyapunov:
    """Lyapunov exponents, per unit of time or per step. A batch adds a first axis to each array.

    Attributes:
        exponents: Largest first. One is -inf if a map collapses that direction altogether.
        stderr: Their standard errors, from the scatter between parts of the orbit, and from how
            far a rate that has not settled may still move.
        algebraic: Whether a decay or growth is no faster than a power of t over this span. Its
            exponent would tend to 0, or to minus the tempering, and `stderr` covers the distance.
        escaped: Whether the orbit leaves for infinity.
    """

    exponents: np.ndarray
    stderr: np.ndarray
    algebraic: np.ndarray
    escaped: Any
    _sets: Sets = field(repr=False)
    _course: tuple[np.ndarray, np.ndarray] = field(repr=False)

    def plot(self, path: PathLike | None = None, *, ax: Axes | None = None) -> Figure:
        """Plot the estimates against the length of the orbit, or a batch against its values."""
        from fpinn.plots.dynamics import plot_convergence, plot_exponents

        if self._sets.rows:
            name, values = self._sets.name, self._sets.values
            return plot_exponents(name, values, self.exponents, self.stderr, self.escaped, path, ax)
        clock = "n" if isinstance(self._sets.subject, Map) else "t"
        return plot_convergence(clock, *self._course, self.exponents, self.stderr, path, ax)

    def __repr__(self) -> str:
        if self._sets.rows:
            largest = np.array2string(self.exponents[:, 0], precision=4, threshold=20)
            return (
                f"Lyapunov({self._sets.size} sets, largest {largest}, {self.escaped.sum()} escape)"
            )
        entries = [
            f"{exponent:.5g} ± {error:.2g}" + " (algebraic)" * bool(algebraic)
            for exponent, error, algebraic in zip(
                self.exponents, self.stderr, self.algebraic, strict=True
            )
        ]
        return f"Lyapunov({', '.join(entries + ['the orbit escapes'] * self.escaped)})"


class _Stretches(NamedTuple):
    """The log stretches since the start, at even times up to where the orbit got."""

    t: Vector
    logs: Float[Array, "samples tangents"]
    outcome: Outcome


def lyapunov(
    system: Problem | Map,
    /,
    *,
    count: int | None = None,
    steps: int | None = None,
    transient: float | None = None,
    rtol: float = 1e-6,
    atol: ArrayLike = 0.0,
    **values: Any,
) -> Lyapunov:
    """The rates at which nearby orbits separate, with the memory of each kept whole.

    Args:
        system: An equation, which is followed over its `t_span`, or a map.
        count: How many of the largest to find. The default is one for each initial value. A
            delayed equation has as many as are asked for.
        steps: The length of a map's orbit: by default 100,000, and 10,000 in a batch. A large
            map gets fewer, down to 1,000.
        transient: The time, or the steps, to leave out at the start. The default is a fifth.
        rtol: The tolerance of each window of an equation.
        atol: As for `solve`.
        **values: Numbers to change, as for `sweep`. Arrays make a batch, in which a set without
            an answer is NaN and a `SweepWarning` says why.

    Raises:
        SolveError: The orbit escapes, or cannot be followed.
    """
    require_float64("lyapunov")
    sets = Sets.of(system, values)
    count = _checked_count(sets, count)
    steps = _checked_steps(sets, steps, count)
    share = transient_share(sets, steps, transient, _TRANSIENT)
    if isinstance(sets.subject, Map):
        recurrence, size = sets.subject.recurrence, max(count, np.size(sets.subject.u0))
        chunk = rows_per_chunk(_VALUES_IN_CHUNK / steps / size)
        iterated = partial(quick_to_compile(_of_maps, "steps", "count"), steps, count, recurrence)
        found = sets.mapped(iterated, chunk, "Iterating")
    else:
        summary = partial(_of_orbit, sets.subject.t_span[0], count)
        found = follow(sets, local_tolerance(sets.subject, rtol, atol), summary, tangents=count)

    return _spectrum(sets, found, share)


def _spectrum(sets: Sets, found: _Stretches, transient: float) -> Lyapunov:
    status, escaped = found.outcome.status, found.outcome.escaped
    first = int(transient * (_SAMPLES - 1))
    t, logs = found.t[:, first:], found.logs[:, first:]
    rates = Rates.of(t - found.t[:, :1], logs, _memories(sets))
    # Steady growth that ends in an overflow has shown its rate. Any other end has not.
    steady = escaped & (rates.scatter[:, 0] < _STEADY * rates.exponents[:, 0])
    stopped = (status != Status.SOLVED) & ~steady
    if stopped[0] and not sets.rows:
        raise _failure(sets, found)
    swamped = np.logical_or.accumulate(np.isnan(rates.exponents), axis=1) & ~stopped[:, None]
    sets.warn(stopped & escaped, "The orbit escapes, so its exponents are NaN.", depth=2)
    failed = "The orbit cannot be followed. Give one set alone to learn why."
    sets.warn(stopped & ~escaped, failed, depth=2)
    sets.warn(swamped.any(axis=1), _why_swamped(sets), depth=2)

    unknown = swamped | stopped[:, None]
    exponents, stderr = np.where(unknown, np.nan, (rates.exponents, rates.stderr))
    rank = np.argsort(-exponents, axis=1, kind="stable")
    exponents, stderr, algebraic = (
        sets.shaped(np.take_along_axis(each, rank, axis=1))
        for each in (exponents, stderr, rates.algebraic & ~unknown)
    )
    course = t[0], logs[0][:, rank[0]]
    return Lyapunov(exponents, stderr, algebraic, sets.shaped(escaped), sets, course)


def _checked_count(sets: Sets, count: int | None) -> int:
    subject = sets.subject
    if isinstance(subject, Map):
        size = np.size(subject.u0)
        most = size * (1 + max(subject.delays, default=0))
        usual = min(most, max(size, _USUAL_COUNT))
    else:
        lowest = {name: rows.min(axis=0) for name, rows in sets.rows.items()}
        usual = int(initial_values(subject.definition.system(lowest)).sum())
        most = usual if subject.delays is None else MAX_COUNT
    count = usual if count is None else count
    whole_number(count, "count", 1, min(most, MAX_COUNT))
    return int(count)


def _checked_steps(sets: Sets, steps: int | None, count: int) -> int:
    if not isinstance(sets.subject, Map):
        return checked_steps(sets, steps, 0, 0)
    size, delays = np.size(sets.subject.u0), sets.subject.delays
    work = (count**2 + _WORK_OF_AN_ORBIT) * size * (_MODES + max(delays, default=0))  # in a step
    usual = _STEPS_IN_A_BATCH if sets.rows else _STEPS
    usual = int(np.clip(_USUAL_WORK // work, _STEPS_OF_A_LARGE_MAP, usual))
    steps = checked_steps(sets, steps, usual, _LEAST_STEPS)
    if steps * work > _MOST_WORK or steps * size * (1 + len(delays)) > _MOST_VALUES:
        raise ValueError(
            f"{count} exponents of {size} components over {steps:,} steps are too much for one "
            "call. Lower count= or steps=."
        )
    return steps


def _of_orbit(t0: float, count: int, orbit: Orbit) -> _Stretches:
    ends = np.r_[t0, orbit.end]
    t = np.linspace(t0, ends[-1], _SAMPLES)
    totals = np.cumsum(np.r_[np.zeros((1, count)), orbit.observed], axis=0)
    logs = np.stack([np.interp(t, ends, column) for column in totals.T], axis=1)
    logs = np.where(np.isfinite(totals[-1]), logs, totals[-1])
    return _Stretches(t, logs, orbit.outcome)


def _of_maps(steps: int, count: int, recurrence: Recurrence, rows: Rows) -> _Stretches:
    def of_map(recurrence: Recurrence, row: Row) -> _Stretches:
        recurrence = recurrence_at(recurrence, row)
        values = recurrence.trajectory(steps)
        outcome, reached = Outcome.of_map(values)
        totals = jnp.cumsum(log_stretches(recurrence, values, count), axis=0)
        n = jnp.round(np.linspace(0, 1, _SAMPLES) * (reached - 1))
        return _Stretches(n, totals[n.astype(int)], outcome)

    return row_by_row(of_map, recurrence, rows)


def _memories(sets: Sets) -> Memories:
    subject, limit = sets.subject, np.zeros((sets.size, 1))
    if isinstance(subject, Map):
        orders = sets.rows.get("order", np.ravel(subject.order)[None])
        remembers = ~is_whole(orders.reshape(len(orders), -1))
        return Memories(remembers.all(axis=1), remembers.any(axis=1), limit)
    systems = [subject.definition.system(sets.row(index)) for index in range(sets.size)]
    always, ever = (np.array([f(has_memory(each)) for each in systems]) for f in (all, any))
    if isinstance(subject.kernel, Tempered):
        limit -= [[each.kernel.numbers["tempering"]] for each in systems]
    return Memories(always & (not isinstance(subject.kernel, Laplace)), ever, limit)


def _failure(sets: Sets, found: _Stretches) -> SolveError:
    is_map, time = isinstance(sets.subject, Map), float(found.t[0, -1])
    where = f"n = {time:.0f}" if is_map else f"t = {time:.6g}"
    status = found.outcome.status[0]
    if found.outcome.escaped[0]:
        reason = "It escapes to infinity. Start it elsewhere, or change the parameters."
    elif is_map:
        reason = "The step turns NaN there. Look for a root or logarithm of a negative number."
    elif status == Status.TOO_MANY_WINDOWS:
        reason = (
            f"At that pace {why_it_stopped(status)}. Shorten t_span or, if the equation "
            "is stiff, ask for fewer exponents with count=."
        )
    else:
        reason = f"There {why_it_stopped(status)}. fpinn.solve tells more."
    return SolveError(
        f"The orbit has no exponents, as it ends near {where}. {reason}", time, None, reason
    )


def _why_swamped(sets: Sets) -> str:
    message = (
        "Some exponents are NaN, as rounding swamps their tangents: these decay exponentially "
        "beside a memory, or the components differ vastly in size. Shorten the orbit, rescale "
        "the components, or ask for fewer with count=."
    )
    system = getattr(sets.subject, "system", None)
    if system is not None and system.rhs.watch.of_state.any() and not follows_jumps(system):
        message += " Or the right-hand side jumps, which needs the Caputo or the tempered kernel."
    return message
