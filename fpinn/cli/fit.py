"""`fpinn fit`: fit growth models to the curves in a table."""

import re
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fpinn.cli.kernel_option import KernelOption, parse_kernel
from fpinn.cli.output import check_outputs, print_json, tell, write_csv

MODELS = "exponential, logistic, gompertz, richards, baranyi or harvesting"


class Noise(StrEnum):
    AUTO = "auto"
    ADDITIVE = "additive"
    MULTIPLICATIVE = "multiplicative"
    COUNTS = "counts"


class Axes(StrEnum):
    X = "x"
    Y = "y"
    XY = "xy"


def _text(help: str, metavar: str) -> Any:
    return Option(help=help, metavar=metavar, show_default=False)


def fit(
    file: Annotated[Path, Argument(help="A CSV or text file, or a workbook.")],
    model: Annotated[
        list[str] | None,
        _text(f"{MODELS}. Several are ranked by AICc. [default: logistic]", "NAME"),
    ] = None,
    time: Annotated[str | None, _text("The column of times or dates.", "COLUMN")] = None,
    value: Annotated[list[str] | None, _text("The column(s) to fit.", "COLUMN")] = None,
    by: Annotated[list[str] | None, _text("Fit a curve for each label here.", "COLUMN")] = None,
    shared: Annotated[
        list[str] | None, _text("Fit all curves together, with this in common: order.", "NAME")
    ] = None,
    where: Annotated[
        list[str] | None, _text("Keep the rows with strain=D, dose!=0, time<=20, ...", "CONDITION")
    ] = None,
    wide: Annotated[bool, Option("--wide", help="Each column of numbers is a curve.")] = False,
    transpose: Annotated[bool, Option("--transpose", help="Times run along a row.")] = False,
    fix: Annotated[list[str] | None, _text("Hold a parameter: order=1.", "NAME=VALUE")] = None,
    bound: Annotated[list[str] | None, _text("Limit one: rate=0:5.", "NAME=LOW:HIGH")] = None,
    start: Annotated[list[str] | None, _text("A start value to try.", "NAME=VALUE")] = None,
    t0: Annotated[
        str | None,
        _text("Where the memory starts: 0 for elapsed times, else the earliest in the table.", "T"),
    ] = None,
    kernel: KernelOption = None,
    background: Annotated[
        str | None, _text("A constant under the curve: a number, or 'fit'.", "VALUE")
    ] = None,
    blank: Annotated[list[str] | None, _text("Take it from these curves: A1,H12.", "NAME")] = None,
    noise: Annotated[
        Noise, Option(case_sensitive=False, help="auto allows for correlation; additive does not.")
    ] = Noise.AUTO,
    drift: Annotated[
        float | None, _text("The largest unseen drift to allow for. [default: 0.1]", "SHARE")
    ] = None,
    sigma: Annotated[str | None, _text("A column of standard deviations.", "COLUMN")] = None,
    forecast: Annotated[
        list[str] | None, _text("Predict at these times, as in 25.5,40.", "T")
    ] = None,
    growth: Annotated[bool, Option("--growth", help="Add lag, top rates, half time.")] = False,
    plot: Annotated[Path | None, _text("Draw data, fit, bands and residuals.", "FILE")] = None,
    log: Annotated[Axes | None, Option(case_sensitive=False, help="Logarithmic axes.")] = None,
    out: Annotated[Path | None, _text("Write the results as .csv or .json.", "FILE")] = None,
    json: Annotated[bool, Option("--json", help="Print JSON in place of the table.")] = False,
    sheet: Annotated[str | None, _text("The sheet of a workbook.", "NAME")] = None,
    block: Annotated[list[int] | None, _text("Read only this table of it.", "NUMBER")] = None,
    encoding: Annotated[str | None, _text("The encoding of a text file.", "NAME")] = None,
    decimal: Annotated[str | None, _text("The decimal mark, where in doubt.", "MARK")] = None,
    date_format: Annotated[str | None, _text("Such as %d/%m/%Y.", "FORMAT")] = None,
    midnight: Annotated[
        bool | None, Option(help="Whether a new day begins where a clock time goes back.")
    ] = None,
) -> None:
    """Fit growth models to measurements, and test whether the order is below 1."""
    names = list(dict.fromkeys(name.lower() for name in _items(model or ["logistic"])))
    options: dict[str, Any] = {
        "fixed": _settings("--fix", fix, "order=1", float),
        "bounds": _settings("--bound", bound, "rate=0:5", _range),
        "start": _settings("--start", start, "rate=0.5", float),
        "noise": noise.value,
        "drift": drift,
        "background": _background(background),
    }
    if blank and background is not None:
        raise ValueError("--blank gives the background. Leave out --background.")
    if out is not None and out.suffix.lower() not in (".csv", ".json"):
        raise ValueError(f"--out must name a .csv or a .json file, not {out}.")
    if plot is not None and plot.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".eps"):
        raise ValueError(f"Cannot draw {plot}. Give a .png, .svg, .pdf, .jpg or .eps file.")
    check_outputs(out, plot, source=file)

    from fpinn import models
    from fpinn.cli.fit_columns import Request
    from fpinn.cli.fit_curves import Plan, fit_curves, without_blanks
    from fpinn.cli.fit_report import flattened, remarks, show
    from fpinn.cli.fit_tables import find_curves
    from fpinn.cli.fit_where import Condition
    from fpinn.io.storage import replacing
    from fpinn.io.tables.files import read_cells

    if unknown := [name for name in names if name not in models.BY_NAME]:
        raise ValueError(f"There is no model {unknown[0]!r}. Choose {MODELS}.")
    request = Request(
        time=time,
        values=value or (),
        by=by or (),
        where=[Condition.parse(text) for text in where or ()],
        sigma=sigma,
        wide=wide,
        transpose=transpose,
        blocks=block or (),
        date_format=date_format,
        midnight=midnight,
    )
    cells, notes = read_cells(file, sheet, encoding, decimal)
    for note in notes:
        tell(note)
    curves, notes = find_curves(cells, request)
    del cells
    for note in notes:
        tell(note)

    ahead = _forecast_times(forecast or [])
    if blank:
        curves, options["background"] = without_blanks(curves, blank)
        tell(f"The background is {options['background']:.6g}, the mean of the blanks.")
    common = [name.lower() for name in _items(shared or [])]
    plan = Plan(names, options, parse_kernel(kernel) if kernel else None, common, ahead, growth)
    outcomes = fit_curves(curves, plan, t0)
    records = [outcome.record for outcome in outcomes]
    document = records if len(records) > 1 or "group" in records[0] else records[0]
    if json:
        print_json(document)
    else:
        show(outcomes)
    for line in remarks(outcomes):
        tell(line)
    if out is not None and out.suffix.lower() == ".json":
        with replacing(out) as scratch, scratch.open("w") as stream, redirect_stdout(stream):
            print_json(document)
    elif out is not None:
        write_csv(out, *flattened(records))

    fits = [
        (group or outcome.record.get("group", ""), outcome.result, group)
        for outcome in outcomes
        if outcome.result is not None
        for group in outcome.result.groups or [None]  # type: ignore[list-item]
    ]
    if not fits:
        raise ValueError("Nothing could be fitted, for the reasons above.")
    if plot is not None:
        from fpinn.plots.fit import MAX_PANELS, plot_fits

        if len(fits) > MAX_PANELS:
            tell(f"The plot shows the first {MAX_PANELS} of {len(fits)} fits.")
        until = max(ahead, key=lambda time: float(fits[0][1].clock.read(time)), default=None)
        alone, axes = len(fits) == 1, log.value if log else ""
        panels = [
            result.panel(name, until, with_t0=alone, group=group, log=axes)
            for name, result, group in fits[:MAX_PANELS]
        ]
        measured = {curve.value_name for curve in curves}
        labels = curves[0].time_name, measured.pop() if len(measured) == 1 else "value"
        plot_fits(panels, plot, labels, axes)


