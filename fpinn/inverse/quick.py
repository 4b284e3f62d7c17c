"""The quick way to residuals: collocation on a few windows, inside one compiled search.

At an *anchor*, the adaptive solver gives the true residuals, and their difference from the quick
ones is moved into the target (defect correction). When a search stays at its own anchor, the
residuals there are true to the tolerance, and only the Jacobian has the quick solver's error.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from typing import ClassVar, Self

import numpy as np

from fpinn._jax.threads import meanwhile
from fpinn.equations.problem import Problem
from fpinn.equations.system import Definition
from fpinn.errors import SolveError
from fpinn.inverse.descent import Point, Settings
from fpinn.inverse.objective import Anchor, Held, Linearised, Objective, Sampler
from fpinn.inverse.observations import Observations, Probes
from fpinn.inverse.parameters import Coordinates, Unknowns
from fpinn.inverse.residuals import Residuals, search
from fpinn.inverse.sampling import NODES, Panels, Reduction, mesh_following, plain_mesh, quick_modes
from fpinn.march.mesh import Mesh
from fpinn.operators.memory import Modes
from fpinn.solution import Solution
from fpinn.solvers.collocation import Collocation
from fpinn.solvers.solve import solve_quietly

_QUICK_ERROR = 1e-3  # relative to the data; about the error of the standard errors
_ROUGH_ERROR = 1e-2  # the same, far from the best point, where only the sum of squares matters
_DWARFS = 1e3  # a u0 of so many times the data would leave them too few digits
_FINEST_RTOL = 1e-12  # that the solver usually meets
_MESH_TOLERANCES = 1e-5, 1e-7, 1e-9  # of the solves whose windows become meshes
_AMPLE_WINDOWS = 16  # the size that follows the plain mesh's, and suits most other curves
_MOST_TRIED_POINTS = 12  # for one that has a solution to take a mesh from
_MOST_ANCHORS = 14
_NO_GAIN, _SLIGHT_GAIN = 1e-9, 1e-3  # shares of the cost


@dataclass(frozen=True)
class QuickObjective(Objective):
    """The sum of squares on one mesh and with one correction."""

    mesh: Mesh
    modes: Modes
    reduction: Reduction
    measured: np.ndarray  # the reduced data
    target: np.ndarray  # the same, with the correction

    blur: ClassVar[float] = 1e-9
    search_rtol: ClassVar[float] = 1e-10

    @classmethod
    def on(cls, mesh: Mesh, parameters: Unknowns, data: Observations, rtol: float) -> Self:
        reduction = Reduction(mesh, data, parameters.template.u0.size)
        measured = reduction(data.weight * data.transform(data.y))
        modes = quick_modes(parameters.template, mesh)
        return cls(parameters, data, rtol, mesh, modes, reduction, measured, measured)

    @property
    def most_windows(self) -> float:
        return 4 * max(_AMPLE_WINDOWS, self.mesh.size)

    def for_data(self, parameters: Unknowns, data: Observations) -> Self:
        return self.on(plain_mesh(parameters.template), parameters, data, self.rtol)

    def on_mesh_of(self, other: Objective) -> Objective:
        assert isinstance(other, QuickObjective)
        if other.mesh is self.mesh:
            return self
        return self.on(other.mesh, self.parameters, self.data, self.rtol)

    def suited_to(self, points: Iterator[np.ndarray]) -> Objective:
        for x in islice(points, _MOST_TRIED_POINTS):
            with contextlib.suppress(SolveError):
                mesh = next(meshes_following(self.parameters.problem(x), least=_AMPLE_WINDOWS))
                return self.on(mesh, self.parameters, self.data, self.rtol)
        return self

    def accurate(self, made: Problem) -> Solution:
        """The adaptive solution of a problem, to the fit's tolerance.

        That is relative to the largest value, so it is tightened where u0 dwarfs the data.
        """
        data = self.data
        seen = data.y.min() if data.multiplicative else np.abs(data.y).max()
        start = np.abs(np.ravel(made.u0))[data.component[data.firsts]].max()
        if start > _DWARFS * seen:
            rtol = max(self.rtol * _DWARFS * seen / start, min(self.rtol, _FINEST_RTOL))
            with contextlib.suppress(SolveError):
                return solve_quietly(made, Collocation(), float(rtol))
        return solve_quietly(made, Collocation(), self.rtol)

    def descended(
        self, box: np.ndarray, settings: Settings, nearby: bool, known: Point | None
    ) -> Point:
        return self._search(self._residuals, box, settings)

    @contextlib.contextmanager
    def compiling(self, x: np.ndarray) -> Iterator[None]:
        """While the first search waits for its program, another core compiles the solver's."""

        def solve_a_little() -> None:
            with contextlib.suppress(Exception):  # the fit itself will meet it, and report it
                solve_quietly(self.parameters.problem(x), Collocation(max_windows=1), self.rtol)

        with meanwhile(solve_a_little):
            yield

    def refined(self, x: np.ndarray, most: float = np.inf) -> Anchor | None:
        """It is None if this mesh has far more windows than the solution needs."""
        problem = self.parameters.problem(x)
        if self.mesh.size > max(_AMPLE_WINDOWS, next(meshes_following(problem)).size):
            return None
        mesh = next(meshes_following(problem, least=self.mesh.size + 1))
        if mesh.size > most:
            return None
        objective = self.on(mesh, self.parameters, self.data, self.rtol)
        return objective.anchored(objective.minimise(x, evaluations=1), most=most)

    def until(self, time: float) -> Self:
        """Only the panels that begin before `time` count."""
        reduction = copy.copy(self.reduction)
        begins = reduction.panels.origin + reduction.panels.low
        early = np.broadcast_to(begins[:, None] < time, reduction.factors.shape[:-1])
        reduction.factors = reduction.factors * early[..., None]
        return replace(self, reduction=reduction, target=self.target * np.append(early, 0))

    def anchored(self, point: Point, rough: bool = False, most: float = np.inf) -> Anchor:
        """Correct the objective at `point`, on a better mesh if this one is far off there."""
        problem, allowed = self.parameters.problem(point.x), _ROUGH_ERROR if rough else _QUICK_ERROR
        solution = self.accurate(problem)
        misfit = self.data.misfit(self.fitted(Anchor(self, point, solution)))
        if not np.isfinite(misfit).all():
            raise SolveError("The solution is not positive, as multiplicative noise needs.")

        objective, meshes = self, meshes_following(problem)
        while True:
            true = objective.reduction(misfit)
            target = point.residuals + objective.target - true
            error = np.linalg.norm((target - objective.measured)[:-1])
            if point.cost < np.inf and error <= allowed * self.data.size:
                break
            if (mesh := next(meshes, None)) is None or mesh.size > most:
                raise SolveError(
                    "No fixed mesh follows the solution. Its equation may be unstable."
                )
            objective = self.on(mesh, self.parameters, self.data, self.rtol)
            point = objective.minimise(point.x, evaluations=1)
        point = point._replace(cost=float(misfit @ misfit), residuals=true)
        return Anchor(replace(objective, target=target), point, solution)

    def settled(self, point: Point, held: Held = None, atol: float = 0.0) -> Anchor:
        """Search and anchor in turn, until a search stays where it was anchored."""
        best, converged = self.anchored(point), False
        with contextlib.suppress(SolveError):
            for _ in range(_MOST_ANCHORS):
                point = best.objective.minimise(best.point.x, held, atol=atol, nearby=True)
                gain = best.point.cost - point.cost
                if not point.blocked:
                    unseen = self.resolution**2 / 100
                    if converged := gain <= max(_NO_GAIN * point.cost, atol, unseen):
                        break
                    anchor = best.objective.anchored(point)
                    if anchor.point.cost < best.point.cost:
                        best = anchor
                        continue
                    # The gain was the quick solver's error. If it was slight, none is left.
                    if converged := gain < _SLIGHT_GAIN * point.cost + self.resolution**2:
                        break
                if (finer := best.objective.refined(best.point.x)) is None:
                    break
                best = finer
        return best._replace(point=best.point._replace(converged=converged))

    def fitted(self, anchor: Anchor) -> np.ndarray:
        assert anchor.solution is not None
        background = self.parameters.background(anchor.point.x)
        return self.data.pick(anchor.solution(self.data.t)) + background

    def sampler(self, probes: Probes) -> Sampler:
        return self._sampler(self._residuals, probes.t)

    def slopes(self, x: np.ndarray, probes: Probes, curve: np.ndarray) -> np.ndarray:
        t0, last = self.parameters.model.t_span
        end = probes.t.max(initial=last)
        template = self.parameters.template.replace(t_span=(t0, end))
        own = [self.mesh] if end == last else []
        for mesh in chain(own, meshes_following(self.parameters.problem(x, end))):
            definition, modes = self._definition(template), quick_modes(template, mesh)
            residuals = replace(self._residuals, definition=definition, mesh=mesh, modes=modes)
            quick, slopes = self._sampler(residuals, probes.t)(x)
            if np.abs(quick - curve).max() <= _QUICK_ERROR * np.abs(curve).max():
                break
        return slopes

    def _sampler(self, residuals: Residuals, t: np.ndarray) -> Sampler:
        """The search's own program gives the samples, as residuals from a target of 0."""
        ascending = np.argsort(t)
        panels = Panels.covering(residuals.mesh, t[ascending])
        stretches = [(panel, ascending[at], w) for panel, at, w in panels.split(t[ascending])]
        shape = (self.parameters.template.u0.size, len(panels.window), NODES)
        samples = replace(
            residuals,
            samples=panels.samples,
            factors=np.tile(np.eye(NODES), (*shape[:2], 1, 1)),
            target=np.zeros(np.prod(shape) + 1),
            multiplicative=False,
        )

        def sample(x: np.ndarray) -> Linearised:
            found = self._search(samples, np.stack([x, x, x]), Settings(evaluations=1))
            at_nodes = np.column_stack([found.residuals, found.jacobian])[:-1].reshape(*shape, -1)
            both = np.full((shape[0], len(t), 1 + len(x)), np.nan)
            for panel, rows, weights in stretches if found.cost < np.inf else ():
                both[:, rows] = weights @ at_nodes[:, panel]
            return both[..., 0].T, both[..., 1:].swapaxes(0, 1)

        return sample

    def _search(self, residuals: Residuals, box: np.ndarray, settings: Settings) -> Point:
        varied, x = self.parameters.varied, np.clip(*box)
        parts = map(np.asarray, search(residuals, box[:, varied], np.array(settings)))
        found = Point._make(part if part.ndim else part.item() for part in parts)
        x[varied] = found.x
        return found._replace(x=x, jacobian=self.parameters.widened(found.jacobian))

    def _definition(self, problem: Problem) -> Definition:
        """The definition of a problem, with the values put in that no search varies."""
        values, numbers = self.parameters.split(self.parameters.default), problem.definition.numbers
        return replace(problem.definition, numbers={k: values.get(k, numbers[k]) for k in numbers})

    @cached_property
    def _residuals(self) -> Residuals:
        parameters = self.parameters
        return Residuals(
            self._definition(parameters.template),
            tuple((name, parameters.shapes[name]) for name in parameters.varied_names),
            parameters.model.has_background,
            Coordinates(*(field[parameters.varied] for field in parameters.coordinates)),
            self.mesh,
            self.modes,
            self.reduction.panels.samples,
            self.reduction.factors,
            self.target,
            self.data.multiplicative,
        )


def meshes_following(problem: Problem, least: int = 0) -> Iterator[Mesh]:
    """Ever finer meshes that suit a problem."""
    for rtol in _MESH_TOLERANCES:
        yield mesh_following(solve_quietly(problem, Collocation(), rtol), least)
