"""Cross-validation: trials on leak-free folds, and the figure and standard error that they give."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxbound._folds import Folds, make_folds
from jaxbound.entropy._models.trial import Trial

FOLDS = 5
_PARTS = 8
_MOST_ROWS, _MOST_VALUES = 400_000, 20_000_000


class Round(NamedTuple):
    """A trial, and the unit of dependent rows to which each of its rows belongs."""

    trial: Trial
    unit: np.ndarray


class Surprise(NamedTuple):
    """Minus the log density of some rows, and their units."""

    values: np.ndarray
    unit: np.ndarray


@dataclasses.dataclass(frozen=True)
class Validation:
    """Rows in folds. Beyond a size that no longer helps, a random part of them is `used`."""

    rng: np.random.Generator
    rows: np.ndarray
    folds: Folds
    used: np.ndarray

    @classmethod
    def of(
        cls, rng: np.random.Generator, rows: np.ndarray, groups: np.ndarray | None
    ) -> "Validation":
        most = min(_MOST_ROWS, max(_MOST_VALUES // rows.shape[1], 10 * rows.shape[1]))
        folds = make_folds(rng, rows, FOLDS, groups=groups)
        return cls(rng, rows, folds, rng.permutation(len(rows)) < most)

    @property
    def independent(self) -> bool:
        return bool(self.folds.unit.max() + 1 == len(self.rows))

    def round(self, index: int) -> Round:
        fitted, held = (rows[self.used[rows]] for rows in self.folds.split(index))
        units, unit = np.unique(self.folds.unit[fitted], return_inverse=True)
        part = self.rng.permutation(len(units))[unit] % _PARTS
        order = np.concatenate([fitted, held])
        return Round(Trial(self.rng, self.rows[order], part), self.folds.unit[order])


def surprises(round_: Round, log_density: np.ndarray) -> tuple[Surprise, Surprise]:
    """Split a model's result into that on the rows it was fitted to, and that on held-out rows."""
    fitted = len(round_.trial.part)
    return (
        Surprise(-log_density[:fitted], round_.unit[:fitted]),
        Surprise(-log_density[fitted:], round_.unit[fitted:]),
    )


def average(*sides: list[Surprise] | tuple[Surprise, ...]) -> tuple[float, float]:
    """The mean over the sides of each one's mean surprise, and its standard error.

    A unit's share of the error is summed before it is squared, over all its rows and rounds.
    """
    means, errors = [], []
    for side in sides:
        values = np.concatenate([each.values for each in side])
        means.append(values.mean())
        errors.append((values - values.mean()) / (len(values) * len(sides)))
    units = np.concatenate([each.unit for side in sides for each in side])
    labels, unit = np.unique(units, return_inverse=True)
    squares = np.sum(np.bincount(unit, np.concatenate(errors)) ** 2)
    return float(np.mean(means)), float(np.sqrt(squares * len(labels) / max(len(labels) - 1, 1)))
