"""Bases, `normalize`, `log_prob`, `sample` and saving, on potentials whose density is known."""

import runpy
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxbound import potential
from jaxbound.potential import sampling

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


class TwoWells(potential.Potential):
    """On a uniform base, two far-apart Gaussians of unequal width with weights 0.2 and 0.8."""

    def __call__(self, x):
        logpdf = jax.scipy.stats.norm.logpdf
        narrow, wide = logpdf(x, -0.6, 0.05).sum(1), logpdf(x, 0.4, 0.1).sum(1)
        return -jnp.logaddexp(narrow + np.log(0.2), wide + np.log(0.8))


class Slope(potential.Potential):
    """V(x) = −width·x, which moves a standard Gaussian to mean `width`."""

    def __call__(self, x):
        return -self.width * x[:, 0]


@pytest.fixture(scope="module")
def wells():
    return potential.normalize(KEY, TwoWells(), {}, potential.uniform_base(-1, 1, dim=2))


@pytest.fixture(scope="module")
def narrow_wells():
    return potential.normalize(KEY, TwoWells(), {}, potential.uniform_base(-1, 1, dim=4))


def laplace_base():
    return potential.custom_base(
        lambda key, count: jax.random.laplace(key, (count, 1)),
        lambda x: jax.scipy.stats.laplace.logpdf(x).sum(1),
    )


def test_a_gaussian_base_matches_scipy():
    mean, covariance = [1.0, -2.0], [[2.0, 1.2], [1.2, 1.0]]
    base = potential.gaussian_base(mean, covariance)
    x = np.asarray(jax.jit(lambda: base.sample(KEY, 20_000))())
    np.testing.assert_allclose(np.cov(x.T), covariance, atol=0.05)
    expected = stats.multivariate_normal(mean, covariance).logpdf(x)
    np.testing.assert_allclose(jax.jit(base.log_prob)(x), expected, rtol=1e-4)


def test_a_tilted_gaussian_is_a_moved_one():
    moved = potential.normalize(KEY, Slope(1), {}, potential.gaussian_base())
    assert abs(moved.log_z - 0.5) < 4 * moved.log_z_error < 0.01
    assert moved.efficiency == pytest.approx(np.exp(-1), rel=0.05)
    x = np.linspace(-3, 4, 9)
    np.testing.assert_allclose(potential.log_prob(moved, x), stats.norm(1).logpdf(x), atol=0.01)
    slopes = jax.jit(jax.vmap(jax.grad(potential.log_prob, 1), (None, 0)))(moved, x)
    np.testing.assert_allclose(slopes, 1 - x, atol=1e-4)
    assert stats.kstest(potential.sample(KEY, moved, 5000)[:, 0], stats.norm(1).cdf).pvalue > 0.01


def test_a_potential_too_steep_to_normalize_is_refused():
    with pytest.raises(ValueError, match="too far from its base"):
        potential.normalize(KEY, Slope(10), {}, potential.gaussian_base())


def check_wells(x):
    narrow = x[:, 0] < -0.25
    assert narrow.mean() == pytest.approx(0.2, abs=0.035)
    assert x[narrow].std(0) == pytest.approx(0.05, rel=0.15)
    assert x[~narrow].std(0) == pytest.approx(0.1, rel=0.08)
    assert len(np.unique(x, axis=0)) == len(x)


def test_rejection_gives_modes_their_weights(wells):
    check_wells(potential.sample(KEY, wells, 5000))
    check_wells(np.asarray(jax.jit(potential.sample, static_argnums=2)(KEY, wells, 2000)))
    assert potential.sample(KEY, wells, 0).shape == (0, 2)


def test_mcmc_gives_modes_their_weights(narrow_wells):
    check_wells(potential.sample(KEY, narrow_wells, 2000))


def test_only_mcmc_needs_blackjax(wells, narrow_wells, monkeypatch):
    monkeypatch.setitem(sys.modules, "blackjax", None)
    runpy.run_path(sampling.__file__)
    assert potential.sample(KEY, wells, 10).shape == (10, 2)
    with pytest.raises(ImportError, match=r'pip install "\.\[mcmc\]"'):
        potential.sample(KEY, narrow_wells, 10)


def test_shapes_of_queries(wells):
    assert potential.log_prob(wells, [0.4, 0.4]).shape == ()
    assert potential.log_prob(wells, np.zeros((0, 2))).shape == (0,)
    edge, outside = potential.log_prob(wells, [[1.0, -1.0], [1.01, 0.0]])
    assert np.isfinite(edge) and outside == -np.inf
    assert np.isnan(jax.jit(potential.log_prob)(wells, np.array([np.nan, 0.0])))
    with pytest.raises(ValueError, match="2 columns"):
        potential.log_prob(wells, np.zeros((4, 3)))
    with pytest.raises(ValueError, match="NaN"):
        potential.log_prob(wells, [np.nan, 0.0])


def test_saving_asks_for_the_code_that_it_cannot_hold(tmp_path):
    path, x = tmp_path / "density", np.linspace(-2, 2, 5)
    density = potential.normalize(KEY, TwoWells(), {}, laplace_base())
    density.save(path)
    with pytest.raises(FileExistsError):
        density.save(path)
    with pytest.raises(ValueError, match="base="):
        potential.Density.load(path)
    with pytest.raises(ValueError, match="model="):
        potential.Density.load(path, base=laplace_base())
    loaded = potential.Density.load(path, base=laplace_base(), model=TwoWells())
    np.testing.assert_array_equal(potential.log_prob(loaded, x), potential.log_prob(density, x))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: potential.uniform_base(1, 0), "below high"),
        (lambda: potential.uniform_base(0, np.inf), "finite"),
        (lambda: potential.uniform_base([0, 0], [1, 1, 1]), "one for each"),
        (lambda: potential.gaussian_base([0, 0], [[1, 2], [2, 1]]), "positive definite"),
        (lambda: potential.gaussian_base(0, -1), "positive definite"),
        (lambda: potential.custom_base(lambda k, n: jnp.zeros(n), jnp.sum), "shape"),
        (lambda: potential.custom_base(lambda k, n: jnp.zeros((n, 2)), jnp.abs), "one value a row"),
        (lambda: potential.custom_base(lambda k, n: jnp.zeros((n, 1)), stats.norm.logpdf), "jit"),
    ],
)
def test_bad_bases_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
