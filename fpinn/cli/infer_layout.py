"""The trajectories in a sheet: one in each column, one in each row, or stacked under labels."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fpinn.cli.infer_columns import (
    LABEL_NAMES,
    STEP_NAMES,
    is_step,
    label_columns,
    note_on_unused,
    value_columns,
    with_numbered_header,
)
from fpinn.io.tables import blocks
from fpinn.io.tables.cells import Cells
from fpinn.io.tables.notation import GAP, key, tidy
from fpinn.io.tables.table import Table
from fpinn.wu_baleanu.inference import MAX_LENGTH, MIN_LENGTH
from fpinn.wu_baleanu.screening import misfit

# Simulated matrices that are read the wrong way have a misfit of 0.3 or more, and mostly above 1.
_CLOSE_MISFIT, _CLEAR_LEAD = 0.25, 3


@dataclass(frozen=True)
class Request:
    """The options of `fpinn infer` that say how to read a sheet."""

    layout: str
    values: Sequence[str]
    by: str | None
    first_index: int
    blocks: Sequence[int]


@dataclass(frozen=True)
class Reading:
    """Named trajectories, and sentences on how they were found.

    `marked` says that the table shows this layout itself, by steps, labels or names.
    """

    names: list[str]
    trajectories: list[np.ndarray]
    notes: list[str]
    marked: bool = False


def read_trajectories(sheet: Cells, request: Request) -> Reading:
    """The trajectories of every block, if their names differ or `--block` asks for them."""
    expected = [*STEP_NAMES, *LABEL_NAMES, *request.values, request.by or "id"]
    every_block = blocks.split(sheet, expected)
    chosen = blocks.choose(every_block, request.blocks)
    long_enough = [t for t in chosen if max(len(t.cells.text), len(t.data_columns)) >= MIN_LENGTH]
    tables = long_enough or chosen[-1:]
    if len(chosen) > 1 and not request.blocks:
        _refuse_text_amid(sheet, chosen)

    readings = [_read(table, request) for table in tables]
    names = [name for reading in readings for name in reading.names]
    if len(tables) > 1 and not request.blocks and len({*names}) < len(names):
        raise blocks.doubt(tables, "several tables")
    notes = blocks.account(sheet, every_block, {table.number for table in tables})
    notes += dict.fromkeys(note for reading in readings for note in reading.notes)
    return Reading(names, [values for each in readings for values in each.trajectories], notes)


def _refuse_text_amid(sheet: Cells, tables: list[Table]) -> None:
    """Text between rows under one header may stand for a missing step."""
    for above, below in itertools.pairwise(tables):
        if below.header_line == above.header_line and below.data_columns == above.data_columns:
            end, start = above.cells.lines.max(), below.cells.lines.min()
            sheet.refuse(
                (end < sheet.lines) & (sheet.lines < start) & (sheet.kinds != GAP),
                "is a gap inside the trajectories. Delete the line, or choose a part with --block.",
            )


def _read(table: Table, request: Request) -> Reading:
    """Read a block as asked, or else in the one layout that it shows."""
    table.refuse_shifted_rows()
    table = with_numbered_header(table)
    readers = {"columns": _by_columns, "rows": _by_rows}
    if request.layout != "auto":
        return readers[request.layout](table, request)
    height, width = len(table.cells.text), len(value_columns(table, request.values))
    if width < MIN_LENGTH:
        return _by_columns(table, request)
    if height < MIN_LENGTH:
        return _by_rows(table, request)

    readings, faults = [], []
    for way, reader in readers.items():
        try:
            readings.append(reader(table, request))
        except ValueError as error:
            faults.append(f"Read by {way}: {error}")
    misfits = [misfit(each.trajectories, request.first_index) for each in readings]
    in_doubt = len(misfits) > 1 and max(misfits) <= _CLEAR_LEAD * min(misfits)
    signs = [
        each.marked + (not in_doubt and own == min(misfits) < _CLOSE_MISFIT)
        for each, own in zip(readings, misfits, strict=True)
    ]
    if any(signs) and signs.count(max(signs)) == 1:
        return readings[signs.index(max(signs))]
    question = "Say which way the trajectories run, with --layout rows or --layout columns."
    raise ValueError("\n".join([*faults, question] if readings else faults))


def _by_rows(table: Table, request: Request) -> Reading:
    """A trajectory in each row, named by the table's first column of labels."""
    chosen = value_columns(table, request.values)
    if not request.values:  # an empty column amid the values is a missing step
        chosen = sorted(chosen + [i for i in table.empty_columns if chosen[0] < i < chosen[-1]])
    labels = [i for i in label_columns(table) if i not in chosen]
    cells = table.cells[:, chosen]
    names = [str(row + 1) for row in range(len(cells.text))]
    if labels:
        names = [tidy(label) for label in table.cells.text[:, labels[0]]]
    parts = [(numbers, cells[row]) for row, numbers in enumerate(cells.numbers())]
    notes = ["Read a trajectory from each row.", *note_on_unused(table, chosen)]
    return Reading(*_without_gaps(names, parts), notes, marked=bool(labels))


