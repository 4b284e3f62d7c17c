"""The time axis of a family: a mesh that resolves its curves, and the trunk on that mesh."""

import numpy as np

from fpinn.family.network import time_units
from fpinn.family.residual import NODES
from fpinn.march.mesh import Mesh, graded_edges

MAX_PANELS = 160
_RANKS = (24, 40, 64, 104, 168)  # few, because each is compiled anew
_UNITS = 6  # on each panel
_SHARPNESS = 0.35  # a unit's slope times its distance from the next
_GRADING = 8
_EVEN_PANELS = 6  # over the whole span, at first
_START_SHARE = 0.02  # of rtol, for t^order at the end of the first panel
_PANELS_IN_STEP = 4  # their number is a multiple of this, as each is compiled anew
_CHECKS = (np.arange(2 * NODES) + 0.5) / (2 * NODES)
_CHECKS[-1] = 1.0


def first_mesh(starts: np.ndarray, order: float, rtol: float) -> np.ndarray:
    """Edges that shrink toward each of `starts`, until t^order is well below the tolerance."""
    edges = [np.ones(1)]
    for start, stop in zip(starts, [*starts[1:], 1.0], strict=True):
        panels = int(np.ceil(_EVEN_PANELS * (stop - start)))
        width = (stop - start) / panels
        depth = np.ceil(np.log(_START_SHARE * rtol / width**order) / (-order * np.log(_GRADING)))
        offsets = (stop - start) * graded_edges(panels, int(max(depth, 1)), _GRADING)[:-1]
        edges.append(start + offsets * (offsets > _narrowest(start)))
    return np.unique(np.concatenate(edges))


def refined(edges: np.ndarray, starts: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Split the panels whose `excess` is above 1, and the next worst up to the next size."""
    mesh = Mesh.from_edges(edges, starts)
    excess = np.where(mesh.width > _GRADING * _narrowest(edges[:-1]), excess, 0)
    if not (needed := int(np.sum(excess > 1))):
        return edges
    total = min(-(-(len(excess) + needed) // _PANELS_IN_STEP) * _PANELS_IN_STEP, MAX_PANELS)
    chosen = np.argsort(-excess)[: min(max(total - len(excess), 0), np.count_nonzero(excess))]
    return mesh.split(chosen).edges


def principal_modes(curves: np.ndarray, tolerance: float) -> np.ndarray:
    """Orthonormal rows that span the rows of `curves` to within `tolerance`."""
    modes = np.linalg.svd(np.linalg.qr(curves, mode="r"), full_matrices=False)[2]
    for rank in _RANKS:
        if np.abs(curves - curves @ modes[:rank].T @ modes[:rank]).max() <= tolerance:
            break
    return np.pad(modes[:rank], ((0, max(rank - len(modes), 0)), (0, 0)))


def fit_trunk(
    edges: np.ndarray, starts: np.ndarray, modes: np.ndarray, amounts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit the trunk to `modes` between the nodes too, which shows where the mesh is too coarse.

    Returns:
        The hidden units, the output weights, and each panel's largest misfit among the curves
        `amounts @ modes`.
    """
    rank, panels = len(modes), len(edges) - 1
    points = (edges[:-1, None] + np.diff(edges)[:, None] * _CHECKS).reshape(-1)
    at_nodes = modes.T.reshape(panels * NODES, -1)
    values = Mesh.from_edges(edges).interpolation(NODES, points) @ at_nodes
    units = _place_units(edges, starts)
    features = time_units(units, points)
    kernel = np.linalg.lstsq(features, values, rcond=1e-10)[0]
    misfit = (features @ kernel - values).reshape(-1, rank) @ amounts.T
    return units, kernel, np.abs(misfit).reshape(panels, -1).max(axis=1)


def _place_units(edges: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Units that are as dense as the panels, with a few beyond each end of each segment."""
    segments = []
    for start, stop in zip(starts, [*starts[1:], 1.0], strict=True):
        marks = np.log(edges[(edges > start) & (edges <= stop)] - start)
        gaps = np.repeat(np.diff(marks, prepend=marks[0] - np.log(_GRADING)) / _UNITS, _UNITS)
        # Sigmoids approximate best where their spacing changes slowly.
        window = np.hanning(_UNITS + 3)
        padded = np.pad(gaps, (len(window) // 2, len(window) // 2 + 3), mode="edge")
        gaps = np.convolve(padded, window / window.sum(), mode="valid")
        centre = np.cumsum(gaps)
        centre += marks[-1] - centre[-4]
        segments.append(np.broadcast_arrays(start, stop, centre, _SHARPNESS / gaps))
    return np.hstack(segments)


def _narrowest(position: np.ndarray) -> np.ndarray:
    """The width below which rounding merges the nodes of a panel."""
    return 1e-13 * position + 1e-200
