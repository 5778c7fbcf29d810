"""log Σ_j w_j exp(-distance_ij² / 2) for every row i, and its gradient."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxbound.pairwise import distances
from jaxbound.pairwise.distances import Metric, Tolerance, block_of
from jaxbound.pairwise.gradients import PullSum, cotangents
from jaxbound.pairwise.layout import Layout, on_shards
from jaxbound.pairwise.points import Points
from jaxbound.pairwise.ring import Pair, Side, sweep

_SAFE_LOG = 69.0  # exp() of this is 1e30: sums of such terms stay within float32.


class Cloud(NamedTuple):
    """Tiled points with weights in [0, 1], and how many tiles are in use."""

    points: Points
    weights: Any
    used: Any


class _LogSum(NamedTuple):
    """shift + log(total). The shift is a term that the row has met, so underflow is harmless."""

    shift: Any
    total: Any

    def __add__(self, other: "_LogSum") -> "_LogSum":  # type: ignore[override]
        shift = jnp.maximum(self.shift, other.shift)
        return _LogSum(shift, sum(x.total * jnp.exp(x.shift - shift) for x in (self, other)))

    @classmethod
    def of(cls, terms: jax.Array, axis: int) -> "_LogSum":
        shift = jnp.maximum(terms.max(axis), jnp.finfo(terms.dtype).min)
        return cls(shift, jnp.exp(terms - jnp.expand_dims(shift, axis)).sum(axis))


def _tolerance(pair: Pair) -> Tolerance:
    # In float32 this keeps each exponent within about 3e-5 + 2e-6 * distance² + 1e-7 * columns.
    room = float(jnp.finfo(jnp.float32).eps / jnp.finfo(pair.shared.scale.dtype).eps)
    return Tolerance((512 + 2 * len(pair.shared.scale)) * room**0.25, 32 * room**0.25)


def _redo_if(failed: Any, redo: Callable[[], Any], attempt: Any) -> Any:
    """A loop of no trips or one. A `cond` would run on one core, and both ways under `vmap`."""
    return lax.while_loop(lambda carry: carry[0], lambda _: (False, redo()), (failed, attempt))[1]


def _log_sums(pair: Pair, exponents: jax.Array, both: bool) -> tuple[_LogSum, _LogSum | None]:
    rows = _LogSum.of(exponents + pair.columns.read().extra[None], 1)
    return rows, _LogSum.of(exponents + pair.rows.read().extra[:, None], 0) if both else None


@dataclasses.dataclass(frozen=True)
class _KernelSum:
    """A block's `extra` is its log weights."""

    own_kernel: bool

    def start(self, block: Any) -> _LogSum:
        least = jnp.full_like(block.norm, jnp.finfo(block.norm.dtype).min)
        shift = jnp.maximum(block.extra, least) if self.own_kernel else least
        return _LogSum(shift, jnp.zeros_like(shift))

    def merge(self, state: _LogSum, other: _LogSum) -> _LogSum:
        return state + other

    def fold(self, pair: Pair, row_state: Any, column_state: Any) -> tuple[Any, Any]:
        parts = cross, *terms = distances.products(pair)
        sides, old = (pair.rows.read(), pair.columns.read()), (row_state, column_state)
        tolerance = _tolerance(pair)

        # First hope that the old shifts still serve, which saves finding the maxima.
        hopeful, failed = list(old), jnp.asarray(False)
        for side, other in ((0, 1), (1, 0))[: 1 + (column_state is not None)]:
            shift, total = old[side]
            gain = jnp.expand_dims(sides[other].extra - terms[other] / 2, side)
            loss = jnp.expand_dims(shift + terms[side] / 2, other)
            added = jnp.exp(cross + gain - loss).sum(other)
            hopeful[side] = _LogSum(shift, total + added)
            failed |= ~(added < jnp.exp(_SAFE_LOG)).all()
            if not distances.is_exact(pair):
                nearest = -2 * (shift + jnp.log(added + jnp.exp(-_SAFE_LOG)))
                failed |= tolerance.doubts(sides[side].norm, jnp.maximum(nearest, 0)).any()

        def careful() -> Any:
            exponents = -0.5 * distances.squared_distances(pair, tolerance, parts)
            rows, columns = _log_sums(pair, exponents, column_state is not None)
            return row_state + rows, columns and column_state + columns

        return _redo_if(failed, careful, tuple(hopeful))


