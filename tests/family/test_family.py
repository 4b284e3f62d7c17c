from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import fpinn
from fpinn.family import rounds, validation
from fpinn.family.residual import Residual
from fpinn.family.validation import Validation

pytestmark = pytest.mark.optimized

PROBLEM = fpinn.models.exponential(order=0.8, rate=-1, u0=2)
RANGES = {"order": (0.5, 1), "rate": (-2, 1)}
RTOL = 3e-4
T = np.r_[0, 1e-12, 1e-6, np.linspace(1e-3, 1, 47)]


def relaxation(t, order, rate):
    """E_order(rate t^order) from its series, which is accurate for small arguments."""
    k = np.arange(120)
    z = np.asarray(rate)[..., None] * t ** np.asarray(order)[..., None]
    return (z[..., None] ** k * special.rgamma(np.multiply.outer(order, k) + 1)[..., None, :]).sum(
        -1
    )


@pytest.fixture(scope="module")
def family():
    return fpinn.train_family(PROBLEM, RANGES, rtol=RTOL)


def test_meets_its_tolerance_and_reports_its_error(family):
    order, rate = np.random.default_rng(5).uniform([0.5, -2], [1, 1], (500, 2)).T
    exact = 2 * relaxation(T, order, rate)
    errors = np.abs(family(T, order=order, rate=rate) - exact).max(axis=1) / exact.max(axis=1)
    assert errors.max() <= 1.5 * family.worst_error <= RTOL
    assert np.median(errors) == pytest.approx(family.median_error, rel=0.6)


def test_the_final_check_uses_sets_that_steered_nothing(monkeypatch):
    sat = []

    def fail_once(self, curves, errors=Validation.errors):
        sat.append((self.sets, errors(self, curves) + (0 if sat else RTOL)))
        return sat[-1][1]

    monkeypatch.setattr(Validation, "errors", fail_once)
    family = fpinn.train_family(PROBLEM, RANGES, rtol=RTOL)
    (failed, _), *_, (passed, errors) = sat
    np.testing.assert_array_equal(family.errors, errors)
    inside = (passed > [0.5, -2]) & (passed < 1)
    assert not np.isin(passed[inside], failed).any()


@given(st.floats(0.5, 1), st.floats(-2, 1), st.floats(0, 1))
def test_is_accurate_at_any_point(family, order, rate, t):
    value, at_end = 2 * relaxation(np.array([t, 1]), order, rate)
    assert abs(family(t, order=order, rate=rate)[0] - value) <= RTOL * max(2, at_end)


def test_zips_broadcasts_and_fills_in_keywords(family):
    curves = family(T, order=[0.6, 0.8], rate=-1)
    assert curves.shape == (2, len(T))
    np.testing.assert_array_equal(curves[:, 0], 2)
    np.testing.assert_allclose(family(T), curves[1:], rtol=1e-9)
    np.testing.assert_allclose(family(T, params={"rate": [-1, -1]}), curves[1:].repeat(2, 0), 1e-9)
    assert family(T, rate=[]).shape == (0, len(T))


def test_long_axes_are_cut_into_blocks_without_a_trace(family):
    rate = np.linspace(-2, 1, 20_001)
    np.testing.assert_allclose(family(1.0, rate=rate)[::5000], family(1.0, rate=rate[::5000]), 1e-9)


def test_transforms_under_jax(family):
    def end(rate, t=1.0):
        return family(t, order=1.0, rate=rate)[0]

    rates = jnp.array([-1.0, 0.5, 1.5])
    values = jax.jit(jax.vmap(end))(rates)
    np.testing.assert_allclose(values[:2], 2 * np.exp(rates[:2]), rtol=1e-3)
    assert np.isnan(values[2])
    gradient = jax.grad(end, (0, 1))(0.5, 1.0)
    np.testing.assert_allclose(gradient, np.exp(0.5) * np.array([2, 1]), rtol=2e-2)
    assert np.isnan(jax.grad(end, 1)(0.5, 0.0)) and jax.grad(end)(0.5, 0.0) == 0


@pytest.mark.parametrize(
    ("t", "values", "error", "message"),
    [
        (T, {"order": 0.49}, ValueError, "order=0.49 is outside"),
        (T, {"rate": [0, np.nan]}, ValueError, "rate=nan is outside"),
        (1.01, {}, ValueError, "outside the span .* Train a family"),
        (T, {"u0": 1}, TypeError, "does not vary 'u0'"),
        (T, {"order": [0.6, 0.7], "rate": [0, 0, 0]}, ValueError, "zipped"),
        (T, {"rate": np.zeros((2, 2))}, ValueError, "rate has shape"),
        (np.zeros(10**5), {"rate": np.zeros(10**5)}, ValueError, "limit"),
    ],
)
def test_refuses_calls_that_it_was_not_trained_for(family, t, values, error, message):
    with pytest.raises(error, match=message):
        family(t, **values)


