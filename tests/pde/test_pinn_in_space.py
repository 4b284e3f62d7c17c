import dataclasses
import math
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fpinn
from benchmarks.pde_pinn_problems import Known, manufactured
from fpinn import PINN, kernels, pde
from fpinn.march.tolerance import Tolerance
from fpinn.pde import domains
from fpinn.pde.pinn import batches, course, estimate
from fpinn.pde.pinn.course import Course
from fpinn.pde.pinn.timeline import Nodes, Timeline

SMALL = nn.Sequential([nn.Dense(10), nn.tanh, nn.Dense(10), nn.tanh, nn.Dense(1)])
RING = pde.Region(lambda x: jnp.abs(jnp.linalg.norm(x) - 0.7) - 0.3, [-1, -1], [1, 0.5])
TEMPERING = 0.4
SPOT = np.array([0.3, 0.2, -0.1])


def check(known, solution, rtol):
    error, peak = known.errors(solution)
    assert np.all(error <= solution.component_error)
    assert np.all(solution.component_error <= np.minimum(5 * error, rtol * peak))


def relaxation(diffusivity=0.5, growth=0.0, order=0.6):
    """J(x) = sin(pi r) / r decays on the unit ball, where it is given as a series in r^2."""
    series = [(-(np.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(14, -1, -1)]

    def rhs(t, x, u, p):
        near = jnp.array([jnp.sum((x - SPOT) ** 2), (t - 2.4321) ** 2])
        sources = p["spot_and_pulse"] @ jnp.exp(-near / 1e-8)
        return p["diffusivity"] * u.laplacian + p["growth"] * u.value + sources

    problem = pde.Problem(
        rhs,
        lambda x: jnp.polyval(np.array(series), x @ x),
        order,
        (2, 3),
        {"diffusivity": diffusivity, "growth": growth, "spot_and_pulse": np.zeros(2)},
        domain=pde.Ball([0, 0, 0], 1),
        boundary=pde.Dirichlet(0.0),
        kernel=kernels.Tempered(TEMPERING),
    )

    def exact(t, x):
        factor = fpinn.mittag_leffler((growth - diffusivity * np.pi**2) * (t - 2) ** order, order)
        return np.outer(np.exp(-TEMPERING * (t - 2)) * factor, np.sinc(np.linalg.norm(x, axis=1)))

    return Known(problem, exact)


def rules_for(problem, method):
    tolerance = Tolerance.checked(5e-3, 0, problem.definition.shape)
    return Course(method, problem.definition, problem.domain, tolerance)


@pytest.fixture(scope="module", autouse=True)
def few_points():
    """These small networks need no more, and with one number of nodes they share programs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "_FEWEST_POINTS", (64,) * 3)
        patch.setattr(batches, "_FEWEST_RESIDUALS", 0)
        patch.setattr(course, "_NODES", (12,))
        yield


@pytest.fixture(scope="module")
def on_a_ball():
    return fpinn.solve(relaxation().problem, PINN(network=SMALL), rtol=5e-3)


@pytest.fixture(scope="module")
def two_fields():
    """Nonlinear, with two orders, a periodic axis, and walls whose data change in time."""

    def shapes(x):
        wave = jnp.cos(np.pi * x[0]) * jnp.cos(x[1])
        return jnp.array([[1 + 0.3 * wave, 0.0], [0.4 * x[1], 100 * wave]])

    def operator(x, u):
        return 0.1 * u.hessian[:, 1, 1] + 0.05 * u.hessian[:, 0, 0] - u.value[0] * u.value

    def boundary(solution):
        def leaking(t, x):
            return 2 * solution(t, x) + jax.jacfwd(solution, 1)(t, x)[:, 1]

        walls = {"bottom": pde.Dirichlet(solution), "top": pde.Robin(2.0, 1.0, leaking)}
        return walls | dict.fromkeys(["left", "right"], pde.Periodic())

    orders, box = [0.5, 1.5], pde.Box([-1, 0], [1, 1])
    known = manufactured(box, shapes, [[0, 0], orders], orders, operator, boundary, 0.5)
    return known, fpinn.solve(known.problem, PINN((12, 12)), rtol=2e-2)


def test_a_users_module_on_a_ball_with_a_kernel(on_a_ball):
    check(relaxation(), on_a_ball, 5e-3)
    assert on_a_ball.history[-1] < 0.01 * on_a_ball.history[0]
    np.testing.assert_array_equal(on_a_ball(2.5, [[0, 1, 0]]), [0])


def test_two_fields_with_mixed_boundaries(two_fields):
    known, solution = two_fields
    check(known, solution, 2e-2)
    np.testing.assert_allclose(*solution(0.3, [[-1, 0.2], [1, 0.2]]), rtol=1e-12)


def test_the_weights_alone_give_the_solution(two_fields, on_a_ball, tmp_path):
    (_, solution), t, x = two_fields, np.array([0.1, 0.4]), np.array([[0.3, 0.2], [-0.5, 1.0]])
    solution.save(tmp_path / "u.npz")
    loaded = fpinn.load(tmp_path / "u.npz")
    np.testing.assert_array_equal(loaded(t, x), solution(t, x))
    np.testing.assert_array_equal(loaded.component_error, solution.component_error)
    values = jax.jit(loaded.network.apply)(loaded.weights, t, x)
    np.testing.assert_allclose(values, solution.at(t, x), rtol=1e-12)
    np.testing.assert_array_equal(loaded.plot_loss().axes[0].lines[0].get_ydata(), solution.history)

    on_a_ball.save(tmp_path / "u.npz")
    loaded, centre = fpinn.load(tmp_path / "u.npz"), np.zeros(3)
    with pytest.raises(ValueError, match="with_network"):
        loaded(3.0, centre)
    assert loaded.with_network(SMALL)(3.0, centre) == on_a_ball(3.0, centre)
    for layers in [nn.Dense(10), nn.silu, nn.Dense(10), nn.silu, nn.Dense(1)], [nn.Dense(1)]:
        with pytest.raises(ValueError, match="same widths and activations"):
            loaded.with_network(nn.Sequential(layers))


def test_a_stored_region_keeps_its_outline():
    loaded = domains.from_stored(RING.stored(), RING.tables())
    x = np.random.default_rng(0).uniform(RING.low, RING.high, (5000, 2))
    clearly_outside = np.abs(np.linalg.norm(x, axis=1) - 0.7) > 0.31
    assert loaded.contains(x)[RING.contains(x)].all()
    assert not loaded.contains(x)[clearly_outside].any()
    np.testing.assert_array_equal(loaded.tables()["outline"], RING.tables()["outline"])


def test_a_file_of_format_2():
    stored = fpinn.load(Path(__file__).parents[1] / "stored" / "pde-pinn-2.npz")
    assert stored(1.0, 0.5) == pytest.approx(0.05687533871908, abs=stored.error)


def test_a_miss_raises_and_the_unchecked_network_knows_its_error(monkeypatch):
    known, method = relaxation(growth=2.0), PINN(network=SMALL, steps=1)
    with pytest.raises(fpinn.SolveError, match="Raise `steps`"):
        fpinn.solve(known.problem, method, rtol=5e-3)
    monkeypatch.setattr(course, "DEFAULT_RTOL", 5e-3)  # which saves a compilation
    solution = fpinn.solve(known.problem, method, rtol=math.inf)
    assert 5e-3 < known.errors(solution)[0] <= solution.error


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, monkeypatch, kill_second_round):
    problem, method = relaxation().problem, PINN(network=SMALL, checkpoints=tmp_path)
    monkeypatch.setattr(course, "_ROUND", 4)
    whole = fpinn.solve(problem, dataclasses.replace(method, checkpoints=None), rtol=5e-3)
    starts = kill_second_round(Course)
    with pytest.raises(KeyboardInterrupt):
        fpinn.solve(problem, method, rtol=5e-3)
    resumed = fpinn.solve(problem, method, rtol=5e-3)
    np.testing.assert_array_equal(resumed.history, whole.history)
    assert starts.count(0) == 1
    with pytest.raises(ValueError, match="other settings"):
        fpinn.solve(problem.replace(diffusivity=0.51), method, rtol=5e-3)


def test_a_spot_or_a_pulse_between_the_points_is_not_missed(on_a_ball):
    """The network without them is all that training on other points would find."""
    problem, method = relaxation().problem, PINN(network=SMALL, steps=1)
    rules = rules_for(problem.replace(spot_and_pulse=np.array([1e8, 0])), method)
    weights, size = on_a_ball.network.variables(on_a_ball.weights), np.ones(1)
    rules.survey.trial = rules_for(problem, method).survey.trial
    state = rules.begin()._replace(weights=weights, size=size, history=on_a_ball.history)
    assert rules.estimated(state).error > 1  # which u gains in the spot
    with pytest.raises(fpinn.SolveError, match=r"pulse at t = 2\.4321"):
        fpinn.solve(problem.replace(spot_and_pulse=np.array([0, 1e3])), method)


def test_a_step_and_the_estimate_lower_for_cuda():
    rules = rules_for(relaxation().problem, PINN((2,)))
    state, equations = rules.begin(), rules.equations(0)
    batch = rules.batches.for_a_step(state, state.size)

    def cores(weights):
        stepped = course.step(rules.method.stepper, equations, batch, weights, state.optimizer)
        return stepped, estimate._solved(equations, weights, batch, None, batch.weight.ravel())

    exported = jax.export.export(jax.jit(cores), platforms=["cuda"])(state.weights)
    assert "cusolver" in exported.mlir_module() and "callback" not in exported.mlir_module()


def test_in_many_dimensions_the_boundarys_points_follow_the_hard_ones():
    box = pde.Box([0] * 4, [1] * 4)
    walls = dict.fromkeys(box.sides, pde.Neumann()) | dict.fromkeys(box.sides[:2], pde.Periodic())
    problem = pde.Problem(lambda t, x, u: u.laplacian, jnp.sum, 0.5, domain=box, boundary=walls)
    rules = rules_for(problem, PINN())
    state = rules.begin()
    state = state._replace(hard=np.ones_like(state.hard))
    x, normal, side = rules.batches.for_a_step(state, state.size).surface
    np.testing.assert_allclose((x * abs(normal)).sum(-1), side % 2, atol=1e-9)
    assert side.min() == 2 and 0.4 < np.mean(x.min(axis=-1) > 0.7) < 0.6

    inputs, networks = (
        np.ones((1, len(state.weights["params"]["Dense_0"]["kernel"]))),
        rules.networks,
    )
    wider = networks.model(1).apply(networks.widened(state.weights, 0), inputs)
    np.testing.assert_allclose(wider, networks.model(0).apply(state.weights, inputs), rtol=1e-12)


def test_a_step_that_fails_starts_its_damping_afresh(monkeypatch):
    """Else a damping that suited an easy front would hold the network still ever after."""
    rules = rules_for(relaxation().problem, PINN(network=SMALL, steps=1))
    first = rules.begin()
    monkeypatch.setattr(
        course, "step", lambda optimizer, equations, batch, *now: (*now, batch.weight)
    )
    assert rules._stepped(first._replace(optimizer=1e-16)).optimizer == first.optimizer


def test_what_cannot_be_trained_is_refused():
    problem = relaxation().problem
    with pytest.raises(fpinn.SolveError, match="backward diffusion"):
        fpinn.solve(problem.replace(diffusivity=-0.1))
    with pytest.raises(fpinn.SolveError, match="differs from the boundary's value by 1,"):
        fpinn.solve(problem.replace(boundary=pde.Dirichlet(1.0)))
    with pytest.raises(ValueError, match=r"to \(n, 1\)"):
        fpinn.solve(problem, PINN(network=nn.Dense(2)))
    with pytest.raises(TypeError, match="cannot run under jit"):
        jax.grad(lambda order: fpinn.solve(problem.replace(order=order))(3.0, np.zeros(3)))(0.5)


@pytest.mark.parametrize("order", [0.1, 0.37, 1.0])
def test_a_rule_integrates_the_kernel(order):
    """The tempered integral of exp(-r t) t is exp(-r t) t^(1 + a) / Gamma(2 + a)."""
    timeline = Timeline.of(relaxation(order=order).problem.definition.in_time, 1)
    t, free, weights = timeline.rule(Nodes(40, order, 1.0))
    fading = np.exp(-TEMPERING * t)
    np.testing.assert_allclose(free[0, :, 0], fading, atol=1e-9)
    exact = fading * t ** (1 + order) / math.gamma(2 + order)
    np.testing.assert_allclose(weights[0] @ (fading * t), exact, atol=1e-8)


@pytest.mark.parametrize("domain", [RING, pde.Ball(np.ones(10), 2), pde.Box([0] * 4, [1, 2, 3, 4])])
def test_points_lie_in_the_domain_and_normals_point_out(domain):
    random = np.random.default_rng(0)
    cube = random.random((2000, domain.dimension + 1))
    assert domain.contains(domain.inside(cube, random)).all()
    x, normal, side = domain.on_sides(np.arange(len(domain.sides)), cube, random)
    assert domain.contains(x).all() and not domain.contains(x + 1e-7 * normal).any()
    np.testing.assert_allclose(domain.depths(x)[np.arange(len(x)), side], 0, atol=1e-9)
    if domain is RING:  # the hole, and the cut that the box makes
        assert 0.15 < np.mean(np.linalg.norm(x, axis=1) < 0.401) < 0.45
        assert (normal[x[:, 1] >= 0.5] == [0, 1]).all() and (x[:, 1] >= 0.5).any()


def test_a_bad_region_is_named():
    with pytest.raises(TypeError, match="below 0 inside"):
        pde.Region(lambda x: x @ x < 1, [-1, -1], [1, 1])
    empty = pde.Region(lambda x: x @ x + 1, [-1], [1])
    with pytest.raises(ValueError, match="nearly all of that box"):
        empty.inside(np.full((4, 2), 0.5), np.random.default_rng(0))
    with pytest.raises(ValueError, match="is outside"):
        RING.rows([0.0, 0.1])
