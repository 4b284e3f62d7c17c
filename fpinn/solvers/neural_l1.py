"""The method of "Fractional Artificial Neural Networks for Growth Models"."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import numpy as np
import optax

from fpinn._jax.arrays import is_traced
from fpinn.checks import finite_array, whole_number
from fpinn.equations.problem import Problem
from fpinn.errors import SolveError
from fpinn.io.checkpoints import Checkpoints
from fpinn.io.storage import PathLike
from fpinn.march.tolerance import Tolerance
from fpinn.piecewise import Piecewise
from fpinn.progress import progress
from fpinn.solution import Solution
from fpinn.solvers import l1_training
from fpinn.solvers.collocation import Collocation
from fpinn.solvers.l1_loss import require_l1_orders
from fpinn.solvers.l1_training import MAX_GRADING, Mesh, Recipe, State
from fpinn.solvers.method import Method
from fpinn.solvers.trainable import (
    check_training,
    checked_widths,
    named_weights,
    problem_digest,
    run_identity,
)
from fpinn.solvers.verdict import failure

_CHUNK = 1000  # steps between two checkpoints, and between two reports of progress
_BEFORE_THE_END = 0.05  # of the span that has a solution, where a network stops short of a blow-up
_WINDOWS, _SHRINKING = 64, 0.25  # of the stored curve: the even ones, and the ratio of the graded
_REFERENCE_SHARE, _LOOSEST_REFERENCE = 0.01, 1e-4  # its tolerance, as a share of rtol and at most
_SAMPLES, _PEAK_BETWEEN = 33, 1.05  # of the error on each window, and the margin for its peak


@dataclasses.dataclass(frozen=True)
class NeuralL1(Method):
    """The paper's method: one network N, and u0 + t N(t) trained on the L1 scheme's residual.

    The trained network is then measured against a `Collocation` solve, which gives the error
    estimate and has no part in the loss. Orders must be at most 1.

    Args:
        hidden: The widths of the sigmoid layers. The paper has (42, 42) for the exponential model
            and (8, 42, 64, 64, 42, 8) for the others.
        steps: The number of optimizer steps.
        points: The number of L1 steps in the span. The error falls about as 1 / points.
        grading: The mesh is t0 + span * s^grading for evenly spaced s in [0, 1], and s stands for
            t in the trial solution. The default is 1 on the paper's problems, and more where the
            order is below 0.7 or the start is faster.
        grow_span: Extend the span from t0 during the first half of the steps, and measure
            residuals relative to u. False trains on the paper's loss from the first step.
        network: A Flax module in place of the sigmoid layers, from s of shape (n, 1) to shape
            (n, components).
        optimizer: An optax optimizer in place of Adam with a falling rate.
        seed: The seed of the first weights.
        checkpoints: A folder in which to save every 1,000 steps, and from which to resume.
    """

    hidden: Sequence[int] = (42, 42)
    steps: int = 4000
    points: int = 256
    grading: float | None = None
    grow_span: bool = True
    network: nn.Module | None = None
    optimizer: optax.GradientTransformation | None = None
    seed: int = 0
    checkpoints: PathLike | None = None

    default_rtol: ClassVar[float] = 5e-2

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", checked_widths(self.hidden))
        check_training(self.network, self.optimizer, self.seed)
        whole_number(self.steps, "steps", 1, 10**7)
        whole_number(self.points, "points", 2, 2**17)
        if (
            self.grading is not None
            and not 1 <= finite_array(self.grading, "grading") <= MAX_GRADING
        ):
            raise ValueError(f"grading must be from 1 to {MAX_GRADING}, not {self.grading}.")

    def run(self, problem: Problem, tolerance: Tolerance) -> Solution:
        if is_traced(problem.system):
            raise TypeError(
                "NeuralL1 cannot run under jit, vmap or grad. Use fpinn.l1_loss, or "
                "method=fpinn.Collocation(panels=16)."
            )
        require_l1_orders(problem)
        try:
            reference = Collocation().run(problem, _reference_tolerance(tolerance))
        except SolveError as error:
            if tolerance.rtol == math.inf:
                return self._trained(problem)
            part = error.solution and self._before_trouble(problem, error.solution, tolerance)
            raise failure(problem, part, error.reason) from None

        part, relative_error = _valid_part(problem, self._trained(problem), reference, tolerance)
        if part is not None and part.t_span == problem.t_span:
            return part
        remedy = "Raise `points` and `steps`" if self.grow_span else "Set grow_span=True"
        raise failure(
            problem,
            part,
            f"Over the whole span the network is off by {relative_error:.2g} x max |u|: its mesh "
            f"is too coarse, or training stopped short. {remedy}, or use method=fpinn.PINN().",
        )

    def _before_trouble(
        self, problem: Problem, solvable: Solution, tolerance: Tolerance
    ) -> Solution | None:
        """The valid part of a network trained on most of the span that has a solution."""
        first, last = solvable.t_span
        try:
            end = last - _BEFORE_THE_END * (last - first)
            return self.run(problem.replace(t_span=(first, end)), tolerance)
        except SolveError as error:
            return error.solution

    def _trained(self, problem: Problem) -> Solution:
        """The trained network over the whole span, with an error that is not yet known."""
        system = problem.system
        grading = float(self.grading or l1_training.default_grading(system, self.points))
        mesh = l1_training.make_mesh(system, self.points, grading)
        network = self.network or l1_training.default_network(self.hidden, len(system.order))
        optimizer = self.optimizer or l1_training.default_optimizer(self.steps)
        flags = bool(self.grow_span), grading == 1 and mesh.matrices is None
        recipe = Recipe(network.init, network.apply, optimizer, self.steps, *flags)
        state = self._train(recipe, mesh)
        span, shown = problem.t_span[1] - problem.t_span[0], problem.u0.size
        frame = jax.tree.map(np.asarray, mesh.frame)

        def trial(elapsed: np.ndarray) -> np.ndarray:
            coordinate = frame.coordinate(elapsed).astype(system.order.dtype)
            changes = l1_training.change(recipe, state.best_weights, mesh, coordinate)
            return (frame.u_start + np.asarray(changes))[:, :shown]

        # A graded trial solution is singular at t0, so the windows shrink toward it.
        shrinking = _SHRINKING ** np.arange(10 * math.ceil(grading), 0, -1)
        weights = named_weights(state.best_weights)
        return Solution.tabulated(
            trial,
            np.r_[0, shrinking, 1 : _WINDOWS + 1] * (span / _WINDOWS),
            t_span=problem.t_span,
            u0=problem.u0,
            order=problem.order,
            component_error=np.full(problem.u0.shape, np.inf),
            history=np.asarray(state.history),
            method="NeuralL1",
            weights=weights
            | {"scale": np.asarray(mesh.frame.scale), "grading": np.asarray(grading)},
        )

    def _train(self, recipe: Recipe, mesh: Mesh) -> State:
        state = l1_training.start(recipe, mesh, self.seed)
        settings = {} if self.checkpoints is None else self._settings(recipe, mesh, state)
        with (
            Checkpoints(self.checkpoints, settings) as checkpoints,
            progress("Training", self.steps) as report,
        ):
            done, state = checkpoints.restore(state)
            for first in range(done, self.steps, _CHUNK):
                last = min(first + _CHUNK, self.steps)
                state = jax.block_until_ready(l1_training.train(recipe, mesh, state, first, last))
                checkpoints.save(last, state)
                report(last)
        return state

    def _settings(self, recipe: Recipe, mesh: Mesh, state: State) -> dict[str, Any]:
        """What identifies a run."""
        problem = problem_digest(mesh.system, mesh.elapsed, mesh.frame.scale)
        losses = l1_training.train(recipe, mesh, state, 0, min(3, self.steps)).history[:3]
        return {
            "steps": int(self.steps),
            "points": int(self.points),
            "grading": self.grading and float(self.grading),
            "grow_span": recipe.grow_span,
            "seed": int(self.seed),
        } | run_identity(problem, state.weights, losses)


def _reference_tolerance(tolerance: Tolerance) -> Tolerance:
    finest = 100 * float(np.finfo(tolerance.atol.dtype).eps)
    rtol = min(max(_REFERENCE_SHARE * tolerance.rtol, finest), _LOOSEST_REFERENCE)
    return Tolerance(rtol, _REFERENCE_SHARE * tolerance.atol)


def _valid_part(
    problem: Problem, trained: Solution, reference: Solution, tolerance: Tolerance
) -> tuple[Solution | None, float]:
    """The part of `trained` that meets the tolerance, and the relative error of the whole."""
    # Each function's own windows resolve it, so together they resolve the difference.
    x = np.linspace(0, 1, _SAMPLES)[:, None]
    times = np.concatenate(
        [
            (pieces.origin + (pieces.start + pieces.width * x ** (1 / pieces.power))).ravel()
            for pieces in (trained.pieces, reference.pieces)
        ]
    ).clip(*problem.t_span)
    exact, values = (np.asarray(u(times)).reshape(len(times), -1) for u in (reference, trained))
    errors = _PEAK_BETWEEN * np.abs(values - exact) + np.ravel(reference.component_error)
    errors[np.isnan(errors)] = np.inf

    window = np.searchsorted(trained.pieces.start[1:], times - problem.t_span[0])
    error, size = np.zeros((2, trained.windows, exact.shape[1]))
    np.maximum.at(error, window, errors)
    np.maximum.at(size, window, np.abs(exact))
    valid = tolerance.valid_windows(error, size)
    peak = size.max(axis=0)
    relative_error = np.max(error.max(axis=0) / np.where(peak > 0, peak, 1))
    if not valid:
        return None, float(relative_error)
    pieces = Piecewise(*(field[:valid] for field in trained.pieces))
    part = dataclasses.replace(
        trained,
        pieces=pieces,
        t_span=problem.t_span if valid == len(error) else (problem.t_span[0], pieces.end(-1)),
        component_error=error[:valid].max(axis=0).reshape(problem.u0.shape),
    )
    return part, float(relative_error)
