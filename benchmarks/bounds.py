"""A million exact bounds in float64, beside SciPy's vectorized root finder."""

import jax
import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import expit

from benchmarks.timing import print_table, race
from jaxbound import bounds

TARGET = 10


def scipy_noise_bound(dim, latent, lipschitz, entropy):
    """The same equation in logs, with a bracket that is tight at both ends. Needs l < d/2."""
    p = latent / dim
    log_scale = np.log(dim / (2 * np.pi * np.e)) + 2 * entropy / dim
    c = log_scale + np.log(2 * p / (lipschitz * np.sqrt(latent * dim)))
    low = c - (1 + p) * np.log(2)
    bracket = [np.minimum(end / (0.5 - p), end / 1.5) for end in (low - 1e-6, c + 1e-6)]
    u = find_root(
        lambda u, c, p: c + (p - 0.5) * u - (1 + p) * np.logaddexp(0, u), bracket, args=(c, p)
    ).x
    return log_scale - p * np.logaddexp(0, -u) + np.log(1 - 2 * p + 2 * p * expit(u))


def sweep(count):
    rng = np.random.default_rng(0)
    dim = np.round(10 ** rng.uniform(1, 5, count))
    latent = np.ceil(dim * rng.uniform(0, 0.4, count))
    return dim, latent, 10 ** rng.uniform(-2, 3, count), -dim * rng.random(count)


def main():
    jax.config.update("jax_enable_x64", True)
    jitted = jax.jit(lambda *x: bounds.noise_bound(*x).log_value)
    rows = []
    for count in (10**6, 1000):
        x = sweep(count)
        times = race(
            {
                "SciPy `find_root`": lambda x=x: scipy_noise_bound(*x),
                "`noise_bound`": lambda x=x: bounds.noise_bound(*x).log_value,
                "`noise_bound` inside `jit`": lambda x=x: jitted(*x),
                "`tube_bound`": lambda x=x: bounds.tube_bound(*x).log_value,
            },
            repeats=3 if count > 1000 else 50,
        )
        peer, ours, *_ = times.values()
        np.testing.assert_allclose(ours.result, peer.result, rtol=1e-10, atol=1e-10)
        rows += [
            (
                f"{count:,}",
                name,
                f"{t.first:.3f}",
                f"{1e3 * t.warm:.2f}",
                f"{peer.warm / t.warm:.1f}×",
            )
            for name, t in times.items()
        ]
    print_table(["bounds", "by", "first call (s)", "warm (ms)", "speed"], rows)
    print(f"JAX {jax.__version__}. Target: {TARGET}× on a million.")


if __name__ == "__main__":
    main()
