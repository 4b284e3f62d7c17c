"""Marching over a given mesh, compiled and differentiable."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Float

from fpinn._jax.arrays import is_traced
from fpinn._jax.compiled import bounded_jit
from fpinn._jax.derivatives import Moving
from fpinn.equations.system import System
from fpinn.kernels.kernel import Rules
from fpinn.march.memory import Memory
from fpinn.march.mesh import Mesh
from fpinn.march.record import Record
from fpinn.march.sensitivity import derivative_error, on_a_fixed_clock
from fpinn.march.step import Accuracy, solve_window, take_step
from fpinn.march.tolerance import Tolerance
from fpinn.march.window import Equation, make_rules, pose
from fpinn.operators.memory import Modes
from fpinn.shapes import Array, AtNodes, Flag, PerComponent, PerWindow, Scalar

_DERIVATIVE_SLACK = 1e3  # times rtol, for the last terms, which overstate the error
_NEWTON_SLACK = 10  # times its tolerance, for an iteration that ran out of steps
Settle = Callable[[Equation, AtNodes, PerComponent], tuple[AtNodes, AtNodes]]


@partial(bounded_jit, static_argnames="nodes")
def march_on_mesh(
    system: System, mesh: Mesh, modes: Modes, nodes: int, newton_rtol: Scalar, rtol: Scalar = 0.0
) -> Record:
    """Collocation on the given windows. The error is infinite on one that cannot be trusted."""
    rules = make_rules(system, nodes, modes)

    def advance(state: tuple[Memory, PerComponent], row: tuple[Mesh, Scalar]) -> Any:
        (memory, peak), (window, index) = state, row
        step = take_step(
            system, rules, None, memory, window, index, Accuracy(peak, rtol, newton_rtol)
        )
        trusted, crossing = (step.growth <= 1) & step.audit.complete, step.audit.crossing
        if crossing is not None:
            trusted &= crossing.offset >= window.width
        record = Record.of(window, step, jnp.where(trusted, step.error.total, np.inf))
        return (step.memory, jnp.maximum(peak, step.size)), record._replace(u=step.solved.u)

    first = Memory.empty(system, modes, nodes), jnp.zeros(system.size)
    indices = np.arange(mesh.size, dtype=system.initial.dtype)
    record = jax.lax.scan(advance, first, (mesh, indices))[1]
    return record._replace(error=jnp.where(system.well_posed, record.error, np.inf))


class Unchecked(NamedTuple):
    """The solution on each window of a mesh, without an estimate of its error."""

    u: Float[Array, "windows components nodes"]
    power: PerWindow
    converged: Flag  # whether Newton's method did, on every window


def march_unchecked(
    system: System, mesh: Mesh, modes: Modes, nodes: int, newton_rtol: float
) -> Unchecked:
    """`march_on_mesh` for a caller that checks the result itself. It is traced in half the time."""
    rules = make_rules(system, nodes, modes)

    def advance(state: tuple[Memory, PerComponent], window: Mesh) -> Any:
        memory, peak = state
        solved = solve_window(system, rules, None, memory, window, Accuracy(peak, 0.0, newton_rtol))
        u, last_step = solved.iterate.u, solved.iterate.step_size
        peak = jnp.maximum(peak, system.rhs.moduli(jnp.abs(stop_gradient(u)).max(axis=1)))
        return (solved.after, peak), (u, solved.path.power, last_step)

    # JAX traces a loop again for each part of its state that turns out to have a derivative.
    empty, zero = Memory.empty(system, modes, nodes), 0 * (system.order + system.initial[0])
    empty = empty._replace(modes=empty.modes + zero[0], u_end=empty.u_end + zero, f_end=zero)
    u, power, last_steps = jax.lax.scan(advance, (empty, np.zeros(system.size)), mesh)[1]
    return Unchecked(u, power, (last_steps < _NEWTON_SLACK * newton_rtol).all())


def march_to_tolerance(
    system: System, mesh: Mesh, modes: Modes, nodes: int, tolerance: Tolerance
) -> Record:
    """`march_on_mesh`, whose derivatives are NaN if the mesh does not resolve them."""
    march = partial(
        march_on_mesh,
        modes=modes,
        nodes=nodes,
        newton_rtol=tolerance.newton_rtol,
        rtol=tolerance.noise,
    )
    if tolerance.rtol == np.inf or not is_traced(system):
        return march(system, mesh)

    @jax.custom_jvp
    def checked(problem: tuple[System, Mesh]) -> Record:
        return march(*problem)

    @partial(checked.defjvp, symbolic_zeros=True)
    def _(primals: Any, tangents: Any) -> tuple[Record, Record]:
        moving, (system, mesh) = Moving.of(*primals, *tangents), stop_gradient(*primals)
        record, change = jax.jvp(
            lambda values: march(*moving.at(values)), (moving.values,), (moving.tangents,)
        )
        nudged = on_a_fixed_clock(Moving.of(primals[0][0], tangents[0][0]).within(system))
        solved, along = jax.jvp(lambda step: march(nudged(step), mesh), (0.0,), (1.0,))
        scale = (jnp.abs(solved.u) + jnp.abs(along.u)).max(axis=(0, 2))
        error = derivative_error(along.u, along.u_start, system.rhs.moduli(scale))
        return record, change.nan_unless(error <= _DERIVATIVE_SLACK * tolerance.rtol)

    return checked((system, mesh))


def along_mesh(
    system: System, mesh: Mesh, modes: Modes, values: AtNodes, settle: Settle
) -> AtNodes:
    """March over the nodes of `Mesh.nodes` without solving, for methods that hold whole curves.

    Args:
        system: The equation.
        mesh: Its windows, on all of which the curves are polynomials in t.
        modes: See `modes_for`.
        values: Any values at all nodes, with shape (components, windows * nodes).
        settle: Gives u and f on a window, from its equation, its `values` and u at its start.

    Returns:
        u, shaped like `values`.
    """
    nodes = values.shape[1] // mesh.size
    rules = make_rules(system, nodes, modes, power=1.0)
    return along_windows(system, rules, Memory.empty(system, modes, nodes), mesh, values, settle)


def along_windows(
    system: System, rules: Rules, memory: Memory, mesh: Mesh, values: AtNodes, settle: Settle
) -> AtNodes:
    """`along_mesh` with any rules, on windows that follow those in `memory`.

    `settle` may return rows after those of u, which come back with them.
    """

    def advance(memory: Memory, row: tuple[Mesh, AtNodes]) -> tuple[Memory, AtNodes]:
        equation, stencil, memory = pose(system, rules, memory, row[0])
        u, f = settle(equation.at_nodes(), row[1], memory.u_end)
        return memory.after(stencil, u[: len(f)], f), u

    by_window = values.reshape(len(values), mesh.size, -1).swapaxes(0, 1)
    u = jax.lax.scan(advance, memory, (mesh, by_window))[1]
    return u.swapaxes(0, 1).reshape(-1, values.shape[1])


def integrate(system: System, mesh: Mesh, modes: Modes, f: AtNodes) -> AtNodes:
    """The free term plus the kernel's integral of `f`, at the nodes of `Mesh.nodes`."""
    return along_mesh(system, mesh, modes, f, lambda at, f, _: (at.known + at.integral(f), f))
