import dataclasses
import shlex

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

import fpinn
from fpinn.cli import app
from fpinn.maps import epochs as training
from fpinn.maps.network import _estimate
from fpinn.wu_baleanu import Regressor, Training, data_set, train, trajectory

pytestmark = pytest.mark.usefixtures("whole_chunks")

GOOD = np.array(trajectory(2.5, 0.8, 0.3, 30))
TINY = Training(width=4, epochs=4, batch=16, fraction=0.0005, targets="nu", noise=0.01)


@pytest.mark.filterwarnings("error")
def test_the_shipped_network_meets_its_target_on_fresh_data():
    data = data_set(seed=11, fraction=0.005).test
    data = data[~data.constant]
    estimates = Regressor.pretrained().predict(data.unpadded())
    assert (np.abs(estimates - np.c_[data.mu, data.nu]).mean(axis=0) < 5e-3).all()


def test_padding_is_not_data_but_a_zero_is():
    network = jax.jit(lambda *arguments: Regressor.pretrained()(*arguments))
    padded = np.array([np.r_[np.full(20, fill), GOOD] for fill in (0, 0.7, np.nan, 0)])
    estimates = network(padded, np.array([30, 30, 30, 31]))
    assert estimates.dtype == np.float32
    np.testing.assert_array_equal(estimates[1:3], estimates[np.array([0, 0])])
    assert np.abs(estimates[3] - estimates[0]).max() > 1e-3


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (GOOD[:9], "fewer than 10"),
        (np.tile(GOOD, 2), "more than 50"),
        (3 * GOOD, "outside"),
        (GOOD[2:], "starts outside"),
        (np.ones(20), "constant"),
        (np.r_[GOOD, np.nan], "NaN"),
        (np.ma.masked_greater(GOOD, 1.2), "NaN"),
        (np.ones((10, 2)), "not 1-D"),
    ],
)
def test_predict_refuses_what_it_was_not_trained_on(bad, message):
    with pytest.raises(ValueError, match=f"Trajectory 1 .*{message}"):
        Regressor.pretrained().predict([GOOD, bad])


@pytest.mark.parametrize("point", [(1.2, 0.5, 0.3), (2.5, 0.8, 0.9999)])
def test_predict_warns_of_parameters_outside_its_training(point):
    with pytest.warns(RuntimeWarning, match="Trajectory 1 .* Do not trust"):
        Regressor.pretrained().predict([GOOD, trajectory(*point, 30)])


def test_a_module_without_weights_says_so():
    with pytest.raises(ValueError, match="no weights"):
        Regressor().predict([GOOD])


def test_the_stored_commands_reach_training_unchanged(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    seen = []

    def record(settings, *_):
        seen.append(settings)
        return Regressor.pretrained()

    monkeypatch.setattr("fpinn.wu_baleanu.train", record)
    commands = [Regressor.pretrained(noisy).command for noisy in (False, True)]
    for command in [*commands, "fpinn train weights.npz"]:
        assert CliRunner().invoke(app, shlex.split(command)[1:]).exit_code == 0
    assert [settings.command for settings in seen[:2]] == commands
    assert seen[0] == seen[2] == Training()
    assert fpinn.load("weights.npz").command == commands[0]


def test_training_stops_early_and_returns_the_best_epoch(monkeypatch):
    errors = [0.5, 0.2, 0.3, 0.25, 0.21, 0.1]

    def epoch(module, settings, units, state, number, *examples):
        average = jax.tree.map(lambda leaf: np.full(leaf.shape, number), state.average)
        return state._replace(average=average), 0.0, errors[number]

    monkeypatch.setattr(training, "_epoch", epoch)
    epochs = []
    best = train(
        dataclasses.replace(TINY, epochs=6, patience=3), None, lambda n, *_: epochs.append(n)
    )
    assert epochs == [1, 2, 3, 4, 5]
    assert (best.variables["params"]["Dense_1"]["bias"] == [1]).all()


@pytest.mark.parametrize(
    "change", [{"epochs": 0}, {"targets": "u0"}, {"noise": -1}, {"learning_rate": np.nan}]
)
def test_bad_settings(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        Training(**change)


def test_prediction_and_training_lower_for_cuda():
    module, variables = Regressor.pretrained().unbind()
    values, lengths = np.zeros((16, 50), np.float32), np.full(16, 20)
    state = jax.eval_shape(lambda: training._first_state(TINY.module, TINY.schedule))
    examples = training.Examples(values, lengths, values[:, :1])
    for function, arguments in [
        (_estimate, (module, variables, (values, lengths))),
        (training._epoch, (TINY.module, TINY.schedule, 1.0, state, 0, examples, examples)),
    ]:
        module_text = function.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
        assert "stablehlo.while" in module_text and "callback" not in module_text
