"""Yang and E's experiments: python -m benchmarks.potential_experiments

The base is uniform on [−1, 1]^d, there are 500 ReLU features, and the target has a* ≡ 50. Each
experiment returns its data, and a `show_` function prints it.
"""

import argparse
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import stats

from benchmarks.timing import print_table
from jaxbound import potential

MODEL = potential.RandomFeatures(width=500)
TARGET_NORM = 50.0
SIZES = (25, 50, 100, 200)
DIMS = (1, 2, 3, 4, 5)
DELTA = 0.05

# Table 1 of Yang and E, for d = 1 to 5: slopes against log n.
PUBLISHED_KL = (-0.74, -0.71, -0.81, -0.74, -0.87)
PUBLISHED_TIME = (0.30, 0.29, 0.27, 0.26, 0.31)


class Problem(NamedTuple):
    variables: Any  # With a = 0.
    target: Any  # The same features, with a = a*.
    points: Any  # The base, as the flow sees it.
    test_points: Any  # The base again, for measuring KL.
    data: Any  # (repeats, rows, d) exact samples of the target.


def make_problem(dim, seed, repeats, rows=SIZES[-1], points=1024):
    """One draw of the features, with its target's samples."""
    feature_key, normalize_key, data_key = jax.random.split(jax.random.key(100 * seed + dim), 3)
    train, test = (
        2 * stats.qmc.Sobol(dim, rng=2 * seed + part).random(points).astype(np.float32) - 1
        for part in (0, 1)
    )
    variables = jax.jit(MODEL.init)(feature_key, train)
    target = {**variables, "params": {"a": np.full(MODEL.width, TARGET_NORM, np.float32)}}
    density = potential.normalize(
        normalize_key, MODEL, target, potential.uniform_base(-1, 1, dim=dim)
    )
    data = potential.sample(data_key, density, repeats * rows).astype(np.float32)
    return Problem(variables, target, train, test, data.reshape(repeats, rows, dim))


