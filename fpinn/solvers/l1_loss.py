"""The loss of "Fractional Artificial Neural Networks for Growth Models"."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from fpinn._jax.arrays import is_traced
from fpinn.checks import finite_array
from fpinn.equations.problem import Problem, require_plain, require_problem
from fpinn.kernels import Caputo
from fpinn.operators.l1 import caputo_l1
from fpinn.solvers import l1_training


def l1_loss(network: nn.Module, weights: PyTree, problem: Problem, t: ArrayLike) -> jax.Array:
    """The paper's loss (its equation 3), for a training loop of your own.

    With g(t) = u0 + (t - t0) N(t), it is the root of the sum of (D^order g - rhs(t, g))^2 over
    the components and over `t[1:]`, where D is the L1 scheme. A small loss does not prove a small
    error: check the result, for instance against `fpinn.solve(problem)`.

    Args:
        network: A Flax module N that maps times of shape (n, 1) to shape (n, components).
        weights: Its variables, as `network.init` returns them.
        problem: A problem whose orders are at most 1.
        t: Rising times that start at t0, evenly spaced or not.
    """
    require_problem(problem)
    require_plain(problem, "l1_loss")
    require_l1_orders(problem)
    system, times = problem.system, finite_array(t, "t")
    t0 = system.t_span[0]
    if times.ndim != 1 or len(times) < 2:
        raise ValueError(f"t must be a vector of two or more times, but has shape {times.shape}.")
    if not is_traced(times, t0) and times[0] != t0:
        raise ValueError(f"t must start at t0 = {t0}, where the memory starts, not at {times[0]}.")
    values = l1_training.outputs(network.apply, weights, times, len(system.order))
    changes = (times - t0)[:, None] * values
    rates = jax.vmap(system.rhs)(times[1:], system.initial[0] + changes[1:])
    order = system.order if system.rhs.chain else problem.order
    loss = l1_training.norm(caputo_l1(changes, times, order)[1:] - rates)
    return jnp.where(times[0] == t0, loss, jnp.nan)


def require_l1_orders(problem: Problem) -> None:
    """Refuse orders above 1, and other derivatives than Caputo's."""
    if not isinstance(problem.kernel, Caputo):
        raise ValueError(
            f"NeuralL1 and l1_loss use the L1 scheme for Caputo's derivative, and cannot take "
            f"{problem.kernel}. Use method=fpinn.Neural() or fpinn.Collocation()."
        )
    orders = problem.system.order
    if not is_traced(orders) and orders.max() > 1:
        raise ValueError(
            f"The L1 scheme needs orders of at most 1, not {orders.max():g}. "
            "Use method=fpinn.Neural() or fpinn.Collocation()."
        )
