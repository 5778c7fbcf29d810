"""Gaussian mixtures, fitted by EM, with as many components as other rows will bear."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse

from jaxbound.entropy._models.elliptical import Parts
from jaxbound.entropy._models.marginal import Table

_WORK = 7e10  # Rows × components × (dim + 12)², summed over the steps: a few seconds.
_MOST_COMPONENTS, _MOST_ROWS = 256, 40_000
_ROWS_PER_COMPONENT = 1000  # A first look at each size needs no more.

Square = Float[np.ndarray, "dim dim"]


class _Component(NamedTuple):
    log_scale: float  # Of the weight times the density at the mean.
    mean: np.ndarray
    whitening: np.ndarray
    flat: bool  # Its many rows lie in a hyperplane, and only the prior gives it a thickness.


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
        model = _improve(rows, _shares(_log_joint(model, rows))[1], _steps(rows, len(model), 0.3))
    else:
        model = _improve(rows, _k_means(rng, rows, components), 100)
    log_density, shares = _shares(_log_joint(model, x))
    seen = shares[:, : len(part)]
    overlap = seen @ seen.T / (seen.sum(1, keepdims=True) + 1e-9)
    islands = sparse.csgraph.connected_components(overlap > 0.003, directed=False)[1]
    has_spike = any(component.flat for component in model)
    return Mixture(
        log_density - np.log(spread).sum(), islands[shares.argmax(0)], len(model), has_spike
    )


def _steps(rows: np.ndarray, components: int, share: float) -> int:
    """The number of EM steps that this share of the work pays for."""
    return int(np.clip(share * _WORK / (len(rows) * components * (rows.shape[1] + 12) ** 2), 1, 25))


def _best_size(rng: np.random.Generator, rows: np.ndarray, check: np.ndarray) -> list[_Component]:
    dim = rows.shape[1]
    most = min(_MOST_COMPONENTS, len(rows) // 10, _WORK / 3 / (len(rows) * (dim + 12) ** 2))
    best, record, misses, size = [], -np.inf, 0, 1
    while size == 1 or (size <= most and (misses < 2 or size <= 32)):
        some = rows[: max(size * max(_ROWS_PER_COMPONENT, 10 * dim), 8000)]
        steps = _steps(some, size, 0.15) if misses < 2 else 2
        model = _improve(some, _k_means(rng, some, size), steps)
        score = _shares(_log_joint(model, check))[0].mean()
        misses = 0 if score > record + 0.005 else misses + 1
        if misses == 0:
            best, record = model, score
        size *= 2
    return best


def _k_means(rng: np.random.Generator, rows: np.ndarray, size: int) -> np.ndarray:
    """Each row's cluster, one-hot, from greedy k-means++ and a few of Lloyd's steps."""
    some = rows[rng.permutation(len(rows))[: max(2000, 40 * size)]]
    norms = np.sum(some**2, axis=1)
    centres = [some[0]]
    nearest = np.sum((some - some[0]) ** 2, axis=1)
    for _ in range(size - 1):
        odds = nearest.clip(1e-300)
        picks = rng.choice(len(some), 6, p=odds / odds.sum())
        trials = np.minimum(nearest, norms + norms[picks, None] - 2 * some[picks] @ some.T)
        pick = trials.sum(1).argmin()
        nearest = trials[pick]
        centres.append(some[picks[pick]])
    means = np.array(centres)
    for points in (*[some] * 5, rows):
        label = np.argmax(points @ means.T - np.sum(means**2, axis=1) / 2, axis=1)
        members = (label == np.unique(label)[:, None]).astype(np.float32)
        means = members @ points / members.sum(1, keepdims=True)
    return members


def _improve(rows: np.ndarray, shares: np.ndarray, steps: int) -> list[_Component]:
    model, record = _maximize(rows, shares), -np.inf
    for _ in range(steps - 1):
        log_density, shares = _shares(_log_joint(model, rows))
        if log_density.mean() < record + 0.002:
            break
        model, record = _maximize(rows, shares), log_density.mean()
    return model


def _log_joint(model: list[_Component], rows: np.ndarray) -> np.ndarray:
    joint = np.empty((len(model), len(rows)))
    for start in range(0, len(rows), 4096):  # A tile stays in the cache.
        tile = np.ascontiguousarray(rows[start : start + 4096].T)
        for index, (log_scale, mean, whitening, _) in enumerate(model):
            white = whitening.T @ (tile - mean[:, None])
            joint[index, start : start + 4096] = log_scale - np.einsum("ij,ij->j", white, white) / 2
    return joint


def _shares(joint: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log density, and the share of it that each component accounts for."""
    top = joint.max(0)
    shares = np.exp(np.maximum(joint - top, -60).astype(np.float32))
    total = shares.sum(0)
    return top + np.log(total), shares / total


def _maximize(rows: np.ndarray, shares: np.ndarray) -> list[_Component]:
    """EM's M step, with each covariance shrunk towards a multiple of their average."""
    dim, moments = rows.shape[1], []
    for share in shares:
        members = np.flatnonzero(share > 1e-3)
        weights = share[members].astype(float)
        if weights.sum() > 0.5:
            points = rows[members]
            mean = weights @ points / weights.sum()
            centred = (points - mean) * np.sqrt(weights)[:, None]
            moments.append((weights.sum(), mean, centred.T @ centred))
    pooled = sum(scatter for _, _, scatter in moments)
    spread = np.sqrt(np.diag(pooled) / len(rows)).clip(1e-12)
    common, _ = _whitening(pooled / np.outer(spread, spread), len(rows) - len(moments))
    common /= spread[:, None]
    model = []
    for count, mean, scatter in moments:
        own, thinnest = _whitening(common.T @ scatter @ common, count - 1)
        whitening, flat = common @ own, count > 10 * (dim + 5) and thinnest < 1e-3
        log_scale = np.log(count / len(rows)) + np.linalg.slogdet(whitening)[1]
        model.append(_Component(log_scale - dim / 2 * np.log(2 * np.pi), mean, whitening, flat))
    return model


def _whitening(scatter: Square, count: float | int) -> tuple[Square, float]:
    """Whiten a scatter matrix whose rows are about white, and say how far it is filled out.

    The logs of its eigenvalues are pulled together by the share of their variance that sampling
    explains, which spares thin directions. Priors that fade quickly prevent a spike on few rows.
    The second result is the rows' variance along the thinnest axis, over the fitted one.
    """
    dim, count = len(scatter), max(count, 1e-3)
    values, axes = np.linalg.eigh(scatter)
    doubt = 4 / (1 + count)
    level = (values.sum() + doubt) / (dim * count + doubt)
    prior = (dim + 1) ** 2 / count / (1 + (count / (4 * dim + 4)) ** 2)
    logs = np.log((values.clip(0) + prior * level) / (count + prior))
    noise = (dim + 1) * count / (count + prior) ** 2 * (1 + min(1, (dim + 1) / count))
    variances = np.exp((logs - logs.mean()) * max(0, 1 - noise / (logs.var() + 1e-300)))
    variances *= (np.sum(values / variances) + doubt) / (dim * count + doubt)
    return axes / np.sqrt(variances), values[0] / count / variances[0]
