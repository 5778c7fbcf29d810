import jax
import numpy as np
import optax
import pytest
from scipy import special, stats

import jaxbound as jb
from benchmarks import potential_fit as cases
from jaxbound import potential

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
MEANS, WIDTHS, WEIGHTS = np.array([[-5.0, 0], [5, 3]]), np.array([0.1, 1.0]), np.array([0.25, 0.75])
GRID = np.mgrid[-12:12:481j, -10:14:481j].reshape(2, -1).T
CELL = 0.05**2
SMALL = potential.RandomFeatures(width=32, activation="tanh")


def two_modes(seed, rows=2000):
    rng = np.random.default_rng(seed)
    mode = rng.choice(2, rows, p=WEIGHTS)
    return MEANS[mode] + WIDTHS[mode, None] * rng.normal(size=(rows, 2))


def true_log_prob(x):
    terms = stats.norm.logpdf(x[:, None], MEANS, WIDTHS[:, None]).sum(2)
    return special.logsumexp(terms, 1, b=WEIGHTS)


def log_prob(fitted, x):
    return np.asarray(potential.log_prob(fitted, x))


X, UNSEEN = two_modes(0), two_modes(1)


@pytest.fixture(scope="module")
def fitted():
    return potential.fit(KEY, X)


def test_it_finds_the_density_and_stops_early(fitted):
    assert np.mean(true_log_prob(UNSEEN) - log_prob(fitted, UNSEEN)) < 0.03
    assert np.exp(log_prob(fitted, GRID)).sum() * CELL == pytest.approx(1, abs=0.01)
    history = fitted.history
    assert fitted.step == history.step[history.held_out.argmin()] < history.step[-1] < 3000
    assert "held-out loss stopped falling" in repr(fitted)
    assert np.isfinite(log_prob(fitted, [[1e3, -1e3], [1e30, 0]])).all()


def test_samples_give_modes_the_weights_of_log_prob(fitted):
    weight = np.exp(log_prob(fitted, GRID[GRID[:, 0] < -2])).sum() * CELL
    samples = potential.sample(KEY, fitted, 20_000)
    assert np.mean(samples[:, 0] < -2) == pytest.approx(weight, abs=0.01)
    np.testing.assert_allclose(samples.std(0), X.std(0), rtol=0.03)


def test_the_entropy_is_an_estimate_that_survey_takes(fitted):
    entropy = fitted.entropy
    assert abs(entropy.value + log_prob(fitted, UNSEEN).mean()) < 3 * entropy.stderr < 0.4
    assert jb.mse_floor(jb.survey(X, entropy=entropy), 1, 1.0, code="sigmoid").conditional > 0


def test_scale_and_offset_change_only_the_units(fitted, compilations):
    scale, offset = np.array([1e-3, 1e25]), np.array([1e8, 0])
    log_prob(fitted, UNSEEN)
    compilations.clear()
    moved = potential.fit(KEY, X * scale + offset)
    found = log_prob(moved, UNSEEN * scale + offset) + np.log(scale).sum()
    assert not compilations
    assert np.abs(found - log_prob(fitted, UNSEEN)).mean() < 0.02
    assert moved.entropy.value - np.log(scale).sum() == pytest.approx(
        fitted.entropy.value, abs=0.02
    )
    samples = (potential.sample(KEY, moved, 4000) - offset) / scale
    np.testing.assert_allclose(samples.std(0), X.std(0), rtol=0.05)
    assert np.isnan(jax.jit(potential.log_prob)(moved, offset))  # Float32 cannot resolve it.


def test_the_gradient_matches_differences(fitted):
    point, nudges = np.array([5.5, 2.0]), 0.01 * np.eye(2)
    differences = (log_prob(fitted, point + nudges) - log_prob(fitted, point - nudges)) / 0.02
    slope = jax.jit(jax.grad(potential.log_prob, 1))(fitted, point)
    np.testing.assert_allclose(slope, differences, atol=0.01)


def test_saving_and_loading(fitted, tmp_path):
    fitted.save(tmp_path / "density")
    loaded = potential.Density.load(tmp_path / "density")
    assert repr(loaded) == repr(fitted)
    np.testing.assert_array_equal(log_prob(loaded, UNSEEN), log_prob(fitted, UNSEEN))
    np.testing.assert_array_equal(
        potential.sample(KEY, loaded, 9), potential.sample(KEY, fitted, 9)
    )


