"""`solve` on each kind of ordinary equation."""

import warnings
from functools import cache, partial
from itertools import count

import jax
import jax.numpy as jnp
import numpy as np

import fpinn
from benchmarks import peers, problems, work_precision
from benchmarks.cases import Case, Peer, fewest_steps, relative_error
from benchmarks.sparse_problems import Gaussian
from benchmarks.switches import predictor_corrector

SPANS = (10, 100, 1000)


def curve(problem, method=None, **options):
    """A call that solves a problem and evaluates it at 101 times."""
    t = np.linspace(*problem.t_span, 101)
    return lambda: (t, fpinn.solve(problem, method, **options)(t))


def error_of(build):
    """The error of a curve of the problem `build(size)`, against a far tighter solve."""
    reference = cache(lambda size: fpinn.solve(build(size), fpinn.Collocation(), rtol=1e-9))
    return lambda size, curve: relative_error(curve[1], reference(size)(curve[0]))


def growth_model(name):
    """Each call builds the model at a new order, solves it and evaluates 1,024 times."""
    model, t = fpinn.models.BY_NAME[name], problems.dense_times((0, 1))
    order, error = work_precision.ORDER, partial(work_precision.error_of, name)

    def own(digits):
        orders = count(order, 1e-15)  # new numbers, and the same answer
        return lambda: (t, fpinn.solve(model(order=next(orders)), rtol=10.0**-digits)(t))

    def pycaputo(digits):
        *settings, steps = peers.BEST_PYCAPUTO[name]
        run = partial(peers.pycaputo_model, name, order, *settings)
        if digits == 8:
            return partial(run, steps)
        guess = round(steps * 10 ** ((digits - 8) / (1 + order)))
        return fewest_steps(run, error, 10.0**-digits, guess, 1 + order)

    peer = Peer("pycaputo", pycaputo, lambda _, curve: error(curve))
    return Case(f"solve, {name} growth", "digits", (2, 4, 6, 8), own, peer)


def beside_pycaputo(name, unit, sizes, build, settings, largest):
    """Both sides go to 1e-4. `settings(size)` gives the peer's source, method, grading and more."""
    error = error_of(build)

    def pycaputo(size):
        problem, (source, method, grading, steps, jacobian) = build(size), settings(size)
        equation = source, problem.u0, [problem.order] * problem.u0.size, problem.t_span[1]
        run = partial(peers.run_pycaputo, *equation, method, grading, jacobian=jacobian)
        return fewest_steps(run, partial(error, size), 1e-4, steps, 1 + problem.order)

    peer = Peer("pycaputo", pycaputo, error, largest)
    return Case(name, unit, sizes, lambda size: curve(build(size), rtol=1e-4), peer)


def van_der_pol_settings(_span):
    def source(t, u):
        return np.array([u[1], 1.5 * (1 - u[0] ** 2) * u[1] - u[0]])

    return source, "ExplicitTrapezoidal", 1.0, 1727, None


def chain_settings(size):
    """The chain is too stiff for pycaputo's explicit methods."""
    matrix = 100 * np.diff(np.pad(np.eye(size), ((1, 1), (0, 0)), "edge"), 2, axis=0)
    grading, steps = (2.0, 106) if size >= 100 else (3.0, 244)

    def jacobian(t, u):
        return matrix + np.diag(1 - 2 * u)

    return lambda t, u: matrix @ u + u * (1 - u), "Trapezoidal", grading, steps, jacobian


def neuron(method, span):
    """FitzHugh and Nagumo's neuron, which fires again and again."""

    def rhs(t, u):
        return jnp.array([3 * (u[0] - u[0] ** 3 / 3 - u[1] + 0.6), (u[0] + 0.7 - 0.8 * u[1]) / 3])

    return curve(fpinn.Problem(rhs, [-1.0, 0.3], 0.91, span), method)


def competitors(pairs):
    """Species that all compete with each other, so the Jacobian is full."""
    species, random = round(pairs**0.5), np.random.default_rng(11)
    matrix = np.eye(species) + random.uniform(0, 1.2, (species, species)) / species
    rates, u0 = random.uniform(0.5, 2, species), random.uniform(0.05, 0.3, species)
    return curve(fpinn.Problem(lambda t, u: rates * u * (1 - matrix @ u), u0, 0.82, 12))


def sparse_line(points):
    problem, t = Gaussian(points).problem, np.geomspace(1e-9, 1, 16)
    return lambda: (t, fpinn.solve(problem, rtol=1e-6, atol=1e-6)(t))


def sparse_error(points, curve):
    some = np.unique(np.geomspace(1, len(curve[0]), 40).astype(int)) - 1
    return Gaussian(points).error(*(np.asarray(part)[some] for part in curve))


def trapezoidal(points):
    run = partial(Gaussian(points).trapezoidal, grading=2.0)
    return fewest_steps(run, partial(sparse_error, points), 1e-6, 900, 2)


def cities(count):
    """An infection among cities, each with roads to a few of its neighbours on a ring."""
    random = np.random.default_rng(12)
    roads = (np.arange(count)[:, None] + random.integers(-6, 7, (count, 3))) % count

    def rhs(t, u):
        return 0.9 * (1 - u) * (0.7 * u + 0.1 * u[roads].sum(axis=1)) - 0.4 * u

    return curve(fpinn.Problem(rhs, random.uniform(0.001, 0.05, count), 0.77, 10))


