"""A partial differential equation that is fractional in time."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from fpinn._jax.arrays import is_traced
from fpinn.checks import finite_array
from fpinn.equations import arguments
from fpinn.equations.parameters import named_leaves
from fpinn.equations.statement import Statement
from fpinn.kernels import Caputo, Kernel
from fpinn.pde.boundaries import Side, checked_sides
from fpinn.pde.data import Data
from fpinn.pde.definition import Definition
from fpinn.pde.domains import Domain
from fpinn.pde.jet import PointwiseFunction
from fpinn.pde.methods import solve_with
from fpinn.pde.solution import Solution
from fpinn.solvers.method import ProblemInSpace

MAX_ORDER = 2
MAX_FIELDS = 16
_FEW_FIELDS = 5  # an array with more entries is more likely to be a profile in x
_IN_SPACE: tuple[str, ...] = "u0", "derivatives0", "boundary"


class Problem(ProblemInSpace):
    """The equation D^order u = rhs on a domain, with the derivative taken from `t_span[0]`.

    Like `fpinn.Problem`, it is a snapshot of its functions. Use `replace` to change it.

    Args:
        rhs: `rhs(t, x, u)`, or `rhs(t, x, u, params)` when `params` is given, at one point and
            written with `jax.numpy`. `u` is a `Jet`. `x` is a number on an `Interval`, and
            otherwise a vector.
        u0: u at t0: a number or a function of x. A vector makes several fields.
        order: The order, above 0 and at most 2: one for all fields, or one for each.
        t_span: `(t0, t1)`, or a number `T` for `(0, T)`.
        params: Any pytree, passed on to `rhs`.
        derivatives0: du/dt at t0, needed above order 1: `(velocity,)`, a number or a function of x.
        domain: An `Interval`, a `Box`, a `Ball` or a `Region`.
        boundary: A condition for the whole boundary, or a dict with one for each side. A list in
            the place of a condition has one for each field.
        kernel: Which derivative, from `fpinn.kernels`. The default is Caputo's.
    """

    rhs: Callable[..., Any]
    u0: Any
    order: Any
    t_span: tuple[Any, Any]
    params: Any
    derivatives0: Any
    domain: Domain
    boundary: Any
    kernel: Kernel
    definition: Definition
    _given: Statement
    _function: PointwiseFunction

    def __init__(
        self,
        rhs: Callable[..., Any],
        u0: Any,
        order: Any = None,
        t_span: Any = (0.0, 1.0),
        params: Any = None,
        derivatives0: Sequence[Any] | None = None,
        *,
        domain: Domain,
        boundary: Any = None,
        kernel: Kernel | None = None,
    ) -> None:
        if not isinstance(domain, Domain):
            raise TypeError(f"domain must be like pde.Interval(0, 1), not {domain!r:.60}.")
        arguments.check_rhs(rhs, ("t", "x", "u", *["params"] * (params is not None)))
        point = () if domain.scalar_points else (domain.dimension,)
        vars(self).update(rhs=rhs, u0=u0, derivatives0=derivatives0, domain=domain)
        vars(self).update(boundary=boundary, _function=PointwiseFunction(rhs, point=point))
        start = self._checked_u0(), *self._checked_velocity()
        sides = checked_sides(boundary, domain, point, start[0].shape)
        self._define(
            Statement(None, order, t_span, params, None, None, kernel=kernel), start, sides
        )

    def replace(self, **changes: Any) -> Self:
        """A copy with other arguments, except for `rhs` and `domain`.

        The keys of `params` and a kernel's numbers work as keywords too. Values may be traced.
        """
        other = copy.copy(self)
        (u0, *velocity), sides = self.definition.start, self.definition.sides
        own = {key: changes.pop(key) for key in _IN_SPACE if key in changes}
        vars(other).update(own)
        if "u0" in own:
            u0 = other._checked_u0()
        if "derivatives0" in own:
            velocity = other._checked_velocity()
        if "boundary" in own or u0.shape != self.definition.shape:
            sides = checked_sides(other.boundary, self.domain, self._function.point, u0.shape)
        given = self._given.changed(changes)
        if changes or given.impulses is not None:
            known = [*named_leaves(self.params), *self.kernel.numbers, "order", "t_span", "params"]
            raise TypeError(
                f"The problem has no {next(iter(changes), 'impulses')!r}. It has: "
                f"{', '.join(known)}, kernel, u0, derivatives0, boundary."
            )
        return other._define(given, (u0, *velocity), sides)

    def solved(self, method: Any, rtol: float | None, atol: Any) -> Solution:
        """What `fpinn.solve` returns for it."""
        return solve_with(method, self.definition, self.domain, self.order, rtol, atol)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A Problem cannot be changed. Use problem.replace({name}=...).")

    def __repr__(self) -> str:
        kernel = "" if isinstance(self.kernel, Caputo) else f", kernel={self.kernel}"
        return f"pde.Problem({self.domain}, order={self.order}, t_span={self.t_span}{kernel})"

    def _checked_u0(self) -> Data:
        u0 = Data.of(self.u0, "u0", ("x",), self._function.point)
        is_a_profile = isinstance(self.u0, np.ndarray) and self.u0.size > _FEW_FIELDS
        if is_a_profile or len(u0.shape) > 1 or not 1 <= np.prod(u0.shape) <= MAX_FIELDS:
            raise ValueError(
                f"u0 has shape {u0.shape} at one point. Give a list with an entry for each of at "
                f"most {MAX_FIELDS} fields. For values on a grid, give a function of x that "
                "interpolates them, such as lambda x: jnp.interp(x, grid, values)."
            )
        return u0

    def _checked_velocity(self) -> list[Data]:
        given = () if self.derivatives0 is None else self.derivatives0
        given = given if isinstance(given, list | tuple) else (given,)
        if len(given) > 1:
            raise ValueError(
                "derivatives0 of a PDE holds du/dt alone. For several fields, write "
                "derivatives0=([...],)."
            )
        return [Data.of(each, "derivatives0", ("x",), self._function.point) for each in given]

    def _define(
        self, given: Statement, start: tuple[Data, ...], sides: tuple[Side | None, ...]
    ) -> Self:
        """An ordinary problem's statement checks all that concerns time."""
        zeros = [np.zeros(start[0].shape)] * len(start)
        for velocity in start[1:]:
            velocity.fitting(start[0].shape, "du/dt")
        is_known = given.order is not None and not is_traced(given.order)
        if is_known and (finite_array(given.order, "order") > MAX_ORDER).any():
            raise ValueError(f"The order of a PDE is at most {MAX_ORDER}, not {given.order}.")
        given = given._replace(u0=zeros[0], derivatives0=zeros[1:])
        checked, function = given.checked(self._function)
        if function.is_complex:
            raise TypeError("A PDE must be real. Write a complex field as two real ones.")
        in_time, reads = checked.definition(function).system(), frozenset(self._function.reads)
        vars(self).update(
            {name: getattr(checked, name) for name in ("order", "t_span", "params", "kernel")},
            definition=Definition(in_time, start, sides, start[0].shape, reads),
            _given=checked,
            _function=function,
        )
        return self
