import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fpinn
from benchmarks.laws import LAWS, HiddenLaw
from fpinn.inverse.law import passes

pytestmark = [pytest.mark.optimized, pytest.mark.filterwarnings("error::fpinn.LawWarning")]
STARTS = (0.02, 0.1, 0.3, 0.6, 1.3)
T = np.linspace(0, 3, 40)
LOGISTIC = [(T, 1 / (1 + (1 / u0 - 1) * np.exp(-3 * T))) for u0 in STARTS]
MONOD = LAWS["Monod"]


def logistic(t, u):
    return 3 * u * (1 - u)


def noisy(data, seed):
    rng = np.random.default_rng(seed)
    return [(t, rng.normal(y, 0.013)) for t, y in data]


@pytest.fixture(scope="module")
def law():
    return fpinn.learn(MONOD.measured())


@pytest.mark.parametrize("name", ["Monod", "Lotka-Volterra"])
def test_recovers_a_law_and_its_order_without_noise(name):
    order_error, law_error, _ = LAWS[name].score(fpinn.learn(LAWS[name].measured()))
    assert order_error < 1e-3 and law_error < 1e-2


@pytest.mark.parametrize(
    ("order", "rate", "span", "starts"),
    [(0.7, 2, 2, (0.1, 0.2, 0.5, 1, 2)), (0.6, -5, 5, (-2, -1, 0.3, 1, 2))],
)
def test_recovers_steep_growth_and_fast_decay(order, rate, span, starts):
    t = np.linspace(0, span, 40)
    law = fpinn.learn([(t, u0 * fpinn.mittag_leffler(rate * t**order, order)) for u0 in starts])
    assert (law.order, law.rhs(0, 1.5)) == pytest.approx((order, 1.5 * rate), rel=1e-3)


def test_band_and_interval_hold_the_truth_under_noise():
    laws = [fpinn.learn(MONOD.measured(0.01, seed)) for seed in range(20)]
    order_error, _, held = np.median([MONOD.score(law) for law in laws], axis=0)
    assert order_error < 0.03 and held >= 0.9
    scores = [(law.order - MONOD.order) / law.order_stderr for law in laws]
    assert 0.5 < np.sqrt(np.mean(np.square(scores))) < 1.5


def test_trajectories_that_differ_widen_the_orders_interval():
    capacities = 1 + 0.02 * np.array([1, -1, 1.5, -0.5, -1])
    pairs = zip(capacities, STARTS, strict=True)
    data = [(T, size / (1 + (size / u0 - 1) * np.exp(-3 * T))) for size, u0 in pairs]
    with warnings.catch_warnings(action="ignore"):
        differing, alike = fpinn.learn(noisy(data, 0)), fpinn.learn(noisy(LOGISTIC, 0))
    assert differing.order_stderr > 2 * alike.order_stderr
    assert differing.order_interval()[1] > 1


def test_classical_data_give_an_order_of_at_most_one():
    laws = [fpinn.learn(noisy(LOGISTIC, seed)) for seed in range(6)]
    u = np.linspace(0.02, 1.3, 200)
    assert np.median([np.abs(law.rhs(0, u) - logistic(0, u)).max() for law in laws]) < 0.05 * 1.17
    assert max(law.order for law in laws) == 1
    assert all(law.order > 0.97 and law.order_stderr > 1e-3 for law in laws)


def test_units_gaps_and_calendar_years_change_nothing_but_the_units():
    data = [(1900 + 20 * t, 1e6 * np.where(np.arange(40) == 7, np.nan, y)) for t, y in LOGISTIC]
    law = fpinn.learn(data)
    assert law.order == pytest.approx(1, abs=1e-3)
    assert law.rhs(1950, 5e5) == pytest.approx(1e6 * 0.75 / 20, rel=5e-3)


def test_finds_noise_that_grows_with_the_value():
    rng = np.random.default_rng(0)
    law = fpinn.learn([(t, y * rng.normal(1, 0.02, 40)) for t, y in LOGISTIC])
    assert law.stderr(0, 0.03) < 0.5 * fpinn.learn(noisy(LOGISTIC, 0)).stderr(0, 0.03)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_says_when_one_curve_cannot_separate_the_order_from_the_law(noise):
    data = MONOD.measured(noise)[:1]
    with pytest.warns(fpinn.LawWarning, match="cannot separate the order"):
        law = fpinn.learn(data)
    assert not law.order_identifiable and law.order_stderr > 0.1
    fixed = fpinn.learn(data, order=MONOD.order)
    assert (fixed.order, fixed.order_stderr) == (MONOD.order, 0)
    assert fixed.rhs(0, 0.7) == pytest.approx(MONOD.rhs(0, 0.7), rel=0.1)


