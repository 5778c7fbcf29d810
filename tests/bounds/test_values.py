"""The bounds against 50-digit arithmetic and the paper's table."""

import functools
import json
import math
from pathlib import Path

import jax
import mpmath as mp
import numpy as np
import pytest

import jaxbound as jb
from jaxbound import bounds

TOLERANCE = {"float32": 1e-4, "float64": 1e-10}
BOUNDS = {"noise": bounds.noise_bound, "tube": bounds.tube_bound}
NAMES = ("dim", "latent", "lipschitz", "entropy")


def last_true(holds, low, high):
    for _ in range(100):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def precise_noise(d, latent, k, h):
    """log max F, from the objective as the paper writes it."""
    scale, gamma, p = (
        d / (2 * mp.pi * mp.e) * mp.exp(2 * h / d),
        2 * k * mp.sqrt(latent * d),
        latent / d,
    )

    def parts(log_s):
        s = mp.exp(log_s)
        return s, scale * (s / (s + 0.25)) ** p, gamma * mp.sqrt(s)

    def rising(log_s):
        s, gain, cost = parts(log_s)
        return gain * p / (4 * s + 1) > cost / 2

    low = mp.log((p - 0.5) / 6) if p > 0.5 else mp.mpf(-1e11)
    _, gain, cost = parts(last_true(rising, low, mp.mpf(1000)))
    return mp.log(gain - cost) if gain > cost else -mp.inf


def precise_tube(d, latent, k, h):
    def room(log_w):
        return h - (d - latent) * log_w - latent * mp.log(mp.exp(log_w) + k)

    def rising(log_w):
        return 2 * room(log_w) > d - latent / (1 + mp.exp(log_w) / k)

    low = mp.log(k * (latent - d) / d) if latent > d else mp.mpf(-1e11)
    log_w = last_true(rising, low, mp.mpf(1000))
    return 2 * log_w + mp.log(room(log_w) / mp.pi) if room(log_w) > 0 else -mp.inf


PRECISE = {"noise": precise_noise, "tube": precise_tube}


