"""Training speed beside eager PyTorch with fused Adam, and the cost of watching the floor.

python -m benchmarks.training_speed [torch] [watching]
"""

import itertools
import sys

import jax
import numpy as np
import torch

import jaxbound as jb
from benchmarks.timing import print_table, race

MAX_NORM = 2.25
BATCH = 50
KEY = jax.random.key(0)

# dim, latent, rows, epochs, norm
CASES = (
    (100, 2, 50, 2000, "frobenius"),
    (100, 2, 5000, 20, "frobenius"),
    (100, 48, 5000, 20, "frobenius"),
    (784, 60, 500, 40, "frobenius"),
    (784, 60, 500, 150, "frobenius"),
    (100, 48, 5000, 5, "spectral"),
)


def uniform_rows(rows, dim):
    return np.random.default_rng(0).random((rows, dim), np.float32)


def project_in_torch(weight, norm):
    if norm == "frobenius":
        weight.mul_((MAX_NORM / torch.linalg.norm(weight)).clamp_(max=1))
    else:  # The Gram route, as in jaxbound: it is faster than an SVD here too.
        squares, vectors = torch.linalg.eigh(weight.T @ weight)
        weight.copy_(weight @ vectors * (MAX_NORM * squares.rsqrt()).clamp_(max=1) @ vectors.T)


def train_in_torch(x, latent, epochs, norm):
    """The final training error. Unlike `train`, this records nothing on the way."""
    x = torch.from_numpy(x)
    rows, dim = x.shape
    hidden = (dim + latent) // 2
    widths = itertools.pairwise((dim, hidden, latent, hidden, dim))
    layers = [torch.nn.Linear(*shape) for shape in widths]
    for layer in layers:  # Our initial distribution, so that the final errors can be compared.
        torch.nn.init.kaiming_uniform_(layer.weight, nonlinearity="linear")
        torch.nn.init.zeros_(layer.bias)
    model = torch.nn.Sequential(*(part for layer in layers for part in (layer, torch.nn.Sigmoid())))
    optimizer = torch.optim.Adam(model.parameters(), 5e-3, fused=True)
    for _ in range(epochs):
        for batch in (x if rows <= BATCH else x[torch.randperm(rows)]).split(BATCH):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(batch), batch).backward()
            optimizer.step()
            with torch.no_grad():
                for layer in layers[2:]:
                    project_in_torch(layer.weight, norm)
    with torch.no_grad():
        return (model(x) - x).square().sum(1).mean().item()


def against_torch(dim, latent, rows, epochs, norm):
    """Timings of whole calls, with initialization and jaxbound's default recording."""
    x, model = uniform_rows(rows, dim), jb.autoencoder.SigmoidAutoencoder(dim, latent)
    torch.set_flush_denormal(True)  # XLA does so too, and denormals would slow PyTorch down.

    def ours():
        run = jb.autoencoder.train(KEY, model, x, epochs=epochs, max_norm=MAX_NORM, norm=norm)
        return run.history.train_mse[-1]

    return race({"jaxbound": ours, "torch": lambda: train_in_torch(x, latent, epochs, norm)})


def watching(dim, latent, rows, epochs):
    """Timings of training that records only its two ends, and of training that is watched."""
    x, model = uniform_rows(rows, dim), jb.autoencoder.SigmoidAutoencoder(dim, latent)
    # An entropy low enough that no alarm ends the run early.
    survey = jb.survey(x, entropy=-float(dim))
    contenders = {
        "bare": lambda: jb.autoencoder.train(KEY, model, x, epochs=epochs, record_every=epochs),
        "watched": lambda: jb.studies.detect_overfitting(
            KEY, model, x, survey, epochs=epochs, stop_at_alarm=True
        ),
    }
    timings = race(contenders, repeats=7)
    assert timings["watched"].result.run.epochs == epochs
    return timings


def describe(dim, latent, rows):
    return [f"{dim}-{(dim + latent) // 2}-{latent}", rows]


def report_torch():
    lines = []
    for dim, latent, rows, epochs, norm in CASES:
        ours, peer = against_torch(dim, latent, rows, epochs, norm).values()
        steps = epochs * rows // BATCH
        lines.append(
            [
                *describe(dim, latent, rows),
                epochs,
                norm,
                *(f"{each.warm / steps * 1e6:.0f}" for each in (ours, peer)),
                f"{peer.warm / ours.warm:.1f}×",
                f"{ours.first - ours.warm:.1f}",
                f"{ours.result:.2f}, {peer.result:.2f}",
            ]
        )
    header = ["widths", "N", "epochs", "norm", "µs a step", "PyTorch", "ratio", "compiling, s"]
    print_table([*header, "final MSEs"], lines)


def report_watching():
    lines = []
    for dim, latent, rows, epochs, _ in CASES[:4]:
        bare, watched = watching(dim, latent, rows, 2 * epochs).values()
        lines.append([*describe(dim, latent, rows), f"{watched.warm / bare.warm - 1:+.0%}"])
    print_table(["widths", "N", "cost of watching"], lines)


if __name__ == "__main__":
    reports = {"torch": report_torch, "watching": report_watching}
    for name in sys.argv[1:] or reports:
        reports[name]()
