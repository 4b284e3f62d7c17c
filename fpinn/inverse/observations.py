"""Measurements in one form, and how far a curve is from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from fpinn.inverse.descent import Matrix

LEAST_MEAN = 1e-8  # of a count, whose model may dip below 0 by the solver's error


class Probes(NamedTuple):
    """The times at which a model is read, and for a field the place for each."""

    t: np.ndarray
    x: np.ndarray | None = None

    @property
    def arguments(self) -> tuple[np.ndarray, ...]:
        """As a formula or a measure takes them."""
        return (self.t,) if self.x is None else (self.t, self.x)

    @property
    def sites(self) -> np.ndarray:
        """The rank of each place among the distinct ones."""
        if self.x is None:
            return np.zeros(len(self.t), np.int8)
        return np.unique(self.x, axis=0, return_inverse=True)[1].ravel()

    def at(self, rows: np.ndarray) -> "Probes":
        return Probes(*(part[rows] for part in self.arguments))


@dataclass(frozen=True)
class Observations:
    """Single measurements, sorted by component, then by time, and then by place.

    Attributes:
        t: The time of each.
        y: Its value.
        component: The component of the solution that it measures.
        weight: One over its standard deviation, up to a common factor.
        noise: "additive", "counts", or "multiplicative", which is additive in log(y).
        dropped: How many entries were left out because they lack a time, a value or a sigma.
        probes: The times and places in the user's order, as a `measure` gets them.
        row: The position of each point among those.
        replicate: The replicate to which it belongs.
        dispersion: The variance of a count is mean + dispersion * mean^2.
    """

    t: np.ndarray
    y: np.ndarray
    component: np.ndarray
    weight: np.ndarray
    noise: str
    dropped: int
    probes: Probes
    row: np.ndarray
    replicate: np.ndarray
    dispersion: float = 0.0

    @property
    def multiplicative(self) -> bool:
        return self.noise == "multiplicative"

    @property
    def counts(self) -> bool:
        return self.noise == "counts"

    @cached_property
    def size(self) -> float:
        """The length of the residuals if the curve were off by its own size."""
        return float(np.linalg.norm(self.weight * (1 if self.multiplicative else self.y)))

    @cached_property
    def firsts(self) -> np.ndarray:
        """The position of the first point at each distinct time and place of each component."""
        is_new = (np.diff(self.t) != 0) | (np.diff(self.component) != 0)
        return np.flatnonzero(np.r_[True, is_new | (np.diff(self.site) != 0)])

    @property
    def places(self) -> np.ndarray | None:
        """Where each point of a field was measured."""
        return None if self.probes.x is None else self.probes.x[self.row]

    @cached_property
    def site(self) -> np.ndarray:
        """The rank of each point's place among the distinct ones."""
        return self.probes.sites[self.row]

    @cached_property
    def neighbours(self) -> list[np.ndarray]:
        """For each way in which noise may carry over, the earlier point that each follows, or -1.

        In a field that is the next place at the same time, or the same place at the last time.
        """
        count = len(self.t)
        if len(self.firsts) < count:
            return [np.full(count, -1)]
        ways = [np.where(np.diff(self.component, prepend=-1) == 0, np.arange(count) - 1, -1)]
        if self.probes.x is not None:
            series = self.component * len(self.probes.t) + self.site
            order, earlier = np.argsort(series, kind="stable"), np.full(count, -1)
            earlier[order[1:]] = np.where(np.diff(series[order]) == 0, order[:-1], -1)
            ways += [earlier] * bool((earlier >= 0).any())
        return ways

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Values on the scale where the noise is additive."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.log(values) if self.multiplicative else values

    def misfit(self, curve: np.ndarray) -> np.ndarray:
        """The weighted residuals, given the curve's value for each measurement."""
        if self.counts:
            return (np.maximum(curve, LEAST_MEAN) - self.y) * self.sensitivity(curve)
        return self.weight * (self.transform(curve) - self.transform(self.y))

    def sensitivity(self, curve: np.ndarray) -> np.ndarray:
        """The change of each weighted residual for a unit change of the curve."""
        if self.counts:
            mean = np.maximum(curve, LEAST_MEAN)
            return (mean + self.dispersion * mean**2) ** -0.5
        return self.weight / curve if self.multiplicative else self.weight

    def deviances(self, curve: np.ndarray) -> np.ndarray:
        """Each point's share of the cost. For counts, that is the negative binomial deviance."""
        if not self.counts:
            return self.misfit(curve) ** 2
        y, mean, dispersion = self.y, np.maximum(curve, LEAST_MEAN), self.dispersion
        excess = (y - mean) / (1 + dispersion * mean)
        if dispersion:
            excess = (y + 1 / dispersion) * np.log1p(dispersion * excess)
        return 2 * (special.xlogy(y, y / mean) - excess)

    @property
    def saturated_likelihood(self) -> float:
        """The log likelihood of counts whose means are the counts themselves."""
        y = self.y
        poisson = special.xlogy(y, y) - special.gammaln(y + 1)
        if not self.dispersion:
            return float(np.sum(poisson - y))
        size = 1 / self.dispersion
        mixing = special.gammaln(y + size) - special.gammaln(size) - y * np.log(size)
        return float(np.sum(poisson + mixing - (y + size) * np.log1p(y / size)))

    def linearised(
        self, curve: np.ndarray, slopes: Matrix, counted: np.ndarray | bool = True
    ) -> tuple[float, np.ndarray, Matrix]:
        """The cost, the residuals and their Jacobian. For counts, this is Fisher's scoring."""
        with np.errstate(all="ignore"):
            moves = curve > LEAST_MEAN if self.counts else True
            jacobian = (counted * moves * self.sensitivity(curve))[:, None] * slopes
            return np.sum(counted * self.deviances(curve)), counted * self.misfit(curve), jacobian

    def pooled(self, firsts: np.ndarray, curve: np.ndarray) -> tuple[Self, np.ndarray]:
        """One point for each run that begins at `firsts`, and the place of the point that it was.

        It has the run's whole weight, and lies off `curve` by the run's mean residual.
        """
        middle = (firsts + np.append(firsts[1:], len(self.t)) - 1) // 2
        squares = np.add.reduceat(self.weight**2, firsts)
        gap = np.add.reduceat(self.weight * self.misfit(curve), firsts) / squares
        y = curve[middle] * np.exp(-gap) if self.multiplicative else curve[middle] - gap
        kept = {name: getattr(self, name)[middle] for name in ("t", "component", "row")}
        return replace(self, y=y, weight=np.sqrt(squares), replicate=0 * middle, **kept), middle

    def by_group(self, membership: np.ndarray, count: int) -> list[Self]:
        """Each group's points, given the group of each of `probes`."""
        parts, groups = [], membership[self.row]
        for group in range(count):
            own, rows = np.flatnonzero(groups == group), np.flatnonzero(membership == group)
            kept = {
                k: getattr(self, k)[own] for k in ("t", "y", "component", "weight", "replicate")
            }
            kept |= {"probes": self.probes.at(rows), "row": np.searchsorted(rows, self.row[own])}
            parts.append(replace(self, **kept))
        return parts

    def pick(self, values: Any) -> np.ndarray:
        """Each measurement's own component of a solution that was evaluated at `t`."""
        return np.asarray(values).reshape(len(self.t), -1)[np.arange(len(self.t)), self.component]
