"""A large sparse system with a known answer, and the usual method for it."""

import math

import jax.numpy as jnp
import numpy as np
from scipy import fft, sparse
from scipy.sparse.linalg import splu

import fpinn


class Gaussian:
    """Subdiffusion from a Gaussian on a grid in the unit interval or square, with u = 0 outside."""

    ORDER, DIFFUSIVITY = 0.6, 0.05

    def __init__(self, *shape):
        self.shape, points = shape, shape[0]
        self.rate = self.DIFFUSIVITY * (points + 1) ** 2
        x = np.arange(1, points + 1) / (points + 1)
        self.u0 = np.exp(-sum(np.ix_(*[(10 * x - 5) ** 2] * len(shape))))
        self.values = -4 * self.rate * sum(np.ix_(*[np.sin(np.pi * x / 2) ** 2] * len(shape)))
        self.problem = fpinn.Problem(self.rhs, self.u0.ravel(), self.ORDER)

    def rhs(self, t, u):
        grid = u.reshape(self.shape)
        return (
            self.rate * sum(jnp.diff(grid, 2, axis, 0.0, 0.0) for axis in range(grid.ndim)).ravel()
        )

    def error(self, t, u):
        """The largest at the times `t`, against the sum of the grid's sine modes."""
        decays = (fpinn.mittag_leffler(self.values * time**self.ORDER, self.ORDER) for time in t)
        exact = [fft.idstn(np.asarray(decay) * fft.dstn(self.u0, 1), 1).ravel() for decay in decays]
        return np.abs(np.asarray(u) - exact).max()

    def trapezoidal(self, steps, grading):
        """The times and values of the product trapezoidal rule, with SciPy's sparse LU."""
        a, t = self.ORDER, np.linspace(0, 1, steps + 1) ** grading
        line = self.rate * sparse.diags([1.0, -2, 1], [-1, 0, 1], self.shape[:1] * 2, "csc")
        matrix = line if len(self.shape) == 1 else sparse.kronsum(line, line, "csc")
        identity, u = sparse.identity(self.u0.size, format="csc"), [self.u0.ravel()]
        f = np.zeros((steps + 1, self.u0.size))
        for n in range(1, steps + 1):
            f[n - 1], lags, widths = matrix @ u[-1], t[n] - t[: n + 1], np.diff(t[: n + 1])
            with np.errstate(divide="ignore"):  # this form does not cancel on a graded mesh
                drops = -np.expm1((a + 1) * np.log1p(-np.minimum(widths / lags[:-1], 1)))
            means = lags[:-1] ** (a + 1) * drops / widths / (a + 1)
            weights = -np.diff(np.r_[lags[0] ** a, means, 0]) / math.gamma(a + 1)
            factors = splu(identity - weights[-1] * matrix, "MMD_AT_PLUS_A", relax=1, panel_size=1)
            u.append(factors.solve(u[0] + weights[:-1] @ f[:n]))
        return t, np.array(u)
