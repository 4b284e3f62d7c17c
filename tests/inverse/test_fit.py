import datetime

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import fpinn
from fpinn.inverse import residuals
from fpinn.inverse.multistart import Search
from fpinn.models import exponential, logistic

pytestmark = pytest.mark.usefixtures("optimized_logistic")

# The population of the United States in millions, from the censuses of 1790 to 1970.
YEARS = np.arange(1790, 1971, 10)
PEOPLE = [3.93, 5.31, 7.24, 9.64, 12.9, 17.1, 23.2, 31.4, 39.8, 50.2]
PEOPLE += [62.9, 76.0, 92.0, 105.7, 122.8, 131.7, 151.3, 179.3, 203.2]

T = np.linspace(0, 20, 40)
TRUTH = {"order": 0.7, "rate": 0.7, "capacity": 100.0, "u0": 4.0}
CLASSICAL = {"order": 1.0}


def curve(problem, t=T):
    return np.asarray(fpinn.solve(problem, fpinn.Collocation())(t))


def noisy(seed=0, t=T, **changes):
    clean = curve(logistic(**TRUTH | changes, t_span=t.max()), t)
    return np.random.default_rng(seed).normal(clean, 1.5)


def verhulst(t, rate, capacity, u0):
    return capacity / (1 + (capacity / u0 - 1) * np.exp(-rate * t))


@pytest.fixture(scope="module")
def result():
    return fpinn.fit(logistic, T, noisy(), noise="additive")


def test_census_reference():
    found = fpinn.fit(logistic, YEARS, PEOPLE, fixed=CLASSICAL)
    expected = {"order": 1, "rate": 0.024628, "capacity": 315.545, "u0": 6.1352}
    assert found.estimates == pytest.approx(expected, rel=2e-5)
    assert (found.rmse, found.t0) == (pytest.approx(3.81666, rel=1e-5), 1790)
    assert (found.stderr["order"], found.interval("order")) == (0, (1, 1))


def test_the_census_does_not_determine_the_order():
    found = fpinn.fit(logistic, YEARS, PEOPLE)
    assert found.stderr["order"] > 0.4
    assert "order" in found.undetermined
    assert "order" in found.at_bound
    assert "not determined" in found.verdict
    assert "t0 = 1790" in str(found)


@pytest.mark.parametrize("noise", ["additive", "multiplicative"])
def test_agrees_with_scipy_on_the_closed_form(noise):
    random = np.random.default_rng(1)
    sigma, scale = random.uniform(1, 3, len(T)), np.log if noise == "multiplicative" else np.array
    y = verhulst(T, 0.5, 100, 4) * np.exp(0.02 * sigma * random.normal(size=len(T)))
    found = fpinn.fit(logistic, T, y, fixed=CLASSICAL, sigma=sigma, noise=noise)
    values, covariance = optimize.curve_fit(
        lambda *a: scale(verhulst(*a)), T, scale(y), (0.5, 100, 4), sigma, ftol=1e-14, xtol=1e-14
    )
    assert list(found.estimates.values())[1:] == pytest.approx(values, rel=1e-5)
    assert list(found.stderr.values())[1:] == pytest.approx(np.diag(covariance) ** 0.5, rel=2e-3)

    ahead = np.array([35.0, 3.0, 0.0])
    slopes = optimize.approx_fprime(values, lambda p: scale(verhulst(ahead, *p)), 1e-7 * values)
    variance = np.sum(slopes @ covariance * slopes, axis=1)
    for extra, options in [(0, {}), (4 * found.rss / 37, {"prediction": True, "sigma": 2})]:
        low, high = map(scale, found.band(ahead, 0.9, **options))
        assert (low + high) / 2 == pytest.approx(scale(verhulst(ahead, *values)), rel=1e-5)
        expected = stats.t.ppf(0.95, 37) * np.sqrt(variance + extra)
        assert (high - low) / 2 == pytest.approx(expected, rel=3e-3)

    spread = sigma * np.sqrt(found.rss / 40)
    density = stats.norm.logpdf(scale(y), scale(found.predict(T)), spread).sum()
    density -= np.log(y).sum() * (noise == "multiplicative")
    assert found.aicc == pytest.approx(-2 * density + 8 + 2 * 4 * 5 / 35)


