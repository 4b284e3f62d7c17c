"""What `Neural` and `Collocation` share: the adaptive march, turned into a `Solution`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fpinn._jax.arrays import array_module, is_traced, padded_size
from fpinn.checks import whole_number
from fpinn.equations.problem import Problem
from fpinn.equations.system import MAX_DENSE
from fpinn.errors import Status
from fpinn.kernels import Caputo
from fpinn.march.adaptive import MAX_WINDOWS, SMALL_SYSTEM, Job, most_windows, run_adaptive
from fpinn.march.newton import TrialSpace
from fpinn.march.record import Record
from fpinn.march.tolerance import Tolerance
from fpinn.march.traced import Settings, run_traced
from fpinn.progress import progress
from fpinn.solution import Solution
from fpinn.solvers.verdict import failure, reason

# A traced solve sets its memory aside beforehand.
_TRACED_WINDOWS, _TRACED_WINDOWS_WITH_SEGMENTS = 512, 2048
_WINDOWS_PER_STOP = 16


class Marching(NamedTuple):
    """How a method marches. `weights` gives a network's weights from its windows."""

    name: str
    nodes: int
    max_windows: int | None
    panels: int = 1
    space: TrialSpace | None = None
    weights: Callable[[Record], Mapping[str, Any]] = lambda record: {}

    def solve(self, problem: Problem, tolerance: Tolerance) -> Solution:
        if is_traced(problem.system):
            return self._solve_traced(problem, tolerance)
        # Known values can be solved for at once, even while an enclosing function is being traced.
        with jax.core.eval_context(), progress("Solving", 1.0) as report:
            job = Job(problem.system, tolerance, self.space, self.nodes, report)
            run = run_adaptive(job, self.panels, self.max_windows)
            if not (run.solved or run.stopped_for_cause) and (chain := _as_chain(problem)):
                again = run_adaptive(
                    job._replace(system=chain.system), self.panels, self.max_windows
                )
                run = max(run, again, key=lambda run: run.merit)
        valid = run.record.first(run.valid)
        if not run.solved:
            part = _with_trust(self.solution(problem, valid), valid, tolerance)
            raise failure(problem, part, reason(problem, run))
        if run.status == Status.SOLVED:
            return _with_trust(self.solution(problem, valid, problem.t_span[1]), valid, tolerance)
        end = valid.pieces().end(-1, run.event_share)
        solution = _with_trust(self.solution(problem, valid, end), valid, tolerance)
        return replace(solution, status=run.status, event_time=end)

    def settings(self, problem: Problem, tolerance: Tolerance) -> Settings:
        """Those of a traced solve."""
        system = problem.system
        windows = _TRACED_WINDOWS if system.smooth else _TRACED_WINDOWS_WITH_SEGMENTS
        stops = len(system.breaks) + (len(system.impulses[0]) if system.impulses else 0)
        windows = max(windows, 2 * self.panels, _WINDOWS_PER_STOP * stops)
        if system.size > MAX_DENSE:
            windows = min(windows, most_windows(system, self.nodes) // 2)  # as it is padded
        capacity = padded_size(self.max_windows or windows, 16)
        return Settings(tolerance.rtol, self.nodes, self.panels, capacity, tolerance.local)

    def solution(self, problem: Problem, record: Record, end: Any = None) -> Any:
        """The solution on the windows of `record`, or None if there are none."""
        if not record.window.size:
            return None
        pieces, losses, u0 = record.pieces(), record.losses, problem.u0
        if (impulses := problem.system.impulses) is not None:
            at_t0 = impulses.at(problem.system.t_span[0])
            u0 = u0 + problem.system.shown(at_t0[None]).reshape(u0.shape)
        if is_traced(losses):
            history = jnp.where(losses > 0, losses, np.nan).ravel()
        else:
            history = losses[losses >= 0]
        return Solution(
            pieces,
            t_span=(problem.t_span[0], pieces.end(-1) if end is None else end),
            u0=u0,
            order=problem.order,
            component_error=record.error.max(axis=0).reshape(u0.shape),
            history=history,
            method=self.name,
            weights=self.weights(record),
            kernel=type(problem.kernel).__name__,
            jump=record.u_start[0].reshape(u0.shape)[()] - u0,
        )

    def _solve_traced(self, problem: Problem, tolerance: Tolerance) -> Solution:
        marched = run_traced(
            problem.system, self.space, tolerance.atol, self.settings(problem, tolerance)
        )
        status, has_event = marched.status, problem.system.rhs.event is not None
        record = marched.record.showing(problem.system).nan_unless(status <= Status.EVENT)
        end = jnp.where(status == Status.EVENT, marched.end, problem.t_span[1])
        # A product, so that the derivative of a time that does not exist is NaN too.
        event_time = (
            marched.end * jnp.where(status == Status.EVENT, 1, np.nan) if has_event else None
        )
        return replace(
            _with_trust(self.solution(problem, record, end), record, tolerance),
            status=status,
            event_time=event_time,
            reached=marched.end,
        )


def _with_trust(solution: Any, record: Record, tolerance: Tolerance) -> Any:
    """`solution`, if there is one, with the time up to which its values meet a local tolerance."""
    if solution is None or not tolerance.local:
        return solution
    xp, (first, last) = array_module(record.u), solution.t_span
    time = xp.where(record.meets(tolerance), last, record.trusted_until(tolerance, first))
    return replace(solution, drifts_after=xp.minimum(time, last))


def check_max_windows(max_windows: int | None) -> None:
    if max_windows is not None:
        whole_number(max_windows, "max_windows", 1, MAX_WINDOWS)


def _as_chain(problem: Problem) -> Problem | None:
    """An order above 1 split into orders up to 1, which lose fewer digits over a long span."""
    orders, system = np.unique(problem.system.order), problem.system
    plain = isinstance(problem.kernel, Caputo) and not (
        system.rhs.chain or system.rhs.event or system.marches_alone
    )
    if not plain or len(orders) > 1 or orders[0] <= 1 or system.size > SMALL_SYSTEM:
        return None
    start = problem.u0, problem.t_span, None, problem.derivatives0, problem.breaks
    return Problem.multi_term([1], orders, problem.evaluate, *start)
