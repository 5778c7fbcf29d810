"""Gradients from recomputed tiles, against autodiff through the dense formulas in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import logsumexp

import jaxbound as jb
from jaxbound.entropy import gaussian, kde, kde_logpdf, knn

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compilation")]


def dense_log_density(x, queries, weights, bandwidth, leave_one_out=False):
    gaps = (queries[:, None] - x[None]) / bandwidth[None, None]
    others = 1 - leave_one_out * jnp.eye(len(queries), len(x))
    kernels = jnp.exp(-(gaps**2).sum(-1) / 2) * others
    return jnp.log(
        kernels @ weights / (others @ weights) / (2 * jnp.pi * bandwidth**2).prod() ** 0.5
    )


def assert_same_gradients(ours, dense, *operands, tolerance=2e-4):
    every = tuple(range(len(operands)))
    found = jax.jit(jax.grad(ours, every))(*operands)
    with jax.enable_x64(True):
        expected = jax.jit(jax.grad(dense, every))(*(np.float64(each) for each in operands))
    for one, other in zip(found, map(np.asarray, expected), strict=True):
        np.testing.assert_allclose(one, other, atol=tolerance * abs(other).max(), equal_nan=False)


def sample(rows, dim, spread=0.0):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, dim)) + spread * (np.arange(rows) % 3)[:, None]
    x[1] = x[0]
    weights = rng.exponential(size=rows)
    weights[5] = 0
    return np.float32(x), np.float32(weights), np.float32(rng.uniform(0.7, 1.2, dim))


@pytest.mark.parametrize(
    ("dim", "spread", "leave_one_out"), [(2, 1e4, False), (5, 0, False), (5, 1e4, True)]
)
def test_entropy(dim, spread, leave_one_out):
    def ours(x, weights, bandwidth):
        return kde(x, weights=weights, bandwidth=bandwidth, leave_one_out=leave_one_out).value

    def dense(x, weights, bandwidth):
        return -weights @ dense_log_density(x, x, weights, bandwidth, leave_one_out) / weights.sum()

    assert_same_gradients(ours, dense, *sample(600, dim, spread))


def test_log_density():
    x, weights, bandwidth = sample(600, 5, 50)
    queries, mix = sample(40, 5, 50)[:2]

    def ours(x, queries, weights, bandwidth):
        return mix @ kde_logpdf(x, queries, weights=weights, bandwidth=bandwidth)

    assert_same_gradients(
        ours, lambda *a: mix @ dense_log_density(*a), x, queries, weights, bandwidth
    )


@pytest.mark.parametrize("covariance", ["diag", "full"])
def test_through_the_rule_and_the_masks(covariance):
    x = sample(100, 5)[0]
    x[:, 2], x[90:] = 7, np.nan

    def dense(x):
        kept = x[:90, np.array([0, 1, 3, 4])]
        shape = jnp.cov(kept.T) * (1 if covariance == "full" else np.eye(4)) * 90 ** (-2 / 8)
        gaps = kept[:, None] - kept[None]
        exponents = -((gaps @ jnp.linalg.inv(shape)) * gaps).sum(-1) / 2
        return jnp.linalg.slogdet(shape)[1] / 2 - logsumexp(exponents, 1).mean()

    options = {"bandwidth": "scott", "covariance": covariance, "where": np.arange(100) < 90}
    assert_same_gradients(lambda x: kde(x, **options).value, dense, x)


def test_neighbour_entropy():
    x = sample(600, 5, 100)[0][1:]

    def dense(x):
        squared = ((x[:, None] - x[None]) ** 2).sum(-1)
        return 5 / 2 * jnp.log(-jax.lax.top_k(-squared, 4)[0][:, 3]).mean()

    assert_same_gradients(lambda x: knn(x).value, dense, x)


def test_gaussian_entropy():
    x = sample(100, 5, 2)[0]
    assert_same_gradients(
        lambda x: gaussian(x).value, lambda x: jnp.linalg.slogdet(jnp.cov(x.T))[1] / 2, x
    )


def test_from_data_through_entropy_to_the_bound():
    x = sample(100, 5)[0]

    def bound(scale):
        return jb.bounds.tube_bound(5, 2, 3.0 * scale, kde(scale * x).value).log_value

    # Scaling the data and K together scales the error by the square.
    assert jax.grad(bound)(1.0) == pytest.approx(2, rel=1e-4)
