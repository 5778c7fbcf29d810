"""Small networks, each of which predicts one column from a few others as a mixture of logistics.

The host gathers minibatches of a fixed shape, so two compiled programs serve all data.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

INPUTS = 23  # Each row of a task holds this many inputs, and then the target.
TEAM = 4  # Networks trained side by side.
STEPS_PER_CALL = 100
_BATCH, _TILE, _HIDDEN, _COMPONENTS = 128, 2048, 32, 5
_RATE, _SPARSITY = 0.02, 15.0

Layers = list[tuple[np.ndarray | Array, np.ndarray | Array]]
Tasks = Float[np.ndarray, "team _rows width"]

_OPTIMIZER = optax.chain(optax.clip_by_global_norm(2.0), optax.scale_by_adam(b2=0.99))
_start_team = jax.vmap(_OPTIMIZER.init)


def train(rng: np.random.Generator, tasks: Tasks, check: Tasks, steps: int) -> Layers:
    """Fit a team of networks, and keep each as it was when it did best on the rows of `check`."""
    layers = best = _initial(rng)
    shapes = jax.eval_shape(_start_team, layers)
    state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    progress = np.linspace(0, 1, steps // STEPS_PER_CALL * STEPS_PER_CALL, dtype=np.float32)
    schedule = _RATE * np.minimum(progress * 20, 1) * (1 - progress)
    record = np.full(TEAM, -np.inf)
    for rates in schedule.reshape(-1, STEPS_PER_CALL):
        batches = tasks.take(rng.integers(tasks.shape[1], size=(STEPS_PER_CALL, _BATCH)), axis=1)
        sparsity = np.float32(_SPARSITY / tasks.shape[1])
        layers, state = _advance(layers, state, batches, rates, sparsity)
        score = predict(layers, check)[1].mean(1)
        best = jax.tree.map(functools.partial(_choose, score > record), layers, best)
        record = np.fmax(record, score)
    return best


def predict(layers: Layers, tasks: Tasks) -> tuple[np.ndarray, np.ndarray]:
    """For each target, the logit of its distribution function, and its log density."""
    rows = tasks.shape[1]
    padded = np.pad(tasks, ((0, 0), (0, -rows % _TILE), (0, 0)))
    tiles = [_predict(layers, tile) for tile in np.split(padded, padded.shape[1] // _TILE, axis=1)]
    logit, log_density = np.concatenate(tiles, axis=2, dtype=float)[:, :, :rows].swapaxes(0, 1)
    return logit, log_density


def warm_up() -> None:
    """Run both programs once, so that they are compiled whether or not today's data needs them."""
    tasks = np.zeros((TEAM, 1, INPUTS + 1), np.float32)
    train(np.random.default_rng(0), tasks, tasks, STEPS_PER_CALL)


def _choose(better: np.ndarray, new: Array, old: np.ndarray) -> np.ndarray:
    return np.where(better, np.asarray(new).T, old.T).T


def _initial(rng: np.random.Generator) -> Layers:
    def layer(inputs: int, outputs: int, scale: float, bias: np.ndarray) -> tuple:
        kernel = rng.normal(0, scale, (TEAM, outputs, inputs))
        return kernel.astype(np.float32), np.broadcast_to(bias, (TEAM, outputs)).astype(np.float32)

    start = np.zeros((3, _COMPONENTS))
    start[1], start[2] = np.linspace(-1, 1, _COMPONENTS), 1
    # Half of the first units start as sharp bends along the strongest input, evenly spaced.
    # Smooth ones alone take very long to find a function that oscillates.
    kernel, bias = layer(INPUTS, _HIDDEN, 0.3, rng.normal(size=_HIDDEN))
    bends = _HIDDEN // 2
    kernel[:, :bends] = 0
    kernel[:, :bends, 0] = slopes = np.resize([4, -4], bends)
    bias[:, :bends] = slopes * np.linspace(-2, 2, bends)
    return [
        (kernel, bias),
        layer(_HIDDEN, _HIDDEN, _HIDDEN**-0.5, rng.normal(0, 0.3, _HIDDEN)),
        layer(_HIDDEN, 3 * _COMPONENTS, 0.01, start.ravel()),
    ]


def _mixture(layers: Layers, rows: Float[Array, "rows width"]) -> tuple[Array, Array, Array]:
    """For each component: its log weight, the target's scaled distance, and the log scaling."""
    hidden, target = rows[:, :-1].T, rows[:, -1:].T
    for index, (kernel, bias) in enumerate(layers):
        hidden = jnp.matmul(kernel, hidden, precision="highest") + bias[:, None]
        if index < len(layers) - 1:
            hidden = hidden * (1 + jnp.tanh(hidden)) / 2
    logits, means, log_slopes = jnp.split(hidden, 3)
    log_slopes = 12 * jnp.tanh(log_slopes / 12)
    return jax.nn.log_softmax(logits, axis=0), (target - means) * jnp.exp(log_slopes), log_slopes


def _log_density(log_weights: Array, distances: Array, log_slopes: Array) -> Array:
    far = jnp.abs(distances)
    return jax.nn.logsumexp(log_weights + log_slopes - far - 2 * jnp.log(1 + jnp.exp(-far)), axis=0)


@jax.jit
@jax.vmap
def _predict(layers: Layers, rows: Float[Array, "rows width"]) -> Float[Array, "2 rows"]:
    log_weights, distances, log_slopes = _mixture(layers, rows)
    below, above = (
        jax.nn.logsumexp(log_weights + jax.nn.log_sigmoid(sign * distances), axis=0)
        for sign in (1, -1)
    )
    return jnp.stack([below - above, _log_density(log_weights, distances, log_slopes)])


@jax.jit
def _advance(layers: Layers, state: tuple, batches: Array, rates: Array, sparsity: Array) -> tuple:
    def loss(layers: Layers, rows: Array) -> Array:
        # A penalty on each input's weights switches off those that say nothing.
        usage = jnp.sqrt(jnp.sum(layers[0][0] ** 2, axis=0) + 1e-6).sum()
        return sparsity * usage - _log_density(*_mixture(layers, rows)).mean()

    def step(carry: tuple, inputs: tuple) -> tuple:
        (layers, state), (rows, rate) = carry, inputs
        updates, state = _OPTIMIZER.update(jax.grad(loss)(layers, rows), state)
        return (optax.tree.add_scale(layers, -rate, updates), state), None

    def run(layers: Layers, state: tuple, batches: Array) -> tuple:
        return jax.lax.scan(step, (layers, state), (batches, rates))[0]

    return jax.vmap(run)(layers, state, batches)
