"""A lower confidence limit for the mean of a variable that is never negative.

If the mean is m, the wealth Π_i (1 - s + s·x_i/m) has expectation 1 for any stake s, so it
reaches 1/δ with probability at most δ. It falls as m rises, so every m at which it does is ruled
out. On values 0 and c the best stake gives Chernoff's bound; on others it also sees the variance,
and no upper limit on the values is needed.
"""

import math
from typing import Any

import numpy as np

# In units of the best stake for a variable whose spread is about its mean.
_ODDS = 0.3 * 2.4 ** np.arange(7)


def lower_mean(values: np.ndarray, counts: np.ndarray, rows: int, delta: float) -> Any:
    """A limit that the true mean is below with probability at most `delta`.

    Along the last axis, `counts` of the `rows` draws took the `values`, and the rest were 0.
    """
    evidence = math.log(len(_ODDS) / delta)
    odds = _ODDS * math.sqrt(evidence / rows)
    limits = [limit_at_stake(values, counts, rows, each / (1 + each), evidence) for each in odds]
    return np.max(limits, 0)


def limit_at_stake(
    values: np.ndarray, counts: np.ndarray, rows: int, stake: float, evidence: float
) -> np.ndarray:
    """The greatest mean, rounded down, at which the log of the wealth reaches `evidence`."""
    mean = (values * counts).sum(-1, keepdims=True) / rows
    gains = values * (stake / (1 - stake)) / np.where(mean > 0, mean, 1)
    needed = evidence - rows * math.log1p(-stake)
    # Log wealth is convex in u = log(sample mean / m), so each Newton step ends on the safe side.
    u = np.zeros_like(mean)
    for _ in range(6):
        grown = gains * np.exp(u)
        surplus = (counts * np.log1p(grown)).sum(-1, keepdims=True) - needed
        slope = (counts * grown / (1 + grown)).sum(-1, keepdims=True)
        u = np.minimum(u - surplus / np.maximum(slope, 1e-100), 100)
    return np.where(u < 100, mean * np.exp(-u), 0)[..., 0]
