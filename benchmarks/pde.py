"""Spectral's accuracy and speed: `python -m benchmarks.pde known|manufactured|speed|dfsc`."""

import resource
import sys
import time
from functools import partial

import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import splu

import fpinn
from benchmarks import pde_problems
from benchmarks.timing import seconds, warm_seconds

ORDER, SPAN, DIFFUSIVITY = 0.6, 2, 0.05  # of Fisher-KPP
TARGETS = {1: (1e-6, 100), 2: (1e-4, 30)}  # the error, and by how much the peer should lose
GRADING = (2 - ORDER) / ORDER  # the best for L1 (Stynes, O'Riordan and Gracia, 2017)


def known():
    x, fisher = np.linspace(-1, 1, 2001), pde_problems.FISHER_AT_THE_CENTRE
    line, square = pde_problems.subdiffusion(1), pde_problems.subdiffusion(2)
    rows = {
        "subdiffusion": (line, 1e-8, 1, 0.5, 0.05687533871908),
        "on the square": (square, 1e-8, 1, [0.5, 0.5], 0.02854564048811),
        "order 1.5": (line.replace(order=1.5, derivatives0=0), 1e-8, 1, 0.5, -0.1152743484427),
        "Fisher-KPP": (pde_problems.fisher(1), 1e-8, 2, 0, fisher[1]),
        "Fisher-KPP on the square": (pde_problems.fisher(2), 1e-8, 2, [0, 0], fisher[2]),
        "slab": (line.replace(u0=1, order=0.6), 1e-6, 0.01, 0.05, 0.1358619158854),
        "Burgers": (pde_problems.burgers(), 1e-6, 0.5, x, pde_problems.burgers_exact(0.5, x)),
    }
    print("| problem | rtol | points | estimate | error | warm |\n|---|---|---|---|---|---|")
    for name, (problem, rtol, t, place, exact) in rows.items():
        solve = partial(fpinn.solve, problem, rtol=rtol)
        u = solve()
        error, points = np.abs(u(t, place) - exact).max(), " x ".join(map(str, u.points))
        cells = f"{rtol:.0e} | {points} | {u.error:.0e} | {error:.0e} | {warm_seconds(solve):.3f} s"
        print(f"| {name} | {cells} |", flush=True)


def manufactured(count=100):
    """Three in ten are on a rectangle, and one in five has a periodic axis."""
    failed, missed, ratios = 0, 0, []
    for seed in sorted(range(count), key=lambda seed: (seed % 10 > 6, seed % 5 == 4)):
        case = pde_problems.manufactured(seed, 1 + (seed % 10 > 6), seed % 5 == 4)
        rtol = (1e-4, 1e-6, 1e-8)[seed % 3]
        try:
            solution = fpinn.solve(case.problem, rtol=rtol)
        except fpinn.SolveError as error:
            failed += 1
            print(seed, error, flush=True)
            continue
        error, size = case.error(solution)
        missed += error > rtol * size
        ratios.append(error / solution.error)
        print(
            seed,
            solution.points,
            f"{error / size:.0e} for {rtol:.0e}, {ratios[-1]:.2f}",
            file=sys.stderr,
        )
    print(f"{failed} failed, {missed} missed silently, error / estimate at most {max(ratios):.2f}")


