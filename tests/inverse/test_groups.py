import numpy as np
import pytest
from scipy import optimize, stats

import fpinn
from benchmarks.verdict import T, Truth
from fpinn.models import logistic

pytestmark = pytest.mark.usefixtures("optimized_logistic")
WELLS = {"A": Truth(0.5, 900, 20), "B": Truth(0.5, 1200, 30), "C": Truth(0.5, 1000, 15)}
TIMES, LABELS = np.tile(T, 3), np.repeat([*WELLS], len(T))
NOISE = np.random.default_rng(0).normal(0, 8, len(TIMES))
Y = np.concatenate([well.curve() for well in WELLS.values()]) + NOISE


def test_a_shared_rate_agrees_with_scipy(tmp_path):
    def curves(_, rate, *own):
        return np.concatenate([Truth(rate, own[i], own[3 + i]).curve() for i in range(3)])

    options = {"fixed": {"order": 1}, "groups": LABELS, "noise": "additive"}
    result = fpinn.fit(logistic, TIMES, Y, shared=["rate"], **options)
    values, covariance = optimize.curve_fit(curves, TIMES, Y, [0.5, *[1000] * 3, *[20] * 3])
    assert result.labels[:4] == ["order", "rate", "capacity[A]", "capacity[B]"]
    assert result.values[1:] == pytest.approx(values, rel=1e-4)
    assert result.covariance[1:, 1:] == pytest.approx(covariance, rel=0.01)
    for label, value, variance in zip(
        result.labels[1:], values, covariance.diagonal(), strict=True
    ):
        ends = (np.array(result.interval(label)) - value) / np.sqrt(variance)
        assert ends == pytest.approx(stats.t.interval(0.95, 143), rel=0.04)
    assert result.predict(T, group="B") == pytest.approx(curves(0, *values)[50:100], rel=1e-4)

    apart = fpinn.fit(logistic, TIMES, Y, **options)
    expected = stats.f.sf((result.rss / apart.rss - 1) * 141 / 2, 2, 141)
    assert [result.group_test("rate"), apart.group_test("rate")] == pytest.approx(
        [expected] * 2, rel=0.01
    )
    assert result.group_test("capacity") < 1e-9
    assert len(result.plot(tmp_path / "wells.png", log="y").axes) == 6


def test_a_shared_order_is_found_and_a_shared_rival_is_not_taken_for_it():
    y = np.concatenate([well.fractional(0.8) for well in WELLS.values()]) + NOISE / 2
    result = fpinn.fit(logistic, TIMES, y, groups=LABELS, shared="order", fixed={"u0[B]": 30})
    low, high = result.interval("order")
    assert 0.75 < low < 0.8 < high < 0.85
    assert result.supports_memory
    assert (result.estimates["u0[B]"], result.fixed) == (pytest.approx(30), ["u0[B]"])

    y = np.concatenate([well.curve(shape=0.3) for well in WELLS.values()]) + NOISE / 2
    result = fpinn.fit(logistic, TIMES, y, groups=LABELS, shared="order")
    assert "Richards" in result.verdict
    assert not result.supports_memory


def test_an_empty_well_is_named():
    y = np.where(LABELS == "B", 30 + NOISE, Y)
    result = fpinn.fit(logistic, TIMES, y, groups=LABELS, shared="order", noise="additive")
    assert any("group 'B', the fit is no better than a constant" in note for note in result.notes)
    assert all("group 'B'" in note for note in result.notes if "converged" in note)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": np.r_[LABELS[:-2], ["D", "D"]]}, "Group 'D': Too few points: 2 point"),
        ({"groups": LABELS[1:]}, "one label for each time"),
        ({"groups": [None, *LABELS[1:]]}, "label in groups is missing"),
        ({"shared": ["order"]}, "Give groups="),
        ({"groups": LABELS, "shared": ["speed"]}, "no parameter 'speed' to share"),
        ({"groups": LABELS, "shared": ["u0"], "fixed": {"u0[A]": 1}}, "same for all groups"),
    ],
)
def test_bad_groups_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fpinn.fit(logistic, TIMES, Y, **options)