@settings(max_examples=15)
@given(st.floats(0.3, 1), st.floats(4, 14), st.floats(-3, -1), st.floats(-6, 6), st.floats(-9, 9))
def test_exact_data_give_back_their_parameters_in_any_units(order, speed, start, span, size):
    span, size = 10**span, 10**size
    truth = {"order": order, "rate": (speed / span) ** order, "capacity": size}
    truth["u0"] = size * 10**start
    t = np.linspace(0, span, 25)
    found = fpinn.fit(logistic, t, curve(logistic(**truth, t_span=span), t))
    assert found.estimates == pytest.approx(truth, rel=1e-4, abs=0)
    assert found.converged
    assert not found.notes


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("exponential", {"order": 0.6, "rate": -0.8, "u0": 5.0}),
        ("richards", {"order": 0.8, "rate": 0.5, "capacity": 3.0, "shape": 2.0, "u0": 0.1}),
    ],
)
def test_other_models_need_no_start(name, truth):
    model = fpinn.models.BY_NAME[name]
    found = fpinn.fit(model, T, curve(model(**truth, t_span=20)))
    assert found.estimates == pytest.approx(truth, rel=1e-5)


def test_interval_ends_lie_on_the_likelihood_contour(result):
    for name in TRUTH:
        for end in result.interval(name, 0.9):
            held = fpinn.fit(logistic, T, noisy(), fixed={name: end})
            statistic = np.sqrt((held.rss / result.rss - 1) * 36)
            assert statistic == pytest.approx(stats.t.ppf(0.95, 36), abs=0.02)
    assert result.undetermined == result.at_bound == []


def test_the_test_of_the_order_is_one_sided_on_the_bound(result):
    classical = fpinn.fit(logistic, T, noisy(), fixed=CLASSICAL)
    two_sided = stats.f.sf((classical.rss / result.rss - 1) * 36, 1, 36)
    assert result.order_test() == pytest.approx(two_sided / 2, rel=0.01)
    assert result.order_test() < 0.001
    assert np.isnan(classical.order_test())


def test_intervals_cover_and_order_one_is_seldom_rejected():
    fits = [fpinn.fit(logistic, T, noisy(seed)) for seed in range(60)]
    assert sum(low <= 0.7 <= high for low, high in (f.interval("order") for f in fits)) >= 53
    fits = [fpinn.fit(logistic, T, noisy(seed, order=1.0)) for seed in range(60)]
    assert sum(found.order_test() < 0.05 for found in fits) <= 7


def test_a_capacity_that_the_data_never_approach_is_reported():
    t = np.arange(12.0)
    found = fpinn.fit(logistic, t, np.exp(0.3 * t) + 0.1 * (-1) ** t, fixed=CLASSICAL)
    assert found.undetermined == ["capacity"]
    assert found.interval("capacity")[1] == np.inf


def test_bounds_hold(result):
    found = fpinn.fit(logistic, T, noisy(), bounds={"capacity": (0, 90), "order": (0.5, None)})
    assert (found.estimates["capacity"], found.at_bound) == (90, ["capacity"])
    assert found.interval("capacity")[1] == 90
    assert found.rss > result.rss


def test_the_memory_starts_at_t0():
    late = T[10:]
    y = curve(logistic(**TRUTH, t_span=20), late)
    assert fpinn.fit(logistic, late, y).estimates == pytest.approx(TRUTH, rel=1e-4)
    assert fpinn.fit(logistic, late + 1990, y, t0=1990).estimates == pytest.approx(TRUTH, rel=1e-4)
    forgetful = fpinn.fit(logistic, late + 1990, y)
    assert forgetful.t0 == late[0] + 1990
    assert abs(forgetful.estimates["order"] - 0.7) > 0.03


@pytest.mark.parametrize("form", [np.array, pd.Series, lambda days: [str(day) for day in days]])
def test_dates_count_in_days(form):
    days = np.arange(21)
    y = noisy(t=days)
    found = fpinn.fit(logistic, form(np.datetime64("2024-02-20") + days.astype("m8[D]")), y)
    plain = fpinn.fit(logistic, days, y)
    assert found.estimates == plain.estimates
    assert found.predict(datetime.date(2024, 3, 21)) == plain.predict(30)
    assert found.rate_unit.startswith("day^-0.")
    assert "t0 = 2024-02-20" in str(found)


