"""Files and made-up data. Sizes are rows × columns."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.everywhere.case import RNG, TALL, Case, new_key
from jaxbound import datasets, files

IMAGES = (7, 617), (7001, 617), (70_001, 617)
FAMILIES = (
    datasets.uniform_cube,
    datasets.truncated_normal,
    datasets.uniform_ball,
    datasets.triangles,
    datasets.student_t,
    datasets.correlated_gaussian,
    datasets.low_rank_gaussian,
    datasets.warped_gaussian,
    datasets.gaussian_mixture,
    datasets.bananas,
)


def rotated(dim):
    return datasets.rotated(datasets.uniform_cube(dim))


def numpy_student_t(shape):
    scale = RNG.chisquare(3, (shape[0], 1)).astype(np.float32) / 3
    return RNG.standard_normal(shape, np.float32) / np.sqrt(scale)


IN_NUMPY = {
    datasets.uniform_cube: lambda shape: RNG.random(shape, np.float32),
    datasets.student_t: numpy_student_t,
}


def draw(family, given):
    key, (count, dim) = given
    return family(dim).sample(key, count)


def cases():
    with tempfile.TemporaryDirectory() as folder:

        def saved(name, save, shape):
            save(path := Path(folder, name), RNG.random(shape, np.float32))
            return path

        npy, npz = partial(saved, "x.npy", np.save), partial(saved, "x.npz", np.savez)
        yield Case("`read`, .npy", IMAGES, npy, files.read, {"NumPy": np.load})
        yield Case(
            "`read`, .npz", IMAGES, npz, files.read, {"NumPy": lambda p: np.load(p)["arr_0"]}
        )
        yield Case("`header`", IMAGES, npy, files.header)
    for family in (*FAMILIES, rotated):
        peer = IN_NUMPY.get(family)
        yield Case(
            f"`{family.__name__}`",
            TALL,
            lambda shape: (new_key(), shape),
            partial(draw, family),
            {"NumPy": lambda given, peer=peer: peer(given[1])} if peer else {},
            same=False,
        )
