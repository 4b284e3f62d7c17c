"""The box of orders, initial values and parameters that a family covers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from fpinn._jax.arrays import is_traced
from fpinn.checks import finite_array, real_array
from fpinn.equations.parameters import Parameters, as_rows, bounds_pair, named_leaves, zipped_length
from fpinn.equations.problem import Problem
from fpinn.shapes import Array

MAX_VARYING = 12
_MOST_CORNERS = 256
_FLOAT32_ROUNDING = 2e-7
_OVERSHOOT = 1.02  # which puts some sets right on the faces


@dataclass(frozen=True, eq=False)
class Ranges(Parameters):
    """The parameters of a family. A parameter set is one vector, or one row of many."""

    @classmethod
    def checked(cls, problem: Problem, ranges: Any) -> Self:
        """Read a user's `{name: (low, high)}`."""
        if not isinstance(ranges, Mapping) or not ranges:
            raise TypeError('ranges must be a dict such as {"order": (0.6, 1), "u0": (0.1, 0.5)}.')
        pairs = {name: bounds_pair(name, pair) for name, pair in ranges.items()}
        own = problem.definition.numbers
        ends = [_named({name: pair[end] for name, pair in pairs.items()}) for end in (0, 1)]
        if unknown := [name for name in ends[0] | ends[1] if name not in own]:
            raise ValueError(
                f"The problem has no {unknown[0]!r} to vary. It has: {', '.join(own)}."
            )
        if ends[0].keys() != ends[1].keys():
            raise ValueError("The low and the high params must have the same structure.")

        shapes, columns = {}, []
        for name in ends[0]:
            entries = [finite_array(end[name], f"The range of {name}") for end in (*ends, own)]
            whole = np.shape(problem.u0 if name == "order" else own[name])
            if any(entry.shape not in ((), whole) for entry in entries):
                raise ValueError(f"The bounds of {name} must be numbers, or have shape {whole}.")
            if np.any(entries[0] > entries[1]):
                raise ValueError(f"The range of {name} ends below its start. Give (low, high).")
            entries = list(np.broadcast_arrays(*entries))
            shapes[name] = entries[0].shape
            columns.append(np.reshape(entries, (3, -1)))
        box = cls(shapes, *np.concatenate(columns, axis=1))
        if not 1 <= box.dimension <= MAX_VARYING:
            raise ValueError(
                f"{box.dimension} values vary, and a family takes 1 to {MAX_VARYING}. "
                "Change the ranges, or use fpinn.sweep."
            )
        low, high = (problem.replace(**box.split(end)).system for end in (box.low, box.high))
        if np.any(low.initial[1:] != high.initial[1:]):
            raise ValueError(
                "The solution jumps where the order passes a whole number and derivatives0 comes "
                "into play. Keep the range of the order on one side of it."
            )
        return box

    @property
    def dimension(self) -> int:
        """The number of entries that vary."""
        return int(self.free.sum())

    def sets(self, given: Mapping[str, Any]) -> Array:
        """A call's keywords as rows. Values outside the ranges are refused, unless traced."""
        values = _named(given)
        if unknown := [name for name in values if name not in self.shapes]:
            raise TypeError(
                f"This family does not vary {unknown[0]!r}. It varies: {', '.join(self.shapes)}."
            )
        xp = jnp if is_traced(values) else np
        columns, rows = {}, {}
        for name, value in (self.split(self.default) | values).items():
            value, shape = real_array(value, name), self.shapes[name]
            if name == "order" and not shape and value.ndim == 2:
                if not is_traced(value) and np.any(value != value[:, :1]):
                    raise ValueError(
                        "All components of this family share one order. To vary them apart, "
                        "train with a range for each: (low_orders, high_orders)."
                    )
                value = xp.where((value == value[:, :1]).all(axis=1), value[:, 0], np.nan)
            if as_rows(name, value, [shape]) is not None and len(value) != 1:
                rows[name] = value
            columns[name] = value
        count = zipped_length(rows)
        sets = xp.hstack(
            [
                xp.broadcast_to(columns[name], (count, *shape)).reshape(count, math.prod(shape))
                for name, shape in self.shapes.items()
            ]
        )
        if xp is np and not (inside := self.contains(sets)).all():
            self._refuse(sets[np.argmin(inside.all(axis=1))], values)
        return sets

    def contains(self, sets: Array) -> Array:
        """Whether each entry is in its range, give or take the rounding of a float32."""
        slack = (
            _FLOAT32_ROUNDING * np.minimum(np.abs([self.low, self.high]), self.high - self.low)
            + 1e-300
        )
        return (sets >= self.low - slack[0]) & (sets <= self.high + slack[1])

    def _refuse(self, row: np.ndarray, given: Mapping[str, Any]) -> None:
        name = next(name for name, ok in self.split(self.contains(row)).items() if not ok.all())
        value, low, high = (self.split(entries)[name] for entries in (row, self.low, self.high))
        remedy = "Train a wider family, or use fpinn.sweep." if name in given else f"Pass {name}=."
        raise ValueError(f"{name}={value} is outside the family's range, {low} to {high}. {remedy}")

    def scaled(self, sets: Array) -> Array:
        """The network's inputs: the varying entries, in logarithms where possible, on [-1, 1]."""
        xp = sets.__array_namespace__()
        varies, sign, low, high = self._axes()
        entries = sets[..., varies]
        warped = xp.where(sign == 0, entries, xp.log(xp.where(sign == 0, 1, sign * entries)))
        return (2 * warped - (low + high)) / (high - low)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Corners, then Sobol points that crowd toward the faces, where a fit is worst."""
        from scipy.stats import qmc

        points = qmc.Sobol(self.dimension, rng=rng).random_base2(int(np.ceil(np.log2(count))))
        corners = rng.permutation(list(product((-1, 1), repeat=self.dimension)))[:_MOST_CORNERS]
        inputs = np.vstack([corners, np.clip(-_OVERSHOOT * np.cos(np.pi * points), -1, 1)])[:count]
        varies, sign, low, high = self._axes()
        warped = (inputs * (high - low) + (low + high)) / 2
        sets = np.tile(self.low, (count, 1))
        sets[:, varies] = np.where(sign == 0, warped, sign * np.exp(warped * (sign != 0)))
        return sets.clip(self.low, self.high)

    def _axes(self) -> tuple[np.ndarray, ...]:
        """The varying columns, the sign of those that keep one, and their warped bounds."""
        varies = np.flatnonzero(self.free)
        ends = np.stack([self.low, self.high])[:, varies]
        sign = np.sign(ends[0]) * (np.sign(ends[0]) == np.sign(ends[1]))
        return varies, sign, *np.where(sign == 0, ends, np.log(np.abs(ends) + (sign == 0)))


def _named(values: Mapping[str, Any]) -> dict[str, Any]:
    """`values`, with the leaves of `params` under names of their own."""
    named = {name: value for name, value in values.items() if name != "params"}
    params = values.get("params")

    def is_row(node: Any) -> bool:
        return node is not params and isinstance(node, list) and all(map(np.isscalar, node))

    return named | named_leaves(params, is_row)
