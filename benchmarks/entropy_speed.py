"""`entropy.estimate` beside SciPy's KDE, infomeasure's k-NN and scikit-learn's Gaussian mixture.

python -m benchmarks.entropy_speed [cold | peers]
"""

import multiprocessing
import sys
import time

import jax
import numpy as np

import jaxbound as jb
from benchmarks.timing import clock, mnist_path, print_table
from jaxbound import datasets

# Rotated bananas set every model to work. On the cube the networks have nothing to do.
CASES = {
    "MNIST, 10,000 × 784": None,
    "uniform cube, 50,000 × 20": (datasets.uniform_cube(20), 50_000),
    "rotated bananas, 50,000 × 20": (datasets.rotated(datasets.bananas(20)), 50_000),
    "bananas, 200,000 × 64": (datasets.bananas(64), 200_000),
}


def first_call(name):
    if CASES[name] is None:
        x, step = jb.files.read(mnist_path("t10k")), 1 / 255
    else:
        distribution, count = CASES[name]
        x, step = np.asarray(distribution.sample(jax.random.key(0), count)), None
    seconds, result = clock(lambda: jb.entropy.estimate(x, step=step))
    error = "" if CASES[name] is None else f" (error {result.value - distribution.entropy:+.2f})"
    return f"estimate: {name}", f"{seconds:.1f}", f"{result.value:.2f}{error}"


def cold():
    """Each call in a new process, so that imports and compilation count."""
    from scipy import stats

    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = pool.map(first_call, CASES, chunksize=1)
    images = jb.files.read(mnist_path("t10k")).reshape(10_000, -1).astype(np.float64)
    pixels = images[:, images.var(0) > 0.01].T  # SciPy needs a covariance of full rank.
    seconds, value = clock(lambda: -stats.gaussian_kde(pixels).logpdf(pixels).mean())
    rows.append((f"SciPy: MNIST, 10,000 × {len(pixels)}", f"{seconds:.1f}", f"{value:.2f}"))
    print_table(("call", "seconds", "nats"), rows)


def scikit_mixture(x):
    """The best held-out score among several sizes, as a careful user would report."""
    from sklearn.mixture import GaussianMixture

    fitted, held = np.split(x, [len(x) * 4 // 5])
    return -max(GaussianMixture(k, random_state=0).fit(fitted).score(held) for k in (1, 4, 16))


def peers():
    import infomeasure

    estimators = {
        "estimate": lambda x: jb.entropy.estimate(x).value,
        "infomeasure k-NN": lambda x: infomeasure.entropy(x, approach="metric", base="e"),
        "scikit-learn mixture": scikit_mixture,
    }
    rows = []
    for distribution, count in (
        (datasets.uniform_cube(100), 5000),
        (datasets.low_rank_gaussian(100), 5000),
        (datasets.triangles(20), 10_000),
        (datasets.student_t(20), 10_000),
        (datasets.gaussian_mixture(20), 10_000),
        (datasets.bananas(20), 10_000),
    ):
        x = np.asarray(distribution.sample(jax.random.key(0), count), np.float64)
        rows.append([f"{distribution.name}, {count:,} × {distribution.dim}"])
        for estimator in estimators.values():
            start = time.perf_counter()
            error = estimator(x) - distribution.entropy
            rows[-1].append(f"{error:+.2f} in {time.perf_counter() - start:.1f} s")
    print_table(("data", *estimators), rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cold, peers)}
    for name in sys.argv[1:] or parts:
        parts[name]()
