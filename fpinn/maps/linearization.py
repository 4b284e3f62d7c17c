"""A map expanded to second order about a hidden trajectory, as the Kalman filter takes it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from fpinn.maps.algebra import Matrix, dot
from fpinn.maps.iteration import kernel, memory
from fpinn.maps.smoother import Filter, Linearized, Series
from fpinn.maps.unknowns import Unknowns
from fpinn.shapes import Array, PerComponent, Scalar, Vector

# What a Gaussian filter gets wrong: the shift of a curved step's mean, and the gain.
CLOSURE_TERMS = 2
FLAWS = ("offset", "gain", "lost start")

# Where the step is flat, the filter's variance collapses, and its error is far from Gaussian. So
# every step gets this share of the record's mean jitter. On a stable orbit that tends to zero.
_JITTER_FLOOR = 0.025
# At order 1 nothing fades, and the column of a lost start would be zero. It keeps this order's.
_HIGHEST_FADING_ORDER = 0.9


class Belief(NamedTuple):
    """What the last pass of the filter found."""

    parameters: Vector
    forecast: Series  # given the earlier data
    hidden: Series  # given the data so far
    spread: Float[Array, "length window window"]  # the covariance of the windows about that
    variance: Scalar  # of the noise
    noise: PerComponent  # each component's variance, as a multiple of that


class _Expansion(NamedTuple):
    """The step at each hidden window. A curved step shifts the mean, and adds to the variance."""

    growth: Series  # with the shift
    shift: Series
    by_parameter: Float[Array, "parameters length components"]
    slope: Float[Array, "length window components"]
    jitter: Float[Array, "length components components"]
    bend: Scalar  # by how much the slope changes over one deviation of the noise


class Record(NamedTuple):
    """One padded trajectory, and the map that it is to obey."""

    unknowns: Unknowns
    values: Series
    observed: Bool[Array, " length"]

    @property
    def inside(self) -> Bool[Array, " length"]:
        """Which steps are not padding."""
        return self.observed.at[0].set(True)

    def linearize(
        self, now: Belief, slack: Scalar, probing: bool
    ) -> tuple[Filter, Linearized, Matrix, Scalar]:
        """The filter, its system and history, and the bend.

        The system has a column for the misfit and one for each unknown. `probing` adds the closure
        terms, and for each of `FLAWS` a column for each component.
        """
        unknowns, (length, components) = self.unknowns, self.values.shape
        recurrence, step = unknowns.at(now.parameters), self._expand(now)
        terms = [step.growth, *step.by_parameter]
        if probing:
            terms += [step.shift, self._gain_error(now, step.slope)]
        order = jnp.broadcast_to(recurrence.order, components)
        weights, by_order = jax.jvp(lambda a: kernel(a, length), (order,), (jnp.ones_like(order),))
        kernels = jnp.stack([by_order, *[weights] * len(terms)])
        sums_by_order, sums, *others = memory(kernels.mT, jnp.stack([step.growth, *terms]).mT).mT

        def free_term(vector: Vector) -> Series:
            changed = unknowns.at(vector)
            return changed.u0 + changed.order * sums_by_order

        of_start = jnp.moveaxis(jax.jacfwd(free_term)(now.parameters), 2, 0)
        drive = [recurrence.u0 + sums - now.hidden, *of_start[: unknowns.first_of_step], *others]
        target = [self.values - now.hidden, *jnp.zeros_like(jnp.stack(drive[1:]))]
        if probing:
            nothing, ones = jnp.zeros_like(sums), jnp.ones_like(sums)
            # A growth before the first value would be in it, and then fade as the kernel does.
            fading = kernel(jnp.minimum(order, _HIGHEST_FADING_ORDER), length) - 1
            # A gain scales the forecast, as a mean that holds a value's noise would fit that.
            for driven, measured in (nothing, ones), (nothing, now.forecast), (fading, nothing):
                drive += [driven * only for only in np.eye(components)]
                target += [-measured * only for only in np.eye(components)]

        system = Linearized(
            drive=jnp.stack(drive, axis=1) * self.inside[:, None, None],
            slope=step.slope,
            jitter=step.jitter,
            slack=(np.arange(length) > 0) * slack,
            target=jnp.stack(target, axis=1),
            observed=self.observed,
        )
        history = system.drive[0] * (recurrence.history is None)
        return Filter.of(weights, recurrence.delays, now.noise), system, history, step.bend

    def about_own_means(self, spread: Array) -> Array:
        """A lagged value's mean is of its own time, and so is its variance about that."""
        length, components = self.values.shape
        own = jnp.diagonal(spread[:, :components, :components], axis1=1, axis2=2)
        variances = self.unknowns.recurrence.windows(own, jnp.zeros(components))
        return jnp.where(np.eye(spread.shape[1]), variances.reshape(length, 1, -1), spread)

    def _expand(self, now: Belief) -> _Expansion:
        unknowns, (length, components) = self.unknowns, self.values.shape
        recurrence, own = unknowns.at(now.parameters), unknowns.first_of_step
        windows = recurrence.windows(now.hidden).reshape(length, -1)

        def step(window: Vector, of_step: Vector) -> PerComponent:
            changed = unknowns.at(jnp.r_[now.parameters[:own], of_step])
            return changed.step(window.reshape(-1, components))

        def along(function: Callable[[Vector, Vector], Array]) -> Array:
            found = jax.vmap(function, (0, None))(windows, now.parameters[own:])
            return jnp.where(self.inside.reshape(-1, *[1] * (found.ndim - 1)), found, 0)

        slope, curvature = along(jax.jacfwd(step)).mT, along(jax.jacfwd(jax.jacfwd(step)))
        bent = dot(curvature, now.spread[:, None])
        shift = now.variance / 2 * jnp.trace(bent, axis1=2, axis2=3)
        jitter = now.variance / 2 * (bent[:, :, None] * bent.mT[:, None]).sum(axis=(3, 4))
        jitter += _JITTER_FLOOR * jitter.sum(axis=0) / self.inside.sum()
        squares = (curvature**2).sum(axis=(0, 3)) * jnp.tile(now.noise, 1 + len(recurrence.delays))
        bend = jnp.sqrt(now.variance * squares.max() / self.inside.sum())
        by_parameter = jnp.moveaxis(along(jax.jacfwd(step, 1)), 2, 0)
        return _Expansion(along(step) + shift, shift, by_parameter, slope, jitter, bend)

    def _gain_error(self, now: Belief, slope: Array) -> Series:
        """The change of each growth if the filter's gains were larger."""
        length, components = self.values.shape
        errors = (self.values - now.hidden) * self.observed[:, None] / now.noise
        moves = dot(errors[:, None], now.spread[:, :components, :components])[:, 0]
        windows = self.unknowns.recurrence.windows(moves, jnp.zeros(components))
        return dot(windows.reshape(length, 1, -1), slope)[:, 0]
