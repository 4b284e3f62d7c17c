"""What the methods that train a whole network share: settings, named weights, a run's identity."""

import hashlib
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from jaxtyping import PyTree

from fpinn._jax.compiled import bounded_jit
from fpinn.checks import whole_number
from fpinn.equations.system import System
from fpinn.shapes import Array, PerComponent, Vector

ANY_SHIFT = 0.37  # of the size of u: a change that is unlikely to leave a nonlinear term as it was


def checked_widths(hidden: Any) -> tuple[int, ...]:
    """The widths of the hidden layers."""
    if not isinstance(hidden, list | tuple):
        raise TypeError(f"hidden must list the layers' widths, as (42, 42), not {hidden!r}.")
    whole_number(len(hidden), "The number of hidden layers", 1, 100)
    for width in hidden:
        whole_number(width, "Each width in hidden", 1, 4096)
    return tuple(map(int, hidden))


def check_training(network: Any, optimizer: Any, seed: Any) -> None:
    """Refuse a network, an optimizer or a seed of the wrong kind."""
    whole_number(seed, "seed", 0, 2**31 - 1)
    if not isinstance(network, nn.Module | None):
        raise TypeError(f"network must be a flax.linen module, not {network!r:.60}.")
    if not isinstance(optimizer, optax.GradientTransformation | None):
        raise TypeError(f"optimizer must be like optax.adam(1e-3), not {optimizer!r:.60}.")


def named_weights(weights: PyTree) -> dict[str, np.ndarray]:
    """Flax variables as arrays with names such as "params/Dense_0/kernel"."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(weights)
    }


@bounded_jit
def first_rates(system: System, elapsed: Vector) -> Array:
    """The right-hand side at u0, at each time after the first."""
    return jax.vmap(system.rhs, (0, None))(system.t_span[0] + elapsed[1:], system.initial[0])


def problem_digest(system: System, elapsed: Vector, scale: PerComponent) -> str:
    """What identifies a problem. Functions cannot be stored, so some of their values stand in."""
    moved = system._replace(initial=system.initial + ANY_SHIFT * scale)
    rates = [abs(first_rates(at, elapsed)).sum(0) for at in (system, moved)]
    return digest([system.order, system.initial, system.t_span, rates])


def run_identity(problem: str, weights: PyTree, first_losses: Vector) -> dict[str, Any]:
    """What a checkpoint must share with a run, besides the settings. `problem` is a digest."""
    return {
        "the problem's digest": problem,
        "the weights' shapes": [np.shape(leaf) for leaf in jax.tree.leaves(weights)],
        "the digest of the first losses": digest(first_losses, 4),
    }


def digest(tree: PyTree, digits: int = 9) -> str:
    """A short hash of arrays to so few digits that different machines agree."""
    text = " ".join(
        f"{x:.{digits}g}" for leaf in jax.tree.leaves(tree) for x in np.ravel(leaf).tolist()
    )
    return hashlib.sha256(text.encode()).hexdigest()[:12]
