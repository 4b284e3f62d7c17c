"""What `fpinn solve` prints and writes for a PDE."""

from typing import Any

import numpy as np

import fpinn
from fpinn import pde
from fpinn.cli.output import print_json, print_table, write_csv
from fpinn.cli.solve_outputs import Outputs
from fpinn.pde.sections import Section

_TABLE_TIMES, _TABLE_PLACES = 6, 5
_MOST_VALUES = 20_000_000


def run(
    problem: pde.Problem, model: str, method: Any, seed: int, outputs: Outputs, **tolerance: Any
) -> None:
    """Solve the problem of the file `model`, print a table or JSON, and write the outputs."""
    if method is None:
        method = pde.Spectral() if pde.Spectral.covers(problem.domain) else fpinn.PINN(seed=seed)
    _check(problem, method, outputs)
    solution = fpinn.solve(problem, method, **tolerance)
    _report(solution, model, outputs)
    if outputs.plot is not None:
        solution.plot(outputs.plot)
    if outputs.loss_plot is not None:
        solution.plot_loss(outputs.loss_plot)
    if outputs.animation is not None:
        solution.animate(outputs.animation)


def _report(solution: pde.Solution, model: str, outputs: Outputs) -> None:
    points, out = outputs.points, outputs.out
    if outputs.as_json:
        t, x, u = _sampled(solution, points)
        about = {name: getattr(solution, name) for name in ("method", "kernel", "order", "error")}
        print_json({"model": model, **about, "t": t, "x": x, "u": u})
    else:
        _print_summary(solution)
    if out is not None and outputs.stores_solution:
        solution.save(out)
    elif out is not None:
        t, x, u = _sampled(solution, points)
        places = x.reshape(len(x), -1)
        columns = np.repeat(t, len(x)), np.tile(places, (len(t), 1)), u.reshape(len(t) * len(x), -1)
        header = ["t", *_names("x", x.shape[1:]), *_names("u", solution.shape)]
        write_csv(out, header, (row.tolist() for row in np.column_stack(columns)))


def _check(problem: pde.Problem, method: Any, outputs: Outputs) -> None:
    """Refuse, before the work, what could not be written after it."""
    if outputs.loss_plot is not None and isinstance(method, pde.Spectral):
        raise ValueError("Spectral trains nothing. Leave --loss-plot out, or add --method pinn.")
    if outputs.animation is not None:
        from fpinn.plots.field import require_film

        require_film(outputs.animation)
    points = outputs.points
    if (values := points ** (1 + min(problem.domain.dimension, 2))) > _MOST_VALUES:
        raise ValueError(
            f"--points {points} makes {values:,} rows, and the limit is {_MOST_VALUES:,}. Lower "
            "it, or store the whole solution with --out FILE.npz."
        )


def _sampled(solution: pde.Solution, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """So many times, and as many points along each of the first two axes."""
    t, x = solution.times(count), Section.of(solution.domain, count).x
    return t, x, np.asarray(solution(t, x))


def _print_summary(solution: pde.Solution) -> None:
    """u along the first axis, through the middle of the domain."""
    domain, t = solution.domain, solution.times(_TABLE_TIMES)
    points = np.tile((domain.low + domain.high) / 2, (_TABLE_PLACES, 1))
    points[:, 0] = np.linspace(domain.low[0], domain.high[0], _TABLE_PLACES)
    points = points[np.asarray(domain.contains(points))]
    u = np.asarray(solution(t, points[:, 0] if domain.scalar_points else points))
    places = [", ".join(f"{value:g}" for value in point) for point in points]
    header = [f"{name}({place})" for place in places for name in _names("u", solution.shape)]
    # Digits below the error estimate would show a boundary's 0 as noise.
    digits = np.floor(-np.log10(np.maximum(np.tile(solution.component_error, len(points)), 1e-300)))
    rounded = np.round(u.reshape(len(t), -1) * 10**digits) / 10**digits + 0.0
    rows = [[f"{value:.10g}" for value in row] for row in np.column_stack([t, rounded])]
    errors = [f"{error:.1e}" for error in np.tile(solution.component_error, len(points))]
    print_table(["t", *header], [*rows, ["error estimate", *errors]])


def _names(name: str, shape: tuple[int, ...]) -> list[str]:
    return [f"{name}[{k}]" for k in range(shape[0])] if shape else [name]
