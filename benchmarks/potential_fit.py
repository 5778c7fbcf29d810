"""`potential.fit` beside a cross-validated KDE and a Gaussian: python -m benchmarks.potential_fit

The figures are mean log-likelihoods of rows that no method saw. MNIST needs JAXBOUND_DATA.
"""

import os

import jax
import numpy as np
from scipy import optimize, spatial, special, stats

import jaxbound as jb
from benchmarks.timing import mnist_path, print_table
from jaxbound import potential

TEST_ROWS = 3000


def ring(rng, count):
    angles = rng.integers(8, size=count) * np.pi / 4
    return 4 * np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(0, 0.3, (count, 2))


def lattice(rng, count):
    return 2 * rng.integers(5, size=(count, 2)) + rng.normal(0, 0.05, (count, 2))


def spirals(rng, count):
    angles = 3 * np.pi * np.sqrt(rng.random((count, 1)))
    arms = np.hstack([np.cos(angles), np.sin(angles)]) * angles * rng.choice([-1, 1], (count, 1))
    return arms + rng.normal(0, 0.3, (count, 2))


def checkerboard(rng, count):
    across = rng.uniform(0, 4, count)
    up = rng.random(count) + 2 * rng.integers(2, size=count) + np.floor(across) % 2
    return np.column_stack([across, up])


def mixture(rng, count):
    return rng.choice(rng.normal(0, 2, (5, 10)), count) + rng.normal(size=(count, 10))


def mnist(rng, count):
    """Ten principal components, whose axes come from other images than those returned."""
    images = rng.permutation(np.reshape(jb.files.read(mnist_path("t10k")), (-1, 784)))
    axes = np.linalg.eigh(np.cov(images[count:].T))[1][:, -10:]
    return images[:count] @ axes


CASES = {
    "ring of 8 modes": ring,
    "lattice of 25 modes": lattice,
    "two spirals": spirals,
    "checkerboard": checkerboard,
    "10-D mixture": mixture,
    "10 components of MNIST": mnist,
}


def kde_log_likelihood(x, test):
    """Of a Gaussian KDE whose bandwidth has the best leave-one-out likelihood."""

    def score(squares, log_width):
        sums = special.logsumexp(-squares * np.exp(-2 * log_width) / 2, 1, b=1 / len(x))
        return sums.mean() - x.shape[1] * (log_width + np.log(2 * np.pi) / 2)

    squares = spatial.distance.cdist(x, x, "sqeuclidean")
    np.fill_diagonal(squares, np.inf)
    span = np.log(x.std(0).max()) + np.array([-7, 1])
    best = optimize.minimize_scalar(
        lambda w: -score(squares, w), bounds=span, options={"xatol": 0.02}
    )
    return score(spatial.distance.cdist(test, x, "sqeuclidean"), best.x)


def compare(draw, rows=2000, seed=0):
    """Each method's log-likelihood on one data set."""
    x, test = np.split(draw(np.random.default_rng(seed), rows + TEST_ROWS), [rows])
    key, moments = jax.random.key(seed), (x.mean(0), np.cov(x.T))
    default = potential.fit(key, x)
    on_gaussian = potential.fit(key, x, base=potential.gaussian_base(*moments))
    base = default.tilted.base.log_prob((test - default.centre) / default.scale)
    return {
        "fit": potential.log_prob(default, test).mean(),
        "its base alone": base.mean() - np.log(default.scale).sum(),
        "fit on a Gaussian base": potential.log_prob(on_gaussian, test).mean(),
        "KDE": kde_log_likelihood(x, test),
        "Gaussian": stats.multivariate_normal(*moments).logpdf(test).mean(),
    }


if __name__ == "__main__":
    results = {
        name: compare(draw)
        for name, draw in CASES.items()
        if draw is not mnist or "JAXBOUND_DATA" in os.environ
    }
    rows = [[name, *(f"{value:.3f}" for value in row.values())] for name, row in results.items()]
    print_table(["2,000 rows of", *results["two spirals"]], rows)
