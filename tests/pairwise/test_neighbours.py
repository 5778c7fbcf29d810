import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from jaxbound.pairwise import selection
from jaxbound.pairwise.layout import Layout, tiling_for
from jaxbound.pairwise.neighbours import Neighbours
from jaxbound.pairwise.tree import tree_distances
from tests.entropy import brute_force as brute


def neighbours_of(x):
    return Neighbours(x, tiling_for(Layout(), *x.shape))


@pytest.mark.parametrize("kind", brute.KINDS)
@pytest.mark.parametrize(
    ("dim", "dtype", "k"), [(2, np.float64, 3), (60, np.float32, 40), (60, np.float64, 300)]
)
def test_distances_are_close_and_never_too_high(kind, dim, dtype, k):
    x, _ = brute.hard_data(kind, 1100, dim, dtype)
    lengths, exponent = neighbours_of(x).search(k)
    found, exact = np.ldexp(np.float64(lengths), int(exponent)), brute.neighbour_distances(x, k)
    assert (found <= exact).all()
    assert (found >= exact * (1 - 3e-3)).all()


@pytest.mark.parametrize("kind", brute.KINDS)
def test_the_tree_is_close_and_never_too_high(kind, monkeypatch):
    monkeypatch.setattr("jaxbound.pairwise.tree._QUERIES_AT_ONCE", 400)
    x, _ = brute.hard_data(kind, 1100, 3, np.float64)
    lengths, exponent, _ = tree_distances(x, 40)
    found = np.sort(np.ldexp(lengths, exponent), 0)  # Its rows come in another order.
    exact = np.sort(brute.neighbour_distances(x, 40), 0)
    assert (found <= exact).all()
    np.testing.assert_allclose(found, exact, rtol=1e-6)


@pytest.mark.parametrize("fill", [1e23, 9.97e36])
def test_the_tree_keeps_its_precision_beside_a_fill_value(fill):
    x = np.random.default_rng(0).normal(size=(200, 3))
    x[3, 0] = fill
    lengths, exponent, _ = tree_distances(x, 3)
    exact = np.sort(brute.neighbour_distances(x, 3), 0)
    np.testing.assert_allclose(np.sort(np.ldexp(lengths, exponent), 0), exact, rtol=1e-9)


def test_sorted_rows_and_every_neighbour():
    x = np.arange(700, dtype=np.float32)[:, None] ** 1.5
    lengths, exponent = neighbours_of(x).search(699)
    expected = brute.neighbour_distances(x, 699)
    np.testing.assert_allclose(np.ldexp(lengths, int(exponent)), expected, rtol=1e-5)


def test_lifts_add_to_squared_distances():
    x, _ = brute.hard_data("plain", 1100, 60, np.float32)
    neighbours = neighbours_of(x)
    lengths, exponent = neighbours.search(40)
    lift = lengths[:, 0] ** 2
    found = np.float64(neighbours.search(40, lift)[0]) ** 2
    exact = cdist(x, x, "sqeuclidean") / 4.0**exponent + lift[:, None] + lift[None]
    exact = np.sort(exact + np.diag(np.full(1100, np.inf)), 1)[:, :40]
    assert (found <= exact).all()
    np.testing.assert_allclose(found, exact, rtol=1e-4)


@pytest.mark.parametrize("worst", [0.01, np.inf])
def test_both_selections_agree_with_sorting(worst):
    rng = np.random.default_rng(0)
    tile = rng.random((64, 96), np.float32).round(3)
    best = [np.sort(rng.random((n, 5), np.float32) * np.float32(worst), 1) for n in tile.shape]
    expected = [
        np.sort(np.hstack(both), 1)[:, :5] for both in zip(best, (tile, tile.T), strict=True)
    ]
    for kept in (
        selection.keep_smallest(jnp.asarray(tile), *best, False),
        selection._on_accelerator(jnp.asarray(tile), jnp.asarray(False), best),
    ):
        for found, right in zip(kept, expected, strict=True):
            np.testing.assert_array_equal(np.sort(found, 1), right)
            np.testing.assert_array_equal(found[:, -1], right[:, -1])
