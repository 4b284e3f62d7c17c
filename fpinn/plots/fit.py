"""Measurements with their fitted curves, bands and residuals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from fpinn.io.storage import PathLike
from fpinn.plots import MAX_MARKERS, finish, grid_shape, new_figure, plain

MAX_PANELS = 96


class Panel(NamedTuple):
    """One fit. Times are numbers or dates."""

    name: str
    details: str
    t: Shaped[np.ndarray, " times"]
    curve: Float[np.ndarray, "times components"]
    bands: Float[np.ndarray, "2 2 times components"]  # confidence and prediction; low and high
    measured_at: Shaped[np.ndarray, " points"]
    y: Float[np.ndarray, " points"]
    component: Int[np.ndarray, " points"]
    residuals: Float[np.ndarray, " points"]
    residual_name: str


def plot_fits(
    fits: Sequence[Panel], path: PathLike | None, labels: tuple[str, str], log: str = ""
) -> Figure:
    """One panel for each fit, with its residuals in a strip below. `log` names axes, as "xy"."""
    check_log(log)
    if "x" in log and fits[0].t.dtype.kind == "M":
        raise ValueError("Dates cannot go on a logarithmic axis. Use log='y'.")
    alone = len(fits) == 1
    rows, columns = grid_shape(len(fits))
    width, height = (7.0, 5.2) if alone else (3.2 * columns + 0.4, 2.7 * rows + 0.4)
    figure = new_figure(path, (width, height))
    margins = {}
    if not alone:  # solving the layout of a whole plate takes longer than fitting it
        figure.set_layout_engine("none")
        margins = {"left": 0.95 / width, "right": 1 - 0.15 / width, "wspace": 0.28}
        margins |= {"bottom": 0.65 / height, "top": 1 - 0.45 / height, "hspace": 0.42}
    grid = figure.add_gridspec(rows, columns, **margins)

    for position, fit in enumerate(fits):
        pair = grid[position].subgridspec(2, 1, height_ratios=(3, 1), hspace=0.02 if alone else 0.1)
        above = figure.add_subplot(pair[0])
        below = figure.add_subplot(pair[1], sharex=above)
        _draw(above, below, fit, log)
        above.tick_params(which="both", labelbottom=False)
        name = "".join(c if c.isprintable() else " " for c in fit.name[:40])
        above.set_title(plain(f"{name}\n{fit.details}".strip()), fontsize=11 if alone else 9)
        if not alone:
            if "y" not in log:
                above.locator_params(axis="y", nbins=4)
            for axes in (above, below):
                axes.tick_params(which="both", labelsize=8)

    time, value = map(plain, labels)
    if alone:
        above.set_ylabel(value)
        below.set(xlabel=time, ylabel=fit.residual_name)
        above.legend(frameon=False, fontsize=9)
    else:
        figure.supxlabel(time, y=0.1 / height, fontsize=11)
        figure.supylabel(f"{value}, and residuals", x=0.1 / width, fontsize=11)
    return finish(figure, path)


def check_log(log: str) -> None:
    if log not in ("", "x", "y", "xy"):
        raise ValueError(f"log must be 'x', 'y' or 'xy', not {log!r}.")


def _draw(above: Axes, below: Axes, fit: Panel, log: str) -> None:
    t, curve, bands, times = fit.t, fit.curve, fit.bands, fit.measured_at
    stride = -(-len(times) // MAX_MARKERS)
    dots: dict[str, Any] = {"marker": "o", "linestyle": "", "ms": 3.5 if len(times) < 300 else 1}

    for component in range(min(curve.shape[1], 10)):
        colour, own = f"C{component}", np.flatnonzero(fit.component == component)[::stride]
        first = component == 0
        name = "fit" if curve.shape[1] == 1 else f"u[{component}]"
        ink = "0.15" if curve.shape[1] == 1 else colour
        sample = "data" if stride == 1 else f"data (1 in {stride})"
        above.plot(times[own], fit.y[own], color=ink, label=sample * first, **dots)
        above.plot(t, curve[:, component], color=colour, label=name)
        below.plot(times[own], fit.residuals[own], color=ink, **dots)
        for band, shade, kind in zip(bands, (0.3, 0.12), ("confidence", "prediction"), strict=True):
            if own.size or kind == "confidence":
                style: dict[str, Any] = {"color": colour, "alpha": shade, "linewidth": 0}
                label = f"95% {kind}" * first
                above.fill_between(t, *band[..., component], label=label, **style)

    # Neither a wide band nor a steep start before the first point must flatten the data.
    shown = np.append(fit.y, curve[t >= times.min()])
    if "x" in log:
        above.set_xscale("log", nonpositive="mask")
    if "y" in log and (shown > 0).any():
        above.set_yscale("log")
        above.set_ylim(shown[shown > 0].min() / 1.5, shown.max() * 1.5)
    else:
        (low, high), (bottom, top) = (np.nanmin(shown), np.nanmax(shown)), above.get_ylim()
        above.set_ylim(max(bottom, low - (high - low) / 3), min(top, high + (high - low) / 2))
    below.axhline(0, color="0.6", linewidth=0.8, zorder=0)
    if t.dtype.kind == "M":
        below.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        below.xaxis.set_major_formatter(ConciseDateFormatter(locator))
