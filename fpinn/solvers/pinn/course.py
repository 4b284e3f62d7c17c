"""Training from t0 to the end, in rounds between which the mesh and the network are reviewed.

One network is tried on the whole span. If it would need too many windows, or stops improving, it
starts again on a shorter *stretch*, and another network goes on from there.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from fpinn._jax.compiled import bounded_jit, quick_to_compile
from fpinn.equations.system import System
from fpinn.march.memory import Memory, modes_for
from fpinn.march.mesh import Mesh
from fpinn.march.tolerance import Tolerance
from fpinn.operators.memory import Modes
from fpinn.operators.quadrature import radau_nodes
from fpinn.piecewise import Piecewise
from fpinn.shapes import Array, PerComponent, Scalar
from fpinn.solvers.pinn import layout
from fpinn.solvers.pinn.check import Check, check
from fpinn.solvers.pinn.network import Model, weight_count
from fpinn.solvers.pinn.optimizer import LevenbergMarquardt, Optimizer
from fpinn.solvers.pinn.repair import Finding, reached, repaired
from fpinn.solvers.pinn.state import AIM, Attempt, Ending, State, Trained
from fpinn.solvers.pinn.training import LONGEST_ROUND, NODES, Round, Task, train
from fpinn.solvers.trainable import problem_digest, run_identity
from fpinn.solvers.trial import Frame, elapsed_at, powers

_FIRST_ROUND, _ROUND = 10, 30  # second-order steps
_RESOLUTION, _LOOSEST_RTOL = 0.1, 1e-5  # a window follows u to this share of rtol, or of that
_ZERO_SHARE = 0.01  # of any size seen, which stands in for |u| where u0 is 0
_SCALES = 0.1, 5.0  # a network may move u by this many times its scale
_WILD_SCALE = 100  # and by this many before its front is through
_KNEE_DRIFT = 8
_LEAST_GAIN = 1.3  # in a round, below which a network has stalled
_PATIENCE = 5  # rounds; a network that needs more at its pace is quicker on a shorter stretch
_NEARLY = 5  # allowances of error; further off, new points do not excuse a slow round
_FEWEST_WEIGHTS = 100  # a smaller network that stalls is too small, whatever the stretch
_LENGTHENING = (25, 6.0), (70, 2.0)  # of the next stretch, after a network took so few steps
_MOST_CUTS, _MOST_STARTS = 6, 40  # for one stretch
_SHORTEST = 1e-6  # of the time since the origin: a stretch this short has met a singularity
_NUDGE = 1e-9  # by which a switch may move a stretch's end without a new network
_MOST_REFINEMENTS = 400  # in a row, which reach the smallest floats
_MOST_CHATTER = 30
_LOST = 100  # tolerances of inherited error, which later growth of u will hardly outrun


@dataclass(frozen=True, eq=False)
class Course:
    """The rules by which one problem is trained."""

    system: System
    tolerance: Tolerance  # for every component of the system
    model: Model
    optimizer: Optimizer
    seed: int
    steps: int  # for each network
    networks: int
    lenient: bool = False  # accept a network that has stalled

    @cached_property
    def modes(self) -> Modes:
        return modes_for(self.system, NODES)

    @cached_property
    def power(self) -> float:
        return float(_start_power(self.system))

    @property
    def second_order(self) -> bool:
        return isinstance(self.optimizer, LevenbergMarquardt)

    def begin(self) -> State:
        """The state before the first step, with a network that stays at u0."""
        u0, memory = self.system.initial[0], Memory.empty(self.system, self.modes, NODES)
        attempt = self._opening(self.system.t_span[0], u0)
        none, nothing = np.empty(0), np.empty((0, len(u0)))
        frames, weights = jax.tree.map(
            lambda leaf: np.empty((0, *np.shape(leaf))), (attempt.frame, attempt.weights)
        )
        pieces = Piecewise(none, none, none, none, np.empty((0, len(u0), 0)))
        trained = Trained(frames, weights, pieces, nothing, nothing)
        return State(attempt, trained, memory, 0 * u0, none)

    def advance(self, state: State) -> State:
        """Train for one round, and act on what the residual then shows."""
        if not state.attempt.starts:
            return self.scaled(state)
        before = state.attempt
        length = _ROUND if before.steps else _FIRST_ROUND
        length = length if self.second_order else LONGEST_ROUND
        result = self.train(state, min(length, self.steps - before.steps))
        attempt = before._replace(
            weights=result.weights,
            optimizer=result.optimizer,
            steps=before.steps + int(result.steps),
        )
        history = np.r_[state.history, np.sqrt(result.losses[: result.steps])]
        return self._reviewed(state._replace(attempt=attempt, history=history), result)

    def share_done(self, state: State) -> float:
        """How far along the span training has got."""
        (t0, t1), frame = self.system.t_span, state.attempt.frame
        learnt = min(state.attempt.steps / self.steps, 1)
        return (frame.origin + frame.first + learnt * (frame.last - frame.first) - t0) / (t1 - t0)

    def identity(self, state: State) -> dict[str, Any]:
        """What identifies a run. Functions cannot be stored, so some of their values stand in."""
        system, scale = self.system, state.attempt.frame.scale
        elapsed = np.linspace(0, np.ptp(system.t_span), 257)
        problem = problem_digest(system, elapsed, np.where(scale > 0, scale, 1))
        return {
            "rtol": math.inf if self.lenient else self.tolerance.rtol,
            "atol": self.tolerance.atol.tolist(),
            "steps": self.steps,
            "networks": self.networks,
            "seed": self.seed,
            "breaks": system.bounds[1:-1].tolist(),
            "kernel": repr(system.kernel),
        } | run_identity(problem, state.attempt.weights, self.train(state, 2).losses[:3])

    def scaled(self, state: State) -> State:
        """Start a stretch's first network, in the units that the residual of a level line gives."""
        attempt, u_start = state.attempt, state.attempt.frame.u_start
        if attempt.mesh.start[0] == 0:  # where a kernel may make u jump, and switches decide
            checked = self.check(state)
            u_start, memory = checked.u_start[0], state.memory._replace(held=checked.held[0])
            attempt = attempt._replace(frame=attempt.frame._replace(u_start=u_start))
            state = state._replace(attempt=attempt, memory=memory)
        if not np.isfinite(u_start).all():
            return state._replace(ending=Ending.NOT_FINITE)
        result = self.train(state, 0)
        # Where the front is not through, u has only begun to move.
        further = 1 if result.front == NODES * attempt.mesh.size else _SCALES[1]
        return self._restarted(state, attempt.mesh, further * result.change)

    def task(self, state: State) -> Task:
        """What the loss of the network in training needs."""
        attempt, (rtol, atol, *_) = state.attempt, self.tolerance
        mesh, frame = layout.filled(attempt.mesh), attempt.frame
        inputs = frame.inputs(elapsed_at(mesh, self.power, radau_nodes(NODES)))
        guess = self._stand_in(np.maximum(state.seen, frame.scale))
        floor = np.max([state.peak, np.abs(frame.u_start), guess], axis=0)
        points, aim = np.int64(NODES * attempt.mesh.size), np.float64(attempt.aim)
        where = self.system, state.memory, mesh, points, frame, inputs
        return Task(*where, floor, aim * rtol, aim * atol)

    def check(self, state: State, aims: int = 0) -> Check:
        """The error of the network in training."""
        earlier = len(state.trained.error)
        return check(self.model, self.task(state), self.modes, state.attempt.weights, earlier, aims)

    def train(self, state: State, steps: int) -> Round:
        """Take up to so many steps."""
        now = state.attempt.weights, state.attempt.optimizer, np.int64(steps)
        compiled = quick_to_compile(train, "model", "optimizer")
        result = compiled(self.model, self.optimizer, self.task(state), self.modes, *now)
        return jax.tree.map(np.asarray, result)

    def _opening(self, origin: float, u_start: PerComponent) -> Attempt:
        """An attempt at the whole segment from `origin`, whose scale is not yet known."""
        end = self.system.bounds[self.system.bounds > origin][0]
        return self._attempt(
            layout.laid_out(origin, end, 0.0, np.inf), u_start, 0 * u_start, (0, 0)
        )

    def _attempt(
        self, mesh: Mesh, u_start: PerComponent, scale: PerComponent, number: tuple[int, int]
    ) -> Attempt:
        last, power, knee = np.array(
            [layout.reach(mesh), self.power, layout.knee(mesh, self.power)]
        )
        frame = Frame(mesh.origin[0], mesh.start[0], last, power, knee, u_start, scale)
        inputs = frame.inputs(elapsed_at(mesh, self.power, radau_nodes(NODES)))
        weights = self.model.drawn((self.seed, *map(int, number)), inputs)
        return Attempt(mesh, frame, weights, _first_state(self.optimizer, weights))

    def _restarted(self, state: State, mesh: Mesh, scale: PerComponent, cut: bool = False) -> State:
        """A new network on `mesh`, in place of the one in training."""
        old = state.attempt
        if old.starts >= _MOST_STARTS or old.cuts + cut > _MOST_CUTS:
            return state._replace(ending=Ending.STALLED)
        new = self._attempt(mesh, old.frame.u_start, scale, (state.networks, old.starts))
        return state._replace(attempt=new._replace(starts=old.starts + 1, cuts=old.cuts + cut))

    def _reviewed(self, state: State, result: Round) -> State:
        """Refine the mesh, and then accept the network, replace it or train on."""
        mesh, frame = state.attempt.mesh, state.attempt.frame
        through = result.front == NODES * mesh.size
        times = elapsed_at(mesh, self.power, radau_nodes(NODES))
        front = times[min(result.front, len(times) - 1)]
        state, checked = self.resolved(state, front)
        if not state.may_be_accepted:
            return state
        finer, allowed = state.attempt.mesh, self._allowed(state, checked)
        settled = through and checked.sound.all()
        if layout.falls_short(finer, layout.reach(mesh) * (1 - _NUDGE)):
            tiny = layout.reach(finer) - finer.start[0] < _SHORTEST * finer.start[0]
            if tiny and not checked.moves.restarted[-1]:
                return state._replace(ending=Ending.SINGULAR)
            if state.networks + 1 == self.networks:
                return state._replace(ending=Ending.TOO_MANY)
            return self._restarted(
                state, layout.plentiful(finer), _change(state, checked, finer, result)
            )

        inherited = np.minimum(checked.uncertainty, (1 - AIM) * allowed)
        excess = np.max((checked.misfit + inherited) / allowed, axis=1)
        if settled and excess.max() <= 1:
            return self.accepted(state, checked)
        drifted = frame.knee > _KNEE_DRIFT * layout.knee(finer, self.power)
        if drifted or _out_of_scale(frame, result.change, through, allowed):
            return self._restarted(state, finer, result.change)

        before, worst = state.attempt, excess.max() if settled else np.inf
        if settled and worst > 1 + 2 * before.aim * result.excess.max():
            finer = layout.with_more_points(finer, excess)  # the error hides between the points
        now = before._replace(mesh=finer, front=front, excess=worst)
        if finer.size > mesh.size and not (settled and result.excess.max() > _NEARLY):
            now = now._replace(excess=np.inf)
        elif front <= before.front and self._stalled(state, worst):
            return self._given_up(state, checked, result, front, settled)
        elif through and result.excess.max() <= 1:
            now = now._replace(aim=now.aim / 2)
        if now.steps >= self.steps:
            return self._given_up(state, checked, result, front, settled)
        return state._replace(attempt=now)

    def _stalled(self, state: State, excess: float) -> bool:
        """Whether the last round, which left this excess, gained too little to go on."""
        if not self.second_order:
            return False
        gain = np.nan_to_num(np.float64(state.attempt.excess) / excess, nan=1)
        slow = self._may_cut(state) and np.log(excess) > _PATIENCE * np.log(gain)
        return bool(gain < _LEAST_GAIN or slow)

    def _may_cut(self, state: State) -> bool:
        small = weight_count(state.attempt.weights) < _FEWEST_WEIGHTS
        return self.second_order and not small and state.networks + 1 < self.networks

    def resolved(self, state: State, front: float) -> tuple[State, Check]:
        """Before `front`, split the windows that cannot follow u, and end the mesh on a switch."""
        aims = 0
        for _ in range(_MOST_REFINEMENTS):
            mesh, checked = state.attempt.mesh, self.check(state, aims)
            known = reached(mesh, checked, front)
            seen = checked.size[known & checked.sound].max(axis=0, initial=0)
            rough = self._rough(state, checked, seen)
            aims += bool((checked.switch[known] < np.inf).any() and not rough[known].any())
            found = repaired(mesh, checked, known, rough, self.power, aims)
            if found is Finding.FIT:
                return state._replace(seen=np.maximum(state.seen, seen)), checked
            if found is Finding.SWITCHES_AT_ONCE:
                return self._switched_at_once(state, checked), checked
            if found is Finding.STICKS:
                return state._replace(ending=Ending.STICKS), checked
            if found is Finding.TOO_SHORT:
                break
            state = state._replace(attempt=state.attempt._replace(mesh=found))
        finite = np.isfinite(checked.size[0]).all()
        return state._replace(ending=Ending.SINGULAR if finite else Ending.NOT_FINITE), checked

    def _rough(self, state: State, checked: Check, seen: PerComponent) -> Array:
        """For each window, whether it is too long for the nodes of training."""
        rtol, atol = min(self.tolerance.rtol, _LOOSEST_RTOL), self.tolerance.atol
        floor = np.maximum(self.task(state).floor, self._stand_in(seen))
        size = np.maximum(np.maximum.accumulate(checked.size), floor)
        unresolved = (checked.unresolved > _RESOLUTION * (rtol * size + atol)).any(axis=1)
        return unresolved | checked.too_long | ~checked.sound

    def _switched_at_once(self, state: State, checked: Check) -> State:
        """Begin a segment with other decisions, where the stretch began."""
        moves, u_start = checked.moves, state.attempt.frame.u_start
        state = state._replace(
            attempt=self._opening(moves.window.origin[0], u_start),
            memory=state.memory._replace(held=moves.held[0]),
            chatter=state.chatter + 1,
        )
        return state._replace(ending=Ending.STICKS) if state.chatter > _MOST_CHATTER else state

    def _allowed(self, state: State, checked: Check) -> PerComponent:
        peak = np.maximum(checked.size[checked.sound].max(axis=0, initial=0), state.peak)
        peak = np.maximum(peak, self._stand_in(state.seen))
        return self.tolerance.rtol * peak + self.tolerance.atol + np.finfo(float).tiny

    def _stand_in(self, seen: PerComponent) -> PerComponent:
        """A least size for the components that start at 0, from sizes that they reach later."""
        return _ZERO_SHARE * seen * (self.system.initial[0] == 0)

    def _given_up(
        self, state: State, checked: Check, result: Round, front: float, settled: bool
    ) -> State:
        """Try a shorter stretch after a network has stalled, if that is the remedy."""
        attempt, mesh = state.attempt, state.attempt.mesh
        spent = attempt.steps >= self.steps or attempt.cuts == _MOST_CUTS
        if self.lenient and (spent or not self._may_cut(state)):
            state, checked = self.resolved(state, np.inf)
            return self.accepted(state, checked) if state.may_be_accepted else state
        if not self._may_cut(state):
            return state._replace(ending=Ending.STALLED)
        count = mesh.size // 2 if settled else int(np.searchsorted(mesh.start, front)) - 1
        shorter = layout.plentiful(layout.leading(mesh, max(min(count, mesh.size - 1), 1)))
        return self._restarted(state, shorter, _change(state, checked, shorter, result), cut=True)

    def accepted(self, state: State, checked: Check) -> State:
        """Add the network in training to the solution, and lay out the next stretch."""
        attempt, mesh = state.attempt, state.attempt.mesh
        pieces = Piecewise(mesh.origin, *mesh[2:], powers(mesh, self.power), checked.series)
        error = checked.misfit + checked.uncertainty
        frames, weights = jax.tree.map(
            lambda leaf: np.asarray(leaf)[None], (attempt.frame, attempt.weights)
        )
        new = Trained(frames, weights, pieces, error, checked.size)
        trained = jax.tree.map(_joined, state.trained, new)
        lost = (checked.uncertainty > _LOST * self._allowed(state, checked)).any()
        progress = layout.reach(mesh) > _SHORTEST * np.ptp(self.system.t_span)
        chatter = 0 if progress else state.chatter + checked.moves.restarted[-1]
        state = state._replace(trained=trained, memory=checked.memory, chatter=chatter)

        moves, u_start = checked.moves, checked.memory.u_end
        ended = moves.restarted[-1] or layout.ends_segment(mesh)
        origin = mesh.end[0] if layout.ends_segment(mesh) else moves.window.origin[-1]
        if ended and origin >= self.system.t_span[1]:
            return state._replace(ending=Ending.FINISHED)
        if state.chatter > _MOST_CHATTER:
            return state._replace(ending=Ending.STICKS)
        if lost and not self.lenient:
            return state._replace(ending=Ending.LOST)
        if state.networks >= self.networks:
            return state._replace(ending=Ending.TOO_MANY)
        if ended:
            return state._replace(attempt=self._opening(origin, u_start))
        mesh = layout.laid_out(origin, mesh.end[0], layout.reach(mesh), _next_length(attempt))
        return state._replace(attempt=self._attempt(mesh, u_start, 0 * u_start, (0, 0)))


