"""The cases of `python -m benchmarks`. Each module here lists its own in `CASES`."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import OUTPUT, ROOT, Call


@dataclass(frozen=True)
class Peer:
    """The quickest other way to a case's answer.

    Attributes:
        prepare: Builds the input for a size, and returns the call to time.
        error: Of a size and what either side's call returned, over the answer's largest value.
        largest: The last size that it gets, since the next would take it minutes.
    """

    name: str
    prepare: Callable[[int], Call]
    error: Callable[[int, Any], float] | None = None
    largest: float = np.inf


@dataclass(frozen=True)
class Case:
    """One public function or command, timed at a small size, a large one and ten times that.

    `prepare(size)` builds the input and returns the call to time.
    """

    name: str
    unit: str
    sizes: tuple[int, ...]
    prepare: Callable[[int], Call]
    peer: Peer | None = None


@dataclass(frozen=True)
class Process:
    """A call that runs Python with these arguments on this checkout, in an empty folder."""

    arguments: tuple[str, ...]

    def __call__(self, **variables: str) -> None:
        path = os.pathsep.join([str(ROOT), *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
        with tempfile.TemporaryDirectory() as folder:
            done = subprocess.run(
                [sys.executable, *self.arguments],
                cwd=folder,
                env=os.environ | {"PYTHONPATH": path} | variables,
                capture_output=True,
                text=True,
            )
        if done.returncode:
            raise RuntimeError(f"{self.arguments} failed:\n{done.stderr}")


class Script(Process):
    """A user's program. Unlike a command, it keeps no compiled code unless it is told to."""


def command(*arguments: object) -> Process:
    return Process(("-m", "fpinn", *map(str, arguments)))


def input_file(name: str) -> Path:
    OUTPUT.mkdir(exist_ok=True)
    return OUTPUT / name


def relative_error(values: Any, exact: Any) -> float:
    return float(np.abs(np.asarray(values) - exact).max() / np.abs(exact).max())


def fewest_steps(
    run: Callable[[int], Any],
    error: Callable[[Any], float],
    target: float,
    steps: int,
    order: float,
) -> Call:
    """The call of `run(steps)` whose error is just within `target`.

    The search starts from `steps`, and takes the error to fall as steps^-order.
    """
    enough = []
    for _ in range(8):
        share = error(run(steps)) / target
        if share <= 1:
            enough.append(steps)
        if 0.7 <= share <= 1:
            break
        factor = np.nan_to_num(share / 0.9, nan=np.inf) ** (1 / order)  # NaN where it is unstable
        steps = max(2, round(steps * np.clip(factor, 0.25, 4)))
    if not enough:
        raise RuntimeError(f"The peer does not reach {target:.0e} with {steps:,} steps.")
    return partial(run, min(enough))