def test_says_when_the_model_does_not_explain_the_data():
    with pytest.warns(fpinn.LawWarning) as caught:
        fpinn.learn([(t, y + 0.1 * np.sin(6 * t)) for t, y in LOGISTIC])
        fpinn.learn(MONOD.measured(), order_range=(0.3, 0.6))
    messages = " ".join(str(warning.message) for warning in caught)
    assert {warning.filename for warning in caught} == {__file__}
    assert "has a pattern" in messages and "beyond order_range" in messages


def test_learns_a_seasonal_harvest_on_top_of_a_known_part(tmp_path):
    def harvest(t, u):
        return -0.5 * (1 + jnp.sin(2 * t)) * u

    hidden = HiddenLaw(lambda t, u: logistic(t, u) + harvest(t, u), 0.8, 3, STARTS)
    law = fpinn.learn(hidden.measured(), known=logistic, autonomous=False)
    assert law.order == pytest.approx(0.8, abs=5e-3)
    t, u = T[2:], hidden.curves[2, 2:]
    np.testing.assert_allclose(law.unknown(t, u), harvest(t, u), atol=0.01)

    law.save(tmp_path / "law.npz")
    loaded = fpinn.load(tmp_path / "law.npz")
    with pytest.raises(ValueError, match="with_known"):
        loaded.problem()
    np.testing.assert_array_equal(loaded.with_known(logistic).rhs(t, u), law.rhs(t, u))


def test_forecasts_and_warns_beyond_the_data(law):
    problem, method = law.problem(u0=0.5, t_span=6), fpinn.Collocation()
    truth = fpinn.solve(fpinn.Problem(MONOD.rhs, 0.5, MONOD.order, 6), method)
    np.testing.assert_allclose(fpinn.solve(problem, method)(2 * T), truth(2 * T), atol=1e-4)
    with pytest.warns(fpinn.LawWarning, match="leaves the range of the data at t = 0,"):
        fpinn.solve(problem.replace(u0=1.8), method)
    with warnings.catch_warnings(action="error"):
        fpinn.sweep(problem, T, u0=[0.3, 0.5])
    with pytest.warns(fpinn.LawWarning, match="at t = 0, where u = 1.8"):
        fpinn.sweep(problem, np.linspace(0, 6, 5000), u0=[0.5, 1.8, 0.3])


def test_saves_loads_and_plots(law, tmp_path):
    law.save(tmp_path / "law.npz")
    loaded, u = fpinn.load(tmp_path / "law.npz"), np.linspace(0.1, 1, 200)
    np.testing.assert_array_equal(loaded.band(0, u), law.band(0, u))
    assert loaded.order_interval() == law.order_interval()
    x, y = loaded.plot(tmp_path / "law.png").axes[1].lines[0].get_data()
    np.testing.assert_allclose([x[0], x[-1]], [0.02, 1.6], atol=1e-4)
    np.testing.assert_allclose(y, MONOD.rhs(0, x), atol=0.02)


def test_training_lowers_for_cuda(monkeypatch):
    train, calls = passes.train, []
    monkeypatch.setattr(passes, "train", lambda *given: calls.append(given) or train(*given))
    fpinn.learn(LOGISTIC)
    lowered = jax.export.export(jax.jit(lambda: train(*calls[0])), platforms=["cuda"])()
    assert "cusolver" in lowered.mlir_module() and "callback" not in lowered.mlir_module()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "is empty"),
        (LOGISTIC[0], {}, "list of pairs"),
        ([(T, T[1:])], {}, "y has shape"),
        ([(T, np.ones(40))], {}, "never changes"),
        ([(T[:4], T[:4])], {}, "Too few points"),
        ([(T, np.ones((40, 5)))], {}, "takes up to"),
        ([(T, T), (T, np.c_[T, T])], {}, "same components"),
        ([(T, np.c_[T, T * np.nan])], {}, "each component"),
        (LOGISTIC, {"t0": 1}, "before t0"),
        (LOGISTIC, {"order": (0.5, 1)}, "give order_range"),
        (LOGISTIC, {"order_range": (1, 0.5)}, "order_range must be"),
        (LOGISTIC, {"known": lambda t, u: jnp.log(-u)}, "not finite"),
    ],
)
def test_refuses_bad_arguments(data, options, message):
    with pytest.raises(ValueError, match=message):
        fpinn.learn(data, **options)
