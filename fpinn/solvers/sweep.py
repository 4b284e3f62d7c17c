"""Many parameter sets at once, each to tolerance."""

import contextlib
import warnings
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fpinn._jax.arrays import empty_result, full_precision, is_traced
from fpinn._jax.chunks import map_in_chunks, scan_chunks
from fpinn._jax.compiled import bounded_jit
from fpinn._jax.threads import serial_blas
from fpinn.checks import finite_array, real_array, state_array
from fpinn.equations.laws import LimitedLaw
from fpinn.equations.parameters import as_rows, named_leaves, zipped_length
from fpinn.equations.problem import Problem
from fpinn.equations.system import Definition
from fpinn.errors import SolveError, Status, SweepWarning
from fpinn.march.fixed import march_to_tolerance
from fpinn.march.memory import modes_for
from fpinn.march.mesh import Mesh
from fpinn.march.tolerance import Tolerance
from fpinn.march.traced import Settings, run_traced
from fpinn.operators.memory import Modes
from fpinn.progress import progress
from fpinn.solution import Solution, check_times, within
from fpinn.solvers.collocation import Collocation
from fpinn.solvers.method import Method, checked_tolerance

Rows = dict[str, Any]  # for each number that differs between the sets, a row for each set

MAX_VALUES = 10**9
# Roughly geometric, since a growth curve's rise is about as wide as it is late.
_FIRST_EDGES = np.array([0, 1 / 256, 1 / 64, 1 / 24, 1 / 12, 1 / 6, 1 / 3, 0.6, 1])
_WORTH_A_BATCH = 32  # sets; fewer would not repay its compilation
_MOST_LENT_WINDOWS = 1000  # a longer mesh suits few other sets
_LITTLE_USE = 0.7  # the share of the sets that a lent mesh then leaves unsolved
_CHUNKS_AT_ONCE = 8  # in a traced sweep, below which a loop over them would save little memory
_MARCHES_IN_CHUNK = 16  # each sets aside memory for all the windows that it may need
_CHUNK_VALUES = 2**21  # which a CPU's cache holds


def sweep(
    problem: Problem,
    t: Any,
    *,
    method: Method | None = None,
    rtol: float | None = None,
    atol: Any = 0.0,
    **values: Any,
) -> jax.Array:
    """Solve a problem for `n` sets of values, and evaluate each solution at the times `t`.

    A set that cannot meet the tolerance is NaN, and one `SweepWarning` lists all such sets.

    Args:
        problem: The equation, with the values that are not varied.
        t: Times within the span.
        method: By default `Collocation()`, which also works under `jit` and `grad`, where it cannot
            warn. `Collocation(panels=...)` is far quicker there.
        rtol: As for `solve`.
        atol: As for `solve`.
        **values: `order`, `u0`, named parameters, or `params` as a whole pytree. They are zipped
            along axis 0, and scalars are broadcast. For a system, `u0` and `order` are `(n, d)`.

    Returns:
        An array of shape `(n, len(t)) + u0.shape`.
    """
    method = Collocation() if method is None else method
    tolerance = checked_tolerance(problem, method, rtol, atol)
    (problem, rows), t = _zipped(problem, values), real_array(t, "t")
    shape = (zipped_length(rows), *t.shape, *problem.u0.shape)
    t = t.reshape(-1)
    if np.prod(shape, dtype=float) > MAX_VALUES:
        raise ValueError(
            f"The result would have shape {shape}, and the limit is {MAX_VALUES:,} values. "
            "Sweep in parts, or at fewer times."
        )
    if not is_traced(t, problem.t_span):
        check_times(t, problem.t_span)

    with jax.default_matmul_precision(full_precision()):
        if is_traced(problem.system, rows, t):
            return _traced_sweep(problem, rows, t, method, tolerance).reshape(shape)
        with jax.core.eval_context(), serial_blas():
            curves = _Sweep(problem, rows, t, method, tolerance).run()
    failed = np.flatnonzero(np.isnan(curves).any(axis=(1, 2))).tolist()
    if failed:
        listed = ", ".join(map(str, failed[:10])) + (", ..." if len(failed) > 10 else "")
        message = (
            f"{len(failed)} of {len(curves)} sets did not meet the tolerance and are NaN: "
            f"{listed}. Give one of them to fpinn.solve to learn why."
        )
        warnings.warn(SweepWarning(message, failed), stacklevel=2)
    if isinstance(problem.rhs, LimitedLaw):
        problem.rhs.review(t, curves)
    return jax.device_put(curves.reshape(shape))


