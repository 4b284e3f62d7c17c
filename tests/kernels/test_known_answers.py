"""Each kernel against closed forms and Laplace inversion. The tests share compiled solvers."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import integrate, special

import fpinn
from benchmarks.kernel_problems import RELAXATIONS, decay, inverted
from fpinn import kernels, mittag_leffler
from fpinn.operators.density import DENSITY_NODES, density_rule

pytestmark = pytest.mark.filterwarnings("ignore::fpinn.errors.JumpWarning")

VALUES = {
    "tempered": (2, 0.09682219262316),
    "atangana-baleanu": (2, 0.3385504704342),
    "caputo-fabrizio": (2, 0.2620323416596),
    "hadamard": (3, 0.3799276321592),
    "distributed": (1, 0.8940016163942),
    "prabhakar": (2, 0.3733308511964),
    "scarpi": (1, 0.4212013003269),
}


def assert_solves(problem, exact):
    solution, (first, last) = fpinn.solve(problem), problem.t_span
    t = first + (last - first) * np.array([0, 1e-6, 0.01, 0.3, 0.7, 1])
    error = np.abs(solution(t) - exact(t)).max()
    assert error <= 1e-8 and error <= 3 * solution.error + 1e-13
    return solution


@pytest.mark.parametrize("name", RELAXATIONS)
def test_relaxation_and_its_stored_file(name, tmp_path):
    known = RELAXATIONS[name]()
    assert_solves(known.problem, known.exact).save(tmp_path / "u.npz")
    solution = fpinn.load(tmp_path / "u.npz")
    assert solution.kernel == type(known.problem.kernel).__name__
    assert solution.order == known.problem.order
    time, value = VALUES.get(name) or (1, float(known.exact(np.array(1.0))))
    assert solution(time) == pytest.approx(value, abs=1e-8)


def test_initial_derivatives_are_taken_in_t():
    def swing(clock, slope):
        z = -(clock**1.5)
        return mittag_leffler(z, 1.5) + slope * clock * mittag_leffler(z, 1.5, 2)

    problem = fpinn.Problem(decay, 1.0, 1.5, (2, 5), derivatives0=[0.3])
    assert_solves(problem.replace(kernel=kernels.Hadamard()), lambda t: swing(np.log(t / 2), 0.6))
    tempered = problem.replace(kernel=kernels.Tempered(0.5))
    assert_solves(tempered, lambda t: np.exp(1 - t / 2) * swing(t - 2, 0.8))


@pytest.mark.parametrize("span", [2, 200])
def test_a_clock_that_loses_digits_and_then_stops(span):
    problem = fpinn.Problem(decay, 1.0, 0.7, span, kernel=kernels.Psi(lambda t: 1 - jnp.exp(-t)))
    assert_solves(problem, lambda t: mittag_leffler(-((-np.expm1(-t)) ** 0.7), 0.7))


def test_u_jumps_again_at_a_break():
    def relaxed(t):
        return np.where(t > 0, np.exp(-0.7 / 1.3 * t) / 1.3, 1)

    kernel = kernels.CaputoFabrizio()
    problem = fpinn.Problem(lambda t, u: (t > 1) - u, 1.0, 0.7, 3, breaks=[1], kernel=kernel)
    assert_solves(problem, lambda t: relaxed(t) + 1 - relaxed(t - 1))


def test_a_jump_follows_a_sharp_turn_of_its_branch():
    solution = fpinn.solve(fpinn.models.logistic(u0=1e-9, kernel=kernels.CaputoFabrizio()))
    assert 1e-9 + solution.jump == pytest.approx((2 + np.sqrt(4 + 12e-9)) / 6, abs=1e-12)


def with_transform(limit=0, shift=0, power=1, frequency=0, delay=0, modulus=0):
    """Many transforms in one compiled program."""
    numbers = np.array([limit, shift, power, frequency, delay, modulus], float)

    def transform(s):
        limit, shift, power, frequency, delay, modulus = jnp.asarray(numbers)
        base = jnp.where(modulus > 0, abs(s), s + shift + frequency**2 / s)
        return limit + base**-power * jnp.exp(-delay * s)

    return fpinn.Problem(decay, 1.0, t_span=3, kernel=kernels.Laplace(transform))


@pytest.mark.parametrize(
    ("limit", "shift", "power"),
    [(0, 1, 1), (0, 0.5, 0.7), (0.3, 0, 1), (0.3, 0, 0.1), (0, 0, 1.5), (0, 0, 0.2), (0, 3, 4)],
)
def test_transforms(limit, shift, power):
    exact = inverted(lambda s: limit + (s + shift) ** -power)
    solution = assert_solves(with_transform(limit, shift, power), exact)
    assert solution.jump == pytest.approx(-limit / (1 + limit), abs=1e-10)


@pytest.mark.parametrize(
    "flaw",
    [
        {"frequency": 1},
        {"frequency": 1, "power": 0.5},
        {"delay": 1},
        {"modulus": 1, "power": 0.5},
        {"shift": -1},
        {"power": -0.5},
    ],
    ids=str,
)
def test_transforms_that_are_refused(flaw):
    with pytest.raises(fpinn.KernelError, match="analytic off the negative real axis"):
        fpinn.solve(with_transform(**flaw))


def with_pulse(height):
    kernel = kernels.VariableOrder(lambda t: 0.5 + height * jnp.exp(-(((t - 1.71) / 0.003) ** 2)))
    return fpinn.Problem(decay, 1.0, t_span=3, kernel=kernel)


def test_a_short_pulse_in_the_order_is_found():
    """The value is from a solve with breaks around the pulse. Without the pulse it is 0.3555."""
    assert fpinn.solve(with_pulse(0.3))(1.71) == pytest.approx(0.35319708, abs=2e-8)
    assert fpinn.solve(with_pulse(0.5))(3) > 0  # it touches 1
    for height in 0.9, -0.7:
        with pytest.raises(fpinn.KernelError, match=r"above 0 and at most 1, but is .* t = 1\.70"):
            fpinn.solve(with_pulse(height))


@jax.jit
def beta_moment(p, q, low=0.0, high=1.0):
    def density(a):
        return jnp.where((a >= low) & (a <= high), a ** (p - 1) * (1 - a) ** (q - 1), 0)

    traced = kernels.Distributed(density).weight
    return density_rule(traced) @ np.exp(5 * DENSITY_NODES)


@pytest.mark.parametrize(
    ("p", "q"), [(1, 1), (2, 5), (0.5, 0.5), (0.3, 2), (2, 0.1), (1.5, 1.005), (400, 100)]
)
def test_beta_densities(p, q):
    exact = special.beta(p, q) * special.hyp1f1(p, p + q, 5)
    assert beta_moment(float(p), float(q), 0.0, 1.0) == pytest.approx(exact, rel=1e-11, abs=0)


def test_steps_and_densities_without_an_integral():
    exact = (np.exp(5 * 0.77) - np.exp(5 * 0.21)) / 5
    assert beta_moment(1.0, 1.0, 0.21, 0.77) == pytest.approx(exact, rel=1e-11)
    assert np.isnan(beta_moment(0.0, 1.0, 0.0, 1.0)) and np.isnan(beta_moment(1.0, -1.0, 0.0, 1.0))


@jax.jit
@jax.grad
def slopes_of_a_moment(x):
    low, high, power, peak, bins = x

    def density(a):
        tent = jnp.maximum(0, 0.1 - jnp.abs(a - peak))
        return (
            jnp.where((a >= low) & (a <= high), (a - low) ** power, 0) + tent + jnp.floor(bins * a)
        )

    return density_rule(kernels.Distributed(density).weight) @ np.exp(5 * DENSITY_NODES)


@pytest.mark.parametrize(
    "x", [(0.21, 0.77, 0, 0.3, 0.5), (0.25, 0.5, 1.5, 0.5, 3.5), (0.001, 0.999, 2, 0.75, 40.5)]
)
def test_the_steps_and_kinks_of_a_density_have_derivatives(x):
    low, high, power, peak, bins = x
    steps = np.arange(1, bins) / bins
    at_high = (high - low) ** power * np.exp(5 * high)

    def integral(weight):
        return integrate.quad(lambda a: np.exp(5 * a), low, high, weight=weight, wvar=(power, 0))[0]

    exact = [
        5 * integral("alg") - at_high,
        at_high,
        integral("alg-loga"),
        np.exp(5 * peak) * 2 * (np.cosh(0.5) - 1) / 5,
        steps @ np.exp(5 * steps) / bins,
    ]
    slopes = slopes_of_a_moment(np.array(x))
    np.testing.assert_allclose(np.delete(slopes, 3), np.delete(exact, 3), rtol=1e-6)
    # The panel around a kink is resolved for the whole integral, of which the tent is a sliver.
    assert slopes[3] == pytest.approx(exact[3], abs=1e-6 * np.abs(exact).max())
    np.testing.assert_allclose(slopes[1], at_high, rtol=1e-9)
    if not power:
        np.testing.assert_allclose(slopes[0], exact[0], rtol=1e-9)


@pytest.mark.parametrize("order", [0.1, 0.7])
def test_a_narrow_bump_of_orders(order):
    """Under the bump, s^a has the mean s^order exp((width log s)^2 / 2)."""
    width = 0.01
    kernel = kernels.Distributed(lambda a: jax.scipy.stats.norm.pdf(a, order, width))
    exact = inverted(lambda s: s**-order * mpmath.exp(-((width * mpmath.log(s)) ** 2) / 2))
    assert_solves(fpinn.Problem(decay, 1.0, t_span=3, kernel=kernel), exact)
