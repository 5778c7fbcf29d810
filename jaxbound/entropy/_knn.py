"""The Kozachenko–Leonenko entropy, and the intrinsic dimension from the same neighbours."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import digamma, gammaln

from jaxbound._checks import is_traced, require_count
from jaxbound._estimate import Estimate
from jaxbound._whitening import total
from jaxbound.entropy._sample import average
from jaxbound.pairwise.layout import Layout, flat, layout_for, on_shards, tiling_for
from jaxbound.pairwise.neighbours import euclidean, squared_neighbours
from jaxbound.pairwise.points import (
    NO_COLUMNS,
    NOT_FINITE,
    TOO_FEW_ROWS,
    UNRESOLVED,
    Checks,
    Points,
    masked_rows,
    nan_unless,
    place,
    require_all,
    resolved,
    units_for,
)
from jaxbound.pairwise.ring import compiled_unless_long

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
    tiling = tiling_for(layout_for(x, mesh, axis_name), *x.shape, extra_columns=k)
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
    require_all(Checks({NOT_FINITE: frame.finite}))
    squared = squared_neighbours(layout, max(k, 2), k, frame.metric, points, used)
    return _summarize(layout, frame, (squared, points), k=k, narrowed=narrowed)[0]


@on_shards
def _summarize(
    layout: Layout, frame: Any, local: Any, *, k: int, narrowed: bool
) -> tuple[Any, None]:
    (squared, points), axes = local, layout.axes
    present = points.present
    weights, mask = present.astype(squared.dtype), frame.columns.high > frame.columns.low
    count, dim = total(weights.sum(), axes), mask.sum()
    radius = jnp.where(present, squared[..., k - 1], 1)
    checks = Checks({NOT_FINITE: frame.finite, TOO_FEW_ROWS.format(k + 1): count > k})
    checks |= {NO_COLUMNS: mask.any(), _REPEATED: total((radius <= 0).sum(), axes) == 0}
    if narrowed:
        checks[UNRESOLVED] = resolved(
            frame.columns, flat(points.residue), flat(weights) / count, axes
        )
    # Powers of two are taken out exactly, since the logs would cancel against the unit's.
    power = jnp.frexp(jax.lax.stop_gradient(radius))[1]
    log_radius = jnp.log(radius * jnp.ldexp(1.0, -power)) / 2
    mean, stderr = average(log_radius + (power / 2 + frame.exponent) * math.log(2), weights, axes)
    log_ball = dim / 2 * math.log(math.pi) - gammaln(dim / 2 + 1)
    value = digamma(count) - digamma(float(k)) + log_ball + dim * mean

    squared = jax.lax.stop_gradient(squared)
    ratios = jnp.log(squared[..., -1:] / squared[..., :-1]) / 2
    usable = present[..., None] & jnp.isfinite(ratios)
    intrinsic = total(usable.sum(), axes) / total(jnp.where(usable, ratios, 0).sum(), axes)
    valid = nan_unless(checks)
    estimate = KnnEstimate(
        value * valid,
        dim * stderr * valid,
        dim,
        mask,
        method="knn",
        intrinsic_dim=intrinsic * valid,
    )
    return (estimate, checks), None
