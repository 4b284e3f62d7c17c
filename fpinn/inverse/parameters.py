"""A model's parameters as one vector, in coordinates in which a step of 1 is a large one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool

from fpinn.checks import real_array
from fpinn.equations.parameters import Parameters, bounds_pair
from fpinn.equations.problem import Problem
from fpinn.inverse.model import ABOVE_WHOLE, BACKGROUND, Model, Values
from fpinn.kernels.kernel import MAX_ORDER
from fpinn.shapes import Array, Vector

LOWEST_ORDER = 0.05
MAX_PARAMETERS = 200
_FEW = 8  # so many values are all differentiated, so that fixing one compiles nothing
_REACH = 1e12  # how many times its scale an unbounded parameter may become
_ROOM = 1e3  # a factor that the search keeps between its limit and the user's opposite bound
_LONGEST_STEP, _LONGEST_STEP_OF_AN_ORDER = 3.0, 0.3
# A value counts as small below this share of its start. A function's defaults are often only of
# the right magnitude, so they get a longer range.
_SMALL, _SMALL_FOR_A_FUNCTION = 0.3, 0.1

Mask = Bool[Array, " entries"]


class Coordinates(NamedTuple):
    """Masks that say how each value follows from its coordinate x.

    An order is x itself, a positive value exp(x), and a value of either sign scale * sinh(x). A
    capacity is scale / sinh(-x), so that "no limit" is a bound that a search can reach and leave.
    """

    linear: Mask
    logarithmic: Mask
    reciprocal: Mask
    scale: Vector

    @property
    def longest_steps(self) -> Vector:
        """How far a search may move each coordinate at once."""
        return _LONGEST_STEP + (_LONGEST_STEP_OF_AN_ORDER - _LONGEST_STEP) * self.linear

    def values(self, x: Array) -> Array:
        """The values at `x`."""
        xp = x.__array_namespace__()
        sinh = xp.sinh(x)
        inverted = -1 / xp.where(self.reciprocal, sinh, 1)
        scaled = self.scale * xp.where(self.reciprocal, inverted, sinh)
        return xp.where(self.linear, x, xp.where(self.logarithmic, xp.exp(x), scaled))

    def slopes(self, x: np.ndarray) -> np.ndarray:
        """The derivative of each value in its coordinate."""
        scaled = self.scale * np.cosh(x) / np.where(self.reciprocal, np.sinh(x) ** 2, 1)
        return np.where(self.linear, 1, np.where(self.logarithmic, np.exp(x), scaled))

    def of(self, values: np.ndarray) -> np.ndarray:
        """The coordinates of `values`."""
        positive = np.where(self.logarithmic | self.reciprocal, values, 1)
        sinh = np.where(self.reciprocal, -self.scale / positive, values / self.scale)
        curved = np.where(self.logarithmic, np.log(positive), np.arcsinh(sinh))
        return np.where(self.linear, values, curved)


@dataclass(frozen=True, eq=False)
class Unknowns(Parameters):
    """The parameters of a fit. Their `default` is the problem's own values, within the limits.

    Attributes:
        model: What they belong to.
        limits: The bounds, drawn in where they are 0 or infinite to what the search can reach.
        varied_names: What the compiled search differentiates in. All else keeps its default.
    """

    model: Model
    limits: np.ndarray
    coordinates: Coordinates
    varied_names: tuple[str, ...]

    @property
    def template(self) -> Problem:
        """The problem, at the highest order that is allowed."""
        assert self.model.template is not None
        return self.model.template

    @cached_property
    def varied(self) -> np.ndarray:
        """The positions of the varied values."""
        return np.concatenate([self.positions[name].ravel() for name in self.varied_names])

    @property
    def bounds(self) -> np.ndarray:
        return np.stack([self.low, self.high])

    @cached_property
    def lower(self) -> np.ndarray:
        return self.coordinates.of(self.limits[0])

    @cached_property
    def upper(self) -> np.ndarray:
        return self.coordinates.of(self.limits[1])

    def inside(self, x: np.ndarray) -> np.ndarray:
        """The coordinates of a point that are not on a bound."""
        return (x > self.lower) & (x < self.upper)

    def values_at(self, x: np.ndarray) -> dict[str, Any]:
        """The values at a point, by name."""
        return self.by_name(self.decode(x))

    def encode(self, values: Values) -> np.ndarray:
        """The point with the given values, the problem's own for the rest, within the limits."""
        return self.coordinates.of(np.clip(self.assigned(self.default, values), *self.limits))

    def decode(self, x: np.ndarray) -> np.ndarray:
        """The values at a point. On a limit they are the limit itself, without rounding."""
        inside = self.coordinates.values(x)
        return np.where(
            x <= self.lower, self.limits[0], np.where(x >= self.upper, self.limits[1], inside)
        )

    def by_name(self, vector: np.ndarray) -> dict[str, Any]:
        """A vector as floats and arrays under the parameters' names."""
        return {name: v if v.ndim else float(v) for name, v in self.split(vector).items()}

    def widened(self, slopes: np.ndarray) -> np.ndarray:
        """Derivatives in the varied coordinates, with zeros for the others."""
        if len(self.varied) == len(self.default):
            return slopes
        wide = np.zeros((*slopes.shape[:-1], len(self.default)))
        wide[..., self.varied] = slopes
        return wide

    def problem(self, x: np.ndarray, end: float | None = None) -> Any:
        """The problem or formula at a point, up to the last measurement or to `end`."""
        return self.model.build(self.values_at(x), end)

    def background(self, x: np.ndarray) -> float:
        return self.decode(x)[self.positions[BACKGROUND]] if self.model.has_background else 0.0

    def holding(self, index: int | np.ndarray, values: np.ndarray) -> Self:
        """The same parameters, with some fixed at their entries of `values`."""
        bounds, limits = self.bounds, self.limits.copy()
        bounds[:, index] = limits[:, index] = values[index]
        return replace(self, low=bounds[0], high=bounds[1], limits=limits)


