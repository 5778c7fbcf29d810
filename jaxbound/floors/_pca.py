"""PCA's held-out error at each latent size: an error that can be reached."""

import functools

import numpy as np

from jaxbound._axes import principal_axes
from jaxbound._checks import float_dtype

_MOST_COMPONENTS = 2048
_MOST_ROWS = 12288


def pca_errors(x: np.ndarray) -> np.ndarray:
    """The error with 0, 1, 2, ... components, on a fifth of these shuffled rows."""
    columns = x.shape[1]
    x = x[: _MOST_ROWS if columns <= _MOST_COMPONENTS else _MOST_COMPONENTS * 5 // 4]
    held = max(len(x) // 5, 1)
    centred = x - x[held:].mean(0, dtype=np.float64)
    unit = max(centred.max(), -centred.min()) or 1.0
    centred /= unit
    test, train = centred[:held], centred[held:]
    scores = functools.reduce(np.matmul, principal_axes(train)[1], test)
    explained = np.r_[0, np.square(scores).sum(0).cumsum()]
    errors = np.maximum(np.vdot(test, test) - explained, 0) / held
    errors = np.pad(errors, (0, min(columns, _MOST_COMPONENTS) + 1 - len(errors)), "edge")
    errors[columns:] = 0
    with np.errstate(over="ignore"):
        errors = errors * unit * unit
    return np.where(errors > np.finfo(float_dtype()).max, np.inf, errors)  # Else narrowing warns.
