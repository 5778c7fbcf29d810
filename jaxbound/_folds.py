"""Splits of the rows in which held-out rows are new to whatever was fitted on the others.

Copies of a row, and the rows of a group, share a fold. Rows in time order are cut into long blocks
whose ends are not held out. Anything else is dealt like cards, so that every fold gets its share of
each stretch of the file, and rows sorted by class do no harm. All of this is host work, in NumPy.
"""

import dataclasses
from typing import Any

import jax
import numpy as np
from scipy import sparse

from jaxbound._checks import as_key

_WINDOW = 8
_LEAST_BLOCKS = 20
_LARGEST_GROUP = 0.75  # A share of the rows.
_PROBE_VALUES = 2_000_000


@dataclasses.dataclass(frozen=True)
class Folds:
    """A partition of the rows.

    Attributes:
        fold: each row's fold.
        unit: a label shared by rows that depend on each other: copies, a group or a block in time.
        clear: whether a row is far enough in time from the other folds to be held out.
        memory: over how many steps in time rows resemble each other; 0 if they do not.
    """

    fold: np.ndarray
    unit: np.ndarray
    clear: np.ndarray
    memory: int

    def split(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the rows to fit on, and of the rows that fold `index` holds out."""
        return np.flatnonzero(self.fold != index), np.flatnonzero((self.fold == index) & self.clear)


def generator(key: Any) -> np.random.Generator:
    """A NumPy generator that a JAX key determines. No key means a fixed one."""
    seed = (0, 0) if key is None else np.asarray(jax.random.key_data(as_key(key))).ravel()
    return np.random.default_rng(seed)


def make_folds(rng: np.random.Generator, x: Any, count: int, *, groups: Any = None) -> Folds:
    """Deal the rows of `x`, which is (samples, features), into `count` folds of about one size."""
    x = np.asarray(x)
    unit = row_labels(x)
    if groups is not None:
        unit = _merge(unit, group_labels(groups, len(x)))
    first = np.unique(unit, return_index=True)[1]
    if len(first) < count:
        what = "distinct rows" if groups is None else "groups with no row in common"
        raise ValueError(
            f"{count} folds need at least {count} {what}, but there are {len(first)}: give more."
        )
    if groups is not None and (share := np.bincount(unit).max() / len(x)) > _LARGEST_GROUP:
        raise ValueError(
            f"one group holds {share:.1%} of the rows, which leaves too few to fit on while it is "
            "held out. Split it, or keep only some of its rows."
        )
    longest = len(first) // max(count, _LEAST_BLOCKS)
    memory = min(_memory(x, first), max(1, longest // 4))
    length = max(1, min(10 * memory, longest))
    blocks = len(first) // length
    block = np.arange(len(first)) * blocks // len(first)
    hands = rng.permuted(np.tile(np.arange(count), (-(-blocks // count), 1)), axis=1)
    fold = hands.ravel()[block]
    padded = np.pad(fold, memory, mode="edge")
    clear = (padded[: len(fold)] == fold) & (padded[2 * memory :] == fold) | (length < 4)
    return Folds(fold[unit], block[unit], clear[unit], memory)


def hold_out(
    rng: np.random.Generator, x: Any, fraction: float, *, groups: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the rows to fit on, and of about `fraction` (at most 1/2) of them held out."""
    return make_folds(rng, x, max(2, round(1 / fraction)), groups=groups).split(0)


def row_labels(x: np.ndarray) -> np.ndarray:
    """Number the distinct rows in order of first appearance."""
    rows = np.ascontiguousarray(x + x.dtype.type(0))  # Adding zero turns -0.0 into 0.0.
    return _in_order(rows.view(np.dtype((np.void, rows[0].nbytes))).ravel())


def group_labels(groups: Any, rows: int) -> np.ndarray:
    """Number a user's group labels, of any type, in order of first appearance."""
    groups = np.asarray(groups)
    if groups.shape != (rows,):
        raise ValueError(f"groups needs one label for each of {rows} rows, not {groups.shape}.")
    return _in_order(groups.astype(str) if groups.dtype == object else groups)


def _in_order(values: np.ndarray) -> np.ndarray:
    _, first, label = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[label]


def _merge(copy: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Labels of the groups, with those that share a row joined."""
    nodes = 2 * len(copy)
    links = sparse.coo_array((np.ones(len(copy)), (copy, group + len(copy))), (nodes, nodes))
    return _in_order(sparse.csgraph.connected_components(links, directed=False)[1][copy])


def _memory(x: np.ndarray, rows: np.ndarray) -> int:
    """The lag beyond which these rows stop drifting apart, or 0 if their order is not time."""
    series = x[rows[: max(4096, _PROBE_VALUES // x.shape[1])]].astype(np.float64)
    steps = np.diff(series, axis=0)
    # A column that only rises or falls is a clock or a sort key, and says nothing of the others.
    series = series[:, (steps > 0).any(0) & (steps < 0).any(0)]
    if len(series) < 4 * _WINDOW or series.size == 0:
        return 0
    series = (series - series.mean(0)) / series.std(0)
    if not _neighbours_are_alike(series):
        return 0
    lag, distance, best_gain = 1, np.mean(np.diff(series, axis=0) ** 2), 0.0
    while 4 * lag < len(series):
        further = np.mean((series[2 * lag :] - series[: -2 * lag]) ** 2)
        if further - distance < best_gain / 3:
            break
        lag, distance, best_gain = 2 * lag, further, max(best_gain, further - distance)
    return lag


def _neighbours_are_alike(series: np.ndarray) -> bool:
    """Von Neumann's test of successive differences, within short windows.

    The windows with most scatter are left out, since they hold the jumps between classes. Scatter
    ignores order, so in the others the ratio still has mean 1 if the order means nothing.
    """
    windows = series[: len(series) // _WINDOW * _WINDOW].reshape(-1, _WINDOW, series.shape[1])
    scatter = windows.var(axis=1, ddof=1)
    calm = scatter.sum(1) <= np.median(scatter.sum(1))
    successive, scatter = np.mean(np.diff(windows[calm], axis=1) ** 2, axis=1), scatter[calm]
    lack = 1 - np.divide(successive, 2 * scatter, out=np.ones_like(scatter), where=scatter > 1e-20)
    lack = np.column_stack([lack.mean(1), lack])
    score = lack.mean(0) * np.sqrt(len(lack)) / (lack.std(0) + 1e-12)
    # Few windows give a noisy score. One column among many needs more evidence than their mean.
    doubt = 1 + 10 / len(lack)
    return bool(score[0] > 4 * doubt or (len(lack) >= 25 and score.max() > 5.5 * doubt))
