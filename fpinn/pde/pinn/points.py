"""The points in space at which residuals are taken."""

from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import PyTree
from scipy.stats import qmc

from fpinn.pde.definition import Definition
from fpinn.pde.domains import Domain, Sides
from fpinn.pde.features import INSIDE, Features, onto_side
from fpinn.pde.pinn.residual import Surface
from fpinn.shapes import Points

_POOL = 2**14
_LAYER_EVERY = 6  # one point in so many lies in the layer along the boundary
_FEATURE_EVERY = 4  # and one in so many near a narrow feature, if there are any
_MOST_FEATURES = 64  # as many as an estimate visits; the others are less steep
_LAYER_DEPTHS = 1e-4, 0.1  # as shares of the domain's width
_STRIDES = 0.003, 0.3  # the same, for a point's neighbours
_FEATURE_STRIDES = 0.02, 4.0  # in widths of the feature
_MOST_HALVINGS = 6  # of a stride that leaves the domain


def neighbours(domain: Domain, x: Points, count: int, random: np.random.Generator) -> Points:
    """So many points in the domain, each a random stride from one of `x`."""
    points = random.choice(x, count)
    strides = _strides(domain, count, _STRIDES, random)
    for _ in range(_MOST_HALVINGS):
        moved = (points + strides).clip(domain.low, domain.high)
        inside = domain.contains(moved)[:, None]
        strides = np.where(inside, strides, strides / 2)
    return np.where(inside, moved, points)


def on_nearest_sides(
    domain: Domain, definition: Definition, x: Points, random: np.random.Generator
) -> Surface:
    """Each point, moved onto a side that has a condition. At an edge, chance picks among them."""
    blur = (
        _STRIDES[0] * (domain.high - domain.low).max() * random.random((len(x), len(domain.sides)))
    )
    periodic = [side is None for side in definition.sides]
    return _on_sides(domain, x, np.where(periodic, np.inf, domain.depths(x) + blur).argmin(axis=1))


class Pool(NamedTuple):
    """Quasi-random points, of which any run is spread over the whole domain.

    A run also holds the middles of the data's narrow features, and points around those.
    """

    x: Points
    surface: Surface  # empty if all sides are periodic
    middles: Points
    surface_middles: Surface

    @classmethod
    def drawn(
        cls, definition: Definition, domain: Domain, features: Features, seed: tuple[int, ...]
    ) -> Self:
        random, features = np.random.default_rng(seed), _distinct(features, domain)
        sobol = qmc.Sobol(domain.dimension + 1, seed=random)
        x = domain.inside(sobol.random(_POOL), random)
        walls = np.flatnonzero([side is not None for side in definition.sides])
        surface = Surface(x[:0], x[:0], walls[:0])
        if len(walls):
            surface = Surface(*domain.on_sides(walls, sobol.random(_POOL), random))
            layer = _in_the_layer(domain, surface, random)
            x = _interleaved(x, layer, domain.contains(layer), _LAYER_EVERY)

        around = _around(features, domain, random)
        x = _interleaved(x, around.x, domain.contains(around.x), _FEATURE_EVERY)
        beside = _on_their_sides(around, domain)
        surface = _interleaved(surface, beside, np.ones(len(beside.x), bool), _FEATURE_EVERY)
        middles = features.x[(features.side == INSIDE) & domain.contains(features.x)]
        return cls(x, surface, middles, _on_their_sides(features, domain))

    def inside(self, index: int, count: int) -> Points:
        """So many points. Each `index` gives others."""
        x, middles = _run(self.x, index, count), min(len(self.middles), count // _FEATURE_EVERY)
        x[count - middles :] = _run(self.middles, index, middles)
        return x

    def outside(self, index: int, count: int, times: int | None = None) -> Surface:
        """The same on the boundary, with a column of other points for each of so many times."""
        count *= bool(len(self.surface.x))
        middles = min(len(self.surface_middles.x), count // _FEATURE_EVERY)

        def taken(rows: np.ndarray, of_features: np.ndarray) -> np.ndarray:
            grid = _run(rows, index, count * (times or 1))
            grid = grid.reshape(count, times or 1, *rows.shape[1:])
            grid[count - middles :] = _run(of_features, index, middles)[:, None]
            return grid if times else grid[:, 0]

        return jax.tree.map(taken, self.surface, self.surface_middles)


def _run(rows: np.ndarray, index: int, count: int) -> np.ndarray:
    return np.take(rows, index * count + np.arange(count), axis=0, mode="wrap")


def _interleaved(rows: PyTree, others: PyTree, kept: np.ndarray, every: int) -> PyTree:
    def merged(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        index = np.flatnonzero(kept[: len(rows) // (every - 1)])
        return np.insert(rows, (every - 1) * index, others[index], axis=0)

    return jax.tree.map(merged, rows, others)


def _strides(
    domain: Domain, count: int, lengths: tuple[float, float], random: np.random.Generator
) -> Points:
    """In any direction, and even in the logarithm between two shares of the domain's width."""
    shortest, longest = np.log(lengths)
    shares = np.exp(random.uniform(shortest, longest, (count, 1)))
    directions = random.normal(size=(count, domain.dimension)) / np.sqrt(domain.dimension)
    return shares * (domain.high - domain.low) * directions


def _in_the_layer(domain: Domain, surface: Surface, random: np.random.Generator) -> Points:
    count = _POOL // _LAYER_EVERY
    shares = qmc.Halton(1, seed=random).random(count)
    depth = np.exp(np.interp(shares, [0, 1], np.log(_LAYER_DEPTHS)))
    chosen = random.permutation(_POOL)[:count]
    return surface.x[chosen] - depth * (domain.high - domain.low) * surface.normal[chosen]


def _distinct(features: Features, domain: Domain) -> Features:
    """Those that are narrow in space, and each just once."""
    features = features.taken(features.width < np.inf)
    cells = features.x // (features.width[:, None] * (domain.high - domain.low))
    first = np.unique(np.c_[cells, features.width, features.side], axis=0, return_index=True)[1]
    return features.taken(np.sort(first)[:_MOST_FEATURES])


def _around(features: Features, domain: Domain, random: np.random.Generator) -> Features:
    """The features in turn, each moved by a stride."""
    count = _POOL * bool(len(features.x))
    many = features.taken(np.resize(np.arange(len(features.x)), count))
    strides = many.width[:, None] * _strides(domain, count, _FEATURE_STRIDES, random)
    return many._replace(x=many.x + strides)


def _on_their_sides(features: Features, domain: Domain) -> Surface:
    """Those that lie in a boundary's value, moved onto that boundary."""
    features = features.taken(features.side != INSIDE)
    return _on_sides(domain, features.x.clip(domain.low, domain.high), features.side)


def _on_sides(domain: Domain, x: Points, sides: Sides) -> Surface:
    """A point from which Newton's method finds no boundary gives way to the next that does."""
    x, normal = x.copy(), np.zeros_like(x)
    for side in np.unique(sides):
        x[sides == side], normal[sides == side] = onto_side(domain, side, x[sides == side])
    found = np.resize(np.flatnonzero(np.isfinite(normal).all(axis=1)), len(x))
    return Surface(x[found], normal[found], sides[found])
