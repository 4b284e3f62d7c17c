"""Verdicts and thresholds against closed forms and the roots of polynomials."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.polynomial import Polynomial

from benchmarks.dynamics import HUTCHINSON, LOGISTIC
from fpinn import Problem, SweepWarning, kernels, stability

LINEAR = Problem(lambda t, u, matrix: matrix @ u, [1.0, 1.0], 0.5, params=np.eye(2))
SCALAR = Problem(lambda t, u, p: p["c"] * u, 0.0, 0.7, params={"c": -1.0})


def test_one_order_turns_at_the_least_angle_and_mixed_orders_in_proportion(tmp_path):
    def chen(t, u):
        x, y, z = u
        return jnp.array([35 * (y - x), -7 * x - x * z + 28 * y, x * y - 3 * z])

    problem = Problem(chen, [8.0, 8.0, 21.0], 0.8)
    found = stability(problem)
    angle = np.abs(np.angle(np.roots([1, 10, 84, 4410]))).min()
    assert found.stable is True and found.critical_order == pytest.approx(angle / (np.pi / 2))
    assert found.critical_order == pytest.approx(0.824, abs=5e-4)
    np.testing.assert_allclose(found.equilibrium, [63**0.5, 63**0.5, 21], rtol=1e-14)
    assert stability(problem, near=[0, 0, 0]).critical_order == 0
    found.plot(tmp_path / "eigenvalues.png")

    # s^(a + b) = -1 has its roots on the axis where a + b = 2.
    mixed = stability(LINEAR.replace(order=[0.5, 1.0], params=np.array([[0, 1.0], [-1, 0]])))
    np.testing.assert_allclose(mixed.critical_order, [2 / 3, 4 / 3], atol=1e-8)
    mixed.plot(tmp_path / "turning.png")


@given(st.integers(0, 2**32 - 1), st.integers(1, 10), st.integers(1, 10))
def test_mixed_orders_agree_with_the_roots_of_a_polynomial(seed, first, second):
    (a, b), (c, d) = matrix = np.random.default_rng(seed).normal(size=(2, 2)) - 0.5 * np.eye(2)
    w = Polynomial([0, 1])  # s^0.1
    least = np.abs(np.angle(((w**first - a) * (w**second - d) - b * c).roots())).min()
    assume(abs(least - np.pi / 20) > 1e-6)
    in_other_units = matrix * [[1, 1e7], [1e-7, 1]]
    found = stability(LINEAR.replace(order=[first / 10, second / 10], params=in_other_units))
    assert found.verdict == ("stable" if least > np.pi / 20 else "unstable")


def test_a_delay_and_a_map_turn_where_theory_says(tmp_path):
    found = stability(HUTCHINSON, near=19, delays=[0.2, 0.4, 0.6, 50])
    assert found.stable.tolist() == [True, True, False, False]
    assert found.thresholds == pytest.approx([0.4446949634], abs=1e-8)
    found.plot(tmp_path / "branches.png")

    assert stability(LOGISTIC, near=1, mu=[2.0, 1.0]).thresholds == pytest.approx(
        [2**0.8], abs=1e-8
    )
    found = stability(LOGISTIC, near=1, mu=1.7)
    assert found.stable and found.critical_order == pytest.approx(np.log2(1.7), abs=1e-8)


@pytest.mark.parametrize("near", [5, -5])
@pytest.mark.parametrize("r", [[1.3, -0.7], [-1, 0, 1], np.linspace(-1, 1.2, 4)])
def test_crossing_equilibria_trade_their_stability(r, near):
    """From above, the search finds the stable one on both sides, and from below the other."""
    crossing = Problem(lambda t, u, r: (jnp.sin(r) - u) * (u + r), 1.0, 0.7, params=1.0)
    found = stability(crossing, near, params=r)
    assert found.stable[0] == found.stable[-1] == (near > 0)
    assert found.thresholds == pytest.approx([0], abs=1e-7)


@pytest.mark.parametrize(
    ("kernel", "threshold"),
    [
        (kernels.Tempered(0.5), 0.5**0.7),
        (kernels.AtanganaBaleanu(), 0),
        (kernels.Distributed(lambda a: 6 * a * (1 - a)), 0),
        (kernels.Laplace(lambda s: 1 / (s + 0.5)), 0.5),
    ],
)
def test_other_kernels(kernel, threshold):
    found = stability(SCALAR, kernel=kernel, c=threshold + np.array([-9, -1e-6, 1e-6, 1]))
    assert found.verdict.tolist() == ["stable", "stable", "unstable", "unstable"]


def test_several_terms_with_changing_coefficients():
    plate = Problem.multi_term([1, 0.5, 0.5], [2, 1.5, 0], lambda t, u: 8.0, 0.0, derivatives0=(0,))
    found = stability(plate, c=[[1, 0.5, 0.5], [1, -0.3, 2]])
    assert found.stable.tolist() == [True, False] and found.equilibrium == pytest.approx([16, 4])


def test_what_a_linearisation_cannot_tell_is_not_guessed():
    def rhs(t, u, weights):
        return weights @ jnp.array([u, u**3, abs(u), u**2 + 1, jnp.cos(t)])

    weights = [
        [-1, 0, 0, 0, 0],
        [0, -1, 0, 0, 0],
        [-1, 0, 0.5, 0, 0],
        [0, 0, 0, 1, 0],
        [-1, 0, 0, 0, 1],
    ]
    problem = Problem(rhs, 0.3, 0.7, params=np.zeros(5))
    with pytest.warns(SweepWarning) as caught:
        found = stability(problem, params=weights)
    assert found.verdict.tolist() == ["stable", "marginal", "unknown", "unknown", "unknown"]
    reasons = {each.message.indices[0]: str(each.message) for each in caught}
    assert "kink" in reasons[2] and "no equilibrium." in reasons[3] and "with time" in reasons[4]

    with pytest.warns(SweepWarning, match="with time"):
        forced = stability(problem, params=[weights[0], *[weights[4]] * 4])
    assert not forced.thresholds.size

    for order in 1.0, [0.9, 0.6]:  # a total that is conserved
        conserving = LINEAR.replace(order=order, params=np.array([[-1, 2.0], [1, -2]]))
        assert stability(conserving).verdict == "marginal"
    assert stability(SCALAR, order=[1.3, 2]).verdict.tolist() == ["stable", "marginal"]
    assert stability(LINEAR, order=1, params=np.array([[0, 1.0], [-1, 0]])).verdict == "marginal"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"impulses": [(0.5, 1.0)]}, "never rests"),
        ({"kernel": kernels.VariableOrder(lambda t: 0.6 + 0.1 * t)}, "changes with time"),
        ({"kernel": kernels.Psi(lambda t: 1 - jnp.exp(-t))}, "does not keep rising"),
        ({"near": [[1.0, 2.0]]}, "near has shape"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(ValueError, match=message):
        stability(SCALAR, **changes)