def _next_length(attempt: Attempt) -> float:
    mesh = attempt.mesh
    if mesh.width[-1] > mesh.start[-1] / 2:  # the windows were still growing freely
        return np.inf
    factors = [factor for steps, factor in _LENGTHENING if attempt.steps <= steps]
    factor = 1.0 if attempt.cuts else max(factors, default=1.0)
    return factor * (layout.reach(mesh) - mesh.start[0])


def _change(state: State, checked: Check, mesh: Mesh, result: Round) -> PerComponent:
    """How far u moves over the shorter `mesh`."""
    inside = (state.attempt.mesh.start < layout.reach(mesh)) & checked.sound
    moved = checked.change[inside].max(axis=0, initial=0)
    return np.where(moved > 0, moved, result.change)


def _out_of_scale(frame: Frame, change: PerComponent, through: bool, allowed: PerComponent) -> bool:
    least, most = _SCALES if through else (0, _WILD_SCALE)
    off = (change < least * frame.scale) | (change > most * frame.scale)
    return bool(np.any(off & (np.maximum(change, frame.scale) > _RESOLUTION * allowed)))


def _joined(old: Array, new: Array) -> Array:
    return np.concatenate([old, new]) if len(old) else new


@bounded_jit
def _start_power(system: System) -> Scalar:
    return system.kernel.start_power(system.order, system.t_span)


def _first_state(optimizer: Optimizer, weights: PyTree) -> PyTree:
    copies = len(jax.tree.leaves(weights)[0])
    state = optimizer.init(jax.tree.map(lambda leaf: leaf[0], weights))
    return jax.tree.map(lambda leaf: np.stack([leaf] * copies), state)
