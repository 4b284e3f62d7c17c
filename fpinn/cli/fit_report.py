"""How `fpinn fit` shows its results."""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any

from fpinn.cli.fit_curves import Outcome, Record
from fpinn.cli.output import print_table
from fpinn.inverse.derived import Derived
from fpinn.inverse.report import Concern
from fpinn.inverse.result import FitResult
from fpinn.text import printable

_NAMES_WIDTH = 60  # characters, so that a plate's wells do not flood the terminal


def remarks(outcomes: Sequence[Outcome]) -> list[str]:
    """Lines on the curves that failed, and on the points that were left out."""
    records = [outcome.record for outcome in outcomes]
    lines = [
        f"Not fitted: {', '.join(filter(None, [r.get('group'), r['model']]))}: {r['error']}"
        for r in records
        if "error" in r
    ]
    if dropped := {r.get("group"): r["dropped"] for r in records if r.get("dropped")}:
        curves = textwrap.shorten(
            ", ".join(filter(None, dropped)), _NAMES_WIDTH, placeholder=" ..."
        )
        where = f", in {curves}" if curves else ""
        lines.append(f"Left out {sum(dropped.values()):,} row(s) without a value{where}.")
    return lines


def show(outcomes: Sequence[Outcome]) -> None:
    """Print one curve's fits in full, or a row for each of many curves."""
    fits = [(outcome.record, outcome.result) for outcome in outcomes if outcome.result is not None]
    if not fits:
        return
    if "group" in fits[0][0]:
        _show_many(fits)
        if failed := len(outcomes) - len(fits):
            print(f"{failed} of the {len(outcomes)} fits could not be made.")
    else:
        print("\n\n".join("\n".join(map(printable, str(r).split("\n"))) for _, r in fits))
    records = [record for record, _ in fits]
    if "delta_aicc" in records[0] and "group" not in records[0]:
        print()
        ranking = ([r["model"], r["aicc"], r["delta_aicc"], r["rmse"]] for r in records)
        print_table(["model", "AICc", "above the best", "rmse"], ranking)
    records = by_curve(records)
    keys = [key for key in ("group", "model") if key in records[0]]
    if "growth" in records[0]:
        print()
        numbers = (
            [*(r[key] for key in keys), name, str(Derived(**number))]
            for r in records
            for name, number in r["growth"].items()
        )
        print_table([*keys, "quantity", "estimate"], numbers)
    if "forecast" in records[0]:
        print()
        rows = (
            [*(r[key] for key in keys), f["time"], f["value"]]
            + ["{:.4g} to {:.4g}".format(*f[band]) for band in ("confidence", "prediction")]
            for r in records
            for f in r["forecast"]
        )
        print_table([*keys, "time", "forecast", "95% confidence", "95% prediction"], rows)


def by_curve(records: Sequence[Record]) -> list[Record]:
    """The records, with a fit of several curves taken apart into one for each."""
    curves = [record for record in records if "groups" not in record]
    for record in reversed([record for record in records if "groups" in record]):
        common = {key: value for key, value in record.items() if key != "groups"}
        curves[:0] = [
            {"group": group} | common | _own_part(record, f"[{group}]") | extras
            for group, extras in record["groups"].items()
        ]
    return curves


def _own_part(record: Record, suffix: str) -> Record:
    own = {
        name: plain
        for name in record["estimates"]
        if "[" not in (plain := name.removesuffix(suffix))
    }
    tables, lists = ("estimates", "stderr", "intervals"), ("fixed", "at_bound", "undetermined")
    return {key: {own[name]: record[key][name] for name in own} for key in tables} | {
        key: [own[name] for name in record[key] if name in own] for key in lists
    }


def _show_many(fits: Sequence[tuple[Record, FitResult]]) -> None:
    first, result = fits[0]
    names = list(dict.fromkeys(name for record, _ in fits for name in record["estimates"]))
    compared = "delta_aicc" in first

    def estimate(record: Record, name: str) -> str:
        if name not in record["estimates"]:
            return ""
        marks = "?" * (name in record["undetermined"]) + "!" * (name in record["at_bound"])
        return f"{record['estimates'][name]:.4g}{marks}"

    def row(record: Record, result: FitResult) -> list[Any]:
        cells = [
            record["group"].replace("\n", " "),
            *[record["model"]] * compared,
            record["points"],
        ]
        cells += [*(estimate(record, name) for name in names), f"{record['rmse']:.4g}"]
        cells += [f"{record['delta_aicc']:.1f}"] if compared else []
        p = record["order_p_value"]
        interval = "{:.2f} to {:.2f}".format(*record["intervals"]["order"])
        interval = "" if "order" in record["fixed"] else interval
        return [*cells, interval, "" if math.isnan(p) else f"{p:.2g}", result.finding]

    print(
        f"{'Models' if compared else first['model']} fitted with {first['noise']} noise"
        f"{' that may be correlated' * first['correlated']}; the "
        f"memory starts at t0 = {result.clock.spell(result.t0)}; "
        f"rates are in {result.clock.unit or '(unit of time)'}^-order"
    )
    header = ["group", *["model"] * compared, "points", *names, "rmse", *["dAICc"] * compared]
    print_table([*header, "order, 95%", "p", "order is"], (row(*pair) for pair in fits))
    if any(record["undetermined"] or record["at_bound"] for record, _ in fits):
        print("? not determined by the data, ! at a bound")
    findings = Counter(result.finding for _, result in fits)
    counts = ", ".join(f"{finding} in {count}" for finding, count in findings.most_common())
    print(f"Of {len(fits)} fits, the order is {counts}.")
    for rival, count in Counter(result.rival for _, result in fits if result.rival).most_common():
        print(f"In {count} of them, order 1 with {rival} fits as well.")
    notes = (note for record, _ in fits for note in record["notes"])
    for note, count in Counter(n for n in notes if n.concern is not Concern.DROPPED).items():
        print(printable(f"In {count} of them: {note}"))


def flattened(records: Sequence[Record]) -> tuple[list[str], list[list[Any]]]:
    """A header and one row of plain cells for each record, with its `--by` labels first."""
    rows, records = [], by_curve(records)
    for record in records:
        row: Record = {key: record[key] for key in ("group", "model") if key in record}
        for name, value in (record["estimates"] or {}).items():
            low, high = record["intervals"][name]
            row |= {name: value, f"{name}_stderr": record["stderr"][name]}
            row |= {f"{name}_lower": low, f"{name}_upper": high}
        for key, value in record.items():
            if key not in ("estimates", "stderr", "intervals", "forecast", "growth", "labels"):
                row[key] = " ".join(value) if isinstance(value, list) else value
        for name, number in record.get("growth", {}).items():
            low, high = number["interval"]
            if name not in row:  # a model's own lag is there already
                row |= {name: number["estimate"], f"{name}_lower": low, f"{name}_upper": high}
        for forecast in record.get("forecast", ()):
            key, (low, high) = f"forecast_{forecast['time']}", forecast["prediction"]
            row |= {key: forecast["value"], f"{key}_lower": low, f"{key}_upper": high}
        rows.append(row)
    fullest_first = sorted(rows, key=len, reverse=True)
    results = list(dict.fromkeys(key for row in fullest_first for key in row))
    by = [f"by_{name}" if name in results else name for name in records[0].get("labels", {})]
    return [*by, *results], [
        [*record.get("labels", {}).values(), *(row.get(key, "") for key in results)]
        for record, row in zip(records, rows, strict=True)
    ]
