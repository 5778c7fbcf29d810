"""Checks on the rows and targets that a model is trained or scored on."""

from typing import Any

import numpy as np

from jaxbound._checks import (
    AnyArray,
    as_real,
    as_rows,
    float_dtype,
    is_traced,
    namespace,
    refuse_bytes,
    require,
    require_finite,
)
from jaxbound.autoencoder.model import SigmoidAutoencoder, SupervisedAutoencoder

# The arguments of `model.losses`: (x,), or (x, y) for a supervised model.
Examples = tuple[Any, ...]

# Min-max scaling in float32 can overshoot by a few rounding steps.
_SLACK = 1e-6


def unit_rows(x: Any, name: str = "x") -> AnyArray:
    """Float rows in [0,1]. Traced rows outside that range become NaN."""
    rows = as_rows(x, name, least=1)
    refuse_bytes(rows, name)
    traced = is_traced(rows)
    values = rows if traced else np.asarray(rows)
    inside = (values.min() >= -_SLACK) & (values.max() <= 1 + _SLACK)
    if traced:
        return namespace(rows).where(inside, rows.astype(float_dtype()), np.nan)
    if not inside:
        require_finite(values, name)
        raise ValueError(
            f"{name} must lie in [0, 1], the range of a sigmoid, but runs from {values.min():.6g} "
            f"to {values.max():.6g}. Rescale it as ({name} - low) / (high - low), with fixed "
            "limits, and compute floors from the rescaled data."
        )
    return rows.astype(float_dtype())


def checked_examples(model: Any, x: Any, y: Any, name: str = "x") -> Examples:
    """The rows, and the targets of a supervised model, as `model.losses` takes them."""
    if not isinstance(model, SigmoidAutoencoder):
        raise ValueError(
            f"model must be a SigmoidAutoencoder, not {type(model).__name__}. Train other models "
            "in your own loop, and watch them with `studies.compare_to_floor`."
        )
    rows = unit_rows(x, name)
    if rows.shape[1] != model.dim:
        raise ValueError(f"{name} has {rows.shape[1]} features, but the model has dim={model.dim}.")
    if isinstance(model, SupervisedAutoencoder) != (y is not None):
        raise ValueError(f"{name} needs targets if, and only if, the model is supervised.")
    if y is None:
        return (rows,)

    name = f"the array of targets for {name}"
    targets = as_rows(as_real(y, name), name, least=1)
    columns = model.outputs if model.task == "regression" else 1
    if targets.shape != (len(rows), columns):
        raise ValueError(f"{name} must have shape {(len(rows), columns)}, not {targets.shape}.")
    valid = require_finite(targets, name)
    if model.task == "regression":
        return rows, targets.astype(float_dtype())
    labels = targets[:, 0].astype(np.int32)
    valid &= require(
        ((labels == targets[:, 0]) & (labels >= 0) & (labels < model.outputs)).all(),
        f"{name} must hold class numbers from 0 to {model.outputs - 1}.",
    )
    return (namespace(rows, valid).where(valid, rows, np.nan) if is_traced(valid) else rows), labels


def split_validation(validation: Any) -> tuple[Any, Any]:
    """(x, y) from the `validation` argument of a supervised model."""
    if not (isinstance(validation, tuple | list) and len(validation) == 2):
        raise ValueError("validation must be a pair (x, y) when there are targets.")
    return validation[0], validation[1]
