"""The pure kernels of training: one step, a span of epochs, and the measurements after it."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from jaxbound.autoencoder.examples import Examples, checked_examples
from jaxbound.autoencoder.model import Params, SigmoidAutoencoder, decoder_lipschitz
from jaxbound.autoencoder.projection import checked_limit, project_decoder

_ROWS_SCORED_AT_ONCE = 1024


class Recipe(NamedTuple):
    """What decides the compiled program, apart from the shapes of the data."""

    model: SigmoidAutoencoder
    optimizer: Any
    norm: str


class State(NamedTuple):
    """What a step changes."""

    params: Params
    opt_state: Any


@functools.partial(jax.jit, static_argnames="recipe")
def _step(
    recipe: Recipe, state: State, batch: Examples, weights: Any, limit: Any
) -> tuple[State, Float[Array, ""]]:
    def loss(params: Params) -> Float[Array, ""]:
        losses: Any = recipe.model.apply(params, *batch, method="losses")
        return jnp.sum(sum(losses.values()) * weights)

    value, grads = jax.value_and_grad(loss)(state.params)
    # Line searches and Polyak steps need the extra arguments; other optimizers ignore them.
    updates, opt_state = optax.with_extra_args_support(recipe.optimizer).update(
        grads, state.opt_state, state.params, value=value, grad=grads, value_fn=loss
    )
    params = project_decoder(optax.apply_updates(state.params, updates), limit, recipe.norm)
    return State(params, opt_state), value


def train_step(
    model: Any,
    optimizer: Any,
    params: Params,
    opt_state: Any,
    batch: Any,
    *,
    targets: Any = None,
    max_norm: Any = None,
    norm: str = "frobenius",
) -> tuple[Params, Any, Float[Array, ""]]:
    """One Optax update on the batch's mean of ‖x − g(f(x))‖², then `project_decoder`.

    Returns the new parameters, the optimizer's new state, and the loss before the update.

    >>> model, optimizer, x = SigmoidAutoencoder(4, 2), optax.sgd(1.0), jnp.eye(4)
    >>> params = model.init(jax.random.key(0), x)
    >>> params, state, before = train_step(model, optimizer, params, optimizer.init(params), x)
    >>> params, state, after = train_step(model, optimizer, params, state, x)
    >>> bool(after < before)
    True
    """
    examples = checked_examples(model, batch, targets, "batch")
    state, loss = _step(
        Recipe(model, optimizer, norm),
        State(params, opt_state),
        examples,
        1 / len(examples[0]),
        checked_limit(max_norm, norm),
    )
    return state.params, state.opt_state, loss


def shuffled_order(key: Array, rows: int) -> Int[Array, " rows"]:
    """A random order of range(rows).

    Sorting words that hold random bits above an index is eight times as fast on a CPU as
    `jax.random.permutation`, which would take a third of a small model's epoch.
    """
    index_bits = rows.bit_length()
    index_mask = np.uint32(2**index_bits - 1)
    rounds = -(-(index_bits + 4) // (32 - index_bits))  # Then under 1 row in 16 has a tie.
    order = index = jnp.arange(rows, dtype=jnp.uint32)
    for bits in jax.random.bits(key, (rounds, rows), jnp.uint32):
        order = order[jnp.sort(bits & ~index_mask | index, stable=False) & index_mask]
    return order.astype(jnp.int32)


def _epoch(
    recipe: Recipe, state: State, key: Array, examples: Examples, batch_size: int, limit: Any
) -> State:
    rows = len(examples[0])
    if rows <= batch_size:
        return _step(recipe, state, examples, 1 / rows, limit)[0]

    def step(state: State, chosen: tuple[Array, Array]) -> tuple[State, None]:
        index, weights = chosen
        batch = tuple(part[index] for part in examples)
        return _step(recipe, state, batch, weights, limit)[0], None

    # The last batch is filled up with rows of weight zero, so one program serves every batch.
    padding = -rows % batch_size
    batches = jnp.pad(shuffled_order(key, rows), (0, padding)).reshape(-1, batch_size)
    real = (jnp.arange(rows + padding) < rows).reshape(batches.shape).astype(examples[0].dtype)
    return jax.lax.scan(step, state, (batches, real / real.sum(axis=1, keepdims=True)))[0]


def _measure(
    model: SigmoidAutoencoder, params: Params, examples: Examples, validation: Examples | None
) -> dict[str, Array]:
    """One record of a `History`."""

    def losses(examples: Examples) -> dict[str, Array]:
        def of_row(example: Examples) -> Any:
            return model.apply(params, *example, method="losses")

        return jax.lax.map(of_row, examples, batch_size=_ROWS_SCORED_AT_ONCE)

    record = {f"train_{name}": each.mean() for name, each in losses(examples).items()}
    if validation is not None:
        found = losses(validation)
        record |= {f"validation_{name}": each.mean() for name, each in found.items()}
        record["validation_stderr"] = found["mse"].std(ddof=1) / found["mse"].size ** 0.5
    return record | {"log_lipschitz": decoder_lipschitz(params).log}


def _over_seeds(function: Any, key: Array, *arguments: Any) -> Any:
    return (jax.vmap(function) if key.ndim else function)(key, *arguments)


@functools.partial(jax.jit, static_argnames="recipe")
def initial_state(recipe: Recipe, key: Array, limit: Any) -> State:
    """Random parameters that meet the constraint, for one key or a vector of keys."""

    def initialize(key: Array) -> State:
        params = recipe.model.init(key, jnp.zeros((1, recipe.model.dim)))
        params = project_decoder(params, limit, recipe.norm)
        return State(params, recipe.optimizer.init(params))

    return _over_seeds(initialize, key)


@functools.partial(jax.jit, static_argnames=("recipe", "batch_size"))
def train_span(
    recipe: Recipe,
    batch_size: int,
    key: Array,
    state: State,
    span: Any,
    examples: Examples,
    validation: Examples | None,
    limit: Any,
) -> tuple[State, dict[str, Array]]:
    """Run the epochs from span[0] up to span[1], and measure the network that results.

    The span is traced, so its length causes no recompilation. An epoch's order depends only on the
    key and the epoch's number, so neither recording nor resuming alters a run.
    """

    def advance(key: Array, state: State) -> tuple[State, dict[str, Array]]:
        def epoch(number: Array, state: State) -> State:
            order_key = jax.random.fold_in(key, number)
            return _epoch(recipe, state, order_key, examples, batch_size, limit)

        state = jax.lax.fori_loop(span[0], span[1], epoch, state)
        return state, _measure(recipe.model, state.params, examples, validation)

    return _over_seeds(advance, key, state)
