"""How far an orbit is followed, how closely, and what is left out at its start."""

import numpy as np
from numpy.typing import ArrayLike

from fpinn.checks import finite_array, whole_number
from fpinn.dynamics.sets import Sets
from fpinn.equations.problem import Problem
from fpinn.maps.iteration import MAX_LENGTH, require_order
from fpinn.march.tolerance import Tolerance
from fpinn.solvers.collocation import Collocation
from fpinn.solvers.method import checked_tolerance

LOOKAHEAD = 12  # further steps of a map, which show an escape that has only just begun
_LONGEST_TRANSIENT = 0.95  # of the orbit, so that enough samples are left


def checked_steps(sets: Sets, steps: int | None, usual: int, least: int) -> int:
    """The length of a map's orbit, and 0 for an equation."""
    if isinstance(sets.subject, Problem):
        if steps is not None:
            raise TypeError("steps is for maps. An equation is followed over its t_span.")
        return 0
    steps = usual if steps is None else steps
    whole_number(steps, "steps", least, MAX_LENGTH - LOOKAHEAD)
    require_order(sets.rows.get("order", sets.subject.order), "order", steps + LOOKAHEAD)
    return int(steps)


def transient_share(sets: Sets, steps: int, transient: float | None, usual: float) -> float:
    """The share of the orbit that `transient` covers."""
    if transient is None:
        return usual
    whole = np.ptp(sets.subject.t_span) if isinstance(sets.subject, Problem) else steps
    share = finite_array(transient, "transient") / whole
    if share.ndim or not 0 <= share <= _LONGEST_TRANSIENT:
        raise ValueError(
            f"transient must be from 0 to {_LONGEST_TRANSIENT * whole:g}, so that some of the "
            f"orbit is left, not {transient}. Lower it, or follow the orbit for longer."
        )
    return float(share)


def local_tolerance(problem: Problem, rtol: float, atol: ArrayLike) -> Tolerance:
    return checked_tolerance(problem, Collocation(), rtol, atol, "local")
