"""`PINN` on a PDE: what it refuses, what it returns, and what it says when it fails."""

import math
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np

from fpinn._jax.arrays import is_traced
from fpinn.checks import require_float64
from fpinn.march.tolerance import Tolerance
from fpinn.pde.backward import require_forward
from fpinn.pde.definition import Definition
from fpinn.pde.domains import Domain
from fpinn.pde.pinn.course import DEFAULT_RTOL, Course
from fpinn.pde.pinn.solution import Network, NetworkSolution
from fpinn.pde.pinn.state import Ending, State
from fpinn.pde.spectral.method import Spectral
from fpinn.solvers.pinn.method import PINN
from fpinn.solvers.pinn.rounds import trained
from fpinn.solvers.trainable import named_weights
from fpinn.solvers.verdict import failure

_CLEAR_STEP = 1e-3  # of max |u|; training finds out about a smaller one
MAX_WEIGHTS = 200_000  # the estimate takes each one's slope at each point


def run(
    method: PINN, definition: Definition, domain: Domain, order: Any, rtol: float | None, atol: Any
) -> NetworkSolution:
    """A solution that meets the tolerance, or else `SolveError`. Users call `fpinn.solve`."""
    if is_traced(definition):
        raise TypeError(
            "PINN cannot run under jit, vmap or grad, nor in a fit. Use pde.Spectral() on an "
            "Interval or a rectangle."
        )
    require_float64("PINN")
    tolerance = Tolerance.checked(DEFAULT_RTOL if rtol is None else rtol, atol, definition.shape)
    course = Course(method, definition, domain, tolerance)
    posed = SimpleNamespace(system=definition.in_time)
    # Rounds are judged on the host, where NaN is an answer like any other.
    with jax.core.eval_context(), np.errstate(all="ignore"):
        if reason := _hopeless(course):
            raise failure(posed, None, reason)
        state = course.begin()
        if (count := state.weight_count) > MAX_WEIGHTS:
            raise ValueError(f"For a PDE, give at most {MAX_WEIGHTS:,} weights, not {count:,}.")
        state = trained(course, state, method.checkpoints)
    if state.ending != Ending.FINISHED and tolerance.rtol < math.inf:
        raise failure(posed, None, _reason(course, state))

    equations = course.equations(state.widenings)
    weights = named_weights(state.weights | {"trial": equations.trial})
    if equations.model.own is not None:
        weights["hidden"] = np.array(equations.model.own.hidden)
    trusted = state.ending not in (Ending.UNSTABLE, Ending.NOT_FINITE)
    trusted &= not course.features.pulse.any()
    return NetworkSolution(
        domain=domain,
        t_span=tuple(definition.in_time.t_span.tolist()),
        order=order,
        component_error=np.where(trusted, state.error, np.inf).reshape(definition.shape),
        method="PINN",
        kernel=type(definition.in_time.kernel).__name__,
        network=Network(equations.model.module, equations.trial.periodic, equations.trial.round),
        weights=weights,
        history=state.history,
    )


def _hopeless(course: Course) -> str | None:
    """Why no network can solve the problem, if its data show that."""
    if not np.isfinite(course.timeline.fine.weights).all():
        return "The kernel is not finite on this span. Check its function."
    survey, (rtol, atol, *_) = course.survey, course.tolerance
    t0, step = course.definition.in_time.t_span[0], survey.step_at_the_boundary
    require_forward(survey.probe.slopes.diffusivity, t0, t0)
    if (step > 2 * (np.maximum(rtol, _CLEAR_STEP) * survey.size + atol)).any():
        return (
            f"u0 differs from the boundary's value by {step.max():.2g}, and a network has no "
            "steps. Let that value start from u0, or give the surface a resistance with "
            "pde.Robin. pde.Spectral() takes steps, and a round problem can be posed for it in "
            "its radius."
        )
    if rtol < math.inf and (pulse := course.features.pulse).any():
        return (
            f"The data have a pulse at t = {course.features.t[pulse][0]:.6g} that is too short "
            "for a network to follow. Spread it over a tenth of the span or more. pde.Spectral() "
            "takes any pulse, and a round problem can be posed for it in its radius."
        )
    return None


def _reason(course: Course, state: State) -> str:
    t0, t1 = course.definition.in_time.t_span
    front, steps = t0 + (t1 - t0) * state.nodes.reach, len(state.history)
    instead = " pde.Spectral() may do better." * Spectral.covers(course.domain)
    if state.ending == Ending.NOT_FINITE:
        return (
            "The right-hand side or a boundary's value turns NaN or infinite. Look for a root or "
            "logarithm of a negative number, or a division by 0."
        )
    if state.ending == Ending.UNSTABLE:
        return (
            "The residual is small, but the equation is so unstable that it says too little of the "
            f"error. Shorten t_span.{instead}"
        )
    if course.runs_away(state):
        return (
            f"The solution blows up, or grows faster than the network can follow, by t = "
            f"{front:.3g}, where |u| has reached {state.size.max():.2g}. End t_span before that."
        )
    if state.ending == Ending.ROUGH:
        return (
            "The solution changes too suddenly or too often in time for one network. Smooth any "
            f"switch or pulse, shorten t_span, or loosen rtol.{instead}"
        )
    error = np.max(state.error / course.unit(state.size))
    found = f"an error of {error:.1g} x max |u|" if error < np.inf else f"t = {front:.3g}"
    remedy = (
        "Raise `steps`"
        if steps >= course.steps
        else "Smooth any step or kink in the data, or widen the network"
    )
    if (spikes := course.features.taken(course.features.width < np.inf)).x.size:
        remedy += (
            f", spread out what is narrow in the data near x = {spikes.x[0].round(6).squeeze()}"
        )
    return (
        f"Training got to {found} in {steps:,} steps. The network of {state.weight_count:,} "
        f"weights is too small for this tolerance, or the solution is not smooth. {remedy}, or "
        f"loosen rtol; rtol=math.inf returns the network whatever its error.{instead}"
    )
