"""KDE entropy beside its peers: python -m benchmarks.kde [blocked] [others] [mnist] [gradient]"""

import functools
import sys

import jax
import numpy as np
import scipy.stats

import jaxbound as jb
from benchmarks import kde_peers as peers
from benchmarks.timing import clock, matrix_rate, mnist_path, print_table, race

ROWS = 16_384


def sample(rows, dim):
    return np.random.default_rng(0).standard_normal((rows, dim), np.float32)


def tuned(peer, x, leave_one_out, blocks):
    """The peer at its best block size."""
    runs = [functools.partial(peer, x, leave_one_out, block) for block in blocks]
    return min(runs, key=lambda run: clock(run)[0])


def blocked():
    table = []
    for dim in (16, 100, 784):
        x, blocks = sample(ROWS, dim), (32, 128, 512) if dim < 784 else (256, 1024)
        for leave_one_out in (False, True):
            contenders = {
                "NumPy": tuned(peers.blocked_numpy, x, leave_one_out, blocks),
                "PyTorch": tuned(peers.blocked_torch, x, leave_one_out, blocks),
                "jaxbound": functools.partial(jb.entropy.kde, x, leave_one_out=leave_one_out),
            }
            times = race(contenders, repeats=3 if dim == 784 else 5)
            ours, fastest = times.pop("jaxbound"), min(each.warm for each in times.values())
            for each in times.values():
                np.testing.assert_allclose(each.result, ours.result.value, rtol=1e-4)
            row = [dim, "yes" if leave_one_out else "no", f"{ours.first - ours.warm:.1f}"]
            row += [f"{each.warm:.3f}" for each in (ours, *times.values())]
            limit = ROWS**2 * dim / matrix_rate() / ours.warm if dim == 784 else None
            table.append([*row, f"{fastest / ours.warm:.1f}×", f"{limit:.0%}" if limit else ""])
    header = ["d", "leave one out", "compile", "jaxbound", "NumPy", "PyTorch", "speed-up"]
    print_table([*header, "of the matrix rate"], table)


def others():
    """The slower tools, on fewer rows where they would take minutes."""
    table = []
    for name, peer, rows, dim in (
        ("KeOps", functools.partial(peers.keops, leave_one_out=False), ROWS, 16),
        ("KeOps", functools.partial(peers.keops, leave_one_out=False), ROWS, 100),
        ("plain blocked JAX", functools.partial(peers.blocked_jax, block=256), ROWS, 16),
        ("plain blocked JAX", functools.partial(peers.blocked_jax, block=512), ROWS, 100),
        ("plain blocked JAX", functools.partial(peers.blocked_jax, block=1024), ROWS, 784),
        ("scikit-learn", peers.scikit_learn, 4096, 100),
        ("jax.scipy.stats.gaussian_kde", peers.jax_scipy, 2048, 100),
    ):
        x = sample(rows, dim)
        works = {"peer": functools.partial(peer, x), "ours": functools.partial(jb.entropy.kde, x)}
        theirs, ours = (each.warm for each in race(works, repeats=1).values())
        table.append(
            [name, f"{rows:,}", dim, f"{theirs:.3f}", f"{ours:.3f}", f"{theirs / ours:.1f}×"]
        )
    print_table(["peer", "N", "d", "peer's time", "jaxbound", "speed-up"], table)


def mnist():
    x = jb.files.read(mnist_path("t10k")).reshape(10_000, -1)

    def with_scipy():
        kept = x[:, x.var(0, ddof=1) > 0.01].astype(np.float64).T
        return -scipy.stats.gaussian_kde(kept).logpdf(kept).mean()

    options = {"bandwidth": "scott", "covariance": "full", "min_variance": 0.01}
    ours = race({"ours": lambda: jb.entropy.kde(x, **options).value}, repeats=5)["ours"]
    seconds, value = clock(with_scipy)
    print(f"jaxbound {ours.result:.3f} in {ours.warm:.3f} s (first call {ours.first:.2f} s)")
    print(f"SciPy {value:.3f} in {seconds:.1f} s: {seconds / ours.warm:.0f}×\n")


def gradient():
    table = []
    for dim, leave_one_out in ((16, False), (100, False), (100, True), (784, False)):
        x = jax.device_put(sample(ROWS, dim))

        def entropy(x, leave_one_out=leave_one_out):
            return jb.entropy.kde(x, leave_one_out=leave_one_out).value

        functions = {"value": entropy, "both": jax.value_and_grad(entropy)}
        works = {name: functools.partial(jax.jit(each), x) for name, each in functions.items()}
        value, both = (each.warm for each in race(works).values())
        row = [dim, "yes" if leave_one_out else "no", f"{value:.3f}", f"{both:.3f}"]
        table.append([*row, f"{both / value:.1f}×"])
    print_table(["d", "leave one out", "value", "value and gradient", "ratio"], table)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (blocked, others, mnist, gradient)}
    for name in sys.argv[1:] or parts:
        parts[name]()
