import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import exact_operators as exact
from fpinn import caputo_l1
from fpinn.operators import l1_sums

GRIDS = {
    "uniform": lambda n: np.linspace(0, 7, n),
    "calendar years": lambda n: np.linspace(2000, 2001, n),
    "random": lambda n: np.sort(np.random.default_rng(0).random(n)),
    "graded": lambda n: np.linspace(0, 1, n) ** 19,
    "graded toward the end": lambda n: 1 - np.linspace(1, 0, n) ** 3,
    "geometric": lambda n: np.geomspace(1e-200, 1e50, n),
}


def test_known_values():
    t = np.linspace(0, 0.6, 31)
    assert caputo_l1(t, t, 0.9)[-1] == pytest.approx(0.99879061078453976, rel=1e-14)
    t = np.linspace(0, 1, 1000)
    derivative = caputo_l1(t**3, t, 0.6)
    assert derivative[0] == 0
    assert derivative[-1] == pytest.approx(2.0126080321179065, rel=1e-4)


@pytest.mark.parametrize("grading", [1, 2])
@pytest.mark.parametrize("order", [0.3, 0.7, 1.0])
def test_order_of_convergence(order, grading):
    errors = []
    for steps in (500, 1000):
        t = np.linspace(0, 1, steps + 1) ** grading
        errors.append(abs(caputo_l1(t**3, t, order)[-1] - 6 / math.gamma(4 - order)))
    assert math.log2(errors[0] / errors[1]) == pytest.approx(2 - order, abs=0.04)


def test_a_long_uniform_grid_keeps_its_memory_across_pieces():
    t = np.linspace(0, 2, 150_001)
    exact = np.c_[t, -3 * t] * np.r_[0, t[1:] ** -0.4][:, None] / math.gamma(1.6)
    np.testing.assert_allclose(caputo_l1(np.c_[t, -3 * t], t, 0.4), exact, rtol=1e-11)


