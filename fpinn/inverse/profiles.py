"""Profiles of the likelihood: where they reach a given height, and how they fare at order 1.

The formulas are those of Bates and Watts, "Nonlinear Regression Analysis and Its Applications",
chapter 6.
"""

import contextlib
from dataclasses import replace

import numpy as np

from fpinn.errors import SolveError
from fpinn.inverse.descent import Point
from fpinn.inverse.multistart import Landscape
from fpinn.inverse.objective import SLACK, Anchor, Objective
from fpinn.inverse.valleys import Site

UNDETERMINED_RATIO = 100  # between the ends of an interval
# Shares of the way from the estimate to an end of its interval.
_LAST_STEP = 0.01  # so short a step of Newton's method is taken unchecked
_NARROW_BRACKET = 0.02
_CLIFF = 0.2  # a rise of the distance across a narrow bracket that no smooth profile has
_MOST_CORRECTIONS, _MOST_STEPS = 6, 60
_STRIDE, _ORDER_STRIDE = 1.0, 0.2  # first steps along a profile, which keep to its valley
_ROUGHLY = 0.01  # of the cost: what the fits on the way to order 1 may leave ungained
_MISS = 5 * SLACK  # of the distance: what the quick solver's error may add to a search's own


class Profiles:
    """What the data leave open, in the coordinates of the search.

    The *distance* of a point is the root of its likelihood-ratio statistic. An interval holds
    every point whose distance is below a target, in whichever valley it lies.
    """

    def __init__(self, landscape: Landscape) -> None:
        self.objective, self.best = landscape.best[:2]
        self.variance = self.objective.variance(self.best.cost)
        self._indifference = self.objective.indifference(self.best.cost)
        self._landscape = landscape
        self._at_one: dict[int, Anchor | None] = {}

    def end(self, index: int, side: int, target: float) -> float:
        """The lower (side -1) or upper (side 1) end of a parameter's profile interval.

        It is the bound wherever the solvers cannot show that the interval ends before it.
        """
        parameters = self.objective.parameters
        bound = (parameters.lower if side < 0 else parameters.upper)[index]
        sites = [Site(self.objective, self.best), *self._landscape.sites]
        inside = [site for site in sites if self._distance(site.point) < target]
        farthest, *others = sorted(inside, key=lambda site: -side * site.point.x[index])
        if farthest.point.x[index] == bound:
            return bound

        end = self._end_from(farthest, index, bound, target)
        for site in others:
            if end == bound:
                break
            # Another valley may be wider, though its floor is not as far out.
            if abs(end - site.point.x[index]) < 2 * self._leeway(site, index, target):
                try:
                    there = self._inside_at(site, index, end, target)
                except SolveError:
                    return bound
                if there is not None:
                    other = self._end_from(there, index, bound, target)
                    end = other if side * other > side * end else end
        return end

    def at_order_one(self, index: int) -> Anchor | None:
        """The best fit with an order held at 1, or None if none can be solved."""
        if index not in self._at_one:
            point, way = self.best, 1 - self.best.x[index]
            for waypoint in np.linspace(1 - way, 1, 2 + int(abs(way) / _ORDER_STRIDE))[1:]:
                atol = max(self._indifference, _ROUGHLY * point.cost)
                point = self.objective.held_at(point, index, waypoint, atol)
            # The best valley may not go on to order 1, so this is a search of its own.
            search = self._landscape.search.holding(index, point.x)
            search = replace(search, objective=search.objective.ignoring(index))
            self._at_one[index] = None
            with contextlib.suppress(SolveError):
                self._at_one[index] = search.run()[0]
        return self._at_one[index]

    def _distance(self, point: Point) -> float:
        return float(np.sqrt(max(point.cost - self.best.cost, 0) / self.variance))

    def _slope(self, point: Point, index: int) -> float:
        """The derivative of the distance along a profile, where the other parameters are best."""
        distance = self._distance(point)
        if not 0 < distance < np.inf:
            return 0.0
        return float(point.residuals @ point.jacobian[:, index]) / (self.variance * distance)

    def _leeway(self, site: Site, index: int, target: float) -> float:
        """How far a coordinate can go from a site, to first order."""
        stderr = site.objective.covariance(site.point).stderr[index]
        return stderr * np.sqrt(target**2 - self._distance(site.point) ** 2)

    def _inside_at(self, site: Site, index: int, value: float, target: float) -> Site | None:
        """The point of a site's profile at `value`, if it is clearly within the interval."""
        objective = site.objective
        point = objective.held_at(site.point, index, value, self._indifference)
        for _ in range(2):  # the second pass follows the correction that the first has made
            if self._distance(point) > target - _MISS:
                return None
            most = site.objective.most_windows
            there = Site(*objective.anchored(point, rough=True, most=most)[:2])
            if self._distance(there.point) < target - _MISS:
                return there
            objective = there.objective
            point = objective.minimise(point.x, index, atol=self._indifference, nearby=True)
        return None

    def _end_from(self, site: Site, index: int, bound: float, target: float) -> float:
        """Where the profile through `site` reaches `target`, or `bound` if that is not shown."""
        (objective, point), most = site, site.objective.most_windows
        with contextlib.suppress(SolveError):
            for _ in range(_MOST_CORRECTIONS):
                point = self._walk(site, objective, point, index, bound, target)
                if point.x is site.point.x:  # its residuals may belong to another mesh
                    point = objective.minimise(point.x, evaluations=1)._replace(blocked=True)
                if point.blocked and self._is_far(point, index):
                    break
                if point.blocked and (finer := objective.refined(point.x, most)):
                    objective = finer.objective
                else:
                    # The quick solver was corrected at the site, which may be far from here.
                    objective, exact = objective.anchored(point, rough=True, most=most)[:2]
                    if abs(self._distance(exact) - self._distance(point)) < _MISS:
                        end = self._crossing(exact, index, bound, target)
                        if end is not None and point.converged:
                            return bound if self._is_held_back(exact, index) else end
                        miss = target - self._distance(exact)
                        if miss > _CLIFF or (miss > 0 and point.x[index] == bound):
                            break
                point = objective.minimise(point.x, index, atol=self._indifference, nearby=True)
        return bound

    def _crossing(self, point: Point, index: int, bound: float, target: float) -> float | None:
        """Where the profile rises through `target`, if that is right beside `point`."""
        x, miss, slope = point.x[index], target - self._distance(point), self._slope(point, index)
        way = x - self.best.x[index]
        if abs(miss) < min(_MISS, _LAST_STEP * slope * way):
            return float(min(x + miss / slope, bound) if way > 0 else max(x + miss / slope, bound))
        return None

    def _is_far(self, point: Point, index: int) -> bool:
        """Whether a value is shown to be undetermined, so that its end is not worth a new mesh."""
        parameters = self.objective.parameters
        values = [parameters.decode(x)[index] for x in (point.x, self.best.x)]
        return 0 < UNDETERMINED_RATIO * min(values) < max(values)

    def _is_cliff(self, within: Point, beyond: Point) -> bool:
        return self._distance(beyond) > self._distance(within) + _CLIFF

    def _is_held_back(self, point: Point, index: int) -> bool:
        """Whether a profile rose only because another parameter met the limit of the search."""
        parameters = self.objective.parameters
        reached = np.stack([point.x <= parameters.lower, point.x >= parameters.upper])
        limited = (reached & (parameters.limits != parameters.bounds)).any(axis=0)
        limited &= ~parameters.coordinates.reciprocal  # nothing lies beyond "no limit"
        firm = min(1, abs(self._slope(point, index)) / 2)
        return any(abs(self._slope(point, int(other))) > firm for other in np.flatnonzero(limited))

    def _walk(
        self,
        site: Site,
        objective: Objective,
        point: Point,
        index: int,
        bound: float,
        target: float,
    ) -> Point:
        """Newton's method for where the profile reaches `target`, kept within a bracket.

        The result is `blocked` if the quick solver fails just beyond it.
        """
        centre, estimate, retried = site.point.x[index], self.best.x[index], False
        side, room = np.sign(bound - centre), abs(bound - centre)
        stride = _ORDER_STRIDE if objective.parameters.coordinates.linear[index] else _STRIDE
        inside, outside, within, beyond = 0.0, np.inf, site.point, site.point
        for _ in range(_MOST_STEPS):
            offset, distance = abs(point.x[index] - centre), self._distance(point)
            if self._crossing(point, index, bound, target) is not None:
                return point
            if distance > target:
                outside, beyond = offset, point
            else:
                inside, within = offset, point
                outside = outside if outside > inside else np.inf
            if inside >= room:
                return within
            bracket = (outside - inside) / min(abs(beyond.x[index] - estimate) or stride, stride)
            if bracket < _NARROW_BRACKET and self._is_cliff(within, beyond) and not retried:
                # The search beyond the cliff may have lost the valley, so try from its edge.
                point = objective.held_at(within, index, beyond.x[index], self._indifference)
                if not point.converged:
                    return within._replace(blocked=point.blocked)
                retried = self._distance(point) > target
                continue
            if bracket < _LAST_STEP / 10:
                return within if self._is_cliff(within, beyond) else beyond

            slope = side * self._slope(point, index)
            if offset == 0:
                aim = self._leeway(site, index, target)
            elif slope > 0:
                aim = offset + (target - distance) / slope
            else:
                aim = np.inf
            # Long leaps lose the valley, so the stride grows with the way already gone.
            aim = min(aim, inside + max(stride, inside), room)
            if not inside < aim < outside:
                aim = (inside + min(outside, room)) / 2
            is_nearer = abs(aim - offset) < aim - inside
            near = point if is_nearer and distance < 1.5 * target else within
            value = bound if aim >= room else centre + side * aim
            point = objective.held_at(near, index, value, self._indifference)
        return within
