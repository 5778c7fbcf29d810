"""The error of `entropy.estimate` where the entropy is known.

python -m benchmarks.entropy_accuracy [targets | others | floors | coverage]
"""

import sys

import jax
import numpy as np
from scipy import special, stats

import jaxbound as jb
from benchmarks.timing import print_table
from jaxbound import datasets

NORMAL = stats.norm.entropy()

# The distribution, its rows, and the error to stay within.
TARGETS = [
    (datasets.uniform_cube(8), 50_000, 0.1),
    (datasets.uniform_cube(20), 50_000, 0.1),
    (datasets.uniform_ball(8), 50_000, 0.049),
    (datasets.uniform_ball(20), 50_000, 0.19),
    (datasets.triangles(8), 50_000, 0.19),
    (datasets.triangles(20), 50_000, 0.5),
    (datasets.uniform_cube(100), 5000, 0.5),
    (datasets.truncated_normal(100), 5000, 0.5),
    (datasets.low_rank_gaussian(100), 5000, 0.5),
    (datasets.rotated(datasets.uniform_cube(20)), 50_000, 0.3),
    (datasets.student_t(20), 50_000, 0.3),
    (datasets.gaussian_mixture(20), 50_000, 0.3),
    (datasets.warped_gaussian(20), 50_000, 0.3),
]


def rotated_bananas(rng, count, dim):
    distribution = datasets.rotated(datasets.bananas(dim))
    return distribution.sample(jax.random.key(rng.integers(2**31)), count), distribution.entropy


def rotated_assortment(rng, count, dim):
    laws = np.resize([stats.expon(), stats.laplace(), stats.t(2), stats.arcsine()], dim)
    x = np.column_stack([law.rvs(count, random_state=rng) for law in laws])
    return x @ stats.ortho_group.rvs(dim, random_state=rng), sum(law.entropy() for law in laws)


def shuffled_sine_chain(rng, count, dim):
    x = rng.normal(size=(count, dim))
    for j in range(1, dim):
        x[:, j] = 1.5 * np.sin(2 * x[:, j - 1]) + 0.3 * x[:, j]
    return rng.permutation(x, axis=1), dim * NORMAL + (dim - 1) * np.log(0.3)


def clayton_copula(rng, count, dim):
    """Its entropy is the mean of the exact surprise over the rows, here for θ = 2."""
    x = (1 + rng.exponential(size=(count, dim)) / rng.gamma(0.5, size=(count, 1))) ** -0.5
    log_density = np.log1p(2 * np.arange(dim)).sum() - 3 * np.log(x).sum(1)
    return x, -np.mean(log_density - (dim + 0.5) * np.log((x**-2).sum(1) - dim + 1))


def separated_cubes(rng, count, dim):
    centres = 5 * rng.normal(size=(5, dim))
    return centres[rng.integers(5, size=count)] + rng.random((count, dim)), np.log(5)


def tight_clusters(rng, count, dim):
    centres = 1000 * rng.normal(size=(count // 40, dim))
    x = centres[rng.integers(len(centres), size=count)] + rng.normal(size=(count, dim))
    return x, np.log(len(centres)) + dim * NORMAL


def simplex(rng, count, dim):
    return rng.dirichlet(np.ones(dim + 1), count)[:, :dim], -special.gammaln(dim + 1)


def cross_polytope(rng, count, dim):
    x, entropy = simplex(rng, count, dim)
    return x * rng.choice([-1, 1], x.shape), entropy + dim * np.log(2)


def dense_coupling(rng, count, dim):
    """Half of the columns are a random network of the others, plus noise."""
    causes, noise = rng.normal(size=(2, count, dim // 2))
    hidden = np.tanh(causes @ rng.normal(0, (8 / dim) ** 0.5, (dim // 2, 16)))
    effects = hidden @ rng.normal(0, 0.5, (16, dim // 2)) + noise / 2
    return np.hstack([causes, effects]), dim * NORMAL - dim // 2 * np.log(2)


def noisy_surface(rng, count, dim):
    """A sinusoidal surface: two columns, and waves of them with noise 0.02."""
    position = rng.random((count, 2))
    waves = np.sin(position @ rng.normal(0, 4, (2, dim - 2)) + rng.uniform(0, 6, dim - 2))
    x = np.hstack([position, waves + rng.normal(0, 0.02, waves.shape)])
    turned = x @ stats.ortho_group.rvs(dim, random_state=rng)
    return turned, (dim - 2) * (NORMAL + np.log(0.02))


OTHERS = [
    rotated_assortment,
    rotated_bananas,
    shuffled_sine_chain,
    clayton_copula,
    separated_cubes,
    simplex,
    cross_polytope,
    dense_coupling,
    tight_clusters,
    noisy_surface,
]


def errors(x, entropy):
    result = jb.entropy.estimate(x)
    rivals = (f"{result.scores[name] - entropy:+.2f}" for name in ("knife", "knn"))
    return f"{result.value - entropy:+.3f}", f"{result.stderr:.3f}", result.method, *rivals


def targets():
    rows = (
        (each.name, each.dim, count, goal, *errors(each.sample(key, count), each.entropy))
        for key, (each, count, goal) in zip(
            jax.random.split(jax.random.key(0), 13), TARGETS, strict=True
        )
    )
    print_table(("data", "d", "N", "goal", "error", "stderr", "winner", "KNIFE", "k-NN"), rows)


def others():
    rng = np.random.default_rng(0)
    rows = ((make.__name__.replace("_", " "), *errors(*make(rng, 20_000, 16))) for make in OTHERS)
    print_table(("data", "error", "stderr", "winner", "KNIFE", "k-NN"), rows)


def floors():
    """The tube floor from the estimate, over that from the truth, for l ≤ 20 and K = 10."""
    latent, rows = np.arange(1, 21), []
    for make in (datasets.uniform_cube, datasets.truncated_normal, datasets.correlated_gaussian):
        distribution = make(100)
        x = distribution.sample(jax.random.key(1), 5000)
        estimated, true = (
            jb.mse_floor(jb.survey(x, entropy=entropy), latent, 10, code="sigmoid").conditional
            for entropy in (jb.entropy.estimate(x), distribution.entropy)
        )
        share = estimated / true
        rows.append((distribution.name, f"{share.min():.1%}", f"{share.max():.1%}"))
    print_table(("data", "least", "most"), rows)


def coverage(draws=40):
    """How often two standard errors reach the mean of the estimates, and how often the truth."""
    rows = []
    for distribution in (
        datasets.correlated_gaussian(4),
        datasets.student_t(4),
        datasets.warped_gaussian(4),
        datasets.triangles(4),
        datasets.uniform_cube(4),
    ):
        keys = jax.random.split(jax.random.key(2), draws)
        results = [jb.entropy.estimate(distribution.sample(key, 1200)) for key in keys]
        value, stderr = np.array([(each.value, each.stderr) for each in results]).T
        covered = (
            np.mean(abs(value - aim) < 2 * stderr) for aim in (value.mean(), distribution.entropy)
        )
        rows.append((distribution.name, *(f"{share:.0%}" for share in covered)))
    print_table(("data", "covers its mean", "covers the truth"), rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (targets, others, floors, coverage)}
    for name in sys.argv[1:] or parts:
        parts[name]()
