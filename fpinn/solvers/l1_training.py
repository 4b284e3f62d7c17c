"""Training a network on the residual of the L1 scheme, in one compiled loop."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Float, PyTree

from fpinn._jax.arrays import full_precision, product
from fpinn._jax.chunks import scan_chunks
from fpinn._jax.compiled import bounded_jit
from fpinn.equations.system import System
from fpinn.operators import l1_sums
from fpinn.operators.l1 import caputo_l1
from fpinn.shapes import Array, PerComponent, Scalar, Vector
from fpinn.solvers.pinn.optimizer import optax_step
from fpinn.solvers.trainable import first_rates
from fpinn.solvers.trial import Frame

MAX_GRADING = 20
_MATRIX_ENTRIES = 2**21  # beyond this, the linear-time sum is quicker than a stored matrix
_CHUNK = 4096
_GROWING = 0.5  # the share of the steps during which the span grows
_LEARNING_RATE, _WARM_UP = 3e-3, 100  # and the steps in which it is reached
_PAPERS_ORDER, _PAPERS_RATE = 0.7, 10  # its hardest case
_LEAST_SIZE = 0.1  # of the scale, which stands in for |u| while that is smaller


class SigmoidNetwork(nn.Module):
    """The paper's network, for inputs in [0, 1]. It starts as the zero function.

    The sigmoids are shifted to a mean of 0 and scaled to a slope of 1. The next layer could absorb
    both, so the functions are the same, but the signal no longer fades from layer to layer.
    """

    hidden: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        dense = partial(nn.Dense, precision=full_precision())
        spread = nn.initializers.normal(1.0)
        first = dense(self.hidden[0], kernel_init=spread, bias_init=spread)
        x = 4 * nn.sigmoid(4 * first(2 * x.astype(jnp.float32) - 1)) - 2
        for width in self.hidden[1:]:
            x = 4 * nn.sigmoid(dense(width)(x)) - 2
        return dense(self.outputs, kernel_init=nn.initializers.zeros)(x)


# Compiled loops are found again by the identity of the network and of the optimizer.
default_network = lru_cache(maxsize=64)(SigmoidNetwork)


@lru_cache(maxsize=64)
def default_optimizer(steps: int) -> optax.GradientTransformation:
    """Adam, with a rate that is steady while the span grows and then falls."""
    growing = int(_GROWING * steps)
    steady = optax.linear_schedule(_LEARNING_RATE / _WARM_UP, _LEARNING_RATE, _WARM_UP)
    falling = optax.cosine_decay_schedule(_LEARNING_RATE, steps - growing, 1e-3)
    return optax.adam(optax.join_schedules([steady, falling], [growing]), b2=0.99)


class Recipe(NamedTuple):
    """What a loop is compiled for. A module may hold lists, but its methods can be hashed."""

    init: Callable[..., PyTree]
    apply: Callable[..., Any]
    optimizer: optax.GradientTransformation
    steps: int
    grow_span: bool
    uniform: bool  # known to be, which only the linear-time sum can use


class Mesh(NamedTuple):
    """What the loss needs besides the weights. Its first time is t0, which has no residual."""

    system: System
    coordinate: Vector  # evenly spaced in [0, 1]: the network's input
    elapsed: Vector  # the time since t0
    frame: Frame  # its scale is a first guess at how far each component moves
    power: PerComponent  # of the coordinate in the trial solution
    matrices: (
        Float[Array, "orders points points"] | None
    )  # of the L1 scheme: one for all components, or one for each


class State(NamedTuple):
    """All that a run needs to resume."""

    weights: PyTree
    optimizer: optax.OptState
    history: Vector
    best_weights: PyTree  # a steady learning rate leaves the last weights at a random spot
    best_loss: Scalar


def default_grading(system: System, points: int) -> float:
    """The grading that resolves the start as a uniform mesh does in the paper's hardest case.

    A solution starts as a series in rate * t^order.
    """
    rates = np.abs(_own_rates(system)) * np.diff(system.t_span) ** system.order
    excess = np.log(np.maximum(np.nan_to_num(rates, posinf=0) / _PAPERS_RATE, 1)) / np.log(points)
    return float(np.clip(np.max((_PAPERS_ORDER + excess) / system.order), 1, MAX_GRADING))


@bounded_jit
def _own_rates(system: System) -> PerComponent:
    return jnp.diag(jax.jacfwd(system.rhs, 1)(system.t_span[0], system.initial[0]))


def make_mesh(system: System, points: int, grading: float) -> Mesh:
    """The mesh of `points` steps whose times go as the coordinate to the power `grading`."""
    coordinate: Vector = np.linspace(0, 1, points + 1, dtype=system.order.dtype)
    elapsed = np.diff(system.t_span) * coordinate**grading
    orders = system.order[:1] if np.ptp(system.order) == 0 else system.order
    matrices = _matrices(elapsed, orders) if len(orders) * points**2 <= _MATRIX_ENTRIES else None
    t0, span, root, no_knee = np.array(
        [system.t_span[0], elapsed[-1], 1 / grading, np.inf], elapsed.dtype
    )
    frame = Frame(t0, 0 * t0, span, root, no_knee, system.initial[0], _scale(system, elapsed))
    # A factor steeper than t^order would magnify the network's jitter in the first residuals.
    power = np.maximum(grading * system.order, 1)
    return jax.device_put(Mesh(system, coordinate, elapsed, frame, power, matrices))


_matrices = jax.jit(jax.vmap(l1_sums.matrix, (None, 0)))


@bounded_jit
def _scale(system: System, elapsed: Vector) -> PerComponent:
    duration = elapsed[-1] ** system.order
    drift = jnp.nanmean(jnp.abs(first_rates(system, elapsed)), axis=0) * duration
    drift /= jnp.fmax(-_own_rates(system) * duration, 1)  # a decay ends the drift early
    scale = jnp.fmax(jnp.abs(system.initial[0]), drift)
    return jnp.where(scale > 0, scale, jnp.where(scale.max() > 0, scale.max(), 1))


def outputs(apply: Callable[..., Any], weights: PyTree, inputs: Array, components: int) -> Array:
    """A network at a vector of inputs, with a column for each component."""

    def evaluate(inputs: Array) -> Array:
        values = jnp.asarray(apply(weights, inputs[:, None]))
        if values.shape[:1] != inputs.shape or values.size != len(inputs) * components:
            raise ValueError(
                f"The network must map inputs of shape (n, 1) to (n, {components}), one value for "
                f"each component, but for n = {len(inputs)} it returns shape {values.shape}."
            )
        return values.reshape(len(inputs), components).astype(inputs.dtype)

    if len(inputs) <= 4 * _CHUNK:
        return evaluate(inputs)
    # Recomputing the hidden layers for the gradient is quicker than storing them all.
    return scan_chunks(jax.checkpoint(evaluate), (inputs,), _CHUNK)


@partial(bounded_jit, static_argnames="recipe")
def change(recipe: Recipe, weights: PyTree, mesh: Mesh, coordinate: Vector) -> Array:
    """The trial solution less u0."""
    values = outputs(recipe.apply, weights, coordinate, len(mesh.frame.scale))
    factor = coordinate[:, None] ** mesh.power
    # Through sinh, the optimizer's jitter is a share of u, and cannot flip the sign of a small u.
    return mesh.frame.change(factor, jnp.sinh(values) if recipe.grow_span else values)


@partial(bounded_jit, static_argnames="recipe")
def start(recipe: Recipe, mesh: Mesh, seed: int) -> State:
    """The state before the first step."""
    weights = recipe.init(jax.random.key(seed), mesh.coordinate[:, None])
    history = jnp.zeros(recipe.steps, mesh.frame.scale.dtype)
    return State(weights, recipe.optimizer.init(weights), history, weights, history[0] + jnp.inf)


@partial(bounded_jit, static_argnames="recipe")
def train(recipe: Recipe, mesh: Mesh, state: State, first: int, last: int) -> State:
    """Take the steps from `first` up to `last`."""

    def take_step(step: Array, state: State) -> State:
        reach = (step + 1) / (_GROWING * recipe.steps)
        losses = partial(_losses, recipe, mesh, reach)
        (value, whole), gradient = jax.value_and_grad(losses, has_aux=True)(state.weights)
        now = value, gradient, state.weights, state.optimizer
        weights, optimizer_state = optax_step(recipe.optimizer, lambda w: losses(w)[0], *now)
        better = (reach >= 1) & (value < state.best_loss)
        return State(
            weights,
            optimizer_state,
            state.history.at[step].set(whole),
            jax.tree.map(partial(jnp.where, better), state.weights, state.best_weights),
            jnp.where(better, value, state.best_loss),
        )

    return lax.fori_loop(first, last, take_step, state)


def _losses(recipe: Recipe, mesh: Mesh, reach: Scalar, weights: PyTree) -> tuple[Scalar, Scalar]:
    """The loss to train on, and the paper's loss over the whole span."""
    u0, times = mesh.system.initial[0], mesh.system.t_span[0] + mesh.elapsed[1:]
    rhs = partial(jax.vmap(mesh.system.rhs), times)
    changes = change(recipe, weights, mesh, mesh.coordinate)
    u = u0 + changes[1:]
    # Where the network strays out of the domain of rhs, the rate at u0 stands in.
    defined = jnp.isfinite(rhs(lax.stop_gradient(u))).all(axis=1, keepdims=True)
    residuals = _derivative(mesh, changes, recipe.uniform) - rhs(jnp.where(defined, u, u0))
    unitless = residuals * (mesh.elapsed[-1] ** mesh.system.order / mesh.frame.scale)
    if recipe.grow_span:
        # Growth amplifies an error as much as it does u, so a residual counts relative to |u| so
        # far. The gradient must pass through that size, or shrinking u would seem to be a gain.
        floor = jnp.maximum(jnp.abs(u0) / mesh.frame.scale, _LEAST_SIZE)
        size = jnp.maximum(lax.cummax(jnp.abs(u) / mesh.frame.scale, axis=0), floor)
        reached = jnp.clip((reach - mesh.coordinate[:-1, None]) * len(u), 0, 1)
        unitless *= reached / size
    return norm(unitless), norm(residuals)


def _derivative(mesh: Mesh, u: Array, uniform: bool) -> Array:
    """The L1 derivative at all times but the first."""
    if mesh.matrices is None:
        span, order = mesh.elapsed[-1], mesh.system.order
        times = np.linspace(0, 1, len(u)) if uniform else mesh.elapsed / span
        return caputo_l1(u, times, order)[1:] / span**order
    if len(mesh.matrices) == 1:
        return product("nk,kc->nc", mesh.matrices[0], jnp.diff(u, axis=0))
    return product("cnk,kc->nc", mesh.matrices, jnp.diff(u, axis=0))


def norm(residuals: Array) -> Scalar:
    """The root of the sum of squares, with a gradient of 0 at 0."""
    squares = jnp.sum(residuals**2)
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))
