"""Passes of training, between which the mesh, the noise model and the order's bounds change."""

from typing import Any

import jax
import numpy as np

from fpinn.errors import SolveError
from fpinn.inverse.law import doubts
from fpinn.inverse.law.data import Trajectories, refined, resampled
from fpinn.inverse.law.posterior import Posterior
from fpinn.inverse.law.training import LEAST_NOISE, NODES, State, Task, train
from fpinn.march.mesh import Mesh
from fpinn.progress import progress
from fpinn.shapes import Array

_PASSES, _STEPS = 12, 60  # at most
_HELD_STEPS = 6  # which bring the noise down from its first value
_FIRST_NOISE = 0.03  # of the range of the data
_MESH_ERRORS = 1e-4, 3e-3  # the same: between these, the mesh resolves half the noise
_FLOORS = np.array([1e6, 1, 0.3, 0.1, 0.03])  # the noise is hypot(floor, u / its largest value)
_CLEAR_GAIN = 4  # in log likelihood, for noise that grows with u


def settle(
    task: Task, data: Trajectories, bounds: np.ndarray
) -> tuple[Task, State, Posterior, list[np.ndarray]]:
    """Train until the order is within bounds, the noise is modelled and the mesh is fine enough."""
    weights = [run.weight for run in data.runs]
    centre, spread = task.order_centre, task.order_spread
    has_sigma = any(np.any(weight != 1) for weight in weights)
    with progress("Learning the law", _PASSES) as report:
        state = _first_pass(task, data, bounds[0])
        for attempt in range(1, _PASSES + 1):
            state, posterior = jax.device_get(train(task, state, _STEPS))
            report(attempt, f"order {np.round(state.order, 3)}")
            if not np.isfinite(state.curves).all():
                break
            free = task._replace(order_centre=centre, order_spread=spread)
            allowed_order = state.order.clip(*bounds)
            move = (task.order_spread > 0) & (state.order != allowed_order)
            # Near order 0, a linear law fits any single curve, and forecasts nothing.
            lowest = (task.order_spread < spread) & (task.order_centre == bounds[0])
            if lowest.any() and not doubts.flexible_posterior(free, state)[1]:
                move, allowed_order = lowest, centre
            if move.any():
                task = task._replace(
                    order_centre=np.where(move, allowed_order, task.order_centre),
                    order_spread=task.order_spread * ~move,
                )
                state = _first_state(task, data)
                continue
            allowed = np.clip(state.noise / 2, *_MESH_ERRORS) * task.scale
            edges = refined(task.edges, state.curves, allowed)
            if len(edges) == len(task.edges):
                if has_sigma or not (better := _noise_weights(data, edges, state)):
                    return task, state, posterior, weights
                weights, has_sigma = better, True
            curves = resampled(
                task.edges, state.curves, np.r_[0, Mesh.from_edges(edges).nodes(NODES)]
            )
            state = _restarted(curves, state.kernel, state.order, state.noise)
            task = task._replace(**on_mesh(data, edges, weights))
    raise SolveError(
        "No law was found that the data follow. Check t0 and the known part, shorten the "
        "trajectories, or give the order."
    )


def _first_pass(task: Task, data: Trajectories, lowest_order: float) -> State:
    """Train with a free order. If that drifts off, hold the order until the noise has come down."""

    def sound(state: State) -> bool:
        return bool(state.distance <= 1 and state.order.min() >= lowest_order)

    start = _first_state(task, data)
    first = jax.device_get(train(task, start, _STEPS)[0])
    if sound(first):
        return first
    held = train(task._replace(order_spread=0 * task.order_spread), start, _HELD_STEPS)[0]
    second = jax.device_get(train(task, _restarted(*jax.device_get(held[:4])), _STEPS)[0])
    return second if sound(second) else first


def _first_state(task: Task, data: Trajectories) -> State:
    kernel = np.zeros((task.priors.columns.max() + 1, len(data.low)))
    noise = np.full(len(data.low), _FIRST_NOISE)
    return _restarted(data.interpolated(task.edges), kernel, task.order_centre, noise)


def on_mesh(data: Trajectories, edges: np.ndarray, weights: list[np.ndarray]) -> dict[str, Any]:
    """The fields of a `Task` that depend on the mesh or the points' weights."""
    # With a typical weight of 1, the noise is in the units of the data.
    components = np.hstack([run.component for run in data.runs])
    typical = np.exp(np.bincount(components, np.log(np.hstack(weights))) / np.bincount(components))
    triangles = data.reduced(edges, weights) / typical[:, None, None]
    times = data.t0[:, None] + data.spans[:, None] * Mesh.from_edges(edges).nodes(NODES)
    return {
        "mesh": Mesh.from_edges(edges),
        "times": times,
        "rows": triangles[..., :-1],
        "values": triangles[..., -1],
    }


def _restarted(curves: Array, kernel: Array, order: Array, noise: Array) -> State:
    no_step = np.zeros(curves.size + len(order))
    return State(curves, kernel, order, noise, no_step, np.float64(1), np.float64(np.inf))


def _noise_weights(data: Trajectories, edges: np.ndarray, state: State) -> list[np.ndarray] | None:
    """Weights for noise that grows with |u|, if the misfit clearly shows such noise."""
    fitted = np.hstack(data.fitted(edges, state.curves))
    misfit = fitted - np.hstack([run.y for run in data.runs])
    components = np.hstack([run.component for run in data.runs])
    weights = np.ones(len(fitted))
    for component in np.flatnonzero(state.noise > 10 * LEAST_NOISE):
        chosen = components == component
        share = fitted[chosen] / np.abs(fitted[chosen]).max()
        deviations = np.hypot(_FLOORS[:, None], share)
        variance = np.mean((misfit[chosen] / deviations) ** 2, axis=1)
        cost = chosen.sum() * np.log(variance) / 2 + np.log(deviations).sum(axis=1)
        if cost.min() < cost[0] - _CLEAR_GAIN:
            weights[chosen] = 1 / deviations[cost.argmin()]
    ends = np.cumsum([len(run.y) for run in data.runs])[:-1]
    return np.split(weights, ends) if np.ptp(weights) else None
