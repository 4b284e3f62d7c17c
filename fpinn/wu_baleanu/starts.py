"""Where the search for the likeliest (u0, nu, mu) of each record begins."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from fpinn._jax.chunks import map_in_chunks
from fpinn.maps.iteration import kernel
from fpinn.wu_baleanu.data import MU_RANGE, VALUE_RANGE
from fpinn.wu_baleanu.regressor import Regressor

_TYPICAL_MU = sum(MU_RANGE) / 2
_READ_VALUES = 20  # by the network: enough for a start, and its time grows with them
_SCANNED_VALUES = 16
_ORDERS, _ZOOMS = 40, 4  # each zoom keeps four cells of the grid, and so gains a digit


def starts(values: np.ndarray, observed: np.ndarray) -> list[np.ndarray]:
    """Arrays of shape (n, 3): the network's estimate, and more of them if u(0) is missing."""
    values = values[..., 0]
    if observed[0, 0]:
        exact, trusted = _from_three_values(values)
        return [np.where(trusted[:, None], exact, _from_network(values[:, 0], values, observed))]
    # Two values of u(0) lead to the same u(1), and each has its own peak of the likelihood.
    head = values[:, 1:_SCANNED_VALUES], observed[:, 2:_SCANNED_VALUES]
    guesses, scanned = map_in_chunks(_scan, head, 64, "Scanning orders", threads=True)
    return [_from_network(u0, values, observed) for u0 in guesses.T] + list(scanned.swapaxes(0, 1))


def _from_network(u0: np.ndarray, values: np.ndarray, observed: np.ndarray) -> np.ndarray:
    head = np.column_stack([u0, values[:, 1:_READ_VALUES]])[..., None]
    lengths = 1 + observed[:, 1:].sum(axis=1)
    mu, nu = Regressor.pretrained(noisy=True).estimate_any(head, lengths).T
    return np.column_stack([u0, nu, mu])


def _from_three_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The closed form, and where to prefer it: it foretells u(3), outside the network's range."""
    u0, u1, u2, u3 = values[:, :4].T
    mu = (u1 - u0) / (u0 * (1 - u0))
    nu = (u2 - u0 - mu * u1 * (1 - u1)) / (u1 - u0)
    foretold = u0 + nu * (1 + nu) / 2 * (u1 - u0) + mu * (nu * u1 * (1 - u1) + u2 * (1 - u2))
    foreign = (mu != mu.clip(*MU_RANGE)) | (values != values.clip(*VALUE_RANGE)).any(axis=1)
    return np.column_stack([u0, nu, mu]), foreign & np.isclose(foretold, u3, rtol=1e-9, atol=0)


def _preimages(u1: Array, mu: ArrayLike) -> Array:
    """Both roots u0 of u1 = u0 + mu u0 (1 - u0), or nearly the vertex if there are none."""
    gap = jnp.sqrt(jnp.maximum((1 + mu) ** 2 - 4 * mu * u1, 1e-8))
    return (1 + mu + jnp.array([-gap, gap])) / (2 * mu)


@jax.jit
@jax.vmap
def _scan(row: tuple[Array, Array]) -> tuple[Array, Array]:
    """Both guesses of u0 at a typical mu, and both starts at the order that forecasts best.

    Given nu, u(n) - k(n - 1) u(1) = (1 - k(n - 1)) u0 + mu sum_{0<j<n} k(n - 1 - j) f(u(j)) is
    linear in u0 and mu. So these starts need no guess, and hold outside the network's ranges.
    """
    values, usable = row
    lags = np.arange(len(usable))[:, None] - np.arange(len(usable))

    def regress(nu: Array) -> tuple[Array, Array]:
        weights = kernel(nu, len(values))
        sums = usable * (jnp.tril(weights[lags]) * (values * (1 - values))[:-1]).sum(axis=1)
        forgotten = usable * (1 - weights[1:])
        wanted = usable * (values[1:] - weights[1:] * values[0])
        distinct, rest = (
            vector - forgotten * (vector @ forgotten) / (forgotten @ forgotten)
            for vector in (sums, wanted)
        )
        mu = distinct @ rest / (distinct @ distinct)
        roots = _preimages(values[0], mu)
        # The tie between u0 and u(1) is steep near the vertex, so it only decides close calls.
        tied = ((wanted - mu * sums - roots[:, None] * forgotten) ** 2).sum(axis=1).min()
        return ((rest - mu * distinct) ** 2).sum() + 0.01 * tied, mu

    def zoom(span: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        cell = (span[1] - span[0]) / _ORDERS
        orders = span[0] + cell * (jnp.arange(_ORDERS) + 0.5)
        errors, growths = jax.vmap(regress)(orders)
        best = jnp.nanargmin(errors)
        return (orders[best] + jnp.array([-2, 2]) * cell).clip(0, 1), (growths[best], orders[best])

    _, (growths, orders) = jax.lax.scan(zoom, jnp.arange(2.0), length=_ZOOMS)
    found = jnp.broadcast_arrays(_preimages(values[0], growths[-1]), orders[-1], growths[-1])
    return _preimages(values[0], _TYPICAL_MU), jnp.stack(found, axis=1)
