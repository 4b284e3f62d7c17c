"""The fit of one record: y(n) = u(n) + noise, where the hidden u obeys the map.

The hidden values are integrated out by a second-order Kalman filter, and Gauss-Newton steps make
its innovations least. Each step linearizes the map about the last filter's means. Those depend
only on the data so far, so they are independent of the next error. Means that look ahead, as a
joint maximum over u and the parameters has them, give a bias of order noise^2 at any length.

At first u may break the map by some slack, which makes the problem nearly convex; the slack then
shrinks to almost nothing.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from fpinn.maps.algebra import Matrix, bounded_step, dot, minimize
from fpinn.maps.linearization import Belief, Record
from fpinn.maps.smoother import Filtered, Series
from fpinn.maps.unknowns import Unknowns
from fpinn.shapes import Array, Count, Flag, PerComponent, Scalar, Vector

# The length to which short records are padded. It holds the paper's 50 values and a missing u(0).
SHORT = 54
# Random kicks to each step that are tried, as variances over the noise's: none, which is the
# model, and kicks of about half and twice the noise's deviation.
PROCESS_NOISE = np.array([0, 0.3, 4])

# The least noise that is believed, as a share of the largest value: ten ulps for each step.
_ROUNDING = 2e-15
# A fit is a regression while the slack is large, and the true likelihood once it is small. These
# get from one to the other in five steps, each of which starts near its own optimum.
_FIRST_SLACK, _SLACK_RATIO = 0.1, 0.3
# With none, an orbit on the verge of a bifurcation would fit a little noise, and seem very precise.
_LAST_SLACK = 3e-4
_SEARCH_STEPS = 3  # until then, the variance is mostly misfit and not noise
# Slack biases a fit by more the more values count, so these grow from SHORT only as it shrinks.
_REACH_RATIO = 3.0
# The longest record counts whole from the twelfth step. A chunk waits for its slowest record, so
# one that never settles must not go on for much longer.
_MOST_STEPS = 30
# The linearization holds only nearby. A step's limits are shares of a parameter's usual range and,
# for u(0), which the first value nearly gives, of the record's range.
_MAX_CHANGE, _MAX_CHANGE_OF_U0 = 0.3, 0.1
# Means that move with the parameters can make steps swing back and forth. One that undoes half of
# the last halves the stride, which then recovers more slowly than it fell.
_OVERSHOOT, _STRIDE_RECOVERY = 0.5, 1.3
_CONVERGED = 0.1  # standard errors, which adds 1% to an estimate's variance
# A weak pull toward the usual ranges steadies records that say little. It fades with the noise.
_PRIOR_DEVIATION = 0.7  # of half a range; a uniform distribution has 0.58
# Outside a range, the deviation widens to this many times the excess, so the pull lets go.
_PRIOR_WIDENING = 2
# The belief that components are equally noisy, in values. It keeps a variance from reaching zero.
_EQUAL_NOISE_WEIGHT = 2.0


class Fit(NamedTuple):
    """One local fit.

    The columns of `grams` are 1, the unknowns, the closure terms, and for each flaw one for
    each component. There is a matrix for each level of `PROCESS_NOISE`.
    """

    parameters: Vector
    variance: Scalar  # of the noise
    noise: PerComponent  # each component's variance, as a multiple of that
    hidden: Series
    innovations: Series
    precision: Float[Array, "length components components"]  # of those, in units of the noise's
    grams: Float[Array, "levels columns columns"]
    flexibility: Float[Array, " levels"]  # the log-determinant that is paid for u's freedom
    prior: Matrix  # the pull, to be multiplied by the variance and added to a Gram matrix
    bend: Scalar  # by how much the step's slope changes over one deviation of the noise


class _Iterate(NamedTuple):
    step: Count
    belief: Belief
    direction: Vector  # the last Gauss-Newton step, in standard errors
    stride: Scalar  # the share of it that was taken
    converged: Flag


def maximize(
    unknowns: Unknowns, values: Series, observed: Bool[Array, " length"], start: Vector
) -> Fit:
    """Fit the `observed` values, from `start`. The others must be copies of observed ones."""
    record, components = Record(unknowns, values, observed), unknowns.components
    window = components * (1 + len(unknowns.recurrence.delays))
    belief = Belief(
        parameters=start,
        forecast=values,
        hidden=values.at[0].set(start[:components]),
        spread=jnp.zeros((len(values), window, window)),
        variance=_least_variance(record),
        noise=jnp.ones(components),
    )
    last = jax.lax.while_loop(
        lambda now: ~now.converged & (now.step < _MOST_STEPS),
        partial(_improve, record),
        _Iterate(jnp.array(0), belief, jnp.zeros_like(start), jnp.ones(()), jnp.array(False)),
    )
    return _assess(record, last.belief)


def _improve(record: Record, last: _Iterate) -> _Iterate:
    """One pass of the filter, and one Gauss-Newton step."""
    (unknowns, values, observed), now = record, last.belief
    slack = jnp.maximum(_FIRST_SLACK * _SLACK_RATIO**last.step, _LAST_SLACK)
    kalman, system, history, _ = record.linearize(now, slack, probing=False)
    filtered = kalman.forward(system, history)
    reach = SHORT * _REACH_RATIO ** jnp.maximum(last.step - _SEARCH_STEPS - 1, 0)
    counted = observed & (np.arange(len(values)) < reach)
    gram = filtered.gram(counted)
    least = _least_variance(record)
    variance = jnp.maximum(minimize(gram)[0] / _freedom(record, counted), least)
    pull = (last.step >= _SEARCH_STEPS) * variance * _prior(unknowns, now.parameters)
    bounds = unknowns.low - now.parameters, unknowns.high - now.parameters
    change, covariance = bounded_step(gram + pull, *bounds)

    direction = change / jnp.sqrt(jnp.diag(covariance))
    overshot = direction @ last.direction < -_OVERSHOOT * last.direction @ last.direction
    stride = jnp.where(overshot, last.stride / 2, jnp.minimum(_STRIDE_RECOVERY * last.stride, 1))
    change *= jnp.minimum(stride, (_max_change(record) / jnp.abs(change)).min())
    parameters = now.parameters + change

    surprise = filtered.surprise(change)
    hidden = (values - now.noise * surprise).at[0].set(parameters[: unknowns.components])
    moved = jnp.sqrt(jnp.mean((hidden - now.hidden) ** 2 / now.noise, where=observed[:, None]))
    largest = jnp.maximum(stride * jnp.abs(direction).max(), moved)
    converged = (
        ~(largest > _CONVERGED * jnp.sqrt(variance))  # NaN ends the search too
        & ((slack == _LAST_SLACK) | (variance == least))
        & (reach >= record.inside.sum())
    )
    belief = Belief(
        parameters=parameters,
        forecast=values - filtered.errors(change),
        hidden=hidden,
        spread=record.about_own_means(filtered.spread),
        variance=variance,
        noise=_relative_noise(now.noise, filtered, surprise / jnp.sqrt(variance)),
    )
    return _Iterate(last.step + 1, belief, direction, stride, converged)


def _assess(record: Record, last: Belief) -> Fit:
    """Filter once more at each level of process noise, with the columns that rivals need."""
    kalman, system, history, bend = record.linearize(last, _LAST_SLACK, probing=True)

    def with_kicks(level: Scalar) -> Filtered:
        jitter = system.jitter + level * jnp.diag(last.noise)
        return kalman.forward(system._replace(jitter=jitter), history)

    trials = jax.vmap(with_kicks)(PROCESS_NOISE)
    filtered, grams = jax.tree.map(lambda part: part[0], trials), jax.vmap(Filtered.gram)(trials)
    variance = grams[0, 0, 0] / _freedom(record, record.observed)
    return Fit(
        parameters=last.parameters,
        variance=jnp.maximum(variance, _least_variance(record)),
        noise=last.noise,
        hidden=record.values - kalman.backward(system, filtered, jnp.zeros(grams.shape[1] - 1)),
        innovations=filtered.innovation[:, 0] * record.observed[:, None],
        precision=filtered.precision,
        grams=grams,
        flexibility=jnp.log(trials.determinant).sum(axis=1),
        prior=_prior(record.unknowns, last.parameters),
        bend=bend,
    )


def _least_variance(record: Record) -> Scalar:
    length = jnp.maximum(record.inside.sum(), SHORT)
    return (_ROUNDING * length * jnp.abs(record.values).max()) ** 2


def _freedom(record: Record, counted: Bool[Array, " length"]) -> Count:
    return counted.sum() * record.unknowns.components - len(record.unknowns.free)


def _max_change(record: Record) -> Vector:
    unknowns, components = record.unknowns, record.unknowns.components
    return jnp.r_[
        _MAX_CHANGE_OF_U0 * jnp.full(components, jnp.ptp(record.values)),
        _MAX_CHANGE * (unknowns.usual_high - unknowns.usual_low)[components:],
    ]


def _relative_noise(noise: PerComponent, filtered: Filtered, surprise: Series) -> PerComponent:
    """A step of MacKay's iteration for each component's variance, over the mean of those."""
    if len(noise) == 1:
        return noise
    seen = noise**2 * (surprise**2).sum(axis=0) + _EQUAL_NOISE_WEIGHT * noise.min()
    expected = noise * jnp.diag(filtered.precision.sum(axis=0)) + _EQUAL_NOISE_WEIGHT
    return seen / expected / jnp.mean(seen / expected)


def _prior(unknowns: Unknowns, parameters: Vector) -> Matrix:
    """The pull as a quadratic form in (1, changes). It lets go outside the ranges, and of u(0)."""
    pulled = slice(unknowns.components, None)
    low, high = unknowns.usual_low[pulled], unknowns.usual_high[pulled]
    offset, half = parameters[pulled] - (low + high) / 2, (high - low) / 2
    outside = jnp.maximum(jnp.abs(offset) - half, 0)
    rows = jnp.column_stack([offset, np.eye(len(parameters))[pulled]])
    return dot(rows.T / ((_PRIOR_DEVIATION * half) ** 2 + (_PRIOR_WIDENING * outside) ** 2), rows)
