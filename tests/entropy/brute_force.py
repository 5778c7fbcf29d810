"""Dense float64 references, and the data on which fast formulas go wrong."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp


def log_density(x, queries, bandwidth, weights=None, leave_one_out=False):
    x, queries = (np.asarray(each, np.float64) for each in (x, queries))
    weights = np.ones(len(x)) if weights is None else np.asarray(weights, np.float64)
    bandwidth = np.broadcast_to(bandwidth, x.shape[1])
    exponents = -sum(
        ((queries[:, k, None] - x[None, :, k]) / bandwidth[k]) ** 2 / 2 for k in range(x.shape[1])
    )
    weights = weights[None] * (1 - leave_one_out * np.eye(*exponents.shape))
    with np.errstate(divide="ignore"):
        exponents += np.log(weights / weights.sum(1, keepdims=True))
    return logsumexp(exponents, 1) - np.log(np.sqrt(2 * np.pi) * bandwidth).sum()


def silverman(x):
    x = np.asarray(x, np.float64)
    rows, dim = x.shape
    unit = abs(x).max(0)
    return (4 / (dim + 2) / rows) ** (1 / (dim + 4)) * ((x - x[0]) / unit).std(0, ddof=1) * unit


def neighbour_distances(x, k):
    x = np.asarray(x, np.float64)
    unit = 2.0 ** np.frexp(abs(x).max())[1]
    return np.sort(cdist(x / unit, x / unit), 1)[:, 1 : k + 1] * unit


KINDS = ("plain", "offset", "huge", "tiny", "outliers", "heavy", "clusters", "duplicates")


def hard_data(kind, rows, dim, dtype):
    """Rows of the given kind, and a kernel width near their local spacing."""
    rng = np.random.default_rng([KINDS.index(kind), rows, dim])
    x, unit, wide = rng.normal(size=(rows, dim)), 1.0, dtype == np.float64
    if kind == "offset":
        x += 1e12 if wide else 1e5
    elif kind in ("huge", "tiny"):
        unit = (1e200 if wide else 1e30) ** (1 if kind == "huge" else -1)
    elif kind == "outliers":
        x[:3] *= np.array([[1e3], [1e5], [1e7]])
    elif kind == "heavy":
        x = rng.standard_cauchy((rows, dim))
    elif kind == "clusters":
        x += (1e8 if wide else 1e4) * rng.normal(size=(5, dim))[rng.integers(5, size=rows)]
    elif kind == "duplicates":
        x = 300 * x[rng.integers(rows // 2, size=rows)]
    return (x * unit).astype(dtype), 0.4 * unit
