"""The one entry to every method."""

import warnings
from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np

from fpinn._jax.arrays import full_precision, is_traced
from fpinn._jax.threads import serial_blas
from fpinn.equations.laws import LimitedLaw
from fpinn.equations.problem import Problem, require_problem
from fpinn.errors import JumpWarning
from fpinn.solution import Solution
from fpinn.solvers.method import Method, ProblemInSpace, checked_tolerance
from fpinn.solvers.neural import Neural


def solve(
    problem: Problem | ProblemInSpace,
    method: Any = None,
    *,
    rtol: float | None = None,
    atol: Any = 0.0,
    event: Callable[[Any, Any], Any] | None = None,
    error_control: Literal["global", "local"] = "global",
) -> Any:
    """Solve a problem so that, for each component, max |error| <= rtol * max |u| + atol.

    It works under `jit`, `vmap` and `grad`. There it cannot raise: a failed solve gives NaN, and
    `solution.status` says why.

    Args:
        problem: A `Problem` or a `pde.Problem`.
        method: `Neural()` (the default), `Collocation()`, `PINN()` or `NeuralL1()`. For a PDE,
            `pde.Spectral()` (the default where it applies) or `PINN()`.
        rtol: The relative tolerance: by default 1e-8, 1e-6 for `PINN` and 5e-2 for `NeuralL1`.
            For a PDE it is 1e-6, and 1e-4 for `PINN`. `math.inf` turns the check off.
        atol: The absolute tolerance, for all components or for each.
        event: `event(t, u)`, a number. The solve ends where that first passes 0, and
            `solution.event_time` says when.
        error_control: "local" follows a chaotic solution: each window meets the tolerance, but
            their errors may grow past it. `solution.trusted_until` says when they do.

    Returns:
        A `Solution`, or a `pde.Solution`.

    Raises:
        SolveError: The tolerance could not be met. The error holds the valid part.
    """
    if isinstance(problem, ProblemInSpace):
        if event is not None or error_control != "global":
            raise TypeError("A PDE takes no event and no error_control. Leave them out.")
        with jax.default_matmul_precision(full_precision()), serial_blas():
            return problem.solved(method, rtol, atol)
    method = Neural() if method is None else method
    if event is not None:
        require_problem(problem)
        problem = problem.ending_at(event)
    solution = solve_quietly(problem, method, rtol, atol, error_control)
    if not is_traced(solution) and np.any(solution.jump):
        warnings.warn(
            f"With {problem.kernel}, u jumps by {solution.jump} just after t0, as the right-hand "
            "side is not 0 there. The solution starts from u0 plus solution.jump.",
            JumpWarning,
            stacklevel=2,
        )
    if isinstance(problem.rhs, LimitedLaw) and not is_traced(solution):
        first, last = solution.t_span
        t = first + (last - first) * np.linspace(0, 1, 1000) ** 2
        problem.rhs.review(t, np.asarray(solution(t)).reshape(1, len(t), -1))
    return solution


def solve_quietly(
    problem: Problem,
    method: Method,
    rtol: float | None,
    atol: Any = 0.0,
    error_control: str = "global",
) -> Solution:
    """`solve` without its warnings, for the many trial solves of a search."""
    tolerance = checked_tolerance(problem, method, rtol, atol, error_control)
    threaded = not method.marches or problem.system.size > 1  # BLAS spreads no tiny matrix
    with jax.default_matmul_precision(full_precision()), serial_blas(threaded):
        return method.run(problem, tolerance)
