"""The loss of a network on a stretch of time, and the compiled loop that lowers it.

The residual r of the integral equation is multiplied by (I - W df/du)^-1. That makes it the
network's error to first order, so stiff and slow components weigh alike, and its Jacobian in the
weights is that of the network alone.

Far from the solution, the first order says nothing, and leads to false branches. So the residual
counts only up to a *front*, where f departs from its linearisation. Beyond that, the network is
asked to stay level. The front moves on as the network learns, as causality has it.

Switches keep their decisions throughout, so f is smooth. A stretch ends where one would change.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, PyTree

from fpinn.equations.system import System
from fpinn.kernels.kernel import Rules
from fpinn.march.fixed import along_windows
from fpinn.march.memory import Memory
from fpinn.march.mesh import Mesh
from fpinn.march.newton import corrected
from fpinn.march.window import Equation, make_rules
from fpinn.operators.memory import Modes
from fpinn.shapes import Array, AtNodes, Count, Flag, PerComponent, Scalar, Vector
from fpinn.solvers.pinn.network import Inputs, Model, Outputs, TanhNetwork, outputs
from fpinn.solvers.pinn.optimizer import Gram, Optimizer, Residuals
from fpinn.solvers.trial import Frame

NODES = 14  # on each window
LONGEST_ROUND = 1000  # steps
_TRUST = 0.1  # of |u|, by which the second order may move it before the front
_LEVEL_WEIGHT = 0.02  # of a point beyond the front
_MOST_EMPHASIS = 1e3  # of a point where u is still small

AtEachNode = Float[Array, "points components"]


class Task(NamedTuple):
    """What the loss needs besides the weights."""

    system: System
    memory: Memory
    mesh: Mesh  # padded, so that one program serves all meshes
    points: Count  # on the windows that are not padding
    frame: Frame
    inputs: Inputs
    floor: PerComponent  # the least size of each component
    rtol: Scalar  # these two end the training
    atol: PerComponent


class Lesson(NamedTuple):
    """What the residual says of a network."""

    error: AtEachNode  # beyond the front, the departure from a level line
    emphasis: AtEachNode
    front: Count  # the number of points before it
    change: PerComponent  # max |u - u_start| before the front
    excess: PerComponent  # the largest error over its allowance

    @property
    def loss(self) -> Scalar:
        """The mean square of the weighted error."""
        return jnp.sum((self.emphasis * self.error) ** 2) / jnp.sum(self.emphasis != 0).clip(1)


def lesson(task: Task, rules: Rules, u: AtEachNode) -> Lesson:
    """Judge a curve by its residual. The derivative in `u` is that of Gauss-Newton."""
    frame, index = task.frame, np.arange(len(u))[:, None]
    system = task.system._replace(rhs=task.system.rhs.holding(task.memory.held))
    both = along_windows(system, rules, task.memory, task.mesh, lax.stop_gradient(u.T), _settle)
    aim, second_order = jnp.split(both.T, 2, axis=1)

    size = jnp.maximum(_running_max(jnp.abs(aim)), task.floor)
    trusted = ((second_order <= _TRUST * size) | (size == 0)) & jnp.isfinite(aim + second_order)
    front = jnp.min(jnp.where(trusted, task.points, index)).clip(max=task.points)
    last = jnp.minimum(index[:, 0], front - 1)
    aim = jnp.where(front > 0, aim[last], frame.u_start)
    size = jnp.where(front > 0, size[last], task.floor)

    # Growth amplifies the square of an early error. So that must be small beside u as it is then.
    peak = jnp.maximum(size[-1], jnp.finfo(u.dtype).tiny ** 0.9)
    emphasis = jnp.sqrt(peak / jnp.maximum(size, peak / _MOST_EMPHASIS**2)) / peak
    emphasis *= jnp.where(index < front, 1, _LEVEL_WEIGHT) * (index < task.points)
    error = jnp.where(index < task.points, u - aim, 0)
    excess = jnp.abs(error).max(axis=0) / (task.rtol * peak + task.atol)
    return Lesson(error, emphasis, front, jnp.abs(aim - frame.u_start).max(axis=0), excess)


def _running_max(values: AtEachNode) -> AtEachNode:
    return lax.scan(lambda most, row: (jnp.maximum(most, row),) * 2, values[0], values)[1]


def _settle(equation: Equation, curve: AtNodes, u_start: PerComponent) -> tuple[AtNodes, AtNodes]:
    """A window's corrected curve, and under it how far the neglected second order would move it."""
    u, f, linearisation = corrected(equation, curve, u_start, jnp.abs(u_start))
    gain = jnp.abs(equation.weights[:, -1].sum(axis=-1, keepdims=True))
    stiffness = jnp.abs(jnp.diagonal(linearisation.amplifying(gain[:, 0])).T)
    neglected = jnp.abs(equation.rhs.along(equation.t, u, u_start) - f)
    return jnp.concatenate([u, neglected * gain / (1 + stiffness)]), f


