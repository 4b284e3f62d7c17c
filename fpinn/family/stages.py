"""When a family's network goes on to a wider stage, from the errors of its rounds so far."""

import numpy as np
from jaxtyping import Float

from fpinn.family.rounds import FIRST_WIDE, WIDTHS, State

History = Float[np.ndarray, "rounds 2"]  # the median and the worst error

WORST_SHARE = 0.6  # of rtol, as sets that were never drawn can be a little worse
_MEDIAN_SHARE = 0.09
_GAIN_FROM_WIDENING = 20  # at best
_LEAST_RAMP_EXCESS = 30  # until the right-hand side is whole, its errors say too little
_NEXT_STAGES_COST = 3  # of a round, in rounds of this one
_STILL_GAINING = 0.85  # the median error over that of the round before
_FEWEST_ROUNDS, _MOST_ROUNDS = 2, 15  # of a stage that trains the hidden layers
_WIDE_ROUNDS, _WIDE_GAIN = 3, 3  # of a stage that fits the readout, and what they gain at best
_RAMP_SHARE = 0.2  # of the progress bar


def excess(errors: Float[np.ndarray, "2"], rtol: float) -> float:
    """How many times too large a round's median and worst error are."""
    return np.max(np.minimum(errors, 1) / [_MEDIAN_SHARE, WORST_SHARE]) / rtol


def next_stage(state: State, history: History, rtol: float) -> int:
    """The stage to go on in, or one past the last if none will meet the tolerance."""
    stage, whole = int(state.stage), state.strength == 1
    over = max(excess(history[-1], rtol), 1 if whole else _LEAST_RAMP_EXCESS)
    if stage >= FIRST_WIDE:
        # Once the readout is fitted, only a better mesh and harder sets can lower the error.
        if state.settled < (1 if over > _WIDE_GAIN and whole else _WIDE_ROUNDS):
            return stage
        spare = len(WIDTHS) - 1 - stage
        return stage + 1 if over < _WIDE_GAIN * _GAIN_FROM_WIDENING**spare else len(WIDTHS)

    if state.settled < _FEWEST_ROUNDS:
        return stage
    with np.errstate(all="ignore"):
        trend = np.fmin(history[-1, 0] / history[-2, 0], 1)
    nearly_there = over * trend**_NEXT_STAGES_COST <= 1
    # The wide stages alone will not do, so the hidden layers get all that helps them.
    far = stage > 0 and over > 2 * _GAIN_FROM_WIDENING
    if (nearly_there or (far and trend < _STILL_GAINING)) and state.settled < _MOST_ROUNDS:
        return stage
    return stage + 1 if stage == 0 or far or over < _GAIN_FROM_WIDENING / 2 else FIRST_WIDE


def share_done(state: State, history: History, rtol: float) -> float:
    """From 0 to 1: first the share of the right-hand side, and then that of the digits."""
    if state.strength < 1:
        return _RAMP_SHARE * state.strength
    digits_left = np.log(max(excess(history[-1], rtol), 1)) / -np.log(rtol)
    return 1 - (1 - _RAMP_SHARE) * min(float(digits_left), 1)
