"""The training of a network: compiled epochs on all devices, early stopping, checkpoints."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float, Int, PyTree

from fpinn._jax.compiled import quick_to_compile
from fpinn._jax.parallel import distribute, gather, sharding
from fpinn.checks import whole_number
from fpinn.io.checkpoints import Checkpoints
from fpinn.maps.network import Reader
from fpinn.progress import progress
from fpinn.shapes import Array, Flag

Module = TypeVar("Module", bound=Reader)

MAX_WIDTH = 1024
_AVERAGING_RATE = 0.02  # so the running mean of the weights spans about 50 steps
_WARM_UP_PARTS = 50  # the rate rises over the first, while Adam's moments settle


class Examples(NamedTuple):
    values: Float[Array, "n longest *components"]  # padded on the left
    lengths: Int[Array, " n"]
    targets: Float[Array, "n targets"]


class Schedule(NamedTuple):
    """How the epochs are run."""

    seed: int
    epochs: int
    dropout_epochs: int
    patience: int
    batch: int
    learning_rate: float

    def check(self) -> None:
        whole_number(self.seed, "seed", 0, 2**31 - 1)
        whole_number(self.epochs, "epochs", 1, 100_000)
        whole_number(self.dropout_epochs, "dropout_epochs", 0)
        whole_number(self.patience, "patience", 1)
        whole_number(self.batch, "batch", 1)
        if not 0 < self.learning_rate < math.inf:
            raise ValueError(f"learning_rate must be positive, not {self.learning_rate}.")


class _State(NamedTuple):
    weights: PyTree
    optimizer: optax.OptState
    average: PyTree  # a running mean of the weights, whose validation error falls smoothly


def run_epochs(
    module: Module,
    settings: Schedule,
    training: Examples,
    validation: Examples,
    store: Checkpoints,
    on_epoch: Callable[[int, float, float, Module], None] | None = None,
    units: tuple[float, ...] | float = 1.0,
) -> Module:
    """Minimize the mean absolute error, in `units` of each target, from what `store` holds.

    Returns:
        The module, bound to the weights of the epoch with the least validation error.
    """
    first = gather(quick_to_compile(_first_state, "module", "settings")(module, settings))
    errors = np.full(settings.epochs, np.inf)
    done, (state, best, errors) = store.restore((first, first.average, errors))
    state, examples = distribute((state, (training, validation)), split=False)
    state = jax.device_put(state, sharding(split=False))  # as an epoch leaves it: one compilation

    with progress("Training", settings.epochs) as report:
        for epoch in range(done, settings.epochs):
            if epoch - errors.argmin() > settings.patience:
                break
            state, *scores = _epoch(module, settings, units, state, epoch, *examples)
            loss, error = map(float, gather(scores))
            if not math.isfinite(error):
                raise ValueError("Training diverged. Lower the learning rate.")
            errors[epoch] = error
            if errors.argmin() == epoch:
                best = gather(state.average)
            store.save(epoch + 1, (state, best, errors))
            report(epoch + 1, f"validation MAE {error:.4f}")
            if on_epoch is not None:
                on_epoch(epoch + 1, loss, error, module.bind(best))
    return module.bind(best)


def _optimizer(settings: Schedule, steps: int) -> optax.GradientTransformation:
    rate = optax.warmup_cosine_decay_schedule(
        0.0, settings.learning_rate, steps // _WARM_UP_PARTS, steps
    )
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate, b2=0.99))


def _first_state(module: Reader, settings: Schedule) -> _State:
    key = jax.random.key(settings.seed)
    longest, shape = module.coding.longest, module.coding.shape
    weights = module.init(key, jnp.zeros((1, longest, *shape)), jnp.array([longest]))
    return _State(weights, _optimizer(settings, steps=1).init(weights), weights)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _epoch(
    module: Reader,
    settings: Schedule,
    units: tuple[float, ...] | float,
    state: _State,
    epoch: Array,
    training: Examples,
    validation: Examples,
) -> tuple[_State, Array, Array]:
    """One pass over the training part, then the errors on it and on the validation part."""

    def batches(examples: Examples, key: Array) -> tuple[Array, Array]:
        order_key, noise_key = jax.random.split(key)
        count = len(examples.lengths) // settings.batch
        order = jax.random.permutation(order_key, len(examples.lengths))[: count * settings.batch]
        return order.reshape(count, -1), jax.random.split(noise_key, count)

    def error(weights: PyTree, examples: Examples, rows: Array, key: Array, dropout: Flag) -> Array:
        rows = jax.lax.with_sharding_constraint(rows, sharding(split=True))
        values, lengths, targets = (column[rows] for column in examples)
        level_key, noise_key, dropout_key = jax.random.split(key, 3)
        if module.noise:  # squared, so that small deviations are common
            one_each = len(rows), *[1] * (values.ndim - 1)
            levels = jax.random.uniform(level_key, one_each, jnp.float32) ** 2
            noise = jax.random.normal(noise_key, values.shape, jnp.float32)
            values += module.noise * levels * noise
        rngs = {"dropout": dropout_key}
        estimates = module.apply(weights, values, lengths, dropout, rngs=rngs)
        return (jnp.abs(jnp.asarray(estimates) - targets) / np.array(units, np.float32)).mean()

    def step(state: _State, batch: tuple[Array, Array]) -> tuple[_State, Array]:
        dropout = settings.dropout_epochs > 0 and epoch < settings.dropout_epochs
        loss, gradient = jax.value_and_grad(error)(state.weights, training, *batch, dropout)
        updates, moments = optimizer.update(gradient, state.optimizer)
        weights = optax.apply_updates(state.weights, updates)
        average = optax.incremental_update(weights, state.average, max(_AVERAGING_RATE, 1 / steps))
        return _State(weights, moments, average), loss

    training_key, validation_key = jax.random.split(jax.random.key(settings.seed))
    steps = len(training.lengths) // settings.batch
    optimizer = _optimizer(settings, steps * settings.epochs)
    state, losses = jax.lax.scan(
        step, state, batches(training, jax.random.fold_in(training_key, epoch))
    )
    errors = jax.lax.map(
        lambda batch: error(state.average, validation, batch[0], batch[1], False),
        batches(validation, validation_key),
    )
    return state, losses.mean(), errors.mean()
