"""The paper's overfitting experiments, with floors at each decoder's certified K.

python -m benchmarks.overfitting [synthetic] [probes] [mnist]

Each study takes `shrink`, which divides its epochs, for a quick trial.
"""

import sys

import jax
import numpy as np

import jaxbound as jb
from benchmarks.paper_table import DIM, DISTRIBUTIONS, draw, paper_bound
from benchmarks.timing import mnist_path, print_table

KEY = jax.random.key(2)
MODEL = jb.autoencoder.SigmoidAutoencoder(DIM, 2)


def entropies(distribution, x):
    """The true entropy, and what the rows alone give: the recommended estimate and the paper's."""
    found = {f"true h = {distribution.entropy:.1f}": distribution.entropy}
    if len(x) > DIM + 1:
        estimate = jb.entropy.estimate(x)
        found[f"`estimate`, h = {estimate.value:.1f}"] = estimate
    else:  # `estimate` refuses so few rows, and points here.
        found["`principal`"] = jb.entropy.principal(x)
    kde = jb.entropy.kde(x)
    return found | {f"`kde`, h = {kde.value:.1f}": kde}


def synthetic(shrink=1):
    """{case: Detection} on U and TN, with the true entropy and with one from the training rows."""
    found = {}
    for name, distribution in DISTRIBUTIONS.items():
        for rows, epochs, interval in ((50, 5000, 100), (5000, 200, 10)):
            x, validation = draw(name, rows)
            for label, entropy in entropies(distribution, x).items():
                found[f"{name}, N={rows}, {label}"] = jb.studies.detect_overfitting(
                    KEY,
                    MODEL,
                    x,
                    jb.survey(x, entropy=entropy),
                    epochs=epochs // shrink,
                    validation=validation,
                    record_every=interval,
                )
    return found


def probes(shrink=1):
    """{case: Probe} for regression on 50 rows of U and of TN."""
    found = {}
    for name, distribution in DISTRIBUTIONS.items():
        rng = np.random.default_rng(0)
        weights, bias = rng.uniform(size=DIM), rng.uniform()
        training, validation = (
            (x, np.asarray(x) @ weights + bias + 0.1 * rng.normal(size=len(x)))
            for x in draw(name, 50)
        )
        found[f"{name}, N=50, regression"] = jb.studies.probe_overfitting(
            KEY,
            MODEL,
            *training,
            jb.survey(training[0], entropy=distribution.entropy),
            task="regression",
            epochs=100_000 // shrink,
            validation=validation,
            record_every=500,
        )
    return found


def mnist(shrink=1):
    """{case: Detection or Probe}, with the floor certified from all 60,000 training images."""

    def labelled(part):
        path = mnist_path(part)
        labels = path.with_name(f"{part}-labels-idx1-ubyte.gz")
        return jb.files.read(path), jb.files.read(labels).ravel()

    (x, y), validation = labelled("train"), labelled("t10k")
    survey = jb.survey(x[: len(x) // shrink])
    found = {}
    for latent, rows, epochs in ((60, 500, 1000), (1, 20, 3000)):
        found[f"MNIST, N={rows}, l={latent}"] = jb.studies.detect_overfitting(
            KEY,
            jb.autoencoder.SigmoidAutoencoder(784, latent),
            x[:rows],
            survey,
            epochs=epochs // shrink,
            validation=validation[0],
            record_every=epochs // 30,
        )
    found["MNIST, N=20, l=60, classification"] = jb.studies.probe_overfitting(
        KEY,
        jb.autoencoder.SigmoidAutoencoder(784, 60),
        x[:20],
        y[:20],
        survey,
        task="classification",
        epochs=3000 // shrink,
        validation=validation,
        record_every=50,
    )
    return found


def papers_line():
    """The paper's line for MNIST at l=60. Its K is not these decoders', so it is no floor."""
    return paper_bound(436, 60, -494.7)


def report(found):
    def cells(case, detection):
        history = detection.history
        last = history.train_mse, detection.floor, history.validation_mse, history.lipschitz.value
        return [
            case,
            detection.verdict.name,
            detection.epoch or "-",
            history.epoch[-1],
            *(f"{values[-1]:.3g}" for values in last),
            f"{(history.validation_mse - detection.floor).min():.2f}",
        ]

    header = ["case", "verdict", "crossing", "last epoch", "training MSE", "floor"]
    header += ["validation MSE", "K", "least validation − floor"]
    print_table(header, [cells(*each) for each in found.items()])
    for case, detection in found.items():
        history = detection.history
        if isinstance(detection, jb.studies.Probe):
            losses = history.validation_head
            print(
                f"{case}: the head's validation loss was least, {losses.min():.3f}, at epoch "
                f"{detection.head_best_epoch}, and ended at {losses[-1]:.3f}. "
                f"Turned by the crossing: {detection.head_turned}"
            )
        if case.startswith("MNIST") and "l=60" in case:
            below = history.epoch[history.train_mse < papers_line()]
            when = f"at epoch {below[0]}" if len(below) else "at no epoch"
            print(f"{case}: crosses the paper's line, {papers_line():.2f}, {when}.")
    print()


if __name__ == "__main__":
    studies = {study.__name__: study for study in (synthetic, probes, mnist)}
    for name in sys.argv[1:] or studies:
        report(studies[name]())
