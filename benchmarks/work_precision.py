"""Search for pycaputo's quickest settings on the growth models, which `peers.BEST_PYCAPUTO` keeps.

Run it as `python -m benchmarks.work_precision` after an upgrade of pycaputo.
"""

import warnings
from functools import cache
from itertools import product

import numpy as np

import fpinn
from benchmarks import peers
from benchmarks.cases import relative_error
from benchmarks.timing import seconds

ORDER, TARGET = 0.7, 1e-8
MOST_STEPS = 20_000  # a run cut short here misses its target, which flatters the peer
GRADINGS = (1.0, 1.25, 1.5, 2.0, 2.5)


@cache
def reference(name):
    problem = fpinn.models.BY_NAME[name](order=ORDER)
    return fpinn.solve(problem, fpinn.Collocation(nodes=24), rtol=1e-12)


def error_of(name, curve):
    t, values = curve
    return relative_error(values, reference(name)(t))


def time_and_error(name, *settings):
    result = []
    time = seconds(lambda: result.extend(peers.pycaputo_model(name, ORDER, *settings)))
    return time, error_of(name, result)


def best_pycaputo(name):
    """The method, grading and steps that should reach the target soonest."""
    forecasts = []
    for settings in product(peers.PYCAPUTO_METHODS, GRADINGS):
        with warnings.catch_warnings(action="ignore"):
            (_, coarse), (time, fine) = (time_and_error(name, *settings, n) for n in (250, 500))
        steps = 500 * (fine / TARGET) ** (1 / max(np.log2(coarse / fine), 0.5))
        # A step costs a fixed amount, and about 1e-8 s for each step before it.
        forecasts.append((time * steps / 500 + 0.5e-8 * steps**2, *settings, int(1.02 * steps)))
    finals = []
    for _, *settings, steps in sorted(forecasts)[:4]:
        # Short runs overstate the order of convergence, and do not show where rounding sets in.
        steps = min(steps, MOST_STEPS)
        time, error = time_and_error(name, *settings, steps)
        factor = 1.02 * (error / TARGET) ** (1 / (1 + ORDER))
        finals.append((time * factor, *settings, min(MOST_STEPS, int(factor * steps))))
    return min(finals)[1:]


if __name__ == "__main__":
    for name in peers.SOURCES:
        print(name, best_pycaputo(name))
