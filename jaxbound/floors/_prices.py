"""What any M centres must cost on given rows, from their neighbour distances.

At a price λ for a centre, row i gets a level G_i(λ) such that every cluster C costs at least
Σ_{i in C} G_i - λ. So under any M centres, the rows' errors fall short of their levels by at most
λM in all. See "From neighbours to M centres" in docs/certified.md.
"""

from typing import Any, NamedTuple

import numpy as np

_PRICES = 64
_ATOMS = 96
_HUB_SHARE = 0.7  # Any value is valid. This one is about the best on images.


class Levels(NamedTuple):
    """For each price, a histogram that is at least as spread out as the rows' levels."""

    prices: np.ndarray  # (prices,)
    values: np.ndarray  # (prices, atoms), ascending
    counts: np.ndarray  # (prices, atoms), in rows

    def worst_errors(self, centres: Any) -> np.ndarray:
        """The counts left at each value when the allowed shortfall zeroes the lowest levels.

        That is the worst case for the mean of the errors, and of any concave function of them.
        `centres` is one number, or one for each price.
        """
        worth = self.values * self.counts
        left = np.clip(worth.cumsum(1) - (self.prices * centres)[:, None], 0, worth)
        return left / np.where(self.values > 0, self.values, 1)

    def worst_sums(self, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sums of those errors and of their squares, shaped (prices, centres)."""
        worth = np.pad(self.values * self.counts, ((0, 0), (1, 0)))
        sums, squares = worth.cumsum(1), (worth * np.pad(self.values, ((0, 0), (1, 0)))).cumsum(1)
        shortfalls = np.minimum(self.prices[:, None] * centres, sums[:, -1:])
        lost = [np.interp(*each) for each in zip(shortfalls, sums, squares, strict=True)]
        return sums[:, -1:] - shortfalls, squares[:, -1:] - np.array(lost)


def row_levels(
    lengths: np.ndarray, prices: np.ndarray, lift: np.ndarray | None = None
) -> np.ndarray:
    """G_i(λ), shaped (rows, prices), which solves G + Σ_j (G - cost_ij)₊ = λ.

    The cost is half the squared length, less the row's own lift. Neighbours beyond those stored
    are taken to be as near as the last, which caps G there. Infinite lengths mark missing rows.
    """
    known = min(lengths.shape[1], len(lengths))
    levels = np.empty((len(lengths), len(prices)))
    for start in range(0, len(lengths), 64):
        rows = slice(start, start + 64)
        costs = np.square(lengths[rows, :known], dtype=np.float64) / 2
        if lift is not None:
            costs -= lift[rows, None]
        if known == len(lengths):  # All rows are known, so no level can be capped.
            costs[:, -1] = np.maximum(costs[:, -2], prices[-1])
        reached = costs * np.arange(2, known + 2) - costs.cumsum(1)  # The price at which G = cost.
        for row, corners in enumerate(zip(reached, costs, strict=True), start):
            levels[row] = np.interp(prices, *corners)
    return np.clip(levels, 0, prices[None])


def levels_of(lengths: np.ndarray, lift: np.ndarray | None = None) -> Levels:
    """The rows' levels, at prices from one centre a row to one for all."""
    known = min(lengths.shape[1], len(lengths) - 1)
    ranks = lengths[:, np.unique(np.geomspace(1, known, 8).astype(int)) - 1].astype(np.float64) ** 2
    positive = ranks[ranks > 0] if ranks.any() else np.ones(1)
    cheapest, dearest = np.quantile(positive, 0.02) / 4, known * np.quantile(positive, 0.98)
    prices = np.geomspace(cheapest, dearest, _PRICES)
    return Levels(prices, *_histogram(np.sort(row_levels(lengths, prices, lift).T, 1)))


def _histogram(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Share each run of levels between its two ends, keeping its mean."""
    rows = ordered.shape[1]
    # The runs are shortest in the tails, where the levels lie furthest apart.
    starts = np.unique((rows * np.sin(np.linspace(0, np.pi / 2, _ATOMS)) ** 2).astype(int))
    starts = starts[starts < rows]
    values, sizes = ordered[:, [*starts, rows - 1]], np.diff(starts, append=rows)
    excess = np.add.reduceat(ordered, starts, 1) - sizes * values[:, :-1]
    width = np.diff(values, axis=1)
    upper = np.clip(excess / np.where(width > 0, width, np.inf), 0, sizes)
    return values, np.pad(sizes - upper, ((0, 0), (0, 1))) + np.pad(upper, ((0, 0), (1, 0)))


def hub_lift(lengths: np.ndarray) -> np.ndarray:
    """A toll on rows in dense places, which too many others would claim as cheap neighbours."""
    known = min(lengths.shape[1], len(lengths) - 1)
    ranks = np.unique(np.geomspace(1, known, 12).astype(int)) - 1
    sparsity = np.square(lengths[:, ranks]).mean(1)
    return (_HUB_SHARE * np.maximum(np.quantile(sparsity, 0.99) - sparsity, 0)).astype(
        lengths.dtype
    )
