"""The flow beside PyTorch, and `fit` from cold: python -m benchmarks.potential_speed"""

import jax
import numpy as np
import torch

from benchmarks import potential_experiments as experiments
from benchmarks.potential_fit import ring
from benchmarks.timing import clock, matrix_rate, print_table, race
from jaxbound import potential

STEPS, STEP_SIZE = 2000, 16.0
WIDTH = experiments.MODEL.width


@torch.inference_mode()
def torch_loop(features, means, steps=STEPS):
    """One run after another, with the gradient written out and updates in place."""
    finals, transposed = torch.zeros_like(means), features.T.contiguous()
    for a, mean in zip(finals, means, strict=True):
        for _ in range(steps):
            weights = torch.softmax(features @ (a / -WIDTH), 0)
            a.addmv_(transposed, weights, alpha=STEP_SIZE).sub_(mean, alpha=STEP_SIZE)
    return finals.numpy()


@torch.inference_mode()
def torch_batched(features, means):
    """The same, with all runs in one matrix."""
    a = torch.zeros_like(means)
    for _ in range(STEPS):
        weights = torch.softmax((a / -WIDTH) @ features.T, 1)
        a.addmm_(weights, features, alpha=STEP_SIZE).sub_(means, alpha=STEP_SIZE)
    return a.numpy()


def time_flows():
    """The 80 runs of one draw of the exponent table at d = 3. Only ours keep a history."""
    problem = experiments.make_problem(3, seed=0, repeats=20)
    runs = experiments.for_each_size(problem.data)
    features, on_data = (
        torch.tensor(np.asarray(experiments.MODEL.apply(problem.variables, x, features=True)))
        for x in (problem.points, runs.reshape(-1, 3))
    )
    means = on_data.reshape(len(runs), -1, WIDTH).mean(1)
    timings = race(
        {
            "jaxbound": lambda: experiments.empirical_flows(problem, runs, STEP_SIZE, STEPS),
            "PyTorch, a loop over runs": lambda: torch_loop(features, means),
            "PyTorch, runs batched": lambda: torch_batched(features, means),
        },
        repeats=2,
    )
    ours, *peers = timings.values()
    for peer in peers:
        np.testing.assert_allclose(
            ours.result.final["a"], peer.result, atol=1e-3 * abs(peer.result).max()
        )
    work, rate = 4 * features.numel() * len(runs) * STEPS, matrix_rate()
    rows = [
        (
            name,
            f"{first:.2f}",
            f"{warm:.2f}",
            f"{warm / ours.warm:.1f}",
            f"{work / warm / rate:.0%}",
        )
        for name, (first, warm, _) in timings.items()
    ]
    print_table(("", "first (s)", "warm (s)", "× ours", f"of {rate / 1e9:.0f} GFLOP/s"), rows)


def time_fit():
    x, key = ring(np.random.default_rng(0), 2000), jax.random.key(0)
    cold, fitted = clock(lambda: potential.fit(key, x))
    rows = [("fit, 2,000 rows in 2-D", cold, clock(lambda: potential.fit(key, x[::-1]))[0])]
    queries = ring(np.random.default_rng(1), 100_000)
    uses = {
        "log_prob, 100,000 points": lambda: potential.log_prob(fitted, queries),
        "sample, 100,000 points": lambda: potential.sample(key, fitted, 100_000),
    }
    rows += [(name, timing.first, timing.warm) for name, timing in race(uses).items()]
    print_table(("", "first (s)", "warm (s)"), [(n, f"{a:.2f}", f"{b:.2f}") for n, a, b in rows])


if __name__ == "__main__":
    time_fit()
    time_flows()
