"""Where training on a PDE stands. All of it is arrays, so that a checkpoint can hold it."""

from enum import IntEnum
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from fpinn.pde.pinn.timeline import Nodes
from fpinn.shapes import PerField, Points, Vector


class Ending(IntEnum):
    """How a course stands."""

    RUNNING = 0
    FINISHED = 1
    STALLED = 2  # training gains no more
    STUCK = 3  # nor can the front move on
    ROUGH = 4  # in time
    UNSTABLE = 5  # errors grow by more than the estimate can follow
    NOT_FINITE = 6


class State(NamedTuple):
    """All that a course needs to resume."""

    weights: PyTree
    optimizer: PyTree
    nodes: Nodes
    size: PerField  # max |u|
    error: PerField
    hard: Points  # where the largest errors or residuals were last found
    history: Vector
    aim: float  # the loss at which to make the next estimate
    widenings: int = 0
    changed: int = 0  # the step at which the nodes, the front or the network last did
    rounds: int = 0
    ending: int = Ending.RUNNING

    @property
    def weight_count(self) -> int:
        return sum(map(np.size, jax.tree.leaves(self.weights)))
