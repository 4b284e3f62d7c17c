"""Tangents of an equation's orbit, which ride along with the march: D v = df/du v.

They use the kernel and the Jacobian of each window that the orbit was solved on, and they have that
window cut if it does not resolve them.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from fpinn._jax.arrays import array_module
from fpinn.dynamics.volumes import Basis, PerTangent, irregular, is_whole
from fpinn.equations.system import System
from fpinn.kernels import Caputo, CaputoFabrizio, Tempered
from fpinn.kernels.caputo import taylor
from fpinn.kernels.kernel import Rules, Stencil
from fpinn.march.audit import Path, about_to_switch
from fpinn.march.memory import Memory
from fpinn.march.mesh import Mesh
from fpinn.march.past import Past
from fpinn.march.step import Step
from fpinn.march.window import Equation, pose
from fpinn.operators.memory import SLOW
from fpinn.operators.quadrature import legendre_series, radau_nodes
from fpinn.shapes import (
    Array,
    AtNodes,
    Count,
    Flag,
    PerComponent,
    PerMode,
    PerPoint,
    Scalar,
    Vector,
)

Derivatives = Float[Array, "tangents derivatives components"]

_SHORTEST = 1e-11  # of the span: after a jump of f, a tangent is singular and cannot be resolved
_NOISE_IN_ULPS = 100
_LEAST_JUMP = 1e-5  # of max |f|; at a mere kink, f differs by the error in the switch's time


class Pasts(NamedTuple):
    """All that each tangent carries from one window to the next."""

    free: Derivatives  # of the free term, at the next window's start
    modes: PerMode
    recent: Float[Array, "tangents windows components nodes"] | None  # for a delayed equation
    waves: Float[Array, "tangents components waves"] | None  # which stand in for its history
    lateness: Float[Array, "tangents switches"]  # by which it delays each switch, if one is due


class Switches(NamedTuple):
    """Where the last window ended."""

    held: Vector
    due: Bool[Array, " switches"]  # those that the state has just reached
    t: Scalar
    inputs: Vector
    largest_f: PerComponent


class Tangents(NamedTuple):
    """A rider of the march."""

    pasts: Pasts
    switches: Switches
    log: Float[Array, "windows tangents"]  # a ring, with the log stretches on each window
    count: Count

    @classmethod
    def at_start(cls, system: System, memory: Memory, count: int, windows: int) -> Self:
        """So many tangents, with a log of the last `windows`."""
        free = irregular(count, *system.initial.shape) * initial_values(system)
        recent = waves = None
        if memory.past is not None:
            recent = jnp.zeros((count, *memory.past.u.shape))
            waves = irregular(count, system.size, count)
        modes, lateness = (jnp.zeros((count, *like.shape)) for like in (memory.modes, memory.held))
        inputs, zeros = jnp.zeros(system.size * (1 + system.lags.size)), jnp.zeros(system.size)
        switches = Switches(memory.held, np.zeros(memory.held.shape, bool), zeros[0], inputs, zeros)
        pasts = Pasts(free, modes, recent, waves, lateness)
        return cls(pasts, switches, jnp.zeros((windows, count)), np.int32(0))

    def after(
        self, system: System, rules: Rules, memory: Memory, window: Mesh, step: Step
    ) -> tuple[Self, Scalar]:
        """The tangents after a solved window, and their relative error on it."""
        pasts, nodes = self.pasts, step.solved.u.shape[1]
        # They take the place of the memory's samples of the error, which obey the same equation.
        past = memory.past and memory.past._replace(errors=jnp.asarray(pasts.recent).swapaxes(0, 1))
        memory = memory._replace(error_modes=pasts.modes, past=past)
        equation, stencil, memory = pose(system, rules, memory, window)
        equation = equation._replace(rhs=equation.rhs.holding(step.memory.held)).at_nodes()
        modes = memory.error_modes + self._kicks(system, equation, step) / memory.horizon

        fractions = radau_nodes(nodes) ** (1 / step.power)
        free, free_after = _free_terms(system, window, window.width * fractions, pasts.free)
        source = _from_before(system, equation, step, pasts)
        known = free + stencil.recall(modes)[..., :nodes] + equation.integral(source)
        v = step.solved.linearisation.solve(known)
        memory_terms = replace(stencil, free=0.0).magnitude(modes)[..., :nodes]
        terms = (jnp.abs(free) + memory_terms + jnp.abs(v)).max(axis=1)
        modes = stencil.absorb(modes, v - free, step.solved.linearisation.slope(v) + source)

        pasts = pasts._replace(free=free_after, modes=modes)
        pasts, slopes = _forgetting(system, rules, stencil, memory.horizon, pasts)
        seen = [v[..., -1], slopes]
        if (past := memory.past) is not None:
            recent = jnp.swapaxes(past.errors, 0, 1).at[:, past.place].set(v)
            waves = pasts.waves * _reads_history(equation)
            pasts = pasts._replace(recent=recent, waves=waves)
            seen += [recent * _over_the_last_lag(system, past, window)[:, None], waves]
        switches = self.switches
        if system.rhs.watch.of_state.any():
            switches, lateness = self._reached(system, equation, window, step, v)
            pasts = pasts._replace(lateness=lateness)

        basis = Basis.of(jnp.hstack([part.reshape(len(v), -1) for part in seen]), terms[:, -1])
        log = self.log.at[self.count % len(self.log)].set(basis.log_stretch)
        error = _unresolved(basis, v, terms.max(axis=1))
        error = jnp.where(window.width > _SHORTEST * jnp.ptp(system.t_span), error, 0)
        return type(self)(basis.applied(pasts), switches, log, self.count + 1), error

    def _kicks(self, system: System, equation: Equation, step: Step) -> Array:
        """What a jump of f adds to each mode, since a tangent makes it come sooner or later."""
        before, of_state = self.switches, system.rhs.watch.of_state
        if not of_state.any():
            return 0.0
        switched = before.due & (before.held != step.memory.held)
        old, new = (
            equation.rhs.holding(held)(before.t, before.inputs)
            for held in (jnp.where(switched, before.held, step.memory.held), step.memory.held)
        )
        jumps = switched.any() & (jnp.abs(new - old) > _LEAST_JUMP * before.largest_f)
        kicks = self.pasts.lateness[:, switched.argmax(), None] * (old - new)
        if not follows_jumps(system):
            kicks *= np.nan
        return jnp.where(jumps, kicks, 0)[..., None]

    def _reached(
        self, system: System, equation: Equation, window: Mesh, step: Step, v: AtNodes
    ) -> tuple[Switches, Array]:
        """The switches at the window's end, and by how much each tangent delays them."""
        u, rhs, t = step.solved.u, equation.rhs, equation.t[-1]
        path = Path(system._replace(rhs=rhs), window, step.power, u, step.memory.past)
        margins, slopes = jax.jvp(
            lambda at: path.read(at[None])[1].margins[:, 0], (window.width,), (jnp.ones(()),)
        )
        inputs = equation.inputs(u, u)[:, -1]
        moved = v[..., -1]
        if (lagged := equation.lagged) is not None:
            earlier = jax.vmap(lambda own, v: lagged._replace(earlier=own)(v))
            moved = jnp.hstack([moved, earlier(lagged.earlier_errors, v)[..., -1]])
        change = jax.linearize(lambda inputs: rhs.read(t, inputs)[1].margins, inputs)[1]
        due = rhs.watch.of_state & about_to_switch(margins, slopes, system)
        largest_f = jnp.maximum(self.switches.largest_f, jnp.abs(step.solved.f).max(axis=1))
        lateness = jnp.where(due, -jax.vmap(change)(moved) / slopes, 0)
        return Switches(step.memory.held, due, t, inputs, largest_f), lateness


