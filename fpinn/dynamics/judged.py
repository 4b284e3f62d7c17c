"""The verdict on one equilibrium, and the search for where it turns."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from fpinn.dynamics.characteristic import TILT, Characteristic, Undecided, of_kernel, of_map
from fpinn.dynamics.equilibria import Equilibrium, equilibria_near
from fpinn.dynamics.sets import Row, Sets, numbers_of
from fpinn.equations.problem import Problem
from fpinn.kernels import Caputo, Psi
from fpinn.maps.map import Map
from fpinn.shapes import PerComponent, Vector

STABLE, UNSTABLE, MARGINAL, UNKNOWN = "stable", "unstable", "marginal", "unknown"
FORCED = (
    "The right-hand side changes with time, so there is no equilibrium to judge. Take the forcing "
    "out, or use fpinn.lyapunov."
)
NOT_FOUND = "Newton's method finds no equilibrium. If there is one, give a better guess as near=."
_NOT_SMOOTH = (
    "The equilibrium lies on a switch or a kink, or its Jacobian is infinite, so it has no "
    "linearisation. Solve from both sides of it, or give near= for another equilibrium."
)

MAX_COUNTED = 64  # components, where roots are counted: each point then takes an eigenproblem
_HIGHEST_ORDER = 2.0  # beyond which nothing is stable
_ORDER_STEP = 0.02  # of the search for a turn
TANGENT_SHARE = 1e-4  # of a way: a first step, which shows the direction of a branch
_LONGEST_STRIDE, _SHORTEST_STRIDE = 2.0**-3, 2.0**-35  # and the later ones
_STEEPEST_APPROACH = 0.25  # the share of its least eigenvalue that a step must leave
_ZERO = 1e-14  # of the largest eigenvalue


class Judged(NamedTuple):
    """One set's equilibrium."""

    subject: Problem | Map
    row: Row
    equilibrium: Equilibrium
    verdict: str = UNKNOWN
    doubt: str = ""  # why it is unknown

    @classmethod
    def of(cls, subject: Problem | Map, row: Row, equilibrium: Equilibrium) -> Self:
        judged = cls(subject, row, equilibrium)
        try:
            return judged._replace(verdict=judged._verdict())
        except Undecided as error:
            return judged._replace(doubt=str(error))

    @property
    def order(self) -> PerComponent:
        """As the user gave it. A problem with several terms, or a function, has none to change."""
        return np.ravel(self.row.get("order", numbers_of(self.subject).get("order", 0.0)))

    @property
    def eigenvalues(self) -> Vector:
        """With the largest real part first."""
        found = self.equilibrium
        if not (found.found and found.smooth) or found.forced:
            return np.full(len(found.u), np.nan + 0j)
        return np.sort_complex(np.linalg.eigvals(found.jacobians.sum(axis=0)))[::-1]

    def characteristic(self) -> Characteristic:
        subject, jacobians = self.subject, self.equilibrium.jacobians
        if isinstance(subject, Map):
            transform, lags = of_map(self.equilibrium.order), subject.delays
        else:
            system = subject.definition.system(self.row)
            transform, lags = of_kernel(system.kernel, self.equilibrium.order), system.lags
        return Characteristic.of(
            transform, jacobians, lags, isinstance(subject, Map), self._zero() > 0
        )

    def critical_order(self) -> PerComponent:
        """The nearest orders, in proportion to the present ones, at which the verdict turns."""
        order, subject = self.order, self.subject
        if self.verdict == UNKNOWN or not order.min() > 0:
            return order * np.nan
        if self._has_one_angle:
            return np.full(order.shape, self._least_angle() / (np.pi / 2))
        highest = _HIGHEST_ORDER
        if isinstance(subject, Problem):
            highest = min(highest, subject.kernel.highest_order or highest)

        def row_at(top: float) -> Row:
            shape = np.shape(self.row.get("order", subject.order))
            return self.row | {"order": (order * (top / order.max())).reshape(shape)}

        # Outwards from the present order, in both directions by turns.
        tops = np.linspace(0, highest, round(highest / _ORDER_STEP) + 1)[1:]
        last = {False: (order.max(), self), True: (order.max(), self)}
        stable, doubtful = self.verdict == STABLE, False
        for top in tops[np.argsort(np.abs(tops - order.max()), kind="stable")]:
            side = bool(top > order.max())
            before, neighbour = last[side]
            judged = neighbour._at(row_at(top), neighbour.equilibrium.u)
            if judged.verdict == UNKNOWN and not (stable and judged.doubt == NOT_FOUND):
                doubtful = True
            elif (judged.verdict == STABLE) != stable:
                start, ends = (neighbour, (before, top)) if stable else (judged, (top, before))
                share = start.turn(lambda share: row_at(np.interp(share, [0, 1], ends)))  # noqa: B023
                return row_at(np.interp(share or 1, [0, 1], ends))["order"].ravel()
            else:
                last[side] = top, judged
        return np.full(order.shape, np.nan if doubtful else np.inf if stable else 0.0)

    def turn(self, row_at: Callable[[float], Row]) -> float | None:
        """The share of a way at which this stable equilibrium stops being so, if it does.

        Each step starts along the last one, so that it keeps to its branch where another crosses.
        Right at the crossing Newton's method could take either, so steps approach it gradually.
        """
        stable, reached, slope = self, 0.0, np.zeros_like(self.equilibrium.u)
        stride, passed = TANGENT_SHARE, False
        while stride > _SHORTEST_STRIDE:
            share, u = min(reached + stride, 1), stable.equilibrium.u
            judged = self._at(row_at(share), u + slope * (share - reached))
            if judged.verdict != STABLE or judged._least < _STEEPEST_APPROACH * stable._least:
                stride, passed = stride / 2, False
            elif share == 1:
                return None
            else:
                stride = min(stride * (1 + passed), _LONGEST_STRIDE) if reached else _LONGEST_STRIDE
                slope = (judged.equilibrium.u - u) / (share - reached)
                stable, reached, passed = judged, share, True
        return reached + stride

    def _at(self, row: Row, near: PerComponent) -> Self:
        """The verdict on an equilibrium with other numbers."""
        rows = {name: np.asarray(value)[None] for name, value in row.items()}
        found = equilibria_near(Sets(self.subject, rows, "set", np.zeros(1)), near[None])
        return self.of(self.subject, row, found.row(0))

    @property
    def _least(self) -> float:
        """The size of the least eigenvalue, which is 0 where branches meet."""
        return np.abs(np.linalg.eigvals(self.equilibrium.nudged[0])).min()

    @property
    def _has_one_angle(self) -> bool:
        """Whether Matignon's criterion holds: each eigenvalue needs |arg| > order pi / 2."""
        subject = self.subject
        return (
            isinstance(subject, Problem)
            and isinstance(subject.kernel, Caputo | Psi)
            and subject.delays is None
            and subject.definition.terms is None
            and not np.ptp(self.order)
        )

    def _least_angle(self) -> float:
        """Of the eigenvalues that are not 0. If all are, there is none."""
        eigenvalues = self.eigenvalues
        angles = np.abs(np.angle(eigenvalues[np.abs(eigenvalues) > self._zero()]))
        return float(angles.min()) if angles.size else np.nan

    def _zero(self) -> float:
        """The size up to which an eigenvalue is 0 for all that is known, if there is such a one."""
        here, *beside = np.sort(np.abs(np.linalg.eigvals(self.equilibrium.nudged)), axis=1)
        unsure = (np.abs(beside - here).max(axis=0) >= here / 2) | (here < _ZERO * here[-1])
        return 2 * here[unsure].max() + np.finfo(float).tiny if unsure.any() else 0.0

    def _verdict(self) -> str:
        found = self.equilibrium
        for fails, doubt in (
            (found.forced, FORCED),
            (~found.found, NOT_FOUND),
            (~found.smooth, _NOT_SMOOTH),
        ):
            if fails:
                raise Undecided(doubt)
        if self._has_one_angle:
            least = self._least_angle() / self.order[0]

            def grows(angle: float) -> bool:
                return least < angle

        elif len(found.u) > MAX_COUNTED:
            raise Undecided(
                f"stability takes up to {MAX_COUNTED} components, not {len(found.u)}, except for "
                "an equation with one Caputo order and no delay. Use fpinn.lyapunov with count=1."
            )
        else:
            grows = self.characteristic().grows
        if not self._zero() and not grows(np.pi / 2 + TILT):
            return STABLE
        return UNSTABLE if grows(np.pi / 2 - TILT) else MARGINAL
