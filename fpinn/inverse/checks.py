"""Data that no fit can be made from, and signs in the residuals that a fit deserves doubt."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from fpinn.inverse.observations import Observations
from fpinn.inverse.parameters import Unknowns, is_part_of
from fpinn.text import first_few

_ROUNDING = 1e-13  # of the largest value: data that vary less are constant
_LEAST_CORRELATION = 0.2  # of successive residuals; a lower one hardly moves an interval


class GroupError(ValueError):
    """Some groups' data cannot be fitted. `causes` says why, under the label of each."""

    def __init__(self, causes: dict[str, str]) -> None:
        self.causes, (first, *others) = causes, causes
        more = f" Also refused: {first_few(others)}." * bool(others)
        super().__init__(f"Group {first!r}: {causes[first]}{more}")


def refuse_unfit(
    labels: Sequence[str],
    owns: Sequence[Unknowns],
    parts: Sequence[Observations],
    shared: Sequence[str],
    must_grow: bool,
) -> None:
    """Each group's data must be able to determine its parameters."""
    causes, spare = {}, 0
    for label, own, data in zip(labels, owns, parts, strict=True):
        free, law = [own.labels[at] for at in np.flatnonzero(own.free)], own.model.law
        common = [name for name in free if is_part_of(name, shared)]
        spare += len(data.y) - len(free) + len(common)
        try:
            _refuse_too_few(data, free, common)
            _refuse_flat(data)
            if law and must_grow:
                _refuse_without_growth(data, law.name, law.may_fall)
        except ValueError as error:
            if not (label and free):
                raise
            causes[label] = str(error)
    if causes:
        raise GroupError(causes)
    if spare <= len(common):
        raise ValueError("Too few points are left to determine the shared parameters. Fix some.")


def _refuse_too_few(data: Observations, free: list[str], shared: Sequence[str] = ()) -> None:
    """There must be a distinct time for each own parameter, and a point to spare for the noise."""
    if not free:
        raise ValueError("Every parameter is fixed, so there is nothing to fit. Use fpinn.solve.")
    free = [name for name in free if name not in shared]
    points, distinct = len(data.t), min(len(data.firsts), len(data.t))
    if points <= len(free) or distinct < len(free):
        have = f"{points} point(s)" if distinct == points else f"{distinct} distinct time(s)"
        raise ValueError(
            f"Too few points: {have} cannot determine {len(free)} parameters "
            f"({first_few(free)}) and the noise. Measure at more times, or fix some "
            f"parameters, such as {'order=1' if 'order' in free else 'those that are known'}."
        )


def _refuse_flat(data: Observations) -> None:
    """A constant says nothing of a rate or an order."""
    if not data.y.any():
        raise ValueError("All values are zero, so there is no curve to fit. Check the data.")
    if len(data.y) > 1 and all(
        np.ptp(y) <= _ROUNDING * np.abs(y).max() for y in _by_component(data, data.y)
    ):
        raise ValueError(
            f"The data are flat (constant at {data.y[0]:g}), so they say nothing of a rate or an "
            "order. Check the data."
        )


def _refuse_without_growth(data: Observations, model: str, may_fall: bool) -> None:
    """The growth models describe positive amounts, and most of them rising ones."""
    if data.y.max() <= -data.y.min():
        raise ValueError(
            f"The values are mainly negative, and the {model} model describes a positive amount. "
            "Check their sign and the blank that was subtracted."
        )
    if not may_fall and _falls(data):
        raise ValueError(
            f"The data fall, and the {model} model describes growth. For a decay, use the "
            "exponential model. For a decline toward the capacity, give a start value for u0."
        )


def _falls(data: Observations) -> bool:
    """Whether the values start at their highest, and decline by more than chance allows."""
    parts = [part.mean() for part in np.array_split(data.y, min(5, len(data.y)))]
    t, y = data.t - data.t.mean(), data.y - data.y.mean()
    if len(y) < 3 or not t.any():
        return False
    explained = min((t @ y) ** 2 / (t @ t) / (y @ y), 1 - 1e-16)
    statistic = np.sqrt(explained / (1 - explained) * (len(y) - 2))
    significant = t @ y < 0 and special.stdtr(len(y) - 2, -statistic) < 0.025
    return bool(significant and parts[0] >= max(parts) - 0.1 * np.ptp(parts))


def no_better_than_constant(data: Observations, fitted: np.ndarray, free: int) -> bool:
    """Whether an F test at the 5% level fails to prefer the fit to a constant."""
    cost = np.sum((data.weight * (data.transform(fitted) - data.transform(data.y))) ** 2)
    values, weights = _by_component(data, data.transform(data.y)), _by_component(data, data.weight)
    constant = sum(
        np.sum((w * (y - np.average(y, weights=w**2))) ** 2)
        for y, w in zip(values, weights, strict=True)
    )
    gained, left = max(free - len(values), 1), max(len(data.y) - free, 1)
    enough = special.fdtri(gained, left, 0.95) * gained / left
    return bool(constant - cost <= min(enough, 1) * cost)


def serially_correlated(data: Observations, misfit: np.ndarray) -> bool:
    """Whether the mean residuals at successive times are more alike than chance allows."""
    firsts = data.firsts
    means = np.add.reduceat(misfit, firsts) / np.sqrt(np.diff(firsts, append=len(misfit)))
    correlation = means[1:] @ means[:-1] / (means @ means + np.finfo(float).tiny)
    return bool(correlation > max(_LEAST_CORRELATION, special.ndtri(0.95) / np.sqrt(len(means))))


def _by_component(data: Observations, values: np.ndarray) -> list[np.ndarray]:
    return np.split(values, np.flatnonzero(np.diff(data.component)) + 1)
