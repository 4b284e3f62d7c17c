"""A user's times, values, places and labels, checked and turned into `Observations`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fpinn.checks import with_gaps
from fpinn.inverse.observations import Observations, Probes

NOISES = "additive", "multiplicative", "counts"
MAX_GROUPS = 500
MAX_POINTS = 20_000_000


def observe(
    t: np.ndarray,
    y: Any,
    components: int,
    observed: int | Sequence[int] | None,
    sigma: Any,
    noise: str,
    membership: np.ndarray | None = None,
    x: np.ndarray | None = None,
) -> Observations:
    """Check a user's arrays against an equation with the given number of components."""
    if noise not in NOISES:
        raise ValueError(
            f"noise must be 'auto', 'counts', 'additive' or 'multiplicative', not {noise!r}."
        )
    y = with_gaps(y, "y")
    if t.ndim != 1 or y.ndim not in (1, 2) or len(y) != len(t):
        raise ValueError(
            f"t has shape {t.shape} and y has shape {y.shape}. "
            "Give a 1-D t, and one value or one row of y for each time."
        )
    if y.size > MAX_POINTS:
        raise ValueError(f"A fit takes up to {MAX_POINTS:,} points. Average neighbouring ones.")
    if np.isinf(t).any() or np.isinf(y).any():
        raise ValueError("The data contain infinity. Correct it, or mark it as a gap with NaN.")
    y = y[:, None] if y.ndim == 1 else y
    component = _components(y.shape[1], components, observed)
    if noise == "counts" and sigma is not None:
        raise ValueError("The variance of a count follows from its mean. Leave out sigma.")
    sigma = _sigma(sigma, y.shape)

    present = ~(np.isnan(t)[:, None] | np.isnan(y) | np.isnan(sigma))
    if not present.any():
        raise ValueError("No point has both a time and a value. Check the data.")
    dropped = int((~present)[:, present.any(axis=0)].sum())  # an all-NaN column is unobserved
    probes, row = Probes(t, x).at(~np.isnan(t)), np.cumsum(~np.isnan(t), dtype=np.int32) - 1
    sites, row = probes.sites, row[:, None]
    apart = t, None if x is None else sites[row[:, 0]], membership
    replicate = _replicates(np.stack([key for key in apart if key is not None]), component)
    t, y, component, sigma, row, replicate = (
        a[present] for a in np.broadcast_arrays(t[:, None], y, component, sigma, row, replicate)
    )
    if not ((sigma > 0) & (sigma < np.inf)).all():
        raise ValueError("sigma must be positive and finite. To leave a point out, make it NaN.")
    if noise == "multiplicative" and (y <= 0).any():
        raise ValueError(
            f"Multiplicative noise needs positive values, and {(y <= 0).sum()} of {y.size} are "
            "not. Use additive noise, or leave those points out."
        )
    if noise == "counts" and (y < 0).any():
        raise ValueError(
            f"Counts cannot be negative, and {(y < 0).sum()} of {y.size} are. Correct them, or "
            "mark them as gaps with NaN."
        )
    rank = np.lexsort((y, sites[row], t, component))
    t, y, component, sigma, row, replicate = (
        a[rank] for a in (t, y, component, sigma, row, replicate)
    )
    return Observations(t, y, component, 1 / sigma, noise, dropped, probes, row, replicate)


def split_into_groups(groups: Any, t: np.ndarray) -> tuple[list[str], np.ndarray | None]:
    """The labels as text, in order of appearance, and the group of each time."""
    if groups is None:
        return [""], None
    import pandas as pd

    if np.shape(groups) != t.shape or t.ndim != 1:
        raise ValueError(
            f"groups has shape {np.shape(groups)} and t has shape {t.shape}. Give one label for "
            "each time."
        )
    membership, found = pd.factorize(np.asarray(groups, object))
    labels = [*map(str, found)]
    if (membership < 0).any() or "" in labels or len(set(labels)) < len(labels):
        raise ValueError("A label in groups is missing, or two read alike. Give each row its own.")
    if len(labels) > MAX_GROUPS:
        raise ValueError(f"There are {len(labels):,} groups, and a fit takes up to {MAX_GROUPS}.")
    return labels, membership


def checked_places(x: Any, t: np.ndarray) -> Probes:
    """The times with their places. A row without a place loses its time, which makes it a gap."""
    if x is None:
        return Probes(t)
    x = with_gaps(x, "x")
    if t.ndim != 1 or x.ndim not in (1, 2) or len(x) != len(t):
        raise ValueError(
            f"t has shape {t.shape} and x has shape {x.shape}. Give one time and one place for "
            "each measurement. For values on a grid, flatten np.meshgrid(t, x, indexing='ij')."
        )
    return Probes(np.where(np.isnan(x).reshape(len(x), -1).any(axis=1), np.nan, t), x)


def _replicates(keys: np.ndarray, component: np.ndarray) -> np.ndarray:
    """A number for each entry of y: the k-th row with equal `keys` is of the k-th replicate."""
    order, place = np.lexsort(keys), np.arange(keys.shape[1], dtype=np.int32)
    is_first = np.r_[True, (np.diff(keys[:, order]) != 0).any(axis=0)]
    repeat = np.empty_like(place)
    repeat[order] = place - np.maximum.accumulate(place * is_first)
    same = component[:, None] == component
    return (repeat[:, None] * same.sum(axis=1) + np.tril(same, -1).sum(axis=1)).astype(np.int32)


def _components(columns: int, components: int, observed: int | Sequence[int] | None) -> np.ndarray:
    """The component that each column of y measures."""
    if observed is None:
        if components not in (1, columns):
            raise ValueError(
                f"The model gives {components} components and y has {columns} column(s). Say "
                "which they measure, as in observed=[0], or fill the others with NaN."
            )
        return np.arange(columns) % components  # the columns of a scalar equation are replicates
    chosen = np.atleast_1d(observed)
    if chosen.shape != (columns,) or not np.isin(chosen, np.arange(components)).all():
        raise ValueError(
            f"observed must give a component from 0 to {components - 1} for each of y's "
            f"{columns} column(s), not {observed!r}."
        )
    return chosen.astype(int)


def _sigma(sigma: Any, shape: tuple[int, ...]) -> np.ndarray:
    sigma = with_gaps(1.0 if sigma is None else sigma, "sigma")
    if sigma.shape == shape[:1]:
        return sigma[:, None]
    if sigma.shape not in ((), shape[1:], shape):
        raise ValueError(
            f"sigma has shape {sigma.shape}. Give one number, or one for each time, for each "
            "column of y, or for each value."
        )
    return sigma
