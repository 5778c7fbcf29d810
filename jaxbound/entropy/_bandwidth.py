"""The kernel of a KDE: which columns it covers, and how wide it is in each."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbound._whitening import COLLINEAR, greatest, moments, total, whitening
from jaxbound.pairwise.distances import Metric
from jaxbound.pairwise.kernel_sums import Cloud, log_kernel_ladder
from jaxbound.pairwise.layout import Layout, flat, on_shards
from jaxbound.pairwise.points import Points
from jaxbound.pairwise.validity import UNRESOLVED, Checks, data_checks, require_all

RULES = ("silverman", "scott", "likelihood")

BAD_BANDWIDTH = "bandwidth must be positive, finite and within floating-point range of the data."
BAD_WEIGHTS = "weights must be finite and at least 0, and not all 0."
_NO_BEST_WIDTH = (
    "The leave-one-out likelihood of x keeps growing as the kernel narrows, as it does when "
    "rows are repeated: drop the duplicates, dequantize, or give a bandwidth."
)

# Multiples of Silverman's bandwidth. The far end serves tight clusters.
_LADDER = tuple(2.0**power for power in (*range(2, -16, -1), -17, -20))


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What is fixed when a KDE is compiled."""

    rule: str | None  # None: the bandwidth is given.
    whiten: bool
    every_column: bool  # A density with a given bandwidth is defined on constant columns too.
    narrowed: bool  # The data or its mask came traced: see `data_checks`.


class Settings(NamedTuple):
    """Numbers for each column, in the points' units."""

    bandwidth: Any
    min_variance: Any
    log_unit: Any
    log_volume: Any  # What whitening on the host has already taken off the entropy.


class Kernel(NamedTuple):
    """A Gaussian kernel. In `metric` it is standard, and its integral is exp(log_norm)."""

    metric: Metric
    log_norm: Any
    mask: Any
    factor: Any  # The rule's multiple of each column's standard deviation.
    std: Any
    checks: Checks

    def widened(self, by: Any) -> "Kernel":
        return self._replace(
            metric=self.metric._replace(scale=self.metric.scale / by),
            log_norm=self.log_norm + self.mask.sum() * jnp.log(by),
            factor=self.factor * by,
        )


def fit_kernel(
    layout: Layout, recipe: Recipe, settings: Settings, data: Cloud, queries: Points | None
) -> tuple[Kernel, Cloud, Any]:
    """The kernel, and the data and queries in the coordinates in which it is diagonal."""
    local = (data.points, data.weights, queries)
    kernel, (points, weights, queries) = _fit(layout, settings, local, recipe=recipe)
    require_all(kernel.checks)
    data = Cloud(points, weights, data.used)
    if recipe.rule == "likelihood":
        log_sums = log_kernel_ladder(layout, _LADDER, kernel.metric, data)
        kernel = _most_likely(layout, kernel, (log_sums, weights))[0]
    return kernel, data, queries


@on_shards
def _fit(layout: Layout, settings: Settings, local: Any, *, recipe: Recipe) -> tuple[Kernel, Any]:
    (points, weights, queries), axes = local, layout.axes
    weights = points.present.astype(points.value.dtype) if weights is None else weights
    heaviest = greatest(jnp.where(weights >= 0, weights, jnp.inf).max(), axes)
    weights = weights / heaviest
    shares = flat(weights) / total(weights.sum(), axes)

    value, residue, _ = flat(points)
    columns = moments(value, shares, axes, residue)
    mask = columns.mask(settings.min_variance) | recipe.every_column
    least = 1 if recipe.every_column else 2
    checks = Checks({BAD_WEIGHTS: jnp.isfinite(heaviest)})
    checks |= data_checks(
        columns, mask, shares, residue, axes, least=least, narrowed=recipe.narrowed
    )
    if recipe.rule is None:
        factor, std = jnp.ones(()), settings.bandwidth
        usable = (std > 0) & jnp.isfinite(std) & jnp.isfinite(1 / std)
        checks[BAD_BANDWIDTH] = (usable | ~mask).all()
    else:
        dim = mask.sum()
        count = columns.count * (1 if recipe.rule == "scott" else (dim + 2) / 4)
        factor, std = count ** (-1 / (dim + 4)), columns.std
    std = jnp.where(mask, std, 1)
    if recipe.narrowed:
        blurred = mask & (16 * columns.rounding_step(value.dtype) > factor * std)
        checks[UNRESOLVED] &= ~blurred.any()

    metric, log_volume = Metric(columns.mean, mask / std), jnp.log(std).sum()
    if recipe.whiten:
        white = whitening(value, shares, settings.min_variance, axes).with_std(std)
        checks[COLLINEAR] = white.full_rank
        points, queries = (
            each and Points(jax.vmap(white.apply)(each.value), None, each.present)
            for each in (points, queries)
        )
        metric, log_volume = Metric(jnp.zeros_like(std), mask.astype(std.dtype)), white.log_volume
    log_norm = jnp.where(mask, settings.log_unit + math.log(2 * math.pi) / 2, 0).sum()
    log_norm += log_volume + settings.log_volume
    kernel = Kernel(metric, log_norm, mask, jnp.ones_like(factor), std, checks)
    return kernel.widened(factor), (points, weights, queries)


def weight_of_others(weights: jax.Array, axes: tuple[str, ...]) -> jax.Array:
    """For each row, the weight of all the other rows."""
    whole = total(weights.sum(), axes)
    dominant = weights > 0.75 * whole  # Subtracting such a weight would cancel.
    return jnp.where(dominant, total(jnp.where(dominant, 0, weights).sum(), axes), whole - weights)


@on_shards
def _most_likely(layout: Layout, kernel: Kernel, local: Any) -> tuple[Kernel, None]:
    log_sums, weights = jax.lax.stop_gradient(local)
    misfits = jnp.log(weight_of_others(weights, layout.axes))[:, None] - log_sums
    weighted = jnp.where(weights[:, None] > 0, weights[:, None] * misfits, 0)
    misfit = total(weighted.sum((0, 2)), layout.axes) / total(weights.sum(), layout.axes)
    rungs, dim = jnp.asarray(np.log(_LADDER), misfit.dtype), kernel.mask.sum()
    best = jnp.argmin(misfit + dim * rungs)
    # Between rungs, the log of the misfit is smooth in the log of the width: fit five of them.
    best_inside = jnp.clip(best, 1, len(rungs) - 2)
    fine = jnp.linspace(rungs[best_inside - 1], rungs[best_inside + 1], 513)
    near = jnp.clip(best, 2, len(rungs) - 3) + jnp.arange(-2, 3)
    itself = np.eye(5, dtype=bool)
    gaps = jnp.where(itself, 1, rungs[near][:, None] - rungs[near][None])
    factors = (fine[:, None, None] - rungs[near][None, None]) / gaps[None]
    lagrange = jnp.where(itself[None], 1, factors).prod(2)
    loss = jnp.exp((lagrange * jnp.log(misfit[near])[None]).sum(1)) + dim * fine
    kernel = kernel._replace(checks=kernel.checks | {_NO_BEST_WIDTH: best < len(rungs) - 1})
    return kernel.widened(jnp.exp(fine[jnp.argmin(loss)])), None