def assert_equals_the_direct_sum(derivative, t, orders):
    count = len(t)
    rough = np.random.default_rng(1).normal(size=count)
    u = np.column_stack([rough, np.sqrt(t - t[0]), np.exp(np.linspace(0, 50, count))])
    rows = [1, 2, count // 3, count - 1, *range(2560, count, 4096)]
    for order in orders:
        found = np.asarray(derivative(u, t, order))
        np.testing.assert_allclose(found[rows], exact.caputo_l1(u, t, order, rows), rtol=1e-10)


# The geometric grid needs all exponentials on every step, so it is kept shorter.
SIZES = [(grid, count) for grid in GRIDS for count in (40, 600 if grid == "geometric" else 20_000)]


@pytest.mark.parametrize(("grid", "count"), SIZES)
def test_equals_the_direct_sum_at_each_time(grid, count):
    assert_equals_the_direct_sum(caputo_l1, GRIDS[grid](count), (1e-6, 0.3, 0.9, 1.0))


@pytest.mark.parametrize(("grid", "sums"), [("uniform", "on_uniform"), ("graded", "on_uneven")])
def test_an_accelerator_takes_few_steps_to_the_same_sums(grid, sums, monkeypatch):
    @jax.jit
    def derivative(u, t, order):
        steps = jnp.diff(t, prepend=2 * t[0] - t[1])
        return getattr(l1_sums, sums)(jnp.diff(u, axis=0, prepend=u[:1]), steps, order)

    monkeypatch.setattr(l1_sums, "_on_an_accelerator", lambda: True)
    assert_equals_the_direct_sum(derivative, GRIDS[grid](320), [0.3])
    t = np.zeros(2**20)
    lengths = re.findall(r"length=(\d+)", str(jax.make_jaxpr(derivative)(t[:, None], t, 0.3)))
    assert max(map(int, lengths)) < 100


@given(st.integers(513, 1024), st.floats(0.01, 1), st.floats(1, 10), st.floats(-9, 9))
def test_is_exact_for_a_line(count, order, grading, log_span):
    t = 10**log_span * np.linspace(0, 1, count) ** grading
    expected = t[1:] ** (1 - order) / math.gamma(2 - order)
    np.testing.assert_allclose(np.asarray(caputo_l1(t, t, order))[1:], expected, rtol=1e-11)


@pytest.fixture(scope="module")
def gradients():
    def gradient(derivative):
        total = lambda u, t, order: jnp.sum(jnp.cos(derivative(u, t, order)))  # noqa: E731
        return jax.jit(jax.value_and_grad(total, (0, 1, 2)))

    return (
        gradient(lambda u, t, order: caputo_l1(u, t, order)[1:]),
        gradient(lambda u, t, order: l1_sums.matrix(t, order) @ jnp.diff(u)),
    )


@pytest.mark.parametrize("order", [0.5, 1.0])
@pytest.mark.parametrize("grading", [1, 6])
def test_gradients_equal_those_of_the_matrix(gradients, grading, order):
    t = np.linspace(0, 1, 100) ** grading
    fast, plain = (jax.tree.leaves(gradient(np.sin(3 * t), t, order)) for gradient in gradients)
    for mine, expected in zip(fast, plain, strict=True):
        np.testing.assert_allclose(mine, expected, rtol=1e-8, atol=1e-9 * np.abs(expected).max())


@pytest.mark.parametrize("count", [20, 200])
def test_derivative_in_the_order_at_one(count):
    t = np.linspace(0, 2, count)
    slope = jax.grad(lambda order: caputo_l1(t, t, order)[-1])(1.0)
    assert slope == pytest.approx(-math.log(2) - np.euler_gamma, rel=1e-11)


def test_traced_times_under_vmap():
    x = np.linspace(0, 1, 100)
    t = np.stack([x, x**12, x[::-1], x])
    orders = np.array([0.4, 0.4, 0.4, 1.5])
    derivatives = np.asarray(jax.jit(jax.vmap(caputo_l1))(t, t, orders))
    np.testing.assert_allclose(derivatives[:2], t[:2] ** 0.6 / math.gamma(1.6), rtol=1e-11)
    assert np.isnan(derivatives[2:]).all()


def test_trailing_axes_with_their_own_orders():
    t, orders = np.linspace(0, 1, 100) ** 2, np.array([0.3, 0.6, 1.0])
    u = np.random.default_rng(0).normal(size=(100, 2, 3))
    derivative = np.asarray(caputo_l1(u, t, orders))
    for k, order in enumerate(orders):
        expected = exact.caputo_l1(u[..., k], t, order, range(100))
        np.testing.assert_allclose(derivative[..., k], expected, rtol=1e-10, atol=1e-11)


def test_follows_shape_and_type():
    t = np.arange(5)
    assert caputo_l1(t.astype(np.float32), t, 0.5).dtype == jnp.float32
    np.testing.assert_allclose(caputo_l1([0, 1, 4], [0, 1, 2], 1), [0, 1, 3])
    np.testing.assert_allclose(caputo_l1(2j * t, t, 0.5), 2j * caputo_l1(t, t, 0.5))
    assert caputo_l1([3.0], [0.0], 0.5).tolist() == [0]
    assert caputo_l1([], [], 0.5).shape == (0,)


@pytest.mark.parametrize("grading", [1, 4])
def test_without_64_bit_mode(grading):
    t = np.linspace(0, 1, 200) ** grading
    with jax.enable_x64(False):
        derivative = caputo_l1(t, t, 0.5)
    assert derivative.dtype == jnp.float32
    np.testing.assert_allclose(derivative, np.sqrt(t) / math.gamma(1.5), rtol=1e-4)


@pytest.mark.parametrize(
    ("u", "t", "order", "error", "message"),
    [
        ([0, 1], [0, 1], -0.5, ValueError, "0 < order <= 1"),
        ([0, 1], [0, 1], 1.5, ValueError, "0 < order <= 1"),
        ([0, 1], [0, 1], np.nan, ValueError, "0 < order <= 1"),
        ([0, 1], [0, 1], [0.5, 0.6], ValueError, "order has shape"),
        ([0, 1, 2], [0, 1, 1], 0.5, ValueError, r"must rise, but t\[1\]"),
        ([0, 1], [0, np.inf], 0.5, ValueError, r"t\[1\] is not finite"),
        ([0, np.nan], [0, 1], 0.5, ValueError, r"u\[1\] is not finite"),
        ([0, 1, 2], [0, 1e-300, 1], 0.5, ValueError, "grade the times less"),
        ([0, 1, 2], [0, 1], 0.5, ValueError, "one time for each sample"),
        ([0, 1], 0.1, 0.5, ValueError, "one time for each sample"),
        ([0, 1], np.array([0, 1], "datetime64[D]"), 0.5, TypeError, "t must hold numbers"),
    ],
)
def test_bad_input(u, t, order, error, message):
    with pytest.raises(error, match=message):
        caputo_l1(u, t, order)


def test_lowers_for_cuda():
    t = np.linspace(0, 1, 100)
    exported = jax.export.export(jax.jit(caputo_l1), platforms=["cuda"])(t, t, 0.5)
    assert exported.platforms == ("cuda",)
