"""A fit in words."""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple, Self

from fpinn.text import aligned

_HEADER = ("parameter", "estimate", "std. error", "95% interval", "remark")
_MOST_FIXED = 5  # more fixed values than this would hide the fitted ones, so they are only counted


class Concern(Enum):
    """What a note is about."""

    DROPPED = auto()
    NOT_COUNTS = auto()
    UNCONVERGED = auto()
    FLAT = auto()
    FALLING = auto()
    MISFIT = auto()
    CORRELATED = auto()
    NO_FORECAST = auto()


class Note(str):
    """A reason for care, whose `concern` tells a program what it is about."""

    concern: Concern

    @classmethod
    def on(cls, concern: Concern, text: str) -> Self:
        note = cls(text)
        note.concern = concern
        return note


class Estimate(NamedTuple):
    """What a fit found for one parameter."""

    label: str
    value: float
    stderr: float
    interval: tuple[float, float]
    fixed: bool
    at_bound: bool
    undetermined: bool


class Order(NamedTuple):
    """The estimate of an order, with its test against 1 and how it fared against the rivals."""

    estimate: Estimate
    p: float  # NaN if there was no test
    may_be_one: bool  # whether its bounds allow it
    rival: str  # what explains the data as well at order 1, if anything does
    tried: Sequence[str]  # the rivals that it faced
    assumes_law: bool  # whether no other law was among them

    @property
    def supports_memory(self) -> bool:
        return self.finding in ("below 1", "above 1")

    @property
    def finding(self) -> str:
        """What the data say of it, in a few words."""
        if self.estimate.fixed:
            return "fixed"
        if self.estimate.undetermined:
            return "not determined"
        if math.isnan(self.p):
            return "not tested"
        if self.rival and self.p < 0.05:
            return "not established"
        if self.estimate.interval[0] <= 1 <= self.estimate.interval[1]:
            return "consistent with 1"
        return "below 1" if self.estimate.value < 1 else "above 1"


def table(estimates: Sequence[Estimate]) -> str:
    """A row for each fitted parameter, and for each of a few fixed ones."""
    fitted = [estimate for estimate in estimates if not estimate.fixed]
    fixed = len(estimates) - len(fitted)
    if fixed <= _MOST_FIXED:
        return aligned([_HEADER, *map(_row, estimates)])
    return aligned([_HEADER, *map(_row, fitted), (f"{fixed:,} others", "", "", "", "fixed")])


def verdict(orders: Sequence[Order]) -> str:
    """What the data say of each order."""
    if not orders:
        return "The model has no order to test against 1."
    if len(orders) == 1:
        return _verdict(orders[0])
    fitted = [order for order in orders if not order.estimate.fixed]
    listed = fitted if len(orders) - len(fitted) > _MOST_FIXED else orders
    said = " ".join(f"{order.estimate.label}: {_verdict(order)}" for order in listed)
    return said or "The orders were fixed."


def allowances(features: Sequence[str]) -> list[str]:
    """A line on why the intervals are wider than the standard errors suggest, if they are."""
    line = f"The intervals allow for {' or '.join(features)}, which the data do not rule out."
    return [line] if features else []


def _row(estimate: Estimate) -> tuple[str, ...]:
    label, value = estimate.label, f"{estimate.value:.6g}"
    if estimate.fixed:
        return label, value, "", "", "fixed"
    remarks = ["at a bound"] * estimate.at_bound + ["not determined"] * estimate.undetermined
    return label, value, f"{estimate.stderr:.3g}", between(*estimate.interval), ", ".join(remarks)


def between(low: float, high: float) -> str:
    """An interval, with enough digits to tell its ends from each other and from 1."""
    digits = next((n for n in range(3, 12) if f"{low:.{n}g}" != f"{high:.{n}g}"), 11) + 1
    while digits < 12 and any(end != 1 and f"{end:.{digits}g}" == "1" for end in (low, high)):
        digits += 1
    return f"{low:.{digits}g} to {high:.{digits}g}"


def _verdict(order: Order) -> str:
    value, finding, p = order.estimate.value, order.finding, order.p
    if finding == "fixed":
        return f"The order was fixed at {value:g}."
    estimate = f"{value:.3g}, 95% interval {between(*order.estimate.interval)}"
    test = "p < 1e-12" if p < 1e-12 else f"p = {p:.2g}"
    if finding == "not tested":
        cause = "order 1 could not be solved" if order.may_be_one else "its bounds exclude 1"
        return f"The order is {estimate}; {cause}, so that was not tested."
    as_well = f"order 1 with {order.rival} fits as well"
    if finding == "not determined":
        low, high = order.estimate.interval
        against = f"order 1 fits {'as well' if low <= 1 <= high else 'worse'} ({test})"
        against = f"; {as_well if order.rival else against}" * (not math.isnan(p))
        return f"The order is not determined by the data ({estimate}){against}."
    if finding == "not established":
        return f"The data do not establish memory: the order is {estimate}, and {as_well}."
    if finding == "consistent with 1":
        rival = f"; {as_well}" * bool(order.rival)
        return f"The data are consistent with order 1 ({estimate}, {test}){rival}."
    *others, last = order.tried
    rivals = f"{', '.join(others)} or {last}" if others else last
    assumption = " This assumes the model's law." * order.assumes_law
    return (
        f"The data support an order {finding} ({estimate}, {test}), also against order 1 with "
        f"{rivals}.{assumption}"
    )
