import numpy as np
import pytest
from scipy import optimize, spatial, stats

from jaxbound import potential

GRID = np.linspace(-15, 15, 4001)


def test_gaussians_match_their_closed_forms():
    p, shifted, wider = (stats.norm(*each).logpdf(GRID) for each in ((0, 1), (1, 1), (1, 2)))
    kl = potential.kl_divergence(p + 3, np.stack([shifted, wider]))
    np.testing.assert_allclose(kl, [0.5, np.log(2) + 2 / 8 - 0.5], rtol=1e-4)
    assert potential.total_variation(p, shifted) == pytest.approx(2 * stats.norm.cdf(0.5) - 1, 1e-4)
    assert potential.wasserstein(GRID, GRID, log_p=p, log_q=wider) == pytest.approx(2**0.5, 1e-4)


def test_kl_with_missing_support():
    assert potential.kl_divergence([0, -np.inf], [0, 0]) == pytest.approx(np.log(2))
    assert potential.kl_divergence([0, 0], [0, -np.inf]) == np.inf
    assert potential.kl_divergence([0, -500], [0, -np.inf]) == np.inf


@pytest.mark.parametrize("dim", [1, 2, 5])
def test_weighted_transport_matches_assignment_of_copies(dim):
    rng = np.random.default_rng(dim)
    x, y = rng.normal(size=(30, dim)), rng.normal(1, 2, (45, dim))
    p, q = (rng.multinomial(120, np.ones(n) / n) for n in (30, 45))
    copies = np.repeat(x, p, 0), np.repeat(y, q, 0)
    cost = spatial.distance.cdist(*copies, "sqeuclidean")
    expected = np.sqrt(cost[optimize.linear_sum_assignment(cost)].mean())
    with np.errstate(divide="ignore"):
        found = potential.wasserstein(x, y, log_p=np.log(p), log_q=np.log(q))
    assert found == pytest.approx(expected, rel=1e-6)
    assert potential.wasserstein(*copies) == pytest.approx(expected)


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_transport_in_any_unit(unit):
    x = np.random.default_rng(0).normal(size=(40, 2))
    found = potential.wasserstein(unit * x, unit * (x[::-1] + np.array([3, 4])))
    assert found / unit == pytest.approx(5)


@pytest.mark.parametrize("far", [1e3, 1e7, 1e30])
@pytest.mark.parametrize("dim", [1, 2])
def test_transport_beside_far_points(far, dim):
    x, y = np.random.default_rng(0).normal(size=(2, 90, dim))
    x[0] = y[0] = far
    cost = spatial.distance.cdist(x[1:], y[1:], "sqeuclidean")
    total = cost[optimize.linear_sum_assignment(cost)].sum()
    assert potential.wasserstein(x, y) == pytest.approx(np.sqrt(total / 90))
    assert potential.wasserstein(x, np.tile(y, (3, 1))) == pytest.approx(np.sqrt(total / 90))
    weightless = potential.wasserstein(x, y[1:], log_p=np.r_[-np.inf, np.zeros(89)])
    assert weightless == pytest.approx(np.sqrt(total / 89))


def test_transport_between_densities_on_a_grid():
    grid = np.mgrid[-5:5:21j, -5:5:21j].reshape(2, -1).T
    log_p, log_q = (-((grid - mean) ** 2).sum(1) for mean in ([-1, 0], [1, 1]))
    found = potential.wasserstein(grid, grid, log_p=log_p, log_q=log_q)
    assert found == pytest.approx(5**0.5, rel=1e-4)


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="NaN"):
        potential.kl_divergence([0, np.nan], [0, 0])
    with pytest.raises(ValueError, match="same points"):
        potential.total_variation([0, 0], [0])
    with pytest.raises(ValueError, match="fewer points"):
        potential.wasserstein(np.zeros((5000, 2)), np.zeros((5000, 2)))
