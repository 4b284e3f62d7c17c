"""The targets of `fpinn.fit`: `python -m benchmarks.fit [PART ...] [--data FOLDER]`.

The parts `references`, `studies`, `optimum` and `plate` need a folder with the public data sets
that docs/fitting.md names. The others make their own data.
"""

import argparse
import contextlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import fpinn
from benchmarks import peer_fit, timing
from fpinn.models import logistic

NAMES = ("order", "rate", "capacity", "u0")
PLAIN = {"noise": "additive"}
Row = tuple[str, str, str, bool]  # what, measured, target, whether it is met


def growth_curve(
    t: np.ndarray, order: float, rate: float, capacity: float, u0: float
) -> np.ndarray:
    problem = logistic(order, rate, capacity, u0, t_span=float(t.max()))
    return np.asarray(fpinn.solve(problem, fpinn.Collocation())(t))


def references(data: Path) -> Iterator[Row]:
    """Least-squares fits found with other solvers, to four digits."""
    census = pd.read_csv(data / "uspop.csv")
    gause = pd.read_csv(data / "gause_paramecium.csv")
    gause = gause[(gause.Species == "Paramecium aurelia") & (gause.Treatment == "Monoculture")]
    plate = pd.read_csv(data / "bactgrowth.txt", sep="\t").query("strain == 'D' and conc == 0")
    cases = [
        ("census", census.time, census.value, (1, 0.024628, 315.545, 6.1352)),
        ("Paramecium", gause.Time, gause.Individuals, (1, 0.762828, 543.521, 2.4798)),
        ("strain D", plate.time, plate.value, (1, 0.203801, 0.099003, 0.017081)),
        ("strain D, order fitted", plate.time, plate.value, (0.54306, 0.49354, 0.130468, 0.009017)),
    ]
    for name, t, y, expected in cases:
        result = fpinn.fit(logistic, t, y, fixed={"order": 1} if expected[0] == 1 else {})
        gap = np.abs(np.array([result.estimates[n] for n in NAMES]) / expected - 1).max()
        yield f"reference fit, {name}", f"{gap:.1e}", "1e-4", gap <= 1e-4


def maxwell(order_a=0.6, order_b=0.2, modulus=1e5, time=70.0):
    """The fractional Maxwell model's relaxation, with the modulus and time ten times off."""
    gap = order_a - order_b
    return lambda t: (
        modulus
        * (t / time) ** -order_b
        * fpinn.mittag_leffler(-((t / time) ** gap), gap, 1 - order_b)
    )


def studies(data: Path) -> Iterator[Row]:
    """A formula, two drugs with a shared order, and the verdicts on pairs of replicates."""
    t, y = pd.read_csv(data / "fish_muscle.txt", sep="\t").to_numpy().T
    result = fpinn.fit(maxwell, t, y, noise="multiplicative")
    gap = np.abs(result.values / [0.67508, 0.11016, 10773, 673.0] - 1).max()
    yield "fractional Maxwell model of fish muscle", f"{gap:.1e}", "2e-4", gap <= 2e-4

    diazepam = pd.read_csv(data / "diazepam.csv", na_values=" ").query("EVID == 0")
    indometh = pd.read_csv(data / "indometh.csv")
    drugs = {
        "diazepam": diazepam[["C ID", "TIME", "DV"]],
        "indometacin": indometh[["Subject", "time", "conc"]],
    }
    for name, table in drugs.items():
        subject, t, y = (column for _, column in table.items())
        model, options = fpinn.models.exponential, {"groups": subject, "shared": ["order"]}
        result = fpinn.fit(model, t, y, noise="multiplicative", **options)
        order = "{:.3f}, {:.3f} to {:.3f}".format(result.values[0], *result.interval("order"))
        yield f"shared order of {name}", order, "", result.converged

    plate = pd.read_csv(data / "bactgrowth.txt", sep="\t")
    claims = plate.groupby(["strain", "conc", "replicate"])[["time", "value"]].apply(
        lambda rows: fpinn.fit(logistic, rows.time, rows.value).supports_memory
    )
    pairs = claims.groupby(["strain", "conc"]).sum()
    measured = f"in one {sum(pairs == 1)}, in both {sum(pairs == 2)}, of {len(pairs)}"
    yield "pairs of replicates with memory", measured, "in one 0", not any(pairs == 1)


