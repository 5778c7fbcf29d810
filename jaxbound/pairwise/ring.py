"""The sweep that folds each pair of tiles once, on one device or round a ring of them.

Each device first folds its own tiles against each other. Then a copy of its block travels half
way round the ring, with a state of its own, and that state is sent home and merged. Queries
against data have no symmetry to use, and there the data travels the whole way round.
"""

import functools
import inspect
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jax import lax

from jaxbound._checks import is_traced, on_cpu
from jaxbound._loop import run_chunks
from jaxbound.pairwise.layout import Layout, Tiling, on_shards

_PAIR_OVERHEAD = 64  # What a pair costs beside its product, counted in columns.
_CPU_CHUNK, _ACCELERATOR_CHUNK = 1.5e11, 2e13  # Columns of pairs in about a second.
_LONG = 3  # Chunks. A shorter job runs as one compiled program.


class Tile(NamedTuple):
    """One tile of a block. It is read where needed, so that rare paths cost the rest nothing."""

    block: Any
    position: Any

    def read(self) -> Any:
        return jax.tree.map(
            lambda tiles: lax.dynamic_index_in_dim(tiles, self.position, keepdims=False), self.block
        )

    def write(self, tile: Any) -> Any:
        return jax.tree.map(
            lambda tiles, new: lax.dynamic_update_index_in_dim(tiles, new, self.position, 0),
            self.block,
            tile,
        )


class Pair(NamedTuple):
    """A tile of rows and a tile of columns. If they are the `same`, only the rows' state counts."""

    shared: Any
    rows: Tile
    columns: Tile
    same: Any
    held: Any  # `shared.hold` of the rows.


@runtime_checkable
class Reduction(Protocol):
    """What is computed for each row. It is hashable, and a state is a pytree of tiled arrays."""

    def start(self, block: Any) -> Any:
        """The state of rows that have met no others."""

    def fold(self, pair: Pair, row_state: Any, column_state: Any) -> tuple[Any, Any]:
        """Fold this tile of rows against that tile of columns. No column state: none is wanted."""

    def merge(self, state: Any, other: Any) -> Any:
        """Join two states of the same rows."""


class Side(NamedTuple):
    """A tiled block, and how many tiles are in use on each device."""

    block: Any
    used: Any


def sweep(
    layout: Layout,
    reduction: Reduction,
    shared: Any,
    rows: Side,
    columns: Side | None = None,
    *,
    both: bool = False,
) -> Any:
    """Each row's state after it has met all the `columns`, or if there are none, all other rows.

    With `both`, the result is the pair of the rows' and the columns' states.
    """
    symmetric = columns is None
    travels = layout.devices > 1 or not symmetric
    columns = rows if columns is None else columns
    column_state = None
    if travels and (symmetric or both):
        column_state = _start(layout, None, columns.block, reduction=reduction)[1]
    state = _start(layout, None, rows.block, reduction=reduction)[1]

    def advance(carry: Any, chunk: tuple[bool, Any, Any]) -> Any:
        own, first, last = chunk
        counts = (shared, rows.used, columns.used, first, last)
        if own:
            folded = _fold_own(layout, counts, (rows.block, carry[0]), reduction=reduction)[1]
            return folded, carry[1]
        local = (rows.block, carry)
        return _fold_ring(layout, counts, local, reduction=reduction, symmetric=symmetric)[1]

    carry: Any = (state, (columns.block, column_state) if travels else None)
    chunks = _chunks(layout, rows, columns, symmetric, whole=is_traced(shared, rows, columns))
    state, visitor = run_chunks(advance, carry, chunks, "Comparing rows")
    if symmetric and travels:
        return _send_home(layout, None, (state, visitor[1]), reduction=reduction)[1]
    return (state, visitor[1]) if both else state


def compiled_unless_long(core: Callable[..., Any]) -> Callable[..., Any]:
    """Run `core(layout, ..., **static)` as one program, or in chunks when that takes long.

    In place of `layout`, the wrapper takes the job's size: both tilings, and the data's width.
    """
    static = inspect.getfullargspec(inspect.unwrap(core)).kwonlyargs
    whole = jax.jit(core, static_argnums=0, static_argnames=static)

    def run(rows: Tiling, columns: Tiling, width: int, *operands: Any, **options: Any) -> Any:
        work = _work(rows.share * columns.rows / 2, width)
        chunked = work > _LONG and not is_traced(operands)
        return (core if chunked else whole)(rows.layout, *operands, **options)

    return run


