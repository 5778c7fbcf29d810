"""The overfitting alarm for regression and classification, by way of a decoder on the side."""

from typing import Any

import numpy as np
from flax import struct

from jaxbound._checks import as_rows, require_choice, require_finite
from jaxbound.autoencoder import SigmoidAutoencoder, SupervisedAutoencoder
from jaxbound.autoencoder.examples import split_validation
from jaxbound.studies.overfitting import Detection, detect_overfitting


@struct.dataclass(repr=False)
class Probe(Detection):
    """A `Detection`, whose history also holds the head's losses.

    Attributes:
        shift, scale: in regression the head is fitted to (y − shift) / scale, so that each target
            has variance 1 on the training rows. Its losses are in those units.
    """

    shift: Any
    scale: Any

    def predict(self, x: Any) -> Any:
        """For each row, the targets in their own units or the classes' logits."""
        outputs = self.run.model.apply(self.run.params, as_rows(x, least=1), method="predict")
        return np.asarray(outputs) * self.scale + self.shift

    @property
    def head_best_epoch(self) -> int | None:
        """The recorded epoch of the head's least validation loss; None without validation rows."""
        losses = self.history.validation_head
        if losses is None or np.isnan(losses).all():
            return None
        return int(self.history.epoch[np.nanargmin(losses)])

    @property
    def head_turned(self) -> bool | None:
        """Whether that loss had risen from an earlier low by the crossing, if both are known."""
        if self.epoch is None or self.head_best_epoch is None:
            return None
        # The untrained head is no low to turn from.
        trained = (self.history.epoch > 0) & (self.history.epoch <= self.epoch)
        losses = self.history.validation_head[trained]
        return None if np.isnan(losses[-1:]).all() else bool(losses[-1] > np.nanmin(losses))

    def __repr__(self) -> str:
        lines = [super().__repr__(), "This concerns the decoder, and proves nothing of the head."]
        if self.head_best_epoch is not None:
            lines.append(f"The head's validation loss was least at epoch {self.head_best_epoch}.")
        if self.head_turned is not None:
            lines.append(f"It had {'' if self.head_turned else 'not '}turned upward by the alarm.")
        return "\n".join(lines)


def probe_overfitting(
    key: Any,
    model: Any,
    x: Any,
    y: Any,
    survey: Any,
    *,
    task: Any,
    epochs: Any,
    classes: Any = None,
    validation: Any = None,
    **options: Any,
) -> Probe:
    """Train an encoder and a linear head to predict y, and watch a decoder of the same code.

    The decoder learns from the gradient-stopped code, and its training error is compared with the
    floor as in `detect_overfitting`. A crossing proves that the decoder has overfitted. That the
    head has too is the hypothesis of Venkatasubramanian et al., not a theorem.

    Args:
        key, x, survey, epochs, **options: as for `detect_overfitting`.
        model: a `SigmoidAutoencoder`, which gives the widths.
        y: real targets, (samples,) or (samples, outputs), or class numbers from 0.
        task: "regression" or "classification".
        classes: how many there are; by default, enough for the largest label.
        validation: a pair (x, y), to see when the head itself overfits.
    """
    require_choice(task, "task", ("regression", "classification"))
    if not isinstance(model, SigmoidAutoencoder):
        raise ValueError(f"model must be a SigmoidAutoencoder, not {type(model).__name__}.")
    sets = [_targets(y, "y")]
    if validation is not None:
        held_out, held_out_y = split_validation(validation)
        sets.append(_targets(held_out_y, "validation's y"))
        if sets[1].shape[1] != sets[0].shape[1]:
            raise ValueError("validation's y must have as many columns as y.")

    if task == "regression":
        outputs, shift = sets[0].shape[1], sets[0].mean(axis=0)
        scale = np.where(np.ptp(sets[0], axis=0) > 0, sets[0].std(axis=0), 1)
    else:
        outputs = max(2, *(int(each.max()) + 1 for each in sets)) if classes is None else classes
        shift, scale = np.zeros(()), np.ones(())
    if validation is not None:
        validation = held_out, (sets[1] - shift) / scale

    detection = detect_overfitting(
        key,
        SupervisedAutoencoder(model.dim, model.latent, model.hidden, task, outputs),
        x,
        survey,
        epochs=epochs,
        targets=(sets[0] - shift) / scale,
        validation=validation,
        **options,
    )
    return Probe(**vars(detection), shift=shift, scale=scale)


def _targets(y: Any, name: str) -> np.ndarray:
    targets = np.asarray(as_rows(y, name, least=1), np.float64)
    require_finite(targets, name)
    return targets
