"""`caputo_l1`, `mittag_leffler` and `l1_loss`."""

from functools import partial

import numpy as np

import fpinn
from benchmarks.cases import Case, Peer

GRIDS = {
    "uniform": lambda size: np.linspace(0, 3, size),
    "random": lambda size: np.cumsum(np.random.default_rng(0).exponential(3 / size, size)),
    "graded": lambda size: 3 * np.linspace(0, 1, size) ** 19,
}
ARGUMENTS = {"real": (0.73, 1.0), "complex": (1.6, 2.2)}  # alpha and beta


def agreeing(peer, ours):
    """Times compare only if the answers do. pycaputo has no value at the first time."""
    np.testing.assert_allclose(peer()[1:], ours()[1:], rtol=1e-10, atol=1e-10)
    return peer


def l1(grid, size):
    t = GRIDS[grid](size)
    return partial(fpinn.caputo_l1, np.sin(t), t, 0.63)


def pycaputo_l1(grid, size):
    from pycaputo.differentiation import caputo, diff
    from pycaputo.grid import Points

    t = GRIDS[grid](size)
    peer = partial(diff, caputo.L1(0.63), np.sin(t), Points(a=t[0], b=t[-1], x=t))
    return agreeing(peer, l1(grid, size))


def points(kind, size):
    real, imaginary = np.random.default_rng(0).uniform(-30, 10, (2, size))
    return real if kind == "real" else real + 1j * imaginary


def mittag_leffler(kind, size):
    return partial(fpinn.mittag_leffler, points(kind, size), *ARGUMENTS[kind])


def pymittagleffler(kind, size):
    import pymittagleffler

    peer = partial(pymittagleffler.mittag_leffler, points(kind, size), *ARGUMENTS[kind])
    return agreeing(peer, mittag_leffler(kind, size))


def l1_loss_gradient(size):
    import flax.linen as nn
    import jax

    network = nn.Sequential([nn.Dense(42), nn.sigmoid, nn.Dense(42), nn.sigmoid, nn.Dense(1)])
    problem, t = fpinn.models.logistic(), np.linspace(0, 1, size)
    gradient = jax.jit(jax.grad(lambda weights: fpinn.l1_loss(network, weights, problem, t)))
    return partial(gradient, network.init(jax.random.key(0), t[:1, None]))


def prabhakar(size):
    return partial(fpinn.mittag_leffler, points("real", size) / 3, 0.67, 1.1, 0.85)


SIZES = (1000, 100_000, 1_000_000)
CASES = [
    *(
        Case(
            f"caputo_l1, {grid}",
            "samples",
            SIZES,
            partial(l1, grid),
            Peer("pycaputo", partial(pycaputo_l1, grid), largest=1000),
        )
        for grid in GRIDS
    ),
    *(
        Case(
            f"mittag_leffler, {kind}",
            "points",
            SIZES,
            partial(mittag_leffler, kind),
            Peer("pymittagleffler", partial(pymittagleffler, kind), largest=100_000),
        )
        for kind in ARGUMENTS
    ),
    Case("mittag_leffler, three parameters", "points", (100, 3000, 30_000), prabhakar),
    Case("l1_loss, its gradient", "times", (100, 10_000, 100_000), l1_loss_gradient),
]
