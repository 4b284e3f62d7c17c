"""The Wu-Baleanu map, its network and `infer`. No library offers them, so loops are the peers."""

from functools import partial

import numpy as np

from benchmarks.cases import Case, Peer, command, input_file
from benchmarks.wu_baleanu_data import off_grid
from fpinn import wu_baleanu


def _numpy_trajectories(mu, nu, u0, length):
    lag = np.arange(1, length)
    weights = np.cumprod(np.r_[1, (lag - 1 + nu) / lag])[::-1].copy()
    u, growth = np.empty((2, length, *np.shape(mu)))
    for n in range(length):
        u[n] = u0 + mu * (weights[length - n :] @ growth[:n])
        growth[n] = u[n] * (1 - u[n])
    return u.T


@np.errstate(all="ignore")  # a few escape
def _numpy_own_orders(mu, nu, u0, length):
    lag = np.arange(1, length)[:, None]
    weights = np.cumprod(np.r_[np.ones((1, len(nu))), (lag - 1 + nu) / lag], axis=0)[::-1].copy()
    u, growth = np.empty((2, length, len(nu)))
    for n in range(length):
        u[n] = u0 + mu * np.einsum("jc,jc->c", weights[length - n :], growth[:n])
        growth[n] = u[n] * (1 - u[n])
    return u.T


def _drawn(function):
    def prepare(count):
        drawn = np.random.default_rng(1).uniform([2, 0.3, 0], [2.4, 1, 1], (count, 3))
        return partial(function, *drawn.T.copy(), 43)

    return prepare


def _many(function):
    def prepare(count):
        mu = np.linspace(2, 2.5, count)
        return lambda: function(mu, 0.8, 0.3, 50)

    return prepare


def _long(function):
    return lambda length: lambda: function(2.6, 0.8, 0.3, length)


def _records(count, length=30, noise=0.01):
    return np.random.default_rng(0).normal(off_grid(count, length)[0], noise)


def _predict(count):
    values = _records(2 * count + 8, noise=0)
    values = values[np.abs(values[:, 0] - 0.5) < 0.49][:count]
    return lambda: wu_baleanu.Regressor.pretrained().predict(values)


def _infer(count, length=30):
    values = _records(count, length)
    return lambda: wu_baleanu.infer(values)


def _shooting(count):
    """Single shooting from the closed form of three values, which fails on many chaotic records."""
    from scipy.optimize import least_squares

    def fit(y):
        mu = (y[1] - y[0]) / (y[0] * (1 - y[0]))
        nu = (y[2] - y[0] - mu * y[1] * (1 - y[1])) / (y[1] - y[0])
        start = np.clip([mu, nu, y[0]], [2, 0.01, 0.01], [3.2, 1, 0.99])
        return least_squares(
            lambda x: np.nan_to_num(_numpy_trajectories(*x, len(y)) - y, nan=9).clip(-9, 9),
            start,
            method="lm",
        )

    values = _records(count)
    return np.errstate(all="ignore")(lambda: [fit(y) for y in values])


def _infer_command(count):
    np.savetxt(input_file("trajectories.csv"), _records(count), delimiter=",")
    return command("infer", input_file("trajectories.csv"))


def _train(pairs):
    settings = wu_baleanu.Training(epochs=1, batch=16, fraction=pairs / 120_100)
    return lambda: wu_baleanu.train(settings)


def _train_command(pairs):
    options = "--epochs", 1, "--batch", 16, "--fraction", pairs / 120_100
    return command("train", "weights.npz", *options)


CASES = [
    Case(
        "wu_baleanu.trajectory, one order",
        "trajectories",
        (10, 10**4, 10**5),
        _many(wu_baleanu.trajectory),
        Peer("NumPy", _many(_numpy_trajectories)),
    ),
    Case(
        "wu_baleanu.trajectory, own orders",
        "trajectories",
        (10, 10**4, 10**5),
        _drawn(wu_baleanu.trajectory),
        Peer("NumPy", _drawn(_numpy_own_orders)),
    ),
    Case(
        "wu_baleanu.trajectory, one",
        "steps",
        (50, 10**4, 10**5),
        _long(wu_baleanu.trajectory),
        Peer("NumPy", _long(_numpy_trajectories), largest=10**4),
    ),
    Case(
        "wu_baleanu.feigenbaum",
        "values of mu",
        (10, 1000, 10**4),
        lambda count: lambda: wu_baleanu.feigenbaum(mu=np.linspace(1.5, 3.2, count)),
    ),
    Case(
        "wu_baleanu.data_set",
        "(mu, nu) pairs",
        (100, 12_010, 120_100),
        lambda pairs: lambda: wu_baleanu.data_set(fraction=pairs / 120_100),
    ),
    Case("wu_baleanu.train, one epoch", "(mu, nu) pairs", (50, 100, 1000), _train),
    Case("Regressor.predict", "trajectories", (1, 1000, 10**4), _predict),
    Case(
        "wu_baleanu.infer, length 30",
        "trajectories",
        (1, 100, 1000),
        _infer,
        Peer("SciPy least_squares", _shooting, largest=100),
    ),
    Case("wu_baleanu.infer, one", "steps", (50, 1000, 10**4), lambda length: _infer(1, length)),
    Case("fpinn train, one epoch", "(mu, nu) pairs", (100, 1000), _train_command),
    Case("fpinn infer", "trajectories", (1, 300, 3000), _infer_command),
    Case(
        "fpinn feigenbaum",
        "values of mu",
        (10, 1000, 10**4),
        lambda count: command("feigenbaum", "feigenbaum.png", "--points", count),
    ),
]
