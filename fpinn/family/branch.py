"""Training the branch: Levenberg-Marquardt on its hidden layers, with the readout projected out.

This is variable projection (Golub and Pereyra, 1973, with Kaufman's Jacobian, 1975) and geodesic
acceleration (Transtrum and Sethna, 2012). The Jacobian would have a row for each set and mode, and
take gigabytes. Its Gram matrix factors over sets and modes, so it is built directly.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Float

from fpinn._jax.arrays import choose
from fpinn.shapes import Array, Scalar

Layers = tuple[jax.Array, jax.Array]  # each a kernel, with the bias as its last row

_FIRST_SPREAD, _BIAS_SPREAD, _COPY_SPREAD = 1.2, 0.5, 0.2  # of new units' weights
_STIFFENING, _EASING, _MOST_DAMPING = 4, 8, 1e6  # after each try, and after each step


class Batch(NamedTuple):
    """A weighted ridge regression of `targets` on the branch's hidden layer."""

    inputs: Float[Array, "sets dimension"]
    targets: Float[Array, "sets rank"]  # times the weights
    weights: Float[Array, "sets 1"]
    ridge: Scalar


class _Projection(NamedTuple):
    basis: jax.Array
    triangle: jax.Array
    readout: jax.Array
    misfit: jax.Array
    loss: jax.Array


