"""Pictures of plain data. Matplotlib loads only when this package does."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from fpinn.io.storage import PathLike, replacing
from fpinn.text import printable

MAX_MARKERS = 5000  # more would hide each other, and make a slow and heavy file


def new_figure(path: PathLike | None, size: tuple[float, float] = (7.0, 4.4)) -> Figure:
    """A figure that needs no screen if it is bound for `path`, else one that pyplot can show."""
    options: dict[str, Any] = {"figsize": size, "layout": "constrained"}
    if path is not None:
        return Figure(**options)
    from matplotlib import pyplot

    return pyplot.figure(**options)


def axes_for(path: PathLike | None, ax: Axes | None) -> Axes:
    """The user's axes, or those of a new figure."""
    return new_figure(path).add_subplot() if ax is None else ax


def grid_shape(panels: int) -> tuple[int, int]:
    """The rows and columns of a grid that is about half as wide again as it is high."""
    columns = min(panels, math.ceil(math.sqrt(1.5 * panels)))
    return math.ceil(panels / columns), columns


def require_picture(path: PathLike) -> None:
    """Refuse a kind of file that Matplotlib cannot write."""
    if _format(path) not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"The format of {path} is not supported. Write .png, .svg or .pdf.")


def finish(figure: Figure, path: PathLike | None) -> Figure:
    """Write `figure` to `path`, if there is one, in the format that its suffix names."""
    if path is not None:
        with replacing(path) as scratch:
            figure.savefig(scratch, format=_format(path), dpi=130)
    return figure


def finish_axes(ax: Axes, path: PathLike | None) -> Figure:
    """`finish` the figure that holds `ax`."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    return finish(figure, path)


def component_names(labels: Sequence[str] | None, count: int, what: str) -> list[str]:
    """The user's labels, one for each of `count` components or fields, or else u[0], u[1], ..."""
    if labels is None:
        return [f"u[{k}]" for k in range(count)] if count > 1 else ["u"]
    names = [plain(label) for label in ([labels] if isinstance(labels, str) else labels)]
    if len(names) != count:
        raise ValueError(f"There are {len(names)} labels for {count} {what}. Give one for each.")
    return names


def plain(text: object) -> str:
    """A user's text, with nothing that Matplotlib reads as mathematics or that spoils an SVG."""
    return printable(text).replace("$", r"\$")


def _format(path: PathLike) -> str:
    return Path(path).suffix[1:].lower() or "png"
