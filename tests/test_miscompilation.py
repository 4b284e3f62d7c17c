"""jax 0.10.2 gets a batched product followed by a sum wrong on CPUs: jax-ml/jax#39103."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fpinn

# Undoes the flag in conftest.py, since the fault lies in what users compile.
DEFAULT_OPTIONS = {"xla_cpu_use_fusion_emitters": True} if jax.__version_info__ < (0, 11) else {}


@pytest.mark.optimized
def test_a_large_batch_of_products_and_sums_is_compiled_correctly():
    random = np.random.default_rng(0)
    matrix, vectors = random.normal(0, 0.4, (3, 3)), random.uniform(-1, 1, (20_000, 3))
    problem = fpinn.Problem(
        lambda t, u, v: -jnp.sum((matrix @ v) ** 2) * u, 1.0, 1.0, params=vectors[0]
    )

    def rate(v):
        return problem.replace(params=v).evaluate(0.0, 1.0)

    rates = jax.jit(jax.vmap(rate), compiler_options=DEFAULT_OPTIONS)
    np.testing.assert_allclose(rates(vectors), -np.sum((vectors @ matrix.T) ** 2, axis=1))
