import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from benchmarks import exact_operators as exact
from fpinn import mittag_leffler
from tests.test_miscompilation import DEFAULT_OPTIONS


def worst_error(z, alpha, beta):
    values = np.asarray(mittag_leffler(z, alpha, beta))
    errors = [exact.mittag_leffler_error(*x) for x in np.broadcast(values, z, alpha, beta)]
    assert all(np.isinf(value) for value, e in zip(values, errors, strict=True) if e is None)
    return np.max([error for error in errors if error is not None])


@pytest.mark.parametrize(
    ("z", "alpha", "value"),
    [(-30, 0.5, 0.018795888861416751), (-1, 0.125, 0.48195208153504835), (0, 0.7, 1)],
)
def test_known_values(z, alpha, value):
    assert mittag_leffler(z, alpha) == pytest.approx(value, rel=2e-14, abs=0)


@pytest.mark.parametrize(
    ("z", "alpha", "value"),
    [
        (-1e12, 0.8, 1.742599073698e-25),
        (-1e15, 0.8, 1.742599073693e-31),
        (-1e6, 0.999999, 1.000003577e-18),
    ],
)
def test_known_tails(z, alpha, value):
    assert mittag_leffler(z, alpha, alpha) == pytest.approx(value, rel=1e-9, abs=0)


# Every test passes it 128 points, so that it is compiled once.
value_and_slope = jax.jit(jax.vmap(jax.value_and_grad(mittag_leffler)))


def test_relative_accuracy_on_the_negative_axis():
    points = exact.negative_axis_sample(128, np.random.default_rng(0))
    expected, expected_slopes = (
        [float(reference(*point)) for point in zip(*points, strict=True)]
        for reference in (exact.on_negative_axis, exact.slope_on_negative_axis)
    )
    values, slopes = value_and_slope(*points)
    np.testing.assert_allclose(values, expected, rtol=1e-11)
    np.testing.assert_allclose(slopes, expected_slopes, rtol=1e-11)
    np.testing.assert_allclose(mittag_leffler(*points), expected, rtol=1e-11)


@pytest.mark.parametrize("power", [0, 1, 31])
def test_traced_whole_parameters(power):
    z = np.r_[-np.geomspace(1e-3, 600, 64), np.geomspace(1e-3, 300, 64)]
    values, slopes = value_and_slope(z, np.ones(128), np.full(128, 1.0 - power))
    np.testing.assert_allclose(values, z**power * np.exp(z), rtol=1e-12)
    np.testing.assert_allclose(slopes, (z + power) * z ** (power - 1) * np.exp(z), rtol=1e-11)


@pytest.mark.parametrize("z", [-40.0, -3.0, 1e-3, 0.5, 7.0, -30 + 9j, 5j])
def test_nearly_whole_parameters(z):
    alpha = np.array([1 - 1e-9, 1, 1 + 1e-12, 2 + 1e-10, 3 - 1e-8])
    assert worst_error(z, alpha, np.array([-3, -20 + 1e-9, 1, -11, -2])) < 1e-12


def test_tail_whose_first_term_vanishes_off_the_axis():
    z = np.array([1e9 * np.exp(1.3j), -1e9, 1e9j])
    assert worst_error(z, np.array([0.5, 1.5, 0.98]), np.array([0.5, -2.5, 0.98])) < 1e-12


def test_gamma_of_one_is_the_two_parameter_function():
    values = mittag_leffler(-2.0, 0.7, 0.9, np.ones((2, 3)))
    np.testing.assert_array_equal(values, np.full((2, 3), mittag_leffler(-2.0, 0.7, 0.9)))
    assert values.shape == (2, 3)


def test_closed_forms():
    x = np.linspace(0, 25, 101)
    np.testing.assert_allclose(mittag_leffler(-20 * x, 1), np.exp(-20 * x), rtol=1e-14)
    np.testing.assert_allclose(mittag_leffler(x, 1), np.exp(x), rtol=1e-13)
    np.testing.assert_allclose(mittag_leffler(-(x**2), 2), np.cos(x), atol=1e-13)
    np.testing.assert_allclose(mittag_leffler(-(x**3), 0.5), special.erfcx(x**3), rtol=1e-13)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    ("alphas", "betas", "tolerance"),
    [
        ((0.1, 3), (0.1, 12), 1e-12),
        ((0.3, 3), (-40, 0), 1e-11),
        ((0.3, 3), (12, 100), 1e-12),
        ((3, 30), (-2, 12), 1e-11),
    ],
)
def test_matches_mpmath(dtype, alphas, betas, tolerance):
    random = np.random.default_rng(0)
    alpha, beta = random.uniform(*alphas, 60), random.uniform(*betas, 60)
    size = np.where(
        np.arange(60) % 2, 10 ** random.uniform(-2, 3, 60), (60 * random.random(60)) ** alpha
    )
    turns = random.random(60) if dtype is complex else random.integers(2, size=60) / 2
    z = size * np.exp(2j * np.pi * turns)
    assert worst_error(z if dtype is complex else z.real, alpha, beta) < tolerance


@pytest.mark.parametrize("alpha", [0.5, 1.0, 2.5])
def test_poles_on_the_nodes_of_the_rule(alpha):
    poles = (np.sqrt(3.5) + 0.12j * np.arange(12)) ** 2
    assert worst_error(poles**alpha, np.full(12, alpha), np.ones(12)) < 1e-13


@given(st.floats(-50, 1.5), st.floats(0.2, 3), st.floats(-2, 8))
def test_recurrence_in_beta(z, alpha, beta):
    shifted = z * mittag_leffler(z, alpha, alpha + beta) + special.rgamma(beta)
    assert mittag_leffler(z, alpha, beta) == pytest.approx(float(shifted), rel=1e-11, abs=1e-11)


