"""Bayesian linear regression under several priors, each weighed by its marginal likelihood.

The model is z = X w + B v + unit noise. The nuisance v has a unit normal prior. Under each prior,
w is normal with one of `AMPLITUDES` as its deviation (MacKay, "Bayesian interpolation", 1992).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

from fpinn.shapes import Array, Scalar

AMPLITUDES = np.geomspace(1e-3, 1e5, 33)


class Posterior(NamedTuple):
    """A mixture of normals. In each prior's own rotated axes, the weights are independent."""

    probability: Float[Array, "priors amplitudes"]
    rotation: Float[Array, "priors axes weights"]
    mean: Float[Array, "priors amplitudes axes"]
    variance: Float[Array, "priors amplitudes axes"]
    nuisance: Float[Array, " nuisances"]  # v where w = 0
    coupling: Float[Array, "priors nuisances axes"]  # by how much w lowers v
    nuisance_factor: Float[Array, "nuisances nuisances"]  # a root of v's covariance given w
    freedom: Scalar  # the number of weights that the data determine


def regress(x: jax.Array, b: jax.Array, z: jax.Array) -> Posterior:
    """The posterior, given X as (priors, rows, weights), B as (rows, nuisances), and z."""
    count = b.shape[1]
    basis, triangle = jnp.linalg.qr(jnp.vstack([b, jnp.eye(count)]))
    factor = solve_triangular(triangle, jnp.eye(count))
    joined = jnp.concatenate([x, jnp.broadcast_to(z[:, None], (len(x), len(z), 1))], axis=2)
    explained = basis[:-count].T @ joined
    rest = jnp.pad(joined, ((0, 0), (0, count), (0, 0))) - basis @ explained
    # Zero rows keep the triangle square where there are fewer rows than weights.
    rest = jnp.pad(rest, ((0, 0), (0, max(rest.shape[2] - rest.shape[1], 0)), (0, 0)))
    reduced = jnp.linalg.qr(rest, mode="r")
    left, singular, rotation = jnp.linalg.svd(reduced[:, :-1, :-1])
    signal = jnp.einsum("pra,pr->pa", left, reduced[:, :-1, -1])[:, None]

    gain = (AMPLITUDES[:, None] * singular[:, None]) ** 2
    cost = (signal**2 / (1 + gain) + jnp.log1p(gain)).sum(axis=2) + reduced[:, -1, -1:] ** 2
    probability = jax.nn.softmax(-cost / 2, axis=(0, 1))
    variance = jnp.square(AMPLITUDES)[:, None] / (1 + gain)
    return Posterior(
        probability,
        rotation,
        mean=variance * singular[:, None] * signal,
        variance=variance,
        nuisance=factor @ explained[0, :, -1],
        coupling=factor @ explained[..., :-1] @ rotation.mT,
        nuisance_factor=factor,
        freedom=jnp.sum(probability[..., None] * gain / (1 + gain)),
    )


def average(posterior: Posterior) -> tuple[jax.Array, jax.Array]:
    """The mean of w, as each prior's share (priors, weights), and the mean of v."""
    shares = (posterior.probability[..., None] * posterior.mean).sum(axis=1)
    lowered = jnp.einsum("pna,pa->n", posterior.coupling, shares)
    return jnp.einsum("pa,paw->pw", shares, posterior.rotation), posterior.nuisance - lowered


def draw(
    posterior: Posterior, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draws from a posterior that is held in NumPy: each one's prior, w and v."""
    cumulative = np.cumsum(posterior.probability)
    chosen = np.searchsorted(cumulative, (np.arange(count) + 0.5) / count)
    prior, amplitude = np.unravel_index(chosen, posterior.probability.shape)
    mean, variance = posterior.mean[prior, amplitude], posterior.variance[prior, amplitude]
    rotated = rng.normal(mean, np.sqrt(variance))
    weights = np.array([row @ posterior.rotation[p] for p, row in zip(prior, rotated, strict=True)])
    lowered = np.array([posterior.coupling[p] @ row for p, row in zip(prior, rotated, strict=True)])
    noise = rng.normal(size=lowered.shape) @ np.transpose(posterior.nuisance_factor)
    return prior, weights, np.asarray(posterior.nuisance) - lowered + noise
