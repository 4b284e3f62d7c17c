"""What the data of a problem say before any training: its sizes, rates and lengths."""

from functools import cached_property, partial

import jax
import numpy as np
from jaxtyping import Bool, Float

from fpinn._jax.compiled import quick_to_compile
from fpinn.pde.definition import Definition
from fpinn.pde.domains import Ball, Domain, Region
from fpinn.pde.pinn.points import Pool
from fpinn.pde.pinn.probe import Probe, probed
from fpinn.pde.pinn.residual import Batch, Samples, Surface
from fpinn.pde.pinn.timeline import Nodes, Timeline, damped
from fpinn.pde.pinn.trial import Trial
from fpinn.shapes import Array, PerField, Points
from fpinn.solvers.trial import Frame

ByTime = Float[np.ndarray, "times fields"]

_POINTS = 256  # inside, and as many on the boundary
_SOME = slice(15, None, 16)  # of the fine times
_MODES = 15  # a network's error decays 1 + this / dimension times as fast as the slowest mode
_SMALLEST_KNEE = 1e-4
_DRIFT_BEYOND = 30  # times the data's range, from which the drift of u sets its scale
_EARLY = 1e-5  # the network's clock x over its knee, when the data are compared with the equation
_MISFIT = 0.05  # of the change inside by then, above which the boundary has a layer
_ROUNDING = 1e-12
_TINY = np.finfo(float).tiny ** 0.5


