import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fpinn
from benchmarks.maps_data import EXAMPLES, covered, records
from fpinn import maps
from fpinn.maps import inference, starts, training
from fpinn.maps.unknowns import Unknowns

pytestmark = pytest.mark.usefixtures("whole_chunks")

SINE, RANGES = EXAMPLES["sine"]


@pytest.mark.parametrize("name", ["sine", "Hénon"])
def test_exact_records_give_exact_numbers_and_noisy_ones_honest_intervals(name):
    map, ranges = EXAMPLES[name]
    values, true = records(name, 192, 50)
    found = maps.infer(map, values[:32], ranges)
    assert found.explained.all()
    for key in true:
        np.testing.assert_allclose(found.estimates[key], true[key][:32], atol=1e-9, rtol=0)

    found = maps.infer(map, np.random.default_rng(0).normal(values, 0.01), ranges)
    assert 0.92 < np.mean([covered(found, true)[key] for key in true if key != "u0"]) < 0.98
    assert found.explained.mean() > 0.97
    np.testing.assert_allclose(found.noise.mean(axis=0), 0.01, rtol=0.05)
    assert (np.array(found.fitted) - values).std() < 0.006


def test_components_may_differ_in_their_noise(tmp_path):
    map, ranges = EXAMPLES["Hénon"]
    values, true = records("Hénon", 192, 50)
    values, true = values[:64], {"order": true["order"][:64]}
    found = maps.infer(map, np.random.default_rng(0).normal(values, [0.02, 0.002]), ranges)
    np.testing.assert_allclose(found.noise.mean(axis=0), [0.02, 0.002], rtol=0.15)
    assert covered(found, true)["order"].mean() > 0.88 and found.explained.mean() > 0.9
    assert len(found.plot(tmp_path / "fits.png").legends[0].texts) == 2


def test_what_goes_wrong_is_named():
    good = np.array(SINE.trajectory(50))
    noise = np.random.default_rng(0).normal(0, 0.002, 50)
    rows = {
        "": good + noise,
        "offset": good + noise + 0.03,
        "out of range": SINE.replace(mu=0.95).trajectory(50) + noise,
        "outlier": good + noise + 0.03 * (np.arange(50) == 30),
        "no signal": np.full(20, 0.5),
    }
    found = maps.infer(SINE, [*rows.values(), np.full(9, np.pi)], RANGES)
    assert found.flaw.tolist() == [*rows, ""]
    assert found.identifiable.tolist() == [True] * 4 + [False] * 2
    assert found.estimates["mu"][2] == 1 and found.intervals["mu"].shape == (6, 2)


def coupled(strength):
    def step(u, lagged, rates):
        return jnp.array([rates[0] * u[0] * (1 - lagged[0, 0]), strength * rates[1] * u[0] - u[1]])

    return maps.Map(step, [0.3, 0.1], [0.7, 1.2], np.array([0.5, 0.8]), [2], history=0.2)


def test_a_delay_mixed_orders_and_a_vector_of_parameters():
    ranges, true = {"params": (0.2, 1), "order": (0.3, 1.5)}, coupled(0.5)
    noise = np.random.default_rng(0).normal(0, 0.01, (64, 50, 2))
    found = maps.infer(
        true, true.trajectory(50) + noise * (np.arange(64) > 0)[:, None, None], ranges
    )
    numbers = {"params": true.params, "order": true.order, "u0": true.u0}
    for name, hits in covered(found, numbers).items():
        np.testing.assert_allclose(found.estimates[name][0], numbers[name], atol=1e-9)
        assert hits.mean() > 0.9
    assert found.explained.mean() > 0.95

    idle = coupled(0.0)  # its second rate has no effect
    found = maps.infer(idle, idle.trajectory(50) + noise[:16], ranges)
    assert not found.identifiable.any() and np.mean(found.flaw == "confounded") > 0.9
    assert found.estimates["params"].shape == (16, 2) and np.isnan(found.estimates["params"]).all()


def test_the_cores_lower_for_cuda():
    """With a delay and two components, and at a length that takes the Fourier transform."""
    unknowns, values = Unknowns.of(coupled(0.5), {"params": (0.2, 1)}), np.zeros((2, 216, 2))

    def cores(unknowns, values, observed, vectors):
        return (
            starts._scan_rows(unknowns, (values[:, :26], observed[:, :26])),
            inference._maximize_rows(unknowns, (values, observed, vectors)),
            training._simulate(unknowns, vectors, length=216),
        )

    traced = jax.jit(cores).trace(unknowns, values, values[..., 0] == 0, np.zeros((2, 4)))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.fft" in text and "callback" not in text


def test_a_trained_network_is_stored_and_starts_the_search(tmp_path):
    network = maps.train(SINE, RANGES, length=10, examples=1500, epochs=2, width=4, batch=32)
    network.save(tmp_path / "sine.npz")
    network = fpinn.load(tmp_path / "sine.npz")
    values, true = records("sine", 192, 50, seed=1)
    values = values[:, :10]
    errors = np.abs(network.predict(values) - np.c_[true["order"], true["mu"]]).mean(axis=0)
    assert network.targets == ("order", "mu")
    assert (errors < [0.15, 0.25]).all()  # the middle of the ranges has 0.225 and 0.5
    np.testing.assert_allclose(network.errors, errors, rtol=0.5)

    found = maps.infer(SINE, values[:64], RANGES, network)
    np.testing.assert_allclose(found.estimates["order"], true["order"][:64], atol=1e-9)
    with pytest.raises(ValueError, match="more than 10 values"):
        network.predict(SINE.trajectory(50))
    with pytest.raises(ValueError, match="Train it on this map"):
        maps.infer(SINE, values, {"mu": (1, 3)}, network)


@pytest.mark.parametrize(
    ("map", "values", "ranges", "message"),
    [
        (SINE, np.ones(9), {}, "for each number to find"),
        (SINE, np.ones(9), {"nu": (0, 1)}, "no parameter 'nu'"),
        (SINE, np.ones(9), {"mu": 2}, r"must be \(low, high\)"),
        (SINE, np.ones(9), {"mu": (3, 1)}, r"must be \(low, high\)"),
        (SINE, np.ones(9), {"mu": (1, np.inf)}, "finite"),
        (SINE, np.ones(9), {"mu": (2, 2)}, "at least one"),
        (SINE, np.ones(9), {"order": (0, 5)}, "from -4 to 3"),
        (SINE, np.ones(3), RANGES, "fewer than 4"),
        (EXAMPLES["Hénon"][0], np.ones((2, 9)), {"a": (0, 1)}, "2 columns"),
    ],
)
def test_bad_input(map, values, ranges, message):
    with pytest.raises(ValueError, match=message):
        maps.infer(map, values, ranges)
