"""What `fpinn fit` does with each curve of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fpinn import models
from fpinn.cli.fit_tables import Curve
from fpinn.errors import SolveError
from fpinn.inverse.checks import GroupError
from fpinn.inverse.clock import Clock, default_t0
from fpinn.inverse.fit import fit
from fpinn.inverse.report import Concern, Note
from fpinn.inverse.result import FitResult
from fpinn.io.tables.times import read_time
from fpinn.kernels import Kernel
from fpinn.progress import overall_progress

Record = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    """One model on one curve or on all: its record for JSON, and its result unless it failed."""

    record: Record
    result: FitResult | None = None


@dataclass(frozen=True)
class Plan:
    """The models to fit, the options of `fit`, and what to report besides the estimates."""

    names: Sequence[str]
    options: Mapping[str, Any]
    kernel: Kernel | None
    shared: Sequence[str]
    forecast: Sequence[Any]
    growth: bool

    def model(self, name: str) -> Any:
        return partial(models.BY_NAME[name], kernel=self.kernel)


def fit_curves(curves: Sequence[Curve], plan: Plan, t0: str | None) -> list[Outcome]:
    """Fit each model to each curve, the best model first. Only a lone fit's failure is raised."""
    begin = _shared_t0(curves) if t0 is None else read_time(t0, "--t0")
    options = {name: own | {"t0": begin} for name, own in _options_by_model(plan).items()}
    if plan.shared:
        return _fit_together(curves, plan, options)
    alone = len(plan.names) == 1 and curves[0].group is None

    def fit_models(curve: Curve) -> list[Outcome]:
        outcomes = []
        for name in plan.names:
            try:
                if curve.fault:
                    raise ValueError(curve.fault)
                data = curve.times, curve.values
                result = fit(plan.model(name), *data, sigma=curve.sigma, **options[name])
                record = _head(curve, name) | result.to_dict()
                outcomes.append(Outcome(record | _extras(result, plan, record["notes"]), result))
            except (ValueError, SolveError) as error:
                if alone:
                    raise
                outcomes.append(_failure(curve, name, str(error)))
        return _ranked(outcomes) if len(plan.names) > 1 else outcomes

    outcomes: list[Outcome] = []
    with overall_progress("Fitting", None if len(curves) == 1 else len(curves)) as report:
        for done, curve in enumerate(curves, 1):
            outcomes += fit_models(curve)
            report(done)
    return outcomes


def without_blanks(curves: Sequence[Curve], names: Sequence[str]) -> tuple[list[Curve], float]:
    """The curves that are not blanks, and the mean reading of those that are."""

    def names_of(curve: Curve) -> set[str]:
        return {name.casefold() for name in (curve.group or "", *curve.labels.values())}

    wanted = {part.strip().casefold() for name in names for part in name.split(",")}
    if unknown := wanted.difference(*map(names_of, curves)):
        known = ", ".join(repr(curve.group) for curve in curves[:8] if curve.group)
        remedy = f"The curves are {known}, ..." if known else "Part the curves with --by or --wide."
        raise ValueError(f"--blank names {unknown.pop()!r}, which is no curve. {remedy}")
    blanks = [curve for curve in curves if wanted & names_of(curve)]
    readings = np.concatenate([curve.values for curve in blanks])
    if faults := [curve.fault for curve in blanks if curve.fault]:
        raise ValueError(faults[0])
    if len(blanks) == len(curves) or np.isnan(readings).all():
        raise ValueError("--blank must name some curves that have readings, and not all curves.")
    return [curve for curve in curves if not wanted & names_of(curve)], float(np.nanmean(readings))


