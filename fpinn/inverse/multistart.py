"""The best of several searches."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import NamedTuple, Self

import numpy as np

from fpinn.errors import SolveError
from fpinn.inverse.descent import Point
from fpinn.inverse.objective import Anchor, Objective
from fpinn.inverse.valleys import Site, highest_pass

_SAME = 3e-4  # costs this close belong to one minimum
_MOST_MINIMA, _MOST_MESHES = 6, 3
_MOST_INFORMED, _MOST_BLIND = 14, 30  # starts, with and without guesses from the data
# Deviations of random starts, in coordinates. Those of an order stay, and the others grow.
_ORDER_SCATTER, _FIRST_SCATTER, _SCATTER_GROWTH, _WIDEST_SCATTER = 0.15, 0.4, 0.1, 1.5
_EXACT = 1e4  # times the resolution: rough searches that end below it agree
_STRETCHES = 0.1, 0.2, 0.4, 0.7  # shares of the span


@dataclass(frozen=True)
class Search:
    """Searches from guesses and from random points near them.

    Attributes:
        objective: What is minimised.
        guesses: Points to start from, the most promising first.
        informed: Whether the guesses come from the data, so that a few that agree can be trusted.
        starts: How many searches to make, or None to go on until they agree.
        seed: Fixes the random points.
    """

    objective: Objective
    guesses: Sequence[np.ndarray]
    informed: bool
    starts: int | None
    seed: int

    def holding(self, index: int | np.ndarray, hint: np.ndarray) -> Self:
        """The same search with some coordinates fixed at those of `hint`, a further guess."""
        held = np.isin(np.arange(len(hint)), index)
        # The hint may share a valley with the best point, so it must not be the only start.
        closest, *others = sorted(self.guesses, key=lambda x: np.abs(x - hint)[held].sum())
        return replace(
            self,
            objective=self.objective.holding(index, hint),
            guesses=[np.where(held, hint, x) for x in (closest, hint, *others)],
            starts=None,
        )

    def run(self) -> tuple[Anchor, list[Site]]:
        """The best result, settled, and the other minima that are not far worse.

        Raises:
            SolveError: The equation has no solution to tolerance at any result.
        """
        objective, problem = self.objective, self.objective.parameters.model.template
        best: Anchor | None = None
        failure: SolveError | None = None
        if not self.informed or (problem and problem.breaks):
            objective = objective.suited_to(self._points())

        for _ in range(_MOST_MESHES):
            explored = objective
            points = _explore(objective, self._points(), self.informed, self.starts)[:_MOST_MINIMA]
            for point in points:
                if best is not None and point.cost > (1 - _SAME) * best.point.cost:
                    break
                try:
                    anchor = objective.settled(objective.minimise(point.x, nearby=True))
                except SolveError as error:
                    failure = error
                    continue
                if best is None or anchor.point.cost < best.point.cost:
                    best = anchor
            if best is not None and self.starts == 1:
                break
            # If the mesh was too poor to trust the searches on it, they are made again.
            better = best.objective if best else objective.suited_to(self._points())
            if (objective := objective.on_mesh_of(better)) is explored:
                break
        if best is None:
            cause = failure or objective.why_unsolved(self.guesses[0])
            raise SolveError(
                f"The model could not be solved near any start. {cause} "
                "Give other start values or tighter bounds, or check t0."
            )
        return best, list(_other_minima(explored, points[1:], best))

    def _points(self) -> Iterator[np.ndarray]:
        """The guesses, and then points scattered ever more widely around them."""
        yield from self.guesses
        random, parameters = np.random.default_rng(self.seed), self.objective.parameters
        for count, x in enumerate(cycle(self.guesses)):
            scatter = min(_FIRST_SCATTER + _SCATTER_GROWTH * count, _WIDEST_SCATTER)
            width = np.where(parameters.coordinates.linear, _ORDER_SCATTER, scatter)
            x = x + random.normal(size=len(x)) * width
            yield np.clip(x, parameters.lower, parameters.upper)


class Landscape(NamedTuple):
    """The best point, the others that the searches know to fit, and the way to search again."""

    best: Anchor
    sites: list[Site]
    search: Search


def _other_minima(objective: Objective, minima: Sequence[Point], best: Anchor) -> Iterator[Site]:
    """Those of the minima that an interval might have to hold."""
    for point in minima:
        if point.cost < highest_pass(best):
            with contextlib.suppress(SolveError):
                yield Site(*objective.anchored(point, rough=True, most=objective.most_windows)[:2])


def _explore(
    objective: Objective, points: Iterator[np.ndarray], informed: bool, starts: int | None
) -> list[Point]:
    """The distinct minima that rough searches find, the best first."""
    found: list[Point] = []
    most = starts or (_MOST_INFORMED if informed else _MOST_BLIND)
    for count, x in enumerate(islice(points, most)):
        if not informed and count % 2 and (count > 1 or objective.parameters.model.is_plain):
            x = _led_in(objective, x)
        found.append(objective.explore(x, found[0] if found else None))
        found.sort(key=lambda point: point.cost)
        floor = len(objective.data.y) * (_EXACT * objective.resolution) ** 2
        agreeing = sum(p.cost <= (1 + _SAME) * found[0].cost + floor < np.inf for p in found)
        if starts is None and agreeing >= _needed(objective, found[0], informed):
            break
    costs = np.array([point.cost for point in found])
    distinct = np.r_[True, costs[1:] > (1 + _SAME) * costs[:-1]] & (costs < np.inf)
    return [point for point, keep in zip(found, distinct, strict=True) if keep]


def _needed(objective: Objective, best: Point, informed: bool) -> int:
    """How many searches must end at the best point: more if it is poorly determined."""
    parameters = objective.parameters
    inside = parameters.inside(best.x)
    if not inside.any() or (not informed and parameters.model.is_plain):
        return 5
    weakest = np.linalg.svd(best.jacobian[:, inside], compute_uv=False)[-1]
    noise = np.sqrt(best.cost / objective.degrees_of_freedom)
    if not informed:  # each search of the direct kind is dear
        return 2 if best.converged and noise < weakest else 5
    return 2 if best.converged and noise < 0.5 * weakest else 6


def _led_in(objective: Objective, x: np.ndarray) -> np.ndarray:
    """A start from fits to ever longer stretches, which keeps an oscillation in phase."""
    t0, end = objective.parameters.model.t_span
    for share in _STRETCHES:
        early = objective.until(t0 + share * (end - t0))
        x = early.minimise(x, rtol=1e-2, evaluations=12).x
    return x
