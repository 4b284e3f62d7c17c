"""`train_family`, `Family`, `learn` and `Law`."""

from functools import cache, partial

import numpy as np

import fpinn
from benchmarks.cases import Case, Peer, relative_error

TIMES = np.linspace(0, 1, 100)
RANGES = {"order": (0.65, 0.95), "rate": (1, 4)}


def training(digits):
    return partial(fpinn.train_family, fpinn.models.gompertz(), RANGES, rtol=10.0**-digits)


@cache
def family():
    return training(4)()


def sets(count):
    random = np.random.default_rng(8)
    return {name: random.uniform(*ends, count) for name, ends in RANGES.items()}


def curves(count):
    return partial(family(), TIMES, **sets(count))


def swept(count, rtol=1e-4):
    return partial(fpinn.sweep, fpinn.models.gompertz(), TIMES, rtol=rtol, **sets(count))


@cache
def exact_curves(count):
    return swept(count, 1e-8)()


def error(count, curves):
    return relative_error(curves, exact_curves(count))


def learning(points):
    t = np.linspace(0, 2, points // 5)
    clean = fpinn.sweep(
        fpinn.models.richards(0.85, 4, 1, 2, t_span=2), t, u0=np.geomspace(0.05, 1.4, 5)
    )
    return partial(fpinn.learn, [(t, y) for y in np.random.default_rng(8).normal(clean, 0.01)])


@cache
def law():
    return learning(200)()


def band(states):
    return partial(law().band, 0.0, np.linspace(0.05, 1.4, states))


CASES = [
    Case("train_family", "digits", (2, 3, 4), training),
    Case(
        "Family(t) to 1e-4",
        "curves",
        (100, 10_000, 100_000),
        curves,
        Peer("fpinn.sweep", swept, error, largest=10_000),
    ),
    Case("learn", "points", (200, 20_000, 200_000), learning),
    Case("Law.band", "states", (200, 10_000, 100_000), band),
]
