"""Which points each step, each estimate and each look at the fine times takes."""

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np

from fpinn.pde.domains import Box
from fpinn.pde.pinn.estimate import MOST_WEIGHTS
from fpinn.pde.pinn.points import Pool, neighbours, on_nearest_sides
from fpinn.pde.pinn.residual import Batch, Samples, Surface
from fpinn.pde.pinn.state import State
from fpinn.pde.pinn.survey import Survey
from fpinn.pde.pinn.timeline import Nodes
from fpinn.shapes import PerField, Points

HARD = 256  # points that are kept for their large residuals
_HARD_EVERY = 8  # their rate among the others
_CHASED = 12  # that each step adds in a vast domain, inside and again on the boundary
_JITTER = 2.0  # of the knee from step to step, so that nothing hides between the nodes
_RESIDUALS_PER_WEIGHT, _FEWEST_RESIDUALS, _MOST_RESIDUALS = 4, 2000, 16_000
_FEWEST_POINTS = 64, 192, 320  # in one, two and more dimensions
_FEWEST_OUTSIDE = 8  # points on the boundary
_WATCHED = 32  # points that are followed through all the fine times
_VAST, _VAST_IF_LEARNT, _VAST_WITH_EDGES = 5, 4, 3  # dimensions, by the kind of boundary


@dataclass(frozen=True, eq=False)
class Batches:
    """Training draws on one pool, and the estimate on another."""

    survey: Survey
    training: Pool
    testing: Pool

    @cached_property
    def vast(self) -> bool:
        """Whether random points all but never fall where the error is largest."""
        domain = self.survey.domain
        learnt = _VAST_WITH_EDGES if isinstance(domain, Box) else _VAST_IF_LEARNT
        return domain.dimension >= (learnt if self.survey.learnt else _VAST)

    def for_a_step(self, state: State, unit: PerField) -> Batch:
        """Points of the next step's own."""
        index, (inside, outside) = len(state.history), self.sizes(state)
        random, hard = np.random.default_rng(index), inside // _HARD_EVERY
        x = self.training.inside(index, inside - hard)
        x = self._drawn_to(state.hard, np.r_[x, random.choice(state.hard, hard, False)], random)
        nodes = state.nodes._replace(knee=state.nodes.knee * _JITTER ** random.uniform(-1, 1))
        surface = self._surface(self.training, index, outside, nodes, state.hard, random)
        return self.survey.batch(nodes, x, surface, unit)

    def for_an_estimate(
        self,
        state: State,
        unit: PerField,
        nodes: Nodes,
        index: int,
        near: Points | None = None,
        with_hard: bool = False,
    ) -> Batch:
        """Twice as many points: all over the domain, or else `near` some."""
        (inside, outside), random = self.sizes(state), np.random.default_rng([index, nodes.number])
        if near is None:
            x = self._drawn_to(state.hard, self.testing.inside(index, 2 * inside), random)
        else:
            x = neighbours(self.survey.domain, near, 2 * inside, random)
        hard = state.hard[: with_hard * (inside // 4)]
        count, near = 2 * max(outside, _FEWEST_OUTSIDE), state.hard if near is None else near
        surface = self._surface(self.testing, index, count, nodes, near, random)
        return self.survey.batch(nodes, np.r_[hard, x[len(hard) :]], surface, unit)

    def to_watch(self, state: State) -> tuple[Points, Surface]:
        x = np.r_[self.training.inside(state.rounds, _WATCHED), state.hard[: _WATCHED // 4]]
        return x, self.training.outside(state.rounds, _WATCHED // 2)

    def hard_after(self, batch: Batch, squares: Samples, hard: Points) -> Points:
        """The hard points, which in a vast domain follow each step's largest residuals."""
        if not self.vast:
            return hard
        inside, outside = np.split(squares.mean(axis=2), [len(batch.x)])
        worst = batch.x[np.argsort(-inside.mean(axis=1))[:_CHASED]]
        rows, times = np.unravel_index(np.argsort(-outside, axis=None)[:_CHASED], outside.shape)
        return np.r_[worst, batch.surface.x[rows, times], hard][:HARD]

    def sizes(self, state: State) -> tuple[int, int]:
        """How many points a step takes inside, and on the boundary at each time."""
        weights, survey = min(state.weight_count, MOST_WEIGHTS), self.survey
        residuals = max(_RESIDUALS_PER_WEIGHT * weights, _FEWEST_RESIDUALS)
        dimension = min(survey.domain.dimension, len(_FEWEST_POINTS))
        at_each = state.nodes.number * survey.definition.fields
        fewest = min(_FEWEST_POINTS[dimension - 1], _MOST_RESIDUALS // at_each)
        inside = max(residuals // at_each, fewest, _FEWEST_POINTS[0])
        return inside, survey.learnt * (_FEWEST_OUTSIDE if dimension == 1 else inside // 3)

    def _drawn_to(self, hard: Points, x: Points, random: np.random.Generator) -> Points:
        """The points, of which in a vast domain the first half go to the hard ones' neighbours."""
        count = self.vast * (len(x) // 2)
        return np.r_[neighbours(self.survey.domain, hard, count, random), x[count:]] if count else x

    def _surface(
        self,
        pool: Pool,
        index: int,
        count: int,
        nodes: Nodes,
        hard: Points,
        random: np.random.Generator,
    ) -> Surface:
        """Points on the boundary, with a column for each time.

        A condition has no memory. So in a vast domain each time has points of its own, which cover
        far more at the same cost. Half of them lie beside the hard points.
        """
        times, domain = nodes.number + 1, self.survey.domain
        if not (self.vast and self.survey.learnt):
            return jax.tree.map(
                lambda rows: rows[:, None].repeat(times, 1), pool.outside(index, count)
            )

        def mixed(near: np.ndarray, spread: np.ndarray) -> np.ndarray:
            near = near.reshape(-1, *spread.shape[1:])
            return np.r_[near, spread[len(near) :]]

        near = neighbours(domain, hard, count // 2 * times, random)
        beside = on_nearest_sides(domain, self.survey.definition, near, random)
        return jax.tree.map(mixed, beside, pool.outside(index, count, times))