def for_each_size(data):
    """(sizes × repeats, rows, d): each repeat's first n rows, tiled so that all runs are alike."""
    return np.concatenate([np.tile(data[:, :n], (1, data.shape[1] // n, 1)) for n in SIZES])


@functools.partial(jax.jit, static_argnames=("steps", "records"))
def empirical_flows(problem, runs, step_size, steps, records=128):
    """One flow for each set of rows in `runs`."""

    def run(x):
        loss = potential.empirical_loss(MODEL, problem.variables, x, problem.points)
        return potential.flow(loss, steps=steps, step_size=step_size, records=records)

    return jax.vmap(run)(runs)


@jax.jit
def energies(problem, a):
    """V at the test points, for outer weights with any leading axes."""
    features = MODEL.apply(problem.variables, problem.test_points, features=True)
    return jnp.inner(a, features, precision="highest") / MODEL.width


def kl_from_target(problem, a):
    target = energies(problem, problem.target["params"]["a"])
    return np.asarray(potential.kl_divergence(-target, -energies(problem, a)))


def slope(x, y):
    """Of log y against log x, along y's last axis."""
    return stats.linregress(np.log(x), np.log(y), axis=-1).slope


def interval(values):
    """The mean along the first axis, and the half-width of its 95% confidence interval."""
    return values.mean(0), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def early_stopping(dim, draws=10, repeats=20, step_size=16.0, horizon=32_000, points=1024):
    """The least KL of each run and its time, as (draws of the features, repeats, sizes).

    Time means the same at any stable step size, so the steps are 32 times the paper's.
    """
    least, when = [], []
    for seed in range(draws):
        problem = make_problem(dim, seed, repeats, points=points)
        runs = for_each_size(problem.data)
        flows = empirical_flows(problem, runs, step_size, round(horizon / step_size))
        kl = kl_from_target(problem, flows.params["a"])[:, 1:]
        least.append(kl.min(1).reshape(-1, repeats).T)
        when.append(np.asarray(flows.time)[0, 1:][kl.argmin(1)].reshape(-1, repeats).T)
    return {"kl": np.array(least), "time": np.array(when), "horizon": horizon}


@functools.cache
def exponents(dims=DIMS, **settings):
    """For each d, the runs and their slopes against n, one for each draw of the features."""
    results = {dim: early_stopping(dim, **settings) for dim in dims}
    for runs in results.values():
        for name in ("kl", "time"):
            runs[f"{name}_slopes"] = slope(SIZES, stats.gmean(runs[name], 1))
            runs[f"mean_{name}_slopes"] = slope(SIZES, runs[name].mean(1))
    return results


def bounds(dim=2, repeats=20, step_size=2.0, horizon=4000):
    """KL and the distance from the population flow, as (sizes, repeats, times), with bounds."""
    problem, steps = make_problem(dim, 0, repeats), round(horizon / step_size)
    flows = empirical_flows(problem, for_each_size(problem.data), step_size, steps)
    target = MODEL.apply(problem.target, problem.points)
    loss = potential.population_loss(MODEL, problem.variables, target, problem.points)
    population = potential.flow(loss, steps=steps, step_size=step_size, records=128)
    a, ideal = np.asarray(flows.params["a"])[:, 1:], np.asarray(population.params["a"])[1:]
    time, sizes = np.asarray(population.time)[1:], np.array(SIZES)[:, None]
    shape = len(SIZES), repeats, len(time)
    return {
        "time": time,
        "kl": kl_from_target(problem, a).reshape(shape),
        "kl_bound": np.asarray(
            potential.generalization_bound(TARGET_NORM, time, sizes, dim, DELTA)
        ),
        "deviation": np.sqrt(np.mean((a - ideal) ** 2, -1)).reshape(shape),
        "deviation_bound": np.asarray(potential.deviation_bound(time, sizes, dim, DELTA)),
        "population_kl": kl_from_target(problem, ideal),
    }


@functools.cache
def memorization(steps=1_000_000, learning_rate=0.03, points=1024):
    """Adam on 25 points in one dimension, for the likelihood and for least squares."""
    problem = make_problem(1, 0, 1, rows=25, points=4 * points)
    x, grid = problem.data[0], (np.arange(points) + 0.5) * 2 / points - 1
    losses = (
        potential.empirical_loss(MODEL, problem.variables, x, grid),
        potential.squared_loss(MODEL, problem.variables, x, MODEL.apply(problem.target, x)),
    )
    adam = optax.adam(learning_rate)
    density, regression = (potential.flow(loss, steps=steps, optimizer=adam) for loss in losses)
    log_q = -np.asarray(energies(problem, density.params["a"]))
    return {
        "step": np.asarray(density.step),
        "kl": kl_from_target(problem, density.params["a"]),
        "norm": np.asarray(density.norm),
        "w2": np.array([potential.wasserstein(x, problem.test_points, log_q=q) for q in log_q]),
        "regression_norm": np.asarray(regression.norm),
        "problem": problem,
        "trajectory": density,
    }


def regression(dim=1, repeats=20, step_size=4.0, horizon=32_000):
    """The least-squares flow's least test error and greatest norm, as (sizes, repeats)."""
    problem = make_problem(dim, 0, repeats)

    def run(x):
        loss = potential.squared_loss(MODEL, problem.variables, x, MODEL.apply(problem.target, x))
        return potential.flow(loss, steps=round(horizon / step_size), step_size=step_size)

    flows = jax.jit(jax.vmap(run))(for_each_size(problem.data))
    target = np.asarray(energies(problem, problem.target["params"]["a"]))
    misses = np.asarray(energies(problem, flows.params["a"])) - target
    errors = np.average(misses**2, -1, np.exp(-target))  # Over the data's distribution.
    return {
        "error": errors.min(-1).reshape(-1, repeats),
        "norm": np.asarray(flows.norm).max(-1).reshape(-1, repeats),
    }


def empirical_distance(dims=DIMS, repeats=100):
    """For each d, W₂ between two samples of each size, as (repeats, sizes).

    In expectation it lies between one and two times a sample's distance from the target.
    """
    distances = {}
    for dim in dims:
        pairs = make_problem(dim, 0, 2 * repeats).data.reshape(repeats, 2, -1, dim)
        distances[dim] = np.array(
            [[potential.wasserstein(x[:n], y[:n]) for n in SIZES] for x, y in pairs]
        )
    return distances


def plus_minus(values):
    return "{:.2f} ± {:.2f}".format(*interval(values))


def show_exponents(**settings):
    print("Slopes against log n of the geometric mean over repeats, with 95% intervals:")
    rows = [
        (
            dim,
            plus_minus(runs["kl_slopes"]),
            PUBLISHED_KL[dim - 1],
            plus_minus(runs["time_slopes"]),
            PUBLISHED_TIME[dim - 1],
            f"{runs['mean_kl_slopes'].mean():.2f}, {runs['mean_time_slopes'].mean():.2f}",
            f"{np.mean(runs['time'] == runs['horizon']):.1%}",
        )
        for dim, runs in exponents(**settings).items()
    ]
    header = "d", "least KL", "published", "its time", "published", "of arithmetic means", "cut off"
    print_table(header, rows)


def show_bounds(**settings):
    found = bounds(**settings)
    time, deviation = found["time"], np.sqrt(np.mean(found["deviation"] ** 2, 1))
    measured = {"kl": found["kl"].mean(1), "deviation": deviation}
    rows = [
        [n, f"{time[at]:.0f}"]
        + [
            f"{each[index, at]:.3g}"
            for name in measured
            for each in (measured[name], found[f"{name}_bound"])
        ]
        for index, n in list(enumerate(SIZES))[::3]
        for at in np.searchsorted(time, (30, 300, 3000))
    ]
    print_table(("n", "t", "KL", "bound", "deviation", "bound"), rows)
    for name, span in {"t ≤ 10": time <= 10, "t ≥ 1000": time >= 1000}.items():
        in_time, in_n = slope(time[span], deviation[:, span]), slope(SIZES, deviation[:, span].T)
        print(f"For {name} the deviation grows as t^{in_time.mean():.2f} n^{in_n.mean():.2f}.")


def show_memorization(**settings):
    found = memorization(**settings)
    late = np.searchsorted(found["step"], found["step"][-1] * np.array([0.01, 0.1, 1]))
    shown = sorted({0, found["kl"].argmin(), *late})
    columns = "kl", "norm", "w2", "regression_norm"
    rows = [[found["step"][at]] + [f"{found[name][at]:.3g}" for name in columns] for at in shown]
    print_table(("step", "KL", "norm", "W₂ to the sample", "regression's norm"), rows)


def show_regression(**settings):
    found = regression(**settings)
    rate, norm = slope(SIZES, found["error"].mean(1)), found["norm"].max()
    print(f"The regression flow's error falls as n^{rate:.2f}; its norm is at most {norm:.1f}.")


def show_dimension(**settings):
    distances = empirical_distance(**settings)
    rows = [(dim, plus_minus(slope(SIZES, each))) for dim, each in distances.items()]
    print_table(("d", "slope of W₂ between two samples"), rows)


EXPERIMENTS = {
    "exponents": show_exponents,
    "bounds": show_bounds,
    "memorization": show_memorization,
    "regression": show_regression,
    "dimension": show_dimension,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=EXPERIMENTS)
    for name in parser.parse_args().only:
        EXPERIMENTS[name]()
