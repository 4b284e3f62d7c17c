import dataclasses
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import erf

import fpinn
from benchmarks.problems import PAPER_END_VALUES, Known
from fpinn import PINN, kernels, models
from fpinn.march.tolerance import Tolerance
from fpinn.solvers.pinn import optimizer
from fpinn.solvers.pinn.course import Course
from fpinn.solvers.pinn.network import TanhNetwork
from fpinn.solvers.pinn.training import train

pytestmark = pytest.mark.optimized
TIMES = np.linspace(0, 1, 101)
SMALL = nn.Sequential([nn.Dense(12), nn.silu, nn.Dense(12), nn.sigmoid, nn.Dense(1)])


@pytest.fixture(scope="module")
def logistic():
    return fpinn.solve(models.logistic(), PINN())


@pytest.mark.parametrize("order", PAPER_END_VALUES["logistic"])
@pytest.mark.parametrize("rtol", [1e-6, 1e-8])
def test_one_network_finds_the_logistic_models_true_branch(order, rtol):
    solution = fpinn.solve(models.logistic(order=order), PINN(seed=3), rtol=rtol)
    assert solution.networks == 1
    assert abs(solution(1.0) - PAPER_END_VALUES["logistic"][order]) <= solution.error <= rtol


@pytest.mark.parametrize("seed", range(4))
def test_the_estimate_is_close_above_the_error_in_any_units(seed):
    random = np.random.default_rng(seed)
    span, unit, share = 10 ** random.uniform([-6, -9, -9], [6, 9, 1])
    rate, rtol = random.uniform(3, 60) / span, 10 ** random.uniform(-7, -2)
    problem = models.logistic(1, rate, unit, share * unit, (3 * span, 4 * span))
    solution = fpinn.solve(problem, PINN(seed=seed), rtol=rtol)
    error, peak = Known(problem, problem.exact).errors(solution)
    assert solution.error / 2 <= error <= solution.error <= rtol * peak


def test_every_layer_is_trained_and_the_networks_give_the_solution(logistic):
    np.testing.assert_allclose(
        logistic.network.apply(logistic.weights, TIMES), logistic(TIMES), atol=1e-11
    )
    assert np.isnan(jax.grad(logistic.network.apply, 1)(logistic.weights, 0.0))
    early = fpinn.solve(models.logistic(), PINN(steps=8), rtol=math.inf)
    for name in (name for name in logistic.weights if name.startswith("params/")):
        assert np.any(early.weights[name] != logistic.weights[name])
    assert logistic.history[-1] < 1e-4 * logistic.history[0]


def test_a_saved_solution_keeps_its_network(logistic, tmp_path):
    logistic.save(tmp_path / "u.npz")
    loaded = fpinn.load(tmp_path / "u.npz")
    np.testing.assert_array_equal(loaded(TIMES), logistic(TIMES))
    np.testing.assert_array_equal(loaded.history, logistic.history)
    assert loaded.network.module == logistic.network.module
    assert jax.jit(lambda u: u(0.5))(loaded) == pytest.approx(float(logistic(0.5)))
    line = loaded.plot_loss(tmp_path / "loss.png").axes[0].lines[0]
    np.testing.assert_array_equal(line.get_ydata(), logistic.history)


def test_a_state_at_rest_needs_no_training():
    solution = fpinn.solve(models.logistic(u0=1.0), PINN())
    assert not len(solution.history)
    np.testing.assert_allclose(solution(TIMES), 1, atol=1e-13)


def test_a_blow_up_is_an_error_that_holds_the_valid_part():
    problem = models.logistic(order=1, rate=-3, u0=2.0)
    with pytest.raises(fpinn.SolveError, match="blows up") as caught:
        fpinn.solve(problem, PINN(), rtol=1e-3)
    assert caught.value.time == pytest.approx(math.log(2) / 3, rel=1e-4)
    assert caught.value.solution(0.2) == pytest.approx(float(problem.exact(0.2)), rel=1e-3)


def test_a_network_that_is_too_small_says_so():
    with pytest.raises(fpinn.SolveError, match="11 weights is too small"):
        fpinn.solve(models.logistic(), PINN(hidden=(2,)))


def test_a_system_with_a_switch_a_pulse_and_a_kernel(assert_kept):
    """Tempered at the rate r, D u = exp(-r t) g gives u = exp(-r t) (Taylor polynomial + I g)."""
    rate, width = 0.3, 2e-3

    def rhs(t, u):
        pulse = jnp.exp(-(((t - 1.37) / width) ** 2)) / width
        return jnp.exp(-rate * t) * jnp.array([jnp.where(t > 1, 1.0, 0.0), pulse])

    def exact(t):
        first = 1 + rate * t + np.maximum(t - 1, 0) ** 1.5 / math.gamma(2.5)
        second = 1 + np.sqrt(np.pi) / 2 * (1 + erf((t - 1.37) / width))
        return np.exp(-rate * t)[:, None] * np.c_[first, second]

    start = {"derivatives0": ([0.0, 0.0],), "kernel": kernels.Tempered(rate)}
    problem = fpinn.Problem(rhs, [1.0, 1.0], [1.5, 1.0], 2, **start)
    solution = fpinn.solve(problem, PINN((16, 16)), rtol=1e-4)
    assert_kept(Known(problem, exact), solution, 1e-4)
    assert solution.networks >= 2
    networks = solution.network.apply(solution.weights, 2 * TIMES)
    np.testing.assert_allclose(networks, solution(2 * TIMES), rtol=0, atol=solution.error)
    with pytest.raises(fpinn.SolveError, match="networks=1"):
        fpinn.solve(problem, PINN((16, 16), networks=1), rtol=1e-4)