def is_part_of(label: str, names: Sequence[str]) -> bool:
    """Whether a label such as "u0[1]" belongs to one of the named parameters."""
    return label.partition("[")[0] in names


def choose_parameters(
    model: Model,
    fixed: Values,
    bounds: Values,
    started: Iterable[str],
    positive: Mapping[str, tuple[float, float]],
    scales: Mapping[str, float],
) -> Unknowns:
    """Lay out a model's values.

    Args:
        model: The model, whose values are the start.
        fixed: The user's fixed values.
        bounds: The user's bounds.
        started: The names to which the user gave start values.
        positive: The search limits of parameters that are positive unless their bounds differ.
        scales: Sizes below which a parameter counts as small, where the start does not tell; for
            a positive one, the size above which only its reciprocal matters.
    """
    if both := [name for name in fixed if name in bounds]:
        raise ValueError(f"{both[0]!r} is both fixed and bounded. Give only one of the two.")
    own = Parameters.unbounded(model.values)
    positions, start = own.positions, own.default
    linear = np.zeros(len(start), bool)
    for name in model.orders:
        linear[positions[name]] = True
    box = np.stack([own.low, own.high])
    reach = np.full_like(box, np.nan)
    for name in positive.keys() & positions.keys():
        box[0, positions[name]], reach[:, positions[name]] = 0, positive[name]
    box[:, linear] = model.order_bounds(start[linear])
    box = _as_the_user_asks(model, own, box, linear, fixed, bounds, started)

    scale = (_SMALL_FOR_A_FUNCTION if model.function else _SMALL) * np.abs(np.clip(start, *box))
    scale[scale == 0] = _SMALL
    scale = own.assigned(scale, {name: scales[name] for name in scales if name in positions})
    logarithmic = ~np.isnan(reach[0]) & (box[0] >= 0) & (box[1] > 0)
    reach = np.where(logarithmic, reach, np.outer([-_REACH, _REACH], scale))
    reach = np.stack([np.minimum(reach[0], box[1] / _ROOM), np.maximum(reach[1], box[0] * _ROOM)])
    limits = np.where(np.isinf(box) | (logarithmic & (box == 0)), reach, box)
    for name in model.law.positive if model.law else ():
        if name in positions and limits[0, positions[name]] <= 0:
            raise ValueError(f"{name} must be above 0. Change its fixed value or its bounds.")
    model = model.at_highest({name: box[1, positions[name]] for name in model.orders})
    scaled = np.isin(own.labels, [*scales])
    coordinates = Coordinates(linear, logarithmic & ~scaled, logarithmic & scaled, scale)
    default = np.clip(start, *limits)
    free = (box[0] < box[1]) | (model.is_plain and not model.on_request and len(start) <= _FEW)
    if model.has_background:
        free[positions[BACKGROUND]] = True  # so that a known one needs no other program
    varied = tuple(name for name, at in positions.items() if free[at].any())
    return Unknowns(own.shapes, box[0], box[1], default, model, limits, coordinates, varied)


def _as_the_user_asks(
    model: Model,
    own: Parameters,
    box: np.ndarray,
    is_order: np.ndarray,
    fixed: Values,
    bounds: Values,
    started: Iterable[str],
) -> np.ndarray:
    """The default bounds `box`, with the user's own and with the fixed values put in."""
    if "orders" in model.on_request:  # the solution jumps where an order passes a whole number
        orders, at = model.values["orders"], own.positions["orders"]
        lowest = np.maximum(np.ceil(orders) - 1 + ABOVE_WHOLE, 0) * (orders > 0)
        is_stuck = (orders % 1 == 0) & (orders < orders.max())
        box[:, at] = np.where(is_stuck, orders, lowest), np.ceil(orders)
    for name, pair in bounds.items():
        for side, value in enumerate(bounds_pair(name, pair)):
            box[side] = own.assigned(box[side], {} if value is None else {name: value}, real_array)
        if not (box[0] < box[1]).all():
            raise ValueError(f"The lower bound of {name!r} must be below the upper, not {pair!r}.")
    box[0, is_order] = np.where(box[0] == 0, np.minimum(LOWEST_ORDER, box[1] / 2), box[0])[is_order]
    asked = [at for name in [*bounds, *started] for at in own.find(name).flat]
    for at in (np.setdiff1d(own.positions[name], asked) for name in model.on_request):
        box[:, at] = own.default[at]
    held = {k: v for k, v in fixed.items() if k in own.positions or k not in model.constants}
    box = np.stack([own.assigned(side, held) for side in box])
    if (count := np.sum(box[0] < box[1])) > MAX_PARAMETERS:
        raise ValueError(
            f"The problem has {count} parameters to fit, and a fit takes up to {MAX_PARAMETERS}. "
            "Give the values that are known in fixed=."
        )
    if not ((box[0, is_order] > 0) & (box[1, is_order] <= MAX_ORDER)).all():
        raise ValueError(f"The order must stay above 0 and at most {MAX_ORDER}. Change its bounds.")
    return box
