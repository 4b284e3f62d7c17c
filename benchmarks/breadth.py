"""Time every public function and command on the device that is present.

    python -m benchmarks [--accuracy] [--no-peers] [--results FILE] [WORD ...]

Only cases whose name holds one of the words are run, and only their rows are replaced. Each case
gets a process of its own and an empty compilation cache, so its first call and its peak memory are
its own. `python -m benchmarks.page` draws the results.
"""

import argparse
import importlib
import multiprocessing
import os
import pkgutil
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import cases, results
from benchmarks.cases import Case, Peer, Process, Script
from benchmarks.results import Row
from benchmarks.timing import Call, duration, seconds, warm_seconds

LONG_CALL = 1.0  # seconds, from which one call gives a steady time
WARM_BUDGET = 0.3  # seconds of warm calls, of which the median counts
SCRIPT_BUDGET = 4.0  # the same for whole scripts
CASE_LIMIT = 240  # seconds, after which a case is taken to hang
_COMPILATION = "/jax/core/compile/backend_compile_duration"


def cases_in(module: str) -> list[Case]:
    return importlib.import_module(f"benchmarks.cases.{module}").CASES


def survey() -> tuple[dict[str, str], str]:
    """The module of each case, and a description of the machine."""
    import jax

    modules = [module.name for module in pkgutil.iter_modules(cases.__path__)]
    machine = f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, JAX {jax.__version__}"
    return {case.name: module for module in modules for case in cases_in(module)}, machine


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes(who: int) -> float:
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def first_and_warm(call: Call, compilations: Callable[[], int]) -> tuple[float, float]:
    """A long call that compiled nothing was warm already, and is not repeated."""
    before, first = compilations(), seconds(call)
    if first > LONG_CALL and compilations() == before:
        return first, first
    return first, warm_seconds(call, WARM_BUDGET)


def time_process(process: Process, cache: Path) -> tuple[float, float, float]:
    """The first run, a run with the cache filled, and the peak memory.

    Call it from a small process, as a child's peak memory starts from its parent's.
    """
    cached = partial(
        process,
        JAX_COMPILATION_CACHE_DIR=str(cache),
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    )
    if isinstance(process, Script):
        cached()
        times = warm_seconds(process, SCRIPT_BUDGET), warm_seconds(cached, SCRIPT_BUDGET)
    else:
        times = first_and_warm(cached, lambda: len([*cache.iterdir()]))
    return *times, peak_megabytes(resource.RUSAGE_CHILDREN)


def beside(peer: Peer, row: Row, own: Call) -> Row:
    """The row with the peer's time, and with both errors."""
    call, answers = peer.prepare(row.size), []
    time = seconds(lambda: answers.append(call()))
    if time < LONG_CALL:
        time = warm_seconds(call, WARM_BUDGET)
    row = row._replace(peer=peer.name, peer_seconds=time)
    if peer.error is None:
        return row
    error = partial(peer.error, row.size)
    return row._replace(error=error(own()), peer_error=error(answers[0]))


def measure(module: str, name: str, machine: str, options: argparse.Namespace) -> None:
    """Run one case and save each row. Peers go last, so that the memory is fpinn's alone."""
    import jax.monitoring

    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, **__: events.append(event)
    )
    case = next(case for case in cases_in(module) if case.name == name)
    rows, calls = {}, {}
    with tempfile.TemporaryDirectory() as cache:
        for size in case.sizes:
            call = calls[size] = case.prepare(size)
            if not rows:
                jax.clear_caches()  # making the input may have compiled what the call needs
            if isinstance(call, Process):
                figures = in_new_process(time_process, call, Path(cache))
            else:
                times = first_and_warm(call, partial(events.count, _COMPILATION))
                figures = *times, peak_megabytes(resource.RUSAGE_SELF)
            rows[size] = Row(name, size, case.unit, *figures, machine)
            results.replace(options.results, name, rows.values())
    for size in case.sizes:
        if case.peer and size <= case.peer.largest and not options.no_peers:
            rows[size] = beside(case.peer, rows[size], calls[size])
            results.replace(options.results, name, rows.values())


def run_case(module: str, name: str, machine: str, options: argparse.Namespace) -> bool:
    """Measure a case in a process of its own, print its rows, and say whether it finished."""
    results.replace(options.results, name, [])
    # Forking from a process that has only imported JAX saves that import for each case.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["jax.numpy"])
    worker = context.Process(target=measure, args=(module, name, machine, options))
    start = time.perf_counter()
    worker.start()
    worker.join(CASE_LIMIT)
    finished = worker.exitcode == 0
    worker.kill()
    worker.join()
    print(f"{name}: {'done' if finished else 'FAILED'} in {time.perf_counter() - start:.0f} s")
    for row in results.read(options.results):
        if row.case == name:
            print(f"    {describe(row)}", flush=True)
    return finished


def describe(row: Row) -> str:
    times = f"first {duration(row.first_seconds)}, warm {duration(row.warm_seconds)}"
    peer = f", {row.peer} {duration(row.peer_seconds)}" if row.peer else ""
    return f"{row.size:,} {row.unit}: {times}, {row.peak_megabytes:.0f} MB{peer}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--accuracy", action="store_true", help="check the solvers' accuracy first")
    parser.add_argument("--no-peers", action="store_true", help="time fpinn alone")
    parser.add_argument("--results", type=Path, default=results.RESULTS, help="the CSV file")
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # commands share the GPU
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    if options.accuracy:
        subprocess.run([sys.executable, "-m", "benchmarks.accuracy"], check=True)

    modules, machine = in_new_process(survey)
    chosen = [name for name in modules if any(word in name for word in options.words or [""])]
    if not chosen:
        parser.error(f"No case has such a name. The cases are: {'; '.join(modules)}.")
    print(machine)
    failed = [name for name in chosen if not run_case(modules[name], name, machine, options)]
    rows = results.read(options.results)
    results.write(options.results, [row for name in modules for row in rows if row.case == name])
    sys.exit(f"These cases failed: {'; '.join(failed)}." if failed else 0)