def _by_columns(table: Table, request: Request) -> Reading:
    """A trajectory in each column; or in each part of one, where a column of labels repeats."""
    repeating = table.grouping(label_columns(table), MIN_LENGTH)
    label = min(repeating, default=None) if request.by is None else table.find(request.by)
    chosen = [i for i in value_columns(table, request.values) if i != label]
    steps = [i for i in table.data_columns if i != label and is_step(table, i)]
    step = min(steps, key=lambda i: key(table.names[i]) not in STEP_NAMES, default=None)
    height = len(table.cells.text)
    codes, groups = (np.zeros(height, int), [""]) if label is None else table.labels(label)
    if len(table.names) == 1 and len({*(spacing := np.diff(table.cells.lines[:, 0]))}) > 1:
        table.cells[:-1, 0].refuse(
            spacing > spacing.min(), "is followed by a gap. Fill it, or delete the empty line."
        )
    times = np.arange(height) if step is None else table.cells[:, step].numbers()
    order = np.lexsort([times, codes])
    cells = table.cells[:, chosen]
    numbers = cells.numbers()

    names, parts = [], []
    for group, rows in zip(groups, np.split(order, np.bincount(codes).cumsum()[:-1]), strict=True):
        if step is not None:
            strides = np.diff(times[rows])
            table.cells[rows[1:], step].refuse(
                ~np.isclose(strides, strides[:1], rtol=0.01, atol=0) | (strides == 0),
                "repeats or skips a step. Give each step once, or name the column that tells "
                "the trajectories apart with --by.",
            )
        for position, column in enumerate(chosen):
            own = table.names[column] if label is None or len(chosen) > 1 else ""
            names.append(f"{group} {own}".strip())
            parts.append((numbers[rows, position], cells[rows, position]))
    where = "each column" if label is None else f"each label of {table.names[label]!r}"
    guides = [i for i in (label, step) if i is not None]
    notes = [f"Read a trajectory from {where}.", *note_on_unused(table, chosen + guides)]
    marked = label is not None or any(key(table.names[i]) in STEP_NAMES for i in guides)
    marked |= all(table.header[i][-1:].isalpha() for i in chosen)  # "u1, u2" may number the steps
    return Reading(*_without_gaps(names, parts), notes, marked)


def _without_gaps(
    names: list[str], parts: list[tuple[np.ndarray, Cells]]
) -> tuple[list[str], list[np.ndarray]]:
    """Cut the gaps off the end of each part's numbers, and leave out the empty parts."""
    kept, trajectories = [], []
    for name, (numbers, cells) in zip(names, parts, strict=True):
        if not (present := np.flatnonzero(~np.isnan(numbers))).size:
            continue
        length = present[-1] + 1
        cells.refuse(
            slice(present[0]),
            f"is a gap at the start of trajectory {name!r}. Start all at the same step, with "
            "--first-index 1 if that is u(1).",
        )
        cells[:length].refuse(
            np.isnan(numbers[:length]),
            f"is a gap inside trajectory {name!r}. Fill it, or cut the trajectory there.",
        )
        if not MIN_LENGTH <= length <= MAX_LENGTH:
            raise ValueError(
                f"Trajectory {name!r} has {length:,} values, and {MIN_LENGTH} to {MAX_LENGTH:,} "
                "are needed. Leave it out or cut it."
            )
        kept.append(name)
        trajectories.append(numbers[:length])
    if not kept:
        raise ValueError(f"The columns of values are empty. {parts[0][1].remedy_for_empty()}")
    return kept, trajectories
