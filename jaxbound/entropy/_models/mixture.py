"""Gaussian mixtures, fitted by EM, with as many components as other rows will bear."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse

from jaxbound._mixtures import Gaussians, Moments, expect, improve, k_means
from jaxbound.entropy._models.elliptical import Parts
from jaxbound.entropy._models.marginal import Table

_WORK = 7e10  # Rows × components × (dim + 12)², summed over the steps: a few seconds.
_MOST_COMPONENTS, _MOST_ROWS = 256, 40_000
_ROWS_PER_COMPONENT = 1000  # A first look at each size needs no more.
_TOLERANCE = 0.002

Squares = Float[np.ndarray, "components dim dim"]


class Mixture(NamedTuple):
    """What a fitted mixture says of each row."""

    log_density: np.ndarray
    island: np.ndarray  # Components that overlap form one island.
    components: int
    has_spike: bool


def fit(rng: np.random.Generator, x: Table, part: Parts, components: int | None = None) -> Mixture:
    """Fit a mixture. Without `components`, part 0 of the rows chooses how many."""
    spread = x[: len(part)].std(0)
    x = (x - x[: len(part)].mean(0)) / spread
    rows = x[: len(part)]
    if components is None:
        learn, check = (rng.permutation(np.flatnonzero(side)) for side in (part != 0, part == 0))
        model = _best_size(rng, rows[learn[:_MOST_ROWS]], rows[check[:5000]])
        shares, steps = expect(model, rows)[1], _steps(rows, len(model.weights), 0.3)
    else:
        shares, steps = k_means(rng, rows, components), 100
    model = improve(rows, shares, _shrink, steps, _TOLERANCE)
    log_density, shares = expect(model, x)
    seen = shares[:, : len(part)]
    overlap = seen @ seen.T / (seen.sum(1, keepdims=True) + 1e-9)
    islands = sparse.csgraph.connected_components(overlap > 0.003, directed=False)[1]
    log_density -= np.log(spread).sum()
    return Mixture(log_density, islands[shares.argmax(0)], len(shares), _has_spike(model.moments))


def _steps(rows: np.ndarray, components: int, share: float) -> int:
    """The number of EM steps that this share of the work pays for."""
    return int(np.clip(share * _WORK / (len(rows) * components * (rows.shape[1] + 12) ** 2), 1, 25))


def _best_size(rng: np.random.Generator, rows: np.ndarray, check: np.ndarray) -> Gaussians:
    dim = rows.shape[1]
    most = min(_MOST_COMPONENTS, len(rows) // 10, _WORK / 3 / (len(rows) * (dim + 12) ** 2))
    record, misses, size = -np.inf, 0, 1
    while size == 1 or (size <= most and (misses < 2 or size <= 32)):
        some = rows[: max(size * max(_ROWS_PER_COMPONENT, 10 * dim), 8000)]
        steps = _steps(some, size, 0.15) if misses < 2 else 2
        model = improve(some, k_means(rng, some, size), _shrink, steps, _TOLERANCE)
        score = expect(model, check)[0].mean()
        misses = 0 if score > record + 0.005 else misses + 1
        if misses == 0:
            best, record = model, score
        size *= 2
    return best


def _shrink(moments: Moments) -> np.ndarray:
    return _shapes(moments)[0]


def _has_spike(moments: Moments) -> bool:
    """Whether many rows lie in a hyperplane, where only the prior gives them a thickness."""
    many = moments.counts > 10 * (moments.means.shape[1] + 5)
    return bool(np.any(many & (_shapes(moments)[1] < 1e-3)))


def _shapes(moments: Moments) -> tuple[Squares, np.ndarray]:
    """Each component's `_whitenings`, its covariance shrunk towards a multiple of their average."""
    counts, _, scatters = moments
    pooled, rows = scatters.sum(0), counts.sum(keepdims=True)
    spread = np.sqrt(np.diag(pooled) / rows).clip(1e-12)
    (common,), _ = _whitenings(pooled[None] / np.outer(spread, spread), rows - len(counts))
    common /= spread[:, None]
    own, thinnest = _whitenings(common.T @ scatters @ common, counts - 1)
    return common @ own, thinnest


def _whitenings(scatters: Squares, counts: np.ndarray) -> tuple[Squares, np.ndarray]:
    """Whiten scatter matrices whose rows are about white, and say how far each is filled out.

    The logs of its eigenvalues are pulled together by the share of their variance that sampling
    explains, which spares thin directions. Priors that fade quickly prevent a spike on few rows.
    The second result is the rows' variance along the thinnest axis, over the fitted one.
    """
    dim, count = scatters.shape[1], np.maximum(counts, 1e-3)[:, None]
    values, axes = np.linalg.eigh(scatters)
    doubt = 4 / (1 + count)

    def level(values: np.ndarray) -> np.ndarray:
        return (values.sum(1, keepdims=True) + doubt) / (dim * count + doubt)

    prior = (dim + 1) ** 2 / count / (1 + (count / (4 * dim + 4)) ** 2)
    logs = np.log((np.maximum(values, 0) + prior * level(values)) / (count + prior))
    logs -= logs.sum(1, keepdims=True) / dim
    noise = (dim + 1) * count / (count + prior) ** 2 * (1 + np.minimum(1, (dim + 1) / count))
    observed = (logs * logs).sum(1, keepdims=True) / dim + 1e-300
    variances = np.exp(logs * np.maximum(0, 1 - noise / observed))
    variances *= level(values / variances)
    return axes / np.sqrt(variances)[:, None], (values / count / variances)[:, 0]
