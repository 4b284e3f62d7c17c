"""A user's right-hand side, traced once, and the parameters that can change without it."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from fpinn._jax.arrays import Shape, array_module
from fpinn._jax.tracing import SCIPY_MATRIX, TracedRhs, is_scipy_matrix, trace
from fpinn.checks import finite_array, real_array
from fpinn.equations.parameters import named_leaves
from fpinn.shapes import Array

_SHAPE_ADVICE = "Return one value for each component."


@dataclass(frozen=True)
class Function:
    """`rhs` as it was when first traced.

    Its `variables` are the leaves of `params` that may take any real value. The others, such as an
    index or a flag, are built into the trace.
    """

    rhs: Callable[..., Any]
    shape: Shape = ()
    params: Any = None
    is_complex: bool = False
    lags: int | None = None  # for a delayed equation
    variables: tuple[str, ...] = ()
    traced: TracedRhs = None  # type: ignore[assignment]

    @property
    def numbers(self) -> dict[str, Any]:
        return dict(zip(self.variables, self.traced.params, strict=True))

    def taking(
        self, shape: Shape, params: Any, is_complex: bool = False, lags: int | None = None
    ) -> Self:
        """The same function, for such a state and these parameters. It may turn out complex."""
        leaves = named_leaves(params)
        if self.traced is not None:
            if (
                lags == self.lags
                and is_complex <= self.is_complex
                and self._serves(shape, params, leaves)
            ):
                numbers = tuple(real_array(leaves[name], name) for name in self.variables)
                return replace(self, params=params, traced=replace(self.traced, params=numbers))
            self._require_unchanged()
        other = replace(self, shape=shape, params=params, is_complex=is_complex, lags=lags)
        reals = [name for name, leaf in leaves.items() if _kind(leaf) == "f"]
        if not (whole := [name for name, leaf in leaves.items() if _kind(leaf) in "iu"]):
            return other._varying(reals)
        with contextlib.suppress(Exception):  # the user's code may fail in any way on a float
            return other._varying(reals + whole)
        other = other._varying(reals)
        for name in whole:
            with contextlib.suppress(Exception):
                other = other._varying([*other.variables, name])
        return other

    def traced_event(self, event: Callable[[Any, Any], Any]) -> TracedRhs:
        """A real function of the time and of this function's state."""
        if not callable(event):
            raise TypeError(f"event must be a function of (t, u), not {event!r:.60}.")

        def flat(t: jax.Array, inputs: jax.Array) -> jax.Array:
            value = jnp.asarray(event(t, self._states(inputs)[0]))
            if value.size != 1 or value.dtype.kind not in "fi":
                raise ValueError(
                    "event must return one real number that changes sign, such as u - 0.5, not "
                    f"{jax.typeof(value)}. For the first of several, return their product."
                )
            return value.astype(float).reshape(())

        return trace(flat, self._width, (), "The event")

    @property
    def _shape_advice(self) -> str:
        return _SHAPE_ADVICE

    @property
    def _width(self) -> int:
        return int(np.prod(self.shape)) * (1 + self.is_complex)

    @property
    def _input_size(self) -> int:
        return self._width * (1 + (self.lags or 0))

    def _arguments(self, inputs: jax.Array) -> tuple[Any, ...]:
        """What `rhs` takes between the time and the parameters."""
        states = self._states(inputs)
        return (states[0],) if self.lags is None else (states[0], states[1:])

    def _states(self, inputs: jax.Array) -> jax.Array:
        """u, and its value at each lag, as the user knows them."""
        parts = inputs.reshape(-1, 1 + self.is_complex, *self.shape)
        return jax.lax.complex(parts[:, 0], parts[:, 1]) if self.is_complex else parts[:, 0]

    def _varying(self, names: Any) -> Self:
        leaves, layout = named_leaves(self.params), jax.tree.structure(self.params)

        def flat(t: jax.Array, inputs: jax.Array, *numbers: jax.Array) -> jax.Array:
            values = (leaves | dict(zip(names, numbers, strict=True))).values()
            params = () if self.params is None else (jax.tree.unflatten(layout, values),)
            try:
                value = self.rhs(t, *self._arguments(inputs), *params)
            except KeyError as error:
                raise ValueError(
                    f"The right-hand side looks up {error}, and does not find it. Check its "
                    f"spelling, or add it to params, which holds {[*leaves]}."
                ) from error
            value = checked_return(value, self.shape, "The right-hand side", self._shape_advice)
            return real_parts(value.reshape(-1), self.is_complex or jnp.iscomplexobj(value)).astype(
                float
            )

        numbers = tuple(real_array(leaves[name], name) for name in names)
        traced = trace(flat, self._input_size, numbers)
        if traced.program.result.size > self._width:
            return replace(self, is_complex=True)._varying(names)
        return replace(self, variables=tuple(names), traced=traced)

    def _serves(self, shape: Shape, params: Any, leaves: dict[str, Any]) -> bool:
        def fits(name: str, old: Any, new: Any) -> bool:
            if name in self.variables:
                return _kind(new) in "iuf" and np.shape(old) == np.shape(new)
            return type(old) is type(new) and _same(old, new)

        layouts: Any = [jax.tree.structure(tree) for tree in (params, self.params)]
        return (
            (shape, jnp.result_type(float)) == (self.shape, self.traced.numbers.dtype)
            and layouts[0] == layouts[1]
            and all(
                fits(name, old, leaves[name]) for name, old in named_leaves(self.params).items()
            )
        )

    def _require_unchanged(self) -> None:
        """A new trace reads the function's outside variables again."""
        with jax.enable_x64(self.traced.numbers.dtype == np.float64):
            old, new = self.traced, self._varying(self.variables).traced
        constants = [old.numbers, *old.arrays], [new.numbers, *new.arrays]
        if old.program != new.program or not all(map(_same, *constants)):
            raise ValueError(
                "This change needs the right-hand side to be traced again, but a variable that it "
                "reads has changed since the problem was made. Make a new Problem."
            )


