import jax
import mpmath as mp
import numpy as np
import pytest
from scipy import optimize

from jaxbound import potential


def test_formulas_match_mpmath(precision):
    norm, time, n, dim, delta = 50, 30, 200, 3, 0.05
    epsilon = (4 * mp.sqrt(2 * mp.log(2 * dim)) + mp.sqrt(2 * mp.log(2 / delta))) / mp.sqrt(n)
    training = mp.mpf(norm) ** 2 / (2 * time)
    pairs = [
        (potential.generalization_bound(norm, time, n, dim, delta), training + 2 * epsilon * time),
        (potential.deviation_bound(time, n, dim, delta), epsilon * time),
        (potential.rademacher_bound(norm, n, dim), 2 * norm * mp.sqrt(2 * mp.log(2 * dim) / n)),
        (
            potential.regression_rate(norm, time, n, delta),
            training + (1 + mp.sqrt(mp.log(1 / delta))) * norm / mp.sqrt(n),
        ),
    ]
    for found, expected in pairs:
        assert found.dtype == precision
        assert found == pytest.approx(float(expected), rel=10 * float(np.finfo(precision).eps))


def test_the_stopping_time_minimizes_the_bound(x64):
    best = optimize.minimize_scalar(
        lambda t: float(potential.generalization_bound(7, t, 10**12, 4, 0.01)), bounds=(1, 1e5)
    )
    assert potential.stopping_time(7, 10**12, 4, 0.01) == pytest.approx(best.x, rel=1e-5)
    assert potential.stopping_error(7, 10**12, 4, 0.01) == pytest.approx(best.fun)


def test_the_rademacher_bound_is_above_the_measured_complexity():
    rng = np.random.default_rng(0)
    units = rng.laplace(size=(3, 500))
    x = np.column_stack([rng.uniform(-1, 1, (100, 2)), np.ones(100)])
    correlations = rng.choice([-1, 1], (200, 100)) @ np.maximum(x @ units / abs(units).sum(0), 0)
    measured = np.sqrt(np.mean((correlations / 100) ** 2, 1)).mean()
    assert measured < potential.rademacher_bound(1, 100, 2) < 20 * measured


def test_broadcasting_and_tracing():
    assert potential.generalization_bound(1, [1, 2, 3], [[10], [20]], 2, 0.1).shape == (2, 3)
    assert potential.generalization_bound(1, 0, 10, 2, 0.1) == np.inf
    assert np.isnan(jax.jit(potential.generalization_bound)(1.0, 1.0, 10, 2, 1.5))
    best = potential.stopping_time(5.0, 10, 2, 0.1)
    slope = jax.grad(potential.generalization_bound, 1)(5.0, best, 10, 2, 0.1)
    assert slope == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("name", ["norm", "time", "samples", "dim", "delta"])
@pytest.mark.parametrize("value", [-1, np.nan])
def test_bad_arguments_are_named(name, value):
    good = {"norm": 1, "time": 1, "samples": 10, "dim": 2, "delta": 0.1}
    with pytest.raises(ValueError, match=name):
        potential.generalization_bound(**{**good, name: value})
