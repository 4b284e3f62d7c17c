"""Tables, JSON, CSV and messages, in which users' text stays text."""

import io
import itertools
import json
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fpinn.text import aligned, printable

_FORMULA = r'[\s"]*[-=+@]'  # an apostrophe in front makes it text


@contextmanager
def checked_stdout() -> Iterator[None]:
    """Spell out what standard output cannot encode, and report it once if it cannot be written."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    finally:
        try:
            print(end="", flush=True)
        except OSError as error:
            # Python flushes again as it exits, and would complain a second time.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if not isinstance(error, BrokenPipeError):
                raise OSError(f"Cannot write the results: {error.strerror}.") from error


def tell(message: str) -> None:
    """Print a message to standard error."""
    print(printable(message), file=sys.stderr)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. Floats get six significant digits."""
    cells = [
        [f"{cell:.6g}" if isinstance(cell, float) else printable(cell) for cell in row]
        for row in (header, *rows)
    ]
    print(aligned(cells))


def print_json(value: Any) -> None:
    """Print strict JSON: arrays become lists, and NaN and infinities become null."""
    print(json.dumps(_jsonable(value), indent=2))


def _jsonable(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def check_outputs(*targets: Path | None, source: Path | None = None) -> None:
    """Refuse, before the work, files that cannot be written or that would replace the input."""
    from fpinn.io.storage import require_writable

    for target in filter(None, targets):
        require_writable(target)
        if source is not None and source.is_file() and target.exists() and target.samefile(source):
            raise ValueError(f"Cannot write {target}: it is the input. Name a new file.")


def check_pictures(*targets: Path | None) -> None:
    """Refuse, before the work, a format that cannot be drawn."""
    for target in filter(None, targets):
        from fpinn.plots import require_picture  # Matplotlib loads only for a picture

        require_picture(target)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file atomically."""
    from fpinn.io.storage import replacing

    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        for row in itertools.chain([header], rows):
            file.write(",".join(_csv_cell(cell, i == 0) for i, cell in enumerate(row)) + "\r\n")


def _csv_cell(cell: object, first: bool) -> str:
    """A cell that no spreadsheet runs as a formula, whichever separator it expects."""
    if not isinstance(cell, str):
        return "" if cell is None else str(cell)
    if not re.fullmatch(r"-[\d.]+", cell):
        cell = re.sub(rf"^(?={_FORMULA})", "'", cell)
    if not first:  # a reader that splits at semicolons heeds only a line's first quotation mark
        cell = re.sub(rf"(?<=[;\t\r\n])(?={_FORMULA})", "'", cell)
    return '"' + cell.replace('"', '""') + '"' if re.search(r'[,;"\t\r\n]', cell) else cell
