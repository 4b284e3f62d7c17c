"""Files of every released format still open. The regressor's is the one that ships."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import fpinn
from fpinn.io.checkpoints import Checkpoints

STORED = Path(__file__).parent / "stored"


def test_a_solution_of_format_1():
    solution = fpinn.load(STORED / "solution-1.npz")
    assert solution(1.0) == pytest.approx(0.957498393338, abs=1e-9)
    assert solution.error < 1e-8 and solution.weights["hidden/bias"].shape == (48,)


def test_solutions_of_format_2():
    jumping = fpinn.load(STORED / "solution-2-jump.npz")
    assert (jumping.kernel, jumping.order) == ("CaputoFabrizio", 0.7)
    assert jumping.jump == pytest.approx(-0.3 / 1.3)
    np.testing.assert_allclose(jumping([0, 2]), [1, 0.2620323416596], atol=1e-8)

    orderless = fpinn.load(STORED / "solution-2-no-order.npz")
    assert (orderless.kernel, orderless.order, orderless.jump) == ("Laplace", None, 0)
    assert orderless(2.0) == pytest.approx(0.3733308511964, abs=1e-8)


def test_a_pinn_of_format_2():
    solution = fpinn.load(STORED / "pinn-2.npz")
    values = solution(1.0), solution.network.apply(solution.weights, 1.0)
    np.testing.assert_allclose(values, 0.957498393338, atol=solution.error)
    assert solution.error < 1e-6


def test_a_family_of_format_1():
    family = fpinn.load(STORED / "family-1.npz")
    assert family.ranges == {"order": (0.6, 1.0)} and family.worst_error < 1e-3
    np.testing.assert_allclose(family(1.0, order=[0.7, 1]), [3.704146145438, np.e], rtol=1e-3)


def test_a_law_of_format_1():
    """This file keeps only 16 of the draws behind its band, to be small."""
    law, u = fpinn.load(STORED / "law-1.npz"), np.linspace(0.2, 1.2, 5)
    assert law.order == pytest.approx(0.8, abs=1e-4)
    np.testing.assert_allclose(law.band(0.0, u), [3 * u * (1 - u)] * 2, atol=1e-3)


@pytest.fixture
def checkpoints(tmp_path, monkeypatch):
    """Runs of format 1 that were killed part way, and the steps that are saved from then on."""
    shutil.unpack_archive(STORED / "checkpoints-1.zip", tmp_path)
    steps = []
    monkeypatch.setattr(Checkpoints, "save", lambda self, step, state: steps.append(step))
    return tmp_path, steps


def test_a_neural_l1_checkpoint_of_format_1(checkpoints):
    folder, steps = checkpoints
    method = fpinn.NeuralL1(hidden=(8,), steps=2000, points=64, checkpoints=folder / "neural-l1")
    solution = fpinn.solve(fpinn.models.exponential(), method)
    assert steps == [2000] and solution(1.0) == pytest.approx(3.704146145438, rel=5e-2)


@pytest.mark.optimized  # as tests/family are, whose programs it shares
def test_a_family_checkpoint_of_format_1(checkpoints):
    folder, steps = checkpoints
    problem, ranges = fpinn.models.exponential(0.8, -1, 2), {"order": (0.5, 1), "rate": (-2, 1)}
    family = fpinn.train_family(problem, ranges, rtol=3e-4, checkpoints=folder / "family")
    assert steps[0] == 3
    np.testing.assert_allclose(family(1.0, order=0.7, rate=1), 2 * 3.704146145438, rtol=3e-4)


def test_a_regressor_checkpoint_of_format_1(checkpoints):
    folder, steps = checkpoints
    settings = fpinn.wu_baleanu.Training(
        width=4, epochs=4, batch=16, fraction=0.0005, targets="nu", noise=0.01
    )
    fpinn.wu_baleanu.train(settings, folder / "regressor")
    assert steps == [3, 4]
