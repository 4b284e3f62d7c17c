import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fpinn
from fpinn import NeuralL1, SolveError, l1_loss, models
from fpinn.solvers import l1_training

pytestmark = pytest.mark.optimized

DEEP = (8, 42, 64, 64, 42, 8)
FRACTIONS = np.r_[np.geomspace(1e-30, 1, 300), np.linspace(0, 1, 1001)]


def as_harvesting(model, **changes):
    """The harvesting model holds the other two, so that all three can share its programs."""
    problem = model(**changes)
    params = {"capacity": 1e100, "harvest": 0.0} | problem.params
    return models.harvesting(problem.order, u0=problem.u0, t_span=problem.t_span, **params)


exponential = partial(as_harvesting, models.exponential)
logistic = partial(as_harvesting, models.logistic)


def check(solution, problem, rtol=5e-2):
    """The solution meets the tolerance, near t0 too, and its estimate is close above its error."""
    first, last = solution.t_span
    t = first + (last - first) * FRACTIONS
    exact = np.asarray(fpinn.solve(problem.replace(t_span=(first, last)), fpinn.Collocation())(t))
    error = np.abs(solution(t) - exact).max(axis=0)
    assert np.all(error <= rtol * np.abs(exact).max(axis=0))
    assert np.all(error <= solution.component_error)
    assert np.all(solution.component_error <= 1.5 * error)


@pytest.mark.parametrize("order", [1.0, 0.7])  # benchmarks.paper has those between
@pytest.mark.parametrize(
    ("model", "hidden"),
    [(exponential, (42, 42)), (logistic, DEEP), (models.harvesting, DEEP)],
)
def test_the_papers_cases(model, hidden, order):
    problem = model(order=order)
    solution = fpinn.solve(problem, NeuralL1(hidden))
    check(solution, problem)
    assert solution.weights["grading"] == 1
    assert solution.history.shape == (4000,)
    assert solution.history[-1] < solution.history[0] / 10


@pytest.mark.parametrize(
    "changes",
    [
        {"order": 0.3, "rate": 3.0, "u0": 0.2},
        {"order": 0.9, "rate": 12.0, "u0": 1e-3},
        {"order": 0.8, "rate": 0.4, "capacity": 1e9, "u0": 1e7, "t_span": (1970, 2020)},
        {"order": 0.5, "rate": 4e3, "capacity": 1e-6, "u0": 1e-7, "t_span": 1e-6},
        {"order": 0.6, "rate": 20.0, "u0": 2.0},
    ],
)
def test_other_orders_spans_and_units(changes):
    problem = logistic(**changes)
    check(fpinn.solve(problem, NeuralL1()), problem)


def test_system_with_two_orders_and_units():
    problem = fpinn.Problem(
        lambda t, u: jnp.array([u[1] / 1e6, -1e6 * u[0]]), [1.0, 0.0], [0.8, 1.0], 4.0
    )
    check(fpinn.solve(problem, NeuralL1()), problem)


def test_finer_mesh_reaches_a_tighter_tolerance():
    problem = exponential(order=0.9)
    check(fpinn.solve(problem, NeuralL1((16, 16), points=2000), rtol=1e-3), problem, 1e-3)


def test_strong_grading():
    problem = logistic(order=0.7)
    check(fpinn.solve(problem, NeuralL1(grading=3), rtol=1e-2), problem, 1e-2)


def test_own_network_optimizer_and_grading():
    network = nn.Sequential([nn.Dense(8), nn.tanh, nn.Dense(1)])
    method = NeuralL1(
        network=network,
        optimizer=optax.adam(1e-2),
        steps=1500,
        points=64,
        grading=2,
        grow_span=False,
    )
    problem = exponential(order=0.5, rate=-1.0)
    solution = fpinn.solve(problem, method)
    check(solution, problem)

    weights = solution.weights
    s = np.linspace(0, 1, 9)[:, None]
    hidden = np.tanh(s @ weights["params/layers_0/kernel"] + weights["params/layers_0/bias"])
    output = hidden @ weights["params/layers_2/kernel"] + weights["params/layers_2/bias"]
    np.testing.assert_allclose(solution(s**2), 1 + weights["scale"] * s * output, rtol=1e-9)


def test_a_missed_tolerance_raises_with_the_valid_part():
    problem = logistic(order=1.0)
    with pytest.raises(SolveError, match=r"off by 0.01\d x max \|u\|.*Raise `points`") as caught:
        fpinn.solve(problem, NeuralL1(), rtol=1e-2)
    assert 0 < caught.value.time < 0.5
    check(caught.value.solution, problem, 1e-2)