def real_curves(data: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    plate = pd.read_csv(data / "bactgrowth.txt", sep="\t")
    for _, rows in plate.groupby(["strain", "replicate", "conc"]):
        yield rows.time.to_numpy(float), rows.value.to_numpy()
    for _, rows in pd.read_csv(data / "LM2-4LUC.txt", sep="\t").groupby("%ID"):
        yield rows.Time.to_numpy(), rows.Observation.to_numpy()


def best_of_random_starts(t: np.ndarray, y: np.ndarray, random: np.random.Generator) -> float:
    """The least rmse of 50 searches whose starts owe nothing to the fit's own."""
    best = np.inf
    for _ in range(50):
        order = random.uniform(0.05, 1)
        speed, capacity, u0 = np.exp(random.uniform(*np.log([[0.5, 0.5, 1e-4], [20, 30, 1]])))
        values = order, (speed / t.max()) ** order, capacity * y.max(), u0 * y.max()
        start = dict(zip(NAMES, values, strict=True))
        with contextlib.suppress(fpinn.SolveError):
            best = min(best, fpinn.fit(logistic, t, y, t0=0, start=start, starts=1).rmse)
    return best


def optimum(data: Path) -> Iterator[Row]:
    random = np.random.default_rng(0)
    excess = np.array([
        (fpinn.fit(logistic, t, y, t0=0).rmse / best_of_random_starts(t, y, random)) ** 2 - 1
        for t, y in real_curves(data)
    ])  # fmt: skip
    close = int((excess <= 1e-3).sum())
    measured = f"{close} of {len(excess)}, worst {excess.max():.1e}"
    yield "within 0.1% of 50 random starts", measured, "98%", close >= 0.98 * len(excess)


def coverage(data: Path | None, sets: int = 500) -> Iterator[Row]:
    """Logistic curves of 40 points, with noise of 2% of the capacity."""
    random, t = np.random.default_rng(1), np.linspace(0, 20, 40)
    covered, rejected = np.zeros(5), 0
    for _ in range(sets):
        truth = random.uniform([0.55, 0.5, 50, 3], [0.9, 0.8, 150, 8])
        curve = growth_curve(np.r_[t, 25], *truth)
        result = fpinn.fit(logistic, t, random.normal(curve[:-1], 0.02 * truth[2]), **PLAIN)
        ends = np.array([*map(result.interval, NAMES), result.band(25, prediction=True)])
        values = np.r_[truth, random.normal(curve[-1], 0.02 * truth[2])]
        covered += (ends[:, 0] <= values) & (values <= ends[:, 1])
        classical = random.normal(growth_curve(t, 1, *truth[1:]), 0.02 * truth[2])
        rejected += fpinn.fit(logistic, t, classical, **PLAIN).order_test() < 0.05
    for name, share in zip([*NAMES, "a forecast"], covered / sets, strict=True):
        yield f"95% interval covers {name}", f"{share:.1%}", "92 to 98%", 0.92 <= share <= 0.98
    yield "order 1 wrongly rejected", f"{rejected / sets:.1%}", "7%", rejected <= 0.07 * sets


def speed(data: Path | None) -> Iterator[Row]:
    """The peer gets the fewest steps that bring its estimates within 1e-3 or 1e-4 of the answer."""
    t = np.linspace(0, 30, 31)
    y = np.random.default_rng(2).normal(growth_curve(t, 0.7, 0.45, 0.12, 0.009), 0.002)
    jax.clear_caches()
    yield "first fit", f"{timing.seconds(lambda: fpinn.fit(logistic, t, y).rmse):.1f} s", "", True
    ours = timing.warm_seconds(lambda: fpinn.fit(logistic, t, y).rmse)
    full = timing.warm_seconds(lambda: fpinn.fit(logistic, t, y).to_dict()["rmse"])
    verdict = timing.warm_seconds(lambda: fpinn.fit(logistic, t, y).supports_memory)
    yield "warm fit", f"{ours * 1e3:.1f} ms", "", True
    yield "warm fit with its verdict", f"{verdict * 1e3:.0f} ms", "100 ms", verdict <= 0.1
    yield "warm fit with all intervals and the test", f"{full * 1e3:.0f} ms", "", True
    answer = np.array([fpinn.fit(logistic, t, y).estimates[name] for name in NAMES])
    steps = 25
    for accuracy in (1e-3, 1e-4):
        while np.abs(peer_fit.fit_logistic(t, y, steps) / answer - 1).max() > accuracy:
            steps = round(1.41 * steps)
        peer = timing.seconds(lambda steps=steps: peer_fit.fit_logistic(t, y, steps))
        what = f"pycaputo and scipy to {accuracy:.0e} ({steps} steps)"
        yield what, f"{peer:.2f} s, {peer / ours:.0f}x", "20x", peer >= 20 * ours


def groups(data: Path | None) -> Iterator[Row]:
    """Wells that share an order, with the verdict."""
    random, t = np.random.default_rng(4), np.linspace(0, 30, 31)
    truths = random.uniform([0.4, 0.1, 0.006], [0.5, 0.14, 0.012], (96, 3))
    y = random.normal([growth_curve(t, 0.7, *truth) for truth in truths], 0.002)

    def together(count: int) -> bool:
        options = {"groups": np.arange(count).repeat(len(t)), "shared": ["order"]}
        return fpinn.fit(logistic, np.tile(t, count), y[:count].ravel(), **options).supports_memory

    together(2)
    for count in (24, 96):
        took = timing.seconds(lambda count=count: together(count))
        yield f"{count} groups that share an order", f"{took:.1f} s", "20 s", took <= 20


def command(file: Path, *options: str, cache: str) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "fpinn", "fit", str(file), "--json", *options],
        env=os.environ | {"JAX_COMPILATION_CACHE_DIR": cache},
        capture_output=True,
        text=True,
        check=True,
    )
    return time.perf_counter() - start, done.stdout