def _strengths(parts: Any, rows: Any, columns: Any) -> tuple[jax.Array, Any, Any]:
    """Each side's `extra` is (weights, log sums, their cotangents), with None where it has none."""
    cross, row_term, column_term = parts
    (row_weights, row_sums, row_seed), (column_weights, column_sums, column_seed) = rows, columns

    def kernels_over(pivot: jax.Array) -> jax.Array:
        exponents = cross - (row_term[:, None] / 2 + pivot) - column_term[None] / 2
        # The cap binds only beside a zero weight, where it keeps 0 * inf away.
        return jnp.exp(jnp.where(exponents < _SAFE_LOG, exponents, _SAFE_LOG))

    def rows_ask() -> tuple[jax.Array, Any, Any]:
        shares = kernels_over(row_sums[:, None]) * row_seed[:, None]
        return shares * column_weights[None], jnp.zeros_like(row_term), shares.sum(0)

    def both_ask() -> tuple[jax.Array, Any, Any]:
        strength, _, on_columns = rows_ask()
        shares = kernels_over(column_sums[None]) * column_seed[None]
        return strength + shares * row_weights[:, None], shares.sum(1), on_columns

    if column_sums is None:
        return rows_ask()
    # While the log sums lie close together, one exponential serves both sides.
    log_sums = jnp.concatenate([row_sums, column_sums])
    pivot = log_sums.max()
    kernels = kernels_over(pivot)
    by_row, by_column = (
        row_seed * jnp.exp(pivot - row_sums),
        column_seed * jnp.exp(pivot - column_sums),
    )
    # A product, since broadcasts would stop XLA from vectorizing the exponential beside them.
    factors = jnp.stack([by_row, row_weights]), jnp.stack([column_weights, by_column])
    hopeful = (
        kernels * jnp.einsum("ki,kj->ij", *factors, precision="highest"),
        (kernels * by_column[None]).sum(1),
        (kernels * by_row[:, None]).sum(0),
    )
    return _redo_if(pivot - log_sums.min() > 60, both_ask, hopeful)


@on_shards
def _logs(layout: Layout, _: None, weights: Any) -> tuple[None, Any]:
    return None, jnp.log(weights)


@on_shards
def _finish(layout: Layout, _: None, local: Any) -> tuple[None, Any]:
    (shift, total), own, present = local
    others = shift + jnp.log(total)
    return None, jnp.where(present, others if own is None else jnp.logaddexp(others, own), 0)


def _side(layout: Layout, metric: Metric, cloud: Cloud, extra: Any) -> Side:
    return Side(block_of(layout, metric, cloud.points, extra), cloud.used)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def log_kernel_sums(
    layout: Layout, own_kernel: bool, metric: Metric, data: Cloud, queries: Cloud | None
) -> jax.Array:
    """The tiled log sums at the queries, or else at the data's own rows. Absent rows get 0."""
    log_weights = _logs(layout, None, data.weights)[1]
    side = _side(layout, metric, data, log_weights)
    if queries is None:
        state = sweep(layout, _KernelSum(own_kernel), metric, side)
    else:
        state = sweep(layout, _KernelSum(False), metric, _side(layout, metric, queries, None), side)
    present = (data if queries is None else queries).points.present
    return _finish(layout, None, (state, log_weights if own_kernel else None, present))[1]


