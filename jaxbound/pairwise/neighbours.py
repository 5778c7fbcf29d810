"""Exact distances from every row to its k nearest other rows."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbound._checks import float_dtype, require
from jaxbound._whitening import NOT_FINITE, Moments, moments, total
from jaxbound.pairwise import distances
from jaxbound.pairwise.distances import Metric, Tolerance, block_of
from jaxbound.pairwise.gradients import PullSum, cotangents
from jaxbound.pairwise.layout import Layout, Tiling, flat, on_shards
from jaxbound.pairwise.points import Points, place, units_for
from jaxbound.pairwise.ring import Pair, Side, compiled_unless_long, sweep
from jaxbound.pairwise.selection import keep_smallest


def _rounding(scale: jax.Array) -> float:
    """A bound on the fast formula's error, as a share of |a|² + |b|², in any order of summation."""
    return (len(scale) + 16) * float(jnp.finfo(scale.dtype).eps)


def _tolerance(pair: Pair) -> Tolerance:
    return Tolerance(0.0, min(max(128.0, 2e-3 / _rounding(pair.shared.scale)), 1e6))


@dataclasses.dataclass(frozen=True)
class _Nearest:
    k: int
    lifted: bool = False

    def start(self, block: Any) -> jax.Array:
        return jnp.full((*block.norm.shape, self.k), jnp.inf, block.norm.dtype)

    def merge(self, state: jax.Array, other: jax.Array) -> jax.Array:
        return keep_smallest(flat(other), flat(state), None, True)[0].reshape(state.shape)

    def fold(self, pair: Pair, row_state: Any, column_state: Any) -> tuple[Any, Any]:
        squared = distances.squared_distances(pair, _tolerance(pair), lifted=self.lifted)
        return keep_smallest(squared, row_state, column_state, pair.same)


@dataclasses.dataclass(frozen=True)
class _Identify:
    """Which row lies at a given distance? `extra` is (row numbers, that squared distance)."""

    def start(self, block: Any) -> Any:
        return jnp.full_like(block.norm, jnp.inf), jnp.full_like(block.extra[0], -1)

    def merge(self, state: Any, other: Any) -> Any:
        return jax.tree.map(functools.partial(jnp.where, other[0] < state[0]), other, state)

    def fold(self, pair: Pair, row_state: Any, column_state: Any) -> tuple[Any, Any]:
        squared = distances.squared_distances(pair, _tolerance(pair))
        rows, columns = pair.rows.read().extra, pair.columns.read().extra

        def closest(state: Any, squared: jax.Array, sought: jax.Array, numbers: jax.Array) -> Any:
            miss = abs(squared - sought[:, None])
            return self.merge(state, (miss.min(1), numbers[miss.argmin(1)]))

        return (
            closest(row_state, squared, rows[1], columns[0]),
            closest(column_state, squared.T, columns[1], rows[0]),
        )


def _strengths(parts: Any, rows: Any, columns: Any) -> tuple[jax.Array, None, None]:
    """Each side's `extra` is (row numbers, their neighbours' numbers, cotangents)."""
    forward = jnp.where(rows[1][:, None] == columns[0][None], rows[2][:, None], 0)
    backward = jnp.where(rows[0][:, None] == columns[1][None], columns[2][None], 0)
    squared = distances.rough_distances(*parts)
    return jnp.where(jnp.isfinite(squared), -2 * (forward + backward), 0), None, None


@on_shards
def _number(layout: Layout, _: None, nearest: jax.Array, *, rank: int) -> tuple[None, Any]:
    sought = nearest[..., rank - 1]
    device = lax.axis_index(layout.axes) if layout.axes else 0
    numbers = device * sought.size + jnp.arange(sought.size, dtype=jnp.int32)
    return None, (numbers.reshape(sought.shape), sought)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def squared_neighbours(
    layout: Layout, k: int, rank: int, metric: Metric, points: Points, used: Any
) -> jax.Array:
    """Tiled squared distances to the k nearest. Only that of the given rank has a gradient."""
    return sweep(layout, _Nearest(k), metric, Side(block_of(layout, metric, points), used))


def _forward(layout: Layout, k: int, rank: int, *operands: Any) -> tuple[jax.Array, Any]:
    nearest = squared_neighbours(layout, k, rank, *operands)
    return nearest, (operands, nearest)


