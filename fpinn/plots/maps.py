"""Feigenbaum diagrams, and trajectories over their fitted map."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fpinn.io.storage import PathLike
from fpinn.plots import finish, new_figure, plain
from fpinn.plots.dynamics import draw_late_values

MOST_PANELS = 12
_MOST_STEPS = 200


class Trajectory(NamedTuple):
    name: str
    summary: str  # may hold mathematics
    first_index: int
    observed: Float[np.ndarray, " steps *components"]
    fitted: Float[np.ndarray, " steps *components"] | None


def plot_feigenbaum(
    mu: Float[np.ndarray, " growths"],
    diagrams: Sequence[tuple[str, Float[np.ndarray, "growths kept"]]],
    path: PathLike | None,
) -> Figure:
    """One panel for each title and its late values."""
    if len(diagrams) > MOST_PANELS:
        raise ValueError(f"A figure holds at most {MOST_PANELS} orders. Draw fewer at a time.")
    figure, panels = _panels(len(diagrams), path, height=3.0)
    for axes, (title, values) in zip(panels, diagrams, strict=True):
        draw_late_values(axes, mu, values)
        axes.sharex(panels[0])
        axes.set(title=title, xlabel=r"$\mu$", ylabel="u(n)")
    return finish(figure, path)


def plot_inference(first: Sequence[Trajectory], count: int, path: PathLike | None) -> Figure:
    """One panel for each of the first of `count` trajectories, with the start of a long one."""
    figure, panels = _panels(len(first), path, height=2.5)
    for axes, (name, summary, first_index, observed, fitted) in zip(panels, first, strict=True):
        whole = len(observed)
        steps = first_index + np.arange(min(whole, _MOST_STEPS))
        if fitted is not None:
            axes.plot(steps, fitted[:_MOST_STEPS], "C0.-", lw=0.8, label="fitted map")
        axes.plot(steps, observed[:_MOST_STEPS], "o", color="C1", ms=4, mfc="none", label="data")
        axes.set_title(f"{plain(name[:24])}: {summary}", fontsize=10)
        axes.set(xlabel="n" if whole <= _MOST_STEPS else f"n (of {whole:,})", ylabel="u(n)")
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    lines = {line.get_label(): line for axes in panels for line in axes.lines}
    figure.legend(handles=list(lines.values()), loc="outside lower center", ncols=2, frameon=False)
    if count > len(first):
        figure.suptitle(f"The first {len(first)} of {count:,} trajectories")
    return finish(figure, path)


def _panels(count: int, path: PathLike | None, height: float) -> tuple[Figure, list[Axes]]:
    columns = min(count, 2)
    rows = math.ceil(count / columns)
    figure = new_figure(path, (2.5 + 3.5 * columns, 0.8 + height * rows))
    return figure, [figure.add_subplot(rows, columns, panel + 1) for panel in range(count)]