def test_order_of_rows_gaps_and_replicates():
    y = np.c_[noisy(0), noisy(1)]
    y[3, 1] = np.nan
    wide = fpinn.fit(logistic, T, y)
    shuffle = np.random.default_rng(0).permutation(80)
    long = fpinn.fit(logistic, T.repeat(2)[shuffle], y.ravel()[shuffle])
    assert wide.estimates == long.estimates
    assert (long.points, long.dropped) == (79, 1)
    assert "Left out 1 point" in long.notes[0]


def test_no_length_of_data_compiles_again_and_long_data_lose_nothing(result):
    compiled = residuals.search._cache_size()
    fpinn.fit(logistic, T[::5], noisy()[::5], fixed=CLASSICAL)
    t = np.random.default_rng(0).uniform(0, 20, 30_000)
    y = np.random.default_rng(1).normal(verhulst(t, 0.5, 100, 4), 2)
    found = fpinn.fit(logistic, t, y, fixed=CLASSICAL)
    assert residuals.search._cache_size() == compiled
    values, covariance = optimize.curve_fit(verhulst, t, y, (0.5, 100, 4))
    gaps = (list(found.estimates.values())[1:] - values) / np.diag(covariance) ** 0.5
    assert np.abs(gaps).max() < 0.01


@pytest.mark.optimized
def test_a_system_with_a_hidden_component_a_break_and_twin_parameters():
    def rhs(t, u, p):
        growth = p["feed"][int(p["season"])] * jnp.where(t < 8, 1.0, 0.7)
        return jnp.array([growth * u[0] - u[0] * u[1], u[0] * u[1] - p["a"] * p["b"] * u[1]])

    params = {"feed": np.array([0.0, 1.2]), "season": 1, "a": 1, "b": 0.8}
    truth = fpinn.Problem(rhs, [2.0, 1.0], 0.9, 20, params, breaks=[8.0])
    t = np.linspace(0, 20, 70)
    y = np.random.default_rng(0).normal(curve(truth, t)[:, 0], 0.005)
    guess = truth.replace(order=0.7, u0=[2.0, 0.5], feed=np.array([0.0, 0.8]), b=1.3)
    with pytest.raises(ValueError, match=r"observed=\[0\]"):
        fpinn.fit(guess, t, y)
    found = fpinn.fit(guess, t, y, observed=[0], fixed={"season": 1, "feed[0]": 0, "u0[0]": 2})
    assert found.estimates["order"] == pytest.approx(0.9, abs=0.005)
    assert found.estimates["a"] * found.estimates["b"] == pytest.approx(0.8, rel=0.01)
    assert found.stderr["a"] == found.stderr["b"] == np.inf
    assert found.predict(t) == pytest.approx(curve(truth, t), abs=0.03)
    (first, _), (low, high) = found.interval("u0")
    assert first == 2
    assert 0.97 < low < 1 < high < 1.03


def test_a_widened_order_may_pass_one():
    y = curve(exponential(1.4, -0.2, 3, t_span=20, derivatives0=0.0))
    found = fpinn.fit(exponential, T, y, bounds={"order": (0.1, 2)})
    assert found.estimates == pytest.approx({"order": 1.4, "rate": -0.2, "u0": 3}, rel=1e-5)
    assert "above 1" in found.verdict


