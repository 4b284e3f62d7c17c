"""The forms in which a user may give a model, each turned into a `Model`."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fpinn import models, pde
from fpinn.checks import finite_array
from fpinn.equations.laws import GrowthLaw
from fpinn.equations.parameters import named_leaves
from fpinn.equations.problem import Problem
from fpinn.inverse.clock import Clock, default_t0
from fpinn.inverse.model import Measure, Model, Values

_NUDGE = 1e-9  # relative: it tells equal arguments apart, and leaves them valid


def model_of(
    given: Any,
    measure: Measure | None,
    fixed: Values,
    bounds: Values,
    start: Values,
    t0: Any,
    clock: Clock,
    t: np.ndarray,
) -> Model:
    """The model, from its t0 to the last time."""
    if not (measure is None or callable(measure)):
        raise TypeError(f"measure must be a function of (u, t, p), not {measure!r:.60}.")
    if not np.isfinite(t).any():
        raise ValueError("No point has both a time and a value. Check the data.")
    known, named = t[np.isfinite(t)], [*fixed, *bounds, *start]
    begin = 0.0 if clock.origin is not None else default_t0(known)
    if t0 is not None:
        if np.ndim(value := clock.read(t0)) or not np.isfinite(value):
            raise ValueError(f"t0 must be one finite time, not {t0!r}.")
        begin = float(value)

    if is_built_in(given):
        span = begin, known.max() if known.max() > begin else begin + 1
        model = _of_problem(given(t_span=span), fixed, named)
    elif isinstance(given, Problem | pde.Problem):
        if isinstance(given, Problem):
            model = _of_problem(given, fixed, named)
        else:
            model = replace(_of_pde(given, fixed, named), moves_t0=True)
        begin = model.t_span[0] if t0 is None and clock.origin is None else begin
    else:
        model = _of_function(given, fixed, start, named)
        # A span that was left at its default says nothing of times such as calendar years.
        is_own = model.t_span[0] != 0 or model.t_span[1] > known.min()
        if t0 is None and model.equation is not None and is_own:
            begin = model.t_span[0]
        else:
            model = replace(model, moves_t0=True)
    return replace(model, measure=measure).spanning(begin, known.max())


def is_built_in(model: Any) -> bool:
    return (model.func if isinstance(model, partial) else model) in models.BY_NAME.values()


def _of_problem(problem: Problem, fixed: Values, named: Iterable[str]) -> Model:
    """The order, `u0` and `params` are fitted, and those of its other numbers that are `named`.

    A fixed integer may be an index or a size, and a fixed array may be long, so those stay out.
    """
    numbers, leaves = problem.definition.numbers, named_leaves(problem.params)
    constants = {
        name: np.broadcast_to(fixed[name], np.shape(leaf)) if np.ndim(leaf) else fixed[name]
        for name, leaf in leaves.items()
        if name in fixed and (np.ndim(leaf) or name not in numbers)
    }
    others = numbers.keys() - {"order", "u0", *problem.definition.params}
    asked = others & {name.partition("[")[0] for name in named}
    in_order = ["order", "rate", *leaves, *sorted(asked), "u0"]  # as in a model's arguments
    names = [name for name in in_order if name in numbers and name not in constants]
    return Model(
        problem.rhs.name if isinstance(problem.rhs, GrowthLaw) else "problem",
        {name: numbers[name] for name in names},
        ("order",) * ("order" in names),
        problem.replace(**constants),
        constants=constants,
        on_request=frozenset(asked),
        t_span=problem.t_span,
    )


def _of_pde(problem: pde.Problem, fixed: Values, named: Iterable[str]) -> Model:
    """The order and `params` are fitted, and those of the kernel's numbers that are `named`."""
    numbers = {"order": problem.order} | named_leaves(problem.params)
    numbers |= {name: value for name, value in problem.kernel.numbers.items() if name in named}

    constants = {
        name: fixed[name]
        for name, value in numbers.items()
        if name in fixed and np.shape(fixed[name]) == np.shape(value)
    }
    values = {name: finite_array(v, name)[()] for name, v in numbers.items() if _is_numeric(v)}
    orders = ("order",) * ("order" in values)
    return _in_space(Model("problem", values, orders, None, problem.replace, constants), problem)


def _in_space(model: Model, problem: pde.Problem) -> Model:
    if not pde.Spectral.covers(problem.domain):
        raise ValueError(
            f"A fit needs hundreds of solves by pde.Spectral, which takes an Interval or a "
            f"rectangle, not {problem.domain}. For a round domain, pose the equation in the radius."
        )
    return replace(model, in_space=problem, t_span=problem.t_span, moves_t0=False)


def _of_function(function: Any, fixed: Values, start: Values, named: Iterable[str]) -> Model:
    """Each argument whose default is a number, or an array of them, is fitted."""
    usage = (
        "model must be a fpinn.Problem, or a function whose arguments have start values as their "
        "defaults and which returns a Problem or a function of t"
    )
    if not callable(function):
        raise TypeError(f"{usage}, not {function!r:.60}.")
    values, constants = {}, {}
    for name, argument in inspect.signature(function).parameters.items():
        if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            continue
        value: Any = fixed.get(name, start.get(name, argument.default))
        if value is argument.empty:
            raise TypeError(f"{usage}. Give {name!r} a default, or a value in start= or fixed=.")
        if name != "t_span" and _is_numeric(value) and not (name in fixed and np.ndim(value)):
            shape = np.shape(argument.default) if _is_numeric(argument.default) else ()
            values[name] = (finite_array(value, name) + np.zeros(shape))[()]
        if name in fixed and np.shape(value) == np.shape(values.get(name, value)):
            constants[name] = value

    made = function(**values | constants)
    name = getattr(function, "__name__", "").strip("<>").replace("lambda", "") or "model"
    if not isinstance(made, Problem | pde.Problem):
        if not callable(made):
            raise TypeError(f"{usage}, but it returned {made!r:.60}.")
        orders = tuple(name for name in values if name.startswith("order"))
        return Model(name, values, orders, None, function, constants)
    if not values:
        if isinstance(made, pde.Problem):
            return _of_pde(made, fixed, named)
        return _of_problem(made, fixed, named)
    orders = _orders_among(values, lambda moved: function(**moved | constants))
    if isinstance(made, pde.Problem):
        return _in_space(Model(name, values, orders, None, function, constants), made)
    return Model(
        name, values, orders, made, function, constants, t_span=made.t_span, moves_t0=False
    )


def _is_numeric(value: Any) -> bool:
    try:
        return np.asarray(value).dtype.kind in "iuf" and np.size(value) > 0
    except ValueError:  # a ragged list
        return False


def _orders_among(values: Values, make: Callable[[dict[str, Any]], Any]) -> tuple[str, ...]:
    """The arguments that turn up as orders of the problem, once all are made to differ."""
    moved = {name: v * (1 - _NUDGE * rank) for rank, (name, v) in enumerate(values.items(), 1)}
    orders = make(moved).order
    orders = () if orders is None else orders
    return tuple(name for name in values if name == "order" or np.isin(moved[name], orders).all())
