"""March on finer grids, until the estimate of space and time together meets the tolerance."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

from fpinn.equations.system import System
from fpinn.errors import Status
from fpinn.march.adaptive import Job, Run, run_adaptive
from fpinn.march.tolerance import Tolerance
from fpinn.pde.spectral import refinement
from fpinn.pde.spectral.elements import FINE, Elements
from fpinn.pde.spectral.plan import ROOM, SETTLING, Layout, Plan, padded
from fpinn.pde.spectral.task import NODES, Task, is_early
from fpinn.shapes import Array, ByWindow, PerWindow

MAX_WINDOWS = 2000
_MOST_MARCHES = 12
_PATIENCE = {1: 3, 2: 2}  # marches in a row that may fail to halve the error, by dimension
_AIM = 0.3  # of the tolerance
_WINDOW_SHARE = 0.1  # of its tolerance, that the controller lets a window use
_A_STEP = 100  # times the tolerance: such an error just after a singular point comes of a step
_NEAR_THE_STOP = 0.9  # of the time reached. Towards a blow-up, no grid would be fine enough.
_LOST = 1e-3  # a relative error from which on a march's failure may be that of its grid
_OUT_OF_REACH = 4  # times the tolerance, where u0 has a step that no edge can follow


@dataclass(frozen=True)
class Attempt:
    """One march on one grid. Its arrays have a row for each window."""

    plan: Plan
    system: System
    tolerance: Tolerance  # for each field
    run: Run

    @cached_property
    def error(self) -> ByWindow:
        return self._by_field(self.run.record.error)

    @cached_property
    def size(self) -> ByWindow:
        record = self.run.record
        return self._by_field(np.maximum(np.abs(record.u).max(axis=-1), np.abs(record.u_start)))

    @cached_property
    def early(self) -> PerWindow:
        return is_early(self.run.record, self.system)

    @cached_property
    def considered(self) -> PerWindow:
        window = self.run.record.window
        ends = np.cumsum(window.width)
        return (ends <= _NEAR_THE_STOP * window.width.sum()) | self.ended

    @property
    def counted(self) -> PerWindow:
        return self.considered & ~(self.early & (self.plan.settling > 0))

    @property
    def ended(self) -> bool:
        return self.run.status == Status.SOLVED

    @cached_property
    def allowed(self) -> Array:
        peak = self.size[self.counted].max(axis=0, initial=0)
        return (
            self.tolerance.rtol * np.maximum(peak, np.finfo(peak.dtype).tiny ** 0.5)
            + self.tolerance.atol
        )

    @cached_property
    def excesses(self) -> PerWindow:
        """The error over the tolerance."""
        return np.nan_to_num(self.error / self.allowed, nan=np.inf).max(axis=1)

    @property
    def excess(self) -> float:
        return self.excesses[self.counted].max(initial=0)

    @cached_property
    def snapshots(self) -> Float[Array, "windows snapshots *grid"]:
        """Each field in the middle and at the end of the counted windows, over its tolerance."""
        u = self.run.record.u[self.counted, :, NODES // 2 - 1 :: NODES // 2].swapaxes(1, 2)
        scaled = u.reshape(len(u), 2, len(self.allowed), -1) / self.allowed[:, None]
        return scaled.reshape(len(u), -1, *(FINE * own.units for own in self.plan.layout))

    @cached_property
    def tails(self) -> PerWindow:
        """What the coarser grid leaves out of them."""
        return np.array([_largest_tail(self.plan.layout, u) for u in self.snapshots])

    @property
    def tracked(self) -> PerWindow:
        """For the counted windows, whether the error is still followed, and not as large as u."""
        return (self.error <= self.size).all(axis=1)[self.counted]

    @property
    def succeeded(self) -> bool:
        return self.ended and self.excess <= 1

    @property
    def stopped_for_cause(self) -> bool:
        """Whether it failed on a grid that was good enough to be believed."""
        return not self.ended and self.excess <= max(1, _LOST / self.tolerance.rtol)

    def _by_field(self, values: ByWindow) -> ByWindow:
        fields = len(self.tolerance.atol)
        return values.reshape(len(values), fields, self.system.size // fields).max(axis=-1)


def search(task: Task, plan: Plan, report: Callable[[float, str], None]) -> Attempt:
    """The first attempt that meets the tolerance or shows why none can, or else the best."""
    attempts: list[Attempt] = []
    while True:
        attempt = _attempt(task, plan, report)
        if attempt.succeeded or attempt.stopped_for_cause:
            return attempt
        attempts.append(attempt)
        shortfalls = np.array([[each.excess, each.tails.max()] for each in attempts])
        earlier, recent = np.split(shortfalls, [-_PATIENCE[len(plan.layout)]])
        stalled = (recent.min(axis=0) > earlier.min(axis=0, initial=np.inf) / 2).all()
        out_of_reach = (
            not task.resolves_u0 and len(plan.layout) > 1 and attempt.excess > _OUT_OF_REACH
        )
        following = _next_plan(attempt)
        if stalled and not plan.settling and attempt.excesses[~attempt.early].max() <= 1:
            following, stalled = plan._replace(settling=SETTLING), False
        if following is None or stalled or out_of_reach or len(attempts) == _MOST_MARCHES:
            return min(attempts, key=lambda each: (each.excess, each.tails.max()))
        plan = following


def _attempt(task: Task, plan: Plan, report: Callable[[float, str], None]) -> Attempt:
    system = task.system(plan.layout)
    note = " x ".join(str(FINE * elements.units) for elements in plan.layout) + " points"
    job = Job(system, task.for_windows(plan, system), None, NODES, lambda part: report(part, note))
    return Attempt(plan, system, task.tolerance, run_adaptive(job, max_windows=MAX_WINDOWS))


def _next_plan(attempt: Attempt) -> Plan | None:
    """A finer grid and tighter windows, by as much as errors were seen to grow."""
    plan, fields = attempt.plan, len(attempt.allowed)
    early_excess = attempt.excesses[attempt.early & attempt.considered]
    first_to_fail = np.argmax(attempt.excesses > _A_STEP)
    if not plan.settling and (early_excess > _A_STEP).any() and attempt.early[first_to_fail]:
        return plan._replace(settling=SETTLING)

    u, sources = attempt.snapshots, np.maximum(attempt.tails, _WINDOW_SHARE * plan.tightening)
    growth = (attempt.excesses[attempt.counted] / np.maximum.accumulate(sources))[
        attempt.tracked
    ].max(initial=2)
    level = _AIM / growth
    tightening = min(plan.tightening, float(level) / _WINDOW_SHARE)
    present = [own.units for own in plan.layout]
    for slack in 1, 1 / _AIM, 10:
        wanted = tuple(
            _refined(own, u / (slack * level), axis) for axis, own in enumerate(plan.layout)
        )
        if layout := padded(wanted, fields, present):
            if [own.units for own in layout] != present:
                layout = padded(wanted, fields, present, ROOM) or layout
            return Plan(layout, plan.settling, tightening)
    return None if plan.settling else plan._replace(settling=SETTLING)


def _runs(elements: Elements, values: Array, axis: int) -> zip:
    """Each element with its rule and its lines. The axes of space are the last of `values`."""
    counts = [FINE * element.units for element in elements]
    return zip(
        *zip(*elements.rules(), strict=True),
        refinement.by_element(values, axis, counts),
        strict=True,
    )


def _largest_tail(layout: Layout, u: Array) -> float:
    runs = (_runs(elements, u, 1 + axis) for axis, elements in enumerate(layout))
    return sum(max(refinement.tail(*run) for run in own) for own in runs)


def _refined(elements: Elements, u: Array, axis: int) -> Elements:
    parts = (refinement.wanted(*run) for run in _runs(elements, u, 2 + axis))
    return Elements(element for part in parts for element in part)
