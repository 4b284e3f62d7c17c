"""Gauss-Newton on the curves, their initial values, the order and the law, all at once.

The curves start as the interpolated data and become solutions only as training converges. So a
poor early law cannot send them to infinity or out of phase, as it would if each step solved the
equation anew. Times are in units of the longest trajectory.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from fpinn._jax.compiled import bounded_jit
from fpinn.equations.system import System
from fpinn.inverse.law.network import Hidden, Priors, features, rates
from fpinn.inverse.law.posterior import Posterior, average, regress
from fpinn.march.fixed import integrate
from fpinn.march.linearisation import Linearisation
from fpinn.march.mesh import Mesh
from fpinn.operators.memory import Modes
from fpinn.shapes import Array, PerComponent, Scalar, Span, Vector

NODES = 10
LEAST_NOISE = 2e-6  # relative to the range of the data: about the error of the mesh
_MODES = Modes.resolving(1e-6)  # the first node of a panel that was halved twelve times
_ORDER_STEP = 0.1
_CURVE_STEP = 0.25  # relative to the range of the data
_FASTEST_FALL = 0.3  # the least share of the noise that one step leaves
_SHORTER, _LONGER = 0.5, 1.3  # factors of the steps, after one that turns back and after any other
# Training has settled once a step is this share of the noise, and changes the noise by this share.
_SETTLED_STEP, _SETTLED_NOISE = 0.1, 0.02

PerOrder = Float[Array, " orders"]


class Task(NamedTuple):
    """The data and the model. The leading axes are trajectory, then component."""

    mesh: Mesh  # on [0, 1]
    times: Float[Array, "trajectories nodes"]  # on the user's clock
    spans: Float[Array, " trajectories"]
    unit: Scalar  # the longest span on the user's clock
    rows: Float[Array, "trajectories components rows points"]  # take u0 and a curve to `values`
    values: Float[Array, "trajectories components rows"]
    counts: PerComponent  # the numbers of measurements
    scale: PerComponent  # the ranges of the data
    known: System  # on [0, 1], from 0
    hidden: Hidden
    priors: Priors
    order_sharing: Float[Array, "components orders"]  # 1 where a component has that order
    order_centre: PerOrder
    order_spread: PerOrder  # the deviation of the prior, and 0 for a fixed order
    order_limits: Span  # training stops outside them

    @property
    def edges(self) -> Vector:
        return self.mesh.edges


class State(NamedTuple):
    """What is trained, and how far training has come."""

    curves: Float[Array, "trajectories points components"]  # u0, and then the nodes
    kernel: Float[Array, "features components"]
    order: PerOrder
    noise: PerComponent  # relative to the range of the data
    last_step: Vector  # in the curves and the order, flat
    relaxation: Scalar
    distance: Scalar  # from convergence, which is reached below 1


@bounded_jit
def train(task: Task, state: State, steps: int) -> tuple[State, Posterior]:
    """Take at least one and at most `steps` steps. The posterior is that of the last."""

    def unfinished(carry: tuple) -> jax.Array:
        step, state, _ = carry
        inside = (state.order > task.order_limits[0]) & (state.order < task.order_limits[1])
        return (step == 0) | ((step < steps) & (state.distance > 1) & inside.all())

    def advance(carry: tuple) -> tuple:
        return carry[0] + 1, *step(task, carry[1])

    step = jax.jit(_step)  # so that it is traced once
    empty = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, task, state)[1])
    return jax.lax.while_loop(unfinished, advance, (0, state, empty))[1:]


def _step(task: Task, state: State) -> tuple[State, Posterior]:
    trajectories, _, size = state.curves.shape
    orders = len(state.order)
    offset, by_start, by_order, by_forcing, hidden = _linearise(task, state)

    # Whiten by the noise, and scale each unknown to a unit prior.
    rows = task.rows / (state.noise * task.scale)[:, None, None]

    def seen(change: jax.Array) -> jax.Array:
        return jnp.einsum("jcrn,jnc...->jcr...", rows, change)

    offset += by_order @ (task.order_centre - state.order)
    by_start, by_order = by_start * task.scale, by_order * task.order_spread
    target = task.values / (state.noise * task.scale)[:, None] - seen(offset)
    starts = jnp.einsum("jcrs,jk->jcrks", seen(by_start), jnp.eye(trajectories))
    nuisance = [part.reshape(target.size, -1) for part in (seen(by_order), starts)]
    by_weight = jnp.einsum("jcrns,jnf->fjcrs", seen(by_forcing) * task.scale, hidden)
    x = by_weight.reshape(len(by_weight), -1, size)[task.priors.columns]
    x = (x * task.priors.deviations[..., None, None]).swapaxes(1, 2)
    posterior = regress(x.reshape(len(x), target.size, -1), jnp.hstack(nuisance), target.ravel())

    shares, moved = average(posterior)
    shares = shares.reshape(len(shares), -1, size) * task.priors.deviations[..., None] * task.scale
    kernel = jnp.zeros_like(state.kernel).at[task.priors.columns].add(shares)
    order = task.order_centre + task.order_spread * moved[:orders]
    curves = offset + by_order @ moved[:orders]
    curves += jnp.einsum("jncs,js->jnc", by_start, moved[orders:].reshape(-1, size))
    curves += jnp.einsum("jncms,jms->jnc", by_forcing, hidden @ kernel)

    spent = (posterior.freedom + len(moved)) / size
    return _towards(task, state, curves, kernel, order, spent), posterior


def _towards(
    task: Task, state: State, curves: Array, kernel: Array, order: PerOrder, spent: Scalar
) -> State:
    """A safe part of the full step to these values, which spend so many degrees of freedom."""
    misfit = jnp.einsum("jcrn,jnc->jcr", task.rows, curves) - task.values
    noise = jnp.sqrt((misfit**2).sum(axis=(0, 2)) / jnp.maximum(task.counts - spent, 1))
    # The noise comes down no faster than the linearisation's error, or a sharp law would fit that.
    curve_step = (curves - state.curves) / task.scale
    largest, order_step = jnp.abs(curve_step).max(), jnp.abs(order - state.order).max()
    floor = jnp.maximum(
        state.noise * jnp.clip(order_step / _ORDER_STEP, _FASTEST_FALL, 1), LEAST_NOISE
    )
    noise = jnp.maximum(noise / task.scale, floor)

    step = jnp.r_[curve_step.ravel() / curve_step.size**0.5, order - state.order]
    reversal = step @ state.last_step < -0.5 * state.last_step @ state.last_step
    relaxation = jnp.minimum(state.relaxation * jnp.where(reversal, _SHORTER, _LONGER), 1)
    length = jnp.array([relaxation, _ORDER_STEP / order_step, _CURVE_STEP / largest]).min()
    distance = jnp.maximum(
        jnp.maximum(largest, order_step) / (_SETTLED_STEP * noise.min()),
        jnp.abs(jnp.log(noise / state.noise)).max() / _SETTLED_NOISE,
    )
    curves, kernel, order = jax.tree.map(
        lambda old, new: old + length * (new - old), state[:3], (curves, kernel, order)
    )
    return State(curves, kernel, order, noise, step, relaxation, distance)


def _linearise(task: Task, state: State) -> tuple[jax.Array, ...]:
    """Solutions near the curves, as an affine function of the unknowns.

    Returns:
        Their value for a network of 0; their derivatives in u0, in the order, and in the
        network's output at the nodes; and the hidden layer at the nodes.
    """
    u0, curves = state.curves[:, :1], state.curves[:, 1:]
    trajectories, nodes, size = curves.shape

    def inputs(t: jax.Array, u: jax.Array) -> jax.Array:
        return jnp.append(u, t)[: len(task.hidden.low)]

    def parts(t: jax.Array, u: jax.Array) -> tuple[jax.Array, jax.Array]:
        both = jnp.stack([task.known.rhs(t, u), rates(task.hidden, state.kernel, inputs(t, u))])
        return both, both

    at_nodes = jax.vmap(jax.vmap(jax.jacfwd(parts, argnums=1, has_aux=True)))
    slopes, forcing = at_nodes(task.times, curves)
    # A known part such as u log u has no value where noise takes the data below 0.
    slopes, forcing = (jnp.where(jnp.isfinite(a), a, 0) for a in (slopes, forcing))
    hidden = features(task.hidden, jax.vmap(jax.vmap(inputs))(task.times, curves))

    def operators(order: jax.Array) -> tuple[jax.Array, jax.Array]:
        own = task.order_sharing @ order
        integral = partial(integrate, task.known._replace(order=own), task.mesh, _MODES)
        matrices = jax.vmap(integral, out_axes=2)(jnp.eye(nodes)[:, None].repeat(size, axis=1))
        return (task.spans[:, None] ** own)[..., None, None] * matrices, task.unit**own

    # A component's integral depends on one order only, so one tangent serves all orders.
    (integral, factor), (integral_rate, factor_rate) = jax.jvp(
        operators, (state.order,), (jnp.ones_like(state.order),)
    )
    known, learned = forcing[:, :, 0], forcing[:, :, 1]
    slope = factor[:, None] * slopes[:, :, 0] + slopes[:, :, 1]
    units = jnp.eye(size * nodes).reshape(-1, size, nodes)
    linearised = Linearisation(integral, jnp.moveaxis(slope, 1, -1), task.scale[:, None])
    inverse = jax.vmap(Linearisation.solve, (Linearisation(0, 0, None, None), None))(
        linearised, units
    )
    inverse = jnp.einsum("jsmcn->jncms", inverse.reshape(trajectories, size, nodes, size, nodes))

    def integrated(matrices: jax.Array, values: jax.Array) -> jax.Array:
        return jnp.einsum("jcnm,jmc->jnc", matrices, values)

    residual = u0 + integrated(integral, factor * known) - curves
    drift = integrated(integral_rate, factor * known + learned)
    drift += integrated(integral, factor_rate * known)
    offset = jnp.hstack([u0, curves + jnp.einsum("jncms,jms->jnc", inverse, residual)])
    same_start = jnp.broadcast_to(jnp.eye(size), (trajectories, 1, size, size))
    by_start = jnp.hstack([same_start, inverse.sum(axis=3)])
    inverse = jnp.pad(inverse, ((0, 0), (1, 0), (0, 0), (0, 0), (0, 0)))
    by_order = jnp.einsum("jncms,jms,so->jnco", inverse, drift, task.order_sharing)
    by_forcing = jnp.einsum("jncms,jsmk->jncks", inverse, integral)
    return offset, by_start, by_order, by_forcing, hidden
