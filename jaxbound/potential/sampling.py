"""Samples from a density: by exact rejection or, where that is slow, with BlackJAX."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbound._checks import AnyArray, as_key, is_traced, require_choice, require_count
from jaxbound._folds import generator
from jaxbound._loop import with_progress
from jaxbound.potential.density import BATCH, Density, Tilted, energies_at, in_batches, resolvable

_LEAST_ACCEPTANCE = 1e-3
_MOVES = 200
_MOST_STARTS = 16 * BATCH


def sample(key: Any, fitted: Density, count: int, *, method: str = "auto") -> AnyArray:
    """Draw (count, d) points in the data's units: float64 on the host, so no offset blurs them.

    "rejection" is exact, and works under `jit` and `vmap`. "mcmc" needs BlackJAX. "auto" takes
    rejection unless d > 3 and it would accept less than one proposal in 1,000.

    >>> from jaxbound.potential import RandomFeatures, normalize, uniform_base
    >>> key, model = jax.random.key(0), RandomFeatures(width=8)
    >>> flat = normalize(key, model, model.init(key, jnp.zeros((1, 1))), uniform_base(0, 4))
    >>> round(sample(key, flat, 5000).mean())
    2
    """
    key, count, tilted = as_key(key), require_count(count, "count", 0), fitted.tilted
    require_choice(method, "method", ("auto", "rejection", "mcmc"))
    if is_traced(key, fitted):
        if method == "mcmc":
            raise ValueError('method="mcmc" cannot be traced: call it outside jit and vmap.')
        points = _reject(tilted, key, 0, count, max(count, 1))[:count]
        points = points * fitted.scale[None] + fitted.centre[None]
        return jnp.where(resolvable(fitted.centre, fitted.scale), points, jnp.nan)
    acceptance = math.exp(tilted.log_z + tilted.floor)
    slow = len(fitted.centre) > 3 and acceptance < _LEAST_ACCEPTANCE
    if count and (method == "mcmc" or (method == "auto" and slow)):
        points = _resample_and_move(key, tilted, count, fitted.efficiency)
    else:
        points = _rejection(key, tilted, count)
    return points.astype(np.float64) * fitted.scale + fitted.centre


def _rejection(key: Any, tilted: Tilted, count: int) -> np.ndarray:
    tilted = jax.device_put(tilted)
    batches = [
        np.asarray(_reject(tilted, key, done, min(BATCH, count - done), BATCH))
        for done in with_progress(range(0, max(count, 1), BATCH), "Sampling")
    ]
    return np.concatenate(batches)[:count]


@functools.partial(jax.jit, static_argnames="size")
def _reject(tilted: Tilted, key: Any, index: Any, wanted: Any, size: int) -> Float[Array, "size d"]:
    """A buffer whose first `wanted` rows are exact samples."""

    def propose(carry: Any) -> Any:
        key, found, kept = carry
        key, point_key, test_key = jax.random.split(key, 3)
        points = tilted.base.sample(point_key, BATCH)
        excess = tilted.energy(points) - tilted.floor
        # A NaN potential gives NaN samples, where rejecting it would never end.
        accepted = ~(jax.random.exponential(test_key, (BATCH,)) < excess)
        points = jnp.where(jnp.isnan(excess)[:, None], jnp.nan, points)
        slots = jnp.where(accepted, found + jnp.cumsum(accepted) - 1, size)
        return key, found + accepted.sum(), kept.at[slots].set(points, mode="drop")

    start = jax.random.fold_in(key, index), 0, jnp.zeros((size, tilted.base.dim))
    return jax.lax.while_loop(lambda carry: carry[1] < wanted, propose, start)[2]


def _random_walk() -> Any:
    try:
        import blackjax
    except ImportError as error:
        raise ImportError(
            'MCMC needs BlackJAX: run pip install ".[mcmc]" in a clone of jaxbound, or pass '
            'method="rejection", which is exact but may be slow.'
        ) from error
    return blackjax.mcmc.random_walk.additive_step_random_walk


def _resample_and_move(key: Any, tilted: Tilted, count: int, efficiency: float) -> np.ndarray:
    """Chains cannot cross between modes, so importance weights decide how many start in each.

    The candidates are exact samples of a flatter density, which rejection finds quickly.
    """
    algorithm = _random_walk()
    start_key, choice_key, move_key = jax.random.split(key, 3)
    # The mean of exp(−V) under the density itself is Z over the efficiency.
    floor = max(tilted.floor, math.log(efficiency) - tilted.log_z)
    flatter = dataclasses.replace(tilted, floor=floor)
    candidates = _rejection(start_key, flatter, min(max(2 * count, 256), _MOST_STARTS))
    weights = np.exp(
        (floor - in_batches(energies_at, tilted, candidates)).clip(0), dtype=np.float64
    )
    starts = generator(choice_key).choice(candidates, count, p=weights / weights.sum())
    keys, spread = iter(jax.random.split(move_key, count // BATCH + 1)), candidates.std(0)

    def move(tilted: Tilted, batch: Any) -> Any:
        return _move(algorithm, tilted, next(keys), batch, spread)

    return in_batches(move, tilted, starts)


@functools.partial(jax.jit, static_argnames="algorithm")
def _move(algorithm: Any, tilted: Tilted, key: Any, starts: Any, spread: Any) -> Any:
    def displacement(key: Any, position: Any) -> Any:
        """Symmetric, and of any length over two decades, so that it needs no tuning."""
        length_key, direction_key = jax.random.split(key)
        length = 2 * 100 ** -jax.random.uniform(length_key) / len(spread) ** 0.5
        return length * spread * jax.random.normal(direction_key, spread.shape)

    walk = algorithm(lambda u: tilted.log_prob(u[None])[0], displacement)

    def step(states: Any, key: Any) -> Any:
        return jax.vmap(walk.step)(jax.random.split(key, len(starts)), states)[0], None

    states = jax.vmap(walk.init)(starts)
    return jax.lax.scan(step, states, jax.random.split(key, _MOVES))[0].position
