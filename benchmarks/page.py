"""Draw the plots and fill the tables of docs/benchmarks.md from the last `python -m benchmarks`.

    python -m benchmarks.page

What stands between `<!-- NAME -->` and `<!-- end -->`, there or in the README, is replaced by the
block of that name in `BLOCKS`.
"""

import re
from collections.abc import Iterable, Sequence

from benchmarks import figures, results
from benchmarks.figures import LEAST_RATIO, SCRIPT, Cases
from benchmarks.results import Row
from benchmarks.timing import ROOT, duration

PAGES = ROOT / "docs" / "benchmarks.md", ROOT / "README.md"
PLOTS = {
    "work-precision.png": figures.work_precision,
    "benchmark-peers.png": figures.beside_peers,
    "benchmark-cases.png": figures.every_case,
}
# Each job, with its case and size. These are the smallest, whose first call compiles everything.
COMMON_JOBS = {
    "a neuron that fires, over 10 time units": ("solve, Neural", 10),
    "three doses of a drug": ("solve, impulses", 3),
    "a network of 30 cities": ("solve, a sparse network", 30),
    "the gradient of a solve": ("solve, its gradient", 3),
    "`PINN`, to six digits": ("solve, PINN", 1),
    "a PDE on a line": ("Spectral, on a line", 2),
    "a fit of 30 points, with intervals and verdict": ("fit, with intervals and verdict", 30),
    "the parameters of a noisy map": ("maps.infer", 1),
}
HEADLINES = {
    "exponential growth to 1e-8": ("solve, exponential growth", 8),
    "logistic growth to 1e-8": ("solve, logistic growth", 8),
    "1,000 parameter sets to 1e-4": ("sweep to 1e-4", 1000),
    "a fit of four parameters to 1e-3": ("fit", 30),
    "Fisher-KPP on a line to 1e-5": ("Spectral, Fisher-KPP", 5),
    "Mittag-Leffler at 100,000 points to 1e-10": ("mittag_leffler, real", 100_000),
}
MOST_GROWTH = 1.5  # of the time for each unit of work; runs differ by less


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def factor(ratio: float) -> str:
    return f"{float(f'{ratio:.2g}'):,g}x"


def memory(row: Row) -> str:
    return f"{row.peak_megabytes / 1000:.2f} GB"


def job(row: Row) -> str:
    return f"{row.case}: {row.size:,} {row.unit}"


def chosen(cases: Cases, jobs: dict[str, tuple[str, int]]) -> dict[str, Row]:
    """The row of each job that has been measured."""
    rows = {(row.case, row.size): row for rows in cases.values() for row in rows}
    return {name: rows[key] for name, key in jobs.items() if key in rows}


def machine(cases: Cases) -> str:
    machines = dict.fromkeys(row.machine for rows in cases.values() for row in rows)
    return f"Measured in float64 on: {'; '.join(machines)}."


def common_jobs(cases: Cases) -> str:
    rows = [
        [name, duration(row.first_seconds), duration(row.warm_seconds), memory(row)]
        for name, row in chosen(cases, COMMON_JOBS).items()
    ]
    return table(["job", "first call", "warm", "peak memory"], rows)


def headlines(cases: Cases) -> str:
    rows = [
        [name, duration(row.warm_seconds), f"{factor(row.ratio)} {row.peer}"]
        for name, row in chosen(cases, HEADLINES).items()
        if row.peer
    ]
    return table(["job", "warm time", "against a Python peer at that accuracy"], rows)


def scripts(cases: Cases) -> str:
    rows = []
    for name, (row, *_) in cases.items():
        if name.startswith(SCRIPT):
            times = map(duration, (row.first_seconds, row.warm_seconds))
            peer = f"{duration(row.peer_seconds)} ({row.peer})" if row.peer else ""
            rows.append([name.removeprefix(SCRIPT), *times, peer])
    return table(["script", "a run", "a second run, with the cache on", "the peer's script"], rows)


def with_peers(cases: Cases) -> list[Row]:
    rows = [row for name, rows in cases.items() for row in rows if not name.startswith(SCRIPT)]
    return [row for row in rows if row.peer]


def equal_accuracy(cases: Cases) -> str:
    """Each case whose errors are measured, at the last size that its peer got."""
    last = {row.case: row for row in with_peers(cases) if row.peer_error is not None}
    rows = [
        [
            job(row),
            *(duration(row.warm_seconds), f"{row.error:.0e}"),
            *(row.peer, duration(row.peer_seconds), f"{row.peer_error:.0e}"),
        ]
        for row in last.values()
    ]
    return table(["job", "warm", "error", "peer", "its time", "its error"], rows)


def close_races(cases: Cases) -> str:
    rows = [row for row in with_peers(cases) if row.ratio < LEAST_RATIO]
    cells = [[job(row), row.peer, factor(row.ratio)] for row in rows]
    return table(["job", "peer", "its time over fpinn's"], cells) if rows else "There are none."


def steep_growth(cases: Cases) -> str:
    cells = []
    for name, rows in cases.items():
        if len(rows) < 2 or rows[0].unit == "digits":
            continue
        large, largest = rows[-2:]
        time, peak = largest.warm_seconds / large.warm_seconds, largest.peak_megabytes
        if max(time, peak / large.peak_megabytes) > MOST_GROWTH * largest.size / large.size:
            sizes = f"{name}: {large.size:,} to {largest.size:,} {large.unit}"
            cells.append([sizes, factor(time), factor(peak / large.peak_megabytes)])
    return table(["job", "time", "memory"], cells) if cells else "There are none."


BLOCKS = {
    "machine": machine,
    "common jobs": common_jobs,
    "headlines": headlines,
    "scripts": scripts,
    "equal accuracy": equal_accuracy,
    "close races": close_races,
    "steep growth": steep_growth,
}


def main() -> None:
    cases: Cases = {}
    for row in results.read(results.RESULTS):
        cases.setdefault(row.case, []).append(row)
    for name, draw in PLOTS.items():
        draw(cases, ROOT / "docs" / "images" / name)
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for name, block in BLOCKS.items():
            filled = f"<!-- {name} -->\n\n{block(cases)}\n\n<!-- end -->"
            text = re.sub(f"<!-- {name} -->.*?<!-- end -->", filled, text, flags=re.DOTALL)
        page.write_text(text, encoding="utf-8")
    jobs = COMMON_JOBS | HEADLINES
    for name in sorted(jobs.keys() - chosen(cases, jobs).keys()):
        print(f"Left out {name!r}, which is not measured.")


if __name__ == "__main__":
    main()
