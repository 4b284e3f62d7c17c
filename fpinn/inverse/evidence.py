"""What the data say of a fit: its errors and intervals, the test of order 1, and the rivals."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from fpinn.checks import require_level
from fpinn.inverse.challenges import Allowance, Challenge, Member
from fpinn.inverse.errors import Errors
from fpinn.inverse.groups import Ensemble
from fpinn.inverse.influence import errors_of
from fpinn.inverse.objective import Anchor
from fpinn.inverse.parameters import Unknowns
from fpinn.inverse.rivals import Feature, added_terms, features_for

_REJECTED = 0.05  # the p-value of order 1 below which the rivals are tried
_HINTED, _SHOWN = 0.03, 0.001  # p-values of a feature: to widen the intervals, and to say so
_SUSPECTED = 0.1  # the same as _HINTED, for a feature at order 1
_ADDED = Feature.BACKGROUND, Feature.DRIFT


class OrderOne(NamedTuple):
    """The best fit with an order held at 1."""

    height: float  # the root of the rise in the cost; NaN if there is no such fit
    anchors: list[tuple[Member, Anchor]]


class Evidence:
    """Everything here is computed when it is first asked for, and is in the search's coordinates.

    Attributes:
        parameters: Those of all curves, with the shared ones once.
        correlated: Whether the noise may be other than independent and of one size. Intervals
            then also hold those of a background or a drift that the data show.
        drift: The largest drift that they hold even so, as a share of the data's range.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        parameters: Unknowns,
        positions: Sequence[np.ndarray],
        correlated: bool,
        drift: float,
    ) -> None:
        self.drift = drift
        self.ensemble, self.parameters, self.correlated = ensemble, parameters, correlated
        self.members = [
            Member(label, ensemble.landscape(curve), positions[curve], correlated)
            for curve, label in enumerate(ensemble.labels)
        ]
        self.x = np.empty(len(parameters.labels))
        self._owners: dict[int, tuple[Member, int]] = {}
        for member in self.members:
            self.x[member.positions] = member.anchor.point.x
            self._owners |= {int(at): (member, own) for own, at in enumerate(member.positions)}
        self._at_one: dict[int, OrderOne] = {}
        self._rivals: dict[int, list[Challenge]] = {}

    @cached_property
    def errors(self) -> Errors:
        is_order = self.parameters.coordinates.linear
        return errors_of(self.ensemble, self.members, is_order, np.zeros_like(is_order))

    @cached_property
    def _errors_given_orders(self) -> Errors:
        is_order = self.parameters.coordinates.linear
        return errors_of(self.ensemble, self.members, is_order, is_order)

    def ends(self, index: int, level: float) -> tuple[float, float]:
        """The interval of one coordinate."""
        require_level(level)
        if not (parameters := self.parameters).free[index]:
            return self.x[index], self.x[index]
        height = self.errors.spread(self._along(index)).quantile(level)
        is_order = self.may_be_one(index)
        holds_one = is_order and (self.x[index] == 1 or not self.order_one(index).height > height)
        holds_one = holds_one or (is_order and self.correlated and bool(self.rivals(index)))
        ends = [
            1.0 if holds_one and bound == 1 else self._end(index, side, height, level)
            for side, bound in ((-1, parameters.lower[index]), (1, parameters.upper[index]))
        ]
        ends += [1.0] if holds_one else []
        for allowance in self.allowances:
            direction = 1.0 * (allowance.member.positions == index)
            if direction @ allowance.rival.free[: len(direction)]:
                ends += [
                    point[direction.argmax()] for point in allowance.extremes(direction, level)
                ]
        low, high = np.clip(
            [min(ends), max(ends)], parameters.lower[index], parameters.upper[index]
        )
        return low, high

    def may_be_one(self, index: int) -> bool:
        """Whether a coordinate is a fitted order whose bounds allow 1."""
        low, high = self.parameters.bounds[:, index]
        return bool(self.parameters.coordinates.linear[index] and low < high and low <= 1 <= high)

    def p_value(self, index: int) -> float:
        """Of the likelihood-ratio test of order 1 within the model."""
        if not self.may_be_one(index):
            return np.nan
        if self.x[index] == 1:
            return 1.0
        low, high = self.parameters.bounds[:, index]
        tail = self.errors.spread(self._along(index)).tail(self.order_one(index).height)
        return float(2 * tail if low < 1 < high else tail)

    def order_one(self, index: int) -> OrderOne:
        if index not in self._at_one:
            member, own = self._owners[index]
            rise, anchors = np.nan, []
            if own not in self.ensemble.shared:
                if (anchor := member.profiles.at_order_one(own)) is not None:
                    rise = (anchor.point.cost - member.anchor.point.cost) * self._own_share(index)
                    anchors = [(member, anchor)]
            elif (there := self.ensemble.at_order_one(own)) is not None:
                rise = there.cost - self.ensemble.cost
                anchors = [
                    (member, anchor.holding(own))
                    for member, anchor in zip(self.members, there.anchors, strict=True)
                ]
            self._at_one[index] = OrderOne(float(np.sqrt(np.maximum(rise, 0))), anchors)
        return self._at_one[index]

    def rivals(self, index: int) -> list[Challenge]:
        """Where plain order 1 is rejected, the rivals that fit as well, the best first."""
        if index not in self._rivals:
            found = []
            if self._faces_rivals(index):
                anchors = self.order_one(index).anchors
                found = [*self._challenges(anchors, self.features(index))]
            unbeaten = [challenge for challenge in found if not challenge.is_beaten]
            self._rivals[index] = sorted(unbeaten, key=lambda challenge: -challenge.gain)
        return self._rivals[index]

    def features(self, index: int) -> list[Feature]:
        """The rivals that an order faces."""
        anchors = self.order_one(index).anchors
        each = [set(features_for(anchor)) for _, anchor in anchors]
        return [feature for feature in Feature if each and all(feature in own for own in each)]

    @cached_property
    def hints(self) -> list[Challenge]:
        """The backgrounds and drifts that would improve the fit at its own order."""
        anchors = [(member, member.anchor) for member in self.members]
        features = self._signs(anchors, 2 * _HINTED)
        return [found for found in self._challenges(anchors, features) if found.p < _HINTED]

    @cached_property
    def allowances(self) -> list[Allowance]:
        """Fits with a background or a drift, whose values the intervals must hold too."""
        if not self.correlated:
            return []
        shown = [*self.hints, *self._all_rivals()]
        bases = [*self._classical_fits()]
        for anchors in bases:
            tried = {found.feature for found in self.hints}
            signs = [f for f in self._signs(anchors, _SUSPECTED) if f not in tried]
            shown += [found for found in self._challenges(anchors, signs) if found.is_possible]
        fits = [fit for found in shown for fit in found.fits]
        allowances = [Allowance(member, rival) for member, rival in fits if rival.x is not None]
        drifting = {r.member.label for r in allowances if r.rival.feature is Feature.DRIFT}
        for anchors in bases if self.drift else ():
            if anchors[0][0].label not in drifting:
                (found,) = self._challenges(anchors, [Feature.DRIFT])
                allowances += [
                    Allowance(*fit, self.drift) for fit in found.fits
                ] * found.is_possible
        return allowances

    @cached_property
    def flaw(self) -> Feature | None:
        """The feature that the data show most clearly, if they clearly show one."""
        found = [*self.hints, *self._all_rivals()]
        anchors = [(member, member.anchor) for member in self.members]
        orders = self.x[self.parameters.coordinates.linear]
        if (orders == 1).all() and all(Feature.LAW in features_for(a) for _, a in anchors):
            found += self._challenges(anchors, [Feature.LAW])
        best = min(found, key=lambda challenge: challenge.p, default=None)
        return best.feature if best and best.p < _SHOWN else None

    def _faces_rivals(self, index: int) -> bool:
        """Whether order 1 is rejected, or would be if the noise were taken to be independent."""
        if not self.may_be_one(index) or self.x[index] == 1:
            return False
        distance = self.order_one(index).height / np.sqrt(self.ensemble.variance)
        return min(self.p_value(index), special.stdtr(self.ensemble.freedom, -distance)) < _REJECTED

    def _classical_fits(self) -> Iterator[list[tuple[Member, Anchor]]]:
        """The fit with each fitted order held at 1, as a lower order takes up most of a drift."""
        orders = np.flatnonzero(self.parameters.coordinates.linear & self.parameters.free).tolist()
        if not orders:
            yield [(member, member.anchor) for member in self.members]
        for index in filter(self.may_be_one, orders):
            if self.x[index] == 1:
                owners = [member for member in self.members if index in member.positions]
                yield [(m, m.anchor.holding(self._owners[index][1])) for m in owners]
            elif anchors := self.order_one(index).anchors:
                yield anchors

    def _all_rivals(self) -> Iterator[Challenge]:
        for index in np.flatnonzero(self.parameters.coordinates.linear):
            yield from self.rivals(int(index))

    def _challenges(
        self, anchors: Sequence[tuple[Member, Anchor]], features: Sequence[Feature]
    ) -> Iterator[Challenge]:
        for feature in features:
            fits = [(member, member.rival(anchor, feature)) for member, anchor in anchors]
            gain = sum(member.deviance - rival.deviance for member, rival in fits)
            extra = sum(r.free.sum() - m.anchor.objective.parameters.free.sum() for m, r in fits)
            holds_shared = all(anchor is member.anchor for member, anchor in anchors)
            extra -= 0 if holds_shared or len(fits) == 1 else len(self.ensemble.shared)
            yield Challenge(feature, fits, gain, int(extra))

    def _signs(self, anchors: Sequence[tuple[Member, Anchor]], level: float) -> list[Feature]:
        """The added terms whose score test is below `level`. That spares most fits the search."""
        features = [feature for feature in features_for(anchors[0][1]) if feature in _ADDED]
        gains, counts = np.zeros((2, len(features)))
        for member, anchor in anchors:
            series = member.series
            curve, slopes = series.at(anchor)
            for at, feature in enumerate(features):
                terms = added_terms(series, feature)
                widened = np.hstack([slopes[:, anchor.inside], terms])
                gains[at] += series.gain(curve, widened, terms.shape[1])
                counts[at] += terms.shape[1]
        p_values = special.chdtrc(counts, gains)
        return [f for f, p in zip(features, p_values, strict=True) if p < level]

    def _along(self, index: int) -> np.ndarray:
        return 1.0 * (np.arange(len(self.x)) == index)

    def _own_share(self, index: int) -> float:
        """The share of a coordinate's variance that would remain if the shared ones were known."""
        root = self.errors.root[index]
        if not (self.ensemble.shared.size and root.any()):
            return 1.0
        return float(1 - np.sum(root[: len(self.ensemble.shared)] ** 2) / np.sum(root**2))

    def _end(self, index: int, side: int, height: float, level: float) -> float:
        """Where the profile of a coordinate has risen by height^2."""
        (member, own), root, orders = self._owners[index], self.errors.root, self.errors.orders
        if self.correlated and index not in orders and root[index].any():
            # A profile that presses an order against its bound goes on with that order held.
            moved = self.x + side * height * root @ root[index] / np.linalg.norm(root[index])
            if (moved > self.parameters.upper)[orders].any():
                held = self._errors_given_orders.spread(self._along(index))
                height = max(height, held.quantile(level))
        half_width = height * np.linalg.norm(self.errors.root[index])
        if own in self.ensemble.shared:
            return self.ensemble.end(own, side * (half_width or 0.1), height)
        end = member.profiles.end(own, side, height / np.sqrt(member.profiles.variance))
        if not self.ensemble.shared.size:
            return end
        # The curve's own profile holds the shared coordinates, whose part is added to first order.
        from_shared = half_width * np.sqrt(max(1 - self._own_share(index), 0))
        return self.x[index] + side * np.hypot(end - self.x[index], from_shared)
