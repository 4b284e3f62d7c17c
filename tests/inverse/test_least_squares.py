"""The compiled search and the one on the host, on the same problems."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from fpinn.inverse.descent import Settings, descend
from fpinn.inverse.least_squares import levenberg_marquardt, with_jacobian

SETTINGS = Settings(rtol=1e-10, atol=1e-26, evaluations=100, damping=1e-3)


def searches(residuals):
    linearise = jax.jit(lambda x, *data: with_jacobian(lambda x: residuals(x, *data))(x))

    @jax.jit
    def compiled(box, *data):
        return levenberg_marquardt(lambda x: linearise(x, *data), box, np.inf, SETTINGS)

    def on_the_host(box, *data):
        def with_cost(x):
            values, jacobian = map(np.asarray, linearise(x, *data))
            return values @ values, values, jacobian

        return descend(with_cost, box, np.inf, SETTINGS)

    return compiled, on_the_host


@pytest.mark.parametrize(
    "search", searches(lambda x: jnp.stack([10 * (x[1] - x[0] ** 2), 1 - x[0]]))
)
@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [(-9.0, 9.0, 1.0), (-9.0, 0.5, 0.5), (-0.3, -0.3, -0.3)],
    ids=["inside", "on a bound", "fixed"],
)
def test_follows_rosenbrocks_valley(search, lower, upper, expected):
    found = search(np.array([[-1.2, 1], [lower, -9], [upper, 9]]))
    assert found.converged
    np.testing.assert_allclose(found.x, [expected, expected**2], atol=1e-5)


@pytest.mark.parametrize("search", searches(lambda x, matrix, target: matrix @ x - target))
@given(st.integers(0, 10**6))
def test_agrees_with_scipy_on_bounded_linear_problems(search, seed):
    random = np.random.default_rng(seed)
    matrix, target = random.normal(size=(9, 4)) + 2, random.normal(size=9)
    expected = lsq_linear(matrix, target, (-0.3, 0.3), method="bvls")
    found = search(np.outer([0, -0.3, 0.3], np.ones(4)), matrix, target)
    assert found.cost == pytest.approx(2 * expected.cost, rel=1e-8)


@pytest.mark.parametrize("search", searches(lambda x: jnp.log(x) + 5))
def test_steps_back_from_points_without_a_value_and_reports_a_hopeless_start(search):
    assert search(np.array([[1], [-np.inf], [np.inf]])).x[0] == pytest.approx(np.exp(-5))
    hopeless = search(np.array([[-1], [-np.inf], [np.inf]]))
    assert hopeless.blocked
    assert not hopeless.converged
    assert hopeless.cost == np.inf
