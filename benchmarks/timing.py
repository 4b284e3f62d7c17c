"""What all benchmarks share: the stopwatch, and the folder for what they write."""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).parents[1]
OUTPUT = ROOT / "benchmarks" / "output"

Call = Callable[[], object]


def seconds(call: Call) -> float:
    """The time of one call, with JAX's asynchronous work included."""
    start = time.perf_counter()
    result = call()
    if jax := sys.modules.get("jax"):  # a process that times others stays small without it
        jax.block_until_ready(result)
    return time.perf_counter() - start


def warm_seconds(call: Call, budget: float = 1.0) -> float:
    """The median time of as many calls as fit in `budget` seconds, and at least one."""
    times = [seconds(call)]
    while sum(times) < budget and len(times) < 200:
        times.append(seconds(call))
    return statistics.median(times)


def duration(time: float) -> str:
    rounded = float(f"{time:.2g}")  # runs differ by a fifth, so a third digit says nothing
    return f"{rounded:g} s" if rounded >= 1 else f"{rounded * 1e3:g} ms"
