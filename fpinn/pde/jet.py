"""A field with its derivatives at one point, which is what a right-hand side reads."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn, Self

import jax
import jax.numpy as jnp

from fpinn._jax.arrays import Shape
from fpinn.equations.function import Function
from fpinn.shapes import Array, Vector

RANKS = {"value": 0, "grad": 1, "laplacian": 0, "hessian": 2}  # how many axes of space each has
_PARTS = "u.value, u.grad, u.laplacian or u.hessian"
_NO_NUMBER = f"In a PDE, u is no number. Write {_PARTS}."


class Jet:
    """The `u` of `rhs(t, x, u)`. With several fields, `u[0]` is the first, and `a, b = u` works.

    On an `Interval` each attribute is a number for each field. Elsewhere `grad` has one more axis,
    for the direction, and `hessian` has two.
    """

    def __init__(self, read: Callable[[str], jax.Array], shape: Shape) -> None:
        self._read, self._shape = read, shape

    @property
    def value(self) -> jax.Array:
        """u itself."""
        return self._read("value")

    @property
    def grad(self) -> jax.Array:
        """Its first derivatives in space."""
        return self._read("grad")

    @property
    def laplacian(self) -> jax.Array:
        """The sum of its second derivatives along the axes."""
        return self._read("laplacian")

    @property
    def hessian(self) -> jax.Array:
        """All its second derivatives."""
        return self._read("hessian")

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"There is no u.{name}. Write {_PARTS}.")

    def __getitem__(self, index: int) -> "Jet":
        if not self._shape or not -self._shape[0] <= index < self._shape[0]:
            raise IndexError(
                f"u has no field {index}: u0 gives {math.prod(self._shape)}. For several fields, "
                "have u0 return one value for each."
            )
        return Jet(lambda name: self._read(name)[index], ())

    def __iter__(self) -> Iterator["Jet"]:
        return (self[index] for index in range(math.prod(self._shape)))

    def _is_no_number(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(_NO_NUMBER)

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _is_no_number
    __truediv__ = __rtruediv__ = __pow__ = __neg__ = __lt__ = __gt__ = _is_no_number


@dataclass(frozen=True)
class PointwiseFunction(Function):
    """`rhs(t, x, u)`, as a function of the vector that `packed` makes.

    Attributes:
        point: The shape of x.
        reads: The attributes of u that it has been seen to use.
    """

    point: Shape = ()
    reads: set[str] = field(default_factory=set)

    def taking(self, *arguments: Any, **named: Any) -> Self:
        try:
            return super().taking(*arguments, **named)
        except TypeError as error:
            if repr(Jet) in str(error):  # JAX's answer to jnp.sin(u)
                raise TypeError(_NO_NUMBER) from error
            raise
        except IndexError as error:
            if not self.point and "0-dimensional" in str(error):
                raise TypeError(
                    "On an Interval, x and u.grad are numbers: drop the index."
                ) from error
            raise

    @property
    def _shape_advice(self) -> str:
        along_axes = " u.grad has an entry for each axis: take one, as in u.grad[0]."
        return "Return one value for each field." + along_axes * bool(self.point)

    @property
    def _input_size(self) -> int:
        return math.prod(self.point) + sum(map(math.prod, self._shapes.values()))

    @property
    def _shapes(self) -> dict[str, Shape]:
        return {name: self.shape + self.point * rank for name, rank in RANKS.items()}

    def _arguments(self, inputs: Vector) -> tuple[Any, ...]:
        def read(name: str) -> jax.Array:
            self.reads.add(name)
            before = [*self._shapes.values()][: [*RANKS].index(name)]
            first, shape = math.prod(self.point) + sum(map(math.prod, before)), self._shapes[name]
            return inputs[first : first + math.prod(shape)].reshape(shape)

        return inputs[: math.prod(self.point)].reshape(self.point), Jet(read, self.shape)


def packed(x: Vector, jet: Mapping[str, Array], fields: int) -> Vector:
    """The point and the attributes of u in one vector. Those that are left out are 0."""
    parts = (
        jet[name].ravel() if name in jet else jnp.zeros(fields * len(x) ** rank)
        for name, rank in RANKS.items()
    )
    return jnp.concatenate([x, *parts])
