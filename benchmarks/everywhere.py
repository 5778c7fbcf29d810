"""The public functions on inputs that nothing was tuned to, cold and warm, beside their peers.

python -m benchmarks.everywhere [bounds|lipschitz|files|entropy|floors|training|potential]
"""

import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import torch
from scipy import special, stats
from sklearn.neighbors import NearestNeighbors

import jaxbound as jb
from benchmarks import kde_peers
from benchmarks.bounds import scipy_noise_bound
from benchmarks.entropy_speed import scikit_mixture
from benchmarks.lipschitz import eclipse, fourier, spectral
from benchmarks.timing import clock, print_table
from benchmarks.training_speed import MAX_NORM, train_in_torch

RNG, KEY = np.random.default_rng(8), jax.random.key(8)
SECONDS_OF_REPEATS = 0.15

# Small with one column, usual, ten times that, and more columns than rows.
SHAPES = ((211, 1), (3001, 37), (30_011, 37), (151, 617))


class Case(NamedTuple):
    function: str
    size: str
    draw: Callable  # Gives a new input each time.
    ours: Callable
    peers: dict = {}  # noqa: RUF012
    same: bool = True  # Whether the peers compute the same figure, which is then checked.


def rows(count, dim):
    """A label, and a source of skewed, dependent float64 rows in [0,1]."""

    def draw():
        z = RNG.normal(size=(count, dim))
        return special.expit(z + np.roll(z, 1, axis=1) ** 2 / 2 - 1)

    return f"{count:,} × {dim}", draw


def bounds():
    def sweep(count):
        return f"{count:,} values of K", lambda: 10 ** RNG.uniform(-1, 2, count)

    def with_scipy(k):
        return scipy_noise_bound(617, 23, k, -200)

    def noise(k):
        return jb.bounds.noise_bound(617, 23, k, -200).log_value

    for count in (3, 3001, 30_011):
        yield Case("noise_bound", *sweep(count), noise, {"SciPy": with_scipy})
    yield Case("tube_bound", *sweep(3001), lambda k: jb.bounds.tube_bound(617, 23, k, -200))
    yield Case("least_latent", *sweep(3001), lambda k: jb.bounds.least_latent(9, 617, k, -200))
    yield Case(
        "bounds.least_lipschitz",
        "3,001 targets",
        lambda: RNG.uniform(1, 15, 3001),
        lambda target: jb.bounds.least_lipschitz(target, 617, 23, -200),
    )


def lipschitz():
    def on_lapack(peer):
        return {
            "NumPy": partial(peer, np),
            "PyTorch": lambda arrays: peer(torch, jax.tree.map(torch.from_numpy, arrays)),
        }

    def kernels(widths):
        return [RNG.standard_normal(shape, np.float32) for shape in itertools.pairwise(widths)]

    def certify(method, kernels):
        return np.exp(jb.lipschitz.certify(kernels, "sigmoid", layout="in_out", method=method).log)

    def convolution(kernel):
        options = {"layout": "pytorch", "padding_mode": "zeros"}
        return np.exp(jb.lipschitz.convolution(kernel, (27, 27), **options).log)

    sizes = (3, 37, 91), (23, 301, 617), (73, 951, 1951)
    for peer, widths in [*itertools.product([eclipse], sizes), *((spectral, w) for w in sizes[:2])]:
        name, size = peer.__name__, "-".join(map(str, widths))
        draw = partial(kernels, widths)
        yield Case(f"certify, {name}", size, draw, partial(certify, name), on_lapack(peer))
    for shape in (1, 7), (23, 41), (73, 129):
        yield Case(
            "convolution",
            f"{shape[1]} to {shape[0]} channels",
            partial(RNG.standard_normal, (*shape, 3, 3), np.float32),
            convolution,
            on_lapack(partial(fourier, side=27)),
        )


def files():
    with tempfile.TemporaryDirectory() as folder:

        def saved(count, name, save):
            save(path := Path(folder, name), RNG.random((count, 617), np.float32))
            return path

        for count in (7, 7001, 70_001):
            draw = partial(saved, count, "x.npy", np.save)
            yield Case("read, .npy", f"{count:,} × 617", draw, jb.files.read, {"NumPy": np.load})
        draw, peers = (
            partial(saved, 7001, "x.npz", np.savez),
            {"NumPy": lambda p: np.load(p)["arr_0"]},
        )
        yield Case("read, .npz", "7,001 × 617", draw, jb.files.read, peers)


def neighbours(x, k):
    """scikit-learn takes a tree in few dimensions and brute force in many."""
    return NearestNeighbors(n_neighbors=min(k, len(x) - 1), n_jobs=-1).fit(x).kneighbors()[0]


def entropy():
    def value(estimator):
        return lambda x: estimator(x).value

    def blocked(peer):
        return lambda x: peer(x.astype(np.float32), False, 256)

    kernel_sums = {"NumPy": kde_peers.blocked_numpy, "PyTorch": kde_peers.blocked_torch}
    for shape in SHAPES:
        peers = {name: blocked(peer) for name, peer in kernel_sums.items()}
        yield Case("kde", *rows(*shape), value(jb.entropy.kde), peers)
    yield Case("kde_logpdf", *rows(3001, 37), lambda x: jb.entropy.kde_logpdf(x, x[:501] / 2))
    for shape in (*SHAPES, (30_011, 2)):
        peers = {"scikit-learn's search": partial(neighbours, k=3)}
        yield Case("knn", *rows(*shape), jb.entropy.knn, peers, same=False)
    for shape in SHAPES[:3]:
        peers = {"NumPy": lambda x: np.linalg.slogdet(np.atleast_2d(np.cov(x.T)))}
        yield Case("gaussian", *rows(*shape), jb.entropy.gaussian, peers, same=False)
    peers = {"scikit-learn's mixtures": scikit_mixture}
    for shape in (211, 1), (3001, 13), (30_011, 13):
        yield Case("estimate", *rows(*shape), jb.entropy.estimate, peers, same=False)
    yield Case("knife", *rows(3001, 13), jb.entropy.knife, peers, same=False)
    yield Case("principal", *rows(151, 617), jb.entropy.principal)


