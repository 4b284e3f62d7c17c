"""The equilibrium of an equation or a map near a given state, and the linearisation there."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from fpinn._jax.compiled import quick_to_compile
from fpinn._jax.lapack import one_by_one
from fpinn._jax.parallel import row_by_row
from fpinn.dynamics.sets import (
    Row,
    Rows,
    Sets,
    compiled_form,
    own_numbers,
    recurrence_at,
    rows_per_chunk,
)
from fpinn.equations.system import Definition, System
from fpinn.kernels import Laplace, Tempered
from fpinn.maps.iteration import Window
from fpinn.maps.map import Recurrence
from fpinn.shapes import Array, Count, Flag, PerComponent, Scalar, Vector

Jacobians = Float[Array, "taps components components"]  # in u, and in its value at each lag

_NEAR = " near"  # the key of the first guess in a row, which no parameter can have
_ENTRIES_IN_CHUNK = 2**14  # of the Jacobians
_MOST_STEPS = 200  # at a multiple root, Newton's method only gains a fixed share in each
_STRIDES = 0.5 ** np.arange(24)  # shares of Newton's step, of which the longest that helps is taken
_SETTLED, _CLOSE = 1e-14, 1e-7  # relative steps: to stop at, and to accept if rounding stalls it
_RESIDUAL = 1e-9  # of the terms that cancel in it
_NUDGE = 2e-8  # relative: about the error of a double root
_BESIDE = np.array([1, -1, 1 / 16, -1 / 16])  # nudges: far on both sides, then close
_KINK = 1e-6  # the least relative jump of the Jacobian that counts
_TIMES = (np.arange(1, 258) * (5**0.5 - 1) / 2) % 1  # shares of the span that fit no period
_SLOWEST = np.array([1e-100, 1e-200], complex)  # frequencies at which a transform has its limit


class Equilibrium(NamedTuple):
    u: PerComponent
    order: PerComponent
    jacobians: Jacobians
    nudged: Float[Array, "3 components components"]  # the residual's Jacobian at u, and beside it
    found: Flag
    forced: Flag  # the right-hand side or its Jacobian changes with time there
    smooth: Flag

    def row(self, index: int) -> Self:
        """One of a batch."""
        return type(self)(*(field[index] for field in self))


class _Balance(NamedTuple):
    """At rest, rate(t, u) = leak (u - anchor). The leak is 0 unless the kernel is integrable."""

    rate: Callable[[Scalar, Window], PerComponent]
    taps: int
    leak: PerComponent
    anchor: PerComponent
    times: Vector

    @classmethod
    def of_map(cls, recurrence: Recurrence) -> Self:
        taps, leak = 1 + len(recurrence.delays), 1.0 * (recurrence.order == 0)
        return cls(
            lambda _, window: recurrence.step(window), taps, leak, recurrence.u0, jnp.zeros(1)
        )

    @classmethod
    def of_equation(cls, system: System) -> Self:
        rhs, kernel, (first, last) = system.rhs, system.kernel, system.t_span
        if rhs.delays is not None:
            late = rhs.delays._replace(in_history=np.zeros(system.lags.size, bool))
            rhs = replace(rhs, delays=late)
        leak = anchor = jnp.zeros(())
        if isinstance(kernel, Tempered):
            leak = kernel.tempering**system.order
        elif isinstance(kernel, Laplace):
            slow, slower = kernel.transform(_SLOWEST[:]).real
            leak = jnp.where(jnp.isclose(slow / slower, 1), 1 / slower, 0)
            anchor = system.initial[0]
        idle = 0.0
        # A traced chain is padded with links, which must not look neutral.
        if rhs.chain is not None:
            idle = (rhs.chain.levels[:-1] == rhs.chain.levels[-1]).repeat(rhs.width)

        def rate(t: Scalar, window: Window) -> PerComponent:
            return rhs(t, window.ravel()) - idle * window[0]

        times = first + (last - first) * _TIMES[: None if rhs.function.program.reads_time else 1]
        return cls(rate, 1 + system.lags.size, leak, anchor, times)

    def residual(self, u: PerComponent, t: Scalar) -> PerComponent:
        return self.rate(t, jnp.tile(u, (self.taps, 1))) - self.leak * (u - self.anchor)

    def jacobians(self, u: PerComponent, t: Scalar) -> Jacobians:
        return jax.jacfwd(self.rate, 1)(t, jnp.tile(u, (self.taps, 1))).swapaxes(0, 1)

    def slope(self, jacobians: Jacobians) -> Array:
        """The Jacobian of the residual."""
        return jacobians.sum(axis=0) - self.leak * jnp.eye(jacobians.shape[1])


def equilibria_near(sets: Sets, guesses: Float[np.ndarray, "sets components"]) -> Equilibrium:
    """One for each set. A guess may leave out the hidden components of a multi-term equation."""
    own = guesses[:, : np.size(sets.subject.u0) * (1 + np.iscomplexobj(sets.subject.u0))]
    search = partial(quick_to_compile(_equilibria), compiled_form(sets.subject))
    chunk = rows_per_chunk(_ENTRIES_IN_CHUNK / own.shape[1] ** 2)
    return sets._replace(rows=sets.rows | {_NEAR: own}).mapped(search, chunk, "Finding equilibria")


def _equilibria(subject: Definition | Recurrence, rows: Rows) -> Equilibrium:
    return row_by_row(_equilibrium, subject, rows)


def _equilibrium(subject: Definition | Recurrence, row: Row) -> Equilibrium:
    near = row[_NEAR]
    if isinstance(subject, Recurrence):
        recurrence = recurrence_at(subject, row)
        balance, order = _Balance.of_map(recurrence), recurrence.order
    else:
        system = subject.system(own_numbers(row))
        balance, order = _Balance.of_equation(system), system.order
        near = jnp.pad(near, (0, system.size - len(near)))
    t = balance.times[0]
    u, step = _newton(balance, near, t)
    scale, jacobians = _scale(u, near), balance.jacobians(u, t)
    allowed = _RESIDUAL * jnp.nan_to_num(
        jnp.abs(jacobians).sum(axis=0) @ scale + balance.leak * scale
    )
    allowed += _SETTLED * jnp.abs(balance.residual(near, t))
    residual = balance.residual(u, t)

    def differs(other: Scalar) -> Flag:
        moved = jnp.abs(balance.residual(u, other) - residual) > allowed
        turned = jnp.abs(balance.jacobians(u, other) - jacobians) > _RESIDUAL * jnp.abs(jacobians)
        return moved.any() | turned.any()

    nudge = scale * (_NUDGE + 10 * step) * (1 + np.sin(np.arange(len(u))) / 2)
    beside = jax.vmap(lambda share: balance.jacobians(u + share * nudge, t))(_BESIDE[:])
    beside = jnp.where(jnp.isnan(beside), jacobians, beside)  # beyond the edge of its domain
    return Equilibrium(
        u,
        order,
        jacobians,
        jax.vmap(balance.slope)(jnp.stack([jacobians, beside[0], beside[1]])),
        found=(step <= _CLOSE) & (jnp.abs(residual) <= allowed).all(),
        forced=jax.lax.map(differs, balance.times).any(),
        smooth=_is_smooth(jacobians * scale, beside * scale),
    )


def _is_smooth(jacobians: Jacobians, beside: Array) -> Flag:
    """A smooth Jacobian changes in proportion to the distance, and at a kink it does not."""
    far, close = jnp.abs(beside[0::2] - beside[1::2])
    jumps = (close > far / 2) & (close > _KINK * jnp.abs(jacobians).max(axis=(0, 2))[:, None])
    return jnp.isfinite(jacobians).all() & jnp.isfinite(beside).all() & ~jumps.any()


def _newton(balance: _Balance, near: PerComponent, t: Scalar) -> tuple[PerComponent, Scalar]:
    """A zero of the residual and the last relative step, with each step cut until it helps."""

    def improve(state: tuple[PerComponent, Scalar, Count]) -> tuple[PerComponent, Scalar, Count]:
        u, _, count = state
        scale = _scale(u, near)
        slope = jnp.nan_to_num(balance.slope(balance.jacobians(u, t)) * scale, posinf=0, neginf=0)
        sizes = jnp.abs(slope).max(axis=1)
        sizes = jnp.where(sizes > 0, sizes, 1)
        # A conserved quantity makes the Jacobian singular, and gives a line of equilibria.
        inverse = one_by_one(lambda matrix: jnp.linalg.pinv(matrix))(slope / sizes[:, None]) / sizes

        def correction(u: PerComponent) -> PerComponent:
            return inverse @ balance.residual(u, t)

        step = correction(u)
        trials = u - _STRIDES[:, None] * step * scale
        helps = jnp.linalg.norm(jax.vmap(correction)(trials), axis=1) < jnp.linalg.norm(step)
        u = jnp.where(helps.any(), trials[helps.argmax()], u)
        return u, jnp.abs(step).max(), jnp.where(helps.any(), count + 1, _MOST_STEPS)

    return jax.lax.while_loop(
        lambda state: (state[1] > _SETTLED) & (state[2] < _MOST_STEPS), improve, (near, np.inf, 0)
    )[:2]


def _scale(u: PerComponent, near: PerComponent) -> PerComponent:
    """A size for each component. One whose guess is 0 borrows that of the largest."""
    size = jnp.maximum(jnp.abs(u), jnp.abs(near))
    return jnp.where(near != 0, size, jnp.where(near.any(), size.max(), jnp.maximum(size.max(), 1)))
