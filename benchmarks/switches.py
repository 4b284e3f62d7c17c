"""The promise on random problems with undeclared switches, and a delay beside jitcdde.

python -m benchmarks.switches accuracy [COUNT]    # exits with 1 on a miss
python -m benchmarks.switches sweeps [COUNT]      # the same through `sweep`
python -m benchmarks.switches delay
"""

import sys
from math import gamma

import numpy as np

import fpinn
from benchmarks.accuracy import HEADER, check
from benchmarks.switch_problems import KINDS, spike, table, undeclared

ROUNDING = 1e-10  # of the closed forms, which subtract large steps, and of the switches' own times


def accuracy(count="500"):
    print(HEADER)
    kept = []
    for number, kind in enumerate(KINDS):
        seeds = range(number, int(count), len(KINDS))
        # A fixed mesh reports a smooth spike, and does not resolve it.
        methods = fpinn.Collocation(), fpinn.Collocation(panels=None if kind is spike else 4)
        cases = ((undeclared(seed), ROUNDING, methods[seed % 5 > 0]) for seed in seeds)
        kept.append(check(kind.__name__, cases))
    long = [(table(np.random.default_rng(0), 8.0, rows=5000), ROUNDING, fpinn.Neural())]
    sys.exit(not all([*kept, check("a table of 5,000 rows", long)]))


def sweeps(count="500"):
    errors = []
    for seed in range(int(count)):
        known = undeclared(seed)
        problem, t = known.problem, np.linspace(*known.problem.t_span, 1024)
        curves = fpinn.sweep(problem, t, u0=np.full(2, problem.u0))
        exact = known.exact(t)
        errors.append(np.abs(curves - exact).max() / np.abs(exact).max())
    solved, worst = np.isfinite(errors), np.nanmax(errors)
    print(f"{solved.sum()} of {count} solved; worst error / max u: {worst:.1e}")
    sys.exit(int(worst > 1e-8 or solved.mean() < 0.98))


def predictor_corrector(problem, steps_per_lag):
    """Hutchinson's equation by the method of Bhalekar and Daftardar-Gejji, with sums by NumPy."""
    a, rate, u0 = float(problem.order), problem.params["rate"], float(problem.u0)
    count, k = (
        round(problem.t_span[1] * steps_per_lag),
        np.arange(problem.t_span[1] * steps_per_lag + 2),
    )
    scale = steps_per_lag**-a / gamma(a + 2)
    predict = np.ascontiguousarray(((a + 1) * scale * np.diff(k**a))[::-1])
    correct = np.ascontiguousarray((scale * np.diff(k ** (a + 1), 2))[::-1])
    u, f = np.full(count + 1, u0), np.full(count + 1, rate * u0 * (1 - u0))
    for n in range(count):
        growth = rate * (1 - u[max(n + 1 - steps_per_lag, 0)])
        guess = u0 + predict[-n - 1 :] @ f[: n + 1]
        first = scale * (n ** (a + 1) - (n - a) * (n + 1) ** a) * f[0]
        u[n + 1] = u0 + first + correct[len(correct) - n :] @ f[1 : n + 1] + scale * growth * guess
        f[n + 1] = growth * u[n + 1]
    return u


def by_jitcdde(t):
    import jitcdde

    equation = jitcdde.jitcdde(
        [1.8 * jitcdde.y(0) * (1 - jitcdde.y(0, jitcdde.t - 1))], verbose=False
    )
    equation.constant_past([0.1])
    equation.set_integration_parameters(rtol=1e-11, atol=1e-13, min_step=1e-14)
    equation.adjust_diff(shift_ratio=1e-10)
    return np.array([equation.integrate(time)[0] for time in t])


def delay():
    t = np.linspace(0.1, 20, 200)
    difference = np.abs(fpinn.solve(fpinn.models.hutchinson(order=1))(t) - by_jitcdde(t)).max()
    print(f"At order 1, Hutchinson's equation differs from jitcdde's by {difference:.1e}.")


if __name__ == "__main__":
    {"accuracy": accuracy, "sweeps": sweeps, "delay": delay}[sys.argv[1]](*sys.argv[2:])
