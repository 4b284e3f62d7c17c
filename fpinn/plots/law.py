"""A learned law over the range of its data, beside the trajectories that it was learned from."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from fpinn.io.storage import PathLike
from fpinn.plots import MAX_MARKERS, finish, new_figure


class Trajectories(NamedTuple):
    title: str
    times: Float[np.ndarray, "trajectories times"]
    curves: Float[np.ndarray, "trajectories times components"]
    points: Float[np.ndarray, "points 4"]  # trajectory, component, t, y


class Rates(NamedTuple):
    title: str
    states: Float[np.ndarray, "1 times"] | None  # what they are drawn against, if not the times
    learned: Float[np.ndarray, "lines times components"]
    half_width: Float[np.ndarray, "lines times components"]
    true: Float[np.ndarray, "lines times components"] | None


def plot_law(fitted: Trajectories, rates: Rates, path: PathLike | None) -> Figure:
    """One row for each component: its data and fit, and its law with the 95% band."""
    size = fitted.curves.shape[-1]
    figure = new_figure(path, (9.0, 1.0 + 2.7 * size))
    axes = figure.subplots(size, 2, squeeze=False)
    points = fitted.points[:: -(-len(fitted.points) // MAX_MARKERS)]

    for component, (left, right) in enumerate(axes):
        name = f"u[{component}]" if size > 1 else "u"
        for index, times in enumerate(fitted.times):
            own = points[(points[:, :2] == (index, component)).all(axis=1)]
            left.plot(own[:, 2], own[:, 3], ".", color=f"C{index}", markersize=3)
            left.plot(times, fitted.curves[index, :, component], color=f"C{index}", linewidth=1.2)
        learned, half = rates.learned[..., component], rates.half_width[..., component]
        across = fitted.times if rates.states is None else rates.states
        for index, (x, middle, width) in enumerate(zip(across, learned, half, strict=True)):
            drawn = {
                "learned": right.plot(x, middle, color=f"C{index}", linewidth=1.2)[0],
                "95% band": right.fill_between(
                    x, middle - width, middle + width, color=f"C{index}", alpha=0.25, linewidth=0
                ),
            }
            if rates.true is not None:
                drawn["true"] = right.plot(x, rates.true[index, :, component], "k--", lw=0.8)[0]
            if index == component == 0:
                right.legend(drawn.values(), drawn.keys())
        right.axhline(0, color="0.7", linewidth=0.6, zorder=0)
        left.set(xlabel="t", ylabel=name)
        right.set(xlabel="t" if rates.states is None else name, ylabel=f"rate of {name}")

    axes[0, 0].set_title(fitted.title)
    axes[0, 1].set_title(rates.title)
    return finish(figure, path)
