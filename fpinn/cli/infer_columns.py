"""What the columns of a table of trajectories hold: values, steps or labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fpinn.io.tables.notation import WORD, key, to_number
from fpinn.io.tables.table import Table
from fpinn.text import first_few

STEP_NAMES = ["n", "step", "t", "time", "index", "iteration", "k"]
LABEL_NAMES = ["id", "name", "label", "trajectory", "series", "run", "group"]
_NOT_VALUES = ["mu", "nu", "length", *STEP_NAMES, *LABEL_NAMES]
_LAST_COUNTER = 2  # counters stand in the first columns, after at most two of labels


def with_numbered_header(table: Table) -> Table:
    """Take a first row of 0, 1, 2, ... or 1, 2, 3, ... for the header, as pandas writes it."""
    _refuse_values_as_header(table)
    rows = table.cells.text[:2, table.data_columns]
    if any(table.header[i] for i in table.data_columns) or len(rows) < 2:
        return table
    first, second = rows[:, rows[0] != ""].tolist()
    counts = ([str(start + i) for i in range(len(first))] for start in (0, 1))
    if first not in counts or first == second or first == ["1"]:
        return table
    return replace(table, header=[*table.cells.text[0]], cells=table.cells[1:])


def _refuse_values_as_header(table: Table) -> None:
    """One mistyped cell makes the first row of values look like a header."""
    names = [name for name in table.header if name]
    numbers = np.array([to_number(name, table.cells.decimal or ".") for name in names])
    read = numbers[~np.isnan(numbers)]
    rising = (np.diff(read) > 0).all()  # as a header of times does
    if len(read) >= max(3, len(numbers) - 1) and (read % 1).any() and not rising:
        raise ValueError(
            f"{table.cells.source}: {names[np.isnan(numbers).argmax()]!r} stands in a first row "
            "of numbers. Correct it, or put a header of names above that row."
        )


def value_columns(table: Table, values: Sequence[str]) -> list[int]:
    chosen = [table.find(name) for name in values] or [
        i
        for i in table.data_columns
        if key(table.names[i]) not in _NOT_VALUES and not _is_counter(table, i)
    ]
    if not chosen:
        raise ValueError(f"There is no column of values. Name one with --value. {table.listing()}")
    return chosen


def _is_counter(table: Table, column: int) -> bool:
    """Whether one of the first columns holds whole numbers that change, as no trajectory does."""
    texts = {*table.cells.text[:, column]} if column <= _LAST_COUNTER else ()
    return len(texts) > 1 and all(text.isdecimal() for text in texts)


def is_step(table: Table, column: int) -> bool:
    name = key(table.names[column])
    return name in STEP_NAMES or (name not in _NOT_VALUES and _is_counter(table, column))


def label_columns(table: Table) -> list[int]:
    words = ((table.cells.kinds == WORD).mean(axis=0) >= 0.5) & (table.cells.text != "").all(axis=0)
    return [i for i, name in enumerate(table.names) if words[i] or key(name) in LABEL_NAMES]


def note_on_unused(table: Table, used: list[int]) -> list[str]:
    others = sorted({*table.data_columns} - {*used})
    listed = first_few([table.names[i] for i in others], 10)
    return [f"Left out of the values: column{'s' * (len(others) > 1)} {listed}."] if others else []
