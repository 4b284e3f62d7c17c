"""fpinn beside its peers, each at the cheapest settings that reach the same measured error.

Run as `python -m benchmarks.equal_accuracy [PART ...]`. An error is the largest difference from a
solve to 1e-8, over the largest value.
"""

import argparse
import statistics
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import jax
import numpy as np

import fpinn
from benchmarks import networks, peers, problems
from benchmarks.timing import duration, seconds, warm_seconds

TARGET = 1e-4
REFERENCE_RTOL = 1e-8
TIMES = np.linspace(0, 1, 101)
RATES = np.linspace(1, 10, 1000)
# Fixed meshes, from the cheapest.
MESHES = [
    fpinn.Collocation(panels, nodes, graded)
    for panels, nodes, graded in (
        (2, 6, 1),
        (2, 8, 1),
        (3, 8, 1),
        (4, 8, 2),
        (4, 12, 2),
        (8, 16, 3),
    )
]


@dataclass(frozen=True)
class Run:
    """A call whose error is known."""

    settings: str
    call: Callable[[], Any]
    error: float


def first_to_reach(target: float, runs: Iterable[Run]) -> Run:
    for run in runs:
        if run.error <= target:
            return run
    raise RuntimeError(f"No settings reach {target}. The last are {run.settings}: {run.error}.")


def step_counts(first: int, last: int, ratio: float = 1.1) -> list[int]:
    count = int(np.log(last / first) / np.log(ratio)) + 1
    return [round(first * ratio**k) for k in range(count)]


def against(exact: Any, settings: str, call: Callable[[], Any], axis: int | None = None) -> Run:
    """With `axis`, each curve's error counts against its own largest value."""
    errors = np.abs(np.asarray(call()) - exact).max(axis) / np.abs(exact).max(axis)
    return Run(settings, call, float(np.max(errors)))


def mesh_name(method: fpinn.Collocation) -> str:
    return f"`Collocation({method.panels}, {method.nodes}, {method.graded})`"


def report(job: str, target: float, ours: Iterable[Run], theirs: Iterable[Run]) -> None:
    """Print a row for each pair of runs."""

    def timed(run: Run) -> tuple[str, float]:
        time = warm_seconds(first_to_reach(target, [run]).call, 0.5)
        return f"{run.settings} | {run.error:.1e} | {duration(time)}", time

    for (own, time), (peer, peer_time) in product(map(timed, ours), map(timed, theirs)):
        ratio = peer_time / time
        print(f"| {job} | {own} | {peer} | {ratio:.{ratio < 10:d}f}x |", flush=True)


def sweeps(solve: Callable[..., Any], run: Callable[..., Run]) -> tuple[Run, Run]:
    """A sweep as users call it, which checks itself, and on the cheapest mesh that will do."""
    fixed = (
        run(f"`sweep`, {mesh_name(method)}", partial(solve, method=method, rtol=np.inf))
        for method in MESHES
    )
    return run("`sweep`, `rtol=1e-4`", partial(solve, rtol=TARGET)), first_to_reach(TARGET, fixed)


def fdeint(exact: np.ndarray, gradient: bool) -> Run:
    """Step counts are tried on a sample of the rates first, which is far quicker."""

    def run(steps: int, rows: slice) -> Run:
        call = partial(peers.fdeint_logistic, RATES[rows], 0.7, TIMES, steps, gradient)
        return against(exact[rows], f"FDEint, {steps:,} steps", call)

    sample, whole = slice(9, None, 30), slice(None)
    hopeful = (steps for steps in range(200, 4000, 200) if run(steps, sample).error <= TARGET)
    return first_to_reach(TARGET, (run(steps, whole) for steps in hopeful))


def sweep() -> None:
    solve = partial(fpinn.sweep, fpinn.models.logistic(0.7), TIMES, rate=RATES)
    exact = np.asarray(solve(rtol=REFERENCE_RTOL))
    theirs = fdeint(exact, gradient=False)
    report("1,000 logistic curves", TARGET, sweeps(solve, partial(against, exact)), [theirs])


def gradient() -> None:
    def slopes(method: fpinn.Collocation, rtol: float) -> Callable[[], Any]:
        solve = partial(fpinn.sweep, fpinn.models.logistic(0.7), TIMES, method=method, rtol=rtol)
        return partial(jax.jit(jax.grad(lambda rate: solve(rate=rate).sum())), RATES)

    exact = np.asarray(slopes(fpinn.Collocation(16), REFERENCE_RTOL)())
    ours = (against(exact, mesh_name(method), slopes(method, np.inf)) for method in MESHES)
    theirs = fdeint(exact, gradient=True)
    report("their sum's gradient in the rates", TARGET, [first_to_reach(TARGET, ours)], [theirs])


