"""The `SolveError` of a march that failed, which says where, why and what next."""

from typing import Any, Protocol

import numpy as np

from fpinn._jax.compiled import bounded_jit
from fpinn.equations.system import System
from fpinn.errors import KernelError, SolveError, Status
from fpinn.march.adaptive import Run, most_windows
from fpinn.march.memory import modes_for
from fpinn.march.window import make_rules

_NEAR_OVERFLOW = 0.95  # as a power of the largest float
# Towards a blow-up, windows shrink from one share of the time to the other, and u keeps growing.
_LONG_WINDOW, _VANISHING_WINDOW, _GROWN = 1e-3, 1e-6, 1.5


class Posed(Protocol):
    """A problem, or a PDE on its grid."""

    @property
    def system(self) -> System: ...


def failure(problem: Posed, part: Any, reason: str) -> SolveError:
    """The error for a solve whose valid part is `part`."""
    time = float(problem.system.t_span[0]) if part is None else part.t_span[1]
    extent = (
        "No part of the span meets the tolerance."
        if part is None
        else f"The tolerance is met only up to t = {time:.12g}."
    )
    if fault := problem.system.kernel.fault(lambda: _tables(problem.system), problem.system.t_span):
        return KernelError(fault, time, part)
    return SolveError(f"{extent} {reason}", time, part, reason)


@bounded_jit
def _tables(system: System) -> Any:
    return make_rules(system, 4, modes_for(system, 4)).tables


def reason(problem: Posed, run: Run) -> str:
    u, f = run.record.u, run.record.f
    stop = run.record.pieces().end(-1) if len(u) else float(problem.system.t_span[0])
    if run.status == Status.TOO_MANY_WINDOWS and run.stopped_for_cause:
        if len(u) >= most_windows(problem.system, u.shape[-1]):
            return (
                f"It took {len(u):,} windows to reach t = {stop:.9g}, and there is no room for "
                f"more with {problem.system.size:,} components. Use a coarser grid, shorten "
                "t_span, loosen rtol, or give atol so that tiny values need no digits of their own."
            )
        return (
            f"It took {len(u):,} windows to reach t = {stop:.9g}, and the end is out of reach. "
            "Shorten t_span, loosen rtol, or smooth a right-hand side that keeps switching."
        )
    if run.status == Status.STICKS and run.stopped_for_cause:
        return (
            f"The solution sticks to a switch from t = {stop:.9g}: the right-hand side pushes it "
            "back from either side. Below order 1, any jump that opposes a crossing does so. "
            "Smooth the switch, with jax.nn.sigmoid say, or stop there with event=."
        )
    if run.status > Status.EVENT and len(u):
        size = np.abs(u[-1]).max()
        if max(size, np.abs(f[-1]).max()) > np.finfo(u.dtype).max ** _NEAR_OVERFLOW:
            return f"The solution overflows near t = {stop:.6g}. Shorten t_span, or rescale u."
        if _blows_up(run, stop - float(problem.system.t_span[0])):
            return (
                f"The solution blows up near t = {stop:.6g}, where |u| has reached {size:.2g}. "
                "End t_span before that, or change the parameters."
            )
    if run.status == Status.NOT_FINITE and np.isnan(run.u_start).any():
        return (
            f"{problem.system.kernel} makes u jump at t = {stop:.9g}, and no solution continues "
            "from the value before: the right-hand side is too steep. Raise the order, or use "
            "a singular kernel."
        )
    if run.status == Status.NOT_FINITE:
        return (
            f"The right-hand side turns NaN or infinite near t = {stop:.9g}. Look there for a "
            "root or logarithm of a negative number, or a division by 0."
        )
    if run.status == Status.STALLED:
        return (
            f"The right-hand side is singular near t = {stop:.15g}, or jumps inside a while loop "
            "or a callback. List the time of such a jump in breaks=[...]; otherwise smooth the "
            "right-hand side or loosen rtol."
        )
    return (
        "Beyond it, errors grow past the tolerance even with every window at full precision: the "
        "equation is unstable or chaotic, or rounding swamps a component or the time. Shorten "
        "t_span, start it near 0, loosen rtol, or give atol for a component that stays near 0. "
        'To follow an attractor with each window checked, give error_control="local".'
    )


def _blows_up(run: Run, elapsed: float) -> bool:
    """Whether the windows have shrunk to nothing while u and its derivative kept growing."""
    u, width = run.record.u, run.record.window.width
    long_windows = np.flatnonzero(width > _LONG_WINDOW * elapsed)
    if not long_windows.size or width[-1] > _VANISHING_WINDOW * elapsed:
        return False
    earlier = long_windows[-1]
    grew = np.abs(u[-1]).max(axis=-1) > _GROWN * np.abs(u[earlier]).max(axis=-1)
    tail = np.abs(run.record.f[earlier:]).max(axis=(1, 2))
    late = tail[len(tail) // 2 :]
    steadily = np.all(late >= 0.5 * np.maximum.accumulate(late))  # unlike a train of spikes
    return bool(grew.any() and steadily and tail[-1] > _GROWN * late[0] > _GROWN**2 * tail[0])
