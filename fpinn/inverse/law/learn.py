"""`learn`: set up a law, train it, and say what the data leave open."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fpinn._jax.threads import serial_blas
from fpinn.checks import finite_array, require_float64, whole_number
from fpinn.equations.problem import Problem
from fpinn.equations.system import System
from fpinn.inverse.law import doubts
from fpinn.inverse.law.data import Trajectories, resampled
from fpinn.inverse.law.law import Law, LawWarning, known_function
from fpinn.inverse.law.network import design
from fpinn.inverse.law.passes import on_mesh, settle
from fpinn.inverse.law.posterior import Posterior, draw
from fpinn.inverse.law.training import State, Task, train

_DRAWS = 400  # from the posterior, which give the band to about 4%
_DRAWN_TIMES = 200


def learn(
    trajectories: Sequence[tuple[Any, ...]],
    *,
    known: Callable[[Any, Any], Any] | Problem | None = None,
    order: Any = None,
    order_range: tuple[float, float] = (0.1, 1.0),
    shared_order: bool = True,
    autonomous: bool = True,
    t0: Any = None,
    seed: int = 0,
) -> Law:
    """Learn D^order u = known(t, u) + network(u) from measured trajectories.

    The noise is estimated, both its size and whether it grows with u. A `LawWarning` tells if the
    data cannot separate the order from the law, or if the law does not explain them.

    Args:
        trajectories: Up to 200 pairs `(t, y)`, or triples `(t, y, sigma)` with the points' relative
            standard deviations. `y` has shape (times,), or (times, components) for a system of up
            to 4. NaN marks a gap.
        known: A part of the right-hand side: a function of `(t, u)`, or a `Problem` that has it.
        order: The order, if it is known: one for all components, or one for each.
        order_range: Where to look for it otherwise, up to 2. Above 1, curves start at rest.
        shared_order: Whether all components of a system have the same unknown order.
        autonomous: With False, the network takes the time too.
        t0: When the memory starts, for all trajectories or for each. By default 0 for elapsed
            times, and the earliest time for calendar years.
        seed: Sets the hidden layer, and the draws behind the band.
    """
    require_float64("Learning a law")
    whole_number(seed, "seed", 0, 2**63)
    data = Trajectories.checked(trajectories, t0)
    function = None if known is None else known_function(known)
    low, high = data.low, data.high
    if not autonomous:
        low, high = np.append(low, data.t0.min()), np.append(high, (data.t0 + data.spans).max())
    hidden, priors = design(low, high, seed)
    sharing, centre, spread, bounds = _orders(order, order_range, shared_order, len(data.low))
    task = Task(
        **on_mesh(data, data.first_mesh(), [run.weight for run in data.runs]),
        spans=data.spans / data.spans.max(),
        unit=data.spans.max(),
        counts=sum(np.bincount(run.component) for run in data.runs),
        scale=data.high - data.low,
        known=_traced(function, data),
        hidden=hidden,
        priors=priors,
        order_sharing=sharing,
        order_centre=centre,
        order_spread=spread,
        order_limits=bounds * [0.6, 1] + [0, 0.1],  # room to show that the data want to leave
    )
    law = _trained(task, data, bounds, seed)
    for note in law.notes:
        warnings.warn(note, LawWarning, stacklevel=2)
    return replace(law, has_known=function is not None, known=function)


@serial_blas()
def _trained(first: Task, data: Trajectories, bounds: np.ndarray, seed: int) -> Law:
    """The learned part of the law, with what the data leave open."""
    centre, spread = first.order_centre, first.order_spread
    trained, state, posterior, weights = settle(first, data, bounds)

    # An order that is held at a bound is still uncertain.
    task = trained._replace(order_centre=centre, order_spread=spread)
    held = trained.order_spread != spread
    flexible, separate = doubts.flexible_posterior(task, state)
    if not separate:
        posterior = flexible
    elif held.any():
        posterior = jax.device_get(train(task, state, 1)[1])
    kernel, kernel_spread, orders = _on_users_clock(task, state, posterior, seed)
    order_stderr = orders.std(axis=0) * (spread > 0)

    fitted = data.fitted(task.edges, state.curves)
    misfits = [curve - run.y for curve, run in zip(fitted, data.runs, strict=True)]
    weighted = [misfit * weight for misfit, weight in zip(misfits, weights, strict=True)]
    if spread.any() and doubts.trajectories_differ(data, weighted, state):
        order_stderr = np.maximum(order_stderr, doubts.order_scatter(task, state))
    pressed = held & (np.abs(orders.mean(axis=0) - state.order) > 3 * order_stderr + 0.002)

    fractions = np.linspace(0, 1, _DRAWN_TIMES) ** 2
    curves = resampled(task.edges, state.curves, fractions).reshape(len(data.runs), -1, *data.shape)
    points = [np.c_[np.full(len(r.t), i), r.component, r.t, r.y] for i, r in enumerate(data.runs)]
    order_shape = () if len(centre) == 1 else (-1,)
    return Law(
        order=state.order.clip(*bounds).reshape(order_shape)[()],
        order_stderr=order_stderr.reshape(order_shape)[()],
        order_identifiable=separate,
        rmse=float(np.sqrt(np.mean(np.hstack(misfits) ** 2))),
        notes=doubts.notes(data, weighted, state, separate, pressed.any()),
        low=np.asarray(curves.min(axis=(0, 1))),
        high=np.asarray(curves.max(axis=(0, 1))),
        u0=curves[:, 0],
        times=data.t0[:, None] + data.spans[:, None] * fractions,
        curves=curves,
        points=np.vstack(points),
        hidden=task.hidden,
        kernel=kernel,
        spread=kernel_spread,
        has_known=False,
    )


def _orders(order: Any, order_range: Any, shared: bool, size: int) -> tuple[np.ndarray, ...]:
    """Which component has which order, the orders' prior mean and deviation, and their bounds."""
    if order is not None:
        centre = finite_array(order, "order")
        if centre.shape not in ((), (size,)) or not 0 < centre.min() <= centre.max() <= 2:
            raise ValueError(
                f"order must be above 0 and at most 2, one for all components or one for each, "
                f"not {order}. To search between two orders, give order_range."
            )
        shared, spread, bounds = centre.ndim == 0, 0.0, np.array([centre.min(), centre.max()])
    else:
        bounds = finite_array(order_range, "order_range")
        if bounds.shape != (2,) or not 0 < bounds[0] < bounds[1] <= 2:
            raise ValueError(f"order_range must be (low, high) within (0, 2], not {order_range}.")
        centre, spread = bounds @ [0.25, 0.75], max(np.ptp(bounds) / 3, 0.3)
    sharing = np.ones((size, 1)) if shared else np.eye(size)
    count = sharing.shape[1]
    return sharing, np.full(count, centre), np.full(count, spread), bounds