def l1_with_differences(dimension, steps, fineness=2):
    """Fisher-KPP by L1 on a graded mesh, with one Newton step and one sparse LU for each time.

    L1's error falls as steps^-1.4 and the differences' as points^-2, so the two keep in step.
    """
    points = round(fineness * steps**0.7)
    t, line = SPAN * np.linspace(0, 1, steps + 1) ** GRADING, np.linspace(-1, 1, points + 2)[1:-1]
    second = sparse.diags([1, -2, 1], [-1, 0, 1], (points, points), dtype=float)
    second *= DIFFUSIVITY / (line[1] - line[0]) ** 2
    laplacian = (second if dimension == 1 else sparse.kronsum(second, second)).tocsc()
    x = np.stack(np.meshgrid(*[line] * dimension, indexing="ij"), -1).reshape(-1, dimension)
    u, slopes = np.empty((steps + 1, len(x))), np.empty((steps, len(x)))
    u[0], matrix = 0.5 * np.prod((1 - x**2) * np.exp(-20 * x**2), axis=1), -laplacian
    for n, step in enumerate(np.diff(t)):
        weights = -np.diff((t[n + 1] - t[: n + 2]) ** (1 - ORDER)) / special.gamma(2 - ORDER)
        guess = u[n] + step * slopes[n - 1] if n else u[0]
        matrix.setdiag(weights[-1] / step - laplacian.diagonal() - 4 + 8 * guess)
        known = weights[-1] / step * u[n] - weights[:-1] @ slopes[:n] + 4 * guess**2
        u[n + 1] = splu(matrix, "NATURAL" if dimension == 1 else "MMD_AT_PLUS_A").solve(known)
        slopes[n] = (u[n + 1] - u[n]) / step
    kept = slice(None, None, max(steps // 40, 1))
    return t[kept], x[:, 0] if dimension == 1 else x, u[kept]


def speed(dimension):
    problem, (target, ratio) = pde_problems.fisher(dimension), TARGETS[dimension]
    solve = partial(fpinn.solve, problem, rtol=1e-8)
    first, warm = seconds(solve), warm_seconds(solve)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"to 1e-8: first {first:.1f} s, warm {warm:.3f} s, {memory:.2f} GB")
    reference, solve = solve(), partial(fpinn.solve, problem, rtol=target)
    solve()
    ours = warm_seconds(solve)
    print(f"to {target:.0e}: warm {ours:.3f} s", flush=True)

    for fineness in 1.4, 2:
        steps, spent, error = 100, 0, 1
        while error > target and spent < ratio * ours:
            start = time.perf_counter()
            t, x, u = l1_with_differences(dimension, steps := round(1.3 * steps), fineness)
            spent, error = time.perf_counter() - start, np.abs(u - reference(t, x)).max()
        print(
            f"L1, fineness {fineness}, {steps} steps: {error:.1e} in {spent / ours:.0f}x the time"
        )


def dfsc():
    """Subdiffusion, which it evaluates by a formula for each mode, and its Picard iteration."""
    import torch
    from dfsc import MLSLConfig, build_dirichlet_mlsl_1d
    from dfsc.semilinear import semilinear_mild_picard

    def modes(length):
        settings = {"length": length, "config": MLSLConfig.stable()}
        x, layer = build_dirichlet_mlsl_1d(num_points=32, num_modes=32, **settings)
        return x / length, layer

    (x, layer), t = modes(1.0), torch.linspace(0, 1, 20, dtype=torch.float64) ** 2
    linear = partial(layer, torch.sin(np.pi * x), t, 0.5)
    exact = np.outer(fpinn.mittag_leffler(-(np.pi**2) * t.numpy() ** 0.5, 0.5), np.sin(np.pi * x))
    error = np.abs(linear().numpy() - exact).max()
    print(f"subdiffusion: {error:.1e} in {warm_seconds(linear):.3f} s", flush=True)

    (x, layer), start = modes(2 / DIFFUSIVITY**0.5), time.perf_counter()
    x, settings = 2 * x - 1, {"max_iterations": 60, "relaxation": 0.2, "quadrature_points": 24}
    u0, t = 0.5 * (1 - x**2) * torch.exp(-20 * x**2), SPAN * t[::2] / t[-2]
    u, found = semilinear_mild_picard(layer, u0, t, ORDER, lambda u: 4 * u * (1 - u), **settings)
    spent, reference = time.perf_counter() - start, fpinn.solve(pde_problems.fisher(1))
    error = np.abs(u.numpy() - reference(t.numpy(), x.numpy())).max()
    print(f"Fisher-KPP: {error:.1e} in {spent:.1f} s, converged: {found.converged}")


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(int, sys.argv[2:]))
