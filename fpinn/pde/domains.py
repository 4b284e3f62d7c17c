"""The regions of space on which a PDE is posed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtri

from fpinn._jax.arrays import is_traced
from fpinn._jax.chunks import map_rows
from fpinn.checks import finite_array, real_array
from fpinn.pde.data import Data
from fpinn.shapes import Array, Points, Vector

MAX_DIMENSION = 10
_SIDES = ("left", "right"), ("bottom", "top"), ("back", "front")
_ROUNDING = 1e-12  # of its size, by which a computed point may lie outside a domain
_FEW_DIMENSIONS = 3  # in more, evenly spread points would all lie near the boundary
_STRIDE = 0.03  # of its width: the steps by which a region's boundary is found
_OUTLINE_CELLS = 2**18
_HALVINGS, _MOST_DRAWS = 50, 400

Cube = Float[np.ndarray, "points dimension+1"]  # evenly spread numbers between 0 and 1
Sides = Int[np.ndarray, " sides"]
OnSides = tuple[Points, Points, Sides]  # points, the normals there, and their sides


class Domain(ABC):
    """A region of space, within the box from `low` to `high`."""

    low: Vector
    high: Vector
    scalar_points: ClassVar[bool] = False  # whether x is a number, and not a vector

    @property
    def dimension(self) -> int:
        return len(self.low)

    @property
    def sides(self) -> tuple[str, ...]:
        """The names of the parts of its boundary."""
        return ("surface",)

    @abstractmethod
    def contains(self, points: Points) -> Bool[Array, " points"]:
        """Whether each point lies in it or on its boundary."""

    @abstractmethod
    def depths(self, points: Points) -> Float[np.ndarray, "points sides"]:
        """About how far each point lies from each side."""

    @abstractmethod
    def inside(self, cube: Cube, random: np.random.Generator) -> Points:
        """A point in it for each row of `cube`."""

    @abstractmethod
    def on_sides(self, sides: Sides, cube: Cube, random: np.random.Generator) -> OnSides:
        """A point on one of these sides for each row of `cube`."""

    def rows(self, x: Any) -> tuple[Points, tuple[int, ...]]:
        """A user's points, checked, with a row for each; and the shape that they came in."""
        x = real_array(x, "x")
        if not self.scalar_points and x.shape[-1:] != (self.dimension,):
            raise ValueError(
                f"x has shape {x.shape}, but a point of {self} has {self.dimension} coordinates. "
                f"Give a row for each point, with shape (n, {self.dimension})."
            )
        points = x.reshape(-1, self.dimension)
        if not is_traced(points) and not (inside := np.asarray(self.contains(points))).all():
            outside = points[~inside][0].squeeze()
            raise ValueError(f"x = {outside} is outside {self}. Give points in the domain.")
        return points, x.shape if self.scalar_points else x.shape[:-1]

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """Those that make it again, as plain lists and numbers."""

    def stored(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, "arguments": self.arguments()}

    def tables(self) -> dict[str, np.ndarray]:
        """Any arrays that must be stored with it."""
        return {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self.arguments().values()))})"

    @property
    def _slack(self) -> Vector:
        return _ROUNDING * (np.abs(self.low) + np.abs(self.high))


