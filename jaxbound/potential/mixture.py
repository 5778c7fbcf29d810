"""The default base: Gaussian mixtures of many sizes, blended by their held-out likelihood.

log Z is an average over the base, so the nearer the base is to the data, the further a potential
can be trained before that average fails. This is host work in float64, for data of unit variance.
"""

from typing import NamedTuple

import numpy as np

from jaxbound._loop import with_progress
from jaxbound.potential.bases import Mixture

_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_TAIL_WIDTHS = (2, 4, 16, 256)
_MOST_ROWS = 20_000
_MOST_WORK = 2e9  # Multiplications in one step of EM.
_MOST_COMPONENTS = 256
_LEAST_VARIANCE = 1e-12


class _Gaussians(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


def fit_mixture(
    rng: np.random.Generator, train: np.ndarray, held_out: np.ndarray, rows: int
) -> tuple[Mixture, Mixture]:
    """Fit on `train` and blend on `held_out`; and the same blend after one EM step on both.

    Their shapes depend only on `rows` and d, so that new values compile nothing.
    """
    rows, dim = min(rows, _MOST_ROWS), train.shape[1]
    sizes = [size for size in _SIZES[1:] if size * rows * dim**2 <= _MOST_WORK]
    room = rows / (dim + 1)
    plans = [(1, False)] + [(size, False) for size in sizes if 3 * size <= room]
    plans += [(size, True) for size in sizes if 2 * size <= room < 20 * size]
    train = rng.permutation(train)[:_MOST_ROWS].T.copy()
    held_out = rng.permutation(held_out)[:_MOST_ROWS].T.copy()
    both = np.hstack([train, held_out])

    fitted, refitted, scores = [], [], []
    for size, alike in with_progress(plans, "Fitting the base"):
        fitted.append(_expectation_maximization(train, _seed(rng, train, size), alike))
        refitted.append(_maximize(both, _expect(fitted[-1], both)[0], alike))
        scores.append(_expect(fitted[-1], held_out)[1])
    # Wide Gaussians keep outliers likely, with weights too small to move the samples' moments.
    for width in _TAIL_WIDTHS:
        for each in (fitted, refitted):
            each.append(each[0]._replace(covariances=each[0].covariances * width**2))
        scores.append(_expect(fitted[-1], held_out)[1])
    prior = [1 / len(plans)] * len(plans) + [0.1 / width**4 for width in _TAIL_WIDTHS]
    shares = _blend(np.array(scores), np.array(prior))

    components = sum(size for size, _ in plans) + len(_TAIL_WIDTHS)
    components = min(_MOST_COMPONENTS, 2 ** (components - 1).bit_length())
    return _join(fitted, shares, components), _join(refitted, shares, components)


def _join(candidates: list[_Gaussians], shares: np.ndarray, components: int) -> Mixture:
    """One mixture of the tails and the heaviest other components, padded with weightless ones."""
    weights, means, covariances = map(np.concatenate, zip(*candidates, strict=True))
    weights *= np.repeat(shares, [len(each.weights) for each in candidates])
    priority = np.append(weights[: -len(_TAIL_WIDTHS)], np.ones(len(_TAIL_WIDTHS)))
    kept = np.resize(np.argsort(-priority), components)
    weights = weights[kept] * (np.arange(components) < len(weights))
    return Mixture.of(weights / weights.sum(), means[kept], covariances[kept])


def _seed(rng: np.random.Generator, x: np.ndarray, size: int) -> np.ndarray:
    """Memberships from greedy k-means++. Here and below, x is (features, samples)."""
    nearest, label = np.full(x.shape[1], np.inf), np.zeros(x.shape[1], int)
    squares = (x**2).sum(0)
    for index in range(size):
        chances = nearest + _LEAST_VARIANCE if index else np.ones(len(nearest))
        tried = rng.choice(len(nearest), 4, p=chances / chances.sum())
        distances = (squares[tried, None] - 2 * x[:, tried].T @ x + squares).clip(0)
        best = distances[np.minimum(distances, nearest).sum(1).argmin()]
        label[best < nearest] = index
        nearest = np.minimum(nearest, best)
    return (label == np.arange(size)[:, None]).astype(float)


def _expectation_maximization(x: np.ndarray, memberships: np.ndarray, alike: bool) -> _Gaussians:
    previous = -np.inf
    for _ in range(60):
        gaussians = _maximize(x, memberships, alike)
        memberships, likelihoods = _expect(gaussians, x)
        if abs(likelihoods.mean() - previous) < 3e-4 * len(x):
            break
        previous = likelihoods.mean()
    return gaussians


def _expect(gaussians: _Gaussians, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's memberships, and its log-likelihood less a constant."""
    mixture = Mixture.of(*gaussians)
    heights = mixture.log_weights + np.log(np.diagonal(mixture.inverses, 0, 1, 2)).sum(1)
    terms = np.empty((len(heights), x.shape[1]))
    for index, (mean, inverse) in enumerate(zip(mixture.means, mixture.inverses, strict=True)):
        white = inverse @ (x - mean[:, None])
        terms[index] = heights[index] - np.einsum("in,in->n", white, white) / 2
    peak = terms.max(0)
    memberships = np.exp(np.maximum(terms - peak, -60))  # Subnormal numbers are slow.
    totals = memberships.sum(0)
    return memberships / totals, peak + np.log(totals)


def _maximize(x: np.ndarray, memberships: np.ndarray, alike: bool) -> _Gaussians:
    """Covariances shrink toward the pooled one: in shape alone or, if `alike`, in size too."""
    memberships = memberships[memberships.sum(1) > 0.5]
    dim, counts = len(x), memberships.sum(1)[:, None, None]
    means = memberships @ x.T / counts[:, 0]
    scatters = np.empty((len(means), dim, dim))
    for scatter, mean, membership in zip(scatters, means, memberships, strict=True):
        offsets = x - mean[:, None]
        scatter[:] = (offsets * membership) @ offsets.T
    least = _LEAST_VARIANCE * np.eye(dim)
    pooled = scatters.sum(0) / (counts.sum() - len(counts)) + least
    if alike:
        covariances = (scatters + 4 * dim * pooled) / (counts - 1 + 4 * dim)
    else:
        sizes = (np.linalg.inv(pooled) * scatters).sum((1, 2), keepdims=True) / (dim * counts)
        covariances = (scatters + dim / 2 * sizes * pooled) / (counts + dim / 2)
        covariances += pooled / counts**3  # Else a component of one row would collapse onto it.
    return _Gaussians(counts.ravel() / counts.sum(), means, covariances + least)


def _blend(scores: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The candidates' most likely shares, with `prior` counted as imaginary rows."""
    likelihoods = np.exp(np.maximum(scores - scores.max(0), -60))
    shares = prior / prior.sum()
    for _ in range(100):
        shares = shares * (likelihoods @ (1 / (shares @ likelihoods))) + prior
        shares /= shares.sum()
    return shares
