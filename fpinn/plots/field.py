"""Fields in space: over time, as snapshots, and as a film."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps
from matplotlib.animation import FuncAnimation, writers
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fpinn.io.storage import PathLike, replacing
from fpinn.plots import component_names, finish, new_figure, plain

_PANEL = 3.0  # inches
_FRAMES_PER_SECOND = 15
_FILM_WRITERS = {".gif": "pillow", ".webp": "pillow", ".mp4": "ffmpeg"}


class Frames(NamedTuple):
    """Values on one or two lines of positions. They are NaN outside the domain."""

    t: Float[np.ndarray, " times"]
    lines: Sequence[Float[np.ndarray, " positions"]]
    u: Float[np.ndarray, "fields times *positions"]
    title: str


def plot_over_time(frames: Frames, path: PathLike | None, labels: Sequence[str] | None) -> Figure:
    """Each field on a line, as a colour against place and time."""
    figure, axes, names = _panels(frames, path, labels, 1)
    for ax, u, name in zip(axes[:, 0], frames.u, names, strict=True):
        image = ax.pcolormesh(frames.lines[0], frames.t, u, shading="gouraud", rasterized=True)
        ax.set(xlabel="x", ylabel="t")
        figure.colorbar(image, label=name)
    return finish(figure, path)


def plot_snapshots(frames: Frames, path: PathLike | None, labels: Sequence[str] | None) -> Figure:
    """Curves for a line, and a row of pictures for a plane."""
    on_a_line = len(frames.lines) == 1
    figure, axes, names = _panels(frames, path, labels, 1 if on_a_line else len(frames.t))
    colours = colormaps["viridis"](np.linspace(0, 0.85, len(frames.t)))
    for row, u, name in zip(axes, frames.u, names, strict=True):
        for index, time in enumerate(frames.t):
            ax = row[0 if on_a_line else index]
            drawn = _draw(ax, frames, u, index, name)
            if on_a_line:
                drawn.set(color=colours[index], label=f"t = {time:.4g}")
            else:
                ax.set_title(f"t = {time:.4g}", fontsize="medium")
                ax.label_outer()
        if on_a_line:
            row[0].legend()
        else:
            figure.colorbar(drawn, ax=row, label=name)
    return finish(figure, path)


def animate(frames: Frames, path: PathLike | None, labels: Sequence[str] | None) -> FuncAnimation:
    """A film of the frames, which is written to `path` if one is given."""
    if path is not None:
        require_film(path)
    figure, axes, names = _panels(frames, path, labels, 1)
    drawn = []
    for ax, u, name in zip(axes[:, 0], frames.u, names, strict=True):
        drawn.append(_draw(ax, frames, u, 0, name))
        if len(frames.lines) == 1:
            ax.update_datalim([(frames.lines[0][0], bound(u)) for bound in (np.nanmin, np.nanmax)])
            ax.autoscale_view()
        else:
            figure.colorbar(drawn[-1], label=name)

    def show(index: int) -> list[Any]:
        axes[0, 0].set_title(f"t = {frames.t[index]:.4g}")
        for artist, u in zip(drawn, frames.u[:, index], strict=True):
            artist.set_data(*((frames.lines[0], u) if u.ndim == 1 else (u.T,)))
        return drawn

    show(0)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # or the axes would move from one frame to the next
    film = FuncAnimation(figure, show, len(frames.t), interval=1000 / _FRAMES_PER_SECOND)
    if path is not None:
        with replacing(path) as scratch:
            film.save(scratch, _FILM_WRITERS[Path(path).suffix.lower()], _FRAMES_PER_SECOND)
    return film


def require_film(path: PathLike) -> None:
    """Refuse a kind of file that cannot be written here."""
    usable = [suffix for suffix, writer in _FILM_WRITERS.items() if writers.is_available(writer)]
    if Path(path).suffix.lower() not in usable:
        raise ValueError(f"Cannot write a film to {path}. End its name with {' or '.join(usable)}.")


def _panels(
    frames: Frames, path: PathLike | None, labels: Sequence[str] | None, columns: int
) -> tuple[Figure, Any, list[str]]:
    """A figure with a row for each field, and the fields' names."""
    count = len(frames.u)
    names = component_names(labels, count, "fields")
    size = (
        (7.0, 1.4 + _PANEL * count)
        if columns == 1
        else (1 + _PANEL * columns, 0.4 + _PANEL * count)
    )
    figure = new_figure(path, size)
    figure.suptitle(plain(frames.title))
    return figure, figure.subplots(count, columns, sharex=True, squeeze=False), names


def _draw(ax: Axes, frames: Frames, u: np.ndarray, index: int, name: str) -> Any:
    """One time of the field `u`, in colours that all its times share."""
    if len(frames.lines) == 1:
        ax.set(xlabel="x", ylabel=name)
        ax.grid(True, alpha=0.3)
        return ax.plot(frames.lines[0], u[index])[0]
    ax.set(xlabel="x[0]", ylabel="x[1]")
    ax.locator_params(nbins=4)
    across, up = frames.lines
    extent = across[0], across[-1], up[0], up[-1]
    scale = {"vmin": np.nanmin(u), "vmax": np.nanmax(u)}
    return ax.imshow(u[index].T, origin="lower", extent=extent, **scale)