def initial_values(system: System) -> Bool[Array, "derivatives components"]:
    """Which entries of `system.initial` a user chooses."""
    if (chain := system.rhs.chain) is not None:
        is_derivative = is_whole(chain.levels[:-1]) & (chain.levels[:-1] < chain.levels[-1])
        return is_derivative.repeat(system.rhs.width)[None]
    xp = array_module(system.order)
    needed = xp.where(is_whole(system.order), system.order.round(), system.order)
    return np.arange(len(system.initial))[:, None] < needed


def has_memory(system: System) -> Bool[Array, " components"]:
    """Whether each component's future depends on more than its present derivatives."""
    if isinstance(system.kernel, CaputoFabrizio):
        return np.zeros(system.size, bool)
    return ~is_whole(system.order) | (system.kernel.highest_order is None)


def follows_jumps(system: System) -> bool:
    """Whether a short pulse of f is a step in the kernel's modes, and no more."""
    return isinstance(system.kernel, Caputo | Tempered)


def _free_terms(
    system: System, window: Mesh, lags: PerPoint, derivatives: Derivatives
) -> tuple[AtNodes, Derivatives]:
    """The free terms at the nodes, and their derivatives at the last one."""
    kernel, before = system.kernel, window.origin - system.t_span[0] + window.start
    rise, left = lags, kernel.left_of_a_step(lags)
    if len(system.initial) > 1:
        rise = kernel.elapsed(system.t_span, before + lags) - kernel.elapsed(system.t_span, before)
    each = [
        left * jax.vmap(taylor, (0, None))(derivatives[:, first:], rise)
        for first in range(len(system.initial))
    ]
    return each[0], jnp.stack(each, axis=1)[..., -1]


