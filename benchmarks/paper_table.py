"""Rebuild the bound table of Venkatasubramanian et al., and set valid floors beside it.

python -m benchmarks.paper_table [--epochs 400] [--seeds 5]
"""

import argparse

import jax
import numpy as np

import jaxbound as jb
from benchmarks.timing import print_table

DIM = 100
LATENTS = (1, 2, 4, 10, 20, 40, 46, 48)
MAX_NORM = 2.25
PAPER_K = 0.1  # The square of the K that MAX_NORM guarantees, so no upper bound.
PAPER_TARGET = 4.5
DISTRIBUTIONS = {"U": jb.datasets.uniform_cube(DIM), "TN": jb.datasets.truncated_normal(DIM)}
PUBLISHED_MSE = {
    "U": (8.34, 8.33, 8.22, 7.66, 6.72, 4.98, 4.46, 4.29),
    "TN": (7.99, 7.97, 7.89, 7.32, 6.42, 4.77, 4.27, 4.10),
}


def draw(name, rows):
    """Training rows of "U" or "TN", and 10,000 validation rows."""
    sample = DISTRIBUTIONS[name].sample
    return sample(jax.random.key(0), rows), sample(jax.random.key(1), 10_000)


def paper_bound(dim, latent, entropy):
    """The paper's figure: the closed-form noise bound at its K."""
    return float(jb.bounds.noise_bound(dim, latent, PAPER_K, entropy, method="closed_form").value)


def measure(name, latent, epochs=400, seeds=5):
    """One row of the table: errors over the seeds, free and constrained, with floors at valid K."""
    x, validation = draw(name, 5000)
    entropy = DISTRIBUTIONS[name].entropy
    keys = jax.random.split(jax.random.key(2), seeds)
    model = jb.autoencoder.SigmoidAutoencoder(DIM, latent)

    def history(epochs, max_norm):
        return jb.autoencoder.train(
            keys,
            model,
            x,
            epochs=epochs,
            max_norm=max_norm,
            validation=validation,
            record_every=max(epochs // 4, 1),
        ).history

    def case(history, lipschitz):
        return {
            "mse": history.validation_mse[:, -1],
            "lipschitz": float(lipschitz),
            "noise": float(jb.bounds.noise_bound(DIM, latent, lipschitz, entropy).value),
            "tube": float(jb.bounds.tube_bound(DIM, latent, lipschitz, entropy).value),
        }

    free = history(epochs, None)
    constrained = history(epochs // 4, MAX_NORM)  # These settle within a few epochs.
    return {
        "latent": latent,
        "published_mse": PUBLISHED_MSE[name][LATENTS.index(latent)],
        "paper_bound": paper_bound(DIM, latent, entropy),
        # The largest K gives a floor that holds for every seed.
        "free": case(free, np.exp(free.log_lipschitz[:, -1].max())),
        "constrained": case(constrained, jb.lipschitz.max_norm(MAX_NORM, 2, "sigmoid").value),
    }


def report(name, rows):
    def cells(row):
        free, constrained = row["free"], row["constrained"]
        return [
            row["latent"],
            f"{row['paper_bound']:.3g}",
            f"{row['published_mse']:.2f}",
            f"{free['mse'].mean():.2f} ± {free['mse'].std():.2f}",
            f"{free['mse'].mean() / row['published_mse'] - 1:+.1%}",
            *(f"{free[column]:.3g}" for column in ("lipschitz", "noise", "tube")),
            f"{constrained['mse'].mean():.2f}",
            *(f"{constrained[column]:.3g}" for column in ("noise", "tube")),
        ]

    print(f"{name}: free, then constrained to K = {rows[0]['constrained']['lipschitz']:.4f}\n")
    header = ["l", "paper's bound", "published MSE", "free MSE", "difference", "its K", "noise"]
    print_table([*header, "tube", "constrained MSE", "noise", "tube"], map(cells, rows))
    skipped = [row["latent"] for row in rows if row["paper_bound"] >= PAPER_TARGET]
    print(f"The paper's rule at τ = {PAPER_TARGET} skips {skipped}.\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=400)
    parser.add_argument("--seeds", type=int, default=5)
    options = vars(parser.parse_args())
    for name in DISTRIBUTIONS:
        report(name, [measure(name, latent, **options) for latent in LATENTS])
