"""One window of any march: solved, checked, and added to the memory."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from fpinn._jax.forward import with_value
from fpinn.equations.rhs import Rhs
from fpinn.equations.system import System
from fpinn.kernels.kernel import Rules, Stencil
from fpinn.march.audit import Audit, Path, audit
from fpinn.march.estimate import SAFETY, Estimate, estimate, growth
from fpinn.march.jump import after_jump
from fpinn.march.memory import Memory
from fpinn.march.mesh import Mesh
from fpinn.march.newton import Iterate, TrialSpace, converge
from fpinn.march.window import Equation, inside, pose
from fpinn.operators.quadrature import at_start
from fpinn.shapes import AtNodes, PerComponent, Scalar, Vector

_LEAST_BAND_IN_ULPS = 1e4  # so that a thousandth of a band is still above rounding


class Accuracy(NamedTuple):
    """How closely a window is solved."""

    floor: PerComponent  # the least size of each component
    rtol: Scalar  # below it, a switch or a spike is noise
    newton_rtol: Scalar


class Solved(NamedTuple):
    """One window, solved but not checked."""

    equation: Equation  # with its switches held
    stencil: Stencil
    u_start: PerComponent
    f_start: PerComponent
    band: Vector
    iterate: Iterate
    path: Path
    before: Memory
    after: Memory


class Step(NamedTuple):
    """One window, solved and checked."""

    solved: Iterate
    u_start: PerComponent
    size: PerComponent  # max |u|
    error: Estimate
    growth: Scalar  # of perturbations, as a share of what the window can follow
    audit: Audit
    power: Scalar
    memory: Memory  # with the window in it


def solve_window(
    system: System,
    rules: Rules,
    space: TrialSpace | None,
    memory: Memory,
    window: Mesh,
    accuracy: Accuracy,
    known: tuple[PerComponent, AtNodes] | None = None,
    guess: AtNodes | None = None,
) -> Solved:
    """Solve a window. If it was solved before, u at its start and at its nodes is `known`."""
    equation, stencil, memory = pose(system, rules, memory, window)
    at_nodes, f_start, held, band = equation.at_nodes(), memory.f_end, memory.held, memory.held
    if known is None:
        u_start, f_start, held, band = _start(system, equation, stencil, memory, window, accuracy)
        level = at_nodes.known + at_nodes.weights.sum(axis=-1) * f_start[:, None]
        known = u_start, level if guess is None else guess
    equation, (u_start, guess) = equation._replace(rhs=equation.rhs.holding(held)), known
    floor = jnp.maximum(accuracy.floor, system.rhs.moduli(jnp.abs(u_start)))
    iterate = converge(equation.at_nodes(), space, u_start, guess, floor, accuracy.newton_rtol)
    if stencil.power_law.instant is not None:  # the jump was found without its derivative
        u_start = with_value(at_start(iterate.u), u_start)

    power = jnp.where(window.start == 0, rules.power, 1)
    path = Path(system._replace(rhs=equation.rhs), window, power, iterate.u, memory.past)
    after = memory.after(stencil, iterate.u, iterate.f)._replace(held=held)
    return Solved(equation, stencil, u_start, f_start, band, iterate, path, memory, after)


def take_step(
    system: System,
    rules: Rules,
    space: TrialSpace | None,
    memory: Memory,
    window: Mesh,
    index: Scalar,
    accuracy: Accuracy,
    guess: AtNodes | None = None,
) -> Step:
    """Solve and check the window with the given index."""
    solved = solve_window(system, rules, space, memory, window, accuracy, guess=guess)
    stencil, before, nodes = solved.stencil, solved.before, solved.iterate.u.shape[1]
    if before.held.size and system.kernel.stages == 1:  # only a PDE has more, and no late switch
        before = before.mistimed(rules.modes, stop_gradient(solved.f_start - before.f_end))
    inherited = stop_gradient(stencil.recall(before.error_modes)[..., :nodes])
    known_size = stop_gradient(stencil.magnitude(before.modes)[:, :nodes])
    equation, iterate, path = stop_gradient((solved.equation, solved.iterate, solved.path))
    kernel, band = stop_gradient((stencil.power_law, solved.band))
    u_start, size = stop_gradient(solved.u_start), system.rhs.moduli(jnp.abs(iterate.u).max(axis=1))
    error = estimate(equation, iterate, u_start, inherited, known_size, kernel.instant, index)
    e_folds = growth(kernel, iterate.linearisation.amplifying(kernel.gain))

    found = Audit(None, jnp.zeros_like(size), np.True_)
    if equation.rhs.watch.can_hide:
        allowed = accuracy.rtol * jnp.maximum(size, accuracy.floor) + error.local + error.rounding
        if band.size:  # the polynomial's own error must not look like a crossing
            t, inputs = (part[..., 0] for part in path(jnp.zeros(1)))
            errors = SAFETY * (error.local + error.rounding)
            band = jnp.maximum(
                band, _bands(equation.rhs, stop_gradient(solved.after.held), t, inputs, errors)
            )
        found = audit(path, iterate.f, kernel, band, error, allowed)
        error = error._replace(local=error.local + found.unseen, total=error.total + found.unseen)

    error_modes = stencil.absorb(before.error_modes, error.u_samples, error.f_samples)
    memory = solved.after._replace(error_modes=stop_gradient(error_modes))
    if memory.past is not None:
        memory = memory._replace(past=memory.past.with_errors(error.u_samples))
    share = e_folds / (path.power * nodes)
    return Step(
        solved.iterate, solved.u_start, size, error, share, found, solved.path.power, memory
    )


def _start(
    system: System,
    equation: Equation,
    stencil: Stencil,
    memory: Memory,
    window: Mesh,
    accuracy: Accuracy,
) -> tuple[PerComponent, PerComponent, Vector, Vector]:
    """u and f at the window's start, the decisions to hold on it, and the switches' bands."""
    singular, instant = window.start == 0, stencil.power_law.instant
    u, f, held = memory.u_end, memory.f_end, memory.held
    if system.impulses is not None:
        u += singular * system.impulses.at(window.origin)
    if not held.size and instant is None:
        return u, f, held, held

    rhs, t = stop_gradient((equation.rhs, inside(window, window.origin + window.start)))
    constant = jnp.broadcast_to(u[:, None], equation.at_nodes().known.shape)
    lagged = stop_gradient(equation.at_checks().inputs(constant, constant)[len(u) :, 0])

    def inputs(u: PerComponent) -> Vector:
        return jnp.append(stop_gradient(u), lagged)

    sizes = stop_gradient(jnp.maximum(jnp.abs(u), accuracy.floor))
    band = _bands(rhs, held, t, inputs(u), accuracy.rtol * sizes) if held.size else held
    rhs = rhs.holding(held, jnp.where(rhs.watch.of_state, band, -np.inf))
    if instant is not None:
        before, base, instant = stop_gradient((u, u - instant * f, instant))
        u += after_jump(rhs, t, lagged, instant, before, base, singular) - before
    f_now, reading = rhs.read(t, inputs(u))
    known = instant is not None or window.origin > system.t_span[0]  # f may be singular at t0
    f = jnp.where(singular & known & jnp.isfinite(f_now), f_now, f)
    return u, f, jnp.where(singular, reading.held, held), band


def _bands(rhs: Rhs, held: Vector, t: Scalar, inputs: Vector, errors: PerComponent) -> Vector:
    """By how much the errors of u and of t may move each switch's margin."""
    least = _LEAST_BAND_IN_ULPS * jnp.finfo(t.dtype).eps
    irregular = 1 + np.sin(np.arange(len(inputs))) / 2  # so that a difference does not cancel
    errors = jnp.maximum(jnp.resize(errors, inputs.shape), least * jnp.abs(inputs))
    rhs = rhs.holding(held, jnp.where(jnp.isnan(held), -np.inf, np.inf))
    change = jax.jvp(
        lambda *point: rhs.read(*point)[1].margins,
        (t, inputs),
        (least * jnp.abs(t), errors * irregular),
    )[1]
    return jnp.nan_to_num(jnp.abs(change), posinf=0) + jnp.finfo(t.dtype).tiny
