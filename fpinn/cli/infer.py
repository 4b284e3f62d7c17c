"""`fpinn infer`: mu and nu of the Wu-Baleanu trajectories in a table."""

from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fpinn.cli.cluster import Slurm, join_cluster
from fpinn.cli.output import check_outputs, check_pictures, print_json, print_table, tell, write_csv

if TYPE_CHECKING:
    from fpinn.wu_baleanu import Inference


class Layout(StrEnum):
    auto = "auto"
    rows = "rows"
    columns = "columns"


def infer(
    file: Annotated[Path, Argument(help="A CSV or text file, or a workbook.")],
    layout: Annotated[Layout, Option(help="Which way the trajectories run.")] = Layout.auto,
    value: Annotated[
        list[str] | None, Option(help="Use only these columns.", metavar="COLUMN")
    ] = None,
    by: Annotated[
        str | None, Option(help="Each label here has a trajectory.", metavar="COLUMN")
    ] = None,
    first_index: Annotated[
        int, Option(min=0, max=1, help="1 if the records start at u(1), not u(0).")
    ] = 0,
    plot: Annotated[Path | None, Option(help="Draw the data over the fitted map.")] = None,
    out: Annotated[Path | None, Option(help="Write the results as CSV.")] = None,
    json: Annotated[bool, Option("--json", help="Print JSON in place of the table.")] = False,
    sheet: Annotated[str | None, Option(help="The sheet of a workbook.")] = None,
    block: Annotated[
        list[int] | None, Option(help="Read only this table of the sheet.", metavar="NUMBER")
    ] = None,
    encoding: Annotated[str | None, Option(help="The encoding of a text file.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark, where in doubt.")] = None,
    slurm: Slurm = False,
) -> None:
    """Infer mu and nu from Wu-Baleanu trajectories, with 95% intervals."""
    check_outputs(out, plot, source=file)
    check_pictures(plot)
    if by and layout == Layout.rows:
        raise ValueError("--by splits columns, so it cannot go with --layout rows.")
    writes = join_cluster(slurm)

    from fpinn import wu_baleanu
    from fpinn.cli.infer_layout import Request, read_trajectories
    from fpinn.io.tables.files import read_cells

    cells, notes = read_cells(file, sheet, encoding, decimal)
    request = Request(Layout.columns if by else layout, value or (), by, first_index, block or ())
    reading = read_trajectories(cells, request)
    found = wu_baleanu.infer(reading.trajectories, first_index)
    if not writes:
        return
    for note in notes + reading.notes:
        tell(note)
    _report(found, reading.names, out, json)
    if plot is not None:
        found.plot(plot, reading.names)


def _report(found: "Inference", names: list[str], out: Path | None, json: bool) -> None:
    header = ["trajectory", "length", "mu", "mu_low", "mu_high", "nu", "nu_low", "nu_high", "noise"]
    lengths = [len(values) for values in found.observed]
    numbers = [found.mu, *found.mu_interval.T, found.nu, *found.nu_interval.T, found.noise]
    verdicts = [
        "not identifiable" if not identifiable else "ok" if explained else "not explained"
        for identifiable, explained in zip(found.identifiable, found.explained, strict=True)
    ]
    rows = list(zip(names, lengths, *(part.tolist() for part in numbers), verdicts, strict=True))
    if out is not None:
        write_csv(out, [*header, "verdict"], rows)
    if json:
        keys = ["mu", "nu", "u0", "noise", "mu_interval", "nu_interval"]
        keys += ["identifiable", "explained", "flaw"]
        print_json(
            [
                {"name": name, "length": length} | {key: getattr(found, key)[i] for key in keys}
                for i, (name, length) in enumerate(zip(names, lengths, strict=True))
            ]
        )
    else:
        print_table([*header, "verdict"], rows)
    if doubtful := verdicts.count("not explained"):
        flaws = Counter(found.flaw[found.identifiable & ~found.explained].tolist())
        listed = ", ".join(f"{flaw} ({count:,})" for flaw, count in flaws.most_common())
        tell(
            f"The map does not explain {doubtful:,} of {len(names):,}: do not trust those "
            f"estimates. Likeliest reasons: {listed}. Check --layout, and --first-index if the "
            "records lack u(0)."
        )
