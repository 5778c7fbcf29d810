"""Simulated devices agree with one device, and none of them gathers the data."""

import dataclasses
import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxbound.entropy import gaussian, kde, kde_logpdf, knn
from jaxbound.pairwise import layout, ring
from jaxbound.pairwise.neighbours import Neighbours
from tests.entropy import brute_force as brute

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compilation")]

X = np.random.default_rng(0).normal(size=(120, 5)).astype(np.float32)


def mesh_of(*shape, kind=AxisType.Auto):
    devices = np.reshape(jax.devices()[: np.prod(shape)], shape)
    return Mesh(devices, ("rows", "other")[: len(shape)], axis_types=(kind,) * len(shape))


def sharded(x, mesh, *spec):
    return jax.device_put(x, NamedSharding(mesh, PartitionSpec(*spec or ["rows"])))


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(layout, "_CPU_TILE", 16)


class Nothing(NamedTuple):
    def hold(self, rows):
        return None


@dataclasses.dataclass(frozen=True)
class Meetings:
    """Counts how often each tile meets each other, and how many folds each device does."""

    tiles: int

    def start(self, block):
        return jnp.zeros((len(block), self.tiles), int), jnp.zeros((len(block), 8), int)

    def merge(self, state, other):
        return jax.tree.map(jnp.add, state, other)

    def fold(self, pair, row_state, column_state):
        row, column = pair.rows.read()[0, 0], pair.columns.read()[0, 0]
        load = row_state[1].at[jax.lax.axis_index("rows")].add(1)
        return (row_state[0].at[column].add(1), load), (
            column_state[0].at[row].add(1),
            column_state[1],
        )


@pytest.mark.parametrize("devices", [1, 2, 3, 4, 8])
def test_each_pair_of_tiles_is_folded_once_with_an_even_load(devices, monkeypatch):
    monkeypatch.setattr(ring, "_CPU_CHUNK", 1000)  # Also cuts the sweep into uneven chunks.
    mesh, tiles = mesh_of(devices), 5 * devices
    numbers = sharded(np.arange(tiles).reshape(-1, 1, 1), mesh)
    met, load = ring.sweep(
        layout.Layout(mesh, ("rows",)), Meetings(tiles), Nothing(), ring.Side(numbers, 5)
    )
    np.testing.assert_array_equal(met, 1)
    load = np.sum(np.asarray(load), 0)[:devices]
    assert load.sum() == tiles * (tiles + 1) // 2
    assert load.max() - load.min() <= 5


@pytest.mark.parametrize(("devices", "rows"), [(1, 61), (2, 61), (3, 61), (8, 101), (8, 5)])
def test_host_input_of_any_length(devices, rows, small_tiles):
    x, mesh = X[:rows], mesh_of(devices)
    expected = -brute.log_density(x, x, brute.silverman(x), leave_one_out=True).mean()
    for placed in (x, jax.device_put(x, jax.devices()[0])):
        assert kde(placed, leave_one_out=True, mesh=mesh).value == pytest.approx(expected, rel=1e-6)
    lengths, exponent = Neighbours(
        x, layout.tiling_for(layout.layout_for(x, mesh), *x.shape)
    ).search(4)
    found = np.ldexp(np.asarray(lengths), int(exponent))
    np.testing.assert_allclose(found, brute.neighbour_distances(x, 4), rtol=1e-3)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_sharded_input_is_followed(kind, small_tiles):
    mesh, where = mesh_of(3, 2, kind=kind), np.arange(120) < 101
    x = sharded(np.where(where[:, None], X, np.nan), mesh)
    for estimator in (knn, gaussian):
        found = estimator(x, where=sharded(where, mesh)).value
        assert len(found.sharding.device_set) == 6
        assert found == pytest.approx(float(estimator(X[:101]).value), rel=1e-5)
    found = kde_logpdf(x, X[:7], where=where)
    np.testing.assert_allclose(
        found, brute.log_density(X[:101], X[:7], brute.silverman(X[:101])), 1e-5
    )


@pytest.mark.parametrize(
    ("shape", "kind", "covariance"),
    [((4, 2), AxisType.Auto, "full"), ((3,), AxisType.Explicit, "diag")],
)
def test_under_jit_vmap_and_grad(shape, kind, covariance, small_tiles):
    mesh, weights = mesh_of(*shape, kind=kind), np.float32(1 + X[:, 0] ** 2)

    def gradients(**placement):
        def entropy(x, weights):
            return kde(x, weights=weights, covariance=covariance, **placement).value

        return jax.jit(jax.vmap(jax.value_and_grad(entropy, (0, 1)), (0, None)))

    batch = np.stack([X, X**3])
    found = gradients(mesh=mesh, axis_name="rows")(sharded(batch, mesh, None, "rows"), weights)
    for one, other in zip(*map(jax.tree.leaves, (found, gradients()(batch, weights))), strict=True):
        np.testing.assert_allclose(one, other, atol=2e-5 * abs(other).max(), equal_nan=False)


def test_memory_falls_with_devices_and_only_the_ring_moves_rows():
    def compiled(devices):
        mesh = mesh_of(devices)
        sharding = NamedSharding(mesh, PartitionSpec("rows"))
        x = jax.ShapeDtypeStruct((2**20, 64), np.float32, sharding=sharding)
        entropy = jax.value_and_grad(lambda x: kde(x, covariance="full", mesh=mesh).value)
        return jax.jit(entropy).lower(x).compile()

    two, eight = compiled(2), compiled(8)
    memory = [each.memory_analysis().temp_size_in_bytes for each in (two, eight)]
    assert memory[1] < 0.3 * memory[0]
    assert memory[1] < 16 * (2**20 * 64 * 4) / 8
    text = eight.as_text()
    assert "collective-permute" in text
    assert not re.search("all-gather|all-to-all", text)
    summed = [line.split("all-reduce(")[0] for line in text.splitlines() if " all-reduce(" in line]
    sizes = [int(size) for line in summed for size in re.findall(r"[\[,](\d+)(?=[,\]])", line)]
    assert max(sizes) == 64


def test_a_wrong_axis_is_refused():
    with pytest.raises(ValueError, match="axis_name"):
        kde(X, mesh=mesh_of(2), axis_name="batch")
    with pytest.raises(ValueError, match="needs a mesh"):
        kde(X, axis_name="rows")
