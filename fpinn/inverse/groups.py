"""Curves that are fitted together. One curve alone is the simplest case.

The search moves only the shared parameters, and each curve finds its own for them (variable
projection: Kaufman, 1975). So the work grows as the number of curves.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fpinn.errors import SolveError
from fpinn.inverse.descent import TINY, Matrix, Point, Settings, descend
from fpinn.inverse.multistart import Landscape, Search
from fpinn.inverse.objective import SLACK, Anchor, Covariance, Objective
from fpinn.inverse.observations import LEAST_MEAN
from fpinn.inverse.valleys import Site, survey
from fpinn.progress import overall_progress

_MOST_DISPERSION = 100.0
_NEAR_ENOUGH = 0.02  # relative, for the dispersion and for the height of a profile
_MOST_ROUNDS = 5  # of two searches that take turns
_CLOSE = 1e-5  # of a variance: what the search for shared values may leave ungained
_MOST_STEPS = 12  # along the profile of a shared parameter


@dataclass(frozen=True)
class Ensemble:
    """The best points of curves that have some coordinates in common.

    Attributes:
        labels: The name of each curve. A lone curve's is empty.
        searches: The way to search each curve.
        shared: The positions, among one curve's coordinates, of the free ones that all share.
        anchors: The best point of each.
        sites: For each, other points that are known to fit.
    """

    labels: Sequence[str]
    searches: Sequence[Search]
    shared: np.ndarray
    anchors: Sequence[Anchor]
    sites: Sequence[list[Site]]

    @classmethod
    def fitted(
        cls, labels: Sequence[str], searches: Sequence[Search], shared: np.ndarray, disperse: bool
    ) -> Self:
        """Search each curve, then all together. `disperse` has counts' dispersion estimated."""
        anchors, sites = zip(*_each_searched(labels, searches), strict=True)
        found = cls(labels, searches, shared, anchors, sites)
        with overall_progress("Refining the fit"):
            found = found._joined() if shared.size else found
            found = found._dispersed() if disperse else found
            if shared.size or searches[0].starts == 1:
                return found
            anchors, sites = zip(*map(survey, found.anchors, found.sites), strict=True)
        return replace(found, anchors=anchors, sites=sites)

    @property
    def x(self) -> np.ndarray:
        """The shared coordinates."""
        return self.anchors[0].point.x[self.shared]

    @cached_property
    def cost(self) -> float:
        return sum(anchor.point.cost for anchor in self.anchors)

    @cached_property
    def freedom(self) -> int:
        objectives = [search.objective for search in self.searches]
        spare = sum(len(o.data.y) - int(o.parameters.free.sum()) for o in objectives)
        return max(spare + (len(objectives) - 1) * len(self.shared), 1)

    @cached_property
    def variance(self) -> float:
        """The variance of a point of weight 1, never less than the solver's own error."""
        objective = self.searches[0].objective
        return max(objective.variance(0), (not objective.data.counts) * self.cost / self.freedom)

    def landscape(self, curve: int) -> Landscape:
        """What is known of one curve, with the shared coordinates held."""
        anchor, search = self.anchors[curve], self.searches[curve]
        if self.shared.size:
            anchor = anchor.holding(self.shared)
            search = search.holding(self.shared, anchor.point.x)
        return Landscape(anchor, self.sites[curve], search)

    def following(self, point: Point, free: np.ndarray) -> Matrix:
        """How a curve's coordinates move with each shared one, if the `free` own ones follow."""
        own = free & ~np.isin(np.arange(len(free)), self.shared)
        root = Covariance.of(point.jacobian, own, self.searches[0].objective.blur).root
        moves = np.eye(len(free))[:, self.shared]
        return moves - root @ (point.jacobian @ root).T @ point.jacobian[:, self.shared]

    def at_order_one(self, index: int) -> Self | None:
        """The best fit with a shared order held at 1, or None if none can be solved."""
        with contextlib.suppress(SolveError):
            return self._searched_at(np.where(self.shared == index, 1, self.x))._descended(index)
        return None

    def end(self, index: int, step: float, height: float) -> float:
        """Where the profile of a shared coordinate has risen by height^2, guessed a `step` away.

        It is the bound if the solvers cannot show that this happens before it.
        """
        parameters, centre = self.searches[0].objective.parameters, self.anchors[0].point.x[index]
        bound = (parameters.lower if step < 0 else parameters.upper)[index]
        room, offset = abs(bound - centre), min(abs(step), 1) or 0.1
        near, inside, outside = self, (0.0, 0.0), None
        for _ in range(_MOST_STEPS if room else 0):
            offset = min(offset, room)
            try:
                start = np.where(self.shared == index, centre + np.copysign(offset, step), near.x)
                there = near._descended(index, start, SLACK)
            except SolveError:
                break
            risen = np.sqrt(max(there.cost - self.cost, 0))
            if abs(risen / height - 1) < _NEAR_ENOUGH:
                return centre + np.copysign(min(offset * height / risen, room), step)
            if risen > height:
                outside = offset, risen
            elif offset == room:
                return bound
            else:
                near, inside = there, (offset, risen)
            if outside is None:
                offset *= min(height / (risen or TINY) * 1.01, 3)
            else:
                share = (height - inside[1]) / (outside[1] - inside[1])
                offset = inside[0] + np.clip(share, 0.1, 0.98) * (outside[0] - inside[0])
        return bound if outside is None else centre + np.copysign(outside[0], step)

    def _joined(self) -> Self:
        """From the curves' own best points to the best with shared coordinates."""
        start = np.median([anchor.point.x[self.shared] for anchor in self.anchors], axis=0)
        found = replace(self, sites=[[] for _ in self.labels])._searched_at(start)._descended()
        # A curve may have a better valley at the shared values than the one that it followed.
        other = found._searched_at(found.x)
        return other._descended() if other.cost < found.cost - SLACK * found.variance else found

    def _searched_at(self, x: np.ndarray) -> Self:
        """Each curve's best point for the shared coordinates `x`, from a search of its own."""
        hints = [a.objective.held_at(a.point, self.shared, x, 0).x for a in self.anchors]
        held = [s.holding(self.shared, hint) for s, hint in zip(self.searches, hints, strict=True)]
        anchors = []
        for (best, _), own in zip(_each_searched(self.labels, held), self.searches, strict=True):
            objective = replace(best.objective, parameters=own.objective.parameters)
            anchors.append(best._replace(objective=objective))
        return replace(self, anchors=anchors)

    def _descended(
        self, held: int | None = None, start: np.ndarray | None = None, close: float = _CLOSE
    ) -> Self:
        """Search in the shared coordinates and anchor in turn, until the two agree."""
        found, atol = self, close * self.variance
        for _ in range(_MOST_ROUNDS):
            points, converged = found._search(held, found.x if start is None else start, atol)
            anchors = [
                anchor.objective.settled(point, self.shared, atol / len(points))
                for anchor, point in zip(found.anchors, points, strict=True)
            ]
            found, start = replace(self, anchors=anchors), None
            gap = abs(found.cost - sum(point.cost for point in points))
            if (converged and gap < 1e3 * atol) or self.shared.tolist() == [held]:
                return found
        if converged:
            return found
        unfinished = [a._replace(point=a.point._replace(converged=False)) for a in anchors]
        return replace(self, anchors=unfinished)

    def _search(self, held: int | None, start: np.ndarray, atol: float) -> tuple[list[Point], bool]:
        objectives = [anchor.objective for anchor in self.anchors]
        best: list[list[Point]] = []

        def linearise(x: np.ndarray) -> tuple[float, np.ndarray, Matrix]:
            near = best[0] if best else [anchor.point for anchor in self.anchors]
            points, jacobians = [], []
            for objective, point in zip(objectives, near, strict=True):
                points.append(point := objective.held_at(point, self.shared, x, atol / len(near)))
                inside = objective.parameters.inside(point.x)
                jacobians.append(point.jacobian @ self.following(point, inside))
            cost = sum(point.cost for point in points)
            if not best or cost < sum(point.cost for point in near):
                best[:] = [points]
            return cost, np.concatenate([p.residuals for p in points]), np.concatenate(jacobians)

        parameters = objectives[0].parameters
        box = np.stack([start, parameters.lower[self.shared], parameters.upper[self.shared]])
        box = np.where(self.shared == held, start, box)
        steps = parameters.coordinates.longest_steps[self.shared] / 2
        converged = descend(linearise, box, steps, Settings(atol=atol)).converged
        return best[0], converged

    def _dispersed(self) -> Self:
        """The fit at the dispersion for which Pearson's statistic equals its degrees of freedom."""
        found = self
        for _ in range(_MOST_ROUNDS):
            data = [anchor.objective.data for anchor in found.anchors]
            mean = np.concatenate([a.objective.fitted(a) for a in found.anchors]).clip(LEAST_MEAN)
            squares = (np.concatenate([each.y for each in data]) - mean) ** 2
            grid = np.r_[0, np.geomspace(1e-3 / mean.max(), _MOST_DISPERSION, 400)]
            statistic = np.array([np.sum(squares / (mean + each * mean**2)) for each in grid])
            dispersion = float(np.interp(-found.freedom, -statistic, grid))
            if abs(dispersion - data[0].dispersion) <= _NEAR_ENOUGH * dispersion:
                break
            found = found._with_dispersion(dispersion)
        return found

    def _with_dispersion(self, dispersion: float) -> Self:
        def changed(objective: Objective) -> Objective:
            return replace(objective, data=replace(objective.data, dispersion=dispersion))

        def moved(objective: Objective, point: Point) -> Site:
            objective = changed(objective)
            return Site(objective, objective.minimise(point.x, self.shared, nearby=True))

        found = replace(
            self,
            searches=[replace(s, objective=changed(s.objective)) for s in self.searches],
            anchors=[Anchor(*moved(*anchor[:2])) for anchor in self.anchors],
            sites=[[moved(*site) for site in sites] for sites in self.sites],
        )
        return found._descended() if self.shared.size else found


def _each_searched(
    labels: Sequence[str], searches: Sequence[Search]
) -> list[tuple[Anchor, list[Site]]]:
    results = []
    with overall_progress("Fitting", len(searches) if len(searches) > 1 else None) as report:
        for label, search in zip(labels, searches, strict=True):
            try:
                results.append(search.run())
            except SolveError as error:
                if len(searches) == 1:
                    raise
                raise SolveError(f"Group {label!r}: {error}") from error
            report(len(results))
    return results
