"""Measurements of a field with the fitted curves through them, coloured by time or by place."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure

from fpinn.io.storage import PathLike
from fpinn.plots import MAX_MARKERS, finish, grid_shape, new_figure, plain
from fpinn.plots.fit import check_log

_COLOURS = ListedColormap(colormaps["viridis"](np.linspace(0, 0.9, 256)))  # its end is too pale


class Axis(NamedTuple):
    """A quantity, with its value for each measurement."""

    name: str
    values: Float[np.ndarray, " points"]


class View(NamedTuple):
    """One field. Without curves, `along` is the fit itself."""

    title: str
    along: Axis
    shade: Axis
    y: Float[np.ndarray, " points"]
    residuals: Float[np.ndarray, " points"]
    residual_name: str
    drawn: Float[np.ndarray, " drawn"]  # where the curves are, along the axis
    levels: Float[np.ndarray, " curves"]  # the shade of each
    curves: Float[np.ndarray, "3 curves drawn"]  # the fit, and the edges of its band


def plot_field_fits(
    views: Sequence[View], path: PathLike | None, labels: tuple[str, str], log: str = ""
) -> Figure:
    """A panel for each view, with its residuals below. `labels` name the time and the values."""
    check_log(log)
    rows, columns = grid_shape(len(views))
    figure = new_figure(path, (7.0, 5.2) if len(views) == 1 else (5.0 * columns, 4.0 * rows))
    grid = figure.add_gridspec(2 * rows, columns, height_ratios=(3, 1) * rows)
    time, value = map(plain, labels)
    for position, view in enumerate(views):
        row, column = divmod(position, columns)
        above = figure.add_subplot(grid[2 * row, column])
        below = figure.add_subplot(grid[2 * row + 1, column], sharex=above)
        along, shade = (
            time if axis.name == "t" else axis.name for axis in (view.along, view.shade)
        )
        figure.colorbar(_draw(above, below, view), ax=[above, below], label=shade, aspect=30)
        above.tick_params(which="both", labelbottom=False)
        above.set_title(plain(view.title.strip()), fontsize=11)
        above.set(ylabel=value, **{f"{axis}scale": "log" for axis in log})
        below.set(xlabel=along, ylabel=view.residual_name)
    return finish(figure, path)


def _draw(above: Axes, below: Axes, view: View) -> ScalarMappable:
    shades = np.append(view.shade.values, view.levels)
    is_logarithmic = 0 < shades.min() < np.median(shades) < shades.max() / 5
    scale = LogNorm if is_logarithmic else Normalize
    colours = ScalarMappable(scale(shades.min(), shades.max()), _COLOURS)
    # A stride could fall in step with the grid of the measurements.
    shown = np.random.default_rng(0).permutation(len(view.y))[:MAX_MARKERS]
    dots: dict[str, Any] = {"s": 14 if len(shown) < 300 else 2, "linewidths": 0, "zorder": 3}
    dots["c"] = colours.to_rgba(view.shade.values[shown])
    above.scatter(view.along.values[shown], view.y[shown], **dots)
    below.scatter(view.along.values[shown], view.residuals[shown], **dots)
    for colour, curve, low, high in zip(colours.to_rgba(view.levels), *view.curves, strict=True):
        above.plot(view.drawn, curve, color=colour, linewidth=1.2)
        above.fill_between(view.drawn, low, high, color=colour, alpha=0.25, linewidth=0)
    if not len(view.levels):
        ends = view.along.values.min(), view.along.values.max()
        above.plot(ends, ends, color="0.6", linewidth=0.8)
    below.axhline(0, color="0.6", linewidth=0.8, zorder=0)
    return colours