def copied(leaf: Any) -> Any:
    """A leaf of `params`, checked, and safe from its owner's later changes."""
    if is_scipy_matrix(leaf):
        raise TypeError(f"params holds {SCIPY_MATRIX} Leave it out of params.")
    if _kind(leaf) == "f":
        return finite_array(leaf, "params")[()]
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _kind(leaf: Any) -> str:
    """NumPy's letter for a real or whole number, or for an array of them. "O" for all else."""
    dtype = getattr(leaf, "dtype", {float: np.float64, int: np.int64}.get(type(leaf), np.object_))
    kinds = {"f": np.floating, "i": np.signedinteger, "u": np.unsignedinteger}
    return next((kind for kind in kinds if jax.dtypes.issubdtype(dtype, kinds[kind])), "O")


def _same(old: Any, new: Any) -> bool:
    with contextlib.suppress(TypeError):  # a traced value or a random key has no contents
        return old is new or np.array_equal(old, new, equal_nan=_kind(old) == "f")
    return False


def checked_return(value: Any, shape: Shape, name: str, advice: str = _SHAPE_ADVICE) -> jax.Array:
    """What the user's function `name` returned, as an array of the state's shape."""
    if value is None:
        raise TypeError(f"{name} returned None. End it with a return statement.")
    value = jnp.asarray(value)
    if value.shape != shape:
        raise ValueError(f"{name} returns shape {value.shape}, but u0 has shape {shape}. {advice}")
    return value


def real_parts(values: Array, is_complex: bool) -> Array:
    """The real parts and then the imaginary ones along the last axis, for a complex state."""
    return (
        array_module(values).concatenate([values.real, values.imag], axis=-1)
        if is_complex
        else values
    )