def script(data: Path | None) -> Iterator[Row]:
    """A whole process that fits 30 points, with an empty cache of programs and then a full one."""
    t = np.linspace(0, 30, 30)
    y = np.random.default_rng(2).normal(growth_curve(t, 0.7, 0.45, 0.12, 0.009), 0.002)
    text = f"import fpinn; print(fpinn.fit(fpinn.models.logistic, {t.tolist()}, {y.tolist()}))"
    with tempfile.TemporaryDirectory() as cache:
        keep_all = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        settings = os.environ | keep_all | {"JAX_COMPILATION_CACHE_DIR": cache}
        for run in ("first", "second"):
            start = time.perf_counter()
            line = [sys.executable, "-c", text]
            subprocess.run(line, env=settings, check=True, capture_output=True)
            took = time.perf_counter() - start
            yield f"a script that prints a fit, {run} run", f"{took:.1f} s", "", True


def plate(data: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        for run in ("first", "second"):
            took, out = command(
                data / "bactgrowth.txt", "--by", "strain,replicate,conc", cache=cache
            )
            fits = sum("error" not in record for record in json.loads(out))
            yield f"{fits} curves by command, {run} run", f"{took:.1f} s", "10 s", took <= 10


def million(data: Path | None) -> Iterator[Row]:
    random = np.random.default_rng(3)
    t = random.uniform(0, 30, 1_000_000)
    y = random.normal(growth_curve(t, 0.7, 0.45, 0.12, 0.009), 0.002)
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame({"time": t, "value": y}).to_csv(file := Path(folder) / "a.csv", index=False)
        took, out = command(file, cache=folder)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    measured = f"{peak:.2f} GB, {took:.0f} s, order {json.loads(out)['estimates']['order']:.4f}"
    yield "a million rows by command", measured, "1 GB", peak < 1


def main() -> None:
    # A child's peak memory includes its parent's, so `million` goes first.
    own, real = [million, script, speed, groups, coverage], [references, studies, plate, optimum]
    parts = {part.__name__: part for part in own + real}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    chosen = [parts[name] for name in arguments.parts] or own + real * bool(arguments.data)
    timing.OUTPUT.mkdir(exist_ok=True)
    missed = 0
    for part in chosen:
        rows = list(part(arguments.data))
        lines = [
            f"{a:<46}{b:<32}{c:<10}{'' if met else 'MISSED'}".rstrip() for a, b, c, met in rows
        ]
        print(*lines, sep="\n", flush=True)
        (timing.OUTPUT / f"fit-{part.__name__}.txt").write_text("\n".join(lines) + "\n")
        missed += sum(not row[-1] for row in rows)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
