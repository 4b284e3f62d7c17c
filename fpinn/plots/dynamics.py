"""Bifurcation diagrams, Lyapunov exponents and the stability of equilibria."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Complex, Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fpinn.io.storage import PathLike
from fpinn.plots import axes_for, component_names, finish_axes, plain
from fpinn.text import real_columns

Vector = Float[np.ndarray, " entries"]  # `fpinn.shapes` would bring JAX in
PerSet = Float[np.ndarray, "sets entries"]
Mask = Bool[np.ndarray, " sets"]

_LONGEST_LEGEND = 10
_MOST_POINTS_TO_AVOID = 20_000  # with more, finding a legend's best place is slow
_EARLIEST = 0.03  # of the orbit, before which an estimate is all noise
_MARKERS = {"stable": ("o", "full"), "unstable": ("o", "none"), "marginal": ("x", "full")}


def draw_late_values(ax: Axes, parameter: Vector, values: PerSet) -> None:
    """A dot for each value. Dots are larger where there are few, and lone ones stand out."""
    size = float(np.clip(400 / len(parameter), 0.6, 3))
    dots: dict[str, Any] = {"color": "C0", "mew": 0, "rasterized": True}
    ax.plot(parameter.repeat(values.shape[1]), values.ravel(), "o", ms=size, alpha=0.5, **dots)
    lone = np.isfinite(values).sum(axis=1) == 1
    ax.plot(parameter[lone], values[lone, 0], "o", ms=size, **dots)


def plot_diagram(
    name: str,
    parameter: Vector,
    label: str,
    values: PerSet,
    missing: Mapping[str, Mask],
    path: PathLike | None,
    ax: Axes | None,
) -> Figure:
    """A bifurcation diagram, shaded where orbits are `missing`, for each cause."""
    ax = axes_for(path, ax)
    draw_late_values(ax, parameter, values)
    _shade(ax, parameter, missing)
    return _finished(ax, path, xlabel=plain(name), ylabel=label)


def plot_convergence(
    clock: str,
    t: Vector,
    logs: Float[np.ndarray, "times exponents"],
    exponents: Vector,
    stderr: Vector,
    path: PathLike | None,
    ax: Axes | None,
) -> Figure:
    """Each exponent's mean rate since the transient, beside the final estimate."""
    ax, late = axes_for(path, ax), t > t[0] + _EARLIEST * (t[-1] - t[0])
    for index in np.flatnonzero(np.isfinite(exponents)):
        rates = (logs[late, index] - logs[0, index]) / (t[late] - t[0])
        label = rf"$\lambda_{{{index + 1}}}$ = {exponents[index]:.4g} ± {stderr[index]:.2g}"
        ax.plot(t[late], rates, lw=1, label=label)
    ax.axhline(0, color="gray", lw=0.6)
    return _finished(ax, path, xlabel=clock, ylabel="mean rate of growth")


def plot_exponents(
    name: str,
    parameter: Vector,
    exponents: PerSet,
    stderr: PerSet,
    escaped: Mask,
    path: PathLike | None,
    ax: Axes | None,
) -> Figure:
    """The exponents against a parameter, in bands of two standard errors."""
    ax, rising = axes_for(path, ax), np.argsort(parameter)
    shown = np.where(np.isfinite(exponents), exponents, np.nan)[rising]
    for index, (each, error) in enumerate(zip(shown.T, stderr[rising].T, strict=True)):
        (line,) = ax.plot(
            parameter[rising], each, ".-", ms=3, lw=1, label=rf"$\lambda_{{{index + 1}}}$"
        )
        band = each - 2 * error, each + 2 * error
        ax.fill_between(parameter[rising], *band, color=line.get_color(), alpha=0.2, lw=0)
    ax.axhline(0, color="gray", lw=0.6)
    _shade(ax, parameter, {"escapes": escaped})
    return _finished(ax, path, xlabel=plain(name), ylabel="Lyapunov exponent")


