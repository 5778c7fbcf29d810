import jax
import numpy as np
import pytest
from scipy.special import digamma, gammaln

from jaxbound.entropy import gaussian, kde, knn
from tests.entropy import brute_force as brute


@pytest.mark.parametrize("kind", [kind for kind in brute.KINDS if kind != "duplicates"])
@pytest.mark.parametrize("dim", [1, 3, 10])
def test_knn_matches_its_formula(kind, dim):
    x, _ = brute.hard_data(kind, 600, dim, np.float64)
    radii = brute.neighbour_distances(x, 3)[:, -1]
    log_ball = dim / 2 * np.log(np.pi) - gammaln(dim / 2 + 1)
    expected = digamma(600) - digamma(3) + log_ball + dim * np.log(radii).mean()
    assert knn(x).value == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int16, jax.numpy.bfloat16])
def test_few_columns_compile_nothing_and_agree_with_all_pairs(k, dtype, compilations):
    x = (np.random.default_rng(0).normal(size=(100, 6)) * 100).astype(dtype)
    x[:, 2], x[1] = 7, x[0] + (k == 1) * (np.arange(6) < 2)  # One copy is fine unless k is 1.
    by_tree = knn(x, k=k)
    assert not compilations
    by_pairs = jax.jit(lambda x: knn(x, k=k))(x.astype(np.float32))
    for field in ("value", "stderr", "dim", "mask", "intrinsic_dim"):
        np.testing.assert_allclose(getattr(by_tree, field), getattr(by_pairs, field), rtol=1e-4)


def test_intrinsic_dimension_of_a_torus():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, (2000, 2))
    x = np.hstack([np.cos(angles), np.sin(angles), np.zeros((2000, 6))])
    estimate = knn(x)
    assert estimate.intrinsic_dim == pytest.approx(2, abs=0.1)
    assert estimate.dim == 4


def test_gaussian_is_unbiased_and_knows_its_error():
    draws = np.random.default_rng(0).normal(size=(400, 40, 20)) * np.arange(1, 21) + 1e9
    estimates = [gaussian(x) for x in draws]
    errors = np.array([e.value for e in estimates]) - 10 * np.log(2 * np.pi * np.e) - gammaln(21)
    assert abs(errors.mean()) < 3 * errors.std() / 20
    assert np.mean([e.stderr for e in estimates]) == pytest.approx(errors.std(), rel=0.15)


@pytest.mark.parametrize("estimator", [gaussian, knn])
def test_batches_and_masks_under_jit(estimator):
    batch = np.random.default_rng(0).normal(size=(3, 100, 6)).astype(np.float32)
    batch[:, :, 2], batch[:, 80:], batch[2, 0, 0] = 1, np.nan, np.inf
    found = jax.jit(jax.vmap(lambda x: estimator(x, where=np.arange(100) < 80)))(batch)
    expected = [estimator(np.delete(x[:80], 2, 1)) for x in batch[:2]]
    np.testing.assert_allclose(found.value[:2], [e.value for e in expected], rtol=1e-5)
    np.testing.assert_allclose(found.stderr[:2], [e.stderr for e in expected], rtol=1e-4)
    assert np.isnan(found.value[2])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gaussian_refuses_collinear_columns(dtype):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 5)).astype(dtype) @ rng.normal(size=(5, 6)).astype(dtype) + 100
    with pytest.raises(ValueError, match="collinear"):
        gaussian(x)
    assert np.isnan(jax.jit(gaussian)(x).value)


@pytest.mark.parametrize(("estimator", "unit"), [(knn, 1e-34), (gaussian, 5e37)])
def test_the_ends_of_float32(estimator, unit):
    x = np.random.default_rng(0).normal(size=(80, 5)).astype(np.float32)
    expected = estimator(x).value + 5 * np.log(unit)
    assert estimator(x * np.float32(unit)).value == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.parametrize("dim", [1, 10])
@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ([0, 0, 0, 0, 1, 2], "repeated"),
        ([0, 1, 2], "at least 4 rows"),
        ([0, 1, 2, np.nan], "NaN"),
        ([5, 5, 5, 5], "No column"),
    ],
)
def test_knn_names_what_is_wrong(column, cause, dim):
    with pytest.raises(ValueError, match=cause):
        knn(np.outer(column, np.ones(dim)))


@pytest.mark.parametrize("estimator", [gaussian, lambda x: kde(x, covariance="full")])
@pytest.mark.parametrize("place", [np.asarray, lambda x: jax.device_put(x, jax.devices()[0])])
def test_wide_data_is_refused_without_forming_its_covariance(estimator, place):
    with pytest.raises(ValueError, match="no more rows than columns"):
        estimator(place(np.random.default_rng(0).random((5, 1_000_000))))