def _forward(layout: Layout, own_kernel: bool, *primals: Any) -> tuple[jax.Array, Any]:
    operands = jax.custom_derivatives.custom_vjp_primal_tree_values(primals)
    log_sums = log_kernel_sums(layout, own_kernel, *operands)
    # The pytree's shape records, statically, whether the weights need a gradient.
    return log_sums, (operands, log_sums, () if primals[1].weights.perturbed else None)


@on_shards
def _seed(layout: Layout, _: None, local: Any) -> tuple[None, Any]:
    log_sums, cotangent, present = local
    counts = present & jnp.isfinite(log_sums)
    return None, (jnp.where(counts, log_sums, 0), jnp.where(counts, cotangent, 0))


@on_shards
def _add_own_kernel(layout: Layout, _: None, local: Any) -> tuple[None, Any]:
    on_weights, log_sums, cotangent = local
    return None, on_weights + cotangent * jnp.exp(jnp.minimum(-log_sums, _SAFE_LOG))


def _backward(layout: Layout, own_kernel: bool, saved: Any, cotangent: jax.Array) -> Any:
    (metric, data, queries), log_sums, wants_weights = saved
    reduction = PullSum(_tolerance, _strengths, further_sum=wants_weights is not None)
    present = (data if queries is None else queries).points.present
    seed = _seed(layout, None, (log_sums, cotangent, present))[1]
    if queries is None:
        side = _side(layout, metric, data, (data.weights, *seed))
        on_data, on_weights = sweep(layout, reduction, metric, side)
        if own_kernel and reduction.further_sum:
            on_weights = _add_own_kernel(layout, None, (on_weights, *seed))[1]
    else:
        asking = _side(layout, metric, queries, (None, *seed))
        side = _side(layout, metric, data, (data.weights, None, None))
        (on_queries, _), (on_data, on_weights) = sweep(
            layout, reduction, metric, asking, side, both=True
        )
    on_metric, on_points = cotangents(layout, metric, on_data)
    if queries is None:
        return on_metric, Cloud(on_points, on_weights, None), None
    more, on_query_points = cotangents(layout, metric, on_queries)
    return (
        jax.tree.map(jnp.add, on_metric, more),
        Cloud(on_points, on_weights, None),
        Cloud(on_query_points, None, None),
    )


log_kernel_sums.defvjp(_forward, _backward, symbolic_zeros=True)


@dataclasses.dataclass(frozen=True)
class _KernelLadder:
    """Leave-one-out log sums for kernels of several widths, from one set of distances."""

    widths: tuple[float, ...]

    def start(self, block: Any) -> jax.Array:
        tiles, tile = block.norm.shape
        return jnp.full((tiles, len(self.widths), tile), -jnp.inf, block.norm.dtype)

    def merge(self, state: jax.Array, other: jax.Array) -> jax.Array:
        return jnp.logaddexp(state, other)

    def fold(self, pair: Pair, row_state: Any, column_state: Any) -> tuple[Any, Any]:
        # Choosing a width needs distances to a thousandth only, but at every scale.
        squared = distances.squared_distances(pair, Tolerance(0.0, 4096.0))

        def at(width: jax.Array) -> list[jax.Array]:
            sums: Any = _log_sums(pair, squared * (-0.5 / width**2), both=True)
            return [shift + jnp.log(total) for shift, total in sums]

        rows, columns = lax.map(at, jnp.asarray(self.widths, squared.dtype))
        return self.merge(row_state, rows), self.merge(column_state, columns)


def log_kernel_ladder(
    layout: Layout, widths: tuple[float, ...], metric: Metric, data: Cloud
) -> jax.Array:
    """Leave-one-out log sums, shaped (tiles, widths, tile). No gradient passes."""
    metric, weights, points = lax.stop_gradient((metric, data.weights, data.points))
    side = _side(layout, metric, data._replace(points=points), _logs(layout, None, weights)[1])
    return sweep(layout, _KernelLadder(widths), metric, side)
