"""The misfit of one model to one set of data, as the searches and the profiles see it.

`quick.py` and `direct.py` are the two ways to compute it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fpinn.inverse.descent import Matrix, Point, Settings
from fpinn.inverse.model import Curve
from fpinn.inverse.observations import Observations, Probes
from fpinn.inverse.parameters import Unknowns

SLACK = 3e-3  # how far an end of an interval may miss its quantile of Student's t
_FAR_DAMPING, _NEAR_DAMPING = 1e-3, 1e-8
_MOST_EVALUATIONS = 150
_ROUGH_RTOL, _ROUGH_EVALUATIONS = 1e-5, 60  # for searches that only look for the best basin
_UNRESOLVED = 1e-4  # of the squared resolution: no search goes on for a smaller gain
_LONGEST_LEAP = 4  # in coordinates, along the tangent of a profile
_WEAKEST_PULL = 1e-6  # relative to the strongest: weaker directions do not follow that tangent

Held = int | np.ndarray | None  # the coordinates that a search leaves as they are
Linearised = tuple[np.ndarray, np.ndarray]  # values, and on a further axis their derivatives
Sampler = Callable[[np.ndarray], Linearised]


class Covariance(NamedTuple):
    """The linear approximation of what the data leave open around a point."""

    root: Matrix  # R, whose R R' is the covariance over the directions that the data see
    unseen: np.ndarray  # whether other parameters can make up for each

    @classmethod
    def of(cls, jacobian: Matrix, free: np.ndarray, blur: float) -> Covariance:
        """For independent noise of size 1, with the coordinates that are not `free` held.

        A direction counts as unseen if its effect is below `blur`, the Jacobian's relative error.
        """
        sizes = np.linalg.norm(jacobian[:, free], axis=0)
        sizes[sizes == 0] = 1
        _, strengths, directions = np.linalg.svd(jacobian[:, free] / sizes, full_matrices=False)
        seen = directions[strengths > blur]
        root = np.zeros((len(free), len(seen)))
        root[free] = seen.T / sizes[:, None] / strengths[: len(seen)]
        unseen = np.zeros_like(free)
        unseen[free] = 1 - np.sum(seen**2, axis=0) > 10 * blur
        return cls(root, unseen)

    @property
    def stderr(self) -> np.ndarray:
        return np.where(self.unseen, np.inf, np.linalg.norm(self.root, axis=1))


class Anchor(NamedTuple):
    """A point with its true residuals, and the objective that is exact there."""

    objective: Objective
    point: Point
    solution: Curve | None = None  # if it was needed on the way

    @property
    def inside(self) -> np.ndarray:
        """The coordinates that are not on a bound."""
        return self.objective.parameters.inside(self.point.x)

    @property
    def key(self) -> bytes:
        """What tells it from the other anchors of a curve."""
        return self.point.x.tobytes() + self.objective.parameters.free.tobytes()

    def holding(self, index: int | np.ndarray) -> Anchor:
        """The same point, with some coordinates fixed."""
        return self._replace(objective=self.objective.holding(index, self.point.x))


@dataclass(frozen=True)
class Objective(ABC):
    """The weighted sum of squares, or for counts the deviance."""

    parameters: Unknowns
    data: Observations
    rtol: float

    blur: ClassVar[float]  # the relative error of the Jacobian
    search_rtol: ClassVar[float]  # the share of the cost that a full search may leave ungained

    @property
    def resolution(self) -> float:
        """The size of a weighted residual that the solver's tolerance allows for."""
        return self.rtol * self.data.size / np.sqrt(len(self.data.y))

    @cached_property
    def degrees_of_freedom(self) -> int:
        return max(len(self.data.y) - int(self.parameters.free.sum()), 1)

    def variance(self, cost: float) -> float:
        """The variance of a point of weight 1, never less than the solver's own error."""
        return 1.0 if self.data.counts else max(cost / self.degrees_of_freedom, self.resolution**2)

    def indifference(self, cost: float) -> float:
        """A change of the sum of squares that is too small to move an interval or a test."""
        return SLACK * self.variance(cost)

    def covariance(self, point: Point) -> Covariance:
        root, unseen = Covariance.of(point.jacobian, self.parameters.free, self.blur)
        return Covariance(root * np.sqrt(self.variance(point.cost)), unseen)

    def holding(self, index: int | np.ndarray, x: np.ndarray) -> Self:
        """The objective with some coordinates fixed at those of `x`."""
        return replace(self, parameters=self.parameters.holding(index, self.parameters.decode(x)))

    def probes_of(self, data: Observations) -> tuple[Probes, np.ndarray]:
        """Where to ask the model, and the position of each point among the answers."""
        if self.parameters.model.measure is not None:
            return data.probes, data.row
        return Probes(data.t, data.places), np.arange(len(data.t))

    def predictions(self, data: Observations, delay: float = 0.0) -> Sampler:
        """The model's value for each point of `data`, if it starts late by `delay`."""
        (t, places), row = self.probes_of(data)
        t0 = self.parameters.model.t_span[0]
        sample = self.sampler(Probes(np.maximum(t - delay, t0), places))

        def predict(x: np.ndarray) -> Linearised:
            curve, slopes = sample(x)
            return curve[row, data.component], slopes[row, data.component]

        return predict

    def held_at(self, near: Point, index: int | np.ndarray, value: Any, atol: float) -> Point:
        """The best point with some coordinates at `value`, from the tangent of their profile."""
        others = self.parameters.inside(near.x)
        others[index] = False
        change = np.zeros_like(near.x)
        pull = np.dot(near.jacobian[:, index], near.x[index] - value)
        change[others] = np.linalg.lstsq(near.jacobian[:, others], pull, rcond=_WEAKEST_PULL)[0]
        start = near.x + change / max(1, np.abs(change).max() / _LONGEST_LEAP)
        start[index] = value
        point = self.minimise(start, held=index, atol=atol, nearby=True)
        if point.cost == np.inf:  # the tangent led to where there is no solution
            start = np.where(others, near.x, start)
            point = self.minimise(start, held=index, atol=atol)
        return point

    def explore(self, x: np.ndarray, known: Point | None) -> Point:
        """A rough search for the minimum that `x` leads to, which may be the `known` one."""
        return self.minimise(x, rtol=_ROUGH_RTOL, evaluations=_ROUGH_EVALUATIONS, known=known)

    def minimise(
        self,
        x: np.ndarray,
        held: Held = None,
        *,
        rtol: float | None = None,
        atol: float = 0.0,
        evaluations: int = _MOST_EVALUATIONS,
        nearby: bool = False,
        known: Point | None = None,
    ) -> Point:
        """Search from `x`. `nearby` says that `x` is close to the minimum."""
        box = np.stack([x, self.parameters.lower, self.parameters.upper])
        if held is not None:
            box[:, held] = x[held]
        atol = max(atol, _UNRESOLVED * self.resolution**2)
        damping = _NEAR_DAMPING if nearby else _FAR_DAMPING
        settings = Settings(rtol or self.search_rtol, atol, evaluations, damping)
        return self.descended(box, settings, nearby, known)

    @abstractmethod
    def descended(
        self, box: np.ndarray, settings: Settings, nearby: bool, known: Point | None
    ) -> Point:
        """The search of `minimise`, from `box[0]` and between `box[1]` and `box[2]`."""

    @abstractmethod
    def anchored(self, point: Point, rough: bool = False, most: float = np.inf) -> Anchor:
        """The true residuals at a result of `minimise`, or a `SolveError` if there are none.

        Args:
            point: The result.
            rough: Whether only the sum of squares matters, and not the Jacobian.
            most: The most windows that a better mesh may have.
        """

    @abstractmethod
    def settled(self, point: Point, held: Held = None, atol: float = 0.0) -> Anchor:
        """The true minimum near a result of `minimise`."""

    @abstractmethod
    def fitted(self, anchor: Anchor) -> np.ndarray:
        """The model's value for each measurement, to tolerance."""

    @abstractmethod
    def accurate(self, made: Any) -> Curve:
        """The solution of what the model has built, to tolerance."""

    @abstractmethod
    def sampler(self, probes: Probes) -> Sampler:
        """From a point to what is measured at times within the data's, (times, components)."""

    @abstractmethod
    def slopes(self, x: np.ndarray, probes: Probes, curve: np.ndarray) -> np.ndarray:
        """The derivatives of `curve`, which is what is measured at any times."""

    @abstractmethod
    def for_data(self, parameters: Unknowns, data: Observations) -> Self:
        """A first objective for other data."""

    @abstractmethod
    def until(self, time: float) -> Self:
        """The objective of the data up to about `time`."""

    def ignoring(self, index: int) -> Self:
        """An objective that need not give the derivatives in a held coordinate."""
        return self

    def why_unsolved(self, x: np.ndarray) -> str:
        return "It has no finite solution there."

    # Only an objective on a fixed mesh has anything to do in what follows.

    @property
    def most_windows(self) -> float:
        """The limit on the meshes of a profile. It gives up on curves far steeper than this one."""
        return np.inf

    def compiling(self, x: np.ndarray) -> AbstractContextManager[None]:
        """The context of a first search, from `x`."""
        return nullcontext()

    def refined(self, x: np.ndarray, most: float = np.inf) -> Anchor | None:
        """An anchor on more windows, if that may help."""
        return None

    def suited_to(self, points: Iterator[np.ndarray]) -> Objective:
        """The objective on a mesh that suits the first of the points that has a solution."""
        return self

    def on_mesh_of(self, other: Objective) -> Objective:
        """An uncorrected objective on the other's mesh, or this one if it has that mesh."""
        return self
