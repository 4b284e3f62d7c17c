"""The `SolveError` of a PDE, which says where, why and what next."""

from typing import Any

import numpy as np

from fpinn._jax.compiled import bounded_jit
from fpinn.equations.system import System
from fpinn.errors import SolveError
from fpinn.march.estimate import SAFETY
from fpinn.pde import backward
from fpinn.pde.spectral.grid import product
from fpinn.pde.spectral.search import Attempt
from fpinn.pde.spectral.solution import GridSolution
from fpinn.pde.spectral.task import Task
from fpinn.shapes import Array, AtNodes, PerPoint
from fpinn.solvers.verdict import failure, reason

_LOOSEST_ADVICE = 0.1  # as an rtol


def failure_of(task: Task, attempt: Attempt) -> SolveError:
    """The error for the best of the attempts."""
    record, part = attempt.run.record, _valid_part(task, attempt)
    if record.window.size:
        end = np.array([record.pieces().end(-1)])
        require_forward(attempt.system, end, record.u[-1, :, -1:], part)
    if attempt.stopped_for_cause and attempt.plan.settling and not attempt.counted.any():
        return failure(
            attempt,
            part,
            f"{reason(attempt, attempt.run)} That is just after a step in the data, where no grid "
            "is right. If the right-hand side is nonlinear in u.grad, smooth the step.",
        )
    if attempt.stopped_for_cause:
        return failure(attempt, part, reason(attempt, attempt.run))

    points = product([elements.points() for elements in attempt.plan.layout])
    first_miss = np.argmax(attempt.counted & (attempt.excesses > 1))
    x = np.round(points[record.error[first_miss].argmax() % len(points)].squeeze(), 6)
    # The estimate of a lost solution is as large as u. Its last terms tell more.
    excess = attempt.excess if attempt.tracked.all() else SAFETY * attempt.tails.max()
    relative = max(excess, 2) * task.tolerance.rtol
    if not task.resolves_u0:
        cause = (
            "u0 has steps that the grid's edges cannot follow. Smooth them, with jnp.tanh say. "
            "A round spot can be posed in its radius, on an Interval."
        )
    elif attempt.plan.settling and first_miss == np.argmax(attempt.counted):
        cause = "The layers that the data's steps leave are too thin or too many. Smooth the steps."
    else:
        cause = "The solution has a shock there, or errors grow fast. Try a shorter t_span."
    if (reachable := 10 ** np.ceil(np.log10(2 * relative))) <= _LOOSEST_ADVICE:
        cause += f" Or ask for less, with rtol={reachable:.0e}."
    found = f"The best grid is off by {relative:.0e} of u or more, at first near x = {x}."
    return failure(attempt, part, f"{found} {cause}")


def require_forward(system: System, t: PerPoint, u: AtNodes, part: Any = None) -> None:
    """Refuse an equation that diffuses backwards at this state."""
    backward.require_forward(_diffusivity(system, t, u), t[0], system.t_span[0], part)


@bounded_jit
def _diffusivity(system: Any, t: PerPoint, u: AtNodes) -> Array:
    return system.rhs.linearised(t, u, u[:, 0])[1].diffusivity()


def _valid_part(task: Task, attempt: Attempt) -> GridSolution | None:
    excused, record = attempt.early & (attempt.plan.settling > 0), attempt.run.record
    count = task.tolerance.valid_windows(np.where(excused[:, None], 0, attempt.error), attempt.size)
    if excused[:count].all():
        return None
    end = record.pieces().end(count - 1)
    return task.solution(attempt.plan, attempt.system, record.first(count), excused[:count], end)
