"""The training driver: checks, resumption, recording and stopping."""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxbound._checks import as_key, is_traced, require_count
from jaxbound._loop import with_progress
from jaxbound.autoencoder.examples import checked_examples, split_validation
from jaxbound.autoencoder.model import SigmoidAutoencoder
from jaxbound.autoencoder.projection import checked_limit
from jaxbound.autoencoder.run import History, Run, extended
from jaxbound.autoencoder.step import Recipe, State, initial_state, train_span

# One object for all calls, since compiled code is cached by the optimizer's identity.
_PAPER_OPTIMIZER = optax.adam(5e-3)

# Between records lie at least this many steps, to pay for the certificate and the return to
# Python, and this many epochs, to pay for a pass over the training rows.
_STEPS_PER_RECORD = 500
_EPOCHS_PER_RECORD = 10


def train(
    key: Any,
    model: Any,
    x: Any,
    *,
    epochs: Any,
    batch_size: Any = 50,
    optimizer: Any = None,
    max_norm: Any = None,
    norm: str = "frobenius",
    validation: Any = None,
    resume: Any = None,
    stop: Callable[[Run], Any] | None = None,
    record_every: Any = None,
    targets: Any = None,
) -> Run:
    """Minimize the mean of ‖x − g(f(x))‖², projecting the decoder after every step.

    Args:
        key: a random key, or a vector of keys to train that many seeds under `vmap`.
        model: a `SigmoidAutoencoder`.
        x: the training data, (samples, ...), in [0,1].
        epochs: how many more passes to make. Each uses every row once, in a fresh order.
        batch_size: the rows in a step. The last batch of an epoch may be smaller.
        optimizer: any Optax optimizer; by default Adam at 5e-3. Reuse the object to reuse the
            compiled code.
        max_norm: the limit on each decoder kernel's norm. None means no limit or, when resuming,
            the run's own limit and norm.
        norm: "frobenius" or "spectral".
        validation: rows to score at each record; (x, y) for a supervised model.
        resume: a `Run` to go on from. With its key, the result is that of one unbroken run.
        stop: called with the run so far at each record; training ends when it returns true.
        record_every: the epochs between records. The default keeps their cost near 10% or less.
        targets: what a `SupervisedAutoencoder` is to predict.

    >>> x = np.random.default_rng(0).uniform(size=(30, 1)) * np.ones(4)
    >>> run = train(jax.random.key(0), SigmoidAutoencoder(4, 2), x, epochs=1200)
    >>> run.history.epoch
    array([   0,  500, 1000, 1200])
    >>> bool(run.history.train_mse[-1] < run.history.train_mse[0] / 5)
    True
    """
    key = as_key(key)
    if key.ndim > 1:
        raise ValueError(f"key must be one key or a vector of keys, not of shape {key.shape}.")
    epochs = require_count(epochs, "epochs", least=0)
    batch_size = require_count(batch_size, "batch_size")
    examples = jax.device_put(checked_examples(model, x, targets))
    if validation is not None:
        rows, wanted = (validation, None) if targets is None else split_validation(validation)
        validation = jax.device_put(checked_examples(model, rows, wanted, "validation"))
    if record_every is None:
        record_every = _cheap_interval(examples, validation, batch_size)
    record_every = require_count(record_every, "record_every")
    if not (optimizer is None or (hasattr(optimizer, "init") and hasattr(optimizer, "update"))):
        raise ValueError(f"optimizer must be like optax.adam(1e-3), not {optimizer!r}.")
    if resume is not None:
        _require_resumable(resume, key, model, optimizer)
        if max_norm is None:
            max_norm, norm = resume.max_norm, resume.norm
    limit = checked_limit(max_norm, norm)
    recipe = Recipe(model, _PAPER_OPTIMIZER if optimizer is None else optimizer, norm)

    def as_run(state: State, history: History) -> Run:
        arrays = [_key_data(leaf) for leaf in jax.tree.leaves(state.opt_state)]
        return Run(state.params, arrays, history, limit, norm, model, optimizer is None)

    state = initial_state(recipe, key, limit)
    if resume is None:
        history, marks = None, [0, *_marks(0, epochs, record_every)]
    else:
        state = State(resume.params, _restored(state.opt_state, resume.opt_state))
        history, marks = resume.history, _marks(resume.epochs, epochs, record_every)

    run = resume
    for span in with_progress(list(itertools.pairwise(marks)), "Training"):
        state, record = train_span(
            recipe, batch_size, key, state, np.array(span, np.int32), examples, validation, limit
        )
        history = extended(history, span[1], record)
        run = as_run(state, history)
        if stop is not None and _stops(stop, run):
            break
        if not is_traced(record) and np.isnan(history.train_mse[..., -1]).all():
            break
    if not is_traced(run.history) and np.any(run.diverged):
        message = f"Training diverged: lower the learning rate. {run}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return run


def _cheap_interval(examples: Any, validation: Any, batch_size: int) -> int:
    rows = len(examples[0])
    steps = -(-rows // batch_size)
    for_validation = 0 if validation is None else 2 * len(validation[0]) // rows
    return max(-(-_STEPS_PER_RECORD // steps), _EPOCHS_PER_RECORD, for_validation)


def _marks(start: int, epochs: int, interval: int) -> list[int]:
    """The first and last epochs, and the multiples of the interval between them."""
    end = start + epochs
    return sorted({start, *range(start - start % interval + interval, end, interval), end})


def _stops(stop: Callable[[Run], Any], run: Run) -> bool:
    verdict = stop(run)
    if is_traced(verdict):
        raise ValueError("stop cannot act under jit or vmap: pass a vector of keys to train.")
    return bool(np.all(verdict))


def _require_resumable(run: Any, key: Any, model: SigmoidAutoencoder, optimizer: Any) -> None:
    if not isinstance(run, Run):
        raise ValueError("resume must be a Run, as from `train` or `Run.load(path)`.")
    if run.model != model:
        raise ValueError("resume is a run of another model: pass `resume.model`.")
    if run.history.train_mse.shape[:-1] != key.shape:
        raise ValueError("key must hold as many keys as the run to resume has seeds.")
    if optimizer is None and not run.default_optimizer:
        raise ValueError("The run to resume had its own optimizer: pass it again.")


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _key_data(leaf: Any) -> Any:
    """Noisy optimizers keep a typed key, which no file format holds."""
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _restored(fresh: Any, arrays: list[Any]) -> Any:
    """The saved arrays, in the structure of a fresh optimizer state."""
    leaves, structure = jax.tree.flatten(fresh)
    if [_key_data(leaf).shape for leaf in leaves] != [array.shape for array in arrays]:
        raise ValueError("optimizer keeps another state than the run's: pass the same kind.")
    return jax.tree.map(
        lambda leaf, array: jax.random.wrap_key_data(array) if _is_key(leaf) else array,
        fresh,
        jax.tree.unflatten(structure, arrays),
    )