def family() -> None:
    problem, sets = fpinn.models.logistic(), networks.fresh_sets(networks.LOGISTIC, 10_000)
    solve = partial(fpinn.sweep, problem, TIMES, **sets)
    run = partial(against, np.asarray(solve(rtol=REFERENCE_RTOL)), axis=1)
    trained = fpinn.train_family(problem, networks.LOGISTIC, rtol=TARGET)
    ours = run("a trained family", partial(trained, TIMES, **sets))
    report("10,000 logistic curves", TARGET, [ours], sweeps(solve, run))


def beside_pycaputo(
    job: str, problem: fpinn.Problem, source: Any, methods: Any, **more: Any
) -> None:
    """Errors are taken at the peer's own times, and fpinn's time includes evaluating there."""
    exact = fpinn.solve(problem, fpinn.Collocation(), rtol=REFERENCE_RTOL)
    equation = source, problem.u0, [problem.order] * problem.u0.size, problem.t_span[1]

    def pycaputo(method: str, grading: float, steps: int) -> Run:
        call = partial(peers.run_pycaputo, *equation, method, grading, steps, **more)
        with warnings.catch_warnings(action="ignore"):
            t, values = call()
        error = against(np.asarray(exact(t)), "", lambda: values).error
        return Run(f"pycaputo, {method}, grading {grading}, {steps:,} steps", call, error)

    def quickest(method: str) -> Run:
        gradings = (1.0, 1.5, 2.0, 2.5, 3.0)
        grading = min(gradings, key=lambda r: np.nan_to_num(pycaputo(method, r, 200).error, nan=1))
        return first_to_reach(
            TARGET, (pycaputo(method, grading, n) for n in step_counts(30, 9000, 1.15))
        )

    theirs = min(map(quickest, methods), key=lambda run: seconds(run.call))
    t = theirs.call()[0]
    ours = against(
        np.asarray(exact(t)), "`rtol=1e-4`", lambda: fpinn.solve(problem, rtol=TARGET)(t)
    )
    report(job, TARGET, [ours], [theirs])


def oscillator() -> None:
    def source(t: float, u: np.ndarray) -> np.ndarray:
        return np.array([u[1], 1.5 * (1 - u[0] ** 2) * u[1] - u[0]])

    job, explicit = "van der Pol to t = 10", peers.PYCAPUTO_METHODS[:3]
    beside_pycaputo(job, problems.van_der_pol(10), source, explicit)


def diffusion() -> None:
    """The chain is too stiff for pycaputo's explicit methods."""
    for size in (10, 100):
        matrix = 100 * np.diff(np.pad(np.eye(size), ((1, 1), (0, 0)), "edge"), 2, axis=0)
        beside_pycaputo(
            f"diffusion, {size} components",
            problems.diffusion_chain(size),
            lambda t, u, matrix=matrix: matrix @ u + u * (1 - u),
            ["Trapezoidal"],
            jacobian=lambda t, u, matrix=matrix: matrix + np.diag(1 - 2 * u),
        )


def neural_l1() -> None:
    """Both train on the L1 scheme's 256 steps. Each error is the median of three seeds."""
    target, problem = 5e-3, fpinn.models.logistic(order=0.83, rate=4.0, u0=0.1)
    exact = np.asarray(fpinn.solve(problem, rtol=REFERENCE_RTOL)(t := np.linspace(0, 1, 257)))

    def ours(steps: int, seed: int) -> Any:
        return fpinn.solve(problem, fpinn.NeuralL1(steps=steps, seed=seed), rtol=np.inf)(t)

    def deepxde(steps: int, seed: int) -> Any:
        return peers.deepxde_logistic(0.83, 4.0, 0.1, steps, seed)[1]

    def trained(name: str, train: Callable[[int, int], Any], steps: int) -> Run:
        errors = [against(exact, "", partial(train, steps, seed)).error for seed in range(3)]
        return Run(f"{name}, {steps:,} steps", partial(train, steps, 0), statistics.median(errors))

    runs = [
        first_to_reach(target, (trained(name, train, n) for n in step_counts(125, 32_000, 2)))
        for name, train in (("`NeuralL1`", ours), ("DeepXDE", deepxde))
    ]
    report("the paper's method", target, runs[:1], runs[1:])


def main() -> None:
    parts = {f.__name__: f for f in (sweep, gradient, family, oscillator, diffusion, neural_l1)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    chosen = parser.parse_args().parts or parts
    print("| job | fpinn | error | warm | peer | error | warm | ratio |\n" + "|---" * 8 + "|")
    for name in chosen:
        parts[name]()


if __name__ == "__main__":
    main()
