"""The jump of u where f jumps, for a kernel that passes a share of f on at once.

The value after it solves v = base + instant f(v). That may have many roots, so the jump is raised
from nothing to its full size, and the root is followed from the value before.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fpinn._jax import lapack
from fpinn._jax.arrays import choose
from fpinn.equations.rhs import Rhs
from fpinn.march.linearisation import linearisation_of
from fpinn.shapes import Array, Flag, PerComponent, Scalar, Vector

_NEWTON_STEPS = 6
_CONTRACTION = 0.25  # a second Newton step this much smaller than the first stays on the branch
_LEAST_STRIDE = 1e-14  # of the jump; a branch that needs less has folded back
_RESIDUAL_IN_ULPS, _STEP_IN_ULPS = 4, 1e3  # that rounding alone explains


class _Branch(NamedTuple):
    share: Scalar  # of the jump that is made
    stride: Scalar
    u: PerComponent


def after_jump(
    rhs: Rhs,
    t: Scalar,
    lagged: Vector,
    instant: PerComponent,
    u: PerComponent,
    base: PerComponent,
    due: Flag,
) -> PerComponent:
    """u after the jump if one is `due`. It is NaN where the branch folds back or runs away."""
    eps = jnp.finfo(u.dtype).eps

    def stride(branch: _Branch) -> _Branch:
        share = jnp.minimum(branch.share + branch.stride, 1)

        def newton(v: PerComponent, _: None) -> tuple[PerComponent, tuple[Array, Flag]]:
            f, jacobian = rhs.linearised(t[None], jnp.append(v, lagged)[:, None], u)
            gain, jacobian = share * instant, jacobian[:, : len(u)] if lagged.size else jacobian
            linearisation = linearisation_of(gain[:, None, None], jacobian, jnp.ones((len(u), 1)))
            residual = v - u - share * (base + instant * f[:, 0] - u)
            step = linearisation.solve(residual[None, :, None])[0, :, 0]
            size = jnp.abs(gain) * linearisation.magnitude(v[:, None])[:, 0]
            size = rhs.moduli(size + jnp.abs(v) + jnp.abs(base))
            coupling = linearisation.amplifying(gain)[..., 0]
            # Where the branch turns sharply, a residual that is all rounding gives a long step.
            settled = (jnp.abs(residual) <= _RESIDUAL_IN_ULPS * eps * size).all()
            beyond_rounding = ~settled * (jnp.abs(step) - _STEP_IN_ULPS * eps * size).max(initial=0)
            return v - step, (beyond_rounding, _past_a_fold(coupling) & (residual != 0).any())

        v, (steps, folded) = jax.lax.scan(newton, branch.u, length=_NEWTON_STEPS)
        followed = (steps[1] <= _CONTRACTION * steps[0]) & (steps[-1] == 0) & ~folded.any()
        shorter = branch._replace(stride=branch.stride / 2)
        return choose(followed, _Branch(share, 2 * branch.stride, v), shorter)

    first = _Branch(1 - due.astype(u.dtype), jnp.ones_like(t), u)
    last = jax.lax.while_loop(lambda b: (b.share < 1) & (b.stride > _LEAST_STRIDE), stride, first)
    return jnp.where(last.share == 1, last.u, np.nan)


def _past_a_fold(coupling: Array) -> Flag:
    """Whether a real eigenvalue has passed 1, where I - coupling is singular."""
    if len(coupling) == 1:
        return coupling[0, 0] >= 1
    eigenvalues = lapack.one_by_one(jnp.linalg.eigvals)(jnp.nan_to_num(coupling))
    return jnp.any((eigenvalues.real >= 1) & (eigenvalues.imag == 0))
