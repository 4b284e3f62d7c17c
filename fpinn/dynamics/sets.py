"""An equation or a map, with many sets of values for its numbers."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeVar

import jax
import numpy as np

from fpinn._jax.arrays import full_precision, is_traced
from fpinn._jax.chunks import map_in_chunks
from fpinn._jax.parallel import gather
from fpinn.checks import finite_array, state_array
from fpinn.equations.parameters import Parameters, as_rows, zipped_length
from fpinn.equations.problem import Problem
from fpinn.equations.system import Definition
from fpinn.errors import SweepWarning
from fpinn.maps.map import Map, Recurrence
from fpinn.shapes import Array

Row = dict[str, Array]  # the numbers of one set that are its own
Rows = dict[str, np.ndarray]  # the same, with a row for each set
Result = TypeVar("Result")

INDEX = " index"  # the key of a set's place in its row
MAX_SETS = 1_000_000
_MOST_LISTED = 6
_MOST_IN_CHUNK = 64  # sets; more gain nothing, and a short batch would be padded to as many


class Sets(NamedTuple):
    """Without `rows`, the subject is the only set, and results have no axis for the sets."""

    subject: Problem | Map
    rows: Rows
    name: str  # of what a plot shows the sets against
    values: np.ndarray

    @classmethod
    def of(cls, subject: Any, keywords: Mapping[str, Any]) -> Self:
        """The sets that `keywords` make: zipped as in `sweep`, and named as in `fit`."""
        if not isinstance(subject, Problem | Map):
            raise TypeError(
                f"The first argument must be a fpinn.Problem or a maps.Map, not {subject!r:.60}."
            )
        if is_traced(numbers_of(subject), dict(keywords)):
            raise TypeError(
                "This call does not work under jit, vmap or grad. For many values at once, give "
                "them as a keyword, such as order=[0.8, 0.9]."
            )
        if isinstance(subject, Problem):
            keywords = subject.numbers_in(keywords)
        rows: Rows = {}
        axis = None
        for label, given in keywords.items():
            name = label.partition("[")[0]
            if name not in numbers_of(subject):  # `replace` takes it, or says what it can take
                subject = subject.replace(**{label: given})
                continue
            own = rows.get(name, numbers_of(subject)[name])
            value = (state_array if np.iscomplexobj(own) else finite_array)(given, label)
            if not value.size:
                raise ValueError(f"{label} is empty. Give at least one value.")
            whole, varies = _assigned(subject, label, value, rows.get(name))
            if varies:
                rows[name] = whole
                axis = axis or ((label, value.real) if value.ndim == 1 else None)
            else:
                subject = subject.replace(**{name: whole})

        count = zipped_length(rows)
        if count > MAX_SETS:
            raise ValueError(f"{count:,} sets exceed the limit of {MAX_SETS:,}. Work in parts.")
        for extreme in np.min, np.max:  # which `replace` refuses if they are out of range
            subject.replace(**{name: extreme(value, axis=0) for name, value in rows.items()})
        return cls(subject, rows, *(axis or ("set", np.arange(count))))

    @property
    def size(self) -> int:
        return len(self.values)

    def row(self, index: int | np.ndarray) -> Row:
        return {name: value[index] for name, value in self.rows.items()}

    def mapped(self, function: Callable[[Rows], Result], chunk: int, description: str) -> Result:
        """`function` on chunks of the rows, on all devices. Each row holds its `INDEX` too."""
        rows = self.rows | {INDEX: np.arange(self.size)}
        with jax.default_matmul_precision(full_precision()):
            if self.size == 1:
                return gather(function(rows))
            return map_in_chunks(function, rows, chunk, description, threads=True)

    def shaped(self, results: np.ndarray) -> Any:
        """`results` with a row for each set, or that of the only one."""
        if self.rows:
            return results
        return results[0].item() if results.ndim == 1 else results[0]

    def warn(self, affected: np.ndarray, what: str, depth: int = 1) -> None:
        """Tell the user, so many calls above, that `what` holds for the `affected` sets."""
        indices = np.flatnonzero(affected)
        if not indices.size:
            return
        listed = ", ".join(f"{value:.6g}" for value in self.values[indices[:_MOST_LISTED]])
        listed += ", ..." * (len(indices) > _MOST_LISTED)
        where = f" In {len(indices)} of {self.size} sets: {self.name} = {listed}." * bool(self.rows)
        warnings.warn(SweepWarning(what + where, indices.tolist()), stacklevel=2 + depth)


def rows_per_chunk(affordable: float) -> int:
    """A power of 2 up to so many, so that few sizes are compiled."""
    return 1 << int(np.log2(np.clip(affordable, 1, _MOST_IN_CHUNK)))


def numbers_of(subject: Problem | Map) -> dict[str, Any]:
    """The numbers that may differ between sets, by name."""
    if isinstance(subject, Problem):
        return subject.definition.numbers
    return {"u0": subject.u0, "order": subject.order} | subject.recurrence.params


def compiled_form(subject: Problem | Map) -> Definition | Recurrence:
    return subject.definition if isinstance(subject, Problem) else subject.recurrence


def own_numbers(row: Row) -> Row:
    """Without what else travels in a row, under keys that start with a space."""
    return {name: value for name, value in row.items() if not name.startswith(" ")}


def recurrence_at(recurrence: Recurrence, row: Row) -> Recurrence:
    """A map with some numbers changed. They are not checked, and may be traced."""
    params = tuple(row.get(name, own) for name, own in recurrence.params.items())
    u0, order = row.get("u0", recurrence.u0), row.get("order", recurrence.order)
    rhs = replace(recurrence.rhs, params=params)
    return replace(recurrence, rhs=rhs, u0=u0.ravel(), order=order.ravel())


def _assigned(
    subject: Problem | Map, label: str, value: np.ndarray, earlier: np.ndarray | None
) -> tuple[np.ndarray, bool]:
    """A number with `value` put in, whole or in one entry, and whether it differs between sets."""
    name = label.partition("[")[0]
    own = np.asarray(numbers_of(subject)[name])
    per_component = [np.shape(subject.u0)] * (name == "order")
    if label == name:
        if value.ndim == 1 and own.ndim and value.shape != own.shape:  # one number for each set
            return np.multiply.outer(value, np.ones(own.shape, value.dtype)), True
        if as_rows(name, value, [own.shape, *per_component]) is None:
            return value + np.zeros_like(own), False
        return value, True

    own = np.broadcast_to(own, per_component[0]) if per_component else own
    place: Any = np.unravel_index(Parameters.unbounded({name: own.real}).find(label), own.shape)
    varies = as_rows(label, value, [()]) is not None
    if earlier is not None and varies:
        zipped_length({name: earlier, label: value})
    whole = np.array(np.broadcast_to(own, value.shape + own.shape) if earlier is None else earlier)
    whole[(..., *place)] = value
    return whole, varies or earlier is not None
