"""What `fpinn solve` prints and writes for an ordinary equation, at one order or several."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import typer

import fpinn
from fpinn.cli.output import print_json, print_table, tell, write_csv
from fpinn.cli.solve_outputs import Outputs
from fpinn.equations.problem import Problem
from fpinn.errors import KernelError, SolveError
from fpinn.solution import Solution
from fpinn.solvers.method import Method
from fpinn.text import real_columns

_TABLE_ROWS = 11


def run(
    problems: list[Problem], model: str, method: Method | None, outputs: Outputs, **options: Any
) -> None:
    """Solve each problem and report those that succeed. Exit with 1 if one does not."""
    by_order = len(problems) > 1
    attempts = [
        _attempt(problem, method, f"order {problem.order:g}: " if by_order else "", options)
        for problem in problems
    ]
    if solutions := [solution for solution in attempts if solution is not None]:
        _report(solutions, model, outputs, by_order)
        draw(solutions, Path(model).stem, outputs.plot, outputs.loss_plot, outputs.phase)
    if len(solutions) < len(problems):
        raise typer.Exit(1)


def draw(
    solutions: list[Solution],
    title: str,
    plot: Path | None,
    losses: Path | None,
    phase: bool = False,
) -> None:
    if plot is not None:
        from fpinn.plots.solution import Curve, plot_solutions

        curves = [Curve(*solution.polyline(), solution.derivative) for solution in solutions]
        plot_solutions(curves, plot, phase=phase, title=title)
    if losses is not None:
        from fpinn.plots.loss import plot_losses

        plot_losses({u.derivative: u.history for u in solutions}, losses, title=title)


def _attempt(
    problem: Problem, method: Method | None, prefix: str, options: dict[str, Any]
) -> Solution | None:
    """Solve, and tell the user of a failure, an extinction or a drift."""
    try:
        solution = fpinn.solve(problem, method, **options)
    except KernelError:
        raise
    except SolveError as error:
        message = str(error).replace('error_control="local"', "--error-control local")
        if _fell_below_zero(error):
            message += " u falls below 0 before that; --stop-at-extinction ends the solve there."
        tell(f"Error: {prefix}{message}")
        return None
    if (time := solution.event_time) is not None:
        tell(f"{prefix}Extinction at t = {time:.9g}.")
    if (time := solution.trusted_until) < solution.t_span[1]:
        tell(f"{prefix}The values meet the tolerance up to t = {time:.6g}, and then drift.")
    return solution


def _fell_below_zero(error: SolveError) -> bool:
    part = error.solution
    if part is None or np.iscomplexobj(part.u0):
        return False
    return part.u0.min() > 0 > part(error.time).min()


def _report(solutions: list[Solution], model: str, outputs: Outputs, by_order: bool) -> None:
    if outputs.as_json:
        records = [_record(model, solution, outputs.points) for solution in solutions]
        print_json(records if by_order else records[0])
    else:
        _print_summary(solutions, by_order)
    if outputs.out is None:
        return
    if outputs.stores_solution:
        solutions[0].save(outputs.out)
    else:
        write_csv(outputs.out, *_columns(solutions, outputs.points, by_order))


def _columns(
    solutions: list[Solution], count: int, by_order: bool
) -> tuple[list[str], Iterator[list[float]]]:
    """A table with so many rows, and a column for each component of each solution.

    A solution has NaN after its extinction.
    """
    t = np.linspace(solutions[0].t_span[0], max(each.t_span[1] for each in solutions), count)
    header, columns = ["t"], [t]
    for solution in solutions:
        end = solution.t_span[1]
        u = np.where(
            t[:, None] <= end, np.reshape(solution(np.minimum(t, end)), (count, -1)), np.nan
        )
        names = [f"u[{k}]" for k in range(solution.u0.size)] if solution.u0.ndim else ["u"]
        names, u = real_columns(names, u)
        header += [f"{name} (order {solution.order:g})" if by_order else name for name in names]
        columns.append(u)
    return header, (row.tolist() for row in np.column_stack(columns))


def _print_summary(solutions: list[Solution], by_order: bool) -> None:
    header, rows = _columns(solutions, _TABLE_ROWS, by_order)
    cells = [[f"{t:.12g}", *(f"{value:.10g}" for value in values)] for t, *values in rows]
    errors = [
        f"{e:.1e}"
        for solution in solutions
        for e in np.tile(solution.component_error, 1 + np.iscomplexobj(solution.u0))
    ]
    print_table(header, [*cells, ["error estimate", *errors]])


def _record(model: str, solution: Solution, count: int) -> dict[str, Any]:
    t = np.linspace(solution.t_span[0], solution.t_span[1], count)
    u = np.asarray(solution(t))
    return {
        "model": model,
        "method": solution.method,
        "kernel": solution.kernel,
        "order": solution.order,
        "error": solution.error,
        "trusted_until": solution.trusted_until,
        "t": t,
        "u": u.real,
        "extinction": solution.event_time,
    } | ({"u_imag": u.imag} if np.iscomplexobj(u) else {})
