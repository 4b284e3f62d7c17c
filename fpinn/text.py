"""Text for a terminal, in which users' text stays text."""

from collections.abc import Sequence
from typing import Any


def printable(text: object) -> str:
    """`text` with its control characters spelled out, so that they cannot steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


def first_few(items: Sequence[object], most: int = 12) -> str:
    """A list for a message, cut short after `most` items."""
    return ", ".join(map(repr, items[:most])) + ", ..." * (len(items) > most)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Lines with aligned columns, never cut or wrapped."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def real_columns(names: list[str], columns: Any) -> tuple[list[str], Any]:
    """Named columns, with complex ones as their real parts and then their imaginary parts."""
    if columns.dtype.kind != "c":
        return names, columns
    parts = columns.__array_namespace__().concatenate([columns.real, columns.imag], axis=1)
    return [f"{part} {name}" for part in ("Re", "Im") for name in names], parts
