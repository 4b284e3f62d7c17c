"""Whether an equilibrium is stable, and at which order or parameter that changes."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fpinn.checks import finite_array, require_float64, state_array
from fpinn.dynamics.equilibria import equilibria_near
from fpinn.dynamics.judged import FORCED, STABLE, Judged
from fpinn.dynamics.sets import Sets, numbers_of
from fpinn.dynamics.thresholds import thresholds
from fpinn.equations.function import real_parts
from fpinn.equations.parameters import as_rows, zipped_length
from fpinn.equations.problem import Problem
from fpinn.equations.system import MAX_DENSE
from fpinn.io.storage import PathLike
from fpinn.kernels import Psi, Tempered, VariableOrder
from fpinn.maps.map import Map
from fpinn.progress import progress

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LATE = np.array([0, 1e6, 1e12])  # spans after t0, at which a clock must still run
_STILL_RUNNING = 0.01  # of its rise up to the first of those


@dataclass(frozen=True, repr=False)
class Stability:
    """An equilibrium and its linear stability. A batch adds a first axis to each attribute.

    Attributes:
        equilibrium: The state at rest, shaped like `u0`.
        verdict: "stable", "unstable", or "marginal" where the linearisation cannot decide. In a
            batch it may be "unknown", with a `SweepWarning` that says why.
        eigenvalues: Those of the Jacobian, with any lags set to 0.
    """

    equilibrium: Any
    verdict: Any
    eigenvalues: np.ndarray
    _sets: Sets = field(repr=False)
    _judged: list[Judged] = field(repr=False)

    @property
    def stable(self) -> Any:
        """Whether the verdict is "stable": all small perturbations die out."""
        return self.verdict == STABLE

    @cached_property
    def critical_order(self) -> Any:
        """The order at which the verdict turns, or the nearest if there are several.

        Mixed orders are scaled in proportion, and it then has one for each component. It is 0 if
        no order is stable, infinite if all are, and NaN if there is no order to change.
        """
        with progress("Finding critical orders", self._sets.size) as report:
            found = []
            for judged in self._judged:
                found.append(judged.critical_order())
                report(len(found))
        orders = np.array(found)
        mixed = any(np.ptp(judged.order) for judged in self._judged)
        return self._sets.shaped(orders if mixed else orders[:, 0])

    @cached_property
    def thresholds(self) -> np.ndarray:
        """In a batch, the values between neighbouring sets at which stability is lost or gained.

        That includes a value at which two equilibria cross, and trade their stability.
        """
        return thresholds(self._sets, self._judged)

    def plot(self, path: PathLike | None = None, *, ax: Axes | None = None) -> Figure:
        """Plot the eigenvalues and the edge of stability, or a batch's equilibria and verdicts.

        With mixed orders or delays there is no such edge. The plot then shows how the
        characteristic function turns along the imaginary axis, which counts the modes that grow.
        """
        from fpinn.plots import dynamics

        sets, judged = self._sets, self._judged[0]
        if sets.rows:
            u = self.equilibrium.reshape(sets.size, -1)
            return dynamics.plot_branches(
                sets.name, sets.values, u, self.verdict, self.thresholds, path, ax
            )
        title, characteristic = f"The equilibrium is {self.verdict}", judged.characteristic()
        if characteristic.lags.size or np.ptp(judged.order):
            return dynamics.plot_turning(*characteristic.turning(), title, path, ax)
        edge = 1 / characteristic.transform(np.linspace(-60, 60, 4001) + 0.5j * np.pi)[:, 0]
        return dynamics.plot_eigenvalues(self.eigenvalues, edge, title, path, ax)

    def __repr__(self) -> str:
        if self._sets.rows:
            verdicts = np.array2string(self.verdict, threshold=20)
            return f"Stability({self._sets.size} sets, {verdicts})"
        state = np.array2string(np.asarray(self.equilibrium), precision=6, suppress_small=True)
        return f"Stability({self.verdict} at {state})"


def stability(system: Problem | Map, /, near: ArrayLike | None = None, **values: Any) -> Stability:
    """Find an equilibrium, and tell from its linearisation whether it is stable.

    Args:
        system: An equation that does not depend on time, or a map.
        near: Where to look for it, by Newton's method. The default is `u0`. Several rows make a
            batch.
        **values: Numbers to change, as for `sweep`. Arrays make a batch.

    Raises:
        ValueError: There is no equilibrium near there, or it has no linearisation.
    """
    require_float64("stability")
    orders_change = any(name.startswith("order") for name in values)
    if orders_change and isinstance(system, Problem) and not system.derivatives0:
        values = {"derivatives0": (0 * system.u0,)} | values  # for orders above 1; it plays no part
    sets, guesses = _with_guesses(Sets.of(system, values), near)
    subject = sets.subject
    _require_at_rest(sets)
    flat = real_parts(guesses.reshape(sets.size, -1), np.iscomplexobj(subject.u0))
    found, judged = equilibria_near(sets, flat), []
    with progress("Judging equilibria", sets.size, shown=sets.size > 1) as report:
        for index in range(sets.size):
            judged.append(Judged.of(subject, sets.row(index), found.row(index)))
            report(index + 1)
    if judged[0].doubt and not sets.rows:
        where = f" The search ended at u = {np.round(found.u[0], 9)}." * (judged[0].doubt != FORCED)
        raise ValueError(judged[0].doubt + where)
    doubts = np.array([each.doubt for each in judged])
    for doubt in sorted(set(doubts) - {""}):
        sets.warn(doubts == doubt, doubt)

    u = np.where(found.found[:, None] & ~found.forced[:, None], found.u, np.nan)
    u = subject.system.shown(u) if isinstance(subject, Problem) else u
    verdicts, eigenvalues = np.array([j.verdict for j in judged]), [j.eigenvalues for j in judged]
    results = u.reshape(guesses.shape), verdicts, np.array(eigenvalues)
    equilibrium, verdict, spectra = map(sets.shaped, results)
    return Stability(equilibrium, verdict, spectra, sets, judged)


def _with_guesses(sets: Sets, near: Any) -> tuple[Sets, np.ndarray]:
    """The sets, of which there is one for each of several guesses, and the guess of each."""
    u0 = sets.subject.u0
    if near is None:
        near = sets.rows.get("u0", u0)
    near = (state_array if np.iscomplexobj(u0) else finite_array)(near, "near")
    if as_rows("near", near, [np.shape(u0)]) is not None:
        if not zipped_length(sets.rows | {"near": near}):
            raise ValueError("near is empty. Give at least one guess.")
        if not sets.rows:
            starts = np.broadcast_to(u0, near.shape)
            sets = Sets(sets.subject, {"u0": starts}, "guess", np.arange(len(near)))
    return sets, np.broadcast_to(near, (sets.size, *np.shape(u0)))


def _require_at_rest(sets: Sets) -> None:
    """Refuse what has no equilibrium, or none whose stability a linearisation tells."""
    subject = sets.subject
    if isinstance(subject, Map):
        if np.min((numbers_of(subject) | sets.rows)["order"]) < 0:
            raise ValueError("stability needs a map's order to be at least 0. Use fpinn.lyapunov.")
        return
    system, kernel, (first, last) = subject.system, subject.kernel, subject.t_span
    if system.size > MAX_DENSE:
        raise ValueError(f"stability takes up to {MAX_DENSE} components, not {system.size:,}.")
    if system.impulses is not None:
        raise ValueError(
            "A problem with impulses never rests. For the equilibrium between them, give "
            "impulses=None."
        )
    if system.rhs.function.program.reads_time and not system.rhs.watch.of_state.all():
        raise ValueError(FORCED)
    obstacle = None
    if isinstance(kernel, VariableOrder):
        obstacle = "an order that changes with time"
    elif isinstance(kernel, Tempered) and np.min((kernel.numbers | sets.rows)["tempering"]) < 0:
        obstacle = "a negative tempering"
    elif isinstance(kernel, Psi):
        start, late, later = np.asarray(kernel.psi(first + (last - first) * _LATE))
        if subject.delays is not None:
            obstacle = "delays on a clock of its own"
        elif not (later == np.inf or later - late > _STILL_RUNNING * (late - start)):
            obstacle = "a psi that does not keep rising"
    if obstacle:
        raise ValueError(f"stability has no test for {obstacle}. Use fpinn.lyapunov.")
