"""The options of `fit`, checked against the model and the data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fpinn.checks import finite_array, with_gaps
from fpinn.inverse.clock import Clock
from fpinn.inverse.model import Model
from fpinn.inverse.observations import Observations, Probes
from fpinn.inverse.parameters import Unknowns, is_part_of

_FIRST_DISPERSION = 0.1  # with which the first searches weigh large and small counts about alike
_UNSEEN_DRIFT = 0.1  # a larger one is plain to see on a blank


def by_name(name: str, given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{name} must be a dict with parameters' names as keys, not {given!r:.60}.")
    return dict(given or {})


def name_of(column: Any, default: str) -> str:
    name = getattr(column, "name", None)
    return name if isinstance(name, str) else default


def taken_out(settings: dict[str, Any], suffix: str) -> dict[str, Any]:
    """The settings whose names end in a group's label, without that."""
    names = [name for name in settings if name.endswith(suffix)]
    return {name.removesuffix(suffix): settings.pop(name) for name in names}


def checked_probes(model: Model, probes: Probes) -> Probes:
    """Places are for a field, and lie in its domain."""
    t, x = probes
    if model.template is not None and x is not None:
        raise ValueError("x is for a model that returns a pde.Problem or a function of (t, x).")
    if model.in_space is None or (x is None and model.measure is not None):
        return probes
    if x is None:
        raise ValueError(
            "The model is a PDE. Give x=, the place of each measurement, or a measure that "
            "gives one value for each time."
        )
    domain = model.in_space.domain
    x = x.reshape(len(x), -1)
    if x.shape[1] != domain.dimension:
        raise ValueError(
            f"x has {x.shape[1]} coordinate(s) for each measurement, and a point of {domain} "
            f"has {domain.dimension}."
        )
    x = x[:, 0] if domain.scalar_points else x
    domain.rows(x[~np.isnan(t)])
    return Probes(t, x)


def checked_t0(t0: float, clock: Clock, data: Observations) -> float:
    if t0 > data.t.min():
        raise ValueError(
            f"The memory starts at t0 = {clock.spell(t0)}, after the first measurement "
            f"at {clock.spell(data.t.min())}. Give an earlier t0, or leave out the early points."
        )
    return t0


def checked_dispersion(given: Any, data: Observations) -> float:
    if given is None:
        return _FIRST_DISPERSION * data.counts
    if not data.counts or np.ndim(given) or finite_array(given, "dispersion") < 0:
        raise ValueError(f"dispersion is a number from 0 up, for noise='counts', not {given!r}.")
    return float(given)


def checked_drift(given: Any, model: Model) -> float:
    if given is None:
        return _UNSEEN_DRIFT if model.law and "capacity" in model.values else 0.0
    if np.ndim(given) or finite_array(given, "drift") < 0:
        raise ValueError(f"drift is a share of the curve's range, such as 0.05, not {given!r}.")
    return float(given)


def mean_of_blanks(readings: Any) -> float:
    readings = with_gaps(readings, "background")
    if np.isinf(readings).any() or np.isnan(readings).all():
        raise ValueError("background must be True, a number, or the finite readings of blanks.")
    return float(np.nanmean(readings))


def checked_shared(given: str | Sequence[str], parameters: Unknowns, groups: Any) -> list[str]:
    names = [given] if isinstance(given, str) else list(given or ())
    if names and groups is None:
        raise ValueError("shared names what groups have in common. Give groups= too.")
    for name in names:
        if name not in parameters.shapes:
            known = ", ".join(parameters.shapes)
            raise ValueError(
                f"There is no parameter {name!r} to share. The parameters are {known}."
            )
    return names


def with_fixed(
    parameters: Unknowns, label: str, held: Mapping[str, Any], shared: Sequence[str]
) -> Unknowns:
    """The parameters with one group's own fixed values."""
    for name in held:
        if f"{name}[{label}]" in parameters.labels:
            raise ValueError(
                f"'{name}[{label}]' may be an entry of {name} or the value of group {label}. "
                "Give the groups labels that are not indices."
            )
        if is_part_of(name, shared) or not parameters.free[parameters.find(name)].all():
            raise ValueError(f"{name} is the same for all groups, so it cannot be fixed for one.")
    index = np.array([at for name in held for at in parameters.find(name).flat], int)
    return parameters.holding(index, parameters.assigned(parameters.default, held))
