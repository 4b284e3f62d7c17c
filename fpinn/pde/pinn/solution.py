"""The solution of a PDE as a trained network."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from jaxtyping import Float, PyTree

from fpinn._jax.arrays import array_module
from fpinn._jax.chunks import map_rows
from fpinn.io import storage
from fpinn.pde.pinn.trial import Trial
from fpinn.pde.solution import Solution
from fpinn.shapes import Array, PerPoint, Points, Vector
from fpinn.solvers.pinn.network import Model, tanh_network
from fpinn.solvers.pinn.solution import require_same, required
from fpinn.solvers.trial import Frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Values = Float[Array, "points fields"]

_TRIAL_ARRAYS = "center", "half_widths", "pinned", "layers", "layer_power"
_ROWS_AT_ONCE = 1024, 8192  # the fewest and the most


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Network:
    """The trial solution around a Flax module, which is `module`."""

    module: nn.Module | None
    periodic: tuple[bool, ...]
    round: bool

    def variables(self, weights: Mapping[str, Array]) -> PyTree:
        """The module's own variables, among a solution's weights."""
        own = {name: array for name, array in weights.items() if name.startswith("params/")}
        return unflatten_dict(own, sep="/")

    def apply(self, weights: Mapping[str, Array], t: PerPoint, x: Points) -> Values:
        """u at pairs of a time and a point, with a row for each and a column for each field.

        It checks nothing, and JAX can differentiate it.
        """
        module, t = required(self.module), jnp.ravel(jnp.asarray(t))
        frame = Frame(*(weights[f"trial/frame/{name}"] for name in Frame._fields))
        place = {name: weights[f"trial/{name}"] for name in _TRIAL_ARRAYS}
        trial = Trial(frame, **place, periodic=self.periodic, round=self.round)
        value = partial(trial.value, Model(module, module.apply, 1), self.variables(weights))
        return jax.vmap(value)(jnp.maximum(t - frame.origin, 0), jnp.reshape(x, (len(t), -1)))

    def _key(self) -> tuple[Any, ...]:
        """A module may hold lists, but its methods can be hashed."""
        return self.module and self.module.apply, self.periodic, self.round

    def __hash__(self) -> int:
        return hash(self._key())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and self._key() == other._key()


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NetworkSolution(Solution):
    """A `pde.Solution` whose values are those of one network.

    Attributes:
        network: `network.apply(weights, t, x)` evaluates it, and `network.module` is the module.
        weights: The module's variables and the trial solution's constants, as named arrays.
        history: The loss before each training step.
    """

    network: Network = field(metadata={"static": True})
    weights: Mapping[str, Array]
    history: Vector
    witness: Values | None = None  # a loaded one's values at a few points

    def with_network(self, module: nn.Module) -> Self:
        """A loaded solution with the user's module that it was trained with."""
        other = replace(self, network=replace(self.network, module=module))
        require_same(other._witness, self._witness() if self.witness is None else self.witness, 0)
        return other

    def plot_loss(self, path: storage.PathLike | None = None, *, ax: Any = None) -> Figure:
        """Plot `history` against the training step, and write the figure to `path` if given."""
        from fpinn.plots.loss import plot_losses

        return plot_losses({str(self.domain): np.asarray(self.history)}, path, ax=ax)

    def save(self, path: storage.PathLike) -> None:
        """Store the solution as one `.npz` file, which `fpinn.load` opens."""
        arrays, details = self._stored()
        arrays |= {f"weights/{name}": array for name, array in self.weights.items()}
        details |= {"periodic": self.network.periodic, "round": self.network.round}
        witness = self._witness() if self.witness is None else self.witness
        storage.save(
            path, "pde-pinn", arrays | {"history": self.history, "witness": witness}, details
        )

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray], details: Mapping[str, Any]) -> Self:
        """Rebuild what `save` stored."""
        names = [name for name in arrays if name.startswith("weights/")]
        weights, module = {name.removeprefix("weights/"): arrays[name] for name in names}, None
        if "hidden" in weights:
            hidden, fields = tuple(weights["hidden"].tolist()), len(weights["trial/pinned"])
            gated = len(weights[f"params/Dense_{len(hidden) - 1}/bias"]) > hidden[-1]
            module = tanh_network(hidden, fields, gated)
        network = Network(module, tuple(details["periodic"]), details["round"])
        shared = cls._restored(arrays, details)
        return cls(
            **shared,
            network=network,
            weights=weights,
            history=arrays["history"],
            witness=arrays["witness"],
        )

    def _witness(self) -> Values:
        """The network at the end, along the diagonal of the domain's box."""
        x = np.linspace(self.domain.low, self.domain.high, 5)[1:-1]
        return self._at_pairs(np.full(len(x), self.t_span[1]), x)

    def _at_pairs(self, t: PerPoint, x: Points) -> Values:
        shape = len(t), self.component_error.size
        shared = self.network, dict(self.weights)
        return map_rows(Network.apply, shared, (t, x), shape, sizes=_ROWS_AT_ONCE)

    def _at_each_time(self, t: Vector, x: Points) -> Float[Array, "times points fields"]:
        xp = array_module(t, x)
        values = self._at_pairs(xp.repeat(t, len(x)), xp.tile(x, (len(t), 1)))
        return values.reshape(len(t), len(x), self.component_error.size)
