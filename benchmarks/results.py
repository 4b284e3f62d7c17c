"""The file of figures that `python -m benchmarks` fills and `benchmarks.page` draws from."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import ROOT

RESULTS = ROOT / "docs" / "data" / "benchmarks.csv"


class Row(NamedTuple):
    """One case at one size. The figures from `peer` on are missing where it has none."""

    case: str
    size: int
    unit: str
    first_seconds: float
    warm_seconds: float
    peak_megabytes: float
    machine: str
    peer: str | None = None
    peer_seconds: float | None = None
    error: float | None = None
    peer_error: float | None = None

    @property
    def ratio(self) -> float:
        """How many times as long the peer takes as a warm call."""
        return self.peer_seconds / self.warm_seconds


def read(path: Path) -> list[Row]:
    def value(name: str, text: str) -> str | float | None:
        if not text:
            return None
        if name == "size":
            return int(text)
        return text if name in ("case", "unit", "machine", "peer") else float(text)

    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8") as file:
        return [Row(**{k: value(k, v) for k, v in row.items()}) for row in csv.DictReader(file)]


def write(path: Path, rows: Iterable[Row]) -> None:
    scratch = path.with_suffix(".tmp")  # so that an interrupt leaves the file whole
    with scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Row._fields)
        for row in rows:
            writer.writerow(f"{cell:.4g}" if isinstance(cell, float) else cell for cell in row)
    scratch.replace(path)


def replace(path: Path, case: str, rows: Iterable[Row]) -> None:
    """Put these rows in place of those that the file has for a case."""
    write(path, [*(row for row in read(path) if row.case != case), *rows])
