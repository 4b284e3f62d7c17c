"""Solving with I - W df/du on the host by sparse LU, with df/du at its mean over the window."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
from jaxtyping import Float
from scipy.sparse.linalg import spilu, splu

from fpinn.equations.sparse.pattern import Pattern

_WORST_CONDITION = 1e11  # of W's eigenvectors; 12 nodes have about 1e6
_DROPPED, _MOST_FILL = 0.1, 3  # of incomplete factors; finer ones cost more than they save
# The diagonal is the pivot unless it is tiny, which keeps the order and each component's own scale.
_SETTINGS = {"permc_spec": "NATURAL", "diag_pivot_thresh": 1e-3, "panel_size": 1, "relax": 1}

# SciPy frees factors only in the thread that made them, and XLA calls from any of its own.
_keeper = ThreadPoolExecutor(1, "fpinn-factors")

Columns = Float[np.ndarray, "components count"]
Block = Float[np.ndarray, "nodes components count"]


class Shifted:
    """The factors of I - step * J. A row of `steps` has one step, or one for each component.

    Several rows make the blocks of one matrix, as SciPy spends long on each call.
    """

    def __init__(self, pattern: Pattern, values: np.ndarray, steps: np.ndarray | float) -> None:
        (order, exact), steps = pattern.elimination, np.atleast_2d(steps)
        self._order = (order + pattern.size * np.arange(len(steps))[:, None]).ravel()
        steps = np.broadcast_to(steps, (len(steps), pattern.size))[:, pattern.rows]
        matrix = pattern.rearranged((pattern.rows == pattern.columns) - steps * values)
        if not np.isfinite(matrix.data).all():
            raise np.linalg.LinAlgError
        try:
            self._factors = (
                splu(matrix, **_SETTINGS)
                if exact
                else spilu(matrix, _DROPPED, _MOST_FILL, **_SETTINGS)
            )
        except RuntimeError as singular:
            raise np.linalg.LinAlgError from singular

    def solve(self, b: Columns, transposed: bool = False) -> Columns:
        found = self._factors.solve(b[self._order], "T" if transposed else "N")
        x = np.empty(found.shape, found.dtype)
        x[self._order] = found
        return x


def solved(
    pattern: Pattern, b: np.ndarray, values: np.ndarray, weights: np.ndarray, transposed: bool
) -> np.ndarray:
    """Close to A^-1 b, for b of shape (count, components, nodes). It is NaN if A is singular."""
    entries, matrices = (own.astype(float).tobytes() for own in (values, weights))

    def solve() -> np.ndarray:
        try:
            with np.errstate(all="ignore"):
                solver = _solver(pattern, entries, matrices, b.shape[-1])
                return solver(np.ascontiguousarray(b.T, float), transposed).T
        except np.linalg.LinAlgError:
            return np.full_like(b, np.nan)

    return _keeper.submit(solve).result()


@lru_cache(maxsize=2)  # each step of an iteration, and the error estimate, ask for the same
def _solver(
    pattern: Pattern, entries: bytes, matrices: bytes, nodes: int
) -> Callable[[Block, bool], Block]:
    values, weights = np.frombuffer(entries), np.frombuffer(matrices).reshape(-1, nodes, nodes)
    # The eigenvectors of W would magnify the errors of incomplete factors.
    if pattern.elimination.affordable and (weights == weights[0]).all():
        steps, vectors = np.linalg.eig(weights[0])
        if np.linalg.cond(vectors) < _WORST_CONDITION:
            return _diagonalised(pattern, values, steps, vectors)
    return _node_by_node(pattern, values, weights)


def _diagonalised(
    pattern: Pattern, values: np.ndarray, steps: np.ndarray, vectors: np.ndarray
) -> Callable[[Block, bool], Block]:
    """Exactly, in the eigenvectors of W. Of a conjugate pair, one gives the other."""
    kept = steps.imag >= 0
    into = np.linalg.inv(vectors)[kept].astype(complex)
    back = vectors.T[kept] * (1 + (steps[kept, None].imag > 0)).astype(complex)
    factors = Shifted(pattern, values, steps[kept, None].astype(complex))
    into, back = (np.r_[own.real, own.imag] for own in (into, back))

    def solve(b: Block, transposed: bool) -> Block:
        first, last = (back, into) if transposed else (into, back)
        # Unlike a matrix product, einsum starts no threads to compete with XLA's.
        parts = np.einsum("kn,ncs->kcs", first, b)
        real, imaginary = parts.reshape(2, -1, b.shape[-1])
        x = factors.solve(real + 1j * imaginary, transposed)
        return np.einsum("kn,kcs->ncs", last, np.array([x.real, -x.imag]).reshape(parts.shape))

    return solve


def _node_by_node(
    pattern: Pattern, values: np.ndarray, weights: np.ndarray
) -> Callable[[Block, bool], Block]:
    """For mixed orders, with Crout's lower factor of each W in its place.

    That is close for slow and stiff modes alike (van der Houwen and de Swart, 1997).
    """
    lower, nodes = weights.copy(), weights.shape[-1]
    for k in range(nodes):
        row = lower[:, None, k, k + 1 :] / lower[:, k, k, None, None]
        lower[:, k:, k + 1 :] -= lower[:, k:, k, None] * row
    run = pattern.size // len(weights)
    steps = np.diagonal(lower, axis1=1, axis2=2).T.repeat(run, axis=1)
    shares = lower / np.diagonal(lower, axis1=1, axis2=2)[:, None]
    shares = np.tril(shares, -1).transpose(1, 2, 0)[..., None, None]
    factors = [Shifted(pattern, values, step) for step in steps]

    def solve(b: Block, transposed: bool) -> Block:
        # A node's x - b is its step times J x, which the later nodes take their shares of.
        x = b.copy()
        runs = x.reshape(nodes, len(weights), run, -1)
        for k in range(nodes)[:: -1 if transposed else 1]:
            if transposed:
                later = (shares[k + 1 :, k] * runs[k + 1 :]).sum(axis=0).reshape(x[k].shape)
                x[k] = factors[k].solve(x[k] + later, transposed) - later
            else:
                found = factors[k].solve(x[k])
                runs[k + 1 :] += shares[k + 1 :, k] * (found - x[k]).reshape(runs[k].shape)
                x[k] = found
        return x

    return solve
