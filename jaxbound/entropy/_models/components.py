"""A change of basis to components that are as nearly independent as can be."""

import numpy as np
from jaxtyping import Float
from scipy import ndimage

_BINS, _REACH = 2048, 10.0

Rows = Float[np.ndarray, "rows dim"]
Square = Float[np.ndarray, "dim dim"]


def unmixing(rng: np.random.Generator, rows: Rows) -> Square:
    """A matrix W for which the columns of `rows @ W` are independent. The rows are centred."""
    whitening, tamed = np.diag(1 / rows.std(0)), rows
    for _ in range(12):
        white = tamed @ whitening
        whitening = whitening @ _inverse_root(white.T @ white / len(rows))
        # Far rows are drawn in along their rays, or a few of them would set every direction.
        norms = np.linalg.norm(rows @ whitening, axis=1, keepdims=True)
        limit = 3 * np.median(norms)
        settled = (
            np.mean(np.sum((tamed @ whitening) ** 2, axis=1).clip(0, limit**2))
            > 0.9 * rows.shape[1]
        )
        if settled:
            break
        tamed = rows * (limit / np.maximum(norms, limit))
    rotation = _rotate(rng, ((tamed - tamed.mean(0)) @ whitening).astype(np.float32))
    return whitening @ _sharpen((rows @ whitening).astype(np.float32), rotation)


def _inverse_root(matrix: Square) -> Square:
    values, axes = np.linalg.eigh(matrix)
    return axes / np.sqrt(values.clip(1e-15 * values[-1])) @ axes.T


def _rotate(rng: np.random.Generator, white: Rows) -> Square:
    """FastICA on Hyvärinen's negentropy, whose two terms see skew and kurtosis."""
    count, dim = white.shape
    rotation = np.linalg.qr(rng.normal(size=(dim, dim)))[0]
    record, stale = 0.0, 0
    for _ in range(150):
        y = white @ rotation.astype(np.float32)
        square = y * y
        bump = np.exp(-0.5 * np.minimum(square, 60))
        odd = y * bump
        even = square * bump
        level, skew, peak = bump.mean(0), odd.mean(0), even.mean(0)
        excess = level - np.float32(np.sqrt(0.5))
        negentropy = np.sum(7.41 * skew**2 + 33.7 * excess**2)
        record, stale = (negentropy, 0) if negentropy > 1.003 * record else (record, stale + 1)
        if stale == 5:
            break
        pull = 7.41 * skew * (bump - even) - 33.7 * excess * odd
        stiffness = 7.41 * skew * ((y * even).mean(0) - 3 * skew) + 33.7 * excess * (peak - level)
        left, _, right = np.linalg.svd(white.T @ pull / count - rotation * stiffness)
        rotation = left @ right
    return rotation


def _sharpen(white: Rows, basis: Square) -> Square:
    """Newton steps on the likelihood, with each component's density taken from its histogram.

    Edges fix a direction far better than moments do, so the smoothing shrinks step by step.
    """
    count, dim = white.shape
    offsets = np.arange(dim, dtype=np.int32) * _BINS
    per_unit = _BINS / (2 * _REACH)
    for smoothing in np.geomspace(0.3, min(0.2, 5 / np.sqrt(count)), 16):
        low, middle, high = np.quantile(white[:2000] @ basis, [0.1, 0.5, 0.9], axis=0)
        basis = basis * 2.56 / (high - low)
        y = white @ basis.astype(np.float32) - (middle * 2.56 / (high - low)).astype(np.float32)
        bins = ((y + _REACH) * per_unit).clip(0, _BINS - 1).astype(np.int32) + offsets
        counts = np.bincount(bins.ravel(), minlength=dim * _BINS).reshape(dim, _BINS).astype(float)
        counts[:, [0, -1]] = 0
        density = ndimage.gaussian_filter1d(counts, smoothing * per_unit, mode="constant")
        score = -np.gradient(np.log(density + 0.5 / (smoothing * per_unit)), axis=1) * per_unit
        slope = np.sum(counts * np.gradient(score, axis=1), axis=1) * per_unit / count
        pull = score.astype(np.float32).ravel()[bins]
        pull -= pull.mean(0)
        gradient = y.T @ pull / count
        # Entry (j, i) is the curvature as component j is added to component i.
        stiffness = np.maximum(
            np.outer(np.mean(y * y, 0), slope), (y * y).T @ (pull * pull) / count
        )
        coupling = np.diag(gradient) + np.zeros((dim, 1))
        stiffness = stiffness + 0.1
        determinant = np.maximum(stiffness * stiffness.T - coupling * coupling.T, 0.2)
        step = (stiffness.T * gradient - coupling * gradient.T) / determinant
        np.fill_diagonal(step, 0)
        basis = basis - basis @ step / max(1, 2 * np.linalg.norm(step, 2))
    return basis
