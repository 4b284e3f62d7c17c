import numpy as np
import pytest
from scipy import optimize

import fpinn
from benchmarks.field_fit import NOISE, TRUTH, T, X, closed_form, spreading
from fpinn import pde
from fpinn.inverse.inputs import observe
from fpinn.inverse.noise import Noise

EXACT = closed_form(**TRUTH)
Y = np.random.default_rng(0).normal(EXACT(T, X), NOISE)
PLAIN = {"noise": "additive"}


def plume(width=0.5, height=2.0):
    return lambda t, x: height * np.exp(-(x**2).reshape(len(t), -1).sum(1) / (width * t)) / t


def test_a_pde_agrees_with_scipy_on_its_closed_form():
    x = np.where(np.arange(120) == 7, np.nan, X)
    result = fpinn.fit(spreading, T, Y, x=x, start=TRUTH, starts=1, **PLAIN)
    t, x, y = (np.delete(column, 7) for column in (T, X, Y))
    values, covariance = optimize.curve_fit(lambda _, *p: closed_form(*p)(t, x), t, y, [0.7, 0.1])
    assert result.values == pytest.approx(values, rel=1e-5)
    assert result.covariance == pytest.approx(covariance, rel=1e-2)
    assert (result.points, result.dropped) == (119, 1)

    later, fitted = np.array([[0.0], [3.0]]), closed_form(*result.values)
    for places in (X[:20], X):  # few and many for each time are read in different ways
        assert result.predict(later, places) == pytest.approx(fitted(later, places), abs=1e-6)
    assert result.solution(1.0, X) == pytest.approx(fitted(1.0, X), abs=1e-6)
    low, high = result.band(1.0, x=0.5, prediction=True)
    assert high - low == pytest.approx(4 * NOISE, rel=0.1)
    with pytest.raises(ValueError, match="Give x"):
        result.predict(1.0)


def test_a_problem_with_params_is_measured_by_its_total():
    own = spreading()
    problem = pde.Problem(
        lambda t, x, u, p: p["diffusivity"] * u.laplacian,
        *(own.u0, 0.7, 2, {"diffusivity": 0.08}),
        domain=own.domain,
        boundary=own.boundary,
    )

    def total(u, t, p):
        return u(t, np.unique(X)).mean(axis=1)

    t = np.unique(T)
    y = total(lambda t, x: EXACT(t[:, None], x), t, {})
    result = fpinn.fit(problem, t, y, measure=total, fixed={"order": 0.7}, starts=1)
    assert result.estimates == pytest.approx(TRUTH, rel=1e-5)


def test_a_drift_on_a_field_is_no_memory():
    y = closed_form(1.0, 0.1)(T, X) + 0.02 * T + Y - EXACT(T, X)
    result = fpinn.fit(closed_form, T, y, x=X)
    assert (result.supports_memory, result.rival) == (False, "a linear drift")
    assert result.order_test() < 0.01
    assert fpinn.fit(closed_form, T, Y, x=X).supports_memory


@pytest.mark.parametrize("shared_by", [T, X], ids=["a snapshot", "a sensor"])
def test_intervals_cover_where_neighbours_share_their_noise(shared_by):
    random, covered = np.random.default_rng(1), np.zeros(2)
    owner, t = np.unique(shared_by, return_inverse=True)[1], T + 1
    for _ in range(25):
        y = random.normal(plume(1, 1)(t, X) + random.normal(0, 0.01, 15)[owner], 0.003)
        for at, noise in enumerate(("auto", "additive")):
            low, high = fpinn.fit(plume, t, y, x=X, noise=noise).interval("height")
            covered[at] += low <= 1 <= high
    assert covered[0] >= 21
    assert covered[1] <= 17


def test_noise_that_follows_a_sensor_agrees_with_dense_matrices():
    data, residuals = observe(T, Y, 1, None, None, "additive", x=X), Y - EXACT(T, X)
    forms, jacobian = Noise.around(data.y, data, residuals), np.c_[data.t, data.places]
    one = Noise(forms.own[25:26], forms.previous[25:26], forms.before[25:26], np.ones(1))
    steps = np.arange(120) // 15
    covariance = 0.6 ** np.abs(steps[:, None] - steps) * (data.site[:, None] == data.site)
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    variance = np.linalg.lstsq(whiten @ jacobian, whiten @ residuals)[1] / 118
    found = one.mixture(residuals, jacobian, jacobian).mean
    assert found == pytest.approx(variance * jacobian.T @ covariance @ jacobian, rel=1e-5)


@pytest.mark.parametrize(
    ("t", "x", "axis"),
    [(T + 1, X, "x"), (X + 1, T, "time"), (T + 1, np.c_[X, X[::-1]], "fit")],
    ids=["profiles", "sensors", "plane"],
)
def test_the_plot_follows_the_way_of_measuring_and_groups_keep_their_places(t, x, axis):
    y, groups = np.r_[plume(1, 1)(t, x), plume(1, 3)(t, x)], np.repeat(["A", "B"], 120)
    result = fpinn.fit(plume, np.r_[t, t], y, x=np.r_[x, x], groups=groups, shared=["width"])
    assert result.values == pytest.approx([1, 1, 3], rel=1e-6)
    assert result.predict(t, x, group="B") == pytest.approx(y[120:], rel=1e-5)
    assert result.plot(labels=("time", "u")).axes[1].get_xlabel() == axis


def on_a_disc(order=0.5):
    edge = {"domain": pde.Ball([0, 0], 1), "boundary": pde.Dirichlet(0.0)}
    return pde.Problem(lambda t, x, u: u.laplacian, 1.0, order, **edge)


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        (spreading, None, "Give x="),
        (spreading, X[:15], "one place for each measurement"),
        (spreading, np.c_[X, X], "x has 2 coordinate"),
        (spreading, X + 1, "outside Interval"),
        (on_a_disc, np.c_[X, X], "an Interval or a rectangle"),
        (fpinn.models.logistic, X, "x is for a model that returns a pde.Problem"),
    ],
)
def test_bad_places_are_refused_with_the_cause(model, x, message):
    with pytest.raises(ValueError, match=message):
        fpinn.fit(model, T, Y, x=x)