def _from_before(system: System, equation: Equation, step: Step, pasts: Pasts) -> AtNodes:
    """What the tangents' values on earlier windows, and before t0, add to df/du v."""
    u, count = step.solved.u, len(pasts.free)
    if equation.lagged is None:
        return jnp.zeros((count, *u.shape))
    inputs, lagged = equation.inputs(u, u), equation.lagged.earlier_errors
    change = jax.linearize(lambda at: equation.rhs.along(equation.t, at, step.u_start), inputs)[1]
    moved = jnp.pad(lagged.reshape(count, -1, u.shape[1]), ((0, 0), (len(u), 0), (0, 0)))
    longest = jnp.where(system.lags.any(), system.lags.max(), 1)
    phase = np.pi * (equation.t - system.t_span[0]) / longest
    waves = jnp.cos(np.arange(count)[:, None] * phase) * _reads_history(equation)
    return jnp.nan_to_num(jax.vmap(change)(moved)) + pasts.waves @ waves


def _reads_history(equation: Equation) -> Flag:
    return equation.rhs.delays is not None and equation.rhs.delays.in_history.any()


def _forgetting(
    system: System, rules: Rules, stencil: Stencil, horizon: Scalar, pasts: Pasts
) -> tuple[Pasts, Derivatives]:
    """The pasts with the modes of whole orders put into the free term, and v', v'', ...

    A tangent that decays exponentially would otherwise be the difference of two constants.
    """
    if system.kernel.highest_order is None:
        return pasts, pasts.free[:, :0]
    remembers, given = has_memory(system)[:, None], len(system.initial)
    weights = stencil.mode_weights * (remembers | (np.arange(rules.modes.count) < SLOW))
    powers = (-rules.modes.rates / horizon) ** np.arange(given)[:, None]
    derivatives = pasts.free + jnp.einsum("kcm,dm->kdc", weights * pasts.modes, powers)
    if given > 1:
        derivatives *= initial_values(system)
    free = jnp.where(remembers.T, pasts.free, derivatives)
    return pasts._replace(free=free, modes=pasts.modes * remembers), derivatives[:, 1:]


def _over_the_last_lag(system: System, past: Past, window: Mesh) -> Float[Array, "windows nodes"]:
    """Weights that make the values at the nodes into about their root mean square over that lag."""
    fractions = radau_nodes(past.u.shape[-1]) ** (1 / past.power[:, None])
    t = (past.origin + past.start)[:, None] + past.width[:, None] * fractions
    age, lag = window.origin + window.start + window.width - t, system.lags.max()
    shares = past.width[:, None] * jnp.diff(fractions, prepend=0)
    return jnp.where((age < lag) & (t < np.inf), jnp.sqrt(jnp.minimum(shares / lag, 1)), 0)


def _unresolved(basis: Basis, v: AtNodes, terms: PerTangent) -> Scalar:
    """The largest last terms of any orthonormal tangent's series, relative to its size."""
    units, noise = basis.applied(v), jnp.abs(basis.combinations) @ terms
    tail = jnp.abs(legendre_series(units)[..., -2:]).sum(axis=-1).max(axis=1)
    tail -= _NOISE_IN_ULPS * jnp.finfo(v.dtype).eps * noise
    error = jnp.where(tail > 0, tail / jnp.abs(units).max(axis=(1, 2)), 0)
    just_collapsed = (basis.log_stretch == -np.inf) & (terms > 0)
    return jnp.where(just_collapsed, np.inf, error).max()
