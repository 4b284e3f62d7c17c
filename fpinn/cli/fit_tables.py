"""The curves in the time tables of a sheet. Two different curves are never merged."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fpinn.cli.fit_columns import VALUE_NAMES, Request, TimeTable, time_tables
from fpinn.io.tables import blocks
from fpinn.io.tables.cells import Cells
from fpinn.io.tables.notation import GAP, TIME_NAMES, key
from fpinn.io.tables.table import Table
from fpinn.io.tables.times import past_midnight, read_times
from fpinn.text import first_few


@dataclass
class Curve:
    """One curve's numbers, or else the `fault` that spoils them. `group` is its whole name."""

    block: Table
    labels: dict[str, str]
    time_name: str
    value_name: str
    times: pd.Index
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    sigma: np.ndarray | None = None
    fault: str = ""
    group: str | None = None


def find_curves(sheet: Cells, request: Request) -> tuple[list[Curve], list[str]]:
    """The curves of a sheet, and sentences on what was read and what was skipped."""
    given = [request.time or "time", *request.values, *request.by]
    every_block = blocks.split(sheet, [*TIME_NAMES, *VALUE_NAMES, *given])
    found = time_tables(sheet, blocks.choose(every_block, request.blocks), request)
    tables = [each.table for each in found]
    read = {table.number for table in tables}
    notes = blocks.account(sheet, every_block, read)

    pieces: list[Curve] = []
    for each, rows in zip(found, _kept_rows(tables, request, notes), strict=True):
        pieces += _read(each, rows, request, notes) if rows.size else ()
    if len({piece.times.dtype.kind for piece in pieces}) > 1:
        raise blocks.doubt(tables, "tables with times of different kinds")
    curves = _joined_and_named(pieces, request.wide, notes)
    if not (request.time and request.values):
        count = len({curve.value_name for curve in curves})
        values = f"{count} columns, each a curve," if count > 1 else repr(curves[0].value_name)
        notes.append(f"Fitting {values} against {curves[0].time_name!r}.")
    return curves, [*dict.fromkeys(notes)]


def _kept_rows(tables: list[Table], request: Request, notes: list[str]) -> list[np.ndarray]:
    masks = [np.ones(len(table.cells.text), bool) for table in tables]
    for condition in request.where:
        masks = [*map(np.logical_and, masks, condition.rows(tables, request.date_format))]
    kept = sum(mask.sum() for mask in masks)
    if not kept:
        raise ValueError("No row meets the conditions. Loosen --where.")
    if request.where:
        notes.append(f"--where kept {kept:,} of {sum(map(len, masks)):,} rows.")
    return [np.flatnonzero(mask) for mask in masks]


def _read(
    found: TimeTable, rows: np.ndarray, request: Request, notes: list[str]
) -> Iterator[Curve]:
    """A curve for each column of values and each combination of labels."""
    table = found.table
    table.refuse_shifted_rows()
    notes += table.notes
    rows, all_times = _timed_rows(found, rows, request.date_format, notes)
    for labels, members in _groups(table, found.by, rows, notes):
        lines = table.cells.lines[rows[members], found.time]
        times = past_midnight(all_times[members], lines, request.midnight)
        if not labels and len(times) > 1.5 * times.nunique():
            notes.append(_pooling_note(found))
        for position in found.values:
            curve = Curve(table, labels, table.names[found.time], table.names[position], times)
            try:
                curve.values = table.cells[rows[members], position].numbers()
                if found.sigma is not None:
                    curve.sigma = table.cells[rows[members], found.sigma].numbers()
            except ValueError as error:
                curve.fault = str(error)
            yield curve


def _timed_rows(
    found: TimeTable, rows: np.ndarray, date_format: str | None, notes: list[str]
) -> tuple[np.ndarray, pd.Index]:
    """The rows that have a time, and those times."""
    table = found.table
    column = table.cells[rows, found.time]
    times = read_times(column, date_format)
    if found.date is not None:
        times = read_times(table.cells[rows, found.date], date_format) + times
        notes.append(f"The times of day are on the dates in {table.names[found.date]!r}.")
    measured = (table.cells.kinds[:, found.values] != GAP).any(axis=1)[rows]
    for position, filled in ((found.time, times.notna()), (found.values[0], measured)):
        if not filled.any():
            name = table.names[position]
            raise ValueError(f"The column {name!r} is empty. {column.remedy_for_empty()}")
    timeless = measured & times.isna()
    if 2 * timeless.sum() > measured.sum():
        raise ValueError(f"Most rows of {table} have no time. Give each row its time.")
    # A plate reader that is stopped early writes the time 0 for the readings that it did not take.
    after_the_last = np.arange(len(rows)) > np.flatnonzero(measured)[-1]
    untaken = after_the_last & (times == times.min())
    notes += blocks.skipped(column.lines[timeless], "without a time")
    notes += blocks.skipped(column.lines[untaken], "without readings")
    usable = times.notna() & ~untaken
    return rows[usable], times[usable]


