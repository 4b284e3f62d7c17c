"""The times at which a residual is taken, and the kernel's integral between them.

Each time costs a pass of the network at every point in space, so there must be few. A `Rule` has
one polynomial for the whole span, in a clock that is logarithmic beyond a knee. Its weights come
from a `Timeline`, a fixed fine mesh on which the march has integrated the kernel once.
"""

from functools import cache
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float

from fpinn._jax.compiled import quick_to_compile
from fpinn.equations.problem import Problem
from fpinn.equations.rhs import Rhs
from fpinn.equations.system import System
from fpinn.kernels.caputo import initial_conditions
from fpinn.march.fixed import along_windows
from fpinn.march.memory import Memory, modes_for
from fpinn.march.mesh import Mesh, graded_edges
from fpinn.march.window import make_rules
from fpinn.operators.memory import Modes
from fpinn.operators.quadrature import interpolation, radau_nodes
from fpinn.shapes import Array, PerField, Scalar, Vector
from fpinn.solvers.trial import elapsed_at, powers

Matrices = Float[Array, "fields times times"]

_EDGES = graded_edges(panels=16, graded=20)
_NODES = 16  # on each window


class Rule(NamedTuple):
    """u = free @ (u0, du/dt at t0) + weights @ f, at some times since t0."""

    elapsed: Vector
    free: Float[Array, "fields times derivatives"]
    weights: Matrices

    @property
    def gain(self) -> Float[np.ndarray, "times fields"]:
        """How far a steady f of 1 has moved u."""
        return np.abs(self.weights.sum(axis=-1)).T


class Nodes(NamedTuple):
    """Radau nodes in the clock log(1 + time^power / knee), up to the share `reach` of the span."""

    number: int
    power: float
    knee: float
    reach: float = 1.0


class Timeline(NamedTuple):
    """The fine mesh, with its rule."""

    mesh: Mesh
    power: float
    fine: Rule

    @classmethod
    def of(cls, system: System, derivatives: int) -> Self:
        system = system._replace(rhs=_idle())
        mesh = Mesh.repeating(np.asarray(system.t_span), _EDGES)
        modes, count = modes_for(system, _NODES, mesh), _NODES * mesh.size
        power = float(system.kernel.start_power(system.order, system.t_span))
        orders, which = np.unique(system.order, return_inverse=True)
        # One component for each node's f, and then one for each initial value.
        f, initial = np.eye(count + derivatives, count), np.eye(count + derivatives)[count:]
        integrate, columns = quick_to_compile(_integrated), []
        for order in orders:
            same = np.full(len(f), order)
            units = system._replace(order=same, initial=initial_conditions(initial, same))
            columns.append(np.asarray(integrate(units, mesh, modes, power, f)).T)
        weights, free = np.split(np.array(columns)[which], [count], axis=-1)
        return cls(mesh, power, Rule(elapsed_at(mesh, power, radau_nodes(_NODES)), free, weights))

    @property
    def fractions(self) -> Vector:
        """The fine times, as shares of the span."""
        return self.fine.elapsed / self.fine.elapsed[-1]

    def rule(self, nodes: Nodes) -> Rule:
        """The rule on these nodes."""
        elapsed, sampling, spreading = self.transfer(nodes)
        return Rule(elapsed, sampling @ self.fine.free, sampling @ self.fine.weights @ spreading)

    def transfer(self, nodes: Nodes) -> tuple[Vector, np.ndarray, np.ndarray]:
        """The nodes' times, and the matrices from the fine times to those and back.

        The first fine time comes first, to hold u at its start. It has no part in the polynomial.
        """
        mesh, radau = self.mesh, radau_nodes(nodes.number)
        length = np.log1p(nodes.reach**nodes.power / nodes.knee)
        fractions = (nodes.knee * np.expm1(length * radau)) ** (1 / nodes.power)
        elapsed = self.fine.elapsed[-1] * np.r_[0, fractions].clip(self.fractions[0], 1)

        window = np.searchsorted(mesh.start[1:], elapsed)
        within = (elapsed - mesh.start[window]) / mesh.width[window]
        sampling = np.zeros((len(elapsed), mesh.size, _NODES))
        sampling[np.arange(len(elapsed)), window] = interpolation(
            radau_nodes(_NODES), within ** powers(mesh, self.power)[window]
        )
        clock = np.log1p(self.fractions**nodes.power / nodes.knee) / length
        spreading = np.pad(interpolation(radau, clock.clip(max=1)), ((0, 0), (1, 0)))
        return elapsed, sampling.reshape(len(elapsed), -1), spreading


@cache
def _idle() -> Rhs:
    """The integral needs no right-hand side. With this one, all problems share its program."""
    return Problem(lambda t, u: u, 0.0, 1.0).system.rhs


def _integrated(system: System, mesh: Mesh, modes: Modes, power: Scalar, f: Array) -> jax.Array:
    rules, memory = make_rules(system, _NODES, modes, power), Memory.empty(system, modes, _NODES)
    return along_windows(
        system, rules, memory, mesh, f, lambda at, f, _: (at.known + at.integral(f), f)
    )


def damped(rule: Rule, rates: PerField) -> Matrices:
    """What turns a residual into the size of its error, in a mode that decays at these rates.

    That is (I + rate W)^-1, here without its phase, so that it has no resonance at high orders.
    """
    left, gains, _ = np.linalg.svd(rule.weights)
    return left / np.hypot(1, rates[:, None] * gains)[:, None] @ left.swapaxes(1, 2)
