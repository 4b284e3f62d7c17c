"""A solve that cannot meet its tolerance says where and why, and keeps the valid part."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fpinn
from benchmarks.problems import Known


def failure(problem, *args, **options):
    with pytest.raises(fpinn.SolveError) as caught:
        fpinn.solve(problem, *args, **options)
    return caught.value


def test_overharvesting_blows_up(method):
    error = failure(fpinn.models.harvesting(order=0.4), method)
    assert "blows up near t = 0.24" in str(error)
    assert error.time == pytest.approx(0.245, abs=1e-3) == error.solution.t_span[1]
    with pytest.raises(ValueError, match="outside the span"):
        error.solution(0.3)


def test_the_part_before_a_blow_up_is_valid(method, assert_kept):
    problem = fpinn.models.logistic(order=1, rate=1, u0=-1)
    error = failure(problem, method)
    assert "blows up" in str(error) and error.time == pytest.approx(math.log(2), abs=1e-3)
    assert_kept(Known(problem, lambda t: 1 / (1 - 2 * np.exp(-t))), error.solution)


def test_overflow(method):
    error = failure(fpinn.models.exponential(order=1, rate=1000), method)
    assert "overflows" in str(error) and error.time == pytest.approx(0.7, abs=0.02)


def test_a_right_hand_side_that_turns_nan(method, assert_kept):
    problem = fpinn.Problem(lambda t, u: jnp.sqrt(0.5 - t), 1.0, 1.0)
    error = failure(problem, method)
    assert "NaN" in str(error) and error.time == pytest.approx(0.5)
    exact = Known(problem, lambda t: 1 + (0.5**1.5 - np.abs(0.5 - t) ** 1.5) / 1.5)
    assert_kept(exact, error.solution)
    at_once = failure(problem.replace(t_span=(1, 2)), method)
    assert "NaN" in str(at_once) and at_once.time == 1 and at_once.solution is None


@pytest.mark.parametrize("order", [0.4, 0.8, 1.0])
def test_an_unstable_equation_stops_while_it_is_still_right(order, method, assert_kept):
    def rhs(t, u):
        return rate * (u - 1 - t) + t ** (1 - order) / math.gamma(2 - order)

    for rate in np.array([30.0, 47.0, 300.0, 1e5]) ** order:
        problem = fpinn.Problem(rhs, 1.0, order)
        error = failure(problem, method)
        assert "unstable" in str(error) and error.time > 11 / rate ** (1 / order)
        assert_kept(Known(problem, lambda t: 1 + t), error.solution)


@pytest.mark.optimized
def test_chaos_stops_where_two_methods_still_agree(tmp_path):
    def lorenz(t, u):
        x, y, z = u
        return jnp.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    problem = fpinn.Problem(lorenz, [-8.0, 7.0, 27.0], 1.0, 1000)
    errors = [failure(problem, method) for method in (fpinn.Neural(), fpinn.Collocation())]
    assert all("chaotic" in str(error) and 8 < error.time < 30 for error in errors)
    t = np.linspace(0, min(error.time for error in errors), 500)
    difference = np.abs(errors[0].solution(t) - errors[1].solution(t)).max()
    assert difference <= errors[0].solution.error + errors[1].solution.error
    assert 'error_control="local"' in str(errors[0])

    # Local control goes on, and knows how long its values are right.
    followed = fpinn.solve(problem, fpinn.Collocation(), rtol=1e-4, error_control="local")
    t = np.linspace(0, followed.trusted_until, 500)
    assert 3 < followed.trusted_until < errors[1].time and followed.error > 10
    assert np.abs(followed(t) - errors[1].solution(t)).max() < 1e-4 * 20
    assert np.mean(followed(np.arange(1000.0))[:, 2]) == pytest.approx(23.55, abs=0.5)
    followed.save(tmp_path / "lorenz.npz")
    assert fpinn.load(tmp_path / "lorenz.npz").trusted_until == followed.trusted_until
    for control in "local", "global":
        short = fpinn.solve(problem.replace(t_span=1), fpinn.Collocation(), error_control=control)
        assert short.trusted_until == 1
    with pytest.raises(ValueError, match="windows that adapt"):
        fpinn.solve(problem, fpinn.Collocation(panels=8), error_control="local")
    with pytest.raises(ValueError, match='"global" or "local"'):
        fpinn.solve(problem, error_control=None)


def test_endless_switching_and_coarse_times_end_quickly():
    sliding = failure(fpinn.Problem(lambda t, u: -jnp.sign(u), 1.0, 1.0, 5), fpinn.Collocation())
    assert "sticks" in str(sliding) and sliding.time == pytest.approx(1)
    assert sliding.solution.windows < 10_000
    late = fpinn.models.harvesting(t_span=(1e9, 1e9 + 1))
    assert "rounding" in str(failure(late, fpinn.Collocation()))


@pytest.mark.optimized
def test_a_train_of_spikes_is_no_blow_up():
    def van_der_pol(t, u):
        return jnp.array([u[1], 1000 * (1 - u[0] ** 2) * u[1] - u[0]])

    error = failure(fpinn.Problem(van_der_pol, [2, 0], 0.9, 4000), fpinn.Collocation())
    assert "blows up" not in str(error) and error.time > 1500


def test_a_component_of_pure_rounding_needs_atol():
    def rhs(t, u):
        return jnp.array([-u[0], u[0] - jnp.exp(-t)])

    problem = fpinn.Problem(rhs, [1.0, 0.0], 1.0)
    assert "atol" in str(failure(problem, fpinn.Collocation()))
    assert abs(fpinn.solve(problem, fpinn.Collocation(), atol=1e-12)(1.0)[1]) < 1e-12


@pytest.mark.parametrize(
    "options, kind, words",
    [
        ({"rtol": 1e-17}, ValueError, "finer than float64"),
        ({"rtol": -1.0}, ValueError, "negative"),
        ({"rtol": math.nan}, ValueError, "rtol"),
        ({"atol": [1, 2]}, ValueError, "shape of u0"),
        ({"method": "neural"}, TypeError, "fpinn.Neural()"),
        ({"method": fpinn.Collocation}, TypeError, "fpinn.Collocation()"),
    ],
)
def test_bad_arguments(options, kind, words):
    with pytest.raises(kind, match=words):
        fpinn.solve(fpinn.models.logistic(), **options)


def test_single_precision_is_refused_or_kept():
    fpinn.solve(fpinn.models.logistic())
    with jax.enable_x64(False):
        problem = fpinn.models.logistic()
        with pytest.raises(ValueError, match="JAX_ENABLE_X64=1"):
            fpinn.solve(problem)
        value = fpinn.solve(problem, rtol=1e-3)(1.0)
        assert value.dtype == np.float32 and abs(value - 0.957498393338) < 1e-3