def _fit_together(
    curves: Sequence[Curve], plan: Plan, options: Mapping[str, Record]
) -> list[Outcome]:
    """One fit for each model. A curve that any of them refuses is left out of all."""
    if len(curves) < 2:
        raise ValueError("--shared needs several curves. Part them with --by or --wide.")
    failures = [_failure(curve, plan.names[0], curve.fault) for curve in curves if curve.fault]
    kept = {str(curve.group): curve for curve in curves if not curve.fault}
    outcomes: list[Outcome] = []
    while kept and len(outcomes) < len(plan.names):
        name, (first, *others) = plan.names[len(outcomes)], kept.values()
        t = first.times.append([curve.times for curve in others])
        y = np.concatenate([curve.values for curve in kept.values()])
        sigmas = [curve.sigma for curve in kept.values() if curve.sigma is not None]
        groups = np.repeat(np.array([*kept], object), [len(c.values) for c in kept.values()])
        try:
            sigma = np.concatenate(sigmas) if sigmas else None
            result = fit(plan.model(name), t, y, sigma=sigma, groups=groups, **options[name])
        except GroupError as error:
            failures += [_failure(kept.pop(at), name, why) for at, why in error.causes.items()]
            outcomes = []
            continue
        record = result.to_dict()
        record["groups"] = {
            group: {"labels": curve.labels} | _extras(result, plan, record["notes"], group)
            for group, curve in kept.items()
        }
        outcomes.append(Outcome(record, result))
    return (_ranked(outcomes) if len(outcomes) > 1 else outcomes) + failures


def _head(curve: Curve, name: str) -> Record:
    head = {"group": curve.group, "labels": curve.labels, "model": name}
    return {key: entry for key, entry in head.items() if entry}


def _failure(curve: Curve, name: str, cause: str) -> Outcome:
    blank = dict.fromkeys(("estimates", "stderr", "intervals", "rmse"))
    return Outcome(_head(curve, name) | blank | {"error": cause})


def _shared_t0(curves: Sequence[Curve]) -> Any:
    ends = [end for curve in curves for end in (curve.times.min(), curve.times.max())]
    if curves[0].times.dtype.kind == "M":
        return min(ends)
    return default_t0(Clock.for_times(ends).read(ends))


def _options_by_model(plan: Plan) -> dict[str, Record]:
    """Each model gets the settings of its own parameters. A name that none has is a slip."""
    options, settings = dict(plan.options), ("fixed", "bounds", "start")
    added = ["background"] * (options["background"] is True)
    known = {name: [*plan.model(name)().definition.numbers, *added] for name in plan.names}
    everyone = list(dict.fromkeys(label for labels in known.values() for label in labels))
    named = [*plan.shared, *(label for kind in settings for label in options[kind])]
    if unknown := [label for label in named if label not in everyone]:
        raise ValueError(
            f"There is no parameter {unknown[0]!r}. The parameters are {', '.join(everyone)}."
        )
    return {
        name: options
        | {kind: {k: v for k, v in options[kind].items() if k in own} for kind in settings}
        | {"shared": [label for label in plan.shared if label in own]}
        for name, own in known.items()
    }


def _extras(result: FitResult, plan: Plan, notes: list[str], group: str | None = None) -> Record:
    """The growth numbers and the forecasts of one curve, where they were asked for."""
    extras: Record = {"forecast": []} if plan.forecast else {}
    if plan.growth:
        extras["growth"] = {k: v._asdict() for k, v in result.growth(group=group).items()}
    for time in plan.forecast:
        try:
            extras["forecast"].append(_forecast(result, time, group))
        except SolveError as error:
            notes.append(Note.on(Concern.NO_FORECAST, f"There is no forecast for {time}. {error}"))
    return extras


def _forecast(result: FitResult, time: Any, group: str | None) -> Record:
    t = float(result.clock.read(time))
    return {
        "time": t if result.clock.origin is None else result.clock.spell(t),
        "value": float(result.predict(t, group=group)),
        "confidence": [float(edge) for edge in result.band(t, group=group)],
        "prediction": [float(edge) for edge in result.band(t, prediction=True, group=group)],
    }


def _ranked(outcomes: list[Outcome]) -> list[Outcome]:
    outcomes = sorted(outcomes, key=lambda o: (o.result is None, o.record.get("aicc", 0)))
    for outcome in outcomes:
        if outcome.result is not None:
            outcome.record["delta_aicc"] = outcome.record["aicc"] - outcomes[0].record["aicc"]
    return outcomes
