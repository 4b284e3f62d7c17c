"""What is to be fitted, and the one vector that holds the parameters of all its groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fpinn.inverse.evidence import Evidence
from fpinn.inverse.groups import Ensemble
from fpinn.inverse.multistart import Search
from fpinn.inverse.parameters import Coordinates, Unknowns


@dataclass(frozen=True)
class Study:
    """A search for each group, and how they are tied. A lone curve has an empty label."""

    labels: Sequence[str]
    searches: Sequence[Search]
    shared: Sequence[str]
    correlated: bool
    disperse: bool
    drift: float

    def run(self) -> Evidence:
        first = self.searches[0].objective.parameters
        shared = np.array([at for name in self.shared for at in first.find(name).flat], int)
        shared = np.unique(shared[first.free[shared]]) if len(self.labels) > 1 else shared[:0]
        with self.searches[0].objective.compiling(self.searches[0].guesses[0]):
            ensemble = Ensemble.fitted(self.labels, self.searches, shared, self.disperse)
        return Evidence(ensemble, *self._layout(), self.correlated, self.drift)

    def _layout(self) -> tuple[Unknowns, list[np.ndarray]]:
        """All parameters, and where each group's stand among them."""
        each = [search.objective.parameters for search in self.searches]
        first = each[0]
        if self.labels == [""]:
            return first, [np.arange(len(first.labels))]
        shapes = {}
        entries: list[tuple[int, int]] = []  # the group, and the position among its own
        positions = np.zeros((len(each), len(first.labels)), int)
        for name, at in first.positions.items():
            is_fixed = all(not own.free[at].any() for own in each)
            is_same = is_fixed and all(np.array_equal(own.low[at], first.low[at]) for own in each)
            is_common = name in self.shared or is_same
            for group, label in enumerate(self.labels[:1] if is_common else self.labels):
                shapes[name if is_common else f"{name}[{label}]"] = at.shape
                rows = slice(None) if is_common else group
                positions[rows, at.ravel()] = len(entries) + np.arange(at.size)
                entries += [(group, index) for index in at.flat]
        groups, indices = np.array(entries).T

        def gathered(field: str) -> np.ndarray:
            return np.stack([getattr(own, field) for own in each], axis=-2)[..., groups, indices]

        fields: dict[str, Any] = {
            field: gathered(field) for field in ("low", "high", "default", "limits")
        }
        coordinates = Coordinates(*(field[indices] for field in first.coordinates))
        return replace(first, shapes=shapes, coordinates=coordinates, **fields), list(positions)
