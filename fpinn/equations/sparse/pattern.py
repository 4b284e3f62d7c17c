"""Where a sparse Jacobian has entries, and how to compute and to factorise them cheaply."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int
from scipy import sparse
from scipy.sparse.linalg import spilu

MAX_ENTRIES = 2_000_000
_MOST_PADDING = 6  # of a row's length, in a product; each further group of rows is compiled too
_MOST_PASSES = 500  # through the right-hand side's derivative, for one Jacobian
_MOST_FILLED = 0.1  # of the matrix; beyond it, dense algebra is as quick
_MOST_WORK = 1500  # products in a factorisation, for each entry. A plane grid needs up to 1,000.
_CROWDED = 10  # times the root of the size: so many neighbours would slow the ordering down

Indices = Int[np.ndarray, " indices"]


class Elimination(NamedTuple):
    """An order of the components that keeps LU factors sparse."""

    order: Indices
    affordable: bool  # else the factors fill up all the same, as for a random network


@dataclass(frozen=True, eq=False)
class Pattern:
    """The entries by rows, with the whole diagonal.

    Columns of one colour share no row, so one forward derivative gives them all (Curtis, Powell
    and Reid, 1974). The row of a *hub* would need too many colours, and takes a reverse derivative.
    """

    rows: Indices
    columns: Indices
    colours: Indices
    hubs: Indices

    @classmethod
    def of(cls, entries: sparse.csr_array, reversible: bool) -> Self | None:
        """The pattern of a matrix, unless it is too full to gain from that."""
        size = entries.shape[0]
        entries = entries + sparse.eye_array(size, dtype=bool)
        lengths = np.diff(entries.indptr)
        longest_first = np.argsort(-lengths)
        passes = np.arange(size) + lengths[longest_first]  # at least, with so many hubs
        count = passes.argmin() if reversible else 0
        if entries.nnz > min(MAX_ENTRIES, _MOST_FILLED * size**2) or passes[count] > _MOST_PASSES:
            return None
        entries.sort_indices()
        colours = _coloured(entries[longest_first[count:]])
        rows = np.arange(size).repeat(lengths)
        # JAX remembers an array's type, so each must be the same in 32-bit mode.
        parts = rows, entries.indices, colours, longest_first[:count]
        return cls(*(part.astype(np.int32) for part in parts))

    @property
    def size(self) -> int:
        return len(self.colours)

    @cached_property
    def places(self) -> Indices:
        """Of each entry among the derivatives, laid end to end: the colours', then the hubs'."""
        passes = np.full(self.size, -1, np.int32)
        passes[self.hubs] = self.colours.max() + 1 + np.arange(len(self.hubs))
        of_hub = passes[self.rows] * self.size + self.columns
        return np.where(of_hub < 0, self.colours[self.columns] * self.size + self.rows, of_hub)

    @cached_property
    def padded_rows(self) -> tuple[list[Indices], Indices]:
        """Groups of rows of like length, and each row's place among them.

        A group has a column for each of its rows, with that row's entries and then -1.
        """
        starts, lengths = self._row_starts[:-1], np.diff(self._row_starts)
        ranks, groups = (np.log(lengths) / np.log(_MOST_PADDING)).astype(int), []
        for own in (ranks == rank for rank in np.unique(ranks)):
            steps = np.arange(lengths[own].max(), dtype=np.int32)[:, None]
            groups.append(np.where(steps < lengths[own], starts[own] + steps, -1))
        return groups, np.argsort(np.argsort(ranks, stable=True)).astype(np.int32)

    def matrix(self, values: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((values, self.columns, self._row_starts), (self.size, self.size))

    def rearranged(self, values: np.ndarray) -> sparse.csc_array:
        """A diagonal block for each row of `values`, in the order of elimination."""
        own, blocks = self._rearranged_numbers, np.arange(len(values), dtype=np.int32)[:, None]
        starts = np.append(np.int32(0), own.indptr[1:] + own.nnz * blocks)
        parts = values[:, own.data - 1].ravel(), (own.indices + self.size * blocks).ravel(), starts
        return sparse.csc_array(parts, (len(values) * self.size,) * 2)

    @cached_property
    def elimination(self) -> Elimination:
        """By minimum degree, which SciPy offers only as a part of a factorisation."""
        graph = self.matrix(np.ones(len(self.rows)))
        graph = graph + graph.T
        crowded = np.diff(graph.indptr) > _CROWDED * self.size**0.5
        rest = np.flatnonzero(~crowded)
        dominant = graph[rest][:, rest] + 4 * self.size * sparse.eye_array(len(rest))
        rough = spilu(
            dominant.tocsc(), 1, 1, permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True}
        )
        order = np.r_[rest[np.argsort(rough.perm_c)], np.flatnonzero(crowded)]
        return Elimination(order, _within(graph[order][:, order], _MOST_WORK * len(self.rows)))

    @cached_property
    def _row_starts(self) -> Indices:
        return np.searchsorted(self.rows, np.arange(self.size + 1)).astype(np.int32)

    @cached_property
    def _rearranged_numbers(self) -> sparse.csc_array:
        order = self.elimination.order
        return self.matrix(np.arange(len(self.rows)) + 1)[order][:, order].tocsc()


def _coloured(entries: sparse.csr_array) -> Indices:
    """For each column in turn, the first colour that none of its rows has yet."""
    by_column = entries.tocsc()
    taken, colours = [0] * entries.shape[0], []  # a bit for each colour
    for rows in map(np.ndarray.tolist, np.split(by_column.indices, by_column.indptr[1:-1])):
        used = 0
        for row in rows:
            used |= taken[row]
        lowest_free = ~used & (used + 1)
        for row in rows:
            taken[row] |= lowest_free
        colours.append(lowest_free.bit_length() - 1)
    return np.array(colours)


def _within(graph: sparse.csr_array, work: float) -> bool:
    """Whether eliminating a symmetric matrix in its own order takes at most so many products."""
    later = sparse.triu(graph, 1, "csr")
    neighbours = [set(row.tolist()) for row in np.split(later.indices, later.indptr[1:-1])]
    for own in neighbours:
        if (work := work - len(own) ** 2) < 0:
            return False
        if own:  # the next of them to go inherits the others
            own.remove(heir := min(own))
            neighbours[heir] |= own
            own.clear()
    return True
