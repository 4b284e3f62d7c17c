"""Weights that runs of components share, as those of one order do."""

import jax.numpy as jnp

from fpinn.shapes import AtNodes, AtPoints, Weights


def by_block(matrices: Weights, values: AtNodes) -> AtPoints:
    """Each block's matrix applied to the values of its components."""
    *samples, components, nodes = values.shape
    if len(matrices) == 1:
        return values @ matrices[0].T
    runs = values.reshape(*samples, len(matrices), -1, nodes)
    return jnp.einsum("bpn,...bcn->...bcp", matrices, runs).reshape(*samples, components, -1)
