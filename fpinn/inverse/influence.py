"""From the curves' Jacobians to the `Errors` of all coordinates, shared ones included."""

from collections.abc import Sequence

import numpy as np

from fpinn.inverse.challenges import Member
from fpinn.inverse.errors import Errors, Source
from fpinn.inverse.groups import Ensemble
from fpinn.inverse.noise import Mixture
from fpinn.inverse.objective import Covariance

_DRAGGED = 1e-4  # a coordinate that follows an unseen one by more is unseen too


def errors_of(
    ensemble: Ensemble, members: Sequence[Member], is_order: np.ndarray, held: np.ndarray
) -> Errors:
    """The errors if the `held` coordinates were known."""
    count, size = len(held), len(members[0].positions)
    shared, blur = members[0].positions[ensemble.shared], ensemble.searches[0].objective.blur
    points = [member.anchor.point for member in members]
    frees = [m.anchor.objective.parameters.free & ~held[m.positions] for m in members]
    follows = [*map(ensemble.following, points, frees)]
    pooled = np.concatenate([p.jacobian @ f for p, f in zip(points, follows, strict=True)])
    common = Covariance.of(pooled, ~held[shared], blur)
    seen = common.root.shape[1]

    # A curve's directions are first the shared ones, then its own.
    influence = np.zeros((count, len(points), size))
    unseen, sources, pulls = np.zeros(count, bool), [], []
    for curve, (member, point) in enumerate(zip(members, points, strict=True)):
        own, basis = Covariance.of(point.jacobian, frees[curve], blur), np.zeros((size, size))
        both = np.hstack([follows[curve] @ common.root, own.root])
        basis[:, : both.shape[1]] = both
        influence[member.positions, :, :seen] = basis[:, None, :seen]
        influence[member.positions, curve, seen:] = basis[:, seen:]
        dragged = (np.abs(follows[curve][:, common.unseen]) > _DRAGGED).any(axis=1)
        unseen[member.positions] = own.unseen | dragged
        sources.append(_source(ensemble, member, basis))
        pulls.append(point.residuals @ point.jacobian @ basis * (np.arange(size) < seen))
    root = np.hstack([influence[:, 0, :seen], influence[..., seen:].reshape(count, -1)])
    scatter = np.array(pulls) if members[0].correlated and seen else None
    noise, orders = (ensemble.variance, ensemble.freedom), np.flatnonzero(is_order).tolist()
    return Errors(influence, root, unseen, sources, *noise, scatter, orders)


def _source(ensemble: Ensemble, member: Member, basis: np.ndarray) -> Source:
    mixture = Mixture.independent(member.anchor.point.jacobian @ basis, ensemble.variance)
    if not member.correlated:
        return Source(mixture, ensemble.freedom, np.zeros((0, len(basis))))
    series, free = member.series, member.anchor.objective.parameters.free
    (curve, slopes), freedom = series.own, ensemble.freedom
    if series.studies_noise:
        mixture, freedom = series.mixture(curve, slopes[:, free], slopes @ basis), series.freedom
    return Source(mixture, freedom, series.replicate_pulls(slopes @ basis))
