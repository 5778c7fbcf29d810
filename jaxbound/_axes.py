"""Principal axes of host rows, from the smaller of their two Gram matrices."""

import numpy as np


def principal_axes(centred: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The variances, largest first, and factors whose product has the axes as its columns.

    With fewer rows than columns, axes of no variance are left out, and the least of the others are
    only roughly orthogonal.
    """
    rows, columns = centred.shape
    if rows >= columns:
        squares, axes = np.linalg.eigh(centred.T @ centred)
        return squares[::-1] / rows, [np.ascontiguousarray(axes[:, ::-1])]
    squares, mixtures = np.linalg.eigh(centred @ centred.T)
    real = np.flatnonzero(squares > 1e-13 * squares[-1])[::-1]
    return squares[real] / rows, [centred.T, mixtures[:, real] / np.sqrt(squares[real])]
