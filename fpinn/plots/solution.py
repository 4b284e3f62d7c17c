"""Solutions against time, and in the phase plane."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fpinn.io.storage import PathLike
from fpinn.plots import axes_for, component_names, finish_axes, plain
from fpinn.text import real_columns

_LONGEST_LEGEND = 12


class Curve(NamedTuple):
    t: Float[np.ndarray, " times"]
    u: Float[np.ndarray, " times *components"]
    derivative: str


def plot_solutions(
    curves: Sequence[Curve],
    path: PathLike | None = None,
    *,
    ax: Axes | None = None,
    labels: Sequence[str] | None = None,
    phase: bool | Sequence[int] = False,
    title: str = "",
) -> Figure:
    """Draw solutions of one equation together. See `Solution.plot`."""
    size = curves[0].u[0].size
    names = component_names(labels, size, "components")
    rows = [real_columns(names, curve.u.reshape(len(curve.t), size)) for curve in curves]
    names, size = rows[0][0], len(rows[0][0])
    pair = (0, 1) if phase is True else tuple(phase or ())
    if phase and (len(pair) != 2 or not all(-size <= k < size for k in pair)):
        raise ValueError(
            f"A phase plot needs two components, such as phase=(0, 1). This solution has {size}."
        )

    ax = axes_for(path, ax)
    for (t, _, order), (_, u) in zip(curves, rows, strict=True):
        if phase:
            ax.plot(*u.T[list(pair)], label=order, marker="o", markevery=[0], lw=1)
            continue
        for name, values in zip(names, u.T, strict=True):
            both = f"{name}, {order}" if len(curves) > 1 else name
            ax.plot(t, values, label=both if size > 1 else order)
    x_name, y_name = [names[k] for k in pair] or ["t", names[0] if size == 1 else "u"]
    ax.set(xlabel=x_name, ylabel=y_name, title=plain(title) or ax.get_title())
    ax.grid(alpha=0.3)
    if len(ax.lines) <= _LONGEST_LEGEND:
        ax.legend()
    return finish_axes(ax, path)
