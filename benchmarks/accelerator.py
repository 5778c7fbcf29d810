"""Accuracy and speed on this machine's accelerator: python -m benchmarks.accelerator [--small]

It needs PyTorch built for the same device. Jobs that would overrun their share of eight minutes
are skipped, and the table says so. --small is a trial run that suits a CPU.
"""

import functools
import math
import os
import sys
import time

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room as well.

import jax
import numpy as np
import torch

import jaxbound as jb
from benchmarks import kde_peers as peers
from benchmarks.kde import sample
from benchmarks.neighbours import ours as our_neighbours
from benchmarks.timing import matrix_rate, print_table, race
from tests.entropy import brute_force as brute

SMALL = "--small" in sys.argv
DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"
SECONDS_A_JOB, SECONDS_FOR_KDE = 60, 300


def accuracy():
    table = []
    for kind in brute.KINDS:
        x, width = brute.hard_data(kind, 300 if SMALL else 1500, 40, np.float32)
        exact = -brute.log_density(x, x, width, leave_one_out=True).mean()
        found = jb.entropy.kde(jax.device_put(x), bandwidth=width, leave_one_out=True).value
        error = abs(float(found) - exact) / max(1, abs(exact))
        never_above = (our_neighbours(x, 8) <= brute.neighbour_distances(x, 8)).all()
        table.append([kind, f"{error:.1e}", "yes" if error < 1e-4 and never_above else "NO"])
    print_table(["data", "KDE's relative error", "within 1e-4, and no distance too high"], table)


def kde_speed():
    rate, table = matrix_rate(1024 if SMALL else 8192), []
    print(f"Matrix rate: {rate / 1e12:.2f} TFLOP/s in float32\n")
    compiled, deadline = (
        torch.compile(peers.torch_block, dynamic=True),
        time.time() + SECONDS_FOR_KDE,
    )
    seconds_a_pair = {}
    for rows in (1000, 3000) if SMALL else (10**4, 10**5, 10**6):
        for dim in (16, 100, 784):
            expected = seconds_a_pair.get(dim, 0) * rows**2
            allowed = min(SECONDS_A_JOB, deadline - time.time())
            # Where there is no time for a second call, the first stands, compilation and all.
            repeats = 2 if 3 * expected < allowed / 2 else 0
            x = sample(rows, dim)
            works = {"ours": functools.partial(jb.entropy.kde, jax.device_put(x))}
            block, tensor = max(min(2**28 // rows, 4096), 1), torch.as_tensor(x, device=DEVICE)
            if expected < allowed:
                for kernel in (peers.torch_block, compiled):
                    works[kernel] = functools.partial(
                        peers.blocked_torch, tensor, False, block, kernel
                    )
            elif expected > 6 * allowed:
                table.append([f"{rows:,}", dim, *["skipped"] * 3, "", ""])
                continue
            ours, *theirs = race(works, repeats).values()
            for each in theirs:
                np.testing.assert_allclose(each.result, ours.result.value, rtol=1e-4)
            if theirs:
                seconds_a_pair[dim] = sum(each.warm for each in (ours, *theirs)) / rows**2
            seconds = [f"{each.warm:.4f}" for each in (ours, *theirs)] + ["skipped"] * 2
            gain = f"{min(each.warm for each in theirs) / ours.warm:.1f}×" if theirs else ""
            share = f"{rows**2 * dim / rate / ours.warm:.0%}"
            table.append([f"{rows:,}", dim, *seconds[:3], gain, share])
    print_table(
        ["N", "d", "jaxbound", "eager", "compiled", "speed-up", "of the matrix rate"], table
    )


def torch_noise_bound(dim, latent, lipschitz, entropy):
    """log F* for l < d/2, by Newton's method on the stationary point."""
    softplus, p = torch.nn.functional.softplus, latent / dim
    log_height = torch.log(dim / (2 * math.pi * math.e)) + 2 * entropy / dim
    c = torch.log(4 * p / (2 * lipschitz * torch.sqrt(latent * dim))) + log_height
    u = torch.minimum(c / (0.5 - p), c / 1.5)
    for _ in range(6):
        u = u - (c + (p - 0.5) * u - (1 + p) * softplus(u)) / (p - 0.5 - (1 + p) * u.sigmoid())
    return log_height - p * softplus(-u) + torch.log(1 - 2 * p + 2 * p * u.sigmoid())


def sweep_speed():
    rng, count = np.random.default_rng(0), 10**4 if SMALL else 10**7
    dim = 10 ** rng.uniform(1, 4, count)
    columns = dim, dim * rng.uniform(0.01, 0.4, count), 10 ** rng.uniform(-1, 4, count), -dim / 2
    arrays = [jax.device_put(np.float32(each)) for each in columns]
    tensors = [torch.as_tensor(np.float32(each), device=DEVICE) for each in columns]

    def with_torch(function):
        values = function(*tensors)
        values[0].item()  # Waits for the device.
        return values

    works = {"jaxbound": lambda: jb.bounds.noise_bound(*arrays).log_value}
    works["PyTorch, eager"] = functools.partial(with_torch, torch_noise_bound)
    works["PyTorch, compiled"] = functools.partial(with_torch, torch.compile(torch_noise_bound))
    exact = torch_noise_bound(*(each.double() for each in tensors)).cpu().numpy()
    table = []
    for name, timing in race(works).items():
        found = np.asarray(timing.result if name == "jaxbound" else timing.result.cpu())
        error = (abs(found - exact) / np.maximum(1, abs(exact))).max()
        table.append([name, f"{timing.warm:.5f}", f"{error:.1e}"])
    print_table([f"{count:,} exact noise bounds", "seconds", "worst relative error"], table)


if __name__ == "__main__":
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, PyTorch {torch.__version__}\n")
    accuracy()
    sweep_speed()
    kde_speed()
