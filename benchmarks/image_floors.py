"""Certified floors against trained errors on MNIST and Fashion-MNIST, at each network's own K.

python -m benchmarks.image_floors [FASHION_FOLDER]

Fashion-MNIST (Zalando Research) is Debian's dataset-fashion-mnist, whose folder is the default.
"""

import sys
from pathlib import Path

import jax

import jaxbound as jb
from benchmarks.timing import mnist_path, print_table

LATENTS = (1, 2, 4, 60)
MAX_NORMS = (None, 20.0, 2.25)
EPOCHS = 3


def measure(folder):
    """A row for each network: floors from the training images, errors on the test images."""
    x, test = (jb.files.read(Path(folder, mnist_path(part).name)) for part in ("train", "t10k"))
    survey = jb.survey(x)
    rows = []
    for latent in LATENTS:
        model = jb.autoencoder.SigmoidAutoencoder(784, latent)
        for max_norm in MAX_NORMS:
            history = jb.autoencoder.train(
                jax.random.key(0), model, x, epochs=EPOCHS, max_norm=max_norm, validation=test
            ).history
            lipschitz = jb.Lipschitz(log=history.log_lipschitz[-1])
            floor = jb.mse_floor(survey, latent, lipschitz, code="sigmoid")
            rows.append(
                {
                    "latent": latent,
                    "max_norm": max_norm,
                    "lipschitz": float(lipschitz.value),
                    "floor": float(floor.certified),
                    "mse": float(history.validation_mse[-1]),
                }
            )
    return rows


def report(tables):
    """Print {name: rows} side by side."""

    def cells(rows):
        figures = (f"{row[name]:.3g}" for row in rows for name in ("lipschitz", "floor", "mse"))
        return [rows[0]["latent"], rows[0]["max_norm"] or "none", *figures]

    header = [column for name in tables for column in (f"{name}: K", "floor", "test MSE")]
    print_table(["l", "Frobenius limit", *header], map(cells, zip(*tables.values(), strict=True)))


if __name__ == "__main__":
    fashion = sys.argv[1] if len(sys.argv) > 1 else "/usr/share/datasets/fashion-mnist"
    folders = {"MNIST": mnist_path("train").parent, "Fashion-MNIST": fashion}
    report({name: measure(folder) for name, folder in folders.items()})
