"""A user's right-hand side as a pytree, so that compiled solvers are reused safely.

Keying a compilation on the Python function would go wrong both ways: a new closure would compile
again, and an old one would keep stale values of the variables that it reads. So the function is
traced once, its numbers become arguments, and the key is the structure of what remains.
"""

import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jaxtyping import Array, ArrayLike, Float

from fpinn._jax.operations import Body, Hoisted
from fpinn._jax.snapshot import Snapshot

Types = tuple[jax.ShapeDtypeStruct, ...]

SCIPY_MATRIX = (
    "a SciPy sparse matrix, which JAX cannot compute with. Convert it once, outside the function: "
    "from jax.experimental.sparse import BCOO; A = BCOO.from_scipy_sparse(A). Then write A @ u."
)


@dataclass(frozen=True, eq=False)
class Program:
    """What a right-hand side computes. Equal programs are one object, so comparing is free."""

    body: Body
    arrays: Types
    numbers: Types
    arguments: Types

    @cached_property
    def jaxpr(self) -> core.Jaxpr:
        """Of `(*arrays, *numbers, t, u, *params)`, with no constants and every `jit` inlined.

        Branches, loops and `custom_jvp` calls keep their inner jaxprs.
        """

        def run(arrays: Any, numbers: Any, arguments: Any) -> list[Array]:
            constants = {Hoisted(False, i): array for i, array in enumerate(arrays)}
            constants |= {Hoisted(True, i): number for i, number in enumerate(numbers)}
            return self.body(constants, *arguments)

        return jax.make_jaxpr(run)(self.arrays, self.numbers, self.arguments).jaxpr

    @cached_property
    def result(self) -> Any:
        """The shape and type of what it returns."""
        return self.jaxpr.outvars[0].aval

    @cached_property
    def primitives(self) -> frozenset[str]:
        """The names of all that it calls."""
        found, pending = set(), [self.jaxpr]
        for jaxpr in pending:
            found |= {eqn.primitive.name for eqn in jaxpr.eqns}
            pending += core.subjaxprs(jaxpr)
        return frozenset(found)

    @cached_property
    def reads_time(self) -> bool:
        """Whether the result may depend on `t`."""
        time = self.jaxpr.invars[-len(self.arguments)]
        read = [*self.jaxpr.outvars, *(atom for eqn in self.jaxpr.eqns for atom in eqn.invars)]
        return any(atom is time for atom in read)


_programs: WeakValueDictionary[tuple[Body, Types, Types, Types], Program] = WeakValueDictionary()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TracedRhs:
    """A right-hand side `f(t, u)` of a scalar time and a flat state."""

    program: Program = field(metadata={"static": True})
    numbers: Float[Array | np.ndarray, " numbers"]
    arrays: tuple[ArrayLike, ...]
    params: tuple[ArrayLike, ...]

    def __call__(self, t: Float[ArrayLike, ""], u: Float[ArrayLike, " size"]) -> Array:
        inputs = (*self.arrays, *self.numbers, t, u, *self.params)
        return jax.core.eval_jaxpr(self.program.jaxpr, (), *inputs)[0]


def trace(
    function: Callable[..., jax.Array],
    size: int,
    params: tuple[Any, ...],
    name: str = "The right-hand side",
) -> TracedRhs:
    """Trace `function(t, u, *params)` for a scalar `t` and a vector `u` of the given size."""
    real = jnp.result_type(float)
    shapes = [(), (size,), *(np.shape(leaf) for leaf in params)]
    arguments = tuple(jax.ShapeDtypeStruct(shape, real) for shape in shapes)
    try:
        snapshot = Snapshot.of(function, arguments)
    except jax.errors.TracerBoolConversionError as error:
        raise TypeError(
            f"{name} uses a Python `if`, `and`, `or`, `min` or `max` on an argument. "
            "Write jnp.where(condition, a, b), jnp.minimum or jnp.maximum instead."
        ) from error
    except (TypeError, ValueError) as error:
        if _met_a_scipy_matrix(error):
            raise TypeError(f"{name} uses {SCIPY_MATRIX}") from error
        # NumPy reports a tracer that is assigned into an array as a ValueError with that cause.
        if not isinstance(error.__cause__ or error, jax.errors.JAXTypeError):
            raise
        raise TypeError(
            f"{name} passes an argument to NumPy, SciPy, math or float(). "
            "Use jax.numpy instead (jnp.sin, jnp.array, jax.scipy.special.gamma, ...)."
        ) from error

    arrays = tuple(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in snapshot.arrays)
    numbers = (jax.ShapeDtypeStruct((), real),) * len(snapshot.numbers)
    key = snapshot.body, arrays, numbers, arguments
    program = _programs.setdefault(key, Program(*key))
    return TracedRhs(program, np.array(snapshot.numbers, real), tuple(snapshot.arrays), params)


def is_scipy_matrix(value: object) -> bool:
    """Without importing SciPy, which is slow."""
    return type(value).__module__.startswith("scipy.sparse")


def _met_a_scipy_matrix(error: BaseException) -> bool:
    """Whether SciPy or JAX had been handed one. JAX hides some of its frames, and prints it."""
    return any(
        frame.f_globals.get("__name__", "").startswith(("scipy.", "jax."))
        and any(map(is_scipy_matrix, frame.f_locals.values()))
        for frame, _ in traceback.walk_tb(error.__traceback__)
    ) or bool(re.search(r"<[\w ]+ sparse (array|matrix) of", str(error)))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Elementwise:
    """A traced function of one number, which takes arrays of them."""

    traced: TracedRhs

    def __call__(self, x: ArrayLike) -> Array:
        flat = jnp.ravel(x)
        return jax.vmap(self.traced)(flat.real, flat.imag[:, None]).reshape(jnp.shape(x))


def trace_elementwise(function: Callable[[Any], Any], name: str, kind: type = float) -> Elementwise:
    """Trace a function from one real number to another, or from one complex number to another."""
    if not callable(function):
        raise TypeError(f"{name} must be a function of one number, not {function!r:.60}.")

    def of_parts(real: Array, imaginary: Array) -> Array:
        value = jnp.asarray(
            function(real if kind is float else jax.lax.complex(real, imaginary[0]))
        )
        if value.shape or not jnp.can_cast(value.dtype, kind):
            raise ValueError(f"{name} must return one {kind.__name__}, not {jax.typeof(value)}.")
        return value.astype(kind)

    return Elementwise(trace(of_parts, 1, (), name))