def _work(pairs: float, width: int) -> float:
    """Roughly the seconds that a device needs for so many pairs."""
    return pairs * (width + _PAIR_OVERHEAD) / (_CPU_CHUNK if on_cpu() else _ACCELERATOR_CHUNK)


def _chunks(
    layout: Layout, rows: Side, columns: Side, symmetric: bool, *, whole: bool
) -> list[tuple[bool, Any, Any]]:
    """(own, first round, last round). A round is one tile of rows against a block."""
    steps = layout.devices // 2 if symmetric else layout.devices
    phases = [(True, 1)] * symmetric + [(False, steps)] * (steps > 0)
    if whole:
        return [(own, 0, blocks * rows.used) for own, blocks in phases]
    (_, tile, width), (_, other_tile, _) = (
        jax.tree.leaves(side.block)[0].shape for side in (rows, columns)
    )
    work = _work(rows.used * tile * columns.used * other_tile, width)
    chunks = []
    for own, blocks in phases:
        count = math.ceil(work / 2 if own else work * blocks)
        # A device's own rounds grow longer as they go, so equal work means square roots.
        fractions = [(i / count) ** (0.5 if own else 1) for i in range(count + 1)]
        ends = sorted({round(fraction * blocks * rows.used) for fraction in fractions})
        chunks += [(own, first, last) for first, last in itertools.pairwise(ends)]
    return chunks


@on_shards
def _start(layout: Layout, _: None, block: Any, *, reduction: Reduction) -> tuple[None, Any]:
    return None, reduction.start(block)


def _fold_round(
    reduction: Reduction, shared: Any, rows: Tile, guest: Any, span: Any, states: Any, *, own: bool
) -> tuple[Any, Any]:
    """One tile of rows against a span of the guest's tiles. `states` has the state of each."""
    held = shared.hold(rows.read())

    def fold_tile(column: jax.Array, states: Any) -> Any:
        row_state, guest_state = states[0], Tile(states[1], column)
        pair = Pair(shared, rows, Tile(guest, column), own and rows.position == column, held)
        row_state, column_state = reduction.fold(pair, row_state, guest_state.read())
        return row_state, guest_state.write(column_state)

    return lax.fori_loop(span[0], span[1], fold_tile, states)


@on_shards
def _fold_own(layout: Layout, counts: Any, local: Any, *, reduction: Reduction) -> tuple[None, Any]:
    (shared, used, _, first, last), (block, state) = counts, local

    def fold_round(round_: jax.Array, state: Any) -> Any:
        row = used - 1 - round_  # Last tile first: so each meets itself before it meets any other.
        states = Tile(state, row).read(), state
        row_state, state = _fold_round(
            reduction, shared, Tile(block, row), block, (row, used), states, own=True
        )
        return Tile(state, row).write(row_state)

    return None, lax.fori_loop(first, last, fold_round, state)


@on_shards
def _fold_ring(
    layout: Layout, counts: Any, local: Any, *, reduction: Reduction, symmetric: bool
) -> tuple[None, Any]:
    (shared, used, columns_used, first, last), (block, carry) = counts, local

    def fold_round(round_: jax.Array, carry: Any) -> Any:
        state, visitor = carry
        step, row = jnp.divmod(round_, used)
        if layout.devices > 1:
            visitor = lax.cond(row == 0, functools.partial(_pass, layout, 1), lambda v: v, visitor)
        start = jnp.zeros_like(row)
        if symmetric and layout.devices % 2 == 0:
            # Opposite devices hold the same two blocks at the last step, and take a triangle each.
            half = layout.devices // 2
            upper = lax.axis_index(layout.axes) >= half
            start = jnp.where(step == half - 1, row + upper, start)
        guest, states = visitor[0], (Tile(state, row).read(), visitor[1])
        row_state, guest_state = _fold_round(
            reduction, shared, Tile(block, row), guest, (start, columns_used), states, own=False
        )
        return Tile(state, row).write(row_state), (guest, guest_state)

    return None, lax.fori_loop(first, last, fold_round, carry)


@on_shards
def _send_home(layout: Layout, _: None, states: Any, *, reduction: Reduction) -> tuple[None, Any]:
    return None, reduction.merge(states[0], _pass(layout, -(layout.devices // 2), states[1]))


def _pass(layout: Layout, places: int, cargo: Any) -> Any:
    moves = [(device, (device + places) % layout.devices) for device in range(layout.devices)]
    return lax.ppermute(cargo, layout.axes, moves)
