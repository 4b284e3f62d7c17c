"""Other explanations of a curve's shape than memory: a background, a drift, a lag, another law.

Each is fitted with one parameter more than the model at order 1, as the fractional model has.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np

from fpinn.inverse.descent import Matrix, Settings, descend
from fpinn.inverse.errors import Errors, Source
from fpinn.inverse.model import BACKGROUND
from fpinn.inverse.noise import Mixture
from fpinn.inverse.objective import Anchor, Covariance, Linearised, Sampler
from fpinn.inverse.series import Series

_CLOSE_ENOUGH = 0.1  # of a variance: what a rival's search may leave ungained
_MOST_EVALUATIONS = 30
_FIRST_LAG = 0.05  # of the span
_SHAPES = 1e-3, 30.0  # Richards's law is Gompertz's at the lower end
_LOG_RANGE = 40  # e-folds by which its other values may move, short of an overflow
_DIFFERENCE = 1e-6


class Feature(Enum):
    """What a rival has that the model lacks, with the way to fit it."""

    BACKGROUND = "a background", "Fit it with background=True, or give the blank."
    DRIFT = "a linear drift", "Correct the data for it, or add it to the model."
    LAG = "a lag", "Check t0, or use a model with a lag."
    LAW = "Richards's or Gompertz's law", "Use the richards or the gompertz model."

    def __init__(self, phrase: str, remedy: str) -> None:
        self.phrase, self.remedy = phrase, remedy


@dataclass(frozen=True)
class Rival:
    """The best fit with a feature.

    Attributes:
        start: The model's coordinates without the feature.
        x: Its coordinates, of which the model's own come first. None if they mean something else.
        free: Which of them were fitted.
        inside: Which of those are not on a bound.
    """

    feature: Feature
    series: Series
    start: np.ndarray
    x: np.ndarray | None
    free: np.ndarray
    inside: np.ndarray
    curve: np.ndarray
    slopes: Matrix

    @cached_property
    def deviance(self) -> float:
        return self.series.deviance(self.curve, self.slopes[:, self.inside])

    @cached_property
    def errors(self) -> Errors:
        series, rows = self.series, self.series.rows
        cost, _, jacobian = rows.linearised(self.curve, self.slopes)
        freedom = max(len(rows.t) - int(self.free.sum()), 1)
        variance = 1.0 if rows.counts else cost / freedom
        root, unseen = Covariance.of(jacobian, self.free, series.anchor.objective.blur)
        mixture = Mixture.independent(jacobian @ root, variance)
        if series.studies_noise:
            mixture = series.mixture(self.curve, self.slopes[:, self.free], self.slopes @ root)
        source = Source(mixture, freedom, np.zeros((0, root.shape[1])))
        return Errors(root[:, None], root, unseen, [source], variance, freedom)


def features_for(anchor: Anchor) -> Iterator[Feature]:
    """The features that apply to a model, and that it does not have already."""
    parameters, model = anchor.objective.parameters, anchor.objective.parameters.model
    if model.law and model.law.name != "richards":
        rate = parameters.values_at(anchor.point.x)["rate"]
        if rate > 0 and model.law.name in ("exponential", "logistic", "gompertz", "baranyi"):
            yield Feature.LAW
    if not (model.has_background and parameters.free[parameters.positions[BACKGROUND]]):
        yield Feature.BACKGROUND
    yield Feature.DRIFT
    # A measure may look back to before t0, and a PDE's first moments may have no values.
    if model.measure is None and anchor.objective.data.probes.x is None:
        yield Feature.LAG


def added_terms(series: Series, feature: Feature) -> Matrix:
    """A constant or a slope for each component, scaled so that 1 is as large as the data."""
    rows, (t0, end) = series.rows, series.anchor.objective.parameters.model.t_span
    terms = 1.0 * (rows.component[:, None] == np.unique(rows.component))
    terms *= ((rows.t - t0) / (end - t0))[:, None] if feature is Feature.DRIFT else 1
    sizes = np.linalg.norm(rows.sensitivity(series.own[0])[:, None] * terms, axis=0)
    return terms * rows.size / np.where(sizes > 0, sizes, 1)


def fit_rival(series: Series, anchor: Anchor, feature: Feature) -> Rival:
    """Fit the anchor's model with a feature."""
    parameters = anchor.objective.parameters
    box = np.stack([anchor.point.x, parameters.lower, parameters.upper])
    steps = parameters.coordinates.longest_steps
    if feature is Feature.LAW:
        sample, box = _richards(series, anchor)
        steps = np.full(box.shape[1], 2.0)
    elif feature is Feature.LAG:
        sample, box, steps = _delayed(series, anchor), np.c_[box, [_FIRST_LAG, 0, 1]], [*steps, 0.1]
    else:
        terms, predict = added_terms(series, feature), series.predictions(anchor)
        extra = np.tile([[0], [-np.inf], [np.inf]], terms.shape[1])
        box, steps = np.c_[box, extra], np.r_[steps, np.ones(terms.shape[1])]

        def sample(z: np.ndarray) -> Linearised:
            curve, slopes = predict(z[: len(anchor.point.x)])
            return curve + terms @ z[len(anchor.point.x) :], np.hstack([slopes, terms])

    seen: dict[bytes, Linearised] = {}

    def linearise(z: np.ndarray) -> tuple[float, np.ndarray, Matrix]:
        seen[z.tobytes()] = sample(z)
        return series.rows.linearised(*seen[z.tobytes()])

    variance = series.anchor.objective.variance(series.anchor.point.cost)
    settings = Settings(atol=_CLOSE_ENOUGH * variance, evaluations=_MOST_EVALUATIONS)
    z = descend(linearise, box, np.array(steps), settings).x
    own = z if feature in (Feature.BACKGROUND, Feature.DRIFT) else None
    inside = (z > box[1]) & (z < box[2])
    return Rival(feature, series, anchor.point.x, own, box[1] < box[2], inside, *seen[z.tobytes()])


