"""Squared distances between two tiles.

|a|² + |b|² - 2a·b is fast, but errs by a rounding step of the norms. Rows whose nearest column
is too close for that are measured again, by subtracting the original coordinates.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxbound.pairwise.layout import Layout, on_shards
from jaxbound.pairwise.points import Points
from jaxbound.pairwise.ring import Pair

_FEW_COLUMNS = 3  # Up to here, subtracting is as fast as a matrix product.
_REPAIRED_AT_ONCE = 32
_HUGE = 1e30  # Norms are capped here, so that only an absent row is infinitely far away.


class Metric(NamedTuple):
    """Distances are between `scale * x`. Any `centre` is right, and a central one is fastest."""

    centre: Any
    scale: Any

    def embed(self, points: Points) -> jax.Array:
        centre, scale = (jnp.broadcast_to(each, points.value.shape) for each in self)
        centred = points.value - centre
        return (centred if points.residue is None else centred + points.residue) * scale

    def hold(self, rows: "Block") -> jax.Array:
        """What a sweep works out once for a tile of rows, not for each tile of columns."""
        return self.embed(rows.points)


class Block(NamedTuple):
    """Points, their squared norms (infinite for absent rows), and what a reduction adds."""

    points: Points
    norm: Any
    extra: Any = None


@on_shards
def _measure(layout: Layout, shared: Any, points: Points) -> tuple[None, jax.Array]:
    metric, shrink = shared
    norm = jnp.minimum((metric.embed(points) ** 2).sum(-1) * shrink, _HUGE)
    return None, jnp.where(points.present, norm, jnp.inf)


def block_of(
    layout: Layout, metric: Metric, points: Points, extra: Any = None, shrink: Any = 1.0
) -> Block:
    """Add the norms. Shrinking them lowers each fast distance by a share of its rounding error."""
    return Block(points, _measure(layout, (metric, shrink), points)[1], extra)


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """The fast formula is trusted for a row if |row|² <= absolute + relative * distance²."""

    absolute: float
    relative: float

    def doubts(self, norm: jax.Array, nearest: jax.Array) -> jax.Array:
        trusted = (norm <= self.absolute + self.relative * nearest) & (norm < _HUGE)
        return jnp.isfinite(norm) & ~trusted


def is_exact(pair: Pair) -> bool:
    """Whether `products` subtracts coordinates, and so needs no second look."""
    return pair.shared.scale.shape[0] <= _FEW_COLUMNS


def products(pair: Pair) -> tuple[jax.Array, jax.Array, jax.Array]:
    """(cross, row terms, column terms), where distance² = row term + column term - 2 cross.

    A row is infinitely far from itself.
    """
    rows, columns = pair.rows.read(), pair.columns.read()
    terms = [rows.norm, columns.norm]
    if is_exact(pair):
        gaps = (
            _gap(_column(rows.points, k), _column(columns.points, k)) * scale
            for k, scale in enumerate(pair.shared.scale)
        )
        cross: Any = -0.5 * sum(gap**2 for gap in gaps)
        terms = [jnp.where(jnp.isfinite(term), 0, term) for term in terms]
    else:
        embedded = pair.shared.embed(columns.points)
        cross = jnp.einsum("ik,jk->ij", pair.held, embedded, precision="highest")
    return _mark_self(pair, jnp.arange(len(cross)), cross, -jnp.inf), terms[0], terms[1]


def rough_distances(cross: jax.Array, row_term: jax.Array, column_term: jax.Array) -> jax.Array:
    """Squared distances from `products`."""
    return (row_term[:, None] + column_term[None]) - 2 * cross


def squared_distances(
    pair: Pair, tolerance: Tolerance, parts: Any = None, *, lifted: bool = False
) -> jax.Array:
    """Squared distances, measured again for the rows that `tolerance` doubts.

    If `lifted`, the `extra` of both its ends is added to each.
    """
    cross, row_term, column_term = products(pair) if parts is None else parts
    if lifted:
        row_lift, column_lift = pair.rows.read().extra, pair.columns.read().extra
        row_term, column_term = row_term + row_lift, column_term + column_lift
    distances = rough_distances(cross, row_term, column_term)
    if is_exact(pair):
        return distances

    def repair(distances: jax.Array, picked: jax.Array) -> jax.Array:
        exact = subtracted(pair, picked)[1]
        if lifted:
            exact += take(row_lift, picked)[:, None] + column_lift[None]
        return distances.at[picked].set(exact, mode="drop")

    doubted = tolerance.doubts(pair.rows.read().norm, distances.min(1))
    return for_each_doubted(doubted, repair, distances)


def take(tree: Any, picked: jax.Array) -> Any:
    return jax.tree.map(lambda each: each.at[picked].get(mode="clip"), tree)


def _column(points: Points, k: int) -> Points:
    return jax.tree.map(lambda each: each[:, k], points._replace(present=None))


def _gap(rows: Points, columns: Points) -> jax.Array:
    """Each row minus each column. Close values subtract exactly, and then the residues count."""
    gap = rows.value[:, None] - columns.value[None]
    row_residue = 0 if rows.residue is None else rows.residue[:, None]
    column_residue = 0 if columns.residue is None else columns.residue[None]
    if rows.residue is None and columns.residue is None:
        return gap
    return gap + (row_residue - column_residue)


def subtracted(pair: Pair, picked: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Scaled differences and squared distances, from the picked rows to all the columns."""
    rows, columns = pair.rows.read(), pair.columns.read()
    gaps = _gap(take(rows.points, picked), columns.points) * pair.shared.scale[None, None]
    real = (picked < len(rows.norm))[:, None] & jnp.isfinite(columns.norm)[None]
    return gaps, _mark_self(pair, picked, jnp.where(real, (gaps**2).sum(-1), jnp.inf), jnp.inf)


def _mark_self(pair: Pair, rows: jax.Array, tile: jax.Array, mark: float) -> jax.Array:
    """Overwrite the entries where a row meets itself. In place, this costs next to nothing."""
    if pair.same is False:
        return tile
    itself = jnp.where(pair.same, rows, tile.shape[1])
    return tile.at[jnp.arange(len(rows)), itself].set(mark, mode="drop")


def for_each_doubted(
    doubted: jax.Array, update: Callable[[Any, jax.Array], Any], state: Any
) -> Any:
    """Call `update` on a few doubted rows at a time, padded with an index that is out of range.

    Unlike a `cond`, a loop that runs no times is free under `vmap` too.
    """

    def step(carry: Any) -> Any:
        left, state = carry
        found, picked = lax.top_k(left.astype(jnp.float32), min(_REPAIRED_AT_ONCE, len(left)))
        picked = jnp.where(found > 0, picked, len(left))
        return left.at[picked].set(False, mode="drop"), update(state, picked)

    return lax.while_loop(lambda carry: carry[0].any(), step, (doubted, state))[1]
