"""Lower confidence limits for Q(M), the least mean squared error of any M centres."""

import math

import numpy as np

from jaxbound._whitening import column_range
from jaxbound.floors._betting import lower_mean
from jaxbound.floors._coverings import CENTRES
from jaxbound.floors._prices import Levels, hub_lift, levels_of
from jaxbound.pairwise.layout import Layout, tiling_for
from jaxbound.pairwise.neighbours import Neighbours
from jaxbound.pairwise.tree import tree_distances, tree_is_faster

LEAST_ROWS = 8
# Few centres mean large clusters, so a search of fewer rows looks further.
_DEEP_ROWS, _DEEP_NEIGHBOURS = 12288, 512
_WIDE_NEIGHBOURS = 128


def quantizer_limits(x: np.ndarray, delta: float, layout: Layout) -> tuple[np.ndarray, int]:
    """(limits, exponent): Q(CENTRES) >= limits * 4**exponent, all with probability 1 - delta.

    The rows are in random order, so that any leading part of them is a sample too.
    """
    limits = np.zeros(len(CENTRES))
    if len(x) < LEAST_ROWS:
        return limits, 0
    x = _without_constants(x)
    scales = sample_levels(x, layout)
    exponent = scales[0][1]
    for rows, own_exponent, levels in scales:
        found = _limits_at_scale(levels, rows, delta / 2 / len(scales))
        limits = np.maximum(limits, np.ldexp(found, 2 * (own_exponent - exponent)))
    limits[0] = max(limits[0], _variance_limit(x, exponent, delta / 2))
    return np.maximum.accumulate(limits[::-1])[::-1], exponent  # Fewer centres do no better.


def _without_constants(x: np.ndarray) -> np.ndarray:
    """Drop constant columns, 32 at a time so that similar data sets share a compilation."""
    constant = np.flatnonzero(np.equal(*column_range(x)))
    dropped = constant[: min(len(constant), x.shape[1] - 1) // 32 * 32]
    return x.take(np.delete(np.arange(x.shape[1]), dropped), 1) if len(dropped) else x


def sample_levels(x: np.ndarray, layout: Layout) -> list[tuple[int, int, list[Levels]]]:
    """(rows, exponent, levels in units of 4**exponent), for a few leading parts of the rows."""
    scales = []
    if len(x) > _DEEP_ROWS:
        if tree_is_faster(x, layout, _WIDE_NEIGHBOURS):
            lengths, exponent, _ = tree_distances(x, _WIDE_NEIGHBOURS)
        else:
            wide = tiling_for(layout, *x.shape, extra_columns=_WIDE_NEIGHBOURS)
            lengths, exponent = Neighbours(x, wide).search(_WIDE_NEIGHBOURS)
        scales.append((len(x), exponent, [levels_of(lengths)]))
    deep = min(len(x), _DEEP_ROWS)
    tiling = tiling_for(layout, deep, x.shape[1], extra_columns=_DEEP_NEIGHBOURS)
    k = min(tiling.tiles * tiling.tile * layout.devices, _DEEP_NEIGHBOURS)
    for rows in (deep, 4 * k) if deep > 8 * k else (deep,):
        neighbours = Neighbours(x[:rows], tiling)  # One tiling, so one compilation.
        lengths, exponent = neighbours.search(k)
        lift = hub_lift(lengths)
        lifted = levels_of(neighbours.search(k, lift)[0], lift)
        scales.append((rows, exponent, [levels_of(lengths), lifted]))
    return scales


def _limits_at_scale(levels: list[Levels], rows: int, delta: float) -> np.ndarray:
    """Limits from one set of rows. Choosing the price or the lift by the data costs nothing."""
    centres = CENTRES[: np.searchsorted(CENTRES, rows)]
    delta /= len(centres)
    joined = Levels(*map(np.concatenate, zip(*levels, strict=True)))
    caution = math.sqrt(2 * math.log(1 / delta) / rows)
    mean, square = (each / rows for each in joined.worst_sums(centres))
    spread = np.sqrt(np.maximum(square - mean**2, 0))
    # A guess at each price's limit, which stays positive however few the rows.
    best = np.argmax(mean * np.exp(-caution * spread / np.where(mean > 0, mean, 1)), 0)
    chosen = Levels(*(each[best] for each in joined))
    limits = lower_mean(chosen.values, chosen.worst_errors(centres), rows, delta)
    return np.pad(limits, (0, len(CENTRES) - len(centres)))


def _variance_limit(x: np.ndarray, exponent: int, delta: float) -> float:
    """Q(1) is the total variance, which is the mean of ½|X - X'|² over independent pairs."""
    pairs = x[: len(x) // 2 * 2].reshape(len(x) // 2, 2, -1)
    halves = []
    for batch in np.array_split(pairs, min(-(-pairs.size // 2**18), len(pairs))):
        gaps = np.ldexp(np.subtract(batch[:, 0], batch[:, 1], dtype=np.float64), -exponent)
        halves.append(np.einsum("ij,ij->i", gaps, gaps) / 2)
    return float(lower_mean(np.concatenate(halves), np.ones(len(pairs)), len(pairs), delta))
