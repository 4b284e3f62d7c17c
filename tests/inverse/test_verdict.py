import numpy as np
import pytest
from scipy import linalg, stats

import fpinn
from benchmarks import verdict
from benchmarks.verdict import T, Truth
from fpinn.inverse.inputs import observe
from fpinn.inverse.noise import Noise
from fpinn.inverse.report import Concern
from fpinn.models import baranyi, logistic

pytestmark = pytest.mark.usefixtures("optimized_logistic")
TRUTH = Truth(0.5, 1000.0, 20.0)
CLASSICAL = {"order": 1}


def noise(seed=0, correlation=0.0):
    return TRUTH.noise(np.random.default_rng(seed), correlation)


def holds(interval, value):
    return interval[0] <= value <= interval[1]


def test_memory_is_claimed_where_it_beats_every_rival():
    result = fpinn.fit(logistic, T, TRUTH.fractional(0.7) + noise() / 3)
    assert result.supports_memory is True
    assert result.interval("order")[1] < 1
    assert "support an order below 1" in result.verdict
    assert "assumes" not in result.verdict
    assert (result.rival, result.notes) == (None, [])


@pytest.mark.parametrize(
    ("curve", "rival"),
    [
        (TRUTH._replace(rate=0.3).curve(shape=1e-6), "Gompertz"),
        (TRUTH._replace(u0=60).curve() - 50, "background"),
        (TRUTH.curve() + 4 * T, "drift"),
    ],
)
def test_the_verdict_names_the_rival_and_agrees_with_its_interval(curve, rival):
    y = curve + noise() / 3
    plain = fpinn.fit(logistic, T, y, noise="additive")
    assert plain.order_test() < 0.01
    assert plain.interval("order")[1] < 1
    for result in (plain, default := fpinn.fit(logistic, T, y)):
        assert result.supports_memory is False
        assert rival in result.verdict
        assert result.estimates == plain.estimates
    assert default.interval("order")[1] == 1


def test_a_users_problem_faces_the_general_rivals_and_assumes_its_law():
    start = logistic(0.8, 0.5, 900, 30, t_span=24)
    own = fpinn.Problem(lambda t, u, p: start.rhs(t, u, p), 30.0, 0.8, 24, start.params)
    assert (
        "assumes the model's law" in fpinn.fit(own, T, TRUTH.fractional(0.7) + noise() / 3).verdict
    )
    assert fpinn.fit(own, T, TRUTH.curve() + 4 * T + noise() / 3).rival == "a linear drift"


@pytest.mark.parametrize("case", ["AR(1), 0.8", "cumulative counts", "replicates that differ"])
def test_intervals_cover_under_noise_that_is_not_independent(case):
    random, covered = np.random.default_rng(1), np.zeros(2)
    for _ in range(25):
        y = verdict.ORDER_ONE[case][0](TRUTH, random)
        results = (
            fpinn.fit(logistic, T, y, fixed=CLASSICAL, noise=n) for n in ("auto", "additive")
        )
        covered += [holds(result.interval("capacity"), TRUTH.capacity) for result in results]
    assert covered[0] >= 21
    assert covered[1] <= 17


def test_intervals_allow_for_a_drift_that_the_data_do_not_show():
    truth = TRUTH._replace(rate=0.4)
    y = truth.curve() + 50 * T / 24 + noise()
    default, without = (fpinn.fit(logistic, T, y, drift=drift) for drift in (None, 0))
    assert (default.notes, default.allowances, without.allowances) == ([], ["a linear drift"], [])
    assert "allow for a linear drift" in str(default)
    assert holds(default.interval("capacity"), truth.capacity)
    assert holds(default.derive(lambda p: p["capacity"]).interval, truth.capacity)
    assert without.interval("capacity")[0] > 1.02 * truth.capacity
    slight = fpinn.fit(logistic, T, y, drift=0.02).interval("capacity")
    assert slight[0] == pytest.approx(without.interval("capacity")[0] - 15, abs=5)


