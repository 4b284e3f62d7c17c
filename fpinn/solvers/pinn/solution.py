"""A solution with the networks that gave it, and the verdict on a course of training."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from jaxtyping import PyTree

from fpinn.checks import real_array
from fpinn.equations.problem import Problem
from fpinn.march.tolerance import Tolerance
from fpinn.piecewise import Piecewise
from fpinn.shapes import Array, Scalar
from fpinn.solution import Solution, within
from fpinn.solvers.pinn.network import Model, tanh_network
from fpinn.solvers.pinn.state import State
from fpinn.solvers.trainable import named_weights
from fpinn.solvers.trial import Frame, without_a_slope_at_0

_ROUNDING = 1e-7  # of a network's large weights, on another device


def required(module: nn.Module | None) -> nn.Module:
    """A solution's module, which is missing if it is the user's and the solution was loaded."""
    if module is None:
        raise ValueError(
            "A file holds a network's weights, but not its code. Give the module again, with "
            "solution.with_network(module)."
        )
    return module


def require_same(apply: Callable[[], Array], expected: Array, slack: Any) -> None:
    """Refuse a module with which the stored weights do not give the stored values."""
    try:
        same = bool(np.all(abs(apply() - expected) <= slack + _ROUNDING * abs(expected).max()))
    except (flax.errors.FlaxError, TypeError):
        same = False
    if not same:
        raise ValueError(
            "With this module, the weights do not give the solution. Give an instance of the "
            "module that was trained, with the same widths and activations."
        )


class Networks:
    """The trial solution around a Flax module: `apply(solution.weights, t)` is `solution(t)`."""

    def __init__(self, module: nn.Module | None) -> None:
        self.module = module

    def variables(self, weights: Mapping[str, Array], index: Any = 0, copy: Any = 0) -> PyTree:
        """The module's variables on the stretch `index`. `copy` is the default's component."""
        own = {name: array for name, array in weights.items() if name.startswith("params/")}
        chosen = {name: jnp.asarray(array)[index, copy] for name, array in own.items()}
        return unflatten_dict(chosen, sep="/")

    def apply(self, weights: Mapping[str, Array], t: Any) -> jax.Array:
        """u at the times `t`, from the networks themselves, and NaN where none was trained."""
        module, t, u0 = required(self.module), real_array(t, "t"), jnp.asarray(weights["u0"])
        frames = Frame(*(jnp.asarray(weights[f"frame/{name}"]) for name in Frame._fields))
        copies = next(array.shape[1] for name, array in weights.items() if "params/" in name)

        def stretch(u: Array, index: Scalar) -> tuple[Array, None]:
            frame = jax.tree.map(lambda rows: rows[index], frames)
            elapsed = jnp.ravel(t) - frame.origin
            begun = elapsed > frame.first
            inputs = frame.inputs(jnp.where(begun, elapsed, frame.last))
            each: list[Any] = [
                module.apply(self.variables(weights, index, k), inputs) for k in range(copies)
            ]
            values = frame.values(inputs, jnp.hstack(each))[:, : u0.size]
            return jnp.where(begun[:, None], values, u), None

        start = jnp.broadcast_to(u0, (t.size, u0.size))
        u = jax.lax.scan(stretch, start, np.arange(len(frames.origin)))[0]
        u += without_a_slope_at_0(jnp.ravel(t) - frames.origin[0])[:, None]
        covered = within(jnp.ravel(t), (frames.origin[0], frames.origin[-1] + frames.last[-1]))
        return jnp.where(covered[:, None], u, np.nan).reshape(t.shape + u0.shape)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class PINNSolution(Solution):
    """A `Solution` whose values are those of trained networks.

    Attributes:
        network: `network.apply(weights, t)` evaluates the networks, and `network.module` is the
            Flax module.
    """

    network: Networks = field(default=Networks(None), metadata={"static": True})

    stored_as: ClassVar[str] = "pinn"

    @property
    def networks(self) -> int:
        """The number of stretches, each with its own network, into which the span was cut."""
        return len(self.weights["frame/origin"])

    def with_network(self, module: nn.Module) -> Self:
        """A loaded solution with the user's module that it was trained with."""
        network, t = Networks(module), np.linspace(*self.t_span, num=5)[1:]
        require_same(lambda: network.apply(self.weights, t), self(t), self.component_error)
        return replace(self, network=network)

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray], details: Mapping[str, Any]) -> Self:
        solution = super().from_stored(arrays, details)
        if "hidden" not in solution.weights:
            return solution
        module = tanh_network(tuple(solution.weights["hidden"].tolist()))
        return replace(solution, network=Networks(module))


def valid_part(
    problem: Problem, model: Model, state: State, tolerance: Tolerance, finished: bool
) -> PINNSolution | None:
    """The accepted networks, as far as they meet the tolerance."""
    trained, shown = state.trained, problem.u0.size
    error, size = trained.error[:, :shown], trained.size[:, :shown]
    valid = tolerance.valid_windows(error, np.maximum(size, np.abs(problem.u0)))
    if not valid:
        return None
    pieces = Piecewise(*(rows[:valid] for rows in trained.pieces))
    pieces = pieces._replace(coefficients=pieces.coefficients[:, :shown])
    weights = named_weights(trained.weights | {"frame": trained.frames, "u0": problem.u0})
    if model.own is not None:
        weights["hidden"] = np.array(model.own.hidden)
    end = problem.t_span[1] if finished and valid == len(error) else pieces.end(-1)
    return PINNSolution(
        pieces,
        t_span=(problem.t_span[0], end),
        u0=problem.u0,
        order=problem.order,
        component_error=error[:valid].max(axis=0).reshape(problem.u0.shape),
        history=state.history,
        method="PINN",
        weights=weights,
        kernel=type(problem.kernel).__name__,
        jump=trained.frames.u_start[0, :shown].reshape(problem.u0.shape)[()] - problem.u0,
        network=Networks(model.module),
    )
