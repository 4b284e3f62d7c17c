"""The default solve under jit, vmap and grad, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import gamma

import fpinn
from fpinn import Problem, Status, mittag_leffler


def assert_slopes(found, exact, x, step=1e-5):
    """Central differences of a closed form have about nine digits."""
    slopes = [
        (exact(x + step * unit) - exact(x - step * unit)) / 2 / step for unit in np.eye(len(x))
    ]
    np.testing.assert_allclose(found, slopes, rtol=1e-6, atol=1e-8)


def relaxed(order, rate, t):
    return float(mittag_leffler(-rate * t**order, order))


@jax.jit
@jax.vmap
def slopes_and_outcome(x, others):
    """Of u' = rate (1 - u) + square u^2 + force cos(speed t). One program serves two tests."""

    def early_and_late(x):
        (order, rate, u0), (square, force, speed) = x, others

        def rhs(t, u):
            return rate * (1 - u) + square * u**2 + force * jnp.cos(speed * t)

        solution = fpinn.solve(Problem(rhs, u0, order))
        early, late = solution(np.array([0.01, 1.0]))
        return early + late, (early, solution.status, solution.reached)

    return jax.grad(early_and_late, has_aux=True)(x)


def test_at_an_equilibrium_the_windows_resolve_the_derivative():
    def exact(x):
        return 2 + (x[2] - 1) * (relaxed(*x[:2], 0.01) + relaxed(*x[:2], 1.0))

    points = np.array([[0.7, 300.0, 1.0], [0.4, 2.0, 3.0], [1.0, 1.5, 0.0], [1.2, 1.0, 0.0]])
    slopes, _ = slopes_and_outcome(points, np.zeros((4, 3)))
    for found, x in zip(slopes[:3], points[:3], strict=True):
        assert_slopes(found, exact, x)
    assert np.isnan(slopes[3]).all()  # an order above 1 needs derivatives0


def test_a_traced_failure_says_why():
    points = np.array([[1, 0, 1], [1, 0, 1], [1, 0, 1], [-0.5, 0, 1]])
    others = np.array([[-1, 1, 1], [1e3, 1, 1e-3], [1e-5, 1, 1e5], [1, 1, 1]])
    _, (values, status, reached) = slopes_and_outcome(points, others)
    expected = [Status.SOLVED, Status.INACCURATE, Status.TOO_MANY_WINDOWS, Status.ILL_POSED]
    assert status.tolist() == expected and np.isnan(values).tolist() == [False, True, True, True]
    np.testing.assert_allclose(reached[:2], [1, 1e-3], rtol=1e-3)


def test_in_a_switch_time_a_dose_and_the_time_of_an_event():
    def event_time(x):
        switch, time, dose, level = x
        problem = Problem(lambda t, u: (t > switch) - u, 0.0, 0.7, 9, impulses=[(time, dose)])
        return fpinn.solve(problem, fpinn.Collocation(), event=lambda t, u: u - level).event_time

    def u(t, x):
        return 1 - relaxed(0.7, 1, t - x[0]) + x[2] * relaxed(0.7, 1, t - x[1])

    x = np.array([0.5, 0.8, 0.1, 0.75])
    slopes = jax.jit(jax.value_and_grad(event_time))
    time, found = slopes(x)
    assert u(time, x) == pytest.approx(0.75, abs=1e-9)
    rate = (u(time + 1e-5, x) - u(time - 1e-5, x)) / 2e-5
    assert_slopes(found, lambda x: (x[3] - u(time, x)) / rate, x)


def test_a_jump_that_a_loop_hides_gives_no_derivative():
    def end(level):
        def rhs(t, u):
            return jax.lax.while_loop(
                lambda s: s[0] < 1, lambda _: (1, 1.0 + (u > level)), (0, 0.0)
            )[1]

        return fpinn.solve(Problem(rhs, 0.0, 1.0), fpinn.Collocation(), rtol=1e-6)(1.0)

    value, slope = jax.jit(lambda level: jax.jvp(end, (level,), (1.0,)))(0.37)
    assert value == pytest.approx(1.63, rel=1e-6) and np.isnan(slope)


def test_in_a_lag():
    def end(x):
        problem = Problem.delayed(lambda t, u, lagged: -lagged[0], 1.0, x[0], [x[1]], 5)
        return fpinn.solve(problem, fpinn.Collocation())(4.6)

    def exact(x):
        k = np.arange(1, 6)
        return np.sum((-1) ** k * (4.6 - (k - 1) * x[1]) ** (k * x[0]) / gamma(k * x[0] + 1))

    x = np.array([0.6, 1.0])
    assert_slopes(jax.jit(jax.jacfwd(end))(x), exact, x)
