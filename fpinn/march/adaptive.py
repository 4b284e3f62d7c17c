"""The adaptive solve: march to the end, check the result, and try harder if need be."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from fpinn._jax.compiled import quick_to_compile
from fpinn.equations.system import System
from fpinn.errors import Status
from fpinn.march.controller import Controller
from fpinn.march.loop import RUNNING, State, march
from fpinn.march.memory import Memory, modes_for
from fpinn.march.newton import TrialSpace
from fpinn.march.record import Record
from fpinn.march.tolerance import Tolerance
from fpinn.march.window import make_rules
from fpinn.shapes import PerComponent

MAX_WINDOWS = 100_000
MAX_VALUES = 100_000_000  # nodal values kept, which bounds the windows of a large system
SMALL_SYSTEM = 16  # components; a window's cost grows as the cube of their number
_QUICK_GRID = 8000  # components with a structure. Each batch pays for mapping its memory anew.
# Windows between two reports of progress: in a small system, on a quick grid, and in any other.
_BATCHES = 64, 16, 4
_FIRST_KEPT, _MORE_KEPT = 32, 8  # windows of a delayed equation; each one kept slows every step
_NEGLIGIBLE = 1e-3  # a share of the span, or of a size, that is not worth another march
_CRAWL = 64, 1e-4  # so many batches of windows that cover so little of the time get nowhere
_SHORTER_START = 1e-18  # the factor on the first window, which takes its error below rounding
_SPARE_WINDOWS, _MORE_WINDOWS = 1000, 20  # for a tighter march; more would chase noise in rhs


class Run(NamedTuple):
    """The accepted windows of one march, with u for the user's components only."""

    record: Record
    status: Status
    valid: int  # how many windows meet the tolerance
    peak: PerComponent  # of every component, hidden ones too
    event_share: float
    u_start: PerComponent  # of the window at which it stopped

    @property
    def solved(self) -> bool:
        return self.status <= Status.EVENT and self.valid == self.record.window.size

    @property
    def stopped_for_cause(self) -> bool:
        """Whether it was valid until it stopped, as at a blow-up: tighter windows gain nothing."""
        widths = self.record.window.width
        invalid = widths[self.valid :].sum()
        return self.status > Status.EVENT and invalid <= _NEGLIGIBLE * widths.sum()

    @property
    def merit(self) -> tuple[bool, float]:
        """A key by which the run that meets its tolerance for longest is the largest."""
        return self.solved, self.record.window.width[: self.valid].sum()


class Job(NamedTuple):
    """What the marches of one solve share."""

    system: System
    tolerance: Tolerance
    space: TrialSpace | None
    nodes: int
    report: Callable[[float], None]


def most_windows(system: System, nodes: int) -> int:
    """So many can be kept."""
    return MAX_VALUES // (3 * system.size * nodes)


def run_adaptive(job: Job, panels: int = 1, max_windows: int | None = None) -> Run:
    """The first march that meets the tolerance, or else the one that got farthest."""
    system, runs = job.system, []
    controller, peak = Controller.aiming_at(job.tolerance, system, panels), np.zeros(system.size)
    most = min(max_windows or MAX_WINDOWS, most_windows(system, job.nodes))
    kept = _FIRST_KEPT
    while True:
        run = _run(job, controller, peak, most, kept)
        if run.status == Status.LAG_TOO_LONG:
            kept *= _MORE_KEPT
            continue
        runs.append(run)
        if run.solved or run.stopped_for_cause or run.status == RUNNING or controller.is_tightest:
            return max(runs, key=lambda run: run.merit)
        if controller.zero_share[system.initial[0] != 0].any():
            # Where small components grow, as ahead of a front, their own digits matter.
            exact = controller.zero_share * (system.initial[0] == 0)
            controller, runs = controller._replace(zero_share=exact), []
            continue
        controller, widths = controller.tightened(), run.record.window.width
        if len(runs) > 1 and len(widths):
            # The first window's error can be too small to reject and still grow, above order 1 too.
            least = np.finfo(widths.dtype).tiny ** 0.5 * np.ptp(system.t_span)
            controller = controller._replace(first_step=max(_SHORTER_START * widths[0], least))
        peak = _NEGLIGIBLE * run.peak * (system.initial[0] == 0)
        most = min(most, _SPARE_WINDOWS + _MORE_WINDOWS * len(widths))


def _run(job: Job, controller: Controller, peak: PerComponent, most: int, kept: int) -> Run:
    """One march, in batches of windows between which the host can look on."""
    system, tolerance, space, nodes, report = job
    modes, capacity = modes_for(system, nodes), _batch_size(system)
    compiled, (t0, t1) = quick_to_compile(march, "nodes", "capacity"), system.t_span
    state, status = State.at_start(system, Memory.empty(system, modes, nodes, kept), peak), RUNNING
    rules = make_rules(system, nodes, modes) if system.kernel.tabulates_in_numpy else None
    batches: list[Record] = []
    while status == RUNNING and len(batches) * capacity < most and not _crawling(batches):
        state, *outputs = compiled(
            system, space, controller, state, modes, nodes, capacity, None, rules
        )
        (record, count), status = jax.tree.map(np.asarray, outputs), Status(int(state.status))
        batches.append(jax.tree.map(np.copy, record.first(count)))
        report((np.asarray(state.window.origin) + np.asarray(state.window.start) - t0) / (t1 - t0))

    u_start = record.u_start[min(count, capacity - 1)]
    record = jax.tree.map(lambda *rows: np.concatenate(rows), *batches).showing(system)
    size = np.maximum(np.abs(record.u).max(axis=-1), np.abs(record.u_start))
    valid = len(size) if tolerance.local else tolerance.valid_windows(record.error, size)
    share = float(state.switching.event_share)
    return Run(record, status, valid, np.asarray(state.peak), share, u_start)


def _batch_size(system: System) -> int:
    small, quick, large = _BATCHES
    if system.size <= SMALL_SYSTEM:
        return small
    return quick if system.rhs.is_structured and system.size <= _QUICK_GRID else large


def _crawling(batches: list[Record]) -> bool:
    """Whether the march gets nowhere, as when rhs switches back and forth."""
    count, share = _CRAWL
    if len(batches) < count:
        return False
    covered = sum(batch.window.width.sum() for batch in batches[-count:])
    return covered < share * batches[-count].window.start[0]
