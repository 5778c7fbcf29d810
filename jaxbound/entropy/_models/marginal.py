"""A density on the line that gets edges, gaps, peaks and tails right.

Its log is linear on each of a few segments, with jumps allowed between them. The segments end at
order statistics, and dynamic programming finds those of greatest penalized likelihood. Beyond each
extreme lies the mass of one more row, in a power-law tail that no outlier can make expensive.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy import special

_SEGMENT_PENALTY = 5.0  # In nats: a segment has a start, a mass and a slope.
_WIDEST_GAPS = 16

Line = Float[np.ndarray, " rows"]
Table = Float[np.ndarray, "rows dim"]


def gaussianize(x: Table, fitted: int) -> tuple[Table, Table]:
    """Φ⁻¹(F(x)) and log F′(x) for each column, with F fitted to the first `fitted` rows."""
    normal, log_density = np.empty((2, *x.shape[::-1]))
    for index, column in enumerate(np.ascontiguousarray(x.T)):
        below, log_density[index] = _evaluate(column, np.sort(column[:fitted]))
        normal[index] = special.ndtri(below.clip(1e-12, 1 - 1e-12))
    return normal.T, log_density.T


def log_normal(z: np.ndarray) -> np.ndarray:
    """The standard normal's log density."""
    return -0.5 * (z * z + np.log(2 * np.pi))


def _evaluate(x: Line, ordered: Float[np.ndarray, " fitted"]) -> tuple[Line, Line]:
    ranks, slopes = _segments(ordered)
    knots, unit = ordered[ranks], 1 / (len(ordered) + 1)
    widths, masses, rates = np.diff(knots), np.diff(ranks) * unit, np.abs(slopes)
    totals = -np.expm1(-rates)
    segment = np.searchsorted(knots[1:-1], x)
    along = ((x - knots[segment]) / widths[segment]).clip(0, 1)
    rising = (slopes > 0)[segment]
    decay = rates[segment] * np.where(rising, 1 - along, along)
    log_density = np.log(masses * rates / (widths * totals))[segment] - decay
    share = -np.expm1(-decay) / totals[segment]
    below = unit * (ranks[segment] + 1) + masses[segment] * np.where(rising, 1 - share, share)
    for sign, end, inward in ((-1, 0, ordered), (1, -1, ordered[::-1])):
        outside = np.flatnonzero(sign * (x - knots[end]) > 0)
        distances = np.abs(inward - inward[0])
        scale = distances[max(min(4, len(ordered) - 1), np.argmax(distances > 0))] / 3
        survival = scale / (scale + np.abs(x[outside] - knots[end]))
        log_density[outside] = np.log(unit / scale) + 2 * np.log(survival)
        below[outside] = (sign > 0) - sign * unit * survival
    return below, log_density


def _segments(
    ordered: Float[np.ndarray, " fitted"],
) -> tuple[Int[np.ndarray, " knots"], Float[np.ndarray, " knots-1"]]:
    """The ranks at which segments meet, and the rise of the log density over each segment."""
    ranks = _candidate_ranks(ordered)
    knots, counts = ordered[ranks], np.diff(ranks)
    # Sums are taken from the nearest knot, or values of very different size would be lost.
    local = np.add.reduceat(ordered[:-1] - np.repeat(knots[:-1], counts), ranks[:-1])
    width, count = knots[1:] - knots[:-1, None], ranks[1:] - ranks[:-1, None]
    sums = np.triu(local + counts * (knots[:-1] - knots[:-1, None])).cumsum(axis=1)
    valid = count > 0
    width, count = np.where(valid, width, 1), np.where(valid, count, 1)
    # A segment's ends count half each, which keeps its slope finite.
    lean = np.where(valid, 2 * (sums / width + 0.5) / count - 1, 0)
    rate = _exponential_rate(np.abs(lean))
    shape = rate * (np.abs(lean) - 1) / 2 - np.log(-np.expm1(-rate) / rate)
    gain = count * (np.log(count / width) + shape) - _SEGMENT_PENALTY
    # A few rows that happen to be close would earn a spike. The unbiased figure is lower by this.
    gain = (gain - 2 / count).T

    best, previous = np.zeros(len(ranks)), np.zeros(len(ranks), int)
    for end in range(1, len(ranks)):
        totals = best[:end] + gain[end - 1, :end]
        previous[end] = start = totals.argmax()
        best[end] = totals[start]
    path = [len(ranks) - 1]
    while path[-1]:
        path.append(previous[path[-1]])
    chosen = np.array(path[::-1])
    return ranks[chosen], np.copysign(rate, lean)[chosen[:-1], chosen[1:] - 1]


def _candidate_ranks(ordered: Float[np.ndarray, " fitted"]) -> Int[np.ndarray, " knots"]:
    """Even steps, doubling steps into each tail, and both sides of the widest gaps."""
    last = len(ordered) - 1
    even = np.linspace(0, last, min(160, int(np.sqrt(last))) + 1).round().astype(int)
    tail = np.exp2(np.arange(1, np.log2(max(2 * even[1], 2)), 1)).astype(int).clip(0, last)
    depth = np.minimum(np.arange(1, last + 1), np.arange(last, 0, -1)).clip(0, 2 * even[1])
    widest = min(_WIDEST_GAPS, last // 8 + 1)
    gaps = np.argpartition(np.diff(ordered) * depth, -widest)[-widest:]
    ranks = np.unique(np.concatenate([even, tail, last - tail, gaps, gaps + 1]))
    ranks = ranks[np.unique(ordered[ranks], return_index=True)[1]]
    ranks[-1] = last
    return ranks


def _exponential_rate(lean: np.ndarray) -> np.ndarray:
    """The a at which exp(at) on [0,1] has mean (1 + lean)/2, to 0.3% (Kröger's approximation)."""
    square = lean * lean
    return 2 * lean * (3 - square * (6 + square * (1 - 2 * square)) / 5) / (1 - square) + 1e-9
