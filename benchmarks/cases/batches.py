"""`sweep`, what a `Solution` does, and `fpinn solve`."""

import tempfile
from functools import cache, partial
from pathlib import Path

import jax
import numpy as np

import fpinn
from benchmarks import peers
from benchmarks.cases import Case, Peer, command, fewest_steps, relative_error

TIMES, ORDER = np.linspace(0, 1, 101), 0.76
SETS = (10, 1000, 10_000)


def rates(count):
    return np.random.default_rng(5).uniform(1, 10, count)


def sweep(count, rtol=1e-4):
    return partial(fpinn.sweep, fpinn.models.logistic(ORDER), TIMES, rate=rates(count), rtol=rtol)


def sweep_gradient(count, method=None):
    method = method or fpinn.Collocation(3, 8, 1)  # the cheapest mesh that gives four digits

    def total(rate):
        problem = fpinn.models.logistic(ORDER)
        return fpinn.sweep(problem, TIMES, rate=rate, method=method, rtol=np.inf).sum()

    return partial(jax.jit(jax.grad(total)), rates(count))


def fdeint(tight, gradient):
    """FDEint to 1e-4, against the call `tight(count)`."""
    reference = cache(lambda count: tight(count)())

    def error(count, values):
        return relative_error(values, reference(count))

    def run(count, hundreds):  # so that its steps end at the times asked for
        return peers.fdeint_logistic(rates(count), ORDER, TIMES, 100 * hundreds, gradient)

    def prepare(count):
        # Step counts are tried on the fewest sets, which is far quicker.
        found = fewest_steps(partial(run, SETS[0]), partial(error, SETS[0]), 1e-4, 15, 1 + ORDER)
        return partial(run, count, *found.args[1:])

    return Peer("FDEint", prepare, error, largest=1000)


def seasons(span):
    return fpinn.solve(fpinn.models.harvesting(order=0.83, t_span=span))


def evaluation(count):
    return partial(seasons(20), np.random.default_rng(0).uniform(0, 20, count))


def save_and_load(span):
    solution = seasons(span)

    def call():
        with tempfile.TemporaryDirectory() as folder:
            solution.save(Path(folder) / "run.npz")
            return fpinn.load(Path(folder) / "run.npz")

    return call


def solve_command(span):
    return command("solve", "harvesting", "--order", 0.83, "--t-end", span, "--plot", "solve.png")


CASES = [
    Case("sweep to 1e-4", "sets", SETS, sweep, fdeint(partial(sweep, rtol=1e-8), gradient=False)),
    Case(
        "sweep, its gradient to 1e-4",
        "sets",
        SETS,
        sweep_gradient,
        fdeint(partial(sweep_gradient, method=fpinn.Collocation(8, 16, 3)), gradient=True),
    ),
    Case("Solution(t)", "times", (100, 1_000_000, 10_000_000), evaluation),
    Case("save and load", "periods", (1, 100, 1000), save_and_load),
    Case("fpinn --help", "run", (1,), lambda _: command("--help")),
    Case("fpinn solve --plot", "periods", (1, 100, 1000), solve_command),
]