def plot_eigenvalues(
    eigenvalues: Complex[np.ndarray, " components"],
    edge: Complex[np.ndarray, " points"],
    title: str,
    path: PathLike | None,
    ax: Axes | None,
) -> Figure:
    """The eigenvalues, and the curve on which one would neither grow nor decay."""
    ax, reach = axes_for(path, ax), 1.3 * np.abs(eigenvalues).max() or 1.0
    if np.abs(edge).max() < 10 * reach:
        reach = max(reach, 1.1 * np.abs(edge).max())
    edge = edge / np.maximum(np.abs(edge) / (10 * reach), 1)
    edge = np.r_[edge[::-1].conj(), edge]
    ax.plot(edge.real, edge.imag, color="C1", label="edge of stability")
    ax.plot(eigenvalues.real, eigenvalues.imag, "o", color="C0", label="eigenvalues")
    ax.grid(alpha=0.3)
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    return _finished(ax, path, xlabel="real part", ylabel="imaginary part", title=title)


def plot_turning(
    log_s: Vector, turns: Vector, title: str, path: PathLike | None, ax: Axes | None
) -> Figure:
    """The argument of the characteristic function, which falls by pi for each mode that grows."""
    ax = axes_for(path, ax)
    inside = (log_s > log_s.min()) & (log_s < log_s.max())
    log_s, turns = log_s[inside], turns[inside]
    moving = (np.abs(turns - turns[0]) > 0.005) & (np.abs(turns - turns[-1]) > 0.005)
    if moving.any():
        inside = (log_s > log_s[moving].min() - 2) & (log_s < log_s[moving].max() + 2)
        log_s, turns = log_s[inside], turns[inside]
    ax.plot(log_s / np.log(10), turns)
    ax.axhline(0, color="gray", lw=0.6)
    label = r"argument / $\pi$ (it ends at -1 for each growing mode)"
    return _finished(ax, path, xlabel="log10 of the frequency", ylabel=label, title=title)


def plot_branches(
    name: str,
    parameter: Vector,
    equilibria: PerSet,
    verdicts: np.ndarray,
    thresholds: Vector,
    path: PathLike | None,
    ax: Axes | None,
) -> Figure:
    """Each component of the equilibria against a parameter, marked by their verdicts."""
    ax, size = axes_for(path, ax), equilibria.shape[1]
    names, columns = real_columns(component_names(None, size, "components"), equilibria)
    for verdict, (marker, fill) in _MARKERS.items():
        if (chosen := verdicts == verdict).any():
            style: dict[str, Any] = {"marker": marker, "fillstyle": fill, "ls": "", "ms": 4}
            for index, column in enumerate(columns.T):
                ax.plot(parameter[chosen], column[chosen], color=f"C{index}", **style)
            ax.plot([], [], color="gray", label=verdict, **style)
    for index, component in enumerate(names if 1 < len(names) <= _LONGEST_LEGEND - 4 else []):
        ax.plot([], [], "s", color=f"C{index}", label=component)
    for threshold in thresholds:
        ax.axvline(threshold, color="gray", ls=":", label=f"turns at {threshold:.6g}")
    return _finished(ax, path, xlabel=plain(name), ylabel="equilibrium")


def _shade(ax: Axes, parameter: Vector, causes: Mapping[str, Mask]) -> None:
    """A band behind each value that a cause holds for."""
    rising = np.argsort(parameter)
    values = parameter[rising]
    edges = np.r_[values[0], (values[1:] + values[:-1]) / 2, values[-1]]
    for (cause, where), color in zip(causes.items(), ("gray", "C3"), strict=False):
        if where.any():
            ax.fill_between(
                edges.repeat(2)[1:-1],
                0,
                1,
                where=where[rising].repeat(2).tolist(),
                transform=ax.get_xaxis_transform(),
                color=color,
                alpha=0.2,
                lw=0,
                label=cause,
            )


def _finished(ax: Axes, path: PathLike | None, **labels: Any) -> Figure:
    ax.set(**labels)
    if 0 < len(ax.get_legend_handles_labels()[0]) <= _LONGEST_LEGEND:
        few = sum(np.size(line.get_xdata()) for line in ax.lines) < _MOST_POINTS_TO_AVOID
        ax.legend(loc="best" if few else "upper left")
    return finish_axes(ax, path)
