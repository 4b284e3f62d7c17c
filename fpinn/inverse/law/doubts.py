"""What the data leave open about a learned law."""

import jax
import numpy as np
from scipy import fft, special

from fpinn.inverse.checks import serially_correlated
from fpinn.inverse.law.data import Trajectories
from fpinn.inverse.law.posterior import AMPLITUDES, Posterior, average
from fpinn.inverse.law.training import State, Task, train

_LEAST_TRUSTED_NOISE = 1e-3  # of the data's range: below it, the misfit may be the mesh's
_MOST_NOISE = 0.2
_LARGEST_ORDER_ERROR = 0.12  # whose 95% interval is about half the orders' range
_LARGE_WEIGHTS = np.searchsorted(AMPLITUDES, 30)  # with which a law can take almost any shape
_SLOW_WAVES = 3  # the cosines along a trajectory in which a difference of its law would show
_MOST_FOLDS = 10


def flexible_posterior(task: Task, state: State) -> tuple[Posterior, bool]:
    """The posterior if the law may take almost any shape, and whether it determines the order.

    One monotone trajectory fits every order, each with its own law. A smooth prior still picks
    one of them, and its standard error hides that the choice came from the prior.
    """
    noise = np.maximum(state.noise, _LEAST_TRUSTED_NOISE)
    posterior = jax.device_get(train(task, state._replace(noise=noise), 1)[1])
    orders = len(task.order_spread)
    variance = (posterior.nuisance_factor[:orders] ** 2).sum(axis=1) + np.einsum(
        "poa,pa->po", posterior.coupling[:, :orders] ** 2, posterior.variance[:, _LARGE_WEIGHTS]
    )
    stderr = (np.sqrt(variance) * task.order_spread).max(axis=1)
    probability = np.zeros_like(posterior.probability)
    probability[stderr.argmax(), _LARGE_WEIGHTS] = 1
    return posterior._replace(probability=probability), bool(stderr.max() <= _LARGEST_ORDER_ERROR)


def trajectories_differ(data: Trajectories, misfits: list[np.ndarray], state: State) -> bool:
    """Whether the misfit varies more slowly than independent noise around one law would."""
    if len(data.runs) < 2 or state.noise.max() <= _LEAST_TRUSTED_NOISE:
        return False
    statistic, count = 0.0, 0
    for component in range(len(data.low)):
        own = [m[run.component == component] for run, m in zip(data.runs, misfits, strict=True)]
        variance = np.mean(np.concatenate([np.diff(misfit) for misfit in own]) ** 2) / 2
        for misfit in own:
            waves = fft.dct(misfit, norm="ortho")[:_SLOW_WAVES]
            statistic, count = statistic + waves @ waves / variance, count + len(waves)
    # The fit has spent one of each curve's waves on its initial value.
    return bool(special.chdtrc(count - len(data.runs) * len(data.low), statistic) < 0.05)


def order_scatter(task: Task, state: State) -> np.ndarray:
    """The order's standard error by the jackknife, which leaves out trajectories in turn.

    It is widened to what makes a normal 95% interval as long as that of Student's t.
    """
    folds, orders = min(len(task.rows), _MOST_FOLDS), []
    for fold in range(folds):
        kept = (np.arange(len(task.rows)) % folds != fold)[:, None, None]
        rest = task._replace(rows=task.rows * kept[..., None], values=task.values * kept)
        moved = np.asarray(average(train(rest, state, 1)[1])[1])
        orders.append(task.order_spread * moved[: len(task.order_spread)])
    widening = special.stdtrit(folds - 1, 0.975) / special.ndtri(0.975)
    return widening * np.sqrt(folds - 1) * np.std(orders, axis=0)


def notes(
    data: Trajectories, misfits: list[np.ndarray], state: State, separate: bool, pressed: bool
) -> list[str]:
    """The reasons for doubt. `pressed` tells that the data want an order beyond its bounds."""
    found = []
    if not separate:
        found.append(
            "The data cannot separate the order from the law: other orders fit as well with other "
            "laws. Add trajectories that pass the same values from other starts, or give order=."
        )
    elif pressed:
        found.append("The data want an order beyond order_range. Widen it, or check t0.")
    if state.distance > 1:
        found.append("Training did not settle, so the law and its band may be wrong.")
    patterned = [
        serially_correlated(run, misfit) for run, misfit in zip(data.runs, misfits, strict=True)
    ]
    if np.mean(patterned) > 0.5 and state.noise.max() > _LEAST_TRUSTED_NOISE:
        found.append(
            "The misfit has a pattern, so the law does not explain the data and its band is too "
            "narrow. Check for outliers, and check t0 and the known part; if the law changes with "
            "time, use autonomous=False."
        )
    elif state.noise.max() > _MOST_NOISE:
        found.append("The misfit is over a fifth of the data's range: they show little of a law.")
    return found
