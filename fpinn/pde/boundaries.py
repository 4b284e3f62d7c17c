"""What holds on the boundary. n is the normal that points out of the domain."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from fpinn._jax.arrays import Shape, array_module, is_traced
from fpinn.checks import finite_array
from fpinn.pde.data import Data
from fpinn.pde.domains import Box, Domain
from fpinn.shapes import PerField, Scalar, Vector

_EXAMPLE = "pde.Dirichlet(0.0), pde.Neumann(0.0), pde.Robin(a, b, 0.0) or pde.Periodic()"


@dataclass(frozen=True)
class Robin:
    """a u + b du/dn = value, with n pointing out. `value` is a number or a function of (t, x).

    A surface that loses h (u - outside) through a diffusivity D is `Robin(h, D, h * outside)`.
    """

    a: Any
    b: Any
    value: Any = 0.0


class Dirichlet(Robin):
    """u = value, a number or a function of (t, x)."""

    def __init__(self, value: Any = 0.0) -> None:
        super().__init__(1.0, 0.0, value)


class Neumann(Robin):
    """du/dn = value, a number or a function of (t, x), with n pointing out. 0 is a closed wall."""

    def __init__(self, value: Any = 0.0) -> None:
        super().__init__(0.0, 1.0, value)


@dataclass(frozen=True)
class Periodic:
    """u continues from one side of a box on the opposite side."""


class Side(NamedTuple):
    """a u + b du/dn = value(t, x) for each field, on one part of the boundary."""

    a: PerField
    b: PerField
    data: tuple[Data, ...]  # for all fields, or for each

    def value(self, t: Scalar, x: Vector) -> PerField:
        return jnp.broadcast_to(jnp.hstack([data(t, x) for data in self.data]), self.a.shape)


def checked_sides(
    boundary: Any, domain: Domain, point: Shape, shape: Shape
) -> tuple[Side | None, ...]:
    """A `Side` for each of `domain.sides`, or None where it is periodic."""
    if boundary is None:
        raise TypeError(f"A PDE needs a boundary, such as boundary={_EXAMPLE}.")
    names = domain.sides
    by_side = boundary if isinstance(boundary, Mapping) else dict.fromkeys(names, boundary)
    if by_side.keys() != set(names):
        missing = [name for name in names if name not in by_side]
        unknown = [name for name in by_side if name not in names]
        fault = f"names the side {unknown[0]!r}" if unknown else f"is missing for {missing[0]!r}"
        raise ValueError(
            f"The boundary {fault}. Give a condition for each side of {domain}: {', '.join(names)}."
        )
    sides = tuple(_side(by_side[name], name, names, point, shape) for name in names)
    if any(side is None for side in sides) and not isinstance(domain, Box):
        raise ValueError(f"{domain} has no opposite sides, so it cannot be periodic. Use a Box.")
    for low in range(0, len(sides) - 1, 2):
        if (sides[low] is None) != (sides[low + 1] is None):
            raise ValueError(
                f"Only one of {names[low]!r} and {names[low + 1]!r} is periodic. Make both so."
            )
    return sides


def _side(given: Any, name: str, names: tuple[str, ...], point: Shape, shape: Shape) -> Side | None:
    by_field = isinstance(given, list | tuple)
    if by_field and (len(given),) != shape:
        raise ValueError(
            f"A list of conditions has one for each field, and u has shape {shape}. For sides that "
            f"differ, give a dict with the keys {', '.join(map(repr, names))}."
        )
    conditions, shape_of_each = (given, ()) if by_field else ([given], shape)
    if all(isinstance(condition, Periodic) for condition in conditions):
        return None
    if not all(isinstance(condition, Robin) for condition in conditions):
        mixed = any(isinstance(condition, Periodic) for condition in conditions)
        raise TypeError(
            f"A boundary condition is {_EXAMPLE}, not {given!r:.60}."
            + " Periodic holds for all fields or for none." * mixed
        )
    a, b = (_per_field([getattr(each, key) for each in conditions], key, shape) for key in "ab")
    if not is_traced(a, b) and ((a == 0) & (b == 0)).any():
        raise ValueError(f"The Robin condition on {name!r} has a = b = 0, and so says nothing.")
    label = "A boundary's value"
    data = (Data.of(each.value, label, ("t", "x"), point) for each in conditions)
    return Side(a, b, tuple(each.fitting(shape_of_each, label) for each in data))


def _per_field(values: list[Any], name: str, shape: Shape) -> PerField:
    numbers = finite_array(values, f"A Robin condition's {name}").reshape(-1)
    fields = int(np.prod(shape))
    if len(numbers) not in (1, fields):
        raise ValueError(f"A Robin condition's {name} must be one number, or one for each field.")
    return array_module(numbers).broadcast_to(numbers, (fields,))
