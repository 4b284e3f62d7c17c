"""The curves of a fit, how they fare against their rivals, and what those leave open."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from fpinn.inverse.multistart import Landscape
from fpinn.inverse.objective import Anchor
from fpinn.inverse.profiles import Profiles
from fpinn.inverse.rivals import Feature, Rival, fit_rival
from fpinn.inverse.series import Series

_MARGIN = 2.0  # in AIC, by which memory must beat each rival
_ENCOMPASSED = 0.1  # a two-sided p-value, of which only one side counts
_RULED_OUT = 6.0  # in deviance: the 95% limit for a feature and the order together


@dataclass(frozen=True)
class Member:
    """One curve of a fit. `positions` are those of its coordinates among all."""

    label: str
    landscape: Landscape
    positions: np.ndarray
    correlated: bool
    _rivals: dict[tuple[bytes, Feature], Rival] = field(default_factory=dict)

    @property
    def anchor(self) -> Anchor:
        return self.landscape.best

    @cached_property
    def series(self) -> Series:
        return Series(self.anchor, self.correlated)

    @cached_property
    def profiles(self) -> Profiles:
        return Profiles(self.landscape)

    @cached_property
    def deviance(self) -> float:
        curve, slopes = self.series.own
        return self.series.deviance(curve, slopes[:, self.anchor.inside])

    def rival(self, anchor: Anchor, feature: Feature) -> Rival:
        """The best fit with a feature, from an anchor of this curve."""
        key = anchor.key, feature
        if key not in self._rivals:
            self._rivals[key] = fit_rival(self.series, anchor, feature)
        return self._rivals[key]


class Challenge(NamedTuple):
    """One feature, fitted to each of some curves."""

    feature: Feature
    fits: list[tuple[Member, Rival]]
    gain: float  # in deviance, over the fit itself
    extra: int  # the number of parameters that it has more

    @property
    def p(self) -> float:
        """How often chance would give such a gain, if the fit itself were right."""
        return float(special.chdtrc(max(self.extra, 1), max(self.gain, 0)))

    @property
    def is_beaten(self) -> bool:
        return self._lead > _MARGIN or (self._lead > 0 and self._p_of_rival < _ENCOMPASSED)

    @property
    def is_possible(self) -> bool:
        """Whether the intervals must allow for the rival, which may be beaten all the same."""
        return self._lead < _RULED_OUT

    @property
    def _lead(self) -> float:
        """The rival is charged only what its further parameters are all but sure to gain."""
        charge = special.chdtri(self.extra, 0.95) if self.extra > 0 else 0.0
        return float(charge - self.gain)

    @property
    def _p_of_rival(self) -> float:
        """The J test (Davidson and MacKinnon, 1981): does the fit's curve add to the rival's?

        Where the two curves are far apart, a slight lead is already more than chance gives.
        """
        gain = 0.0
        for member, rival in self.fits:
            slopes = np.c_[rival.slopes[:, rival.inside], member.series.own[0] - rival.curve]
            gain += member.series.gain(rival.curve, slopes, 1)
        return float(special.chdtrc(len(self.fits), gain))


class Allowance(NamedTuple):
    """A fit with a background or a drift, whose values the intervals must hold.

    A drift can move a capacity by ten standard errors and leave no sign in the data. One that they
    do not show has a `limit`, as a share of their range, and counts only on the side they lean to.
    """

    member: Member
    rival: Rival
    limit: float | None = None

    def extremes(self, direction: np.ndarray, level: float) -> list[np.ndarray]:
        """The member's coordinates at both ends of the interval of `direction @ x`."""
        centre, errors, count = self.rival.x, self.rival.errors, len(direction)
        assert centre is not None
        padded = np.pad(direction, (0, len(centre) - count))
        reach = errors.reach(padded, level)
        if self.limit is None:
            unseen = errors.unseen & (padded != 0)
            reach[unseen] = np.copysign(np.inf, padded[unseen])
            return [(centre + side * reach)[:count] for side in (-1, 1)]

        start, terms, ends = self.rival.start, self.rival.slopes[:, count:], []
        largest = self.limit * np.ptp(self.member.series.own[0])
        for end in (centre - reach, centre + reach):
            size = np.abs(terms @ end[count:]).max()
            share = min(largest / size, 1) if end[count:] @ centre[count:] > 0 else 0
            ends.append(start + share * (end[:count] - start))
        return ends
