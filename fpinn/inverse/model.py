"""What is fitted: from named values to a problem or a formula, and on to what was measured."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import jax
import numpy as np

from fpinn import pde
from fpinn._jax.compiled import bounded_jit
from fpinn.equations.laws import GrowthLaw
from fpinn.equations.problem import Problem
from fpinn.equations.system import System
from fpinn.errors import JumpWarning, OutsideSpanError
from fpinn.inverse.observations import Probes
from fpinn.piecewise import Piecewise
from fpinn.shapes import Array, Vector
from fpinn.solution import Solution
from fpinn.solvers.solve import solve

BACKGROUND = "background"
ABOVE_WHOLE = 1e-3  # how close an order may come to a whole number at which the solution jumps
_IN_TIME = "A component of the solution is u(t)[:, i]."
_IN_SPACE = "u.at(t, x) gives one value for each pair, and u(t, x) a row of all places."
Values = Mapping[str, Any]
Curve = Callable[..., Any]  # of t, and for a field of t and x
Measure = Callable[..., Any]  # of a curve, its arguments and the values


@dataclass(frozen=True, eq=False)
class Model:
    """A user's model, in one form.

    Attributes:
        values: The start value of each parameter.
        orders: The parameters that are orders.
        template: The problem at the start values, or None for a formula or a PDE.
        function: What makes the problem or formula. Without it, the template's numbers change.
        constants: The function's fixed arguments, as the user gave them.
        on_request: Numbers of the derivative, of which only the entries that are named are fitted.
        t_span: From where the memory starts, to where the problem is solved.
        moves_t0: Whether that start replaces the function's own.
        has_background: Whether a parameter of that name is added to what is measured.
        in_space: The PDE at the start values, if the model is one.
    """

    name: str
    values: dict[str, Any]
    orders: tuple[str, ...]
    template: Problem | None
    function: Callable[..., Any] | None = None
    constants: Values = field(default_factory=dict)
    on_request: frozenset[str] = frozenset()
    t_span: tuple[float, float] = (0.0, 1.0)
    moves_t0: bool = True
    measure: Measure | None = None
    has_background: bool = False
    in_space: pde.Problem | None = None

    @property
    def equation(self) -> Problem | pde.Problem | None:
        """The problem of either kind at the start values, or None for a formula."""
        return self.template or self.in_space

    @property
    def law(self) -> GrowthLaw | None:
        """The built-in law, if the data measure its solution."""
        if self.template is None or self.function or self.measure or self.template.u0.ndim:
            return None
        return self.template.rhs if isinstance(self.template.rhs, GrowthLaw) else None

    @cached_property
    def is_plain(self) -> bool:
        """Whether the data are the solution of a problem that one fixed mesh suits throughout."""
        if self.function or self.measure or self.template is None:
            return False
        return self.template.system.smooth or _switches_stay(self.template)

    @property
    def _needs_own_span(self) -> bool:
        """A measure may look ahead, and a dose must lie within the span."""
        smooth = self.template is None or self.template.system.smooth
        return self.measure is not None or not smooth

    def spanning(self, t0: float, last: float) -> Self:
        """The model for data that end at `last`."""
        end = last if last > t0 else t0 + 1
        if self.equation is not None and self._needs_own_span:
            end = max(end, self.equation.t_span[1])
        if self.template is None:
            return replace(self, t_span=(t0, end))
        return replace(self, t_span=(t0, end), template=self.template.replace(t_span=(t0, end)))

    def with_background(self, start: float) -> Self:
        if BACKGROUND in self.values:
            raise ValueError("The model has a background of its own. Leave out background=.")
        return replace(self, values=self.values | {BACKGROUND: start}, has_background=True)

    def build(self, values: Values, end: Any = None) -> Any:
        """The problem or the formula for these values."""
        t0, last = self.t_span
        own = {k: v for k, v in values.items() if not (self.has_background and k == BACKGROUND)}
        end = last if end is None else end
        if self.function is None:
            assert self.template is not None
            return self.template.replace(**own, t_span=(t0, end))
        made = self.function(**own | dict(self.constants))
        if not isinstance(made, Problem | pde.Problem):
            return made
        span = t0 if self.moves_t0 else made.t_span[0], end
        return made if span == made.t_span else made.replace(t_span=span)

    def observe(self, u: Curve, probes: Probes, values: Values) -> Array:
        """What is measured on the solution `u`, with a row for each time."""
        t, read = probes.t, u.at if isinstance(u, pde.Solution) else u
        if self.measure is None:
            seen = read(*probes.arguments)
        else:
            try:
                seen = self.measure(u, *probes.arguments, {**self.constants, **values})
            except OutsideSpanError as error:
                raise ValueError(
                    f"measure asks for u at t = {error.time:g}, outside the span. If that is "
                    "before the first measurement, start the model earlier with t0=."
                ) from error
        source = "The model's function of t" if self.measure is None else "measure"
        if seen is None:
            raise TypeError(f"{source} returned None. End it with a return statement.")
        seen = np.asarray(seen)
        if seen.ndim not in (1, 2) or len(seen) != len(t):
            raise ValueError(
                f"{source} returns shape {seen.shape} for {len(t)} times. Return one value, or "
                f"one row, for each time. {_IN_SPACE if self.in_space else _IN_TIME}"
            )
        seen = seen.reshape(len(t), -1)
        return seen + values[BACKGROUND] if self.has_background else seen

    def components(self, probes: Probes) -> int:
        """The number of quantities that the model gives for each time."""
        if self.in_space is not None and self.measure is None:
            return self.in_space.definition.fields
        if self.template is not None and self.measure is None:
            return self.template.u0.size
        return self.observe(_stand_in(self.build(self.values)), probes, self.values).shape[1]

    def order_bounds(self, orders: Vector) -> np.ndarray:
        """Up to the next whole number, and down to 0 unless an initial derivative would be lost."""
        highest = np.ceil(orders)
        moving = np.zeros(1, bool)
        if self.template is not None:
            moving = np.any(self.template.system.initial[1:] != 0, axis=0)
        elif self.in_space is not None:
            velocity = jax.tree.leaves(self.in_space.derivatives0)
            moving[:] = any(callable(part) or np.any(part) for part in velocity)
        keeps_derivative = moving if len(orders) == len(moving) else moving.any()
        return np.stack(
            [np.where(keeps_derivative & (highest > 1), highest - 1 + ABOVE_WHOLE, 0), highest]
        )

    def at_highest(self, orders: Values) -> Self:
        """Initial derivatives that a widened order needs, and a problem lacks, are 0."""
        problem = self.template
        if self.in_space is not None and orders:
            self.build({**self.values, **orders})  # it raises if a velocity is missing
        if problem is None or not orders:
            return self
        highest = max(np.max(order) for order in orders.values())
        missing = int(np.ceil(highest)) - 1 - len(problem.derivatives0)
        if self.function is not None:
            if missing > 0:
                self.build({**self.values, **orders})  # it raises, unless it supplies them
            return self
        derivatives = (*problem.derivatives0, *[np.zeros_like(problem.u0)] * missing)
        return replace(self, template=problem.replace(**orders, derivatives0=derivatives))


def _switches_stay(problem: Problem) -> bool:
    """Whether a problem has declared breaks, and no switch that its state or numbers could move."""
    system, definition = problem.system, problem.definition
    if not problem.breaks or system.marches_alone or system.rhs.watch.of_state.any():
        return False
    other = definition.system({k: 1.1 * definition.numbers[k] + 0.1 for k in definition.params})
    return np.array_equal(_margins(system), _margins(other))


@partial(bounded_jit, quick=True)
def _margins(system: System) -> Vector:
    """How far each switch is from deciding anew, in the middle of the span."""
    rhs = system.rhs.holding(np.zeros(system.rhs.watch.of_state.size))
    return rhs.read(system.t_span.mean(), system.initial[0])[1].margins


def solve_field_quietly(problem: pde.Problem, method: pde.Spectral, rtol: float | None) -> Any:
    """The solution of a PDE, without the warning that each trial solve would repeat."""
    with warnings.catch_warnings(action="ignore", category=JumpWarning):
        return solve(problem, method, rtol=rtol)


def _stand_in(made: Any) -> Curve:
    """A formula, a PDE's solution, or a `Solution` of the right shape that solves nothing."""
    if isinstance(made, pde.Problem):
        return solve_field_quietly(made, pde.Spectral(), None)
    if not isinstance(made, Problem):
        return made
    (t0, end), size = made.t_span, made.u0.size
    coefficients = np.outer(np.arange(1.0, size + 1), [2, 1, 0.3])[None]
    origin, width = np.array([t0]), np.array([end - t0])
    pieces = Piecewise(origin, np.zeros(1), width, np.ones(1), coefficients)
    return Solution(pieces, (t0, end), made.u0, made.order, 0 * made.u0, np.zeros(1), "none")
