import jax.numpy as jnp
import numpy as np
import pytest

from fpinn import pde
from fpinn.pde.features import INSIDE, narrow_features

WIDTH = 1e-4
PLACE = np.linspace(-0.2, 0.3, 10)
BALL, DISC = pde.Ball(np.zeros(10), 1), pde.Ball([0, 0], 1)
ELLIPSE = pde.Region(lambda x: x[0] ** 2 + 2 * x[1] ** 2 - 1, [-1, -1], [1, 1])


def found(domain, source=lambda t, x: 0.0, u0=0.0, value=0.0):
    posed = {"domain": domain, "boundary": pde.Dirichlet(value)}
    problem = pde.Problem(lambda t, x, u: u.laplacian + source(t, x), u0, 0.6, **posed)
    return narrow_features(problem.definition, domain, 0.125, 1e-4)


@pytest.mark.parametrize(
    "bump",
    [
        lambda z: jnp.prod(jnp.exp(-(z**2))),
        lambda z: 1.0 * jnp.all((z > 0) & (z < 1)),
        lambda z: jnp.maximum(0, 1 - z @ z) ** 3,
        lambda z: 1 / (1 + z @ z) ** 2,
    ],
)
def test_a_bump_in_u0_is_found_in_ten_dimensions(bump):
    features = found(BALL, u0=lambda x: x[0] + bump((x - PLACE) / WIDTH))
    np.testing.assert_allclose(features.x[0], PLACE, atol=2 * WIDTH)
    assert WIDTH / 5 < features.width[0] < 10 * WIDTH
    assert features.side[0] == INSIDE and not features.pulse.any()


def test_a_flash_is_found_in_space_and_time():
    def flash(t, x):
        return ((t > 0.4) & (t < 0.40001)) * jnp.exp(-jnp.sum((x - PLACE[:2]) ** 2) / WIDTH**2)

    features = found(DISC, flash)
    np.testing.assert_allclose([features.t[0], *features.x[0]], [0.4, *PLACE[:2]], atol=WIDTH)
    assert features.pulse[0]


def test_a_ridge_in_a_boundarys_value_is_found_on_that_boundary():
    features = found(ELLIPSE, value=lambda t, x: jnp.exp(-(((x[0] - 0.3) / WIDTH) ** 2)))
    np.testing.assert_allclose(abs(features.x[0]), [0.3, np.sqrt(0.455)], atol=WIDTH)
    assert features.side[0] == 0


def test_steps_poles_and_what_lies_outside_are_no_features():
    def source(t, x):
        outside = jnp.exp(-jnp.sum((x - 0.9) ** 2) / WIDTH**2)
        return outside + (x[0] > 0.2) * (t > 0.3) + (1 - jnp.cos(jnp.sqrt(x @ x))) / (x @ x)

    assert not len(found(DISC, source).x)
