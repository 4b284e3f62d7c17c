"""One round of training: correct the network's curves from their residual, then refit it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fpinn.family import trunk
from fpinn.family.branch import Batch, fit_readout, replicated, train_branch, widened
from fpinn.family.network import Weights, change, quadratic_terms
from fpinn.family.ranges import Ranges
from fpinn.family.residual import NODES, Residual
from fpinn.march.mesh import Mesh

# The stages. In the wide ones, the hidden layers stay as they are and only the readout is fitted.
WIDTHS = (64, 128, 192, 512, 1024, 2048)
FIRST_WIDE = 3
_SETS = (1024, 2048, 3072, 4096, 8192, 16384)
_STEPS = 10
_RAMP_STEPS = 2
_RAMP_TOLERANCE = 1e-2
_HALVINGS, _FIRST_HALVINGS = 4, 60  # of the stride, in one round
_LONGER, _SHORTER = 1.5, 8  # the next stride, after one that succeeded and one that did not
_SETTLED, _LOST = 0.1, 0.5  # a second correction that is small enough, and a first that is not
_MODES_FINER = 10  # than the tolerance
_RIDGE_FINER, _RIDGES = 30, (1e-10, 1e-5)  # than the median error, and its bounds
_WIDE_RIDGE_FINER = 100  # again, as no later step must bend those weights
_HARD_EVERY = 8  # one set in so many is kept from the round before, for its large error


class State(NamedTuple):
    """All that a run needs to go on."""

    weights: Weights
    edges: np.ndarray
    hard_sets: np.ndarray
    strength: float = 0.0  # the share of the right-hand side that is switched on
    stride: float = 0.25  # by how much the next round tries to raise it
    damping: float = 1.0
    margin: float = 0.1  # the share of the tolerance that the mesh may use
    stage: int = 0  # an index into WIDTHS
    settled: int = 0  # rounds since the strength or the stage last changed


class Correction(NamedTuple):
    """Curves after one correction, on parameter sets that the network has not seen."""

    sets: Float[np.ndarray, "sets entries"]
    change: Float[np.ndarray, "sets nodes components"]
    scale: Float[np.ndarray, "sets components"]  # what the tolerance is relative to
    errors: Float[np.ndarray, " sets"]  # the size of the correction over the scale
    strength: float


class Trainer:
    """The steps of a run, as functions of its `State`."""

    def __init__(self, residual: Residual, ranges: Ranges, rtol: float, atol: float) -> None:
        self._residual, self._ranges, self._rtol = residual, ranges, rtol
        self._floor = atol / rtol + 1e-300

    def start(self, rng: np.random.Generator) -> State:
        """A network that returns u0, which solves the equation at strength 0."""
        dimension, components = self._ranges.dimension, self._residual.components
        terms = quadratic_terms(np.zeros((1, dimension))).size
        layers = widened((np.zeros((dimension + 1, 0)), np.zeros((1, 0))), *self._shape(0), rng)
        weights = _assemble(
            layers,
            np.ones((4, 1)),
            readout=np.zeros((WIDTHS[0], 1)),
            trunk=np.zeros((1, components)),
            gain=np.zeros((terms, components)),
        )
        edges = trunk.first_mesh(self._residual.starts, self._residual.lowest_order, self._rtol)
        return State(weights, edges, self._ranges.low[None])

    def correct(self, state: State, rng: np.random.Generator) -> Correction:
        """Draw fresh sets and correct their curves, at the highest strength that is safe.

        Raising the right-hand side gradually keeps every curve on the right branch.
        """
        mesh = Mesh.from_edges(state.edges, self._residual.starts)
        count = _SETS[state.stage]
        sets = np.vstack([state.hard_sets, self._ranges.sample(count - len(state.hard_sets), rng)])
        inputs = self._ranges.scaled(sets)
        own = np.asarray(change(state.weights, inputs, mesh.nodes(NODES)))
        if state.strength < 1:
            # Nothing can be learned at strength 0, so the first stride shrinks until it succeeds.
            strides = state.stride / 2.0 ** np.arange(
                _HALVINGS if state.strength else _FIRST_HALVINGS
            )
            for strength in np.unique(np.minimum(state.strength + strides, 1))[::-1]:
                trial = self._correct(mesh, sets, own, strength)
                # One linearisation was enough if a second would change little.
                if self._correct(mesh, sets, trial.change, strength).errors.max() < _SETTLED:
                    return trial
        return self._correct(mesh, sets, own, state.strength)

    def widen(self, state: State, stage: int, rng: np.random.Generator) -> State:
        """Go on to a later stage, with a network that gives the same curves."""
        old, added = state.weights, WIDTHS[stage] - WIDTHS[state.stage]
        weights = _assemble(
            widened(_layers(old), *self._shape(stage), rng)
            if stage < FIRST_WIDE
            else replicated(_layers(old), WIDTHS[stage], rng),
            old["units"],
            readout=np.pad(old["readout"]["kernel"], ((0, added), (0, 0))),
            trunk=old["trunk"]["kernel"],
            gain=old["gain"]["kernel"],
        )
        return state._replace(weights=weights, stage=stage, damping=1.0, settled=0)

    def refit(self, state: State, found: Correction) -> State:
        """Fit the gain, trunk and branch to the corrected curves, and refine the mesh."""
        raised = found.strength > state.strength
        tolerance = _RAMP_TOLERANCE if found.strength < 1 else self._rtol
        # Where the linearisation failed, other sets stand in, and their neighbours pull them along.
        usable = np.isfinite(found.errors) if raised else found.errors < _LOST
        rows = np.resize(np.flatnonzero(usable), len(usable))
        inputs, scale = self._ranges.scaled(found.sets[rows]), found.scale[rows]

        terms, gain = quadratic_terms(inputs), state.weights["gain"]["kernel"]
        if raised:
            gain = np.linalg.lstsq(terms, np.log(scale))[0]
        gains = np.exp(terms @ gain)
        weights = (gains / scale).max(axis=1, keepdims=True)
        curves = (found.change[rows] * (weights / gains)[:, None]).reshape(len(rows), -1)

        modes = trunk.principal_modes(curves[: _SETS[1]], tolerance / _MODES_FINER)
        amounts, starts = curves @ modes.T, self._residual.starts
        units, kernel, misfit = trunk.fit_trunk(state.edges, starts, modes, amounts)
        ridge = np.sqrt(len(rows)) * np.clip(np.median(found.errors[rows]) / _RIDGE_FINER, *_RIDGES)
        layers, damping = _layers(state.weights), np.float64(min(state.damping, 1.0))
        if state.stage < FIRST_WIDE:
            steps = _RAMP_STEPS if raised and found.strength < 1 else _STEPS
            batch = Batch(inputs, amounts, weights, ridge)
            layers, readout, damping = train_branch(layers, batch, damping, steps)
        else:
            readout = fit_readout(
                layers, Batch(inputs, amounts, weights, ridge / _WIDE_RIDGE_FINER)
            )
        gained = found.strength - state.strength
        return state._replace(
            weights=_assemble(layers, units, readout=readout, trunk=kernel, gain=gain),
            edges=trunk.refined(state.edges, starts, misfit / (state.margin * tolerance)),
            hard_sets=found.sets[np.argsort(-found.errors)[: len(rows) // _HARD_EVERY]],
            strength=float(found.strength),
            stride=float(_LONGER * gained if raised else state.stride / _SHORTER),
            damping=float(damping),
            settled=0 if raised else state.settled + 1,
        )

    def _correct(
        self, mesh: Mesh, sets: np.ndarray, own: np.ndarray, strength: float
    ) -> Correction:
        corrected, size = self._residual.corrected(mesh, sets, own, float(strength))
        scale = size + self._floor
        with np.errstate(all="ignore"):
            errors = (np.abs(corrected - own).max(axis=1) / scale).max(axis=1)
        return Correction(
            sets, corrected, scale, np.where(errors < np.inf, errors, np.inf), strength
        )

    def _shape(self, stage: int) -> tuple[int, int]:
        return self._ranges.dimension + 5 + 2 * stage, WIDTHS[stage]


def _layers(weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    first, second = (
        np.vstack([weights[name]["kernel"], weights[name]["bias"]]) for name in ("mix", "hidden")
    )
    return first, second


def _assemble(layers: tuple, units: np.ndarray, **kernels: np.ndarray) -> Weights:
    weights: Weights = {name: {"kernel": np.asarray(kernel)} for name, kernel in kernels.items()}
    for name, layer in zip(("mix", "hidden"), map(np.asarray, layers), strict=True):
        weights[name] = {"kernel": layer[:-1], "bias": layer[-1]}
    return weights | {"units": units}
