"""A sheet split into blocks: runs of rows with numbers, each under its own title and header."""

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fpinn.io.tables.cells import Cells
from fpinn.io.tables.notation import DATUM, GAP, WORD, bare, key, tidy
from fpinn.io.tables.table import Table
from fpinn.text import first_few

_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average|avg|median|sd|st\.? ?dev):?")


@dataclass
class _Block:
    """Where a block stands in its sheet."""

    heading: range  # the rows between the block above and the data
    header: int | None
    runs: list[range]
    lead: int  # the first column that holds data in most rows
    width: int


def split(sheet: Cells, expected: Collection[str]) -> list[Table]:
    """The blocks of a sheet. Of several rows above one, `expected` names pick out its header."""
    blocks: list[_Block] = []
    known = {*map(bare, expected)}
    for run in _runs(sheet):
        counts = (sheet.kinds[run.start : run.stop] == DATUM).sum(axis=0)
        common = np.flatnonzero(2 * counts >= counts.max())
        lead, last = common[[0, -1]]
        above = blocks[-1] if blocks else None
        fits = above is not None and last < above.width and _lines_up(sheet, above, run, lead)
        if above and not fits and above.header is None and sum(map(len, above.runs)) == 1:
            blocks.pop()  # a lone row above a table belongs to its heading
        # Settings, or a header with numbers in it, may stand directly on the data.
        start = next(i for i in run if sheet.kinds[i, lead] == DATUM or WORD not in sheet.kinds[i])
        heading = range(blocks[-1].runs[-1].stop if blocks else 0, start)
        header = _header(sheet, heading, known, common)
        if above and fits and above.header is not None and header is not None:
            # Amid rows that line up, text without one familiar name is a remark or a title.
            familiar = (known | {*map(bare, sheet.text[above.header])}) - {""}
            header = header if familiar & {*map(bare, sheet.text[header])} else None

        if header is not None:
            width = max(last, np.flatnonzero(sheet.text[header] != "")[-1]) + 1
            rows = range(max(header + 1, run.start), run.stop)
            blocks.append(_Block(heading, header, [rows], lead, width))
        elif not (above and fits):
            blocks.append(_Block(heading, None, [range(start, run.stop)], lead, last + 1))
        elif _starts_anew(sheet, above, run):
            blocks.append(replace(above, heading=range(heading.start, run.start), runs=[run]))
        else:
            above.runs.append(run)
    if not blocks:
        raise ValueError(f"{sheet.source} has no rows of numbers. Export the data again.")
    return [_as_table(sheet, block, number) for number, block in enumerate(blocks, 1)]


def _runs(sheet: Cells) -> list[range]:
    """The stretches of rows with data, between rows of text and empty rows."""
    steps = np.diff(sheet.lines[:, 0])
    spacing = 1 if (steps % 2).any() else 2  # some exports leave every other line empty
    spaced = steps > spacing
    has_data = (sheet.kinds == DATUM).any(axis=1)
    if sheet.text.shape[1] > 1:  # a lone number above a header, such as a wavelength, is a title
        lone = (sheet.kinds != GAP).sum(axis=1) == 1
        has_data[1:-1] &= ~(lone[1:-1] & spaced[:-1] & ~has_data[2:])
    in_run = has_data | (sheet.kinds == GAP).all(axis=1)
    edges = [0, *np.flatnonzero(spaced | (in_run[1:] != in_run[:-1])) + 1, len(in_run)]
    return [range(a, b) for a, b in itertools.pairwise(edges) if has_data[a:b].any()]


def _lines_up(sheet: Cells, above: _Block, run: range, lead: int) -> bool:
    """Whether a run's data begin in the same column as those above, labels aside."""
    rows = sheet[run.start : run.stop]
    labelled = len(run) > 1 and rows.text[0, 0] == rows.text[1, 0] != ""  # by words or numbers
    return lead == above.lead or labelled


