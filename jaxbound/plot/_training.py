"""An autoencoder's training, against its floor."""

from typing import Any

import numpy as np

import jaxbound as jb
from jaxbound.autoencoder.run import recorded_epochs
from jaxbound.plot._canvas import CERTIFIED, CONDITIONAL, ERROR, axis, legend_on_top


def training(result: Any, *, ax: Any = None) -> Any:
    """The errors of a `Run` by epoch. A `Detection` or `Probe` adds the floor and the crossing.

    A run of several seeds has a line for each. A head's validation loss is on the right-hand axis.
    """
    if not isinstance(result, jb.autoencoder.Run | jb.studies.Detection):
        raise ValueError(
            "result must come from train, detect_overfitting or probe_overfitting, "
            f"not be a {type(result).__name__}."
        )
    history = result.history
    epoch = recorded_epochs(history)

    def draw(ax: Any, values: Any, label: str, **style: Any) -> None:
        ax.plot(epoch, np.reshape(values, (-1, len(epoch))).T, **style)[0].set_label(label)

    ax = axis(ax)
    draw(ax, history.train_mse, "training", color="C0")
    if history.validation_mse is not None:
        draw(ax, history.validation_mse, "validation", color="C1")
    if isinstance(result, jb.studies.Detection):
        comparison = result.comparison
        draw(ax, comparison.certified, "certified floor", color="black", **CERTIFIED)
        if (above := comparison.floor > comparison.certified).any():
            conditional = np.where(above, comparison.floor, np.nan)
            draw(ax, conditional, "conditional floor", color="black", **CONDITIONAL)
        if result.epoch is not None:
            kind = "conditional " * bool(comparison.conditional[epoch == result.epoch][0])
            label = f"{kind}alarm, epoch {result.epoch:,}"
            ax.axvline(result.epoch, color="firebrick", linestyle="-.", label=label)
    ax.set(xlabel="epoch", ylabel=ERROR)

    axes = [ax]
    if history.validation_head is not None:
        axes.append(ax.twinx())
        label = "head's validation loss"
        draw(axes[1], history.validation_head, f"{label} (right)", color="C2", linestyle=":")
        axes[1].set_ylabel(label)
    legend_on_top(*axes)
    return ax
