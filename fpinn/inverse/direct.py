"""The direct way to residuals: solve to tolerance at each point, and measure the solution.

It serves any model: functions, formulas, measures, counts, and problems that are not smooth.
Derivatives are differences. A differentiated adaptive solve takes about as long as those, and
compiles for many seconds. This way the solver's own program serves, and a model may use NumPy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from fpinn import pde
from fpinn.equations.problem import Problem
from fpinn.errors import SolveError
from fpinn.inverse.descent import Linearisation, Point, Settings, descend
from fpinn.inverse.model import Curve, solve_field_quietly
from fpinn.inverse.objective import Anchor, Held, Linearised, Objective, Sampler
from fpinn.inverse.observations import Observations, Probes
from fpinn.inverse.parameters import Unknowns
from fpinn.march.adaptive import MAX_WINDOWS
from fpinn.solution import Solution
from fpinn.solvers.collocation import Collocation
from fpinn.solvers.solve import solve_quietly

_DIFFERENCE = 1e-5  # in coordinates: far above the solver's usual error, far below the curvature
_KEPT_SOLUTIONS = 32
# A search has joined a known minimum within this share of a longest step, and so many variances.
_CLOSE_WAY, _BOWL_HEIGHT = 0.1, 9
# A search gives up on a point that needs far more windows than any that it has solved.
_MORE_WINDOWS, _SPARE_WINDOWS = 4, 200


class Predictor:
    """What a model predicts at a point. It keeps the last solutions, for other times."""

    def __init__(self, parameters: Unknowns, rtol: float, components: int) -> None:
        self._parameters, self._rtol, self._components = parameters, rtol, components
        self._windows, self._field = 0, pde.Spectral()
        self._solved = lru_cache(_KEPT_SOLUTIONS)(self._solve)
        self.last: tuple[Observations, np.ndarray, Linearised] | None = None  # where a search ended

    def curve(self, x: np.ndarray, probes: Probes, end: float) -> np.ndarray:
        """With shape (times, components), and NaN where the model has no value."""
        parameters = self._parameters
        if (solution := self._solved(tuple(x), end)) is None:
            return np.full((len(probes.t), self._components), np.nan)
        with np.errstate(all="ignore"):
            values = parameters.values_at(x)
            return np.asarray(parameters.model.observe(solution, probes, values), float)

    def linearised(
        self, x: np.ndarray, probes: Probes, end: float, ignored: tuple[int, ...]
    ) -> Linearised:
        curve, parameters = self.curve(x, probes, end), self._parameters
        slopes = np.zeros((*curve.shape, len(x)))
        varied = np.setdiff1d(np.flatnonzero(parameters.free), ignored)
        for index in varied if np.isfinite(curve).any() else ():
            step = _DIFFERENCE if x[index] + _DIFFERENCE < parameters.upper[index] else -_DIFFERENCE
            moved = x + step * (np.arange(len(x)) == index)
            with np.errstate(all="ignore"):
                slopes[..., index] = (self.curve(moved, probes, end) - curve) / step
        return curve, slopes

    def solved(self, made: Any, max_windows: int | None = None) -> Curve:
        """The solution of a problem. A formula is its own."""
        if isinstance(made, Problem):
            method = Collocation(max_windows=max_windows and min(max_windows, MAX_WINDOWS))
            return solve_quietly(made, method, self._rtol)
        if not isinstance(made, pde.Problem):
            return made
        # Each grid is the next one's first guess. So few compile, and differences are smooth.
        solution = solve_field_quietly(made, self._field, self._rtol)
        self._field = pde.Spectral(like=solution)
        return solution

    def _solve(self, x: tuple[float, ...], end: float) -> Curve | None:
        most = _MORE_WINDOWS * self._windows + _SPARE_WINDOWS if self._windows else None
        try:
            with np.errstate(all="ignore"):
                solution = self.solved(self._parameters.problem(np.array(x), end), most)
        except (SolveError, ValueError, ArithmeticError):  # such as a lag below 0
            return None
        if isinstance(solution, Solution):
            self._windows = max(self._windows, solution.windows)
        return solution


class _Secants:
    """The Jacobian at a search's best point, carried along by Broyden's update for one solve."""

    def __init__(self, objective: DirectObjective, nearby: bool) -> None:
        self._data, self._counted = objective.data, objective.data.t <= objective.early
        self._exact, self._curve = objective.predictions(self._data), objective.curve()
        self._cost, last = np.inf, objective.predictor.last
        self.best = last[1:] if nearby and last and last[0].t is self._data.t else None

    def exact(self, x: np.ndarray) -> Linearisation:
        self.best = x, self._exact(x)
        found = self._data.linearised(*self.best[1], self._counted)
        self._cost = found[0]
        return found

    def __call__(self, x: np.ndarray) -> Linearisation:
        if self.best is None:
            return self.exact(x)
        (before, (old, slopes)), curve = self.best, self._curve(x)
        step = x - before
        with np.errstate(all="ignore"):
            # Weighted, the slopes of a curve that grows or falls by orders of magnitude vary less.
            weights = self._data.sensitivity(old), self._data.sensitivity(curve)
            weighted = weights[0][:, None] * slopes
            miss = np.sqrt(weights[0] * weights[1]) * (curve - old) - weighted @ step
            slopes = (weighted + np.outer(miss, step / (step @ step or 1))) / weights[1][:, None]
        found = self._data.linearised(curve, slopes, self._counted)
        if found[0] < self._cost:
            self._cost, self.best = found[0], (x, (curve, slopes))
        return found


@dataclass(frozen=True)
class DirectObjective(Objective):
    """An objective whose every point is true to the tolerance."""

    predictor: Predictor
    early: float = np.inf  # later points do not count
    ignored: tuple[int, ...] = ()  # the coordinates whose derivatives are left at 0

    blur: ClassVar[float] = 3 * _DIFFERENCE
    search_rtol: ClassVar[float] = 1e-8

    def sampler(self, probes: Probes) -> Sampler:
        end = probes.t.max(initial=self.parameters.model.t_span[1])
        return lambda x: self.predictor.linearised(x, probes, end, self.ignored)

    def curve(self) -> Callable[[np.ndarray], np.ndarray]:
        """From a point to the model's value for each measurement."""
        (probes, row), end = self.probes_of(self.data), self.parameters.model.t_span[1]
        return lambda x: self.predictor.curve(x, probes, end)[row, self.data.component]

    def slopes(self, x: np.ndarray, probes: Probes, curve: np.ndarray) -> np.ndarray:
        return self.sampler(probes)(x)[1]

    def accurate(self, made: Any) -> Curve:
        return self.predictor.solved(made)

    def for_data(self, parameters: Unknowns, data: Observations) -> Self:
        return replace(self, parameters=parameters, data=data)

    def ignoring(self, index: int) -> Self:
        return replace(self, ignored=(*self.ignored, index))

    def until(self, time: float) -> Self:
        return replace(self, early=time)

    def _is_in_bowl(self, minimum: Point, x: np.ndarray, cost: float) -> bool:
        """Whether `x` is close to a minimum, and its cost what that one's curvature predicts."""
        way = x - minimum.x
        rise = np.sum((minimum.jacobian @ way) ** 2)
        is_close = np.abs(way / self.parameters.coordinates.longest_steps).max() < _CLOSE_WAY
        is_low = rise <= _BOWL_HEIGHT * minimum.cost / self.degrees_of_freedom
        return (
            minimum.converged
            and is_close
            and is_low
            and rise / 2 <= cost - minimum.cost <= 2 * rise
        )

    def descended(
        self, box: np.ndarray, settings: Settings, nearby: bool, known: Point | None
    ) -> Point:
        def joins(x: np.ndarray, cost: float) -> Point | None:
            return known if known and self._is_in_bowl(known, x, cost) else None

        secants, steps = _Secants(self, nearby), self.parameters.coordinates.longest_steps
        point = descend(secants, box, steps, settings, secants.exact, joins)
        if secants.best and point is not known and point.cost < np.inf and self.early == np.inf:
            self.predictor.last = self.data, *secants.best
        return point

    def anchored(self, point: Point, rough: bool = False, most: float = np.inf) -> Anchor:
        if point.cost == np.inf:
            raise SolveError("It has no finite solution there.")
        if self.data.counts and not point.jacobian.any() and self.curve()(point.x).max() <= 0:
            raise SolveError("No expected count is above 0. Check the sign of the measure.")
        return Anchor(self, point)

    def settled(self, point: Point, held: Held = None, atol: float = 0.0) -> Anchor:
        if not point.converged:
            point = self.minimise(point.x, held, atol=atol, nearby=True)
        return self.anchored(point)

    def fitted(self, anchor: Anchor) -> np.ndarray:
        return self.curve()(anchor.point.x)

    def why_unsolved(self, x: np.ndarray) -> str:
        model, values = self.parameters.model, self.parameters.values_at(x)
        try:
            seen = model.observe(self.accurate(model.build(values)), self.data.probes, values)
        except (SolveError, ValueError) as error:
            return str(error)
        if not np.isfinite(seen).all():
            return "What it gives for the data is not finite."
        if self.data.multiplicative and np.min(seen) <= 0:
            return "The solution is not positive, as multiplicative noise needs."
        return "Its derivatives in the parameters are not finite."
