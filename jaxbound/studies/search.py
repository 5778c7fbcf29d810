"""The search for the smallest code that meets a target, pruned by floors."""

import time
from typing import Any

import numpy as np
from flax import struct

from jaxbound import lipschitz
from jaxbound._checks import as_key, require, require_count, require_positive
from jaxbound._folds import generator, hold_out
from jaxbound.autoencoder import Run, SigmoidAutoencoder, train
from jaxbound.autoencoder.examples import unit_rows
from jaxbound.autoencoder.projection import checked_limit
from jaxbound.floors import mse_floor
from jaxbound.studies.alarm import refutes, require_matching

_HELD_OUT_SHARE = 0.2


@struct.dataclass
class Trial:
    """What became of one latent size.

    Attributes:
        latent: the size.
        floor: the floor under the search's constraint.
        certified: the part of that floor that assumes no entropy.
        run: the trained network, or None if the floor ruled the size out.
        seconds: the time that training took, compilation included.
    """

    latent: int
    floor: float
    certified: float
    run: Run | None
    seconds: float

    @property
    def mse(self) -> float | None:
        """The error on held-out rows after the last epoch, if the size was trained."""
        return None if self.run is None else float(self.run.history.validation_mse[-1])

    def meets(self, target: float) -> bool:
        """Whether the size was trained and its held-out error is at most the target."""
        return self.mse is not None and self.mse <= target


@struct.dataclass(repr=False)
class Search:
    """The `trials` of a search for a `target`, by rising latent size. It prints as a table."""

    target: float
    trials: tuple[Trial, ...]

    @property
    def skipped(self) -> list[int]:
        """The sizes that the floor ruled out."""
        return [trial.latent for trial in self.trials if trial.run is None]

    @property
    def best(self) -> int | None:
        """The smallest size that met the target, or None."""
        return next((trial.latent for trial in self.trials if trial.meets(self.target)), None)

    @property
    def run(self) -> Run | None:
        """The trained network of that size."""
        return next((trial.run for trial in self.trials if trial.latent == self.best), None)

    @property
    def suspect(self) -> bool:
        """Whether a network's held-out error refutes its floor, so that no skip can be trusted."""
        return any(
            refutes(trial.floor, trial.mse, trial.run.history.validation_stderr[-1])
            for trial in self.trials
            if trial.run is not None
        )

    def _outcome(self, trial: Trial) -> str:
        if trial.run is None:
            return "skipped" if trial.certified >= self.target else "skipped, given the entropy"
        if trial.run.diverged:
            return "diverged"
        return "met" if trial.meets(self.target) else "missed"

    def __repr__(self) -> str:
        found = (
            "No size met" if self.best is None else f"Latent size {self.best} is the least to meet"
        )
        lines = [f"{found} the target {self.target:g}.", "latent     floor  held-out MSE  seconds"]
        for trial in self.trials:
            mse = "-" if trial.mse is None else f"{trial.mse:.4g}"
            figures = f"{trial.latent:6} {trial.floor:9.4g} {mse:>13} {trial.seconds:8.1f}"
            lines.append(f"{figures}  {self._outcome(trial)}")
        if self.suspect:
            lines.append("A held-out error is below its floor: the survey's entropy is too high.")
        return "\n".join(lines)


def search_latent(
    key: Any,
    x: Any,
    survey: Any,
    latents: Any,
    *,
    target: Any,
    max_norm: Any,
    norm: str = "spectral",
    epochs: Any = 200,
    hidden: Any = None,
    validation: Any = None,
    batch_size: Any = 50,
    optimizer: Any = None,
) -> Search:
    """Skip each size whose floor is at least the target, and train the others.

    The floors take K = (max_norm / 4)^L for a decoder of L layers, and training enforces it.

    Args:
        key, x, epochs, batch_size, optimizer: as for `autoencoder.train`.
        survey: from `jb.survey`, of x or of other rows from its distribution.
        latents: the sizes to consider.
        target: the error to reach on held-out rows, summed over features.
        max_norm: the limit on each decoder kernel's norm.
        norm: "spectral", which is all that the floor assumes, or the stricter "frobenius".
        hidden: as for `SigmoidAutoencoder`.
        validation: the held-out rows. By default a fifth of x is set aside.
    """
    rows = unit_rows(x)
    require_matching(survey, rows)
    require(as_key(key).ndim == 0, "key must be one key: search once for each seed.")
    target = require_positive(target, "target")
    if checked_limit(max_norm, norm) is None:
        raise ValueError("max_norm must be a number: with no limit on K there is no floor.")
    require_count(epochs, "epochs")
    listed = list(latents) if np.iterable(latents) else [latents]
    sizes = sorted({require_count(size, "each latent size") for size in np.ravel(listed).tolist()})
    require(len(sizes) > 0, "latents is empty: give the sizes to consider.")
    rng = generator(key)
    if validation is None:
        kept, held_out = hold_out(rng, rows, _HELD_OUT_SHARE)
        rows, validation = np.asarray(rows)[kept], np.asarray(rows)[held_out]

    def attempt(latent: int) -> Trial:
        model = SigmoidAutoencoder(rows.shape[1], latent, hidden)
        limit = lipschitz.max_norm(max_norm, len(model.decoder_widths), "sigmoid")
        floor = mse_floor(survey, latent, limit, code="sigmoid")
        known = latent, float(floor.value), float(floor.certified)
        if known[1] >= target:
            return Trial(*known, run=None, seconds=0.0)
        start = time.perf_counter()
        run = train(
            key,
            model,
            rows,
            epochs=epochs,
            batch_size=batch_size,
            optimizer=optimizer,
            max_norm=max_norm,
            norm=norm,
            validation=validation,
        )
        return Trial(*known, run=run, seconds=time.perf_counter() - start)

    return Search(target, tuple(map(attempt, sizes)))