def _delayed(series: Series, anchor: Anchor) -> Sampler:
    """The model's curve, which stays at its start for a share of the span."""
    t0, end = anchor.objective.parameters.model.t_span
    rows = series.rows
    keys = rows.component * 2.0 + (rows.t - t0) / (end - t0)  # they rise from row to row

    def sample(z: np.ndarray) -> Linearised:
        curve, slopes = series.predictions(anchor, z[-1] * (end - t0))(z[:-1])
        # The slope between neighbouring rows is close enough to steer by.
        speed = np.zeros_like(curve)
        for own in np.split(rows.firsts, np.flatnonzero(np.diff(rows.component[rows.firsts])) + 1):
            speed[own] = np.gradient(curve[own], keys[own]) if len(own) > 1 else 0
        speed = speed[rows.firsts].repeat(np.diff(rows.firsts, append=len(curve)))
        return curve, np.column_stack([slopes, -speed * (rows.t > t0 + z[-1] * (end - t0))])

    return sample


def _richards(series: Series, anchor: Anchor) -> tuple[Sampler, np.ndarray]:
    """Richards's closed form, and its start and bounds.

    The coordinates are log u0, log capacity, log(rate * shape), the shape, a background and a lag.
    The last two are fitted only if the model has them.
    """
    parameters, rows = anchor.objective.parameters, series.rows
    values, (t0, end) = parameters.values_at(anchor.point.x), parameters.model.t_span
    top = np.abs(rows.y).max()

    def sample(z: np.ndarray) -> Linearised:
        moved = z + _DIFFERENCE * np.eye(len(z) + 1, len(z), -1)
        start, capacity, speed, shape, background, lag = moved.T[..., None]
        elapsed = rows.t - t0
        if "lag" in values:  # a smooth turn from rest, about as sharp as the model's
            elapsed = (elapsed**4 + (lag * (end - t0)) ** 4) ** 0.25 - lag * (end - t0)
        with np.errstate(all="ignore"):
            room = np.expm1(shape * (capacity - start)) * np.exp(-np.exp(speed) * elapsed)
            curves = np.exp(capacity - np.log1p(room) / shape) + top * background
            return curves[0], (curves[1:] - curves[0]).T / _DIFFERENCE

    u0 = np.clip(values["u0"], 1e-12 * top, None)
    capacity = np.clip(values.get("capacity", np.inf), 1e-6 * top, 10 * top)
    shape = _SHAPES[0] if parameters.model.name == "gompertz" else 1.0
    extras = values.get(BACKGROUND, 0) / top, values.get("lag", 0) / (end - t0)
    start = np.r_[np.log([u0, capacity, values["rate"]]), shape, extras]
    is_free = dict(zip(parameters.labels, parameters.free, strict=True))
    free = np.array([is_free.get(name, False) for name in (BACKGROUND, "lag")])
    lower = np.r_[start[:3] - _LOG_RANGE, _SHAPES[0], np.where(free, [-np.inf, 0], extras)]
    upper = np.r_[start[:3] + _LOG_RANGE, _SHAPES[1], np.where(free, np.inf, extras)]
    return sample, np.stack([start, lower, upper])
