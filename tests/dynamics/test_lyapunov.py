"""Exponents against closed forms, published values, and tangents that are never renormalised."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import lambertw

import fpinn
from benchmarks.dynamics import HENON, LOGISTIC, LORENZ
from fpinn import Problem, SweepWarning, lyapunov
from fpinn.dynamics import orbits
from fpinn.dynamics.volumes import irregular

LINEAR = Problem(lambda t, u, c: c * u, 1.0, 2.0, 300, params=1.0, derivatives0=(0.0,))


@pytest.mark.optimized
def test_lorenz_has_its_published_spectrum_and_loses_its_negative_part_to_a_memory(tmp_path):
    found = lyapunov(LORENZ, t_span=600)
    np.testing.assert_allclose(found.exponents, [0.906, 0, -14.57], atol=0.018)
    assert found.exponents.sum() == pytest.approx(-41 / 3, abs=1e-3)
    assert 0.002 < found.stderr[0] < 0.02 and not found.escaped
    assert len(found.plot(tmp_path / "exponents.png").axes[0].get_legend().texts) == 3

    found = lyapunov(LORENZ, order=0.995)
    assert found.exponents[0] > 0.7 and found.algebraic[2]
    assert (np.abs(found.exponents[1:]) <= 2 * found.stderr[1:]).all() and found.stderr.max() < 0.1
    with pytest.raises(fpinn.SolveError, match=r"ends near t = 0\. "):
        lyapunov(LORENZ, u0=1e308)


def test_growth_keeps_its_memory_and_decay_is_algebraic(tmp_path):
    order = np.array([0.7, 0.5, 1.5, 2, 0.7, 1 - 1e-16])
    c = np.array([1, 2, 2, 0.25, -1, -3])  # the second overflows
    found = lyapunov(LINEAR, order=order, params=c)
    np.testing.assert_allclose(found.exponents[:4, 0], c[:4] ** (1 / order[:4]), rtol=1e-6)
    assert found.escaped.tolist() == [True] * 4 + [False] * 2
    assert found.algebraic[:, 0].tolist() == [False] * 4 + [True, False]
    assert -found.stderr[4] < found.exponents[4] < 0 and found.stderr[4] < 0.01
    assert found.exponents[5] == pytest.approx(-3)
    found.plot(tmp_path / "batch.png")


def test_weak_growth_is_exponential_and_its_error_covers_the_limit():
    order, e_folds = np.array([[0.2, 0.5, 0.7, 0.95, 1, 2], [0.01, 0.1, 1, 0.01, 0.001, 0]])
    found = lyapunov(LINEAR, order=order, params=(e_folds / 300) ** order)
    assert found.algebraic[:, 0].tolist() == [False] * 5 + [True]  # u'' = 0 grows like t
    error = np.abs(found.exponents[:, 0] - e_folds / 300)
    assert (error <= found.stderr[:, 0] + 1e-14).all() and found.stderr[4, 0] < 1e-12
    assert found.exponents[2, 0] > 2 * found.stderr[2, 0]


def test_a_delayed_equation_has_as_many_exponents_as_are_asked_for():
    problem = Problem.delayed(lambda t, u, lagged: -lagged[0], 0.0, 1.0, [1.0], 100)
    roots = lambertw(-1, [0, -1, 1, -2]).real
    np.testing.assert_allclose(lyapunov(problem, count=4).exponents, roots, rtol=2e-3)


@pytest.mark.optimized
def test_a_jump_of_the_right_hand_side_stretches_tangents():
    """All of this flow's chaos comes from its switch (Sprott's jerk with sign x: 0.152)."""

    def jerk(t, u):
        return jnp.array([u[1], u[2], -0.5 * u[2] - u[1] - u[0] + jnp.sign(u[0])])

    found = lyapunov(Problem(jerk, [0.01, 1, 0], 1.0, 1000))
    np.testing.assert_allclose(found.exponents, [0.152, 0, -0.652], atol=0.02)
    assert found.exponents.sum() == pytest.approx(-0.5, abs=1e-3)


def test_a_maps_exponents_are_those_of_tangents_that_are_never_renormalised():
    steps, orders = 1025, np.array([[0.6, 0.9], [1.3, 0.4], [1.0, 0.5]])
    pair = fpinn.maps.Map(
        lambda u: jnp.array([-0.4 * jnp.sin(u[0]) - 0.1 * u[1], 0.2 * u[0] - u[1]]), [1, 0.5], 0.5
    )
    found = lyapunov(pair, order=orders, steps=steps)
    derivative = jax.jit(
        jax.jacfwd(lambda u0, a: pair.replace(u0=u0, order=a).trajectory(steps + 1))
    )
    for order, exponents in zip(orders, found.exponents, strict=True):
        v = np.asarray(derivative(pair.u0, order)) @ irregular(2, 2, 2)[:, 0].T
        lengths = np.diagonal(np.linalg.qr(np.hstack([v[1:], v[:-1]]))[1], axis1=1, axis2=2)
        slopes = np.polyfit(np.arange(204, steps), np.log(np.abs(lengths[204:])), 1)[0]
        np.testing.assert_allclose(exponents, np.sort(slopes)[::-1], rtol=1e-5)


def test_ordinary_maps_have_their_known_exponents():
    np.testing.assert_allclose(
        lyapunov(HENON, steps=30_000).exponents, [0.4192, -1.6232], rtol=0.02
    )
    with pytest.raises(fpinn.SolveError, match="escapes to infinity"):
        lyapunov(HENON, a=3.0, steps=30_000)
    with pytest.warns(SweepWarning, match="escapes.*1 of 5") as caught:
        found = lyapunov(LOGISTIC, order=[1, 1, 1, 1, 0], mu=[1.5, 1, 3 - 1e-9, 3.5, 0.5])
    assert caught[0].message.indices == [3] == np.flatnonzero(found.escaped).tolist()
    slope = 0.5 * (1 - 2 * np.roots([0.5, 0.5, -0.3]).max())  # at u = 0.3 + 0.5 u (1 - u)
    expected = [-np.log(2), -np.inf, np.log(2), np.nan, np.log(slope)]
    np.testing.assert_allclose(found.exponents[:, 0], expected, rtol=1e-3)


def test_an_orbit_on_the_edge_of_its_basin_does_not_escape_at_order_1():
    assert not fpinn.maps.Map(lambda u: 4 * u * (1 - u) - u, 0.5, 1).trajectory(130)[2:].any()


def test_the_batched_march_lowers_for_cuda(monkeypatch):
    def lowered(function, static):
        def call(plan, *arguments):
            if function is orbits._start_all:
                return jax.eval_shape(lambda *arguments: function(plan, *arguments), *arguments)
            traced = jax.jit(function, static_argnames=static).trace(plan, *arguments)
            raise InterruptedError(traced.lower(lowering_platforms=("cuda",)).as_text())

        return call

    monkeypatch.setattr(orbits, "quick_to_compile", lowered)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with pytest.raises(InterruptedError, match=r"stablehlo\.while"):
        lyapunov(LORENZ, rho=[20, 28])


@pytest.mark.parametrize(
    ("system", "options", "message"),
    [
        (np.sin, {}, "Problem or a maps.Map"),
        (LORENZ, {"steps": 100}, "steps is for maps"),
        (LORENZ, {"count": 4}, "count must be from 1 to 3"),
        (LORENZ, {"transient": 200}, "transient must be from 0 to 190"),
        (LORENZ, {"sigma": [1, 2]}, "no 'sigma'. It has: rho"),
        (LORENZ, {"order": [0.9, 1.1]}, "needs 1 initial derivative"),
        (LORENZ, {"order": []}, "order is empty"),
        (LORENZ, {"order[3]": [0.9]}, r"no parameter 'order\[3\]'"),
        (LOGISTIC, {"order": [0.5, 0.6], "mu": [1, 2, 3]}, "one length"),
        (LOGISTIC, {"order": [0.5, 2.9]}, "order must be from"),
    ],
)
def test_bad_input_is_named(system, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lyapunov(system, **options)
