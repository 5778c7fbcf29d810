import jax
import numpy as np
import pytest
from scipy.special import digamma, gammaln

from jaxbound.entropy import gaussian, knn
from tests.entropy import brute_force as brute


@pytest.mark.parametrize("kind", [kind for kind in brute.KINDS if kind != "duplicates"])
def test_knn_matches_its_formula(kind):
    x, _ = brute.hard_data(kind, 600, 10, np.float64)
    radii = brute.neighbour_distances(x, 3)[:, -1]
    expected = (
        digamma(600) - digamma(3) + 5 * np.log(np.pi) - gammaln(6) + 10 * np.log(radii).mean()
    )
    assert knn(x).value == pytest.approx(expected, rel=1e-5)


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


def test_knn_refuses_repeated_rows_and_too_few():
    with pytest.raises(ValueError, match="repeated"):
        knn([0, 0, 0, 0, 1, 2])
    with pytest.raises(ValueError, match="at least 4 rows"):
        knn([0, 1, 2])