def test_the_noises_forms_agree_with_dense_matrices():
    jacobian, residuals = np.vander(T / 24, 3), noise(2, 0.6)
    forms = Noise.around(TRUTH.curve(), observe(T, noise(), 1, None, None, "additive"), residuals)
    one = Noise(forms.own[14:15], forms.previous[14:15], forms.before[14:15], np.ones(1))
    whiten = np.diag(one.own[0]) - np.diag(one.previous[0, 1:], -1)
    size = 1 / one.own[0] / np.r_[1, np.full(49, 0.8)]
    covariance = linalg.toeplitz(0.6 ** np.arange(50)) * np.outer(size, size)
    assert np.linalg.inv(whiten.T @ whiten) == pytest.approx(covariance)
    variance = np.linalg.lstsq(whiten @ jacobian, whiten @ residuals)[1] / 47
    found = one.mixture(residuals, jacobian, jacobian).mean
    assert found == pytest.approx(variance * jacobian.T @ covariance @ jacobian)


@pytest.mark.parametrize("level", [50.0, -50.0])
def test_a_background_is_reported_fitted_or_taken_from_blanks(level):
    y = TRUTH.curve() + level + noise() / 2
    unaware = fpinn.fit(logistic, T, y)
    assert holds(unaware.interval("capacity"), TRUTH.capacity)
    assert holds(unaware.derive(lambda p: p["capacity"] / 2).interval, TRUTH.capacity / 2)
    assert [note.concern for note in unaware.notes if "background" in note] == [Concern.MISFIT]

    fitted = fpinn.fit(logistic, T, y, background=True)
    assert holds(fitted.interval("background"), level)
    assert fitted.predict(T) == pytest.approx(TRUTH.curve() + level, abs=6)
    blank = fpinn.fit(logistic, T, y, background=[level - 1, np.nan, level + 1])
    subtracted = fpinn.fit(logistic, T, y - level)
    assert blank.estimates == pytest.approx(subtracted.estimates | {"background": level}, rel=1e-4)


def test_derive_is_the_delta_method_on_the_covariance():
    result = fpinn.fit(logistic, T, TRUTH.curve() + noise(), fixed=CLASSICAL, noise="additive")
    _, rate, capacity, _ = result.values
    slopes = np.array([0, capacity, rate, 0]) / 4
    steepest = result.derive(lambda p: p["rate"] * p["capacity"] / 4)
    assert steepest.stderr == pytest.approx(np.sqrt(slopes @ result.covariance @ slopes), rel=1e-5)
    assert np.diff(steepest.interval) == pytest.approx(
        2 * stats.t.ppf(0.975, 47) * steepest.stderr, rel=0.01
    )
    assert result.covariance.diagonal() == pytest.approx(np.square([*result.stderr.values()]))
    both = result.derive(lambda p: [p["rate"], p["order"]])
    assert both.interval == pytest.approx(np.array([result.interval("rate"), (1, 1)]), rel=2e-3)

    growth, half_time = result.growth(), np.log(capacity / result.estimates["u0"] - 1) / rate
    assert growth["max_rate"].interval == pytest.approx(steepest.interval, rel=1e-3)
    assert growth["half_time"].estimate == pytest.approx(half_time, rel=1e-5)
    lag = half_time - (2 - 4 * result.estimates["u0"] / capacity) / rate
    assert growth["lag"].estimate == pytest.approx(lag, rel=1e-4)


def test_growth_says_what_is_not_defined_below_order_one():
    growth = fpinn.fit(logistic, T, TRUTH.fractional(0.7) + noise()).growth()
    assert holds(growth["half_time"].interval, np.interp(500, TRUTH.fractional(0.7), T))
    for name in ("lag", "max_rate", "max_specific_rate"):
        assert np.isnan(growth[name].estimate)
        assert "not defined below order 1" in str(growth[name])


def test_the_lag_model_ends_up_as_the_logistic_curve_a_lag_later():
    problem = baranyi(1, 0.5, 1000, 2, 20, t_span=(1990, 2014))
    y = np.asarray(fpinn.solve(problem, fpinn.Collocation())(1990 + T))
    assert y[30:] == pytest.approx(TRUTH.curve(T[30:] - 2), rel=1e-4)
    found = fpinn.fit(baranyi, 1990 + T, y).estimates
    assert found == pytest.approx({"order": 1, "lag": 2} | TRUTH._asdict(), rel=1e-4)