def bagley_torvik(span):
    """The problem is made anew in each call, as in a user's loop."""

    def call():
        terms = [1, 0.4, 0.9], [2, 1.5, 0]
        problem = fpinn.Problem.multi_term(*terms, lambda t, u: jnp.cos(t), 1.0, span, None, [0.0])
        return fpinn.solve(problem)

    return call


def elimination(u):
    return -9 * u / (35 + u)


def doses(count):
    random = np.random.default_rng(13)
    times = 12 * np.arange(1, count + 1) + random.uniform(-2, 2, count)
    impulses = list(zip(times, random.uniform(5, 15, count), strict=True))
    span = 12 * (count + 1)
    return curve(fpinn.Problem(lambda t, u: elimination(u), 10.0, 0.86, span, impulses=impulses))


def infusions(count):
    def rhs(t, u):
        return jnp.where(t % 8 < 0.75, 22.0, 0.0) + elimination(u)

    return curve(fpinn.Problem(rhs, 2.0, 0.86, 8 * count))


def until_event(span):
    """A seasonal population whose habitat shrinks, until it falls to a level near the end."""

    def rhs(t, u):
        return u * (1.5 + 0.2 * jnp.sin(1.3 * t) - t / span - u)

    problem = fpinn.Problem(rhs, 1.0, 0.88, 2 * span)
    return lambda: fpinn.solve(problem, event=lambda t, u: u - 0.4).event_time


def hutchinson(lags):
    return fpinn.models.hutchinson(order=0.87, rate=1.95, u0=0.15, t_span=lags)


hutchinson_error = error_of(hutchinson)


def adams(lags):
    def run(steps):
        return np.linspace(0, lags, lags * steps + 1), predictor_corrector(hutchinson(lags), steps)

    return fewest_steps(run, partial(hutchinson_error, lags), 1e-6, 1000, 1.87)


@jax.jit
@partial(jax.grad, argnums=(0, 1))
def misfit_gradient(order, params, span):
    """In the order and two parameters of a forced population."""

    def rhs(t, u, p):
        return u * (p["rate"] + p["swing"] * jnp.sin(t) - u)

    solution = fpinn.solve(fpinn.Problem(rhs, 0.2, order, span, params))
    return ((solution(span * np.linspace(0, 1, 50)) - 1) ** 2).sum()


def gradient(span):
    return partial(misfit_gradient, 0.78, {"rate": 1.1, "swing": 0.4}, float(span))


def by_pinn(span):
    problem = fpinn.Problem(lambda t, u: u * (1.1 + 0.4 * jnp.sin(t) - u), 0.2, 0.78, span)
    return curve(problem, fpinn.PINN())


def l1_problem(_size):
    return fpinn.models.logistic(order=0.83, rate=4.0, u0=0.1)


def by_neural_l1(steps):
    return curve(l1_problem(steps), fpinn.NeuralL1(steps=steps), rtol=np.inf)


def deepxde(_size):
    """4,000 of its steps match 125 of NeuralL1's, as `benchmarks.equal_accuracy` finds."""
    warnings.simplefilter("ignore")
    peers.deepxde_logistic(0.83, 4.0, 0.1, 1, 0)  # its import is not timed
    return partial(peers.deepxde_logistic, 0.83, 4.0, 0.1, 4000, 0)


CASES = [
    *map(growth_model, peers.SOURCES),
    Case("solve, Neural", "time units", SPANS, partial(neuron, fpinn.Neural())),
    Case("solve, Collocation", "time units", SPANS, partial(neuron, fpinn.Collocation())),
    beside_pycaputo(
        "solve, van der Pol to 1e-4",
        "time units",
        SPANS,
        problems.van_der_pol,
        van_der_pol_settings,
        largest=10,
    ),
    beside_pycaputo(
        "solve, a stiff chain to 1e-4",
        "components",
        (10, 100, 1000),
        problems.diffusion_chain,
        chain_settings,
        largest=100,
    ),
    Case("solve, a dense system", "pairs of components", (16, 1600, 16_000), competitors),
    Case(
        "solve, a sparse line to 1e-6",
        "components",
        (100, 1000, 10_000),
        sparse_line,
        Peer("trapezoidal rule with SciPy", trapezoidal, sparse_error, largest=1000),
    ),
    Case("solve, a sparse network", "components", (30, 300, 3000), cities),
    Case("solve, a multi-term equation", "time units", SPANS, bagley_torvik),
    Case("solve, impulses", "doses", (3, 30, 300), doses),
    Case("solve, switches", "infusions", (3, 30, 300), infusions),
    Case("solve, to an event", "time units", SPANS, until_event),
    Case(
        "solve, a delay to 1e-6",
        "lags",
        (10, 100, 1000),
        lambda lags: curve(hutchinson(lags), rtol=1e-6),
        Peer("Adams method in NumPy", adams, hutchinson_error, largest=10),
    ),
    Case("solve, its gradient", "time units", (3, 30, 300), gradient),
    Case("solve, PINN", "time units", (1, 3, 30), by_pinn),
    Case(
        "solve, NeuralL1",
        "steps",
        (125, 500, 5000),
        by_neural_l1,
        Peer("DeepXDE", deepxde, error_of(l1_problem), largest=125),
    ),
]
