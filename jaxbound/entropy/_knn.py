"""The Kozachenko–Leonenko entropy, and the intrinsic dimension from the same neighbours."""

import math
from typing import Any

import jax
import numpy as np
from flax import struct

from jaxbound._checks import is_traced, namespace, require, require_count
from jaxbound._estimate import Estimate
from jaxbound._whitening import NOT_FINITE, Axes, total
from jaxbound.entropy._sample import average, special_functions
from jaxbound.pairwise.layout import Layout, flat, layout_for, on_shards, tiling_for
from jaxbound.pairwise.neighbours import euclidean, squared_neighbours
from jaxbound.pairwise.points import Points, masked_rows, place, units_for
from jaxbound.pairwise.ring import compiled_unless_long
from jaxbound.pairwise.tree import tree_distances, tree_is_faster
from jaxbound.pairwise.validity import NO_COLUMNS, Checks, data_checks, nan_unless, require_all

_REPEATED = (
    "A row of x is repeated more than k times, so its entropy is not finite: "
    "drop the duplicates, or add noise as wide as the data's grid step."
)


@struct.dataclass(repr=False)
class KnnEstimate(Estimate):
    """An `Estimate` from neighbour distances.

    Attributes:
        intrinsic_dim: the dimension in which the data seems to lie at the neighbours' scale
            (Levina and Bickel's maximum likelihood, pooled over the rows).
    """

    intrinsic_dim: Any = None


def knn(
    x: Any, *, k: int = 3, where: Any = None, mesh: Any = None, axis_name: Any = None
) -> KnnEstimate:
    """ψ(N) - ψ(k) + log V_d + d · mean(log r_i), over the d columns that vary.

    r_i is the Euclidean distance from row i to its k-th neighbour, and V_d the unit ball's volume.
    The options are those of `kde`.

    >>> x = jax.random.uniform(jax.random.key(0), (2000, 2))
    >>> abs(round(float(knn(x).value), 1))
    0.0
    """
    k = require_count(k, "k")
    x, where, _ = masked_rows(x, where, least=k + 1)
    layout = layout_for(x, mesh, axis_name)
    tiling = tiling_for(layout, *x.shape, extra_columns=k)
    if where is None and tree_is_faster(x, layout, k):
        lengths, exponent, mask = tree_distances(np.asarray(x), max(k, 2))
        require(mask.any(), NO_COLUMNS)
        require(lengths[:, k - 1] > 0, _REPEATED)
        with np.errstate(all="ignore"):  # Copies give ratios that are left out.
            return _estimate(lengths**2, exponent, np.ones(len(x), bool), mask, k)
    units = units_for(x, where)
    estimate, checks = _entropy(
        *(tiling, tiling, x.shape[1], units.exponent, place(x, tiling, units, where), tiling.used),
        k=k,
        narrowed=is_traced(x, where),
    )
    require_all(checks)
    return estimate


@compiled_unless_long
def _entropy(
    layout: Layout, exponents: Any, points: Points, used: Any, *, k: int, narrowed: bool
) -> tuple[KnnEstimate, Checks]:
    frame = euclidean(layout, exponents, points)[0]
    require(frame.finite, NOT_FINITE)
    squared = squared_neighbours(layout, max(k, 2), k, frame.metric, points, used)
    return _summarize(layout, frame, (squared, points), k=k, narrowed=narrowed)[0]


@on_shards
def _summarize(
    layout: Layout, frame: Any, local: Any, *, k: int, narrowed: bool
) -> tuple[Any, None]:
    (squared, (_, residue, present)), axes = flat(local), layout.axes
    mask, weights = frame.columns.high > frame.columns.low, present.astype(squared.dtype)
    checks = data_checks(
        frame.columns, mask, weights, residue, axes, least=k + 1, narrowed=narrowed
    )
    checks[NOT_FINITE] &= frame.finite
    checks[_REPEATED] = total((present & (squared[:, k - 1] <= 0)).sum(), axes) == 0
    estimate = _estimate(squared, frame.exponent, present, mask, k, axes, nan_unless(checks))
    return (estimate, checks), None


def _estimate(
    squared: Any, exponent: Any, present: Any, mask: Any, k: int, axes: Axes = (), valid: Any = 1
) -> KnnEstimate:
    """From the squared distances to each row's nearest, in units of 4**exponent."""
    xp, special = namespace(squared), special_functions(squared)
    fixed = squared if xp is np else jax.lax.stop_gradient(squared)
    weights = present.astype(squared.dtype)
    count, dim = total(weights.sum(), axes), mask.sum()
    # Powers of two are taken out exactly, since the logs would cancel against the unit's.
    power = xp.frexp(xp.where(present, fixed[:, k - 1], 1))[1]
    log_radius = xp.log(xp.where(present, squared[:, k - 1], 1) * xp.ldexp(1.0, -power)) / 2
    mean, stderr = average(log_radius + (power / 2 + exponent) * math.log(2), weights, axes)
    log_ball = dim / 2 * math.log(math.pi) - special.gammaln(dim / 2 + 1)
    value = special.digamma(count) - special.digamma(float(k)) + log_ball + dim * mean

    ratios = xp.log(fixed[:, -1:] / fixed[:, :-1]) / 2
    usable = present[:, None] & xp.isfinite(ratios)
    intrinsic = total(usable.sum(), axes) / total(xp.where(usable, ratios, 0).sum(), axes)
    return KnnEstimate(
        value * valid,
        dim * stderr * valid,
        dim,
        mask,
        method="knn",
        intrinsic_dim=intrinsic * valid,
    )
