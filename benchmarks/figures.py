"""The plots of docs/benchmarks.md, from the rows of `python -m benchmarks`."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from benchmarks.peers import SOURCES
from benchmarks.results import Row
from benchmarks.timing import duration
from fpinn.plots import finish, new_figure

Cases = dict[str, list[Row]]

SCRIPT = "script, "
LEAST_RATIO = 2  # by which fpinn means to beat a peer
_LINE_HEIGHT = 0.19  # inches
_SIZES = {"small": "#9ecae1", "large": "#4292c6", "ten times that": "#08306b"}


def work_precision(cases: Cases, path: Path) -> None:
    figure = new_figure(path, (10, 3.4))
    for ax, name in zip(figure.subplots(1, 3, sharey=True), SOURCES, strict=True):
        rows = [row for row in cases.get(f"solve, {name} growth", []) if row.peer]
        tolerances = [10.0**-row.size for row in rows]
        ax.loglog(tolerances, [row.warm_seconds for row in rows], "o-", label="fpinn")
        ax.loglog(tolerances, [row.peer_seconds for row in rows], "s-", label="pycaputo")
        ax.set(title=name, xlabel="error allowed / max |u|")
        ax.grid(alpha=0.3)
    figure.axes[0].set_ylabel("warm time")
    figure.axes[0].yaxis.set_major_formatter(FuncFormatter(lambda time, _: duration(time)))
    figure.axes[0].legend()
    finish(figure, path)


def beside_peers(cases: Cases, path: Path) -> None:
    """A line for each case with a peer, the best first, and a dot for each of its sizes."""
    ratios = {
        f"{name} ({rows[0].peer})": [row.ratio for row in rows if row.peer]
        for name, rows in cases.items()
        if rows[0].peer and not name.startswith(SCRIPT)
    }
    names = sorted(ratios, key=lambda name: -ratios[name][-1])
    ax = new_figure(path, (9, 1.1 + _LINE_HEIGHT * len(names))).add_subplot(xscale="log")
    for line, name in enumerate(names):
        *smaller, largest = ratios[name]
        ax.plot(ratios[name], [line] * len(ratios[name]), color="0.7", lw=1)
        ax.plot(
            smaller, [line] * len(smaller), "o", ms=5, color=_SIZES["small"], label="smaller jobs"
        )
        ax.plot(largest, line, "o", color=_SIZES["ten times that"], label="the largest job")
    ax.axvline(1, color="black", lw=0.8)
    ax.axvline(LEAST_RATIO, color="black", lw=0.8, ls=":")
    ax.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:,g}x"))
    ax.set_xlabel("the peer's warm time over fpinn's")
    _name_lines(ax, names)
    finish(ax.figure, path)


def every_case(cases: Cases, path: Path) -> None:
    """A line for each case, with its times on the left and its memory on the right."""
    cases = {name: rows for name, rows in cases.items() if not name.startswith(SCRIPT)}
    figure = new_figure(path, (10, 1.3 + _LINE_HEIGHT * len(cases)))
    times, memory = figure.subplots(1, 2, sharey=True, width_ratios=(3, 1))
    for line, rows in enumerate(cases.values()):
        times.plot([row.warm_seconds for row in rows], [line] * len(rows), color="0.7", lw=1)
        for row, (size, colour) in zip(rows[-3:], _SIZES.items(), strict=False):
            times.plot(row.warm_seconds, line, "o", ms=5, color=colour, label=f"warm: {size}")
            memory.plot(row.peak_megabytes / 1000, line, "o", ms=5, color=colour)
        times.plot(rows[0].first_seconds, line, "x", ms=5, color="C1", label="first call")
    times.set(xscale="log", xlabel="time")
    times.xaxis.set_major_formatter(FuncFormatter(lambda time, _: duration(time)))
    memory.set(xlim=(0, None), xlabel="peak memory (GB)")
    memory.grid(alpha=0.3)
    for ax in times, memory:
        ax.tick_params(top=True, labeltop=True)
    _name_lines(times, [f"{name} ({_sizes(rows[-3:])})" for name, rows in cases.items()])
    finish(figure, path)


def _sizes(rows: list[Row]) -> str:
    ends = dict.fromkeys(f"{row.size:,}" for row in (rows[0], rows[-1]))
    return f"{' to '.join(ends)} {rows[0].unit}"


def _name_lines(ax: Axes, names: list[str]) -> None:
    ax.set_yticks(np.arange(len(names)), names, fontsize=8)
    ax.set_ylim(len(names) - 0.3, -0.7)
    ax.grid(alpha=0.3)
    marks = {label: mark for mark, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    ax.figure.legend(marks.values(), marks, loc="outside upper right", ncols=4, frameon=False)
