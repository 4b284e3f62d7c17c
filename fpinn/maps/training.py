"""`train`: the paper's network for a user's map, on trajectories drawn from given ranges."""

import math
import zlib
from functools import partial

import jax
import numpy as np
from jaxtyping import Float

from fpinn._jax.chunks import map_in_chunks
from fpinn._jax.compiled import bounded_jit
from fpinn._jax.parallel import distribute
from fpinn.checks import whole_number
from fpinn.io.checkpoints import Checkpoints
from fpinn.io.storage import PathLike
from fpinn.maps.epochs import MAX_WIDTH, Examples, Schedule, run_epochs
from fpinn.maps.examples import SHORTEST, SIMULATED_AT_ONCE, as_examples
from fpinn.maps.map import Map
from fpinn.maps.network import Coding, Network, as_tuples
from fpinn.maps.unknowns import Ranges, Unknowns
from fpinn.shapes import Array

MAX_LENGTH = 1000
MAX_VALUES = 10**8

_VALIDATION_SHARE = 0.05
_LEARNING_RATE = 0.008
# A value has escaped if it is this many times further from u(0) than most trajectories get.
_ESCAPE = 5


def train(
    map: Map,
    ranges: Ranges,
    *,
    noise: float = 0.0,
    length: int = 30,
    examples: int = 25_000,
    epochs: int = 6,
    width: int = 16,
    batch: int = 64,
    seed: int = 0,
    checkpoints: PathLike | None = None,
) -> Network:
    """Train a network that reads the numbers in `ranges` off trajectories of a map.

    Args:
        map: The map. Its numbers that have no range keep their values.
        ranges: `(low, high)` by name, for "order" and for parameters. A range for "u0" varies the
            start too. Without one, the network knows only trajectories from the map's `u0`.
        noise: Each trajectory gets fresh noise in each epoch, of a deviation up to this.
        length: Trajectories have from 10 to this many values. One that escapes ends early.
        examples: How many are drawn, uniformly from the ranges.
        epochs: The passes over them. The learning rate falls to zero over these.
        width: The size of each LSTM's state.
        batch: Trajectories in a step, over all devices together.
        seed: Fixes the trajectories, the first weights, the batches and the noise.
        checkpoints: A folder for the state after each epoch. A run resumes from what it holds.

    Returns:
        The network of the epoch with the least error on trajectories that were held out.
    """
    unknowns = Unknowns.of(map, ranges)
    schedule = Schedule(seed, epochs, 0, epochs, batch, _LEARNING_RATE)
    schedule.check()
    whole_number(length, "length", SHORTEST, MAX_LENGTH)
    whole_number(examples, "examples", 2 * batch, MAX_VALUES // (length * unknowns.components))
    whole_number(width, "width", 1, MAX_WIDTH)
    if not 0 <= noise < math.inf:
        raise ValueError(f"noise is a standard deviation, so it must be 0 or more, not {noise}.")

    drawn = _draw(unknowns, examples, length, seed)
    held_out = max(batch, int(_VALIDATION_SHARE * examples))
    if len(drawn.lengths) < held_out + batch:
        raise ValueError(
            f"Only {len(drawn.lengths):,} of {examples:,} trajectories move and stay bounded for "
            f"{SHORTEST} steps. Narrow the ranges, change u0, or draw more examples."
        )
    validation = Examples(*(part[:held_out] for part in drawn))
    training = Examples(*(part[held_out:] for part in drawn))

    coding = _coding(unknowns, drawn, np.shape(map.u0))
    module = Network(tuple(unknowns.labels[unknowns.components :]), width, float(noise), coding)
    units = tuple(high - low for low, high in coding.ranges)
    identity = {"noise": noise, "width": width, "data": zlib.crc32(drawn.values.tobytes())}
    with Checkpoints(checkpoints, schedule._asdict() | identity) as store:
        network = run_epochs(module, schedule, training, validation, store, units=units)

    values = np.stack(
        [np.roll(row, count, axis=0) for row, count in zip(*validation[:2], strict=True)]
    )
    errors = np.abs(network.estimate(values, validation.lengths) - validation.targets).mean(axis=0)
    return module.clone(errors=tuple(errors.tolist())).bind(network.variables)


def _draw(unknowns: Unknowns, count: int, length: int, seed: int) -> Examples:
    """The trajectories that say something, and their unknowns after u(0)."""
    random, components = np.random.default_rng(seed), unknowns.components
    start = np.asarray(unknowns.default)[list(unknowns.free)]
    low, high = (
        np.where(np.isinf(end), start, end) for end in (unknowns.usual_low, unknowns.usual_high)
    )
    vectors = random.uniform(low, high, (count, len(low)))
    simulate = partial(_simulate, distribute(unknowns, split=False), length=length)
    values = map_in_chunks(simulate, vectors, SIMULATED_AT_ONCE, "Simulating", threads=True)

    with np.errstate(all="ignore"):
        sizes = np.nan_to_num(np.abs(values - values[:, :1]), nan=np.inf)
        reach = sizes.max(axis=1)
        usual = np.ma.median(np.ma.masked_invalid(reach), axis=0).filled(0)
        usable = ((sizes <= _ESCAPE * usual) & np.isfinite(np.float32(values))).all(axis=2)
    values, lengths = as_examples(values, random.integers(SHORTEST, length + 1, count), usable)
    kept = (np.asarray(lengths) >= SHORTEST) & sizes[:, :SHORTEST].any(axis=(1, 2))
    targets = vectors[:, components:].astype(np.float32)
    parts = np.asarray(values, np.float32), np.asarray(lengths), targets
    return Examples(*(part[kept] for part in parts))


@partial(bounded_jit, static_argnames="length")
def _simulate(unknowns: Unknowns, vectors: Float[Array, "n unknowns"], length: int) -> Array:
    return jax.vmap(lambda vector: unknowns.at(vector).trajectory(length))(vectors)


def _coding(unknowns: Unknowns, drawn: Examples, shape: tuple[int, ...]) -> Coding:
    length = drawn.values.shape[1]
    data = drawn.values[np.arange(length) >= length - drawn.lengths[:, None]].astype(float)
    spread = data.std(axis=0)
    pairs = [
        (unknowns.low[unknowns.components :], unknowns.high[unknowns.components :]),
        (data.min(axis=0), data.max(axis=0)),
        (data.mean(axis=0), 1 / np.where(spread > 0, spread, 1)),
    ]
    ranges, values, scaling = (as_tuples(np.column_stack(pair).tolist()) for pair in pairs)
    return Coding(ranges, values, scaling, shape, length)
