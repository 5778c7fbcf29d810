"""Gaussian kernel density estimates: their entropy and their log-density."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxbound._checks import (
    AnyArray,
    as_real,
    as_rows,
    float_dtype,
    is_traced,
    namespace,
    on_host,
    require,
    require_choice,
    require_finite,
)
from jaxbound._estimate import Estimate
from jaxbound._whitening import Whitening, total
from jaxbound.entropy._bandwidth import (
    BAD_BANDWIDTH,
    BAD_WEIGHTS,
    RULES,
    Kernel,
    Recipe,
    Settings,
    fit_kernel,
    weight_of_others,
)
from jaxbound.entropy._sample import average, refuse_wide, whitened_on_host
from jaxbound.pairwise.kernel_sums import Cloud, log_kernel_sums
from jaxbound.pairwise.layout import Layout, Tiling, layout_for, on_shards, tiling_for
from jaxbound.pairwise.points import Units, masked_rows, place, units_for
from jaxbound.pairwise.ring import compiled_unless_long
from jaxbound.pairwise.validity import nan_unless, require_all


@struct.dataclass(repr=False)
class KdeEstimate(Estimate):
    """An `Estimate` from a kernel density.

    Attributes:
        own_share: the mean share of a row's density that its own kernel gave. Near 1, the
            estimate has collapsed and no longer sees how the columns depend on each other.
        bandwidth: the kernel's standard deviation in each column, in the data's units.
    """

    own_share: Any = None
    bandwidth: Any = None

    def __repr__(self) -> str:
        text = super().__repr__()
        if is_traced(self) or np.ndim(self.value) or not self.own_share > 0.5:
            return text
        return (
            f"{text}\nA row's own kernel gives {self.own_share:.0%} of its density, so this KDE "
            "has collapsed and says little: use the default estimator."
        )


def kde(
    x: Any,
    *,
    bandwidth: Any = "silverman",
    covariance: str = "diag",
    leave_one_out: bool = False,
    weights: Any = None,
    min_variance: Any = 0.0,
    where: Any = None,
    mesh: Any = None,
    axis_name: Any = None,
) -> KdeEstimate:
    """The entropy -Σ_i w_i log p(x_i) of the kernel density p(x) = Σ_j w_j N(x - x_j; Σ).

    Args:
        x: the data, (samples, ...).
        bandwidth: "silverman", "scott", "likelihood" (the best leave-one-out likelihood), or the
            kernel's standard deviation in the data's units, one for all columns or one each.
        covariance: "diag", or "full" for a kernel with the data's correlations.
        leave_one_out: whether each row's own kernel is left out of its density.
        weights: one for each row, at any scale.
        min_variance: columns whose variance does not exceed this are masked.
        where: a boolean for each row. The others are ignored, and may hold anything.
        mesh, axis_name: the devices that share the rows. By default, those that hold `x`.

    >>> round(float(kde([0, 1, 3], bandwidth=1).value), 4)
    1.6267
    """
    job = _job(x, None, bandwidth, covariance, weights, min_variance, where, mesh, axis_name)
    estimate, kernel = _entropy(
        *(job.tiling, job.tiling, job.width, job.settings, job.data),
        recipe=job.recipe,
        leave_one_out=bool(leave_one_out),
    )
    require_all(kernel.checks)
    if job.white is not None:
        mask, widths = job.white.mask, on_host(kernel.factor) * job.white.std
    else:
        mask = on_host(kernel.mask)
        widths = on_host(kernel.factor) * on_host(kernel.std)
        with np.errstate(over="ignore"):  # Under jit, a width beyond float32 is infinite.
            widths = widths * np.ldexp(1.0, job.units.exponent)
    return estimate.replace(mask=mask, bandwidth=widths * mask)


def kde_logpdf(
    x: Any,
    queries: Any,
    *,
    bandwidth: Any = "silverman",
    covariance: str = "diag",
    weights: Any = None,
    where: Any = None,
    mesh: Any = None,
    axis_name: Any = None,
) -> jax.Array:
    """The log of the kernel density of `x` at each query. The arguments are those of `kde`.

    A diagonal kernel of a given bandwidth covers every column. Any other takes its shape from the
    data, and covers the columns that vary.

    >>> round(float(kde_logpdf([0, 1], [100], bandwidth=1)[0]), 1)
    -4902.1
    """
    job = _job(x, queries, bandwidth, covariance, weights, 0.0, where, mesh, axis_name)
    asking = tiling_for(job.tiling.layout, *job.queries.shape)
    asked = Cloud(place(job.queries, asking, job.units), None, asking.used)
    log_density, checks = _log_density(
        asking, job.tiling, job.width, job.settings, job.data, asked, recipe=job.recipe
    )
    require_all(checks)
    joined = asking.join(log_density)
    return jax.device_put(joined) if isinstance(joined, np.ndarray) else joined


class _Job(NamedTuple):
    tiling: Tiling
    width: int
    recipe: Recipe
    settings: Settings
    data: Cloud
    queries: Any
    units: Units
    white: Whitening | None


def _job(
    x: Any,
    queries: Any,
    bandwidth: Any,
    covariance: str,
    weights: Any,
    min_variance: Any,
    where: Any,
    mesh: Any,
    axis_name: Any,
) -> _Job:
    """Check the arguments, do on the host what needs float64, and tile the data."""
    require_choice(covariance, "covariance", ("diag", "full"))
    rule = bandwidth if isinstance(bandwidth, str) else None
    full = covariance == "full"
    every_column = queries is not None and rule is None and not full
    least = 1 if every_column else 2
    x, where, weights = masked_rows(x, where, weights, least=least)
    layout = layout_for(x, mesh, axis_name)
    if queries is not None:
        queries = _as_queries(queries, x.shape[1])
        layout = layout_for(queries) if layout.mesh is None else layout
    tiling_for(layout, *x.shape)  # Refuse what cannot fit before reading any of it.
    bandwidth = _checked_bandwidth(bandwidth, x.shape[1])
    min_variance = on_host(as_real(min_variance, "min_variance"))
    require(min_variance.ndim == 0 and min_variance >= 0, "min_variance must be one number, ≥ 0.")
    if isinstance(weights, np.ndarray) and where is None:
        require(np.isfinite(weights).all() and weights.min() >= 0 < weights.max(), BAD_WEIGHTS)
        weights = weights.astype(np.float64) / weights.max()

    wide_kernel = rule in ("silverman", "scott")  # It cannot see float32's rounding.
    white = None
    if full and where is None and namespace(weights) is np:
        refuse_wide(x, weights, min_variance)
    if full and namespace(x, where, weights, bandwidth, min_variance) is np:
        white = whitened_on_host(x, weights, min_variance)
        white = white.with_std(bandwidth) if rule is None else white
        x, queries = white.apply(x), None if queries is None else white.apply(queries)
        if wide_kernel:
            x = x.astype(float_dtype(), copy=False)
        bandwidth, min_variance = np.ones(x.shape[1]), np.zeros(())

    tiling, units = tiling_for(layout, *x.shape), units_for(x, where, weights)
    settings = Settings(
        units.lengths(bandwidth),
        units.lengths(min_variance[None] ** 0.5) ** 2,
        units.log_size,
        np.float64(0.0 if white is None else white.log_volume),
    )
    # Unwhitened, the rule's width can be far below the span: under weights, or beside an outlier.
    # Rounding then still averages out of a plain entropy.
    plain = wide_kernel and queries is where is weights is None
    weights = None if weights is None else tiling.cut(weights, float_dtype(), where)
    data = Cloud(place(x, tiling, units, where, exact=not plain), weights, tiling.used)
    recipe = Recipe(rule, full and white is None, every_column, is_traced(x, where, weights))
    return _Job(tiling, x.shape[1], recipe, settings, data, queries, units, white)


def _checked_bandwidth(bandwidth: Any, columns: int) -> AnyArray:
    """One width for each column. Under a rule they are not used."""
    if isinstance(bandwidth, str):
        require_choice(bandwidth, "bandwidth", RULES)
        return np.ones(columns)
    bandwidth = on_host(as_real(bandwidth, "bandwidth")).reshape(-1)
    if len(bandwidth) not in (1, columns):
        raise ValueError(
            f"bandwidth needs 1 entry or {columns}, one a column, not {len(bandwidth)}."
        )
    # A 0 passes here, since a masked column may have it.
    require((bandwidth >= 0) & (bandwidth < np.inf) & (bandwidth.max() > 0), BAD_BANDWIDTH)
    return bandwidth * np.ones(columns)


def _as_queries(queries: Any, columns: int) -> AnyArray:
    queries = on_host(as_real(queries, "queries"))
    if queries.size == columns and (queries.ndim != 2 or min(queries.shape) > 1):
        queries = queries.reshape(1, columns)
    queries = as_rows(queries, "queries", least=1)
    if queries.shape[1] != columns:
        raise ValueError(
            f"queries have {queries.shape[1]} columns, but x has {columns}: give one query a row."
        )
    require_finite(queries, "queries")
    return queries


@compiled_unless_long
def _entropy(
    layout: Layout, settings: Settings, data: Cloud, *, recipe: Recipe, leave_one_out: bool
) -> tuple[KdeEstimate, Kernel]:
    kernel, data, _ = fit_kernel(layout, recipe, settings, data, None)
    log_sums = log_kernel_sums(layout, not leave_one_out, kernel.metric, data, None)
    estimate, _ = _summarize(layout, kernel, (log_sums, data.weights), leave_one_out=leave_one_out)
    return estimate, kernel


@on_shards
def _summarize(
    layout: Layout, kernel: Kernel, local: Any, *, leave_one_out: bool
) -> tuple[KdeEstimate, None]:
    (log_sums, weights), axes = local, layout.axes
    if leave_one_out:
        surprise, own_share = jnp.log(weight_of_others(weights, axes)) - log_sums, 0.0
    else:
        surprise = jnp.log(total(weights.sum(), axes)) - log_sums
        own = jnp.exp(jnp.log(jax.lax.stop_gradient(weights)) - jax.lax.stop_gradient(log_sums))
        own_share = average(own, weights, axes)[0]
    mean, stderr = average(surprise, weights, axes)
    valid = nan_unless(kernel.checks)
    return KdeEstimate(
        (mean + kernel.log_norm) * valid,
        stderr * valid,
        kernel.mask.sum(),
        None,
        method="kde",
        own_share=own_share * valid,
    ), None


@compiled_unless_long
def _log_density(
    layout: Layout, settings: Settings, data: Cloud, queries: Cloud, *, recipe: Recipe
) -> tuple[jax.Array, Any]:
    kernel, data, points = fit_kernel(layout, recipe, settings, data, queries.points)
    log_sums = log_kernel_sums(layout, False, kernel.metric, data, queries._replace(points=points))
    return _normalize(layout, kernel, (log_sums, data.weights, points))[1], kernel.checks


@on_shards
def _normalize(layout: Layout, kernel: Kernel, local: Any) -> tuple[None, jax.Array]:
    log_sums, weights, queries = local
    log_density = log_sums - jnp.log(total(weights.sum(), layout.axes)) - kernel.log_norm
    log_density = jnp.where(jnp.isinf(queries.value).any(-1), -jnp.inf, log_density)
    return None, log_density * nan_unless(kernel.checks)
