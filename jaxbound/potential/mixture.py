"""The default base: Gaussian mixtures of many sizes, blended by their held-out likelihood.

log Z is an average over the base, so the nearer the base is to the data, the further a potential
can be trained before that average fails. This is host work in float64, for data of unit variance.
"""

import functools

import numpy as np

from jaxbound._loop import with_progress
from jaxbound._mixtures import Gaussians, Moments, expect, improve, k_means, maximize
from jaxbound.potential.bases import Mixture

_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_TAIL_WIDTHS = (2, 4, 16, 256)
_MOST_ROWS = 20_000
_MOST_WORK = 2e9  # Multiplications in one step of EM.
_MOST_COMPONENTS = 256
_LEAST_VARIANCE = 1e-12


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
    train = rng.permutation(train)[:_MOST_ROWS]
    held_out = rng.permutation(held_out)[:_MOST_ROWS]
    both = np.vstack([train, held_out])

    fitted, refitted = [], []
    for size, alike in with_progress(plans, "Fitting the base"):
        shrink = functools.partial(_shrink, alike=alike)
        fitted.append(improve(train, k_means(rng, train, size), shrink, 60, 3e-4 * dim))
        refitted.append(maximize(both, expect(fitted[-1], both)[1], shrink))
    # Wide Gaussians keep outliers likely, with weights too small to move the samples' moments.
    for width in _TAIL_WIDTHS:
        for each in (fitted, refitted):
            each.append(each[0]._replace(whitenings=each[0].whitenings / width))
    scores = [expect(each, held_out)[0] for each in fitted]
    prior = [1 / len(plans)] * len(plans) + [0.1 / width**4 for width in _TAIL_WIDTHS]
    shares = _blend(np.array(scores), np.array(prior))

    components = sum(size for size, _ in plans) + len(_TAIL_WIDTHS)
    components = min(_MOST_COMPONENTS, 2 ** (components - 1).bit_length())
    return _join(fitted, shares, components), _join(refitted, shares, components)


def _join(candidates: list[Gaussians], shares: np.ndarray, components: int) -> Mixture:
    """One mixture of the tails and the heaviest other components, padded with weightless ones."""
    parts = [(each.weights, each.moments.means, each.whitenings.mT) for each in candidates]
    weights, means, inverses = map(np.concatenate, zip(*parts, strict=True))
    weights *= np.repeat(shares, [len(each.weights) for each in candidates])
    priority = np.append(weights[: -len(_TAIL_WIDTHS)], np.ones(len(_TAIL_WIDTHS)))
    kept = np.resize(np.argsort(-priority), components)
    weights = weights[kept] * (np.arange(components) < len(weights))
    with np.errstate(divide="ignore"):
        log_weights = np.log(weights / weights.sum())
    return Mixture(log_weights, means[kept], np.linalg.inv(inverses[kept]), inverses[kept])


def _shrink(moments: Moments, alike: bool) -> np.ndarray:
    """Covariances shrink toward the pooled one: in shape alone or, if `alike`, in size too."""
    counts, scatters, dim = moments.counts[:, None, None], moments.scatters, moments.means.shape[1]
    least = _LEAST_VARIANCE * np.eye(dim)
    pooled = scatters.sum(0) / (counts.sum() - len(counts)) + least
    if alike:
        covariances = (scatters + 4 * dim * pooled) / (counts - 1 + 4 * dim)
    else:
        sizes = (np.linalg.inv(pooled) * scatters).sum((1, 2), keepdims=True) / (dim * counts)
        covariances = (scatters + dim / 2 * sizes * pooled) / (counts + dim / 2)
        covariances += pooled / counts**3  # Else a component of one row would collapse onto it.
    return np.linalg.inv(np.linalg.cholesky(covariances + least)).mT


def _blend(scores: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The candidates' most likely shares, with `prior` counted as imaginary rows."""
    likelihoods = np.exp(np.maximum(scores - scores.max(0), -60))
    shares = prior / prior.sum()
    for _ in range(100):
        shares = shares * (likelihoods @ (1 / (shares @ likelihoods))) + prior
        shares /= shares.sum()
    return shares
