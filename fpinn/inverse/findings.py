"""The evidence in the user's terms: intervals of values, what is undetermined, and the notes."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from fpinn.inverse import checks, report
from fpinn.inverse.challenges import Member
from fpinn.inverse.evidence import Evidence
from fpinn.inverse.observations import Observations
from fpinn.inverse.parameters import LOWEST_ORDER
from fpinn.inverse.profiles import UNDETERMINED_RATIO
from fpinn.inverse.report import Concern, Note
from fpinn.inverse.rivals import Feature
from fpinn.progress import overall_progress
from fpinn.text import first_few

_WIDEST_ORDER = 0.5  # an order with a wider interval is not determined
_WHOLE = 1e-6  # a count may be so far from a whole number by rounding

Remarks = Iterator[tuple[Concern, str]]


class Findings:
    """Parameters go by their position among all labels. Each finding is computed on demand."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._parameters = evidence, evidence.parameters
        self._values = self._parameters.decode(evidence.x)
        self._ends: dict[tuple[int, float], tuple[float, float]] = {}

    @property
    def converged(self) -> bool:
        return all(member.anchor.point.converged for member in self._evidence.members)

    @property
    def at_bound(self) -> np.ndarray:
        x, parameters = self._evidence.x, self._parameters
        return parameters.free & ((x <= parameters.lower) | (x >= parameters.upper))

    @property
    def is_exact(self) -> bool:
        ensemble = self._evidence.ensemble
        is_counts = ensemble.searches[0].objective.data.counts
        return not is_counts and ensemble.cost < ensemble.variance * ensemble.freedom / 2

    @cached_property
    def covariance(self) -> np.ndarray:
        errors = self._evidence.errors
        slopes = self._parameters.coordinates.slopes(self._evidence.x)
        covariance = errors.covariance * np.outer(slopes, slopes)
        covariance[errors.unseen, errors.unseen] = np.inf
        return covariance

    @cached_property
    def standard_errors(self) -> np.ndarray:
        return np.sqrt(self.covariance.diagonal().clip(0))

    def interval(self, index: int, level: float = 0.95) -> tuple[float, float]:
        if (index, level) not in self._ends:
            parameters = self._parameters
            with overall_progress("Finding an interval"):
                x = np.array(self._evidence.ends(index, level))[:, None]
            others = np.arange(len(self._values)) != index
            points = np.where(others, self._evidence.x, x)
            low, high = parameters.coordinates.values(points)[:, index]
            self._ends[index, level] = (
                float(low if x[0, 0] > parameters.lower[index] else parameters.bounds[0, index]),
                float(high if x[1, 0] < parameters.upper[index] else parameters.bounds[1, index]),
            )
        return self._ends[index, level]

    def is_undetermined(self, index: int) -> bool:
        parameters, value = self._parameters, self._values[index]
        if not parameters.free[index]:
            return False
        ends, stderr = np.array(self.interval(index)), self.standard_errors[index]
        reached = ends == parameters.bounds[:, index]
        if reached.all() or stderr == math.inf:
            return True
        if parameters.coordinates.linear[index]:
            sunk = value == parameters.bounds[0, index]
            loose = value <= LOWEST_ORDER or stderr > _WIDEST_ORDER / 2
            return bool(ends[1] - ends[0] > _WIDEST_ORDER or (sunk and loose))
        is_open = parameters.bounds[:, index] != parameters.limits[:, index]
        return bool((reached & is_open).any() or 0 < UNDETERMINED_RATIO * ends[0] < ends[1])

    @cached_property
    def estimates(self) -> list[report.Estimate]:
        estimates = []
        with overall_progress("Finding the intervals", len(self._values)) as advance:
            for index in range(len(self._values)):
                estimates.append(self._estimate(index))
                advance(index + 1)
        return estimates

    def _estimate(self, index: int) -> report.Estimate:
        return report.Estimate(
            self._parameters.labels[index],
            self._values[index],
            self.standard_errors[index],
            self.interval(index),
            fixed=not self._parameters.free[index],
            at_bound=bool(self.at_bound[index]),
            undetermined=self.is_undetermined(index),
        )

    @cached_property
    def orders(self) -> list[report.Order]:
        with overall_progress("Testing the order"):
            return [*map(self._order, np.flatnonzero(self._parameters.coordinates.linear).tolist())]

    def notes(self, data: Observations) -> list[Note]:
        with overall_progress("Checking the fit"):
            said = [*_on_the_data(data), *self._on_the_search(), *self._on_the_residuals()]
        return [Note.on(*pair) for pair in said]

    def _order(self, index: int) -> report.Order:
        evidence = self._evidence
        p, rivals = evidence.p_value(index), evidence.rivals(index)
        features = evidence.features(index) if p < 1 else []
        return report.Order(
            self._estimate(index),
            p,
            evidence.may_be_one(index),
            rivals[0].feature.phrase if rivals else "",
            [feature.phrase for feature in features],
            assumes_law=Feature.LAW not in features,
        )

    def _on_the_search(self) -> Remarks:
        members, parameters = self._evidence.members, self._parameters
        if unsettled := [member for member in members if not member.anchor.point.converged]:
            where = f" for {_named(unsettled)}" * (len(unsettled) < len(members))
            text = f"The search stopped before it converged{where}, so a better fit may exist."
            yield Concern.UNCONVERGED, text
        flat, rate = [*filter(_is_flat, members)], parameters.by_name(self._values).get("rate", 0)
        if len(flat) == len(members):
            text = "The fit is no better than a constant: the data are flat, or the model wrong."
            yield Concern.FLAT, text
        elif flat:
            text = f"For {_named(flat)}, the fit is no better than a constant."
            yield Concern.FLAT, f"{text} Leave out empty wells and blanks."
        elif parameters.model.name == "exponential" and np.all(rate < 0):
            yield Concern.FALLING, "The data fall, so the rate is negative."

    def _on_the_residuals(self) -> Remarks:
        evidence = self._evidence
        if self.is_exact:
            return
        if flaw := evidence.flaw:
            text = f"The model does not fit: {flaw.phrase} explains the data better."
            yield Concern.MISFIT, f"{text} {flaw.remedy}"
        if np.mean([*map(_is_patterned, evidence.members)]) > 0.5:
            effect = (
                "allow for that, if it is noise and not a wrong model"
                if evidence.correlated
                else "assume that they are not, and so overstate the evidence"
            )
            text = f"Successive residuals are correlated. The intervals and the test {effect}."
            yield Concern.CORRELATED, text


def _on_the_data(data: Observations) -> Remarks:
    if data.dropped:
        text = f"Left out {data.dropped:,} point(s) with a missing time, value or sigma."
        yield Concern.DROPPED, text
    if data.counts and (broken := np.sum(np.abs(data.y - data.y.round()) > _WHOLE)):
        text = (
            f"{broken:,} of {len(data.y):,} counts are not whole numbers. Rates and averages do "
            "not scatter as counts do: give the counts themselves, or another kind of noise."
        )
        yield Concern.NOT_COUNTS, text


def _named(members: Sequence[Member]) -> str:
    labels = [member.label for member in members]
    return f"group{'s' * (len(labels) > 1)} {first_few(labels)}"


def _is_flat(member: Member) -> bool:
    objective = member.anchor.objective
    free = int(objective.parameters.free.sum())
    return checks.no_better_than_constant(objective.data, member.series.fitted, free)


def _is_patterned(member: Member) -> bool:
    data = member.anchor.objective.data
    return checks.serially_correlated(data, data.misfit(member.series.fitted))
