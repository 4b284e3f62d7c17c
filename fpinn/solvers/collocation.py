"""Polynomial collocation: the method without a network."""

from dataclasses import dataclass, replace
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from fpinn._jax.arrays import is_traced
from fpinn.checks import whole_number
from fpinn.equations.problem import Problem
from fpinn.errors import Status
from fpinn.march.adaptive import SMALL_SYSTEM
from fpinn.march.fixed import march_to_tolerance
from fpinn.march.memory import modes_for
from fpinn.march.mesh import Mesh, graded_edges
from fpinn.march.tolerance import Tolerance
from fpinn.solution import Solution
from fpinn.solvers.marching import Marching, check_max_windows
from fpinn.solvers.method import Batching, Method
from fpinn.solvers.verdict import failure


@dataclass(frozen=True)
class Collocation(Method):
    """A polynomial on each window, found by Newton's method on the integral equation.

    Args:
        panels: If given, the mesh is fixed, with this many equal panels between t0, each break
            and the end. That compiles sooner and vectorises better under `jit`, `vmap` and `grad`.
            For an equation with switches, impulses or delays, the windows adapt all the same, and
            none is longer than such a panel.
        nodes: The points on each window. The default is 16, and 10 above 16 components.
        graded: How many times the first panel of a fixed mesh is quartered towards t0 or a break.
        max_windows: The most windows that may adapt. Under `jit`, `vmap` or `grad` the default is
            512, or at least 2,048 with switches, impulses or delays.
    """

    panels: int | None = None
    nodes: int | None = None
    graded: int = 12
    max_windows: int | None = None

    marches: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.panels is not None:
            whole_number(self.panels, "panels", 1, 100_000)
        if self.nodes is not None:
            whole_number(self.nodes, "nodes", 4, 32)
        whole_number(self.graded, "graded", 0, 400)
        check_max_windows(self.max_windows)

    def batching(self, problem: Problem) -> Batching:
        nodes = self.nodes or (16 if problem.system.size <= SMALL_SYSTEM else 10)
        marching = Marching("Collocation", nodes, self.max_windows, self.panels or 1)
        if self.panels is None or not problem.system.smooth:
            return Batching(marching, None)
        edges = graded_edges(self.panels, self.graded)
        return Batching(marching, Mesh.repeating(problem.system.bounds, edges))

    def run(self, problem: Problem, tolerance: Tolerance) -> Solution:
        system, (marching, mesh) = problem.system, self.batching(problem)
        if mesh is None:
            return marching.solve(problem, tolerance)
        modes, end = modes_for(system, marching.nodes, mesh), problem.t_span[1]
        record = march_to_tolerance(system, mesh, modes, marching.nodes, tolerance)
        if is_traced(record):
            record = record.showing(system)
            met = record.meets(tolerance)
            status = jnp.select(
                [met, system.well_posed], [Status.SOLVED, Status.INACCURATE], Status.ILL_POSED
            )
            return replace(marching.solution(problem, record.nan_unless(met), end), status=status)

        record = jax.tree.map(np.asarray, record).showing(system)
        valid = tolerance.valid_windows(record.error, np.abs(record.u).max(axis=-1))
        if valid == mesh.size:
            return marching.solution(problem, record, end)
        raise failure(
            problem,
            marching.solution(problem, record.first(valid)),
            f"The mesh of {self.panels} panels is too coarse, or there is no solution. Raise "
            "`panels` (or `graded`, for trouble at the start), or leave it out to adapt the mesh.",
        )