class Survey:
    """The scales of a problem, from which its trial solution and its residuals' weights follow.

    Attributes:
        slowest: The rate at which each field's smoothest mode diffuses away.
        decay: The rate at which it reacts away.
        spreading: Its largest diffusivity.
        a: With `b`, the coefficients on each side. Both are 0 where a field has no condition.
    """

    def __init__(
        self, definition: Definition, domain: Domain, timeline: Timeline, pool: Pool
    ) -> None:
        self.definition, self.domain, self.timeline = definition, domain, timeline
        times = timeline.fine.elapsed
        x, self.surface = pool.inside(0, _POINTS), pool.outside(0, _POINTS)
        probe = quick_to_compile(probed)(definition, times[_SOME], times, x, self.surface)
        self.probe: Probe = jax.tree.map(np.asarray, probe)
        if not (finite := np.isfinite(self.probe.initial).all(axis=(1, 2))).all():
            where = np.r_[x, self.surface.x][finite.argmin()].squeeze()
            raise ValueError(f"u0 or derivatives0 is not finite at x = {where}. Correct it there.")

        self.half_widths, self.gain = (domain.high - domain.low) / 2, timeline.fine.gain[_SOME]
        slopes, both = self.probe.slopes, (self.probe.slopes, self.probe.other_slopes)
        squares = (np.pi / 2 / self.half_widths) ** 2
        self.slowest = np.median(slopes.diffusivity @ squares, axis=(0, 1)).clip(0)
        self.decay = np.median(-slopes.reaction, axis=(0, 1)).clip(0)
        self.spreading = np.max([each.spreading for each in both], axis=(0, 1, 2))
        mobile = self.spreading + np.max([each.transport for each in both], axis=(0, 1, 2)) > 0
        none = np.zeros((2, definition.fields))
        coefficients = [none if side is None else side[:2] for side in definition.sides]
        self.a, self.b = np.stack(coefficients, axis=1) * mobile

    @property
    def rate(self) -> PerField:
        """That at which a network's error decays."""
        return (1 + _MODES / self.domain.dimension) * self.slowest + self.decay

    @property
    def linear(self) -> bool:
        return all(map(partial(np.allclose, atol=0), self.probe.slopes, self.probe.other_slopes))

    @property
    def given(self) -> Bool[np.ndarray, "sides fields"]:
        """Where a condition gives u itself."""
        return (self.a != 0) & (self.b == 0)

    @property
    def learnt(self) -> bool:
        """Whether some boundary condition is not built into the trial solution."""
        return bool((((self.a != 0) | (self.b != 0)) & (self.trial.pinned.T == 0)).any())

    @property
    def size(self) -> PerField:
        """A first guess at max |u|."""
        return self.trial.frame.scale + np.abs(self.trial.frame.u_start)

    @property
    def step_at_the_boundary(self) -> PerField:
        """How far u0 is from the value that a side gives it, beyond what u moves by at once."""
        side, probe = self.surface.side, self.probe
        step = np.abs(probe.initial[_POINTS:, 0] - probe.values[:, 0] / self.a[side])
        moved = self.timeline.fine.gain[0] * np.abs(probe.f[:, 0]).max(axis=0)
        return np.where(self.given[side], step, 0).max(axis=0, initial=0) - 2 * moved

    @cached_property
    def trial(self) -> Trial:
        domain, (pinned, level), times = self.domain, self._pinned(), self.timeline.fine.elapsed
        fastest = self.slowest + np.abs(self.probe.slopes.reaction).max(axis=(0, 1))
        knee = max(1 / (1 + (fastest * self.gain[-1]).max()), _SMALLEST_KNEE)
        t0, span, power, knee = np.array(
            [self.definition.in_time.t_span[0], times[-1], self.timeline.power, knee]
        )
        frame = Frame(t0, 0 * t0, span, power, knee, level, self._scale(level))

        periodic = np.resize(
            [side is None for side in self.definition.sides[::2]], domain.dimension
        )
        walls = self.half_widths[:1] if isinstance(domain, Ball) else self.half_widths[~periodic]
        thickness = np.sqrt(self.spreading * self.gain).max(axis=1) + _TINY
        return Trial(
            frame,
            domain.low + self.half_widths,
            self.half_widths,
            pinned.T.astype(float),
            thickness[-1] / (walls if self._has_layers(frame) else walls[:0]),
            np.log(thickness[-1] / thickness[0]) / np.log(span / times[_SOME][0]),
            tuple(periodic.tolist()),
            isinstance(domain, Ball),
        )

    def batch(self, nodes: Nodes, x: Points, surface: Surface, unit: PerField) -> Batch:
        """Weights that make each residual about the error that it causes, in this `unit`."""
        rule = self.timeline.rule(nodes)
        lengths = self._lengths(rule.gain)
        # Beside a side where u is given, a residual has no room to build an error.
        weight = np.ones((len(x), *lengths.shape))
        for depth, given in zip(self.domain.depths(x).T, self.given, strict=True):
            weight[..., given] *= np.tanh(depth[:, None, None] / lengths[:, given])
        outside = self.surface_weights(surface, rule.gain)
        return Batch(rule, damped(rule, self.rate), x, surface, np.r_[weight, outside] / unit)

    def surface_weights(self, surface: Surface, gain: ByTime) -> Samples:
        """The error that a boundary's misfit of 1 causes."""
        side = surface.side if surface.side.ndim > 1 else surface.side[:, None]
        a, b = np.abs(self.a[side]), np.abs(self.b[side])
        return np.where(a + b > 0, 1 / (a + b / self._lengths(gain)), 0)

    def _lengths(self, gain: ByTime) -> ByTime:
        """How far an error spreads before it has decayed."""
        return np.sqrt(self.spreading * gain / (1 + self.rate * gain)) + _TINY

    def _pinned(self) -> tuple[Bool[np.ndarray, "sides fields"], PerField]:
        """The sides on which a field is held at one constant level; and that, or else u0's mean."""
        pinned, level = np.zeros(self.a.shape, bool), self.probe.initial[:, 0].mean(axis=0)
        for side, field in np.argwhere(self.given & (not isinstance(self.domain, Region))):
            held = self.probe.values[self.surface.side == side, :, field] / self.a[side, field]
            if np.ptp(held) == 0 and (held[0, 0] == level[field] or not pinned[:, field].any()):
                pinned[side, field], level[field] = True, held[0, 0]
        return pinned, level

    def _scale(self, level: PerField) -> PerField:
        """How far each field may be from its level."""
        probe, gain, span = self.probe, self.gain, self.timeline.fine.elapsed[-1]
        pull = probe.values[:, _SOME] - self.a[self.surface.side, None] * level
        swing = span * probe.initial[:, 1:] / (1 + np.sqrt(self.slowest * gain[-1]))
        parts = probe.initial[:, :1] - level, pull * self.surface_weights(self.surface, gain), swing
        data = np.max([_largest(part) for part in parts], axis=0)
        drift = _largest(probe.f * gain / (1 + (self.slowest + self.decay) * gain))
        scale = np.where(drift > _DRIFT_BEYOND * data, drift, data)
        return np.where(scale > _ROUNDING * np.abs(level), scale, scale.max())

    def _has_layers(self, frame: Frame) -> bool:
        """Whether the equation, left to itself, would leave the boundary's data at once."""
        if isinstance(self.domain, Region) or not self.spreading.any():
            return False
        probe, side, fine = self.probe, self.surface.side, self.timeline.fine
        u, slope = (
            np.einsum("ftk,pkf->ptf", fine.free[:, _SOME], part)
            for part in (probe.initial[_POINTS:], probe.normal_slopes)
        )
        moved = self.gain * probe.f
        misfit = self.a[side, None] * (u + moved[_POINTS:]) + self.b[side, None] * slope
        misfit = (misfit - probe.values[:, _SOME]) * self.surface_weights(self.surface, self.gain)
        rounding = _ROUNDING * (frame.scale + abs(frame.u_start))
        allowed = _MISFIT * np.abs(moved).max(axis=0) + rounding
        early = np.argmax(self.gain >= _EARLY * frame.knee * self.gain[-1], axis=0)
        return bool((np.abs(misfit) > allowed)[:, early, np.arange(len(early))].any())


def _largest(values: Array) -> PerField:
    return np.abs(values).max(axis=(0, 1), initial=0)
