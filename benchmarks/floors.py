"""The certified floor: python -m benchmarks.floors [mnist] [generators] [coverage] [speed]"""

import sys

import numpy as np

import jaxbound as jb
from benchmarks.timing import mnist_path, print_table, race
from tests.floors.generators import FAMILIES, floor_on_rows, generate

SETTINGS = ((1, 80), (2, 80), (4, 10), (8, 3), (8, 10), (60, 0.316))


def mnist():
    table = []
    for part in ("t10k", "train"):
        survey = jb.survey(jb.files.read(mnist_path(part)))
        floors = jb.mse_floor(survey, *zip(*SETTINGS, strict=True), code="sigmoid").value
        table.append([f"{survey.rows:,} images", *(f"{each:.1f}" for each in floors)])
    print_table(["MNIST", *(f"l={latent}, K={k}" for latent, k in SETTINGS)], table)


def generators(count=480):
    """No generator's error may be below the floor for its own rows."""
    shapes = [(5, 24), (12, 3), (30, 200), (100, 200), (120, 3), (400, 24), (1500, 24), (2000, 3)]
    ratios = np.zeros(count)
    for seed in range(count):
        shape = (20_000, 24) if seed % 41 == 40 else shapes[seed // len(FAMILIES) % len(shapes)]
        case = generate(seed, *shape)
        floor = floor_on_rows(*case[:3])
        assert floor <= case.error, f"False floor at seed {seed}: {floor} > {case.error}"
        ratios[seed] = floor / case.error if case.error else 0
    table = [
        [family, len(own), (own > 0).sum(), (own > 0.95).sum(), f"{own.max():.4f}"]
        for family, own in zip(FAMILIES, ratios.reshape(-1, len(FAMILIES)).T, strict=True)
    ]
    print_table(["family", "sets", "floor above 0", "within 5%", "highest floor / error"], table)


def coverage(draws=300, rows=500, delta=0.2):
    """How often any floor of a survey is above the best error, where that error is known."""
    rng, k = np.random.default_rng(0), np.array([0, 0.3, 0.6])
    laws = {  # Each with its least error at l=1. On a line, the decoder's range is an interval.
        "two points, even": (lambda: rng.random(rows) < 0.5, 0.25 * (1 - k) ** 2),
        "two points, one rare": (lambda: rng.random(rows) < 0.05, 0.0475 * (1 - k) ** 2),
        "uniform": (lambda: rng.random(rows), (1 - k) ** 3 / 12),
        "Laplace": (lambda: rng.laplace(size=rows), 2 * np.exp(-k / 2)),
    }
    table = []
    for name, (draw, least) in laws.items():
        surveys = (jb.survey(draw(), delta=delta) for _ in range(draws))
        ratios = np.array([jb.mse_floor(each, 1, k, code=1).value for each in surveys]) / least
        table.append([name, f"{(ratios > 1).any(1).mean():.3f}", f"{np.median(ratios[:, 0]):.2f}"])
    print_table(
        ["law", f"share of false surveys (δ={delta})", "median floor / error at K=0"], table
    )


def speed():
    survey = jb.survey(np.random.default_rng(0).random((2000, 24)))
    for points in (1, 100_000):
        k = np.geomspace(0.1, 100, points)
        timing = race({0: lambda k=k: jb.mse_floor(survey, 2, k, code="sigmoid")}, repeats=5)[0]
        print(f"mse_floor at {points:,} points: {timing.warm / points * 1e6:.1f} µs a point")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (mnist, generators, coverage, speed)}
    for name in sys.argv[1:] or parts:
        parts[name]()
