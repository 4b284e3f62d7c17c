"""A family's errors on parameter sets that training never sees, measured against `sweep`."""

import warnings

import numpy as np

from fpinn.equations.problem import Problem
from fpinn.errors import SolveError, SweepWarning
from fpinn.family.ranges import Ranges
from fpinn.shapes import Array
from fpinn.solvers.sweep import sweep

_SETS = 1024  # uniform ones, and as many that crowd toward the faces and corners
_EVEN_TIMES, _EARLY_SHARES = 211, np.geomspace(1e-12, 0.01, 24)  # the latter, after t0 and a break
_FINER = 10  # the reference's tolerance, than the family's


class Validation:
    """Reference curves for one draw of sets. It raises if some of them have no solution."""

    def __init__(
        self, problem: Problem, ranges: Ranges, rtol: float, atol: float, rng: np.random.Generator
    ) -> None:
        uniform = rng.uniform(ranges.low, ranges.high, (_SETS, len(ranges.low)))
        self.sets = np.vstack([ranges.sample(_SETS, rng), uniform])
        first, last = problem.t_span
        early = np.add.outer([first, *problem.breaks], (last - first) * _EARLY_SHARES)
        self.t = np.union1d(np.linspace(first, last, _EVEN_TIMES), early[early < last])

        changes = ranges.split(self.sets)
        with warnings.catch_warnings(action="ignore", category=SweepWarning):
            curves = sweep(problem, self.t, rtol=rtol / _FINER, atol=atol / _FINER, **changes)
        self._curves = np.asarray(curves).reshape(len(self.sets), len(self.t), -1)
        self._scale = np.abs(self._curves).max(axis=1) + atol / rtol
        self.fingerprint = f"{np.abs(self._curves).mean():.5e}"  # tells right-hand sides apart

        if (failed := np.isnan(self._scale).any(axis=1)).any():
            raise SolveError(
                f"The problem has no solution to tolerance over its span for {failed.sum()} of "
                f"{len(failed)} sets in the ranges, such as "
                f"{ranges.describe(self.sets[np.argmax(failed)])}. Narrow the ranges or shorten "
                "t_span; fpinn.solve on that set tells what happens."
            )
        if (vanishing := (self._scale == 0).any(axis=1)).any():
            where = ranges.describe(self.sets[np.argmax(vanishing)])
            raise SolveError(
                f"A component is 0 throughout for {where}, so no relative tolerance can hold "
                "there. Give atol, or narrow the ranges."
            )

    def errors(self, curves: Array) -> np.ndarray:
        """Each set's largest relative error, given the family's curves at `sets` and `t`."""
        difference = np.abs(np.asarray(curves).reshape(self._curves.shape) - self._curves)
        return (difference.max(axis=1) / self._scale).max(axis=1)
