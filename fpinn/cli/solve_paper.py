"""`fpinn solve paper`: the six figures of the growth paper."""

import dataclasses
from pathlib import Path
from typing import Any

import fpinn
from fpinn.cli.output import check_outputs, print_table
from fpinn.cli.solve_ode import draw
from fpinn.solvers.method import Method

_DEEP = 8, 42, 64, 64, 42, 8
_PAPER_LAYERS = {"exponential": (42, 42), "logistic": _DEEP, "harvesting": _DEEP}
_PAPER_ORDERS = 1.0, 0.9, 0.8, 0.7


def run(solver: Method, own_layers: bool, folder: Path, **tolerance: Any) -> None:
    """Each of the paper's models at its four orders, and then their losses."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"figure-{number}.png" for number in range(1, 2 * len(_PAPER_LAYERS) + 1)]
    check_outputs(*paths)
    rows = []
    for (name, layers), *pair in zip(_PAPER_LAYERS.items(), paths[::2], paths[1::2], strict=True):
        if own_layers and isinstance(solver, fpinn.PINN | fpinn.NeuralL1):
            solver = dataclasses.replace(solver, hidden=layers)
        problems = [fpinn.models.BY_NAME[name](order=order) for order in _PAPER_ORDERS]
        solutions = [fpinn.solve(problem, solver, **tolerance) for problem in problems]
        draw(solutions, f"The {name} model by {solutions[0].method}", pair[0], pair[1])
        rows.append([name, f"{max(u.error for u in solutions):.1e}", *map(str, pair)])
    print_table(["model", "error estimate", "solutions", "losses"], rows)
