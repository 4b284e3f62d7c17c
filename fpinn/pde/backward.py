"""The refusal of backward diffusion, which no method can solve."""

import numpy as np

from fpinn.errors import SolveError
from fpinn.pde.solution import Solution
from fpinn.shapes import Array

_NOISE = 1e-6  # of the largest diffusivity; less may be a grid's error where u is near 0


def require_forward(diffusivity: Array, t: float, t0: float, part: Solution | None = None) -> None:
    """Refuse an equation with these diffusivities at the time `t`. `part` is what is valid."""
    least, most = np.min(diffusivity), np.asarray(diffusivity).max(initial=0)
    if least < -_NOISE * most:
        raise SolveError(
            f"At t = {t:.6g} the equation has a diffusivity of {least:.3g}. Such backward "
            "diffusion has no stable solution. Check the sign in front of u.laplacian.",
            part.t_span[1] if part else float(t0),
            part,
        )
