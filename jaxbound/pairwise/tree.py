"""Exact neighbours from SciPy's k-d tree, which with few columns need not compare all pairs."""

from typing import Any

import numpy as np

from jaxbound._loop import with_progress
from jaxbound._whitening import column_range
from jaxbound.pairwise.layout import Layout

_QUERIES_AT_ONCE = 2**15


def tree_is_faster(x: Any, layout: Layout, k: int) -> bool:
    """Whether these are host rows, for one device, with few columns for their number."""
    if not isinstance(x, np.ndarray) or layout.mesh is not None:
        return False
    return k * 4 ** x.shape[1] <= 4 * max(len(x), 4096)


def tree_distances(x: np.ndarray, k: int) -> tuple[np.ndarray, int, np.ndarray]:
    """(lengths, exponent, which columns vary), in float64 and with the rows in any order.

    Each row's distances to its k nearest are lengths * 2**exponent, as from `Neighbours.search`:
    they ascend, and rounding has not raised them.
    """
    from scipy.spatial import KDTree  # Wider data need not pay for this import.

    low, high = column_range(x)
    varies = high > low
    # The widest column spans about 2**20, as in `euclidean`, so that no square leaves the range.
    exponent = int(np.frexp((high / 2 - low / 2).max())[1]) - 19
    tree = KDTree(np.ldexp(np.where(varies, x, 0).astype(np.float64, copy=False), -exponent))
    # In the tree's own order, one query leaves in the cache what the next one needs.
    batches = np.array_split(tree.indices, -(-len(x) // _QUERIES_AT_ONCE))
    lengths = np.concatenate(
        [
            tree.query(tree.data[rows], range(2, k + 2), workers=-1)[0]
            for rows in with_progress(batches, "Finding neighbours")
        ]
    )
    return np.maximum(lengths * (1 - 1e-12) - 1e-150, 0), exponent, varies
