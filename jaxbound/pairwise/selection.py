"""Keeping each row's and each column's smallest entries of a tile."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.buffer_callback import buffer_callback

_DENSE = 0.12  # The share of entrants above which picking them out costs more than it saves.
_THREADS = ThreadPoolExecutor()  # Started on first use. NumPy lets go of the interpreter's lock.


def keep_smallest(tile: jax.Array, row_best: Any, column_best: Any, rows_only: Any) -> Any:
    """Update the ascending (rows, k) and (columns, k) minima. `column_best` may be None.

    On a CPU, XLA's `top_k` is a scalar heap, twenty times slower at k=128 than NumPy's
    vectorized selection, so there NumPy works on XLA's own buffers.
    """
    best = (row_best,) if column_best is None else (row_best, column_best)
    shapes = tuple(jax.ShapeDtypeStruct(each.shape, each.dtype) for each in best)
    kept = lax.platform_dependent(
        tile,
        jnp.asarray(rows_only),
        best,
        cpu=buffer_callback(_on_host, shapes, vmap_method="sequential"),
        default=_on_accelerator,
    )
    return kept[0], None if column_best is None else kept[1]


def _on_accelerator(tile: jax.Array, rows_only: jax.Array, best: Any) -> Any:
    return tuple(
        -lax.top_k(-jnp.concatenate([old, entries], 1), old.shape[1])[0]
        for old, entries in zip(best, (tile, tile.T), strict=False)
    )


def _on_host(context: Any, out: Any, tile: Any, rows_only: Any, best: Any) -> None:
    tile, kept = np.asarray(tile), [np.asarray(each) for each in out]
    for new, old in zip(kept, best, strict=True):
        new[...] = np.asarray(old)
    if len(kept) == 1 or np.asarray(rows_only):
        _admit(tile, kept[0], by_column=False)
        return
    rows_done = _THREADS.submit(_admit, tile, kept[0], by_column=False)
    try:
        _admit(tile, kept[1], by_column=True)
    finally:  # The buffers are XLA's again once we return.
        rows_done.result()


def _admit(tile: np.ndarray, best: np.ndarray, *, by_column: bool) -> None:
    """Merge into `best`, in place, the entries that beat their owner's worst."""
    k, worst = best.shape[1], np.ascontiguousarray(best[:, -1])
    beats = tile < (worst[None] if by_column else worst[:, None])
    if np.count_nonzero(beats) > _DENSE * beats.size:
        pool = np.concatenate([best, _transposed(tile) if by_column else tile], 1)
        pool.partition(k - 1, 1)
        best[...] = np.sort(pool[:, :k], 1)
        return
    places = np.flatnonzero(beats)
    entries, owners = tile.take(places), places // tile.shape[1]
    if by_column:
        owners = (places - owners * tile.shape[1]).astype(np.uint16)
        entries = entries.take(owners.argsort(kind="stable"))  # A radix sort, for 16 bits.
    counts = np.bincount(owners, minlength=len(best))
    changed = np.flatnonzero(counts)
    width = counts.max()
    pool = np.full((len(changed), k + width), np.inf, best.dtype)
    pool[:, :k] = best[changed]
    pool[:, k:][np.arange(width) < counts[changed, None]] = entries
    pool.sort(1)
    best[changed] = pool[:, :k]


def _transposed(tile: np.ndarray) -> np.ndarray:
    """A contiguous transpose. A few rows at a time stay in the cache."""
    flipped = np.empty(tile.shape[::-1], tile.dtype)
    for start in range(0, len(tile), 16):
        flipped[:, start : start + 16] = tile[start : start + 16].T
    return flipped
