"""Most cases share one program: `HEAT`, or `REACTING`, on the smallest grid of a line."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import erfc, erfcx

import fpinn
from benchmarks import pde_problems
from fpinn import SolveError, kernels, pde
from fpinn import mittag_leffler as ml
from fpinn.march.controller import Controller
from fpinn.march.loop import State, march
from fpinn.march.memory import Memory, modes_for
from fpinn.pde.spectral import search

X = np.linspace(0, 1, 41)
T = np.r_[0, np.geomspace(1e-9, 1, 40)]
HEAT = pde_problems.subdiffusion(1)
REACTING = pde.Problem(
    lambda t, x, u, p: (
        p["d"] * u.laplacian + (p["a"] + p["b"] * u.value - p["c"] * u.grad) * u.value
    ),
    u0=lambda x: 0.5 * (1 - x**2) * jnp.exp(-20 * x**2),
    order=0.6,
    t_span=2,
    params={"d": 0.05, "a": 4.0, "b": -4.0, "c": 0.0},
    domain=pde.Interval(-1, 1),
    boundary=pde.Dirichlet(0.0),
)


def check(solution, t, x, exact, rtol):
    error = np.abs(solution(t, x) - exact).max()
    assert error <= solution.error <= rtol * np.abs(exact).max() * 1.01


@settings(max_examples=10)
@given(st.floats(0.1, 1), st.floats(-3, 1), st.integers(1, 6))
def test_a_mode_relaxes_as_mittag_leffler(order, log_diffusivity, mode):
    diffusivity = 10**log_diffusivity
    problem = HEAT.replace(
        order=order, diffusivity=diffusivity, u0=lambda x: jnp.sin(mode * np.pi * x)
    )
    decay = ml(-diffusivity * (mode * np.pi) ** 2 * T**order, order)
    check(fpinn.solve(problem, rtol=1e-8), T, X, np.outer(decay, np.sin(mode * np.pi * X)), 1e-8)


def test_fisher():
    solution = fpinn.solve(REACTING, rtol=1e-8)
    assert solution(2.0, 0.0) == pytest.approx(pde_problems.FISHER_AT_THE_CENTRE[1], abs=1e-10)


def test_burgers_refines_towards_its_shock():
    problem = REACTING.replace(d=pde_problems.VISCOSITY, a=0.0, b=0.0, c=1.0, order=1, t_span=1)
    solution = fpinn.solve(problem.replace(u0=lambda x: -jnp.sin(np.pi * x)))
    x, t = np.r_[2 * X - 1, (X - 0.5) / 20], [0.3, 0.5, 1.0]
    assert solution.error <= 1e-6
    assert (
        np.abs(solution(t, x) - np.array([pde_problems.burgers_exact(s, x) for s in t])).max()
        <= solution.error
    )


def test_a_slab_is_right_from_a_thousandth_of_the_span_and_refuses_before():
    solution = fpinn.solve(HEAT.replace(u0=1.0, order=0.6))
    assert solution(0.01, [0.5, 0.05]) == pytest.approx(
        [0.6691114717921, 0.1358619158854], abs=1e-7
    )
    assert np.isfinite(solution(0.001, X)).all()
    with pytest.raises(ValueError, match=r"too soon after the step.*0\.001"):
        solution([0.0005, 0.5], X)


def test_a_narrow_band_spreads_as_error_functions():
    diffusivity = 1e-4

    def u0(x):
        return 1.0 * (jnp.abs(x - 0.4321) < 1e-3)

    solution = fpinn.solve(HEAT.replace(u0=u0, order=1, diffusivity=diffusivity))
    t, x = np.geomspace(1e-3, 1, 9), 0.4321 + (X - 0.5) ** 3
    width = 2 * np.sqrt(diffusivity * t[:, None])
    exact = (erfc((x - 0.4331) / width) - erfc((x - 0.4311) / width)) / 2
    check(solution, t, x, exact, 1e-6)


def test_a_layer_thinner_than_any_even_grid_is_seen():
    solution = fpinn.solve(HEAT.replace(u0=1.0, order=1, diffusivity=1e-7), rtol=1e-4)
    t, x = np.array([1e-3, 1]), np.geomspace(1e-7, 0.5, 30)
    check(solution, t, x, 1 - erfc(x / np.sqrt(4e-7 * t[:, None])), 1e-4)


def test_a_boundary_that_steps_later_and_a_pulse_of_the_source():
    def rhs(t, x, u):
        return u.laplacian + 100 * ((t > 0.2) & (t < 0.2001)) * jnp.sin(np.pi * x)

    walls = {"left": pde.Dirichlet(lambda t, x: 1.0 * (t > 0.5)), "right": pde.Dirichlet()}
    solution = fpinn.solve(pde.Problem(rhs, 0.0, 1, domain=HEAT.domain, boundary=walls))
    t, k = np.array([0.0, 0.3, 0.5, 0.501, 1.0])[:, None], np.pi * np.arange(1, 400)[:, None, None]
    pulse = 100 / np.pi**2 * np.exp(-(np.pi**2) * (t - 0.2)) * np.expm1(np.pi**2 * 1e-4)
    step = 1 - X - (2 / k * np.sin(k * X) * np.exp(-(k**2) * abs(t - 0.5))).sum(axis=0)
    check(solution, t[:, 0], X, (t > 0.2) * pulse * np.sin(np.pi * X) + (t > 0.5) * step, 1e-6)
    with pytest.raises(ValueError, match=r"after the step at t = 0\.5"):
        solution(0.5001, X)


@pytest.mark.parametrize("order", [1.1, 1.5, 2])
def test_waves_with_a_velocity(order):
    problem = HEAT.replace(order=order, derivatives0=(lambda x: 3 * jnp.sin(np.pi * x),))
    z = -(np.pi**2) * T**order
    exact = np.outer(ml(z, order) + 3 * T * ml(z, order, 2), np.sin(np.pi * X))
    check(fpinn.solve(problem, rtol=1e-8), T, X, exact, 1e-8)


def test_a_pulse_returns_without_waking_the_grids_fast_waves():
    def pulse(x):
        return jnp.exp(-200 * (x - 0.5) ** 2)

    solution = fpinn.solve(HEAT.replace(order=2, derivatives0=0.0, u0=pulse, t_span=4))
    check(solution, 4.0, X, pulse(X), 1e-6)
    assert solution.windows < 80


def test_fields_with_their_own_orders_sizes_boundaries_and_a_varying_diffusivity():
    def rhs(t, x, u):
        first, second = u
        return [
            first.laplacian,
            jnp.exp(5 * x) * (second.laplacian + np.pi**2 * second.value) - second.value,
        ]

    problem = pde.Problem(
        rhs,
        u0=[lambda x: jnp.sin(np.pi * x), lambda x: 1e-6 * jnp.sin(np.pi * x)],
        order=[0.4, 0.9],
        domain=HEAT.domain,
        boundary=[pde.Dirichlet(), pde.Robin(2, 0)],
    )
    solution = fpinn.solve(problem)
    in_time = np.stack([ml(-(np.pi**2) * T**0.4, 0.4), 1e-6 * ml(-(T**0.9), 0.9)], axis=-1)
    error = np.abs(solution(T, X) - in_time[:, None] * np.sin(np.pi * X)[:, None]).max(axis=(0, 1))
    assert (error <= solution.component_error).all()
    assert (solution.component_error <= [1e-6, 1e-12]).all()


def test_strong_drift_into_an_absorbing_wall():
    """The reference inverts the Laplace transform, which is a sum of two exponentials in x."""
    diffusivity, places = 1e-3, [0.003, 0.5, 0.9995]

    def transform(s, x):
        root = mpmath.sqrt(1 + 4 * diffusivity * mpmath.sqrt(s))
        inlet, outlet = (1 - root) / (2 * diffusivity), (1 + root) / (2 * diffusivity)
        arrived = mpmath.exp(inlet)
        return (1 - mpmath.exp(inlet * x) - (1 - arrived) * mpmath.exp(outlet * (x - 1))) / s

    wall = {"domain": pde.Interval(0, 1), "boundary": pde.Dirichlet(0.0)}
    problem = pde.Problem(lambda t, x, u: diffusivity * u.laplacian - u.grad, 1.0, 0.5, **wall)
    solution = fpinn.solve(problem, rtol=1e-3)
    exact = [float(mpmath.invertlaplace(lambda s, x=x: transform(s, x), 1)) for x in places]
    assert np.abs(solution(1.0, places) - np.array(exact)).max() <= solution.error <= 1e-3
    assert solution.windows < 20


def test_drift_alone_round_a_ring():
    def u0(x):
        return jnp.exp(jnp.sin(2 * np.pi * x))

    problem = pde.Problem(
        lambda t, x, u: -u.grad, u0, 1, domain=HEAT.domain, boundary=pde.Periodic()
    )
    check(fpinn.solve(problem), T, X, u0(X - T[:, None]), 1e-6)


def test_a_rectangle_with_mixed_derivatives_and_every_kind_of_side():
    def exact(t, x):
        return (1 + t) * jnp.exp(x[0] / 2) * jnp.cos(x[1])

    def rhs(t, x, u):
        twist = u.hessian[0, 1] + jnp.tan(x[1]) * u.grad[0]  # 0 for the exact u
        return (
            u.laplacian + 0.75 * u.value + twist / 2 + exact(0, x) * t**0.5 / (np.sqrt(np.pi) / 2)
        )

    boundary = {
        "left": pde.Dirichlet(exact),
        "right": pde.Robin(2, 4, lambda t, x: 4 * exact(t, x)),
        "bottom": pde.Neumann(),
        "top": pde.Neumann(lambda t, x: -np.tan(0.8) * exact(t, x)),
    }
    domain = pde.Box([-1, 0], [1, 0.8])
    problem = pde.Problem(rhs, lambda x: exact(0, x), 0.5, domain=domain, boundary=boundary)
    solution = fpinn.solve(problem, rtol=1e-8)
    error, size = pde_problems.Manufactured(problem, exact).error(solution)
    assert error <= solution.error <= 1e-8 * size
    assert not solution.gaps.size


def test_a_kernel_that_jumps():
    with pytest.warns(fpinn.JumpWarning):
        solution = fpinn.solve(HEAT.replace(kernel=kernels.CaputoFabrizio(), order=0.7))
    share = 1 / (1 + 0.3 * np.pi**2)
    exact = share * np.exp(-0.7 * np.pi**2 * share * T[1:, None]) * np.sin(np.pi * X)
    assert np.abs(solution(T[1:], X) - exact).max() <= solution.error <= 1e-6


def test_gradients_in_the_diffusivity_and_the_order():
    def solved(diffusivity, order):
        return fpinn.solve(HEAT.replace(diffusivity=diffusivity, order=order))(1.0, 0.5)

    step, ones = 1e-5, np.array([1, -1])
    exact = [
        ml(-(1 + step * ones) * np.pi**2, 0.5) @ ones / (2 * step),
        ml(-(np.pi**2), 0.5 + step * ones) @ ones / (2 * step),
    ]
    np.testing.assert_allclose(jax.jit(jax.grad(solved, (0, 1)))(1.0, 0.5), exact, rtol=1e-6)


def test_a_gradient_that_would_move_a_step_is_refused():
    with pytest.raises(ValueError, match="moves a step"):
        jax.grad(lambda c: fpinn.solve(HEAT.replace(u0=lambda x: 1.0 * (x < c)))(1.0, 0.5))(0.3)


def test_backward_diffusion():
    with pytest.raises(SolveError, match="backward diffusion"):
        fpinn.solve(HEAT.replace(diffusivity=-1e-4))


def test_a_blow_up_is_named_and_the_valid_part_kept():
    problem = REACTING.replace(a=0.0, b=1.0, u0=2.0, order=1, boundary=pde.Neumann())
    with pytest.raises(SolveError, match=r"blows up near t = 0\.5") as failed:
        fpinn.solve(problem)
    assert failed.value.solution(0.25, 0.3) == pytest.approx(4, rel=1e-6)


def test_growth_from_almost_nothing_is_not_damped():
    """Rounding seeds a mode that grows by e^70, beside a larger one that decays."""
    problem = REACTING.replace(d=10.0, a=60.0, b=0.0, order=1, u0=lambda x: jnp.sin(np.pi * x))
    with pytest.raises(SolveError, match="errors grow fast"):
        fpinn.solve(problem)


def test_corners_that_disagree_are_refused_at_once():
    sides = dict.fromkeys(["right", "bottom", "top"], pde.Dirichlet()) | {"left": pde.Dirichlet(1)}
    with pytest.raises(SolveError, match="left and the bottom"):
        fpinn.solve(pde_problems.subdiffusion(2).replace(boundary=sides))


def test_the_march_lowers_for_cuda(monkeypatch):
    jobs, run = [], search.run_adaptive
    monkeypatch.setattr(
        search, "run_adaptive", lambda job, **more: jobs.append(job) or run(job, **more)
    )
    fpinn.solve(HEAT)
    system, tolerance, _, nodes, _ = jobs[0]
    modes = modes_for(system, nodes)
    state = State.at_start(system, Memory.empty(system, modes, nodes), np.zeros(system.size))
    arguments = system, None, Controller.aiming_at(tolerance, system), state, modes, nodes, 4
    lowered = (
        jax.jit(march, static_argnums=(5, 6)).trace(*arguments).lower(lowering_platforms=("cuda",))
    )
    assert "cusolver" in lowered.as_text()


@pytest.mark.parametrize(
    "dose",
    [
        lambda x: 1e6 * ((x - 0.4321005) ** 2 < 25e-14),
        lambda x: 1e6 * ((x > 0.4321) & (x < 0.432101)),
    ],
)
def test_a_dose_narrower_than_the_samples_is_found(dose):
    solution = fpinn.solve(HEAT.replace(u0=dose, order=1, diffusivity=1e-3), rtol=1e-3)
    exact = np.exp(-((X - 0.4321005) ** 2) / 4e-3) / np.sqrt(4e-3 * np.pi)
    assert np.abs(solution(1.0, X) - exact).max() <= min(solution.error, 1e-3 * exact.max())


def test_a_source_narrower_than_the_samples_is_found():
    def rhs(t, x, u):
        return u.laplacian + 2e5 / np.sqrt(np.pi) * jnp.exp(-(((x - 0.4321) / 5e-6) ** 2))

    solution = fpinn.solve(
        pde.Problem(rhs, 0.0, 1, 3, domain=HEAT.domain, boundary=HEAT.boundary), rtol=1e-3
    )
    steady = np.minimum(X, 0.4321) * (1 - np.maximum(X, 0.4321))
    assert np.abs(solution(3.0, X) - steady).max() <= solution.error


@pytest.mark.optimized
def test_a_square_that_empties_is_right_in_its_corners():
    problem = pde_problems.subdiffusion(2).replace(u0=1.0, order=0.5)
    solution, x = fpinn.solve(problem, rtol=1e-5), np.geomspace(1e-4, 0.5, 12)
    k = np.pi * np.arange(1, 8000, 2)
    modes = 4 / k * np.sin(x[:, None] * k)
    exact = np.sum(modes @ erfcx((k[:, None] ** 2 + k**2) * 0.001**0.5) * modes, axis=1)
    assert np.abs(solution(0.001, np.c_[x, x]) - exact).max() <= solution.error <= 1e-5
    assert solution.points == (70, 70) and solution.times(2)[0] == 0.001
