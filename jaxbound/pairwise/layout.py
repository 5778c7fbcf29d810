"""Where rows live: dealt evenly over devices, and cut into tiles.

A tiled array has shape (devices * tiles, rows of a tile, ...) and is sharded on its first axis.
Device p holds the p-th run of ceil(N / devices) rows, followed by padding.
"""

import dataclasses
import functools
import inspect
import math
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxbound._checks import AnyArray, float_dtype, is_traced, on_cpu
from jaxbound._whitening import total

_CPU_TILE, _ACCELERATOR_TILE = 1024, 4096
_SMALL_BUCKETS = (32, 128, 512, 2048, 8192, 32768)
_CACHED_ENTRIES = 2**15
_FREE_PADDING = 2**17  # Entries of an array that is too small for its padding to matter.
_ALIGNMENT = 64  # Bytes. JAX adopts a host buffer so aligned, and copies any other.


@dataclasses.dataclass(frozen=True)
class Layout:
    """The devices that share the rows: the named axes of a mesh, or the default device."""

    mesh: Any = None
    axes: tuple[str, ...] = ()

    @property
    def devices(self) -> int:
        return math.prod(self.mesh.shape[axis] for axis in self.axes)

    @property
    def spec(self) -> PartitionSpec:
        return PartitionSpec(self.axes)


def layout_for(x: AnyArray, mesh: Any = None, axis_name: Any = None) -> Layout:
    """The given mesh, or else the one that `x` is already sharded on."""
    sharding = jax.typeof(x).sharding if is_traced(x) else getattr(x, "sharding", None)
    followed: Any = None
    if isinstance(sharding, NamedSharding) and sharding.mesh.size > 1 and any(sharding.spec):
        mesh = sharding.mesh if mesh is None else mesh
        followed = sharding.spec[0] if sharding.mesh.shape == mesh.shape else None
    if mesh is None:
        if axis_name is not None:
            raise ValueError("axis_name needs a mesh: pass mesh= too.")
        return Layout()
    if not isinstance(mesh, jax.sharding.Mesh | jax.sharding.AbstractMesh):
        raise ValueError(f"mesh must be a jax.sharding.Mesh, not {type(mesh).__name__}.")
    names = axis_name or followed or mesh.axis_names
    axes = (names,) if isinstance(names, str) else tuple(names)
    if not set(axes) <= set(mesh.axis_names):
        raise ValueError(f"axis_name {axis_name!r} is not among the mesh's {mesh.axis_names}.")
    return Layout(mesh, axes)


def on_shards(function: Callable[..., tuple[Any, Any]]) -> Callable[..., tuple[Any, Any]]:
    """Compile `function(layout, shared, local, **static) -> (shared, local)` for each device.

    `shared` is the same on all devices, and `local` is split along its first axis.
    """
    static = inspect.getfullargspec(inspect.unwrap(function)).kwonlyargs

    def mapped(layout: Layout, shared: Any, local: Any, **options: Any) -> tuple[Any, Any]:
        body = functools.partial(function, layout, **options)
        if layout.mesh is None:
            return body(shared, local)
        specs = (PartitionSpec(), layout.spec)
        operands = (shared, local)
        if AxisType.Explicit in layout.mesh.axis_types:
            operands = tuple(
                jax.sharding.reshard(operand, NamedSharding(layout.mesh, _explicit(layout, spec)))
                for operand, spec in zip(operands, specs, strict=True)
            )
        return jax.shard_map(
            body, mesh=layout.mesh, in_specs=specs, out_specs=specs, check_vma=False
        )(*operands)

    mapped.__name__ = function.__name__
    return jax.jit(mapped, static_argnums=0, static_argnames=static)


def _explicit(layout: Layout, spec: PartitionSpec) -> PartitionSpec:
    """The part of `spec` that an array's type can state."""
    kept = tuple(axis for axis in layout.axes if axis in layout.mesh.explicit_axes)
    return PartitionSpec(kept) if len(spec) and kept else PartitionSpec()