def test_a_network_ends_on_each_switch_that_the_state_moves():
    """The band is far narrower than the gaps between the points."""
    problem = fpinn.Problem(lambda t, u: u * (1 - u) - 0.15 * ((u > 0.7) & (u < 0.71)), 0.1, 1, 5)
    solution = fpinn.solve(problem, PINN((16, 16)))
    assert solution.networks == 3
    assert abs(solution(5.0) - 0.9357325651897) <= solution.error <= 1e-6


def test_what_only_a_march_can_solve_is_refused_by_name():
    with pytest.raises(ValueError, match="PINN cannot take a problem with impulses"):
        fpinn.solve(fpinn.Problem(lambda t, u: -u, 1, 0.7, impulses=[(0.5, 1.0)]), PINN())


def test_a_users_module_and_the_public_loss(tmp_path):
    problem = models.logistic()
    solution = fpinn.solve(problem, PINN(network=SMALL))
    assert abs(solution(1.0) - PAPER_END_VALUES["logistic"][0.7]) <= solution.error <= 1e-6

    solution.save(tmp_path / "u.npz")
    loaded = fpinn.load(tmp_path / "u.npz")
    with pytest.raises(ValueError, match="with_network"):
        loaded.network.apply(loaded.weights, 0.5)
    with pytest.raises(ValueError, match="same widths and activations"):
        loaded.with_network(nn.Sequential([nn.Dense(3), nn.Dense(1)]))
    assert np.isnan(loaded.with_network(SMALL).network.apply(loaded.weights, [-1.0, 99.0])).all()
    again = loaded.with_network(SMALL).network.apply(loaded.weights, 0.5)
    assert again == pytest.approx(float(solution(0.5)), abs=1e-10)

    loss = fpinn.PINNLoss(problem, SMALL)
    untrained = loss.solution(loss.weights)
    assert untrained.error >= np.abs(untrained(TIMES) - solution(TIMES)).max() > 0.1


class Call(nn.Module):
    function: object

    @nn.compact
    def __call__(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: nn.Dense(2)(x), r"to \(n, 1\).*returns shape \(\d+, 2\)"),
        (lambda x: nn.Dense(1)(x)[:, 0], "Change its last layer"),
        (lambda x: (nn.Dense(1)(x), x), "returns a tuple"),
        (lambda x: nn.Dense(1)(x) @ np.ones((5, 1)), r"inputs of shape \(n, 3\)"),
        (lambda x: nn.Dropout(0.1, deterministic=False)(nn.Dense(1)(x)), "needs randomness"),
        (lambda x: nn.BatchNorm(False)(nn.Dense(1)(x)), "keeps state in 'batch_stats'"),
        (lambda x: nn.Dense(1)(x - x.mean(axis=0)), "depends on the other points"),
        (lambda x: x[:, :1], "must have 1 to"),
    ],
)
def test_a_module_that_cannot_be_trained_is_refused(function, message):
    with pytest.raises(ValueError, match=message):
        fpinn.solve(models.logistic(), PINN(network=Call(function)))


@pytest.mark.parametrize(
    "settings",
    [{"hidden": 42}, {"steps": 0}, {"networks": 0}, {"optimizer": optax.adam}, {"network": sum}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
        PINN(**settings)


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, kill_second_round):
    problem, method = models.logistic(), PINN(checkpoints=tmp_path)
    whole = fpinn.solve(problem, dataclasses.replace(method, checkpoints=None), rtol=1e-8)
    starts = kill_second_round(Course)
    with pytest.raises(KeyboardInterrupt):
        fpinn.solve(problem, method, rtol=1e-8)
    for _ in range(2):  # the second call finds a finished run
        resumed = fpinn.solve(problem, method, rtol=1e-8)
        np.testing.assert_array_equal(resumed(TIMES), whole(TIMES))
        np.testing.assert_array_equal(resumed.history, whole.history)
    assert starts.count(0) == 1
    with pytest.raises(ValueError, match="other settings"):
        fpinn.solve(problem.replace(rate=9.0), method, rtol=1e-8)


def test_the_three_ways_to_a_step_agree(monkeypatch):
    network, x = TanhNetwork((6, 5)), np.linspace(-1, 1, 90)[:, None]
    weights, method = network.drawn(np.random.default_rng(0), x), optimizer.LevenbergMarquardt()
    residuals = optimizer.Residuals(lambda w, x: network.apply(w, x) - jnp.sin(2 * x), x)

    def after_a_step(residuals):
        return jax.jit(lambda: residuals.at(method.step(residuals, weights, 1e-2)[0]))()

    dense, by_layers = after_a_step(residuals), after_a_step(residuals._replace(gram=network.gram))
    monkeypatch.setattr(optimizer, "MAX_JACOBIAN", 0)
    assert np.linalg.norm(dense) < 0.5 * np.linalg.norm(np.sin(2 * x))
    np.testing.assert_allclose([by_layers, after_a_step(residuals)], [dense] * 2, atol=1e-9)


def test_training_lowers_for_cuda():
    course = PINN((4,)).course(models.logistic(), Tolerance.checked(1e-6, 0, ()))
    state = course.begin()
    task, attempt = course.task(state), state.attempt
    fixed = course.model, course.optimizer, task, course.modes
    core = jax.jit(lambda: train(*fixed, attempt.weights, attempt.optimizer, 9))
    assert jax.export.export(core, platforms=["cuda"])().platforms == ("cuda",)
