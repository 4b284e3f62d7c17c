"""`fpinn.fit`, the questions that its result answers, the `fit` command and the tables it reads."""

from functools import cache, partial

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.optimize import least_squares

import fpinn
from benchmarks import peer_fit
from benchmarks.cases import Case, Peer, command, fewest_steps, input_file
from fpinn import pde
from fpinn.io.tables import blocks, files, times

POINTS = (30, 10**4, 10**5)
NAMES = ("order", "rate", "capacity", "u0")


def measurements(points, seed=0, order=None):
    random = np.random.default_rng(seed)
    drawn, capacity = random.uniform(0.6, 0.9), random.uniform(300, 500)
    t, order = np.linspace(0, 48, points), order or drawn
    problem = fpinn.models.logistic(order, 0.25**order, capacity, 20, t_span=48)
    return t, random.normal(fpinn.solve(problem, fpinn.Collocation())(t), 8)


def estimates(t, y, **options):
    found = fpinn.fit(fpinn.models.logistic, t, y, **options).estimates
    return np.array([found[name] for name in NAMES])


@cache
def optimum(points):
    """The estimates, polished by SciPy's search over adaptive solves to 1e-11."""
    t, y = measurements(points)

    def residuals(x):
        return fpinn.solve(fpinn.models.logistic(*x, t_span=48), rtol=1e-11)(t) - y

    start = estimates(t, y)
    return least_squares(residuals, start, x_scale=start, diff_step=1e-6, ftol=1e-14).x


def error_in_estimates(points, found):
    return np.abs(found / optimum(points) - 1).max()


def pycaputo_fit(points):
    run = partial(peer_fit.fit_logistic, *measurements(points))
    return fewest_steps(run, partial(error_in_estimates, points), 1e-3, 100, 1.7)


def with_intervals(points):
    t, y = measurements(points)
    return lambda: fpinn.fit(fpinn.models.logistic, t, y).to_dict()["rmse"]


def band(points):
    result = fpinn.fit(fpinn.models.logistic, *measurements(30))
    return partial(result.band, np.linspace(0, 96, points), prediction=True)


def groups(count):
    t, y = np.concatenate([measurements(20, seed, 0.8) for seed in range(count)], axis=1)
    options = {"groups": np.arange(count).repeat(20), "shared": ["order"]}
    return lambda: fpinn.fit(fpinn.models.logistic, t, y, **options).rmse


def outbreak(order=0.9, contact=0.5, recovery=0.15):
    def rhs(t, u):
        infections = contact * u[0] * u[1] / 2e5
        return jnp.array([-infections, infections - recovery * u[1]])

    return fpinn.Problem(rhs, [2e5, 15], order, t_span=90)


def counts(points):
    t = np.linspace(1, 90, points)
    infected = fpinn.solve(outbreak(0.82, 0.62, 0.21))(t)[:, 1]
    y = np.random.default_rng(6).negative_binomial(40, 40 / (40 + infected))
    return lambda: fpinn.fit(outbreak, t, y, noise="counts", observed=1).rmse


def tracer(order=0.9, diffusivity=0.1, decay=0.2):
    return pde.Problem(
        lambda t, x, u: diffusivity * u.laplacian - decay * u.value,
        u0=lambda x: 1 + jnp.cos(jnp.pi * x),
        order=order,
        t_span=3,
        domain=pde.Interval(0, 1),
        boundary=pde.Neumann(),
    )


def field(points):
    random = np.random.default_rng(7)
    t, x = random.uniform(0, 3, points), random.uniform(0, 1, points)
    y = random.normal(fpinn.solve(tracer(0.68, 0.06, 0.35)).at(t, x), 0.02)
    return lambda: fpinn.fit(tracer, t, y, x=x).rmse


def plate(curves):
    wells = {f"well {seed}": measurements(30, seed)[1] for seed in range(curves)}
    path = input_file("plate.csv")
    pd.DataFrame({"time": measurements(30)[0]} | wells).round(3).to_csv(path, index=False)
    return command("fit", path, "--wide", "--json")


def reading(suffix, rows):
    """A logger's export with dates and labels; as text, with semicolons and decimal commas."""
    random, path = np.random.default_rng(9), input_file(f"logger{suffix}")
    table = pd.DataFrame({
        "Date": pd.date_range("2024-03-13", periods=rows, freq="min"),
        "Tank": random.choice(["north", "south", "east"], rows),
        "Oxygen": random.normal(8, 1, rows).round(2),
    })  # fmt: skip
    if suffix == ".csv":
        table.to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", index=False)
    else:
        table.to_excel(path, index=False)

    def call():
        [block] = blocks.split(files.read_cells(path)[0], ["date"])
        return times.read_times(block.cells[:, 0]), block.labels(1), block.cells[:, 2].numbers()

    return call


CASES = [
    Case(
        "fit",
        "points",
        POINTS,
        lambda points: partial(estimates, *measurements(points)),
        Peer("pycaputo with SciPy", pycaputo_fit, error_in_estimates, largest=10**4),
    ),
    Case("fit, with intervals and verdict", "points", POINTS, with_intervals),
    Case("fit, groups", "groups", (2, 10, 100), groups),
    Case("fit, counts", "points", (30, 3000, 30_000), counts),
    Case("fit, a field", "points", (100, 3000, 30_000), field),
    Case("FitResult.band", "times", POINTS, band),
    Case("fpinn fit", "curves", (1, 4, 40), plate),
    Case("reading a CSV file", "rows", (100, 30_000, 300_000), partial(reading, ".csv")),
    Case("reading a workbook", "rows", (100, 3000, 30_000), partial(reading, ".xlsx")),
]
