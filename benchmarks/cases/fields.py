"""PDEs by `Spectral` and by `PINN`, and `fpinn solve` for one."""

from functools import cache, partial

import jax.numpy as jnp
import numpy as np

import fpinn
from benchmarks.cases import Case, Peer, command, fewest_steps, input_file, relative_error
from benchmarks.pde import l1_with_differences
from benchmarks.pde_problems import cube, fisher
from fpinn import pde


def allen_cahn(dimension, span):
    return pde.Problem(
        lambda t, x, u: 0.02 * u.laplacian + u.value - u.value**3 + 0.2 * jnp.sin(t),
        u0=lambda x: 0.6 * jnp.prod(jnp.cos(np.pi * x)),
        order=0.75,
        t_span=span,
        domain=cube(dimension, 0.0),
        boundary=pde.Neumann(),
    )


def solving(dimension, span):
    return partial(fpinn.solve, allen_cahn(dimension, span))


def front(digits):
    problem, t, x = fisher(1), np.linspace(0, 2, 41), np.linspace(-1, 1, 101)
    return lambda: (t, x, fpinn.solve(problem, rtol=10.0**-digits)(t, x))


@cache
def exact_front():
    return fpinn.solve(fisher(1), rtol=1e-8)


def front_error(_digits, field):
    t, x, u = field
    return relative_error(u, exact_front()(t, x))


def l1_front(digits):
    run = partial(l1_with_differences, 1)
    guess = round(10 ** (digits / 1.4))
    return fewest_steps(run, partial(front_error, digits), 10.0**-digits, guess, 1.4)


def pellet(digits):
    """A substance that enters a round pellet through its rim, and is used up inside."""
    problem = pde.Problem(
        lambda t, x, u: 0.3 * u.laplacian - u.value / (1 + u.value),
        u0=lambda x: 0.2 + 0.1 * x[0],
        order=0.8,
        t_span=1,
        domain=pde.Ball([0, 0], 1),
        boundary=pde.Dirichlet(lambda t, x: 0.2 + 0.1 * x[0] + 0.5 * t**0.8),
    )
    return partial(fpinn.solve, problem, fpinn.PINN(), rtol=10.0**-digits)


def evaluation(points):
    x = np.random.default_rng(3).uniform(0, 1, (points, 2))
    return partial(solving(2, 1)(), np.linspace(0, 1, 10), x)


def solve_command(span):
    source = f"from benchmarks.cases.fields import allen_cahn\nproblem = allen_cahn(1, {span})\n"
    input_file("field.py").write_text(source)
    return command("solve", input_file("field.py"), "--plot", "field.png")


CASES = [
    Case(
        "Spectral, Fisher-KPP",
        "digits",
        (2, 3, 4, 5),
        front,
        Peer("L1 with SciPy", l1_front, front_error),
    ),
    Case("Spectral, on a line", "time units", (2, 20, 200), partial(solving, 1)),
    Case("Spectral, on a square", "time units", (1, 2, 20), partial(solving, 2)),
    Case("PINN, on a disc", "digits", (1, 2, 3), pellet),
    Case("pde.Solution(t, x)", "points", (100, 10_000, 100_000), evaluation),
    Case("fpinn solve PDE.py --plot", "time units", (2, 10, 100), solve_command),
]