@functools.cache
def random_cases(name, count=200):
    """Settings with l anywhere, next to d/2 and next to d, and their true log bounds."""
    rng = np.random.default_rng(0)
    d = np.round(10 ** rng.uniform(0.5, 6, count))
    near = rng.integers(-2, 3, count)
    choices = [d ** rng.random(count), d * rng.uniform(0, 1.6, count), d // 2 + near, d + near]
    latent = np.maximum(np.round(np.choose(rng.integers(4, size=count), choices)), 1)
    k = 10 ** rng.uniform(-3, rng.choice([-1, 1, 6, 300], count))
    h = (-d * rng.choice([0, 0.3, 3], count) * rng.random(count)).astype(np.float32).astype(float)
    with mp.workdps(50):
        truth = [
            float(PRECISE[name](*map(mp.mpf, row))) for row in zip(d, latent, k, h, strict=True)
        ]
    return (d, latent, k, h), np.array(truth)


def assert_close_below(found, truth, tolerance):
    found = np.asarray(found, float)
    positive = np.isfinite(truth)
    np.testing.assert_array_equal(found[~positive], -np.inf)
    shortfall = (truth[positive] - found[positive]) / np.maximum(1, abs(truth[positive]))
    assert shortfall.max() < tolerance
    assert shortfall.min() >= 0, "rounding raised a floor"


@pytest.mark.parametrize("name", BOUNDS)
def test_reference_values(name, precision):
    cases = json.loads(Path(__file__).with_name("reference.json").read_text())["cases"]
    cases = [case for case in cases if case[f"log_{name}_bound"] != "refused"]
    truth = np.array([case[f"log_{name}_bound"] or -np.inf for case in cases])
    found = BOUNDS[name](*([case[key] for case in cases] for key in NAMES))
    assert found.log_value.dtype == precision
    assert_close_below(found.log_value, truth, TOLERANCE[precision])


@pytest.mark.parametrize("name", BOUNDS)
def test_random_settings_are_accurate_and_never_too_high(name, precision):
    arguments, truth = random_cases(name)
    assert 20 < np.isinf(truth).sum() < 120
    assert_close_below(BOUNDS[name](*arguments).log_value, truth, TOLERANCE[precision])


@pytest.mark.parametrize("method", ["grid", "closed_form"])
def test_other_methods_are_never_too_high(method, precision):
    arguments, truth = random_cases("noise")
    found = np.asarray(bounds.noise_bound(*arguments, method=method).log_value, float)
    assert (found <= truth).all()
    if method == "grid":
        assert_close_below(found, truth, 2e-4)


@pytest.mark.parametrize(
    ("name", "dim", "latent", "edge"),
    [
        ("tube", 1e6, 1e6 - 1, math.exp(-1)),
        ("tube", 100, 100, math.exp(-1)),
        ("tube", 100, 200, math.exp(-1) / 4),
        ("noise", 1e6, 499_999, math.exp(-2) / (math.pi * math.e * 2**0.5)),
        ("noise", 100, 50, math.exp(-2) / (math.pi * math.e * 2**0.5)),
    ],
)
def test_ill_conditioned_settings_err_low(name, dim, latent, edge, precision):
    """Where the bound is about to vanish, it is the exact bound of a slightly larger K."""
    eps = float(np.finfo(precision).eps)
    k = edge * (1 + eps * np.array([-3000, -300, -30, -3, -1, 0, 1, 3, 30]))
    found = np.asarray(BOUNDS[name](dim, latent, k, -dim).log_value, float)
    with mp.workdps(50):
        truth, larger = (
            np.array([float(PRECISE[name](*map(mp.mpf, (dim, latent, x, -dim)))) for x in ks])
            for ks in (k, k * (1 + 40 * eps))
        )
    assert np.isfinite(truth[0])
    assert (found <= truth).all()
    assert (found >= larger - TOLERANCE[precision] * abs(larger)).all()


@pytest.mark.parametrize(
    ("entropy", "printed"),
    [
        (0, "5.49 5.21 4.74 3.62 2.20 0.32 0.03 0.002"),
        (-1.036, "5.38 5.10 4.63 3.53 2.13 0.29 0.03 0.001"),
    ],
)
def test_the_papers_table(entropy, printed):
    latent = [1, 2, 4, 10, 20, 40, 46, 48]
    values = bounds.noise_bound(100, latent, 0.1, entropy, method="closed_form").value.tolist()
    assert " ".join(f"{v:.{2 if v > 0.01 else 3}f}" for v in values) == printed


def test_objective_is_the_papers_formula(x64):
    s = np.array([0, 1e-12, 1e-3, 0.3, 40])
    expected = 784 / (2 * np.pi * np.e) * np.exp(-600 / 784) * (s / (s + 0.25)) ** (10 / 784)
    expected -= 2 * 3 * np.sqrt(7840 * s)
    np.testing.assert_allclose(bounds.noise_objective(s, 784, 10, 3, -300), expected, rtol=1e-12)
    assert bounds.noise_objective([np.inf], 784, 10, 3, -300) == -np.inf


@pytest.mark.parametrize("method", ["exact", "grid", "closed_form"])
def test_the_reported_variance_gives_the_bound(method, x64):
    arguments = 100, [2, 20, 2], [1e200, 0.1, 1e-3], -5
    bound = bounds.noise_bound(*arguments, method=method)
    at_argmax = np.maximum(bounds.noise_objective_at_log(bound.log_argmax, *arguments), 0)
    np.testing.assert_allclose(at_argmax, bound.value, rtol=1e-10)


def test_the_reported_width_gives_the_bound(x64):
    latent, k = np.array([2, 60, 150]), np.array([1e9, 2, 0.1])
    bound = bounds.tube_bound(100, latent, k, 7)
    w = np.asarray(bound.argmax)
    room = 7 - (100 - latent) * np.log(w) - latent * np.log(w + k)
    np.testing.assert_allclose(w**2 / np.pi * room, bound.value, rtol=1e-10)


@pytest.mark.parametrize("bound", BOUNDS.values())
def test_limits(bound, precision):
    cases = np.array(
        [  # latent, K, h, the share of the Gaussian's error that remains
            (5, 0, -3, 1),
            (500, 0, -3, 1),
            (0, 7, -3, 1),
            (0, 0, -3, 1),
            (0, np.inf, -3, 1),
            (5, np.inf, -3, 0),
            (500, np.inf, -3, 0),
            (5, 7, -np.inf, 0),
            (0, 0, -np.inf, 0),
            (5, 7, -1e30, 0),
        ]
    )
    latent, k, h, share = cases.T
    expected = share * 100 / (2 * np.pi * np.e) * np.exp(-0.06)
    np.testing.assert_allclose(bound(100, latent, k, h).value, expected, rtol=1e-5)

    def total(*arguments):
        values = bound(*arguments).value
        return values.sum(), values

    arguments = (np.full(len(h), 100.0), latent, k, h)
    gradients, values = jax.grad(total, range(4), has_aux=True)(*arguments)
    np.testing.assert_allclose(values, expected, rtol=1e-5)
    assert np.isfinite(gradients).all()
    np.testing.assert_array_equal(np.array(gradients)[:, share == 0], 0)


def test_a_constant_beyond_every_float():
    """The paper's decimal-64 theorem for a deep decoder: K is about 1e400."""
    log_k = 400 * math.log(10)
    with mp.workdps(50):
        truth = float(precise_noise(*map(mp.mpf, (784, 2, "1e400", -300))))
    found = bounds.noise_bound(784, [2], jb.Lipschitz(log=log_k), -300)
    assert_close_below(found.log_value, np.array([truth]), 1e-4)


def test_a_floor_beyond_the_largest_float_stays_finite():
    bound = bounds.tube_bound(3, [1], 1, 500)
    assert 1e38 < float(bound.value[0]) < np.inf
    assert bound.log_value[0] == pytest.approx(1000 / 3 + np.log(3 / (2 * np.pi * np.e)), 1e-5)


def test_fano_is_attained_up_to_its_one_bit():
    """A symmetric channel: the guess is wrong with probability e, and then uniformly so."""
    error, classes = np.array([0.01, 0.2, 0.5, 0.9]), 1000
    binary = -error * np.log(error) - (1 - error) * np.log1p(-error)
    found = np.asarray(bounds.fano_bound(binary + error * np.log(classes - 1), classes))
    assert (found <= error).all()
    assert found[0] == 0
    assert found[2] == pytest.approx(0.5, abs=1e-3)


def test_estimation_error_is_attained_by_a_gaussian():
    entropy = 1.5 * np.log(2 * np.pi * np.e * np.array([0.01, 4]))
    found = bounds.estimation_error_bound([*entropy, -np.inf], dim=3)
    np.testing.assert_allclose(found, [0.03, 12, 0], rtol=1e-5)
