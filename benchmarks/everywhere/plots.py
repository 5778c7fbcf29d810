"""Pictures, each on a new figure. Only `save` renders one. Sizes count the points drawn."""

import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import jaxbound as jb
from benchmarks.everywhere import potential, training
from benchmarks.everywhere.case import RNG, TALL, Case, rows
from jaxbound import plot


def axis():
    return Figure(layout="constrained").subplots()


def cases():
    def latents(count):
        return jb.survey(rows(TALL[0])), np.arange(1, count + 1)

    def heat_map(shape):
        return np.arange(shape[1]), np.arange(shape[0]), RNG.random(shape)

    def floors(given):
        return plot.floors(*given, 3.0, code="sigmoid", ax=axis())

    yield Case("`plot.floors`", [11], latents, floors)
    for name, size, draw, function in [
        (
            "least_lipschitz",
            11,
            latents,
            lambda given: plot.least_lipschitz(*given, 1.0, code="sigmoid", ax=axis()),
        ),
        (
            "noise_objective",
            512,
            lambda _: RNG.uniform(1, 9),
            lambda k: plot.noise_objective(617, 23, k, -200, ax=axis()),
        ),
        (
            "sweep",
            (61, 37),
            heat_map,
            lambda given: plot.sweep(*given, xlabel="x", ylabel="y", ax=axis()),
        ),
        (
            "training",
            2,
            lambda _: training.train(rows(TALL[0])),
            lambda run: plot.training(run, ax=axis()),
        ),
        (
            "trajectory",
            64,
            lambda _: jb.potential.flow(potential.start((211, 3))[0], steps=99, step_size=1.0),
            lambda flow: plot.trajectory(flow, ax=axis()),
        ),
        (
            "density",
            (192, 192),
            lambda _: jb.potential.fit(potential.KEY, rows((211, 2))),
            lambda fitted: plot.density(fitted, ax=axis()),
        ),
    ]:
        yield Case(f"`plot.{name}`", [size], draw, function)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "floors.png")
        yield Case("`plot.check_path`", [1], lambda _: path, plot.check_path)
        yield Case(
            "`plot.save`",
            [11],
            lambda count: floors(latents(count)),
            lambda ax: plot.save(ax, path, overwrite=True),
        )
