"""The error on a window: its own, and what earlier windows' errors have grown into.

The defect of the equation is measured between the nodes, where Newton's method did not look. The
error then solves the linearised equation e = W (df/du e + defect), which has a memory like u's.
Two samples of it are carried, each with its own pattern of rounding errors added, so that an
unstable or chaotic equation shows how it amplifies them.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.polynomial import legendre

from fpinn._jax.lapack import one_by_one
from fpinn.kernels.kernel import PowerLaw
from fpinn.march.krylov import Goal
from fpinn.march.linearisation import Linearisation
from fpinn.march.newton import Iterate
from fpinn.march.window import Equation
from fpinn.operators.quadrature import (
    at_start,
    interpolation,
    nodes_and_checks,
)
from fpinn.shapes import AtNodes, Jacobian, PerComponent, Scalar

SAFETY = 2.0  # the estimate is of first order, and looks at finitely many points
_NOISE = 8  # a value within this many of its rounding errors says nothing
_LOW_MODES = 4  # of the defect, which stand in for its mean where rhs is rough
# Errors found by iteration are off by at most this over (few + index), which adds up only slowly.
_LINEAR_RTOL, _FEW = 0.3, 10
_GOLDEN_ANGLE = 2.39996  # its multiples never repeat


class Estimate(NamedTuple):
    """The largest absolute errors on a window, and the samples for the memory of the error."""

    local: PerComponent  # from this window alone
    rounding: PerComponent  # the part of `local` that a shorter window would not lower
    total: PerComponent
    defect: PerComponent  # of rhs between the nodes
    u_samples: AtNodes
    f_samples: AtNodes


def estimate(
    equation: Equation,
    solved: Iterate,
    u_start: PerComponent,
    inherited: AtNodes,
    known_size: AtNodes,
    instant: PerComponent | None,
    index: Scalar,
) -> Estimate:
    """The error of `solved.u` on the window with the given index."""
    u, f, linearisation = solved.u, solved.f, solved.linearisation
    size, nodes = u.shape
    to_checks, to_nodes, to_low_modes = _matrices(nodes)
    at_nodes, at_checks = equation.at_nodes(), equation.at_checks()
    inputs = at_nodes.inputs(u, u)

    # The residual of u and the defect of f at the check points, of which the first is the start.
    u_between, f_between = jnp.stack([u, f]) @ to_checks
    implied = at_checks.known + at_checks.integral(f)
    gap = at_start(u) - u_start
    residual = jnp.where(np.arange(nodes) == 0, gap[:, None], u_between - implied)
    defect = equation.rhs.along(at_checks.t, at_checks.inputs(u_between, u), u_start) - f_between

    eps = jnp.finfo(u.dtype).eps
    u_rounding = eps * (known_size + jnp.abs(u))
    f_rounding = eps * (jnp.abs(f) + linearisation.magnitude(inputs))
    t_rounding = equation.rhs.rounding_of_time(at_nodes.t, inputs)

    # The residual is 0 at the nodes, but rhs feels it between them, and growth amplifies that.
    significant = jnp.where(jnp.abs(residual) > _NOISE * u_rounding, residual, 0)
    felt = defect - linearisation.slope_between(to_checks, significant)
    truncation, low_modes = felt @ to_nodes, felt @ to_low_modes
    # Where rhs is rough, the mean can be small by chance. The next modes stand in for it.
    rough = jnp.sign(low_modes[:, :1]) * jnp.abs(low_modes).sum(axis=1, keepdims=True)
    # One sample's rounding drifts one way. The other's has a mean square of 1 and irregular signs.
    phase = (index + 1) * (np.arange(size)[:, None] * _GOLDEN_ANGLE + 1.1) + index**2
    signs = np.sqrt(2) * jnp.sin(phase)
    drifting = f_rounding * equation.rhs.rounding_signs(u)
    # An integral smooths the defect between the nodes, but a kernel's instant part passes it on.
    at_once = jnp.zeros_like(u) if instant is None else instant[:, None] * defect
    in_space = equation.rhs.unresolved(at_nodes.t, u, f)
    inherited += in_space.free

    pairs = [
        (truncation + in_space.f + drifting, inherited[0] + u_rounding),
        (truncation + in_space.f + rough + signs * f_rounding, inherited[1] + signs * u_rounding),
        (truncation, at_once),
        (f_rounding, u_rounding),
        *[(t_rounding, jnp.zeros_like(u))] * equation.rhs.reads_time,
    ]
    f_sources, u_sources = map(jnp.stack, zip(*pairs, strict=True))
    if at_nodes.lagged is not None and isinstance(linearisation, Linearisation):
        lagged_errors = at_nodes.lagged.earlier_errors.reshape(len(inherited), -1, nodes)
        f_sources = f_sources.at[:2].add(linearisation.slope_of_lagged(lagged_errors))
    sources = at_nodes.integral(f_sources) + u_sources
    errors, slopes = linearisation.solve_with_slope(sources, Goal(_LINEAR_RTOL / (_FEW + index)))
    samples, (from_truncation, from_rounding) = errors[:2], jnp.abs(errors[2:4])
    from_time = jnp.abs(errors[4]).max(axis=1) if equation.rhs.reads_time else 0.0

    local = (from_truncation + jnp.abs(residual)).max(axis=1)
    carried = (jnp.abs(samples) + in_space.u).max(axis=(0, 2))
    drift = jnp.sqrt(index) * u_rounding.max(axis=1)  # the memory is rounded once a window
    return Estimate(
        local=local,
        rounding=SAFETY * (_NOISE * (from_rounding + u_rounding).max(axis=1) + from_time),
        total=SAFETY * (local + carried) + drift + from_time,
        defect=(jnp.abs(defect) + _NOISE * (f_rounding + t_rounding)).max(axis=1),
        u_samples=samples,
        f_samples=slopes[:2] + f_sources[:2],
    )


def _matrices(nodes: int) -> tuple[np.ndarray, ...]:
    """Matrices to the check points, and from a defect there to the nodes and to its low modes."""
    points = nodes_and_checks(nodes)
    # The defect is 0 at the nodes. Its low Legendre modes are what the future feels of it.
    modes = np.linalg.inv(legendre.legvander(2 * points - 1, 2 * nodes - 1))[:nodes, nodes:]
    projected = legendre.legvander(2 * points[:nodes] - 1, nodes - 1) @ modes
    return interpolation(points[:nodes], points[nodes:]).T, projected.T, modes[:_LOW_MODES].T


def growth(kernel: PowerLaw, jacobian: Jacobian) -> Scalar:
    """How many e-folds the fastest growing perturbation gains over a window, given gain * df/du.

    Collocation damps a mode that it does not resolve, even a growing one, and the error estimate
    would not see it. So a window must be short enough to follow them all.
    """
    order, eigenvalues = kernel.order.min(), jacobian
    if len(jacobian) > 1:
        eigenvalues = one_by_one(jnp.linalg.eigvals)(jnp.nan_to_num(eigenvalues.mean(axis=-1)))
    if kernel.instant is not None:
        eigenvalues /= 1 - eigenvalues * jnp.mean(kernel.instant / kernel.gain)
    angle = jnp.where(eigenvalues < 0, np.pi, 0) if len(jacobian) == 1 else jnp.angle(eigenvalues)
    angle = jnp.abs(angle) / order
    # A mode grows like exp(eigenvalue^(1/order)) if its argument is below order * pi / 2.
    rates = jnp.abs(eigenvalues) ** (1 / order) * jnp.cos(angle) - kernel.damping
    return jnp.where(angle < np.pi / 2 - 1e-6, rates, 0).max().clip(0)
