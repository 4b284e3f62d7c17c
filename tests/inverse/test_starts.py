import numpy as np
import pytest
from scipy.integrate import odeint

from fpinn import models
from fpinn.inverse.inputs import observe
from fpinn.inverse.starts import regression_starts


@pytest.mark.parametrize(
    ("name", "truth", "law"),
    [
        ("gompertz", {"rate": 0.5, "capacity": 9}, lambda u, t: 0.5 * u * np.log(9 / u)),
        (
            "harvesting",
            {"rate": 1.5, "capacity": 9, "harvest": 0.6, "period": 2.5},
            lambda u, t: 1.5 * u * (1 - u / 9) - 0.6 * (1 + np.sin(2 * np.pi * t / 2.5)),
        ),
    ],
)
def test_the_regression_alone_comes_close(name, truth, law):
    t = np.linspace(0, 10, 64)
    data = observe(t, odeint(law, 2.0, t), 1, None, None, "additive")
    best = regression_starts(models.BY_NAME[name]().rhs, data, 0.0, {"order": (0.05, 1)})[0]
    assert best == pytest.approx(truth | {"order": 1, "u0": 2}, rel=0.2)


def test_every_built_in_model_has_a_law_for_each_of_its_parameters():
    laws = {name: {*m().rhs.linear, *m().rhs.positive} for name, m in models.BY_NAME.items()}
    assert laws == {name: set(model().params) for name, model in models.BY_NAME.items()}