@pytest.mark.parametrize(("draw", "rows"), [(cases.spirals, 1000), (cases.lattice, 500)])
def test_it_keeps_up_with_a_kde(draw, rows):
    x, test = np.split(draw(np.random.default_rng(0), rows + 1000), [rows])
    assert log_prob(potential.fit(KEY, x), test).mean() > cases.kde_log_likelihood(x, test) - 0.05


@pytest.mark.parametrize("draw", [cases.mixture, cases.mnist])
def test_it_beats_a_kde_and_a_gaussian_in_ten_dimensions(draw, request):
    if draw is cases.mnist:
        request.getfixturevalue("mnist_folder")
    x, test = np.split(draw(np.random.default_rng(0), 2000), 2)
    gaussian = stats.multivariate_normal(x.mean(0), np.cov(x.T)).logpdf(test).mean()
    peers = max(gaussian, cases.kde_log_likelihood(x, test))
    assert log_prob(potential.fit(KEY, x), test).mean() > peers + 0.2


def test_repeated_rows_do_not_flatter_the_entropy():
    entropy = potential.fit(KEY, np.tile(X[:200], (10, 1))).entropy
    assert entropy.stderr > 0.15  # That of 40 rows, not of 400.
    assert abs(entropy.value + true_log_prob(UNSEEN).mean()) < 3 * entropy.stderr


def test_counts_are_spread_over_their_cells():
    fitted = potential.fit(KEY, 3 * np.random.default_rng(0).integers(5, size=(2000, 2)))
    np.testing.assert_allclose(fitted.entropy.step, [3, 3])
    assert fitted.entropy.value == pytest.approx(2 * np.log(15), abs=0.15)
    assert log_prob(fitted, [[6, 6], [4.5, 7.5]]) == pytest.approx(-2 * np.log(15), abs=0.3)


def test_the_potential_alone_learns_two_modes_on_a_box():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(rng.choice([102, 106], 2000), 0.4), [100, 110])
    fitted = potential.fit(KEY, x, base=potential.uniform_base(100, 110), max_steps=400)
    grid = np.linspace(100, 110, 2001)
    truth = np.logaddexp(stats.norm.logpdf(grid, 102, 0.4), stats.norm.logpdf(grid, 106, 0.4))
    assert potential.kl_divergence(truth, log_prob(fitted, grid)) < 0.03
    assert np.trapezoid(np.exp(log_prob(fitted, grid)), grid) == pytest.approx(1, abs=0.01)
    assert log_prob(fitted, 110.1) == -np.inf


def test_it_stops_before_log_z_fails():
    x = np.random.default_rng(0).normal(0, 1, 500)
    fitted = potential.fit(KEY, x, base=potential.uniform_base(-2000, 2000), model=SMALL)
    assert "log Z" in fitted.reason and fitted.history.efficiency[-1] < 1 / 256
    assert fitted.effective_samples > 10_000 and fitted.log_z_error < 0.006
    grid = np.linspace(-2000, 2000, 80_001)
    mass = np.trapezoid(np.exp(log_prob(fitted, grid)), grid)
    assert mass == pytest.approx(1, abs=3 * fitted.log_z_error)


@pytest.mark.parametrize(
    ("x", "settings", "message"),
    [
        (np.vstack([X, [[0, np.nan]]]), {}, "NaN"),
        (X[:19], {}, "at least 20 rows"),
        (X.reshape(40, 100), {}, "need at least 200"),
        (np.tile(X[:3], (20, 1)), {}, "distinct rows"),
        (X * [1, 0], {}, "column 1.*constant"),
        (X[:, [0, 0]] * [1, 3], {}, "linear"),
        (X, {"base": potential.uniform_base(-6, 6, dim=2)}, "outside the base's support"),
        (X, {"base": potential.uniform_base(-20, 20)}, "dim=2"),
        (X, {"max_norm": -1.0}, "max_norm"),
        (X, {"optimizer": optax.sgd(1e5)}, "diverged.*learning rate"),
    ],
)
def test_bad_input_is_refused(x, settings, message):
    with pytest.raises(ValueError, match=message):
        potential.fit(KEY, x, **settings)
