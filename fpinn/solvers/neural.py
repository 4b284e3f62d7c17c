"""The default method: a random-feature network on each window, trained on the residual alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from fpinn._jax.arrays import is_traced
from fpinn.checks import whole_number
from fpinn.equations.problem import Problem
from fpinn.equations.system import System
from fpinn.march.adaptive import SMALL_SYSTEM
from fpinn.march.newton import TrialSpace
from fpinn.march.record import Record
from fpinn.march.tolerance import Tolerance
from fpinn.operators.quadrature import interpolation, nodes_and_checks
from fpinn.solution import Solution
from fpinn.solvers.marching import Marching, check_max_windows
from fpinn.solvers.method import Method

_NODES, _FEW_NODES = 20, 12
_TINY_SYSTEM = 4  # components, up to which a window's matrix is not what takes the time
_FINEST_ON_FEW_NODES = 1e-9  # as an rtol


def __getattr__(name: str) -> Any:
    """`WindowNetwork`, on first use: Flax is slow to import, and a solve can do without it."""
    if name != "WindowNetwork":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fpinn.solvers.window_network import WindowNetwork

    return WindowNetwork


@dataclass(frozen=True)
class Neural(Method):
    """A random-feature network on each window, whose output layer is trained by Gauss-Newton.

    The hidden tanh layer is drawn from `seed` and stays frozen. `solution.weights` holds both
    layers. The memory takes the network's values less their remaining Newton correction.

    Args:
        seed: The seed of the hidden layer.
        units: The width of the hidden layer.
        max_windows: As for `Collocation`.
    """

    seed: int = 0
    units: int = 48
    max_windows: int | None = None

    marches: ClassVar[bool] = True

    def __post_init__(self) -> None:
        whole_number(self.seed, "seed", 0, 2**64 - 1)
        whole_number(self.units, "units", 16, 4096)
        check_max_windows(self.max_windows)

    def run(self, problem: Problem, tolerance: Tolerance) -> Solution:
        nodes = _nodes_for(problem.system, tolerance)
        hidden, space, to_output = _frozen_layer(self, nodes, problem.system.initial.dtype)

        def weights(record: Record) -> Mapping[str, Any]:
            u, start = record.u, record.u_start
            with np.errstate(over="ignore", invalid="ignore"):  # for u near the largest float
                output = (u - start[..., None]) @ to_output[0] @ to_output[1]
            layers = {f"hidden/{name}": array.copy() for name, array in hidden.items()}
            kernel, bias = output[..., :-1].swapaxes(1, 2), output[..., -1]
            return layers | {"output/kernel": kernel, "output/bias": bias, "start": start}

        return Marching("Neural", nodes, self.max_windows, 1, space, weights).solve(
            problem, tolerance
        )


def _nodes_for(system: System, tolerance: Tolerance) -> int:
    """Few nodes need more windows, but each costs far less where the system's matrix is large."""
    # A traced solve has a fixed number of windows, and a switch needs more digits.
    few_suffice = tolerance.rtol >= _FINEST_ON_FEW_NODES and system.smooth and not is_traced(system)
    return _FEW_NODES if system.size > (_TINY_SYSTEM if few_suffice else SMALL_SYSTEM) else _NODES


@lru_cache(maxsize=64)
def _frozen_layer(method: Neural, nodes: int, dtype: np.dtype) -> tuple[Any, TrialSpace, Any]:
    """The hidden weights, an orthonormal basis of the features, and the way back from it."""
    random = np.random.default_rng(method.seed)
    # Steeper units would hold more detail than the nodes can pin down, and fit smooth curves worse.
    slopes = random.normal(0, (nodes / _NODES) ** 2, method.units)
    hidden = {"kernel": slopes[None], "bias": -slopes * random.uniform(0, 1, method.units)}
    points = nodes_and_checks(nodes)
    # The basis is ill-conditioned in the features, whatever the working precision.
    features = np.tanh(points[:, None] * slopes + hidden["bias"])
    features = points[:, None] * np.c_[features, np.ones_like(points)]

    basis, strengths, mixtures = np.linalg.svd(features[:nodes], full_matrices=False)
    rank = min(nodes - 1, np.count_nonzero(strengths > 2e-15 * strengths[0]))
    basis, to_output = basis[:, :rank], mixtures[:rank] / strengths[:rank, None]
    interpolated = interpolation(points[:nodes], points[nodes:]) @ basis
    between = to_output @ features[nodes:].T - interpolated.T
    space = TrialSpace(basis.T.astype(dtype), between.astype(dtype))
    return hidden, space, (basis, to_output)