def _groups(
    table: Table, by: list[int], rows: np.ndarray, notes: list[str]
) -> Iterator[tuple[dict[str, str], np.ndarray | slice]]:
    """Each combination of labels, in order of appearance, with its places in `rows`."""
    if not by:
        yield {}, slice(None)
        return
    frame = pd.DataFrame()
    for position in by:
        codes, labels = table.labels(position)
        notes += _twins_note(labels)
        spelled = np.array([label or "(empty)" for label in labels], object)
        frame[table.names[position]] = pd.Series(spelled[codes[rows]], dtype=object)
    codes = frame.groupby([*frame], sort=False).ngroup().to_numpy()
    for members in np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1]):
        yield frame.iloc[members[0]].to_dict(), members


def _twins_note(labels: list[str]) -> list[str]:
    """On two labels that differ only in letter case or a final point, as slips of typing do."""
    seen: dict[str, str] = {}
    for label in labels:
        if (first := seen.setdefault(key(label).rstrip("."), label)) != label:
            return [f"{first!r} and {label!r} are taken as different curves."]
    return []


def _pooling_note(found: TimeTable) -> str:
    table = found.table
    others = [i for i in range(len(table.names)) if i not in (found.time, *found.values)]
    labels = [table.names[i] for i in table.grouping(others)]
    hint = f" --by splits on {first_few(labels, 10)}." if labels else ""
    return f"Times repeat, and all rows are fitted as one curve.{hint}"


def _joined_and_named(pieces: list[Curve], wide: bool, notes: list[str]) -> list[Curve]:
    """Join the pieces of one curve. Tell other curves of one name apart by their tables."""
    namesakes: dict[tuple[str, ...], list[Curve]] = defaultdict(list)
    curves, places = [], []
    for piece in pieces:
        earlier = namesakes[(*piece.labels.values(), key(piece.value_name))]
        start = next((c for c in reversed(earlier) if _same_title(c.block, piece.block)), None)
        if start and _goes_on(start, piece):
            _extend(start, piece)
        else:
            earlier.append(piece)
            curves.append(piece)
            places.append(len(earlier))

    clashes = [same for same in namesakes.values() if len(same) > 1]
    titled = all(len({curve.block.title for curve in same} - {""}) == len(same) for same in clashes)
    several = wide or len({key(curve.value_name) for curve in curves}) > 1
    for curve, place in zip(curves, places, strict=True):
        parts = [*curve.labels.values(), curve.value_name if several else ""]
        if clashes:
            parts.insert(0, curve.block.title if titled else f"#{place}")
        curve.group = ", ".join(filter(None, parts)) or None
    if clashes:
        notes.append("Curves of the same name are kept apart, by their titles or by number.")
    return curves


def _same_title(first: Table, later: Table) -> bool:
    # Where data stand directly under the header, text among them is a remark and no title.
    remark = first.header_line == later.header_line == first.cells.lines[0, 0] - 1
    return remark or later.title in ("", first.title)


def _goes_on(curve: Curve, piece: Curve) -> bool:
    """Whether `piece` carries on in time from `curve`, as after a page break or a remark."""
    beyond = piece.times.min() > curve.times.max() or piece.times.max() < curve.times.min()
    same_unit = key(curve.time_name) == key(piece.time_name)
    return beyond and same_unit and curve.block.number != piece.block.number


def _extend(curve: Curve, piece: Curve) -> None:
    curve.times, curve.fault = curve.times.append(piece.times), curve.fault or piece.fault
    curve.values = np.append(curve.values, piece.values)
    if curve.sigma is not None and piece.sigma is not None:
        curve.sigma = np.append(curve.sigma, piece.sigma)
