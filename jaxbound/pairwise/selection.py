"""Keeping each row's and each column's smallest entries of a tile."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.buffer_callback import buffer_callback

_DENSE = 0.35  # With entrants in a greater share of the words, picking them out does not pay.
_STRIP = 64  # Owners whose entries stay in the cache together.
_THREADS = ThreadPoolExecutor()  # Started on first use. NumPy lets go of the interpreter's lock.


def keep_smallest(tile: jax.Array, row_best: Any, column_best: Any, rows_only: Any) -> Any:
    """Update the (rows, k) and (columns, k) minima, which end in their greatest.

    `column_best` may be None.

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
    worst = np.ascontiguousarray(best[:, -1])
    beats = tile < (worst[None] if by_column else worst[:, None])
    words = beats.ravel().view(np.uint64)  # Eight entries at a time are passed over far faster.
    hit = np.flatnonzero(words != 0)
    if len(hit) > _DENSE * len(words):
        _admit_all(tile, best, by_column=by_column)
        return
    k, within = best.shape[1], np.flatnonzero(words[hit].view(bool))
    places = (hit << 3)[within >> 3] + (within & 7)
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
    pool.partition(k - 1, 1)
    best[changed] = pool[:, :k]


def _admit_all(tile: np.ndarray, best: np.ndarray, *, by_column: bool) -> None:
    k = best.shape[1]
    for start in range(0, len(best), _STRIP):
        owners = slice(start, start + _STRIP)
        # Transposing a copy is the faster, since a tile's rows fall on the same cache lines.
        entries = tile[:, owners].copy().T if by_column else tile[owners]
        pool = np.empty((len(entries), k + entries.shape[1]), best.dtype)
        pool[:, :k], pool[:, k:] = best[owners], entries
        pool.partition(k - 1, 1)
        best[owners] = pool[:, :k]
