"""What the theory says of the bounds, on seeded random settings."""

import numpy as np
import pytest

import jaxbound as jb
from jaxbound import bounds

pytestmark = pytest.mark.usefixtures("x64")
both = pytest.mark.parametrize("bound", [bounds.noise_bound, bounds.tube_bound])

PRACTICAL = 1 / (np.pi * np.e * np.sqrt(2))


def settings(least_k=1e-3, count=500):
    rng = np.random.default_rng(1)
    dim = np.round(10 ** rng.uniform(0.4, 4, count))
    latent = np.ceil(dim * 1.3 * rng.random(count) ** 2)
    return dim, latent, least_k * 10 ** (8 * rng.random(count) ** 3), -dim * rng.random(count) ** 2


def log_of(bound):
    return np.asarray(bound.log_value)


@both
def test_falls_with_latent_and_lipschitz_and_rises_with_entropy(bound):
    dim, latent, k, h = settings()
    base = log_of(bound(dim, latent, k, h))
    positive = np.isfinite(base)
    for worse in [(latent + 1, k, h), (latent, 1.01 * k, h), (latent, k, h - 0.1)]:
        changed = log_of(bound(dim, *worse))
        assert (changed[positive] < base[positive]).all()
        assert (changed[~positive] == -np.inf).all()


def test_methods_and_bounds_are_ordered():
    arguments = settings()
    exact = log_of(bounds.noise_bound(*arguments))
    for method in ("closed_form", "grid"):
        other = log_of(bounds.noise_bound(*arguments, method=method))
        assert np.isfinite(other).sum() > 200
        assert (other <= exact + 1e-13 * np.maximum(1, abs(np.nan_to_num(exact)))).all()
    tube = log_of(bounds.tube_bound(*arguments))
    assert (exact <= tube).all()
    assert (tube <= np.log(arguments[0])).all()


def test_no_variance_beats_the_exact_maximum():
    arguments = settings(count=100)
    objective = bounds.noise_objective_at_log(np.linspace(-40, 8, 150)[:, None], *arguments)
    assert (objective.max(0) <= bounds.noise_bound(*arguments).value * (1 + 1e-12)).all()


def test_positive_exactly_below_half_the_dimension_in_the_practical_regime():
    dim, latent, k, h = settings(least_k=PRACTICAL * (1 + 1e-12))
    latent[:100], h[:50], k[:25] = dim[:100] / 2, 0, k.min()
    assert bounds.in_practical_regime(k).all()
    positive = np.isfinite(log_of(bounds.noise_bound(dim, latent, k, h)))
    np.testing.assert_array_equal(positive, latent < dim / 2)


def test_the_practical_regime_is_no_smaller_than_it_must_be():
    k = PRACTICAL * (1 - 1e-9)
    assert not bounds.in_practical_regime(k)
    assert bounds.noise_bound(100, [50], k, 0).value > 0


def test_tube_is_positive_below_the_dimension():
    dim, latent, k, h = settings()
    assert np.isfinite(log_of(bounds.tube_bound(dim, latent, k, h))[latent < dim]).all()


def test_insensitive_to_a_large_constant():
    """The slope in K is −2√(l·d·s*), and s* falls to 0."""
    k = 10.0 ** np.arange(0, 24, 2)
    bound = bounds.noise_bound(784, 10, k, -300)
    up, down = (bounds.noise_bound(784, 10, k * (1 + e), -300).value for e in (1e-5, -1e-5))
    slope = -2 * np.sqrt(7840 * bound.argmax)
    np.testing.assert_allclose((up - down) / (2e-5 * k), slope, rtol=1e-7)
    assert (np.diff(bound.log_argmax) < -9).all()
    assert bound.value[-1] > bound.value[0] / 4


@pytest.mark.parametrize(
    ("dim", "latent", "k", "w"), [(6, 2, 1.5, 0.5), (3, 3, 2, 0.1), (40, 7, 9, 2)]
)
def test_tube_is_sharp(dim, latent, k, w):
    """Data with density ∝ exp(−π·dist(x, cube)²/w²) meets the bound, with the cube as decoder."""
    rng, count = np.random.default_rng(0), 200_000
    beyond = rng.normal(0, w / np.sqrt(2 * np.pi), (count, dim))
    beyond[:, :latent] *= rng.random((count, latent)) < w / (w + k)  # Else it is inside the cube.
    error = w**2 / (2 * np.pi) * (dim - latent + latent * w / (w + k))
    assert np.square(beyond).sum(1).mean() == pytest.approx(error, rel=0.03)
    entropy = np.pi * error / w**2 + (dim - latent) * np.log(w) + latent * np.log(w + k)
    np.testing.assert_allclose(bounds.tube_bound(dim, [latent], k, entropy).value, error, 1e-12)


@pytest.mark.parametrize("name", ["noise", "tube"])
def test_inverses_mark_where_the_floor_crosses_the_target(name):
    bound = getattr(bounds, f"{name}_bound")
    dim, latent, k, h = settings()
    share = 10 ** -np.random.default_rng(2).uniform(0.01, 6, len(dim))
    target = share * np.asarray(bounds.estimation_error_bound(h, dim))

    least = np.asarray(bounds.least_latent(target, dim, k, h, bound=name))
    np.testing.assert_array_equal(least, np.round(least))
    assert (bound(dim, least, k, h).value < target).all()
    assert (bound(dim, least - 1, k, h).value >= target).all()

    needed = bounds.least_lipschitz(target, dim, latent, h, bound=name)
    assert isinstance(needed, jb.Lipschitz)
    np.testing.assert_allclose(bound(dim, latent, needed, h).value, target, rtol=1e-7)


def test_inverses_at_their_limits():
    """The floor at K=0 or l=0 is 5.85 here."""
    least = bounds.least_latent([6, 1, 1, 1], 100, [1, 0, np.inf, 1], [0, 0, 0, -np.inf])
    assert least.tolist() == [0, np.inf, 1, 0]
    needed = bounds.least_lipschitz([6, 1, 6, 1], 100, [2, 0, 0, 2], [0, 0, 0, -np.inf])
    assert needed.value.tolist() == [0, np.inf, 0, 0]
