"""The eigenvalues of a sparse matrix that lie farthest to the right, on the host.

Most often a bound shows that nothing grows fast. Otherwise Arnoldi's method looks around a pole in
each decade up to that bound, so a stiff mode that grows is not lost among those that decay.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse.linalg import LinearOperator, bicgstab

from fpinn.equations.sparse.factors import Shifted
from fpinn.equations.sparse.pattern import Pattern

_HARMLESS = 0.9  # any window follows an eigenvalue below this, in its own unit of time
_POLE_RATIO, _STEPS = 10, 12  # a mode between two poles gains 1e5 on those that decay
# Which mode grows fastest depends on the order, so the outermost in each direction counts.
_DIRECTIONS = np.exp(1j * np.pi * np.array([-0.45, -0.25, 0, 0.15, 0.3, 0.45]))
_INNER_RTOL, _MOST_INNER_STEPS = 1e-5, 100  # of a solve with incomplete factors
_OFFSET = 1.1  # keeps a pole off a bound that is itself an eigenvalue
_NEARLY_REAL = 1e-3  # an angle from the negative axis within which no order makes a mode grow
_BREAKDOWN = 1e-10  # of a new direction: the rest is rounding
_MOST_BALANCINGS, _BALANCED = 50, 0.1  # the most by which the last may change a unit's logarithm
SIZE = 2 * len(_DIRECTIONS)


def fastest_modes(pattern: Pattern, above_order_one: bool, values: np.ndarray) -> np.ndarray:
    """A small real matrix with those eigenvalues, or with a harmless bound on them."""
    values = np.nan_to_num(values.astype(float))
    right, height = _bounds(pattern, values, above_order_one)
    # Above order 1, a mode to the left of the imaginary axis grows too, unless it is nearly real.
    if right < _HARMLESS and not (above_order_one and height >= _HARMLESS):
        found = np.array([right + 1j * height * above_order_one])
    else:
        values = _balanced(pattern, values)
        right, height = np.minimum((right, height), _bounds(pattern, values, needs_height=True))
        top = max(np.hypot(max(right, 0), height), _HARMLESS)
        poles = top / _POLE_RATIO ** np.arange(np.log(top / _HARMLESS) / np.log(_POLE_RATIO) + 1e-9)
        found = np.concatenate([_near(pattern, values, _OFFSET * pole) for pole in poles] + [[-1]])
        found = np.minimum(found.real, right) + 1j * np.minimum(abs(found.imag), height)
        found = found[
            abs(found.imag) >= -found.real * (_NEARLY_REAL if above_order_one else np.inf)
        ]
        found = np.append(found, 0)
    chosen = found[(found[:, None] / _DIRECTIONS).real.argmax(axis=0)]
    return np.kron(np.diag(chosen.real), np.eye(2)) + np.kron(
        np.diag(chosen.imag), [[0, 1], [-1, 0]]
    )


def _bounds(pattern: Pattern, values: np.ndarray, needs_height: bool) -> tuple[float, float]:
    """On the eigenvalues' real and imaginary parts, by Gershgorin's and Bendixson's theorems."""
    on_diagonal = pattern.rows == pattern.columns
    terms = np.where(on_diagonal, values, abs(values))
    right = min(np.bincount(own, terms).max() for own in (pattern.rows, pattern.columns))
    if right < _HARMLESS and not needs_height:
        return right, 0.0
    matrix, diagonal = pattern.matrix(values), values[on_diagonal]
    symmetric = (matrix + matrix.T) / 2
    right = min(right, (abs(symmetric).sum(axis=1) - abs(diagonal) + diagonal).max())
    return right, abs(matrix - symmetric).sum(axis=1).max()


def _balanced(pattern: Pattern, values: np.ndarray) -> np.ndarray:
    """A similar matrix whose rows are as large as its columns, whatever the components' units."""
    off_diagonal = pattern.rows != pattern.columns
    for _ in range(_MOST_BALANCINGS):
        sizes = abs(values) * off_diagonal
        rows, columns = (np.bincount(own, sizes) for own in (pattern.rows, pattern.columns))
        # Half of Osborne's step, as all components take theirs at once.
        units = np.ones(pattern.size)
        np.divide(rows**0.25, columns**0.25, out=units, where=(rows > 0) & (columns > 0))
        values = values * units[pattern.columns] / units[pattern.rows]
        if abs(np.log(units)).max() < _BALANCED:
            break
    return values


def _near(pattern: Pattern, values: np.ndarray, pole: float) -> np.ndarray:
    """Estimates of the eigenvalues near a pole, each moved left by as much as it is in doubt."""
    try:
        solve = Shifted(pattern, values, 1 / pole).solve
        if not pattern.elimination.affordable:
            shifted = (pattern.rows == pattern.columns) - values / pole
            solve = partial(_refined, pattern.matrix(shifted), solve)
        ritz, doubts = _arnoldi(solve, pattern.size)
    except np.linalg.LinAlgError:
        return np.array([pole])
    settled = doubts < abs(ritz) / 2
    ritz, doubts = ritz[settled], doubts[settled]
    return pole * (1 - 1 / ritz - doubts / (abs(ritz) * (abs(ritz) - doubts)))


def _refined(matrix: np.ndarray, rough: Callable[..., np.ndarray], b: np.ndarray) -> np.ndarray:
    inverse = LinearOperator(matrix.shape, rough, dtype=float)
    return bicgstab(matrix, b, rtol=_INNER_RTOL, maxiter=_MOST_INNER_STEPS, M=inverse)[0]


def _arnoldi(operator: Callable[..., np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """An operator's Ritz values, and by how much each may be off."""
    basis, projected = np.zeros((_STEPS + 1, size)), np.zeros((_STEPS + 1, _STEPS))
    basis[0] = np.sign(np.random.default_rng(0).normal(size=size)) / size**0.5
    for k in range(_STEPS):
        image = operator(basis[k])
        for _ in range(2):  # once would not keep the basis orthogonal
            shares = np.einsum("kc,c->k", basis[: k + 1], image)
            image -= np.einsum("kc,k->c", basis[: k + 1], shares)
            projected[: k + 1, k] += shares
        projected[k + 1, k] = length = np.sqrt(np.sum(image**2))
        if length < _BREAKDOWN * abs(projected[:, k]).max():
            break  # the basis holds all that the start does
        basis[k + 1] = image / length
    ritz, vectors = np.linalg.eig(projected[: k + 1, : k + 1])
    doubts = length * abs(vectors[-1])
    if k + 1 == _STEPS:
        # Far from a normal matrix, a stray value can have a small residual. But it does not stay.
        for steps in _STEPS - 1, _STEPS - 2:
            earlier = np.linalg.eigvals(projected[:steps, :steps])
            doubts += abs(ritz[:, None] - earlier).min(axis=1)
    return ritz, doubts