def _items(values: list[str]) -> list[str]:
    return [item.strip() for value in values for item in value.split(",")]


def _forecast_times(values: list[str]) -> list[Any]:
    from fpinn.io.tables.times import read_time

    for value in values:
        if (pair := re.fullmatch(r"(\d+),(\d+)", value)) and int(pair[2]) < int(pair[1]):
            raise ValueError(
                f"--forecast {value} may be one time or two. Write {value.replace(',', '.')} for "
                "one, or list two in rising order."
            )
    return [read_time(text, "--forecast") for text in _items(values)]


def _background(text: str | None) -> float | bool | None:
    try:
        return None if text is None else True if text.lower() == "fit" else float(text)
    except ValueError:
        raise ValueError(
            f"--background takes a number or 'fit', as in 0.04, not {text!r}."
        ) from None


def _range(text: str) -> tuple[float | None, float | None]:
    low, high = (float(end) if end.strip() else None for end in text.split(":"))
    return low, high


def _settings(option: str, given: list[str] | None, example: str, read: Any) -> dict[str, Any]:
    settings = {}
    for item in _items(given or []):
        name, _, text = item.partition("=")
        try:
            settings[name.strip().lower()] = read(text)
        except ValueError:
            raise ValueError(f"{option} takes the form {example}, not {item!r}.") from None
    return settings
