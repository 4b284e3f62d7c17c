"""`infer`: a map's parameters and order from its trajectories, with intervals and verdicts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Bool, Float, Shaped

from fpinn._jax.chunks import map_in_chunks, rows_at_once
from fpinn._jax.compiled import quick_to_compile
from fpinn._jax.parallel import distribute
from fpinn.checks import require_float64
from fpinn.io.storage import PathLike
from fpinn.maps.adequacy import Observed, Values, flaws
from fpinn.maps.iteration import LONGEST_WITHOUT_FFT
from fpinn.maps.likelihood import SHORT, Fit, maximize
from fpinn.maps.map import Map
from fpinn.maps.records import Given, Records
from fpinn.maps.rivals import Account, Ends, accounts, intervals, separable
from fpinn.maps.starts import scan
from fpinn.maps.unknowns import Ranges, Unknowns

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fpinn.maps.network import Network

Starts = Callable[[Values, Observed], list[Float[np.ndarray, "n unknowns"]]]

MAX_LENGTH = 100_000
MAX_COMPONENTS = 10
MAX_LAGGED = 120  # components times the longest delay

_VALUES_IN_CHUNK = 64 * SHORT  # fitted at once, within a CPU's cache
_VALUES_IN_GROUP = 2**21  # whose fits are held at once, which bounds the memory
_OUTSIDE_PENALTY = 6.0  # in chi-squared, for a hidden u(0) outside its usual range


@dataclass(frozen=True)
class Inference:
    """What `infer` found. Each array has one row for each trajectory.

    Attributes:
        estimates: By name: "u0", and each number that had a range.
        intervals: Their 95% intervals, with the two ends along a last axis.
        noise: The standard deviation of the noise, for each component.
        identifiable: False where there is no estimate, and NaN in its place: the trajectory is
            constant, does not tell the unknowns apart, or is so far off that the fit overflows.
        explained: Whether the map plus independent noise accounts for the data. Where it does
            not, the estimates and intervals mean nothing.
        flaw: Where it does not, the likeliest reason, such as "offset". Elsewhere "".
        observed: The trajectories as given.
        fitted: The estimated true values, shaped like `observed`.
        first_index: The step of each trajectory's first value.
    """

    estimates: dict[str, Float[np.ndarray, " n *entries"]]
    intervals: dict[str, Float[np.ndarray, "n *entries 2"]]
    noise: Float[np.ndarray, " n *components"]
    identifiable: Bool[np.ndarray, " n"]
    explained: Bool[np.ndarray, " n"]
    flaw: Shaped[np.ndarray, " n"]
    observed: list[np.ndarray] = field(repr=False)
    fitted: list[np.ndarray] = field(repr=False)
    first_index: int = 0

    def plot(self, path: PathLike | None = None, names: Sequence[str] | None = None) -> Figure:
        """Draw the first 12 trajectories over their fits, and write `path` if there is one."""
        from fpinn.plots.maps import MOST_PANELS, Trajectory, plot_inference

        first = []
        for row, observed in enumerate(self.observed[:MOST_PANELS]):
            name = f"Trajectory {row}" if names is None else names[row]
            summary, fitted = "not identifiable", None
            if self.identifiable[row]:
                flawed = f"not explained ({self.flaw[row]})"
                summary = self._summary(row) if self.explained[row] else flawed
                fitted = self.fitted[row]
            first.append(Trajectory(name, summary, self.first_index, observed, fitted))
        return plot_inference(first, len(self.observed), path)

    def _summary(self, row: int) -> str:
        from fpinn.plots import plain

        shown = [(name, values[row]) for name, values in self.estimates.items() if name != "u0"]
        return plain(", ".join(f"{name} = {value.round(3)}" for name, value in shown[:3]))

    @classmethod
    def of(cls, unknowns: Unknowns, records: Records, starts: Starts, first_index: int = 0) -> Self:
        """Fit each record from each of its `starts`."""
        (count, components), constant = records.reduce(np.add).shape, records.constant
        estimates = np.full((count, len(unknowns.free)), np.nan)
        ends = np.stack([estimates] * 2)
        noise, fitted = np.zeros((count, components)), records.values.copy()
        flaw = np.full(count, "no signal", dtype=np.dtypes.StringDType())
        if constant.any():
            flaw[constant] = np.where(_at_rest(unknowns, records, constant), "", flaw[constant])

        # Records are padded to SHORT, 4 SHORT, 16 SHORT, ... values, so few shapes are compiled.
        quarterings = np.ceil(np.log2(np.maximum((records.lengths + first_index) / SHORT, 1)) / 2)
        sizes = SHORT * 4 ** quarterings.astype(int)
        for size in np.unique(sizes[~constant]):
            alike = np.flatnonzero((sizes == size) & ~constant)
            groups = -(-alike.size * size * components**2 // _VALUES_IN_GROUP)
            for rows in np.array_split(alike, min(groups, alike.size)):
                index = np.arange(size) - first_index
                values = records.padded(size, rows)[:, index.clip(0)]
                observed = (index >= 0) & (index < records.lengths[rows, None])
                with np.errstate(all="ignore"):
                    found = _best_fit(unknowns, values, observed, starts)
                estimates[rows], ends[:, rows], noise[rows], flaw[rows], hidden = found
                fitted[(records.starts[rows, None] + index)[observed]] = hidden[observed]

        identifiable = np.isfinite(np.hstack([estimates, *ends])).min(axis=1)
        flaw[~identifiable & ~constant & (flaw == "")] = "confounded"
        named = unknowns.named(np.stack([estimates, *ends], axis=1))
        for value in named.values():
            value[~identifiable] = np.nan
        shape = dict(unknowns.shapes)["u0"]
        return cls(
            estimates={name: value[:, 0] for name, value in named.items()},
            intervals={name: np.moveaxis(value[:, 1:], 1, -1) for name, value in named.items()},
            noise=noise.reshape(count, *shape),
            identifiable=identifiable,
            explained=flaw == "",
            flaw=flaw,
            observed=np.split(records.values.reshape(-1, *shape), records.starts[1:]),
            fitted=np.split(fitted.reshape(-1, *shape), records.starts[1:]),
            first_index=first_index,
        )


def infer(
    map: Map, trajectories: Given, ranges: Ranges, network: Network | None = None
) -> Inference:
    """Estimate a map's numbers from trajectories that are exact, or observed with Gaussian noise.

    Each trajectory is fitted alone, and its true u(0) is estimated too.

    Args:
        map: The map. Its numbers that have no range keep their values.
        trajectories: One array of values from u(0) on, with time along its first axis, or several
            of any lengths up to 100,000.
        ranges: `(low, high)` by name, for "order" and for parameters. Estimates stay within them.
        network: One that `train` made for these numbers. Its estimate is a start of the search.

    Raises:
        ValueError: A trajectory is too short or too long, or holds NaN.
    """
    require_float64("maps.infer")
    unknowns = Unknowns.of(map, ranges)
    components, reach = unknowns.components, max(map.delays, default=0)
    if components > MAX_COMPONENTS or components * reach > MAX_LAGGED:
        raise ValueError(
            f"infer takes maps of up to {MAX_COMPONENTS} components, with a longest delay of up to "
            f"{MAX_LAGGED} over their number. This one has {components} and {reach}."
        )
    targets, shape = tuple(unknowns.labels[components:]), np.shape(map.u0)
    if network is not None and (network.targets, network.coding.shape) != (targets, shape):
        raise ValueError(
            f"The network estimates {network.targets} from values of shape {network.coding.shape}, "
            f"but ranges asks for {targets}. Train it on this map and these ranges."
        )
    records = checked_records(unknowns, trajectories)

    def starts(values: Values, observed: Observed) -> list[np.ndarray]:
        best, second = scan(unknowns, values, observed)
        if network is None:
            return [best, second]
        guess = network.estimate_any(values, observed.sum(axis=1))
        return [np.column_stack([values[:, 0], guess]).clip(unknowns.low, unknowns.high), best]

    return Inference.of(unknowns, records, starts)


def checked_records(unknowns: Unknowns, trajectories: Given) -> Records:
    """The trajectories, each with more values than there are unknowns."""
    shortest = len(unknowns.free) // unknowns.components + 1
    remedy = f"infer takes {shortest} to {MAX_LENGTH:,}; leave it out or cut it."
    return Records.of(trajectories, shortest, MAX_LENGTH, remedy, dict(unknowns.shapes)["u0"])


def _at_rest(unknowns: Unknowns, records: Records, chosen: np.ndarray) -> Bool[np.ndarray, " n"]:
    """Whether the chosen records start at a fixed point of the map as it was given."""
    recurrence, firsts = unknowns.recurrence, records.values[records.starts[chosen]]
    windows = firsts[:, None].repeat(1 + len(recurrence.delays), axis=1)
    steps = np.asarray(jax.vmap(recurrence.step)(windows))
    return np.isclose(firsts + steps, firsts, rtol=1e-14, atol=0).all(axis=1)


class _Found(NamedTuple):
    estimates: Float[np.ndarray, "n unknowns"]
    ends: Ends
    noise: Float[np.ndarray, "n components"]
    flaw: Shaped[np.ndarray, " n"]
    hidden: Values


def _maximize_rows(unknowns: Unknowns, rows: tuple[Values, Observed, np.ndarray]) -> Fit:
    return jax.vmap(partial(maximize, unknowns))(*rows)


def _fit_from_each(
    unknowns: Unknowns, values: Values, observed: Observed, starts: list[np.ndarray]
) -> list[Fit]:
    """A fit from each start. Where one repeats a record's first start, so does its fit."""
    count, size, components = values.shape
    run = partial(quick_to_compile(_maximize_rows), distribute(unknowns, split=False))
    chunk, threads = max(1, _VALUES_IN_CHUNK // (size * components**2)), size <= LONGEST_WITHOUT_FFT
    fits = [map_in_chunks(run, (values, observed, starts[0]), chunk, "Inferring", threads)]
    for start in starts[1:]:
        fits.append(jax.tree.map(np.copy, fits[0]))
        rows = np.flatnonzero((start != starts[0]).any(axis=1))
        if rows.size:
            # Fewer rows would get a smaller chunk, and that another compilation.
            least = min(count, rows_at_once(chunk) * jax.device_count())
            rows = np.resize(rows, max(rows.size, least))
            batch = values[rows], observed[rows], start[rows]
            found = map_in_chunks(run, batch, chunk, "Inferring", threads)
            for whole, part in zip(fits[-1], found, strict=True):
                whole[rows] = part
    return fits


def _best_fit(unknowns: Unknowns, values: Values, observed: Observed, starts: Starts) -> _Found:
    """The likeliest fit from any start, and intervals that allow for what it cannot rule out."""
    count, _, components = values.shape
    fits = _fit_from_each(unknowns, values, observed, starts(values, observed))
    freedom = components * observed.sum(axis=1) - len(unknowns.free)
    plains, rivals = zip(*(accounts(fit, freedom) for fit in fits), strict=True)

    def cost(fit: Fit, plain: Account) -> np.ndarray:
        beyond = np.maximum(
            unknowns.usual_low - plain.estimate, plain.estimate - unknowns.usual_high
        )
        outside = (beyond > 2 * plain.stderr)[:, :components].any(axis=1)
        spread = freedom * (np.log(fit.variance) + np.log(fit.noise).mean(axis=1))
        return spread + fit.flexibility[:, 0] + _OUTSIDE_PENALTY * outside

    costs = np.nan_to_num([cost(*pair) for pair in zip(fits, plains, strict=True)], nan=np.inf)
    chosen = costs.argmin(axis=0), np.arange(count)
    best, plain, best_rivals = jax.tree.map(
        lambda *parts: np.stack(parts)[chosen], *zip(fits, plains, rivals, strict=True)
    )

    excess = costs - costs.min(axis=0)
    from_starts = [each._replace(deficit=more) for each, more in zip(plains, excess, strict=True)]
    ends = intervals(plain, best_rivals, from_starts, freedom)
    return _Found(
        estimates=np.where(separable(best)[:, None], best.parameters, np.nan),
        ends=np.clip(ends, unknowns.low, unknowns.high),
        noise=np.sqrt(best.variance[:, None] * best.noise),
        flaw=flaws(best, plain, best_rivals, values, observed),
        hidden=best.hidden,
    )