def test_saves_loads_and_plots(family, tmp_path):
    family.save(tmp_path / "family.npz")
    loaded = fpinn.load(tmp_path / "family.npz")
    np.testing.assert_array_equal(loaded(T, rate=0.3), family(T, rate=0.3))
    assert (loaded.ranges, loaded.worst_error) == (RANGES, family.worst_error)
    (line,) = loaded.plot(tmp_path / "family.png", order=1, rate=1).axes[0].lines
    np.testing.assert_allclose(line.get_ydata(), 2 * np.exp(line.get_xdata()), rtol=1e-3)


def test_interrupted_training_resumes_to_the_same_network(family, tmp_path, monkeypatch):
    refit, calls = rounds.Trainer.refit, []

    def interrupted_once(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return refit(*arguments)

    monkeypatch.setattr(rounds.Trainer, "refit", interrupted_once)
    train = partial(fpinn.train_family, ranges=RANGES, rtol=RTOL, checkpoints=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        train(PROBLEM)
    resumed = train(PROBLEM)
    assert len(calls) == len(family.history)  # every round but the last refits, and one was lost
    np.testing.assert_allclose(resumed(T), family(T), rtol=1e-8)
    with pytest.raises(ValueError, match="other settings"):
        train(PROBLEM.replace(u0=3))


def test_widening_keeps_the_curves_and_a_wide_readout_improves_them(family):
    trainer = rounds.Trainer(Residual(PROBLEM, family.box), family.box, RTOL, 0)
    rng = np.random.default_rng(0)
    state = trainer.start(rng)._replace(weights=family.weights, strength=1.0)
    state = trainer.widen(state, rounds.FIRST_WIDE, rng)
    before = trainer.correct(state, rng)
    assert before.errors.max() < RTOL
    after = trainer.correct(trainer.refit(state, before), rng)
    assert np.median(after.errors) < np.median(before.errors) / 3


def test_raises_if_it_cannot_meet_the_tolerance():
    with pytest.raises(fpinn.SolveError, match=r"did not meet its tolerance.*max_seconds"):
        fpinn.train_family(PROBLEM, RANGES, rtol=RTOL, max_seconds=0)
    with pytest.raises(fpinn.SolveError, match="Give atol"):
        fpinn.train_family(PROBLEM.replace(u0=0), RANGES, rtol=RTOL)


def test_system_with_a_break_a_high_order_and_a_pytree(monkeypatch):
    # Two numbers vary, so a few hundred sets fill their ranges.
    monkeypatch.setattr(rounds, "_SETS", (256,) * len(rounds.WIDTHS))
    monkeypatch.setattr(validation, "_SETS", 64)

    def rhs(t, u, p):
        return jnp.stack([p[0] * (t >= 2001.0), p[1] * (u[1] - 1e3)])

    problem = fpinn.Problem(
        rhs, [1, 1e3], [0.8, 2], (2000, 2002), (1.0, -1.0), ([0, 500],), breaks=[2001]
    )
    ranges = {"order": ([0.6, 2], [1, 2]), "params": ((1, -2), (1, -0.5))}
    family = fpinn.train_family(problem, ranges, rtol=3e-3)
    order, stiffness = np.random.default_rng(0).uniform([0.6, 0.5], [1, 2], (20, 2)).T[..., None]
    t = np.linspace(0, 2, 41)
    step = 1 + np.maximum(t - 1, 0) ** order / special.gamma(order + 1)
    swing = 1e3 + 500 * np.sin(stiffness**0.5 * t) / stiffness**0.5
    curves = family(2000 + t, order=np.c_[order, np.full(20, 2)], params=(1, -stiffness[:, 0]))
    np.testing.assert_allclose(curves, np.stack([step, swing], axis=-1), rtol=3e-3)


@pytest.mark.parametrize(
    ("ranges", "options", "message"),
    [
        ({"speed": (0, 1)}, {}, "no 'speed' to vary"),
        ({"rate": (1, 0)}, {}, "ends below its start"),
        ({"rate": 1}, {}, r"must be \(low, high\)"),
        ({"rate": (1, 1)}, {}, "0 values vary"),
        ({"rate": (0, np.inf)}, {}, "NaN or infinity"),
        ({"u0": ([0, 0], [1, 1])}, {}, "must be numbers"),
        ({"order": (0, 1)}, {}, "order must be above 0"),
        ({"order": (0.8, 1.2)}, {}, "passes a whole number"),
        (RANGES, {"rtol": 1e-12}, "rtol must be"),
        (RANGES, {"atol": -1}, "atol must be"),
    ],
)
def test_refuses_bad_arguments(ranges, options, message):
    with pytest.raises(ValueError, match=message):
        fpinn.train_family(PROBLEM.replace(derivatives0=(1,)), ranges, **options)