def _header(sheet: Cells, heading: range, known: set[str], columns: np.ndarray) -> int | None:
    """The last row of a heading with the most known names, and then the most names."""

    def merit(row: int) -> tuple[int, int, int, int]:
        names = {*map(bare, sheet.text[row])} - {""}
        units = sum(name[0] in "([" for name in names)
        return len(names & known), len(names) - units, (sheet.kinds[row] == WORD).sum(), row

    def may_be_header(row: int) -> bool:
        kinds = sheet.kinds[row]
        if DATUM in kinds and 2 * (kinds[columns] != GAP).sum() <= len(columns):
            return False  # a setting, such as "Shaking, 5, s"
        alone = len(kinds) == 1 and heading.start == 0
        return WORD in kinds and (alone or any(sheet.text[row, 1:]))  # a title has one cell

    return max(filter(may_be_header, heading), key=merit, default=None)


def _starts_anew(sheet: Cells, above: _Block, run: range) -> bool:
    """Whether a run under the same header follows text, or begins as the block above does."""
    between = slice(above.runs[-1].stop, run.start)
    first, lead = above.runs[0].start, above.lead + 1
    opening = sheet.text[first : first + 2, :lead].tolist()
    repeats = opening == sheet.text[run[:2], :lead].tolist() and opening[0] != opening[-1]
    return repeats or WORD in sheet.kinds[between]


def _as_table(sheet: Cells, block: _Block, number: int) -> Table:
    rows = np.concatenate([np.arange(run.start, run.stop) for run in block.runs])
    cells = sheet[rows[0] : rows[-1] + 1] if len(block.runs) == 1 else sheet[rows]
    # A row at the foot is a total if such a word, used nowhere above, marks it.
    while len(cells.text) > 1 and any(
        _TOTAL.fullmatch(key(cell)) and cell not in cells.text[:-1, position]
        for position, cell in enumerate(cells.text[-1, :3])
    ):
        cells = cells[:-1]
    # The title is the nearest of the rows with the fewest cells.
    above = [row for row in reversed(block.heading) if row != block.header]
    captions = [[*sheet.text[row, sheet.kinds[row] != GAP]] for row in above]
    title = tidy(" ".join(min(captions, key=lambda cells: len(cells) or np.inf, default=[])))
    if block.header is None:
        return Table([""] * sheet.text.shape[1], cells, number, title)
    header = [*map(tidy, sheet.text[block.header])]
    if sheet.separator == " " and header[0] in ("#", "%"):
        header = [*header[1:], ""]
    return Table(header, cells, number, title, sheet.lines[block.header, 0])


def choose(tables: Sequence[Table], numbers: Sequence[int]) -> list[Table]:
    """The blocks that `--block` names, or else all."""
    if not all(1 <= number <= len(tables) for number in numbers):
        raise doubt(tables, "no block of that number")
    return [table for table in tables if not numbers or table.number in numbers]


def doubt(tables: Sequence[Table], cause: str) -> ValueError:
    """An error that lists blocks and asks which to read."""
    listed = "".join(f"\n  {table}" for table in tables[:30])
    return ValueError(f"{tables[0].cells.source} has {cause}. Choose with --block:{listed}")


def skipped(lines: np.ndarray, reason: str) -> list[str]:
    """A sentence that counts skipped rows and gives the first few lines, if there are any."""
    plural = "s" * (len(lines) > 1)
    shown = first_few(lines.tolist(), 5)
    sentence = f"Skipped {len(lines):,} row{plural} {reason} (line{plural} {shown})."
    return [sentence] if len(lines) else []


def account(sheet: Cells, tables: Sequence[Table], read: Collection[int]) -> list[str]:
    """Sentences on all of a sheet that is outside the blocks whose numbers are in `read`."""
    unread = [table for table in tables if table.number not in read and table.is_grid]
    named = [table for table in tables if table.number in read] + unread
    used = [np.append(t.cells.lines[:, 0], t.header_line or 0) for t in named]
    rest = sheet.lines[~np.isin(sheet.lines[:, 0], np.concatenate(used)), 0]
    above = rest < (named[0].header_line or named[0].cells.lines[0, 0])
    notes = skipped(rest[above], "above the table") + skipped(rest[~above], "outside the table")
    return notes + [f"Skipped {table}." for table in unread]
