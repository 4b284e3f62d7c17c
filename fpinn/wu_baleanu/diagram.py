"""Feigenbaum diagrams of the map."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from jax.typing import ArrayLike

from fpinn.checks import finite_array, whole_number
from fpinn.dynamics.bifurcation import last_values
from fpinn.dynamics.sets import Sets
from fpinn.dynamics.span import LOOKAHEAD
from fpinn.io.storage import PathLike
from fpinn.maps.iteration import MAX_LENGTH, require_order
from fpinn.wu_baleanu.dynamics import as_map, require_size

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAPER_ORDERS = (0.01, 0.2, 0.6, 1.0)


@dataclass(frozen=True)
class Feigenbaum:
    """The late values of trajectories, against mu.

    Attributes:
        mu: The growth parameters, shape (m,).
        nu: The orders, shape (k,).
        u0: The first value of every trajectory.
        values: Shape (k, m, keep). NaN where the trajectory escapes.
    """

    mu: np.ndarray
    nu: np.ndarray
    u0: float
    values: np.ndarray

    def plot(self, path: PathLike | None = None) -> Figure:
        """Draw one panel for each order, and write the figure to `path` if there is one."""
        from fpinn.plots.maps import plot_feigenbaum

        titles = [rf"$\nu$ = {nu:g}, $u_0$ = {self.u0:g}" for nu in self.nu]
        return plot_feigenbaum(self.mu, list(zip(titles, self.values, strict=True)), path)


def feigenbaum(
    nu: ArrayLike | Sequence[float] = PAPER_ORDERS,
    u0: float = 0.3,
    mu: ArrayLike | None = None,
    length: int = 200,
    keep: int = 100,
) -> Feigenbaum:
    """Compute Feigenbaum diagrams. The defaults give the paper's figure 1, and u0=0.8 figure 2.

    Args:
        nu: One order or several.
        u0: The first value.
        mu: The growth parameters; by default 1,500 from 1.5 to 3.2.
        length: The number of values of each trajectory.
        keep: How many of its last values to keep.
    """
    whole_number(length, "length", 1, MAX_LENGTH - LOOKAHEAD)
    whole_number(keep, "keep", 1, length)
    orders = np.ravel(nu)
    growths = np.linspace(1.5, 3.2, 1500) if mu is None else np.ravel(mu)
    if not (orders.size and growths.size):
        raise ValueError("mu and nu each need at least one value.")
    require_size(orders.size * growths.size, length)
    require_order(finite_array(orders, "nu"), "nu", length + LOOKAHEAD)
    logistic, kept = as_map(u0=float(u0)), np.empty((orders.size, growths.size, keep))
    for panel, order in zip(kept, orders, strict=True):
        panel[:] = last_values(Sets.of(logistic, {"order": order, "mu": growths}), length, keep)[0]
    return Feigenbaum(growths, orders, float(u0), kept)
