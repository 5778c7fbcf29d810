import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxbound import datasets

DIM, COUNT = 4, 20_000
INDEX = np.arange(DIM)


def chain(correlation):
    return stats.multivariate_normal(cov=correlation ** np.abs(INDEX[:, None] - INDEX))


def log_triangles(x):
    left, right = stats.triang(0.5, 0, 0.9075), stats.triang(0.5, 1, 0.7981)
    return np.log(0.6251 * left.pdf(x) + 0.3749 * right.pdf(x)).sum(1)


def log_ball(x):
    radius = np.linalg.norm(x, axis=1)
    assert stats.kstest(radius**DIM, "uniform").pvalue > 1e-3
    return np.full(len(x), -np.log(np.pi**2 / 2))


def log_warped(x):
    z = np.stack([np.log(x[:, 0]), np.arcsinh(x[:, 1]), special.ndtri(x[:, 2]), x[:, 3]], 1)
    return chain(0.7).logpdf(z) - z[:, 0] - np.log(np.cosh(z[:, 1])) - stats.norm.logpdf(z[:, 2])


def log_bananas(x):
    return (stats.norm.logpdf(x[:, ::2]) + stats.norm.logpdf(x[:, 1::2], x[:, ::2] ** 2, 0.3)).sum(
        1
    )


def log_low_rank(x):
    variances = np.linalg.eigvalsh(np.cov(x.T))
    np.testing.assert_allclose(variances, [1e-4, 1e-4, 1, 1], rtol=0.05)
    return stats.multivariate_normal(cov=np.cov(x.T)).logpdf(x)


def log_mixture(x):
    first = np.linalg.norm(x - x[0], axis=1) < np.linalg.norm(x - x.mean(0) * 2 + x[0], axis=1)
    parts = [stats.multivariate_normal(x[rows].mean(0)).logpdf(x) for rows in (first, ~first)]
    return np.logaddexp(*parts) - np.log(2)


@pytest.mark.parametrize(
    ("distribution", "log_density"),
    [
        (datasets.uniform_cube(DIM), lambda x: stats.uniform.logpdf(x).sum(1)),
        (datasets.truncated_normal(DIM), lambda x: stats.truncnorm(0, 1).logpdf(x).sum(1)),
        (datasets.uniform_ball(DIM), log_ball),
        (datasets.triangles(DIM), log_triangles),
        (datasets.student_t(DIM), stats.multivariate_t(np.zeros(DIM), df=3).logpdf),
        (datasets.correlated_gaussian(DIM), chain(0.9).logpdf),
        (datasets.low_rank_gaussian(DIM, 2), log_low_rank),
        (datasets.warped_gaussian(DIM), log_warped),
        (datasets.gaussian_mixture(DIM, 2), log_mixture),
        (datasets.bananas(DIM), log_bananas),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_entropy_is_the_mean_surprise_under_an_independent_density(distribution, log_density):
    x = np.asarray(distribution.sample(jax.random.key(0), COUNT), np.float64)
    surprise = -log_density(x)
    assert abs(surprise.mean() - distribution.entropy) < 4 * stats.sem(surprise) + 1e-9


def test_rotation_keeps_lengths_and_mixes_columns():
    cube, key = datasets.uniform_cube(DIM), jax.random.key(0)
    plain, turned = (np.asarray(d.sample(key, COUNT)) for d in (cube, datasets.rotated(cube)))
    np.testing.assert_allclose((turned**2).sum(1), (plain**2).sum(1), rtol=1e-5)
    assert turned.min() < 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: datasets.uniform_cube(0), "dim"),
        (lambda: datasets.uniform_cube(2).sample(jax.random.key(0), 1.5), "count"),
        (lambda: datasets.low_rank_gaussian(3, 5), "rank"),
        (lambda: datasets.student_t(3, 0), "degrees"),
        (lambda: datasets.correlated_gaussian(3, 1), "correlation"),
        (lambda: datasets.bananas(2, 0), "noise"),
    ],
)
def test_bad_parameters_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    "make",
    [
        lambda value: datasets.student_t(3, 10 * value),
        lambda value: datasets.warped_gaussian(3, value),
        lambda value: datasets.gaussian_mixture(3, seed=int(10 * value)),
        lambda value: datasets.rotated(datasets.bananas(3, value)),
    ],
)
def test_new_parameters_change_the_rows_and_compile_nothing(make, compilations):
    key = jax.random.key(0)
    first = make(0.3).sample(key, 5)
    compilations.clear()
    second = make(0.6).sample(key, 5)
    assert compilations == []
    assert not np.allclose(first, second)