def test_the_wrong_branch_is_never_returned():
    method, problem = NeuralL1(grow_span=False), logistic(order=0.7)
    with pytest.raises(SolveError, match="grow_span=True"):
        fpinn.solve(problem, method)
    assert fpinn.solve(problem, method, rtol=math.inf).error > 0.5


def test_blow_up_is_named():
    with pytest.raises(SolveError, match=r"blows up near t = 0\.245") as caught:
        fpinn.solve(models.harvesting(order=0.4), NeuralL1(DEEP))
    assert 0.2 < caught.value.time < 0.245
    assert caught.value.solution.method == "NeuralL1"


def test_an_interrupted_run_resumes(tmp_path, monkeypatch):
    problem, method = logistic(), NeuralL1(checkpoints=tmp_path)
    whole = fpinn.solve(problem, NeuralL1())
    train, chunks = l1_training.train, []

    def interrupted(recipe, mesh, state, first, last):
        if last - first == 1000:
            chunks.append(first)
            if len(chunks) == 3:
                raise KeyboardInterrupt
        return train(recipe, mesh, state, first, last)

    monkeypatch.setattr(l1_training, "train", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fpinn.solve(problem, method)
    resumed = fpinn.solve(problem, method)
    assert chunks == [0, 1000, 2000, 2000, 3000]
    np.testing.assert_array_equal(resumed.history, whole.history)
    with pytest.raises(ValueError, match="other settings"):
        fpinn.solve(problem.replace(capacity=1.001), method)

    resumed.save(tmp_path / "run.npz")
    np.testing.assert_array_equal(fpinn.load(tmp_path / "run.npz")(FRACTIONS), whole(FRACTIONS))


def test_l1_loss_is_the_papers_equation():
    network = nn.Dense(1)
    weights = {"params": {"kernel": jnp.zeros((1, 1)), "bias": jnp.array([3.0])}}
    problem = exponential(order=0.6, rate=2.0, t_span=(1, 2))
    elapsed = np.linspace(0, 1, 20) ** 2
    residuals = 3 * elapsed**0.4 / math.gamma(1.4) - 2 * (1 + 3 * elapsed)
    loss = l1_loss(network, weights, problem, 1 + elapsed)
    assert loss == pytest.approx(np.linalg.norm(residuals[1:]), rel=1e-12)
    with pytest.raises(ValueError, match="must start at t0 = 1"):
        l1_loss(network, weights, problem, elapsed)
    with pytest.raises(ValueError, match=r"to \(n, 1\)"):
        l1_loss(nn.Dense(2), nn.Dense(2).init(jax.random.key(0), np.ones(1)), problem, 1 + elapsed)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"hidden": 42}, TypeError, "hidden must list"),
        ({"hidden": ()}, ValueError, "number of hidden layers"),
        ({"hidden": (8, 0)}, ValueError, "Each width"),
        ({"steps": 1e3}, TypeError, "steps must be a whole number"),
        ({"points": 10**9}, ValueError, "points must be from"),
        ({"grading": 0.5}, ValueError, "grading must be from 1"),
        ({"network": jnp.sin}, TypeError, "flax.linen"),
        ({"optimizer": optax.adam}, TypeError, r"like optax.adam\(1e-3\)"),
    ],
)
def test_bad_settings(settings, error, message):
    with pytest.raises(error, match=message):
        NeuralL1(**settings)


def test_refuses_what_it_cannot_do():
    with pytest.raises(ValueError, match="orders of at most 1"):
        fpinn.solve(fpinn.Problem(lambda t, u: -u, 1.0, 1.5, derivatives0=[0.0]), NeuralL1())
    with pytest.raises(TypeError, match="cannot run under jit"):
        jax.jit(lambda u0: fpinn.solve(logistic().replace(u0=u0), NeuralL1())(1.0))(0.1)


def test_training_lowers_for_cuda():
    network = l1_training.default_network((4,), 1)
    recipe = l1_training.Recipe(network.init, network.apply, optax.adam(1e-3), 10, True, False)
    mesh = l1_training.make_mesh(logistic().system, 256, 1)
    core = jax.jit(
        lambda: l1_training.train(recipe, mesh, l1_training.start(recipe, mesh, 0), 0, 9)
    )
    assert jax.export.export(core, platforms=["cuda"])().platforms == ("cuda",)
