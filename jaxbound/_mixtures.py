"""EM for Gaussian mixtures, on the host in float64. The caller says how covariances shrink."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Rows = Float[np.ndarray, "rows dim"]
Shares = Float[np.ndarray, "components rows"]  # How much of each row each component accounts for.

_CACHED_ENTRIES = 2**16


class Moments(NamedTuple):
    """Of each component's share of the rows."""

    counts: np.ndarray
    means: np.ndarray
    scatters: np.ndarray


class Gaussians(NamedTuple):
    """Component k has the moments' mean, and is white in x @ whitenings[k]."""

    weights: np.ndarray
    whitenings: np.ndarray
    moments: Moments


Shrink = Callable[[Moments], np.ndarray]  # Gives the whitenings.


def k_means(rng: np.random.Generator, rows: Rows, size: int) -> Shares:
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


def improve(rows: Rows, shares: Shares, shrink: Shrink, steps: int, tolerance: float) -> Gaussians:
    """At most `steps` steps of EM, while each gains `tolerance` nats a row."""
    model, record = maximize(rows, shares, shrink), -np.inf
    for _ in range(steps - 1):
        log_density, shares = expect(model, rows)
        if log_density.mean() < record + tolerance:
            break
        model, record = maximize(rows, shares, shrink), log_density.mean()
    return model


def expect(model: Gaussians, rows: Rows) -> tuple[Float[np.ndarray, " rows"], Shares]:
    """The E step: each row's log density, and the components' shares of it."""
    size, dim = model.moments.means.shape
    heights = np.log(model.weights) + np.linalg.slogdet(model.whitenings)[1]
    heights -= dim / 2 * np.log(2 * np.pi)
    # One product whitens the rows for every component. Their last entry, 1, takes off its mean.
    offsets = -model.moments.means[:, None] @ model.whitenings
    maps = np.hstack([model.whitenings, offsets]).mT.reshape(-1, dim + 1) / np.sqrt(2)
    padded = np.vstack([rows.T, np.ones(len(rows))])
    joint, step = np.empty((size, len(rows))), max(_CACHED_ENTRIES // len(maps), 128)
    for tile in (slice(start, start + step) for start in range(0, len(rows), step)):
        white = (maps @ padded[:, tile]).reshape(size, dim, -1)
        np.subtract(heights[:, None], np.einsum("kij,kij->kj", white, white), out=joint[:, tile])
    top = joint.max(0)
    shares = np.subtract(joint, top, out=joint).clip(-60, 0, out=joint)  # Subnormals are slow.
    shares = np.exp(shares, dtype=np.float32)
    total = shares.sum(0)
    shares /= total
    return top + np.log(total), shares


def maximize(rows: Rows, shares: Shares, shrink: Shrink) -> Gaussians:
    """The M step. It drops components that are left with half a row or less."""
    found = []
    for share in shares:
        (members,) = (share > 1e-3).nonzero()
        weights = share.take(members).astype(float)
        count = weights.sum()
        if count > 0.5:
            points = rows.take(members, axis=0)
            mean = weights @ points / count
            points -= mean
            points *= np.sqrt(weights)[:, None]
            found.append((count, mean, points.T @ points))
    moments = Moments(*map(np.array, zip(*found, strict=True)))
    return Gaussians(moments.counts / len(rows), shrink(moments), moments)
