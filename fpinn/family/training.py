"""`train_family`: rounds of training, until the family passes its check or cannot."""

import dataclasses
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from fpinn._jax.arrays import is_traced
from fpinn._jax.threads import serial_blas
from fpinn.checks import finite_array, real_array, require_float64, whole_number
from fpinn.equations.problem import Problem, require_plain, require_problem
from fpinn.errors import SolveError
from fpinn.family import trunk
from fpinn.family.family import Family
from fpinn.family.ranges import Ranges
from fpinn.family.residual import Residual
from fpinn.family.rounds import WIDTHS, State, Trainer
from fpinn.family.stages import WORST_SHARE, excess, next_stage, share_done
from fpinn.family.validation import Validation
from fpinn.io.checkpoints import Checkpoints
from fpinn.io.storage import PathLike
from fpinn.kernels import AtanganaBaleanu
from fpinn.progress import progress

MAX_COMPONENTS = 12
_FINEST, _LOOSEST = 1e-9, 0.1  # rtol
_LAST_SHARE = 0.8  # of rtol, for the worst error when training can go no further
_UNSEEN = 1.5  # times the error that the residual shows; more comes from the mesh
_FINER_MESH = 4  # by which its share of the tolerance is then cut


@serial_blas()
def train_family(
    problem: Problem,
    ranges: Mapping[str, Any],
    *,
    rtol: float = 1e-4,
    atol: float = 0.0,
    seed: int = 0,
    checkpoints: PathLike | None = None,
    max_seconds: float = 600.0,
) -> Family:
    """Train one network that solves `problem` for every parameter set in `ranges`.

    The network learns from the equation's residual alone, and widens until, for every curve and
    component, max |error| <= rtol * max |u| + atol. `sweep` then checks that on fresh sets.

    Args:
        problem: The equation, with up to 12 components. It gives the span and all fixed values.
        ranges: `(low, high)` for "order", "u0", keys of `params`, or "params" as two pytrees. The
            bounds of a vector are vectors, or numbers that hold for each entry. At most 12
            entries may vary.
        rtol: The relative tolerance, from 1e-9 to 0.1. The median error ends about ten times lower.
        atol: The absolute tolerance. A family that holds a curve which is 0 throughout needs one.
        seed: Sets the first weights and the parameter sets.
        checkpoints: A folder for the state after each round. The same call resumes from it.
        max_seconds: Give up after the round in which this time has passed.

    Raises:
        SolveError: The tolerance was not met, or some sets in the ranges have no solution.
    """
    _check_arguments(problem, rtol, atol, seed, max_seconds)
    deadline = time.monotonic() + max_seconds
    box = Ranges.checked(problem, ranges)

    def validation(*draw: int) -> Validation:
        return Validation(problem, box, rtol, atol, np.random.default_rng([seed, 0, *draw]))

    settings = {
        "ranges": [box.describe(box.low), box.low.tolist(), box.high.tolist()],
        "t_span": problem.t_span,
        "rtol": rtol,
        "atol": atol,
        "seed": seed,
        # These curves check nothing, but show at once if the family cannot exist.
        "the problem's fingerprint": validation().fingerprint,
    }
    trainer = Trainer(Residual(problem, box), box, rtol, atol)
    with Checkpoints(checkpoints, settings) as saved, progress("Training the family", 1) as report:
        initial = trainer.start(np.random.default_rng([seed, 1])), np.zeros((1, 2))
        done, (state, history) = saved.restore(initial)
        while True:
            rng = np.random.default_rng([seed, 2 + done])
            found = trainer.correct(state, rng)
            sets, errors = found.sets, found.errors
            late = time.monotonic() > deadline
            history = np.vstack([history[:done], [np.median(errors), errors.max()]])
            stage = state.stage
            if found.strength == state.strength:
                stage = next_stage(state, history, rtol)
            last_try = late or stage == len(WIDTHS)

            if state.strength == 1 and (excess(history[-1], rtol) <= 1 or last_try):
                family = Family(state.weights, box, problem.t_span, problem.u0, errors, history)
                # A failed check steers what follows, so no sets are used twice.
                fresh = validation(1 + done)
                measured = fresh.errors(family(fresh.t, **box.split(fresh.sets)))
                share = _LAST_SHARE if last_try else WORST_SHARE
                if max(measured.max(), errors.max()) <= share * rtol:
                    return dataclasses.replace(family, errors=measured)
                if measured.max() > _UNSEEN * errors.max():
                    state = state._replace(margin=state.margin / _FINER_MESH)
                    sets, errors = fresh.sets, measured
                    history[-1, 1] = errors.max()
                    stage = next_stage(state, history, rtol)
            if late or stage == len(WIDTHS):
                worst_set = box.describe(sets[errors.argmax()])
                raise SolveError(_failure(state, worst_set, history, late))

            report(share_done(state, history, rtol), f"worst error {errors.max():.1e}")
            widen = stage > state.stage
            state = trainer.widen(state, stage, rng) if widen else trainer.refit(state, found)
            done += 1
            saved.save(done, (state, history))


def _check_arguments(problem: Any, rtol: Any, atol: Any, seed: Any, max_seconds: Any) -> None:
    require_problem(problem)
    require_plain(problem, "train_family")
    if is_traced(problem.system):
        raise TypeError("train_family cannot be traced. Train first, then transform the family.")
    require_float64("Training a family")
    if isinstance(problem.kernel, AtanganaBaleanu):
        raise ValueError(
            f"A family's curves start at u0, but {problem.kernel} makes them jump. Use fpinn.sweep."
        )
    if (size := problem.system.size) > MAX_COMPONENTS:
        raise ValueError(
            f"The system has {size} components, and a family takes up to {MAX_COMPONENTS}. "
            "Use fpinn.sweep."
        )
    if finite_array(rtol, "rtol").ndim or not _FINEST <= rtol <= _LOOSEST:
        raise ValueError(
            f"rtol must be a number from {_FINEST:g} to {_LOOSEST}, not {rtol}. fpinn.sweep "
            "goes finer."
        )
    if finite_array(atol, "atol").ndim or atol < 0:
        raise ValueError(f"atol must be one number, 0 or above, not {atol}.")
    if real_array(max_seconds, "max_seconds").ndim or not max_seconds >= 0:
        raise ValueError(f"max_seconds must be one number, 0 or above, not {max_seconds}.")
    whole_number(seed, "seed", 0, 2**63)


def _failure(state: State, worst_set: str, history: np.ndarray, late: bool) -> str:
    reached = (
        f"Its worst relative error is {history[-1, 1]:.1e}, at {worst_set}."
        if state.strength == 1
        else f"It could not yet follow the curves near {worst_set}."
    )
    if late:
        remedy = "Raise max_seconds; with checkpoints=, the same call goes on from here."
    elif len(state.edges) > trunk.MAX_PANELS:
        remedy = "The curves are too fine in time: shorten t_span, or declare the problem's breaks."
    else:
        remedy = (
            "Narrow the ranges, shorten t_span, raise rtol, or give atol if curves come near 0."
        )
    return f"The family did not meet its tolerance. {reached} {remedy}"
