"""The loss of a method against its training steps."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fpinn.io.storage import PathLike
from fpinn.plots import axes_for, finish_axes, plain


def plot_losses(
    histories: Mapping[str, Float[np.ndarray, " steps"]],
    path: PathLike | None = None,
    *,
    ax: Axes | None = None,
    title: str = "",
) -> Figure:
    """Draw each history under its label, on a logarithmic scale. Losses of 0 leave gaps."""
    ax = axes_for(path, ax)
    for label, history in histories.items():
        ax.plot(np.where(history > 0, history, np.nan), label=plain(label), lw=1)
    if any((history > 0).any() for history in histories.values()):
        ax.set_yscale("log")
    ax.set(xlabel="training step", ylabel="loss", title=plain(title) or ax.get_title())
    ax.grid(alpha=0.3)
    ax.legend()
    return finish_axes(ax, path)
