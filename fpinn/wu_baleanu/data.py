"""The paper's data set (its section 3), made from a seed."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from fpinn._jax.chunks import map_in_chunks
from fpinn.checks import whole_number
from fpinn.maps.examples import SHORTEST, SIMULATED_AT_ONCE, as_examples
from fpinn.wu_baleanu.dynamics import iterate_rows

MU_RANGE = (2.0, 3.2)
NU_RANGE = (0.01, 1.0)
VALUE_RANGE = (-0.5, 2.0)
LONGEST = 50

_MU_GRID = np.arange(2000, 3201) / 1000
_NU_GRID = np.arange(1, 101) / 100
_START_EDGES = np.array([0, 21, 41, 61, 81, 101])  # [0, 0.2], (0.2, 0.4], ... in hundredths
_SPLIT_EDGES = (0.65, 0.8)


@dataclass(frozen=True)
class Trajectories:
    """Trajectories with the parameters that made them. Index it with a slice, mask or array.

    Attributes:
        values: Shape (n, 50), padded on the left with zeros.
        lengths: How many values of each row are data.
        mu: The true growth parameters.
        nu: The true orders.
        u0: The true first values.
    """

    values: np.ndarray
    lengths: np.ndarray
    mu: np.ndarray
    nu: np.ndarray
    u0: np.ndarray

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: slice | np.ndarray) -> "Trajectories":
        return Trajectories(*(column[rows] for column in vars(self).values()))

    @property
    def constant(self) -> np.ndarray:
        """Which ones start at a fixed point, and so say nothing of mu or nu."""
        return (self.u0 == 0) | (self.u0 == 1)

    def unpadded(self) -> list[np.ndarray]:
        """The trajectories as `predict` and `infer` take them."""
        return [row[-length:] for row, length in zip(self.values, self.lengths, strict=True)]


class DataSet(NamedTuple):
    """The three parts, 65%, 15% and 20% of the whole, each in random order."""

    train: Trajectories
    validation: Trajectories
    test: Trajectories


def data_set(seed: int = 0, noise: float = 0.0, fraction: float = 1.0) -> DataSet:
    """Make the paper's data set: about 490,000 trajectories.

    Each pair of mu = 2, 2.001, ... 3.2 and nu = 0.01, 0.02, ... 1 gets five starts, one from each
    fifth of [0, 1], with lengths from 10 to 50. A trajectory ends before its first value outside
    [-0.5, 2], and is dropped if fewer than 10 values are left.

    Args:
        seed: Fixes the starts, the lengths, the split and the noise.
        noise: The standard deviation of Gaussian noise added to each observed value.
        fraction: The share of the (mu, nu) pairs to use, drawn at random.
    """
    whole_number(seed, "seed", 0)
    if not 0 <= noise < math.inf:
        raise ValueError(f"noise is a standard deviation, so it must be 0 or more, not {noise}.")
    if not 0 < fraction <= 1:
        raise ValueError(f"fraction must be above 0 and at most 1, not {fraction}.")
    random = np.random.default_rng(seed)
    all_pairs = _MU_GRID.size * _NU_GRID.size
    pairs = random.permutation(all_pairs)[: math.ceil(fraction * all_pairs)]
    hundredths = random.integers(_START_EDGES[:-1], _START_EDGES[1:], (pairs.size, 5)).ravel()
    row, column = np.divmod(pairs.repeat(5), _NU_GRID.size)
    parameters = _MU_GRID[row], _NU_GRID[column], hundredths / 100
    wanted = random.integers(SHORTEST, LONGEST + 1, hundredths.size)

    # Constant trajectories of one value and length are the same input, so they share a part.
    shared_lots = random.random((_START_EDGES[-1], LONGEST + 1))[hundredths, wanted]
    lots = np.where(hundredths % 100 == 0, shared_lots, random.random(wanted.size))

    def survivors(chosen: np.ndarray) -> Trajectories:
        rows = [column[chosen] for column in (*parameters, wanted)]
        values, lengths = np.empty((0, LONGEST)), rows[3]
        if chosen.any():
            values, lengths = map_in_chunks(
                _simulate, rows, SIMULATED_AT_ONCE, "Simulating", threads=True
            )
        order = random.permutation(np.flatnonzero(lengths >= SHORTEST))
        return Trajectories(values, lengths, *rows[:3])[order]

    parts = [survivors(np.digitize(lots, _SPLIT_EDGES) == part) for part in range(3)]
    for part in parts if noise else ():
        is_data = np.arange(LONGEST) >= LONGEST - part.lengths[:, None]
        part.values[is_data] += random.normal(0, noise, part.lengths.sum())
    return DataSet(*parts)


@jax.jit
def _simulate(rows: list[Array]) -> tuple[Array, Array]:
    mu, nu, u0, wanted = rows
    values = iterate_rows(mu, nu, u0, LONGEST)
    return as_examples(values, wanted, (values >= VALUE_RANGE[0]) & (values <= VALUE_RANGE[1]))
