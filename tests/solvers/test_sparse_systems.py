"""Large systems in which each component reads few others."""

import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from jax.experimental.sparse import BCOO, BCSR
from jax.scipy.signal import convolve2d
from scipy import sparse
from scipy.special import gamma

import fpinn
from fpinn.equations.sparse import factors, growth
from fpinn.equations.sparse.pattern import Elimination, Pattern
from fpinn.equations.sparse.rhs import Layout, SparseJacobian
from fpinn.march import adaptive
from fpinn.march.linearisation import linearisation_of
from fpinn.march.window import make_rules
from fpinn.operators.memory import Modes

SIZE, SIDE, NODES = 64, 8, 10
INDEX, X = np.arange(SIZE), np.linspace(0, 1, SIZE)
LAPLACIAN = np.eye(SIZE, k=1) + np.eye(SIZE, k=-1) - 2 * np.eye(SIZE)
LOPSIDED = np.triu(LAPLACIAN)
GAUSSIAN, TIMES = np.exp(-(((X - 0.5) / 0.03) ** 2)), np.geomspace(1e-12, 1, 40)
STORED = BCOO.from_scipy_sparse, BCSR.from_scipy_sparse
BY_PAIRS, BY_ROWS = (store(sparse.csr_array(LOPSIDED)) for store in STORED)


def in_a_loop(t, u):
    return lax.fori_loop(3, 9, lambda k, f: f.at[k].add(u[k - 2] * f[k - 1]), u)


def until(t, u):
    def turn(pair):
        return pair[0] + 1, jnp.sin(pair[1]) + pair[1][::-1]

    return lax.while_loop(lambda pair: pair[0] < t, turn, (0.0, u))[1]


@jax.custom_jvp
def with_its_own_rule(u):
    return lax.stop_gradient(u[::-1])


with_its_own_rule.defjvps(lambda change, *_: change[::-1])

