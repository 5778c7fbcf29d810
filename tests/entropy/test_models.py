"""Every model must be a density: a figure from one that is not would bound nothing."""

import numpy as np
import pytest
from scipy import stats

from jaxbound.entropy._models import elliptical, marginal
from jaxbound.entropy._models.trial import SIMPLE, Trial

LAWS = {
    "uniform": stats.uniform(),
    "normal": stats.norm(1e6, 1e-3),
    "Cauchy": stats.cauchy(),
    "arcsine": stats.arcsine(),
    "gamma": stats.gamma(0.2),
    "log-normal": stats.lognorm(5),
}


@pytest.mark.parametrize("name", LAWS)
def test_marginal_is_close_to_the_true_density(name):
    x = LAWS[name].rvs((24_000, 1), random_state=0)
    log_density = marginal.gaussianize(x, 4000)[1]
    assert 0 < np.mean((LAWS[name].logpdf(x) - log_density)[4000:]) < 0.05


@pytest.mark.parametrize("count", [16, 2000])
def test_marginal_density_is_the_slope_of_its_distribution_function(count):
    rng = np.random.default_rng(0)
    rows = rng.exponential(size=count) + 5 * (rng.random(count) < 0.3)
    grid = np.sinh(np.linspace(-9, 9, 400_000))
    normal, log_density = marginal.gaussianize(np.append(rows, grid)[:, None], count)
    mass = np.cumsum(np.exp(log_density[count:, 0]) * np.gradient(grid))
    np.testing.assert_allclose(mass, stats.norm.cdf(normal[count:, 0]), atol=2e-3)
    assert mass[-1] == pytest.approx(1, abs=2e-3)


@pytest.fixture(scope="module")
def trial_on_a_grid():
    rng = np.random.default_rng(0)
    z = rng.uniform(-1, 1, (1500, 2))
    rows = np.column_stack([z[:, 0] + 4 * (rng.random(1500) < 0.4), z[:, 0] ** 2 + z[:, 1] / 4])
    rows = rows @ [[0.6, 0.8], [-0.8, 0.6]]
    axis = np.linspace(-5, 8, 400)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    return Trial(rng, np.vstack([rows, grid]), np.arange(1500) % 8), (axis[1] - axis[0]) ** 2


@pytest.mark.parametrize("name", [*SIMPLE, "knife", "clusters", "autoregressive"])
def test_density_integrates_to_one(trial_on_a_grid, name):
    trial, cell = trial_on_a_grid
    assert np.exp(getattr(trial, name)[1500:]).sum() * cell == pytest.approx(1, abs=0.02)


def test_held_out_rows_do_not_reach_the_fit():
    rng = np.random.default_rng(0)
    rows, part = rng.exponential(size=(500, 3)), np.arange(400) % 8
    changed = np.vstack([rows[:401], 10 * rows[401:]])
    first, second = (Trial(np.random.default_rng(1), x, part) for x in (rows, changed))
    for name in (*SIMPLE, "knife"):
        np.testing.assert_allclose(getattr(first, name)[:401], getattr(second, name)[:401])


def test_shrinkage_beats_the_sample_covariance():
    x = np.random.default_rng(0).normal(size=(4000, 100))
    truth = stats.norm.logpdf(x[150:]).sum(1).mean()
    plain = stats.multivariate_normal(x[:150].mean(0), np.cov(x[:150].T)).logpdf(x[150:]).mean()
    shrunk = elliptical.gaussian(x, np.arange(150) % 8)[150:].mean()
    assert 0 < truth - shrunk < 2 < 30 < truth - plain
