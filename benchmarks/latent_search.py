"""A pruned search on U, and training of the sizes that it skipped, to confirm that they fail.

python -m benchmarks.latent_search
"""

import jax

import jaxbound as jb
from benchmarks.paper_table import DIM, LATENTS, PAPER_TARGET, draw
from benchmarks.timing import print_table

KEY = jax.random.key(2)


def measure(epochs=200):
    """The `Search`, and {skipped size: its held-out error when trained all the same}."""
    x, validation = draw("U", 5000)
    settings = {"max_norm": 8, "norm": "spectral", "epochs": epochs, "validation": validation}
    survey = jb.survey(x, entropy=0.0)
    search = jb.studies.search_latent(KEY, x, survey, LATENTS, target=PAPER_TARGET, **settings)
    runs = {
        latent: jb.autoencoder.train(
            KEY, jb.autoencoder.SigmoidAutoencoder(DIM, latent), x, **settings
        )
        for latent in search.skipped
    }
    return search, {latent: float(run.history.validation_mse[-1]) for latent, run in runs.items()}


def report(search, confirmed):
    print(search, end="\n\n")
    rows = [(latent, f"{mse:.2f}") for latent, mse in confirmed.items()]
    print_table(["skipped size", "held-out MSE when trained"], rows)


if __name__ == "__main__":
    report(*measure())
