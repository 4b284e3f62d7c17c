"""`solve` with each of the other kernels."""

import warnings
from functools import cache, partial

import jax.numpy as jnp
import numpy as np

import fpinn
from benchmarks import kernel_peers
from benchmarks.cases import Case, Peer, fewest_steps, relative_error
from fpinn import kernels

KERNELS = [
    kernels.Tempered(0.3),
    kernels.AtanganaBaleanu(),
    kernels.CaputoFabrizio(),
    kernels.Hadamard(),
    kernels.Psi(lambda t: t + jnp.arctan(t)),
    kernels.Distributed(lambda a: 3 * a**2),
    kernels.VariableOrder(lambda t: 0.75 + 0.15 * jnp.cos(t / 3)),
    kernels.Laplace(lambda s: 1 / (s**0.8 + 0.5 * s**0.3)),
]
SETTLED = 0.1  # of the span, before which the peers are least accurate
warnings.simplefilter("ignore", fpinn.JumpWarning)


def curve(problem, rtol=None):
    t = np.linspace(*problem.t_span, 101)
    return t, fpinn.solve(problem, rtol=rtol)(t)


def forced(kernel, span):
    def rhs(t, u):
        return 0.6 * jnp.cos(0.8 * t) - u - 0.3 * u**3

    order = kernel.highest_order and 0.76  # three kernels take none
    return partial(curve, fpinn.Problem(rhs, 0.2, order, (1, 1 + span), kernel=kernel))


def beside(name, run, kernel, largest):
    """The logistic equation, which the peers solve to first order."""
    order, end = kernel.highest_order and kernel_peers.ORDER, kernel_peers.END
    problem = fpinn.Problem(lambda t, u: u * (1 - u), kernel_peers.START, order, end, kernel=kernel)
    reference = cache(partial(fpinn.solve, problem, rtol=1e-10))

    def error(_digits, curve):
        (t, u), late = curve, curve[0] >= SETTLED * end
        return relative_error(np.asarray(u)[late], reference()(t[late].clip(0, end)))

    def peer(digits):
        return fewest_steps(run, partial(error, digits), 10.0**-digits, 10**digits, 1)

    return Case(
        f"{type(kernel).__name__}, logistic growth",
        "digits",
        (2, 3, 4),
        lambda digits: partial(curve, problem, 10.0**-digits),
        Peer(name, peer, error, largest),
    )


CASES = [
    *(
        Case(f"kernels.{type(each).__name__}", "time units", (10, 100, 1000), partial(forced, each))
        for each in KERNELS
    ),
    beside(
        "pycaputo",
        partial(kernel_peers.pycaputo_fabrizio, "AtanganaSeda2"),
        kernels.CaputoFabrizio(),
        largest=4,
    ),
    beside(
        "vofd",
        kernel_peers.vofd_variable_order,
        kernels.VariableOrder(kernel_peers.rising_order),
        largest=3,
    ),
]
