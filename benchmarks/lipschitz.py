"""Certificates beside the same mathematics in NumPy and PyTorch, on LAPACK."""

import itertools

import jax
import numpy as np
import torch

from benchmarks.timing import print_table, race
from jaxbound import lipschitz


def top_eigenvalue(linalg, a):
    """Of the smaller Gram matrix of each of a stack of matrices."""
    adjoint = a.conj().swapaxes(-1, -2)
    return linalg.eigvalsh(a @ adjoint if a.shape[-2] <= a.shape[-1] else adjoint @ a).max()


def spectral(xp, kernels):
    return np.prod([float(top_eigenvalue(xp.linalg, w)) ** 0.5 / 4 for w in kernels])


def eclipse(xp, kernels):
    bound, reach = 1.0, kernels[0].T
    for w in kernels[1:]:
        top = float(top_eigenvalue(xp.linalg, reach))
        metric = 2 * xp.eye(len(w), dtype=w.dtype) - reach @ reach.T / top
        bound, reach = bound * top**0.5 / 4, xp.linalg.solve(xp.linalg.cholesky(metric), w).T
    return bound * float(top_eigenvalue(xp.linalg, reach)) ** 0.5 / 4


def fourier(xp, kernel, side):
    spectrum = xp.fft.rfft2(kernel, (side + 2, side + 2))
    return float(top_eigenvalue(xp.linalg, xp.moveaxis(spectrum, (0, 1), (2, 3)))) ** 0.5


def row(work, ours, peer, arrays):
    tensors, placed = jax.tree.map(torch.from_numpy, arrays), jax.device_put(arrays)
    times = [
        race({name: call}, repeats=5)[name]  # Not in turns: idle BLAS threads spin.
        for name, call in [
            ("jaxbound", lambda: ours(placed).log),
            ("PyTorch", lambda: peer(torch, tensors)),
            ("NumPy", lambda: peer(np, arrays)),
        ]
    ]
    np.testing.assert_allclose(np.exp(times[0].result), times[1].result, rtol=1e-3)
    speed = min(each.warm for each in times[1:]) / times[0].warm
    return work, f"{times[0].first:.2f}", *(f"{1e3 * t.warm:.2f}" for t in times), f"{speed:.1f}×"


def main():
    rng, rows = np.random.default_rng(0), []
    for widths in [(60, 422, 784), (64, 512, 1024, 3072)]:
        shapes = itertools.pairwise(widths)
        kernels = [rng.standard_normal(shape, np.float32) for shape in shapes]
        for peer in (eclipse, spectral):

            def ours(kernels, method=peer.__name__):
                return lipschitz.certify(kernels, "sigmoid", layout="in_out", method=method)

            rows.append(row(f"{peer.__name__}, {'-'.join(map(str, widths))}", ours, peer, kernels))
    for channels, side in [(3, 128), (32, 28), (128, 16)]:

        def convolution(kernel, side=side):
            return lipschitz.convolution(
                kernel, (side, side), layout="pytorch", padding_mode="zeros"
            )

        kernel = rng.standard_normal((channels, channels, 3, 3), np.float32)
        work = f"3×3 convolution, {channels} channels, {side}×{side}"
        rows.append(row(work, convolution, lambda xp, w, side=side: fourier(xp, w, side), kernel))
    print_table(["work", "first call (s)", "warm (ms)", "PyTorch", "NumPy", "speed"], rows)
    print(f"JAX {jax.__version__}")


if __name__ == "__main__":
    main()
