"""The way from a PDE to a system on a grid, and from its march back to a solution."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from fpinn._jax.arrays import array_module, is_traced
from fpinn.equations.system import System
from fpinn.march.record import Record
from fpinn.march.tolerance import Tolerance
from fpinn.pde.definition import Definition
from fpinn.pde.domains import Domain
from fpinn.pde.spectral.plan import SETTLING, Layout, Plan
from fpinn.pde.spectral.preconditioners import Transport
from fpinn.pde.spectral.samples import Samples
from fpinn.pde.spectral.solution import GridSolution, in_time
from fpinn.pde.spectral.system import system_on
from fpinn.shapes import Array, PerWindow

NODES = 12  # in time, on each window
_FINEST_RTOL = 1e-13
_OTHER_SAMPLES = 0.7  # their share, for a second projection of a u0 that no grid resolves
_JUST_BELOW = 1 - 1e-9  # so that a thousandth of the span is covered, however it is rounded


@dataclass(frozen=True)
class Task:
    definition: Definition
    domain: Domain
    order: Any  # as the user gave it
    tolerance: Tolerance  # for each field
    resolves_u0: bool
    transport: Transport

    def system(self, layout: Layout) -> System:
        def projected(samples: Samples) -> Array:
            return samples.projected(samples.initial(self.definition))

        initial = projected(Samples.on(layout))
        other = initial if self.resolves_u0 else projected(Samples.on(layout, _OTHER_SAMPLES))
        error = (initial - other)[0].reshape(-1)
        one_order = np.size(self.order) == 1
        return system_on(self.definition, layout, initial, error, one_order, self.transport)

    def for_windows(self, plan: Plan, system: System) -> Tolerance:
        """What the march must meet. It goes on whatever the grid's error, which is judged later."""
        rtol, atol = self.tolerance.rtol, self.tolerance.atol
        atol = np.repeat(plan.tightening * atol, system.size // len(atol))
        rtol = max(plan.tightening * rtol, min(rtol, _FINEST_RTOL))
        return Tolerance(rtol, atol, local=True, settling=plan.settling)

    def solution(
        self, plan: Plan, system: System, record: Record, refused: PerWindow, end: Any = None
    ) -> GridSolution:
        """The solution on the windows of `record`, of which the early `refused` ones leave gaps."""
        xp, (t0, t1), pieces = array_module(record), system.t_span, record.pieces()
        t_span = (t0, t1) if is_traced(t0) else (float(t0), float(t1 if end is None else end))
        origin = jax.lax.stop_gradient(pieces.origin) if is_traced(pieces) else pieces.origin
        after = xp.where(origin > t0, xp.nextafter(origin, np.inf), origin)
        gaps = xp.stack([after, origin + refused * _JUST_BELOW * SETTLING * (t1 - t0)], axis=1)
        error = xp.where(refused[:, None], 0, record.error).max(axis=0)
        series = _series(plan.layout, pieces.coefficients.swapaxes(1, 2)).swapaxes(1, 2)
        series = series.copy()  # in the order of a stored file, so that sums round alike
        start = _series(plan.layout, system.initial[0])
        return GridSolution(
            domain=self.domain,
            t_span=t_span,
            order=self.order,
            component_error=error.reshape(*self.definition.shape, -1).max(axis=-1),
            method="Spectral",
            kernel=type(self.definition.in_time.kernel).__name__,
            gaps=gaps if is_traced(gaps) else np.unique(gaps[refused], axis=0),
            plan=plan,
            series=in_time(pieces._replace(coefficients=series), t_span, start),
        )


def is_early(record: Record, system: System) -> PerWindow:
    """Whether each window ends within the settling time of its segment."""
    (t0, t1), window = system.t_span, record.window
    return window.start + window.width < _JUST_BELOW * SETTLING * (t1 - t0)


def _series(layout: Layout, values: Array) -> Array:
    """The Legendre coefficients of values at the grid's points, along the last axis."""
    *others, last = (elements.analysis() for elements in layout)
    series = values.reshape(-1, len(last)) @ last.T
    for first in others:
        series = first @ series.reshape(-1, len(first), len(last))
    return series.reshape(values.shape)
