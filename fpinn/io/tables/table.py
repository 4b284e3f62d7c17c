"""One block of a sheet, as named columns."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fpinn.io.tables.cells import Cells
from fpinn.io.tables.notation import DATUM, GAP, WORD, bare, key, tidy
from fpinn.text import first_few


@dataclass(frozen=True)
class Table:
    """Rows of data under the names of their columns.

    Attributes:
        header: Each column's name in the file, or "".
        cells: The rows of data.
        number: The block's place in its sheet, counted from 1.
        title: The caption above the rows, or "".
        header_line: Where the header stands, if there is one.
        notes: Sentences on what was left out of the block.
    """

    header: list[str]
    cells: Cells
    number: int
    title: str
    header_line: int | None = None
    notes: tuple[str, ...] = ()

    @cached_property
    def names(self) -> list[str]:
        """The header, with its number for each column without a name."""
        return [name or str(position + 1) for position, name in enumerate(self.header)]

    @cached_property
    def data_columns(self) -> list[int]:
        """The columns that hold more numbers or times than words."""
        kinds = self.cells.kinds
        return np.flatnonzero((kinds == DATUM).sum(axis=0) > (kinds == WORD).sum(axis=0)).tolist()

    @cached_property
    def empty_columns(self) -> list[int]:
        return np.flatnonzero((self.cells.kinds == GAP).all(axis=0)).tolist()

    @property
    def is_grid(self) -> bool:
        """Whether there are more numbers than a list of settings has."""
        return len(self.data_columns) > 1 and len(self.cells.text) > 1

    def __str__(self) -> str:
        caption = self.title or ", ".join(filter(None, self.header[:4]))
        place = f"block {self.number}, lines {self.cells.lines.min()} to {self.cells.lines.max()}"
        return f"{place} ({caption[:60]!r})" if caption else place

    def find(self, name: str) -> int:
        """The position of a column, given by its name in any letter case or by its number."""
        for spelling in (tidy, key, bare):
            found = [i for i, own in enumerate(self.names) if spelling(own) == spelling(name)]
            if len(found) == 1:
                return found[0]
            if found:
                raise ValueError(
                    f"{self.cells.source} has {len(found)} columns named {name!r}. Give one by "
                    f"its number: {', '.join(str(i + 1) for i in found)}."
                )
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        raise ValueError(f"{self.cells.source} has no column {name!r}. {self.listing()}")

    def listing(self) -> str:
        return f"Its columns are {first_few([name[:60] for name in self.names], 30)}."

    def labels(self, position: int) -> tuple[np.ndarray, list[str]]:
        """Each row's index into the distinct labels of a column, and those in order of appearance.

        Labels that each stand once, as merged cells leave them, hold for the empty cells below.
        """
        text = self.cells.text[:, position]
        codes, spellings = pd.factorize(text)
        if text[0] and (written := text != "").sum() == len(spellings) - 1 > 1:
            codes, spellings = written.cumsum() - 1, text[written]
        merged, labels = pd.factorize(np.array([*map(tidy, spellings)], object))
        return merged[codes], list(labels)

    def grouping(self, among: Iterable[int], rows_each: int = 3) -> list[int]:
        """The columns whose labels part the rows into groups of at least that size on average."""
        most = len(self.cells.text) / rows_each
        return [i for i in among if 1 < len(self.labels(i)[1]) <= most]

    def refuse_shifted_rows(self) -> None:
        """A number beyond the end of the header shows that a row's cells have shifted."""
        if self.header_line is not None:
            width = self.cells.widths[self.header_line - 1]
            beyond = self.cells[:, width : width + 1]
            beyond.refuse(
                beyond.kinds == DATUM,
                f"stands beyond the header's {width} columns. Name every column, and put "
                "quotation marks around a cell that contains the separator.",
            )