def curve(model: Model, task: Task, weights: PyTree) -> AtEachNode:
    """The trial solution at the nodes."""
    return task.frame.values(task.inputs, outputs(model, weights, task.inputs))


class Round(NamedTuple):
    """Where a run of steps has got to."""

    weights: PyTree
    optimizer: PyTree
    steps: Count
    losses: Vector  # before each step, and after the last
    front: Count
    change: PerComponent
    excess: PerComponent
    over: Flag


def train(
    model: Model,
    optimizer: Optimizer,
    task: Task,
    modes: Modes,
    weights: PyTree,
    state: PyTree,
    steps: Count,
) -> Round:
    """Take so many steps, or fewer if the error falls within its allowance."""
    rules, factors = make_rules(task.system, NODES, modes), task.frame.factors(task.inputs)

    def weighted(weights: PyTree, points: tuple[Inputs, Outputs, Outputs]) -> Outputs:
        inputs, gain, wanted = points
        return gain * model.apply(weights, inputs) - wanted

    def gram(own: TanhNetwork, weights: PyTree, points: tuple[Inputs, Outputs, Outputs]) -> Gram:
        inputs, gain, _ = points
        return gain * own.gram(weights, inputs) * gain.T

    short_way = None if model.own is None else partial(gram, model.own)

    def step_copy(copy: tuple[PyTree, PyTree, Outputs, Outputs, Flag]) -> tuple[PyTree, PyTree]:
        weights, state, gain, wanted, due = copy
        residuals = Residuals(weighted, (task.inputs, gain, wanted), short_way)
        return lax.cond(
            due, lambda *now: optimizer.step(residuals, *now), lambda *now: now, weights, state
        )

    def by_copy(values: Array) -> Array:
        return jnp.moveaxis(values.reshape(*values.shape[:-1], model.copies, -1), -2, 0)

    def advance(last: Round) -> Round:
        u = curve(model, task, last.weights)
        told = lesson(task, rules, u)
        met = (told.excess <= 1) & (told.front == task.points)
        over = met.all() | (last.steps >= steps)
        gain, wanted = (
            factors * told.emphasis,
            (u - told.error - task.frame.u_start) * told.emphasis,
        )
        due = ~over & ~by_copy(met).all(axis=1)
        copies = last.weights, last.optimizer, by_copy(gain), by_copy(wanted), due
        losses = last.losses.at[last.steps].set(told.loss)
        weights, state = lax.map(step_copy, copies)
        taken = last.steps + ~over
        return Round(weights, state, taken, losses, told.front, told.change, told.excess, over)

    zero, losses = jnp.zeros_like(task.points), jnp.zeros(LONGEST_ROUND + 1)
    first = Round(weights, state, zero, losses, zero, task.floor, task.floor, jnp.array(False))
    return lax.while_loop(lambda last: ~last.over, advance, first)
