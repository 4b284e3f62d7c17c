"""A network's error, from its residual at points on which it was not trained.

The residual is turned into an error as in training, on more nodes. Where that error is too large
for the first order, the correction is repeated. The march's `estimate` adds what the nodes miss,
and its audit finds spikes and switches.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, PyTree
from numpy.polynomial import legendre

from fpinn._jax.compiled import quick_to_compile
from fpinn.march import estimate, segments
from fpinn.march.audit import CELLS
from fpinn.march.controller import too_short
from fpinn.march.memory import Memory
from fpinn.march.record import Record
from fpinn.march.segments import Move, Switching
from fpinn.march.step import Accuracy, take_step
from fpinn.march.window import make_rules
from fpinn.operators.memory import Modes
from fpinn.operators.quadrature import interpolation, legendre_series, nodes_and_checks
from fpinn.shapes import Array, AtNodes, ByWindow, Count, PerComponent, PerWindow
from fpinn.solvers.pinn import training
from fpinn.solvers.pinn.network import Model, outputs
from fpinn.solvers.pinn.training import Task
from fpinn.solvers.trial import elapsed_at

NODES = 24
_MOST_GROWTH = 0.5  # as a share of what these nodes can follow, as training has fewer
_NEWTON_RTOL = 1e-6  # the square of a correction this small is below any tolerance in reach
_AUDITED = 0.1  # of rtol, below which a spike or a switch's margin is noise
_PEAK_BETWEEN = 1.1  # the margin for a peak of the error between two points

_POINTS = nodes_and_checks(NODES)
_BETWEEN = interpolation(_POINTS[:NODES], _POINTS[NODES:]).T
_HIGH_DEGREES = legendre.legvander(2 * _POINTS - 1, NODES - 1).T[training.NODES :]


class Check(NamedTuple):
    """What the residual shows on each window."""

    series: Float[Array, "windows components terms"]  # of the network
    u_start: ByWindow
    size: ByWindow  # max |u|
    change: ByWindow  # max |u - u_start| of the stretch
    misfit: ByWindow  # how far the network is from the corrected curve
    uncertainty: ByWindow  # how far that is from the solution
    unresolved: ByWindow  # what the training's nodes cannot follow, beyond rounding
    held: Float[Array, "windows switches"]  # their decisions
    too_long: Bool[Array, " windows"]  # to follow a growing mode, or to be audited
    sound: Bool[Array, " windows"]  # finite, and Newton's correction has converged
    too_short: Bool[Array, " windows"]
    moves: Move  # what the switches make of each window
    switch: PerWindow  # how far into it lies one that u moves and that it does not end on
    memory: Memory  # after the last window


def check(
    model: Model, task: Task, modes: Modes, weights: PyTree, earlier: int, aims: int
) -> Check:
    """Check a network on its task's mesh, which follows `earlier` windows.

    `aims` counts how often the mesh has been aimed at a switch. After many, a near miss will do.
    """
    frame, count = task.frame, int(task.points) // training.NODES
    inputs = frame.inputs(elapsed_at(task.mesh, frame.power, _POINTS))
    u = frame.values(inputs, np.asarray(outputs(model, weights, inputs)))
    u = u.reshape(task.mesh.size, len(_POINTS), -1).swapaxes(1, 2)
    marched = quick_to_compile(_march)(task, modes, u[..., :NODES], earlier, aims)
    rows, memory = jax.tree.map(np.asarray, marched)
    record, local, rounding, step_size, long, short, moves, offset = jax.tree.map(
        lambda r: r[:count], rows
    )

    # A solution holds the polynomial through the nodes, so its gap from the network counts too.
    nodal, between = u[:count, :, :NODES], u[:count, :, NODES:]
    gap, error = between - nodal @ _BETWEEN, nodal - record.u
    misfit = np.maximum(_largest(error), _largest(error @ _BETWEEN)) + _largest(gap)
    tail = _largest(legendre_series(record.u)[..., training.NODES :] @ _HIGH_DEGREES)
    return Check(
        series=legendre_series(nodal),
        u_start=record.u_start,
        size=np.maximum(_largest(record.u), np.abs(record.u_start)),
        change=_largest(record.u - frame.u_start[:, None]),
        misfit=_PEAK_BETWEEN * misfit,
        uncertainty=record.error,
        unresolved=np.maximum(tail + estimate.SAFETY * local - NODES * rounding, 0),
        held=record.held,
        too_long=long,
        sound=(step_size <= _NEWTON_RTOL) & np.isfinite(record.error).all(axis=1),
        too_short=short,
        moves=moves,
        switch=offset,
        memory=memory,
    )


def _largest(values: AtNodes) -> ByWindow:
    return np.abs(values).max(axis=-1)


def _march(task: Task, modes: Modes, curves: AtNodes, earlier: Count, aims: Count) -> PyTree:
    system, mesh, count = task.system, task.mesh, task.points // training.NODES
    rules = make_rules(system, NODES, modes)
    rtol = _AUDITED * jnp.clip(task.rtol, 1e-10, 1e-5)
    longest = jnp.ptp(system.t_span) / CELLS if system.rhs.watch.opaque else np.inf

    def advance(state: tuple[Memory, PerComponent], row: PyTree) -> PyTree:
        (memory, floor), (window, curve, index) = state, row
        accuracy = Accuracy(floor, rtol, _NEWTON_RTOL)
        step = take_step(system, rules, None, memory, window, index, accuracy, curve)
        move = segments.move_on(
            system, Switching(0, 0, 0, False), window, step, np.True_, np.inf, aims
        )
        after = step.memory._replace(held=move.held)
        offset = jnp.array(np.inf)
        if (crossing := step.audit.crossing) is not None:
            after = after._replace(lateness=jnp.where(move.switched, crossing.lateness, 0))
            offset = jnp.where(crossing.of_state & ~move.switched, crossing.offset, np.inf)

        error, record = step.error, Record.of(window, step, step.error.total)
        long = (step.growth > _MOST_GROWTH) | ~step.audit.complete | (window.width > longest)
        found = error.local, error.rounding, step.solved.step_size, long, too_short(window, system)
        return (step.memory, jnp.maximum(floor, step.size)), ((record, *found, move, offset), after)

    indices = earlier + np.arange(mesh.size, dtype=float)
    _, (rows, memories) = jax.lax.scan(advance, (task.memory, task.floor), (mesh, curves, indices))
    return rows, jax.tree.map(lambda rows: rows[count - 1], memories)