def widened(
    layers: tuple[np.ndarray, np.ndarray], mixers: int, width: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`layers` with random units added, which leave the old units' values as they are."""
    first, second = layers
    old_mixers, old_width = first.shape[1], second.shape[1]
    added = (
        rng.normal(size=(len(first), mixers - old_mixers)) * _FIRST_SPREAD / np.sqrt(len(first) - 1)
    )
    second = np.vstack([second[:-1], np.zeros((mixers - old_mixers, old_width)), second[-1:]])
    scale = np.r_[np.full(mixers, mixers**-0.5), _BIAS_SPREAD][:, None]
    return np.hstack([first, added]), np.hstack(
        [second, rng.normal(size=(mixers + 1, width - old_width)) * scale]
    )


def replicated(
    layers: tuple[np.ndarray, np.ndarray], width: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`layers` with perturbed copies of trained units added, which do better than random ones."""
    first, second = layers
    copies = second[:, np.arange(width - second.shape[1]) % second.shape[1]]
    return first, np.hstack([second, rng.normal(copies, _COPY_SPREAD)])


@jax.jit
def fit_readout(layers: Layers, batch: Batch) -> jax.Array:
    """The best readout for fixed hidden layers."""
    features = batch.weights * _activations(layers, batch.inputs)[1]
    width = features.shape[1]
    rows = jnp.hstack([features, batch.targets])
    triangle = jnp.linalg.qr(jnp.vstack([rows, batch.ridge * jnp.eye(width, rows.shape[1])]), "r")
    return solve_triangular(triangle[:width, :width], triangle[:width, width:])


@jax.jit
def train_branch(
    layers: Layers, batch: Batch, damping: jax.Array, steps: int
) -> tuple[Layers, jax.Array, jax.Array]:
    """Take `steps` steps. Returns the layers, their best readout, and the damping to go on with."""
    start, unravel = ravel_pytree(layers)

    def features(flat: jax.Array) -> jax.Array:
        return batch.weights * _activations(unravel(flat), batch.inputs)[1]

    def step(_: int, state: tuple) -> tuple:
        flat, fit, damping = state
        gram = _gram(unravel(flat), batch, fit)
        pull_back = jax.vjp(features, flat)[1]
        (descent,) = pull_back(fit.misfit @ fit.readout.T)

        def attempt(trial: tuple) -> tuple:
            damping = trial[2]
            factor = jnp.linalg.cholesky(
                gram + damping * fit.loss * jnp.eye(len(flat)), symmetrize_input=False
            )
            velocity = cho_solve((factor, True), descent)
            slope, bend = jax.jvp(
                lambda x: jax.jvp(features, (x,), (velocity,))[1], (flat,), (velocity,)
            )
            drift = solve_triangular(fit.triangle, fit.basis.T @ (slope @ fit.readout))
            curvature = 2 * slope @ drift - bend @ fit.readout
            curvature -= fit.basis @ (fit.basis.T @ curvature)
            (push,) = pull_back(curvature @ fit.readout.T)
            moved = flat + velocity + cho_solve((factor, True), push) / 2
            return moved, _project(features(moved), batch), _STIFFENING * damping

        def rejected(trial: tuple) -> jax.Array:
            return ~(trial[1].loss < fit.loss) & (trial[2] < _MOST_DAMPING)

        moved, new_fit, damping = jax.lax.while_loop(rejected, attempt, state)
        better = new_fit.loss < fit.loss
        kept = choose(better, (moved, new_fit), (flat, fit))
        return *kept, damping / _EASING

    state = (start, _project(features(start), batch), damping)
    flat, fit, damping = jax.lax.fori_loop(0, steps, step, state)
    return unravel(flat), fit.readout, damping


def _with_ones(values: jax.Array) -> jax.Array:
    return jnp.pad(values, ((0, 0), (0, 1)), constant_values=1)


def _activations(layers: Layers, inputs: jax.Array) -> tuple[jax.Array, jax.Array]:
    mixed = jnp.tanh(_with_ones(inputs) @ layers[0])
    return mixed, jnp.tanh(_with_ones(mixed) @ layers[1])


def _project(features: jax.Array, batch: Batch) -> _Projection:
    sets, width = features.shape
    basis, triangle = jnp.linalg.qr(jnp.vstack([features, batch.ridge * jnp.eye(width)]))
    amounts = basis[:sets].T @ batch.targets
    readout = solve_triangular(triangle, amounts)
    misfit = batch.targets - basis[:sets] @ amounts
    loss = jnp.sum(misfit**2) + jnp.sum((batch.ridge * readout) ** 2)
    return _Projection(basis[:sets], triangle, readout, misfit, loss)


def _gram(layers: Layers, batch: Batch, fit: _Projection) -> jax.Array:
    """J^T J, where J is the Jacobian of the misfit in both layers' weights."""
    mixed, hidden = _activations(layers, batch.inputs)
    width, basis_rows = hidden.shape[1], fit.basis.T
    mixed_ones, gate = _with_ones(mixed), batch.weights * (1 - hidden**2)

    # In the second layer, J[set, mode; mixer, unit] = mixed[set, mixer] gate[set, unit] readout[
    # unit, mode]. Its sum over sets is symmetric in the two mixers, so half the pairs will do.
    columns, gate_rows, count = mixed_ones.T, gate.T, len(layers[1])
    left, right = np.triu_indices(count)
    pairs = jax.lax.map(lambda pair: gate_rows * pair @ gate, columns[left] * columns[right])
    position = np.zeros((count, count), int)
    position[left, right] = position[right, left] = np.arange(len(left))
    whole = pairs[position].swapaxes(1, 2).reshape(count * width, -1)
    shadow = jax.lax.map(lambda row: gate_rows * row @ fit.basis, columns).reshape(-1, width)
    overlap = jnp.tile(fit.readout @ fit.readout.T, (count, count))
    second_block = (whole - shadow @ shadow.T) * overlap

    paths = (layers[1][:-1].T[:, :, None] * fit.readout[:, None]).reshape(width, -1)
    reach = (gate @ paths).reshape(*mixed.shape, -1) * (1 - mixed**2)[:, :, None]

    def first_layer_row(index: jax.Array) -> tuple[jax.Array, ...]:
        entry, mixer = jnp.divmod(index, mixed.shape[1])
        row = _with_ones(batch.inputs)[:, entry, None] * reach[:, mixer]
        projected = row - fit.basis @ (basis_rows @ row)
        return row.ravel(), projected.ravel(), columns @ (projected @ fit.readout.T * gate)

    rows, projected, cross = jax.lax.map(first_layer_row, np.arange(layers[0].size))
    cross = cross.reshape(len(rows), -1)
    return jnp.block([[projected @ rows.T, cross], [cross.T, second_block]])