def floors():
    for shape in SHAPES:
        peers = {"scikit-learn's search": partial(neighbours, k=128)}
        yield Case("survey", *rows(*shape), jb.survey, peers, same=False)
    survey = jb.survey(rows(*SHAPES[-1])[1](), entropy=-200.0)
    for count in (3, 3001):
        draw = partial(RNG.uniform, 0.1, 30, count)
        floor = partial(jb.mse_floor, survey, 3, code="sigmoid")
        yield Case("mse_floor", f"{count:,} values of K", draw, floor)
    least = partial(jb.floors.least_lipschitz, survey, 3, code="sigmoid")
    yield Case("floors.least_lipschitz", "1 target", partial(RNG.uniform, 1, 9), least)


def training():
    def train(latent, epochs, x):
        model = jb.autoencoder.SigmoidAutoencoder(x.shape[1], latent)
        return jb.autoencoder.train(KEY, model, x, epochs=epochs, max_norm=MAX_NORM)

    def in_torch(latent, epochs, x):
        return train_in_torch(x.astype(np.float32), latent, epochs, "frobenius")

    torch.set_flush_denormal(True)
    in_torch(1, 1, np.eye(2))  # Its first optimizer imports for a second.
    for shape, latent, epochs in zip(SHAPES, (1, 5, 5, 23), (100, 20, 2, 30), strict=True):
        size, draw = rows(*shape)
        peers = {"PyTorch": partial(in_torch, latent, epochs)}
        ours = partial(train, latent, epochs)
        yield Case("train", f"{size}, {epochs} epochs", draw, ours, peers, same=False)
    torch.set_flush_denormal(False)

    size, draw = rows(3001, 37)
    survey, model = jb.survey(draw(), entropy=-20.0), jb.autoencoder.SigmoidAutoencoder(37, 5)
    studies = {
        "detect_overfitting": lambda x: jb.studies.detect_overfitting(
            KEY, model, x, survey, epochs=20
        ),
        "probe_overfitting": lambda x: jb.studies.probe_overfitting(
            KEY, model, x, x.sum(1), survey, task="regression", epochs=20
        ),
        "search_latent, 1 size": lambda x: jb.studies.search_latent(
            KEY, x, survey, [5], target=3, max_norm=8, epochs=20
        ),
    }
    for name, study in studies.items():
        yield Case(name, f"{size}, 20 epochs", draw, study)


def potential():
    fits = []

    def fit(x):
        fits.append(jb.potential.fit(KEY, x))
        return fits[-1]

    for shape in (211, 1), (1501, 3):
        yield Case("potential.fit", *rows(*shape), fit)
    yield Case("log_prob", *rows(3001, 3), partial(jb.potential.log_prob, fits[-1]))
    yield Case(
        "sample",
        "3,001 × 3",
        lambda: jax.random.key(RNG.integers(2**31)),
        lambda key: jb.potential.sample(key, fits[-1], 3001),
    )
    yield Case(
        "kl_divergence",
        "3,001 points",
        lambda: RNG.normal(size=(2, 3001)),
        lambda logs: jb.potential.kl_divergence(*logs),
        {"SciPy": lambda logs: stats.entropy(*np.exp(logs))},
    )
    yield Case(
        "generalization_bound",
        "3,001 times",
        partial(RNG.uniform, 1, 99, 3001),
        lambda times: jb.potential.generalization_bound(50, times, 211, 3, 0.05),
    )


def best(work, first):
    """The least time of a few more calls, or `first` if that was slow."""
    times, end = [first], time.perf_counter() + SECONDS_OF_REPEATS
    while time.perf_counter() + min(times) < end:
        times.append(clock(work)[0])
    return min(times)


def milliseconds(seconds):
    return f"{1e3 * seconds:,.0f}" if seconds > 0.1 else f"{1e3 * seconds:.3g}"


def measure(case, compilations):
    x = case.draw()
    jax.clear_caches()
    cold, _ = clock(partial(case.ours, x))
    x = case.draw()
    compilations.clear()
    second, ours = clock(partial(case.ours, x))
    recompiled = len(compilations)
    warm = best(partial(case.ours, x), second)
    line = [f"`{case.function}`", case.size, milliseconds(cold), milliseconds(warm), recompiled]
    times = {}
    for name, peer in case.peers.items():
        first, theirs = clock(partial(peer, x))
        times[name] = best(partial(peer, x), first)
        if case.same:
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)
    if not times:
        return [*line, "", "", ""]
    name = min(times, key=times.get)
    time.sleep(0.1)  # Idle BLAS threads spin.
    return [*line, name, milliseconds(times[name]), f"{float(f'{times[name] / warm:.2g}'):g}×"]


def main(names):
    compilations = []

    def count(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            compilations.append(duration)

    jax.monitoring.register_event_duration_secs_listener(count)
    parts = (bounds, lipschitz, files, entropy, floors, training, potential)
    header = ["function", "input", "cold", "warm", "recompiled", "peer", "its time", "speed"]
    for part in parts:
        if not names or part.__name__ in names:
            print_table(header, [measure(case, compilations) for case in part()])
    print(f"Milliseconds, with JAX {jax.__version__}.")


if __name__ == "__main__":
    main(sys.argv[1:])
