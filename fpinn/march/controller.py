"""The step-size controller: it accepts or rejects a window, and sizes the next.

The width follows the usual rule (Hairer, Norsett and Wanner, Solving Ordinary Differential
Equations I, section II.4), with limits of its own next to a singular point.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from fpinn._jax.arrays import array_module, is_traced
from fpinn.equations.system import System
from fpinn.march.audit import CELLS
from fpinn.march.estimate import SAFETY
from fpinn.march.mesh import GRADING, Mesh
from fpinn.march.newton import TrialSpace
from fpinn.march.step import Accuracy, Step
from fpinn.march.tolerance import Tolerance
from fpinn.shapes import Count, Flag, PerComponent, Scalar

_WINDOW_SHARE = 0.1  # of the tolerance that one window may use, as their errors add up
_SWITCH_SHARE = 0.01  # of that, where an error of u shifts a switch, whose effect then is steep
_LOOSEST_RTOL = 1e-4  # beyond it, the error is too large for a linear estimate
_LOST = 10  # times the tolerance: a later peak of u will hardly excuse such an error
_ZERO_SHARE = 0.01  # see `zero_share`; without it, the first digits of a growth from 0 would count
_NEWTON_SHARE = 0.01  # which leaves room for a curvature of 1e4
_TIGHT_GROWTH = 0.1  # as `max_growth`, so that a march that amplifies errors follows them closely
_AIM, _GROWTH_AIM = 0.25, 0.8  # shares of the limits to aim at, so that few windows are rejected
_ORDER_PER_NODE = 2 / 3  # on long windows, the error falls more slowly than width^nodes
_SINGULAR_ORDER = 10 / 3  # and on a singular one only as a low power
_RECEDING_POWER = 0.75  # 1 would suit a power of time, and 0 a solution that has forgotten it
_LEAST_FACTOR = 0.5  # on the width after an accepted window
_MILDEST_CUT = 0.6  # and after a rejected one
_MOST_QUARTERINGS = 5  # in one cut of a singular window
_SHORTEST_IN_ULPS = 64  # of the time since the segment's origin
_SHORTEST_AFTER_A_BREAK = 1e-30  # of the time since t0, which the memory's modes resolve
_FIRST_SHARE, _FIRST_SHARE_OF_SETTLING = 1e-2, 1e-3  # for a PDE, the quickest in trials
_TIGHTENING = 1e-3  # of the windows' tolerance from one march to the next, so that few are needed
_FINEST_IN_ULPS = 4  # of that tolerance
_DERIVATIVE_SLACK = 30  # times a window's tolerance, for the last terms of a derivative


class Judgement(NamedTuple):
    """What the controller makes of a window."""

    accepted: Flag
    finite: Flag
    lost: Flag  # the error is so large that no later window can meet the tolerance
    total_error: PerComponent
    excess: Scalar  # the local error over its allowance


class Controller(NamedTuple):
    """What each window must meet. Tolerances are relative to max |u| so far."""

    rtol: Scalar
    atol: PerComponent
    trial_rtol: Scalar  # for a network's misfit, which later windows do not inherit
    lost_rtol: Scalar
    local: Flag  # the march goes on when the solution is lost, with each window still checked
    settling: Scalar  # see `Tolerance`; here it is a time
    max_growth: Scalar
    max_step: Scalar
    first_step: Scalar
    zero_share: PerComponent  # of any size seen, which stands in for max |u| where u0 is 0

    @classmethod
    def aiming_at(cls, tolerance: Tolerance, system: System, panels: int = 1) -> Self:
        """The controller of a first march, with at least so many windows."""
        span, eps = system.t_span[1] - system.t_span[0], np.finfo(system.initial.dtype).eps
        rtol = _WINDOW_SHARE * min(tolerance.rtol, _LOOSEST_RTOL)
        if system.rhs.watch.of_state.any():
            rtol *= _SWITCH_SHARE
        rtol = max(rtol, _FINEST_IN_ULPS * float(eps))
        xp = array_module(tolerance.atol)
        atol = xp.tile(tolerance.atol, 1 + system.rhs.is_complex)
        return cls(
            rtol=rtol,
            atol=_WINDOW_SHARE
            * xp.concatenate([atol, xp.zeros(system.size - len(atol), atol.dtype)]),
            trial_rtol=rtol,
            lost_rtol=_LOST * max(_LOOSEST_RTOL, tolerance.rtol),
            local=np.bool_(tolerance.local),
            settling=tolerance.settling * span,
            max_growth=1.0,
            # Where switches cannot be watched, the audit's first samples have to find them.
            max_step=span / max(panels, CELLS * system.rhs.watch.opaque),
            first_step=span * _first_share(tolerance, system),
            # In a sparse system, the tails of a profile are as good as 0.
            zero_share=_ZERO_SHARE * ((system.initial[0] == 0) | system.rhs.is_sparse),
        )

    @property
    def _finest(self) -> float:
        return _FINEST_IN_ULPS * float(np.finfo(self.atol.dtype).eps)

    @property
    def is_tightest(self) -> Flag:
        return self.rtol <= self._finest

    def tightened(self) -> Self:
        """The controller for another march, after the errors added up to too much, or grew."""
        rtol = self.rtol * _TIGHTENING
        return self._replace(
            rtol=jnp.maximum(rtol, self._finest) if is_traced(rtol) else max(rtol, self._finest),
            atol=self.atol * _TIGHTENING,
            max_growth=_TIGHT_GROWTH,
            zero_share=0 * self.zero_share,
        )

    def on(self, window: Mesh) -> Self:
        """For judging one window. While settling, its error fades at least as 1 / time."""
        leeway = jnp.maximum(self.settling / (window.start + window.width), 1)
        lost_rtol = jnp.where(window.start < self.settling, np.inf, self.lost_rtol)
        return self._replace(
            rtol=leeway * self.rtol, trial_rtol=leeway * self.trial_rtol, lost_rtol=lost_rtol
        )

    @property
    def newton_rtol(self) -> Scalar:
        """Newton's error is the square of its last step, so that step may be this large."""
        return _NEWTON_SHARE * jnp.sqrt(self.rtol)

    def accuracy(self, peak: PerComponent, seen: PerComponent) -> Accuracy:
        """For a window after max |u| has been `peak` on accepted ones, and `seen` on any."""
        return Accuracy(jnp.maximum(peak, self.zero_share * seen), self.rtol, self.newton_rtol)

    def judge(
        self,
        step: Step,
        space: TrialSpace | None,
        floor: PerComponent,
        seen: PerComponent,
        derivative_error: Scalar,
    ) -> Judgement:
        """Judge a window, given the least size of each component and the largest seen."""
        error, scale = step.error, jnp.maximum(step.size, floor)
        slack = self.atol + error.rounding + jnp.finfo(scale.dtype).tiny
        excess = jnp.maximum(error.local - error.rounding, 0) / (self.rtol * scale + slack)
        total = error.total
        if space is not None:
            output = (step.solved.trial - step.u_start[:, None]) @ space.basis.T
            misfit = jnp.abs(step.solved.trial - step.solved.u) + jnp.abs(output @ space.between)
            excess = jnp.maximum(excess, misfit.max(axis=1) / (self.trial_rtol * scale + slack))
            total += SAFETY * misfit.max(axis=1)
        finite = jnp.isfinite(total + scale).all()
        excess = jnp.maximum(excess.max(), derivative_error / (_DERIVATIVE_SLACK * self.trial_rtol))
        excess = jnp.where(finite & step.audit.complete, excess, np.inf)
        accepted = (excess <= 1) & (step.growth <= self.max_growth)
        lost = (total > self.lost_rtol * jnp.maximum(scale, seen) + slack).any()
        return Judgement(accepted, finite, accepted & lost, total, excess)

    def next_width(self, window: Mesh, step: Step, judged: Judgement, rejections: Count) -> Scalar:
        """The width to try next, after `rejections` rejected windows in a row before this one."""
        singular, nodes = window.start == 0, step.solved.u.shape[1]
        # A solution gets smoother with the distance from its singular point.
        onward = judged.accepted & ~singular & (rejections == 0)
        receding = jnp.where(onward, 1 + window.width / window.start, 1) ** _RECEDING_POWER
        factor = jnp.minimum(
            receding * (_AIM / judged.excess) ** (1 / (_ORDER_PER_NODE * nodes)),
            _GROWTH_AIM * self.max_growth / step.growth,
        )
        most = jnp.where((rejections > 0) & ~singular, 1, GRADING)
        grown = jnp.clip(factor, _LEAST_FACTOR, most)

        # Cut a singular window ever harder, as its error falls slowly.
        quarterings = jnp.where(singular, jnp.minimum(rejections + 1.0, _MOST_QUARTERINGS), 1)
        hardest = GRADING**-quarterings
        cut = jnp.where(singular, (_AIM / judged.excess) ** (1 / _SINGULAR_ORDER), factor)
        cut = jnp.where(jnp.isnan(cut), hardest, jnp.clip(cut, hardest, _MILDEST_CUT))
        return window.width * jnp.where(judged.accepted, grown, cut)

    def next_first_step(self, window: Mesh, judged: Judgement) -> Scalar:
        """The first width for the next segment, judging by the first window of this one."""
        return window.width * (_AIM / judged.excess) ** (1 / _SINGULAR_ORDER)

    def fitted(self, window: Mesh, system: System, aimed: Flag) -> Mesh:
        """`window` within its segment and the limits. Unless `aimed`, it leaves no sliver."""
        before = window.origin - system.t_span[0] + window.start
        longest = jnp.where(before > 0, (GRADING - 1) * before, self.first_step)
        width = jnp.minimum(window.width, jnp.minimum(longest, self.max_step))
        remaining = window.end - window.origin - window.start
        shorter = jnp.minimum(width, remaining / (2 - aimed))
        exact = (window.start + shorter) - window.start  # so that time does not drift
        return window._replace(width=jnp.where(remaining <= width, remaining, exact))


def _first_share(tolerance: Tolerance, system: System) -> float:
    """Of the span, for the first window. A PDE cannot afford one that is far too long."""
    if not system.rhs.is_structured or system.rhs.is_sparse:
        return 1.0
    return _FIRST_SHARE_OF_SETTLING * tolerance.settling or _FIRST_SHARE


def too_short(window: Mesh, system: System) -> Flag:
    """Whether a window is below what floats, or the memory, can resolve."""
    limits, (first, last) = jnp.finfo(window.width.dtype), system.t_span
    least = jnp.maximum(
        _SHORTEST_AFTER_A_BREAK * jnp.minimum(window.origin - first, window.end - window.origin),
        limits.tiny**0.9 * jnp.maximum(last - first, 1),
    )
    return window.width < _SHORTEST_IN_ULPS * limits.eps * window.start + least