def _zipped(problem: Problem, values: dict[str, Any]) -> tuple[Problem, Rows]:
    """The problem with the values that all sets share, or else the first set's, and the rows."""
    own = problem.definition.numbers | named_leaves(problem.params)
    shared, rows = {}, {}
    for name, value in problem.numbers_in(values).items():
        if name not in own:
            raise TypeError(f"Cannot vary {name!r}. Choose from: {', '.join([*own, 'params'])}.")
        value = (state_array if np.iscomplexobj(own[name]) else finite_array)(value, name)
        shape = np.shape(own[name])
        if as_rows(name, value, [shape, problem.u0.shape] if name == "order" else [shape]) is None:
            shared[name] = value + np.zeros(shape, value.dtype)
        elif len(value):
            shared[name], rows[name] = value[0], value
        else:
            raise ValueError(f"{name} is empty. Give at least one value.")
    if "order" in rows and not is_traced(rows["order"]):  # refuse one that is out of range
        problem.replace(order=rows["order"].min(axis=0)).replace(order=rows["order"].max(axis=0))
    return problem.replace(**shared), rows


def _traced_sweep(
    problem: Problem, rows: Rows, t: Any, method: Method, tolerance: Tolerance
) -> jax.Array:
    batching = method.batching(problem)
    if batching is None:
        raise TypeError("Under jit, vmap or grad, a sweep needs method=fpinn.Collocation().")
    if batching.mesh is None:
        settings = batching.marching.settings(problem, tolerance)
        solve = partial(_march_sets, settings, problem.definition, t, tolerance.atol)
        chunk = _MARCHES_IN_CHUNK
    else:
        solve, chunk = _on_mesh(problem, t, batching.mesh, batching.marching.nodes, tolerance)
    sets = np.arange(zipped_length(rows)), rows
    if len(sets[0]) <= _CHUNKS_AT_ONCE * chunk:
        return solve(sets)
    # Recomputing each chunk in the backward pass bounds the memory of a gradient too.
    return scan_chunks(jax.checkpoint(solve), (sets,), chunk)


