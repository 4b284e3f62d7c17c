"""A traced function without its numbers. Two that compare equal compute the same.

JAX's own jaxprs compare by identity and hold their numbers. `snapshot.py` reads one into these
operations, and calling them repeats the computation with any `Constants`.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.extend import core


@dataclass(frozen=True)
class Hoisted:
    """The place of a number or an array that has become an argument."""

    is_number: bool
    index: int


@dataclass(frozen=True)
class Literal:
    """A scalar that stays in the program, such as an index."""

    contents: Hashable
    value: Any = field(compare=False)


Constants = Mapping[Hoisted, Array]
Operand = int | Hoisted | Literal  # an int counts the inputs, then the results of each step
Operation = Callable[..., Sequence[Array]]  # of the constants and the operands' values


@dataclass(frozen=True)
class Body:
    """Operations in order, each with its operands."""

    steps: tuple[tuple[Operation, tuple[Operand, ...]], ...]
    outputs: tuple[Operand, ...]

    def __call__(self, constants: Constants, *inputs: Array) -> list[Array]:
        values = list(inputs)

        def read(operand: Operand) -> Array:
            if isinstance(operand, Literal):
                return operand.value
            return constants[operand] if isinstance(operand, Hoisted) else values[operand]

        for operation, operands in self.steps:
            values.extend(operation(constants, *map(read, operands)))
        return [read(operand) for operand in self.outputs]


@dataclass(frozen=True)
class Primitive:
    """One of JAX's primitives, as it was bound."""

    primitive: core.Primitive
    structure: Hashable
    params: dict[str, Any] = field(compare=False)

    def __call__(self, constants: Constants, *inputs: Array) -> list[Array]:
        result = self.primitive.bind(*inputs, **self.primitive.get_bind_params(self.params))
        return result if self.primitive.multiple_results else [result]


@dataclass(frozen=True)
class Switch:
    """`lax.cond` or `lax.switch`."""

    branches: tuple[Body, ...]

    def __call__(self, constants: Constants, index: Array, *inputs: Array) -> list[Array]:
        return lax.switch(index, [partial(branch, constants) for branch in self.branches], *inputs)


@dataclass(frozen=True)
class Scan:
    """`lax.scan`. Its inputs are the fixed ones, the carried ones, then the scanned ones."""

    body: Body
    fixed: int
    carried: int
    length: int
    reverse: bool
    unroll: int

    def __call__(self, constants: Constants, *inputs: Array) -> list[Array]:
        fixed, rest = inputs[: self.fixed], list(inputs[self.fixed :])

        def step(carry: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
            results = self.body(constants, *fixed, *carry, *row)
            return results[: self.carried], results[self.carried :]

        start, rows = rest[: self.carried], rest[self.carried :]
        carry, stacked = lax.scan(step, start, rows, self.length, self.reverse, self.unroll)
        return [*carry, *stacked]


@dataclass(frozen=True)
class While:
    """`lax.while_loop`. Its inputs are the test's own, the body's own, then the carried ones."""

    test: Body
    body: Body
    for_test: int
    for_body: int

    def __call__(self, constants: Constants, *inputs: Array) -> list[Array]:
        fixed = self.for_test + self.for_body
        return lax.while_loop(
            lambda carry: self.test(constants, *inputs[: self.for_test], *carry)[0],
            lambda carry: self.body(constants, *inputs[self.for_test : fixed], *carry),
            list(inputs[fixed:]),
        )


@dataclass(frozen=True)
class Rule:
    """A forward derivative along some inputs: (*inputs, *tangents) -> (*results, *tangents)."""

    moving: tuple[int, ...]
    body: Body
    still: tuple[bool, ...]  # the results for which `body` gives no tangent, as it is 0


@dataclass(frozen=True)
class NoRule:
    """Inputs along which there is no forward derivative, and what to tell whoever asks for it."""

    moving: tuple[int, ...]
    message: str


@dataclass(frozen=True)
class CustomDerivative:
    """An operation whose forward derivative is the sum of its rules."""

    operation: Operation
    rules: tuple[Rule | NoRule, ...]
    closed_over: int  # leading inputs, which the rules do not take
    reads: tuple[Hoisted, ...]

    def __call__(self, constants: Constants, *inputs: Array) -> list[Array]:
        # A `custom_jvp` function must not close over traced values, so it is handed them.
        @jax.custom_jvp
        def users_function(values: list[Array], inputs: tuple[Array, ...]) -> list[Array]:
            return list(self.operation(dict(zip(self.reads, values, strict=True)), *inputs))

        def derivative(primals: Any, tangents: Any) -> tuple[list[Array], list[Any]]:
            values, inputs = primals
            constants = dict(zip(self.reads, values, strict=True))
            own = slice(self.closed_over, None)
            parts = [
                _apply(rule, constants, inputs[own], tangents[1][own])
                for rule in self.rules
                if not all(isinstance(tangents[1][own][i], SymbolicZero) for i in rule.moving)
            ]
            results = parts[0][0] if parts else users_function(values, inputs)
            return results, [
                _total(result, [changes[i] for _, changes in parts if i in changes])
                for i, result in enumerate(results)
            ]

        users_function.defjvp(derivative, symbolic_zeros=True)
        return users_function([constants[place] for place in self.reads], inputs)


def _apply(
    rule: Rule | NoRule, constants: Constants, inputs: Sequence[Array], tangents: Sequence[Array]
) -> tuple[list[Array], dict[int, Array]]:
    """The results, and by position those of their tangents that are not 0."""
    if isinstance(rule, NoRule):
        raise TypeError(rule.message)
    moving = [
        zero_from_primal(inputs[i]) if isinstance(tangents[i], SymbolicZero) else tangents[i]
        for i in rule.moving
    ]
    outputs, count = rule.body(constants, *inputs, *moving), len(rule.still)
    moved = [i for i, still in enumerate(rule.still) if not still]
    return outputs[:count], dict(zip(moved, outputs[count:], strict=True))


def _total(result: Array, changes: list[Array]) -> Array | SymbolicZero:
    if not changes or changes[0].dtype == jax.dtypes.float0:
        return zero_from_primal(result, symbolic_zeros=True)
    return sum(changes[1:], changes[0])
