"""Whole scripts, from the start of Python to the printed answer."""

from functools import partial

from benchmarks.cases import Case, Peer, Script
from benchmarks.peers import BEST_PYCAPUTO

SOLVE = """
import fpinn
print(fpinn.solve(fpinn.models.{name}(order=0.7), rtol=1e-8)(1.0))
"""
PEER_SOLVE = """
from benchmarks.peers import BEST_PYCAPUTO, pycaputo_model
print(pycaputo_model({name!r}, 0.7, *BEST_PYCAPUTO[{name!r}])[1][-1])
"""
MEASUREMENTS = """
import numpy as np
t = np.arange(31.0)
y = np.array([
    9, 15, 21, 27, 34, 44, 50, 61, 67, 72, 80, 83, 89, 90, 95, 96,
    99, 98, 103, 102, 105, 103, 107, 105, 108, 107, 110, 107, 109, 111, 109,
]) / 1000
"""
FIT = f"""{MEASUREMENTS}
import fpinn
print(fpinn.fit(fpinn.models.logistic, t, y).estimates)
"""
PEER_STEPS = 105  # the fewest that bring its estimates within 1e-3 of the answer
PEER_FIT = f"""{MEASUREMENTS}
from benchmarks.peer_fit import fit_logistic
print(fit_logistic(t, y, {PEER_STEPS}))
"""


def script(source, _size):
    return Script(("-c", source))


def case(name, source, peer=None):
    return Case(f"script, {name}", "run", (1,), partial(script, source), peer)


CASES = [
    case("import jax", "import jax"),
    *(
        case(
            f"{name} to 1e-8",
            SOLVE.format(name=name),
            Peer("pycaputo", partial(script, PEER_SOLVE.format(name=name))),
        )
        for name in BEST_PYCAPUTO
    ),
    case("a fit of 31 points", FIT, Peer("pycaputo with SciPy", partial(script, PEER_FIT))),
]
