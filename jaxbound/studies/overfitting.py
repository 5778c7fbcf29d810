"""Overfitting detection without a validation set."""

import enum
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import struct

from jaxbound._checks import as_key
from jaxbound._constant import Lipschitz
from jaxbound.autoencoder import History, Run, train
from jaxbound.autoencoder.examples import checked_examples
from jaxbound.studies.alarm import (
    NEGLIGIBLE,
    Comparison,
    compare_to_floor,
    refutes,
    require_matching,
)


class Verdict(enum.IntEnum):
    """How a watched run ended."""

    ALARM = 0
    NO_ALARM = 1
    FLOOR_TOO_LOW = 2
    OWN_ROWS = 3
    DIVERGED = 4


_REASONS = {
    Verdict.ALARM: "Training error fell below the floor, so the network has overfitted.",
    Verdict.NO_ALARM: "No alarm: training error stayed above the floor. That does not prove "
    "that the network generalizes.",
    Verdict.FLOOR_TOO_LOW: "This floor cannot raise an alarm: at the decoder's K it is under 1% "
    "of the training error. A smaller code, a max_norm, more surveyed rows or an entropy would "
    "raise it.",
    Verdict.OWN_ROWS: "This floor cannot raise an alarm: rows cannot be fitted better than their "
    "own certified floor. Give the survey an entropy, or many more rows than are trained on.",
    Verdict.DIVERGED: "No verdict: training diverged.",
}


@struct.dataclass(repr=False)
class Detection:
    """A training run, compared with its floor at every record.

    Attributes:
        run: the run, which can be saved and resumed.
        comparison: the floor, alarm and gap at each record of the history.
        verdict_code: the `verdict`, as a plain integer.
    """

    run: Run
    comparison: Comparison
    verdict_code: Any

    @property
    def verdict(self) -> Verdict:
        """How the run ended. Without an alarm, this describes the last record."""
        return Verdict(int(self.verdict_code))

    @property
    def history(self) -> History:
        """The run's history."""
        return self.run.history

    @property
    def floor(self) -> np.ndarray:
        """The floor at each record's certified K."""
        return self.comparison.floor

    @property
    def _crossing(self) -> int | None:
        return int(np.argmax(self.comparison.alarm)) if self.verdict == Verdict.ALARM else None

    @property
    def epoch(self) -> int | None:
        """The first recorded epoch with training error below the floor, or None."""
        return None if self._crossing is None else int(self.history.epoch[self._crossing])

    @property
    def gap(self) -> float | None:
        """The least that the generalization gap is at that epoch."""
        return None if self._crossing is None else float(self.comparison.gap[self._crossing])

    @property
    def can_alarm(self) -> bool:
        """Whether the floor was in a position to raise an alarm, so that silence has a meaning."""
        return self.verdict in (Verdict.ALARM, Verdict.NO_ALARM)

    @property
    def reason(self) -> str:
        """The verdict in words."""
        return _REASONS[self.verdict]

    @property
    def suspect(self) -> bool:
        """Whether the floor was beaten on rows not yet trained on, which counts against it."""
        history = self.history
        if self.comparison.alarm[0]:
            return True
        return history.validation_mse is not None and bool(
            refutes(self.floor, history.validation_mse, history.validation_stderr).any()
        )

    def _describe(self, index: int) -> str:
        history, comparison = self.history, self.comparison
        gap = f", so gap ≥ {comparison.gap[index]:.3g}" if comparison.alarm[index] else ""
        return (
            f"Epoch {history.epoch[index]}: training MSE {history.train_mse[index]:.4g}, "
            f"floor {self.floor[index]:.4g} at K ≤ {history.lipschitz.value[index]:.4g}{gap}"
            f"{', given the entropy' if comparison.conditional[index] else ''}."
        )

    def __repr__(self) -> str:
        last = len(self.floor) - 1
        shown = {last, last if self._crossing is None else self._crossing}
        lines = [self.reason, *map(self._describe, sorted(shown))]
        if self.suspect:
            lines.append("But the floor was beaten on unseen rows: is its entropy too high?")
        return "\n".join(lines)


def detect_overfitting(
    key: Any,
    model: Any,
    x: Any,
    survey: Any,
    *,
    epochs: Any,
    stop_at_alarm: bool = False,
    stop: Callable[[Run], Any] | None = None,
    **options: Any,
) -> Detection:
    """Train, and compare the training error with the floor at the decoder's current certified K.

    The error on the distribution is at least the floor, so a training error below it proves a
    generalization gap of at least their difference.

    Args:
        key, model, x, epochs, stop, **options: as for `autoencoder.train`, with one key.
        survey: from `jb.survey`. To raise an alarm it needs an entropy, or many more rows than x.
        stop_at_alarm: whether to end training at the first crossing.
    """
    if as_key(key).ndim:
        raise ValueError(
            "key must be one key. For many seeds, pass `train`'s history to `compare_to_floor`."
        )
    rows = checked_examples(model, x, options.get("targets"))[0]
    require_matching(survey, rows)
    on_device = jax.device_put(survey)
    comparisons: list[Comparison] = []

    def watch(run: Run) -> Any:
        # One record at a time, so that a history's length causes no compilation.
        history = run.history
        for index in range(len(comparisons), len(history.epoch)):
            log = history.log_lipschitz[index]
            lipschitz = Lipschitz(log=np.inf if np.isnan(log) else log)
            found = compare_to_floor(
                on_device,
                history.train_mse[index],
                model.latent,
                lipschitz,
                code="sigmoid",
                train_rows=len(rows),
            )
            comparisons.append(jax.tree.map(np.asarray, found))
        return stop_at_alarm and comparisons[-1].alarm

    run = train(
        key,
        model,
        x,
        epochs=epochs,
        stop=lambda run: watch(run) or (stop is not None and stop(run)),
        **options,
    )
    watch(run)  # Resuming for no epochs makes no record.
    comparison = jax.tree.map(lambda *records: np.stack(records), *comparisons)
    return Detection(run, comparison, int(_verdict(run, comparison)))


def _verdict(run: Run, comparison: Comparison) -> Verdict:
    if comparison.alarm.any():
        return Verdict.ALARM
    if run.diverged:
        return Verdict.DIVERGED
    if comparison.can_alarm[-1]:
        return Verdict.NO_ALARM
    if comparison.floor[-1] <= NEGLIGIBLE * run.history.train_mse[-1]:
        return Verdict.FLOOR_TOO_LOW
    return Verdict.OWN_ROWS
