"""The network of a PDE: which it is, its first weights, and how it widens."""

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jaxtyping import PyTree

from fpinn._jax.compiled import quick_to_compile
from fpinn.pde.pinn.trial import Trial
from fpinn.shapes import Points, Vector
from fpinn.solvers.pinn.method import PINN
from fpinn.solvers.pinn.network import Model, tanh_network
from fpinn.solvers.trial import Inputs

_WIDTHS = (24, 24), (40, 40)  # of the default network, at first and after it has stalled
_GATED_WIDTHS = (32, 12), (48, 18)
_SPREAD = 2.0  # of what enters a unit of the first layer


@dataclass(frozen=True, eq=False)
class Networks:
    """The user's network, or the default one after so many widenings."""

    method: PINN
    trial: Trial
    x: Points  # a sample of the domain
    gated: bool  # whether the default one is

    def model(self, widenings: int) -> Model:
        if self.method.network is not None:
            return self._users_model
        gated = self.gated and self.method.hidden is None
        hidden = self.method.hidden or (_GATED_WIDTHS if gated else _WIDTHS)[widenings]
        module = tanh_network(hidden, self._fields, gated)
        return Model(module, module.apply, 1, module)

    def drawn(self, widenings: int) -> PyTree:
        """First weights."""
        model, seed = self.model(widenings), (int(self.method.seed), widenings)
        if model.own is None:
            return jax.tree.map(lambda leaf: leaf[0], model.drawn(seed, self._inputs))
        spread = _SPREAD / np.sqrt(self._inputs.shape[1])
        return model.own.drawn(np.random.default_rng(seed), self._inputs, spread)

    def may_widen(self, widenings: int) -> bool:
        chosen = self.method.hidden is not None or self.method.network is not None
        return not chosen and widenings + 1 < len(_WIDTHS)

    def widened(self, weights: PyTree, widenings: int) -> PyTree:
        """The same function from the next network, whose new units as yet feed none of the old."""

        def grown(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            new[..., : old.shape[-1]] = 0
            new[tuple(map(slice, old.shape))] = old
            return new

        return jax.tree.map(grown, weights, self.drawn(widenings + 1))

    @property
    def _fields(self) -> int:
        return len(self.trial.pinned)

    @cached_property
    def _inputs(self) -> Inputs:
        """A sample of what the network sees."""
        times = self.trial.frame.last * self.trial.share_at(np.linspace(0, 1, len(self.x)))
        return np.asarray(quick_to_compile(_all_inputs)(self.trial, times, self.x))

    @cached_property
    def _users_model(self) -> Model:
        assert self.method.network is not None
        return Model.checked(self.method.network, self._inputs.shape[1], self._fields)


def _all_inputs(trial: Trial, times: Vector, x: Points) -> Inputs:
    return jax.vmap(trial.inputs)(times, x)
