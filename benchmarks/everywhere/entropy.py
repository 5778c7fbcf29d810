"""The estimators. Sizes are rows × columns."""

from functools import partial

import numpy as np
import torch
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

from benchmarks import kde_peers
from benchmarks.entropy_speed import scikit_mixture
from benchmarks.everywhere.case import ONE_COLUMN, TALL, WIDE, Case, rows
from jaxbound import entropy

TWO_COLUMNS = tuple((count, 2) for count, _ in TALL)
FEW_COLUMNS = tuple((count, 13) for count, _ in TALL)


def searches(k, shapes):
    """Peers that find each row's k nearest. scikit-learn chooses between a tree and all pairs."""

    def scikit(x):
        return NearestNeighbors(n_neighbors=k, n_jobs=-1).fit(x).kneighbors()[0]

    tree = {"SciPy": lambda x: KDTree(x).query(x, k + 1, workers=-1)[0]}
    return {"scikit-learn": scikit} | (tree if shapes[0][1] <= 2 else {})


def queries_of(x):
    return 0.9 * x[: len(x) // 3]


def torch_logpdf(x):
    asked, x = (torch.from_numpy(each).float() for each in (queries_of(x), x))
    std = x.std(0)
    z, log_norm = kde_peers.scaled(x, std)
    asked = (asked - x.mean(0)) * (z.std(0) / std)
    half_norms = (z * z).sum(1) / 2
    sums = torch.cat(
        [kde_peers.torch_block(each, z, half_norms, None) for each in asked.split(256)]
    )
    return (sums - (asked * asked).sum(1) / 2 - log_norm - std.log().sum()).numpy() - np.log(len(x))


def cases():
    def blocked(peer, x):
        return peer(x.astype(np.float32), False, 256)

    peers = {
        "NumPy": partial(blocked, kde_peers.blocked_numpy),
        "PyTorch": partial(blocked, kde_peers.blocked_torch),
    }
    for shapes in (TALL, ONE_COLUMN, WIDE):
        yield Case("`kde`", shapes, rows, lambda x: entropy.kde(x).value, peers)
    peers = {"PyTorch": torch_logpdf}
    yield Case("`kde_logpdf`", TALL, rows, lambda x: entropy.kde_logpdf(x, queries_of(x)), peers)
    for shapes in (TALL, ONE_COLUMN, TWO_COLUMNS, WIDE):
        yield Case("`knn`", shapes, rows, entropy.knn, searches(3, shapes), same=False)
    peers = {"NumPy": lambda x: np.linalg.slogdet(np.cov(x.T))}
    yield Case("`gaussian`", TALL, rows, entropy.gaussian, peers, same=False)
    peers = {"scikit-learn": scikit_mixture}
    yield Case("`knife`", FEW_COLUMNS, rows, entropy.knife, peers, same=False)
    for shapes in (FEW_COLUMNS, ONE_COLUMN):
        yield Case("`estimate`", shapes, rows, entropy.estimate, peers, same=False)
    yield Case("`principal`", WIDE, rows, entropy.principal)
