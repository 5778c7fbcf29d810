"""Sweeps of the bounds. Sizes count the values swept."""

from functools import partial

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from benchmarks.bounds import scipy_noise_bound
from benchmarks.everywhere.case import COUNTS, Case, between
from jaxbound import bounds

DIM, LATENT, ENTROPY, TARGET = 617, 23, -200.0, 9.0


def scipy_tube_bound(k):
    def room(u, log_k):
        return ENTROPY - (DIM - LATENT) * u - LATENT * np.logaddexp(u, log_k)

    def slope(u, log_k):
        return 2 * room(u, log_k) - DIM + LATENT * special.expit(log_k - u)

    u = elementwise.find_root(slope, (-2.0, ENTROPY / DIM), args=(np.log(k),)).x
    return 2 * u + np.log(room(u, np.log(k)) / np.pi)


def scipy_peak(function, target, *arguments):
    """The greatest `function(w, what the code must pay for, ...)` over the tube's width w."""

    def loss(u, target, *arguments):
        debt = ENTROPY - DIM * u - np.pi * target * np.exp(-2 * u)
        return -function(np.exp(u), debt, *arguments)

    middle = np.log(2 * np.pi * target / DIM) / 2
    bracket = middle - 1, middle, middle + 1
    return -elementwise.find_minimum(loss, bracket, args=(target, *arguments)).f_x


def scipy_least_latent(k):
    return np.floor(scipy_peak(lambda w, debt, k: debt / np.log1p(k / w), TARGET, k)) + 1


def scipy_least_lipschitz(target):
    return scipy_peak(lambda w, debt: np.log(w) + debt / LATENT, target)


def numpy_objective(s):
    gain = DIM * np.exp(2 * ENTROPY / DIM) / (2 * np.pi * np.e)
    return gain * (s / (s + 0.25)) ** (LATENT / DIM) - 2 * np.sqrt(LATENT * DIM * s)


def cases():
    ks, variances = between(0.1, 100), between(1e-9, 1e-3)
    yield Case(
        "`noise_bound`",
        COUNTS,
        ks,
        lambda k: bounds.noise_bound(DIM, LATENT, k, ENTROPY).log_value,
        {"SciPy": lambda k: scipy_noise_bound(DIM, LATENT, k, ENTROPY)},
    )
    yield Case(
        "`tube_bound`",
        COUNTS,
        ks,
        lambda k: bounds.tube_bound(DIM, LATENT, k, ENTROPY).log_value,
        {"SciPy": scipy_tube_bound},
    )
    least = partial(bounds.least_latent, TARGET, DIM, entropy=ENTROPY)
    # Ours rounds down, and so may differ by one size.
    yield Case("`least_latent`", COUNTS, ks, least, {"SciPy": scipy_least_latent}, same=False)
    yield Case(
        "`least_lipschitz`",
        COUNTS,
        between(1, 5),
        lambda target: bounds.least_lipschitz(target, DIM, LATENT, ENTROPY).log,
        {"SciPy": scipy_least_lipschitz},
    )
    setting = {"dim": DIM, "latent": LATENT, "lipschitz": 1.0, "entropy": ENTROPY}
    objective = partial(bounds.noise_objective, **setting)
    yield Case("`noise_objective`", COUNTS, variances, objective, {"NumPy": numpy_objective})
    for function, options in [
        (bounds.noise_objective_at_log, setting),
        (bounds.in_practical_regime, {}),
        (bounds.estimation_error_bound, {}),
        (bounds.fano_bound, {"classes": 7}),
    ]:
        yield Case(f"`{function.__name__}`", COUNTS, variances, partial(function, **options))