def test_noise_around_a_constant_is_called_flat():
    y = 5 + 0.1 * np.sin(7 * np.arange(40))
    assert any("flat" in note for note in fpinn.fit(logistic, T, y, fixed=CLASSICAL).notes)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (0 * T, {}, "All values are zero"),
        (0 * T + 2, {}, "flat"),
        (30 - T, {}, "fall.*exponential"),
        (-T, {}, "negative"),
        (np.where(T < 2, T, np.nan), {}, "Too few points: 4 point"),
        (T * np.nan, {}, "No point"),
        (T[1:], {}, "shape"),
        (np.r_[T[1:], np.inf], {}, "infinity"),
        (T, {"noise": "multiplicative"}, "positive values, and 1 of 40"),
        (T, {"noise": "poisson"}, "'counts', 'additive' or 'multiplicative'"),
        (T, {"sigma": 0 * T}, "sigma must be positive"),
        (T, {"t0": 3}, "after the first measurement"),
        (T, {"fixed": {"speed": 1}}, "no parameter 'speed'.*order, rate, capacity, u0"),
        (T, {"fixed": {"order": -1}}, "order must stay above 0"),
        (T, {"fixed": {"capacity": 0}}, "capacity must be above 0"),
        (T, {"bounds": {"rate": (2, 1)}}, "below the upper"),
        (T, {"bounds": {"rate": 2}}, r"\(low, high\)"),
        (T, {"bounds": {"rate": (0, 2)}, "fixed": {"rate": 1}}, "both fixed and bounded"),
        (T, {"fixed": TRUTH}, "nothing to fit"),
    ],
)
def test_bad_input_is_refused_with_the_cause(y, options, message):
    with pytest.raises(ValueError, match=message):
        fpinn.fit(logistic, T, y, **options)


def test_bad_questions_are_refused(result):
    with pytest.raises(TypeError, match="model must be"):
        fpinn.fit(lambda t, u: u, T, T)
    with pytest.raises(ValueError, match="begins at t0 = 0"):
        result.predict(-1)
    with pytest.raises(ValueError, match="between 0 and 1"):
        result.interval("rate", 95)


def test_the_search_lowers_for_cuda(result):
    own = result._evidence.members[0].anchor.objective
    traced = residuals.search.trace(own._residuals, np.ones((3, 4)), np.ones(4))
    module = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "cusolver" in module
    assert "lapack" not in module and "callback" not in module


def test_fixed_values_neither_count_against_the_limit_nor_fill_the_summary():
    known = {f"k{index}": 0.5 for index in range(250)}
    problem = fpinn.Problem(lambda t, u, p: p["k0"] * u, 1.0, 0.9, 20, known)
    with pytest.raises(ValueError, match="252 parameters to fit"):
        fpinn.fit(problem, T, noisy())
    with pytest.raises(ValueError, match=r"2 point.*cannot determine 2 parameters"):
        fpinn.fit(problem, T[:2], noisy()[:2], fixed=known)

    known = dict.fromkeys(list(known)[:8], 0.1)
    problem = fpinn.Problem(problem.rhs, 1.0, 0.9, 20, known)
    lines = str(fpinn.fit(problem, T, noisy(), fixed=known)).splitlines()
    assert [line.split()[0] for line in lines[2:5]] == ["order", "u0", "8"]


def two_phase_decay(y):
    return fpinn.fit(exponential, [0.5, 1, 1.5, 2, 3, 4, 6, 9, 12], y, noise="multiplicative")


# The expected values are those of the closed form, as in benchmarks/two_phase_decays.py.
def test_the_test_of_the_order_finds_order_one_in_another_valley():
    found = two_phase_decay([31.8, 13.6, 9.3, 9.2, 6.3, 4.4, 3.8, 2.9, 2.1])
    assert found.rss == pytest.approx(0.0840, abs=1e-4)
    assert found.order_test() == pytest.approx(5.0e-5, rel=0.02)


def test_the_estimate_and_its_interval_see_a_second_valley():
    found = two_phase_decay([22.4, 12.5, 8.8, 5.4, 3.9, 3.9, 2.3, 1.4, 1.0])
    assert found.rss == pytest.approx(0.0907, abs=1e-4)  # the nearer valley has 0.1048
    assert found.interval("u0") == (pytest.approx(30.1, rel=0.01), np.inf)
    assert found.interval("rate") == (-np.inf, pytest.approx(-0.95, rel=0.02))


def test_a_failed_search_at_order_one_is_no_evidence(monkeypatch):
    def fail(search):
        raise fpinn.SolveError("No solution.")

    found = fpinn.fit(logistic, T, noisy())
    monkeypatch.setattr(Search, "run", fail)
    assert np.isnan(found.order_test())
    assert "could not be solved" in found.verdict
