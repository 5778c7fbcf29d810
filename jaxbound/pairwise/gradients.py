"""The gradient of any function of the pairs' distances, from recomputed tiles."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxbound._whitening import total
from jaxbound.pairwise.distances import (
    Block,
    Metric,
    Tolerance,
    for_each_doubted,
    products,
    subtracted,
    take,
)
from jaxbound.pairwise.layout import Layout, on_shards
from jaxbound.pairwise.points import Points
from jaxbound.pairwise.ring import Pair


class Pull(NamedTuple):
    """The gradient of -½ Σ strength_ij distance_ij², in the embedded points and in log scale."""

    points: Any
    log_scale: Any  # One row a tile, to be summed over all tiles of both sides.


@dataclasses.dataclass(frozen=True)
class PullSum:
    """The reduction whose state is a `Pull` and, if wanted, one further sum for each row.

    `weigh(products, rows' extra, columns' extra)` gives the strengths, which are 0 at an
    infinite distance, and the further sums of the rows and of the columns.
    """

    tolerance: Callable[[Pair], Tolerance]
    weigh: Callable[[Any, Any, Any], tuple[jax.Array, Any, Any]]
    further_sum: bool = False

    def start(self, block: Block) -> tuple[Pull, Any]:
        value = block.points.value
        further = jnp.zeros_like(block.norm) if self.further_sum else None
        return Pull(jnp.zeros_like(value), jnp.zeros_like(value[:, 0])), further

    def merge(self, state: Any, other: Any) -> Any:
        return jax.tree.map(jnp.add, state, other)

    def fold(self, pair: Pair, row_state: Any, column_state: Any) -> tuple[Any, Any]:
        def weigh(*operands: Any) -> tuple[jax.Array, Any, Any]:
            weighed = self.weigh(*operands)
            return weighed if self.further_sum else (weighed[0], None, None)

        return self.merge((row_state, column_state), _pull(pair, self.tolerance(pair), weigh))


def _pull(pair: Pair, tolerance: Tolerance, weigh: Any) -> Any:
    """One pair of tiles' share of the gradient, for the rows and for the columns."""
    rows, columns = pair.rows.read(), pair.columns.read()
    cross, row_term, column_term = products(pair)
    nearest = row_term - 2 * (cross - column_term[None] / 2).max(1)
    doubted = tolerance.doubts(rows.norm, nearest)
    trusted = cross, jnp.where(doubted, jnp.inf, row_term), column_term
    strength, row_sums, column_sums = weigh(trusted, rows.extra, columns.extra)

    a, b = pair.held, pair.shared.embed(columns.points)
    # A column of ones gets the strengths' sums out of the same products.
    a1, b1 = (jnp.pad(each, ((0, 0), (0, 1)), constant_values=1) for each in (a, b))
    on_a = jnp.einsum("ij,jk->ik", strength, b1, precision="highest")
    # The barriers stop XLA from transposing the whole tile instead of these thin matrices.
    on_b = jnp.matmul(lax.optimization_barrier(a1.T), strength, precision="highest")
    on_b = lax.optimization_barrier(on_b).T
    on_a, on_b = on_a[:, :-1] - on_a[:, -1:] * a, on_b[:, :-1] - on_b[:, -1:] * b
    on_scale = (on_a * a).sum(0) + (on_b * b).sum(0)

    def add_doubted(sums: Any, picked: jax.Array) -> Any:
        on_a, on_b, on_scale, row_sums, column_sums = sums
        gaps, distances = subtracted(pair, picked)
        parts = -distances / 2, *(jnp.zeros(size, distances.dtype) for size in distances.shape)
        extra = take(pair.rows.read().extra, picked)
        strength, more_rows, more_columns = weigh(parts, extra, pair.columns.read().extra)
        forces = strength[:, :, None] * gaps
        return (
            on_a.at[picked].add(-forces.sum(1), mode="drop"),
            on_b + forces.sum(0),
            on_scale - (forces * gaps).sum((0, 1)),
            jax.tree.map(
                lambda old, new: old.at[picked].add(new, mode="drop"), row_sums, more_rows
            ),
            jax.tree.map(jnp.add, column_sums, more_columns),
        )

    on_a, on_b, on_scale, row_sums, column_sums = for_each_doubted(
        doubted, add_doubted, (on_a, on_b, on_scale, row_sums, column_sums)
    )
    return (Pull(on_a, on_scale / 2), row_sums), (Pull(on_b, on_scale / 2), column_sums)


@on_shards
def cotangents(layout: Layout, metric: Metric, summed: Pull) -> tuple[Metric, Points]:
    """Turn a side's `Pull` into the cotangents of its metric and its points."""
    log_scale = total(summed.log_scale.sum(0), layout.axes)
    on_scale = log_scale / jnp.where(metric.scale == 0, 1, metric.scale)
    on_value = summed.points * metric.scale[None, None]
    return Metric(jnp.zeros_like(metric.centre), on_scale), Points(on_value, None, None)