def _traced(known: Callable[[Any, Any], Any] | None, data: Trajectories) -> System:
    middle = ((data.low + data.high) / 2).reshape(data.shape)
    problem = Problem(known or (lambda t, u: jnp.zeros_like(u)), 0 * middle, 1.0)
    if known and not np.isfinite(known(data.t0[0] + data.spans[0] / 2, middle)).all():
        raise ValueError(f"The known part is not finite at u = {middle}, amid the data. Check it.")
    return problem.system


def _on_users_clock(
    task: Task, state: State, posterior: Posterior, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The output weights, a root of their covariance, and draws of the order."""
    prior, weights, nuisance = draw(posterior, _DRAWS, np.random.default_rng(seed))
    weights = weights.reshape(_DRAWS, -1, len(task.scale)) * task.priors.deviations[prior, :, None]
    kernels = np.zeros((_DRAWS, *state.kernel.shape))
    kernels[np.arange(_DRAWS)[:, None], task.priors.columns[prior]] = weights * task.scale
    orders = task.order_centre + task.order_spread * nuisance[:, : len(state.order)]
    # A rate has the unit time^-order, so doubt about the order is doubt about its size too.
    drawn = (state.order + orders - orders.mean(axis=0)) @ task.order_sharing.T
    kernels = (state.kernel + kernels - kernels.mean(axis=0)) / task.unit ** drawn[:, None]
    kernel = state.kernel / task.unit ** (task.order_sharing @ state.order)
    return kernel, (kernels - kernel).swapaxes(0, 1) / np.sqrt(_DRAWS), orders
