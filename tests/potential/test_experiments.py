"""Small seeded runs of the experiments in benchmarks/."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import potential_experiments as experiments
from benchmarks.potential_experiments import SIZES, slope

pytestmark = pytest.mark.slow


def test_the_empirical_rate_worsens_with_dimension_and_the_stopped_flows_does_not():
    found = experiments.exponents((1, 4), draws=1, step_size=32.0, horizon=16_000)
    low, high = (found[dim]["kl_slopes"][0] for dim in (1, 4))
    assert high == pytest.approx(experiments.PUBLISHED_KL[3], abs=0.2)
    assert found[4]["time_slopes"][0] == pytest.approx(experiments.PUBLISHED_TIME[3], abs=0.15)
    assert high < low + 0.1 and low < -0.4
    distances = experiments.empirical_distance((1, 4), repeats=20)
    low, high = (slope(SIZES, stats.gmean(distances[dim])) for dim in (1, 4))
    assert low < -0.4 and high > -0.3


def test_the_bounds_hold_and_the_deviation_grows_as_t_over_root_n():
    found = experiments.bounds(dim=1, step_size=1.0, horizon=500)
    time = found["time"]
    assert (found["kl"] < found["kl_bound"][:, None]).all()
    assert (found["deviation"] < found["deviation_bound"][:, None]).all()
    assert (found["population_kl"] < experiments.TARGET_NORM**2 / (2 * time)).all()
    deviation = np.sqrt(np.mean(found["deviation"] ** 2, 1))[:, :8]
    assert slope(time[:8], deviation) == pytest.approx(1, abs=0.1)
    assert slope(SIZES, deviation.T) == pytest.approx(-0.5, abs=0.15)


def test_the_density_memorizes_and_regression_does_not():
    found = experiments.memorization(steps=5000, learning_rate=1.0, points=256)
    best = found["kl"].argmin()
    assert 5 * found["kl"][best] < min(found["kl"][0], found["kl"][-1])
    assert (np.diff(found["norm"][best + 8 :]) > 0).all() and found["norm"][-1] > 500
    assert found["w2"][-1] < found["w2"][best] / 2
    assert found["regression_norm"].max() < 1.2 * experiments.TARGET_NORM


def test_the_regression_error_falls_at_least_as_root_n():
    found = experiments.regression(repeats=10, step_size=8.0, horizon=8000)
    assert slope(SIZES, found["error"].mean(1)) < -0.5
    assert found["norm"].max() <= experiments.TARGET_NORM
