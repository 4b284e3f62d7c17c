import jax
import numpy as np
import pytest

import fpinn


@pytest.fixture(scope="session")
def optimized_logistic():
    """Hundreds of fits share the logistic model's programs, so those repay their optimisation."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    fpinn.fit(fpinn.models.logistic, np.arange(8), [1, 2, 4, 6, 8, 9, 10, 10], starts=1)
    jax.config.update("jax_disable_most_optimizations", before)