class Box(Domain):
    """The points between two corners.

    Its sides are "left" and "right" along the first axis, "bottom" and "top" along the second,
    "back" and "front" along the third, and then "low3", "high3" and so on.
    """

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = _position(low, "low"), _position(high, "high")
        if self.low.shape != self.high.shape or (self.low >= self.high).any():
            raise ValueError(
                f"A domain runs from a low end to a high one along each axis, but got {low} and "
                f"{high}. Write pde.Interval(0, 1), or two corners as in pde.Box([0, 0], [2, 1])."
            )

    @property
    def sides(self) -> tuple[str, ...]:
        further = [(f"low{axis}", f"high{axis}") for axis in range(len(_SIDES), self.dimension)]
        return tuple(name for pair in [*_SIDES, *further][: self.dimension] for name in pair)

    def contains(self, points: Points) -> Bool[Array, " points"]:
        return ((points >= self.low - self._slack) & (points <= self.high + self._slack)).all(-1)

    def depths(self, points: Points) -> Float[np.ndarray, "points sides"]:
        return np.stack([points - self.low, self.high - points], -1).reshape(len(points), -1)

    def inside(self, cube: Cube, random: np.random.Generator) -> Points:
        inward = np.minimum(2 * cube[:, -1:], 1) if self.dimension > _FEW_DIMENSIONS else 1
        return self.low + (self.high - self.low) * (0.5 + inward * (cube[:, :-1] - 0.5))

    def on_sides(self, sides: Sides, cube: Cube, random: np.random.Generator) -> OnSides:
        side = sides[(len(sides) * cube[:, -1]).astype(int)]
        normal = np.eye(self.dimension)[side // 2] * (2 * (side[:, None] % 2) - 1)
        # Corners are hard to learn, so the points crowd towards them.
        shares = cube[:, :-1] if self.dimension > _FEW_DIMENSIONS else _crowded(cube[:, :-1])
        points = self.low + (self.high - self.low) * shares
        return np.select([normal < 0, normal > 0], [self.low, self.high], points), normal, side

    def arguments(self) -> dict[str, Any]:
        return {"low": self.low.tolist(), "high": self.high.tolist()}


class Interval(Box):
    """The numbers from `low` to `high`. Its sides are "left" and "right"."""

    scalar_points: ClassVar[bool] = True

    def __init__(self, low: float, high: float) -> None:
        super().__init__(low, high)
        if self.dimension != 1:
            raise ValueError("An Interval runs between two numbers. For two corners, use pde.Box.")

    def arguments(self) -> dict[str, Any]:
        return {"low": self.low.item(), "high": self.high.item()}


class Ball(Domain):
    """The points within `radius` of `center`: a disc in two dimensions."""

    def __init__(self, center: Any, radius: float) -> None:
        self.center = _position(center, "center")
        self.radius, *others = _position(radius, "radius")
        if others or self.radius <= 0:
            raise ValueError(f"radius must be one number above 0, not {radius}.")
        self.low, self.high = self.center - self.radius, self.center + self.radius

    def contains(self, points: Points) -> Bool[Array, " points"]:
        return ((points - self.center) ** 2).sum(-1) <= (self.radius + self._slack.max()) ** 2

    def depths(self, points: Points) -> Float[np.ndarray, "points sides"]:
        return self.radius - np.linalg.norm(points - self.center, axis=1, keepdims=True)

    def inside(self, cube: Cube, random: np.random.Generator) -> Points:
        radii = self.radius * cube[:, -1:] ** (1 / min(self.dimension, _FEW_DIMENSIONS))
        return self.center + radii * _unit(ndtri(cube[:, :-1]))

    def on_sides(self, sides: Sides, cube: Cube, random: np.random.Generator) -> OnSides:
        normal = _unit(ndtri(cube[:, :-1]))
        return self.center + self.radius * normal, normal, np.zeros(len(cube), int)

    def arguments(self) -> dict[str, Any]:
        return {"center": self.center.tolist(), "radius": float(self.radius)}


class Region(Domain):
    """The points where `function(x) <= 0`, within the box from `low` to `high`.

    `function` takes one point, is written with `jax.numpy`, and passes through 0 with a slope on
    the boundary. `jnp.maximum` of two such functions is their common part, and `jnp.minimum` their
    union.
    """

    def __init__(self, function: Callable[[Any], Any], low: Any, high: Any) -> None:
        self.box = Box(low, high)
        self.low, self.high = self.box.low, self.box.high
        if not callable(function):
            raise TypeError("A Region needs a function of x first, and then two corners.")
        self._function = Data.of(function, "A Region's function", ("x",), (self.dimension,))
        if self._function.shape or jax.eval_shape(function, self.low).dtype == bool:
            raise TypeError(
                "A Region's function must return one number, which is below 0 inside. In place of "
                "x @ x < 1, write x @ x - 1."
            )

    def contains(self, points: Points) -> Bool[Array, " points"]:
        levels = self._levels(points)
        slack = abs(levels[:, 1:]) @ self._slack
        return self.box.contains(points) & ((levels[:, 0] <= 0) | (levels[:, 0] <= slack))

    def depths(self, points: Points) -> Float[np.ndarray, "points sides"]:
        levels = self._levels(points)
        own = np.abs(levels[:, 0]) / np.linalg.norm(levels[:, 1:], axis=1)
        return np.fmin(own, self.box.depths(points).min(axis=1))[:, None]

    def inside(self, cube: Cube, random: np.random.Generator) -> Points:
        def kept(shares: np.ndarray) -> Points:
            points = self.low + (self.high - self.low) * shares[:, :-1]
            return points[self.contains(points)]

        first = kept(cube)
        return self._gathered(first, lambda: kept(random.random(cube.shape)), len(cube))

    def on_sides(self, sides: Sides, cube: Cube, random: np.random.Generator) -> OnSides:
        starts = self.inside(cube, random)

        def crossings() -> Float[np.ndarray, "points 2 dimension"]:
            """Short steps cross each part of the boundary about as often as it is large."""
            ends = starts + _STRIDE * (self.high - self.low) * random.normal(size=starts.shape)
            return np.stack([starts, ends], axis=1)[~self.contains(ends)]

        inner, outer = self._gathered(crossings(), crossings, len(cube)).swapaxes(0, 1)
        for _ in range(_HALVINGS):
            middle = (inner + outer) / 2
            within = self.contains(middle)[:, None]
            inner, outer = np.where(within, middle, inner), np.where(within, outer, middle)
        normal, walls = self._levels(inner)[:, 1:], self.box.depths(inner)
        of_box = np.kron(np.eye(self.dimension), [[-1], [1]])[walls.argmin(axis=1)]
        normal = _unit(np.where(walls.min(axis=1, keepdims=True) <= 0, of_box, normal))
        if not np.isfinite(normal).all():
            raise ValueError(
                "A Region's function has no slope on its boundary, so the normal is unknown. Give "
                "one that passes smoothly through 0, such as x @ x - 1."
            )
        return inner, normal, np.zeros(len(cube), int)

    def arguments(self) -> dict[str, Any]:
        return self.box.arguments()

    def tables(self) -> dict[str, np.ndarray]:
        """A file holds no code, so it gets the cells of a fine grid that touch the region."""
        count = int(_OUTLINE_CELLS ** (1 / self.dimension))
        cell, shape = (self.high - self.low) / count, [count] * self.dimension
        levels = self._levels(self.low + cell * (np.indices(shape).reshape(len(cell), -1).T + 0.5))
        return {"outline": ~(levels[:, 0] > abs(levels[:, 1:]) @ cell).reshape(shape)}

    @classmethod
    def outlined(cls, outline: np.ndarray, low: Any, high: Any) -> "Region":
        """The region of the cells that `tables` gave."""
        first, cell = np.array(low), np.subtract(high, low) / len(outline)

        def function(x: Vector) -> jax.Array:
            index = ((x - first) // cell).astype(int).clip(0, len(outline) - 1)
            return jax.numpy.where(jax.numpy.asarray(outline)[tuple(index)], -1.0, 1.0)

        return cls(function, low, high)

    def _levels(self, points: Points) -> Float[Array, "points 1+dimension"]:
        """The function at each point, and its gradient."""
        shape = len(points), 1 + self.dimension
        levels = map_rows(_levels, (self._function,), (points,), shape, sizes=(2**14, 2**14))
        return levels if is_traced(levels) else np.asarray(levels)

    def _gathered(self, first: np.ndarray, more: Callable[[], Array], count: int) -> np.ndarray:
        found = [first]
        while sum(map(len, found)) < count:
            if len(found) == _MOST_DRAWS:
                raise ValueError(
                    f"The function of {self} is above 0 on all or nearly all of that box. Make it "
                    "negative inside the region, and draw the box closely around it."
                )
            found.append(more())
        return np.concatenate(found)[:count]


def _levels(function: Data, points: Points) -> jax.Array:
    level, slope = jax.vmap(jax.value_and_grad(lambda x: function(0.0, x)))(points)
    return jax.numpy.c_[level, slope]


def _unit(vectors: Points) -> Points:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _crowded(shares: np.ndarray) -> np.ndarray:
    return np.sin(np.pi / 2 * shares) ** 2


def from_stored(stored: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Domain:
    """Rebuild what `Domain.stored` and `Domain.tables` gave."""
    if stored["kind"] == "Region":
        return Region.outlined(arrays["outline"], **stored["arguments"])
    kinds = {kind.__name__: kind for kind in (Interval, Box, Ball)}
    return kinds[stored["kind"]](**stored["arguments"])


def _position(value: Any, name: str) -> Float[np.ndarray, " dimension"]:
    if is_traced(value):
        raise TypeError(
            f"A domain's {name} cannot be traced. To vary a length, pose the problem on a fixed "
            "domain and divide each derivative by that length."
        )
    position = np.atleast_1d(finite_array(value, name))
    if position.ndim > 1 or not 1 <= len(position) <= MAX_DIMENSION:
        raise ValueError(f"{name} must hold 1 to {MAX_DIMENSION} numbers, not {position.shape}.")
    return position