WAYS_TO_COUPLE = {
    "roll": lambda t, u: jnp.roll(u, 1) * jnp.roll(u, -3),
    "pad": lambda t, u: jnp.diff(jnp.pad(u, 1, mode="reflect"), 2),
    "set": lambda t, u: jnp.zeros(SIZE).at[1:-1].set(u[2:] - u[:-2]).at[0].add(u[5]),
    "convolve": lambda t, u: convolve2d(u.reshape(SIDE, -1), LOPSIDED[:3, :3], "same").ravel(),
    "matrix": lambda t, u: (jnp.cos(t) * LOPSIDED / 3) @ u,
    "matrix on the right": lambda t, u: (u.reshape(SIDE, -1) @ LOPSIDED[:SIDE, :SIDE]).ravel(),
    "stored matrices": lambda t, u: u @ BY_PAIRS + (BY_ROWS @ u)[::-1],
    "pairs": lambda t, u: (LAPLACIAN * jnp.sin(u - u[:, None])).sum(axis=1),
    "edges": lambda t, u: jax.ops.segment_sum(u[INDEX * 7 % SIZE], INDEX // 2, SIZE),
    "hub": lambda t, u: (u * u[3]).at[3].set(u @ u),
    "later branch": lambda t, u: lax.cond(t > 2, lambda: u[::-1], lambda: u),
    "threshold": lambda t, u: jnp.where(u.sum() > 1, jnp.roll(u, 1), u),
    "loop": in_a_loop,
    "map": lambda t, u: lax.map(lambda row: row * row[::-1], u.reshape(SIDE, -1)).ravel(),
    "while": until,
    "rule": lambda t, u: with_its_own_rule(u),
}


@pytest.mark.parametrize("rhs", WAYS_TO_COUPLE.values(), ids=WAYS_TO_COUPLE)
def test_the_pattern_is_exact_though_it_is_hidden_at_the_start(rhs):
    system = fpinn.Problem(rhs, np.zeros(SIZE), 0.5).system
    t, u = np.array([3.0]), 1 + np.sin(INDEX)[:, None] / 2

    @jax.jit
    def both(rhs_of_system, t, u):
        return rhs_of_system.linearised(t, u, u[:, 0])[1].values, jax.jacfwd(rhs, 1)(t[0], u[:, 0])

    (values, expected), pattern = map(np.asarray, both(system.rhs, t, u)), system.rhs.layout.pattern
    np.testing.assert_allclose(pattern.matrix(values[:, 0]).toarray(), expected, atol=1e-13)
    assert len(values) == np.count_nonzero(np.abs(expected) + np.eye(SIZE))


@pytest.mark.parametrize(
    "rhs",
    [
        lambda t, u: u - u.mean(),
        lambda t, u: jnp.fft.fft(u).real,
        lambda t, u: jnp.roll(u, t.astype(int)),
    ],
)
def test_a_large_dense_system_is_refused(rhs):
    with pytest.raises(ValueError, match=r"20,000 components, and the limit is 500 unless"):
        fpinn.Problem(rhs, np.ones(20_000), 0.5)


def test_what_needs_a_dense_jacobian_is_refused():
    with pytest.raises(ValueError, match="500 with delays"):
        fpinn.Problem.delayed(lambda t, u, lagged: -lagged[0], np.ones(501), 0.5, [1])
    problem = fpinn.Problem(lambda t, u, p: p["A"] @ u, np.ones(501), 0.5, 1, {"A": -np.eye(501)})
    with pytest.raises(ValueError, match="up to 500 components"):
        fpinn.stability(problem)
    with pytest.raises(ValueError, match="Varying 'A'"):
        problem.definition.system({"A": np.ones((501, 501))})
    with pytest.raises(ValueError, match="limit is 500 unless"):
        problem.replace(A=np.ones((501, 501)))


@pytest.mark.parametrize("product", [operator.matmul, jnp.dot])
def test_a_scipy_matrix_gets_a_remedy_that_works(product):
    matrix = sparse.csr_matrix(LAPLACIAN)
    with pytest.raises(TypeError, match=r"SciPy sparse matrix.*A = BCOO.from_scipy_sparse\(A\)"):
        fpinn.Problem(lambda t, u: product(matrix, u), X, 0.5)
    with pytest.raises(TypeError, match="params holds a SciPy sparse matrix"):
        fpinn.Problem(lambda t, u, p: p @ u, X, 0.5, params=matrix)
    converted = BCOO.from_scipy_sparse(matrix)
    assert fpinn.Problem(lambda t, u: converted @ u, X, 0.5).system.rhs.is_sparse


def linear(diffusivity, rates, u0):
    params = {"diffusivity": diffusivity, "rates": rates + np.zeros(SIZE)}
    return fpinn.Problem(
        lambda t, u, p: p["diffusivity"] * (LAPLACIAN @ u) + p["rates"] * u, u0, 0.6, 1, params
    )


def by_modes(diffusivity, rates, u0, t=TIMES):
    values, modes = np.linalg.eigh(diffusivity * LAPLACIAN + np.diag(rates + np.zeros(SIZE)))
    return (
        np.asarray(fpinn.mittag_leffler(values * t[:, None] ** 0.6, 0.6)) * (u0 @ modes) @ modes.T
    )


@pytest.mark.parametrize(
    "case",
    [(50.0, 0.0, GAUSSIAN), (1e6, 0.0, 1 + X), (50.0, 2.0, 1.0 * (X < 0.2))],
    ids=["Gaussian", "stiff", "growing step"],
)
def test_diffusion_follows_its_modes_down_to_the_tails(case):
    solution, exact = fpinn.solve(linear(*case)), by_modes(*case)
    assert (np.abs(solution(TIMES) - exact).max(axis=0) <= 1e-8 * exact.max(axis=0)).all()
    assert solution.windows < 60


def test_running_out_of_room_for_windows_names_the_components(monkeypatch):
    monkeypatch.setattr(adaptive, "MAX_VALUES", 10_000)
    with pytest.raises(fpinn.SolveError, match="no room for more with 64 components"):
        fpinn.solve(linear(50.0, 30.0, 1 + X))


def test_only_equal_values_share_their_rounding_errors():
    rhs = linear(1.0, 0.0, X).system.rhs
    assert abs(rhs.rounding_signs(np.full((SIZE, NODES), 0.3)).mean()) == 1
    assert abs(rhs.rounding_signs(np.exp(X)[:, None]).mean()) < 3 / SIZE**0.5


def test_a_mode_that_grows_unseen_is_not_damped():
    """It takes until t = 2e-4 to show. One long window would find 0, well within `atol`."""
    rates, u0 = np.where(INDEX == 40, 2000.0, 0), np.where(INDEX == 40, 1e-30, 0)
    with pytest.raises(fpinn.SolveError) as caught:
        fpinn.solve(linear(50.0, rates, u0), fpinn.Neural(max_windows=100), atol=1e-3)
    end = np.array([caught.value.time])
    exact = by_modes(50.0, rates, u0, end)[0, 40]
    assert exact > 1
    assert caught.value.solution(end)[0, 40] == pytest.approx(exact, rel=1e-6)


def test_a_network_with_a_hub_mixed_orders_and_a_switch():
    orders = np.repeat([0.5, 0.9], SIZE // 2)

    def exact(t):
        return 1 + X * t**2

    def coupling(t, u):
        flow = jnp.where(t > 0.5, 300, 1) * (u[0] - u)
        return flow.at[0].set(-flow.sum()) - u * jnp.roll(u, 5)

    def rhs(t, u):
        derivative = 2 * X * t ** (2 - orders) / gamma(3 - orders)
        return derivative + coupling(t, u) - coupling(t, exact(t))

    problem = fpinn.Problem(rhs, exact(0), orders)
    assert problem.system.rhs.layout.blocks == 2
    solution = fpinn.solve(problem, fpinn.Collocation())
    np.testing.assert_allclose(solution(TIMES), exact(TIMES[:, None]), atol=1e-8, rtol=0)


def on_its_pattern(matrix, affordable=True):
    pattern = Pattern.of(sparse.csr_array(matrix != 0), reversible=True)
    if not affordable:
        vars(pattern)["elimination"] = Elimination(pattern.elimination.order, False)
    return pattern, matrix[pattern.rows, pattern.columns]


@pytest.fixture(scope="module")
def weights():
    system = fpinn.models.exponential([0.5, 0.9], u0=[1, 1]).system
    tables = jax.jit(make_rules, static_argnums=1)(system, NODES, Modes(40)).tables
    return np.asarray(tables[0][:, :NODES])


@pytest.mark.parametrize(("blocks", "left"), [(1, 1e-9), (2, 0.5)])
def test_the_factors_invert_the_window_and_its_transpose(weights, blocks, left):
    matrix, own = 30 * (LAPLACIAN + LOPSIDED), weights[:blocks]
    pattern, values = on_its_pattern(matrix)
    units = np.eye(SIZE * NODES).reshape(-1, SIZE, NODES)
    inverse, transposed = (
        factors.solved(pattern, units, values, own, flag).reshape(len(units), -1).T
        for flag in (False, True)
    )
    np.testing.assert_allclose(transposed, inverse.T, atol=1e-9)
    product = np.einsum("cjk,cd->cjdk", own.repeat(SIZE // blocks, axis=0), matrix)
    identity = np.eye(len(units))
    rest = identity - inverse @ (identity - product.reshape(identity.shape))
    assert np.abs(np.linalg.matrix_power(rest, 1 if blocks == 1 else 10)).max() < left**blocks


def test_reverse_derivatives_in_a_batch(weights):
    rhs, u = linear(30.0, 0.0, X).system.rhs, np.ones((SIZE, NODES))
    right_sides = np.random.default_rng(0).normal(size=(1, SIZE, NODES))

    def total(factor):
        jacobian = rhs.linearised(X[:NODES], u, X)[1]
        solution = linearisation_of(factor * weights[:1], jacobian, u[:, :1]).solve(right_sides)
        return (solution**2).sum()

    product = np.kron(30 * LAPLACIAN, weights[0])
    inverse = np.linalg.inv(np.eye(len(product)) - 2 * product)
    x = inverse @ right_sides.ravel()
    slopes = jax.jit(jax.vmap(jax.grad(total)))(np.array([1.0, 2.0]))
    assert slopes[1] == pytest.approx(2 * x @ inverse @ (product @ x), rel=1e-7)


@settings(max_examples=4)
@given(st.integers(0, 1000))
def test_the_product_takes_rows_of_any_lengths(seed):
    random, size = np.random.default_rng(seed), 300
    lengths = np.r_[random.geometric(0.3, size - 2) - 1, 50, size][random.permutation(size)]
    entries = sparse.csr_array(random.random((size, size)) < lengths[:, None] / size)
    pattern = Pattern.of(entries, reversible=True)
    values, x = random.normal(size=(len(pattern.rows), 2)), random.normal(size=(3, size, 2))
    product = jax.jit(SparseJacobian.__call__)(SparseJacobian(Layout(pattern, 1, False), values), x)
    for node in range(2):
        expected = x[..., node] @ pattern.matrix(values[:, node]).T
        np.testing.assert_allclose(product[..., node], expected, atol=1e-12)


def test_only_a_random_network_gets_incomplete_factors():
    line = sparse.diags_array([1.0, 1, 1], offsets=[-1, 0, 1], shape=(45, 45))
    network = sparse.random_array((2000, 2000), density=0.002, rng=0)
    for matrix, affordable in (sparse.kronsum(line, line), True), (network, False):
        assert Pattern.of(matrix.tocsr() != 0, True).elimination.affordable == affordable


@settings(max_examples=12)
@given(st.floats(0.5, 7), st.floats(0, 8), st.floats(0, 1.2), st.booleans())
def test_a_growing_mode_is_found_among_stiff_ones(digits, stiffness, angle, affordable):
    mode = 10**digits * np.exp(1j * angle)
    matrix = 10**stiffness * LAPLACIAN
    matrix[:2, 2:] = matrix[2:, :2] = 0
    matrix[:2, :2] = [[mode.real, 30 * mode.imag], [-mode.imag / 30, mode.real]]
    pattern, values = on_its_pattern(matrix, affordable)
    found = np.linalg.eigvals(growth.fastest_modes(pattern, False, values))
    assert found.real.max() == pytest.approx(mode.real, rel=0.1)


def network_in_wild_units(size=200):
    random = np.random.default_rng(1)
    rates, units = np.zeros((size, size)), 10 ** random.uniform(-20, 20, size)
    for node in range(1, size):  # the early nodes become hubs
        rates[node, (node * random.random(2) ** 3).astype(int)] = 10 ** random.uniform(-2, 4, 2)
    rates += rates.T
    return units[:, None] * (rates - np.diag(rates.sum(axis=1))) / units


@pytest.mark.parametrize(
    "matrix",
    [
        -1e7 * LAPLACIAN @ LAPLACIAN,
        np.block([[0 * LAPLACIAN, np.eye(SIZE)], [1e4 * LAPLACIAN, 0 * LAPLACIAN]]),
        network_in_wild_units(),
    ],
    ids=["plate", "wave", "units"],
)
def test_no_growth_is_seen_where_the_bounds_are_loose(matrix):
    pattern, values = on_its_pattern(matrix)
    assert np.linalg.eigvals(growth.fastest_modes(pattern, False, values)).real.max() < 1
