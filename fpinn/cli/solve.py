"""`fpinn solve`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import fpinn
from fpinn.cli.kernel_option import KernelOption, parse_kernel
from fpinn.cli.solve_outputs import Outputs

MAX_POINTS = 10_000_000


class MethodName(StrEnum):
    NEURAL = "neural"
    PINN = "pinn"
    L1 = "l1"
    COLLOCATION = "collocation"
    SPECTRAL = "spectral"


class ErrorControl(StrEnum):
    GLOBAL = "global"
    LOCAL = "local"


Number = float | None


def solve(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="exponential, logistic, harvesting, gompertz, richards, baranyi, hutchinson, or "
            "FILE.py[:NAME], which defines an fpinn.Problem or a pde.Problem. Or paper, to draw "
            "the growth paper's six figures.",
        ),
    ],
    order: Annotated[
        list[str] | None, Option(help="The order. Repeat it, or write 1,0.9,0.8, to compare.")
    ] = None,
    kernel: KernelOption = None,
    rate: Annotated[Number, Option(help="The growth rate, per time^order.")] = None,
    capacity: Annotated[Number, Option(help="The carrying capacity.")] = None,
    harvest: Annotated[Number, Option(help="The mean harvest.")] = None,
    period: Annotated[Number, Option(help="The harvest's period.")] = None,
    shape: Annotated[Number, Option(help="The Richards exponent.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any named parameter.")
    ] = None,
    u0: Annotated[str | None, Option(help="The initial value; 1,2 for a system.")] = None,
    t0: Annotated[Number, Option(help="The first time.")] = None,
    t_end: Annotated[Number, Option("--t-end", "--t1", help="The last time.")] = None,
    stop_at_extinction: Annotated[
        bool, Option("--stop-at-extinction", help="End where u, or any component, falls to 0.")
    ] = False,
    method: Annotated[
        MethodName | None,
        Option(case_sensitive=False, help="By default neural; for a PDE, spectral or else pinn."),
    ] = None,
    hidden: Annotated[str | None, Option(help="The layers of pinn or l1, as 42,42.")] = None,
    rtol: Annotated[
        Number, Option(help="The relative tolerance: 1e-8, or 1e-6 for pinn, or 5e-2 for l1.")
    ] = None,
    atol: Annotated[float, Option(help="The absolute tolerance.")] = 0.0,
    error_control: Annotated[
        ErrorControl,
        Option(case_sensitive=False, help="local follows chaos, with each window checked."),
    ] = ErrorControl.GLOBAL,
    seed: Annotated[int, Option(help="The seed of a neural method.")] = 0,
    points: Annotated[
        int, Option(min=2, max=MAX_POINTS, help="Times, and places on an axis, in CSV and JSON.")
    ] = 101,
    plot: Annotated[Path | None, Option(help="Write a plot: .png, .svg or .pdf.")] = None,
    phase: Annotated[bool, Option("--phase", help="Plot u[1] against u[0].")] = False,
    loss_plot: Annotated[Path | None, Option(help="Write a plot of the training loss.")] = None,
    animation: Annotated[Path | None, Option(help="Write a film of a PDE: .gif.")] = None,
    figures: Annotated[Path | None, Option(help="The folder for the figures of paper.")] = None,
    out: Annotated[
        Path | None, Option(help="Write the values as .csv, or the whole solution as .npz.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Solve a growth model, or your own equation, to a checked tolerance."""
    from fpinn.cli import solve_ode, solve_paper
    from fpinn.cli.problem_source import find_problem

    named = {
        "rate": rate,
        "capacity": capacity,
        "harvest": harvest,
        "period": period,
        "shape": shape,
    }
    changes: dict[str, Any] = {name: value for name, value in named.items() if value is not None}
    changes |= _changes(assignments or [], u0, kernel)
    solver = _method(method, seed, _widths(hidden, method))
    outputs = Outputs(points, as_json, out, plot, phase, loss_plot, animation)
    not_for_a_pde = phase or stop_at_extinction or error_control == ErrorControl.LOCAL
    if model.lower() == "paper":
        given = changes, order, as_json, out, plot, loss_plot, animation, not_for_a_pde
        if any(given) or (t0, t_end) != (None, None):
            raise ValueError(
                "paper has its own models and files. It takes only --method, --hidden, --seed, "
                "--rtol, --atol and --figures."
            )
        solver = solver or fpinn.Neural(seed=seed)
        return solve_paper.run(solver, hidden is None, figures or Path(), rtol=rtol, atol=atol)
    if figures is not None:
        raise ValueError("--figures goes with `fpinn solve paper`. Use --plot and --loss-plot.")

    problems = _variants(find_problem(model, changes), order or [], t0, t_end)
    outputs.check(len(problems))
    if not isinstance(problems[0], fpinn.Problem):
        from fpinn.cli import solve_pde

        if len(problems) > 1 or not_for_a_pde:
            raise ValueError(
                "A PDE takes one --order, and no --phase, --stop-at-extinction or --error-control."
            )
        return solve_pde.run(problems[0], model, solver, seed, outputs, rtol=rtol, atol=atol)
    if animation is not None or method == MethodName.SPECTRAL:
        raise ValueError("--animation and --method spectral are for a PDE. Leave them out.")
    event = (lambda t, u: u.min()) if stop_at_extinction else None
    options = {"rtol": rtol, "atol": atol, "event": event, "error_control": error_control.value}
    solve_ode.run(problems, model, solver or fpinn.Neural(seed=seed), outputs, **options)


def _changes(assignments: list[str], u0: str | None, kernel: str | None) -> dict[str, Any]:
    """--set, --u0 and --kernel as keywords of a model."""
    changes: dict[str, Any] = {}
    for assignment in assignments + ([] if u0 is None else [f"u0={u0}"]):
        name, _, text = assignment.partition("=")
        numbers = _numbers(text, name if text else f"{name} (written NAME=VALUE)")
        changes[name.strip()] = numbers[0] if len(numbers) == 1 else numbers
    return changes | ({"kernel": parse_kernel(kernel)} if kernel else {})


def _variants(problem: Any, orders: list[str], t0: Number, t_end: Number) -> list[Any]:
    """The problem on the span asked for, at each order asked for."""
    first, last = problem.t_span
    problem = problem.replace(
        t_span=(first if t0 is None else t0, last if t_end is None else t_end)
    )
    values = [value for text in orders for value in _numbers(text, "--order")]
    return [problem.replace(order=value) for value in values] or [problem]


def _numbers(text: str, name: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(f"{name} needs numbers, such as 0.7 or 1,0.9, not {text!r}.") from None


def _widths(text: str | None, method: MethodName | None) -> dict[str, Any]:
    """--hidden as a method's setting."""
    if text is None:
        return {}
    if method not in (MethodName.PINN, MethodName.L1):
        raise ValueError("--hidden sets the layers of --method pinn or --method l1. Add one.")
    if not all(part.strip().isdecimal() for part in text.split(",")):
        raise ValueError(f"--hidden needs whole numbers, such as 42,42, not {text!r}.")
    return {"hidden": [int(part) for part in text.split(",")]}


def _method(name: MethodName | None, seed: int, settings: dict[str, Any]) -> Any:
    if name is None:
        return None
    if name == MethodName.SPECTRAL:
        return fpinn.pde.Spectral()
    if name == MethodName.COLLOCATION:
        return fpinn.Collocation()
    if name == MethodName.NEURAL:
        return fpinn.Neural(seed=seed)
    return (fpinn.PINN if name == MethodName.PINN else fpinn.NeuralL1)(seed=seed, **settings)
