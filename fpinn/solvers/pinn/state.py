"""Where training stands. All of it is arrays, so that a checkpoint can hold it."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree

from fpinn.march.memory import Memory
from fpinn.march.mesh import Mesh
from fpinn.piecewise import Piecewise
from fpinn.shapes import ByWindow, PerComponent, Vector
from fpinn.solvers.trial import Frame

AIM = 0.5  # the share of the tolerance at which training stops


class Ending(IntEnum):
    """How a course stands."""

    RUNNING = 0
    FINISHED = 1
    STALLED = 2  # training gains no more
    SINGULAR = 3  # no window is short enough
    NOT_FINITE = 4
    LOST = 5  # the inherited error has outgrown the tolerance
    TOO_MANY = 6  # networks
    STICKS = 7  # to a switch


class Attempt(NamedTuple):
    """The network in training."""

    mesh: Mesh
    frame: Frame
    weights: PyTree
    optimizer: PyTree
    steps: int = 0
    aim: float = AIM  # lowered if the error is larger between the points
    front: float = 0.0  # the time that it had reached after the last round
    excess: float = np.inf  # and its error over the allowance
    starts: int = 0  # of a network on this stretch
    cuts: int = 0  # of the stretch, after a network stalled


class Trained(NamedTuple):
    """Accepted networks: a row for each in `frames` and `weights`, else for each window."""

    frames: Frame
    weights: PyTree
    pieces: Piecewise
    error: ByWindow
    size: ByWindow


class State(NamedTuple):
    """All that a course needs to resume."""

    attempt: Attempt
    trained: Trained
    memory: Memory
    seen: PerComponent  # max |u| on any sound window, accepted or not
    history: Vector
    chatter: int = 0  # switches in a row that came without progress
    ending: int = Ending.RUNNING

    @property
    def peak(self) -> PerComponent:
        """max |u| on the accepted windows."""
        return self.trained.size.max(axis=0, initial=0)

    @property
    def may_be_accepted(self) -> bool:
        """Whether training goes on, with a network that has its scale."""
        return self.ending == Ending.RUNNING and self.attempt.starts > 0

    @property
    def networks(self) -> int:
        return len(self.trained.frames.origin)
