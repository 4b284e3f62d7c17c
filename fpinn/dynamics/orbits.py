"""The orbits of many sets at once, on all devices."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from fpinn._jax.compiled import quick_to_compile
from fpinn._jax.parallel import gather, row_by_row
from fpinn.dynamics.escape import Outcome
from fpinn.dynamics.sets import INDEX, Result, Row, Rows, Sets, own_numbers
from fpinn.dynamics.tangents import Tangents
from fpinn.equations.problem import Problem
from fpinn.equations.system import Definition, System
from fpinn.errors import Status
from fpinn.kernels import Caputo
from fpinn.march.adaptive import SMALL_SYSTEM
from fpinn.march.controller import Controller
from fpinn.march.loop import RUNNING, State, march
from fpinn.march.memory import Memory, modes_for
from fpinn.march.tolerance import Tolerance
from fpinn.operators.memory import SLOW, STRIDE, Modes
from fpinn.progress import progress
from fpinn.shapes import Array, Count, Flag, PerWindow

MAX_WINDOWS = 1_000_000
_PACE_WINDOWS = 1024  # over which to tell whether the rest of the span is within reach
_CAPACITY = 64  # windows between two looks of the host
_LEAST_WINDOWS = 64  # over the span, so that even an orbit at rest is sampled
_FIRST_KEPT = 32  # windows of a delayed equation, as in a solve
_NODES, _NODES_OF_A_LARGE_SYSTEM = 16, 10
_LOOSE_RTOL, _LOOSE_NODES = 1e-5, 12  # from that tolerance on, shorter windows are the quicker way
_LOOSE_SPACING = STRIDE / 3  # of the modes, which then give the kernel to 1e-9
_ROUGH_RTOL, _ROUGH_SPACING = 1e-4, STRIDE / 2  # and to about 1e-6
_SETS_ON_AN_ACCELERATOR = 8  # times the usual factor; a CPU gains nothing from marching in step

_WHY_IT_STOPPED = {
    Status.STALLED: "the right-hand side is singular",
    Status.NOT_FINITE: "the right-hand side or the kernel turns NaN or infinite",
    Status.STICKS: "it sticks to a switch",
    Status.TOO_MANY_WINDOWS: f"the span would take more than {MAX_WINDOWS:,} windows",
}


class Orbit(NamedTuple):
    """The windows of one march."""

    end: PerWindow  # of each
    width: PerWindow
    power: PerWindow
    size: PerWindow  # max |u|
    observed: Array  # one component at the nodes, or the log stretches of tangents
    status: int
    set_index: int

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        *arrays, statuses, indices = zip(*parts, strict=True)
        return cls._make([*map(np.concatenate, arrays), statuses[-1], indices[-1]])

    def of_set(self, index: int, count: int) -> "Orbit":
        """The first `count` windows of one orbit in a batch."""
        *arrays, status, set_index = jax.tree.map(lambda rows: rows[index], self)
        return Orbit._make([*(array[:count] for array in arrays), status, set_index])

    @property
    def outcome(self) -> Outcome:
        starts = (np.cumsum(self.width) - self.width) / self.width.sum()
        return Outcome.of(self.status, starts, self.size)


class Plan(NamedTuple):
    """What is compiled into the march."""

    rtol: float
    nodes: int
    tangents: int  # how many ride along
    kept: int = _FIRST_KEPT

    @classmethod
    def of(cls, system: System, rtol: float, tangents: int) -> Self:
        nodes = _LOOSE_NODES if rtol >= _LOOSE_RTOL and not tangents else _NODES
        return cls(
            rtol, nodes if system.size <= SMALL_SYSTEM else _NODES_OF_A_LARGE_SYSTEM, tangents
        )

    def modes(self, system: System) -> Modes:
        """A loose tolerance needs fewer modes to cover the same lags."""
        modes = modes_for(system, self.nodes)
        if self.nodes != _LOOSE_NODES or not isinstance(system.kernel, Caputo):
            return modes
        spacing = _ROUGH_SPACING if self.rtol >= _ROUGH_RTOL else _LOOSE_SPACING
        return Modes(SLOW + int((modes.count - SLOW) * modes.spacing / spacing), spacing)


class _Shared(NamedTuple):
    """What all sets have in common, and is not compiled in."""

    definition: Definition
    atol: np.ndarray
    component: Count


def why_it_stopped(status: int) -> str:
    return _WHY_IT_STOPPED[Status(int(status))]


def follow(
    sets: Sets,
    tolerance: Tolerance,
    summary: Callable[[Orbit], Result],
    component: int = 0,
    tangents: int = 0,
) -> Result:
    """March each set of an equation under local error control, and stack what `summary` keeps."""
    problem = sets.subject
    assert isinstance(problem, Problem)
    plan = Plan.of(problem.system, tolerance.rtol, tangents)
    shared = _Shared(problem.definition, tolerance.atol, np.int32(component))

    def summaries(rows: Rows) -> Result:
        with progress("Following the orbit", 1.0, shown=sets.size == 1) as report:
            orbits = _march(plan, shared, rows, report)
        return jax.tree.map(lambda *each: np.stack(each), *map(summary, orbits))

    chunk = 1 if jax.default_backend() == "cpu" else _SETS_ON_AN_ACCELERATOR
    return sets.mapped(summaries, chunk, "Following orbits")


def _march(plan: Plan, shared: _Shared, rows: Rows, report: Callable[[float], None]) -> list[Orbit]:
    state = quick_to_compile(_start_all, "plan")(plan, shared.definition, rows)
    count, (first, last) = len(rows[INDEX]), shared.definition.t_span
    batches: list[list[Orbit]] = [[] for _ in range(count)]
    active, advance = np.ones(count, bool), quick_to_compile(_advance_all, "plan")
    while active.any():
        state, *outputs = advance(plan, shared, rows, state, active.copy())
        windows, accepted = gather(outputs)
        if (windows.status == Status.LAG_TOO_LONG).any():
            return _march(plan._replace(kept=4 * plan.kept), shared, rows, report)
        for index in np.flatnonzero(active):
            batches[index].append(windows.of_set(index, accepted[index]))
            active[index] = windows.status[index] == RUNNING and _in_reach(batches[index], last)
        report((windows.end.max() - first) / (last - first))
    return [*map(Orbit.joined, batches)]


def _in_reach(batches: list[Orbit], last: float) -> bool:
    """Whether the march will end within `MAX_WINDOWS` at its recent pace."""
    recent = _PACE_WINDOWS // _CAPACITY
    if len(batches) < recent:
        return True
    pace = sum(batch.width.sum() for batch in batches[-recent:]) / _PACE_WINDOWS
    return last - batches[-1].end[-1] < pace * (MAX_WINDOWS - len(batches) * _CAPACITY)


def _start_all(plan: Plan, definition: Definition, rows: Rows) -> State:
    def start(definition: Definition, row: Row) -> State:
        system = definition.system(own_numbers(row))
        memory = Memory.empty(system, plan.modes(system), plan.nodes, plan.kept)
        state = State.at_start(system, memory, 0 * system.order)
        if plan.tangents:
            rider = Tangents.at_start(system, memory, plan.tangents, _CAPACITY)
            state = state._replace(rider=rider)
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)

    return row_by_row(start, definition, rows)


def _advance_all(
    plan: Plan, shared: _Shared, rows: Rows, states: State, active: Flag
) -> tuple[State, Orbit, Count]:
    return row_by_row(partial(_advance, plan), shared, rows, states, active)


def _advance(
    plan: Plan, shared: _Shared, row: Row, state: State, active: Flag
) -> tuple[State, Orbit, Count]:
    definition, atol, component = shared
    system = definition.system(own_numbers(row))
    controller = Controller.aiming_at(
        Tolerance(plan.rtol, atol, local=True), system, _LEAST_WINDOWS
    )
    state = state._replace(status=jnp.where(active, state.status, np.int32(Status.SOLVED)))
    modes = plan.modes(system)
    state, record, count = march(system, None, controller, state, modes, plan.nodes, _CAPACITY)

    (origin, _, start, width), u = record.window, record.u[:, : system.rhs.width]
    observed = state.rider.log if isinstance(state.rider, Tangents) else u[:, component]
    end, size = origin + (start + width), jnp.abs(u).max(axis=(1, 2))
    return state, Orbit(end, width, record.power, size, observed, state.status, row[INDEX]), count
