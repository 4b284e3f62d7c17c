"""Stability, Lyapunov exponents and bifurcation diagrams, and any map with its inference."""

from functools import partial

import jax.numpy as jnp
import numpy as np

import fpinn
from benchmarks.cases import Case
from fpinn import maps


def rossler(span):
    def rhs(t, u, p):
        x, y, z = u
        return jnp.array([-y - z, x + 0.2 * y, 0.2 + z * (x - p["c"])])

    return fpinn.Problem(rhs, [1.0, 1.0, 0.0], 0.98, span, {"c": 5.7})


def cubic():
    return maps.Map(lambda u, p: p["gain"] * u * (1 - u**2), 0.3, 0.7, {"gain": 1.1})


def inference(count):
    records = np.random.default_rng(4).normal(cubic().trajectory(40), 0.01, (count, 40))
    return partial(maps.infer, cubic(), records, ranges={"gain": (0.5, 1.5), "order": (0.2, 1)})


def training(examples):
    ranges = {"gain": (0.5, 1.5), "order": (0.2, 1)}
    return partial(maps.train, cubic(), ranges, examples=examples, epochs=1)


def attractor(span):
    return partial(fpinn.solve, rossler(span), error_control="local")


def stability(count):
    return partial(fpinn.stability, rossler(1), [0, 0, 0], c=np.linspace(3, 9, count))


def exponents(span):
    return partial(fpinn.lyapunov, rossler(span))


def map_exponents(steps):
    return partial(fpinn.lyapunov, cubic().replace(gain=1.25), steps=steps)


def diagram(count):
    return partial(fpinn.bifurcation, rossler(100), c=np.linspace(3, 9, count))


def map_diagram(count):
    return partial(fpinn.bifurcation, cubic(), gain=np.linspace(0.5, 1.3, count))


CASES = [
    Case("solve, local error control", "time units", (30, 300, 3000), attractor),
    Case("stability", "values", (2, 100, 1000), stability),
    Case("lyapunov, an equation", "time units", (30, 300, 3000), exponents),
    Case("lyapunov, a map", "steps", (1000, 30_000, 300_000), map_exponents),
    Case("bifurcation, an equation", "values", (2, 20, 200), diagram),
    Case("bifurcation, a map", "values", (10, 1000, 10_000), map_diagram),
    Case(
        "Map.trajectory",
        "steps",
        (50, 100_000, 1_000_000),
        lambda n: partial(cubic().trajectory, n),
    ),
    Case("maps.infer", "trajectories", (1, 300, 3000), inference),
    Case("maps.train, one epoch", "examples", (200, 1000, 10_000), training),
]
