"""`Spectral`: the method for PDEs on an interval or a rectangle."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import numpy as np

from fpinn._jax.arrays import is_traced
from fpinn.checks import require_float64
from fpinn.errors import JumpWarning
from fpinn.march.tolerance import Tolerance
from fpinn.pde.definition import Definition
from fpinn.pde.domains import Box, Domain
from fpinn.pde.spectral import diagnosis, traced
from fpinn.pde.spectral.search import search
from fpinn.pde.spectral.solution import GridSolution
from fpinn.pde.spectral.survey import Survey, survey
from fpinn.pde.spectral.task import Task
from fpinn.progress import progress


@dataclass(frozen=True)
class Spectral:
    """Piecewise polynomials in space, which adapt until the tolerance is met.

    Args:
        like: A solution of a similar problem, whose grid is the first to be tried. Under `jit` or
            `vmap` no grid can adapt, so give one wherever the first guess is too coarse.
    """

    like: GridSolution | None = None

    default_rtol: ClassVar[float] = 1e-6

    def __post_init__(self) -> None:
        if not isinstance(self.like, GridSolution | None):
            raise TypeError(f"like must be a solution by Spectral, not {self.like!r:.60}.")

    @staticmethod
    def covers(domain: Domain) -> bool:
        return isinstance(domain, Box) and domain.dimension <= 2

    def run(
        self, definition: Definition, domain: Domain, order: Any, rtol: float | None, atol: Any
    ) -> GridSolution:
        """A solution that meets the tolerance, or else `SolveError`. Users call `fpinn.solve`."""
        self._check(domain)
        rtol = self.default_rtol if rtol is None else rtol
        tolerance = Tolerance.checked(rtol, atol, definition.shape)
        # Under `grad` alone the values are known, and the grid can adapt to them.
        values = jax.tree.map(lambda x: jax.lax.stop_gradient(x) if is_traced(x) else x, definition)
        known, like = jax.tree.map(_known_or_one, values), self.like
        with jax.core.eval_context():
            first = survey(known, domain.low, domain.high, rtol, like.plan if like else None)
            resolves_u0 = first.resolves_u0 and not is_traced(values.start)
            task = Task(known, domain, order, tolerance, resolves_u0, first.transport)
            if not is_traced(values):
                like = _adapted(task, first)
                if not is_traced(definition):
                    return like
        plan, windows = (like.plan, like.windows) if like else (first.plan, 0)
        return traced.solve(replace(task, definition=definition), plan, windows)

    def _check(self, domain: Domain) -> None:
        require_float64("Spectral")
        if not self.covers(domain):
            raise ValueError(
                f"Spectral needs an Interval or a rectangle. Use fpinn.PINN() on {domain}."
            )
        if self.like is not None and self.like.domain.stored() != domain.stored():
            raise ValueError(f"like is a solution on {self.like.domain}. Give one on {domain}.")


def _adapted(task: Task, first: Survey) -> GridSolution:
    if first.may_diffuse_backwards:
        system = task.system(first.plan.layout)
        diagnosis.require_forward(system, system.t_span[:1], system.initial[0][:, None])
    with progress("Solving", 1.0) as report:
        attempt = search(task, first.plan, report)
    if not attempt.succeeded:
        raise diagnosis.failure_of(task, attempt)
    system, record = attempt.system, attempt.run.record
    if jump := np.abs(record.u_start[0] - system.initial[0]).max():
        warnings.warn(
            f"With {system.kernel}, u jumps by up to {jump:.3g} just after t0, as the right-hand "
            "side is not 0 there.",
            JumpWarning,
            stacklevel=6,
        )
    return task.solution(attempt.plan, system, record, attempt.early & (attempt.excesses > 1))


def _known_or_one(leaf: Any) -> np.ndarray:
    """The value, or a stand-in for a traced one, which only serves to guess a grid."""
    return np.ones(leaf.shape, leaf.dtype) if is_traced(leaf) else np.asarray(leaf)
