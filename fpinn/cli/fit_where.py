"""`--where`: the rows that meet a condition such as `strain=D`, `conc!=0,250` or `time<=24`."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fpinn.io.tables.notation import key, to_number
from fpinn.io.tables.table import Table
from fpinn.io.tables.times import read_time, read_times
from fpinn.text import first_few

_COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Condition:
    column: str
    relation: str
    wanted: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (parts := re.fullmatch(r"(.+?)(!=|<=|>=|==?|<|>)(.*)", text, re.DOTALL)):
            raise ValueError(f"--where takes a condition like strain=D or time<=20, not {text!r}.")
        return cls(*parts.groups())

    def rows(self, tables: Sequence[Table], date_format: str | None) -> list[np.ndarray]:
        """Which rows of each table meet the condition."""
        if self.relation in _COMPARE:
            return [self._compare(table, date_format) for table in tables]
        columns = [table.labels(table.find(self.column)) for table in tables]
        labels = [*dict.fromkeys(label for _, own in columns for label in own)]
        chosen = self._chosen(labels, tables[0].cells.decimal or ".")
        equal = (np.array([label in chosen for label in own])[codes] for codes, own in columns)
        return [~rows if self.relation == "!=" else rows for rows in equal]

    def _compare(self, table: Table, date_format: str | None) -> np.ndarray:
        found = read_times(table.cells[:, table.find(self.column)], date_format)
        limit = read_time(self.wanted, "A limit in --where")
        if found.dtype.kind == "M" and isinstance(limit, pd.Timestamp) and limit.tz is None:
            limit = limit.tz_localize(found.tz)
        try:
            return _COMPARE[self.relation](found, limit)
        except TypeError:
            raise ValueError(
                f"Write {self.wanted!r} as the cells of {self.column!r} are."
            ) from None

    def _chosen(self, labels: list[str], decimal: str) -> set[str]:
        """The labels that are wanted, in any letter case and any spelling of a number."""
        keys = np.array([*map(key, labels)], object)
        numbers = np.array([to_number(label, decimal) for label in labels])
        chosen: set[str] = set()
        for choice in [self.wanted] if key(self.wanted) in keys else self.wanted.split(","):
            alike = np.flatnonzero((keys == key(choice)) | (numbers == to_number(choice, ".")))
            if not alike.size:
                shown = first_few(labels, 20)
                raise ValueError(f"No row has {choice!r} as its {self.column}. There are {shown}.")
            chosen |= {labels[i] for i in alike}
        return chosen
