"""The neighbour pass beside scikit-learn's brute force: python -m benchmarks.neighbours"""

import functools
import itertools

import numpy as np
from sklearn.neighbors import NearestNeighbors

from benchmarks.kde import ROWS, sample
from benchmarks.timing import print_table, race
from jaxbound.pairwise.layout import layout_for, tiling_for
from jaxbound.pairwise.neighbours import Neighbours


def ours(x, k):
    return np.ldexp(*Neighbours(x, tiling_for(layout_for(x), *x.shape)).search(k))


def scikit_learn(x, k):
    return NearestNeighbors(n_neighbors=k, algorithm="brute").fit(x).kneighbors()[0]


def main():
    table = []
    for dim, k in itertools.product((100, 784), (3, 128)):
        x = sample(ROWS, dim)
        works = {each: functools.partial(each, x, k) for each in (ours, scikit_learn)}
        mine, theirs = race(works, repeats=3 if dim == 100 else 1).values()
        np.testing.assert_allclose(mine.result, theirs.result, rtol=1e-3)
        seconds = [f"{mine.first - mine.warm:.1f}", f"{mine.warm:.3f}", f"{theirs.warm:.3f}"]
        table.append([dim, k, *seconds, f"{theirs.warm / mine.warm:.1f}×"])
    print_table(["d", "k", "compile", "jaxbound", "scikit-learn", "speed-up"], table)


if __name__ == "__main__":
    main()
