"""Initial and boundary values: numbers, or a user's function of the place."""

import inspect
import math
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp

from fpinn._jax.arrays import Shape
from fpinn._jax.tracing import TracedRhs, trace
from fpinn.checks import finite_array
from fpinn.shapes import Array, Scalar, Vector


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Data:
    """Values that may vary with the time and the place."""

    given: TracedRhs | Array

    @classmethod
    def of(cls, given: Any, name: str, arguments: tuple[str, ...], point: Shape) -> Self:
        """A user's value, or function of `arguments`, which end with an x of the shape `point`."""
        if isinstance(given, cls):
            return given
        if isinstance(given, list | tuple) and any(map(callable, given)):
            parts = [cls.of(part, name, arguments, point) for part in given]
            return cls(
                trace(lambda t, x: jnp.stack([p(t, x) for p in parts]), math.prod(point), ())
            )
        if not callable(given):
            return cls(finite_array(given, name))
        try:
            inspect.signature(given).bind(*arguments)
        except TypeError:
            call = ", ".join(arguments)
            place = " On a plane, x[0] and x[1] are the coordinates." * bool(point)
            raise TypeError(
                f"{name} must be a number or a function of ({call}), as in lambda {call}: 1.0."
                f"{place} Only the right-hand side takes params; close over any other number."
            ) from None

        def flat(t: Scalar, x: Vector) -> jax.Array:
            value = given(*(t, x.reshape(point))[-len(arguments) :])
            if value is None or jnp.iscomplexobj(jnp.asarray(value)):
                raise TypeError(f"{name} must return real numbers, one for each field.")
            return jnp.asarray(value, float)

        return cls(trace(flat, math.prod(point), (), name))

    @property
    def shape(self) -> Shape:
        given = self.given
        return given.program.result.shape if isinstance(given, TracedRhs) else given.shape

    def fitting(self, shape: Shape, name: str) -> Self:
        """These data, which must give one value for all fields or one for each."""
        if self.shape not in ((), shape):
            raise ValueError(
                f"{name} has shape {self.shape} at one point, and u has shape {shape}. Give one "
                "number, or one for each field."
            )
        return self

    def __call__(self, t: Scalar, x: Vector) -> Array:
        return self.given(t, x) if isinstance(self.given, TracedRhs) else self.given
