import io
import math
import re
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import fpinn
from fpinn import mittag_leffler

T = np.linspace(1, 12, 23)


def decay(order=0.9, half_life=1.0, amount=50.0):
    return fpinn.Problem(lambda t, u: -(half_life**-order) * u, amount, order, 12)


def lost(u, t, p):
    return u(t - 1) - u(t)


def relaxation(t, order=0.7, time=3.0):
    return np.asarray(mittag_leffler(-((np.maximum(t, 0) / time) ** order), order)) * (t >= 0)


def test_a_function_with_a_measure():
    y = 80 * (relaxation(T - 1) - relaxation(T))
    result = fpinn.fit(decay, T, y, measure=lost)
    assert result.estimates == pytest.approx({"order": 0.7, "half_life": 3, "amount": 80}, rel=1e-5)
    assert result.predict([2.0, 20.0]) == pytest.approx(
        80 * (relaxation(np.array([1, 19])) - relaxation(np.array([2, 20]))), rel=1e-4
    )
    assert result.solution(3.0) == pytest.approx(80 * relaxation(3.0), rel=1e-5)

    noisy = np.random.default_rng(0).normal(y, 0.02)[:20]
    result = fpinn.fit(decay, T[:20], noisy, measure=lost)
    assert result.supports_memory
    assert "assumes the model's law" in result.verdict


def test_a_terminal_gets_one_bar_for_each_stage_and_a_count_of_the_solves(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    y = np.random.default_rng(0).normal(80 * relaxation(T), 0.1)
    fpinn.fit(decay, T, y, fixed={"order": 0.7}, starts=1, noise="additive").to_dict()
    assert re.search(r"Fitting.*\d solves.*Finding the intervals", terminal.getvalue(), re.DOTALL)
    assert "Solving" not in terminal.getvalue()


def test_a_variable_that_the_model_reads_does_not_go_stale():
    def line(slope=1.0):
        return lambda t: slope * t + offset

    for offset in (0.0, 5.0):
        assert fpinn.fit(line, T, 2 * T + offset).estimates["slope"] == pytest.approx(2)


@pytest.mark.parametrize("dispersion", [None, 0.0])
def test_counts_agree_with_the_likelihood_of_scipy(dispersion):
    def growth(level=1.0, rate=0.1):
        return lambda t: level * jnp.exp(rate * t)

    y = np.random.default_rng(3).negative_binomial(8, 8 / (8 + 0.7 * np.exp(0.5 * T)))
    result = fpinn.fit(growth, T, y, noise="counts", dispersion=dispersion)

    def cost(p):
        mean, size = p[0] * np.exp(p[1] * T), 1 / (result.dispersion or np.nan)
        law = stats.nbinom(size, size / (size + mean)) if result.dispersion else stats.poisson(mean)
        return -2 * law.logpmf(y).sum()

    best = optimize.minimize(cost, [0.7, 0.5], method="Nelder-Mead", tol=1e-9)
    assert result.values == pytest.approx(best.x, rel=1e-4)
    k = 2 + (dispersion is None)
    assert result.aicc == pytest.approx(best.fun + 2 * k * 23 / (22 - k))
    assert 0.03 < result.dispersion < 0.3 if dispersion is None else result.dispersion == 0
    for end in result.interval("rate"):
        there = optimize.minimize_scalar(lambda a, end=end: cost([a, end]), bounds=(0.05, 5))
        assert np.sqrt(there.fun - best.fun) == pytest.approx(stats.t.ppf(0.975, 21), abs=0.03)
    assert (result.band(T, prediction=True)[0] >= 0).all()
    assert not any("whole" in note for note in result.notes)
    rates = fpinn.fit(growth, T, y / 7, noise="counts", dispersion=dispersion)
    assert f"{np.count_nonzero(y % 7)} of 23 counts are not whole" in rates.notes[0]


def test_expected_counts_of_the_wrong_sign_are_refused():
    with pytest.raises(fpinn.SolveError, match="No expected count is above 0"):
        fpinn.fit(lambda rate=0.1: lambda t: -np.exp(rate * t), T, np.round(T), noise="counts")


def test_a_formula_that_jax_cannot_trace():
    def creep(order=0.5, size=1.0):
        return lambda t: size * np.asarray(t) ** order / math.gamma(1 + order)

    result = fpinn.fit(creep, T, 30 * T**0.3 / special.gamma(1.3), noise="multiplicative")
    assert result.estimates == pytest.approx({"order": 0.3, "size": 30}, rel=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": lambda u, t, p: u(t).sum()}, r"measure returns shape \(\) for 23 times"),
        ({"measure": lambda u, t, p: u(t)[1:]}, r"measure returns shape \(22,\)"),
        ({"measure": lambda u, t, p: u(t - 7)}, "outside the span"),
        ({"noise": "counts"}, "Counts cannot be negative, and 2 of 23"),
        ({"dispersion": 0.1}, "for noise='counts'"),
        ({"background": [np.nan]}, "readings of blanks"),
        ({"start": {"speed": 1}}, "no parameter 'speed'.*order, half_life, amount"),
    ],
)
def test_bad_input_is_refused_with_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        fpinn.fit(decay, T, T - 2, **options)


def test_a_problems_switch_date_and_dose():
    def rhs(t, u, p):
        return -(3**-0.7) * u + jnp.where(t > p["onset"], 3**-0.7, 0)

    y = relaxation(T) + 2 * relaxation(T - 3.2) + (T > 6.7) * (1 - relaxation(T - 6.7))
    guess = fpinn.Problem(rhs, 1.0, 0.8, 12, {"onset": 6.0}, impulses=[(3.2, 1.0)])
    result = fpinn.fit(guess, T, y, fixed={"u0": 1}, start={"impulse_changes": 1.0}, starts=1)
    assert result.values == pytest.approx([0.7, 6.7, 2, 1], rel=1e-5)


def test_a_delay():
    def feedback(order=0.9, lag=0.8):
        return fpinn.Problem.delayed(lambda t, u, lagged: -lagged[0], 1.0, order, [lag], 4)

    t, k = np.linspace(0.2, 4, 20), np.arange(1, 6)[:, None]
    y = 1 + np.sum((-1) ** k * (t - k + 1).clip(0) ** (0.8 * k) / special.gamma(0.8 * k + 1), 0)
    result = fpinn.fit(feedback, t, y, starts=1)
    assert result.estimates == pytest.approx({"order": 0.8, "lag": 1}, rel=1e-5)
