"""Fit a fractional model to measurements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fpinn import pde
from fpinn.checks import require_float64, whole_number
from fpinn.equations.problem import Problem
from fpinn.inverse import checks, options
from fpinn.inverse.clock import Clock
from fpinn.inverse.direct import DirectObjective, Predictor
from fpinn.inverse.forms import is_built_in, model_of
from fpinn.inverse.inputs import checked_places, observe, split_into_groups
from fpinn.inverse.model import BACKGROUND, Measure
from fpinn.inverse.multistart import Search
from fpinn.inverse.noise import MAX_ROWS
from fpinn.inverse.objective import Objective
from fpinn.inverse.observations import Observations
from fpinn.inverse.parameters import Unknowns, choose_parameters
from fpinn.inverse.quick import QuickObjective
from fpinn.inverse.result import FitResult
from fpinn.inverse.sampling import plain_mesh
from fpinn.inverse.starts import first_guesses, search_ranges
from fpinn.inverse.study import Study

_RTOL = 1e-8
_MOST_STARTS = 10_000


def fit(
    model: Problem | pde.Problem | Callable[..., Any],
    t: Any,
    y: Any,
    *,
    x: Any = None,
    fixed: Mapping[str, Any] | None = None,
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    start: Mapping[str, Any] | None = None,
    t0: Any = None,
    measure: Measure | None = None,
    observed: int | Sequence[int] | None = None,
    background: Any = None,
    noise: str = "auto",
    sigma: Any = None,
    correlated: bool | None = None,
    drift: float | None = None,
    dispersion: float | None = None,
    groups: Any = None,
    shared: str | Sequence[str] = (),
    starts: int | None = None,
    seed: int = 0,
    rtol: float | None = None,
) -> FitResult:
    """Fit a model by least squares, or to counts by maximum likelihood.

    Args:
        model: A function of `fpinn.models`, which takes its start values from the data. Or a
            `Problem`, whose order, `u0` and `params` are fitted. Or any function that returns a
            `Problem` or a function of t: its arguments are fitted, starting from their defaults.
            A `pde.Problem` may stand for a `Problem`, and a function of (t, x) for one of t.
        t: The times, in any order and with repeats: numbers, dates or durations.
        y: One value for each time, or one row, with NaN for gaps. The columns are the components
            of a system, or replicates of a scalar equation.
        x: For a field, the place of each measurement: a number, or a row of coordinates.
        fixed: Values to hold, such as `{"order": 1.0}`. `"u0[1]"` names one entry of a vector, and
            `"u0[A]"` the value of group A.
        bounds: `(lower, upper)` for any parameter, with None for an end that stays. The order
            lies between 0.05 and 1 by default, or below the next whole number above its start.
        start: Values to start the first search from. A kernel's numbers, and the `c` and `orders`
            of a multi-term `Problem`, are fitted only if they are named here or in `bounds`.
        t0: Where the memory starts and `u0` applies. By default it is the problem's `t_span[0]`.
            For a built-in model it is 0 if the times are elapsed time (the earliest lies between 0
            and 5 times their range), and otherwise the earliest time.
        measure: `measure(u, t, p)` gives what was observed at the times `t`, from the solution `u`
            and the parameters `p` by name. With `x`, it is `measure(u, t, x, p)`.
        observed: The components of a system that the columns of `y` measure.
        background: True to fit a constant that is added to the curve. Or its known value, or the
            readings of blank wells, whose mean is taken.
        noise: "auto" is least squares, with intervals that allow for correlated noise, for noise
            that grows with the curve, and for replicates that differ. "additive" takes the noise
            to be independent, "multiplicative" does so for the logarithms, and "counts" takes it
            to be negative binomial.
        sigma: Standard deviations, up to a common factor that is estimated: one for each time,
            column or value.
        correlated: True gives multiplicative noise and counts the same allowances as "auto".
        drift: The largest linear drift that those intervals allow for where the data do not show
            one, as a share of the curve's range. It is 0.1 for a built-in model with a capacity,
            which a drift mimics, and otherwise 0.
        dispersion: For counts, whose variance is mean + dispersion * mean^2. It is estimated by
            default, and 0 makes them Poisson.
        groups: A label for each time, such as a subject or a well. Each group has its own values,
            named like `"rate[A]"`.
        shared: The parameters that all groups have in common.
        starts: The number of searches. By default they go on until several agree.
        seed: Fixes the random starts.
        rtol: The tolerance of the fitted solution: by default 1e-8, and 1e-6 for a PDE.

    Raises:
        ValueError: The data are flat, too few or otherwise unfit for the model.
        SolveError: The model has no solution to tolerance near any start.
    """
    require_float64("A fit")
    if starts is not None:
        whole_number(starts, "starts", 1, _MOST_STARTS)
    fixed, bounds, start = map(
        options.by_name, ("fixed", "bounds", "start"), (fixed, bounds, start)
    )
    clock, names = Clock.for_times(t, t0), (options.name_of(t, "t"), options.name_of(y, "u"))
    probes = checked_places(x, clock.read(t))
    t = probes.t
    labels, membership = split_into_groups(groups, t)
    own_fixed = [options.taken_out(fixed, f"[{label}]") if label else {} for label in labels]

    own_start = not is_built_in(model)
    form = model_of(model, measure, fixed, bounds, start, t0, clock, t)
    probes = options.checked_probes(form, probes)
    components = form.components(probes.at(~np.isnan(t) & (membership is None or membership == 0)))
    if rtol is None:
        rtol = pde.Spectral.default_rtol if form.in_space else _RTOL
    correlated = noise == "auto" if correlated is None else bool(correlated)
    noise = "additive" if noise == "auto" else noise
    data = observe(t, y, components, observed, sigma, noise, membership, probes.x)
    if correlated and x is not None and len(data.firsts) > MAX_ROWS:
        raise ValueError(
            f"The noise's form is studied on up to {MAX_ROWS:,} points of a field. Average "
            "neighbouring ones, or give noise='additive' if they are independent."
        )
    data = replace(data, dispersion=options.checked_dispersion(dispersion, data))
    form = form.spanning(options.checked_t0(form.t_span[0], clock, data), data.t.max())
    if background is not None and background is not False:
        form = form.with_background(0.0)
        fixed |= {} if background is True else {BACKGROUND: options.mean_of_blanks(background)}

    limits, scales = search_ranges(form, data)
    parameters = choose_parameters(form, fixed, bounds, start, limits, scales)
    shared = options.checked_shared(shared, parameters, groups)

    parts = [data] if membership is None else data.by_group(membership[~np.isnan(t)], len(labels))
    guided = bool(own_start or {"u0", "capacity", "rate"} & {*start, *fixed, *bounds})
    owns = [
        options.with_fixed(parameters, *pair, shared)
        for pair in zip(labels, own_fixed, strict=True)
    ]
    checks.refuse_unfit(labels, owns, parts, shared, must_grow=bool(limits) and not guided)
    searches: list[Search] = []
    for own, part in zip(owns, parts, strict=True):
        if groups is not None:
            own = replace(own, model=form.spanning(form.t_span[0], part.t.max()))
        guesses = first_guesses(own, part, start, own_start, informed=bool(limits))
        objective = searches[0].objective.for_data(own, part) if searches else None
        objective = objective or _objective(parameters, own, part, rtol, components)
        searches.append(Search(objective, guesses, bool(limits), starts, seed))
    disperse = data.counts and dispersion is None
    study = Study(
        labels, searches, shared, correlated, disperse, options.checked_drift(drift, form)
    )
    return FitResult(study, clock, data, names)


def _objective(
    common: Unknowns, own: Unknowns, data: Observations, rtol: float, components: int
) -> Objective:
    if own.model.is_plain and not data.counts:
        return QuickObjective.on(plain_mesh(own.template), own, data, rtol)
    return DirectObjective(own, data, rtol, Predictor(common, rtol, components))
