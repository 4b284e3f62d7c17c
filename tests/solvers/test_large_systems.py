"""Dense systems so large that their linear equations are solved by iteration."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import fpinn
from benchmarks import problems
from benchmarks.problems import Known
from fpinn.march.linearisation import Linearisation, node_by_node
from fpinn.march.window import make_rules
from fpinn.operators.memory import Modes
from fpinn.solvers.solve import solve_quietly

SIZE, NODES = 64, 10
LAPLACIAN = np.eye(SIZE, k=1) + np.eye(SIZE, k=-1) - 2 * np.eye(SIZE)


def test_stiff_subdiffusion_follows_its_eigenmodes(assert_kept):
    matrix, start = 1e4 * LAPLACIAN - 1 / SIZE, 1 + np.random.default_rng(0).random(SIZE)
    rates, modes = np.linalg.eigh(matrix)

    def exact(t):
        return fpinn.mittag_leffler(rates * t[:, None] ** 0.6, 0.6) * (start @ modes) @ modes.T

    problem = fpinn.Problem(lambda t, u: matrix @ u, start, 0.6)
    assert not problem.system.rhs.is_sparse
    assert_kept(Known(problem, exact), fpinn.solve(problem, fpinn.Collocation()))


def equations(order, matrix):
    system = fpinn.models.exponential(order, u0=order, derivatives0=(order,) * 3).system
    weights = jax.jit(make_rules, static_argnums=1)(system, NODES, Modes(40)).tables[0][:, :NODES]
    right_sides = np.random.default_rng(0).normal(size=(3, SIZE, NODES))
    jacobian = matrix[..., None] * np.linspace(1, 2, NODES)
    weights = np.broadcast_to(weights, (SIZE, NODES, NODES))
    return weights, jacobian, right_sides * np.array([1, 1e-30, 0])[:, None, None]


def dense(weights, jacobian, right_sides):
    matrix = jnp.eye(SIZE * NODES) - jnp.einsum("cjk,cdk->cjdk", weights, jacobian).reshape(
        SIZE * NODES, -1
    )
    return jnp.linalg.solve(matrix, right_sides.reshape(3, -1).T).T.reshape(right_sides.shape)


@jax.jit
def solved(weights, jacobian, right_sides):
    return Linearisation(weights, jacobian, np.ones((SIZE, 1))).solve(right_sides)


@pytest.mark.parametrize(
    ("order", "matrix", "converges"),
    [
        (np.linspace(0.2, 1, SIZE), 1e7 * LAPLACIAN, True),
        (np.full(SIZE, 4.0), np.diag(np.geomspace(1, 1e10, SIZE)), False),
    ],
)
def test_each_right_side_is_solved_to_its_own_precision(order, matrix, converges):
    given = equations(order, matrix)
    assert jax.jit(node_by_node)(*given)[1] == converges
    for found, expected in zip(solved(*given), dense(*given), strict=True):
        assert np.abs(found - expected).max() <= 1e-8 * np.abs(expected).max()


def test_derivatives_batches_and_cuda():
    weights, jacobian, right_sides = equations(np.full(SIZE, 0.7), 30 * LAPLACIAN)

    def total(factor, solve=solved):
        return (solve(weights, factor * jacobian, right_sides) ** 2).sum()

    expected = float(jax.jit(jax.grad(total), static_argnums=1)(2.0, dense))
    assert jax.jit(jax.grad(total))(2.0) == pytest.approx(expected, rel=1e-9)
    slopes = jax.jit(jax.vmap(jax.jacfwd(total)))(np.array([1.0, 2.0]))
    assert slopes[1] == pytest.approx(expected, rel=1e-9)
    lowered = solved.trace(weights, jacobian, right_sides).lower(lowering_platforms=("cuda",))
    assert "cusolver" in lowered.as_text()


def test_a_system_is_solved_on_one_thread_of_blas_and_the_setting_comes_back(monkeypatch):
    def threads():
        return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}

    seen = []
    monkeypatch.setattr(fpinn.Neural, "run", lambda *_: seen.append(threads()))
    with threadpool_limits(2):
        solve_quietly(problems.brusselator(), fpinn.Neural(), None)
        assert seen == [{1}] and threads() == {2}