class _Sweep:
    """Sets share a mesh where that serves, and the rest get an adaptive solve each."""

    def __init__(
        self, problem: Problem, rows: Rows, t: np.ndarray, method: Method, tolerance: Tolerance
    ) -> None:
        self.problem, self.rows, self.t = problem, rows, t
        self.method, self.tolerance = method, tolerance
        self.pending = np.arange(zipped_length(rows))
        self.curves = empty_result((len(self.pending), len(t), problem.u0.size), problem.u0.dtype)
        self.curves.fill(np.nan)

    def run(self) -> np.ndarray:
        if batching := self.method.batching(self.problem):
            if batching.mesh is not None:
                self._share(batching.mesh, batching.marching.nodes)
                return self.curves
            shareable = np.isfinite(self.tolerance.rtol) and not self.problem.system.marches_alone
            shareable &= not self.problem.system.rhs.is_sparse  # the host takes one set at a time
            if len(self.pending) >= _WORTH_A_BATCH and shareable:
                self._share(
                    Mesh.repeating(self.problem.system.bounds, _FIRST_EDGES),
                    batching.marching.nodes,
                )
                self._share_pilots_meshes(batching.marching.nodes)
        with progress("Solving the remaining sets", len(self.pending)) as report:
            for done, index in enumerate(self.pending):
                self._solve(index)
                report(done + 1)
        return self.curves

    def _share_pilots_meshes(self, nodes: int) -> None:
        """Lend one set's adapted mesh to the others, until that has twice been of little use."""
        misses = 0
        while misses < 2 and len(self.pending) > _WORTH_A_BATCH:
            middle = len(self.pending) // 2
            pilot = self._solve(self.pending[middle])
            self.pending = np.delete(self.pending, middle)
            before = len(self.pending)
            if pilot is not None and pilot.windows <= _MOST_LENT_WINDOWS:
                self._share(_refined_mesh(pilot), nodes)
            misses += len(self.pending) > _LITTLE_USE * before

    def _share(self, mesh: Mesh, nodes: int) -> None:
        solve, chunk = _on_mesh(self.problem, self.t, mesh, nodes, self.tolerance)
        sets = self.pending, self._rows(self.pending)
        curves = map_in_chunks(solve, sets, chunk, "Sweeping", threads=True)
        self.curves[self.pending] = curves
        self.pending = self.pending[np.isnan(curves).any(axis=(1, 2))]

    def _solve(self, index: Any) -> Solution | None:
        with contextlib.suppress(SolveError):
            solution = self.method.run(self.problem.replace(**self._rows(index)), self.tolerance)
            self.curves[index] = np.asarray(solution(self.t)).reshape(self.curves.shape[1:])
            return solution
        return None

    def _rows(self, index: Any) -> Rows:
        return {name: rows[index] for name, rows in self.rows.items()}


def _refined_mesh(solution: Solution) -> Mesh:
    """A solution's windows, cut finer so that they serve its neighbours too."""
    mesh = Mesh.of(solution.pieces, solution.t_span[1]).split(np.arange(solution.windows))
    for _ in range(2):
        mesh = mesh.split(np.flatnonzero(mesh.start == 0))
    while mesh.size & (mesh.size - 1):  # to a power of two, so that few shapes are compiled
        mesh = mesh.split(mesh.width.argmax())
    return mesh


def _on_mesh(
    problem: Problem, t: Any, mesh: Mesh, nodes: int, tolerance: Tolerance
) -> tuple[Any, int]:
    """A function that solves rows of sets on `mesh`, and how many rows it should get at once."""
    size = problem.system.size
    values_per_set = size * nodes * (4 * size * nodes + len(t) + 4 * mesh.size)
    chunk = 1 << int(np.clip(np.log2(_CHUNK_VALUES / values_per_set), 0, 7))
    modes, (rtol, atol, *_) = modes_for(problem.system, nodes, mesh), tolerance
    return partial(_solve_sets, nodes, rtol, problem.definition, mesh, modes, t, atol), chunk


@partial(bounded_jit, static_argnames=("nodes", "rtol"), quick=True)
def _solve_sets(
    nodes: int,
    rtol: float,
    definition: Definition,
    mesh: Mesh,
    modes: Modes,
    t: jax.Array,
    atol: np.ndarray,
    sets: tuple[jax.Array, Rows],
) -> jax.Array:
    tolerance = Tolerance(rtol, atol)

    def solve(_: jax.Array, row: Rows) -> jax.Array:
        system = definition.system(row)
        record = march_to_tolerance(system, mesh, modes, nodes, tolerance).showing(system)
        return record.nan_unless(record.meets(tolerance)).pieces()(t)

    return jnp.where(within(t, definition.t_span)[:, None], jax.vmap(solve)(*sets), jnp.nan)


@partial(bounded_jit, static_argnames="settings")
def _march_sets(
    settings: Settings,
    definition: Definition,
    t: jax.Array,
    atol: np.ndarray,
    sets: tuple[jax.Array, Rows],
) -> jax.Array:
    def solve(_: jax.Array, row: Rows) -> jax.Array:
        system = definition.system(row)
        marched = run_traced(system, None, atol, settings)
        return (
            marched.record.showing(system).nan_unless(marched.status == Status.SOLVED).pieces()(t)
        )

    return jnp.where(within(t, definition.t_span)[:, None], jax.vmap(solve)(*sets), jnp.nan)
