import statistics

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.wu_baleanu_data import FLAWS, covered, misled, off_grid
from fpinn.wu_baleanu import data, data_set, dynamics, infer, regressor, starts, trajectory

pytestmark = pytest.mark.usefixtures("whole_chunks")

GOOD = np.array(trajectory(2.5, 0.8, 0.3, 50))
CHAOTIC = (2.7, 0.8, 0.3)


def recipe(noise):
    part = data_set(seed=12, noise=noise, fraction=0.005).train
    return part[~part.constant]


def errors(found, mu, nu):
    return np.abs(np.c_[found.mu - mu, found.nu - nu])


def test_exact_data_give_exact_parameters_with_or_without_u0():
    part = recipe(0)[:256]
    for first in 0, 1:
        found = infer([values[first:] for values in part.unpadded()], first_index=first)
        assert errors(found, part.mu, part.nu).max() < 1e-10
        assert found.identifiable.all() and found.explained.all()


@given(st.floats(0.1, 2.6), st.floats(0, 1), st.floats(0.01, 0.99), st.integers(4, 50))
def test_exact_off_the_grid_and_outside_the_ranges_of_the_network(mu, nu, u0, length):
    values = np.array(trajectory(mu, nu, u0, 50))[:length]
    found = infer(values[np.cumprod(np.abs(values) < 100, dtype=bool)])  # up to an escape
    assert errors(found, mu, nu).max() < 1e-10


@pytest.mark.parametrize(("noise", "target"), [(0.001, 0.0015), (0.01, 0.012), (0.05, 0.06)])
def test_noisy_data_meet_the_targets(noise, target):
    part = recipe(noise)
    found = infer(part.unpadded())
    assert (errors(found, part.mu, part.nu).mean(axis=0) < target).all()
    for true, (low, high) in (part.mu, found.mu_interval.T), (part.nu, found.nu_interval.T):
        assert 0.92 < np.mean((low <= true) & (true <= high)) < 0.98
    assert found.noise.mean() == pytest.approx(noise, rel=0.05)
    assert found.explained.mean() > 0.99


def test_heavy_noise_leaves_no_bias():
    values, true = off_grid(1000, 54)
    found = infer(np.random.default_rng(0).normal(values, 0.1))
    for column, (low, high) in zip(true.T, (found.mu_interval.T, found.nu_interval.T), strict=True):
        assert 0.92 < np.mean((low <= column) & (column <= high)) < 0.98
    # A joint maximum over the hidden values puts mu 0.04 too high here.
    assert abs(np.median(found.mu - true[:, 0])) < 0.01
    assert found.explained.mean() > 0.97


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_flaw_is_named_or_does_no_harm(flaw):
    values, true = FLAWS[flaw](512, 50)
    found = infer(np.random.default_rng(0).normal(values[:128], 0.01))
    assert misled(found, true[:128]).mean() <= 0.15
    assert statistics.mode(found.flaw[~found.explained]) == flaw


@pytest.mark.parametrize("flaw", ["offset", "process noise"])
@pytest.mark.parametrize("length", [10, 15])
def test_intervals_allow_for_a_flaw_that_a_short_record_hides(flaw, length):
    values, true = FLAWS[flaw](512, 50)
    found = infer(np.random.default_rng(0).normal(values[:, :length], 0.01))
    assert misled(found, true).mean() <= 0.15


def test_short_records_that_are_clean_keep_their_coverage():
    values, true = off_grid(512, 50)
    found = infer(np.random.default_rng(0).normal(values[:, :15], 0.01))
    assert 0.92 < covered(found, true).mean() < 0.98 and found.explained.mean() > 0.97


def test_random_walks_seldom_pass():
    steps = np.random.default_rng(0).normal(0, np.geomspace(0.01, 0.1, 128)[:, None], (128, 30))
    assert infer(0.5 + steps.cumsum(axis=1)).explained.mean() <= 0.1


def test_rounded_values_pass():
    values, true = off_grid(512, 50)
    found = infer(values[:64].round(4))
    assert found.explained.all() and errors(found, *true[:64].T).max() < 2e-3


def test_a_long_chaotic_record():
    exact = np.array(trajectory(*CHAOTIC, 10_000))
    assert np.abs(trajectory(CHAOTIC[0] + 1e-14, *CHAOTIC[1:], 10_000) - exact).max() > 0.3
    noisy = np.random.default_rng(0).normal(exact, 0.01)
    spliced = np.r_[noisy[:5000], np.full(5000, 0.7)]
    found = infer([exact, GOOD, noisy, spliced])
    assert (errors(found, *CHAOTIC[:2]).max(axis=1)[[0, 2]] < [1e-10, 2e-3]).all()
    assert found.mu[1] == pytest.approx(2.5)
    assert found.noise[2] == pytest.approx(0.01, rel=0.05)
    assert (found.fitted[2] - exact).std() < 0.005
    assert found.explained.tolist() == [True, True, True, False]


@pytest.mark.filterwarnings("error")
def test_constants_have_no_estimate():
    found = infer([np.zeros(10), np.ones(4), np.full(20, 0.5), GOOD])
    assert found.identifiable.tolist() == [False, False, False, True]
    assert found.explained.tolist() == [True, True, False, True]
    assert np.isnan(np.c_[found.mu, found.nu, found.mu_interval, found.nu_interval][:3]).all()


@pytest.mark.filterwarnings("error")
def test_series_from_elsewhere_are_flagged():
    random, n = np.random.default_rng(0), np.arange(50)
    may = [0.3]
    for _ in n[1:]:
        may.append(3.9 * may[-1] * (1 - may[-1]))
    foreign = [
        random.uniform(size=50),
        random.normal(1, 0.02, 50),
        0.5 + random.normal(0, 0.08, 50).cumsum(),
        0.6 + 0.3 * np.sin(0.7 * n),
        n / 50,
        may,
        random.permutation(GOOD),
        GOOD + 0.3 * (n == 30),
        100 * GOOD,
        1e200 * GOOD,
        trajectory(2.0, 1.2, 0.3, 50),
    ]
    assert not infer(foreign).explained.any()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([GOOD, GOOD[:3]],), ValueError, "Trajectory 1 has fewer than 4"),
        ((np.r_[GOOD, np.nan],), ValueError, "NaN"),
        ((np.zeros(100_001),), ValueError, "more than 100,000"),
        (([],), ValueError, "no trajectories"),
        ((0.3,), TypeError, "1-D"),
        (([["a"] * 5],), TypeError, "real numbers"),
        ((GOOD, 2), ValueError, "first_index"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        infer(*arguments)


def test_full_precision_where_jax_is_set_to_single():
    with jax.enable_x64(False):
        assert errors(infer(GOOD), 2.5, 0.8).max() < 1e-10


def test_the_cores_lower_for_cuda():
    values, column = np.zeros((2, 54)), np.ones(2)
    for function, argument in [
        (regressor._misfit, (values[:, :50], np.full(2, 20), values[:, :2])),
        (starts._scan, (values[:, :15], values[:, :14] == 0)),
        (data._simulate, (column, column, column, np.full(2, 20))),
        (jax.jit(lambda mu: dynamics.trajectory(mu, 0.5, 0.3, 3000)), column),
    ]:
        assert jax.export.export(function, platforms=["cuda"])(argument).platforms == ("cuda",)
