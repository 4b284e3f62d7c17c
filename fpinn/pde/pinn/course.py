"""Training on a PDE, in rounds after which the nodes, the points and the network are reviewed.

A nonlinear equation is first learnt near t0 alone. Its *front* then moves on as far as the network
already holds, so that training does not settle on a false branch.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from fpinn._jax.compiled import quick_to_compile
from fpinn.march.tolerance import Tolerance
from fpinn.pde.definition import Definition
from fpinn.pde.domains import Domain
from fpinn.pde.features import Features, narrow_features
from fpinn.pde.pinn.batches import HARD, Batches
from fpinn.pde.pinn.estimate import estimate
from fpinn.pde.pinn.networks import Networks
from fpinn.pde.pinn.points import Pool
from fpinn.pde.pinn.residual import Batch, Equations, Samples
from fpinn.pde.pinn.state import Ending, State
from fpinn.pde.pinn.survey import Survey
from fpinn.pde.pinn.timeline import Nodes, Timeline
from fpinn.pde.pinn.watch import Watch, Watched
from fpinn.shapes import PerField
from fpinn.solvers.pinn.method import PINN
from fpinn.solvers.pinn.optimizer import Optimizer
from fpinn.solvers.trainable import digest, run_identity

DEFAULT_RTOL = 1e-4
_STEPS = 600
_ROUND, _OPTAX_ROUND = 20, 500  # steps
_NODES = 12, 18, 27, 40, 60
_DIGITS = 3.5, 5.5, 6.5  # of rtol, from which training starts with the next number of nodes
_KNEES = np.geomspace(1e-4, 3, 7)
_FIRST_FRONT = 0.1  # on the network's clock y
_FIRST_RATIO = 4  # of the estimate to the loss, until one has been made
_AIM_BELOW = 0.8  # the loss that would just meet the tolerance, so that the next estimate does
_LEARNT, _HOLDS = 0.01, 0.08  # the loss at which the front moves on, and the error at the new one
_PACE, _LEAST_GAIN = 40, 1.3  # a network that gains less in so many steps has stalled
_LEEWAY = 2  # times the loss, that the nodes may miss while the loss still falls
_ESTIMATE_EVERY = 3  # rounds at most, which keeps the hard points fresh
_MOST_UNSOLVED = 0.5  # see `Estimate`
_WIDEST_FEATURE = 0.125  # of the domain; even in ten dimensions, the points see a wider one
_SAMPLE = 256  # points, on which the first layer's units are centred
_RUNAWAY = 2  # times the first guess at max |u|


@dataclass(frozen=True, eq=False)
class Course:
    """The rules by which one PDE is trained."""

    method: PINN
    definition: Definition
    domain: Domain
    tolerance: Tolerance

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline.of(self.definition.in_time, len(self.definition.start))

    @cached_property
    def features(self) -> Features:
        return narrow_features(self.definition, self.domain, _WIDEST_FEATURE, self.goal)

    @cached_property
    def batches(self) -> Batches:
        posed = self.definition, self.domain
        training, testing = (
            Pool.drawn(*posed, self.features, (int(self.method.seed), use)) for use in range(2)
        )
        return Batches(Survey(*posed, self.timeline, training), training, testing)

    @property
    def survey(self) -> Survey:
        return self.batches.survey

    @cached_property
    def networks(self) -> Networks:
        sample, gated = self.batches.training.x[:_SAMPLE], self.batches.vast and self.survey.learnt
        return Networks(self.method, self.survey.trial, sample, gated)

    @cached_property
    def watch(self) -> Watch:
        return Watch.of(self.timeline, self.survey, self.definition.in_time.order)

    @property
    def steps(self) -> int:
        return self.method.most_steps(_STEPS)

    @property
    def goal(self) -> float:
        """The error to reach, in each field's unit."""
        rtol = self.tolerance.rtol
        return DEFAULT_RTOL if rtol in (0, math.inf) else rtol

    def unit(self, size: PerField) -> PerField:
        """The size of each field, with what `atol` adds to it."""
        unit = size * (self.tolerance.rtol > 0) + self.tolerance.atol / self.goal
        return np.where(unit > 0, unit, 1)

    def equations(self, widenings: int) -> Equations:
        return Equations(self.definition, self.survey.trial, self.networks.model(widenings))

    def begin(self) -> State:
        """The state before the first step."""
        weights, survey, digits = self.networks.drawn(0), self.survey, -math.log10(self.goal)
        root = 2 if len(survey.trial.layers) else 1  # layers thicken as the root of the clock
        digits += 2 * (root - 1) - self.batches.vast  # which needs points more than nodes
        number = _NODES[np.searchsorted(_DIGITS, digits, "right")]
        knee = survey.trial.frame.knee ** (0.5 / root)
        reach = 1.0 if survey.linear else float(survey.trial.share_at(_FIRST_FRONT))
        return State(
            weights,
            self.method.stepper.init(weights),
            Nodes(number, self.timeline.power / root, knee, reach),
            survey.size,
            np.full(self.definition.fields, np.inf),
            self.batches.training.x[-HARD:],
            np.empty(0),
            self.goal / _FIRST_RATIO,
        )

    def advance(self, state: State) -> State:
        """Train for one round, and act on what the residual then shows."""
        first = len(state.history)
        length = _ROUND if self.method.optimizer is None else _OPTAX_ROUND
        for _ in range(min(length, self.steps - first)):
            state = self._stepped(state)
            if state.nodes.reach < 1 and state.history[-1] < _LEARNT:
                state = self._moved_on(state)
            elif state.nodes.reach == 1 and state.history[-1] <= state.aim:
                break
        loss = float(np.median(state.history[first:][-_ROUND // 4 :]))
        return self._reviewed(state._replace(rounds=state.rounds + 1), loss)

    def share_done(self, state: State) -> float:
        """The share of the digits that the loss has gained."""
        return float(np.nan_to_num(np.log(state.history[-1]) / np.log(state.aim)).clip(0, 1))

    def identity(self, state: State) -> dict[str, Any]:
        """What identifies a run. Functions cannot be stored, so some of their values stand in."""
        in_time, survey = self.definition.in_time, self.survey
        sums = jax.tree.map(lambda part: np.abs(part).sum(axis=(0, 1)), survey.probe)
        numbers = in_time.order, in_time.t_span, survey.a, survey.b, sums
        losses = self._stepped(self._stepped(state)).history
        return {
            "rtol": self.tolerance.rtol,
            "atol": self.tolerance.atol.tolist(),
            "steps": self.steps,
            "seed": int(self.method.seed),
            "hidden": self.method.hidden,
            "domain": repr(self.domain),
            "kernel": repr(in_time.kernel),
        } | run_identity(digest(numbers), state.weights, losses)

    def _reviewed(self, state: State, loss: float) -> State:
        """Accept the network, or give it more nodes or units, or give up."""
        spent, through = len(state.history) >= self.steps, state.nodes.reach == 1
        stalled, watched = self._stalled(state), self._watched(state)
        state = self._resized(state, watched)
        nodes, roughness = self._fitting_nodes(state, watched, loss * (1 if stalled else _LEEWAY))
        if nodes.number > state.nodes.number and not spent:
            return state._replace(nodes=nodes, changed=len(state.history))
        state = state._replace(nodes=nodes)
        due = state.history[-1] <= state.aim or state.rounds % _ESTIMATE_EVERY == 0
        if through and (due or stalled or spent):
            state = self.estimated(state)
        if state.ending or not (stalled or spent):
            return state
        rough = roughness > max(loss, self.goal)
        if not (spent or rough or self.runs_away(state)) and self.networks.may_widen(
            state.widenings
        ):
            weights, widenings = (
                self.networks.widened(state.weights, state.widenings),
                state.widenings + 1,
            )
            return state._replace(weights=weights, widenings=widenings, changed=len(state.history))
        ending = Ending.ROUGH if rough else Ending.STALLED if through else Ending.STUCK
        return state._replace(ending=ending)

    def _stalled(self, state: State) -> bool:
        """Whether the loss falls too slowly to reach its aim in the steps that are left."""
        losses, few = state.history[state.changed :][-_PACE:], _PACE // 4
        if self.method.optimizer is not None or len(losses) < _PACE:
            return False
        before, now = np.median(losses[:few]), np.median(losses[-few:])
        paces = (self.steps - len(state.history)) / _PACE
        return not before > now * max(_LEAST_GAIN, (now / state.aim) ** (1 / max(paces, 1)))

    def estimated(self, state: State) -> State:
        """The state with its error, which ends the course if it meets the tolerance."""
        unit, runs = self.unit(state.size), itertools.count(len(state.history))
        finer = state.nodes._replace(number=state.nodes.number * 4 // 3)
        finest = finer._replace(number=finer.number + 1)  # whose nodes lie between those
        batch = partial(self.batches.for_an_estimate, state, unit)
        found = estimate(
            self.equations(state.widenings),
            state.weights,
            batch(finer, next(runs), with_hard=True),
            lambda near: batch(finest, next(runs), near),
            unit,
            np.random.default_rng([self.method.seed, state.rounds]),
        )

        state = state._replace(hard=np.r_[found.worst[: HARD // 2], state.hard][:HARD])
        watched = self._watched(state)
        error = found.error + self.watch.roughness(watched, finest)
        size = np.maximum(found.peak, watched.sizes[:, -1])
        excess = np.max(error / self.unit(size)) / self.goal
        state = state._replace(error=error, size=size, aim=_AIM_BELOW * state.history[-1] / excess)
        if not np.isfinite(error).all():
            return state._replace(ending=Ending.NOT_FINITE)
        if not self.tolerance._replace(rtol=min(self.tolerance.rtol, self.goal)).met(error, size):
            return state
        at_rest = not self.survey.trial.frame.scale.any()
        sound = found.unsolved <= _MOST_UNSOLVED or at_rest
        return state._replace(ending=Ending.FINISHED if sound else Ending.UNSTABLE)

    def _stepped(self, state: State) -> State:
        """Take one step, on points of its own."""
        batch = self.batches.for_a_step(state, self.unit(state.size))
        task = self.method.stepper, self.equations(state.widenings), batch
        found = quick_to_compile(step, "optimizer")(*task, state.weights, state.optimizer)
        weights, optimizer, squares = jax.tree.map(np.asarray, found)
        failed = jax.tree.all(jax.tree.map(np.array_equal, weights, state.weights))
        if failed and self.method.optimizer is None:
            optimizer = self.method.stepper.init(weights)  # its damping suited an easier task
        hard = self.batches.hard_after(batch, squares, state.hard)
        history = np.r_[state.history, np.sqrt(squares.mean())]
        return state._replace(weights=weights, optimizer=optimizer, hard=hard, history=history)

    def _watched(self, state: State) -> Watched:
        equations = self.equations(state.widenings)
        return self.watch.at(equations, state.weights, *self.batches.to_watch(state))

    def _resized(self, state: State, watched: Watched) -> State:
        last = np.flatnonzero(self.timeline.fractions <= state.nodes.reach).max(initial=0)
        return state._replace(size=np.maximum(state.size, watched.sizes[:, last]))

    def _moved_on(self, state: State) -> State:
        """Move the front to where the network stops holding."""
        watched, fractions = self._watched(state), self.timeline.fractions
        state = self._resized(state, watched)
        holds = (_HOLDS * self.unit(state.size) >= self.watch.errors(watched).T).all(axis=1)
        beyond = fractions > state.nodes.reach
        reach = fractions[beyond & ~holds].min(initial=1.0)
        nodes = state.nodes._replace(reach=float(reach))
        return state._replace(nodes=nodes, changed=len(state.history))

    def _fitting_nodes(self, state: State, watched: Watched, allowed: float) -> tuple[Nodes, float]:
        """Nodes that follow the network as closely as is allowed, and how closely they do."""
        unit, needed = self.unit(state.size), max(self.goal, allowed)
        for number in _NODES[_NODES.index(state.nodes.number) :][:2]:
            choices = [
                Nodes(number, self.timeline.power / root, knee ** (1 / root), state.nodes.reach)
                for root in (1, 2)
                for knee in _KNEES
            ]
            errors = [np.max(self.watch.roughness(watched, nodes) / unit) for nodes in choices]
            if min(errors) <= needed:
                break
        return choices[np.argmin(errors)], min(errors)

    def runs_away(self, state: State) -> bool:
        """Whether u has grown well beyond its data, before a front that is not through."""
        return state.nodes.reach < 1 and bool((state.size > _RUNAWAY * self.survey.size).any())


def step(
    optimizer: Optimizer, equations: Equations, batch: Batch, weights: PyTree, state: PyTree
) -> tuple[PyTree, PyTree, Samples]:
    """The next weights and state of the optimizer, and the residuals' squares before."""
    task = equations.least_squares(batch)
    return *optimizer.step(task, weights, state), task.function(weights, batch) ** 2
