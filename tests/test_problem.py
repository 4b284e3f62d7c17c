import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fpinn


def decay(t, u):
    return -u


def assigning(t, u):
    result = np.zeros(2)
    result[0] = u[1]
    return result


@pytest.mark.parametrize(
    "changes, kind, words",
    [
        ({"order": -0.5}, ValueError, "above 0"),
        ({"order": 0}, ValueError, "above 0"),
        ({"order": 7}, ValueError, "at most 6"),
        ({"order": math.nan}, ValueError, "NaN"),
        ({"order": [0.5, 0.6]}, ValueError, "sweep"),
        ({"order": 1.5}, ValueError, "derivatives0"),
        ({"order": 1.5, "u0": [1, 2], "derivatives0": [0, 0]}, ValueError, "shape of u0"),
        ({"u0": math.nan}, ValueError, "u0 must be finite"),
        ({"u0": "1"}, TypeError, "must hold numbers"),
        ({"order": 1j}, TypeError, "must be real"),
        ({"u0": np.ones((2, 2))}, ValueError, "vector"),
        ({"u0": np.ones(20_001)}, ValueError, "limit is 20,000"),
        ({"t_span": (1, 0)}, ValueError, "end after it starts"),
        ({"t_span": (0, 1, 2)}, ValueError, "t_span"),
        ({"t_span": math.inf}, ValueError, "infinity"),
        ({"params": {"rate": 1.0}}, TypeError, r"rhs\(t, u, params\)"),
        ({"rhs": lambda t, u, p: p["K"], "params": {"k": 1.0}}, ValueError, r"'K'.*\['k'\]"),
        ({"rhs": 3}, TypeError, "function"),
        ({"rhs": lambda t, u: None}, TypeError, "return"),
        ({"rhs": lambda t, u: jnp.array([u, u])}, ValueError, "shape"),
        ({"rhs": lambda t, u: np.sin(u)}, TypeError, "jax.numpy"),
        ({"rhs": lambda t, u: math.exp(t)}, TypeError, "jax.numpy"),
        ({"rhs": assigning, "u0": [1, 2]}, TypeError, "jax.numpy"),
        ({"rhs": lambda t, u: u if t > 1 else -u}, TypeError, "jnp.where"),
    ],
)
def test_bad_input_names_its_cause(changes, kind, words):
    with pytest.raises(kind, match=words):
        fpinn.Problem(**{"rhs": decay, "u0": 1.0, "order": 0.5, "t_span": 1} | changes)


def test_a_problem_is_a_snapshot():
    rates, u0 = np.array([1.0, 2.0]), np.ones(2)
    problem = fpinn.Problem(lambda t, u: rates * u, u0, 0.5)
    rates[:], u0[:] = 0, 0
    np.testing.assert_array_equal(problem.system.rhs(0.0, problem.u0), [1, 2])
    with pytest.raises(AttributeError, match="replace"):
        problem.order = 0.6


def test_replace_keeps_the_rest():
    problem = fpinn.Problem(
        lambda t, u, p: p["k"] * u ** p["n"], 2, 0.5, 1, {"k": 1.0, "n": 2}, breaks=[3]
    )
    other = problem.replace(k=5.0, n=3, t_span=4)
    assert other.system.rhs(0.0, np.array([2.0])) == other.evaluate(0.0, 2.0) == 40
    assert (problem.breaks, other.breaks, problem.params["k"]) == ((), (3.0,), 1)
    with pytest.raises(TypeError, match="It has: k, n"):
        problem.replace(rate=1)


def test_models_refuse_what_they_cannot_do():
    with pytest.raises(ValueError, match="capacity must be above 0"):
        fpinn.models.logistic(capacity=0)
    with pytest.raises(ValueError, match="only at order 1"):
        fpinn.models.logistic().exact(0.5)
    with pytest.raises(ValueError, match="no closed form"):
        fpinn.models.harvesting().exact(0.5)
    with pytest.raises(ValueError, match="No derivative"):
        fpinn.Problem.multi_term([1, 0], [0, 0.5], decay, 1.0)


def test_whole_parameters_keep_the_snapshot():
    def rhs(t, u, p):
        return -k * p["r"] * u * jnp.array([1.0, 3.0])[p["index"]]

    k = 1.0
    problem = fpinn.Problem(rhs, 1.0, 1.0, 1, {"r": 1, "index": 0})
    assert problem.replace(index=1).evaluate(0.0, 1.0) == -3
    k = 5.0
    assert problem.evaluate(0.0, 1.0) == problem.replace(r=1.0).evaluate(0.0, 1.0) == -1
    np.testing.assert_allclose(fpinn.sweep(problem, 1.0, r=[1, 2]), np.exp([-1, -2]), rtol=1e-8)
    with pytest.raises(ValueError, match="has changed since"):
        problem.replace(index=1)


@pytest.mark.parametrize(
    "rhs, params",
    [
        (lambda u, t: -u, None),
        (lambda y, time: -y, None),
        (lambda u, p, t: -p * u, 1.0),
        (lambda u, p, t: -u, None),
        (lambda y, t, k: -k * y, 1.0),
        (lambda t, p, u: -p * u, 1.0),
    ],
)
def test_arguments_in_another_order_are_refused(rhs, params):
    with pytest.raises(TypeError, match=r"time first.*rhs\(t, u, params\)"):
        fpinn.Problem(rhs, 1.0, 0.5, 1, params)


def test_a_span_that_float32_cannot_hold_is_refused():
    with jax.enable_x64(False), pytest.raises(ValueError, match="too coarse"):
        fpinn.solve(fpinn.Problem(decay, 1.0, 0.5, (1e9, 1e9 + 1000)), rtol=1e-3)
