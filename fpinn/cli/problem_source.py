"""The problem that `fpinn solve` names: a built-in model, or a user's Python file."""

import contextlib
import inspect
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

from fpinn import models
from fpinn.equations.problem import Problem
from fpinn.solvers.method import ProblemInSpace

MODELS = models.BY_NAME | {"hutchinson": models.hutchinson}


def find_problem(source: str, changes: dict[str, Any]) -> Any:
    """The model or `FILE.py[:NAME]` called `source`, with `changes` applied."""
    if model := MODELS.get(source.lower()):
        known = inspect.signature(model).parameters
        if unknown := [name for name in changes if name not in known]:
            raise ValueError(
                f"The {model.__name__} model has no {unknown[0]}. It has: {', '.join(known)}."
            )
        if isinstance(changes.get("u0"), list):
            raise ValueError("This model takes one u0, not several. Write decimals with a point.")
        return model(**changes)
    file, _, name = source.rpartition(":") if ".py:" in source else (source, "", "")
    if not file.endswith(".py"):
        raise ValueError(
            f"There is no model {source!r}. Choose from {', '.join(MODELS)}, or give a "
            ".py file that defines a problem."
        )
    return _from_file(Path(file), name).replace(**changes)


def _from_file(path: Path, name: str) -> Any:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}. Check its name and folder.")
    sys.path.insert(0, str(path.resolve().parent))  # as Python does for a script
    try:
        with contextlib.redirect_stdout(sys.stderr):  # standard output is for results
            variables = runpy.run_path(str(path))
    except Exception as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise ValueError(f"{place}: {type(error).__name__}: {error}") from error

    kinds = Problem, ProblemInSpace
    problems = {key: value for key, value in variables.items() if isinstance(value, kinds)}
    if not problems:
        raise ValueError(f"{path} defines no problem. Add a line `problem = fpinn.Problem(...)`.")
    chosen = name or (next(iter(problems)) if len(problems) == 1 else "problem")
    if chosen not in problems:
        raise ValueError(f"{path} defines {', '.join(problems)}. Choose one, as {path}:NAME.")
    return problems[chosen]
