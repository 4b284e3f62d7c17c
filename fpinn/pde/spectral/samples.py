"""A PDE's data on points far closer together than any grid's, so that nothing hides in between."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import block_diag

from fpinn._jax.arrays import array_module, padded
from fpinn._jax.compiled import bounded_jit
from fpinn.pde.definition import Definition
from fpinn.pde.features import any_state, may_hide
from fpinn.pde.spectral.elements import FINE, fejer, gauss
from fpinn.pde.spectral.grid import product
from fpinn.pde.spectral.plan import Layout
from fpinn.shapes import Array, Flag, Points, Scalar, Vector

_SAMPLES = {1: 4096, 2: 480}  # along each axis: twice the points of the largest grid, or more
_SHARES_OF_THE_SPAN = 0.004, 0.23, 0.51, 0.77, 0.99
_INSIDE, _STEP = 1e-12, 1e-6  # in widths of the domain: next to a side, and for the slope there

Bounds = Float[Array, "2 dimension"]


class Probe(NamedTuple):
    """The data at some points, which run along the last axes."""

    initial: Float[Array, "derivatives fields *points"]
    rhs: Float[Array, "times fields *points"]  # at one state
    diffusivity: Float[Array, "dimension fields *points"]  # its largest over times and states
    varies: Bool[Array, " *points"]  # whether that changes with the time or the state
    drift: Float[Array, " fields *points"]  # its largest speed over times, where u is still u0
    boundary: Float[Array, "sides times fields *points"]  # across from each point
    mismatch: Float[Array, "sides fields *points"]  # of u0 there, in units of u
    may_hide: Flag  # whether a spike or a band may lie between the points


@bounded_jit
def probe(definition: Definition, bounds: Bounds, points: Points) -> Probe:
    (t0, t1), (fields, dimension) = definition.in_time.t_span, (definition.fields, bounds.shape[1])
    times, widths = t0 + (t1 - t0) * np.array(_SHARES_OF_THE_SPAN), bounds[1] - bounds[0]
    state = any_state(fields, dimension)

    def diffusivity(t: Scalar, x: Vector, axis: Array, own: Array) -> Scalar:
        change = jax.tree.map(jnp.zeros_like, state)
        change |= {"laplacian": own[:, None], "hessian": jnp.outer(own, jnp.diag(axis))}
        moved = jax.tree.map(lambda value: value * (t - t0) / (t1 - t0), state)
        return jax.jvp(lambda jet: definition.rhs(t, x, jet), (moved,), (change,))[1] @ own

    def drift(t: Scalar, x: Vector, own: Array) -> Scalar:
        first = state | {"value": definition.initial(x)[0][:, None]}
        change = jax.tree.map(jnp.zeros_like, state)
        change["grad"] += own[:, None]
        return abs(jax.jvp(lambda jet: definition.rhs(t, x, jet), (first,), (change,))[1] @ own)

    def beside(x: Vector, index: int, share: float) -> Vector:
        axis, end = divmod(index, 2)
        return x.at[axis].set(bounds[end, axis] + (1 - 2 * end) * share * widths[axis])

    def on_side(x: Vector, index: int) -> tuple[Array, Array]:
        side, width = definition.sides[index], widths[index // 2]
        places = jnp.stack([beside(x, index, _INSIDE + steps * _STEP) for steps in range(3)])
        u0, inner, innermost = jax.vmap(definition.initial)(places)[:, 0]
        if side is None:
            opposite = definition.initial(beside(x, index ^ 1, _INSIDE))[0]
            return jnp.zeros((len(times), fields)), u0 - opposite
        values = jax.vmap(side.value, (0, None))(jnp.append(t0, times), beside(x, index, 0.0))
        slope = (3 * u0 - 4 * inner + innermost) / (2 * _STEP * width)
        residual = side.a * u0 + side.b * slope - values[0]
        return values[1:], residual / (abs(side.a) + abs(side.b) / width)

    def at(x: Vector) -> tuple[Array, ...]:
        slopes = jnp.vectorize(diffusivity, signature="(),(d),(d),(f)->()")(
            times[:, None, None], x, np.eye(dimension)[:, None], np.eye(fields)
        )
        sides = zip(*(on_side(x, index) for index in range(2 * dimension)), strict=True)
        rhs = jax.vmap(definition.rhs, (0, None, None))(times, x, state)
        varies = (slopes != slopes[0]).any()
        speeds = jnp.zeros((1, fields))
        if dimension == 1 and "grad" in definition.reads:  # only a line has a use for it
            speeds = jnp.vectorize(drift, signature="(),(d),(f)->()")(
                times[:, None], x, np.eye(fields)
            )
        transport = slopes.max(axis=0), varies, speeds.max(axis=0)
        return definition.initial(x), rhs, *transport, *map(jnp.stack, sides)

    def data(x: Vector) -> list[Array]:
        sides = enumerate(definition.sides)
        values = [side.value(times[2], beside(x, index, 0.0)) for index, side in sides if side]
        return [definition.initial(x), definition.rhs(times[2], x, state), *values]

    return Probe._make([*jax.vmap(at, 0, -1)(points), may_hide(data, points)])


@bounded_jit
def _initial(definition: Definition, points: Points) -> Array:
    return jax.vmap(definition.initial, 0, -1)(points)


class Samples(NamedTuple):
    """Fejer's points on each element."""

    layout: Layout
    counts: tuple[list[int], ...]  # for each axis and element

    @classmethod
    def on(cls, layout: Layout, share: float = 1.0) -> Self:
        """With twice an element's points, and this share of the rest, half of it by width."""
        counts = []
        for elements in layout:
            least = np.array([2 * FINE * element.units for element in elements])
            widths = np.array([element.width for element in elements])
            claims = (widths / widths.sum() + 1 / len(widths)) / 2
            spare = share * (_SAMPLES[len(layout)] - least.sum()) * claims
            counts.append((least + spare).astype(int).tolist())
        return cls(layout, tuple(counts))

    @property
    def bounds(self) -> Bounds:
        return np.array([[elements[0].low, elements[-1].high] for elements in self.layout]).T

    def line(self, axis: int) -> Vector:
        pairs = zip(self.layout[axis], self.counts[axis], strict=True)
        return np.concatenate([element.place(fejer(count).points) for element, count in pairs])

    def taken(self, definition: Definition) -> Probe:
        """The data, with an axis for each of space."""
        found = probe(definition, self.bounds, self._points())
        return Probe._make([*map(self._on_axes, found[:-1]), found.may_hide])

    def initial(self, definition: Definition) -> Array:
        """The initial values alone, which cost far less."""
        return self._on_axes(_initial(definition, self._points()))

    def _points(self) -> Points:
        """Padded to one size, so that one program serves all layouts."""
        size = _SAMPLES[len(self.layout)]
        return product([padded(self.line(axis), size) for axis in range(len(self.layout))])

    def _on_axes(self, values: Array) -> Array:
        sizes = [_SAMPLES[len(self.layout)]] * len(self.layout)
        shaped = array_module(values).asarray(values).reshape(*values.shape[:-1], *sizes)
        return shaped[..., *(slice(sum(counts)) for counts in self.counts)]

    def projected(self, values: Array) -> Array:
        """The polynomials nearest to sampled `values`, at the grid's points."""
        for axis, (elements, counts) in enumerate(zip(self.layout, self.counts, strict=True)):
            rules = [gauss(FINE * element.units) for element in elements]
            pairs = zip(rules, counts, strict=True)
            analysis = block_diag(
                *(fejer(count).analysis[: len(rule.points)] for rule, count in pairs)
            )
            synthesis = block_diag(*(rule.synthesis for rule in rules))
            last = values.swapaxes(axis - len(self.layout), -1)
            values = (last @ analysis.T @ synthesis.T).swapaxes(axis - len(self.layout), -1)
        return values