@dataclasses.dataclass(frozen=True)
class Tiling:
    """How `rows` rows are cut up. Nearby sizes get the same `tiles` and `tile`."""

    layout: Layout
    rows: int
    tiles: int
    tile: int

    @property
    def share(self) -> int:
        """The most rows that one device holds."""
        return -(-self.rows // self.layout.devices)

    @property
    def used(self) -> int:
        """How many of a device's tiles hold any rows. The others cost no time."""
        return -(-self.share // self.tile)

    def cut(
        self,
        array: AnyArray,
        dtype: Any,
        keep: AnyArray | None = None,
        convert: Callable[[Any], Any] = lambda rows: rows,
    ) -> AnyArray:
        """Tile `convert(array)`, which the host works out a few rows at a time, in its cache.

        Padding is 0, and so is each row that the device mask `keep` rejects.
        """
        if self.layout.mesh is not None:  # An array on one device cannot meet those on a mesh.
            array, keep = jax.tree.map(_off_single_device, (array, keep))
        if isinstance(array, jax.Array) or keep is not None:
            return _cut_on_device(self, np.dtype(dtype), convert(array), keep)
        shape = (self.tiles, self.tile, *array.shape[1:])

        def shard(device: int) -> np.ndarray:
            rows = array[device * self.share : (device + 1) * self.share]
            padded = _aligned_zeros((self.tiles * self.tile, *shape[2:]), np.dtype(dtype))
            step = max(_CACHED_ENTRIES // math.prod(shape[2:]), 1)
            for start in range(0, len(rows), step):
                padded[: len(rows)][start : start + step] = convert(rows[start : start + step])
            return padded.reshape(shape)

        if self.layout.mesh is None:
            return shard(0)
        if isinstance(self.layout.mesh, jax.sharding.AbstractMesh):
            return np.concatenate([shard(device) for device in range(self.layout.devices)])
        return jax.make_array_from_callback(
            (self.layout.devices * self.tiles, *shape[1:]),
            NamedSharding(self.layout.mesh, self.layout.spec),
            lambda index: shard((index[0].start or 0) // self.tiles),  # type: ignore[index]
        )

    def join(self, tiled: jax.Array) -> AnyArray:
        """Undo `cut`. On one CPU device this is a NumPy view, which needs no compilation."""
        if self.layout.mesh is None and on_cpu() and not is_traced(tiled):
            return np.asarray(tiled).reshape(-1, *tiled.shape[2:])[: self.rows]
        return _join_on_device(self, tiled)

    def to_host(self, tiled: jax.Array) -> np.ndarray:
        """Undo `cut`, and bring all the rows to every host."""
        if not tiled.is_fully_addressable:
            return self.take(tiled, np.arange(self.rows))
        shares = np.asarray(tiled).reshape(self.layout.devices, -1, *tiled.shape[2:])
        return shares[:, : self.share].reshape(-1, *tiled.shape[2:])[: self.rows]

    def take(self, tiled: Any, rows: np.ndarray) -> np.ndarray:
        """Bring these rows to every host, no more than a device's share of them at a time."""
        batch = min(self.share, len(rows))
        places = np.stack(
            np.divmod(np.resize(rows, (-(-len(rows) // batch), batch)), self.share), 1
        )
        taken = [np.asarray(_take_shard(self.layout, each, tiled)[0]) for each in places]
        return np.concatenate(taken)[: len(rows)]


def tiling_for(layout: Layout, rows: int, columns: int, *, extra_columns: int = 0) -> Tiling:
    """Pad to a bucket size, and refuse a job whose working arrays cannot fit on a device."""
    share = -(-rows // layout.devices)
    # Small sizes are padded up to fourfold, large ones by a quarter at most.
    grain = max(2 ** (share - 1).bit_length() // 8, _SMALL_BUCKETS[0])
    most_free = _FREE_PADDING // (columns + extra_columns)
    free = [size for size in _SMALL_BUCKETS if share <= size <= most_free]
    capacity = free[0] if free else -(-share // grain) * grain
    tiles = -(-capacity // _largest_tile(capacity, columns))
    tiling = Tiling(layout, rows, tiles, -(-capacity // tiles // 32) * 32)
    _require_memory(tiling, columns, extra_columns)
    return tiling


def _largest_tile(capacity: int, columns: int) -> int:
    """Half of a tile's work against itself is wasted, so on a CPU few rows get small tiles."""
    if not on_cpu():
        return _ACCELERATOR_TILE
    if capacity <= min(columns, 2 * _CPU_TILE):
        return _CPU_TILE // 4
    return _CPU_TILE // 2 if capacity <= 4 * _CPU_TILE else _CPU_TILE


def _require_memory(tiling: Tiling, columns: int, extra_columns: int) -> None:
    layout = tiling.layout
    copies = 2 if layout.devices == 1 else 4  # The input, its tiles, and two blocks in transit.
    entries = tiling.tiles * tiling.tile * copies * (columns + extra_columns + 4)
    needed = entries * float_dtype().itemsize
    if on_cpu():
        if not hasattr(os, "sysconf"):
            return
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        limit = memory / min(layout.devices, jax.local_device_count())
    else:
        limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)
    if needed > limit:
        raise ValueError(
            f"{tiling.rows:,} rows of {columns:,} columns need {needed / 1e9:,.1f} GB of memory on "
            f"each of {layout.devices} device(s), which have {limit / 1e9:,.1f} GB: "
            "take a random subsample, or pass a larger mesh."
        )


def _off_single_device(array: AnyArray) -> AnyArray:
    concrete = isinstance(array, jax.Array) and not is_traced(array)
    return np.asarray(array) if concrete and len(array.sharding.device_set) == 1 else array  # type: ignore[union-attr]


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    spare = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -spare.ctypes.data % _ALIGNMENT
    return spare[start : start + size].view(dtype).reshape(shape)


def _pad_rows(array: jax.Array, rows: int) -> jax.Array:
    if len(array) == rows:
        return array
    return jnp.pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _cut_on_device(tiling: Tiling, dtype: np.dtype, array: Any, keep: Any) -> jax.Array:
    even = tiling.share * tiling.layout.devices
    local = jax.tree.map(lambda each: _pad_rows(each, even), (array.astype(dtype), keep))
    return _cut_shard(tiling.layout, None, local, tiles=tiling.tiles, tile=tiling.tile)[1]


@on_shards
def _cut_shard(layout: Layout, _: None, local: Any, *, tiles: int, tile: int) -> tuple[None, Any]:
    array, keep = local
    if keep is not None:
        array = jnp.where(jnp.expand_dims(keep, range(1, array.ndim)), array, array.dtype.type(0))
    return None, _pad_rows(array, tiles * tile).reshape(tiles, tile, *array.shape[1:])


@functools.partial(jax.jit, static_argnums=0)
def _join_on_device(tiling: Tiling, tiled: jax.Array) -> jax.Array:
    joined = _join_shard(tiling.layout, None, tiled, share=tiling.share)[1]
    if len(joined) == tiling.rows:
        return joined
    if AxisType.Explicit in tiling.layout.mesh.axis_types:  # JAX cannot shard this length.
        joined = jax.sharding.reshard(joined, NamedSharding(tiling.layout.mesh, PartitionSpec()))
    return joined[: tiling.rows]


@on_shards
def _join_shard(layout: Layout, _: None, tiled: Any, *, share: int) -> tuple[None, Any]:
    return None, flat(tiled)[:share]


@on_shards
def _take_shard(layout: Layout, places: Any, tiled: Any) -> tuple[Any, None]:
    device, row = places
    here = device == (lax.axis_index(layout.axes) if layout.axes else 0)
    rows = jnp.where(jnp.expand_dims(here, range(1, tiled.ndim - 1)), flat(tiled)[row], 0)
    return total(rows, layout.axes), None


def flat(tiled: Any) -> Any:
    """One device's tiles as plain rows."""
    return jax.tree.map(lambda each: each.reshape(-1, *each.shape[2:]), tiled)
