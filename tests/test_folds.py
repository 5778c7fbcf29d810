import jax
import numpy as np
import pytest
from scipy import signal, spatial

from jaxbound._folds import generator, hold_out, make_folds, row_labels


def series(rng, count, dim, correlation):
    noise = rng.normal(size=(count + 1000, dim)) * np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise, axis=0)[1000:]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_independent_rows_are_all_held_out_once_in_even_folds(rng):
    folds = make_folds(rng, rng.normal(size=(1003, 3)), 5)
    held = [folds.split(index)[1] for index in range(5)]
    assert sorted(np.concatenate(held)) == list(range(1003))
    assert {len(rows) for rows in held} == {200, 201}


@pytest.mark.parametrize("shape", [(40, 1), (100, 2), (400, 50), (2000, 5)])
def test_independent_rows_are_not_taken_for_a_series(rng, shape):
    assert sum(make_folds(rng, rng.exponential(size=shape), 5).memory for _ in range(50)) == 0


def test_copies_and_groups_share_a_fold(rng):
    x, groups = rng.normal(size=(600, 3)), rng.integers(60, size=600).astype(str)
    x[-10:] = x[:10]
    fold = make_folds(rng, x, 5, groups=groups).fold
    assert (fold[-10:] == fold[:10]).all()
    assert all(len(set(fold[groups == name])) == 1 for name in groups)
    assert set(fold) == set(range(5))


def test_signed_zeros_are_copies():
    assert row_labels(np.array([[2.0], [0.0], [-0.0], [2.0]])).tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(("count", "correlation"), [(10_000, 0.99), (2000, 0.8), (400, 0.8)])
def test_neighbours_in_time_do_not_leak(rng, count, correlation):
    x, fresh = series(rng, count, 32, correlation), series(rng, count, 32, correlation)
    fitted, held = hold_out(rng, x, 0.2)
    tree = spatial.KDTree(x[fitted])
    nearest, nearest_fresh = (tree.query(rows[::5])[0].mean() for rows in (x[held], fresh))
    assert nearest > 0.9 * nearest_fresh


def test_one_slow_column_among_many_is_noticed(rng):
    x = np.column_stack([series(rng, 4000, 1, 0.95), rng.normal(size=(4000, 60))])
    assert make_folds(rng, x, 5).memory > 0


@pytest.mark.parametrize(("classes", "spread"), [(2, 1), (10, 0.3), (10, 30), (200, 30)])
def test_every_fold_gets_its_share_of_sorted_classes(rng, classes, spread):
    label = np.arange(5000) * classes // 5000
    x = spread * rng.normal(size=(classes, 8))[label] + rng.normal(size=(5000, 8))
    _, held = hold_out(rng, x, 0.2)
    np.testing.assert_allclose(np.bincount(label[held]), 1000 / classes, atol=1)


def test_rows_sorted_by_a_column_are_no_series(rng):
    x = rng.normal(size=(5000, 3))
    assert make_folds(rng, x[np.argsort(x[:, 0])], 5).memory == 0


def test_keys_determine_the_generator():
    keys = (None, jax.random.key(0), jax.random.PRNGKey(0), jax.random.key(1))
    assert len({generator(key).random() for key in keys}) == 2


def test_bad_input_is_named(rng):
    x = rng.normal(size=(20, 2))
    with pytest.raises(ValueError, match="one label for each"):
        make_folds(rng, x, 5, groups=[1, 2])
    with pytest.raises(ValueError, match="at least 5 groups"):
        make_folds(rng, x, 5, groups=np.arange(20) % 2)
    with pytest.raises(ValueError, match="one group holds 80"):
        make_folds(rng, x, 5, groups=np.minimum(np.arange(20), 4))
    with pytest.raises(ValueError, match=r"jax\.random\.key"):
        generator(3)