def exact_slope(point, index):
    """A central difference in 50 digits."""
    with mpmath.workdps(50):
        step = mpmath.mpf(10) ** -15
        above, below = (
            exact.mittag_leffler(*(x + shift * (i == index) for i, x in enumerate(point)), 40)
            for shift in (step, -step)
        )
        return complex((above - below) / (2 * step))


def test_gradients_where_the_method_changes():
    zs = [-30.0, -1.0, -0.2, 0.0, 1e-200, 0.2001, 1.0, 3.5]
    points = [
        (z, a, b) for z in zs for a in (0.5, 1.0, 2.0, 3.0) for b in (-1.0, 0.0, 0.5, 1.0, 6.0)
    ]
    points = [point for point in points if point[:2] != (-30.0, 0.5)]
    gradient = jax.jit(jax.vmap(jax.grad(mittag_leffler, (0, 1, 2))))
    slopes = np.transpose(gradient(*np.transpose(points)))
    expected = [[exact_slope(point, index).real for index in range(3)] for point in points]
    np.testing.assert_allclose(slopes, expected, rtol=1e-11, atol=1e-12)


def test_complex_derivative():
    z = np.array([0, -4, 2 + 3j, -5j, 0.1j])
    _, slopes = jax.jvp(lambda z: mittag_leffler(z, 1.0, 1.5), (z,), (np.ones_like(z),))
    expected = [exact_slope((complex(x), 1.0, 1.5), 0) for x in z]
    np.testing.assert_allclose(slopes, expected, rtol=1e-12)


def test_second_derivative():
    curvature = jax.jit(jax.grad(jax.grad(lambda x: mittag_leffler(-(x**2), 2.0))))
    for x in (0.0, 0.3, 5.0):
        assert curvature(x) == pytest.approx(-np.cos(x), abs=1e-12)


def test_extremes():
    z = np.array([-np.inf, -1e300, 1e3, np.inf, np.nan])
    expected = [0, special.erfcx(1e300), np.inf, np.inf, np.nan]
    np.testing.assert_allclose(mittag_leffler(z, 0.5), expected, rtol=1e-13)
    assert mittag_leffler(1e300, 1e9) == 1


@pytest.mark.optimized
def test_whole_parameters_whose_first_terms_vanish():
    x = np.array([-1e300, -40, -1, 0, 0.5, 7])
    expected = np.r_[0, x[1:] ** 31 * np.exp(x[1:])]
    np.testing.assert_allclose(mittag_leffler(x, 1, -30), expected, rtol=1e-13)
    np.testing.assert_allclose(mittag_leffler(-4.0, 2, [-11, 1]), np.cos(2) * np.r_[4**6, 1])
    expected = [-7.220523912383598e267, -60 * np.exp(-60)]  # z^(1 - beta) exp(z)
    as_users_compile = jax.jit(
        mittag_leffler, compiler_options=DEFAULT_OPTIONS
    )  # the last digit tells
    found = as_users_compile(np.array([-700.0, -60]), 1, np.array([-200, 0]))
    np.testing.assert_allclose(found, expected, rtol=1e-13)
    assert jax.grad(mittag_leffler)(1.0, 1.0, -30.0) == pytest.approx(32 * np.e, rel=1e-13)


def test_many_points_and_tables_agree_with_closed_forms():
    x = np.linspace(0, 25, 8200)  # just over one chunk
    np.testing.assert_allclose(mittag_leffler(-x, 0.5), special.erfcx(x), rtol=1e-13)
    table = [special.erfcx(x), np.exp(-x), np.cos(np.sqrt(x))] * 2
    alphas = np.array([0.5, 1, 2] * 2)[:, None]
    for alpha in alphas, alphas * np.ones_like(x):
        np.testing.assert_allclose(mittag_leffler(-x, alpha), table, atol=1e-13)


def test_follows_shape_and_type():
    assert mittag_leffler(np.ones((3, 1), np.float32), np.ones(2), np.ones(2)).shape == (3, 2)
    assert mittag_leffler(np.float32(-2), 0.5).dtype == jnp.float32
    assert mittag_leffler([1, 2], 1).dtype == jnp.float64
    assert mittag_leffler([], 0.5).shape == mittag_leffler(1.0, []).shape == (0,)


def test_without_64_bit_mode():
    x = np.linspace(-5, 30, 50)
    with jax.enable_x64(False):
        values = mittag_leffler(-x, 0.5)
    assert values.dtype == jnp.float32
    np.testing.assert_allclose(values, special.erfcx(x), rtol=3e-5)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((1.0, -0.5), ValueError, "alpha must be positive"),
        ((1.0, [0.5, np.nan]), ValueError, "alpha must be positive"),
        ((1.0, 0.5, np.inf), ValueError, "beta must be finite"),
        ((1.0, 0.5, 1, np.nan), ValueError, "gamma must be finite"),
        ((1.0, 0.5, 1, 2j), TypeError, "gamma must be real"),
        ((np.ones(3), 0.5, 1, np.ones(2)), ValueError, "do not broadcast"),
        ((np.ones(3), np.ones(2)), ValueError, "do not broadcast"),
        ((1.0, 0.5j), TypeError, "alpha must be real"),
        (("one", 0.5), TypeError, "z must hold numbers"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        mittag_leffler(*arguments)


def test_traced_alpha_out_of_range_gives_nan():
    values = jax.jit(mittag_leffler)(2.0, np.array([-1, 0, 1, np.inf]))
    np.testing.assert_allclose(values, [np.nan, np.nan, np.exp(2), np.nan])


def test_lowers_for_cuda():
    core = jax.jit(jax.value_and_grad(mittag_leffler, 1))
    assert jax.export.export(core, platforms=["cuda"])(1.0, 0.5).platforms == ("cuda",)