def _backward(layout: Layout, k: int, rank: int, saved: Any, cotangent: jax.Array) -> Any:
    (metric, points, used), nearest = saved
    numbers, sought = _number(layout, None, nearest, rank=rank)[1]
    block = block_of(layout, metric, points, (numbers, sought))
    _, neighbours = sweep(layout, _Identify(), metric, Side(block, used))
    _, on_sought = _number(layout, None, cotangent, rank=rank)[1]
    block = block._replace(extra=(numbers, neighbours, on_sought))
    summed, _ = sweep(layout, PullSum(_tolerance, _strengths), metric, Side(block, used))
    return (*cotangents(layout, metric, summed), None)


squared_neighbours.defvjp(_forward, _backward)


class Euclidean(NamedTuple):
    """The data's own metric, in a unit of 2**exponent that keeps squares within range."""

    metric: Metric
    exponent: Any
    columns: Moments
    finite: Any


@on_shards
def euclidean(layout: Layout, exponents: Any, points: Points) -> tuple[Euclidean, None]:
    """The metric of points whose columns are in units of 2**exponents."""
    value, residue, present = flat(points)
    weights = present / jnp.maximum(total(present.sum(dtype=value.dtype), layout.axes), 1)
    columns = lax.stop_gradient(moments(value, weights, layout.axes, residue))
    varies = columns.high > columns.low
    sizes = jnp.frexp(columns.high - columns.low)[1] + exponents
    # Typical rows get a size near 2**20, which leaves room for neighbours far closer than that.
    sizes = jnp.maximum(sizes - 20, exponents - (jnp.finfo(value.dtype).maxexp - 8))
    exponent = jnp.where(varies, sizes, -1100).max()
    scale = jnp.where(varies, jnp.ldexp(jnp.ones_like(columns.low), exponents - exponent), 0)
    finite = columns.finite & jnp.isfinite(scale).all()
    return Euclidean(Metric(columns.mean, scale), exponent, columns, finite), None


@on_shards
def _round_down(layout: Layout, metric: Metric, local: Any) -> tuple[None, jax.Array]:
    squared, value = local
    limits, columns = jnp.finfo(value.dtype), len(metric.scale)
    # What two floats cannot hold of a coordinate, and what underflow can drop.
    stored = 4 * limits.eps**2 * jnp.linalg.norm(value * metric.scale[None, None], axis=-1)
    slack = (
        stored[..., None] + (limits.tiny**0.5 + 4 * limits.tiny * metric.scale.max()) * columns**0.5
    )
    lengths = jnp.sqrt(jnp.maximum(squared, 0)) * (1 - _rounding(metric.scale) / 2)
    return None, jnp.maximum(lengths - slack, 0)


@compiled_unless_long
def _lower_distances(
    layout: Layout, exponents: Any, points: Points, used: Any, lift: Any, *, k: int
) -> Any:
    frame = euclidean(layout, exponents, points)[0]
    require(frame.finite, NOT_FINITE)
    block = block_of(layout, frame.metric, points, lift, 1 - _rounding(frame.metric.scale))
    squared = sweep(layout, _Nearest(k, lifted=True), frame.metric, Side(block, used))
    return _round_down(layout, frame.metric, (squared, points.value))[1], frame


class Neighbours:
    """Host rows, tiled once for any number of searches."""

    def __init__(self, x: np.ndarray, tiling: Tiling) -> None:
        self.tiling = dataclasses.replace(tiling, rows=len(x))
        self.units = units_for(x)
        self.points = place(x, self.tiling, self.units)

    def search(self, k: int, lift: Any = 0.0) -> tuple[np.ndarray, int]:
        """(lengths, exponent): each row's distances to its k nearest are lengths * 2**exponent.

        They ascend, and are infinite once the rows run out. Rounding may have lowered them, but
        has never raised them. `lift`, at least 0 and in the unit of lengths², moves each row off
        in a direction of its own, which adds lift_i + lift_j to a pair's squared distance.
        """
        tiling = self.tiling
        lengths, frame = _lower_distances(
            *(tiling, tiling, len(self.units.exponent), self.units.exponent, self.points),
            tiling.used,
            tiling.cut(np.broadcast_to(lift, tiling.rows), float_dtype()),
            k=k,
        )
        require(frame.finite, NOT_FINITE)
        return np.sort(tiling.to_host(lengths), 1), int(frame.exponent)
