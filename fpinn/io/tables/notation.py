"""How numbers, dates, durations, gaps and names are spelled in a cell."""

import functools
import math
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

_GAPS = {"", "-", "--", "\u2013", "\u2014", ".", "?", "na", "n/a", "n.a.", "nan", "nat", "<na>"}
_GAPS |= {"nd", "n.d.", "null", "none", "missing", "#n/a", "#div/0!", "#value!", "#ref!", "#num!"}

_SPACERS = " '\u2019\u00a0\u202f\u2009"
_EXPONENT = r"(?:[eE][-+]?\d+)?"


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}{_SPACERS}]\d{{3}})+"
    whole = rf"(?:{grouped}|\d+)"
    return re.compile(rf"[-+\u2212]?(?:{whole}(?:[{decimal}]\d+)?|[{decimal}]\d+){_EXPONENT}")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_PLAIN = re.compile(r"(?:-?[0-9]++(?:\.[0-9]++)?+(?:[eE][-+]?[0-9]{1,2})?+\x00)*+")
_TO_PYTHON = {
    ".": str.maketrans("\u2212", "-", "," + _SPACERS),
    ",": str.maketrans("\u2212,", "-.", "." + _SPACERS),
}

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
# What may follow a date. With a separator in it, a row cut at a decimal comma would pass for one.
_TAIL = r"[^;|\t]*"

CLOCK = re.compile(r"(?:(\d+)(?: days?,? |\.))?(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?(?: ?([AP])M)?")
WITH_UNITS = re.compile(r"(?:\d+(?:\.\d+)? ?(?:h|min|s) ?)+")
# A full date shows which part is the year and which the day. A short one does not.
FULL_DATE = re.compile(
    rf"(?i)\d{{4}}(?:[-/.]\d\d?[-/.]\d\d?(?:[T ]{_TAIL})?|-\d\d)"
    r"|(?:[a-z]+, )?(?:\d\d?[a-z.]{0,2}[- /])?"
    rf"{_MONTH}[- /](?:\d\d?[a-z]{{0,2}},? )?\d{{4}}(?:,? {_TAIL})?"
)
SHORT_DATE = re.compile(
    rf"(?P<day>\d\d?([-/.])\d\d?\2(?:\d{{4}}|\d\d)|(?:\d\d?[- /])?{_MONTH}[- /]\d\d"
    rf"|{_MONTH} \d\d?, \d\d)(?:,? (?P<clock>\d+:{_TAIL}))?",
    re.IGNORECASE,
)

WELL = re.compile(r"[A-Pa-p]\d\d?")
TIME_NAMES = ["time", "t", "date", "datetime", "timestamp", "year", "years", "week", "weeks"]
TIME_NAMES += ["day", "days", "hour", "hours", "h", "minute", "minutes", "seconds", "age"]

GAP, WORD, DATUM = range(3)
_BATCH = 4096  # cells down a column that are tried as plain numbers at once


def tidy(text: str) -> str:
    """`text` with composed accents, plain spaces and nothing around it."""
    return " ".join(unicodedata.normalize("NFC", text.replace("\0", "")).split())


def key(text: str) -> str:
    """What two spellings of one name share, whatever their letter case and width."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def bare(name: str) -> str:
    """A column's name without letter case, a comment mark or a unit in brackets."""
    return re.sub(r"(?<=\S) ?[(\[].*[)\]]$", "", key(name).lstrip("#% "))


def first_word(name: str) -> str:
    return re.split(r"[\s_(\[/.:]", bare(name))[0]


def to_number(cell: str, decimal: str) -> float:
    """The number in a cell, correctly rounded, or NaN if it holds none."""
    if decimal == "." and cell and "_" not in cell:  # float() reads the label 1_2 as 12
        try:
            return float(cell)
        except ValueError:
            pass
    cell = cell.strip()
    if cell and _NUMBER[decimal].fullmatch(cell):
        return float(cell.translate(_TO_PYTHON[decimal]))
    return math.nan


def are_plain(cells: np.ndarray) -> bool:
    """Whether all cells are numbers such as -1.5 or 2e-3. This is far quicker than reading each."""
    return bool(_PLAIN.fullmatch("\0".join([*cells.tolist(), ""])))


def is_time(cell: str) -> bool:
    """Whether a cell looks like a date or a duration."""
    cell = cell.strip()
    return any(pattern.fullmatch(cell) for pattern in (FULL_DATE, CLOCK, SHORT_DATE, WITH_UNITS))


@functools.lru_cache(maxsize=1024)  # labels and times recur down a column
def kind(cell: str) -> int:
    """GAP, DATUM for a number with either decimal mark or a time, and else WORD."""
    if math.isfinite(to_number(cell, ".")) or is_time(cell) or math.isfinite(to_number(cell, ",")):
        return DATUM
    return GAP if cell.strip().lower() in _GAPS else WORD


def kinds(cells: np.ndarray) -> np.ndarray:
    """The `kind` of each cell of a grid."""
    found = np.full(cells.size, DATUM, np.int8)
    for start in range(0, cells.size, _BATCH):
        batch = cells.T.flat[start : start + _BATCH]
        if not are_plain(batch):
            found[start : start + _BATCH] = [*map(kind, batch)]
    return found.reshape(cells.shape, order="F")


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first number that can be read with one decimal mark only, if any."""
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark in ".," if math.isfinite(to_number(cell, mark))]
            if len(marks) == 1:
                return marks[0]
    return None
